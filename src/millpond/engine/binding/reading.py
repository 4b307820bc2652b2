"""A statement's text with its file readers set for the files as they are.

Before: FROM 'sales/'. After: FROM read_csv('sales/**/*.csv', skip := 2, quote := '"', comment := '') AS sales.
Text that DuckDB reads rightly as it stands is not touched.
"""

import contextlib
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import field, replace

from millpond.engine.session.inspector import SnapshotInspector
from millpond.engine.session.tables import MARK
from millpond.errors import QueryError
from millpond.plan.duck.reads import READERS, Read, reads
from millpond.plan.duck.tokens import tokens
from millpond.plan.sources.csv.file import CsvFile
from millpond.plan.sources.csv.hints import why_text
from millpond.plan.sources.csv.tidying import tidying_options
from millpond.plan.sources.json.guard import SNIFF_ALL, is_late_json
from millpond.records import dataclass
from millpond.sqltext import identifier, literal, literal_list
from millpond.storage.paths import names, table_formats
from millpond.storage.stores.remote import is_url, redacted
from millpond.tasks import FileStamp, Parameters
from millpond.tasks.questions import Find, Found

# The endings by which DuckDB itself chooses a reader.
_KNOWN = re.compile(r"(?i)\.(parquet|(csv|tsv|json|jsonl|ndjson)(\.gz|\.zst)?)$")
_READS_NO_FILE = {"unnest", "json_each", "json_tree", "repeat", "repeat_row", "values"}
_MOST_NOTES = 3
_URL_TEXT = re.compile(r"(?i)(?:(?<=')|(?<=\")|(?<=::))[a-z][a-z0-9+._-]+://(?:[^'\"]|'')*")


@dataclass
class ConfiguredText:
    text: str
    #: The files that each call's patterns match.
    listings: dict[tuple[str, ...], tuple[FileStamp, ...]] = field(default_factory=dict)
    #: The Arrow files, by the name that they go by in the text.
    arrow: dict[str, tuple[FileStamp, ...]] = field(default_factory=dict)
    #: Whether the text will still be right when files have been added.
    is_lasting: bool = True
    #: The errors of earlier runs, which the readers are to get past.
    faults: Sequence[str] = ()


def with_causes(inspector: SnapshotInspector, text: str, error: QueryError, steps: Iterable[str] = ()) -> QueryError:
    """DuckDB's complaint about a value of text, with why the CSV columns that the query names are text.

    `steps` are the queries that the text builds on.
    """
    if not re.match(r"Binder Error: .*VARCHAR", str(error)):
        return error
    notes: list[str] = []
    for read in (read for sql in (text, *steps) for read in reads(sql, tokens(sql))):
        kind = READERS.get(read.function or "") or names.kind_of(read.paths[0] if read.paths else "")
        with contextlib.suppress(QueryError):
            if kind == "csv" and read.paths:
                file = CsvFile(inspector.find(Find(read.paths, kind)).files[0], read.options, inspector)
                causes = why_text(file, dialect, text) if (dialect := file.sniff()) else ()
                notes += (f"Note: in {redacted(file.stamp.path)}, {cause}." for cause in causes)
    return QueryError("\n".join([str(error), *list(dict.fromkeys(notes))[:_MOST_NOTES]])) if notes else error


def configure_readers(
    inspector: SnapshotInspector,
    text: str,
    parameters: Parameters | None,
    faults: Sequence[str] = (),
    *,
    may_lack_files: bool = False,
) -> ConfiguredText:
    """A macro may lack its files, since it is not bound before it is used."""
    words, configured = tokens(text), ConfiguredText(text, faults=faults)
    end = len(text)
    for read in reversed(list(reads(text, words))):
        if read.stop > end or read.function in _READS_NO_FILE:
            continue
        try:
            table = _FileTable(inspector, read, parameters, configured).text()
        except QueryError as error:
            may_be_missing = (may_lack_files or "allow_empty" in read.options) and not table_formats.is_refusal(error)
            if may_be_missing or _is_in_catalog(inspector, read, text):
                continue
            raise
        if table is not None and not _is_in_catalog(inspector, read, text):
            configured.text, end = configured.text[: read.start] + table + configured.text[read.stop :], read.start
    return configured


def _is_in_catalog(inspector: SnapshotInspector, read: Read, text: str) -> bool:
    """Whether it names a table or a macro of the user's, and so reads no file."""
    if read.function:
        return not text[: read.start].endswith(".") and read.function in inspector.shadowed
    if not read.paths or not inspector.snapshot.version:
        return False
    name = f"system.main.lower(table_name) = system.main.lower({literal(read.paths[0])})"
    query = f"SELECT 1 FROM system.information_schema.tables WHERE {name}"
    return bool(inspector.ask(query, catalog=True))


class _FileTable:
    def __init__(
        self, inspector: SnapshotInspector, read: Read, parameters: Parameters | None, configured: ConfiguredText
    ) -> None:
        self._inspector, self._read, self._parameters, self._configured = inspector, read, parameters, configured

    def text(self) -> str | None:
        """None if it may stay as it is."""
        read, inspector = self._read, self._inspector
        if read.function and read.function not in READERS:
            inspector.engine.urls.note(read.paths or self._given() or _URL_TEXT.findall(read.argument))
            return None
        paths = read.paths or self._given() or self._evaluated()
        found = self._find(paths) if paths else None
        if not paths or found is None or found.kind is None:
            return None
        if found.kind in ("delta", "iceberg"):
            return read.aliased(identifier(MARK + paths[0]), table_alias(paths[0]))
        # A parameter that the text no longer used would be an error.
        is_fixed = read.paths is None and self._parameters is not None
        is_same = found.patterns == paths
        self._configured.listings[found.patterns] = found.files
        self._configured.is_lasting &= not found.is_listed
        if found.kind == "arrow":
            self._configured.arrow[paths[0]] = found.files  # it keeps its name, by which a view finds it again
            return None
        options = inspector.registry.settled(found, read.options, inspector)
        for fault in self._configured.faults:
            options = {**options, **self._past(fault, found, {**read.options, **options})}
        if is_same and not options and (read.function or _KNOWN.search(paths[0])):
            return None
        if is_fixed and not is_same:
            read = replace(read, argument=f"if(({read.argument}) IS NULL, NULL, {literal_list(found.patterns)})")
        return read.text(found.kind, None if is_fixed else found.patterns, options, _alias(paths[0]))

    def _past(self, fault: str, found: Found, options: Mapping[str, str]) -> Mapping[str, str]:
        """Further options, if the error of an earlier run came from these files."""
        files = [file for file in found.files if file.size]
        if found.kind == "csv":
            return tidying_options(files, options, fault, self._inspector)
        is_named = found.kind == "json" and any(redacted(file.path) in fault for file in found.files)
        return SNIFF_ALL if is_named and is_late_json(fault) else {}

    def _find(self, paths: tuple[str, ...]) -> Found | None:
        read, name = self._read, paths[0]
        if not read.function and name.startswith(MARK):
            return None
        if not read.function and not names.kind_of(name) and is_catalog_name(self._inspector, name):
            return Found("iceberg", paths, ())
        is_clearly_a_path = bool(read.function or names.kind_of(name) or is_url(name))
        if read.is_qualified or (not is_clearly_a_path and read.argument[0] != "'"):
            return None
        self._inspector.engine.urls.note(paths)
        paths = tuple(map(self._inspector.engine.pipes.readable, paths))
        try:
            return self._inspector.find(Find(paths, READERS.get(read.function or "")))
        except QueryError as error:
            if is_clearly_a_path or "/" in name or table_formats.is_refusal(error):
                raise
            return None  # DuckDB will say that there is no such table

    def _given(self) -> tuple[str, ...] | None:
        """The paths in a parameter."""
        given, key = self._parameters, self._read.argument.removeprefix("$").strip()
        if given is None or self._read.argument[0] not in "$?":
            return None
        if isinstance(given, Mapping):
            return _texts(next((value for name, value in given.items() if name.lower() == key.lower()), None))
        before = sum(word.text == "?" for word in tokens(self._configured.text[: self._read.start]))
        index = before if key == "?" else int(key) - 1 if key.isdigit() else len(given)
        return _texts(given[index]) if index < len(given) else None

    def _evaluated(self) -> tuple[str, ...] | None:
        self._inspector.engine.urls.note(_URL_TEXT.findall(self._read.argument))
        self._inspector.engine.urls.note(value for value in _values(self._parameters) if isinstance(value, str))
        try:
            paths = _texts(self._inspector.ask(f"SELECT {self._read.argument}", catalog=True)[0][0])
        except QueryError:  # it uses a parameter, or a macro's argument
            return None
        self._configured.is_lasting = False
        return paths


def is_catalog_name(inspector: SnapshotInspector, name: str) -> bool:
    """Whether it names a table in one of pyiceberg's catalogs. A database of the session's comes first."""
    own = {"memory", "temp", "system", *(database.name.lower() for database in inspector.environment.databases)}
    if "." not in name or "/" in name or name.partition(".")[0].lower() in own:
        return False
    from millpond.storage.tables.catalog_names import address_of

    return address_of(name) is not None


def table_alias(name: str) -> str:
    return _alias(name) if "/" in name else name.rpartition(".")[2]


def _values(parameters: Parameters | None) -> Sequence[object]:
    return list(parameters.values()) if isinstance(parameters, Mapping) else parameters or ()


def _texts(value: object) -> tuple[str, ...] | None:
    values = value if isinstance(value, list | tuple) else [value]
    return tuple(map(str, values)) if values and all(isinstance(item, str) for item in values) else None


def _alias(path: str) -> str:
    """As DuckDB's."""
    is_glob = not names.is_web(path) and "*" in path
    return path if is_glob and not is_url(path) else names.base_name(path.rstrip("/")).partition(".")[0]
