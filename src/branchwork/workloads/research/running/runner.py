"""Running a command in the sandbox, within the limits of a stage."""

import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from branchwork.config.units import size_in_bytes
from branchwork.runtime.machine import thread_limits
from branchwork.runtime.secrets.masking import Masks, is_distinctive
from branchwork.workloads.protocol import EvaluateRequest, TrainRequest
from branchwork.workloads.research.options import ResearchOptions
from branchwork.workloads.research.project import Project
from branchwork.workloads.research.running.disk import DiskUse
from branchwork.workloads.research.running.limits import Finished, run_limited
from branchwork.workloads.research.running.sandbox import Access, Sandbox

_OWN_PREFIXES = ("AWS_", "PREFECT_", "OPENAI_", "BRANCHWORK_")
_CORE_COUNTS = ("LOKY_MAX_CPU_COUNT", "PYTHON_CPU_COUNT", "POLARS_MAX_THREADS", "RAYON_NUM_THREADS")
"""What joblib's `n_jobs=-1`, Python from 3.13 on, Polars and Rust's thread pools take for all cores."""


class Runner:
    def __init__(
        self,
        options: ResearchOptions,
        project: Project,
        request: TrainRequest | EvaluateRequest,
        command: Sequence[str],
    ) -> None:
        """Raises StopRun if there is no sandbox, or the command's program cannot be found."""
        self._options, self._request = options, request
        self.sandbox = Sandbox(options, project, command)
        assert request.campaign is not None
        named = request.campaign.history.campaign.workload.env  # without what the core adds for the model
        own = {name for name in os.environ if name.startswith(_OWN_PREFIXES)} | {options.llm.key_env}
        keys = {os.environ.get(name, "") for name in (options.llm.key_env, "AWS_SECRET_ACCESS_KEY")}
        own |= {name for name, value in os.environ.items() if value in keys and is_distinctive(value)}
        self._for_the_judge = {k: v for k, v in os.environ.items() if k in named or k not in own}
        self._masks = Masks.for_logs(os.environ, [*sorted(own.intersection(named)), options.llm.key_env])
        self._cores = max(1, int(request.cpus))
        given = {*named, "CUDA_VISIBLE_DEVICES"} - own
        self._variables = {name: value for name, value in os.environ.items() if name in given}
        self._variables |= thread_limits(self._cores) | dict.fromkeys(_CORE_COUNTS, str(self._cores))
        self._variables["SEED"] = str(request.seed)

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """An empty folder that is deleted afterwards."""
        with TemporaryDirectory(dir=self._request.artifacts.parent, ignore_cleanup_errors=True) as name:
            yield Path(name).resolve()

    def run(
        self,
        title: str,
        folder: Path,
        arguments: Sequence[str] = (),
        *,
        readable: Sequence[Path] = (),
        writable: Sequence[Path] = (),
        variables: Mapping[str, str] = {},
        on_output: Callable[[bytes], object] | None = None,
        timeouts: int = 1,
    ) -> Finished:
        """Run the command to its end.

        Args:
            title: What to call it in an error, such as "main.py".
            folder: Where it starts. It may write there.
            arguments: Follow the command's own.
            readable: More that it may read. A path within `folder` cannot be written.
            writable: More that it may write.
            variables: More environment variables.
            on_output: Is given what it prints, piece by piece, on another thread.
            timeouts: How many times `timeout` it may take.

        Raises:
            Crash: It failed, or broke a limit.
        """
        with self.scratch() as scratch, self._temporary(scratch) as temporary:
            disk = DiskUse([folder, *writable, temporary], size_in_bytes(self._options.disk))
            access = Access(
                code=folder,
                readable=readable,
                writable=writable,
                temporary=temporary,
                variables={**self._variables, **variables},
                gpus=bool(self._request.gpus),
                cores=self._cores,
                largest_file=disk.largest_file,
            )
            command, environment = self.sandbox.command(arguments, access)
            return run_limited(
                title,
                command,
                folder,
                environment,
                scratch,
                self._options,
                rewrite=partial(self._for_a_prompt, folder),
                disk=disk,
                on_output=on_output,
                timeouts=timeouts,
            )

    def run_judge(self, command: Sequence[str], folder: Path) -> Finished:
        """Run a program of the user's outside the sandbox, with all that `env` names. Raises Crash."""
        with self.scratch() as scratch:
            rewrite = partial(self._for_a_prompt, folder)
            return run_limited(
                "the judge", command, folder, self._for_the_judge, scratch, self._options, rewrite=rewrite
            )

    def without_keys(self, text: str) -> str:
        """With `$NAME` for the value of each variable that holds a secret."""
        return self._masks.text(text)

    @contextmanager
    def _temporary(self, scratch: Path) -> Iterator[Path]:
        """With no sandbox to show it at /tmp, a short link to it: a socket's path has at most 107 bytes."""
        (folder := scratch / "tmp").mkdir()
        if self.sandbox.kind != "none":
            yield folder
            return
        with TemporaryDirectory(dir="/tmp") as name:
            (link := Path(name, "tmp")).symlink_to(folder)
            yield link

    def _for_a_prompt(self, folder: Path, text: str) -> str:
        """Paths lose the folder in which the run started, and the random names of scratch folders."""
        scratches = re.escape(str(self._request.artifacts.parent.resolve()))
        return re.sub(rf"{scratches}/[^/\s]+/", "", self.without_keys(text).replace(f"{folder}/", ""))
