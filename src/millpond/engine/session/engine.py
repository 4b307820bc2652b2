"""The parts that all of a session's statements share."""

from millpond.cluster.runtime import Runtime
from millpond.engine.actions.actions import Actions
from millpond.engine.execution.runners import WorkerRunner
from millpond.engine.execution.tasks import Execution, NodeLimits
from millpond.engine.jobs.durability import Durability, JobDurability
from millpond.engine.session.caches import Caches
from millpond.engine.session.catalog import Catalog
from millpond.engine.session.pipes import Pipes
from millpond.engine.session.tables import TableNames
from millpond.engine.session.urls import UrlSchemes


class Engine:
    def __init__(self, runtime: Runtime) -> None:
        self.runtime, self.catalog, self.actions = runtime, Catalog(runtime), Actions(runtime)
        workers = WorkerRunner(runtime)
        self.durability = JobDurability(workers, runtime, runtime.journal) if runtime.journal else Durability(workers)
        self.caches = Caches(self.durability.most_memory_failures)
        self.pipes, self.urls, self.tables = Pipes(runtime.scratch), UrlSchemes(), TableNames()

    def execution(self, node_limits: NodeLimits | None = None) -> Execution:
        return Execution(self.runtime, self.durability.runner, self.actions.current, node_limits)
