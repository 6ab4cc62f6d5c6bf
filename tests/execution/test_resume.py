"""What a kill would hand back, at each moment of a stage's saves."""

import os
import shutil
from pathlib import Path
from tempfile import mkdtemp
from types import SimpleNamespace

import pytest

from branchwork.execution import resume
from branchwork.execution.resume import ResumeCopier
from branchwork.store.whole_mirror import WholeMirror


class Stage:
    """Its clock moves only in `wait`, during which the folder is looked at twice a second."""

    def __init__(self, store, folder, monkeypatch):
        self.store, self.folder, self.now, self.changed_at = store, folder, 1000.0, 1000.0
        status = ResumeCopier._status

        def by_this_clock(copier, path):
            changed_at = self.now if path.endswith(".log") else self.changed_at
            return SimpleNamespace(st_ino=status(copier, path).st_ino, st_ctime=changed_at)

        monkeypatch.setattr(resume, "time", SimpleNamespace(time=lambda: self.now))
        monkeypatch.setattr(ResumeCopier, "_status", by_this_clock)
        self.copier = ResumeCopier(WholeMirror(store, "r", folder), folder)

    def write(self, name, text):
        (self.folder / name).write_text(text)
        os.utime(self.folder / name, (self.now, self.now))
        self.changed_at = self.now

    def wait(self, seconds, step=0.5):
        for _ in range(round(seconds / step)):
            self.now += step
            self.copier.push()

    def handed_back(self):
        WholeMirror(self.store, "r", back := Path(mkdtemp(dir=self.folder.parent)))
        return {file.name: file.read_text() for file in back.iterdir()}


@pytest.fixture
def stage(folder_store, tmp_path, monkeypatch):
    return Stage(folder_store, tmp_path / "resume", monkeypatch)


def test_a_file_that_is_still_being_written_does_not_replace_the_whole_one(stage):
    stage.write("state.pt", "whole")
    stage.wait(2)
    with (stage.folder / "state.pt").open("w") as file:
        print("ha", end="", file=file, flush=True)
        stage.wait(60, step=20)
        assert stage.handed_back() == {"state.pt": "whole"}
        file.write("lf")
    stage.wait(0.5)
    assert stage.handed_back() == {"state.pt": "half"}


def test_the_files_that_come_back_are_from_one_save(stage):
    whole = {}
    for epoch, gap in [("1", 1), ("2", 1), ("3", 5)]:
        stage.write("model", epoch)
        stage.wait(gap)
        assert stage.handed_back() == whole
        stage.write("optimizer", epoch)
        stage.wait(4)
        assert stage.handed_back() == (whole := {"model": epoch, "optimizer": epoch})


def test_a_save_that_is_deleted_to_make_room_for_the_next_is_kept_until_then(stage):
    stage.write("step-1", "1")
    stage.wait(2)
    (stage.folder / "step-1").unlink()
    stage.wait(60, step=20)
    assert stage.handed_back() == {"step-1": "1"}


def test_a_slow_start_does_not_delay_the_first_copy(stage):
    stage.wait(60, step=20)
    stage.write("model", "1"), stage.write("optimizer", "1")
    stage.wait(1.5)
    assert stage.handed_back() == {"model": "1", "optimizer": "1"}


def test_a_save_that_takes_longer_than_the_pause_after_it_does_not_come_back_mixed(stage):
    for epoch in map(str, range(12)):
        stage.write("model", epoch)
        stage.wait(1)
        assert len(set(stage.handed_back().values())) <= 1
        stage.write("optimizer", epoch)
        stage.wait(0.5)


def test_a_file_just_emptied_for_rewriting_does_not_replace_the_whole_one(stage):
    for text in ("whole", ""):
        stage.write("state.pt", text)
        stage.wait(2)
    assert stage.handed_back() == {"state.pt": "whole"}


def test_a_save_that_begins_during_the_copy_spoils_nothing(stage, monkeypatch):
    def copy_during_a_save(source, target):
        monkeypatch.setattr(shutil, "copyfile", copy)
        copy(source, target)
        stage.write("model", "2"), stage.write("optimizer", "2")

    copy = shutil.copyfile
    stage.write("model", "1"), stage.write("optimizer", "1")
    monkeypatch.setattr(shutil, "copyfile", copy_during_a_save)
    stage.wait(1.5)
    assert stage.handed_back() == {}
    stage.wait(1.5)
    assert stage.handed_back() == {"model": "2", "optimizer": "2"}


def test_frequent_saves_are_copied_despite_an_open_log_and_a_file_that_is_seldom_saved(stage):
    stage.write("best", "0")
    with (stage.folder / "train.log").open("w") as log:
        for step in range(30):
            stage.write("last", str(step))
            print(step, file=log, flush=True)
            stage.wait(1, step=1)
    assert stage.handed_back()["last"] == "29"


def test_one_file_is_copied_at_once_even_while_its_next_draft_is_written(stage):
    with (stage.folder / "state.tmp").open("w"):
        for step in "12":
            stage.write("state", step)
            stage.wait(0.5)
    assert stage.handed_back() == {"state": "2"}
