"""No module of a library imports itself through others, even inside a function or only for its types."""

from graphlib import TopologicalSorter

import grimp
import pytest


@pytest.fixture(scope="module")
def graph():
    return grimp.build_graph("branchwork", cache_dir=None)


@pytest.mark.parametrize("library", ["metabbo", "grpo", "data", "llm", "charts", "ui"])
def test_its_modules_can_be_put_in_order(graph, library):
    modules = {f"branchwork.{library}", *graph.find_descendants(f"branchwork.{library}")}
    imports = {module: graph.find_modules_directly_imported_by(module) & modules for module in modules}
    assert any(imports.values())
    assert set(TopologicalSorter(imports).static_order()) == modules  # a circle raises, and is listed
