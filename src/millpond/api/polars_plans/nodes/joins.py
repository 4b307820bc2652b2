"""Joins: by SQL, or by Polars on pieces of both sides that have the same keys."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from millpond.api.polars_plans import dsl
from millpond.api.polars_plans.dsl import Tree, Unsupported
from millpond.api.polars_plans.expressions import trees
from millpond.api.polars_plans.expressions.evaluation import Evaluator
from millpond.api.polars_plans.expressions.scalars import is_plain, is_whole
from millpond.api.polars_plans.graph import PlanColumn, RowOrderKey, SqlStep, passed
from millpond.api.polars_plans.nodes import projections, rows
from millpond.api.polars_plans.nodes.polars_steps import hidden, in_polars, schema_of
from millpond.api.polars_plans.view import Translating, View

_KINDS = {
    "Inner": "JOIN",
    "Left": "LEFT JOIN",
    "Right": "RIGHT JOIN",
    "Full": "FULL JOIN",
    "Semi": "SEMI JOIN",
    "Anti": "ANTI JOIN",
}
_Pairs = Sequence[tuple[PlanColumn, PlanColumn]]


def join(context: Translating, node: Tree, views: Sequence[View]) -> View:
    options, (kind, condition) = node["Join"]["options"]["args"], dsl.parts(node["Join"]["condition"])
    (how, asof), names = dsl.parts(options["how"]), schema_of(node, views).names()
    left, right = views[0], views[1].renamed_apart(context)
    if options["slice"] or not left.columns or not right.columns or how not in (*_KINDS, "Cross", "AsOf"):
        raise Unsupported("Polars must join all rows at once")
    if kind == "NonEqui" or how == "Cross":
        return _on_conditions(context, left, right, names, options, condition.get("predicates", []))
    given = [trees.expanded(condition[key], view.schema) for key, view in (("left_on", left), ("right_on", right))]
    (left, own), (right, theirs) = (_keyed(context, *pair) for pair in zip((left, right), given, strict=True))
    pairs = list(zip(own, theirs, strict=True))
    by = (
        [
            (left.columns[a], right.columns[b])
            for a, b in zip(asof["left_by"] or (), asof["right_by"] or (), strict=True)
        ]
        if asof
        else []
    )
    if any(a.dtype != b.dtype and not (is_whole(a.dtype) and is_whole(b.dtype)) for a, b in (*pairs, *by)):
        raise Unsupported("its keys have different types")
    if how == "AsOf":
        return _as_of(context, node, left, right, pairs[0], by, names)
    if options["validation"] != "ManyToMany":
        return _by_polars(context, node, left, right, pairs)
    equal = "IS NOT DISTINCT FROM" if options["nulls_equal"] else "="
    tests = " AND ".join(f"{a} {equal} {b}" for a, b in pairs)
    if how in ("Semi", "Anti"):
        step = SqlStep(
            (left.step, right.step), passed(left.kept), lambda a, b: f"FROM {a} {_KINDS[how]} {b} ON {tests}"
        )
        view = replace(left, step=step, is_sorted=False)
        return view if options["maintain_order"] != "None" else replace(view, order=(), ties=view.keys)
    # Whether it coalesces shows in how many columns it gives. It then drops the keys of one side.
    ours, others = (_names(each) for each in given)
    is_coalesced = len(names) < len(left.columns) + len(right.columns)
    if is_coalesced and None in (*ours, *others):
        raise Unsupported("it coalesces keys that are not columns")
    dropped = (ours if how == "Right" else (), () if how == "Right" else others) if is_coalesced else ((), ())
    columns = [
        each
        for view, gone in zip((left, right), dropped, strict=True)
        for n, each in view.columns.items()
        if n not in gone
    ]
    merged = {}
    for name, (a, b) in zip(ours, pairs, strict=True) if is_coalesced and how == "Full" else ():
        merged[column := context.column(a.dtype)] = f"coalesce({a}, {b})"
        columns[list(left.columns).index(str(name))] = column
    return _joined(left, right, _KINDS[how], tests, names, columns, options, merged)


def _on_conditions(
    context: Translating, left: View, right: View, names: Sequence[str], options: Tree, conditions: list[Tree]
) -> View:
    """For an outer join, the pairs that match are joined back to the rows by their places."""
    how, columns = options["how"], [*left.columns.values(), *right.columns.values()]
    if how not in ("Inner", "Cross", "Left", "Right"):
        raise Unsupported(f"a {how.lower()} join on conditions needs all rows at once")
    if how == "Left":
        left, place = left.with_position(context)
    elif how == "Right":
        right, place = right.with_position(context)
    pairs = projections.where(context, _joined(left, right, "JOIN", "true", names, columns, options), conditions)
    if how in ("Inner", "Cross"):
        return pairs
    (whole, other), same = (left, right) if how == "Left" else (right, left), context.column(place.dtype)
    found = SqlStep((pairs.step,), passed(other.kept) | {same: place.name}, lambda rows: f"FROM {rows}")
    items = passed([*whole.kept, *other.kept])
    step = SqlStep((whole.step, found), items, lambda a, b: f"FROM {a} LEFT JOIN {b} ON {place} = {same}")
    return replace(pairs, step=step)


def _names(given: Sequence[Tree]) -> list[str | None]:
    return [tree["Column"] if dsl.parts(tree)[0] == "Column" else None for tree in given]


def _keyed(context: Translating, view: View, given: Sequence[Tree]) -> tuple[View, list[PlanColumn]]:
    columns = (evaluator := Evaluator(context, view)).columns(given)
    return evaluator.view, columns


def _joined(
    left: View,
    right: View,
    kind: str,
    tests: str,
    names: Sequence[str],
    columns: Sequence[PlanColumn],
    options: Tree,
    computed: Mapping[PlanColumn, str] | None = None,
) -> View:
    if len(names) != len(columns):
        raise Unsupported("Polars must choose its columns")
    items = passed([*left.kept, *right.kept]) | dict(computed or {})
    step = SqlStep((left.step, right.step), items, lambda a, b: f"FROM {a} {kind} {b} ON {tests}")
    return _in_order(View(step, dict(zip(names, columns, strict=True))), left, right, options)


def _in_order(view: View, left: View, right: View, options: Tree) -> View:
    """Rows that one side lacks come last, so an order that a NULL could lead is asked for only of row numbers."""
    promise, how = options["maintain_order"], dsl.parts(options["how"])[0]
    first, second = (
        (right, left) if promise.startswith("Right") or (promise == "None" and how == "Right") else (left, right)
    )

    def last_if_absent(side: View) -> tuple[RowOrderKey, ...]:
        may_lack = how == "Full" or (how == "Left" and side is right) or (how == "Right" and side is left)
        if may_lack and side is first and promise != "None" and not (side.is_total and len(side.keys) == 1):
            raise Unsupported("it keeps the order of a sorted frame whose rows it may lack")
        return (
            tuple(replace(key, nulls_last=True) for key in side.keys) if may_lack and len(side.keys) == 1 else side.keys
        )

    keys = (*last_if_absent(first), *last_if_absent(second))
    count = 0 if promise == "None" else len(first.order) if promise in ("Left", "Right") else len(keys)
    return replace(view, order=keys[:count], ties=keys[count:], is_total=left.is_total and right.is_total)


def _as_of(
    context: Translating,
    node: Tree,
    left: View,
    right: View,
    on: tuple[PlanColumn, PlanColumn],
    by: _Pairs,
    names: Sequence[str],
) -> View:
    how, (own, theirs) = node["Join"]["options"]["args"]["how"]["AsOf"], on
    is_known = how["strategy"] != "Nearest" and how["tolerance"] is None and how["tolerance_str"] is None
    if not is_known or not context.may_compute or not is_plain(own.dtype):
        return _by_polars(context, node, left, right, by)
    if how["check_sortedness"] and not by:
        left, right = left.checked_sorted(context, own), right.checked_sorted(context, theirs)
    keys, is_backward = [*(b for _, b in by), theirs], how["strategy"] == "Backward"
    if right.unique is None or not right.unique <= set(keys):
        right = rows.distinct_on(context, right, keys, "Last" if is_backward else "First", keeps_order=True)
    comparison = (">" if is_backward else "<") + "=" * how["allow_eq"]
    tests = " AND ".join([*(f"{a} = {b}" for a, b in by), f"{own} {comparison} {theirs}"])
    kept = [each for name, each in right.columns.items() if name not in (how["right_by"] or ())]
    kept = [each for each in kept if each != theirs] if len(left.columns) + len(kept) > len(names) else kept
    if len(columns := [*left.columns.values(), *kept]) != len(names):
        return _by_polars(context, node, left, right, by)
    step = SqlStep(
        (left.step, right.step), passed([*left.kept, *kept]), lambda a, b: f"FROM {a} ASOF LEFT JOIN {b} ON {tests}"
    )
    return replace(left, step=step, columns=dict(zip(names, columns, strict=True)), is_sorted=False)


def _by_polars(context: Translating, node: Tree, left: View, right: View, pairs: _Pairs) -> View:
    if not pairs or any(a.dtype != b.dtype for a, b in pairs):
        raise Unsupported("Polars' join_asof with these options needs all rows at once, unless it has a `by`")
    options = node["Join"]["options"]["args"]
    is_asof, is_one_sided = "AsOf" in options["how"], options["how"] in ("Semi", "Anti")
    own, theirs = (hidden([key.column for key in view.keys]) for view in (left, right))
    theirs = {} if is_asof or is_one_sided else theirs
    sides = [replace(view, columns={**view.columns, **same}) for view, same in ((left, own), (right, theirs))]
    made = in_polars(context, node, sides, "groups", list(zip(*pairs, strict=True)), same=own | theirs)
    if is_asof or is_one_sided:
        return replace(left, step=made.step, columns=made.columns, is_sorted=False, unique=None)
    return _in_order(made, left, right, options)
