"""Finds the nodes whose inner graphs, such as a root's equations, differ only in their real numbers."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from itertools import compress

from wireloom.ir.node import CONSTANT, Node, identity, walk
from wireloom.ir.transforms.merging import MANY


def like_graphs(graphs: Mapping[Node, Sequence[Node]]) -> Iterator[dict[Node, list[Node]]]:
    """Given the roots of a graph for each of some nodes, yield the groups that are large enough to merge.

    A group has, for each of its nodes, the constants in which the graphs differ, in matching order. The roots must
    include all symbols, which are told apart only by their places there.
    """
    groups: dict[Hashable, dict[Node, list[Node]]] = defaultdict(dict)
    for node, roots in graphs.items():
        key, numbers = _outline(roots)
        groups[key][node] = numbers
    for group in groups.values():
        if len(group) >= MANY:
            differs = [len(set(map(identity, column))) > 1 for column in zip(*group.values(), strict=True)]
            yield {node: list(compress(numbers, differs)) for node, numbers in group.items()}


def _outline(roots: Sequence[Node]) -> tuple[Hashable, list[Node]]:
    """Return a key that graphs share if they differ only in their real numbers, and those numbers."""
    order = walk(roots)
    place = {node: number for number, node in enumerate(order)}
    numbers = [node for node in order if node.op is CONSTANT and node.kind == "f"]

    def fixed_data(node: Node) -> Hashable:
        if node.op is CONSTANT:
            return None if node.kind == "f" else identity(node)
        return node.attr

    steps = [(node.op, fixed_data(node), node.shape, node.kind, *map(place.get, node.args)) for node in order]
    return (tuple(map(place.get, roots)), *steps), numbers
