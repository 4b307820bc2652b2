"""A release of DuckDB that lacks one of the private hooks."""

import os
from pathlib import Path

import pytest

from commands import millpond

# Only Millpond is denied the name: this release of DuckDB still needs it itself.
WITHOUT = """
import sys

if "millpond.executor" in sys.orig_argv:
    import duckdb

    del {owner}.{name}
"""


@pytest.mark.parametrize(
    ("owner", "name"),
    [("duckdb.DuckDBPyConnection", "_submit"), ("duckdb.DuckDBPyConnection", "_bind"), ("duckdb", "_sources")],
)
def test_a_missing_hook_gives_one_message(owner, name, monkeypatch, tmp_path):
    Path("site").mkdir()
    Path("site/sitecustomize.py").write_text(WITHOUT.format(owner=owner, name=name))
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"), prepend=os.pathsep)
    run = millpond("sql", "SELECT range % 3, median(range) FROM range(99) GROUP BY 1", "--partitions", "2")
    assert run.status != 0
    (line,) = run.error.splitlines()
    assert f"lacks its private {name}," in line
    assert "pip install duckdb==" in line
