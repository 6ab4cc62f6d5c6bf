"""The `pool` executor: each stage is a run of a deployment on a Prefect work pool."""

from collections.abc import Iterator
from contextlib import contextmanager

from branchwork.config.settings import Settings
from branchwork.execution.protocol import Capabilities, ExecutorContext, Workers


class PoolExecutor:
    capabilities = Capabilities(images=True, own_variables=True, needs_prefect=True)

    def __init__(self, settings: Settings) -> None:
        self._settings = settings

    @contextmanager
    def open(self, context: ExecutorContext) -> Iterator[Workers]:
        from branchwork.execution.pool.workers import PoolWorkers  # after the session has configured Prefect

        yield PoolWorkers(context.queue or self._settings.pool, context.store, context.campaign)
