"""Keeping the user's macros from capturing the calls that a frame's verbs generate.

A verb's SQL is bound in the user's session, and can hold text that the user wrote, which must see the macros. That text
is marked by comments. Where a macro has the name of a built-in function or operator, every call outside the marks is
given the built-in's full name. A built-in macro is no safe call even so, since its body is bound where it is used.
"""

import os
import re
from collections.abc import Set

import _duckdb

from millpond.engine.frames.relations import Shadowed, Step
from millpond.plan.duck.query_text import with_built_in_calls
from millpond.records import dataclass

_OPEN, _CLOSE = "/*<*/", "/*>*/"
_STAND_IN = f"user_{os.urandom(8).hex()}_"
_STOOD_IN = re.compile(rf"{_STAND_IN}(\d+)(?:_name|\(\))")


@dataclass(frozen=True, eq=False, kw_only=True)
class Generated(Step):
    """A step whose SQL Millpond wrote. A frame is lazy, so what counts is the macros at the time of its query."""

    def text(self, shadowed: Shadowed) -> str:
        return with_built_ins(self.sql, shadowed())

    def recipe(self) -> object:
        return Step(sql=with_built_ins(self.sql, set()), inputs=self.inputs, name=self.name).recipe()


def as_written(text: str) -> str:
    """Marks the user's own text: an operand, a call that OVER may follow, or the name in a call."""
    return f"{_OPEN}{text}{_CLOSE}"


def with_built_ins(query: str, names: Set[str]) -> str:
    """The query without its marks, and with full names in the generated calls of these functions."""
    pieces = _pieces(query)
    plain, written = "".join(pieces), pieces[1::2]
    if not names:
        return plain
    # Each piece of the user's is stood in for by a call, or by the name of one.
    pieces[1::2] = [
        f"{_STAND_IN}{number}{'_name' if after.startswith('(') else '()'}" for number, after in enumerate(pieces[2::2])
    ]
    qualified = with_built_in_calls("".join(pieces), names)
    return _STOOD_IN.sub(lambda found: written[int(found[1])], qualified) if qualified else plain


def _pieces(query: str) -> list[str]:
    """Generated text and the user's by turns, starting and ending with the first."""
    if _OPEN not in query:
        return [query]
    data, signs = query.encode(), (_OPEN.encode(), _CLOSE.encode())  # DuckDB's offsets count bytes
    marks = [place for place, _ in _duckdb.tokenize(query) if data.startswith(signs, place)]
    starts = [0, *(place + len(_OPEN) for place in marks)]
    return [data[start:stop].decode() for start, stop in zip(starts, [*marks, len(data)], strict=True)]
