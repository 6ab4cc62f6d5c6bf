"""Makes a workload class obey the `command` contract, so that every stage is a process that can be ended.

python -m branchwork.workloads.host WORKLOAD.json scored|unscored propose|train|evaluate REQUEST.json
"""

import sys
from pathlib import Path

from branchwork.config.campaign import WorkloadSpec
from branchwork.errors import StopRun, StoreError, UserError
from branchwork.reads.hosting import HostTracer
from branchwork.runtime.preloading import ImportWatcher
from branchwork.workloads import reporting
from branchwork.workloads.answers import STOP_RUN_FILE, UNSCORED_FILE, write_answer
from branchwork.workloads.plan import build_workload
from branchwork.workloads.protocol import EvaluateRequest, Outcome, ProposeRequest, TrainRequest
from branchwork.workloads.rescoring import NoScore

_REQUESTS: dict[str, type[ProposeRequest | TrainRequest | EvaluateRequest]] = {
    "propose": ProposeRequest,
    "train": TrainRequest,
    "evaluate": EvaluateRequest,
}
_TRACER = HostTracer()


def serve(spec: Path, method: str, request_file: Path, *, scored: bool) -> None:
    """Do one stage. Beside the request it leaves `result.json`, and `imports.json` for the fork server."""
    named = WorkloadSpec.model_validate_json(spec.read_bytes())
    module, is_own, _ = named.kind.partition(":")
    _TRACER.start(request_file.parent)
    imports = ImportWatcher(
        module.partition(".")[0] if is_own and not module.startswith("branchwork.") else ""
    )
    workload = build_workload(named, Path.cwd())
    imports.params_given()
    with reporting.stoppable(request_file.parent):
        answer = getattr(workload, method)(_REQUESTS[method].model_validate_json(request_file.read_bytes()))
        if scored or isinstance(answer, Outcome):
            write_answer(answer, request_file.with_name("result.json"))
    imports.write(request_file.with_name("imports.json"))


def main() -> None:
    try:
        serve(Path(sys.argv[1]), sys.argv[3], Path(sys.argv[4]), scored=sys.argv[2] == "scored")
    except (StopRun, StoreError) as error:
        Path(sys.argv[4]).with_name(STOP_RUN_FILE).write_text(str(error))
        sys.exit(str(error))
    except NoScore as error:
        Path(sys.argv[4]).with_name(UNSCORED_FILE).write_text(error.unscored.model_dump_json())
    except UserError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
