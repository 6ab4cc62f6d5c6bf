"""Makes a workload class obey the `command` contract, so that every step is a process that can be ended.

python -m branchwork.workloads.host WORKLOAD.json train|evaluate REQUEST.json
"""

import json
import sys
from pathlib import Path

from branchwork.config.campaign import WorkloadSpec
from branchwork.errors import UserError
from branchwork.workloads.command import Command
from branchwork.workloads.protocol import EvaluateRequest, Evaluation, TrainRequest
from branchwork.workloads.registry import build_workload


def serve(spec: Path, step: str, request_file: Path) -> None:
    workload = build_workload(WorkloadSpec.model_validate_json(spec.read_bytes()), Path.cwd())
    assert not isinstance(workload, Command)
    if step == "train":
        workload.train(TrainRequest.model_validate_json(request_file.read_bytes()))
        return
    request = EvaluateRequest.model_validate_json(request_file.read_bytes())
    assert request.result is not None
    answer = workload.evaluate(request)
    if isinstance(answer, Evaluation):
        request.result.write_text(answer.model_dump_json())
    else:
        request.result.write_text(json.dumps({"scores": [float(score) for score in answer]}))


if __name__ == "__main__":
    try:
        serve(Path(sys.argv[1]), sys.argv[2], Path(sys.argv[3]))
    except UserError as error:
        sys.exit(str(error))
