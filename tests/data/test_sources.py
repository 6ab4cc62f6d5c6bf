import hashlib

import pytest
from openpyxl import Workbook

from branchwork.data import read_split_dir, split_dataset
from branchwork.errors import UserError
from branchwork.store import open_store


def test_shards_are_read_in_natural_order_without_the_clutter_around_them(items, save, read):
    first = save("shards/part-2.jsonl", items[:5])
    second = save("shards/part-10.JSON", items[5:12])
    third = save("shards/year=2024/part-0.jsonl", items[12:])
    for clutter in ("README.md", "_SUCCESS", "._part-2.jsonl", ".ipynb_checkpoints/part-2.jsonl"):
        save(f"shards/{clutter}", "not data")
    assert read(first.parent) == items
    joined = b"".join(shard.read_bytes() for shard in (first, second, third))
    assert split_dataset(first.parent).manifest.source_sha256 == hashlib.sha256(joined).hexdigest()


def test_a_split_written_among_the_shards_is_not_read_as_more_of_them(items, save, read):
    shards = save("shards/all.jsonl", items).parent
    split_dataset(shards).write(shards / "split")
    assert read(shards) == items


@pytest.mark.parametrize(
    ("name", "message"),
    [("meta.json", r"meta\.json shares no field with"), ("b.jsonl.gz", r"cannot decompress .*b\.jsonl\.gz")],
)
def test_a_stray_or_damaged_shard_is_refused_rather_than_mixed_in_or_lost(name, message, items, save, read):
    save("shards/a.jsonl", items)
    with pytest.raises(UserError, match=message):
        read(save(f"shards/{name}", '{"licence": "CC0"}').parent)


def test_sources_without_data_are_refused(tmp_path, save, read):
    with pytest.raises(UserError, match="there is no file or folder"):
        read(tmp_path / "absent.csv")
    with pytest.raises(UserError, match=r"book\.ods: .*one of \.json"):
        read(save("book.ods", b"PK"))
    with pytest.raises(UserError, match="holds no data files"):
        read(tmp_path)


def test_files_shards_and_split_folders_are_read_from_s3(s3_url, items, save):
    store, local = open_store(s3_url), split_dataset(save("all.jsonl", items))
    store.put("all.jsonl", save("all.jsonl", items).read_bytes())
    store.put("shards/0.jsonl", save("0.jsonl", items[:9]).read_bytes())
    store.put("shards/1.jsonl", save("1.jsonl", items[9:]).read_bytes())
    for name in ("train", "val", "test"):
        store.put(f"split/{name}/items.jsonl", local.jsonl(name))

    assert split_dataset(f"{s3_url}/all.jsonl").manifest == local.manifest
    assert split_dataset(f"{s3_url}/shards/").digest == local.digest
    assert read_split_dir(f"{s3_url}/split").digest == local.digest
    with pytest.raises(UserError, match="there is no file or folder"):
        split_dataset(f"{s3_url}/absent.jsonl")


def test_a_workbook_with_the_columns_of_the_other_shards_is_not_lost(items, save, read, tmp_path):
    book = Workbook()
    for row in (items[0], *(item.values() for item in items[10:])):
        book.active.append(list(row))
    save("january.jsonl", items[:10])
    book.save(tmp_path / "february.xlsx")
    with pytest.raises(UserError, match=r"february\.xlsx has the columns of .*january\.jsonl"):
        read(tmp_path)
    save("february.jsonl", items[10:])
    assert read(tmp_path) == items[10:] + items[:10]
