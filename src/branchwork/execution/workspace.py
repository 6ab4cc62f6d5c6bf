"""The scratch folder of one attempt at a step: filled from the store, and emptied back into it."""

import json
import time
from pathlib import Path
from typing import Any

from branchwork.errors import StopRun, StoreError, UserError
from branchwork.execution.log import Log, is_due
from branchwork.execution.parent_use import ParentUse
from branchwork.execution.progress import ProgressReader
from branchwork.execution.request import StepRequest
from branchwork.store import Store
from branchwork.store.checkpoints import Checkpoints
from branchwork.store.files import TreeStore
from branchwork.store.layout import CampaignKeys, split_key
from branchwork.store.mirror import Mirror
from branchwork.store.progress import load_curves, save_curves
from branchwork.store.results import StepResult, fetch_checkpoint
from branchwork.store.spending import close_spending
from branchwork.store.trees import links_leading_out, scan_folder
from branchwork.workloads.answers import STOP_RUN_FILE, read_answer

STOPPED = "was stopped early"
"""The fault of a step that its driver has asked to end."""


class Workspace:
    def __init__(
        self, store: Store, request: StepRequest, root: Path, log: Log, finished_after: float | None = None
    ) -> None:
        """With `finished_after`, the workload has already ended in `root`, after that many seconds."""
        self.request, self.root, self.log = request, root, log
        self._store, place = store, request.place
        self._attempt, self._total_seconds = root.name.rpartition("-")[2], finished_after
        self._mirrors = [Mirror(store, place.artifacts, root / "artifacts", restore=finished_after is None)]
        self._parent_use: ParentUse | None = None
        if finished_after is None:
            self._fetch_inputs()
            if earlier_log := store.get(place.log):
                log.continue_from(earlier_log)
        self._logged, self._logged_at = log.written, time.monotonic()
        self._progress = ProgressReader(root / "progress.jsonl", load_curves(store, place))
        self._unsaved_progress = False
        self.earlier_seconds = self._saved_seconds = float(store.get(place.elapsed) or 0)
        self._began = time.monotonic()

    @property
    def seconds(self) -> float:
        """How long the step has run, over all its attempts."""
        if self._total_seconds is not None:
            return self._total_seconds
        return self.earlier_seconds + time.monotonic() - self._began

    def stop_clock(self) -> None:
        """The workload has ended, so the time that it takes to save its work is not its own."""
        self._total_seconds = self.seconds

    def write_request(self, seen_at: Path) -> Path:
        """Write the request for a workload that sees this folder as `seen_at`, and return its path there."""
        step = self.request
        paths = {"checkpoint": "checkpoint", "artifacts": "artifacts", "progress": "progress.jsonl"}
        paths |= {"result": "result.json"} if step.step == "evaluate" else {"resume": "resume"}
        paths |= {"proposal": "proposal"} if step.proposal else {}
        paths |= {name: f"{name}.jsonl" for name in self._splits()}
        paths |= {"data_dir": step.data_dir or "data"} if step.data_dir or step.data_tree else {}
        fields: dict[str, Any] = step.model_dump(include={"experiment", "params", "seed", "root_seed"})
        fields |= {
            "split": step.split,
            "cpus": float(step.resources.cpus),
            "gpus": float(step.resources.gpus),
        }
        fields |= {name: str(seen_at / path) for name, path in paths.items()}
        fields |= step.model_dump(include={"inactive", "inputs"}, exclude_defaults=True)
        if step.step != "evaluate":
            fields["parents"] = [str(seen_at / "parents" / parent) for parent in step.parents]
        if step.view:
            fields["campaign"] = step.view.model_dump(mode="json")
        (self.root / "request.json").write_text(json.dumps(fields))
        return seen_at / "request.json"

    def asked_to_stop(self) -> bool:
        return self._store.get(self.request.place.stop) is not None

    def sync_files(self) -> None:
        """Save the periodic checkpoints and the artifacts."""
        for mirror in self._mirrors:
            mirror.push()

    def sync_reports(self, *, last: bool = False) -> None:
        """Save the curves, the log and the time so far. These are small, and others watch them."""
        self._save_output(ended=last)
        if last or self.seconds - self._saved_seconds > (1 if self.request.resources.timeout else 10):
            self._saved_seconds = self.seconds
            self._store.put(self.request.place.elapsed, b"%.3f" % self._saved_seconds)

    def collect(self, fault: str | None) -> StepResult:
        """The result of a workload that has ended, with all that it refers to saved."""
        request = self.request
        result = StepResult(request=request.digest, code=request.code, seconds=self.seconds)
        self._mirrors[0].push(ended=True)  # the artifacts; an ended step is never resumed
        self._save_output(ended=True)
        if fault and (cause := self.root / STOP_RUN_FILE).exists():
            raise StopRun(cause.read_text())
        if view := request.view:
            spent = close_spending(self._store, view.keys.spending(view.experiment, view.stage))
            result = result.replace(**spent.model_dump(include={"tokens", "cost", "out_of_budget"}))
        if fault is None:
            result = result.replace(read_parents=self._parent_use and self._parent_use.was_read())
            try:
                scored = request.step == "evaluate" or request.validates
                answer, files = self._answer(scored), self._save_files()
                answer |= {name: answer.get(name, 0) + getattr(result, name) for name in ("tokens", "cost")}
                ignored = [*answer.pop("ignored", ()), *files.pop("ignored", ())]
                return result.replace(**answer, **files, ignored=ignored)
            except UserError as error:
                fault = str(error)
        return result.replace(
            error=f"{request.step} {fault}\n{self.log.tail()}".strip(), stopped=fault == STOPPED
        )

    def _splits(self) -> dict[str, str]:
        """The split behind each of the request's files of items."""
        if not self.request.splits:
            return {}
        splits: dict[str, str] = {"items": self.request.split}
        if self.request.validates:
            splits |= {f"{other}_items": other for other in ("train", "val") if other != self.request.split}
        return splits

    def _fetch_inputs(self) -> None:
        store, request, root = self._store, self.request, self.root
        for name, split in self._splits().items():
            if not store.download(key := split_key(str(request.splits), split), root / f"{name}.jsonl"):
                raise StoreError(f"the data {store.url}/{key} is missing")
        if request.data_tree:
            data = TreeStore(store, CampaignKeys(request.campaign).data)
            data.restore(data.load(request.data_tree), root / "data")
        if request.step == "evaluate":
            fetch_checkpoint(store, request.campaign, request.experiment, root / "checkpoint")
            return
        (root / "checkpoint").mkdir()
        self._mirrors.append(Mirror(store, request.place.resume, root / "resume"))
        for parent in request.parents:
            fetch_checkpoint(store, request.campaign, parent, root / "parents" / parent)
        if request.parents and not request.workload.image:  # another mount of the folder may record no reads
            self._parent_use = ParentUse(root / "parents")
        if request.proposal:
            fetch_checkpoint(store, request.campaign, request.proposal, root / "proposal", "propose")

    def _save_output(self, *, ended: bool) -> None:
        self._unsaved_progress |= self._progress.read(ended=ended)
        if self._unsaved_progress:
            save_curves(self._store, self.request.place, self._progress.curves)
            self._unsaved_progress = False
        written, now = self.log.written, time.monotonic()
        if written != self._logged and (ended or is_due(written, self._logged, now - self._logged_at)):
            self._store.put(self.request.place.log, self.log.content())
            self._logged, self._logged_at = written, now

    def _answer(self, scored: bool) -> dict[str, Any]:
        answer = read_answer(self.root / "result.json", scored=scored)
        if self._progress.skipped:
            answer["ignored"] = [*answer.get("ignored", ()), "a line of progress that is not a JSON object"]
        return answer

    def _save_files(self) -> dict[str, Any]:
        if self.request.step == "evaluate":
            return {}
        request, folder = self.request, self.root / "checkpoint"
        if folder.is_symlink():
            raise UserError("replaced its checkpoint folder with a link; write the files into the folder")
        try:
            if not (tree := scan_folder(folder)):
                return {"folder": self._attempt}
            checkpoints = Checkpoints(self._store, request.campaign)
            digest = checkpoints.save(request.experiment, request.stage, self._attempt, tree, folder)
        except PermissionError as error:
            raise UserError(f"wrote {error.filename!r}, which its own user may not read") from None
        outside = [
            f"the target of the link {path!r}, which lies outside the checkpoint; copy a file to keep it"
            for path in links_leading_out(tree)[:1]
        ]
        return {"folder": self._attempt, "tree": digest, "ignored": outside}
