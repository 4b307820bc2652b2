"""What a text refers to, as far as its tokens tell. That is enough where naming too much only costs a little."""

import itertools

from millpond.plan.duck.reads import table_names
from millpond.plan.duck.tokens import tokens
from millpond.records import dataclass

SEQUENCE_CALLS = {"nextval", "setval"}
_LISTS_CATALOG = {"show", "information_schema", "export"}
# The clock's functions that need no brackets.
_CLOCK_VALUES = {"current_date", "current_time", "current_timestamp", "localtime", "localtimestamp"}
_CLOCK_CALLS = {"now", "today", "age", "ago", "transaction_timestamp", "get_current_time", "get_current_timestamp"}
# They run SQL from a value, which may read the clock.
_RUNS_SQL = {"query", "json_execute_serialized_sql"}


@dataclass(frozen=True)
class Mentions:
    """All in lower case."""

    #: Keywords and symbols are among them.
    names: frozenset[str]
    strings: frozenset[str]
    #: The names that stand where a table does.
    tables: frozenset[str]
    #: The names that stand before a bracket, as a function's does.
    calls: frozenset[str]

    @staticmethod
    def of(text: str) -> "Mentions":
        words = tokens(text)
        return Mentions(
            names=frozenset(word.value.lower() for word in words if word.text[0] != "'"),
            strings=frozenset(word.value.lower() for word in words if word.text[0] == "'"),
            tables=frozenset(table_names(words)),
            calls=frozenset(word.value.lower() for word, after in itertools.pairwise(words) if after.text == "("),
        )

    def may_use(self, table: str) -> bool:
        """A name in a string may be a table's too, and what lists the catalog uses every one."""
        name = table.lower()
        lists = any(word in _LISTS_CATALOG or "duckdb_" in word for word in self.names | self.strings)
        return lists or name in self.names or any(name in word for word in self.strings)

    @property
    def advances_sequence(self) -> bool:
        return not self.calls.isdisjoint(SEQUENCE_CALLS)

    @property
    def depends_on_moment(self) -> bool:
        """Whether it reads the clock, or something else that is `current_`, such as a setting."""
        is_current = any(name.startswith("current_") for name in self.calls)
        return is_current or bool(self.calls & (_CLOCK_CALLS | _RUNS_SQL) or self.names & _CLOCK_VALUES)
