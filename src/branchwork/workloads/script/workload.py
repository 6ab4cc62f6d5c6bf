"""The workload itself: its options, their checks, and one run of the script."""

import json
import math
import os
import re
import select
import subprocess
import sys
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import closing
from difflib import get_close_matches
from pathlib import Path
from typing import Self

from pydantic import ConfigDict, Field, model_validator

from branchwork.config.base import Frozen
from branchwork.config.campaign import Campaign
from branchwork.errors import UserError, suggestion
from branchwork.workloads.command import Command
from branchwork.workloads.plan import Plan, Surroundings
from branchwork.workloads.protocol import EvaluateRequest, Evaluation, TrainRequest
from branchwork.workloads.script.arguments import fill, placeholders, spelled
from branchwork.workloads.script.curves import CurveWriter
from branchwork.workloads.script.final_score import FinalScore, bare_name, is_of_another_split
from branchwork.workloads.script.folder import working_copy
from branchwork.workloads.script.output import MetricReader

_OFFERED = ("seed", "params", "train", "val", "test", "data_dir", "parent")


class Script(Frozen):
    """Runs in the snapshot of the campaign's folder that is taken when a run starts."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    run: tuple[str, ...] = Field(
        min_length=1, description="The program and its arguments; never a shell line."
    )
    metric: str = Field(min_length=1, description="The printed name whose last value is the score.")
    inputs: tuple[str, ...] = Field(
        (), description="Large files and folders, which are linked and not copied."
    )
    test: tuple[str, ...] = Field((), description="A command that is run once, in the winner's folder.")
    test_metric: str | None = Field(None, description="The name that `test` prints its score under.")
    patterns: dict[str, str] | tuple[str, ...] = Field(
        (), description="Regular expressions for other output."
    )

    @model_validator(mode="after")
    def _check(self) -> Self:
        self._patterns(self.metric)
        for name in self.inputs:
            if not Path(name).is_absolute() and (".." in Path(name).parts or not Path(name).parts):
                raise UserError(f"inputs: {name} is not within the campaign's folder; give its absolute path")
        return self

    def make_plan(self, campaign: Campaign, folder: Path) -> Plan:
        def check(surroundings: Surroundings) -> None:
            if "train" in surroundings.local:
                self._check_runnable(folder)
            self._check_placeholders(campaign, surroundings.counts)

        return Plan(
            stages=("train",),
            inherits="parent" in placeholders(self.run),
            has_test_data=bool(self.test),
            inputs=self._linked(folder),
            code=self.run,
            changeable=("test_metric",),
            check=check,
        )

    def _check_placeholders(self, campaign: Campaign, counts: Mapping[str, int]) -> None:
        """Refuse a placeholder that would have no value, or that looks like a misspelling."""
        splits = {split for split, count in counts.items() if count} | (
            {"data_dir"} if campaign.data else set()
        )
        offered = {
            "run": {"seed", "params", "parent", *splits} - {"test"},
            "test": {"seed", "params", *splits},
        }
        unplaced = campaign.space.keys() - placeholders(self.run)
        for key, arguments in (("run", self.run), ("test", self.test)):
            for name in sorted(placeholders(arguments) - campaign.space.keys() - offered[key]):
                if name in _OFFERED:
                    why = (
                        "needs `data` with such items"
                        if name not in (*splits, "parent")
                        else "is not offered"
                    )
                    raise UserError(f"workload.{key}: {{{name}}} {why} here")
                if name.isidentifier() and (near := get_close_matches(name, unplaced, n=1, cutoff=0.75)):
                    raise UserError(
                        f"workload.{key}: {{{name}}} is not in the space; did you mean {near[0]!r}?"
                    )

    def _check_runnable(self, folder: Path) -> None:
        for key, arguments in (("run", self.run), ("test", self.test)):
            if arguments and not placeholders(arguments[:1]):
                script = () if placeholders(arguments[1:2]) else arguments[1:2]
                Command(run=(arguments[0], *script)).check_runnable(folder, key)

    def _linked(self, folder: Path) -> dict[str, Path]:
        """The inputs by their names, and a virtual environment in `folder` that a command starts from."""
        tops = {
            Path(arguments[0]).parts[0] for arguments in (self.run, self.test) if arguments and arguments[0]
        }
        environments = [top for top in tops if (folder / top / "pyvenv.cfg").exists()]
        paths = {str(Path(name).expanduser()): folder / Path(name).expanduser() for name in self.inputs}
        if missing := [name for name, path in paths.items() if not path.exists()]:
            raise UserError(f"workload.inputs: there is no {missing[0]} in {folder}")
        return paths | {top: folder / top for top in environments}

    def train(self, request: TrainRequest) -> Evaluation:
        values = _offered_values(request) | ({"parent": str(request.parents[0])} if request.parents else {})
        placed = placeholders(self.run)
        flags = [f"--{name}={spelled(value)}" for name, value in request.params.items() if name not in placed]
        takes_file = "params" in placed - request.params.keys()
        command = fill(self.run, values, {"parent", *request.inactive} - values.keys())
        printed = self._run([*command, *([] if takes_file else flags)], self.metric, request)
        return _evaluation(printed, _name_of_score(printed, self.metric))

    def evaluate(self, request: EvaluateRequest) -> Evaluation:
        """The final test. Its score is `test_metric`, or else `metric` where that is clearly the test's."""
        command = fill(self.test, _offered_values(request), request.inactive)
        if self.test_metric:
            printed = self._run(command, self.test_metric, request)
            others = {name for name in printed if is_of_another_split(name.removesuffix(self.test_metric))}
            return _evaluation(printed, _name_of_score(printed, self.test_metric, others))
        final = FinalScore(self.metric)
        printed = self._run(command, bare_name(self.metric), request, final.take)
        if (chosen := final.choose()) is None:
            missing = _never_printed(printed, bare_name(self.metric))
            raise UserError(f"{missing}. Add the test score's name to the workload as test_metric")
        return _evaluation(printed | dict([chosen]), chosen[0])

    def _run(
        self,
        command: list[str],
        metric: str,
        request: TrainRequest | EvaluateRequest,
        on_line: Callable[[str, dict[str, float]], object] | None = None,
    ) -> dict[str, float]:
        """The last value of each name that the command printed."""
        assert request.progress is not None
        wanted, last_byte = [metric, *request.watched], b"\n"
        with (
            request.progress.open("a", buffering=1) as progress,
            closing(CurveWriter(progress.write, wanted)) as curves,
            working_copy(Path.cwd(), request.inputs, request.checkpoint),
        ):

            def take(line: str, values: dict[str, float]) -> None:
                curves.take(line, values)
                if on_line:
                    on_line(line, values)

            reader = MetricReader(wanted, self._patterns(metric), take)
            for chunk in _output_of(Command(run=tuple(command)).arguments(), request.checkpoint):
                sys.stdout.buffer.write(chunk)
                sys.stdout.buffer.flush()
                reader.feed(chunk)
                last_byte = chunk[-1:] or last_byte
        if last_byte != b"\n":
            print(flush=True)  # so that an error starts on a line of its own
        return reader.last

    def _patterns(self, metric: str) -> list[tuple[str, re.Pattern[str]]]:
        written = (
            self.patterns.items() if isinstance(self.patterns, dict) else ((metric, p) for p in self.patterns)
        )
        compiled = []
        for name, pattern in written:
            try:
                compiled.append((name, re.compile(pattern)))
            except re.error as error:
                raise UserError(f"patterns: {pattern!r} is not a regular expression: {error}") from None
            if not compiled[-1][1].groups:
                raise UserError(f"patterns: {pattern!r} needs round brackets around the number")
        return compiled


def _offered_values(request: TrainRequest | EvaluateRequest) -> dict[str, str]:
    (params := request.checkpoint.with_name("params.json")).write_text(json.dumps(request.params))
    files = {"params": params, "train": request.train_items, "val": request.val_items}
    files |= {request.split: request.items, "data_dir": request.data_dir}
    offered = {"seed": str(request.seed)} | {name: str(file) for name, file in files.items() if file}
    return offered | {name: spelled(value) for name, value in request.params.items()}


def _output_of(command: Sequence[str], folder: Path) -> Iterator[bytes]:
    """Both of its streams, and then an empty chunk. If it fails, this process exits with its status."""
    try:
        process = subprocess.Popen(
            command,
            cwd=folder,
            env=os.environ | {"PWD": str(folder)},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
    except OSError as error:
        raise UserError(f"cannot run {command[0]}: {error.strerror}") from None
    assert process.stdout is not None
    while True:
        ended = process.poll() is not None  # a process that it left behind may keep the pipe open
        if select.select([process.stdout], [], [], 0 if ended else 0.2)[0]:
            if not (chunk := os.read(process.stdout.fileno(), 2**20)):
                break
            yield chunk
        if ended:
            break
    yield b""
    if status := process.wait():
        sys.exit(128 - status if status < 0 else status)


def _name_of_score(printed: Mapping[str, float], metric: str, excluded: Collection[str] = ()) -> str:
    """`accuracy` also finds `Test accuracy`, if there is no other and that is not `excluded`."""
    if metric in printed:
        return metric
    qualified = [name for name in printed if re.split("[ .]", name)[-1] == metric and name not in excluded]
    if len(qualified) != 1:
        raise UserError(_never_printed(printed, metric))
    return qualified[0]


def _never_printed(printed: Mapping[str, float], metric: str) -> str:
    seen = f"it printed {', '.join(list(printed)[:40])}" if printed else "it printed no name with a number"
    hint = f"; {suggestion(metric, printed)}" if get_close_matches(metric, printed) else ""
    return f"the script never printed {metric}: {seen}{hint}"


def _evaluation(printed: Mapping[str, float], score: str) -> Evaluation:
    if not math.isfinite(printed[score]):
        raise UserError(f"the last {score} that the script printed is {printed[score]}, which is not a score")
    metrics = {name: value for name, value in printed.items() if math.isfinite(value)}
    return Evaluation(scores=(printed[score],), metrics=metrics)
