"""The options of a script that say what its score is, and the reading of one run by them."""

import json
import math
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Self

from pydantic import Field, field_validator, model_validator

from branchwork.config.base import Frozen
from branchwork.config.metric_names import Goal, words_of
from branchwork.errors import UserError
from branchwork.workloads.protocol import Evaluation
from branchwork.workloads.rescoring import NoScore
from branchwork.workloads.script.call import WrittenFiles
from branchwork.workloads.script.invocation import Invocation
from branchwork.workloads.script.kept_epoch import FinishedRun, PrintedEpochs, lightning_epochs
from branchwork.workloads.script.kept_model import OutputSigns, kept_model, kept_point
from branchwork.workloads.script.logged import LoggedSource, check_metric, is_logged, logged_series
from branchwork.workloads.script.printed import PrintedSource, PrintedTest, compile_patterns
from branchwork.workloads.script.score_rule import (
    apply_rule,
    best_index,
    check_rule,
    is_clearly_past_its_best,
)
from branchwork.workloads.script.script_source import ScriptSource
from branchwork.workloads.script.series import MissingMetric, Series, UnclearMetric

READING_OPTIONS = ("metric", "score", "patterns")
_VALUES_FILE = "score-values.json"
"""Among a run's artifacts, if its metric had several values: all of them, which curves do not keep."""
_MOST_NAMED = 12
_SETTLED = {
    "best": "the script keeps its best model, so the score is the best {}, and not the last",
    "last": "the script keeps no earlier model, so the score is the last {}, even where one was better",
    "other": "the {} of the model that the script keeps is the score ({}), even where another was better",
}

Write = Callable[[str], object]


class Scoring(Frozen):
    metric: str = Field(min_length=1, description="The name of the score, printed or in a file.")
    score: str | None = Field(None, description="Which of its values counts: last, best or mean:N.")
    test_metric: str | None = Field(None, description="The name that `test` gives its score under.")
    patterns: dict[str, str] | tuple[str, ...] = Field(
        (), description="Regular expressions for other output."
    )

    @field_validator("score")
    @classmethod
    def _check_score(cls, rule: str | None) -> str | None:
        if rule is not None:
            check_rule(rule)
        return rule

    @model_validator(mode="after")
    def _check_names(self) -> Self:
        compile_patterns(self.patterns, self.metric)
        for name in filter(None, (self.metric, self.test_metric)):
            check_metric(name)
        return self

    @property
    def reading_options(self) -> tuple[str, ...]:
        return READING_OPTIONS

    @property
    def rule_option(self) -> str | None:
        return "score" if self.score else None

    def apply_rule(self, artifact: Callable[[str], bytes | None], goal: Goal) -> float | None:
        content = artifact(_VALUES_FILE)
        return apply_rule(self.score, json.loads(content), goal) if self.score and content else None


class Reading:
    """Takes in one run of a script, as it goes or from what was kept of it."""

    def __init__(
        self,
        printed: PrintedSource,
        logged: LoggedSource | None,
        files: WrittenFiles,
        command: Sequence[str] = (),
    ) -> None:
        self._printed, self._logged, self._files, self._command = printed, logged, files, command
        self._signs, self._epochs = OutputSigns(), PrintedEpochs()
        self.earlier: Sequence[float] = ()
        """The metric's values from before an interruption."""

    @classmethod
    def of_training(cls, scoring: Scoring, watched: Sequence[str], files: WrittenFiles, write: Write) -> Self:
        command = scoring.run if isinstance(scoring, Invocation) else ()
        if not is_logged(scoring.metric):
            return cls(PrintedSource(scoring.metric, watched, scoring.patterns, write), None, files, command)
        printed = PrintedSource(
            "", [name for name in watched if not is_logged(name)], scoring.patterns, write
        )
        return cls(printed, LoggedSource(scoring.metric, watched, files, write), files, command)

    @classmethod
    def of_test(cls, scoring: Scoring, files: WrittenFiles, write: Write) -> Self:
        if scoring.test_metric and is_logged(scoring.test_metric):
            logged = LoggedSource(scoring.test_metric, (), files, write)
            return cls(PrintedSource("", (), scoring.patterns, write), logged, files)
        metric = scoring.metric.rpartition(":")[2] if is_logged(scoring.metric) else scoring.metric
        return cls(PrintedTest(metric, scoring.test_metric, scoring.patterns, write), None, files)

    def feed(self, chunk: bytes, at: float) -> None:
        """Take in output that appeared at that time."""
        self._printed.feed(chunk, at)
        self._signs.feed(chunk)
        self._epochs.feed(chunk)
        if self._logged:
            self._logged.feed(chunk, at)

    def poll(self) -> None:
        """Look at the files of a script that is still running."""
        if self._logged:
            self._logged.poll()

    def close(self) -> None:
        self._signs.feed(b"\n")
        self._epochs.feed(b"\n")
        self._printed.close()
        if self._logged:
            self._logged.close()

    def every_series(self) -> dict[str, Series]:
        """Printed or in a file, by the `metric` that selects it."""
        return {**self._printed.found(), **logged_series(self._files)}

    def last_value(self) -> Evaluation:
        """Raises a UserError if there is none that could be a score."""
        series = (self._logged or self._printed).chosen()
        return self._evaluation(series, _last_of(series))

    def score(self, rule: str | None, goal: Goal, folder: Path, artifacts: Path) -> Evaluation:
        """By `rule`, or without one by the model that the script in `folder` keeps.

        Raises:
            NoScore: The options must be corrected.
            UserError: The run has failed.
        """
        series, others = self._whole_curve(rule)
        _last_of(series)
        if len(series.values) > 1:
            (artifacts / _VALUES_FILE).write_text(json.dumps(series.values))
        if rule or len(series.values) == 1:
            return self._evaluation(series, apply_rule(rule or "last", series.values, goal))
        source = ScriptSource(self._command, folder)
        run = FinishedRun(series, others, self._files.written(), self._epochs, source)
        score, why = self._settle(run, goal, folder)
        return self._evaluation(series, score).replace(feedback=why and f"{why}; --score changes that")

    def usual_rule(self, goal: Goal, folder: Path) -> str:
        """`best` or `last`, whichever gives this run the score that it has with no rule. Raises NoScore."""
        series, others = self._whole_curve(None)
        last, best = _last_of(series), apply_rule("best", series.values, goal)
        if len(series.values) == 1:
            return "last"
        source = ScriptSource(self._command, folder)
        run = FinishedRun(series, others, self._files.written(), self._epochs, source)
        if best == last:  # then both rules agree on this run, though they may not on the next
            return kept_model(run, goal, self._signs, folder) or "last"
        score, _ = self._settle(run, goal, folder)
        if score not in (best, last):
            raise NoScore(
                f"the script keeps a model whose {series.name} is neither its best nor its last. Say which "
                "counts as workload.score: best, last or mean:N for the mean of the last N",
                "undecided",
            )
        return "best" if score == best else "last"

    def _whole_curve(self, rule: str | None) -> tuple[Series, Mapping[str, Series]]:
        """The metric's values, with those that the script left out, and the series that go with them."""
        series, others = self._chosen(), self._found()
        if not self._logged and series.name == "test" and "bestTest" in others:
            # CatBoost may print only every Nth round, and gives the best of them all at its end.
            values, best = series.values, others["bestTest"].values[-1]
            if not any(math.isclose(best, value, abs_tol=1e-7) for value in values):
                series = Series(series.name, [best, *values])  # in front, out of the last N
        is_from_bar = self._epochs.lightning_last and self._epochs.is_in_lightning_bar(series.name)
        if is_from_bar and len(series.values) == 1 and (logged := self._logged_by_lightning(series, rule)):
            return logged
        if self.earlier:
            series = Series(series.name, [*self.earlier, *series.values])
        return series, others

    def _logged_by_lightning(
        self, printed: Series, rule: str | None
    ) -> tuple[Series, Mapping[str, Series]] | None:
        """Lightning's default bar prints only the last epoch into a pipe, but its logger has them all."""
        last, logged = _last_of(printed), logged_series(self._files)
        others = {name.rpartition(":")[2]: each for name, each in logged.items()}
        for name, each in others.items():
            is_same = words_of(name) in (words_of(printed.name), [*words_of(printed.name), "epoch"])
            if is_same and math.isclose(each.values[-1], last, abs_tol=1e-3):  # the bar has 3 decimals
                return Series(printed.name, [*each.values[:-1], last], each.times), others
        kept = lightning_epochs(self._files.written())
        needs_earlier = rule != "last" if rule else self._epochs.lightning_last not in kept
        if kept and needs_earlier:
            raise NoScore(
                f"Lightning printed only the last epoch's {printed.name} and logged no other, though an "
                "earlier one counts. Give its Trainer a CSVLogger or a TQDMProgressBar, or add --score last",
                "undecided",
            )
        return None

    def _found(self) -> dict[str, Series]:
        return {**self._printed.found(), **(self._logged.found() if self._logged else {})}

    def _chosen(self) -> Series:
        try:
            return (self._logged or self._printed).chosen()
        except UnclearMetric as error:
            raise NoScore(str(error), "ambiguous") from None
        except MissingMetric as error:
            label, others = (
                ("It printed", self._printed.found())
                if self._logged
                else ("Its files hold", logged_series(self._files))
            )
            raise NoScore(f"{error}{_naming(label, others)}", "missing") from None

    def _settle(self, run: FinishedRun, goal: Goal, folder: Path) -> tuple[float, str]:
        """The score of the model that the script keeps, and why, unless that goes without saying."""
        series, values = run.series, run.series.values
        best = best_index(values, goal)
        is_past_its_best = values[best] != values[-1] and is_clearly_past_its_best(values, goal)
        if (index := kept_point(run, goal, self._signs)) is not None:
            if values[index] == values[-1] and not is_past_its_best:
                return values[-1], ""
            why = _SETTLED["best" if values[index] == values[best] else "other"]
            return values[index], why.format(series.name, f"value {index + 1} of {len(values)}")
        kept = kept_model(run, goal, self._signs, folder) if values[best] != values[-1] else None
        if kept != "best" and not is_past_its_best:
            return values[-1], ""
        if kept:
            return apply_rule(kept, values, goal), _SETTLED[kept].format(series.name)
        raise NoScore(
            f"its best {series.name} is {values[best]:g} (value {best + 1} of {len(values)}) and its last is "
            f"{values[-1]:g}, and nothing shows which of them should count. Add --score best, --score last "
            "or --score mean:N for the mean of the last N; in a campaign file, that is workload.score",
            "undecided",
        )

    def _evaluation(self, series: Series, score: float) -> Evaluation:
        found = {**self._found(), series.name: series}
        last = self._printed.counters | {name: each.values[-1] for name, each in found.items() if each.values}
        return Evaluation(
            scores=(score,), metrics={n: value for n, value in last.items() if math.isfinite(value)}
        )


def _last_of(series: Series) -> float:
    """Whatever the rule, since a value that could not be read may have been the best."""
    if not math.isfinite(last := series.values[-1]):
        what = "nan, or could not be read" if math.isnan(last) else str(last)
        raise UserError(f"the last {series.name} that the script gave is {what}, so it has no score")
    return last


def _naming(label: str, found: Mapping[str, Series]) -> str:
    more = f", and {len(found) - _MOST_NAMED} more" if len(found) > _MOST_NAMED else ""
    return f"\n{label} {', '.join(list(found)[:_MOST_NAMED])}{more}" if found else ""
