"""The primitive that reduces an axis: sums, dot products, products and extremes."""

from collections.abc import Sequence

import numpy as np

from wireloom.ir.node import CONSTANT, Node, Operand, Primitive, constant, rebuild, rewrite
from wireloom.ir.primitives.elementwise import MULTIPLY, cast, promote, where
from wireloom.ir.primitives.movement import as_node, broadcast_to, full, move_axis, ravel, repeat_last, reshape

SHORT = 8
"""Rows of fewer elements are reduced from first to last, with one accumulator."""
_VERY_LONG = 512
_MOST_ACCUMULATORS = 16
_EXPANSION_WORK = 16
"""How many operations an elementary function such as exp is counted as."""
_UFUNCS: dict[str, np.ufunc] = {
    "sum": np.add,
    "prod": np.multiply,
    "max": np.maximum,
    "min": np.minimum,
    "any": np.logical_or,
    "all": np.logical_and,
}


def _accumulators(shape: tuple[int, ...], axis: int) -> int:
    """Choose the number n of interleaved accumulators that a reduction uses.

    Accumulator p takes the elements p, p + n, ... The two halves of the accumulators are then combined until one is
    left, and the leftover elements follow in order. The order is fixed here so that one lane and many give the same
    bits.
    """
    length = shape[axis]
    rows = int(np.prod(shape[:axis]))
    if axis < len(shape) - 1 or length < SHORT:
        return 1
    if length >= 64 and rows < 4:
        return _MOST_ACCUMULATORS
    return 8 if length >= 32 else 4


def _reduction(how: str, args: Sequence[Node], axis: int, accumulators: int | None = None) -> Node:
    first = args[0]
    shape = first.shape[:axis] + first.shape[axis + 1 :]
    if first.shape[axis] == 1:
        return reshape(first * args[1] if how == "dot" else first, shape)
    node = Node(REDUCE, tuple(args), (how, axis, accumulators or _accumulators(first.shape, axis)), shape, first.kind)
    if first.size == 0:
        return constant(_value(node, *(np.empty(arg.shape, arg.dtype) for arg in args)))
    if all(arg.op is CONSTANT for arg in args):
        with np.errstate(all="ignore"):
            return constant(_value(node, *(arg.attr for arg in args)))
    return node


def reduce(how: str, x: Operand, axis: int | None = None) -> Node:
    """Reduce one axis of x, or all of x, by "sum", "prod", "max", "min", "any" or "all"."""
    x = cast(x, "b") if how in ("any", "all") else promote(x, least="i")[0]
    return _reduction(how, [ravel(x)], 0) if axis is None else _reduction(how, [x], axis % x.ndim)


def widened(root: Node) -> Node:
    """Give each reduction of a few very long rows twice the accumulators, which hide its latency. That changes bits.

    It suits only a program that never has lanes. With lanes, each accumulator would take its own code and registers.
    """

    def rule(node: Node, args: list[Node]) -> Node:
        if node.op is REDUCE and node.attr[2] == _MOST_ACCUMULATORS and args[0].shape[-1] >= _VERY_LONG:
            return _reduction(node.attr[0], args, node.attr[1], 2 * _MOST_ACCUMULATORS)
        return rebuild(node, args)

    return rewrite([root], {}, rule)[0]


def dot_along(a: Operand, b: Operand, axis: int) -> Node:
    """Sum a*b along an axis of their broadcast shape, with fused multiply-adds."""
    a, b = promote(as_node(a), as_node(b), least="i")
    shape = np.broadcast_shapes(a.shape, b.shape)
    return _reduction("dot", [broadcast_to(a, shape), broadcast_to(b, shape)], axis % len(shape))


def sum_of_products(x: Node, axis: int) -> Node:
    """Sum along an axis. If x is a product, fuse it, as `@` would."""
    return dot_along(x.args[0], x.args[1], axis) if x.op is MULTIPLY else reduce("sum", x, axis)


def work_of(node: Node) -> int:
    """Return roughly how many operations a node takes."""
    return node.args[0].size if node.op is REDUCE else node.size * (_EXPANSION_WORK if node.op.expansion else 1)


def _value(node: Node, x: np.ndarray, other: np.ndarray | None = None) -> np.ndarray:
    how, axis, _ = node.attr
    return np.sum(x * other, axis) if how == "dot" else _UFUNCS[how].reduce(x, axis)


def _repeated(node: Node, x: Node) -> Node:
    """Repeat a value that has the node's shape along the reduced axis."""
    axis = node.attr[1]
    return move_axis(repeat_last(x, node.args[0].shape[axis]), -1, axis)


def _weighted(node: Node, d: Node, position: int) -> Node:
    """Multiply d by the derivative of the result with respect to each element of an argument."""
    (how, axis, _), x = node.attr, node.args[0]
    if how == "dot":
        return d * node.args[1 - position]
    if how == "prod":
        # The product of the others, without dividing by a zero.
        zero = x == 0
        nonzero = where(zero, 1.0, x)
        others = _repeated(node, reduce("prod", nonzero, axis)) / nonzero
        return d * where(_repeated(node, reduce("sum", zero, axis)) > cast(zero, "i"), 0.0, others)
    if how in ("max", "min"):
        best = x == _repeated(node, node)
        return where(best, d / _repeated(node, reduce("sum", cast(best, "f"), axis)), 0.0)
    return d


def _derivative(node: Node, tangents: Sequence[Node | None]) -> Node:
    how, axis, _ = node.attr
    terms = [
        dot_along(d, node.args[1 - position], axis) if how == "dot" else reduce("sum", _weighted(node, d, 0), axis)
        for position, d in enumerate(tangents)
        if d is not None
    ]
    return sum(terms, full(node.shape, 0.0)) if len(terms) != 1 else terms[0]


REDUCE = Primitive(
    "reduce",
    build=lambda node, *args: _reduction(node.attr[0], args, *node.attr[1:]),
    value=_value,
    derivative=_derivative,
    pullback=lambda node, cotangent, position: _weighted(node, _repeated(node, cotangent), position),
    batch=lambda node, count, *args: _reduction(node.attr[0], args, *node.attr[1:]),
)
