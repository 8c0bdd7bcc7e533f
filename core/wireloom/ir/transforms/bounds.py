"""Interval arithmetic on the array program: bounds on a value, given bounds on some of the values that it reads.

Rounding is monotonic, so the bounds hold for the rounded values too. A bound that is NaN says nothing.
"""

from collections.abc import Callable, Container, Mapping
from functools import reduce as fold
from typing import NamedTuple

import numpy as np

from wireloom.ir.node import Node, Primitive, dependents, rebuild, walk
from wireloom.ir.primitives import elementwise as e
from wireloom.ir.primitives.movement import CONCATENATE, TAKE, VIEW, full
from wireloom.ir.primitives.reductions import REDUCE, reduce

_CHOICES = e.WHERE, e.RARELY


class Bounds(NamedTuple):
    """The least and the greatest that a value can be. Of a truth value: whether it must hold, and whether it may."""

    low: Node
    high: Node


Rules = Mapping[Primitive, Callable[..., Bounds]]
"""For each primitive: the bounds of a node, from that node and the bounds of its arguments."""


def has_bounds(root: Node, moving: list[Node], more_rules: Rules | None = None) -> bool:
    """Tell whether there is a rule for each operation between the `moving` nodes and the root.

    Of a choice whose condition does not move, one branch is enough, since the other may not be in use.
    """
    rules = {**_RULES, **(more_rules or {})}
    order = walk([root], set(moving))
    changing = dependents(order, moving)
    unbounded: set[Node] = set()
    for node in (node for node in order if node in changing):
        if node.op in _CHOICES and node.args[0] not in changing and node.kind != "i":
            if unbounded.issuperset(node.args[1:]):
                unbounded.add(node)
        elif not _has_rule(node, rules, changing) or not unbounded.isdisjoint(node.args):
            unbounded.add(node)
    return root not in unbounded


def bounds_of(root: Node, given: Mapping[Node, Bounds], more_rules: Rules | None = None) -> Bounds:
    """Return the bounds of a root for which `has_bounds` holds. Nodes that are not `given` keep their values."""
    rules = {**_RULES, **(more_rules or {})}
    known = dict(given)
    unbounded: set[Node] = set()
    for node in walk([root], given):
        if not any(arg in known for arg in node.args):
            continue
        is_fixed_choice = node.op in _CHOICES and node.args[0] not in known and node.kind != "i"
        if is_fixed_choice or (_has_rule(node, rules, known) and unbounded.isdisjoint(node.args)):
            known[node] = rules[node.op](node, *(known.get(arg) or Bounds(arg, arg) for arg in node.args))
        else:
            unbounded.add(node)
            known[node] = Bounds(
                *(full(node.shape, end) for end in ((False, True) if node.kind == "b" else [np.nan] * 2))
            )
    return known.get(root) or Bounds(root, root)


def _has_rule(node: Node, rules: Rules, moving: Container[Node]) -> bool:
    if node.op is TAKE and node.args[1] in moving:
        return False
    return node.op in rules and node.kind != "i" and not (node.op is REDUCE and node.attr[0] == "prod")


def rising(node: Node, *args: Bounds) -> Bounds:
    """Bound an operation that never falls when an argument rises."""
    return Bounds(rebuild(node, [arg.low for arg in args]), rebuild(node, [arg.high for arg in args]))


def _hull(*corners: Node) -> Bounds:
    return Bounds(fold(e.minimum, corners), fold(e.maximum, corners))


def _corners(operation: Callable[[Node, Node], Node], a: Bounds, b: Bounds) -> Bounds:
    return _hull(*(operation(x, y) for x in dict.fromkeys(a) for y in dict.fromkeys(b)))


def _absolute(node: Node, a: Bounds) -> Bounds:
    return Bounds(e.maximum(e.maximum(a.low, -a.high), 0.0), e.maximum(-a.low, a.high))


def _product(node: Node, a: Bounds, b: Bounds) -> Bounds:
    if a is b:
        size = _absolute(node, a)
        return Bounds(size.low * size.low, size.high * size.high)
    return _corners(Node.__mul__, a, b)


def _quotient(node: Node, a: Bounds, b: Bounds) -> Bounds:
    bounds = _corners(Node.__truediv__, a, b)
    if b.low is b.high:
        return bounds
    return Bounds(*(e.where((b.low > 0) | (b.high < 0), bound, np.nan) for bound in bounds))


def _comparison(node: Node, a: Bounds, b: Bounds) -> Bounds:
    cannot_hold = b.high <= a.low if node.op is e.LESS else b.high < a.low
    return Bounds(rebuild(node, [a.high, b.low]), ~cannot_hold)


def _either_but_not_both(node: Node, a: Bounds, b: Bounds) -> Bounds:
    return Bounds((a.low & ~b.high) | (b.low & ~a.high), (a.high & ~b.low) | (b.high & ~a.low))


def _choice(node: Node, condition: Bounds, a: Bounds, b: Bounds) -> Bounds:
    if condition.low is condition.high:
        return Bounds(*(rebuild(node, [condition.low, yes, no]) for yes, no in zip(a, b, strict=True)))
    lesser, greater = (e.bit_and, e.bit_or) if node.kind == "b" else (e.minimum, e.maximum)
    return Bounds(
        e.where(condition.low, a.low, e.where(condition.high, lesser(a.low, b.low), b.low)),
        e.where(condition.low, a.high, e.where(condition.high, greater(a.high, b.high), b.high)),
    )


def _reduction(node: Node, *args: Bounds) -> Bounds:
    how, axis, _ = node.attr
    if how != "dot":
        return rising(node, *args)
    # A dot product fuses its multiplications, so these bounds hold only to rounding.
    return Bounds(*(reduce("sum", bound, axis) for bound in _product(node, *args)))


_RISING = e.ADD, e.MINIMUM, e.MAXIMUM, e.FLOOR, e.CEIL, e.AND, e.OR, e.TO_FLOAT, VIEW, CONCATENATE, TAKE
_RULES: Rules = {
    **dict.fromkeys(_RISING, rising),
    e.SUBTRACT: lambda node, a, b: Bounds(a.low - b.high, a.high - b.low),
    e.NEGATIVE: lambda node, a: Bounds(-a.high, -a.low),
    e.SQRT: lambda node, a: Bounds(e.sqrt(a.low), e.where(a.low < 0, np.nan, e.sqrt(a.high))),
    e.ABSOLUTE: _absolute,
    e.MULTIPLY: _product,
    e.DIVIDE: _quotient,
    e.LESS: _comparison,
    e.LESS_EQUAL: _comparison,
    e.XOR: _either_but_not_both,
    **dict.fromkeys(_CHOICES, _choice),
    REDUCE: _reduction,
}
