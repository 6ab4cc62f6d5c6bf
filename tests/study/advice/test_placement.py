"""`start` points, grids over `per: trace` parameters, and spaces that change between runs."""

from itertools import product

import pytest

from branchwork import api
from branchwork.agents import load_runs
from support.simulation import MemoryStore, Simulation

X = {"x": {"low": 0, "high": 1}}
WIDTH = {"width": {"choices": [1, 2, 3, 4], "per": "trace"}}


def run(store, experiments, parallel=2, **keys):
    with Simulation(store, budget={"experiments": experiments}, **keys) as simulation:
        return list(simulation.search(parallel=parallel).conclude().history.proposals.values())


def assert_children_keep_the_width(proposals):
    widths = {p.id: p.params.get("width", 1) for p in proposals}
    assert all(widths[parent] == widths[p.id] for p in proposals for parent in p.parents)


@pytest.mark.parametrize(
    "search", [{}, {"traces": 1}, {"traces": 3, "scheduler": "softmax"}, {"inherit": False}]
)
@pytest.mark.parametrize("form", ["grid", "points"])
def test_every_listed_point_runs_once_whatever_the_traces(search, form):
    points = [{"x": x, "width": width} for x, width in product([0.1, 0.2, 0.3], [1, 2, 3, 4])]
    agent = {"kind": "sequential", form: points if form == "points" else {"x": [0.1, 0.2, 0.3]}}
    proposals = run(MemoryStore(), 12, space=X | WIDTH, agent=agent, search=search)
    assert sorted(str(p.params) for p in proposals) == sorted(map(str, points))
    assert_children_keep_the_width(proposals)


@pytest.mark.parametrize("traces", [1, 3])
def test_start_points_run_first_once_and_as_roots_also_when_added_later(traces):
    store, start = MemoryStore(), [{"x": 0.5, "width": 1}, {"x": 0.25, "width": 1}, {"width": 2}]
    keys = {"space": X | WIDTH, "search": {"traces": traces}}
    run(store, 6, parallel=1, start=start, **keys)
    proposals = run(store, 9, start=[*start, {"x": 1, "width": 4}], **keys)
    started = [p for p in proposals if p.source == "start"]
    assert [(p.id, p.parents) for p in started] == [(f"e000{n}", ()) for n in (1, 2, 3, 7)]
    assert [p.params for p in started] == [*start[:2], started[2].params | start[2], {"x": 1, "width": 4}]
    assert_children_keep_the_width(proposals)


@pytest.mark.parametrize("agent", ["sobol", "tpe", "gp"])
def test_the_agent_keeps_what_it_learned_when_the_space_changes(agent):
    store, before = MemoryStore(), X | {"kind": {"choices": ["a", "b"]}}
    after = {
        "x": {"low": 0.5, "high": 2},
        "kind": {"choices": ["a", "c"]},
        "only_c": {"low": 0, "high": 1, "when": {"kind": "c"}},
        "width": WIDTH["width"] | {"default": 1},
    }
    earlier = run(store, 10, space=before, agent="sobol", search={"traces": 2})
    proposals = run(
        store,
        13,
        space=after,
        agent={"kind": agent} | ({} if agent == "sobol" else {"warmup": 2}),
        search={"traces": 2},
    )
    observations, _ = load_runs(store, "trial")[-1].behind(0)
    assert [o.x for o in observations] == [
        p.params | {"width": 1} for p in earlier if p.params["kind"] == "a"
    ]
    assert {o.context.outside for o in observations} == {True, False}
    for x in (p.params for p in proposals[10:]):
        assert (0.5 <= x["x"] <= 2, x["kind"] != "b", "only_c" in x) == (True, True, x["kind"] == "c")
    assert_children_keep_the_width(proposals)


def test_a_users_agent_hears_only_of_points_in_its_space(own_agent):
    store, kind = MemoryStore(), own_agent()
    space = {"lr": {"low": 0.01, "high": 2}, "activation": {"choices": ["relu"]}}
    earlier = run(store, 8, space=space)
    run(store, 9, space=space | {"lr": {"low": 0.01, "high": 1}}, agent=kind)
    observations, _ = load_runs(store, "trial")[-1].behind(-1)
    assert [o.x for o in observations] == [p.params for p in earlier if p.params["lr"] <= 1]


@pytest.mark.parametrize("search", [{}, {"traces": 3, "merge": 0.4}])
def test_a_trace_whose_values_leave_the_space_gives_way_to_a_new_one(search):
    store, start = MemoryStore(), [{"width": width} for width in (1, 2, 3)]
    run(store, 6, space=X | WIDTH, start=start, search=search)
    proposals = run(store, 16, space=X | {"width": WIDTH["width"] | {"choices": [3, 4]}}, search=search)
    assert len(proposals) == 16
    assert {p.params["width"] for p in proposals[6:]} <= {3, 4}
    assert_children_keep_the_width(proposals)


def test_the_report_and_the_table_show_inactive_added_and_removed_values(folder_store, tmp_path):
    only_a = {"only_a": {"low": 0, "high": 1, "step": 0.5, "when": {"kind": "a"}}}
    run(
        folder_store,
        4,
        space={"kind": {"choices": ["a", "b"]}} | only_a,
        start=[{"kind": "a"}, {"kind": "b"}],
    )
    run(folder_store, 5, space={"kind": {"choices": ["a", "c"]}, "x": X["x"] | {"default": 0}} | only_a)
    rows = api.ledger("trial", store=folder_store.url).to_pylist()
    assert (rows[1]["params.kind"], rows[1]["params.only_a"]) == ("b", None)
    assert "e0005" in api.report("trial", store=folder_store.url, out=tmp_path / "report.html").read_text()
