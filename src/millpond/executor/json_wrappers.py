"""Sniffing a JSON object that is too large to parse, from its array and from the shell around that."""

import os

import _duckdb

from millpond.sqltext import identifier, literal, literal_struct
from millpond.storage.formats.json_wrappers import copy_shell
from millpond.storage.formats.text import copy_range
from millpond.tasks import Cause, Failure, Grant, JsonShellInput, Row, TaskError, TextInput
from millpond.tasks.questions import WrapperTypes

_COMPARED_ROWS = 20_480


def wrapper_types(connection: _duckdb.DuckDBPyConnection, question: WrapperTypes, grant: Grant) -> list[Row]:
    if len(question.array) > grant.disk:
        raise TaskError(Failure(Cause.DISK, "the copy of a JSON file's array passed the disk budget"))
    shell, array = (os.path.join(grant.folder, name) for name in ("shell", "array"))
    copy_shell(JsonShellInput(question.path, question.array), shell)
    copy_range(TextInput(question.path, question.array.start, question.array.stop), array)
    given = "".join(f", {identifier(name)} := {value}" for name, value in question.options)

    def sniffed(path: str, layout: str) -> list[tuple[str, str]] | None:
        """None if the columns are read otherwise when they are given, as where DuckDB has found a format of dates."""

        def head(more: str) -> tuple[list[tuple[str, str]], list[Row]]:
            call = f"system.main.read_json({literal(path)}, hive_partitioning := false, {layout}, {more}{given})"
            connection.execute(f"CREATE OR REPLACE TEMP TABLE millpond_head AS FROM {call} LIMIT {_COMPARED_ROWS}")
            try:
                columns = [row[:2] for row in connection.execute("DESCRIBE millpond_head").fetchall()]
                return columns, connection.execute("SELECT sum(hash(*COLUMNS(*))) FROM millpond_head").fetchall()
            finally:
                connection.execute("DROP TABLE millpond_head")

        columns, digest = head("sample_size := -1")
        return columns if head(f"auto_detect := false, columns := {literal_struct(columns)}")[1] == digest else None

    around = sniffed(shell, "format := 'unstructured', records := 'true'")
    element = sniffed(array, "format := 'array', records := 'false'")
    return [(around, element[0][1])] if around and element else []
