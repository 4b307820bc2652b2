"""Parquet files of one set that differ in their columns or types.

DuckDB casts every file to the types of the first, and so reads `1.5` as 2 without a word; its `union_by_name` rounds
some decimals and integers too. Here the call is given a `schema` with types that hold all values. Where it has none,
as in a view that is older than the odd file, or where no type is wide enough, reading a value that would change fails.
"""

import functools
import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace

from millpond.datatype import VARCHAR, DataType
from millpond.errors import OutOfMemoryError, QueryError
from millpond.plan.sources.files import FileSet, check_width, path_list, reader_call
from millpond.plan.sources.widening import beside, fits, widened, with_leaves
from millpond.records import dataclass
from millpond.sqltext import identifier, literal
from millpond.storage.stores.remote import redacted
from millpond.tasks.questions import Found, ParquetSchemas

log = logging.getLogger("millpond")

_TYPE_OPTIONS = ("binary_as_string", "int96_as")
# For `union_by_name`, DuckDB holds the footers of all files at once.
_MOST_FILES_FOR_UNION = 1000
_EXACT_IN_DOUBLE = 1 << 53


@dataclass(frozen=True)
class Alike:
    """The files of a set that have the same columns and types."""

    numbers: Sequence[int]
    #: Each name and type, as DuckDB spells it.
    described: Sequence[tuple[str, str]]

    @functools.cached_property
    def columns(self) -> DataType:
        """As one struct."""
        return _struct((name, DataType.parse(text)) for name, text in self.described)


def type_options(options: Mapping[str, str]) -> tuple[tuple[str, str], ...]:
    return tuple((name, options[name]) for name in _TYPE_OPTIONS if name in options)


def read_schemas(files: FileSet) -> list[Alike]:
    question = ParquetSchemas(tuple(file.path for file in files.files), type_options(files.options))
    groups = []
    for numbers, columns in files.ask("", question):
        check_width(files.files[numbers[0]].path, len(columns))
        groups.append(Alike(numbers, columns))
    return groups


def _struct(columns: Iterable[tuple[str, DataType]]) -> DataType:
    """With all names quoted, since files may spell one field in several ways."""

    def quoted(each: DataType) -> DataType:
        return replace(each, fields=tuple(replace(field, is_quoted=True) for field in each.fields))

    return DataType.struct(columns).transformed(quoted)


def is_declared(files: FileSet) -> bool:
    """Whether the user chose the types. The `schema` that is added here comes with `union_by_name := false`."""
    by_name = files.flag("union_by_name")
    return bool(by_name) or "encryption_config" in files.options or ("schema" in files.options and by_name is None)


def settled_options(found: Found, files: FileSet, schemas: Callable[[FileSet], Sequence[Alike]]) -> dict[str, str]:
    if found.empty:
        more = f" and {len(found.empty) - 1} more" * (len(found.empty) > 1)
        log.warning("passing over %s%s, with no bytes", redacted(found.empty[0]), more)
    is_decided = is_declared(files) or "schema" in files.options
    try:
        groups = schemas(replace(files, files=files.files[:1]) if is_decided else files)
    except OutOfMemoryError:  # reading them says why
        return {}
    if len(groups) < 2 or groups[0].numbers[0]:
        return {}
    return _widening(files, groups, joins=found.has_folder and "union_by_name" not in files.options)


def _widening(files: FileSet, groups: Sequence[Alike], *, joins: bool) -> dict[str, str]:
    """A folder `joins` the columns of all its files, where a glob or a list has those of its first."""
    first, schemas = groups[0].columns, [group.columns for group in groups]
    wanted = functools.reduce(functools.partial(widened, joins=joins), schemas)
    if not joins:
        # With a schema, DuckDB would fill in a column that a file lacks, where its rule for a glob is to fail.
        if any(theirs is None for schema in schemas for *_, theirs in beside(first, schema)):
            wanted = first
        _warn(files, groups, wanted)
        if wanted == first:
            return {}
    elif len(files.files) <= _MOST_FILES_FOR_UNION and all(_retyped(schema, wanted) == schema for schema in schemas):
        return {"union_by_name": "true"}
    try:
        return _declaring(wanted, files)
    except QueryError:  # a Hive option is a parameter, so it is left to `changed_value`
        return {}


def _retyped(source: DataType, target: DataType) -> DataType:
    return with_leaves(source, target, lambda _, theirs: theirs)


def _declaring(wanted: DataType, files: FileSet) -> dict[str, str]:
    options = {name: value for name, value in files.options.items() if name.startswith("hive_")}
    plain = FileSet(files.function, files.files, options, files.inspector)
    keys = {plain.names[field].lower(): plain.types[field] for field in plain.hive_fields}
    columns = (
        f"{literal(f.name)}: {{name: {literal(f.name)}, type: {literal(keys.get(f.name.lower(), f.type).name)}, "
        "default_value: NULL}"
        for f in wanted.fields
    )
    added = {"schema": f"MAP {{{', '.join(columns)}}}", "union_by_name": "false"}
    return added | ({"hive_partitioning": "true"} if keys else {})  # with a schema, DuckDB does not look for them


def _warn(files: FileSet, groups: Sequence[Alike], wanted: DataType) -> None:
    first, paths = groups[0].columns, [redacted(files.files[group.numbers[0]].path) for group in groups]
    for name, old, new in beside(first, wanted):
        if new != old:
            column = DataType.struct([(name, old)])
            odd = next(n for n, group in enumerate(groups) if widened(column, group.columns, joins=False) != column)
            log.warning("column %r is %s in %s, but is read as %s for %s", name, old, paths[0], new, paths[odd])
    if odd := next((n for n, group in enumerate(groups) if _names(group.columns) != _names(first)), 0):
        advice = "to have those of all files, set union_by_name=true"
        log.warning("%s has other columns than %s, whose are used; %s", paths[odd], paths[0], advice)


def _names(nested: DataType) -> object:
    return {field.name.lower(): _names(field.type) for field in nested.fields}


def missing_column(files: FileSet, groups: Sequence[Alike], field: str) -> str | None:
    """What to tell the user, if DuckDB would fail on a file that lacks this column."""
    if field not in files.names or field in files.path_fields or "schema" in files.options:
        return None
    name = files.names[field]
    for group in groups:
        if name.lower() not in (each.name.lower() for each in group.columns.fields):
            return redacted(
                f"cannot read {files.files[group.numbers[0]].path}: it lacks the column {identifier(name)} of "
                f"{files.files[0].path}; to join files by name, set union_by_name=true"
            )
    return None


def changed_value(files: FileSet, groups: Sequence[Alike], field: str) -> str | None:
    """What to tell the user, if reading this column would change a value. Only files of a doubtful type are read."""
    if field not in files.names or field in files.path_fields:
        return None
    column = _struct([(files.names[field], files.types[field])])
    for group in groups:
        ((name, target, source),) = beside(column, group.columns)
        if source is None or fits(source, target):
            continue
        doubtful, value = [files.files[n] for n in group.numbers], identifier(name)
        options = {**dict(type_options(files.options)), "hive_partitioning": "false", "filename": "'millpond path'"}
        table = reader_call(files.function, path_list(doubtful), options)
        query = f'SELECT "millpond path", left({value}::VARCHAR, 200) FROM {table}'
        for path, text in files.ask(f"{query} WHERE {_changes(value, source, target)} LIMIT 1", files=doubtful):
            return redacted(
                f"cannot read {path}: its column {name!r} is {source} and holds {text}, which would not be the same "
                f"as {target}, the type that it has for all files; read that file by itself, or set union_by_name=true "
                "to have DuckDB choose the type"
            )
    return None


def _changes(value: str, source: DataType, target: DataType) -> str:
    """Whether it comes back as another value. A float comes back by its shortest digits, as it would be printed."""
    if source.kind in ("BIGINT", "UBIGINT") and target.kind == "DOUBLE":  # in a form that lets statistics answer
        beyond = f"({value} > {_EXACT_IN_DOUBLE} OR {value} < -{_EXACT_IN_DOUBLE})"
        return f"{beyond} AND {value}::DOUBLE::HUGEINT <> {value}"
    printed = with_leaves(source, target, lambda own, theirs: VARCHAR if _is_rounded(own, theirs) else own)
    there = f"try_cast({value} AS {_retyped(source, target)})"
    return f"try_cast(try_cast({there} AS {printed}) AS {source}) IS DISTINCT FROM {value}"


def _is_rounded(source: DataType, target: DataType) -> bool:
    return target.kind in ("FLOAT", "DOUBLE") and source.kind == "DECIMAL"
