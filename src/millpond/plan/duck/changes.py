"""Taking apart a statement that changes rows. DuckDB has parsed it, but exports no tree for a MERGE.

Only the keywords between its expressions are read. A form that is not known here is left to DuckDB whole.
"""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace

from millpond.plan.duck.kinds import Change, Clause, Match, OnConflict, WholeWrite
from millpond.plan.duck.syntax import NotUnderstood
from millpond.plan.duck.tokens import QUERY_STARTS, Token, closing, name_end, separated, tokens

_Words = Sequence[Token]
_VERBS = ("update", "delete", "merge", "insert")
_AFTER_TARGET = ("set", "using", "where")


def read_change(whole: WholeWrite, words: _Words, *, takes_values: bool = False) -> Change:
    """An INSERT of a list of values is small, and is left to DuckDB unless it `takes_values`."""
    text = _with_numbers(whole.text, words)
    try:
        return _ChangeReader(text, takes_values).change(whole, words if text == whole.text else tokens(text))
    except (IndexError, ValueError, StopIteration):
        raise NotUnderstood(f"this form of {whole.label}") from None


def query_start(words: _Words, at: int) -> str | None:
    """The keyword with which a query begins here, perhaps in brackets. A column may be called `values`."""
    while words[at].text == "(":
        at += 1
    is_column = words[at].word == "values" and at + 1 < len(words) and words[at + 1].text in (",", ")")
    return words[at].word if words[at].keyword in QUERY_STARTS and not is_column else None


def _with_numbers(text: str, words: _Words) -> str:
    """With `$1` for the first `?` and so on, so that its parts can be moved and repeated."""
    parts, done, numbers = [], 0, itertools.count(1)
    for word in (word for word in words if word.text == "?"):
        parts += [text[done : word.start], "$" if text[word.stop : word.stop + 1].isdigit() else f"${next(numbers)} "]
        done = word.stop
    return "".join([*parts, text[done:]])


def _places(words: _Words, *keywords: str) -> Iterator[int]:
    """Where these stand outside all brackets and CASE expressions."""
    cases = 0
    for at, word in enumerate(words):
        if not word.depth:
            cases += (word.keyword == "case") - (word.keyword == "end")
            is_comparison = word.keyword == "from" and at and words[at - 1].keyword == "distinct"
            if word.keyword in keywords and not cases and not is_comparison:
                yield at


def _cut(words: _Words, keyword: str) -> tuple[_Words, _Words]:
    """What comes before the keyword, and after it."""
    at = next(_places(words, keyword), len(words))
    return words[:at], words[at + 1 :]


def _spelled(words: _Words) -> list[str]:
    return [word.word for word in words]


def _items(words: _Words) -> list[list[Token]]:
    """Of a list in brackets."""
    if words[0].text != "(" or closing(words, 0) != len(words) - 1:
        raise ValueError
    return separated(words[1:-1])


def _names(words: _Words) -> tuple[str, ...]:
    return tuple(name.value for (name,) in _items(words))


def _after_list(words: _Words) -> tuple[_Words, _Words]:
    """The list in brackets with which they start, if any, and the rest."""
    end = closing(words, 0) + 1 if words and words[0].text == "(" else 0
    return words[:end], words[end:]


def _after_order(words: _Words) -> tuple[bool, _Words]:
    """Whether they start with BY NAME, and what follows that or BY POSITION."""
    return (words[1].word == "name", words[2:]) if _spelled(words[:1]) == ["by"] else (False, words)


class _ChangeReader:
    def __init__(self, text: str, takes_values: bool) -> None:
        self._text, self._takes_values = text, takes_values

    def change(self, whole: WholeWrite, words: _Words) -> Change:
        start = next((at for at in _places(words, *_VERBS) if not at or words[at - 1].text == ")"), 0)
        verb, (body, returning) = words[start].word, _cut(words[start:], "returning")
        named = body[1:] if verb in ("update", "truncate") else _cut(body, "from" if verb == "delete" else "into")[1]
        if verb == "truncate" and named[0].word == "table":
            named = named[1:]
        table, alias, rest = self._target(named, needs_as=verb == "insert")
        change = Change(whole, self._text[: words[start].start] if start else "", table, alias, ())
        change = replace(change, returning=self._sql(returning) or None)
        if verb == "insert":
            return self._insert(change, body[2].word if body[1].word == "or" else "", rest)
        return self._merge(change, rest) if verb == "merge" else self._update_or_delete(change, verb, rest)

    def _sql(self, words: _Words) -> str:
        return self._text[words[0].start : words[-1].stop] if words else ""

    def _target(self, words: _Words, *, needs_as: bool) -> tuple[str, str | None, _Words]:
        end = name_end(words, 0)
        table, rest = self._sql(words[:end]), words[end:]
        if rest and rest[0].word == "as":
            return table, rest[1].text, rest[2:]
        if rest and not needs_as and rest[0].word not in _AFTER_TARGET:
            return table, rest[0].text, rest[1:]
        return table, None, rest

    def _update_or_delete(self, change: Change, verb: str, words: _Words) -> Change:
        words, condition = _cut(words, "where")
        words, source = _cut(words, "from" if verb == "update" else "using")
        if verb != "update" and words:
            raise ValueError
        clause = self._assignments(words) if verb == "update" else Clause("both", "delete")
        return replace(
            change, clauses=(clause,), source=self._sql(source) or None, condition=self._sql(condition) or None
        )

    def _assignments(self, words: _Words) -> Clause:
        if words[0].word != "set":
            raise ValueError
        pairs: list[tuple[str, _Words]] = []
        for item in separated(words[1:]):
            names, rest = _after_list(item)
            if not names and item[1].text == "=":
                pairs.append((item[0].value, item[2:]))
            elif names and rest[0].text == "=":
                pairs += zip(_names(names), _items(rest[1 + (rest[1].word == "row") :]), strict=True)
            else:
                raise ValueError
        return Clause("both", "update", None, tuple(n for n, _ in pairs), tuple(self._value(v) for _, v in pairs))

    def _value(self, words: _Words) -> str | None:
        return None if _spelled(words) == ["default"] else self._sql(words)

    def _merge(self, change: Change, words: _Words) -> Change:
        starts = list(_places(words, "when"))
        first, *_, last = _places(words[: starts[0]], "on", "using")
        if first:
            raise ValueError
        clauses = tuple(self._clause(words[a + 1 : b]) for a, b in itertools.pairwise([*starts, len(words)]))
        source, condition = self._sql(words[1:last]), self._sql(words[last : starts[0]])
        return replace(change, clauses=clauses, source=source, condition=condition)

    def _clause(self, words: _Words) -> Clause:
        head, action = _cut(words, "then")
        kind, condition = _cut(head, "and")
        match: Match = "both" if len(kind) == 1 else "target" if kind[-1].word == "source" else "source"
        return replace(self._action(action[0].word, action[1:]), match=match, condition=self._sql(condition) or None)

    def _action(self, verb: str, words: _Words) -> Clause:
        if verb in ("delete", "do"):
            return Clause("both", "delete" if verb == "delete" else "nothing")
        if verb == "error":
            return Clause("both", "error", values=(self._sql(words),) if words else ())
        by_name, words = _after_order(words)
        if _spelled(words) in ([], ["*"], ["set", "*"]):
            return Clause("both", "update" if verb == "update" else "insert", by_name=by_name)
        if verb == "update":
            return self._assignments(words)
        if _spelled(words) == ["default", "values"]:
            return Clause("both", "insert", columns=(), values=())
        names, words = _after_list(words)
        values = tuple(map(self._value, _items(words[1:])))
        return Clause("both", "insert", columns=_names(names) if names else None, values=values)

    def _insert(self, change: Change, shorthand: str, words: _Words) -> Change:
        by_name, words = _after_order(words)
        names, words = ((), words) if query_start(words, 0) else _after_list(words)
        if query_start(words, 0) in (None, None if self._takes_values else "values"):
            raise ValueError
        conflict = (
            OnConflict((), Clause("both", "update" if shorthand == "replace" else "nothing")) if shorthand else None
        )
        words, action = _cut(words, "do")
        if action:
            *_, at = _places(words, "on")
            words, key = words[:at], words[at + 2 :]
            assignments, condition = _cut(action[1:], "where")
            clause = self._assignments(assignments) if assignments else Clause("both", "nothing")
            conflict = OnConflict(_names(key) if key else (), replace(clause, condition=self._sql(condition) or None))
        insert = Clause("source", "insert", columns=_names(names) if names else None, by_name=by_name)
        return replace(change, clauses=(insert,), source=self._sql(words), conflict=conflict)
