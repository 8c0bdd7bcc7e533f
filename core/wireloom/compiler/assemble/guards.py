"""Truth values as signed distances, so that a comparison can be located like any guard."""

import numpy as np

from wireloom.dynamics.events.gaps import nudged_gap
from wireloom.ir.node import CONSTANT, Node
from wireloom.ir.primitives import elementwise as e
from wireloom.ir.primitives.callbacks import LIKE
from wireloom.ir.primitives.movement import CONCATENATE, VIEW
from wireloom.ir.primitives.reductions import REDUCE, reduce

DIRECTIONS = {"up": 1.0, "down": -1.0, "both": 0.0}
_FAR = 1e300
"""The distance of a truth value that has no gap to measure. Beside other distances it is never the nearest."""


def is_truth(value: Node) -> bool:
    """Tell whether a signal is a truth value, as 0 or 1."""
    if value.op in (VIEW, CONCATENATE, e.MULTIPLY, e.MINIMUM, e.MAXIMUM):
        return all(map(is_truth, value.args))
    if value.op is e.WHERE:
        return all(is_truth(arg) or (arg.op is CONSTANT and np.isin(arg.attr, (0, 1)).all()) for arg in value.args[1:])
    if value.op in (e.TO_FLOAT, LIKE):
        return is_truth(value.args[-1])
    return value.kind == "b"


def as_guard(value: Node) -> Node:
    """Return a guard that is above 0 exactly where the signal is. For a truth value it is below 0 elsewhere."""
    return _signed(value) if is_truth(value) else value


def _signed(truth: Node) -> Node:
    """Return a distance that is above 0 where a truth value holds, and below 0 elsewhere."""
    op, args = truth.op, truth.args
    if op in (e.TO_FLOAT, LIKE):
        return _signed(args[-1])
    if op is e.LESS and e.is_number(args[0], 0) and is_truth(args[1]):
        return _signed(args[1])
    if op in (e.LESS, e.LESS_EQUAL):
        return nudged_gap(truth)
    if op is e.NOT_EQUAL and is_truth(args[0]) and e.is_number(args[1], 0):
        return _signed(args[0])
    if op is e.EQUAL and is_truth(args[0]) and e.is_number(args[1], 0):
        return -_signed(args[0])
    if op in (e.AND, e.MULTIPLY, e.MINIMUM):
        return e.minimum(*map(_signed, args))
    if op in (e.OR, e.MAXIMUM):
        return e.maximum(*map(_signed, args))
    if op is e.XOR and e.is_number(args[1], 1):
        return -_signed(args[0])
    if op is e.WHERE:
        condition, yes, no = map(_signed, args)
        return e.maximum(e.minimum(condition, yes), e.minimum(-condition, no))
    if op is REDUCE and truth.kind == "b":
        return reduce("max" if truth.attr[0] == "any" else "min", _signed(args[0]), truth.attr[1])
    if op in (VIEW, CONCATENATE):
        return op.build(truth, *map(_signed, args))  # type: ignore[misc]
    return e.where(truth, _FAR, -_FAR)
