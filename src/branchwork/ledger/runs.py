"""Questions about an experiment's runs that take the rest of the history to answer."""

from branchwork.ledger.history import History


def checkpoint_of(history: History, id: str) -> str | None:
    """The run whose checkpoint stands for an experiment: the first that gives its score and has one."""
    return history.experiments[id].checkpoint(history.freed)


def files_of(history: History, id: str) -> str:
    """The run whose files and logs are shown for an experiment, or for a run that is named itself."""
    if (experiment := history.experiments.get(id)) is None or not experiment.measured:
        return id
    return checkpoint_of(history, id) or experiment.measured[0].id


def is_further_run(history: History, id: str) -> bool:
    """Whether the run `id` is a repeat whose checkpoint does not stand for its experiment."""
    return id in history.repeats and id != files_of(history, str(history.reruns[id].rerun_of))


def failures_of(history: History, id: str) -> int:
    """How many runs of an experiment have failed on a fresh seed, apart from outdated ones."""
    experiment, outdated = history.experiments[id], history.versions.outdated
    fresh = (run for run in experiment.runs if run.seed != experiment.proposal.seed)
    return sum(run.error is not None and run.version not in outdated for run in fresh)


def spans_a_change(history: History) -> bool:
    """Whether some of its scores do not compare with others."""
    return len({each.outdated_by for each in history.experiments.values() if each.measured}) > 1
