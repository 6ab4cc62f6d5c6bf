"""Names and variables are looked up again, and count as a change only if what they give differs."""

import os
import venv
from pathlib import Path
from types import SimpleNamespace

import pytest

from branchwork.campaign.versions import VersionCheck
from support.reading import PYTHON, install, write


@pytest.fixture
def differs(project):
    """Whether a driver with these other variables would take a run with these reads to be outdated."""

    def check(reads, **variables):
        setup = SimpleNamespace(
            campaign=SimpleNamespace(name="c"),
            executors={},
            store=project.store,
            code="",
            folder=project.folder,
            plan=SimpleNamespace(inputs=None),
            variables=project.variables | {name: str(value) for name, value in variables.items()},
        )
        name = VersionCheck(setup, None).save(SimpleNamespace(reads=reads, code=""))
        return VersionCheck(setup, None).differ([name])

    return check


def test_a_module_and_a_variable_are_looked_up_again(project, differs):
    write(project.outside, {"a/m.py": "v = 1", "same/m.py": "v = 1", "other/m.py": "v = 2"})
    project.variables |= {"PYTHONPATH": str(project.outside / "a"), "DROPOUT": "0.1"}
    reads = project.command(PYTHON, "-c", "import m, os; os.environ['DROPOUT']")
    assert not differs(reads, PYTHONPATH=project.outside / "same", UNREAD=1)
    assert differs(reads, PYTHONPATH=project.outside / "other")
    assert differs(reads, DROPOUT=0.2)
    own_path = f"import sys; sys.path.insert(0, '{project.outside}/other'); import m"
    assert not differs(project.command(PYTHON, "-c", own_path))


def test_a_library_is_looked_up_with_the_interpreter_that_is_now_on_the_path(project, differs):
    paths = {}
    for name, version in {"a": "1.0", "same": "1.0", "other": "2.0", "more": "1.0"}.items():
        venv.create(project.outside / name, symlinks=True)
        packages = next(project.outside.glob(f"{name}/lib/*/site-packages"))
        install(packages, "lib", "", version)
        paths[name] = f"{project.outside}/{name}/bin:{os.environ['PATH']}"
    install(packages, "optional", "")
    project.variables["PATH"] = paths["a"]
    reads = project.command("python", "-c", "import lib\ntry: import optional\nexcept ImportError: pass")
    assert [name for name, path in paths.items() if differs(reads, PATH=path)] == ["other", "more"]


def test_a_program_that_a_shell_script_finds_on_the_path_counts(project, differs):
    write(project.outside, {"a/mytrain": "#!/bin/sh\necho 1", "other/mytrain": "#!/bin/sh\necho 2"})
    for name in ("a", "other"):
        Path(project.outside, name, "mytrain").chmod(0o755)
    project.variables["PATH"] = f"{project.outside}/a:{os.environ['PATH']}"
    project.write({"run.sh": "true && SEED=1 mytrain --fast"})
    reads = project.command("sh", "run.sh")
    assert reads.files.keys() == {"run.sh", f"{project.outside}/a/mytrain"}
    assert not differs(reads)
    assert differs(reads, PATH=f"{project.outside}/other:{os.environ['PATH']}")
