"""Polars' serialised plan as plain values, and back.

The plan before optimisation is read, since any part of it can be handed back to Polars to run. A node or an expression
is `{variant: payload}`, or a bare name where it has no payload.
"""

import functools
import io
from collections.abc import Callable, Iterator
from typing import Any

import msgpack
import polars as pl

from millpond.records import dataclass

Tree = Any
# A word, the format's version and a hash of its schema.
_HEADER_BYTES = 79
_FRAME_KEYS = ("df", "on_columns")


class Unsupported(Exception):
    """This part of a plan has no way to be split. The text says why."""


@dataclass(eq=False)
class Input:
    """A node that another refers to."""

    node: Tree


@dataclass(frozen=True)
class PackedFrame:
    """A DataFrame in the plan, decoded only if it must be: it is a list of numbers, one for each byte."""

    packed: bytes

    def unpacked(self) -> pl.DataFrame:
        (numbers,) = msgpack.unpackb(self.packed)["value"]
        return pl.DataFrame.deserialize(io.BytesIO(bytes(numbers)))


def parts(tree: Tree) -> tuple[str, Any]:
    """Its variant and payload."""
    return (tree, None) if isinstance(tree, str) else next(iter(tree.items()))


def read(data: bytes) -> Tree:
    reader = msgpack.Unpacker(io.BytesIO(data), strict_map_key=False, max_buffer_size=len(data))
    reader.read_bytes(_HEADER_BYTES)
    found: dict[str, Any] = {}
    for _ in range(reader.read_map_header()):
        key = reader.unpack()
        found[key] = list(_frames(reader, data)) if key == "dataframes" else reader.unpack()

    @functools.cache
    def plan(index: int) -> Input:
        node = linked(found["dsl_plans"][index]["value"], "")
        while "IR" in node:  # a plan whose schema has been asked for
            node = inputs(node)[0]
        return Input(node)

    def linked(value: Any, key: str) -> Any:
        if isinstance(value, dict) and value.keys() == {"idx", "version"}:
            return found["dataframes"][value["idx"]] if key in _FRAME_KEYS else plan(value["idx"])
        if isinstance(value, dict):
            return {name: item if name == "fields" else linked(item, name) for name, item in value.items()}
        if isinstance(value, list) and value and not isinstance(value[0], int):
            return [linked(item, key) for item in value]
        return value

    return plan(found["root"]["idx"]).node


def _frames(reader: msgpack.Unpacker, data: bytes) -> Iterator[PackedFrame]:
    for _ in range(reader.read_array_header()):
        start = reader.tell()
        reader.skip()
        yield PackedFrame(data[start : reader.tell()])


@functools.cache
def _header() -> bytes:
    return pl.LazyFrame().serialize()[:_HEADER_BYTES]


def written(node: Tree) -> bytes:
    nothing = msgpack.packb({"value": None, "version": 0})
    frames, plans, places = [nothing], [nothing], dict[int, int]()

    def place(value: Input | PackedFrame) -> dict[str, int]:
        if id(value) not in places:
            slots = frames if isinstance(value, PackedFrame) else plans
            slots.append(
                value.packed if isinstance(value, PackedFrame) else packed({"value": value.node, "version": 1})
            )
            places[id(value)] = len(slots) - 1
        return {"idx": places[id(value)], "version": 1}

    def packed(value: object) -> bytes:
        return bytes(msgpack.packb(value, default=place))

    root, array = packed({"root": Input(node)})[1:], msgpack.Packer().pack_array_header
    listed = packed("dataframes"), array(len(frames)), *frames, packed("dsl_plans"), array(len(plans)), *plans
    return b"".join([_header(), b"\x83", root, *listed])


def lazy(node: Tree) -> pl.LazyFrame:
    return loaded(written(node))


def loaded(data: bytes) -> pl.LazyFrame:
    return pl.LazyFrame.deserialize(io.BytesIO(data))


def with_inputs(node: Tree, change: Callable[[Tree], Tree]) -> Tree:
    """The node over other inputs. A union has its own inside it, where all others refer to theirs."""

    def changed(value: Any) -> Any:
        if isinstance(value, Input):
            return Input(change(value.node))
        return (
            list(map(changed, value))
            if isinstance(value, list) and not isinstance(next(iter(value), 0), int)
            else value
        )

    def inner(each: Tree) -> Tree:
        return change(inputs(each)[0] if "IR" in each else each)

    variant, payload = parts(node)
    if variant == "PipeWithSchema":
        return {variant: payload | {"input": list(map(inner, payload["input"]))}}
    return {
        variant: {key: list(map(inner, item)) if key == "inputs" else changed(item) for key, item in payload.items()}
    }


def inputs(node: Tree) -> list[Tree]:
    found: list[Tree] = []
    with_inputs(node, found.append)
    return found


def leaves(root: Tree) -> list[Tree]:
    seen, found, waiting = set[int](), [], [root]
    while waiting:
        if id(node := waiting.pop()) not in seen:
            seen.add(id(node))
            waiting += (below := inputs(node))
            found += [] if below else [node]
    return found


def expression(tree: Tree) -> pl.Expr:
    return pl.Expr.deserialize(io.BytesIO(msgpack.packb(tree)))


def tree_of(given: pl.Expr) -> Tree:
    return msgpack.unpackb(given.meta.serialize(), strict_map_key=False)
