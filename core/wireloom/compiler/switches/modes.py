"""The mode of a switch that may slide, or of a rounding: which side it keeps to, and when that changes.

A mode is a discrete state with one guard and one reset, so every solver, lane and study treats it as it treats a
block's. The guard fires whenever it is not below 0, and rounds of resets go on until all modes agree with the motion.
"""

from collections.abc import Sequence
from functools import reduce as fold
from typing import NamedTuple

import numpy as np

from wireloom.compiler.switches.constraints import Solution, choice_for
from wireloom.compiler.switches.switch import Switch
from wireloom.dynamics.solvers.vector_math import sign
from wireloom.ir.node import Node, constant, symbol
from wireloom.ir.primitives.elementwise import bit_or, maximum, rarely, where
from wireloom.ir.primitives.movement import broadcast_to
from wireloom.ir.primitives.reductions import reduce

UNSET = 0.0
SLIDING = 2.0
ON_ZERO = 3.0
"""The modes beside 1 and -1, the sides. `ON_ZERO` is for a gap that is 0 with nothing to hold it there, or NaN."""
HOLD = 1 + 1e-10
"""A switch lets go when its mean side passes this. The margin makes the way that it then goes clear of rounding."""
SMALLEST = 1e-290
"""A slack that only makes a gap of 0 count as inside."""
_SLACK_GROWTH = 4.0
"""An interpolant may dip behind a surface that is left with no slope. The slack grows by this each time it does."""


class GapMotion(NamedTuple):
    """A gap at an instant."""

    now: Node
    soon: Node
    """Its value a moment later, which is far longer than rounding and far shorter than a step."""
    reach: Node
    """How far it moves in the moment after that, which holds no time event that is due now."""
    rounding: Node


class Wishes(NamedTuple):
    """Which elements of a switch would start to slide, or would let go, if no other switch changed."""

    enters: Node
    lets_go: Node
    is_unsettled: Node
    """It has no mode yet, or is about to lose it."""
    rank: Node
    """Of switches that act on each other, that with the highest rank changes first."""


class SwitchMode:
    """The symbols of one switch's mode, and its rules."""

    def __init__(self, switch: Switch) -> None:
        shape = switch.gap.shape
        self.switch = switch
        self.mode = symbol(shape, label="mode")
        self.slack = symbol(shape, label="slack")
        """How far the gap may lie on the wrong side, since sliding leaves it on 0 only to the solver's error."""
        self.fired = symbol(shape, label="fired")
        self.is_sliding = self.mode == SLIDING
        self._has_side = abs(self.mode) == 1

    def side(self, gap: Node) -> Node:
        """Return the side that holds during a step. Rounding needs none where its mode has none."""
        side = where(self._has_side, self.mode, 0.0)
        if self.switch.is_staircase:
            return side
        # With a branch, a solver's stage need not wait for the gap. An array gains nothing by that.
        choice = where if gap.shape else rarely
        return choice(~self._has_side & ~self.is_sliding, np.sign(gap), side)

    def side_at_instant(self, gap: Node) -> Node:
        """Return the side that outputs have, even if a jump has just made the mode wrong."""
        agrees = -self.mode * gap <= self.slack
        if self.switch.is_staircase:
            return where(self._has_side & agrees & (abs(gap) < 1), self.mode, 0.0)
        return where(self._has_side & ~agrees, np.sign(gap), self.side(gap))

    def guard(self, gap: Node, solution: Solution | None, is_upset: Node) -> Node:
        """Return what reaches 0 when the mode must change. `is_upset` tells that sliding must end, or fail."""
        is_number = gap <= np.inf
        behind = where(is_number, -self.mode * gap - self.slack, 1.0)
        off_zero = where(is_number, abs(gap), 0.0) - SMALLEST
        guard = where(self._has_side, behind, where(self.mode == ON_ZERO, off_zero, 1.0))
        if solution is None:
            return guard
        overload = where(~is_upset & (solution.gain < 0), abs(solution.multiplier) - HOLD, 1.0)
        return choice_for(solution)(self.is_sliding, overload, guard)

    def _is_on_surface(self, gap: GapMotion) -> Node:
        return maximum(abs(gap.now), abs(gap.soon) - gap.reach) <= 2 * gap.reach + gap.rounding + 2 * self.slack

    def wishes(self, gap: GapMotion, solution: Solution, is_knocked: Node) -> Wishes:
        """Return what the elements that fire would do. `is_knocked` tells that a jump has moved the gap off 0."""
        fired = self.fired != 0
        can_hold = solution.gain < 0
        enters = fired & ~self.is_sliding & self._is_on_surface(gap) & can_hold
        if solution.group.is_single:
            enters = enters & (abs(solution.multiplier) < HOLD)
        is_unsettled = (self.mode == UNSET) | (self.is_sliding & (is_knocked | ~can_hold))
        lets_go = fired & self.is_sliding & ~is_unsettled
        rank = where(lets_go, 1 + abs(solution.multiplier), where(enters & ~is_unsettled, 1.0, 0.0))
        return Wishes(enters, lets_go, is_unsettled, rank)

    def _side_ahead(self, gap: GapMotion) -> Node:
        ahead = sign(where(gap.now == 0, gap.soon, gap.now))
        return where(ahead == 0, ON_ZERO, ahead)

    def crossed(self, gap: GapMotion) -> dict[Node, Node]:
        """Return the reset of a switch that cannot slide."""
        return self._changed(self.fired != 0, self._side_ahead(gap), gap)

    def decided(self, gap: GapMotion, solution: Solution, wishes: Wishes, must_wait: Node) -> dict[Node, Node]:
        """Return the reset of a switch that can slide."""
        pushed_to = where(solution.multiplier > 0, 1.0, -1.0)
        is_pushed_through = self._is_on_surface(gap) & (solution.gain < 0)
        from_outside = where(wishes.enters, SLIDING, where(is_pushed_through, pushed_to, self._side_ahead(gap)))
        mode = where(self.is_sliding, where(wishes.lets_go, pushed_to, UNSET), from_outside)
        return self._changed((self.fired != 0) & ~must_wait, mode, gap)

    def _changed(self, changes: Node, mode: Node, gap: GapMotion) -> dict[Node, Node]:
        behind = -mode * gap.now
        # A gap that has slid may hover around 0 by rounding, before it gets clear.
        hovers = self.is_sliding | (mode == self.mode) | (behind >= 0)
        slack = where(hovers, _SLACK_GROWTH * maximum(behind, 0.0) + gap.rounding + SMALLEST, 0.0)
        slack = where(abs(mode) == 1, slack, where(mode == UNSET, self.slack, 0.0))
        return {self.mode: where(changes, mode, self.mode), self.slack: where(changes, slack, self.slack)}

    def after_step(self, gap: Node) -> dict[Node, Node]:
        """Return the slack, which is needed no longer once the gap is clear of 0."""
        return {self.slack: where(self._has_side & (self.mode * gap > self.slack), 0.0, self.slack)}


def next_stair(switch: Switch, signal: Node, fired: Node) -> tuple[Node, dict[Node, Node]]:
    """Return the guard and the reset that move a rounding's level on, when its signal reaches another whole number."""
    distance = signal - switch.level
    guard = where(abs(signal) < switch.most_stairs, distance * distance - 1, -1.0)
    return guard, {switch.level: where(fired != 0, np.rint(signal), switch.level)}


def waiting(group: Sequence[Wishes], is_elementwise: bool) -> list[Node]:
    """Tell which of some switches that act on each other must wait for a later round.

    All that have no mode take one together. After that, one changes at a time, since each change moves the forces on
    the others: first the one that is most overloaded lets go, and then the first to arrive starts to slide.
    """
    ranks = []
    start = 0
    for wishes in group:
        shape = wishes.rank.shape
        order = np.full(shape, start) if is_elementwise else start + np.arange(wishes.rank.size).reshape(shape)
        ranks.append(where(wishes.rank == 1, constant(1 / (2.0 + order)), wishes.rank))
        start = int(order.max()) + 1
    if is_elementwise:
        top = fold(maximum, ranks)
        is_unsettled = fold(bit_or, [wishes.is_unsettled for wishes in group])
    else:
        top = fold(maximum, [reduce("max", rank) for rank in ranks])
        is_unsettled = fold(bit_or, [reduce("any", wishes.is_unsettled) for wishes in group])
    return [broadcast_to((rank > 0) & ((rank < top) | is_unsettled), rank.shape) for rank in ranks]


class JumpWatch:
    """Notices when a gap that is being held has been moved at an instant, as by a reset or a new setpoint."""

    SIGNIFICANT = 1e5
    """A move counts if it is so many times the gap's rounding. A kink in time may make a smaller one."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        self.last = symbol(shape, label="last gap")
        self.moved = symbol(shape, label="moved")

    def after_jump(self, gap: Node, rounding: Node) -> dict[Node, Node]:
        """Return the new values after anything has changed outside a step."""
        has_moved = abs(gap - self.last) > self.SIGNIFICANT * rounding
        return {self.last: gap, self.moved: where(has_moved, 1.0, self.moved)}

    def cleared(self, fired: Node) -> dict[Node, Node]:
        """Return the reset that forgets a move."""
        return {self.moved: where(fired, 0.0, self.moved)}
