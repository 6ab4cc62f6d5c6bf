"""The end of a campaign: validate the finalists again, choose the winner, and test it once."""

from collections.abc import Mapping

from branchwork.campaign.driver import Driver
from branchwork.campaign.loop import run_stage
from branchwork.campaign.stages import StageRunner
from branchwork.errors import CampaignFailed
from branchwork.ledger.experiments import by_merit
from branchwork.ledger.history import History
from branchwork.report.wording import breach_text
from branchwork.search.budget import MOST_FAILURES_IN_A_ROW
from branchwork.store.results import StageResult
from branchwork.study.gate import conclude
from branchwork.study.winner import choose_by_first_validation, choose_by_second_validation, finalists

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
    can_validate = "evaluate" in driver.setup.plan.stages
    ids = [each.id for each in finalists(history, driver.setup.code())] if can_validate else []
    again: dict[str, StageResult] = {}
    for _ in range(VALIDATION_ATTEMPTS):
        again |= run_stage(driver, runner, [id for id in ids if id not in again or again[id].error], "reval")
    winner = _choose(driver, {id: again[id] for id in ids})
    if history.final_test == "none" or history.test is not None:
        return
    result = run_stage(driver, runner, [winner], "test")[winner]
    if result.error:
        raise CampaignFailed(f"the test of {winner} failed; run again to retry it. {result.error}")
    tested = conclude(history, winner, result.scores, result.baselines)
    driver.study.write(
        lambda _: tested.replace(metrics=result.metrics, tokens=result.tokens, cost=result.cost)
    )


def _require_a_contender(history: History) -> None:
    if history.best and history.failures_in_a_row < MOST_FAILURES_IN_A_ROW:
        return
    if not history.experiments:
        raise CampaignFailed("the budget ended before any experiment was proposed")
    if history.has_scores and not history.best:
        best = max(history.experiments.values(), key=by_merit)
        raise CampaignFailed(
            f"no experiment kept the constraints; loosen them or raise the budget. The best, {best.id}, "
            f"{breach_text(history, best)}"
        )
    last = [each for each in history.experiments.values() if each.result.error][-1]
    which = f"the last {history.failures_in_a_row}" if history.best else f"all {len(history.experiments)}"
    raise CampaignFailed(f"{which} experiments failed. The last, {last.id}: {last.result.error}")


def _choose(driver: Driver, results: Mapping[str, StageResult]) -> str:
    """Enter the winner in the ledger: by the finalists' second validation, if there is one."""
    history, code = driver.history, driver.setup.code()
    again = {id: result.scores for id, result in results.items() if not result.error}
    faults = [f"{id}: {result.error}" for id, result in results.items() if result.error]
    if faults and not again:
        raise CampaignFailed(f"no finalist could be validated again. {faults[0]}")
    for fault in faults:
        driver.warn_once(f"a finalist could not be validated again, so its first score counts. {fault}")
    if results:
        chosen = choose_by_second_validation(
            history, [history.experiments[id] for id in results], again, code
        )
    else:
        chosen = choose_by_first_validation(history, code)
    spent = {name: sum(getattr(each, name) for each in results.values()) for name in ("tokens", "cost")}
    chosen = chosen.replace(**spent)
    driver.study.write(lambda history: None if history.chosen == chosen else chosen)
    return chosen.winner
