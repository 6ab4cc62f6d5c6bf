import itertools
import shutil
from contextlib import suppress

import pytest

from branchwork.errors import StoreError
from branchwork.store.trees import scan_folder
from branchwork.store.whole_mirror import WholeMirror
from support.trees import describe, make_random_tree


def store_all(mirror, folder):
    tree = scan_folder(folder)
    mirror.replace(tree, {path: folder / path for path, entry in tree.items() if entry.kind == "file"})
    mirror.delete_replaced()


class CutOff:
    """A store whose writes fail after some."""

    def __init__(self, store, writes):
        self.store, self.writes = store, writes

    def __getattr__(self, name):
        self.writes -= name in ("put", "upload", "delete")
        if self.writes < 0:
            raise StoreError("down")
        return getattr(self.store, name)


def test_a_folder_that_keeps_changing_comes_back_equal(store, tmp_path):
    mirror = WholeMirror(store, "r", folder := tmp_path / "resume")
    for seed in range(8, 16):
        shutil.rmtree(folder)
        make_random_tree(folder, seed)
        store_all(mirror, folder)
        WholeMirror(store, "r", back := tmp_path / f"back-{seed}")
        assert describe(back) == describe(folder), seed
        assert len(store.keys("r")) == sum(entry.kind == "file" for entry in scan_folder(folder).values())


@pytest.mark.parametrize("earlier", [{}, {"model": "1", "optimizer": "1"}, {"step-1": "1"}])
def test_wherever_a_copy_is_cut_off_one_whole_state_comes_back(folder_store, tmp_path, earlier):
    later, found = {"model": "2", "optimizer": "2"}, []
    for writes in itertools.count():
        for name, text in earlier.items():
            folder_store.put(f"r{writes}/{name}", text.encode())
        mirror = WholeMirror(
            cut := CutOff(folder_store, writes), f"r{writes}", folder := tmp_path / f"{writes}"
        )
        for name in earlier:
            (folder / name).unlink()
        for name, text in later.items():
            (folder / name).write_text(text)
        with suppress(StoreError):
            store_all(mirror, folder)
        WholeMirror(folder_store, f"r{writes}", back := tmp_path / f"back-{writes}")
        found.append({file.name: file.read_text() for file in back.iterdir()})
        if cut.writes >= 0:
            break
    assert [state for state, _ in itertools.groupby(found)] == [earlier, later]
