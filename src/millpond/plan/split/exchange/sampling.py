"""What a sample says about a key: how many rows share a value, and which values are hot."""

from millpond.plan.expressions import column, fresh, sql
from millpond.plan.operators import Aggregate, Call, Filter, Op, Project, call, extend, union
from millpond.plan.repeatable import is_cheap
from millpond.plan.shapes import shape
from millpond.plan.split.goal import Goal
from millpond.plan.split.needs import FetchRows
from millpond.plan.split.planner import Planner, over_samples
from millpond.plan.split.trial import is_estimate
from millpond.records import dataclass
from millpond.tasks import Row

_BLOCKS = 16
_BLOCK_ROWS = 16_384
_MOST_HOT = 32
_CHANCE_TRIPLES = 10
# Groups are few if each has this many rows, and this much of a task's memory.
_FEW_GROUPS_ROWS, _FEW_GROUPS_BYTES = 16, 1024


@dataclass(frozen=True)
class KeySample:
    rows: float
    groups: float
    #: The most frequent hashes, each with its share of the rows.
    frequent: tuple[tuple[int, float], ...]


async def sample_keys(planner: Planner, op: Op, keys: tuple[str, ...], key_hash: str, goal: Goal) -> KeySample:
    """`op` must be cheap, and `key_hash` is SQL over `keys`."""
    conditions = tuple(below.condition.sql for below in op.walk() if isinstance(below, Filter))
    name = key_hash, conditions, shape(op).rows, is_estimate(op)
    if name not in planner.samples:
        planner.samples[name] = await _sampled(op, keys, key_hash, goal)
    sample: KeySample = planner.samples[name]
    return sample


async def _sampled(op: Op, keys: tuple[str, ...], key_hash: str, goal: Goal) -> KeySample:
    parts, covered = over_samples(op, list(dict.fromkeys(keys)), _BLOCKS, _BLOCK_ROWS)
    value, block, rows, blocks = (fresh() for _ in range(4))
    tagged = union([Project(part, {value: sql(key_hash), block: sql(str(n))}) for n, part in enumerate(parts)])
    per_block = Aggregate(tagged, (value, block), {(count := fresh()): call("count_star")})
    per_key = Aggregate(per_block, (value,), {rows: call("sum", count), blocks: call("count_star")})
    flags = {fresh(): sql(f"{blocks} = {times}") for times in (1, 2, 3)}
    top = sql(str(_MOST_HOT))
    figures = [call("sum", rows), call("count_star"), *(call("count_if", flag) for flag in flags)]
    figures += [Call("arg_max", (column(value), column(rows), top)), Call("max", (column(rows), top))]
    summary = Aggregate(extend(per_key, flags), (), {fresh(): figure for figure in figures})
    as_estimated: list[Row] = [(shape(op).rows * covered, shape(op).groups(keys), 0, 0, 0, [], [])]
    (found,) = await FetchRows(summary, goal, as_estimated, is_sample=True)
    total, seen, singles, doubles, triples, hashes, counts = found
    if not total:
        return KeySample(0, 1, ())
    # Chao's estimator, counting blocks rather than rows, since equal keys often lie together.
    unseen, most = singles * singles / (2 * doubles + 1), singles * (1 / covered - 1)
    # It takes all keys to be equally likely. Where some are far likelier, as in text, the rest may well be unique.
    is_skewed = 2 * singles > seen and triples > 2 * doubles * doubles / singles + _CHANCE_TRIPLES
    unseen = most if is_skewed else min(unseen, most)
    return KeySample(total / covered, seen + unseen, tuple((h, n / total) for h, n in zip(hashes, counts, strict=True)))


async def rows_per_key(planner: Planner, op: Op, keys: tuple[str, ...], goal: Goal) -> float:
    """From a sample, unless statistics say that the groups are few."""
    rows, groups = shape(op).rows, shape(op).groups(keys)
    if not is_cheap(op) or groups <= min(rows / _FEW_GROUPS_ROWS, goal.capacity / _FEW_GROUPS_BYTES):
        return max(1, rows / groups)
    sample = await sample_keys(planner, op, keys, f"hash({', '.join(keys)})", goal)
    return max(1, sample.rows / sample.groups)
