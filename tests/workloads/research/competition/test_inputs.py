import gzip
import json
import math

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from branchwork.workloads.research.competition.inputs import write_input
from support.competition import classes, fill, png, read, regression, rows_of, write_table

OWN = {"train.csv", "test.csv", "sample_submission.csv", "description.md"}
TRAIN, HELD = list(range(0, 24, 2)), [23, 1, 13, 5]


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "download"


@pytest.fixture
def to(tmp_path):
    return tmp_path / "input"


def files_in(to):
    return {path.relative_to(to).as_posix() for path in to.rglob("*") if path.is_file()}


def column(path, name):
    return [row[name] for row in rows_of(path)]


def test_held_back_rows_are_the_test_in_their_order_without_labels(folder, to):
    regression(folder)
    sample = write_input(read(folder), to, TRAIN, HELD)
    rows = rows_of(folder / "train.csv")
    assert rows_of(to / "train.csv") == [rows[n] for n in TRAIN]
    assert rows_of(to / "test.csv") == [{k: rows[n][k] for k in ("id", "area", "rooms")} for n in HELD]
    assert sample.to_pylist() == [{"id": str(n + 1), "price": "0"} for n in HELD]
    assert (rows_of(to / "sample_submission.csv"), files_in(to)) == (sample.to_pylist(), OWN)


def test_a_plain_competition_with_its_real_test_is_written_as_it_came(folder, to):
    regression(folder)
    write_input(read(folder), to, range(60), None)
    assert all((to / name).read_bytes() == (folder / name).read_bytes() for name in OWN)


def test_texts_survive_and_columns_that_the_test_lacks_stay_in_train(folder, to):
    texts = ['say "hi",\nthen go', "", "naïve, =1+1"]
    write_table(folder / "train.csv", ["a,b", "casual", "y"], [(t, 5 + n, n) for n, t in enumerate(texts)])
    competition = read(folder, {"test.csv": '"a,b"|one|two', "sample_submission.csv": "Id,y|0,1|1,2"})
    sample = write_input(competition, to, [0], [2, 1])
    assert rows_of(to / "train.csv") == [{"a,b": texts[0], "casual": "5", "y": "0"}]
    assert rows_of(to / "test.csv") == [{"a,b": texts[2]}, {"a,b": ""}]
    assert sample.to_pydict() == {"Id": ["0", "1"], "y": ["1", "1"]}


@pytest.mark.parametrize("build", [regression, classes])
def test_no_copy_of_the_labels_is_given(folder, to, build):
    truth = build(folder)
    header, *rows = (line.split(",") for line in (folder / "train.csv").read_text().splitlines())
    write_table(folder / "train_folds.csv", [*header, "fold"], [(*row, int(row[0]) % 5) for row in rows])
    write_table(folder / "old/all.csv", header, rows[::-1])
    write_table(folder / "renamed.csv", ["row", "value"], [(row[0], row[-1]) for row in rows[:30]])
    write_table(folder / "unkeyed.csv", ["value"], [row[-1:] for row in rows[:30]])
    write_table(folder / "solution.csv", ["id", "Expected"], truth.items())
    write_table(folder / "future.csv", ["key", "outcome"], truth.items())
    text = (folder / "train.csv").read_text()
    copies = {"train.csv.gz": gzip.compress(text.encode()), ".train.csv.swp": text, "backup.bak": text}
    by_id = json.dumps({row[0]: row[-1] for row in rows})
    fill(folder, copies | {"a.json": by_id, "cache.npy": b"\x93NUMPY\0", "notes.txt": "Areas are in m²."})
    write_input(read(folder), to, TRAIN, HELD)
    assert files_in(to) == OWN | {"notes.txt", "train_folds.csv"}
    assert list(rows_of(to / "train_folds.csv")[0]) == [*header[:-1], "fold"]
    assert column(to / "train_folds.csv", "id") == [str(n + 1) for n in TRAIN]


def test_include_gives_a_file_that_cannot_be_checked(folder, to):
    regression(folder)
    write_input(read(folder, {"vectors.npy": b"\x93NUMPY\0"}, include="*.npy"), to, TRAIN, HELD, link=False)
    assert (to / "vectors.npy").stat().st_nlink == 1


def test_tables_of_features_stay_and_lose_their_columns_of_labels(folder, to):
    regression(folder)
    prices = [float(price) for price in column(folder / "train.csv", "price")]
    lines = [(n, n % 7, price, math.log(price)) for n, price in enumerate([*prices, *[1] * 20], 1)]
    write_table(folder / "more.csv", ["id", "age", "paid", "z"], lines)
    write_input(read(folder, {"sizes.tsv": "rooms\tname|1\tstudio|2\tflat"}), to, TRAIN, HELD)
    assert rows_of(to / "more.csv") == [{"id": str(n), "age": str(n % 7)} for n in range(1, 81)]
    assert (to / "sizes.csv").read_text() == "rooms,name\n1,studio\n2,flat\n"


def test_lines_about_held_back_rows_move_to_the_tests_table(folder, to):
    regression(folder)
    write_table(folder / "train_visits.csv", ["id", "day", "note"], [(n, n * 2, "a") for n in range(1, 61)])
    write_table(folder / "test_visits.csv", ["id", "day"], [(n, n * 2) for n in range(61, 81)])
    competition = read(folder)
    write_input(competition, to, TRAIN, HELD)
    assert column(to / "train_visits.csv", "id") == [str(n + 1) for n in TRAIN]
    assert rows_of(to / "test_visits.csv") == [
        {"id": str(n + 1), "day": str(2 * n + 2)} for n in sorted(HELD)
    ]
    write_input(competition, to / "real", TRAIN, None)
    assert rows_of(to / "real/test_visits.csv") == rows_of(folder / "test_visits.csv")


def test_ids_in_the_order_of_the_labels_are_replaced_in_every_table(folder, to):
    write_table(folder / "train.csv", ["id", "x", "y"], [(n, n * 3, n // 20) for n in range(60)])
    write_table(folder / "more.csv", ["id", "twice"], [(n, n * 6) for n in range(62)])
    competition = read(folder, {"test.csv": "id,x|60,1|61,2", "sample_submission.csv": "id,y|60,0|61,0"})
    assert competition.train.equals(read(folder).train)
    write_input(competition, to, range(60), None)
    rows = sorted(rows_of(to / "train.csv"), key=lambda row: int(row["id"]))
    assert len({row["y"] for row in rows[:20]}) == 3
    twice = {row["id"]: int(row["twice"]) for row in rows_of(to / "more.csv")}
    assert all(twice[row["id"]] == 2 * int(row["x"]) for row in rows)
    assert read(folder, order="id").train["id"].to_pylist() == list(map(str, range(60)))


def test_an_id_that_the_sample_lacks_is_replaced_too(folder):
    write_table(folder / "train.csv", ["row_id", "x", "y"], [(n, n % 7, n * 1.5) for n in range(60)])
    competition = read(folder, {"test.csv": "row_id,x|60,1|61,2", "sample_submission.csv": "y|0|0"})
    ids = list(map(int, competition.train["row_id"].to_pylist()))
    assert ids != sorted(ids) == list(range(62, 122))


LAYOUTS = {  # the training cell and path, the test's cell and path, and where a cell's file is in input/
    "id": ("{n}", "train/{n}.png", "{n}", "test/{n}.png", "{side}/{}.png"),
    "file name": ("{n}.png", "train/train/{n}.png", "{n}.png", "test/test/{n}.png", "{side}/{side}/{}"),
    "path": ("train/{n}.png", "train/{n}.png", "test/{n}.png", "test/{n}.png", "{}"),
    "one folder": ("a{n}", "images/a{n}.png", "b{n}", "images/b{n}.png", "images/{}.png"),
    "folder for each": ("{n}", "train/{n}/a.png", "{n}", "test/{n}/a.png", "{side}/{}/a.png"),
    "prefix": ("{n}", "train/img_{n}.png", "{n}", "test/img_{n}.png", "{side}/img_{}.png"),
    "class folder": ("{n}.png", "train/{y}/{n}.png", "{n}.png", "test/{n}.png", "{side}/{}"),
    "class folders in test": ("{n}.png", "train/{y}/{n}.png", "{n}.png", "test/{y}/{n}.png", "{side}/{}"),
    "class in path": ("train/{y}/{n}.png", "train/{y}/{n}.png", "test/{n}.png", "test/{n}.png", "{}"),
    "class in id": ("{y}.{n}", "train/{y}.{n}.png", "{n}", "test/{n}.png", "{side}/{}.png"),
    "class after id": ("{n}", "train/{n}_{y}.png", "{n}", "test/{n}.png", "{side}/{}.png"),
    "class in name": ("{n}_{y}.png", "train/{n}_{y}.png", "{n}.png", "test/{n}.png", "{side}/{}"),
}


def animals(folder, train_cell, train_path, test_cell, test_path):
    """The picture of training row n has the grey n, and that of test row n has 100 + n."""
    cases = [{"n": n, "y": "dog" if n % 3 else "cat"} for n in range(24)]
    write_table(folder / "train.csv", ["id", "label"], [(train_cell.format(**c), c["y"]) for c in cases])
    lines = [(test_cell.format(**case), "cat") for case in cases[:4]]
    write_table(folder / "sample_submission.csv", ["id", "label"], lines)
    fill(folder, {train_path.format(**case): png(case["n"]) for case in cases})
    fill(folder, {test_path.format(**case): png(100 + case["n"]) for case in cases[:4]})


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
@pytest.mark.parametrize("held", [HELD, None], ids=["held back", "real"])
def test_one_rule_finds_each_rows_picture_and_no_name_tells_its_label(folder, to, layout, held):
    animals(folder, *layout[:4])
    sample = write_input(read(folder), to, TRAIN, held)
    expected = set(OWN)
    for side, greys in (("train", TRAIN), ("test", held or range(100, 104))):
        paths = [layout[4].format(cell, side=side) for cell in column(to / f"{side}.csv", "id")]
        assert [(to / path).read_bytes() for path in paths] == list(map(png, greys))
        expected.update(paths)
    assert files_in(to) == expected
    assert not any("cat" in path or "dog" in path for path in expected)
    assert sample["id"].to_pylist() == column(to / "test.csv", "id")


@pytest.mark.parametrize("mask", ["train_masks/{}.png", "train/{}_mask.png", "train/{}.txt"])
def test_a_held_back_row_has_only_the_files_that_real_test_rows_have(folder, to, mask):
    animals(folder, *LAYOUTS["id"][:4])
    write_input(read(folder, {mask.format(n): png(200) for n in range(24)}), to, [0], [1])
    assert files_in(to) - OWN == {"train/0.png", mask.format(0), "test/1.png"}
    assert (to / "test/1.png").read_bytes() == png(1)


@pytest.mark.parametrize("place", ["photos/", ""])
def test_only_the_ids_of_the_runs_rows_bring_pictures(folder, to, place):
    regression(folder)
    write_input(read(folder, {f"{place}{n}.png": png(n) for n in range(1, 90)}), to, [20], [30])
    assert files_in(to) - OWN == {f"{place}21.png", f"{place}31.png"}


def test_pictures_within_parquet_become_the_files_of_their_rows(folder, to):
    fill(folder, {"sample_submission.csv": "id,y|3,0"})
    pq.write_table(
        pa.table({"id": [0, 1, 2], "p": map(png, range(3)), "y": [0, 1, 0]}), folder / "train.parquet"
    )
    pq.write_table(pa.table({"id": [3], "p": [png(3)]}), folder / "test.parquet")
    write_input(read(folder), to, [0], [2])
    assert (to / column(to / "test.csv", "p")[0]).read_bytes() == png(2)
    assert len(files_in(to) - OWN) == 2
