import io
import tarfile
from pathlib import Path

import pytest

from branchwork.errors import StoreError
from branchwork.execution.archive import pack_folders, unpack_folder
from support.trees import describe, make_random_tree

SEEN_AT = Path("/checkpoint")


def archive_of(**members):
    with tarfile.open(fileobj=(archive := io.BytesIO()), mode="w") as tar:
        for name, link in members.items():
            member = tarfile.TarInfo(f"checkpoint/{name}")
            member.type, member.linkname, member.size = (
                (tarfile.SYMTYPE, link, 0) if link else (tarfile.REGTYPE, "", 1)
            )
            tar.addfile(member, None if link else io.BytesIO(b"x"))
    return io.BytesIO(archive.getvalue())


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "back").mkdir()
    return tmp_path / "back"


def test_random_trees_come_back_equal_to_the_second(folder, tmp_path):
    def to_the_second(place):
        return {path: (mode, time // 10**9, held) for path, (mode, time, held) in describe(place).items()}

    for seed in range(20):
        make_random_tree(made := tmp_path / f"made-{seed}", seed)
        pack_folders({SEEN_AT: made}, archive := io.BytesIO(), for_any_user=False)
        unpack_folder(archive, folder, SEEN_AT, lambda path, made=made: (made / path).lstat().st_mtime_ns)
        assert to_the_second(folder) == to_the_second(made), seed


def test_files_of_one_second_keep_their_order(folder):
    unpack_folder(archive_of(**{"9.pt": None, "10.pt": None}), folder, SEEN_AT, {"9.pt": 1, "10.pt": 2}.get)
    assert [(folder / name).stat().st_mtime_ns for name in ("9.pt", "10.pt")] == [1, 2]


def test_nothing_is_written_outside_the_folder(folder, tmp_path):
    (outside := tmp_path / "outside").mkdir()
    unpack_folder(archive_of(out=str(outside), best="/checkpoint/w", w=None), folder, SEEN_AT, len)
    assert (folder / "best").read_text() == "x"
    unpack_folder(archive_of(**{"out/planted": None}), folder, SEEN_AT, len)
    with pytest.raises(FileExistsError):
        unpack_folder(archive_of(out=str(outside), **{"out/planted": None}), folder, SEEN_AT, len)
    with pytest.raises(StoreError):
        unpack_folder(archive_of(**{"../escaped": None}), folder, SEEN_AT, len)
    assert not any(outside.iterdir())


def test_an_unchanged_file_is_untouched_so_that_it_is_not_sent_again(folder):
    unpack_folder(archive_of(model=None), folder, SEEN_AT, len)
    before = (folder / "model").stat()
    unpack_folder(archive_of(model=None), folder, SEEN_AT, len)
    after = (folder / "model").stat()
    assert (after.st_ino, after.st_mtime_ns) == (before.st_ino, before.st_mtime_ns)
