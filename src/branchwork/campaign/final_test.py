"""The end of a campaign: choose the winner among the finalists, and test it."""

from branchwork.campaign.driver import Driver
from branchwork.campaign.final_budget import (
    SKIPPED_VALIDATION,
    may_validate_again,
    run_within_budget,
    waiting_winner,
    with_test_items,
)
from branchwork.campaign.stages import StageRunner
from branchwork.campaign.testing import run_tests
from branchwork.errors import CampaignFailed
from branchwork.ledger.events import Chosen
from branchwork.ledger.experiments import by_merit
from branchwork.ledger.history import History
from branchwork.ledger.runs import checkpoint_of
from branchwork.report.wording import breach_text, doubt_text
from branchwork.search.budget import MOST_FAILURES_IN_A_ROW
from branchwork.store.results import StageResult
from branchwork.study.fresh_runs import leader_on_shared_seeds
from branchwork.study.winner import choose_by_runs, choose_by_second_validation, choose_leader, finalists

VALIDATION_ATTEMPTS = 3
"""For a finalist's second validation, since a single crash must not decide the winner."""


def final_test(driver: Driver, runner: StageRunner) -> None:
    """Call this once nothing is in flight.

    Raises:
        UserError: A user's agent or strategy has failed.
        CampaignFailed: No experiment can win, or the test failed.
    """
    history = driver.history
    if driver.refusal:
        raise driver.refusal
    driver.study.advisor.close(history)
    _require_a_contender(history)
    _require_a_finalist(history)
    winner = _choose(driver, runner)
    if history.final_test == "none" or history.test is not None:
        return
    tested = run_tests(driver, runner, winner)
    driver.study.write(lambda _: tested)


def _require_a_contender(history: History) -> None:
    if history.top(1) and history.failures_in_a_row < MOST_FAILURES_IN_A_ROW:
        return
    if not history.experiments:
        raise CampaignFailed("the budget ended before any experiment was proposed")
    if history.has_scores and not history.top(1):
        best = max(history.experiments.values(), key=by_merit)
        if doubt := doubt_text(best.result):
            raise CampaignFailed(f"no experiment can win; raise the budget. The best, {best.id}, {doubt}")
        raise CampaignFailed(
            f"no experiment kept the constraints; loosen them or raise the budget. The best, {best.id}, "
            f"{breach_text(history, best)}"
        )
    if not (failed := [each for each in history.experiments.values() if each.result.error]):
        raise CampaignFailed(
            f"all {len(history.experiments)} experiments were stopped early, so none has a score"
        )
    last = failed[-1]
    which = f"the last {history.failures_in_a_row}" if history.best else f"all {len(history.experiments)}"
    raise CampaignFailed(f"{which} experiments failed. The last, {last.id}: {last.result.error}")


def _require_a_finalist(history: History) -> None:
    """Those that can win by their scores may all be outdated, or pruned."""
    if finalists(history):
        return
    if not any(each.is_current for each in history.top(1)) and history.trains_again_after_a_change:
        results = (history.repeats.get(each.id) for each in reversed(history.repeats_since_opened))
        failed = next((each for each in results if each and each.error), None)
        cause = f"The last, {failed.id}: {failed.error}" if failed else "Run it again, or raise the budget"
        raise CampaignFailed(f"no experiment that can win has a score since the last change. {cause}")
    raise CampaignFailed(
        f"the checkpoints of all that can win, such as {history.top(1)[0].id}, were pruned; "
        "raise the budget to train others"
    )


def _choose(driver: Driver, runner: StageRunner) -> str:
    """Enter the winner in the ledger, by the runs that there are, or else by a second validation."""
    history = driver.history
    was_run_again = not history.inherits and history.is_noisy is not None
    if waiting := waiting_winner(history):
        chosen = waiting
    elif history.opened.confirms_gains and (leader := leader_on_shared_seeds(history)):
        chosen = choose_leader(history, leader)
    elif "evaluate" in driver.setup.plan.stages and not was_run_again and may_validate_again(driver):
        chosen = _validate_again(driver, runner)
    else:
        chosen = choose_by_runs(history)
    if (best := history.top(1)[0]).id != chosen.winner and not checkpoint_of(history, best.id):
        driver.warn_once(f"{best.id} has the best score, but cannot win, since its checkpoint was pruned")
    chosen = with_test_items(history, chosen)
    driver.study.write(lambda history: None if history.chosen == chosen else chosen)
    return chosen.winner


def _validate_again(driver: Driver, runner: StageRunner) -> Chosen:
    history, entrants = driver.history, finalists(driver.history)
    runs = {each.id: str(checkpoint_of(history, each.id)) for each in entrants}
    results: dict[str, StageResult] = {}
    for _ in range(VALIDATION_ATTEMPTS):
        left = [run for run in runs.values() if run not in results or results[run].error]
        results |= run_within_budget(driver, runner, left, "reval")
        if any(each.out_of_budget for each in results.values()):
            driver.warn_once(SKIPPED_VALIDATION)
            return choose_by_runs(history)
    again = {id: results[run].scores for id, run in runs.items() if not results[run].error}
    faults = [f"{id}: {results[run].error}" for id, run in runs.items() if results[run].error]
    if not again:
        raise CampaignFailed(f"no finalist could be validated again. {faults[0]}")
    for fault in faults:
        driver.warn_once(f"a finalist could not be validated again, so its first score counts. {fault}")
    spent = {name: sum(getattr(each, name) for each in results.values()) for name in ("tokens", "cost")}
    return choose_by_second_validation(history, entrants, again).replace(**spent)
