"""Value numbering: nodes that are computed in the same way get the same number, whichever method made them."""

from collections.abc import Hashable

from wireloom.ir.node import CONSTANT, Node, identity, walk
from wireloom.ir.primitives.callbacks import LIKE
from wireloom.ir.primitives.movement import CONCATENATE, VIEW
from wireloom.ir.primitives.reductions import REDUCE


def traced(node: Node) -> Node:
    """Return the trace of a method that `debug` calls as Python, and any other node itself."""
    while node.op is LIKE:
        node = node.args[1]
    return node


class ValueNumbering:
    """Gives each node its number, when it is first asked for."""

    def __init__(self) -> None:
        self._numbers: dict[Node, int] = {}
        self._by_key: dict[Hashable, int] = {}

    def __call__(self, node: Node) -> int:
        numbers = self._numbers
        if node not in numbers:
            for each in walk([node], numbers):
                numbers[each] = numbers[each.args[1]] if each.op is LIKE else self._number(each)
        return numbers[node]

    def _number(self, node: Node) -> int:
        key: Hashable = node
        if node.op is CONSTANT:
            key = float(node.attr) if not node.shape else identity(node) if node.ndim == 1 else node
        elif node.args:
            # Another primitive's static data need not be comparable, so it counts as equal only to itself.
            attr = node.attr if node.op in (VIEW, CONCATENATE, REDUCE) or node.attr is None else id(node.attr)
            key = (node.op, attr, node.shape, node.kind, *(self._numbers[arg] for arg in node.args))
        return self._by_key.setdefault(key, len(self._by_key))
