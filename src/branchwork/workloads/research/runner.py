"""Running a command in the sandbox, within the limits of a stage."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from branchwork.runtime.machine import thread_limits
from branchwork.workloads.protocol import EvaluateRequest, TrainRequest
from branchwork.workloads.research.limits import Finished, run_limited
from branchwork.workloads.research.options import ResearchOptions
from branchwork.workloads.research.project import Project
from branchwork.workloads.research.sandbox import Access, Sandbox

_SECRET_PREFIXES = ("AWS_", "PREFECT_", "OPENAI_", "BRANCHWORK_")


class Runner:
    def __init__(
        self,
        options: ResearchOptions,
        project: Project,
        request: TrainRequest | EvaluateRequest,
        command: Sequence[str],
    ) -> None:
        """Raises StopRun if there is no sandbox, or the command's program cannot be found."""
        self._options, self._request = options, request
        self.sandbox = Sandbox(options, project, command)
        assert request.campaign is not None
        secrets = {name for name in os.environ if name.startswith(_SECRET_PREFIXES)} | {options.llm.key_env}
        self.for_the_judge = {name: value for name, value in os.environ.items() if name not in secrets}
        named = (*request.campaign.history.campaign.workload.env, "CUDA_VISIBLE_DEVICES")
        self._variables = {name: value for name, value in self.for_the_judge.items() if name in named}
        self._variables |= thread_limits(request.cpus) | {"SEED": str(request.seed)}

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """An empty folder that is deleted afterwards."""
        with TemporaryDirectory(dir=self._request.artifacts.parent, ignore_cleanup_errors=True) as name:
            yield Path(name).resolve()

    def run(
        self,
        title: str,
        folder: Path,
        arguments: Sequence[str] = (),
        *,
        readable: Sequence[Path] = (),
        writable: Sequence[Path] = (),
        variables: Mapping[str, str] = {},
        on_output: Callable[[bytes], object] | None = None,
        timeouts: int = 1,
    ) -> Finished:
        """Run the command to its end.

        Args:
            title: What to call it in an error, such as "main.py".
            folder: Where it starts. It may write there.
            arguments: Follow the command's own.
            readable: More that it may read. A path within `folder` cannot be written.
            writable: More that it may write.
            variables: More environment variables.
            on_output: Is given what it prints, piece by piece, on another thread.
            timeouts: How many times `timeout` it may take.

        Raises:
            Crash: It failed, or broke a limit.
        """
        with self.scratch() as scratch:
            (scratch / "tmp").mkdir()
            gpus = bool(self._request.gpus)
            access = Access(
                folder, readable, writable, scratch / "tmp", {**self._variables, **variables}, gpus
            )
            command, environment = self.sandbox.command(arguments, access)
            return run_limited(
                title,
                command,
                folder,
                environment,
                scratch,
                self._options,
                on_output=on_output,
                timeouts=timeouts,
            )
