"""A task's key: equal, in any run of a program, for tasks that do the same work on the same data."""

import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from xxhash import xxh3_128_hexdigest

from millpond.plan.expressions import FRESH_NAME
from millpond.plan.operators import Op, Opaque, Scan
from millpond.plan.sources.base import Source
from millpond.plan.sources.simple import CatalogTable, ReadOnce
from millpond.tasks import (
    BandsInput,
    FunctionCall,
    FunctionInput,
    Input,
    Job,
    Output,
    RunsInput,
    ShardInput,
    ToArrow,
    ToFiles,
    ToSample,
    ToTask,
)

# The planner's own names differ in every run. That of a variable stands in quotes.
_NAME = re.compile(f"'{FRESH_NAME.pattern}'|{FRESH_NAME.pattern}")
# Tables that are read once, and whose rows follow from their text.
_SELF_CONTAINED = {"values", "unnest", "range", "generate_series", "repeat", "json_each", "json_tree"}


def is_known(op: Op) -> bool:
    """Whether a change in what the plan reads would show in its job, or in the record of the session's tables."""
    return all(
        _is_known(below.source) if isinstance(below, Scan) else not isinstance(below, Opaque) for below in op.walk()
    )


def _is_known(source: Source) -> bool:
    if isinstance(source, CatalogTable):
        return source.name.startswith('"memory".')
    return not isinstance(source, ReadOnce) or source.name in _SELF_CONTAINED


def task_key(job: Job, shards: Mapping[int, str], catalog: str, mirror: Path | None = None) -> str:
    """`shards` names the attempt that stored each shard, and `catalog` stands for the contents of the tables.

    `mirror` is a folder that has another path in each run.
    """
    import duckdb

    environment, describer = job.environment, _Describer(shards)
    query = describer.query(job.sql, job.inputs)
    output = describer.output(job.output)
    called = [
        replace(f, code=replace(f.code, path="", content="")) for f in environment.functions if f.name in describer.text
    ]
    parts = (
        duckdb.__version__,  # its hashes may change
        query,
        output,
        sorted((stamp.path, stamp.size, stamp.modified) for stamp in job.stamps),
        environment.folder if any(not stamp.path.startswith("/") for stamp in job.stamps) else "",
        environment.settings,
        catalog if environment.databases else "",
        called,
        job.input_rows,
    )
    text = repr(parts).replace(str(mirror), "") if mirror else repr(parts)
    return xxh3_128_hexdigest(text.encode(errors="surrogatepass"))


class _Describer:
    def __init__(self, shards: Mapping[int, str]) -> None:
        self._shards = shards
        self._numbers: dict[str, str] = {}
        self.text = ""

    def query(self, sql: str, inputs: Mapping[str, Input]) -> object:
        text = _NAME.sub(lambda found: self._name(found[0].strip("'")), sql)
        self.text += text
        return text, [(self._name(name), self._input(source)) for name, source in inputs.items()]

    def output(self, output: Output) -> object:
        match output:
            case ToArrow():  # one that was cut short is never recorded
                return "arrow file" if output.is_file else "arrow"
            case ToFiles():
                return "files", output.name, output.options
            case ToSample():
                return "sample", _call(output.call)
            case ToTask():
                return "task", output.code.digest, [(self.query(q.sql, q.inputs), q.batch_rows) for q in output.queries]
        return output

    def _name(self, name: str) -> str:
        return self._numbers.setdefault(name, f"mp_{len(self._numbers)}")

    def _input(self, source: Input) -> object:
        if isinstance(source, FunctionInput):
            return _call(source.call), self.query(source.sql, source.inputs)
        if isinstance(source, RunsInput):
            return source.keys, self.query(source.sql, source.inputs)
        if isinstance(source, BandsInput):
            return list(map(self._input, source.bands))
        if isinstance(source, ShardInput):
            segments = [(self._shards[s.shard], s.ordinal, s.buckets, s.start, s.stop) for s in source.segments]
            return segments, [(index, self._name(name)) for index, name in source.columns], bool(source.position)
        return source


def _call(call: FunctionCall) -> FunctionCall:
    return replace(call, code=replace(call.code, path="", content=""))
