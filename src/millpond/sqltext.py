"""Python values as SQL text. Everything of the user's that enters generated SQL passes through here."""

from collections.abc import Iterable


def identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def literal(value: str | bytes | int) -> str:
    if isinstance(value, int):
        return f"({value})"
    if isinstance(value, bytes):
        return f"unhex('{value.hex()}')"
    if "\0" in value:  # the parser stops at a NUL
        return f"decode({literal(value.encode())})"
    return "'" + value.replace("'", "''") + "'"


def literal_list(values: Iterable[str]) -> str:
    return "[" + ", ".join(map(literal, values)) + "]"


def literal_struct(fields: Iterable[tuple[str, str]]) -> str:
    return "{" + ", ".join(f"{literal(name)}: {literal(value)}" for name, value in fields) + "}"
