"""Looking into expressions, and expanding those that stand for several columns."""

import copy
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import polars as pl

from millpond.api.polars_plans import dsl
from millpond.api.polars_plans.carriers import Dtype
from millpond.api.polars_plans.dsl import Tree, Unsupported, parts

Schema = Mapping[str, Dtype]
_Path = tuple[Any, ...]

# Where each variant keeps the expressions that it works on. Those within a list or a struct are not listed.
_OPERANDS = {
    "Alias": (0,),
    "BinaryExpr": ("left", "right"),
    "Ternary": ("predicate", "truthy", "falsy"),
    "Gather": ("expr", "idx"),
    "SortBy": ("expr", "by"),
    "Filter": ("input", "by"),
    "Slice": ("input", "offset", "length"),
    "Over": ("function", "partition_by"),
    "Rolling": ("function", "index_column"),
    **dict.fromkeys(("Cast", "Sort", "RenameAlias", "Eval", "StructEval"), ("expr",)),
    **dict.fromkeys(("Function", "AnonymousFunction", "Explode"), ("input",)),
}
# These take all that a selector stands for in one call.
_GATHERING = ("Horizontal", "AsStruct", "Coalesce", "Concat", "RowEncode")
_RANDOM = {"Random", "Sample", "Shuffle", "AnonymousFunction", "FfiPlugin"}


def _paths(tree: Tree) -> list[_Path]:
    variant, payload = parts(tree)
    if variant == "KeepName":
        return [(variant,)]
    if variant == "Agg":
        name, inner = parts(payload)
        return [(variant, name, *([0] if isinstance(inner, list) else ["input"] if "input" in inner else []))]
    found: list[_Path] = [(variant, "order_by", 0)] if variant == "Over" and payload["order_by"] else []
    for key in _OPERANDS.get(variant, ()):
        is_list = isinstance(payload[key], list)
        found += [(variant, key, n) for n in range(len(payload[key]))] if is_list else [(variant, key)]
    return found


def _at(tree: Tree, path: _Path) -> Tree:
    return _at(tree[path[0]], path[1:]) if path else tree


def _put(tree: Tree, path: _Path, value: Tree) -> Tree:
    if not path:
        return value
    changed = copy.copy(tree)
    changed[path[0]] = _put(tree[path[0]], path[1:], value)
    return changed


def operands(tree: Tree) -> list[Tree]:
    return [_at(tree, path) for path in _paths(tree)]


def with_operands(tree: Tree, change: Callable[[Tree], Tree]) -> Tree:
    for path in _paths(tree):
        tree = _put(tree, path, change(_at(tree, path)))
    return tree


def called(tree: Tree) -> tuple[str, Any]:
    """The name of its function or aggregate, with that of its family, and its options; else its variant and payload."""
    variant, payload = parts(tree)
    if variant not in ("Function", "Agg"):
        return variant, payload
    name, options = parts(payload["function"] if variant == "Function" else payload)
    if name in ("Boolean", "StringExpr", "TemporalExpr", "StructExpr", "ListExpr", "ArrayExpr", "Range"):
        inner, options = parts(options)
        return f"{name.removesuffix('Expr')}.{inner}", options
    return name, options


def bare(tree: Tree) -> Tree:
    """Without what only names it."""
    return bare(operands(tree)[0]) if parts(tree)[0] in ("Alias", "KeepName", "RenameAlias") else tree


def _words(value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict):
        for key, item in value.items():
            yield key, item
            yield from _words(item) if key not in ("Column", "String") else ()
    elif isinstance(value, list) and value and not isinstance(value[0], int):
        yield from (pair for item in value for pair in _words(item))
    elif isinstance(value, str):
        yield value, None


def reads_rows(tree: Tree) -> bool:
    return any(word in ("Column", "Selector", "Len") for word, _ in _words(tree))


def outside_groups(tree: Tree) -> Iterator[Tree]:
    """It and its parts, outermost first, but not those that are computed for each group."""
    yield tree
    for operand in () if parts(tree)[0] in ("Over", "Rolling") else operands(tree):
        yield from outside_groups(operand)


def replaced(tree: Tree, old: list[Tree], new: list[Tree]) -> Tree:
    """Among the parts that `outside_groups` gives."""
    if tree in old:
        return new[old.index(tree)]
    return tree if parts(tree)[0] in ("Over", "Rolling") else with_operands(tree, lambda each: replaced(each, old, new))


def columns_read(tree: Tree, schema: Schema) -> list[str]:
    found = list(_words(tree))
    if any(word == "Selector" for word, _ in found):
        return list(schema)
    return list(dict.fromkeys(name for word, name in found if word == "Column" and name in schema))


def is_constant(tree: Tree) -> bool:
    """Whether it is one value, which reads nothing and calls none of the user's code."""
    if any(word in _RANDOM or word in ("Column", "Selector", "Len") for word, _ in _words(tree)):
        return False
    variant, payload = parts(bare(tree))
    if variant == "Literal" and "Series" in payload:
        return pl.select(dsl.expression(tree)).height == 1
    return is_scalar(tree, {}) and all(map(is_constant, operands(tree)))


def _empty(tree: Tree, schema: Schema) -> pl.LazyFrame:
    return pl.LazyFrame(schema={name: schema[name] for name in columns_read(tree, schema)})


def outputs(tree: Tree, schema: Schema) -> Schema:
    return _empty(tree, schema).select(dsl.expression(tree)).collect_schema()


def dtype_of(tree: Tree, schema: Schema) -> Dtype:
    variant, payload = parts(tree)
    if called(tree)[0] == "RowEncode":  # its own type has no class in Python, so it is always cast to this
        return pl.Binary()
    return schema[payload] if variant == "Column" else next(iter(outputs(tree, schema).values()))


def _needs(tree: Tree, schema: Schema) -> dict[str, Dtype]:
    return {name: schema[name] for name in columns_read(tree, schema)}


def is_scalar(tree: Tree, schema: Schema) -> bool:
    return dsl.expression(tree).meta.is_scalar(schema=_needs(tree, schema))


def keeps_length(tree: Tree, schema: Schema) -> bool:
    """Whether it gives a value for each row, or one for all."""
    return dsl.expression(tree).meta.is_length_preserving(schema=_needs(tree, schema)) or is_scalar(tree, schema)


def is_row_wise(tree: Tree, schema: Schema) -> bool:
    if parts(tree)[0] == "Column" or is_constant(tree):
        return True

    def as_scalars(each: Tree) -> Tree:
        """Polars does not count a series of one value as a scalar, though it is used as one."""
        is_series = parts(each)[0] == "Literal" and "Series" in each["Literal"] and is_constant(each)
        return (
            {"Literal": dsl.tree_of(pl.lit(None, dtype_of(each, {})))["Literal"]}
            if is_series
            else with_operands(each, as_scalars)
        )

    tree = as_scalars(tree)
    return dsl.expression(tree).meta.is_row_separable(schema=_needs(tree, schema)) and keeps_length(tree, schema)


def selected(selector: Tree, schema: Schema) -> list[str]:
    return list(outputs({"Selector": selector}, schema))


def expanded(trees: list[Tree], schema: Schema) -> list[Tree]:
    """Each with one output."""
    return [each for tree in trees for each in _expanded(tree, schema)]


def _expanded(tree: Tree, schema: Schema) -> list[Tree]:
    variant, payload = parts(tree)
    if variant == "Selector":
        return [{"Column": name} for name in selected(payload, schema)]
    name, _ = called(tree)
    gathers = variant == "Function" and any(word in name for word in _GATHERING) and "Vertical" not in name
    gathers |= variant == "AnonymousFunction" and "INPUT_WILDCARD_EXPANSION" in str(payload["options"])
    for key in ["input"] * gathers + {"Over": ["partition_by"], "SortBy": ["by"]}.get(variant, []):
        tree = _put(tree, (variant, key), expanded(payload[key], schema))
    options = {path: _expanded(_at(tree, path), schema) for path in _paths(tree)}
    if len(counts := {len(each) for each in options.values()} - {1}) > 1:
        raise Unsupported("its selectors stand for different numbers of columns")
    results = []
    for number in range(counts.pop() if counts else 1):
        for path, each in options.items():
            tree = _put(tree, path, each[number % len(each)])
        results.append(tree)
    if name != "Struct.SelectFields":
        return results
    fields = ((each, field) for each in results for field in outputs(each, schema))
    return [_put(each, (variant, "function"), {"StructExpr": {"FieldByName": field}}) for each, field in fields]
