"""Finds *siblings*: reductions of long rows that need no result of each other, so that one loop can compute them all.

That loop reads each element once, and the siblings' chains of operations overlap. Each keeps its own order and bits.
"""

from collections import Counter
from collections.abc import Hashable

from wireloom.ir.node import Node
from wireloom.ir.primitives.reductions import REDUCE

LONG_ROW = 128
"""The fewest elements of a sibling's row."""
MOST_SIBLINGS = 5
"""The partial results of more would not fit in the registers."""


def loop_form(node: Node) -> Hashable | None:
    """Return what a reduction must have in common with its siblings, or None for a node that can have none."""
    if node.op is not REDUCE or node.size > 1 or node.kind != "f":
        return None
    _, axis, ways = node.attr
    operand = node.args[0]
    return (operand.shape, ways) if axis == node.ndim and operand.size >= LONG_ROW else None


def with_siblings_together(order: list[Node]) -> list[Node]:
    """Reorder nodes so that siblings are neighbours. Arguments stay before their users."""
    forms = {node: form for node in order if node.op is REDUCE and (form := loop_form(node))}
    if len(forms) < 2:
        return order
    generation: dict[Node, int] = {}
    for node in order:
        generation[node] = max((generation.get(arg, 0) for arg in node.args), default=0) + (node in forms)
    families = Counter((generation[node], form) for node, form in forms.items())
    if len(families) == len(forms):
        return order
    ranks = {family: rank for rank, family in enumerate(families)}
    return sorted(
        order, key=lambda node: (generation[node], ranks.get((generation[node], forms.get(node)), len(ranks)))
    )
