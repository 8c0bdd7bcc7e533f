"""The primitives that stand for code which cannot be traced."""

import math

import numpy as np

from wireloom.ir.node import Node, Primitive
from wireloom.ir.primitives.elementwise import elementwise, maximum, operation, where
from wireloom.ir.primitives.movement import move_axis, reshape
from wireloom.ir.primitives.reductions import reduce
from wireloom.ir.program import Call, Variable, repeat, write

_RELATIVE_STEP = 1.5e-8
"""The square root of float64's epsilon, which balances a forward difference's truncation and rounding errors."""
_LEAST_SCALE = 1e-5
"""Keeps the step of a difference from vanishing where the argument is 0."""


class Callback:
    """A Python function from a vector to a vector of `size` elements. `number` is its index in the program's table."""

    number: int
    size: int
    declares_events: bool = False
    """Its author has told the solver where it changes abruptly."""

    def first_value(self, argument: np.ndarray) -> np.ndarray:
        """Return the result before the run, when shapes are being settled."""
        raise NotImplementedError


def call(callback: Callback, argument: Node) -> Node:
    """Call Python on a vector. Further axes of the argument stand for further calls."""
    return Node(CALL, (argument,), callback, (callback.size, *argument.shape[1:]), "f")


def _procedure(node: Node, argument: Node) -> Node:
    count = math.prod(argument.shape[1:])
    rows = move_axis(reshape(argument, (len(argument), count)), 1, 0)
    result = Variable.local((len(node),))
    if count == 1:
        write(Call(node.attr.number, rows[0], result), result)
        return reshape(result.get(), node.shape)
    results = Variable.local((count, len(node)))
    with repeat(count) as row:
        write(Call(node.attr.number, rows[row], result), result)
        results.put(row, result.get())
    return reshape(move_axis(results.get(), 0, 1), node.shape)


def _difference(node: Node, tangents: list[Node]) -> Node:
    """Approximate the derivative by a forward difference, which is good enough for Newton's method."""
    (argument,), (direction,) = node.args, tangents
    length = reduce("max", abs(direction), 0)
    scale = reduce("max", where(direction == 0, 0.0, abs(argument)), 0)
    step = _RELATIVE_STEP * maximum(scale, _LEAST_SCALE) / where(length == 0, 1.0, length)
    return (call(node.attr, argument + step * direction) - node) / step


CALL = Primitive(
    "call",
    build=lambda node, argument: call(node.attr, argument),
    value=lambda node, argument: node.attr.first_value(argument),
    derivative=_difference,
    batch=lambda node, count, argument: call(node.attr, argument),
    procedure=_procedure,
)

LIKE = elementwise("like", lambda value, differentiable: value, [None, lambda d, y, value, differentiable: d])
like = operation(LIKE)
"""(value, differentiable): the value of the first argument, with the derivative of the second."""
