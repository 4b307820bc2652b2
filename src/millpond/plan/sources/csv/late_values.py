"""CSV values that contradict the type sniffed from the file's first rows.

DuckDB reads a late `1.5` in a column of integers as 2, without a word. Millpond reads sniffed columns as text and
checks each value; one that does not fit stops the query with an error that says how to widen the column.
"""

import json
import re

from millpond.records import dataclass
from millpond.sqltext import literal, literal_list

_MARKER = "late CSV value: "
# The test of a text that DuckDB would convert by dropping part of it, or by taking the `03` of `03/04/20` for a year.
_ROUNDED = {
    "BIGINT": (
        "contains({0}, '.') OR contains({0}, '-') AND regexp_matches({0}, '[eE]-')"
        " OR starts_with({0}, '0') AND strlen({0}) > 1 AND regexp_matches({0}, '^0\\d')"
    ),
    "DATE": "strlen({0}) <> 10 AND regexp_matches({0}, '[ T]\\d+:|^\\s*\\d\\d?\\D')",
    "TIME": "strlen({0}) > 5 AND regexp_matches({0}, '[-+]\\d')",
    "TIMESTAMP": "strlen({0}) <> 19 AND regexp_matches({0}, ':[\\d.]+ ?[-+]\\d|^\\s*\\d\\d?\\D')",
}
# A type's next wider one, and what the values look like that call for it. All else becomes VARCHAR.
_WIDER = {
    "BIGINT": ("DOUBLE", r"(?i)\s*[-+]?(?!0\d|\d{19,}\s*$)((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|nan|inf(inity)?)\s*"),
    "DATE": ("TIMESTAMP", r"\s*\d{4}[\d-]+[ T]\d+:.*"),
    "TIME": ("TIME WITH TIME ZONE", r"\s*[\d:.]+[-+][\d:]+\s*"),
    "TIMESTAMP": ("TIMESTAMP WITH TIME ZONE", r"\s*\d{4}[\d-]+[ T]\d+:.*[-+][\d:]+\s*"),
}
INTEGER_TYPES = ("BIGINT", "HUGEINT", "BIGNUM")
_ROUNDED |= dict.fromkeys(INTEGER_TYPES, _ROUNDED["BIGINT"])
_WIDER |= dict.fromkeys(INTEGER_TYPES, _WIDER["BIGINT"])
ROUNDED_TYPES = set(_ROUNDED)
GUARDED_TYPES = {*_ROUNDED, "DOUBLE", "BOOLEAN", "TIMESTAMP WITH TIME ZONE"}
#: What people and spreadsheets write for a missing value.
MISSING = r"(?i)\s*(n/?a|n\.a\.|null|none|nil|missing|\\N|-+|\?|\.|#[a-z/0]+[!?]?|)\s*"


@dataclass(frozen=True)
class LateValue:
    #: The first file of the scan.
    path: str
    column: str
    type_name: str
    value: str

    @property
    def wider_type(self) -> str:
        wider, pattern = _WIDER.get(self.type_name, ("VARCHAR", ""))
        return wider if re.fullmatch(pattern, self.value) else "VARCHAR"

    def __str__(self) -> str:
        found = f"column {self.column!r} of {self.path} looked like {self.type_name}, but later holds {self.value!r}"
        option = f" (if that is no value, set nullstr={literal_list(['', self.value])})"
        return found + option * bool(re.fullmatch(MISSING, self.value))


def guard(text: str, path: str, name: str, type_name: str) -> str:
    """SQL that gives the text as its sniffed type, or else the error that `late_value` reads."""
    facts = ", ".join(map(literal, (path, name, type_name)))
    failure = f"error({literal(_MARKER)} || to_json([{facts}, {text}[:200]]))"
    checked = f"coalesce(try_cast({text} AS {type_name}), CASE WHEN {text} IS NOT NULL THEN {failure} END)"
    if type_name not in _ROUNDED:
        return checked
    return f"CASE WHEN {_ROUNDED[type_name].format(text)} THEN {failure} ELSE {checked} END"


def late_value(message: str) -> LateValue | None:
    prefix = f"Invalid Input Error: {_MARKER}"
    return LateValue(*json.JSONDecoder().raw_decode(message, len(prefix))[0]) if message.startswith(prefix) else None
