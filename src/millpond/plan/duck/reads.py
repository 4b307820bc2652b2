"""The places where a statement reads files, found among its tokens, so that the rest of its text stays as it is."""

import itertools
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import field, replace

from millpond.plan.duck.tokens import DESCRIBES, QUERY_STARTS, Token, closing, name_end, separated
from millpond.records import dataclass
from millpond.sqltext import identifier, literal, literal_list

#: The kind of file that each of DuckDB's readers takes.
READERS = {
    **dict.fromkeys(("read_parquet", "parquet_scan"), "parquet"),
    **dict.fromkeys(("read_csv", "read_csv_auto"), "csv"),
    **dict.fromkeys(("read_json", "read_json_auto", "read_ndjson", "read_ndjson_auto"), "json"),
}
# The text of a view has the first of these in quotes.
_BUILT_IN = {"system", "main"}
_PIVOTS = {"pivot", "unpivot", "pivot_wider", "pivot_longer"}
_BARE_ENDINGS = {".csv", ".tsv", ".parquet", ".json", ".jsonl"}
_OWN_FROM = {"extract", "trim", "substring", "overlay"}
_AFTER_FROM = {
    *("select", "where", "group", "having", "window", "qualify", "order", "limit", "offset", "fetch"),
    *("union", "except", "intersect", "returning", "do"),
}
# What may follow a table and is no alias.
_AFTER_TABLE = {
    *("join", "inner", "left", "right", "full", "cross", "natural", "semi", "anti", "asof", "positional"),
    *("on", "using", "tablesample", "with", "to", "at", "for", "when", ",", ")", *_PIVOTS, *_AFTER_FROM),
}


@dataclass(frozen=True)
class Read:
    """A table given by a quoted name, or by a call."""

    start: int
    stop: int
    #: None for a name.
    function: str | None
    #: The name or the first argument: as SQL, and as paths unless it must be evaluated.
    argument: str
    paths: tuple[str, ...] | None
    options: Mapping[str, str] = field(default_factory=dict)
    has_alias: bool = False
    #: Whether a call can stand there only after a FROM, as in `DESCRIBE 't.csv'`.
    lacks_from: bool = False
    #: Whether it is a name of three parts or more, which may be in an Iceberg catalog, and is never a path.
    is_qualified: bool = False

    def text(self, kind: str, patterns: Sequence[str] | None, options: Mapping[str, str], alias: str) -> str:
        """As a call with further options, and with other paths unless those are None."""
        paths = self.argument if patterns is None else literal_list(patterns) if patterns[1:] else literal(patterns[0])
        named = "".join(f", {identifier(name)} := {value}" for name, value in {**self.options, **options}.items())
        return self.aliased(f"{self.function or f'system.main.read_{kind}'}({paths}{named})", alias)

    def aliased(self, table: str, alias: str) -> str:
        keeps_name = not self.function and not self.has_alias and alias
        return "FROM " * self.lacks_from + table + (f" AS {identifier(alias)}" if keeps_name else "")


def reads(text: str, words: Sequence[Token]) -> Iterator[Read]:
    defined = {word.value.lower() for n, word in enumerate(words) if _names_common_table(words, n)}
    unused = list(_unused_common_tables(words))
    for at in (at for at in _table_starts(words) if not any(at in span for span in unused)):
        word, following = words[at], [after.word for after in words[at + 1 : at + 4]]
        if following[:1] == ["("] and word.text[0] != "'":
            end = closing(words, at + 1)
            if call := _call(text, word, words[at + 2 : end], words[end].stop):
                yield call
        elif word.text[0] in "'\"" and following[:1] not in (["."], [":"]) and word.value.lower() not in defined:
            yield _named(words, at, at, word.value)
        elif "".join(following[:2]) in _BARE_ENDINGS and following[2:] not in (["."], ["("]):
            yield _named(words, at, at + 2, f"{word.value}.{words[at + 2].text}")
        elif (last := name_end(words, at) - 1) >= at + 4 and [w.text for w in words[last + 1 : last + 2]] != ["("]:
            name = ".".join(part.value for part in words[at : last + 1 : 2])
            yield replace(_named(words, at, last, name), is_qualified=True)


def _named(words: Sequence[Token], first: int, last: int, name: str) -> Read:
    has_alias = words[first - 1].text == ":" or (last + 1 < len(words) and words[last + 1].word not in _AFTER_TABLE)
    quoted = words[first].text if first == last else identifier(name)
    return Read(
        words[first].start, words[last].stop, None, quoted, (name,), {}, has_alias, _describes(words, first - 1)
    )


def _describes(words: Sequence[Token], at: int) -> bool:
    return words[at].word in DESCRIBES and (at == 0 or words[at - 1].text == "(")


def table_names(words: Sequence[Token]) -> set[str]:
    """In lower case, the names without a schema that stand where a table does."""
    alone = (at for at in _table_starts(words) if at + 1 == len(words) or words[at + 1].text not in ".(:")
    return {words[at].value.lower() for at in alone}


def _table_starts(words: Sequence[Token]) -> Iterator[int]:
    in_from: set[int] = set()
    callers: dict[int, str] = {}
    verb, expects_table = words[0].word if words else "", False
    for at, (word, after) in enumerate(itertools.pairwise(words)):
        name, depth = word.keyword, word.depth
        before = words[at - 1].keyword if at else ""
        if verb == "with" and before == ")" and not depth and name in ("delete", "merge"):
            verb = name
        is_from = name == "from" and before != "distinct" and callers.get(depth) not in _OWN_FROM
        is_source = name == "using" and not depth and verb in ("delete", "merge") and after.word not in ("(", "sample")
        if name in ("(", "[", "{"):
            callers[depth + 1] = before
            in_from.discard(depth + 1)
        elif (is_from and (depth or verb != "copy")) or (is_source and verb == "delete"):
            in_from.add(depth)
        elif name in _AFTER_FROM:
            in_from.discard(depth)
        is_bracketed_join = name == "(" and expects_table and after.word not in (*QUERY_STARTS, *DESCRIBES)
        if is_bracketed_join:
            in_from.add(depth + 1)
        is_next = depth in in_from and (is_from or name in ("join", ",", "lateral", ":"))
        expects_table = is_next or is_source or is_bracketed_join
        if (expects_table or name in _PIVOTS or _describes(words, at)) and after.text != "(":
            start = at + 1
            while start + 2 < len(words) and words[start].value.lower() in _BUILT_IN and words[start + 1].text == ".":
                start += 2
            yield start


def _unused_common_tables(words: Sequence[Token]) -> Iterator[range]:
    """DuckDB never binds these, so their files need not exist."""
    mentions = Counter(word.value.lower() for word in words)
    for at in range(1, len(words) - 2):
        is_definition = words[at + 1].keyword == "as" and words[at + 2].text == "("
        if is_definition and words[at - 1].keyword in ("with", ",") and mentions[words[at].value.lower()] == 1:
            yield range(at, closing(words, at + 2))


def _names_common_table(words: Sequence[Token], at: int) -> bool:
    if words[at].text[0] not in "'\"" or at + 2 >= len(words):
        return False
    return words[at + 1].word == "as" and words[at + 2].word in ("(", "materialized", "not")


def _call(text: str, name: Token, inside: Sequence[Token], stop: int) -> Read | None:
    if not (arguments := separated(inside)):
        return None
    first, *others = arguments
    function, options = name.value.lower(), {}
    for written in others:
        # A view's text has its options in parentheses.
        argument = written[1:-1] if (written[0].text, written[-1].text) == ("(", ")") else written
        if len(argument) < 3 or argument[1].text not in ("=", ":=", "=>"):
            return Read(name.start, stop, f"{function}()", text[first[0].start : inside[-1].stop], None)
        options[argument[0].value.lower()] = text[argument[2].start : argument[-1].stop]
    return Read(name.start, stop, function, text[first[0].start : first[-1].stop], _strings(first), options)


def _strings(words: Sequence[Token]) -> tuple[str, ...] | None:
    """Of one string, or of a list of them."""
    is_list = words[0].text == "[" and words[-1].text == "]" and all(word.text == "," for word in words[2:-1:2])
    items = words[1:-1:2] if is_list else words if len(words) == 1 else []
    return tuple(item.value for item in items) if items and all(item.text[0] == "'" for item in items) else None
