"""Time and peak memory of `branchwork split` beside SkillOpt's loader, on the same generated rows.

    python benchmarks/split.py [--rows 1000000] [--formats jsonl,json,csv,parquet]

Each run is a process of its own. The exit status is 1 if a split differs from SkillOpt's.
"""

import argparse
import csv
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

BRANCHWORK = Path(sys.executable).with_name("branchwork")
SKILLOPT = """
import sys
from skillopt.datasets.base import SplitDataLoader
SplitDataLoader(data_path=sys.argv[1], split_output_dir=sys.argv[2]).setup({})
"""
TO_PARQUET = """
import sys, pyarrow.json, pyarrow.parquet
pyarrow.parquet.write_table(pyarrow.json.read_json(sys.argv[1]), sys.argv[2])
"""


def make_items(rows: int) -> Iterator[dict[str, str]]:
    for n in range(rows):
        yield {"id": f"{n:07}", "question": f"Café {n}: what is {n} + {2 * n}?", "answer": str(3 * n)}


def save(rows: int, path: Path) -> Path:
    """Streams, since a child's peak memory starts from its parent's. Parquet comes from the JSON Lines."""
    if path.suffix == ".parquet":
        subprocess.run([sys.executable, "-c", TO_PARQUET, path.with_suffix(".jsonl"), path], check=True)
        return path
    with path.open("w", encoding="utf-8", newline="") as file:
        if path.suffix == ".csv":
            writer = csv.DictWriter(file, ["id", "question", "answer"])
            writer.writeheader()
            writer.writerows(make_items(rows))
        elif path.suffix == ".json":
            file.writelines(("," if n else "[") + json.dumps(item) for n, item in enumerate(make_items(rows)))
            file.write("]")
        else:
            file.writelines(json.dumps(item) + "\n" for item in make_items(rows))
    return path


def measure(*command: str | Path) -> tuple[float, float, float]:
    """Wall seconds, CPU seconds and peak megabytes."""
    start = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{command[0]} failed")
    peak_bytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return time.perf_counter() - start, usage.ru_utime + usage.ru_stime, peak_bytes / 1e6


def load(folder: Path) -> list[object]:
    return [json.loads((folder / name / "items.json").read_bytes()) for name in ("train", "val", "test")]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--formats", type=lambda text: text.split(","), default="jsonl,json,csv,parquet")
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        lines = save(args.rows, folder / "data.jsonl")
        peer = measure(sys.executable, "-c", SKILLOPT, lines, folder / "skillopt")
        results = {"SkillOpt, jsonl": peer}
        for kind in args.formats:
            data = lines if kind == "jsonl" else save(args.rows, folder / f"data.{kind}")
            results[f"Branchwork, {kind}"] = measure(BRANCHWORK, "split", data, "--out", folder / kind)

        print(f"{f'{args.rows:,} rows':<22}{'wall s':>8}{'CPU s':>8}{'peak MB':>9}{'time':>8}{'memory':>8}")
        for name, (wall, cpu, peak) in results.items():
            print(f"{name:<22}{wall:8.1f}{cpu:8.1f}{peak:9.0f}{wall / peer[0]:7.2f}×{peak / peer[2]:7.2f}×")
        expected = load(folder / "skillopt")
        if different := [kind for kind in args.formats if load(folder / kind) != expected]:
            sys.exit(f"differs from SkillOpt's split: {', '.join(different)}")
        print("Every split equals SkillOpt's.")


if __name__ == "__main__":
    main()
