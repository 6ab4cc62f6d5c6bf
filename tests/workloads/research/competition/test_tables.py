import pytest

from branchwork.errors import UserError
from branchwork.workloads.research.competition import tables
from branchwork.workloads.research.competition.options import CompetitionOptions

LINES = ["id,x,y", *(f"{n:04},NA,{n / 4}" for n in range(450))]


def outcome(folder):
    try:
        return tables.TableReader(folder, CompetitionOptions(folder=".")).read("a.csv").to_pydict()
    except UserError as error:
        return str(error)


@pytest.mark.parametrize("place", [0, 420, len(LINES)])
@pytest.mark.parametrize(
    "line",
    ["", ",,", "id,x,y", "\ufeffid,x,y", "Total,,9", '1,2,"a"b', '1,2,"a\r\nb"', "1,2", "1,2,3,", "é,2,3"],
)
def test_a_large_file_reads_as_a_small_one_does(tmp_path, monkeypatch, line, place):
    (tmp_path / "a.csv").write_bytes("\r\n".join([*LINES[:place], line, *LINES[place:], ""]).encode())
    expected = outcome(tmp_path)
    monkeypatch.setattr(tables, "_LARGE_BYTES", 100)
    assert outcome(tmp_path) == expected


def test_only_the_ends_of_a_large_plain_file_are_parsed_row_by_row(tmp_path, monkeypatch):
    (tmp_path / "a.csv").write_text("\n".join(LINES))
    parsed, items = [], tables.file_items
    monkeypatch.setattr(tables, "_LARGE_BYTES", 100)
    monkeypatch.setattr(tables, "file_items", lambda *given: (parsed.append(i) or i for i in items(*given)))
    assert outcome(tmp_path)["id"] == [f"{n:04}" for n in range(450)]
    assert len(parsed) < 450
