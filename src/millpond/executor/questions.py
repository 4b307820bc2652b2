"""Answering the planner's questions about files."""

import duckdb

from millpond.tasks import Result
from millpond.tasks.questions import Question


def answer(connection: duckdb.DuckDBPyConnection, question: Question) -> Result:
    raise TypeError(question)
