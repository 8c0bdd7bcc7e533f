"""Recognises nodes that are built alike."""

import operator
from collections.abc import Hashable, Sequence

from wireloom.ir.node import CONSTANT, Node, identity, walk


class Interner:
    """Hash-conses nodes: maps all nodes of the same structure to one canonical node.

    Results from separate runs of a function can then be compared with `is`.
    """

    def __init__(self) -> None:
        self._canonical: dict[Node, Node] = {}
        self._by_structure: dict[Hashable, Node] = {}

    def __call__(self, root: Node) -> Node:
        for node in walk([root], self._canonical):
            args = tuple(map(self._canonical.__getitem__, node.args))
            if node.op is CONSTANT:
                detail = identity(node)
            elif node.op.build is None:
                detail = id(node)
            else:
                detail = node.attr if type(node.attr).__hash__ is not None else id(node.attr)
            structure = (node.op, tuple(map(id, args)), detail, node.shape, node.kind)
            if structure not in self._by_structure:
                same = node.op.build is None or all(map(operator.is_, args, node.args))
                canonical = node if same else Node(node.op, args, node.attr, node.shape, node.kind)
                self._by_structure[structure] = self._canonical[canonical] = canonical
            self._canonical[node] = self._by_structure[structure]
        return self._canonical[root]


def without_repeated_calls(roots: Sequence[Node]) -> list[Node]:
    """Intern some roots if they repeat a call of an elementary function, as both nodes at a diode's ends do.

    Merging would put each repeat into its arrays, and step control would watch each.
    """
    intern = Interner()
    calls = [node for node in walk(roots) if node.op.expansion]
    has_repeats = len(set(map(intern, calls))) < len(calls)
    return list(map(intern, roots)) if has_repeats else list(roots)
