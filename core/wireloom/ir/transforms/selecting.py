"""Computes only some elements of an array, by moving the choice of elements ahead of elementwise operations.

Each element is computed as it is in the whole array, and so has the same bits. A choice stops at the nodes that
the caller names as `computed`, whose whole arrays are there already.
"""

from collections.abc import Callable, Container, Iterable
from functools import partial
from itertools import groupby, pairwise

import numpy as np

from wireloom.ir.node import CONSTANT, Node, Shape, Substitution, constant, rebuild, walk
from wireloom.ir.primitives.elementwise import where
from wireloom.ir.primitives.movement import (
    CONCATENATE,
    TAKE,
    VIEW,
    broadcast_to,
    concatenate,
    dense_strides,
    pack,
    ravel,
    take,
    view_positions,
)

LONG_PIECE = 32
"""A piece of a concatenation with so many elements is worth a loop of its own."""
MOST_PIECES = 8
"""`in_pieces` writes the operations out for each piece, so more would take long to compile."""
MOST_MOVES = 6
"""A gather passes so many views and concatenations. Each may multiply the copies of what lies before it."""


class _Operands:
    """Holds the nodes at which a selection stops: those `computed` anyway, and all but elementwise array operations."""

    def __init__(self, computed: Container[Node] = ()) -> None:
        self._computed = computed

    def __contains__(self, node: object) -> bool:
        return isinstance(node, Node) and (not (node.op.elementwise and node.shape) or node in self._computed)

    def of(self, root: Node) -> list[Node]:
        """Return the nodes at which a selection from a root stops."""
        candidates = [root, *(arg for node in walk([root], self) for arg in node.args)]
        return [node for node in dict.fromkeys(candidates) if node in self]


def operands_of(root: Node) -> list[Node]:
    """Return the arrays and scalars from which a root is computed element by element."""
    return _Operands().of(root)


class _Selection:
    """Rebuilds elementwise operations on some elements of their operands, which `select` picks."""

    def __init__(self, select: Callable[[Node], Node], shape: Shape, computed: Container[Node] = ()) -> None:
        self._select = select
        self._operands = _Operands(computed)
        self._substitution = Substitution({}, lambda node, args: broadcast_to(rebuild(node, args), shape))
        self._shape = shape

    def __call__(self, root: Node) -> Node:
        known = self._substitution.new
        for operand in self._operands.of(root):
            if operand not in known:
                known[operand] = self._select(operand) if operand.shape else operand
        return broadcast_to(self._substitution([root])[0], self._shape)


def sliced(choice: Node, x: Node, computed: Container[Node] = ()) -> Node:
    """Apply a view, or a take with a constant index, to x in the place of its own array."""
    return _Selection(lambda operand: rebuild(choice, [operand, *choice.args[1:]]), choice.shape, computed)(x)


def choices_from(array: Node, roots: Iterable[Node]) -> list[Node]:
    """Return the nodes below some roots that pick a fixed part of an array, and are worth being `sliced`.

    Short parts are worth it only if they are few, and all that would need the whole array beside some long ones.
    """
    picks = [node for node in walk(roots) if node.op in (VIEW, TAKE) and node.args[0] is array]
    picks = [node for node in picks if node.size < array.size and all(arg.op is CONSTANT for arg in node.args[1:])]
    long = [pick for pick in picks if pick.size >= LONG_PIECE]
    return picks if long and len(picks) - len(long) <= MOST_PIECES else long


def _grouped(joined: Node) -> list[Node]:
    """Return the pieces of a concatenation as vectors, with neighbouring short ones joined."""
    groups = groupby(joined.args, lambda piece: piece.size >= LONG_PIECE)
    return [piece for is_long, group in groups for piece in (map(ravel, group) if is_long else [pack(list(group))])]


def in_pieces(vector: Node, computed: Container[Node] = ()) -> Node:
    """Return a vector as a concatenation, if it is computed from one, so that the pieces need not be joined first."""
    joined = next((operand for operand in _Operands(computed).of(vector) if operand.op is CONCATENATE), None)
    sizes = [] if joined is None else [piece.size for piece in _grouped(joined)]
    if not 1 < len(sizes) <= MOST_PIECES:
        return vector
    spans = pairwise(np.cumsum([0, *sizes]).tolist())
    return concatenate(
        [_Selection(partial(_part, start, stop), (stop - start,), computed)(vector) for start, stop in spans]
    )


def _part(start: int, stop: int, vector: Node) -> Node:
    if vector.op is not CONCATENATE:
        return vector[start:stop]
    pieces = zip(vector.args, vector.attr, strict=False)
    return concatenate([piece[max(start - first, 0) : max(stop - first, 0)] for piece, first in pieces])


class Gather(_Selection):
    """Picks the elements of flattened arrays at some `positions`, which only the running program knows."""

    def __init__(self, positions: Node, computed: Container[Node] = (), moves: int = MOST_MOVES) -> None:
        super().__init__(self._of_operand, positions.shape, computed)
        self._computed = computed
        self._positions = positions
        self._moves = moves
        self._shifted: dict[int, Gather] = {}

    def _shifted_by(self, offset: int) -> "Gather":
        if offset not in self._shifted:
            self._shifted[offset] = Gather(
                self._positions + offset if offset else self._positions, self._computed, self._moves - 1
            )
        return self._shifted[offset]

    def _through(self, table: Node) -> "Gather":
        return Gather(take(ravel(table), self._positions), self._computed, self._moves - 1)

    def _of_operand(self, node: Node) -> Node:
        may_move = self._moves and (node.op is VIEW or node not in self._computed)
        if may_move and node.op is VIEW:
            strides, offset = node.attr
            is_dense = strides == dense_strides(node.shape)
            gather = self._shifted_by(offset) if is_dense else self._through(constant(view_positions(node)))
            return gather(node.args[0])
        if may_move and node.op is TAKE and node.args[1].op is CONSTANT and node.args[0].ndim == 1:
            table, index = node.args
            return self._through(constant(np.clip(index.attr, 0, table.size - 1)))(table)
        if may_move and node.op is CONCATENATE and len(pieces := _grouped(node)) > 1:
            return self._of_pieces(pieces)
        return take(ravel(node), self._positions)

    def _of_pieces(self, pieces: list[Node]) -> Node:
        """Pick from every piece, and keep each element of the piece that its position lies in."""
        picked, start = self._shifted_by(0)(pieces[0]), pieces[0].size
        for piece in pieces[1:]:
            gather = self._shifted_by(-start)
            own = gather(piece) if piece.size >= LONG_PIECE else take(piece, self._positions - start)
            picked = where(self._positions < start, picked, own)
            start += piece.size
        return picked
