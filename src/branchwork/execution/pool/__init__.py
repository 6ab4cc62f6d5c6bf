"""The `pool` executor: each stage is a run of a deployment on a Prefect work pool."""

from collections.abc import Iterator
from contextlib import contextmanager

from branchwork.config.settings import Settings
from branchwork.execution.protocol import Capabilities, ExecutorContext, Workers, campaign_tag
from branchwork.runtime.secrets.references import OWN_PREFIX


class PoolExecutor:
    capabilities = Capabilities(images=True, own_variables=True, needs_prefect=True)

    def __init__(self, settings: Settings) -> None:
        self._settings = settings

    @contextmanager
    def open(self, context: ExecutorContext) -> Iterator[Workers]:
        # Imported after the session has configured Prefect.
        from branchwork.execution.pool.workers import PoolWorkers, as_blocks

        pool = context.queue or self._settings.pool
        # Any other variable is the worker's to supply.
        own = [
            name for name in context.workload.env if name.startswith(OWN_PREFIX) and name in context.variables
        ]
        owner = f"{campaign_tag(context.store.url, context.campaign)} {pool}"
        with as_blocks({name: context.variables[name] for name in own}, owner) as env:
            yield PoolWorkers(pool, context.store, context.campaign, env)
