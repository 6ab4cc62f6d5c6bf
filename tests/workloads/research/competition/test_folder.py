import gzip
import io
import json
import zipfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from openpyxl import Workbook

from branchwork.errors import UserError
from support.competition import fill, pictures, png, read

TRAIN, TEST, SAMPLE = "train.csv", "test.csv", "sample_submission.csv"
PLAIN = {TRAIN: "id,x,y|1,0.5,10|2,1.5,20|3,2.5,15", TEST: "id,x|4,3.5|5,4.5", SAMPLE: "id,y|4,0|5,0"}
ROWS = {"id": ["1", "2", "3"], "x": ["0.5", "1.5", "2.5"], "y": ["10", "20", "15"]}


def zipped(**members):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, text in members.items():
            archive.writestr(f"{name}.csv", text.replace("|", "\n"))
    return content.getvalue()


def saved(write):
    content = io.BytesIO()
    write(content)
    return content.getvalue()


def workbook():
    book = Workbook()
    for row in [("id", "x", "y"), (1, 0.5, 10), (2, 1.5, 20), (3, 2.5, 15)]:
        book.active.append(row)
    return saved(book.save)


def changed(changes):
    """The plain competition with other files, and without those that are None."""
    return {name: content for name, content in (PLAIN | changes).items() if content is not None}


TYPED = pa.table({"id": [1, 2, 3], "x": [0.5, 1.5, 2.5], "y": [10.0, 20.0, 15.0]})
SAME = {
    "other sample name": {SAMPLE: None, "sampleSubmission.csv": PLAIN[SAMPLE]},
    "gender submission": {SAMPLE: None, "gender_submission.csv": PLAIN[SAMPLE]},
    "own submission beside the sample": {"submission.csv": "id,y|4,7|5,8"},
    "zipped": {TRAIN: None, "train.csv.zip": zipped(train=PLAIN[TRAIN])},
    "zipped copy": {"train.csv.gz": gzip.compress(b"id,x,y\n9,9,9\n")},
    "tabs": {TRAIN: None, "train.tsv": PLAIN[TRAIN].replace(",", "\t")},
    "parquet": {TRAIN: None, "train.parquet": saved(lambda file: pq.write_table(TYPED, file))},
    "json": {TRAIN: None, "train.json": json.dumps(TYPED.to_pylist())},
    "excel": {TRAIN: None, "Train.xlsx": workbook()},
    "wrapped": dict.fromkeys(PLAIN) | {f"a/{n}": t for n, t in PLAIN.items()} | {"__MACOSX/train.csv": "x"},
    "mle-bench": dict.fromkeys(PLAIN)
    | {f"prepared/public/{name}": text for name, text in PLAIN.items()}
    | {"prepared/private/test.csv": "id,y|4,1|5,2"},
    "labels by id": {TRAIN: "id,x|1,0.5|2,1.5|3,2.5", "trainLabels.csv": "Id,y|3,15|1,10|2.0,20"},
    "labels by line": {TRAIN: None, "X_train.csv": "id,x|1,0.5|2,1.5|3,2.5", "y_train.csv": "y|10|20|15"},
    "windows": {TRAIN: b"\xef\xbb\xbfid,x,y\r\n1,0.5,10\r\n2,1.5,20\r\n3,2.5,15\r\n\r\n,,\r\n"},
    "decimal commas": {TRAIN: "id;x;y|1;0,5;10|2;1,5;20|3;2,5;15"},
    "spaces": {TRAIN: "id,x,y|1, 0.5,10 |2,1.5 ,20|3,2.5, 15"},
    "pandas' index": {TRAIN: ",Unnamed: 0,id,x,y|0,0,1,0.5,10|1,1,2,1.5,20|2,2,3,2.5,15"},
    "unlabelled rows": {TRAIN: "id,x,y|1,0.5,10.0|7,1,|2,1.5,20.0|8,1,NA|3,2.5,15.0"},
    "test in another order": {TEST: "id,x|5,4.5|4,3.5"},
    "test with ids as floats": {TEST: "ID,X|4.0,3.5|5.0,4.5"},
    "test with labels": {TEST: "id,x,y|4,3.5,1|5,4.5,2", SAMPLE: "id,y|4,0|5,2"},
    "test with an empty target": {TEST: "id,x,y|4,3.5,|5,4.5,"},
    "a private folder": {"private/test.csv": "id,y|4,1|5,2"},
    "a store": {"runs/campaigns/a/ledger/1.json": "{}", "runs/campaigns/a/curve.csv": "step,loss|1,2|2,1"},
    "an export": {"best/ledger.parquet": b"", "best/curves.csv": "step,loss|1,2|2,1"},
    "an environment": {"venv/pyvenv.cfg": "", "venv/lib/iris.csv": "petal,kind|1,a|2,b"},
    "test with another column": {TEST: "id,x,Usage|4,3.5,Public|5,4.5,Private"},
}


@pytest.mark.parametrize("changes", SAME.values(), ids=SAME)
def test_every_way_to_save_a_competition_reads_alike(tmp_path, changes):
    competition = read(tmp_path, changed(changes))
    assert competition.train.to_pydict() == ROWS
    assert competition.test.to_pydict() == {"id": ["4", "5"], "x": ["3.5", "4.5"]}
    assert competition.sample.to_pydict() == {"id": ["4", "5"], "y": ["0", "0"]}
    assert (competition.ids, competition.targets, competition.extra_tables) == (("id",), ("y",), ())


TWO = "id,x,a,b|1,5,7,8|2,6,9,3"
COLUMNS = {
    "other case": ({SAMPLE: "ID,Y|4,0|5,0"}, {"ID": "id"}, ("y",), ()),
    "prediction": ({SAMPLE: "id,Prediction|4,0|5,0"}, {"id": "id"}, ("y",), ()),
    "target first": ({SAMPLE: "y,id|0,4|0,5"}, {"id": "id"}, ("y",), ()),
    "several": ({TRAIN: TWO, SAMPLE: "id,b,a|4,0,0|5,0,0"}, {"id": "id"}, ("b", "a"), ()),
    "one of several": ({TRAIN: TWO, SAMPLE: "id,b|4,0|5,0"}, {"id": "id"}, ("b",), ()),
    "classes": ({SAMPLE: "id,20,10,15|4,0,0,1|5,0,0,1"}, {"id": "id"}, ("y",), ("20", "10", "15")),
    "prefixed classes": (
        {SAMPLE: "id,Class_10,Class_15,Class_20,Class_25|4,0,0,1,0|5,0,0,1,0"},
        {"id": "id"},
        ("y",),
        ("10", "15", "20", "25"),
    ),
    "NA as a class": (
        {TRAIN: "id,x,y|1,5,NA|2,6,None|3,7,EU", SAMPLE: "id,EU,NA,None|4,0,0,1|5,0,0,1"},
        {"id": "id"},
        ("y",),
        ("EU", "NA", "None"),
    ),
    "id with another name": ({SAMPLE: "row,y|5,0|4,0"}, {"row": "id"}, ("y",), ()),
    "id in the sample only": (
        {TRAIN: "y,x|1,0.5|2,1.5", TEST: "x|3.5|4.5", SAMPLE: "ImageId,Y|1,0|2,0"},
        {"ImageId": None},
        ("y",),
        (),
    ),
    "id in pandas' index": (
        {TRAIN: ",y,x|1,1,0.5|2,2,1.5", TEST: ",x|2,3.5|1,4.5", SAMPLE: "Id,Probability|1,0|2,0"},
        {"Id": "Id"},
        ("y",),
        (),
    ),
    "id named for each table": (
        {TRAIN: "train_id,x,y|0,5,1|1,6,2", TEST: "test_id,x|0,1|1,2", SAMPLE: "test_id,p|0,0|1,0"},
        {"test_id": "test_id"},
        ("y",),
        (),
    ),
    "no id": ({SAMPLE: "y|0|0"}, {}, ("y",), ()),
    "two ids": ({SAMPLE: "id,x,y|4,3.5,0|5,4.5,0"}, {"id": "id", "x": "x"}, ("y",), ()),
}


@pytest.mark.parametrize(("changes", "ids", "targets", "classes"), COLUMNS.values(), ids=COLUMNS)
def test_ids_and_targets_are_found(tmp_path, changes, ids, targets, classes):
    competition = read(tmp_path, changed(changes))
    assert {name: competition.id_columns.get(name) for name in competition.ids} == ids
    assert (competition.targets, competition.classes) == (targets, classes)
    for name, column in competition.id_columns.items():
        assert competition.test[column].to_pylist() == competition.sample[name].to_pylist()


AMBIGUOUS = {TRAIN: TWO, SAMPLE: "id,Prediction|4,0|5,0"}
REFUSED = {
    "no sample": ({SAMPLE: None}, "no sample submission.*competition.sample"),
    "no train": ({TRAIN: None}, "no training table.*competition.train"),
    "no test": ({TEST: None}, "no test table.*competition.test"),
    "unknown target": ({TRAIN: "id,x|1,5|2,6"}, "target is unknown.*asks for y.*competition.target"),
    "sample of only ids": ({SAMPLE: "id|4|5"}, "target is unknown.*add the column to predict to the sample"),
    "ambiguous target": (AMBIGUOUS, "ambiguous.*any of a, b.*competition.target"),
    "other classes": ({SAMPLE: "id,cat,dog|4,0,1|5,0,1"}, r"cat, dog.*\(10, 15, 20\)"),
    "two trains": ({"train.tsv": "id\tx\ty|1\t2\t3"}, "train.csv, train.tsv.*competition.train"),
    "repeated train id": ({TRAIN: "id,x,y|1,5,1|1,6,2"}, "train.csv has several rows whose id is '1'"),
    "repeated sample id": ({SAMPLE: "id,y|4,0|4,0"}, "submission.csv has several rows whose id is '4'"),
    "other ids": ({SAMPLE: "id,y|4,0|6,0"}, "that test.csv lacks, such as '6'.*competition.sample"),
    "short sample": ({SAMPLE: "id,y|4,0"}, "that sample_submission.csv lacks, such as '5'"),
    "other length": ({SAMPLE: "y|0|0|0"}, "has 3 rows and test.csv has 2"),
    "no labels": ({TRAIN: "id,x,y|1,5,|2,6,"}, "no row of train.csv has a label in y"),
    "still zipped": (dict.fromkeys(PLAIN) | {"a.zip": zipped(train="x", test="x")}, "unpack a.zip"),
    "zipped pictures": ({"train_images.zip": zipped(a="x", b="x")}, "unpack train_images.zip"),
    "absent pictures": ({TRAIN: "id,x,y|1,a.png,1|2,b.png,2", TEST: "id,x|4,c.png|5,d.png"}, "such as c.png"),
    "dates as numbers": (
        {TRAIN: "id,x,y|1,45292,1|2,45293,2", TEST: "id,x|4,2024-01-03|5,2024-01-04"},
        "'x' holds dates in test.csv but numbers in train.csv",
    ),
    "totals": ({TRAIN: PLAIN[TRAIN] + "|Total,4.5,45"}, "row of totals"),
    "both marks": ({TRAIN: 'id,x,y|1,0.5,"1,2"|2,6,3'}, "1,2 may or may not.*competition.decimal"),
    "comma in doubt": ({TRAIN: "id;x;y|1;5;1,200|2;6;950"}, "1,200.*competition.decimal"),
}


@pytest.mark.parametrize(("changes", "message"), REFUSED.values(), ids=REFUSED)
def test_a_folder_in_doubt_is_refused_with_the_cause(tmp_path, changes, message):
    with pytest.raises(UserError, match=message):
        read(tmp_path, changed(changes))


def test_the_target_option_settles_a_doubt_and_is_checked(tmp_path):
    assert read(tmp_path, changed(AMBIGUOUS), target="B").targets == ("b",)
    with pytest.raises(UserError, match="no column 'idd'; did you mean 'id'"):
        read(tmp_path, target="idd")


@pytest.mark.parametrize(
    ("train", "decimal", "labels"),
    [
        ("id;x;y|1;5;1,200|2;6;950", "comma", ["1.200", "950"]),
        ("id;x;y|1;5;1,200|2;6;950", "point", ["1200", "950"]),
        ("id;x;y|1;0,5;1.200|2;6;950", None, ["1200", "950"]),
        ('id,x,y|1,0.5,"1,200"|2,6,950', None, ["1200", "950"]),
        ("id;x;y|1;5;1.200,5|2;6;-3,25", None, ["1200.5", "-3.25"]),
        ("id;x;y|1;5;1\xa0200,5|2;6;\u22123", None, ["1200.5", "-3"]),
        ('id,x,y|1,0.5,"1,2"|2,6,"1,2,3"', None, ["1,2", "1,2,3"]),
        ('id,x,y|1,0.5,"1,2"|2,6,3', "point", ["1,2", "3"]),
        ("id,x,y|1,5,TRUE|2,6,FALSE", None, ["True", "False"]),
        ("id,x,y|1,5,caf\xe9|2,6,cafe\u0301", None, ["café", "café"]),
        ("id,x,y|1,5,007|2,6,010", None, ["007", "010"]),
    ],
)
def test_labels_keep_their_value(tmp_path, train, decimal, labels):
    assert read(tmp_path, changed({TRAIN: train}), decimal=decimal).train["y"].to_pylist() == labels


def test_ids_get_the_leading_zeros_of_the_sample(tmp_path):
    assert read(tmp_path, changed({SAMPLE: "id,y|004,0|005,0"})).test["id"].to_pylist() == ["004", "005"]


def test_a_sample_of_a_few_rows_stands_for_the_whole_test(tmp_path):
    competition = read(tmp_path, changed({TEST: "id,x|4,1|5,1|6,1|7,1|8,1", SAMPLE: "y,id|9,5|3,4"}))
    assert competition.sample.to_pydict() == {"y": ["9"] * 5, "id": list("45678")}
    assert "has only 2 rows" in competition.notes[0]


def test_true_and_false_are_spelled_as_in_the_test(tmp_path):
    files = {TRAIN: "id,x,y|1,TRUE,1|2,,2|3,FALSE,3", TEST: "id,x|4,False|5,True"}
    assert read(tmp_path, changed(files)).train["x"].to_pylist() == ["True", "", "False"]


def test_a_time_that_is_the_id_is_kept_although_the_labels_rise_with_it(tmp_path):
    train = "day,y|" + "|".join(f"{day},{3 * day}" for day in range(30))
    competition = read(tmp_path, {TRAIN: train, TEST: "day|30|31", SAMPLE: "day,y|30,0|31,0"})
    assert competition.train["day"].to_pylist() == list(map(str, range(30)))


def test_descriptions_are_joined_and_a_page_is_read_as_text(tmp_path):
    page = "<style>p {}</style><p>Use R&amp;D.</p>"
    files = {"description.md": "Predict y.", "data_description.txt": "x: area", "overview.html": page}
    files["notes.md"] = files["evaluation_answers.txt"] = "Row 1 has 10."
    expected = "Predict y.\n\n## data_description.txt\n\nx: area\n\n## overview.html\n\nUse R&D."
    assert read(tmp_path, PLAIN | files).description == expected


@pytest.mark.parametrize("name", ["labels.csv", "train_labels.csv", "trainLabels.csv"])
def test_a_table_of_labels_beside_pictures_is_the_training_table(tmp_path, name):
    truth = pictures(tmp_path)
    (tmp_path / TRAIN).rename(tmp_path / name)
    competition = read(tmp_path)
    assert (len(competition.train), competition.test.to_pydict()) == (40, {"id": list(truth)})


def test_pictures_that_are_only_partly_there_are_refused(tmp_path):
    pictures(tmp_path)
    for path in sorted((tmp_path / "test").iterdir())[2:]:
        path.unlink()
    with pytest.raises(UserError, match="only 2 of the 12 test rows"):
        read(tmp_path)


def test_folders_of_classes_stand_for_a_training_table(tmp_path):
    fill(tmp_path, {f"train/{label}/{n}.png": png(n) for label in ("ash", "elm") for n in range(4)})
    competition = read(tmp_path, {"test/9.png": png(9), SAMPLE: "file,species|9.png,ash"})
    assert competition.train["species"].to_pylist() == ["ash"] * 4 + ["elm"] * 4
    assert sorted(competition.train["file"].to_pylist()) == [f"{n}.png" for n in range(10, 18)]
