"""What the SQL of an aggregate or a window needs from the evaluator that asks for it."""

from collections.abc import Mapping, Sequence
from typing import Protocol

from millpond.api.polars_plans.carriers import Dtype
from millpond.api.polars_plans.dsl import Tree
from millpond.api.polars_plans.graph import PlanColumn, RowOrderKey
from millpond.api.polars_plans.view import Translating


class Evaluating(Protocol):
    context: Translating

    @property
    def schema(self) -> Mapping[str, Dtype]: ...

    @property
    def order(self) -> tuple[RowOrderKey, ...]: ...

    def dtype(self, tree: Tree) -> Dtype: ...

    def column(self, tree: Tree) -> PlanColumn: ...

    def settled_order(self) -> tuple[RowOrderKey, ...]: ...

    def over(self, order: Sequence[RowOrderKey], frame: str = "", also: Sequence[PlanColumn] = ()) -> str: ...

    def place_in_group(self, order: Sequence[RowOrderKey]) -> PlanColumn: ...

    def order_keys(
        self, given: Sequence[Tree], descending: Sequence[bool], nulls_last: Sequence[bool]
    ) -> list[RowOrderKey]: ...

    def named(self, column: PlanColumn) -> Tree: ...
