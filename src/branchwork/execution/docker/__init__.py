"""The `docker` executor: each stage is a container of Branchwork's image, or of the user's own."""

from collections.abc import Iterator
from contextlib import contextmanager

from branchwork.config.settings import Settings
from branchwork.execution.protocol import Capabilities, ExecutorContext, Workers


class DockerExecutor:
    capabilities = Capabilities(images=True)

    def __init__(self, settings: Settings) -> None:
        self._settings = settings

    @contextmanager
    def open(self, context: ExecutorContext) -> Iterator[Workers]:
        from branchwork.execution.docker.workers import open_docker  # Docker's SDK is slow to load

        echo = context.echo or (lambda text: None)
        with open_docker(context.store, self._settings, context.variables, echo) as workers:
            workers.sweep(context.campaign)
            for resources in context.resources.values():
                workers.check(context.workload, resources)
            yield workers
