"""A statement's text with its file readers set for the files as they are.

Before: FROM 'sales/'. After: FROM read_csv('sales/**/*.csv', skip := 2, quote := '"', comment := '') AS sales.
Text that DuckDB reads rightly as it stands is not touched.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from millpond.errors import QueryError
from millpond.plan.duck.reads import READERS, Read, reads
from millpond.plan.duck.tokens import tokens
from millpond.sqltext import literal, literal_list
from millpond.storage import names
from millpond.storage.remote import is_url
from millpond.tasks import FileStamp, Parameters
from millpond.tasks.questions import Find, Found

if TYPE_CHECKING:
    from millpond.engine.state import State

# The endings by which DuckDB itself chooses a reader.
_KNOWN = re.compile(r"(?i)\.(parquet|(csv|tsv|json|jsonl|ndjson)(\.gz|\.zst)?)$")
_READS_NO_FILE = {"unnest", "json_each", "json_tree", "repeat", "repeat_row", "values"}
_URL_TEXT = re.compile(r"(?i)(?:(?<=')|(?<=\")|(?<=::))[a-z][a-z0-9+._-]+://(?:[^'\"]|'')*")


@dataclass
class Prepared:
    text: str
    #: The files that each call's patterns match.
    listings: dict[tuple[str, ...], tuple[FileStamp, ...]] = field(default_factory=dict)
    #: The Arrow files, by the name that they go by in the text.
    arrow: dict[str, tuple[FileStamp, ...]] = field(default_factory=dict)
    #: Whether the text will still be right when files have been added.
    is_lasting: bool = True


def prepare(state: "State", text: str, parameters: Parameters | None) -> Prepared:
    words, prepared = tokens(text), Prepared(text)
    if words and words[0].word in ("attach", "copy", "import"):
        state.note_urls(word.value for word in words if word.depth == 0 and word.text[0] == "'")
    is_macro = bool({"macro", "function"} & {word.word for word in words[:4]}) and words[0].word == "create"
    end = len(text)
    for read in reversed(list(reads(text, words))):
        if read.stop > end or read.function in _READS_NO_FILE:
            continue
        try:
            table = _Table(state, read, parameters, prepared).text()
        except QueryError:
            if is_macro or "allow_empty" in read.options or _is_in_catalog(state, read):
                continue
            raise
        if table is not None and not _is_in_catalog(state, read):
            prepared.text, end = prepared.text[: read.start] + table + prepared.text[read.stop :], read.start
    return prepared


def _is_in_catalog(state: "State", read: Read) -> bool:
    if read.function or not read.paths or not state.version:
        return False
    query = f"SELECT 1 FROM system.information_schema.tables WHERE lower(table_name) = lower({literal(read.paths[0])})"
    return bool(state.ask(query, catalog=True))


class _Table:
    def __init__(self, state: "State", read: Read, parameters: Parameters | None, prepared: Prepared) -> None:
        self._state, self._read, self._parameters, self._prepared = state, read, parameters, prepared

    def text(self) -> str | None:
        """None if it may stay as it is."""
        read, state = self._read, self._state
        if read.function and read.function not in READERS:
            state.note_urls(read.paths or self._given() or _URL_TEXT.findall(read.argument))
            return None
        paths = read.paths or self._given() or self._evaluated()
        found = self._find(paths) if paths else None
        if not paths or found is None or found.kind is None:
            return None
        # A parameter that the text no longer used would be an error.
        is_fixed = read.paths is None and self._parameters is not None
        is_same = found.patterns == paths
        self._prepared.listings[found.patterns] = found.files
        self._prepared.is_lasting &= not found.is_listed
        if found.kind == "arrow":
            self._prepared.arrow[paths[0]] = found.files  # it keeps its name, by which a view finds it again
            return None
        options = state.registry.settled(found, read.options, state)
        if is_same and not options and (read.function or _KNOWN.search(paths[0])):
            return None
        if is_fixed and not is_same:
            read = replace(read, argument=f"if(({read.argument}) IS NULL, NULL, {literal_list(found.patterns)})")
        return read.text(found.kind, None if is_fixed else found.patterns, options, _alias(paths[0]))

    def _find(self, paths: tuple[str, ...]) -> Found | None:
        read, name = self._read, paths[0]
        is_clearly_a_path = bool(read.function or names.kind_of(name) or is_url(name))
        if not is_clearly_a_path and read.argument[0] != "'":
            return None
        self._state.note_urls(paths)
        paths = tuple(map(self._state.pipes.readable, paths))
        try:
            return self._state.find(Find(paths, READERS.get(read.function or "")))
        except QueryError:
            if is_clearly_a_path or "/" in name:
                raise
            return None  # DuckDB will say that there is no such table

    def _given(self) -> tuple[str, ...] | None:
        """The paths in a parameter."""
        given, key = self._parameters, self._read.argument.removeprefix("$").strip()
        if given is None or self._read.argument[0] not in "$?":
            return None
        if isinstance(given, Mapping):
            return _texts(next((value for name, value in given.items() if name.lower() == key.lower()), None))
        before = sum(word.text == "?" for word in tokens(self._prepared.text[: self._read.start]))
        index = before if key == "?" else int(key) - 1 if key.isdigit() else len(given)
        return _texts(given[index]) if index < len(given) else None

    def _evaluated(self) -> tuple[str, ...] | None:
        self._state.note_urls(_URL_TEXT.findall(self._read.argument))
        self._state.note_urls(value for value in _values(self._parameters) if isinstance(value, str))
        try:
            paths = _texts(self._state.ask(f"SELECT {self._read.argument}", catalog=True)[0][0])
        except QueryError:  # it uses a parameter, or a macro's argument
            return None
        self._prepared.is_lasting = False
        return paths


def _values(parameters: Parameters | None) -> Sequence[object]:
    return list(parameters.values()) if isinstance(parameters, Mapping) else parameters or ()


def _texts(value: object) -> tuple[str, ...] | None:
    values = value if isinstance(value, list | tuple) else [value]
    return tuple(map(str, values)) if values and all(isinstance(item, str) for item in values) else None


def _alias(path: str) -> str:
    """As DuckDB's."""
    is_glob = not names.is_web(path) and "*" in path
    return path if is_glob and not is_url(path) else names.base_name(path.rstrip("/")).partition(".")[0]
