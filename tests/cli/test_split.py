import json
import subprocess
import sys

import pytest

from branchwork.cli.split import split
from branchwork.errors import UserError

CLEAN_IDS = {
    "train": "019 005 014 004",
    "val": "009 013",
    "test": "015 018 006 012 017 010 001 011 002 016 007 008 000 003",
}


@pytest.fixture
def split_shared(shared_inputs, tmp_path):
    """Split one of the outside files, and read back what was written."""

    def split_shared(name):
        out = tmp_path / name
        split(str(shared_inputs / "datasets" / name), out=str(out))
        return {part: json.loads((out / part / "items.json").read_bytes()) for part in CLEAN_IDS}

    return split_shared


@pytest.fixture
def data(tmp_path):
    (tmp_path / "data.csv").write_text("id,text\n" + "".join(f"{n:03},row {n}\n" for n in range(20)))
    return tmp_path / "data.csv"


def ids(splits):
    return {name: " ".join(item["id"] for item in items) for name, items in splits.items()}


@pytest.mark.parametrize("name", ["windows.json", "wrapped.json", "by-id.json", "shards", "spreadsheet.csv"])
def test_files_as_people_save_them_split_as_the_clean_one(name, split_shared):
    clean = split_shared("clean.jsonl")
    assert ids(clean) == CLEAN_IDS
    assert split_shared(name) == clean


def test_a_line_separator_stays_in_its_string(split_shared):
    splits = split_shared("line-separator.jsonl")
    assert ids(splits) == CLEAN_IDS
    assert "\u2028" in json.dumps(splits, ensure_ascii=False)


def test_duplicates_are_all_kept_and_none_leaks(split_shared):
    parts = [text.split() for text in ids(split_shared("duplicates.jsonl")).values()]
    assert sum(map(len, parts)) == 32
    assert sum(len(set(part)) for part in parts) == len(set().union(*parts))


def test_a_split_folder_is_taken_as_it_is(split_shared):
    assert [len(items) for items in split_shared("aliases").values()] == [10, 4, 6]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("titled.csv", r"titled\.csv, line 1 "),
        ("cut-line.jsonl", r"cut-line\.jsonl, line 13:"),
        ("one-row.jsonl", "one item is too few"),
        ("five-rows.jsonl", "val would be empty"),
        ("leaky", "2 items are in both train and test"),
    ],
)
def test_bad_data_is_refused_and_nothing_is_written(name, message, split_shared, tmp_path):
    with pytest.raises(UserError, match=message):
        split_shared(name)
    assert not (tmp_path / name).exists()


def test_a_split_folder_takes_no_seed(data, tmp_path):
    split(str(data), out=str(tmp_path / "first"))
    with pytest.raises(UserError, match="is already split"):
        split(str(tmp_path / "first"), out=str(tmp_path / "second"), seed=0)


@pytest.mark.parametrize("source", ["out", "out/test/items.json"])
def test_the_data_itself_is_never_written_over(source, data, tmp_path):
    split(str(data), out=str(tmp_path / "out"))
    with pytest.raises(UserError, match="would write over the data itself"):
        split(str(tmp_path / source), out=str(tmp_path / "out"))


def test_out_is_a_local_folder(data):
    with pytest.raises(UserError, match="must be a folder on this machine"):
        split(str(data), out="s3://bucket/split")


def test_the_command_takes_its_options_and_loads_nothing_heavy(data, tmp_path):
    program = [sys.executable, "-X", "importtime", "-c", "from branchwork.cli.app import main; main()"]
    options = ["--out", tmp_path / "out", "--ratio", "1/1/1", "--seed", "0", "--by", "hash", "--group", "id"]
    done = subprocess.run([*program, "split", data, *options], capture_output=True, text=True, check=True)

    made = json.loads((tmp_path / "out/split_manifest.json").read_text())
    assert [made[key] for key in ("ratio", "seed", "method", "group")] == ["1/1/1", 0, "hash", "id"]
    assert done.stdout == "{train} train, {val} val, {test} test\n".format(**made["counts"])
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "pydantic" in loaded
    assert loaded.isdisjoint({"torch", "ray", "prefect", "pyarrow", "boto3", "numpy"})


@pytest.mark.parametrize(
    ("name", "count", "fields"),
    [
        ("year-column.csv", 10, "country 2023"),
        ("pandas-index.csv", 10, "q a"),
        ("table.csv.gz", 6, "id question answer price date"),
        ("table.xlsx", 6, "id question answer price date"),
        ("hf-images.parquet", 10, "image label"),
        ("imagefolder", 10, "image label"),
    ],
)
def test_published_forms_of_data_are_read(name, count, fields, shared_inputs, tmp_path):
    split(str(shared_inputs / "faults" / name), out=str(tmp_path))
    items = [item for file in tmp_path.glob("*/items.json") for item in json.loads(file.read_bytes())]
    assert [list(item) for item in items] == [fields.split()] * count


def test_options_for_reading_reach_the_reader_and_the_manifest(data, tmp_path):
    split(str(data), out=str(tmp_path / "out"), columns="n, words", header=True, by="order", order="n")
    assert json.loads((tmp_path / "out/train/items.json").read_bytes())[0] == {"n": "000", "words": "row 0"}
    made = json.loads((tmp_path / "out/split_manifest.json").read_bytes())
    assert (made["order"], made["reading"]) == ("n", {"header": True, "columns": ["n", "words"]})
