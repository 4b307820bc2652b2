"""A statement's changes as an ordinary query, which is split like any other. Nothing here runs or writes.

Each row of that query is one change: `ROW` is the target's row id, or NULL for a new row, `ACTION` says what happens,
and the `value` columns hold all of the row as it will be. Those of a deleted row are NULL, unless it is returned.
"""

import functools
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from enum import IntEnum

from millpond.engine.changes.target import Target
from millpond.plan.duck.kinds import Change, Clause, Match, OnConflict
from millpond.plan.duck.syntax import NotUnderstood, table_node
from millpond.plan.duck.tokens import separated, tokens
from millpond.records import dataclass
from millpond.sqltext import identifier, literal

# Names that no column of the user's would have.
ROW, ACTION = "row_mp_", "action_mp_"
_SOURCE, _CLAUSE = "source_mp_", "clause_mp_"
_DRAW = re.compile(r"nextval\s*\(\s*'(?:[^']|'')+'\s*\)", re.IGNORECASE)
_WORDING = {"both": "WHEN MATCHED", "source": "WHEN NOT MATCHED", "target": "WHEN NOT MATCHED BY SOURCE"}


class Action(IntEnum):
    """Of several changes to one row, the lowest is applied."""

    DELETE = 0
    UPDATE = 1
    INSERT = 2


def value(position: int) -> str:
    return f"value_{position}_mp_"


@dataclass(frozen=True)
class Draw:
    """A value from a sequence. A query cannot advance one, so it only marks the rows that are to get such a value."""

    position: int
    call: str
    #: The column that marks them.
    mark: str
    #: Whether the call is the column's default, and not the statement's own.
    is_default: bool


@dataclass(frozen=True)
class ChangeQuery:
    #: Queries with the same rows, the cheapest first. Some may not bind, as when a name is in both source and target.
    queries: tuple[str, ...]
    actions: frozenset[Action]
    #: The positions of the columns that an update assigns.
    assigned: tuple[int, ...]
    draws: tuple[Draw, ...]
    #: Whether several rows of the source can change one of the target.
    may_repeat: bool


def source_query(change: Change) -> str | None:
    """That of the source, if `finding` needs the names of its columns."""
    if not any(clause.values is None and clause.action in ("insert", "update") for clause in change.clauses):
        return None
    return change.prefix + (
        f"FROM (\n{change.source}\n)" if change.whole.label == "INSERT" else f"FROM {change.source}"
    )


def finding(change: Change, target: Target, source_columns: Sequence[str], *, is_partial: bool = False) -> ChangeQuery:
    """For a statement that DuckDB has found to be valid. If `is_partial`, an update has only the `assigned` values."""
    try:
        return _Finder(change, target, source_columns, is_partial).finding()
    except (ValueError, LookupError):
        raise NotUnderstood("a column that is not stored") from None


def returned(change: Change, target: Target, changes: str, actions: frozenset[Action]) -> str:
    """The query of the RETURNING clause, given the name of the changes."""
    assert change.returning
    stored = [f"{value(n)} AS {identifier(column.name)}" for n, column in enumerate(target.columns)]
    computed = [f"{column.default} AS {identifier(column.name)}" for column in target.generated]
    rows = (
        f"SELECT {', '.join(map(identifier, target.order))} FROM (SELECT {', '.join(stored + computed)} FROM {changes}"
    )
    name = change.alias or tokens(change.table)[-1].text
    texts = {action: _with_action(change.returning, action) for action in sorted(actions, reverse=True)}
    if change.whole.label != "MERGE" or set(texts.values()) <= {change.returning}:
        return f"SELECT {change.returning}\nFROM ({rows})) AS {name}"
    return "\nUNION ALL ".join(
        f"SELECT {text}\nFROM ({rows} WHERE {ACTION} = {action})) AS {name}" for action, text in texts.items()
    )


def naming_query(change: Change, target: Target) -> str:
    """A query to bind, and never to run, with the names that DuckDB gives what the statement returns."""
    assert change.returning
    table = f"{target.name} AS {change.alias}" if change.alias else target.name
    items = _with_action(change.returning, Action.DELETE) if change.whole.label == "MERGE" else change.returning
    return f"WITH named AS (DELETE FROM {table} WHERE false RETURNING {items}\n) FROM named"


def _with_action(items: str, action: Action) -> str:
    for item in reversed(separated(tokens(items))):
        for word in (word for word in reversed(item) if word.keyword == "merge_action"):
            constant = f"'{action.name}'::VARCHAR" + " AS merge_action" * (len(item) == 1)
            items = items[: word.start] + constant + items[word.stop :]
    return items


class _Finder:
    def __init__(self, change: Change, target: Target, source_columns: Sequence[str], is_partial: bool) -> None:
        self._change, self._target, self._source_columns = change, target, source_columns
        self._table = f"{target.name} AS {change.alias}" if change.alias else target.name
        self._name = change.alias or target.name
        self._draws: dict[tuple[int, str], Draw] = {}
        #: Each clause with a value for every column that it gives one.
        self._clauses: list[tuple[Clause, dict[int, str | Draw]]] = []
        self._source, self._condition = change.source, change.condition
        if change.whole.label == "INSERT":
            self._as_merge(change.clauses[0], change.conflict)
        else:
            self._clauses = [(clause, self._given(clause)) for clause in change.clauses]
        self._assigned = {position for c, given in self._clauses if c.action == "update" for position in given}
        self._kept = self._assigned if is_partial else range(len(target.columns))

    def finding(self) -> ChangeQuery:
        change, clauses = self._change, self._clauses
        found = (query for packs in (False, True) for query in self._queries(packs=packs))
        queries = tuple(dict.fromkeys(change.prefix + query for query in found))
        actions = {Action[c.action.upper()] for c, _ in clauses if c.action not in ("nothing", "error")}
        may_repeat = change.source is not None and change.whole.label != "DELETE" and bool(actions - {Action.INSERT})
        return ChangeQuery(
            queries, frozenset(actions), tuple(sorted(self._assigned)), tuple(self._draws.values()), may_repeat
        )

    def _given(self, clause: Clause) -> dict[int, str | Draw]:
        if clause.action not in ("insert", "update"):
            return {}
        target = self._target
        names = self._source_columns if clause.by_name else clause.columns
        positions = range(len(target.columns)) if names is None else list(map(target.position, names))
        values = [f"#{n + 1}" for n in range(len(positions))] if clause.values is None else clause.values
        given: dict[int, str | None] = dict.fromkeys(range(len(target.columns)) if clause.action == "insert" else ())
        given.update(zip(positions, values, strict=True))
        return {position: self._value(position, text) for position, text in given.items()}

    def _value(self, position: int, text: str | None) -> str | Draw:
        column = self._target.columns[position]
        expression = text or column.default or "NULL"
        if _DRAW.fullmatch(expression) or (text is None and "nextval(" in expression):
            draw = Draw(position, expression, f"draws_{len(self._draws)}_mp_", expression == column.default)
            return self._draws.setdefault((position, expression), draw)
        return column.type.cast(f"({expression}\n)")

    def _as_merge(self, insert: Clause, conflict: OnConflict | None) -> None:
        """As DuckDB does it: the source gets the table's columns, and keeps one row for each key."""
        given, source = self._given(insert), f"(\n{self._source}\n)"
        if conflict is None:
            self._source, self._clauses = source, [(insert, given)]
            return
        ready = {n: text for n, text in given.items() if isinstance(text, str)}
        source = f"(SELECT {', '.join(f'{text} AS {value(n)}' for n, text in ready.items())} FROM {source})"
        if (named := (conflict.key,) if conflict.key else self._target.keys) is None:
            raise NotUnderstood("a key on an expression")
        # What a sequence gives is new.
        keys = [key for key in ([*map(self._target.position, names)] for names in named) if set(key) <= set(ready)]
        for key in keys:
            source = f"(SELECT DISTINCT ON ({self._distinct(key)}) * FROM {source})"
        self._source = f"{source} AS {_SOURCE}"
        conditions = ["ON " + " AND ".join(f"{self._old(n)} = {_SOURCE}.{value(n)}" for n in key) for key in keys]
        for condition in conditions[1:]:  # only with DO NOTHING are there several
            self._source = f"(FROM {self._source} ANTI JOIN {self._table} {condition}) AS {_SOURCE}"
        self._condition = conditions[0] if conditions else None
        new = {n: f"{_SOURCE}.{value(n)}" for n in ready}
        self._clauses = [(insert, {**given, **new})]
        if conflict.clause.action == "update" and keys:
            self._clauses.append(self._on_conflict(insert, conflict.clause, new))

    def _distinct(self, key: Sequence[int]) -> str:
        """A key with a NULL conflicts with no other."""
        names = ", ".join(map(value, key))
        nulls = " OR ".join(f"{value(n)} IS NULL" for n in key if self._target.columns[n].is_nullable)
        return f"{names}, CASE WHEN {nulls} THEN system.main.uuid() END" if nulls else names

    def _on_conflict(self, insert: Clause, update: Clause, new: dict[int, str]) -> tuple[Clause, dict[int, str | Draw]]:
        target = self._target
        if update.values is None:
            names = self._source_columns if insert.by_name else insert.columns
            kept = {target.position(name) for key in target.keys or () for name in key}
            return update, {n: new[n] for n in (new if names is None else map(target.position, names)) if n not in kept}

        def resolved(text: str | None) -> str | None:
            words = tokens(text or "")
            for row, dot, name in reversed(list(zip(words, words[1:], words[2:], strict=False))):
                if text and row.value.lower() == "excluded" and row.text[0] != "'" and dot.text == ".":
                    text = text[: row.start] + new[target.position(name.value)] + text[name.stop :]
            return text

        update = replace(update, condition=resolved(update.condition), values=tuple(map(resolved, update.values)))
        return update, self._given(update)

    def _old(self, position: int) -> str:
        return f"{self._name}.{identifier(self._target.columns[position].name)}"

    def _queries(self, *, packs: bool) -> Iterator[str]:
        source, condition, label = self._source, self._condition, self._change.whole.label
        matches = list(dict.fromkeys(clause.match for clause, _ in self._clauses))
        select = functools.partial(self._select, packs=packs)
        if label in ("UPDATE", "DELETE"):
            where = f" WHERE {condition}" if condition else ""
            if source and label == "DELETE":  # a row counts once, however many match it
                source, where = None, f" WHERE EXISTS (FROM {source}{where})"
            yield select(matches, self._table + (f", {source}" if source else "") + where)
        elif condition is None:
            yield select(matches, str(source))
        elif len(matches) == 1:
            yield select(matches, self._joined(matches[0], str(source)))
        else:
            if "target" not in matches:
                yield select(matches, f"{source} LEFT JOIN {self._table} {condition}")
            # A clause for the rows of one side does not see the other's columns. All must read the same source.
            shared = f"{_SOURCE} AS {identifier(_alias(str(source)))}"
            parts = " UNION ALL ".join(select([match], self._joined(match, shared)) for match in matches)
            yield f"FROM (WITH {_SOURCE} AS MATERIALIZED (FROM {source}) {parts})"

    def _joined(self, match: Match, source: str) -> str:
        if match == "target":
            return f"{self._table} ANTI JOIN {source} {self._condition}"
        return f"{source} {'JOIN' if match == 'both' else 'ANTI JOIN'} {self._table} {self._condition}"

    def _select(self, matches: Sequence[Match], rows: str, *, packs: bool) -> str:
        """A row's clause is chosen once for all its columns.

        DuckDB lets no column refer to a choice that is volatile or has a subquery. That takes a query that `packs` them
        into one struct, whose width is harder to estimate.
        """
        clauses = [(clause, self._fields(clause, given)) for clause, given in self._clauses if clause.match in matches]
        row = f"{'NULL::BIGINT' if matches == ['source'] else f'{self._name}.{self._target.row_id}'} AS {ROW}"
        first, fields = clauses[0]
        if len(clauses) == 1 and first.condition is None and first.action not in ("nothing", "error"):
            return f"SELECT {row}, {', '.join(f'{text} AS {name}' for name, text in fields.items())}\nFROM {rows}\n"
        tests = [self._test(clause, is_outer=len(matches) > 1) for clause, _ in clauses]
        if packs:
            packed = (", ".join(f"{name} := {text}" for name, text in each.items()) for _, each in clauses)
            cases = (
                f"WHEN {test} THEN system.main.struct_pack({items})" for test, items in zip(tests, packed, strict=True)
            )
            chosen, items = f"CASE {' '.join(cases)} END AS {_CLAUSE}", f"{ROW}, {_CLAUSE}.*"
        else:
            chosen = f"CASE {' '.join(f'WHEN {test} THEN {n}' for n, test in enumerate(tests))} END AS {_CLAUSE}"
            for name in fields:
                options = (f"WHEN {n} THEN {each[name]}" for n, (_, each) in enumerate(clauses))
                chosen += f", CASE {_CLAUSE} {' '.join(options)} END AS {name}"
            items = f"* EXCLUDE ({_CLAUSE})"
        return f"FROM (SELECT {items} FROM (SELECT {row}, {chosen}\nFROM {rows}\n)) WHERE {ACTION} IS NOT NULL"

    def _test(self, clause: Clause, *, is_outer: bool) -> str:
        row_id = f"{self._name}.{self._target.row_id}"
        tests = [f"{row_id} IS {'NOT ' * (clause.match == 'both')}NULL"] if is_outer else []
        return " AND ".join([*tests, *([f"({clause.condition}\n)"] if clause.condition else [])]) or "true"

    def _fields(self, clause: Clause, given: dict[int, str | Draw]) -> dict[str, str]:
        if clause.action == "error":
            wording = _WORDING[clause.match] + (f" AND ({clause.condition})" if clause.condition else "")
            parts = [
                literal(f"Merge error condition {wording}"),
                *(f"': ', ({text}\n)" for text in clause.values or ()),
            ]
            action = f"system.main.error(system.main.concat({', '.join(parts)}))"
        else:
            action = "NULL" if clause.action == "nothing" else str(Action[clause.action.upper()])
        fields = {ACTION: f"CAST({action} AS UTINYINT)"}
        keeps = clause.action == "update" or (clause.action == "delete" and self._change.returning is not None)
        for position, column in enumerate(self._target.columns):
            text = given.get(position, self._old(position) if keeps and position in self._kept else None)
            fields[value(position)] = text if isinstance(text, str) else column.type.cast("NULL")
        return fields | {draw.mark: str(draw in given.values()) for draw in self._draws.values()}


def _alias(source: str) -> str:
    """The name by which a statement refers to its source. A join of several has none."""
    node = table_node(source)
    name = node["alias"] or node.get("table_name") or node.get("function", {}).get("function_name") or _SOURCE
    return str(name if node["alias"] else name.rpartition("/")[2].partition(".")[0])
