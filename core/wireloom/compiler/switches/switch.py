"""What is found in the derivatives: switches, at which they jump, and kinks, at which only their slopes do."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from wireloom.compiler.flatten.flat import FlatBlock
from wireloom.compiler.schedule.tasks import Task
from wireloom.ir.elementary.friction import FRICTION
from wireloom.ir.elementary.remainders import FLOOR_DIVIDE, FMOD, REMAINDER
from wireloom.ir.node import Node, Primitive, rebuild, symbol
from wireloom.ir.primitives import elementwise as e

COMPARISONS = e.LESS, e.LESS_EQUAL
STAIRS: dict[Primitive, Primitive] = {
    e.FLOOR: e.FLOOR,
    e.CEIL: e.CEIL,
    e.RINT: e.RINT,
    e.TRUNC: e.TRUNC,
    e.TO_INT: e.TRUNC,
    FLOOR_DIVIDE: e.FLOOR,
    REMAINDER: e.FLOOR,
    FMOD: e.TRUNC,
}
"""The operations that jump at evenly spaced places, each with the way in which it rounds."""
MOST_STAIRS = 1e6
"""Further from 0, a stair is a smaller part of its value than a solver's usual error, and is not located."""
MOST_TURNS = 1e12
"""The same for a remainder, whose jumps stay large. Beyond this, rounding blurs them."""


@dataclass(eq=False)
class Switch:
    """A surface on which a derivative jumps: `signal` equals `level` there. An array is a switch for each element.

    For rounding, the level is a symbol for the whole number that the signal was last near.
    """

    signal: Node
    level: Node
    block: FlatBlock
    is_staircase: bool = False
    uses: dict[Node, Node] = field(default_factory=dict)
    """The nodes that jump here. Each has a factor, 1 or -1, that turns the switch's side into that of its own gap."""
    guard: tuple[Task, Node] | None = None
    """A guard that a block has declared on this surface, with such a factor."""
    is_declared: bool = False
    """It is located with a fixed step too."""
    reads_states: bool = False
    enters_delay: bool = False
    """It makes a delay's input jump, under a pass. The jump must then lie exactly on its event."""
    may_slide: bool = False
    """It acts on the derivative of a state that it reads, and so may be drawn to its surface from both sides."""

    @cached_property
    def gap(self) -> Node:
        """What is above 0 on one side and below 0 on the other. It is NaN where there is no side."""
        gap = self.signal if e.is_number(self.level, 0) else self.signal - self.level
        return e.where(abs(self.signal) < self.most_stairs, gap, np.nan) if self.is_staircase else gap

    @property
    def most_stairs(self) -> float:
        """How far from 0 a rounding is located."""
        return MOST_TURNS if any(node.op in (REMAINDER, FMOD) for node in self.uses) else MOST_STAIRS

    @cached_property
    def side(self) -> Node:
        """The symbol of the gap's sign."""
        return symbol(self.gap.shape, label="side")


class Kink(NamedTuple):
    """A signal whose passing of `level` a step must not hide. For a table, no step may go past the knot `limit`."""

    signal: Node
    level: Node | None = None
    """None stands for 0."""
    limit: Node | None = None


def stair_position(node: Node) -> Node:
    """Return the signal at whose whole values a rounding operation jumps."""
    if len(node.args) == 2:
        return node.args[0] / node.args[1]
    return node.args[0] - 0.5 if node.op is e.RINT else node.args[0]


def on_side(node: Node, args: list[Node], side: Node, level: Node) -> Node:
    """Return a node that jumps, as it is on one side of its own gap, and as it goes on smoothly from there."""
    if node.op is e.LESS:
        return side > 0
    if node.op is e.LESS_EQUAL:
        return side >= 0
    if node.op is e.EQUAL:
        return side == 0
    if node.op is e.NOT_EQUAL:
        return side != 0
    if node.op is FRICTION:
        return args[1] * side
    if node.op is e.COPYSIGN:
        value = abs(args[0]) * side
    else:
        mid_stair = level + 0.5 * side + (0.5 if node.op is e.RINT else 0.0)
        whole = e.cast(e.apply(STAIRS[node.op], [mid_stair], "f"), node.kind)
        value = args[0] - whole * args[1] if node.op in (REMAINDER, FMOD) else whole
    return e.where(abs(side) > 0, value, rebuild(node, args))
