import io
import random
import wave

import pytest

from branchwork.workloads.research.competition.media import describe_file
from branchwork.workloads.research.competition.profile import profile
from support.competition import pictures, png, probabilities, read, regression, write_table


def test_it_gives_each_columns_kind_gaps_and_differences_in_the_test(tmp_path):
    files = {
        "train.csv": "id,age,port,day,casual,y|1,20,S,2024-01-02,1,NA|2,,S,2024-01-03,2,a"
        "|3,40.5,C,2024-01-04,3,a|4,30,S,2024-01-05,4,a",
        "test.csv": "id,age,port,day|5,90,Q,2024-02-01|6,30,S,2024-02-02",
        "sample_submission.csv": "id,y|5,a|6,a",
    }
    lines = profile(read(tmp_path, files), range(4)).splitlines()
    assert {
        "- train.csv: 4 rows, 6 columns",
        "- age: float 20 to 40.5, 3 distinct, 25% missing; test: 30 to 90",
        "- port: text, 2 distinct: S 75%, C 25%; test: 50% unseen in train",
        "- day: date, 4 distinct, 2024-01-02 to 2024-01-05; test: 2024-02-01 to 2024-02-02",
        "- casual: int 1 to 4, 4 distinct; NOT in test.csv",
    } <= set(lines)
    assert any("a 75%, NA 25%" in line and "keep_default_na=False" in line for line in lines)


def test_it_does_not_depend_on_the_other_rows(tmp_path):
    regression(tmp_path)
    before = profile(read(tmp_path), range(30))
    lines = (tmp_path / "train.csv").read_text().splitlines()[:31]
    assert profile(read(tmp_path, {"train.csv": "|".join([*lines, "31,999,9,12345"])}), range(30)) == before


def test_it_names_the_classes_columns(tmp_path):
    probabilities(tmp_path)
    assert "3 classes of species: ash, elm, oak" in profile(read(tmp_path), range(60))


def test_it_shows_where_a_rows_picture_is(tmp_path):
    first = next(iter(pictures(tmp_path)))
    text = profile(read(tmp_path), range(30))
    assert f"{first}: input/test/{first}.png (" in text
    assert "for train.csv: 30 .png files" in text


def wide(folder, names):
    rng = random.Random(0)
    rows = [[n, *(rng.randrange(256) for _ in names)] for n in range(8)]
    write_table(folder / "train.csv", ["id", *names, "y"], [[*row, row[0] % 2] for row in rows[:6]])
    write_table(folder / "test.csv", ["id", *names], rows[6:])
    return profile(read(folder, {"sample_submission.csv": "id,y|6,0|7,0"}), range(6))


def test_a_run_of_columns_takes_one_line(tmp_path):
    assert "- pixel0…pixel783 (784 columns): int 0 to 255" in wide(
        tmp_path, [f"pixel{n}" for n in range(784)]
    )


def test_a_wide_table_shows_all_its_columns_until_the_room_is_full(tmp_path):
    names = [f"sensor_{n}_mean" for n in range(1200)]
    assert all(name in text for text in [wide(tmp_path, names[:400])] for name in names[:400])
    assert len(wide(tmp_path, names)) < 16_000


def sound():
    content = io.BytesIO()
    with wave.open(content, "wb") as file:
        file.setparams((1, 2, 8000, 0, "NONE", ""))
        file.writeframes(bytes(8000))
    return content.getvalue()


JPEG = b"\xff\xd8\xff\xe0\x00\x04ab\xff\xc0\x00\x11\x08\x00\x20\x00\x40\x03"


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (png(0, side=5), "PNG 5×5 grey"),
        (JPEG, "JPEG 64×32 colour"),
        (JPEG[:10], "10 bytes"),
        (sound(), "WAV 0.5 s, 8000 Hz, 1 channel(s)"),
        (b"Dear all,\n", r"starts 'Dear all,\n'"),
    ],
    ids=["png", "jpeg", "cut short", "wav", "text"],
)
def test_a_file_is_described_by_its_header(tmp_path, content, words):
    (tmp_path / "file").write_bytes(content)
    assert describe_file(tmp_path / "file").endswith(words)
