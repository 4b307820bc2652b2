"""A query's rows as a table's files must have them: its types and names, its constraints, and each row's partition."""

import functools
from collections.abc import Mapping, Sequence

from millpond.datatype import INTEGER, NULL, DataType
from millpond.engine.frames.code import ship
from millpond.engine.frames.mapped import Mapped, Returns
from millpond.engine.frames.relations import Relation
from millpond.engine.session.built_ins import Generated
from millpond.engine.session.engine import Engine
from millpond.errors import QueryError
from millpond.plan.sources.tables.fields import rebuilt
from millpond.plan.sources.widening import fits
from millpond.sqltext import identifier, literal
from millpond.storage.tables.model import IDENTITY, TableDefinition, TableField
from millpond.storage.tables.requests import Columns
from millpond.storage.tables.values import text_sql
from millpond.tasks import FunctionCall

_NUMBERS = ("FLOAT", "DOUBLE", "DECIMAL", "BIGNUM")


def partition_column(number: int) -> str:
    """Its values are `n` for NULL, or `v` and the value's text."""
    return f"p{number}_mp_"


def by_name(rows: Relation, given: Columns, definition: TableDefinition) -> Relation:
    """The table's columns, in its order and its types. A value that its column would change is an error."""
    types, items = {name.lower(): (name, data_type) for name, data_type in given}, []
    for column in definition.columns:
        if column.name.lower() in types:
            name, data_type = types[column.name.lower()]
            value = _exactly(identifier(name), data_type, column)
        elif column.is_required and column.write_default is None and column.generation is None:
            raise QueryError(f"the rows lack its column {column.name!r}, which cannot be NULL")
        else:
            value = column.type.cast(default_of(column) or "NULL")
        items.append(f"{value} AS {identifier(column.name)}")
    return Generated(sql=f"SELECT {', '.join(items)} FROM {rows.name}", inputs=(rows,))


def default_of(column: TableField) -> str | None:
    return None if column.write_default is None else literal(column.write_default)


def _exactly(value: str, given: DataType, column: TableField) -> str:
    cast = column.type.cast(value)
    if not _is_alike(given, column.type):
        raise QueryError(f"its column {column.name!r} is {column.type}, but the rows have {given}; cast them first")
    if given.kind == "BIGNUM" or fits(given, column.type):
        return cast
    problem = literal(f"the table's column {column.name!r} is {column.type}, which cannot hold ")
    is_changed = f"TRY_CAST(TRY_CAST({value} AS {column.type}) AS {given}) IS DISTINCT FROM {value}"
    return f"CASE WHEN {is_changed} THEN error({problem} || left({value}::VARCHAR, 100)) ELSE {cast} END"


def _is_alike(given: DataType, wanted: DataType) -> bool:
    def family(each: DataType) -> str:
        if each.is_integer or each.kind in _NUMBERS:
            return "number"
        if each.kind in ("VARCHAR", "ENUM", "JSON", "UUID"):
            return "text"
        return "moment" if each.is_timestamp or each.kind == "DATE" else "LIST" if each.is_list else each.kind[:4]

    if given == NULL or family(given) != family(wanted):
        return given == NULL
    if given.kind != "STRUCT":
        return all(map(_is_alike, given.children, wanted.children))
    theirs = {each.name.lower(): each.type for each in wanted.fields}
    return all(f.name.lower() in theirs and _is_alike(f.type, theirs[f.name.lower()]) for f in given.fields)


def for_files(engine: Engine, rows: Relation, definition: TableDefinition) -> Relation:
    """From rows with the table's columns, to those of its files followed by a `partition_column` for each field."""
    columns, fields, constraints = definition.columns, definition.partitioning, dict(definition.constraints)
    if generated := [column for column in columns if column.generation]:
        computed = {identifier(c.name): c.type.cast(f"({c.generation})") for c in generated}
        items = ", ".join(f"coalesce({name}, {value}) AS {name}" for name, value in computed.items())
        rows = Generated(sql=f"SELECT * REPLACE ({items}) FROM {rows.name}", inputs=(rows,))
        constraints |= {f"that generates {n}": f"{n} IS NOT DISTINCT FROM {value}" for n, value in computed.items()}
    rows, keys = _with_partitions(engine, rows, definition)
    stored = stored_columns(definition)
    if not stored:
        raise QueryError("it needs a column that it is not partitioned by")
    values = [
        rebuilt(identifier(column.name), column, _present, lambda each: each.stored_names[0]) for column in stored
    ]
    values[0] = _checked(values[0], constraints)
    items = ", ".join(f"{value} AS {identifier(c.stored_names[0])}" for value, c in zip(values, stored, strict=True))
    for number, (key, each) in enumerate(zip(keys, fields, strict=True)):
        text = text_sql(key, each.type)
        if each.type.is_nested or (each.type.kind == "BLOB" and not definition.stores_partitions):
            raise QueryError(f"it cannot be partitioned by a column of the type {each.type}")
        if not definition.stores_partitions:
            problem = literal(f"Delta would read the empty text in the partition column {key} as NULL")
            text = f"CASE WHEN {text} = '' THEN error({problem}) ELSE {_present(text, columns[each.column or 0])} END"
        items += f", coalesce('v' || {text}, 'n') AS {partition_column(number)}"
    return Generated(sql=f"SELECT {items} FROM {rows.name}", inputs=(rows,))


def stored_columns(definition: TableDefinition) -> list[TableField]:
    apart = set() if definition.stores_partitions else {each.column for each in definition.partitioning}
    return [column for place, column in enumerate(definition.columns) if place not in apart]


def _present(value: str, field: TableField) -> str:
    if not field.is_required or field.name == "key":
        return value
    return f"coalesce({value}, error({literal(f'NOT NULL constraint failed: {field.name}')}))"


def _checked(value: str, constraints: Mapping[str, str]) -> str:
    """As part of a column, since DuckDB would move a filter to rows that are never written."""
    problems = {f"CHECK constraint {name} failed": text for name, text in constraints.items()}
    tests = "".join(f"WHEN ({text}) IS NOT TRUE THEN error({literal(problem)}) " for problem, text in problems.items())
    return f"CASE {tests}ELSE {value} END" if tests else value


def _with_partitions(engine: Engine, rows: Relation, definition: TableDefinition) -> tuple[Relation, Sequence[str]]:
    """The rows, and the SQL for their value of each partition field."""
    keys, wanted, schema = [], [], [(column.name, column.type.name) for column in definition.columns]
    for number, each in enumerate(definition.partitioning):
        if each.column is None or each.transform == "void":
            keys.append(INTEGER.cast("NULL"))
        elif each.transform == IDENTITY:
            keys.append(identifier(definition.columns[each.column].name))
        else:
            keys.append(name := f"transform_{number}_mp_")
            wanted.append((name, each.transform, *schema[each.column]))
            schema.append((name, each.type.name))
    if not wanted:
        return rows, keys
    shipped = ship(engine, functools.partial(_with_transforms, wanted), name="partition transforms")
    call = FunctionCall(shipped.code, "batches")
    return Mapped(inputs=(rows,), function=shipped, call=call, returns=Returns(schema)), keys


def _with_transforms(wanted: Sequence[tuple[str, str, str, str]], rows: object) -> object:
    from millpond.storage.tables.iceberg.transforms import with_transforms

    return with_transforms(wanted, rows)
