"""Keeping what SQL says in confidence out of messages about it."""

import re

from millpond.storage.stores.remote import redacted

# The text may be one that DuckDB could not parse, so these patterns allow for mistakes in it.
_CONFIDENTIAL = re.compile(
    r"(?is)\b(?:create\s+(?:(?!(?:table|view|macro|function|type|schema|sequence|index|trigger)\b)\w+\s+){0,3}secret\b"
    r"|(?:set|pragma)\s+(?:\w+\s+)?\"?(?:s3|azure|http_proxy)_\w+|encryption_key\b(?=\"?[\s=(]*e?')"
    r"|add_parquet_key\b)(?:'[^']*'?|[^;'])*"
)
_STRING_OR_COMMENT = re.compile(r"""(?s)('[^']*'|"[^"]*")|--[^\n]*|/\*.*?\*/""")
_SHORTEST = 6


def without_confidences(sql: str) -> str:
    """SQL as it may be shown."""
    bare = _without_comments(sql)
    return redacted(_CONFIDENTIAL.sub("***", bare) if _CONFIDENTIAL.search(bare) else sql)


def _without_comments(sql: str) -> str:
    return _STRING_OR_COMMENT.sub(lambda found: found[1] or " ", sql)


def without_secrets(message: str, sql: str) -> str:
    """DuckDB quotes a stretch of the line at fault, which may begin in the middle of a secret."""
    confidential = _CONFIDENTIAL.findall(_without_comments(sql))
    if confidential or ("\n\nLINE " in message and "://" in sql and redacted(sql) != sql):
        message = message.partition("\n\nLINE ")[0]
    for text in (text for statement in confidential for text in re.findall(r"'([^']*)'?", statement)):
        message = message.replace(text, "***") if len(text) >= _SHORTEST else message
    return redacted(message)
