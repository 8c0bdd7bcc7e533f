"""Guards that join several contacts, as `max(-x, -y)` joins a wall and a floor.

Such a guard has one reset and one force of rest, so it serves one contact at a time. Where two need it at once, the
body would sink through one of them, and the run fails instead.
"""

from collections.abc import Container
from typing import NamedTuple

from wireloom.compiler.switches.numbering import traced
from wireloom.compiler.switches.switch import COMPARISONS
from wireloom.ir.node import CONSTANT, Node, walk
from wireloom.ir.primitives import elementwise as e
from wireloom.ir.primitives.movement import broadcast_to, concatenate, move_axis
from wireloom.ir.primitives.reductions import REDUCE, reduce

TWO_CONTACTS = (
    "its guard {!r} joins several contacts with max, min or abs, and two of them are met at once, which one guard "
    "cannot hold. Give each contact a guard and a reset of its own"
).format
_STANDSTILL = 1e-5
"""Beside a bounce, a contact with less than this share of its speed stands still, as the floor does at a wall."""


class Contacts(NamedTuple):
    """The contacts of one guard, along the first axis. The guard is the largest of their depths."""

    depths: Node
    speeds: Node
    speeds_after: Node
    """The speeds after the guard's resets."""
    accelerations: Node
    """Those without the force of rest on this guard."""

    def lie_together(self, level: Node, slow: Node) -> Node:
        """Tell whether two contacts have reached a level, and none that has is faster than `slow`."""
        touches = self.depths >= level
        is_fast = reduce("any", touches & (abs(self.speeds) > slow), 0)
        return (reduce("sum", e.cast(touches, "f"), 0) > 1) & ~is_fast

    def are_loaded(self, level: Node) -> Node:
        """Tell whether anything acts on the contacts that have reached a level, other than a pull away from all."""
        touches = self.depths >= level
        is_acted_on = reduce("any", touches & ((self.accelerations != 0) | (self.speeds > 0)), 0)
        return is_acted_on & reduce("any", touches & (self.accelerations >= 0), 0)

    def miss_a_bounce(self, level: Node, moment: Node, slowest: Node) -> Node:
        """Tell whether the resets stop the body at one contact, and let it through another that it meets with it."""
        touches = self.depths + moment * abs(self.speeds) >= level
        slow = slowest + _STANDSTILL * reduce("max", e.where(touches, self.speeds, 0.0), 0)
        goes_on = self.speeds_after > slow
        is_stopped = (self.speeds > slow) & ~goes_on
        return reduce("any", touches & is_stopped, 0) & reduce("any", touches & goes_on, 0)


def depths_of_contacts(depth: Node, states: Container[Node]) -> Node | None:
    """Return the signals of which a depth is the largest, along a new first axis, or None for one."""

    def split(node: Node, sign: float) -> Node | None:
        """Do the same for `sign * node`."""
        node = traced(node)
        how = "max" if sign > 0 else "min"
        if node.op is e.NEGATIVE:
            return split(node.args[0], -sign)
        if node.op in (e.ADD, e.SUBTRACT):
            first, second = (node.args[0], sign), (node.args[1], sign if node.op is e.ADD else -sign)
            for one, (other, other_sign) in (first, second), (second, first):
                if (parts := split(*one)) is not None:
                    return _spread(parts, node) + other_sign * other
            return None
        if node.op in (e.MULTIPLY, e.DIVIDE):
            for scaled, factor in (node.args, node.args[::-1]) if node.op is e.MULTIPLY else (node.args,):
                if factor.op is CONSTANT and not factor.shape:
                    scale = float(factor.attr) if node.op is e.MULTIPLY else 1 / float(factor.attr or 1)
                    return split(scaled, sign * scale)
            return None
        if node.op is REDUCE and node.attr[0] == how and node.args[0].ndim == node.ndim + 1:
            return sign * move_axis(node.args[0], node.attr[1], 0) if reads_states(node) else None
        if extreme_of_two(node) == how:
            sides = [(arg, sign) for arg in node.args[-2:]]
        elif node.op is e.ABSOLUTE and sign > 0:
            sides = [(node.args[0], sign), (node.args[0], -sign)]
        else:
            return None
        return concatenate([_spread(parts_of(*side), node) for side in sides]) if reads_states(node) else None

    def parts_of(node: Node, sign: float) -> Node:
        parts = split(node, sign)
        return (sign * node)[None] if parts is None else parts

    def reads_states(node: Node) -> bool:
        return any(each in states for each in walk([node]))

    return split(depth, 1.0)


def extreme_of_two(node: Node) -> str | None:
    """Tell whether a node is the "max" or the "min" of its last two arguments. Python's own are traced as a choice."""
    if node.op is e.WHERE and node.args[0].op in COMPARISONS:
        smaller, larger = node.args[0].args
        for how, (first, second) in ("max", (larger, smaller)), ("min", (smaller, larger)):
            if node.args[1] is first and node.args[2] is second:
                return how
    return {e.MAXIMUM: "max", e.MINIMUM: "min"}.get(node.op)


def _spread(parts: Node, whole: Node) -> Node:
    """Broadcast each of some parts, which lie along the first axis, to the shape of a node."""
    padded = parts[(slice(None), *[None] * (whole.ndim + 1 - parts.ndim))]
    return broadcast_to(padded, (len(parts), *whole.shape))
