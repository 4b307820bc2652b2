"""Sorting a script's statements into the few kinds that Millpond runs differently."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

from millpond.plan.duck import syntax
from millpond.plan.duck.tokens import Token, tokens
from millpond.sqltext import identifier

_QUERY_STARTS = {"select", "from", "with", "values", "table", "pivot", "unpivot", "pivot_wider", "pivot_longer"}
_DESCRIBES = {"describe", "desc", "show", "summarize"}


@dataclass(frozen=True)
class Select:
    query: str


@dataclass(frozen=True)
class Fill:
    """`CREATE TABLE ... AS` or `INSERT INTO ...`, and the query that follows it."""

    head: str
    query: str


@dataclass(frozen=True)
class Copy:
    query: str
    path: str
    options: str
    option_words: frozenset[str]
    partition_by: tuple[str, ...]


@dataclass(frozen=True)
class Other:
    text: str
    #: DuckDB's name for the kind of statement, and its words in lower case.
    kind: str
    words: Sequence[Token]


Statement = Select | Fill | Copy | Other


def read_script(script: str) -> list[tuple[Statement, set[str]]]:
    """Each statement, with the names of its parameters."""
    found = ((s, tokens(s.query)) for s in syntax.statements(script))
    return [(_read(s.query, s.type.name, words), s.named_parameters) for s, words in found if words]


def _read(text: str, kind: str, words: list[Token]) -> Statement:
    text, first = text[: words[-1].stop], words[0].word
    if first == "create" and "secret" not in (word.word for word in words[:5]):
        text = _without_temporary(text, words)
    if first in _DESCRIBES:
        return Select(f"FROM ({text}\n)")
    if any(word.word in ("nextval", "setval") for word in words) and first != "create":
        return Other(text, kind, words)  # it writes to the catalog
    if kind == "SELECT" or (kind == "MULTI" and first in {"(", *_QUERY_STARTS}):
        return Select(text.lstrip("\n "))
    special = _copy(text, words) if first == "copy" else _fill(text, words) if first in ("create", "insert") else None
    return special or Other(text, kind, words)


def _without_temporary(text: str, words: list[Token]) -> str:
    """A session's whole database is temporary, and DuckDB's temporary objects would die with one executor."""
    for word in words[1:5]:
        if word.word in ("temp", "temporary", "local"):
            text = text[: word.start] + " " * len(word.text) + text[word.stop :]
        elif word.word not in ("or", "replace"):
            break
    return text


def _fill(text: str, words: list[Token]) -> Fill | None:
    outer = [word.word for word in words if word.depth == 0]
    if {"returning", "conflict", "default"} & set(outer) or outer[-1] == "data":
        return None
    if words[0].word == "create":
        kind = next((word for word in outer[1:] if word not in ("or", "replace", "local", "temp", "temporary")), "")
        start = next((n + 1 for n, word in enumerate(words) if word.depth == 0 and word.word == "as"), None)
        start = start if kind == "table" else None
    else:
        start = next((n for n in range(3, len(words)) if words[n].depth == 0 and _starts_query(words[n:])), None)
    # A list of values is small, and DuckDB types it by the table's columns.
    if start is None or not _starts_query(words[start:]) or words[start].word == "values":
        return None
    if any(word.word == "nextval" for word in words[start:]):
        return None
    return Fill(text[: words[start].start], text[words[start].start :])


def _starts_query(words: Sequence[Token]) -> bool:
    return next((word.word for word in words if word.text != "("), "") in _QUERY_STARTS


def _copy(text: str, words: list[Token]) -> Copy | None:
    at = next((n for n, word in enumerate(words) if word.depth == 0 and word.word in ("to", "from")), 0)
    if words[at].word != "to" or words[at + 1].text[0] not in "'\"":
        return None
    source, target, options = words[1:at], words[at + 1], words[at + 2 :]
    if source[0].text == "(":
        query = text[source[0].stop : source[-1].start]
        query = f"FROM ({query}\n)" if source[1].word in _DESCRIBES else query
    else:
        opening = next((word for word in source if word.text == "("), None)
        columns = text[opening.stop : source[-1].start] if opening else "*"
        table = [word.value for word in source if word.depth == 0 and word.text not in "()."]
        query = f"SELECT {columns}\nFROM {'.'.join(map(identifier, table))}"
    # A flag is set unless `false` or `0` follows it.
    flags = {word.word for word, after in itertools.pairwise([*options, target]) if after.word not in ("false", "0")}
    return Copy(query, target.value, text[target.stop :], frozenset(flags), _partition_columns(options))


def _partition_columns(options: Sequence[Token]) -> tuple[str, ...]:
    after = list(itertools.dropwhile(lambda word: word.word != "partition_by", options))[1:]
    if after and after[0].text in ("(", "["):
        inside = itertools.takewhile(lambda word: word.depth > after[0].depth, after[1:])
        return tuple(word.value for word in inside if word.text != ",")
    return tuple(word.value for word in after[:1])
