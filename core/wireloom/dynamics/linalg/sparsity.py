"""Which elements of a Jacobian can differ from 0, read from the array program."""

from functools import reduce
from operator import or_
from typing import NamedTuple

import numpy as np

from wireloom.dynamics.linalg.patterns import Pattern, identity
from wireloom.ir.node import CONSTANT, Node, evaluate, walk
from wireloom.ir.primitives.elementwise import MULTIPLY, SLOPES
from wireloom.ir.primitives.movement import CONCATENATE, SCATTER_ADD, TAKE, VIEW
from wireloom.ir.primitives.reductions import REDUCE


class _TooDense(Exception):
    pass


class _Dependence(NamedTuple):
    """Row rows[i] of the matrix marks what element i of a node depends on. Views only pick other rows."""

    matrix: Pattern
    rows: np.ndarray


def jacobian_pattern(root: Node, source: Node, most_entries: int) -> Pattern | None:
    """Return a matrix of truth values, or None if it or any on the way would have too many entries."""
    propagation = _Propagation(source, most_entries)
    try:
        for node in walk([root], {source}):
            propagation.visit(node)
        return propagation.spelled_out(root)
    except _TooDense:
        return None


def _numbered(node: Node) -> np.ndarray:
    return np.arange(node.size).reshape(node.shape)


def _known(node: Node) -> np.ndarray | None:
    """Return the value of a constant, or of a view of one."""
    is_known = (node.args[0] if node.op is VIEW else node).op is CONSTANT
    return evaluate([node], {})[0] if is_known else None


class _Propagation:
    def __init__(self, source: Node, most_entries: int) -> None:
        self.width, self.most_entries = source.size, most_entries
        self.patterns = {source: _Dependence(identity(source.size), _numbered(source))}

    def visit(self, node: Node) -> None:
        if node.kind != "f" or node.op.derivative is None:
            return
        slopes = SLOPES.get(node.op) or node.args
        moving = [at for at, arg in enumerate(node.args) if arg in self.patterns and slopes[at] is not None]
        if not moving:
            return
        first = self.patterns[node.args[moving[0]]]
        if node.op is VIEW:
            self.patterns[node] = first._replace(rows=node.op.value(node, first.rows))  # type: ignore[misc]
        elif node.op is TAKE and (index := _known(node.args[1])) is not None:
            self.patterns[node] = first._replace(rows=np.take(first.rows, index, axis=0, mode="clip"))
        elif node.op.elementwise and len(moving) == 1 and _mask(node, moving[0]) is None:
            self.patterns[node] = first._replace(rows=np.broadcast_to(first.rows, node.shape))
        elif node.op is CONCATENATE:
            self._keep(node, Pattern.stacked([self.spelled_out(arg) for arg in node.args]))
        elif node.op.elementwise or node.op is REDUCE or node.op is SCATTER_ADD:
            self._keep(node, reduce(or_, (self._gathered(node, at) for at in moving)))
        else:
            self._mix(node, [node.args[at] for at in moving])

    def spelled_out(self, node: Node) -> Pattern:
        if node not in self.patterns:
            return Pattern(np.zeros(node.size + 1, int), np.arange(0), self.width)
        matrix, rows = self.patterns[node]
        self._afford(rows.size)
        self._afford(matrix.lengths[rows].sum())
        return matrix.picked(np.ravel(rows))

    def _keep(self, node: Node, matrix: Pattern) -> None:
        self.patterns[node] = _Dependence(matrix, _numbered(node))

    def _afford(self, entries: int) -> None:
        if entries > self.most_entries:
            raise _TooDense

    def _gathered(self, node: Node, position: int) -> Pattern:
        """Return the pattern that a node gets from an argument, each element of which goes to one of its own."""
        (matrix, rows), mask = self.patterns[node.args[position]], _mask(node, position)
        self._afford(node.size)
        targets = _numbered(node)
        if node.op is REDUCE:
            targets = np.expand_dims(targets, node.attr[1])
        elif node.op is SCATTER_ADD:
            if (index := _known(node.args[1])) is None:
                self._mix(node, [node.args[0]])
                return self.spelled_out(node)
            targets = np.take(targets, index, axis=0, mode="clip")
        targets, rows = np.broadcast_arrays(targets, rows)
        self._afford(rows.size if mask is None else int(np.count_nonzero(mask)))
        targets, rows = (np.ravel(both) if mask is None else both[mask] for both in (targets, rows))
        self._afford(matrix.lengths[rows].sum())
        sources = matrix.picked(rows)
        return Pattern.of(targets[sources.rows], sources.columns, node.size, self.width)

    def _mix(self, node: Node, args: list[Node]) -> None:
        """Let every element depend on all that the arguments do."""
        columns = np.concatenate([self.spelled_out(arg).columns for arg in args])
        matrix = Pattern.of(np.zeros_like(columns), columns, 1, self.width)
        self.patterns[node] = _Dependence(matrix, np.broadcast_to(0, node.shape))


def _mask(node: Node, position: int) -> np.ndarray | None:
    """Return where a factor of a product counts, if the other is a constant array. That finds the zeros of a matrix."""
    if node.op is MULTIPLY or (node.op is REDUCE and len(node.args) == 2):
        other = _known(node.args[1 - position])
        if other is not None and other.shape and not other.all():
            return other != 0
    return None
