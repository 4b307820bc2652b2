"""Ways to sort rows into buckets by key, and the two ways to get a bucket's rows: reading again, or shuffling."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace

from millpond.plan import cost
from millpond.plan.expressions import fresh, sql
from millpond.plan.operators import Op, Scan, extend, select, where
from millpond.plan.repeatable import is_cheap
from millpond.plan.shapes import shape
from millpond.plan.sources.stored import Stored
from millpond.plan.split.goal import MOST_PIECES, Goal, scanned_bytes
from millpond.plan.split.late_columns import layers, narrowest, replaced
from millpond.plan.split.needs import Buckets, StoreRows
from millpond.plan.split.planner import Planner, stored_source
from millpond.records import dataclass
from millpond.tasks.outputs import SHUFFLE_SHARE

#: A shuffle makes more buckets than pieces, so that pieces can be put together from their real sizes.
BUCKETS_PER_PIECE = 3
# More buckets than this make a shuffle's blocks small, so there are more only where there are that many pieces, or
# tasks that can run at once. Blocks under the smallest cost more than shuffling a piece again.
_USUAL_BUCKETS, _SMALLEST_BLOCK = 256, 16 << 10
# Writing rows to a shuffle and reading them back costs about as much as scanning them this many times.
_SHUFFLE_SCANS = 3


class Partitioner(ABC):
    """Works on one column, which holds a key or something computed from the keys."""

    @property
    @abstractmethod
    def count(self) -> int: ...

    @abstractmethod
    def bucket(self, key: str) -> str: ...

    def routed(self, rows: Op, key: str, name: str) -> Op:
        """The rows with their buckets in a further column."""
        return extend(rows, {name: sql(f"CAST({self.bucket(key)} AS USMALLINT)", "hash")})

    def within(self, key: str, buckets: range) -> str:
        return f"{self.bucket(key)} BETWEEN {buckets.start} AND {buckets.stop - 1}"


@dataclass(frozen=True)
class ByHash(Partitioner):
    """For a column of hashes. Each hot one has a bucket of its own, after the `plain` others."""

    plain: int
    seed: int
    hot: tuple[int, ...] = ()

    @property
    def count(self) -> int:
        return self.plain + len(self.hot)

    def bucket(self, key: str) -> str:
        mixed = f"hash(xor({key}, hash({self.seed}))) % {self.plain}::UBIGINT"
        hot = "".join(f"WHEN {value}::UBIGINT THEN {self.plain + n} " for n, value in enumerate(self.hot))
        return f"(CASE {key} {hot}ELSE {mixed} END)" if hot else f"({mixed})"

    def within(self, key: str, buckets: range) -> str:
        if len(buckets) == 1 and buckets.start >= self.plain:
            return f"{key} = {self.hot[buckets.start - self.plain]}::UBIGINT"
        return super().within(key, buckets)


@dataclass(frozen=True)
class ByRange(Partitioner):
    """Bucket `n` starts at bound `n - 1`. NULLs go to the last bucket."""

    bounds: tuple[str, ...]
    #: Whether to search for all rows at once, step by step, which is quicker than nested cases but misplaces NULLs.
    in_steps: bool = False

    @property
    def count(self) -> int:
        return len(self.bounds) + 1

    def bucket(self, key: str) -> str:
        def search(low: int, high: int) -> str:
            if low == high:
                return str(low)
            middle = (low + high) // 2
            below, above = search(low, middle), search(middle + 1, high)
            return f"CASE WHEN {key} < {self.bounds[middle]} THEN {below} ELSE {above} END"

        return search(0, len(self.bounds))

    def routed(self, rows: Op, key: str, name: str) -> Op:
        if not self.in_steps:
            return super().routed(rows, key, name)
        steps = len(self.bounds).bit_length()
        padded, found = (*self.bounds, *self.bounds[-1:] * ((1 << steps) - self.count)), "0"
        for stride in (1 << step for step in reversed(range(steps))):
            bound = f"[{', '.join(padded[stride - 1 :: 2 * stride])}][{found} + 1]"
            further = sql(f"{found} * 2 + ({key} >= {bound})::INTEGER", "hash")
            rows = extend(rows, {(found := fresh()): further})
        return extend(rows, {name: sql(f"least({found}, {len(self.bounds)})::USMALLINT", "hash")})

    def within(self, key: str, buckets: range) -> str:
        return self.between(key, buckets) + f" OR {key} IS NULL" * (buckets.stop >= self.count)

    def between(self, key: str, buckets: range) -> str:
        """Plain comparisons, by which a scan skips row groups."""
        above = f"{key} >= {self.bounds[buckets.start - 1]}" if buckets.start else "true"
        return f"{above} AND {key} < {self.bounds[buckets.stop - 1]}" if buckets.stop < self.count else above


@dataclass(frozen=True, eq=False)
class Bucketed(Stored):
    """Rows shuffled by a hash of `keys`. A piece made of several buckets can be cut again without another shuffle."""

    keys: tuple[str, ...]
    partitioner: Partitioner

    def in_buckets(self, buckets: range) -> Stored:
        """They have only their share of the keys. The column with the most values stands for all keys in that."""
        share = len(buckets) / len(self.parts[0].buckets) if self.parts else 1
        name = max(self.keys, key=lambda key: self.columns[key].distinct)
        key = self.columns[name]
        fewer = replace(key, distinct=max(1, key.distinct * share), table_rows=max(1, key.table_rows * share))
        return replace(super().in_buckets(buckets), columns={**self.columns, name: fewer})


def own_buckets(inputs: Sequence[tuple[Op, Sequence[str]]]) -> list[list[Op]]:
    """The inputs bucket by bucket, if all are the same run of buckets of one shuffle by their keys; else nothing."""
    scans, runs = [], set()
    for op, keys in inputs:
        scan = layers(op, keys)[-1]
        if not isinstance(scan, Scan) or not isinstance(source := scan.source, Bucketed):
            return []
        if source.keys != tuple(scan.fields[key] for key in keys) or not all(part.is_whole for part in source.parts):
            return []
        scans.append((op, scan, source))
        runs |= {(source.partitioner, part.buckets) for part in source.parts}
    if len(runs) != 1:
        return []
    ((_, run),) = runs
    return [
        [replaced(op, scan, replace(scan, source=source.in_buckets(range(n, n + 1)))) for op, scan, source in scans]
        for n in run
    ]


class Side:
    """One input of a split operator, ready to give the rows of any run of buckets."""

    def __init__(self, op: Op, key: str, partitioner: Partitioner, hashed: tuple[str, ...] = ()) -> None:
        """`key` is SQL over the columns of `op`. If it is a hash of some, `hashed` names them."""
        self._op, self._key, self._partitioner, self._hashed = op, key, partitioner, hashed
        #: What is shuffled: `op`, or its input if that is far narrower, as it is under a pivot's tests.
        self._sent = op
        self._shuffled: Scan | None = None

    async def shuffle(self, planner: Planner, goal: Goal, *, may_narrow: bool = True) -> None:
        if self._hashed and not goal.failures:  # after a failure, the shuffle is to measure what is computed
            self._sent = narrowest(self._op, self._hashed)
        (rows, key), name = self._keyed(self._sent), fresh()
        routed = self._partitioner.routed(rows, key, name)
        buckets = Buckets(name, self._partitioner.count)
        (scan,) = await StoreRows([select(routed, [*self._sent.columns, name])], goal, buckets, may_narrow=may_narrow)
        if self._hashed:
            plain = stored_source(scan)
            scan = replace(
                scan,
                source=Bucketed(
                    plain.parts, plain.types, plain.columns, plain.narrow_types, self._hashed, self._partitioner
                ),
            )
        self._shuffled = scan

    @property
    def rows(self) -> Op:
        """All of them; from the shuffle, if there was one."""
        return replaced(self._op, self._sent, self._shuffled) if self._shuffled else self._op

    def take(self, buckets: range, share: float) -> Op:
        """`share` is the part of the rows expected in these buckets; a shuffle has counted them instead."""
        if scan := self._shuffled:
            return replaced(self._op, self._sent, replace(scan, source=stored_source(scan).in_buckets(buckets)))
        rows, key = self._keyed(self._op)
        return select(where(rows, self._partitioner.within(key, buckets), share), self._op.columns)

    def weights(self, shares: Sequence[float]) -> list[float]:
        """The bytes in each bucket."""
        if scan := self._shuffled:
            width = shape(self.rows).width() + 1
            return [rows * width for rows in stored_source(scan).bucket_rows()]
        return [share * shape(self._op).bytes for share in shares]

    def _keyed(self, op: Op) -> tuple[Op, str]:
        return (op, self._key) if self._key in op.columns else (extend(op, {(name := fresh()): sql(self._key)}), name)


def prefers_rescan(op: Op, passes: int, goal: Goal, whole: Op | None = None) -> bool:
    """`whole` is the plan that has `op` as its one input, and whose pieces could run in lanes only after a shuffle."""
    if goal.forced or goal.failures > 1 or not is_cheap(op):
        return False
    made = shape(op).bytes + shape(op).rows  # computing a value costs at least what reading it would
    shuffling = cost.seconds({"byte stored": made, "byte fetched": made}, goal.threads)
    unrepaid = 1 - goal.saved_in_lanes(whole) / shuffling if whole and made else 1
    return (passes - 1) * max(scanned_bytes(op), made) <= _SHUFFLE_SCANS * made * unrepaid


def bucket_count(pieces: int, goal: Goal) -> int:
    if goal.forced:
        return min(pieces, 1 << 15)
    slots = min(goal.parts * goal.for_lane().lanes, MOST_PIECES)
    affordable = int(goal.for_sql_lane().capacity * SHUFFLE_SHARE) // _SMALLEST_BLOCK
    return min(pieces * BUCKETS_PER_PIECE, max(_USUAL_BUCKETS, slots, min(pieces * 5 // 4, affordable, MOST_PIECES)))
