"""Makes a workload class obey the `command` contract, so that every stage is a process that can be ended.

python -m branchwork.workloads.host WORKLOAD.json scored|unscored propose|train|evaluate REQUEST.json
"""

import json
import os
import sys
import sysconfig
from collections.abc import Mapping
from pathlib import Path

from branchwork.config.campaign import WorkloadSpec
from branchwork.errors import StopRun, StoreError, UserError
from branchwork.workloads.answers import STOP_RUN_FILE, write_answer
from branchwork.workloads.plan import build_workload
from branchwork.workloads.protocol import EvaluateRequest, Outcome, ProposeRequest, TrainRequest

_REQUESTS: dict[str, type[ProposeRequest | TrainRequest | EvaluateRequest]] = {
    "propose": ProposeRequest,
    "train": TrainRequest,
    "evaluate": EvaluateRequest,
}
_NEVER_PRELOADED = ("__main__", "__mp_main__", "ray", "prefect")


def serve(spec: Path, method: str, request_file: Path, *, scored: bool) -> None:
    """Do one stage. Beside the request it leaves `result.json`, and `imports.json` for the fork server."""
    before = dict(os.environ)
    workload = build_workload(WorkloadSpec.model_validate_json(spec.read_bytes()), Path.cwd())
    set_on_import = dict(os.environ.items() - before.items())
    answer = getattr(workload, method)(_REQUESTS[method].model_validate_json(request_file.read_bytes()))
    if scored or isinstance(answer, Outcome):
        write_answer(answer, request_file.with_name("result.json"))
    _list_imports(request_file.with_name("imports.json"), set_on_import)


def _list_imports(file: Path, variables: Mapping[str, str]) -> None:
    """The installed modules that this stage loaded. The user's own are loaded anew by every stage."""
    installed = (*filter(_is_library, sys.path), str(Path(__file__).parents[1]))
    modules = [
        name
        for name, module in list(sys.modules.items())
        if name.partition(".")[0] not in _NEVER_PRELOADED
        and str(getattr(module, "__dict__", {}).get("__file__")).startswith(installed)
    ]
    file.write_text(json.dumps({"modules": modules, "variables": variables}))


def _is_library(folder: str) -> bool:
    return folder.endswith("-packages") or folder == sysconfig.get_path("stdlib")


if __name__ == "__main__":
    try:
        serve(Path(sys.argv[1]), sys.argv[3], Path(sys.argv[4]), scored=sys.argv[2] == "scored")
    except (StopRun, StoreError) as error:
        Path(sys.argv[4]).with_name(STOP_RUN_FILE).write_text(str(error))
        sys.exit(str(error))
    except UserError as error:
        sys.exit(str(error))
