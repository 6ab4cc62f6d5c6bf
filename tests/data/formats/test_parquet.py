import datetime
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from branchwork.data import read_split_dir, split_dataset
from branchwork.errors import UserError


@pytest.fixture
def save_table(tmp_path):
    def save_table(table):
        pq.write_table(table, tmp_path / "table.parquet", row_group_size=7)
        return tmp_path / "table.parquet"

    return save_table


def test_rows_are_items_without_the_row_numbers_of_pandas(items, save_table, read):
    table = pa.Table.from_pylist(items).append_column("__index_level_0__", [range(20)])
    assert read(save_table(table)) == items


def test_types_that_json_lacks_become_exact_text(save_table, read):
    columns = {
        "day": [datetime.date(2024, 2, 1)],
        "price": [Decimal("1.10")],
        "tags": pa.array([[("a", [1, None])]], pa.map_(pa.string(), pa.list_(pa.int64()))),
    }
    expected = {"day": "2024-02-01", "price": "1.10", "tags": {"a": [1, None]}}
    assert read(save_table(pa.table(columns))) == [expected]


def test_binary_values_become_files_that_the_items_name(save_table, tmp_path):
    rows = [
        {"image": {"bytes": b"\x89PNG%d" % n, "path": "photo.PNG"}, "masks": [b"\0%d" % n], "n": n}
        for n in range(10)
    ]
    splits = split_dataset(save_table(pa.Table.from_pylist(rows)))
    splits.write(out := tmp_path / "out")
    for item in (*splits.train, *splits.val, *splits.test):
        assert item["image"].endswith(".png")
        assert (out / item["image"]).read_bytes() == b"\x89PNG%d" % item["n"]
        assert (out / item["masks"][0]).read_bytes() == b"\0%d" % item["n"]
    assert read_split_dir(out).digest == splits.digest


def test_a_picture_that_is_only_named_stays_as_it_is(save_table, read):
    kind = pa.struct({"bytes": pa.binary(), "path": pa.string()})
    image = {"bytes": None, "path": "0.png"}
    assert read(save_table(pa.table({"image": pa.array([image], kind)}))) == [{"image": image}]


def test_a_cut_file_is_refused(items, save_table, save, read):
    whole = save_table(pa.Table.from_pylist(items)).read_bytes()
    with pytest.raises(UserError, match=r"cut\.parquet cannot be read as Parquet"):
        read(save("cut.parquet", whole[:-20]))
