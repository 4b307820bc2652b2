"""The engine that Polars hands its lazy plans to."""

import os
import threading
from collections.abc import Iterable, Iterator
from typing import Any

import polars as pl
import pyarrow as pa
from polars._utils.async_ import _AioDataFrameResult, _GeventDataFrameResult
from polars.lazyframe.query_result import SingleNodeQueryResult

from millpond.api.default import default_session
from millpond.api.polars_plans import kernels
from millpond.api.polars_plans.running import PolarsRun
from millpond.api.polars_plans.version import check_version
from millpond.api.session import Session
from millpond.errors import ConfigError


class PolarsEngine(pl.Engine):
    """Runs Polars' lazy plans inside a memory limit: `lazy.collect(engine=mp.PolarsEngine(memory_limit="512MiB"))`.

    The frame that `collect` returns is the program's, and so is all that an eager `DataFrame` does.

    Args:
        session: The session to run in. By default, one of the engine's own with the `settings`; without any, the
            default session.
        strict: Whether a step that cannot be split is an error, however small the data.
        settings: As for `Session`.
    """

    def __init__(self, session: Session | None = None, *, strict: bool = False, **settings: Any) -> None:
        check_version()
        if session is not None and settings:
            raise ConfigError(f"give either a session or its settings, not both: {', '.join(settings)}")
        self._session, self._is_strict = Session(**settings) if settings else session, strict

    @property
    def session(self) -> Session:
        """The one that it runs in, for its statistics and its dashboard."""
        return self._session or default_session()

    @property
    def name(self) -> str:
        return "millpond"

    @property
    def plan_engine(self) -> str:
        return "streaming"

    @property
    def _run(self) -> PolarsRun:
        return PolarsRun(self.session, self._is_strict)

    def collect(self, lf: pl.LazyFrame, *, background: bool = False, **options: Any) -> Any:
        if _is_eager(options):
            return pl.InMemoryEngine().collect(lf, **options)
        if background:
            raise NotImplementedError("Millpond has no background mode; use collect_async")
        return self._run.collect([lf])[0]

    def execute(self, lf: pl.LazyFrame, **_: Any) -> Any:
        return SingleNodeQueryResult(self.collect(lf))

    def collect_all(self, lfs: Iterable[pl.LazyFrame], **_: Any) -> list[pl.DataFrame]:
        return self._run.collect(list(lfs))

    def collect_async(self, lf: pl.LazyFrame, *, gevent: bool = False, **_: Any) -> Any:
        return _later(lambda: self.collect(lf)._df, "_callback", gevent)

    def collect_all_async(self, lfs: Iterable[pl.LazyFrame], *, gevent: bool = False, **_: Any) -> Any:
        return _later(lambda: [frame._df for frame in self.collect_all(lfs)], "_callback_all", gevent)

    def collect_batches(
        self, lf: pl.LazyFrame, *, maintain_order: bool = True, chunk_size: int | None = None, **_: Any
    ) -> Any:
        return _Batches(_rechunked(self._run.batches(lf, keeps_order=maintain_order), chunk_size), lf)

    def sink_batches(self, lf: pl.LazyFrame, function: Any, **options: Any) -> None:
        for frame in self.collect_batches(lf, **options):
            if function(frame):
                break

    def sink_parquet(self, lf: pl.LazyFrame, path: Any, **options: Any) -> None:
        self._sink("sink_parquet", lf, path, options)

    def sink_ipc(self, lf: pl.LazyFrame, path: Any, **options: Any) -> None:
        self._sink("sink_ipc", lf, path, options)

    def sink_csv(self, lf: pl.LazyFrame, path: Any, **options: Any) -> None:
        self._sink("sink_csv", lf, path, options)

    def sink_ndjson(self, lf: pl.LazyFrame, path: Any, **options: Any) -> None:
        self._sink("sink_ndjson", lf, path, options)

    def _sink(self, method: str, lf: pl.LazyFrame, target: Any, options: dict[str, Any]) -> None:
        """The program's open files and callbacks are only here, so for those the rows are streamed to it."""
        if _is_eager(options):
            getattr(lf, method)(target, engine=pl.StreamingEngine(), **options)
            return
        if isinstance(target, str | os.PathLike | pl.PartitionBy) and not options.get("sinked_paths_callback"):
            self.collect(getattr(lf, method)(target, lazy=True, **options))
            return
        frames = self._run.batches(lf, keeps_order=options["maintain_order"])
        first = next(frames, None)  # so that an error in the query is raised as itself
        rows = kernels.streamed(_chained(first, frames), lf.collect_schema() if first is None else first.schema)
        getattr(rows, method)(target, engine=pl.StreamingEngine(), **options)


def _is_eager(options: dict[str, Any]) -> bool:
    """Whether the plan is only how Polars does a call such as `DataFrame.write_parquet`, on the program's own rows."""
    return "optimizations" in options and bool(options["optimizations"]._pyoptflags.eager)


def _chained(first: pl.DataFrame | None, rest: Iterator[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    yield from () if first is None else [first]
    yield from rest


def _rechunked(frames: Iterator[pl.DataFrame], rows: int | None) -> Iterator[pl.DataFrame]:
    held = None
    for frame in frames:
        held = frame if held is None else held.vstack(frame)
        while held.height >= (size := rows or max(1, held.height)):
            yield held[:size]
            held = held[size:]
    if held is not None and held.height:
        yield held


class _Batches:
    def __init__(self, frames: Iterator[pl.DataFrame], plan: pl.LazyFrame) -> None:
        self._frames, self._plan = frames, plan

    def __iter__(self) -> "_Batches":
        return self

    def __next__(self) -> pl.DataFrame:
        return next(self._frames)

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        schema = pl.DataFrame(schema=self._plan.collect_schema()).to_arrow().schema
        batches = (batch for frame in self._frames for batch in frame.to_arrow().to_batches())
        return pa.RecordBatchReader.from_batches(schema, batches).__arrow_c_stream__(requested_schema)


def _later(work: Any, callback: str, is_gevent: bool) -> Any:
    result: Any = _GeventDataFrameResult() if is_gevent else _AioDataFrameResult()

    def run() -> None:
        try:
            outcome = work()
        except Exception as error:
            outcome = error
        getattr(result, callback)(outcome)

    threading.Thread(target=run, name="millpond-polars").start()
    return result


def take_over(engine: PolarsEngine) -> None:
    """Have it run every lazy plan, also those for which a script names one of Polars' own engines."""
    from polars.lazyframe import engine_config

    pl.Config.set_engine_affinity(engine)
    engine_config._ENGINE_BY_NAME.update(dict.fromkeys(engine_config._ENGINE_BY_NAME, engine))
