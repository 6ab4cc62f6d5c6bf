"""What the model is told of the packages, the hardware and the limits that its code will have."""

import json
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from itertools import takewhile
from pathlib import Path
from tempfile import TemporaryDirectory

from branchwork.config.campaign import StageResources
from branchwork.config.units import size_in_bytes
from branchwork.errors import StopRun
from branchwork.workloads.research.options import ResearchOptions
from branchwork.workloads.research.project import Project
from branchwork.workloads.research.running.limits import memory_limit
from branchwork.workloads.research.running.sandbox import Access, Sandbox, is_python

_EXPECTED = ("numpy", "scipy", "pandas", "scikit-learn", "xgboost", "lightgbm", "catboost", "torch")
"""A model tends to import these, so it is told of their absence too."""
_NOTABLE = """
    polars pyarrow duckdb openpyxl statsmodels sympy mpmath numba cython networkx joblib optuna cma cvxpy
    ortools pulp highspy shapely imbalanced-learn category-encoders prophet torchvision torchaudio timm
    lightning torch-geometric triton tensorflow keras jax flax optax cupy transformers tokenizers datasets
    accelerate peft sentence-transformers nltk spacy gensim pillow opencv-python opencv-python-headless
    scikit-image albumentations librosa soundfile rdkit gymnasium matplotlib tqdm
"""
_PROBE = """
import importlib.metadata, json, platform, sys
versions = {}
for name in sys.argv[1:]:
    try:
        versions[name] = importlib.metadata.version(name)
    except importlib.metadata.PackageNotFoundError:
        pass
print(json.dumps([platform.python_version(), versions]))
"""
_PATIENCE = 30
"""Seconds."""


def describe_environment(
    options: ResearchOptions, project: Project, command: Sequence[str], resources: StageResources
) -> str:
    """A Markdown list for the prompt. What cannot be found out on this machine is left unsaid.

    Args:
        options: Give the sandbox and the limits.
        project: Where the command starts.
        command: What runs the code. If its program is a Python, that one's packages are listed.
        resources: Those of the stage that runs the code.
    """
    cores, limit = max(1, int(resources.cpus)), memory_limit(options)
    memory = options.memory or f"{limit / 1e9:.3g} GB"
    if resources.memory and size_in_bytes(resources.memory) < limit:
        memory = resources.memory
    in_all = f" All runs of one experiment's training share {resources.timeout}." if resources.timeout else ""
    lines = [
        *_software(options, project, command),
        "Nothing else can be installed, and there is no network: no data or weights can be downloaded.",
        f"Hardware: {cores} CPU core{'s' * (cores > 1)}, {_gpus(resources.gpus)}.",
        f"Limits of each run: {options.timeout} of time, {memory} of memory, and {options.disk} of files "
        f"written. A run that exceeds one is ended and fails.{in_all}",
    ]
    return "\n".join(f"- {line}" for line in lines)


def _software(options: ResearchOptions, project: Project, command: Sequence[str]) -> list[str]:
    if not command or not is_python(command[0]):
        return []
    python = [command[0], *takewhile(lambda word: word in ("-S", "-s", "-I", "-E", "-u"), command[1:])]
    is_in_an_image = options.sandbox == "docker" or (options.sandbox == "auto" and options.sandbox_image)
    for each in [options] if is_in_an_image else [options, options.model_copy(update={"sandbox": "none"})]:
        with suppress(StopRun, OSError, subprocess.SubprocessError):
            version, found = _probe(Sandbox(each, project, python))
            listed = ", ".join(f"{name} {number}" for name, number in found.items())
            absent = ", ".join(name for name in _EXPECTED if name not in found)
            packages = f"with {listed}" if found else "with no numerical or machine-learning package"
            return [f"Python {version}, {packages}.", *([f"Not installed: {absent}."] if absent else [])]
    return []


def _probe(sandbox: Sandbox) -> tuple[str, dict[str, str]]:
    with TemporaryDirectory() as name:
        (empty := Path(name).resolve() / "empty").mkdir()
        access = Access(code=empty, readable=(), writable=(), temporary=empty, variables={}, gpus=False)
        command, variables = sandbox.command(["-c", _PROBE, *_EXPECTED, *_NOTABLE.split()], access)
        done = subprocess.run(
            command, cwd=empty, env=variables, capture_output=True, timeout=_PATIENCE, check=True
        )
    version, found = json.loads(done.stdout.splitlines()[-1])
    return version, found


def _gpus(count: float) -> str:
    if not count:
        return "no GPU"
    amount = f"{count:g} GPU{'s' * (count > 1)}" if count >= 1 else f"a share of {count:.0%} of one GPU"
    with suppress(OSError, subprocess.SubprocessError):
        query = ["nvidia-smi", "--query-gpu=name,memory.total", "--format=csv,noheader"]
        done = subprocess.run(query, capture_output=True, text=True, timeout=_PATIENCE, check=True)
        if kinds := " or ".join(dict.fromkeys(done.stdout.strip().splitlines())):
            return f"{amount} ({kinds})"
    return amount
