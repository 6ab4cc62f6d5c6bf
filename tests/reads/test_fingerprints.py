import os

import pytest

from branchwork.reads.fingerprints import EDITED, file_now, library_now, of_file
from support.reading import install, write


def test_a_small_file_goes_by_its_content_even_if_its_size_and_time_are_kept(tmp_path):
    (file := tmp_path / "a.csv").write_text("1")
    os.utime(file, (1, 1))
    recorded = of_file(str(file))
    file.write_text("2")
    os.utime(file, (1, 1))
    assert file_now("a.csv", recorded, tmp_path) != recorded
    file.write_text("1")
    assert file_now("a.csv", recorded, tmp_path) == recorded


def test_a_large_file_goes_by_its_size_and_time(tmp_path):
    with (file := tmp_path / "a.bin").open("wb") as stream:
        stream.truncate(2**30)
    recorded = of_file(str(file))
    assert file_now("a.bin", recorded, tmp_path) == recorded
    os.utime(file, (1, 1))
    assert file_now("a.bin", recorded, tmp_path) != recorded


@pytest.mark.parametrize(
    "key", ["gone", "gone/", "gone/**/*.a", "*/ (names)", "pipe", "loop", "a\0", "a" * 5000, "./"]
)
def test_any_key_has_a_fingerprint(tmp_path, key):
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "loop").symlink_to("loop")
    (tmp_path / "back").symlink_to(".")
    assert file_now(key, EDITED, tmp_path) != EDITED


def test_a_library_changes_with_its_code_and_not_with_its_place(tmp_path):
    here, there = tmp_path / "a/site-packages", tmp_path / "b/site-packages"
    install(here, "lib", "x = 1")
    install(there, "lib", "x = 1")
    recorded = library_now("lib", [str(here)])
    assert library_now("lib", [str(tmp_path), str(there)]) == recorded
    install(there, "lib", "x = 2")
    assert library_now("lib", [str(there)]) != recorded
    for code, is_same in (("x = 1", True), ("x = 3", False)):  # edited by hand
        write(here, {"lib/__init__.py": code})
        os.utime(here / "lib/__init__.py", (2**31 + is_same,) * 2)
        assert (library_now("lib", [str(here)]) == recorded) == is_same
