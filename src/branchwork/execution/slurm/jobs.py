"""The jobs of one campaign: those that this driver submits, and those that an earlier one has left."""

import os
import shlex
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from logging import getLogger
from pathlib import Path

from branchwork.errors import StoreError, UserError
from branchwork.execution.protocol import Cancelled, ExecutorContext, campaign_tag
from branchwork.execution.slurm.commands import CommandFailed, Commands, Listed
from branchwork.execution.slurm.endings import (
    counts_only_own_jobs,
    names_a_submit_limit,
    reason_to_submit_later,
)
from branchwork.execution.slurm.files import JobFiles, experiment_and_stage
from branchwork.execution.slurm.queue import Listing, Queue
from branchwork.ledger.log import Ledger
from branchwork.store.layout import FINAL_STAGES
from branchwork.store.requests import is_remote

_LOOK_SECONDS = 0.1
_SECONDS_TO_END = 20
"""How long a run that has all its results waits for their jobs to leave the queue."""
_WAITING_FROM_THE_START = (
    "the first job waits for %s. If other jobs fill that, it follows them. If the account is the wrong one "
    "or is used up, it never does: stop the run, and set BRANCHWORK_SLURM_ACCOUNT or BRANCHWORK_SLURM_QOS"
)
_SECONDS_TO_BE_LISTED = 90
"""A new job that is not listed counts as waiting for that long, since a site may cache `squeue`'s answer."""


class Jobs:
    """They all have one name. A job is known by its script, whose name says which stage it does."""

    def __init__(self, context: ExecutorContext, pause: float) -> None:
        """`pause` is between two calls of `squeue`. Raises a UserError if the first one fails."""
        self._store, self._campaign = context.store, context.campaign
        self.cancelled, self.is_leaving = threading.Event(), False
        self.awaited: set[str] = set()
        """The scripts of the stages that this driver is waiting for."""
        self.delay = ""
        """Why `sbatch` has last put a job off."""
        self._submitted: dict[str, float] = {}
        """For each job that has not been seen to end: from when a listing that lacks it shows that it has."""
        self._answered: dict[str, str] = {}
        """The scripts of the jobs that have left a result, by id."""
        self._refusals_with_no_job, self._is_first_call = 0, True
        self._submitting, self._delayed_at, self._has_cancelled_all = threading.Lock(), 0.0, False

        place = self._store.url if is_remote(self._store) else os.path.realpath(self._store.url)
        self.commands = Commands(campaign_tag(place, context.campaign), context.variables)
        self.files = JobFiles(context.shared_place or context.folder)
        try:
            self._queue = Queue(self.commands, pause)
        except CommandFailed as error:
            raise UserError(f"Slurm does not answer: {error}") from None
        self._clear_up(self._queue.latest)
        self._queue.follow(self._clear_up)

    @property
    def listing(self) -> Listing:
        return self._queue.latest

    def has_ended(self, id: str) -> bool:
        return id not in self._remaining()

    def submit(self, seen: Listing, prepare: Callable[[], tuple[Sequence[str], Path]]) -> str | None:
        """The new job's id, or None if it has to wait for the next listing.

        Args:
            seen: The listing that showed no job for this stage.
            prepare: Gives the options for `sbatch` and the script.

        Raises:
            CommandFailed: `sbatch` will never take it.
        """
        with self._submitting:
            self._raise_if_cancelled()
            if seen.asked_at < self._delayed_at:  # a call that failed may have placed its job all the same
                return None
            is_first, self._is_first_call = self._is_first_call and not self._remaining(), False
            try:
                id = self.commands.submit(*prepare(), self.cancelled)
            except CommandFailed as error:
                self._raise_if_cancelled()
                if not (delay := reason_to_submit_later(str(error), has_other_jobs=bool(self._remaining()))):
                    raise
                if self._allows_no_job(str(error)):
                    raise
                if is_first and names_a_submit_limit(str(error)):
                    getLogger(__name__).warning(_WAITING_FROM_THE_START, delay)
                self.delay, self._delayed_at = delay, time.monotonic()
                return None
            self._submitted[id], self._refusals_with_no_job = time.monotonic() + _SECONDS_TO_BE_LISTED, 0
        self._queue.hurry()
        return id

    def note_answer(self, id: str, script: str) -> None:
        """The job has left its stage's result, and so is about to end."""
        self._answered[id] = script
        if id in self._submitted:  # Slurm may forget a short job before it is ever listed
            self._submitted[id] = time.monotonic()

    def is_answered(self, id: str) -> bool:
        return id in self._answered

    def pause(self, seconds: float) -> None:
        self.cancelled.wait(seconds)
        self._raise_if_cancelled()

    def await_listing(self) -> None:
        before = self.listing
        self._queue.hurry()
        while self.listing is before:
            self.pause(_LOOK_SECONDS)

    def end(self, id: str) -> None:
        """Cancel one job, and wait until it has left the queue."""
        while not self.has_ended(id):
            self._cancel(id)
            self.await_listing()

    def cancel(self) -> None:
        """Make every wait raise `Cancelled`, and cancel the jobs unless this driver `is_leaving` them."""
        is_needed = bool(self.awaited) and not (self.cancelled.is_set() or self.is_leaving)
        self.cancelled.set()
        with self._submitting:  # so that a job which is being submitted is cancelled too
            if is_needed:
                self._cancel_all()

    def close(self) -> None:
        self.cancel()
        deadline = time.monotonic() + (0 if self._has_cancelled_all or self.is_leaving else _SECONDS_TO_END)
        while (left := self._remaining()) and self._answered.keys() >= left and time.monotonic() < deadline:
            self._queue.hurry()
            time.sleep(_LOOK_SECONDS)
        self._queue.close()
        if self.is_leaving:
            message = "the Slurm jobs go on, and the next run takes them over; to end them, run: %s"
            getLogger(__name__).warning(message, self._cancelling_command)
        elif self._has_cancelled_all or not self._remaining() or self._cancel_all():
            self.files.remove_all()

    def _allows_no_job(self, complaint: str) -> bool:
        """Whether the user's limit on submitted jobs is 0.

        One refusal does not show that, since the user's last job may have ended just after it.
        """
        has_no_job = False
        if counts_only_own_jobs(complaint) and not self._remaining():
            with suppress(CommandFailed):
                has_no_job = not self.commands.user_has_jobs(self.cancelled)
        self._refusals_with_no_job = self._refusals_with_no_job + 1 if has_no_job else 0
        return self._refusals_with_no_job > 1

    def _remaining(self) -> set[str]:
        """The ids of the jobs that may still be in the queue."""
        submitted, listing = self._submitted.copy(), self.listing
        unlisted = (id for id, at in submitted.items() if id not in listing.jobs and at > listing.asked_at)
        return {*unlisted, *(job.id for job in listing.alive())}

    def _clear_up(self, listing: Listing) -> None:
        """Cancel jobs that double another or are no longer needed, and remove the files of ended ones."""
        first: dict[str, str] = {}
        unanswered = [job for job in listing.alive() if job.id not in self._answered]
        doubles = [job for job in unanswered if first.setdefault(job.script, job.id) != job.id]
        left = [job for job in unanswered if job.script not in self.awaited and job.id not in self._submitted]
        for job in (*doubles, *self._unneeded(left)):
            self._cancel(job.id)
        for id in self._submitted.copy().keys() & listing.jobs.keys():
            self._submitted[id] = listing.asked_at
        for id in {*self._submitted.copy()} - self._remaining():
            del self._submitted[id]
        for id in {*self._answered.copy()} - self._remaining():
            if (script := self._answered.pop(id)) not in self.awaited:
                self.files.remove(script)

    def _unneeded(self, left: list[Listed]) -> list[Listed]:
        """Of the jobs of an earlier driver, those whose experiment is recorded or discarded."""
        if left:
            with suppress(StoreError, UserError):
                unfinished = Ledger(self._store, self._campaign).read(packed=True).history.unfinished
                stages = ((job, *experiment_and_stage(job.script)) for job in left)
                return [
                    job for job, id, stage in stages if id not in unfinished and stage not in FINAL_STAGES
                ]
        return []

    def _cancel(self, id: str) -> None:
        with suppress(CommandFailed):  # it is tried again after the next listing
            self.commands.cancel(id)

    def _cancel_all(self) -> bool:
        try:
            self.commands.cancel()
        except CommandFailed as error:
            message = "the Slurm jobs could not be cancelled (%s); later, run: %s"
            getLogger(__name__).warning(message, error, self._cancelling_command)
            return False
        self._has_cancelled_all = True
        return True

    @property
    def _cancelling_command(self) -> str:
        return shlex.join(["scancel", f"--name={self.commands.name}"])

    def _raise_if_cancelled(self) -> None:
        if self.cancelled.is_set():
            raise Cancelled("a stage on Slurm")
