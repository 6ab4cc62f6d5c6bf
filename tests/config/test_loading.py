import codecs
from importlib.resources import files

import pytest

from branchwork.config.loading import MAX_BYTES, load_campaign, locate, parse_campaign
from branchwork.errors import UserError

BASE = "name: trial\nworkload: {kind: command, run: [python, step.py]}\nbudget: {experiments: 4}\n"


def parse(text):
    return parse_campaign(text.encode(), "c.yaml")


def test_the_defaults():
    campaign = parse(BASE)
    search, train = campaign.search, campaign.resources.train
    assert (campaign.seed, campaign.goal, campaign.agent.kind) == (0, "maximize", "auto")
    assert (search.traces, search.scheduler.kind, search.merge_share) == (None, "auto", 0)
    assert parse(BASE + "search: {traces: 2}").search.merge_share == 0.2
    assert (search.parallel, train.cpus, train.gpus) == (None, 1, 0)
    assert parse(BASE + "search: {traces: 2, inherit: false}").search.merge_share == 0


def test_the_file_is_yaml_1_2():
    campaign = parse(
        BASE + "data: {path: a.csv, ratio: 2:1:7}\nresources: {train: {timeout: 01:30:00}}\n"
        "space: {lr: {low: 1e-5, high: 1e-2}, word: {choices: [no, on, 2026-01-31]}}"
    )
    assert (campaign.data.ratio, campaign.resources.train.timeout) == ("2:1:7", "01:30:00")
    assert campaign.space["lr"].low == 1e-5
    assert campaign.space["word"].choices == ("no", "on", "2026-01-31")


@pytest.mark.parametrize(
    "save",
    [
        lambda text: codecs.BOM_UTF8 + text.replace("\n", "\r\n").encode(),
        lambda text: text.encode("utf-16"),
        lambda text: f"---\n\n{text}\n\n...\n".encode(),
    ],
)
def test_a_file_as_editors_save_it_reads_like_a_clean_one(save):
    text = BASE + "space: {ville: {choices: [Orléans]}}\n"
    assert parse_campaign(save(text), "c.yaml") == parse(text)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("serch: {}", "line 4: serch: unknown key; did you mean 'search'"),
        ("search:\n  merge: 0.1\n  trace: 2", "line 6: search.trace: unknown key; did you mean 'traces'"),
        ("search: {traces: 0}", "search.traces: should be greater than 0, not 0"),
        ("search: {traces: true}", "search.traces: should be a valid integer, not True"),
        ("search: 3", "search: should be a mapping"),
        ("goal: maximise", "goal: should be 'maximize' or 'minimize', not 'maximise'"),
        ("space: {lr: {low: 1, high: 0.1}}", r"space.lr: low \(1\) must be below high \(0.1\)"),
        ("space: {lr: {low: 0, high: 1, log: true}}", "space.lr: a log range needs a low above 0"),
        ("space: {lr: {low: 0, high: .inf}}", "space.lr.high: should be a finite number"),
        ("space: {n: {low: 0.5, high: 3, type: int}}", "whole bounds"),
        ("space: {lr: {low: 0, hihg: 1}}", "space.lr.hihg: unknown key; did you mean 'high'"),
        ("space: {lr: {min: 0, max: 1}}", "space.lr.min: unknown key; .*low, high"),
        ("space: {lr: {low: 0}}", "space.lr.high: is required"),
        ("space: {a: [1, 2]}", "space.a: write .*choices"),
        ("space: {a: {choices: []}}", "at least one value"),
        ("space: {a: {choices: [x, x]}}", "'x' is among the choices twice"),
        ("space: {a: {choices: [.nan]}}", "space.a"),
        ("data: {}", "data: give either path or split_dir"),
        ("data: {path: a, ratio: 1:1}", "data.ratio"),
        ("resources: {train: {timeout: 90}}", "resources.train.timeout: '90' is not a duration"),
        ("resources: {train: {memory: 4}}", "resources.train.memory: '4' is not a size"),
        ("resources: {train: {cpus: 1.5}}", "cpus above 1 must be whole"),
        ("name: again", "line 4: .*duplicate key"),
        ("search:\n\ttraces: 2", "line 5: "),
        ("seed: !!python/object/apply:os.getpid []", "line 4: could not determine a constructor"),
    ],
)
def test_a_mistake_is_named_with_its_place(line, message):
    with pytest.raises(UserError, match=f"^c.yaml, .*{message}".replace(".*line", "line")):
        parse(BASE + line)


@pytest.mark.parametrize("name", ["../up", "a b", "é", "''", "x" * 101])
def test_a_name_that_would_not_stay_one_store_key_is_refused(name):
    with pytest.raises(UserError, match="is not a campaign name"):
        parse(BASE.replace("trial", name))


DOUBLING = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(30))
DEEPENING = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(40))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("#" * (MAX_BYTES + 1), "larger than the limit of 256 KiB"),
        ("a: " + "[" * 50_000, "deeper than the limit of 32"),
        (DEEPENING, "deeper than the limit of 32"),
        (DOUBLING, "limit of 20,000 values"),
        ("a: &a [*a]", "contains itself"),
        ("", "should be a mapping"),
    ],
    ids=["size", "depth", "depth by aliases", "values by aliases", "cycle", "empty"],
)
def test_a_file_past_a_limit_is_refused(text, message):
    with pytest.raises(UserError, match=message):
        parse(text)


def test_aliases_within_the_limits_work():
    campaign = parse(BASE + "resources: {train: &both {cpus: 2}, evaluate: *both}")
    assert campaign.resources.evaluate.cpus == 2


def test_a_missing_file_or_example_is_named(tmp_path):
    with pytest.raises(UserError, match=r"none\.yaml: No such file"):
        load_campaign(tmp_path / "none.yaml")
    with pytest.raises(UserError, match="did you mean 'command'"):
        locate("example:comand")


def test_every_example_loads_and_bears_its_name():
    names = [file.parent.name for file in (files("branchwork") / "examples").glob("*/campaign.yaml")]
    assert "command" in names
    assert [load_campaign(locate(f"example:{name}")).name for name in names] == names
