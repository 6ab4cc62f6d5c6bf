"""What is seen of a workload class and of a function, whose libraries a fork server may hold."""

from pathlib import Path

from support.reading import install

WORKLOAD = """
import helper, shiny

class Own:
    def __init__(self, table): pass
    def train(self, request): return float(open('level.txt').read()) + shiny.x
"""


def test_a_class_has_the_same_reads_when_its_libraries_are_preloaded_and_gets_an_upgraded_one(project):
    packages = project.outside / "site-packages"
    project.variables["PYTHONPATH"] = str(packages)
    install(packages, "shiny", "x = 1")
    project.write({"own.py": WORKLOAD, "helper.py": "", "level.txt": "1", "table.h5": "", "plot.py": ""})
    reads = project.workload("own:Own", table="table.h5")
    assert reads.files.keys() == {"own.py", "helper.py", "level.txt", "table.h5"}
    assert reads.libraries.keys() == {"shiny"}
    assert project.workload("own:Own", table="table.h5") == reads
    install(packages, "shiny", "x = 10", "2.0")
    later = project.workload("own:Own", table="table.h5")
    assert (project.result.scores, project.changes(later), project.changes(reads)) == ((11,), [], ["shiny"])


def test_each_call_of_a_function_has_its_own_reads(project):
    def objective(request):
        import numpy

        return float(numpy.loadtxt(Path(f"{request.params['part']}.txt")))

    project.write({"a.txt": "1", "b.txt": "2"})
    with project.calls(objective) as workers:
        first, other, again = (project.call(workers, params={"part": part}) for part in "aba")
    assert (first.files.keys(), other.files.keys()) == ({"a.txt"}, {"b.txt"})
    assert first.libraries.keys() == {"numpy"}
    assert again == first
