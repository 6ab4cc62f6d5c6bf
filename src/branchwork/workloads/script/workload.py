"""The workload itself: its options, their checks, and one run of the script."""

import json
import math
import os
import re
import select
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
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
from branchwork.workloads.script.folder import working_copy
from branchwork.workloads.script.output import MetricReader

_OFFERED = ("seed", "params", "train", "val", "test", "data_dir", "parent")
_MOST_CURVES = 50
_VALIDATION = re.compile(r"(?<![a-z])(?:validation|valid|val|eval|dev)(?![a-z])(.?)", re.IGNORECASE)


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
        return self._run([*command, *([] if takes_file else flags)], [self.metric], request)

    def evaluate(self, request: EvaluateRequest) -> Evaluation:
        """The final test. Its score is `test_metric`, or else `metric` as a test would name it."""
        guesses = [_VALIDATION.sub(r"test\1", self.metric), f"test_{self.metric}", self.metric]
        names = [self.test_metric] if self.test_metric else [*guesses, _VALIDATION.sub("", self.metric)]
        command = fill(self.test, _offered_values(request), request.inactive)
        return self._run(command, list(filter(None, names)), request)

    def _run(
        self, command: list[str], names: list[str], request: TrainRequest | EvaluateRequest
    ) -> Evaluation:
        assert request.progress is not None
        curves = set(names)
        with request.progress.open("a", buffering=1) as progress:

            def report(point: dict[str, float]) -> None:
                curves.update(list(point)[: max(_MOST_CURVES - len(curves), 0)])
                if shown := {name: point[name] for name in point if name in curves and name != "step"}:
                    progress.write(json.dumps(shown) + "\n")

            reader = MetricReader(names, self._patterns(names[0]), report)
            with working_copy(Path.cwd(), request.inputs, request.checkpoint):
                for chunk in _output_of(Command(run=tuple(command)).arguments(), request.checkpoint):
                    sys.stdout.buffer.write(chunk)
                    sys.stdout.buffer.flush()
                    reader.feed(chunk)
        metrics = {name: value for name, value in reader.last.items() if math.isfinite(value)}
        try:
            return Evaluation(scores=(_score(reader.last, names),), metrics=metrics)
        except UserError:
            print()  # the script's last line may lack its end
            raise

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


def _score(printed: dict[str, float], names: list[str]) -> float:
    """The first of `names` that was printed. `accuracy` also finds `Test accuracy`, if there is no other."""
    qualified = [other for other in printed if re.split("[ .]", other)[-1] in names]
    if (name := next((name for name in names if name in printed), None)) is None and len(qualified) != 1:
        seen = (
            f"it printed {', '.join(list(printed)[:40])}" if printed else "it printed no name with a number"
        )
        hint = f"; {suggestion(names[0], printed)}" if get_close_matches(names[0], printed) else ""
        raise UserError(f"the script never printed {' or '.join(dict.fromkeys(names))}: {seen}{hint}")
    name = name or qualified[0]
    if not math.isfinite(printed[name]):
        raise UserError(f"the last {name} that the script printed is {printed[name]}, which is not a score")
    return printed[name]
