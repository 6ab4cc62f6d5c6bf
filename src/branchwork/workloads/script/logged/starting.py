"""Starting a script so that its logs can be read: for W&B, as its sweep agent does, but offline."""

import os
import re
import sys
from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import JsonValue
from ruamel.yaml import YAML

from branchwork.errors import UserError
from branchwork.reads.trace import tracing_variables
from branchwork.workloads.script.call import Call
from branchwork.workloads.script.logged.spelling import is_logged, kind_of
from branchwork.workloads.script.logged.wandb_macros import expand_macros

PARAMS_VARIABLE = "WANDB_SWEEP_PARAM_PATH"
"""W&B's own, for the file of params."""
DOTTED_VARIABLE = "BRANCHWORK_WANDB_DOTTED_KEYS"
"""The keys of `wandb.config` that have a dot of their own, with commas between them."""

STARTUP = Path(__file__).with_name("startup")
_OFFLINE = {
    "WANDB_MODE": "offline",
    "WANDB_ERROR_REPORTING": "false",
    "WANDB_BASE_URL": "http://127.0.0.1:0",  # no server can have port 0, so `wandb.Api` reaches none
    "WANDB_DIR": ".",
    "WANDB_DISABLED": "false",
    "WANDB_SWEEP_ID": "branchwork",
}


def takes_params_itself(metric: str) -> bool:
    """Whether `call_for` gives the script its params in `wandb.config`."""
    return is_logged(metric) and kind_of(metric) == "wandb"


def call_for(metric: str, call: Call, params: Mapping[str, JsonValue], scratch: Path) -> Call:
    """The call with what its metric needs.

    For `wandb:NAME`, or where its variables have `PARAMS_VARIABLE`, W&B is offline, `wandb.config` has the
    params and a sweep's macros are filled in. For `tensorboard:TAG`, events are flushed when the script ends.

    Args:
        metric: Any metric.
        call: How the script would be started without it.
        params: A dot in a name stands for nesting, unless `DOTTED_VARIABLE` lists that name.
        scratch: The stage's own folder, which gets the file of params.

    Raises:
        UserError: One name is both a param and a group of params.
    """
    if takes_params_itself(metric) or PARAMS_VARIABLE in call.variables:
        call = _as_in_a_sweep(call, params, scratch)
    elif not (is_logged(metric) and kind_of(metric) == "tensorboard"):
        return call
    folders = tracing_variables(scratch, {**os.environ, **call.variables})["PYTHONPATH"].split(os.pathsep)
    folders.insert(1, str(STARTUP))  # the tracer's `sitecustomize` comes first, and loads the next one
    return replace(call, variables={**call.variables, "PYTHONPATH": os.pathsep.join(folders)})


def _as_in_a_sweep(call: Call, params: Mapping[str, JsonValue], scratch: Path) -> Call:
    config = _nested(params, call.variables.get(DOTTED_VARIABLE, "").split(","))
    file = scratch / "wandb-config.yaml"
    yaml = YAML(typ="safe", pure=True)
    yaml.version, yaml.width = (1, 1), sys.maxsize  # wandb reads YAML 1.1, where a bare `no` is false
    yaml.default_style = '"'  # type: ignore[assignment]
    yaml.sort_base_mapping_type_on_output = False  # type: ignore[assignment]
    yaml.dump({"wandb_version": 1} | {key: {"value": value} for key, value in config.items()}, file)
    arguments = expand_macros(call.arguments, config, scratch)
    return replace(
        call, arguments=arguments, variables={**call.variables, **_OFFLINE, PARAMS_VARIABLE: str(file)}
    )


def _nested(params: Mapping[str, JsonValue], dotted: Collection[str]) -> dict[str, Any]:
    """`{"a": {"b": 1}}` for `{"a.b": 1}`. A key that is in `dotted` keeps its dots."""
    tree: dict[str, Any] = {}
    groups = {name: _keys(name, dotted) for name in params}
    for name, (*path, last) in groups.items():
        branch = tree
        for depth, key in enumerate(path, 1):
            if path[:depth] in groups.values():
                outer = ".".join(path[:depth])
                raise UserError(f"wandb.config cannot hold both {outer} and {name}; rename one of them")
            branch = branch.setdefault(key, {})
        branch[last] = params[name]
    return tree


def _keys(name: str, dotted: Collection[str]) -> list[str]:
    whole = "".join(f"{re.escape(key)}(?![^.])|" for key in sorted(dotted, key=len, reverse=True) if key)
    return re.findall(f"{whole}[^.]+", name)
