import json
import shutil

import pytest

from branchwork import api
from branchwork.errors import UserError
from branchwork.runtime.environment import variables
from branchwork.workloads.research.leaks import refuse_labels_in_paths
from support.model_server import ModelServer
from support.research import ResearchProject, solution


@pytest.mark.skipif(not shutil.which("bwrap"), reason="bubblewrap is not installed")
@pytest.mark.parametrize("home", ["", "data/"])
def test_a_candidate_finds_no_file_of_an_item_in_its_folder(tmp_path, home):
    data = {"path": f"{home}cases.jsonl", "ratio": "1:1:1"}
    options = {"hidden": ["label", "answer"], "trial": 0}
    project = ResearchProject(tmp_path / "project", options, data=data, budget={"experiments": 1})
    items = [{"input": f"case{n}/in.txt", "answer": f"{n}.answer.txt", "label": 1} for n in range(6)]
    for name in [item[field] for item in items for field in ("input", "answer")] + ["table.dat"]:
        (path := project.folder / home / name).parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    (project.folder / data["path"]).write_text("".join(f"{json.dumps(item)}\n" for item in items))
    (project.folder / "solution.py").write_text(
        solution(
            "import glob",
            f"open(request['data_dir'] + '/' + item['input']), open('{home}table.dat')",
            "return int(not glob.glob('**/*.txt', recursive=True))",
        )
    )
    with ModelServer() as server, variables(server.variables):
        assert api.run(project.file, store=tmp_path / "store").test_score == 1


@pytest.mark.parametrize("path", ["{}/{}.png", "train/{}.{}.jpg", "{}_{}.wav"])
def test_paths_that_spell_the_hidden_label_are_refused(path):
    items = [
        {"file": path.format(label.title(), n), "label": label} for n, label in enumerate(["cat", "dog"])
    ]
    with pytest.raises(UserError, match="could read 'label' from the path in 'file'"):
        refuse_labels_in_paths(items, ["label"])
    refuse_labels_in_paths(items, ["label", "file"])


def test_a_label_that_is_in_a_text_or_in_only_some_paths_is_no_leak():
    items = [{"file": f"{n}.png", "text": f"It is {n % 2}.", "label": n % 2} for n in range(4)]
    refuse_labels_in_paths(items, ["label"])
