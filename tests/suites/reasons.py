"""The rules by which a statement is not run, or its difference from DuckDB is not held against Millpond.

Each table maps a reason to a pattern. The reasons marked "documented" are differences that docs/usage.md lists.
"""

import re

from millpond.plan.duck.kinds import Select
from millpond.plan.duck.statements import read_script
from suites import comparing

_MOST_ROWS = 200_000
_OWNED = r"memory_limit|max_memory|\w*threads|temp_directory|max_temp_directory_size|operator_memory_limit"
_REFUSED = r"lock_configuration|enable_external_access|disabled_filesystems|(en|dis)able_optimizer"
_SET = r"\b(set|reset|pragma)\s+(\w+\s+)?"
_TEMP = "TEMP objects share one namespace (documented)"
_REOPENED = "the session's database is a file that each task opens (documented)"

# For the statement, before it runs.
_NOT_RUN = {
    "it names a URL or installs an extension": r"\w://|install|_repositor|\b(dis)?connect\b|external_resource",
    "it names a path outside its folder": r"(?s)\b(copy|attach|export|set|pragma|call)\b.*'(file:|/\w|~|\.\./)",
    "a setting that Millpond ignores or refuses (documented)": rf"{_SET}({_OWNED}|{_REFUSED})\b",
    "a setting that tests the engine itself": rf"{_SET}(debug_\w+|max_expression_depth)\b",
}
# The others apply only once the results have differed. These are for Millpond's error, and end the file.
_REFUSALS = {
    "a COPY does not replace a file with a folder (documented)": "it is not a folder",
    "CSV files whose further columns differ may be refused when split (documented)": "its columns are not those of",
    _TEMP: "a TEMP object cannot hide",
}
# For the error of either engine, in a file that has begun a transaction.
_AT_COMMIT = (
    r"^Constraint Error|Failed to commit|outstanding updates|altered by a different|transaction.local|Cannot CHECKPOINT"
)
# For the warnings that Millpond has given since the file began.
_WIDENED = r"starting again with it as|but is read as"
# For the statements so far; these end the file too.
_LASTING = {
    "logs and profiles are those of tasks (documented)": r"enable_(logging|profil)|profil\w+_output|log_query_path",
    "a failed COPY leaves the old file (documented)": r"use_tmp_file",
    _REOPENED: r"\bowned by\b|using compression|recovery_mode",
}
# For the statement, or for the one that it executes.
_ABOUT_THE_ENGINE = {
    "EXPLAIN shows one engine's plan": r"^\W*explain\b",
    "it reads an engine setting": rf"duckdb_settings|pg_settings|current_setting\('({_OWNED})",
    "it reads the catalog's object ids": r"\bpg_(attr|class|constraint|database|depend|enum|index|namespace|proc|type)",
    "it reads the engine's storage, statistics or connection": (
        r"(storage|metadata)_info|database_(size|list)|\b(path|readonly)\b.*duckdb_databases"
        r"|\b(stats|vector_type|current_(query|connection_id|transaction_id))\w*\s*\("
        r"|duckdb_(log|memory|temporary_files|external_file_cache|table_sample|eviction|prepared|\w+_count)"
    ),
    "a COPY with OVERWRITE gives only a count (documented)": r"(?s)^\W*copy\b(?=.*\boverwrite\b).*return_(files|stats)",
}
# A pattern for a query that gives other rows, and one for the statements so far.
_AFTER = [
    (_TEMP, r"\b(duckdb_|pg_|sqlite_|information_schema)|^\s*(show|describe)", r"\bcreate\s+(or replace\s+)?temp"),
    (_TEMP, r"\bread_text\b", r"(?s)\bcreate\s+temp.*\bexport database\b"),
    (_REOPENED, r"\browid\b", r"\b(delete|update|or replace into|truncate)\b"),
    (
        "a COPY cuts files and row groups in its own places (documented)",
        r"\bglob\(|parquet_\w*metadata|distinct filename",
        r"partition_by|per_thread_output|file_size_bytes|_per_file",
    ),
    (
        "ROLLBACK takes sequences back too (documented)",
        r"",
        r"(?s)\bcreate sequence\b.*\bbegin\b.*\b(rollback|abort)\b",
    ),
    ("now() is that of each statement (documented)", r"", r"(?s)\bbegin\b.*\b(now\(|current_timestamp)"),
    ("it reads the text of a query that a task ran", r"", r"\bcreate table\b[^;]*\bcurrent_query\("),
]


def not_run(sql):
    """Why neither engine is given the statement, or None."""
    calls = re.findall(r"(?i)\b(?:range|generate_series|repeat)\s*\(([^()]*)\)", sql)
    numbers = (number for call in calls for number in re.findall(r"(?<![\w'.-])\d[\d_]*(?:e\d+)?", call))
    if any(_MOST_ROWS < float(number.replace("_", "")) < 1e12 for number in numbers):
        return f"it generates more than {_MOST_ROWS:,} rows"
    return _first(_NOT_RUN, sql)


def parts_ways(sql, got, want, history):
    """Why the two databases now differ by design, so that the rest of the file says nothing; or None."""
    script, errors = ";\n".join(history), [str(each) for each in (got, want) if isinstance(each, Exception)]
    if reason := (isinstance(got, Exception) and _first(_REFUSALS, str(got))) or _first(_LASTING, script):
        return reason
    if len(errors) == 1 and _has(r"(?m)^\s*(begin|start)\b", script) and _has(_AT_COMMIT, errors[0]):
        return "a transaction's statements are checked one by one (documented)"
    made = re.findall(r"(?i)\btemp(?:orary)?\s+\w+\s+(?:if not exists\s+)?(?:\w+\.)*(\w+)", script)
    clashes = (rf'"{name}" (already exists|depends on)' for name in made)
    is_qualified = any(_has(rf"\btemp\W?\.|\bmemory\.(main\.)?{name}\b", sql) for name in made)
    if is_qualified or any(_has(clash, " ".join(errors)) for clash in clashes):
        return _TEMP
    return None


def not_compared(sql, got, want, history, warnings, connection, repeated):
    """Why this one difference says nothing, or None. `repeated()` runs the file so far in a second DuckDB."""
    executed = re.match(r"(?i)\s*execute\s+(\w+)", sql)
    prepared = [text for text in history if executed and _has(rf"prepare\s+{executed[1]}\b", text)]
    if reason := _first(_ABOUT_THE_ENGINE, " ".join([sql, *prepared[-1:]])):
        return reason
    if isinstance(got, Exception) or isinstance(want, Exception):
        return "an empty script is refused (documented)" if "there is no statement to run" in str(got) else None
    if _has(r"\.(csv|json|parquet)\b", sql) and _has(_WIDENED, " ".join(warnings)):
        return "Millpond has widened a file's column, with a warning (documented)"
    if _has(r"read_csv\w*\(\s*\[|\*[^']*\.csv", sql) and comparing.differs_only_in_types(got, want):
        return "CSV files with their columns in another order do not give the types (documented)"
    script = ";\n".join(history)
    if reason := next((reason for reason, own, earlier in _AFTER if _has(own, sql) and _has(earlier, script)), None):
        return reason
    is_renamed = got.column_names == ["Count"] or len(set(want.column_names)) < want.num_columns
    is_query = isinstance(read_script(sql)[-1][0], Select)
    if is_renamed and got.columns == want.columns and not is_query:
        return "a write's count is always called Count, and its repeated names are numbered (documented)"
    others = [n for n, name in enumerate(want.column_names) if not name.endswith(("oid", "objid"))]
    is_alike = got.schema == want.schema
    if is_alike and len(others) < want.num_columns and got.num_rows == want.num_rows:
        is_same = not comparing.difference(got.select(others), want.select(others), ordered=False)
        return "it reads the catalog's object ids" if is_same else None
    again = repeated()
    if isinstance(again, Exception) or comparing.difference(again, want, ordered=False):
        return "DuckDB does not repeat its own result"
    if is_alike and is_query and comparing.depends_on_order(sql, want, connection):
        return "DuckDB's result depends on an order that SQL leaves open"
    return "a seed draws other values (documented)" if _has(r"setseed|\b(using |table)sample\b", script) else None


def _has(pattern, text):
    return bool(re.search(pattern, text, re.IGNORECASE))


def _first(patterns, text):
    return next((reason for reason, pattern in patterns.items() if _has(pattern, text)), None)
