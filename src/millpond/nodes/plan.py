"""A graph of nodes, known by its last one."""

from millpond.nodes.base import Node
from millpond.nodes.context import Context


class LogicalPlan:
    def __init__(self, ctx: Context, root_node: Node) -> None:
        if not isinstance(root_node, Node):
            raise TypeError(f"a plan ends in a node, not in {type(root_node).__name__}")
        self.ctx, self.root_node = ctx, root_node

    @property
    def nodes(self) -> dict[int, Node]:
        """By their ids, inputs first."""
        return {node.id: node for node in self._in_order()}

    def explain_str(self) -> str:
        """A line for each node, from the last to the sources."""
        return "\n".join(
            f"{node}: {node.num_partitions} partitions"
            + f" from {', '.join(map(str, node.input_deps))}" * bool(node.input_deps)
            for node in reversed(self._in_order())
        )

    def __str__(self) -> str:
        return self.explain_str()

    def _in_order(self) -> list[Node]:
        found: dict[Node, None] = {}
        stack = [self.root_node]
        while stack:
            if pending := [dep for dep in stack[-1].input_deps if dep not in found]:
                stack += reversed(pending)
            else:
                found[stack.pop()] = None
        return list(found)
