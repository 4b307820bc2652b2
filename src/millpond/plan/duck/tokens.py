"""A statement as DuckDB's tokens, for the statements whose syntax tree DuckDB does not export."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import duckdb


@dataclass(frozen=True)
class Token:
    start: int
    text: str
    #: How many brackets are open around it.
    depth: int

    @property
    def stop(self) -> int:
        return self.start + len(self.text)

    @property
    def word(self) -> str:
        """In lower case. A quoted word keeps its quotes, so it never passes for a keyword."""
        return self.text.lower()

    @property
    def value(self) -> str:
        """A name or string without its quotes."""
        quote = self.text[0]
        return self.text[1:-1].replace(quote * 2, quote) if quote in "'\"" else self.text


def tokens(text: str) -> list[Token]:
    """Without comments and closing semicolons."""
    found = list(_tokens(text))
    while found and found[-1].text == ";":
        found.pop()
    return found


def _tokens(text: str) -> Iterator[Token]:
    data = text.encode()
    marks = [*duckdb.tokenize(text), (len(data), None)]  # offsets count bytes
    position, depth = len(data[: marks[0][0]].decode()), 0
    for (start, kind), (stop, _) in itertools.pairwise(marks):
        piece = data[start:stop].decode()
        if kind != duckdb.token_type.comment and (word := piece.rstrip()):
            depth -= word in (")", "]", "}")
            yield Token(position, word, depth)
            depth += word in ("(", "[", "{")
        position += len(piece)
