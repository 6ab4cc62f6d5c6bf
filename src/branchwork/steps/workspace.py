"""The scratch folder of one attempt at a step: filled from the store, and emptied back into it."""

import json
from pathlib import Path
from typing import Any
from uuid import uuid4

from pydantic import ValidationError

from branchwork.config.base import explain
from branchwork.errors import StoreError, UserError
from branchwork.search.results import StepResult, fetch_checkpoint
from branchwork.steps.log import Log
from branchwork.steps.request import StepRequest
from branchwork.store import Store
from branchwork.store.files import Mirror, upload_folder
from branchwork.store.layout import split_key
from branchwork.workloads.protocol import EvaluateRequest, Evaluation, TrainRequest

MAX_RESULT_BYTES = 64 * 2**20
MAX_SCORE = 1e100
"""Beyond this, a variance overflows."""


class Workspace:
    def __init__(self, store: Store, request: StepRequest, root: Path, log: Log) -> None:
        self.request, self.root, self.log = request, root, log
        self._store, self._logged = store, 0
        self._mirrors = [Mirror(store, request.place.artifacts, root / "artifacts")]
        if request.splits:
            key = split_key(request.splits, request.split)
            if not store.download(key, root / "items.jsonl"):
                raise StoreError(f"the data {store.url}/{key} is missing")
        if request.step == "evaluate":
            fetch_checkpoint(store, request.campaign, request.experiment, root / "checkpoint")
            return
        (root / "checkpoint").mkdir()
        self._mirrors.append(Mirror(store, request.place.resume, root / "resume"))
        for parent in request.parents:
            fetch_checkpoint(store, request.campaign, parent, root / "parents" / parent)

    def write_request(self, seen_at: Path) -> Path:
        """Write the request for a workload that sees this folder as `seen_at`, and return its path there."""
        step = self.request
        shared: dict[str, Any] = step.model_dump(include={"experiment", "params", "seed", "root_seed"})
        shared |= step.resources.model_dump(include={"cpus", "gpus"})
        shared |= {
            "split": step.split,
            "checkpoint": seen_at / "checkpoint",
            "artifacts": seen_at / "artifacts",
        }
        if step.splits:
            shared["items"] = seen_at / "items.jsonl"
        request: TrainRequest | EvaluateRequest
        if step.step == "train":
            parents = tuple(seen_at / "parents" / parent for parent in step.parents)
            request = TrainRequest(**shared, parents=parents, resume=seen_at / "resume")
        else:
            request = EvaluateRequest(**shared, result=seen_at / "result.json")
        (self.root / "request.json").write_text(
            json.dumps(request.model_dump(mode="json", exclude_unset=True))
        )
        return seen_at / "request.json"

    def sync(self) -> None:
        """Save what an interruption would lose: periodic checkpoints, artifacts and the log."""
        for mirror in self._mirrors:
            mirror.push()
        if (written := self.log.written) != self._logged:
            self._store.put(self.request.place.log, self.log.content())
            self._logged = written

    def collect(self, fault: str | None, seconds: float) -> StepResult:
        """The result of a workload that has ended, with all that it refers to saved."""
        del self._mirrors[1:]  # an ended step is never resumed
        self.sync()
        if fault is None and self.request.step == "train":
            attempt = uuid4().hex[:8]  # a worker given up for lost must not overwrite its successor's files
            files = upload_folder(
                self._store, f"{self.request.place.checkpoint}/{attempt}", self.root / "checkpoint"
            )
            return StepResult(seconds=seconds, folder=attempt, files=files)
        if fault is None:
            try:
                return StepResult(seconds=seconds, **read_evaluation(self.root / "result.json").model_dump())
            except UserError as error:
                fault = str(error)
        return StepResult(seconds=seconds, error=f"{self.request.step} {fault}\n{self.log.tail()}".strip())


def read_evaluation(file: Path) -> Evaluation:
    """Errors complete the sentence "evaluate ...". Keys beyond `scores` and `baselines` are ignored."""
    if not file.is_file():
        raise UserError("wrote no result file")
    if file.stat().st_size > MAX_RESULT_BYTES:
        raise UserError(f"wrote a result file above the limit of {MAX_RESULT_BYTES // 2**20} MiB")
    try:
        content = json.loads(file.read_bytes())
    except (ValueError, RecursionError) as error:
        raise UserError(f"wrote a result file that is not JSON: {error}") from None
    if not isinstance(content, dict):
        raise UserError('wrote a result that is not of the form {"scores": [...]}')
    try:
        evaluation = Evaluation(**{key: content[key] for key in Evaluation.model_fields if key in content})
    except ValidationError as error:
        raise UserError(f"wrote a bad result: {explain(error)}") from None
    if any(
        max(map(abs, scores)) > MAX_SCORE for scores in (evaluation.scores, *evaluation.baselines.values())
    ):
        raise UserError(f"wrote a score beyond ±{MAX_SCORE:g}")
    return evaluation
