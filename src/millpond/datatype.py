"""A column's type as a value, parsed from DuckDB's spelling and printing back to it.

Only spellings that DuckDB printed are understood: a user's `int` or `TEXT` must pass through DuckDB first.
"""

import functools
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import field, replace

from millpond.records import dataclass
from millpond.sqltext import identifier

_SIGNED_BITS = {"TINYINT": 8, "SMALLINT": 16, "INTEGER": 32, "BIGINT": 64, "HUGEINT": 128}
#: The least and greatest value of each kind of integer, the signed ones first and from narrow to wide.
INTEGER_RANGES = {
    **{kind: (-(1 << bits - 1), (1 << bits - 1) - 1) for kind, bits in _SIGNED_BITS.items()},
    **{f"U{kind}": (0, (1 << bits) - 1) for kind, bits in _SIGNED_BITS.items()},
}
#: The kinds of integer that fit 64 bits.
SHORT_INTEGERS = frozenset(INTEGER_RANGES) - {"HUGEINT", "UHUGEINT"}
#: A number of up to this many decimal digits comes back from the kind as it went in.
FLOAT_DIGITS = {"FLOAT": 6, "DOUBLE": 15}
MOST_DECIMAL_DIGITS = 38

_QUOTED, _STRING = r'"(?:[^"]|"")*"', r"'(?:[^']|'')*'"
_FIELD_NAME = re.compile(rf"({_QUOTED}|[^ ]*) ")
_OPENING = re.compile(r"(STRUCT|UNION|MAP|TUPLE)\(")
_LEAF = re.compile(rf"""((?:{_QUOTED}|[^"(),\[])*)(?:\(((?:{_STRING}|[^')])*)\))?""")
_BRACKETS = re.compile(r"\[(\d*)\]")
_NAMED = ("STRUCT", "UNION")
# DuckDB's functions that make a value of each nested kind from its children.
_MAKERS = {"LIST": "list_value", "ARRAY": "array_value", "STRUCT": "struct_pack", "UNION": "union_value"}


@dataclass(frozen=True)
class Field:
    """A child of a nested type. A list's is named `child`, a map's `key` and `value`, and a tuple's have no names."""

    name: str
    type: "DataType"
    #: DuckDB leaves out the quotes unless a name needs them, which only its list of keywords can tell.
    is_quoted: bool = field(default=True, compare=False)


@dataclass(frozen=True)
class DataType:
    #: `INTEGER`, `TIME WITH TIME ZONE`, `DECIMAL`, `ENUM`, `LIST`, `ARRAY`, `MAP`, `STRUCT`, `TUPLE`, `UNION`...
    kind: str
    fields: tuple[Field, ...] = ()
    precision: int = 0
    scale: int = 0
    #: The length of an array.
    size: int = 0
    #: The labels of an ENUM, or a GEOMETRY's system of coordinates.
    values: tuple[str, ...] = ()
    #: As SQL writes it after `COLLATE`.
    collation: str | None = None
    #: DuckDB's spelling, which has no collations.
    name: str = field(init=False, compare=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "name", self._spelled())

    def __str__(self) -> str:
        return self.name

    def __repr__(self) -> str:
        return f"<{self.name}{' with a collation' * self.has_collation}>"

    @staticmethod
    def parse(spelling: str) -> "DataType":
        """A spelling of an unknown form, as an extension might have, becomes a kind of its own."""
        return _parsed(spelling)

    @staticmethod
    def decimal(precision: int, scale: int) -> "DataType":
        return DataType("DECIMAL", precision=precision, scale=scale)

    @staticmethod
    def list_of(item: "DataType") -> "DataType":
        return DataType("LIST", (Field("child", item),))

    @staticmethod
    def struct(fields: Iterable[tuple[str, "DataType"]]) -> "DataType":
        return DataType("STRUCT", tuple(Field(name, child) for name, child in fields))

    @property
    def children(self) -> tuple["DataType", ...]:
        return tuple(each.type for each in self.fields)

    @property
    def is_nested(self) -> bool:
        return bool(self.fields)

    @property
    def is_list(self) -> bool:
        """Of any length or, as an array, of a fixed one."""
        return self.kind in ("LIST", "ARRAY")

    @property
    def is_integer(self) -> bool:
        return self.kind in INTEGER_RANGES

    @property
    def is_timestamp(self) -> bool:
        """Of any unit, with a zone or without."""
        return self.kind.startswith("TIMESTAMP")

    @property
    def digits(self) -> tuple[int, int] | None:
        """How many an exact number has before its point, and after it."""
        if self.kind == "DECIMAL":
            return self.precision - self.scale, self.scale
        return (len(str(INTEGER_RANGES[self.kind][1])), 0) if self.is_integer else None

    @property
    def has_collation(self) -> bool:
        """At any depth."""
        return any(each.collation for each in self.walk())

    def walk(self) -> Iterator["DataType"]:
        """This type and all inside it, parents first. Nothing here recurses, since a file chooses how deep types go."""
        waiting = [self]
        while waiting:
            yield (each := waiting.pop())
            waiting += reversed(each.children)

    def holds(self, *kinds: str) -> bool:
        """Whether it is of one of these kinds, or has one inside."""
        return any(each.kind in kinds for each in self.walk())

    def with_children(self, children: Iterable["DataType"]) -> "DataType":
        fields = tuple(replace(old, type=new) for old, new in zip(self.fields, children, strict=True))
        return replace(self, fields=fields) if fields else self

    def transformed(self, change: Callable[["DataType"], "DataType"]) -> "DataType":
        """With `change` applied to every type in it, children first."""
        done: dict[int, DataType] = {}
        for each in reversed(list(self.walk())):
            done[id(each)] = change(each.with_children(done[id(child)] for child in each.children))
        return done[id(self)]

    def replacing(self, kinds: Iterable[str], new: "DataType") -> "DataType":
        """With `new` in the place of these kinds, at any depth."""
        old = frozenset(kinds)
        return self.transformed(lambda each: new if each.kind in old else each) if self.holds(*old) else self

    def cast(self, value: str) -> str:
        """SQL for the value as this type, with its collations."""
        if not self.has_collation:
            return f"CAST({value} AS {self.name})"
        if self.collation:
            return f"(CAST({value} AS {self.name}) COLLATE {self.collation})"
        return f"system.main.cast_to_type({value}, {self._example()})"

    def _example(self) -> str:
        """SQL has no spelling for a collation inside a nested type, but can make a value that has one."""
        if self.collation or not self.has_collation:
            return self.cast("NULL")
        if self.kind == "MAP":
            arguments = [f"system.main.list_value({child._example()})" for child in self.children]
        elif self.kind in _NAMED:
            arguments = [f"{identifier(each.name)} := {each.type._example()}" for each in self.fields]
        else:
            arguments = [child._example() for child in self.children] * max(1, self.size)
        maker = "map" if self.kind == "MAP" else _MAKERS.get(self.kind, "row")
        return f'CASE WHEN false THEN system.main."{maker}"({", ".join(arguments)}) END'

    def _spelled(self) -> str:
        if self.is_list and self.fields:
            return f"{self.fields[0].type.name}[{self.size or ''}]"
        if self.kind == "DECIMAL":
            return f"DECIMAL({self.precision},{self.scale})"
        if self.kind in _NAMED:
            inside = [f"{identifier(f.name) if f.is_quoted else f.name} {f.type.name}" for f in self.fields]
        else:
            inside = [child.name for child in self.children] + ["'" + v.replace("'", "''") + "'" for v in self.values]
        return f"{self.kind}({', '.join(inside)})" if inside else self.kind


BIGINT, BOOLEAN, INTEGER, VARCHAR = map(DataType, ("BIGINT", "BOOLEAN", "INTEGER", "VARCHAR"))
#: The type of a bare NULL.
NULL = DataType('"NULL"')
#: Stands for a type that nobody has asked DuckDB for.
UNKNOWN = DataType("")


@functools.lru_cache(maxsize=1024)
def _parsed(text: str) -> DataType:
    # For each bracket that is open: its kind, its own name in its parent, and its fields so far.
    unclosed: list[tuple[str, str, list[Field]]] = []
    at = 0
    while True:
        name = ""
        if unclosed and unclosed[-1][0] in _NAMED and (named := _FIELD_NAME.match(text, at)):
            name, at = named[1], named.end()
        if opening := _OPENING.match(text, at):
            unclosed.append((opening[1], name, []))
            at = opening.end()
            continue
        leaf = _LEAF.match(text, at)
        assert leaf
        found, at = _with_brackets(_leaf(leaf), text, leaf.end())
        while unclosed and text.startswith(")", at):
            kind, own_name, fields = unclosed.pop()
            fields.append(_field(kind, len(fields), name, found))
            found, at = _with_brackets(DataType(kind, tuple(fields)), text, at + 1)
            name = own_name
        if not unclosed or not text.startswith(", ", at):
            return found if not unclosed and at == len(text) else DataType(text)
        kind, _, fields = unclosed[-1]
        fields.append(_field(kind, len(fields), name, found))
        at += len(", ")


def _leaf(found: re.Match[str]) -> DataType:
    kind, inside = found[1], found[2]
    if inside is None:
        return DataType.decimal(18, 3) if kind == "DECIMAL" else DataType(kind)
    if kind == "DECIMAL":
        precision, _, scale = inside.partition(",")
        return DataType.decimal(int(precision), int(scale or 0))
    if inside.startswith("'"):
        return DataType(kind, values=tuple(text[1:-1].replace("''", "'") for text in re.findall(_STRING, inside)))
    return DataType(found[0])


def _with_brackets(item: DataType, text: str, at: int) -> tuple[DataType, int]:
    while found := _BRACKETS.match(text, at):
        item = DataType("ARRAY" if found[1] else "LIST", (Field("child", item),), size=int(found[1] or 0))
        at = found.end()
    return item, at


def _field(kind: str, number: int, spelled: str, child: DataType) -> Field:
    if kind == "MAP":
        return Field("value" if number else "key", child)
    if spelled.startswith('"'):
        return Field(spelled[1:-1].replace('""', '"'), child)
    return Field(spelled, child, is_quoted=False)
