"""Calls an OpenEvolve evaluator in the sandbox: `python call_evaluator.py EVALUATOR PROGRAM RESULT`.

It imports only the standard library, since the sandbox's Python may be another than Branchwork's.

RESULT holds a key at the start, which is taken away before any other code runs. At the end it holds a
signature by that key, and then the result as JSON. So a program cannot hand in a result by writing the file.
"""

from __future__ import annotations

import asyncio
import hmac
import importlib.util
import inspect
import json
import os
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType
from typing import Any


@dataclass
class EvaluationResult:
    """Stands in for OpenEvolve's class of this name, where that package is not installed."""

    metrics: dict[str, Any]
    artifacts: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def from_dict(cls, metrics: dict[str, Any]) -> EvaluationResult:
        return cls(metrics)

    def to_dict(self) -> dict[str, Any]:
        return self.metrics

    def has_artifacts(self) -> bool:
        return bool(self.artifacts)


def signature(key: bytes, content: bytes) -> bytes:
    return hmac.new(key, content, "sha256").hexdigest().encode()


def _offer_the_result_class() -> None:
    if importlib.util.find_spec("openevolve") is None:
        for name in ("openevolve", "openevolve.evaluation_result"):
            sys.modules[name] = ModuleType(name)
            vars(sys.modules[name])["EvaluationResult"] = EvaluationResult
        vars(sys.modules["openevolve"])["evaluation_result"] = sys.modules["openevolve.evaluation_result"]


def _evaluate(evaluator: Path, program: str) -> Any:
    spec = importlib.util.spec_from_file_location(evaluator.stem, evaluator)
    assert spec is not None
    assert spec.loader is not None
    module = sys.modules[evaluator.stem] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    returned = module.evaluate(program)
    return asyncio.run(returned) if inspect.iscoroutine(returned) else returned


def _plain(value: Any) -> Any:
    """A number, a truth value or None as such, also from NumPy or PyTorch, and all else as text."""
    if getattr(value, "ndim", None) == 0:
        value = value.item()
    if value is None or isinstance(value, (int, float)):
        return value
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def main() -> None:
    _, evaluator, program, result = sys.argv
    key = Path(result).read_bytes()
    Path(result).unlink()
    sys.argv[:], sys.path[0] = [evaluator], str(Path(evaluator).parent)
    returned = _evaluate(Path(evaluator), program)
    metrics = getattr(returned, "metrics", returned)
    if not isinstance(metrics, Mapping):
        sys.exit(f"evaluate returned {returned!r:.100}, and not a dict of metrics or an EvaluationResult")
    parts = (metrics, getattr(returned, "artifacts", None) or {})
    content = json.dumps([{str(name): _plain(part[name]) for name in part} for part in parts]).encode()
    Path(result).write_bytes(signature(key, content) + b"\n" + content)
    sys.stdout.flush()
    os._exit(0)  # an evaluator may have given up on a thread that never ends


if __name__ in ("__main__", "__mp_main__"):  # the second in a process that the evaluator spawns
    _offer_the_result_class()
if __name__ == "__main__":
    main()
