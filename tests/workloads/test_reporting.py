"""A report never waits long for a worker that is slow or gone."""

import os

import pytest

from branchwork.workloads import reporting


@pytest.fixture
def pipes(tmp_path, monkeypatch):
    """The worker's ends of the questions and the answers."""
    monkeypatch.setattr(reporting, "_opened", [])
    monkeypatch.setattr("threading.excepthook", print)
    paths = [tmp_path / reporting.QUESTIONS_PIPE, tmp_path / reporting.ANSWERS_PIPE]
    for path in paths:
        os.mkfifo(path)
    return [os.open(path, os.O_RDWR | os.O_NONBLOCK) for path in paths]


def test_an_overdue_answer_is_not_waited_for_again_and_counts_once_it_comes(tmp_path, pipes, monkeypatch):
    monkeypatch.setattr(reporting, "_LONGEST_WAIT_SECONDS", 0.01)
    (questions, answers), passed = pipes, []

    with reporting.stoppable(tmp_path):
        for step in range(1, 10):
            if step == 4:
                os.write(answers, reporting.STOP)
            reporting.report_point(tmp_path / "progress", {"step": step})
            passed.append(step)

    assert passed == [1, 2, 3]
    assert os.read(questions, 64).count(reporting.ASK) == 1


def test_reports_go_on_once_the_worker_has_gone(tmp_path, pipes):
    with reporting.stoppable(tmp_path):
        for pipe in pipes:
            os.close(pipe)
        for step in (1, 2):
            reporting.report_point(tmp_path / "progress", {"step": step})

    assert (tmp_path / "progress").read_text() == '{"step": 1.0}\n{"step": 2.0}\n'
