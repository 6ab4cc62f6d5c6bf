"""A bench's report folder. A new report replaces an earlier one whole, and leaves all other files alone."""

import json
import re
import shutil
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

from branchwork.errors import UserError

if TYPE_CHECKING:
    from branchwork.metabbo.bench.results import BenchResults
    from branchwork.metabbo.bench.summary import Summary

_SUMMARY, _COCO = "summary.json", "coco"
_PARTS = (_COCO, "ecdf.png", "convergence.png", "solutions.png", _SUMMARY)
_COCO_FILE = re.compile(r"[^/]+/(data_f\d+/)?bbobexp_f\d+_DIM\d+\.(info|t?dat)")


def check_report_folder(folder: Path, rows: Path) -> None:
    """Refuses a folder in which writing a report would destroy something that no bench wrote.

    Args:
        folder: Where the report is to go. It need not exist.
        rows: Where the bench's CSV file is to go.

    Raises:
        UserError: With the name of the file that is in the way.
    """
    if any(rows.resolve().is_relative_to(folder.resolve() / part) for part in _PARTS):
        raise UserError(f"--out: {rows} would be replaced by the report; choose another place")
    present = [folder / part for part in _PARTS if (folder / part).exists()]
    foreign = _foreign_files(folder / _COCO) if _is_a_summary(folder / _SUMMARY) else present
    if foreign:
        raise UserError(
            f"--report: {foreign[0]} is not from an earlier bench; move it or choose another folder"
        )


def write_report(results: "BenchResults", summaries: "Sequence[Summary]", folder: Path) -> None:
    """The whole report is made first, so that a failure leaves the earlier one as it was."""
    from branchwork.metabbo.bench.coco import COCO_SUITES, write_coco
    from branchwork.metabbo.bench.plots import plot_convergence, plot_ecdf
    from branchwork.metabbo.bench.solutions import plot_solutions

    folder.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=folder, prefix=".draft-") as scratch:
        draft = Path(scratch)
        if results.request.suite in COCO_SUITES:
            write_coco(results, draft / _COCO)
        optimizers = [summary.model_dump() for summary in summaries]
        content = {"format": 1, "request": results.request.model_dump(), "optimizers": optimizers}
        (draft / _SUMMARY).write_text(json.dumps(content, indent=2))
        plot_ecdf(results, draft / "ecdf.png")
        plot_convergence(results, draft / "convergence.png")
        plot_solutions(results, draft / "solutions.png")
        for part in _PARTS:
            if (folder / part).exists():
                shutil.move(folder / part, draft / f"earlier-{part}")
            if (draft / part).exists():
                shutil.move(draft / part, folder / part)


def _is_a_summary(path: Path) -> bool:
    try:
        content = json.loads(path.read_bytes())
    except (OSError, ValueError):
        return False
    return isinstance(content, dict) and content.keys() >= {"request", "optimizers"}


def _foreign_files(coco: Path) -> list[Path]:
    """Hidden files, such as a file manager leaves, do not count."""
    files = (path for path in sorted(coco.rglob("[!.]*")) if not path.is_dir())
    return [path for path in files if not _COCO_FILE.fullmatch(path.relative_to(coco).as_posix())]
