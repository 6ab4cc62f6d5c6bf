import gzip
import json
import shutil
import zipfile

import pytest

from branchwork import api
from branchwork.api.session import prepare_file
from branchwork.errors import UserError
from branchwork.runtime.environment import variables
from branchwork.workloads.research.leaks import refuse_labels_in_paths
from branchwork.workloads.research.options import ResearchOptions
from branchwork.workloads.research.project import Project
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


class Layout:
    """Thirty items made from `item`, and for each the `files`. In both, # stands for its number."""

    def __init__(self, root, item, files, *, home="project", data=None, **options):
        options = {"hidden": ["answer"] * ("answer" in item), "sandbox": "none", **options}
        data = {"path": str(root / home / "items.jsonl")} | (data or {})
        self.user = ResearchProject(root / "project", options, data=data)
        (self.user.folder / "items.jsonl").unlink()
        self._root, self._home, self._usual = (
            root,
            root / home,
            {file.name for file in self.user.folder.iterdir()},
        )
        self.items = [{field: value.replace("#", str(n)) for field, value in item.items()} for n in range(30)]
        self.write("items.jsonl", "".join(f"{json.dumps(each)}\n" for each in self.items))
        for name in {name.replace("#", str(n)) for name in files for n in range(30)}:
            self.write(name, "")

    def write(self, name, text):
        (self._home / name).parent.mkdir(parents=True, exist_ok=True)
        (self._home / name).write_text(text)

    def project(self):
        private = prepare_file(self.user.file, self._root / "store", None, None).private
        options = ResearchOptions(
            **{key: value for key, value in self.user.workload.items() if key != "kind"}
        )
        return Project(options, self.user.folder, private)

    def visible(self):
        return set(self.project().files) - self._usual


CASES = {"input": "case#/in.txt", "answer": "case#/out.txt"}


@pytest.mark.parametrize(
    ("item", "files"),
    [
        (CASES, ["case#/in.txt", "case#/out.txt", "case#/worked.txt"]),
        ({"case": "cases/#"}, ["cases/#/in.txt", "cases/#/out.txt"]),
        ({"case": "case#"}, ["case#/in.txt", "case#/out.txt"]),
        ({"input": "#.in"}, ["#.in", "#.out"]),
        ({"input": "inputs/in#.txt"}, ["inputs/in#.txt", "outputs/out#.txt"]),
        ({"id": "#"}, ["answers/00#.txt"]),
        ({"question": "What is # squared?", "answer": "a#.txt"}, ["answers/a#.txt"]),
    ],
)
def test_no_file_of_any_item_is_in_the_working_folder(tmp_path, item, files):
    others = {"table.dat", "fold1.yaml", "fold2.yaml", "fold3.yaml"} if "id" not in item else {"table.dat"}
    assert Layout(tmp_path, item, [*files, *others]).visible() == others


def test_inputs_that_are_found_by_id_stay_where_the_items_hold_their_labels(tmp_path):
    assert len(Layout(tmp_path, {"id": "p#", "answer": "#"}, ["pictures/p#.png"]).visible()) == 30


@pytest.mark.parametrize("data", [{}, {"data_dir": ".."}])
def test_answers_are_hidden_where_the_data_lies_above_the_campaigns_folder(tmp_path, data):
    item = {field: f"project/{path}" for field, path in CASES.items()}
    layout = Layout(tmp_path, item, [*item.values(), "project/table.dat"], home=".", data=data)
    assert layout.visible() == {"table.dat"}


def test_answers_of_a_split_dir_are_hidden(tmp_path):
    layout = Layout(
        tmp_path, CASES, CASES.values(), data={"path": None, "split_dir": "splits", "data_dir": "."}
    )
    (layout.user.folder / "items.jsonl").unlink()
    for name, items in (("train", layout.items[:20]), ("test", layout.items[20:])):
        layout.write(f"splits/{name}/items.json", json.dumps(items))
    assert layout.visible() == set()


def test_links_and_globs_lead_to_no_answer(tmp_path):
    layout = Layout(
        tmp_path, CASES, [*CASES.values(), "notes.txt"], show=["**/*.txt"], edit=["**/*.txt", "*.py"]
    )
    (layout.user.folder / "alias.txt").symlink_to("case3/out.txt")
    (answer := layout.user.folder / "case4/out.txt").rename(layout.user.folder / "moved.txt")
    answer.symlink_to("../moved.txt")
    project = layout.project()
    assert {*project.original, *project.shown()} == {"notes.txt", "solution.py", "solve.py"}


def test_code_beside_the_cases_stays(tmp_path):
    item = {field: f"src/{path}" for field, path in CASES.items()}
    layout = Layout(tmp_path, item, [*item.values(), "src/a.py", "src/b.py"], edit=["src/a.py"])
    assert layout.visible() == {"src/a.py", "src/b.py"}


def test_copies_of_the_data_are_hidden_and_other_tables_are_not(tmp_path):
    layout = Layout(tmp_path, {"id": "n#", "answer": "#"}, ["items.pkl", "items (1).bak", "items.py"])
    rows = {"all/labels.csv": "n{0},{0}.0", "sample.csv": "n{0},0", "more.csv": "m{0},{0}"}
    for name, row in rows.items():
        layout.write(name, "id,answer\n" + "\n".join(row.format(n) for n in range(30)))
    (layout.user.folder / "raw.json.gz").write_bytes(gzip.compress(json.dumps(layout.items).encode()))
    with zipfile.ZipFile(layout.user.folder / "archive.zip", "w") as archive:
        archive.writestr("download/items.jsonl", "")
    assert layout.visible() == {"items.py", "sample.csv", "more.csv"}


def test_a_mount_within_the_cases_is_private(tmp_path):
    item = {field: f"cases/{path}" for field, path in CASES.items()}
    project = Layout(tmp_path, item, item.values(), home="data", mounts=["../data/cases/case3"]).project()
    assert {tmp_path / "data/cases", tmp_path / "data/cases/case3"} <= project.private


@pytest.mark.parametrize(
    ("item", "files", "private"),
    [
        ({"id": "#", "answer": "answers.txt"}, ["answers.txt"], "answers.txt"),
        ({"all": "cases/all", "answer": "cases/all/#.txt"}, ["cases/all/#.txt"], "cases"),
        ({"id": "#", "source": "items.pkl"}, ["items.pkl"], "items.pkl"),
    ],
)
def test_items_that_name_another_splits_answers_are_refused_until_those_are_private(
    tmp_path, item, files, private
):
    with pytest.raises(UserError, match=r"train items name .*workload\.private"):
        Layout(tmp_path, item, files).project()
    assert Layout(tmp_path, item, files, private=[private]).visible() == set()


def test_a_folder_that_is_private_as_a_whole_shows_nothing(tmp_path):
    (tmp_path / "train.csv").touch()
    project = Project(ResearchOptions.model_construct(), tmp_path, [tmp_path])
    assert (project.files, project.original, project.shown()) == ([], {}, {})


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
