"""Holding the second validations and the test to `budget.tokens` and `budget.cost`."""

from collections.abc import Sequence

from branchwork.campaign.driver import Driver
from branchwork.campaign.loop import run_stage, save_split_files
from branchwork.campaign.requests import sampled_splits
from branchwork.campaign.stages import StageRunner
from branchwork.errors import StopRun
from branchwork.ledger.events import Chosen, Spent
from branchwork.ledger.history import History
from branchwork.ledger.runs import checkpoint_of
from branchwork.report.wording import expense_text
from branchwork.search import reserve
from branchwork.store.layout import FINAL_STAGES, Stage
from branchwork.store.results import StageResult
from branchwork.store.spending import Expense, load_spending
from branchwork.study.winner import finalists

SKIPPED_VALIDATION = "the budget has no room to validate the finalists again, so their first scores count"


def may_validate_again(driver: Driver) -> bool:
    """Whether the second validations that are still to be paid for would leave enough for the whole test."""
    history = driver.history
    runs = [str(checkpoint_of(history, each.id)) for each in finalists(history)]
    unpaid = sum(not history.final_spending.of_stage(run, "reval") for run in runs)
    needed = reserve.second_validation_expense(history, unpaid)
    if not needed or reserve.can_afford(
        history, (needed + reserve.expense_of_test(history)) * reserve.MARGIN
    ):
        return True
    if len(runs) > 1:
        driver.warn_once(SKIPPED_VALIDATION)
    return False


def waiting_winner(history: History) -> Chosen | None:
    """The winner whose test has stopped for lack of budget, if it can still win."""
    is_able = history.chosen and any(each.id == history.chosen.winner for each in finalists(history))
    return history.chosen if history.final_spending.test_is_waiting and is_able else None


def with_test_items(history: History, chosen: Chosen) -> Chosen:
    """`chosen`, with the number of test items that the budget has room for, once it has room for enough."""
    if items := history.final_spending.test_items.get(chosen.winner):
        return chosen.replace(test_items=items)
    available, fewest = reserve.available_test_items(history), reserve.FEWEST_TEST_ITEMS
    was_tested = any(tested and id == chosen.winner for (id, _), tested in history.looks.items())
    if (
        was_tested
        or not available
        or not reserve.can_afford(history, reserve.expense_of_test(history, fewest))
    ):
        return chosen
    return chosen.replace(
        test_items=reserve.affordable_test_items(history, reserve.left_after(history, Expense()))
    )


def run_within_budget(
    driver: Driver, runner: StageRunner, runs: Sequence[str], stage: Stage
) -> dict[str, StageResult]:
    """As `run_stage`, and enter in the ledger what the stages have spent.

    Raises:
        StopRun: The budget has no room for the test, or for the rest of it.
    """
    history = driver.history
    if stage == "test":
        if not reserve.can_afford(history, _rest_of_test(history, runs[0])):
            raise _out_of_budget(driver, runs[0])
        if sample := sampled_splits(driver.setup, history):
            save_split_files(driver.setup.store, sample)
    results = run_stage(driver, runner, runs, stage)
    for run, result in results.items():
        calls = _record_calls(driver, run, stage)
        if (result.tokens, result.cost) > (calls.tokens, calls.cost):
            reported = Expense(tokens=result.tokens, cost=result.cost) - calls
            _record(driver, f"{run}/{stage}/{result.request}", reported)
    if stage == "test" and any(result.out_of_budget for result in results.values()):
        raise _out_of_budget(driver, runs[0])
    return results


def record_interrupted_stages(driver: Driver) -> None:
    """Enter what the second validations and the test had spent when an earlier run was cut short."""
    history = driver.history
    if history.finished or not history.has_scores or not history.opened.scoring:
        return
    for key in driver.setup.store.keys(driver.study.ledger.keys.spendings):
        run, name = key.split("/")[-2:]
        for stage in FINAL_STAGES:
            if name == f"{stage}.json" and history.result_of(run):
                _record_calls(driver, run, stage)


def _record_calls(driver: Driver, run: str, stage: Stage) -> Expense:
    spending = load_spending(driver.setup.store, driver.study.ledger.keys.spending(run, stage))
    calls = Expense(tokens=spending.tokens, cost=spending.cost)
    _record(driver, f"{run}/{stage}", calls)
    return calls


def _record(driver: Driver, name: str, expense: Expense) -> None:
    if expense != driver.history.final_spending.expenses.get(name, Expense()):
        driver.study.write(lambda _: Spent(name=name, expense=expense))


def _rest_of_test(history: History, run: str) -> Expense:
    """Without a margin. Until its number of items is settled, the test is taken to be the smallest."""
    items = (history.chosen and history.chosen.test_items) or reserve.FEWEST_TEST_ITEMS
    return reserve.expense_of_test(history, items) - history.final_spending.of_stage(run, "test")


def _out_of_budget(driver: Driver, run: str) -> StopRun:
    history, name = driver.history, f"{run}/test"
    spent = history.final_spending.expenses.get(name, Expense())
    driver.study.write(lambda _: Spent(name=name, expense=spent, stops_test=True))
    items, used = history.chosen.test_items if history.chosen else None, history.usage
    # A test that has run out costs more than was estimated. Its baselines may be all that is missing.
    rest = spent * driver.setup.plan.baselines if spent else Expense()
    rest = rest.at_least(reserve.expense_of_test(history, items) - spent) * reserve.MARGIN
    needed = expense_text(Expense(tokens=used.tokens, cost=used.cost) + rest, history.campaign.budget)
    return StopRun(
        f"{history.winner} is the winner, but the budget has no room for its test. Raise the budget to about "
        f"{needed} and run again: the test goes on from its stored calls, and no more experiments start"
    )
