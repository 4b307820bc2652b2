"""A statement as DuckDB's tokens, for the statements whose syntax tree DuckDB does not export."""

import itertools
from collections.abc import Iterator, Sequence

import _duckdb

from millpond.records import dataclass

QUERY_STARTS = {"select", "from", "with", "values", "table", "pivot", "unpivot", "pivot_wider", "pivot_longer"}
DESCRIBES = {"describe", "desc", "show", "summarize"}


@dataclass(frozen=True)
class Token:
    start: int
    text: str
    #: How many brackets are open around it.
    depth: int
    #: Whether it stands where even a reserved word is a name, as in `t.order` or `1 AS from`.
    is_label: bool = False

    @property
    def stop(self) -> int:
        return self.start + len(self.text)

    @property
    def word(self) -> str:
        """In lower case. A quoted word keeps its quotes, so it never passes for a keyword."""
        return self.text.lower()

    @property
    def keyword(self) -> str:
        """As `word`, but empty where its place makes it a name."""
        return "" if self.is_label else self.word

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


def ends_with_semicolon(text: str) -> bool:
    """Outside any quotes or comment."""
    return [piece for _, piece in _pieces(text)][-1:] == [";"]


def closing(words: Sequence[Token], opening: int) -> int:
    """The place of the bracket that closes the one at `opening`."""
    return next((n for n in range(opening + 1, len(words)) if words[n].depth <= words[opening].depth), len(words) - 1)


def name_end(words: Sequence[Token], at: int) -> int:
    """The place after a name with dots that starts here."""
    while at + 1 < len(words) and words[at + 1].text == ".":
        at += 2
    return at + 1


def separated(words: Sequence[Token]) -> list[list[Token]]:
    """The items of a list with commas between them."""
    groups = itertools.groupby(words, lambda word: word.text == "," and word.depth == words[0].depth)
    return [list(group) for is_comma, group in groups if not is_comma]


def _tokens(text: str) -> Iterator[Token]:
    depth, before, may_define = 0, "", False
    for start, piece in _pieces(text):
        word = piece.lower()
        depth -= word in (")", "]", "}")
        # The first AS of these statements leads to a query or to another statement. Later ones lead to names.
        if before in ("", ";") and word in ("create", "prepare"):
            may_define = True
        is_alias = before == "as" and not (may_define and not depth)
        is_label = word.isidentifier() and (before == "." or is_alias)
        yield Token(start, piece, depth, is_label)
        may_define &= before != "as" or depth > 0
        before = "name" if is_label else word
        depth += word in ("(", "[", "{")


def _pieces(text: str) -> Iterator[tuple[int, str]]:
    data = text.encode()
    marks = [*_duckdb.tokenize(text), (len(data), None)]  # offsets count bytes
    position = len(data[: marks[0][0]].decode())
    for (start, kind), (stop, _) in itertools.pairwise(marks):
        piece = data[start:stop].decode()
        if kind != _duckdb.token_type.comment and (word := piece.rstrip()):
            yield position, word
        position += len(piece)
