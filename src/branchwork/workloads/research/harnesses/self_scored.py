"""What a script and an evaluator have in common: one run trains the code and gives its score."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from branchwork.errors import StopRun, UserError
from branchwork.workloads.protocol import ProposeRequest, TrainRequest
from branchwork.workloads.research.options import ResearchOptions
from branchwork.workloads.research.running.limits import Crash

_LINES_QUOTED = 12


def refuse_keys(options: ResearchOptions, reasons: Mapping[tuple[str, ...], str]) -> None:
    """Raises a UserError for the first of these keys that is given. Its reason follows "does not apply"."""
    for keys, reason in reasons.items():
        for key in keys:
            if getattr(options, key):
                raise UserError(f"workload.{key}: does not apply {reason}")


def is_first(request: TrainRequest) -> bool:
    assert request.campaign is not None
    return request.experiment == request.campaign.history.first


@contextmanager
def stopping_if_first(request: TrainRequest, advice: str = "") -> Iterator[None]:
    """Turn a crash of the user's own code into a StopRun, so that no model is paid to work on it."""
    try:
        yield
    except Crash as crash:
        if not is_first(request):
            raise
        lines = [f"the unedited code gives no score: {crash.cause}"]
        lines += [f"  {line}" for line in crash.output.splitlines()[-_LINES_QUOTED:]]
        raise StopRun("\n".join([*lines, advice]).strip()) from None


def settled_by_first(request: ProposeRequest | TrainRequest, key: str) -> str | None:
    """What the first experiment published under `key`, so that all later ones are scored as it was."""
    assert request.campaign is not None
    value: str | None = request.campaign.note(request.campaign.history.first).get(key)
    return value
