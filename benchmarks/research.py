"""The bin packing example beside best-of-N sampling and OpenEvolve, with one model and equally many calls.

    python benchmarks/research.py FOLDER research|best-of-n|openevolve [CALLS] [PYTHON]

OPENAI_BASE_URL, OPENAI_API_KEY and OPENAI_MODEL name the model. PYTHON is an interpreter that has openevolve.
Each method chooses on the validation items and is scored once on the test items. So that one call is one
candidate for all three, retries, repairs and lessons are off. An interrupted campaign resumes from FOLDER.
"""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from statistics import mean
from tempfile import TemporaryDirectory

TEMPERATURE, MAX_TOKENS, CONTEXT = 0.4, 400, 4096
EXAMPLE = Path(__file__).parents[1] / "examples/binpacking"


def scores_of(solution: Path, items: Path) -> list[float]:
    """As the example's judge scores it, with the code in bubblewrap. Zeros if it fails."""
    with TemporaryDirectory() as name:
        folder = Path(name)
        shutil.copy(solution, folder / "solution.py")
        shutil.copy(EXAMPLE / "solve.py", folder)
        request, result = folder / "request.json", folder / "result.json"
        request.write_text(json.dumps({"items": str(items), "outputs": name, "result": str(result)}))
        sandbox = ["bwrap", "--unshare-all", "--die-with-parent", "--ro-bind", "/", "/", "--bind", name, name]
        solve = [*sandbox, "prlimit", f"--as={10**9}", sys.executable, folder / "solve.py", "evaluate"]
        try:
            for command in (solve, [sys.executable, EXAMPLE / "judge.py"]):
                subprocess.run(
                    [*command, request], check=True, timeout=30, capture_output=True, env={"PATH": os.defpath}
                )
        except subprocess.SubprocessError:
            return [0.0] * len(items.read_text().splitlines())
        return json.loads(result.read_text())["scores"]


def evaluate(program: str) -> dict[str, float]:
    """OpenEvolve loads this file as its evaluator."""
    return {"combined_score": mean(scores_of(Path(program), Path(os.environ["VALIDATION_ITEMS"])))}


def write_campaign(folder: Path, method: str, calls: int) -> Path:
    from branchwork.config.loading import load_campaign

    shutil.copytree(EXAMPLE, folder / "project", dirs_exist_ok=True)
    campaign = load_campaign(EXAMPLE / "campaign.yaml").model_dump(mode="json", exclude_unset=True)
    llm = {"temperature": TEMPERATURE, "max_tokens": MAX_TOKENS, "context": CONTEXT}
    campaign["workload"] |= {"llm": llm, "tries": 1, "repairs": 0, "lessons": False}
    campaign["search"] |= {"parallel": 1, "inherit": method == "research"}
    campaign |= {"name": method, "budget": {"experiments": calls + 1}}
    (file := folder / "project/campaign.yaml").write_text(json.dumps(campaign))
    return file


def run_branchwork(file: Path, folder: Path) -> Path:
    from branchwork import api

    status = api.run(file, store=folder / "store")
    print(f"{status.failed} calls gave no valid new candidate; {status.tokens} tokens")
    shutil.rmtree(folder / "winner", ignore_errors=True)
    return api.export(status.name, folder / "winner", store=folder / "store") / "code/solution.py"


def run_openevolve(folder: Path, calls: int, python: str) -> Path:
    llm = {"api_base": os.environ["OPENAI_BASE_URL"], "models": [{"name": os.environ["OPENAI_MODEL"]}]}
    llm |= {"temperature": TEMPERATURE, "max_tokens": MAX_TOKENS, "timeout": 900, "retries": 0}
    config = {
        "diff_based_evolution": False,
        "llm": llm,
        # With its default of five programs in a prompt, that would not fit a small model's context.
        "prompt": {
            "system_message": (EXAMPLE / "task.md").read_text(),
            "num_top_programs": 1,
            "num_diverse_programs": 0,
        },
        "evaluator": {"parallel_evaluations": 1, "cascade_evaluation": False, "timeout": 900},
    }
    (folder / "config.yaml").write_text(json.dumps(config))
    command = [python, "-m", "openevolve.cli", EXAMPLE / "solution.py", __file__, "--iterations", str(calls)]
    command += ["--config", folder / "config.yaml", "--output", folder / "out"]
    subprocess.run(command, check=True, env=os.environ | {"VALIDATION_ITEMS": str(folder / "val.jsonl")})
    return folder / "out/best/best_program.py"


def main(top: str, method: str, calls: str = "8", python: str = sys.executable) -> None:
    from branchwork.api.session import prepare_file
    from branchwork.statistics import paired_interval

    folder = Path(top, method).absolute()
    file = write_campaign(folder, method, int(calls))
    splits = prepare_file(file, folder / "store", None, None).splits
    for split in ("val", "test"):
        (folder / f"{split}.jsonl").write_bytes(splits.jsonl(split))
    winner = (
        run_openevolve(folder, int(calls), python) if method == "openevolve" else run_branchwork(file, folder)
    )
    print(f"{method}: validation {mean(scores_of(winner, folder / 'val.jsonl')):.4f}")
    ours, initial = (scores_of(each, folder / "test.jsonl") for each in (winner, EXAMPLE / "solution.py"))
    low, high = paired_interval(ours, initial) or (0, 0)
    print(f"{method}: test {mean(ours):.4f}, initial {mean(initial):.4f}, gain in [{low:+.4f}, {high:+.4f}]")


if __name__ == "__main__":
    main(*sys.argv[1:])
