"""Which side of 0 each guard is on, and which guards fire at an instant."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from wireloom.dynamics.solvers.vector_math import sign
from wireloom.dynamics.state_names import StateNames
from wireloom.dynamics.system import Guards, System
from wireloom.dynamics.timebase import ROUNDING
from wireloom.ir.node import Node, Operand, Shape, constant, rewrite, symbol
from wireloom.ir.primitives.elementwise import fma, where
from wireloom.ir.primitives.movement import as_node, full
from wireloom.ir.primitives.reductions import reduce
from wireloom.ir.program import Variable, assign, when
from wireloom.ir.transforms.derivatives import push_forward

ON_ZERO = 1e-300
"""A guard this near to 0 lies on it, even if a block has nudged it to one side."""


class Motion(NamedTuple):
    """How the guards move at an instant."""

    rate: Node
    soon: Node
    """Their values a few roundings of time later."""
    rounding: Node
    """How much rounding the states changes them."""


class Verdict(NamedTuple):
    """What one look at the guards has found. Each field has an element for each guard."""

    value: Node
    motion: Motion
    heading: Node
    """The side that the guard is on or is leaving 0 for, or 0 if it stays there."""
    fires: Node
    turned_back: Node
    """Its last event's resets have sent it back to the side that it came from."""


class GuardState(NamedTuple):
    """The variables with an element for each guard."""

    side: Variable
    level: Variable
    """An event lands just past 0. For a guard that a reset turns back, that value is its 0 until it gets clear."""
    is_flat: Variable
    """The guard rests on 0, or is only just leaving it with no slope."""
    just_fired: Variable
    value_when_fired: Variable
    may_reflect: Variable
    """The guard was moving through 0 when it fired, and the resets changed a continuous state."""
    bounces: Variable
    """Its events in a row, between which it never got clear of 0."""

    @classmethod
    def named(cls, names: StateNames, shape: Shape) -> "GuardState":
        """Make the variables of all guards."""
        return cls(
            side=names.state("side", shape),
            level=names.state("level", shape),
            is_flat=names.state("is_flat", shape, "b"),
            just_fired=names.state("just_fired", shape, "b"),
            value_when_fired=names.state("value_when_fired", shape),
            may_reflect=names.state("may_reflect", shape, "b"),
            bounces=names.hint("bounces", shape),
        )


class GuardSides:
    """Each guard has a side, 1 or -1, or 0 until it first moves. It fires when it is found on the other side.

    The `state` may be that of only some guards. Then `pick` takes their elements from an array for all guards.
    """

    def __init__(
        self, system: System, guards: Guards, state: GuardState, pick: Callable[[Operand], Node] = as_node
    ) -> None:
        self._system = system
        self._guards = guards
        self.pick = pick
        self.directions = pick(guards.directions)
        self._is_stop = pick(np.isin(np.arange(guards.directions.size), guards.stops))
        self.read_time = system.reads_time(guards.values)
        self.move = self.read_time or system.x in set(guards.values.symbols)
        """Whether the guards can change during a step."""
        self.state = state
        self.side, self.level, self.is_flat = state.side, state.level, state.is_flat

    def judge(self, value: Node, motion_now: Callable[[], Motion], was_located: Node) -> Verdict:
        """Bring the sides up to date with the guards' values. `was_located` says that a search has led here."""
        side = self.side.get()
        if self._guards.armed is not None:
            side = where(self.pick(self._guards.armed) & (side == 0), -1.0, side)
        moved_by_own_reset = self.state.just_fired.get() & (value != self.state.value_when_fired.get())
        reflected = self.state.just_fired.get() & ~moved_by_own_reset & self.state.may_reflect.get()
        level = where(reflected, value, where(moved_by_own_reset, 0.0, self.level.get()))
        gap = value - level
        if self._guards.signs:
            self._guards.signs.set(sign(gap))
        is_on_zero = abs(gap) <= ON_ZERO
        motion = _motion_if(value, motion_now, self.move and reduce("any", is_on_zero) | was_located)

        # A guard that would cross a moment after the located one fires with it, and its present value becomes its 0.
        crosses_soon = was_located & (side * gap > 0) & (side * (motion.soon - level) < 0) & ~self._is_stop
        if self._guards.armed is not None:
            crosses_soon = crosses_soon & ~self.pick(self._guards.armed)
        level = where(crosses_soon, value, level)
        # A slope alone does not show that a guard goes through 0: rounding puts 1 - cos(t) there while it still falls.
        trusts_slope = (motion.soon == level) & (reflected | (side == 0) | (level != 0))
        trusts_slope = trusts_slope | (reflected & (abs(motion.soon - level) <= motion.rounding))
        departure = where(trusts_slope, motion.rate, motion.soon - level)
        heading = sign(where(value == level, departure, gap))

        crossed = heading * side < 0
        in_its_direction = side * self.directions <= 0
        fires = crossed & in_its_direction & ~(moved_by_own_reset | reflected)
        rests = is_on_zero & (motion.rate == 0)
        if self._guards.of_modes is not None:
            of_modes = self.pick(self._guards.of_modes)
            fires = where(of_modes, value >= 0, fires)
            heading = where(of_modes, -1.0, heading)
            level = where(of_modes, 0.0, level)
            rests = rests & ~of_modes
            reflected = reflected & ~of_modes

        is_ready_again = rests & (side * self.directions > 0)
        side_on_zero = where(self._is_stop & (side == 0), -1.0, where(is_ready_again, -side, side))
        new_side = where(heading != 0, heading, side_on_zero)
        went_through = reflected & (new_side == side) & (side * value >= 0)
        assign(
            {
                self.side: new_side,
                self.level: where(went_through, 0.0, level),
                self.is_flat: self.is_flat.get() | rests,
                self.state.just_fired: fires,
                self.state.value_when_fired: value,
                self.state.may_reflect: motion.rate * heading > 0,
            }
        )
        return Verdict(value, motion, heading, fires, reflected & (new_side != side))

    def are_clear(self, value: Node) -> Node:
        """Tell which guards a value leaves well on their sides, with nothing left over from their last events."""
        side = self.side.get()
        is_clear = (side * value > ON_ZERO) & (self.level.get() == 0) & ~self.state.just_fired.get()
        return is_clear & (self._guards.signs.get() == side) if self._guards.signs else is_clear

    def note_resets(self, changed_a_state: Node) -> None:
        """Note whether a round's resets have changed a continuous state, without which no guard is reflected."""
        with when(~changed_a_state):
            self.state.may_reflect.set(False)

    def motion(self, t: Node) -> Motion:
        """Return how all guards move now."""
        system = self._system
        time = symbol()
        x = symbol(system.state.shape)
        states = system.state.get()
        (values,) = system.evaluate(self._guards.values, time, x).values
        (slope,) = system.evaluate(system.derivative, t).values
        # Unequal weights keep the rounding of two states from cancelling in their difference.
        rounding = states * (ROUNDING * (1 + np.arange(states.size) * np.pi % 1))
        tangents = (push_forward([values], seeds)[0] for seeds in ({time: constant(1.0), x: slope}, {x: rounding}))
        filled = [full(values.shape, 0.0) if tangent is None else tangent for tangent in tangents]
        rate, by_rounding = rewrite(filled, {time: t, x: states})
        moment = 2 * ROUNDING * abs(t) + 64 * ROUNDING * (t - system.t_start.get())
        (soon,) = rewrite([values], {time: t + moment, x: fma(moment, slope, states)})
        return Motion(rate, soon, abs(by_rounding))


def _motion_if(value: Node, motion_now: Callable[[], Motion], is_needed: Node | bool) -> Motion:
    """Return the guards' motion where it is needed, and otherwise that of guards that stand still."""
    still = Motion(full(value.shape, 0.0), value, full(value.shape, 0.0))
    variables = [Variable.holding(first) for first in still]
    with when(is_needed):
        assign(dict(zip(variables, motion_now(), strict=True)))
    return Motion(*(variable.get() for variable in variables))
