"""A session's catalog and settings at one moment. One run of a query takes a snapshot, and uses no other."""

from collections.abc import Mapping
from dataclasses import field, replace

from millpond.plan.calls import python_calls
from millpond.plan.duck import dialect
from millpond.plan.operators import Op
from millpond.records import dataclass
from millpond.tasks import Environment


@dataclass(frozen=True)
class Snapshot:
    """The tables themselves are in the databases' files, so a query that reads one holds the catalog's lock too."""

    #: What executors are told: the settings, the databases and the Python functions.
    environment: Environment
    #: Rises with every statement that could change how a query is planned. At 0 nothing has been defined.
    version: int = 0
    #: The functions of DuckDB and its loaded extensions.
    built_in: dialect.FunctionKinds = dialect.BUILT_IN
    has_collations: bool = False
    #: Whether a query might advance a sequence, through a macro or a view.
    has_sequences: bool = False
    #: The names of the TEMP objects that have been made, in lower case.
    temporaries: frozenset[str] = frozenset()
    #: The Arrow files that views refer to.
    arrow_paths: frozenset[str] = frozenset()
    #: Whether a view or a macro may read a Delta or Iceberg table.
    has_table_views: bool = False
    #: The text of each PREPARE, by its name in lower case.
    prepared: Mapping[str, str] = field(default_factory=dict)

    @property
    def python_functions(self) -> frozenset[str]:
        return frozenset(function.name for function in self.environment.functions)

    @property
    def functions(self) -> dialect.FunctionKinds:
        return replace(self.built_in, volatile=self.built_in.volatile | self.python_functions)

    def calls_python(self, op: Op) -> bool:
        return bool(python_calls(op, self.python_functions))
