import shutil

import pytest

from support.competition import fill, regression

pytestmark = pytest.mark.skipif(not shutil.which("bwrap"), reason="bubblewrap is not installed")


@pytest.fixture(autouse=True)
def _beside_houses(tmp_path, monkeypatch):
    regression(tmp_path / "houses")
    monkeypatch.setenv("OPENAI_MODEL", "any")


@pytest.mark.parametrize(("within", "folder"), [("houses", "."), (".", "houses/"), (".", "{}/houses")])
def test_any_path_to_the_folder_names_the_same_campaign(branchwork, tmp_path, monkeypatch, within, folder):
    monkeypatch.chdir(within)
    _, plan, _ = branchwork("research", folder.format(tmp_path), "--score", "rmse", "--dry-run")
    assert all(part in plan for part in ("houses, in", "39 train, 10 val, 11 test", "Target    price"))


def test_a_file_written_elsewhere_still_finds_the_folder_and_the_metric(branchwork, tmp_path):
    fill(tmp_path, {"metric.py": "def error(y, p): return abs(y - p).mean()", "plans/README": ""})
    branchwork("research", "houses", "--score=metric.py:error", "--goal=minimize", "--write=plans/a.yaml")
    assert "the function ../metric.py:error" in branchwork("run", "plans/a.yaml", "--dry-run")[1]


def test_a_message_says_how_to_set_the_key_from_the_command_line(branchwork, tmp_path):
    def message(*options):
        return branchwork("research", "houses", "--dry-run", *options)[2]

    assert "--score: unknown metric" in message("--score=rmes")
    assert "--group: the training table has no column" in message("--score=rmse", "--group=street")
    (tmp_path / "houses/sample_submission.csv").unlink()
    assert "competition.sample. To set that key, add --write FILE" in message("--score=rmse")
