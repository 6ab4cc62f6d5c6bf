"""Errors that reach the user as a message instead of a traceback."""

import json
import shlex
import sys
from collections.abc import Iterable
from difflib import get_close_matches
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

__all__ = [
    "BranchworkError",
    "CampaignFailed",
    "MissingExtra",
    "StopRun",
    "StoreError",
    "StudyExhausted",
    "UserError",
]

EXTRAS = {
    "ray": ("ray",),
    "metabbo": ("torch", "numba", "gymnasium", "moocore", "loky", "resvg_py", "font_source_sans_pro"),
    "grpo": ("torch", "transformers", "peft", "tokenizers", "PIL"),
    "vision": ("torchvision", "num2words"),
    "gp": (),
    "llm": ("openai",),
    "mlflow": ("mlflow",),
}
"""The modules that each extra in pyproject.toml installs."""


class BranchworkError(Exception):
    """Something went wrong, and the message says what."""

    exit_status = 1


class UserError(BranchworkError, ValueError):
    """Bad input. A ValueError, so that pydantic reports it with its place."""

    exit_status = 2


class StopRun(UserError):
    """Raised by a workload for a fault that every experiment would meet, such as a refused key.

    The run stops, the stage has no result, and it runs again when the campaign is resumed.
    """


class StudyExhausted(UserError):
    """A study has no trial to give: its budget is spent, or its agent has no more points."""


class MissingExtra(StopRun, ImportError):
    """An optional part of Branchwork is not installed. Inside a stage, it stops the run and fails nothing."""


class StoreError(BranchworkError):
    """The store is unreachable, full or damaged. What it holds is left as it is."""


class DiskFull(StoreError):
    """The store or the temporary folder has no room. Nothing is recorded as failed because of it."""


class CampaignFailed(BranchworkError):
    """The campaign ended without a tested winner."""


def suggestion(word: str, known: Iterable[str]) -> str:
    """The nearest known name, or all of them, as the end of a message."""
    names = list(known)
    if nearest := get_close_matches(word, names):
        nearest.sort(key=lambda name: sorted(name) != sorted(word))  # swapped letters are the likeliest slip
        return f"did you mean {nearest[0]!r}?"
    return f"choose from {', '.join(names)}" if names else "there are none to choose from"


def require_extra(extra: str) -> None:
    """Check that an optional part of Branchwork is installed, without importing any of it.

    Args:
        extra: The name of the extra, which is a key of `EXTRAS`.

    Raises:
        MissingExtra: With one line that ends in the command that installs it.
    """
    if missing := [name for name in EXTRAS[extra] if find_spec(name) is None]:
        absent = ", ".join(missing)
        raise MissingExtra(f"this needs branchwork[{extra}] (missing: {absent}); {install_advice(extra)}")


def install_advice(extra: str) -> str:
    """How to add an extra to the environment that is running, as the end of a message.

    Branchwork is not on PyPI, where its bare name could fetch someone else's package. So the command names
    the place that this copy came from, which installers record in `direct_url.json` (PEP 610).
    """
    from importlib.metadata import distributions  # slow to load

    installed = next(iter(distributions(name="branchwork")), None)
    origin = installed and installed.read_text("direct_url.json")
    if installed and (installed.read_text("INSTALLER") or "").strip() == "uv":  # its environments have no pip
        install = ["uv", "pip", "install", "--python", sys.executable]
    else:
        install = [sys.executable, "-m", "pip", "install"]
    if origin and (arguments := _from_the_same_place(json.loads(origin), extra)):
        return f"run: {shlex.join([*install, *arguments])}"
    return f"in a clone of Branchwork, run: {shlex.join([*install, f'.[{extra}]'])}"


def _from_the_same_place(origin: dict[str, Any], extra: str) -> list[str] | None:
    """The installer's arguments for the same source and commit, or None if that folder or file is gone."""
    url = origin["url"]
    if (parts := urlsplit(url)).scheme == "file":
        if not (path := Path(unquote(parts.path))).exists():
            return None
        if origin.get("dir_info", {}).get("editable"):
            return ["--editable", f"{path / origin.get('subdirectory', '')}[{extra}]"]
    if vcs := origin.get("vcs_info"):
        url = url.replace("file:///", "file://localhost/")  # pip 23 refuses such a URL without a host
        url = f"{vcs['vcs']}+{url}@{vcs['commit_id']}"
    if subdirectory := origin.get("subdirectory"):
        url += f"#subdirectory={subdirectory}"
    return [f"branchwork[{extra}] @ {url}"]


def require(holds: bool, rule: str) -> None:
    """For the conformance checks: like `assert`, but also under `python -O`."""
    if not holds:
        raise AssertionError(rule)
