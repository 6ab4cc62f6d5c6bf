"""The manual's snippets run, and its commands, campaign files and links are real."""

import os
import pkgutil
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import typer

from branchwork.cli.app import app
from branchwork.config.campaign import Campaign
from branchwork.config.loading import parse_campaign
from branchwork.report.status import Status
from branchwork.store import open_store
from support.simulation import Simulation

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
TUTORIAL = ROOT / "docs/tutorial.md"
FENCE = re.compile(r"^```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)
COMMANDS = typer.main.get_command(app).commands

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def blocks(page, language):
    return [code for kind, code in FENCE.findall(page.read_text()) if kind == language]


def typed(code):
    """The words of each `branchwork` command in a console block."""
    lines = re.findall(r"^\$ (?:\S*/)?(branchwork .*)", code.replace("\\\n", ""), re.MULTILINE)
    return [shlex.split(re.split(r" [|>] ", line)[0], comments=True) for line in lines]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", FENCE.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@each_page
def test_commands_parse_and_campaign_files_load(page):
    for _, name, *arguments in (words for code in blocks(page, "console") for words in typed(code)):
        assert COMMANDS[name].make_context(name, arguments)
    for code in blocks(page, "yaml"):
        if re.search(r"^name:", code, re.MULTILINE):
            assert parse_campaign(code.encode(), page.name)


@each_page
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", FENCE.sub("", page.read_text())):
        target = page.parent / path if path else page
        assert target.exists()
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


@pytest.mark.parametrize(
    ("page", "names"),
    [
        ("commands.md", COMMANDS),
        ("commands.md", Status.model_fields),
        ("campaign-file.md", Campaign.model_fields),
    ],
    ids=["commands", "status", "keys"],
)
def test_the_references_are_complete(page, names):
    text = (ROOT / "docs" / page).read_text()
    assert [name for name in names if not re.search(rf"`{name}\b", text)] == []


def run(command, folder):
    """As in an activated environment."""
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if blocks(page, "python") and page != TUTORIAL],
    ids=lambda page: page.name,
)
def test_the_python_of_a_page_runs(page, tmp_path):
    """In a folder with the data file and the campaign that the pages speak of."""
    (tmp_path / "questions.jsonl").write_text("".join(f'{{"number": {n}}}\n' for n in range(1000)))
    with Simulation(open_store(tmp_path / ".branchwork"), name="my-campaign") as campaign:
        campaign.search()
    run([sys.executable, "-c", "\n".join(blocks(page, "python"))], tmp_path)


def follow(page, folder):
    """Save the page's files, and run its commands and other Python. Returns what the last one printed."""
    for kind, code in FENCE.findall(page.read_text()):
        if saved_as := re.match(r"# (\S+)\n", code):
            (folder / saved_as[1]).write_text(code)
        elif kind != "yaml":
            for command in typed(code) if kind == "console" else [["python", "-c", code]]:
                printed = run(command, folder)
    return printed


@pytest.mark.slow
def test_the_page_on_tuning_runs_as_written(tmp_path):
    follow(ROOT / "docs/tuning.md", tmp_path)
    assert 0 < float((tmp_path / "best/checkpoint/weight.txt").read_text()) <= 3


@pytest.mark.slow
def test_the_tutorial_runs_as_written(tmp_path):
    printed = follow(TUTORIAL, tmp_path)
    assert "e0007 started" in printed
    assert " failed " not in printed
    assert len((tmp_path / "winner/checkpoint/weights.txt").read_text().split()) == 11


def test_the_calls_that_the_architecture_follows_exist():
    calls = re.findall(r"^\| \d+ \| `([\w.]+)`", (ROOT / "docs/architecture.md").read_text(), re.MULTILINE)
    assert calls
    assert all(callable(pkgutil.resolve_name(f"branchwork.{call}")) for call in calls)
