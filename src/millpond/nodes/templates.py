"""SQL with placeholders, as SQL nodes and `partial_sql` take it: `{0}` and on for inputs, and names for values.

An input is filled in only outside strings and comments, and a known name anywhere. The braces of structs stay. A query
with `{{` outside strings was written for `str.format`, and all its doubled braces become single.
"""

import re
from collections.abc import Iterable, Iterator, Mapping

import duckdb

from millpond.errors import QueryError


def placeholders(query: str, named: Iterable[str] = ()) -> set[str]:
    return {name for _, name in _marks(query, named) if name}


def filled(query: str, values: Mapping[str, object]) -> str:
    """In one pass, so that neither a value nor an undoubled brace is taken for a placeholder."""
    parts, done = [], 0
    for mark, name in _marks(query, values):
        if name and name not in values:
            raise QueryError(f"the query has {{{name}}}, but the placeholders are {', '.join(values)}")
        parts += [query[done : mark.start()], str(values[name]) if name else mark[0][0]]
        done = mark.end()
    return "".join(parts) + query[done:]


def _marks(query: str, named: Iterable[str]) -> Iterator[tuple[re.Match[str], str | None]]:
    """Each placeholder with its name, and each doubled brace with None."""
    openings, anywhere = _openings(query), {name for name in named if not name.isdecimal()}
    doubled = r"\{\{|\}\}|" if any(place + 1 in openings for place in openings) else ""
    names = "|".join([r"\w+", r"\s*\d+\s*", *map(re.escape, anywhere)])
    # Outside strings, `{{0}}` can mean nothing but an input.
    query = re.sub(r"\{\{(\d+)\}\}", lambda m: f"{{ {m[1]} }}" if m.start() in openings else m[0], query)
    for mark in re.finditer(rf"{doubled}\{{({names})\}}", query):
        if mark[1] is None or mark[1] in anywhere:
            yield mark, mark[1]
        elif mark.start() in openings:
            yield mark, mark[1].strip()


def _openings(query: str) -> set[int]:
    """Where `{` stands outside strings, quoted names and comments."""
    data = query.encode()  # DuckDB's offsets count bytes
    return {len(data[:start].decode()) for start, _ in duckdb.tokenize(query) if data.startswith(b"{", start)}
