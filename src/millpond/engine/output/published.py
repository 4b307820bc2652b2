"""The sink for a user's output files, which appear under their name only when all are there."""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal

from millpond.engine.output.appending import Addition
from millpond.engine.output.destinations import OnDisk, OnStore, destination, worth_keeping
from millpond.engine.output.sinks import ArrowSink, FileSink
from millpond.engine.query import Query
from millpond.plan.duck.reader import Plan
from millpond.plan.operators import Op
from millpond.plan.split.goal import Goal
from millpond.plan.stages.writing import Sink
from millpond.sqltext import literal_list
from millpond.storage.parquet import concatenation
from millpond.storage.publishing.publish import Mode
from millpond.tasks import Bands, Job, Result

#: One file, from one task or put together from the Parquet of several; the folder that one task's COPY has written,
#: as it is; or a folder of numbered parts from all tasks.
Layout = Literal["file", "tree", "parts"]


class PublishingSink(Sink):
    """Tasks write into a staging folder beside the output, and `commit` moves their files into place."""

    _staging: OnDisk | OnStore
    _addition: Addition

    def __init__(
        self,
        query: Query,
        path: str,
        mode: Mode,
        writer: ArrowSink | FileSink,
        layout: Layout,
        expect: Callable[[Addition], None],
        suffix: str = "",
    ) -> None:
        """`writer` gets its folder in `begin`. `expect` raises if the rows may not be added to the old ones."""
        self._query, self._path, self._mode = query, path, mode
        self._writer, self._layout, self._expect, self._suffix = writer, layout, expect, suffix
        self._open = contextlib.ExitStack()
        self.is_single = writer.is_single

    @property
    def label(self) -> str:
        return self._writer.label

    @property
    def rearranges(self) -> bool:
        return self._writer.rearranges

    def begin(self) -> None:
        engine, is_folder = self._query.engine, self._layout != "file"
        staging = destination(engine, self._path, self._mode, is_folder=is_folder, source=self._query.provenance)
        self._staging = self._open.enter_context(staging)
        self._writer = replace(self._writer, folder=self._staging.folder)
        self._addition = Addition(engine, self._staging.target, self._mode)
        self._expect(self._addition)

    def arrange(self, plan: Plan) -> Op:
        return self._writer.arrange(plan)

    def deliver(self, job: Job, piece: Op, goal: Goal) -> Job:
        return self._writer.deliver(job, piece, goal)

    def stitched(self, bands: Bands) -> Bands | None:
        return self._writer.stitched(bands)

    def commit(self, results: Sequence[Result]) -> None:
        name = self._writer.name
        match self._layout:
            case "file":
                self._staging.publish_file(self._as_one(results), name)
            case "tree":
                self._staging.publish_tree(results[0], name, self._addition.admit)
            case "parts":
                self._staging.publish_parts(results, name, self._suffix, self._addition.admit)
        self._open.close()

    def _as_one(self, results: Sequence[Result]) -> Result:
        filled = worth_keeping(results)
        if len(paths := [Path(str(result.folder), self._writer.name) for result in filled]) == 1:
            return filled[0]
        if concatenation.are_alike(paths):
            concatenation.concatenate(paths)
            return filled[0]
        rows = f"FROM read_parquet({literal_list(map(str, paths))}, hive_partitioning = false)"
        return Query.of_text(self._query.engine, rows).collect(replace(self._writer, is_single=True))[0]

    def abort(self, error: BaseException) -> None:
        self._open.__exit__(type(error), error, error.__traceback__)
