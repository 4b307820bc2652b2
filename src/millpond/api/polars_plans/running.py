"""Choosing how a plan runs, and what to try when that fails.

A small one goes to Polars as it is, in one task. Any other is translated. If its SQL then fails, as on an overflow,
it is translated again with all computing left to Polars, whose value or error is the answer.
"""

import contextlib
import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import TypeVar

import polars as pl

from millpond.api.connection import Connected
from millpond.api.frames.value import FrameValue
from millpond.api.polars_plans import dsl
from millpond.api.polars_plans.dsl import Tree, Unsupported
from millpond.api.polars_plans.graph import Emitter
from millpond.api.polars_plans.nodes.scans import input_bytes
from millpond.api.polars_plans.results import TranslatedRows, in_one_task, last_step
from millpond.api.polars_plans.translation import Translator
from millpond.api.polars_plans.version import check_version
from millpond.api.polars_plans.view import Translating
from millpond.engine.actions.actions import title_of
from millpond.errors import OutOfMemoryError, QueryError
from millpond.records import dataclass
from millpond.sizes import MiB

log = logging.getLogger("millpond")

_Value = TypeVar("_Value")
# Of a task's memory, what the input of a plan may take for Polars to be given it whole; and the most that is.
_WHOLE_SHARE, _MOST_WHOLE_BYTES = 1 / 16, 32 * MiB


@dataclass(frozen=True)
class PolarsRun:
    session: Connected
    is_strict: bool

    def collect(self, plans: Sequence[pl.LazyFrame]) -> list[pl.DataFrame]:
        try:
            roots = [dsl.read(plan.serialize()) for plan in plans]
        except (pl.exceptions.PolarsError, RecursionError) as error:
            return self._in_this_process(plans, error)
        if len(roots) == 1 and "SinkMultiple" in roots[0]:
            self._as_action(dsl.inputs(roots[0]))
            return [pl.DataFrame()]
        return self._as_action(roots)

    def _as_action(self, roots: Sequence[Tree]) -> list[pl.DataFrame]:
        with self.session._live().engine.actions.doing(title_of):
            return self._collected(roots)

    def _collected(self, roots: Sequence[Tree]) -> list[pl.DataFrame]:
        config, is_small = self.session._live().runtime.config, self._is_small(roots)
        if is_small and (config.partitions or 1) == 1:
            with contextlib.suppress(OutOfMemoryError), _as_polars_raises():
                self.translated(roots, may_compute=True) if self.is_strict else None
                return [in_one_task(self.session, root) for root in roots]
        try:
            return self._either_way(roots, lambda made: list(map(_delivered, roots, made)))
        except Unsupported as reason:
            why = str(reason)
        except Exception as error:
            if self.is_strict or not is_small or isinstance(error, OutOfMemoryError):
                raise
            why = f"in pieces it raised {type(error).__name__}"  # Polars may never have computed that part
            log.debug("%s", why, exc_info=True)
        with _as_polars_raises():
            return [in_one_task(self.session, root, [("Polars' plan", why)]) for root in roots]

    def batches(self, plan: pl.LazyFrame, *, keeps_order: bool) -> Iterator[pl.DataFrame]:
        try:
            root = dsl.read(plan.serialize())
        except (pl.exceptions.PolarsError, RecursionError):
            root = None
        if root is None or self._is_small([root]):
            yield from self.collect([plan])
            return

        def started(made: Sequence[TranslatedRows]) -> tuple[pl.DataFrame | None, Iterator[pl.DataFrame]]:
            return next(rest := made[0].batches(), None), rest

        try:
            first, rest = self._either_way([root], started, keeps_order=keeps_order)
        except Unsupported:
            yield from self.collect([plan])
            return
        with _as_polars_raises(), contextlib.closing(rest):  # type: ignore[type-var]
            yield from () if first is None else [first]
            yield from rest

    def _is_small(self, roots: Sequence[Tree]) -> bool:
        most = min(_MOST_WHOLE_BYTES, self.session._live().runtime.config.capacity * _WHOLE_SHARE)
        return all(input_bytes(root) <= most for root in roots)

    def _either_way(
        self, roots: Sequence[Tree], use: Callable[[Sequence[TranslatedRows]], _Value], *, keeps_order: bool = True
    ) -> _Value:
        with _as_polars_raises():
            try:
                return use(self.translated(roots, may_compute=True, keeps_order=keeps_order))
            except QueryError as error:
                if error.__cause__ is not None or isinstance(error, _Refusal):
                    raise
                log.debug("SQL failed, so Polars computes all: %s", error)
            return use(self.translated(roots, may_compute=False, keeps_order=keeps_order))

    def translated(self, roots: Sequence[Tree], *, may_compute: bool, keeps_order: bool = True) -> list[TranslatedRows]:
        engine = self.session._live().engine
        sources = [dsl.inputs(root)[0] if "Sink" in root else root for root in roots]
        for source in sources:
            dsl.lazy(source).collect_schema()  # which raises Polars' own error for a plan that is wrong
        translator = Translator(Translating(engine, self._is_small(roots), may_compute))
        try:
            views = list(map(translator.view, sources))
        except Unsupported as reason:
            self._refuse(str(reason))
            raise
        last = [
            last_step(view, keeps_order=keeps_order and _keeps_order(root))
            for view, root in zip(views, roots, strict=True)
        ]
        emitter = Emitter(engine, last)
        for reason_text in emitter.reasons:
            self._refuse(reason_text)
        return [TranslatedRows.of(self.session, *pair) for pair in zip(views, emitter.relations(), strict=True)]

    def _refuse(self, reason: str) -> None:
        if self.is_strict:
            raise _Refusal(f"a step of this plan cannot be split, which strict=True forbids: {reason}")

    def _in_this_process(self, plans: Sequence[pl.LazyFrame], error: Exception) -> list[pl.DataFrame]:
        reason = f"it cannot be sent to an executor ({str(error).splitlines()[0]})"
        self._refuse(reason)
        log.warning("Polars runs this plan in the program's own process, outside any task's limit: %s", reason)
        return [plan.collect(engine=pl.StreamingEngine()) for plan in plans]


def scanned(session: Connected, plan: pl.LazyFrame) -> FrameValue:
    """The queries that read it are not run a second way, so an overflow in it is SQL's error."""
    check_version()
    if not isinstance(plan, pl.LazyFrame):
        raise QueryError(f"scan_polars takes a LazyFrame, not {type(plan).__name__}; see from_polars")
    try:
        (rows,) = PolarsRun(session, is_strict=False).translated([dsl.read(plan.serialize())], may_compute=True)
    except Unsupported as reason:
        raise QueryError(f"this plan of Polars' cannot be scanned: {reason}") from None
    if not rows.columns:
        raise QueryError("a frame needs at least one column")
    return replace(rows.named(), is_ordered=True)


class _Refusal(QueryError):
    pass


def _keeps_order(root: Tree) -> bool:
    if "Sink" not in root or isinstance(payload := root["Sink"]["payload"], str):
        return True
    options = dsl.parts(payload)[1]
    return bool(options.get("unified_sink_args", options)["maintain_order"])


def _delivered(root: Tree, rows: TranslatedRows) -> pl.DataFrame:
    if "Sink" not in root or root["Sink"]["payload"] == "Memory":
        return rows.collected()
    rows.sink(root)
    return pl.DataFrame()


@contextlib.contextmanager
def _as_polars_raises() -> Iterator[None]:
    """What Polars or the user's function has raised in an executor is raised here as itself."""
    try:
        yield
    except QueryError as error:
        if error.__cause__ is None or isinstance(error.__cause__, QueryError):
            raise
        raise error.__cause__ from None
