"""Reading the leaves of an exported plan: table functions and lists of values."""

from collections.abc import Callable, Mapping, Sequence

from millpond.plan.duck.dialect import FunctionKinds
from millpond.plan.duck.expressions import arguments, to_expr
from millpond.plan.duck.reads import READERS
from millpond.plan.duck.syntax import Node, expression_text, table_text
from millpond.plan.expressions import Expression
from millpond.plan.sources import placeholder
from millpond.plan.sources.base import Inspector, Source, TableCall
from millpond.plan.sources.csv.dialect import TYPE_OPTIONS
from millpond.plan.sources.registry import TABLE_FUNCTIONS, Registry
from millpond.plan.sources.simple import ReadOnce
from millpond.records import dataclass
from millpond.tasks import FileStamp


@dataclass(frozen=True)
class Bindings:
    """What the session knows that the plan's text does not say."""

    functions: FunctionKinds
    inspector: Inspector
    registry: Registry
    #: The tables that stand in the plan as placeholders, by name.
    bound: Mapping[str, Source]
    #: Whether a table or a setting gives strings a collation.
    has_collations: bool
    #: CSV columns whose declared type is Millpond's doing, and so may be widened again.
    widened: frozenset[str]
    #: The files that each call's patterns match; none unless they are all plain files. It remembers them.
    listed: Callable[[Sequence[Sequence[str]]], Sequence[tuple[FileStamp, ...]]]


def file_patterns(node: Node) -> Sequence[str]:
    """Those of a table function that reads files, if they are constants."""
    values, _ = split_arguments(call := node["function"])
    is_reader = call["function_name"] in READERS and len(values) == 1
    return (strings(to_expr(values[0], frozenset())) or ()) if is_reader else ()


def function_source(node: Node, around: Bindings) -> Source:
    call = node["function"]
    name, values, options = call["function_name"], *split_arguments(call)
    args = [to_expr(value, around.functions.volatile) for value in values]
    source: Source | None = None
    if node.get("with_ordinality") != "WITH_ORDINALITY" and args:
        if name in TABLE_FUNCTIONS:
            named = {option: to_expr(value, around.functions.volatile) for option, value in options.items()}
            source = TABLE_FUNCTIONS[name](TableCall(name, args, named, around.inspector))
        elif name == "repeat_row" and (args[-1].constant or "").startswith(placeholder.TAG):
            source = around.bound.get((args[-1].constant or "").removeprefix(placeholder.TAG))
        elif files := around.listed([file_patterns(node)])[0]:
            texts = {option: expression_text(value) for option, value in options.items()}
            declared = declared_types(options)
            declared = None if declared is None else declared - around.widened
            source = around.registry.files(
                name, files, texts, declared, around.inspector, is_collated=around.has_collations
            )
    return source or read_once(name, node)


def read_once(name: str, node: Node, rows: int = 1000) -> Source:
    table = Expression("table", (), "", lambda: table_text(node))
    return ReadOnce(name, table, len(node["column_name_alias"]), rows)


def split_arguments(call: Node) -> tuple[list[Node], dict[str, Node]]:
    """A table function's positional arguments, and its options, written as `name := value` or `name = value`."""
    values, options = [], {}
    for argument in call["arguments"]:
        node = argument["expression"]
        if argument.get("name"):
            options[argument["name"].lower()] = node
        elif node["type"] == "COMPARE_EQUAL" and len(node["left"].get("column_names", ())) == 1:
            options[node["left"]["column_names"][0].lower()] = node["right"]
        else:
            values.append(node)
    return values, options


def strings(expr: Expression) -> list[str] | None:
    """The texts of a constant or of a list of constants."""
    while expr.op == "cast":
        expr = expr.args[0]
    texts = [item.constant for item in (expr.args if expr.op == "list_value" else [expr])]
    return [text for text in texts if text] if all(texts) else None


def declared_types(options: Mapping[str, Node]) -> frozenset[str] | None:
    """The columns of a CSV file whose types the user gave by name; None if they were given by position."""
    node = next((options[name] for name in TYPE_OPTIONS if name in options), None)
    if node is None:
        return frozenset()
    while node["class"] == "CAST":
        node = node["child"]
    if node.get("function_name") != "struct_pack":
        return None
    return frozenset(field["alias"] for field in arguments(node))
