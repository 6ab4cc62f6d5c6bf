import os

import pytest

from branchwork.workloads.research.options import ResearchOptions
from branchwork.workloads.research.project import Project
from branchwork.workloads.research.running.limits import Crash
from branchwork.workloads.research.running.working_folder import WorkingFolder


@pytest.fixture
def make(tmp_path, tmp_path_factory):
    (folder := tmp_path / "project").mkdir()
    for name in ("idea.py", "run.py", "same.txt", "changed.txt"):
        (folder / name).write_text("the user's")
    project = Project(ResearchOptions(task="t", edit=["idea.py"], run=["run.py"], disk="1MB"), folder, ())
    return lambda code: WorkingFolder(project, code, tmp_path_factory.mktemp("run"), kept=tmp_path / "kept")


def contents(folder):
    return {file.name: file.read_text() for file in folder.rglob("*") if file.is_file()}


def test_new_and_changed_files_are_kept_but_no_code_and_nothing_from_outside(make, tmp_path):
    first = make({"idea.py": "edited"})
    for name in ("idea.py", "run.py", "changed.txt", "model.txt"):
        (first.path / name).write_text("by the run")
    (tmp_path / "labels").write_text("secret")
    for name, target in {
        "best": "model.txt",
        "file": tmp_path / "labels",
        "up": tmp_path,
        "loop": "loop",
    }.items():
        (first.path / name).symlink_to(target)
    os.mkfifo(first.path / "pipe")
    first.keep(tmp_path / "kept")
    assert contents(tmp_path / "kept") == dict.fromkeys(("changed.txt", "model.txt", "best"), "by the run")
    assert set(contents(tmp_path / "project").values()) == {"the user's"}

    later = contents(make({"idea.py": "edited", "model.txt": "edited"}).path)
    assert [later[name] for name in ("idea.py", "model.txt", "run.py", "changed.txt")] == [
        *("edited", "edited", "the user's", "by the run")
    ]


def test_links_cannot_multiply_what_is_kept(make, tmp_path):
    working = make({})
    (working.path / "model").write_bytes(b"x" * 600_000)
    for name in "ab":
        (working.path / name).symlink_to("model")
    with pytest.raises(Crash, match=r"workload\.disk"):
        working.keep(tmp_path / "kept")
