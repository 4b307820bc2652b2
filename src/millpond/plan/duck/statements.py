"""Giving each statement of a script its type, from `kinds.py`.

Only this and `changes.py` look at a statement's words. They go by DuckDB's type for the statement and by the position
of each token, so that a name, a string or a comment never passes for a keyword.
"""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import TypeVar

import _duckdb

from millpond.errors import QueryError
from millpond.plan.duck import syntax
from millpond.plan.duck.changes import query_start, read_change
from millpond.plan.duck.kinds import (
    TEMPORARY_SCHEMA,
    Attachment,
    Change,
    Copy,
    Deallocate,
    Definition,
    Execute,
    Extension,
    Fill,
    Prepare,
    Secret,
    Select,
    Setting,
    Statement,
    Transaction,
    Variable,
    WholeWrite,
)
from millpond.plan.duck.mentions import SEQUENCE_CALLS
from millpond.plan.duck.tokens import DESCRIBES, QUERY_STARTS, Token, closing, name_end, separated, tokens
from millpond.sqltext import identifier

_Words = Sequence[Token]
_Whole = TypeVar("_Whole", Definition, WholeWrite)
_MODIFIERS = {"or", "replace", "temp", "temporary", "persistent", "unique", "recursive", "secure"}
_CHANGES = {"insert", "update", "delete", "truncate", "merge", "copy"}
_BEFORE_TABLE = {"INSERT": "into", "MERGE": "into", "UPDATE": "update", "DELETE": "from", "COPY": "copy"}
_SWITCHES = ("enable_", "disable_", "verify_", "add_parquet_key")
# Unlike a pragma, what is called may be a macro with any name.
_SWITCHING_CALLS = {"enable_logging", "disable_logging", "enable_profiling", "disable_profiling"}
_FALSE, _TRUE = {"false", "0", "f", "no", "n"}, {"true", "1", "t", "yes", "y"}
_COPY_FLAGS = {"overwrite", "overwrite_or_ignore", "append", "per_thread_output", "return_files", "return_stats"}


def read_script(script: str) -> list[tuple[Statement, set[str]]]:
    """Each statement, with the names of its parameters."""
    found = ((s, tokens(s.query)) for s in syntax.statements(script))
    return [
        (_read(s.query[: words[-1].stop], _kind(s, words), words), s.named_parameters) for s, words in found if words
    ]


def parameter_names(statement: str) -> set[str]:
    return read_script(statement)[0][1]


def single_query(script: str) -> Select | None:
    """None unless the script is one statement, and that a query."""
    match read_script(script):
        case [(Select() as query, _)]:
            return query
    return None


def _kind(statement: _duckdb.Statement, words: _Words) -> str:
    """DuckDB's type for the statement; or, where it expands one into several, for the one that was written."""
    try:
        kind: str = statement.type.name
    except ValueError:  # its Python package has no name for the type
        raise QueryError(f"Millpond cannot run {words[0].text.upper()} statements of this kind") from None
    if kind != "MULTI":
        return kind
    if words[0].word == "with":
        after = (words[n + 1].word for n, word in enumerate(words[:-1]) if word.text == ")" and word.depth == 0)
        verb = next((word for word in after if word in _CHANGES or word in QUERY_STARTS), "select")
    else:
        verb = words[0].word
    return "SELECT" if verb in ("(", *QUERY_STARTS, *DESCRIBES) else verb.upper()


def _read(text: str, kind: str, words: _Words) -> Statement:
    first, second = (*(word.word for word in words[:2]), "")[:2]
    match kind:
        case "SELECT" if first in DESCRIBES:
            return Select(f"FROM ({text}\n)")
        case "SELECT":
            return Select(text).whole if _changes(text, words) else Select(text.lstrip("\n "))
        case "SET":
            return _setting(text, words)
        case "PRAGMA" if first == "pragma" and words[1].value.lower().startswith(_SWITCHES):
            return Setting(text, words[1].value.lower())
        case "CALL" if first == "call" and words[1].value.lower() in _SWITCHING_CALLS:
            return Setting(text, words[1].value.lower())
        case "LOAD":
            return Extension(text, loads=first == "load")
        case "ATTACH" | "DETACH":
            return Attachment(text, kind == "DETACH", _attach_options(text, words))
        case "ALTER" if (first, second) == ("alter", "database"):
            return Attachment(text)
        case "TRANSACTION" if first in ("begin", "start"):
            return Transaction("begin", is_read_only=words[-1].word == "only")
        case "TRANSACTION":
            return Transaction("rollback" if first in ("rollback", "abort") else "commit")
        case "PREPARE":
            return Prepare(text, words[1].value, _collates(words))
        case "DROP" if first == "deallocate":
            return Deallocate(words[-1].value)
        case "CREATE" | "DROP" | "ALTER":
            return _definition(text, words)
        case "EXECUTE" | "EXPLAIN" if name := _executed(words):
            return Execute(text, name)
        case "INSERT":
            return _insert(text, words)
        case "UPDATE" | "DELETE" | "MERGE_INTO" | "MERGE":
            return _change(_write(text, kind.partition("_")[0], words), words)
        case "COPY":
            return _copy(text, words)
        case "PRAGMA" | "CALL" | "VACUUM" | "EXPLAIN":
            imports = first in ("import", "copy") or (first, second) == ("pragma", "import_database")
            command = _write(text, first.upper(), words)
            return replace(command, returns_rows=kind != "VACUUM", is_command=True, imports=imports)
    return _write(text, kind.partition("_")[0], words)


def _write(text: str, label: str, words: _Words) -> WholeWrite:
    names_files = words[0].word in ("copy", "import")
    return WholeWrite(
        text,
        label,
        returns_rows=_find(words, "returning") is not None,
        changes_rows=label in ("INSERT", "UPDATE", "DELETE", "MERGE"),
        paths=tuple(word.value for word in words if names_files and word.depth == 0 and word.text[0] == "'"),
        table=_name_after(text, words, _BEFORE_TABLE[label]) if label in _BEFORE_TABLE else None,
    )


def _change(whole: WholeWrite, words: _Words) -> Change | WholeWrite:
    try:
        change = read_change(whole, words)
    except syntax.NotUnderstood:
        return whole
    before = f"{change.prefix} SELECT 1"
    return whole if change.prefix and _changes(before, tokens(before)) else change


def _find(words: _Words, keyword: str) -> int | None:
    """The first place, outside all brackets, of a reserved word."""
    return next((n for n, word in enumerate(words) if word.depth == 0 and word.keyword == keyword), None)


def _name_after(text: str, words: _Words, keyword: str) -> str | None:
    if (at := _find(words[:-1], keyword)) is None or words[at + 1].text == "(":
        return None
    return text[words[at + 1].start : words[name_end(words, at + 1) - 1].stop]


def _collates(words: _Words) -> bool:
    return any(word.keyword == "collate" for word in words)


def _changes(text: str, words: _Words) -> bool:
    """Whether a query advances a sequence, or has a common table that writes."""
    if any(after.text == "(" and word.value.lower() in SEQUENCE_CALLS for word, after in itertools.pairwise(words)):
        return True
    if not any(before.text in "()" and word.word in _CHANGES for before, word in itertools.pairwise(words)):
        return False
    try:  # these words are not reserved, so only the parser can tell
        tables = (table for node in syntax.descendants(syntax.parse(text)) for table in syntax.common_tables(node))
        return any(table["value"]["query_node"]["type"].endswith("_QUERY_NODE") for table in tables)
    except (syntax.NotUnderstood, RecursionError):
        return False


def _setting(text: str, words: _Words) -> Setting | Variable:
    if words[0].word == "use":
        return Setting(text, "search_path")
    scope = words[1].word if len(words) > 2 and words[2].word not in ("=", "to") else ""
    if scope == "variable":
        return Variable(words[2].text, text[words[3].stop :]) if words[0].word == "set" else Setting(text, "")
    name = words[2 if scope in ("global", "session", "local") else 1].value.lower()
    return Setting(text, "search_path" if name == "schema" else name)


def _attach_options(text: str, words: _Words) -> str:
    if words[-1].text != ")":
        return ""
    opening = max(n for n, word in enumerate(words) if word.text == "(" and word.depth == 0)
    if opening < 2 or (words[opening - 1].text[0] not in "'\"" and words[opening - 2].word != "as"):
        return ""  # the bracket is part of an expression that gives the path
    # A database is attached anew for each task, so what is not in its log at the end of one would be lost.
    kept = [option for option in separated(words[opening + 1 : -1]) if option[0].value.lower() != "recovery_mode"]
    spelled = ([word.value.lower() for word in option] for option in kept)
    if all(option[0] in ("read_only", "read_write") or option == ["type", "duckdb"] for option in spelled):
        return ""
    return f"({', '.join(text[option[0].start : option[-1].stop] for option in kept)})"


def _executed(words: _Words) -> str | None:
    at = closing(words, 1) + 1 if words[1].text == "(" else int(words[0].word == "explain")
    at += words[at].word in ("analyze", "analyse") if at < len(words) else 0
    return words[at + 1].value if at + 1 < len(words) and words[at].word == "execute" else None


def _definition(text: str, words: _Words) -> Definition | Fill | Secret:
    verb = words[0].word
    modifiers = list(itertools.takewhile(lambda word: word.word in _MODIFIERS, words[1:]))
    at = len(modifiers) + 1
    noun = words[at].word
    if noun == "secret" and verb != "alter":
        return Secret(text, verb == "create" and all(word.word != "persistent" for word in modifiers))
    name = None
    if temporary := next((word for word in modifiers if word.word in ("temp", "temporary")), None):
        text, name = _in_own_database(text, words[at:], temporary)
        words = tokens(text)
    computes = noun == "trigger" or (noun == "table" and any(word.keyword in ("as", "default") for word in words))
    whole = Definition(
        text,
        verb.upper(),
        is_known=verb != "alter" and not computes,
        collates=_collates(words),
        temporary=name,
        creates_or_drops=verb in ("create", "drop"),
        is_sequence=noun == "sequence",
        defines_macro=verb == "create" and noun in ("macro", "function"),
    )
    if (verb, noun) == ("create", "index"):
        return replace(whole, table=_name_after(text, words, "on"))
    if (verb, noun) == ("alter", "table") and (_find(words, "primary") or _find(words, "unique")):
        return replace(whole, table=_name_after(text, words, "table"))
    if (verb, noun) == ("create", "view") and (start := _find(words, "as")) is not None:
        return replace(whole, view_start=words[start + 1].start)
    start = _find(words, "as") if (verb, noun) == ("create", "table") else None
    if start is None or [word.word for word in words[-3:]] == ["with", "no", "data"]:
        return whole
    return _fill(whole, words[:-2] if [word.word for word in words[-2:]] == ["with", "data"] else words, start + 1)


def _in_own_database(text: str, words: _Words, temporary: Token) -> tuple[str, str | None]:
    """The CREATE statement without its TEMP, and the name that it defines. `words` begin at the kind of thing."""
    first = last = 4 if [word.word for word in words[1:3]] == ["if", "not"] else 1
    while last + 1 < len(words) and words[last + 1].text == ".":
        last += 2
    name, schemas = words[last].value, {word.value.lower() for word in words[first:last:2]}
    if words[0].word == "schema" or schemas - {"temp", "main"}:
        return text, None  # DuckDB refuses it
    if words[0].word in ("table", "view", "macro", "function", "sequence", "type"):
        text = f"{text[: words[first].start]}{TEMPORARY_SCHEMA}.{identifier(name)}{text[words[last].stop :]}"
    return text[: temporary.start] + text[temporary.stop :].removeprefix(" "), name


def _insert(text: str, words: _Words) -> Fill | Change | WholeWrite:
    whole, into = _write(text, "INSERT", words), _find(words, "into")
    if into is None:
        return whole
    # DO is part of ON CONFLICT, which OR REPLACE and OR IGNORE stand for.
    if whole.returns_rows or _find(words, "do") is not None or words[into - 1].word != "insert":
        return _change(whole, words)
    start = next((n for n in range(into + 2, len(words)) if words[n].depth == 0 and query_start(words, n)), None)
    fill = whole if start is None else _fill(whole, words, start)
    if start is None or not isinstance(fill, Fill):
        return whole
    listed = tuple(word.value for word in words[into:start] if word.depth and word.text != ",")
    by_name = _find(words[into:start], "by") is not None and _find(words[into:start], "name") is not None
    fill = replace(fill, columns=None if by_name else listed)
    if words[0].word != "with":
        return fill
    verb = next(word for word in reversed(words[:into]) if word.word == "insert")
    query = fill.head[: verb.start] + fill.query
    if query_start(words, start) == "with" or _changes(query, words):
        return whole
    return replace(fill, head=fill.head[verb.start :], query=query)


def _fill(whole: _Whole, words: _Words, start: int) -> Fill | _Whole:
    head, query = whole.text[: words[start].start], whole.text[words[start].start : words[-1].stop]
    # A list of values is small, and DuckDB types it by the table's columns.
    if query_start(words, start) in (None, "values") or _changes(query, words[start:]):
        return whole
    return Fill(head, query, whole)


def _copy(text: str, words: _Words) -> Copy | WholeWrite:
    at = _find(words, "to")
    if at is None or _find(words[:at], "from") is not None:
        return _write(text, "COPY", words)
    end = _path_end(words, at + 1)
    source, target, rest = words[1:at], words[at + 1 : end], words[end:]
    options = _copy_options(rest)
    values = {name: " ".join(word.value.lower() for word in value) or "true" for name, value in options.items()}
    flags = {name for name, value in values.items() if value not in _FALSE}
    whole = replace(_write(text, "COPY", words), returns_rows=bool(flags & {"return_files", "return_stats"}))
    # Only Millpond's own way of writing spares the other files in a folder, so there it is kept to.
    is_whole = whole.returns_rows and "overwrite" not in flags
    # A flag may be any expression, whose value only DuckDB knows.
    is_whole |= any(values[name] not in _TRUE for name in flags & _COPY_FLAGS) or _find(rest, "by") is not None
    is_computed = target[0].word.startswith(("(", "$", "?", "e'"))
    if is_computed and any(word.text in ("$", "?") for word in rest):
        return whole
    path = text[target[0].start : target[-1].stop] if is_computed else "".join(word.value for word in target)
    if source[0].text == "(":
        query = text[source[0].stop : source[-1].start]
        if _changes(query, source[1:-1]):
            return whole
        query = f"FROM ({query}\n)" if source[1].word in DESCRIBES else query
    else:
        opening = next((word for word in source if word.text == "("), None)
        columns = text[opening.stop : source[-1].start] if opening else "*"
        table = [word.value for word in source if word.depth == 0 and word.text not in ("(", ")", ".")]
        query = f"SELECT {columns}\nFROM {'.'.join(map(identifier, table))}"
    listed = separated(options.get("partition_by", []))
    columns_named = tuple(item[0].value for item in listed if len(item) == 1 and item[0].value != "*")
    named = frozenset(flags | {values["format"]} if "format" in values else flags)
    return Copy(query, path, text[target[-1].stop :], named, columns_named, whole, is_computed, is_whole)


def _path_end(words: _Words, at: int) -> int:
    """A path is an expression in brackets, a parameter, strings that follow each other, or a name with dots."""
    if words[at].text == "(":
        return closing(words, at) + 1
    end = at + 1 + (words[at].text == "$")
    while end < len(words) and (words[end].text == "." or words[end].text[0] == "'"):
        end += 1 + (words[end].text == ".")
    return end


def _copy_options(words: _Words) -> dict[str, _Words]:
    """Each option's value, without brackets around it. The older form, with no brackets, is left to DuckDB."""
    words = words[1:] if words and words[0].word == "with" else words
    options: dict[str, _Words] = {}
    for name, *value in separated(words[1:-1]) if words and words[0].text == "(" else []:
        key = name.value.lower()
        if key in ("partition", "partitioned") and value and value[0].word == "by":
            key, value = "partition_by", value[1:]
        options[key] = value[1:-1] if value and value[0].text == "(" else value
    return options
