"""Reading a plan that names thousands of files, whose syntax tree would not fit in the client."""

import re
from collections.abc import Sequence
from dataclasses import replace

from millpond.plan.duck.reader import Plan, read_plan
from millpond.plan.duck.reads import READERS
from millpond.plan.duck.syntax import NotUnderstood
from millpond.plan.duck.tables import Bindings
from millpond.plan.operators import Opaque, Scan
from millpond.plan.sources.simple import ReadOnce
from millpond.tasks import FileStamp

_STRING = re.compile(r"'((?:[^']++|'')*+)'")
_LONG_LIST = re.compile(
    rf"(\.main\.(?:{'|'.join(READERS)})\(\s*CAST\(\s*\"system\"\.main\.list_value\()((?:\s*'(?:[^']++|'')*+',?){{100,}}+)"
)
_KEY = "millpond list of files "


def read_with_short_lists(exported: str, around: Bindings) -> Plan:
    """While the plan is read, a key stands for each long list."""
    lists: dict[str, list[str]] = {}

    def shortened(found: re.Match[str]) -> str:
        lists[key := f"{_KEY}{len(lists)}"] = [text.replace("''", "'") for text in _STRING.findall(found[2])]
        return f"{found[1]}'{key}'"

    def listed(calls: Sequence[Sequence[str]]) -> Sequence[tuple[FileStamp, ...]]:
        return around.listed([lists.get(patterns[0], patterns) if patterns else () for patterns in calls])

    plan = read_plan(_LONG_LIST.sub(shortened, exported), replace(around, listed=listed))
    for op in plan.op.walk() if lists else ():
        is_unread = isinstance(op, Scan) and isinstance(op.source, ReadOnce) and _KEY in op.source.table.sql
        if is_unread or (isinstance(op, Opaque) and _KEY in op.text):
            raise NotUnderstood("this use of a long list of files")
    return plan
