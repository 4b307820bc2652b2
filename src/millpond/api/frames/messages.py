"""DuckDB's errors without the names that frames have in generated SQL."""

import contextlib
import re
from collections.abc import Callable, Iterable, Iterator, Mapping

from millpond.engine.frames.relations import Relation, Step
from millpond.errors import QueryError

# A line of the query, with carets under what is wrong.
# DuckDB cuts a long line anywhere, also inside a frame's name, which could then not be recognised.
_CUT_NAME = re.compile(r"(?m)\bframe_\d*(?:_|_m|_mp)?\.\.\.$")
_QUOTED = re.compile(r"(?m)^((?:LINE |\S+:)\d+: .*)\n( *)(\^+)$")
_GENERATED = re.compile(r"\n+LINE \d+: .*\bmp_\d+.*\n *\^+")


@contextlib.contextmanager
def _reworded(change: Callable[[str], str]) -> Iterator[None]:
    try:
        yield
    except QueryError as error:
        if (message := change(str(error))) != str(error):
            error.args = (message,)
        raise


def renaming(shown: Callable[[], Mapping[str, str]]) -> contextlib.AbstractContextManager[None]:
    """`shown` is called only if the block fails, and gives what an error is to say for each name."""
    return _reworded(lambda message: _renamed(message, shown()))


def without_generated_sql() -> contextlib.AbstractContextManager[None]:
    """A piece's query is nothing that the user has written."""
    return _reworded(lambda message: _GENERATED.sub("", message))


def with_lines_of(frame: Relation) -> contextlib.AbstractContextManager[None]:
    """A query has all of a frame's steps, and DuckDB counts its lines from the first."""
    return _relabelled(lambda: (pair for step in frame.walk() if isinstance(step, Step) for pair in _lines(step)))


def with_lines_in(text: str) -> contextlib.AbstractContextManager[None]:
    return _relabelled(lambda: _numbered(text))


def _lines(step: Step) -> Iterable[tuple[str, str]]:
    made_by = step.made_by
    return _numbered(made_by.text) if made_by.is_sql else [(made_by.place, step.sql)] * bool(made_by.place)


def _numbered(text: str) -> Iterable[tuple[str, str]]:
    return ((f"LINE {number}", line) for number, line in enumerate(text.split("\n"), 1))


def _relabelled(labelled: Callable[[], Iterable[tuple[str, str]]]) -> contextlib.AbstractContextManager[None]:
    """A quoted line gets the label of the one text that has it."""

    def renumbered(quoted: re.Match[str]) -> str:
        label, _, excerpt = quoted[1].partition(": ")
        wanted = excerpt.removeprefix("...").removesuffix("...").strip()
        if len(found := {own for own, text in labelled() if wanted in text}) != 1:
            return quoted[0]
        (own,) = found
        return f"{own}: {excerpt}\n{' ' * (len(quoted[2]) + len(own) - len(label))}{quoted[3]}"

    return _reworded(lambda message: _QUOTED.sub(renumbered, message))


def with_names(text: str, shown: Mapping[str, str]) -> str:
    return re.sub(r"\w+", lambda word: shown.get(word[0], word[0]), text)


def _renamed(message: str, shown: Mapping[str, str]) -> str:
    def rename(text: str) -> str:
        return with_names(text, shown)

    def carets_moved(quoted: re.Match[str]) -> str:
        line = quoted[1]
        start, stop = (
            place + len(rename(line[:place])) - len(line[:place])
            for place in (len(quoted[2]), len(quoted[2] + quoted[3]))
        )
        return f"{line}\n{' ' * start}{'^' * (stop - start)}"

    return rename(_QUOTED.sub(carets_moved, _CUT_NAME.sub("...", message)))
