"""Rest on a guard whose resets have piled up, as a lossy ball's do on the floor.

Such a reset changes the speed at which the guard is approached, by an amount that vanishes with that speed. So its
slope by that speed is the direction of its impulses, and at rest a force in that direction keeps the speed at 0.
"""

from collections.abc import Container, Mapping
from typing import NamedTuple

import numpy as np

from wireloom.compiler.schedule.tasks import Task
from wireloom.compiler.switches.constraints import Constraint, Solution, choice_for
from wireloom.compiler.switches.corners import Contacts
from wireloom.compiler.switches.impacts import Impact
from wireloom.compiler.switches.modes import SMALLEST, GapMotion, JumpWatch
from wireloom.compiler.switches.switch import COMPARISONS
from wireloom.dynamics.timebase import ROUNDING
from wireloom.ir.checks import collecting_checks
from wireloom.ir.node import Node, constant, rewrite, symbol, walk
from wireloom.ir.primitives.elementwise import maximum, minimum, rarely, sqrt, where
from wireloom.ir.primitives.movement import broadcast_to, zeros_for
from wireloom.ir.primitives.reductions import reduce
from wireloom.ir.transforms.derivatives import pull_back, push_forward

UNSET = 0.0
FREE = 1.0
PLACED = 2.0
PILED_UP = 3.0
LANDING = 4.0
RESTING = 5.0
LEAVING = 6.0
"""The modes. `UNSET`, `PILED_UP` and `LANDING` last one round of resets each. The last takes out the last speed.

A body that starts on the guard with no speed is `PLACED` until a force acts on it. A jump may move it to either side.
A body is `LEAVING` for as long as it is pulled away. It cannot meet the guard then, though an interpolant might.
"""
SHORTEST_FLIGHT = 1e-10
"""The resets have piled up when the next would come within this share of the run so far."""
LOWEST_FLIGHT = 1e3
"""Or when the body would get no further from the guard than so many roundings, since a search could then lose it."""
NUDGE = 1e-3
"""A jump in the speed counts from this share of the slowest flight on. Less is left when another body lands."""
DRIFT = 1e-5
"""A speed beyond this share of its scale is no error of the solver: the guard has a corner, and is met anew."""
ON_GUARD = 8.0
"""A body that starts within so many roundings of its guard is on it."""
_LEAST_PASSING = 1e-9
"""A reset that leaves more than this share of the speed lets the body through, and is no contact to start on."""
_CLEAR_BOUNCE = 2.0
"""A body at rest is sure to bounce off a second contact from so many times the speed of `DRIFT` on."""
_PARALLEL = 1 - 1e-12
"""Two normals whose cosine is above this differ only by rounding."""
_LEAST_PULL = 1e-10
"""The body leaves once it is pulled away by this share of the terms of its acceleration, which is above rounding."""


class Scales(NamedTuple):
    """What a body's speed and force are measured against."""

    slowest: Node
    """The speed below which a flight is too short or too low to follow."""
    speed: Node
    acceleration: Node
    """The sizes of the terms that these are sums of."""


class AfterResets(NamedTuple):
    """What the resets of the guard itself would make of a body."""

    depth: Node
    speed: Node


def slowest_flight(acceleration: Node, rounding: Node, elapsed: Node, time: Node) -> Node:
    """Return `Scales.slowest`, given the rounding of the guard."""
    shortest = SHORTEST_FLIGHT * elapsed + 256 * ROUNDING * abs(time)
    return maximum(shortest * acceleration, sqrt(LOWEST_FLIGHT * rounding * acceleration))


def _as_on_impact(resets: list[Node], depth: Node, speed: Node, states: Container[Node]) -> list[Node]:
    """Return resets whose tests, such as `h <= 0` or `v < 0`, come out as they do at an impact.

    At rest, rounding would decide them, and the force would come and go.
    """
    tests = [node for node in walk(resets) if node.op in COMPARISONS]
    if not tests:
        return resets
    inward = tests
    for gap in depth, speed:
        inward = rewrite(inward, _just_above_zero(gap, states))
    return rewrite(resets, dict(zip(tests, inward, strict=True)))


def _just_above_zero(gap: Node, states: Container[Node]) -> dict[Node, Node]:
    """Return the states, moved along the gradient of a gap near 0 until it is above 0 by more than rounding."""
    read = [node for node in walk([gap]) if node in states and gap.shape in ((), node.shape)]
    normals = dict(zip(read, zeros_for(pull_back(gap, read), read), strict=True))
    length = _total([normal * normal for normal in normals.values()], gap)
    rounding = ROUNDING * _total([abs(normal * state) for state, normal in normals.items()], gap)
    distance = 2 * maximum(-gap, 0.0) + ON_GUARD * rounding + SMALLEST
    return {state: state + where(length > 0, distance / length, 0.0) * normal for state, normal in normals.items()}


def _total(shares: list[Node], gap: Node) -> Node:
    """Add up what each state contributes to a gap."""
    return sum((each if each.shape == gap.shape else reduce("sum", each) for each in shares), constant(0.0))


class Rest:
    """The symbols of the rest on one guard, and its rules. `depth` is the guard, turned to rise towards its resets."""

    def __init__(
        self, impact: Impact, depth: Node, speed: Node, push: dict[Node, Node], load: Node, stops: Node, kick: Node
    ) -> None:
        shape = depth.shape
        self.impact = impact
        self.depth = depth
        self.mode = symbol(shape, label="rest")
        self.slack = symbol(shape, label="slack")
        """How deep the body may lie without a new reset, since rest keeps it on 0 only to the solver's error."""
        self.fired = symbol(shape, label="fired")
        self.is_new = self.mode == UNSET
        self.is_held = (self.mode == LANDING) | (self.mode == RESTING)
        self.constraint = Constraint(speed, symbol(shape, label="force"), symbol(shape, "b"), is_contact=True)
        self.push = push
        """What a force of 1 adds to the derivative of each state."""
        self.load = load
        """The sum of the sizes of what each state adds to the acceleration. Two falling bodies have one, too."""
        self.stops = stops
        """Whether the resets stop a slow body or turn it back, and do not merely brake it."""
        self.kick = kick
        """The speed that the resets would leave. Rest is the limit of their pile-up only while that is 0 at rest."""
        self.depth_watch = JumpWatch(shape)
        self.speed_watch = JumpWatch(shape)

    @classmethod
    def of(
        cls, impact: Impact, depth: Node, resets: Mapping[Node, Node], slopes: Mapping[Node, Node], time: Node
    ) -> "Rest | None":
        """Return the rest on a guard, or None if its resets do not depend on the speed at which it is met."""
        with collecting_checks():
            (speed,) = push_forward([depth], {**slopes, time: constant(1.0)})
            if speed is None:
                return None
            speed = broadcast_to(speed, depth.shape)
            states = [node for node in walk([speed]) if node in slopes]
            faster = {
                state: slope for state, slope in zip(states, pull_back(speed, states), strict=True) if slope is not None
            }
            typical = rewrite(resets.values(), impact.typical)
            after = push_forward(_as_on_impact(typical, depth, speed, slopes), faster)
            normals = pull_back(depth, list(resets))
            changed = dict(zip(resets, zeros_for(after, list(resets)), strict=True))
            rates = (push_forward([speed], seeds) for seeds in (faster, faster | changed))
            (arriving,), (passing,) = (zeros_for(rate, [speed]) for rate in rates)
        push = {}
        for leaf, new, normal in zip(resets, after, normals, strict=True):
            if leaf in faster and new is not faster[leaf]:
                change = -faster[leaf] if new is None else new - faster[leaf]
                push[leaf] = change if normal is None else where(normal == 0, change, 0.0)
        load = _total([abs(slope * slopes[state]) for state, slope in faster.items()], speed)
        (kick,) = rewrite([speed], dict(zip(resets, typical, strict=True)))
        return cls(impact, depth, speed, push, load, passing <= _LEAST_PASSING * arriving, kick) if push else None

    def user_guard(self, guard: Task, value: Node) -> Node:
        """Return the value of a guard that the resets belong to, which does not fire at rest."""
        factor = self.impact.guards[guard]
        return where(self.mode >= LANDING, -np.sign(factor), value - factor * self.slack)

    def _is_disturbed(self, scales: Scales) -> Node:
        """Tell whether a jump, or a corner of the guard, has moved the body, or whether the resets would."""
        speed = where(self.mode == LEAVING, self.constraint.gap, abs(self.constraint.gap))
        is_knocked = (self.depth_watch.moved != 0) | ((self.speed_watch.moved != 0) & (speed > NUDGE * scales.slowest))
        speed = maximum(speed, where(self.mode == RESTING, abs(self.kick) / _CLEAR_BOUNCE, 0.0))
        return is_knocked | (speed > DRIFT * scales.speed + scales.slowest)

    def guard(self, solution: Solution, acceleration: Node, scales: Scales) -> Node:
        """Return what reaches 0 when the mode must change. `acceleration` is that without this body's own force."""
        is_disturbed = self._is_disturbed(scales)
        is_upset = is_disturbed | solution.is_singular | ~(solution.gain < 0)
        pull = -solution.multiplier - _LEAST_PULL * scales.acceleration / -solution.gain - SMALLEST
        in_contact = where(self.mode == RESTING, where(is_upset, 1.0, pull), where(is_disturbed, 1.0, acceleration))
        before_contact = where((self.mode == PLACED) & ~self._has_jumped(), abs(acceleration) - SMALLEST, 1.0)
        return choice_for(solution)(self.mode != FREE, where(self.mode >= RESTING, in_contact, before_contact), -1.0)

    def _has_jumped(self) -> Node:
        return (self.depth_watch.moved != 0) | (self.speed_watch.moved != 0)

    def starts_on_guard(self, depth: GapMotion, after: AfterResets, contacts: Contacts | None, scales: Scales) -> Node:
        """Tell whether the body lies on the guard with no speed, and the resets would leave it so."""
        is_on_guard = maximum(abs(depth.now), abs(after.depth)) <= ON_GUARD * depth.rounding
        is_still = maximum(abs(self.constraint.gap), abs(after.speed)) <= scales.slowest + ROUNDING * scales.speed
        if self.impact.has_conditions:
            return constant(False)
        if contacts is None:
            return is_on_guard & is_still & self.stops
        # In a corner, the resets may serve another contact than the one whose speed `stops` has followed.
        is_in_corner = contacts.lie_together(-ON_GUARD * depth.rounding, scales.slowest)
        return is_on_guard & is_still & (self.stops | is_in_corner)

    def _bounces(self) -> Node:
        first, *others = (guard.signal for guard in self.impact.guards)
        return sum(others, first) != 0

    def shares_surface(self, other: "Rest", depth: GapMotion, states: Container[Node]) -> Node:
        """Tell whether this body is in contact where another guard, whose motion is `depth`, is the same surface."""
        read = [node for node in walk([self.depth]) if node in states]
        with collecting_checks():
            own, others = (zeros_for(pull_back(each.depth, read), read) for each in (self, other))

        def product(first: list[Node], second: list[Node]) -> Node:
            return _total([a * b for a, b in zip(first, second, strict=True)], self.depth)

        are_parallel = product(own, others) > _PARALLEL * sqrt(product(own, own) * product(others, others))
        return (self.mode >= PILED_UP) & are_parallel & (abs(depth.now) <= 2 * depth.reach + ON_GUARD * depth.rounding)

    def is_wedged(self, contacts: Contacts, depth: GapMotion, scales: Scales) -> Node:
        """Tell whether a body at rest has met a second contact of its guard, too slowly to be sure to bounce off."""
        level = where(self.is_held, minimum(depth.now, 0.0), 0.0) - ON_GUARD * depth.rounding
        slow = _CLEAR_BOUNCE * (DRIFT * scales.speed + scales.slowest)
        return (self.mode >= PLACED) & contacts.lie_together(level, slow) & contacts.are_loaded(level)

    def misses_a_bounce(self, contacts: Contacts, depth: GapMotion, moment: Node, scales: Scales) -> Node:
        """Tell whether the body meets two contacts of its guard in this round, and bounces off only one."""
        level = minimum(depth.now, 0.0) - ON_GUARD * depth.rounding
        return self._bounces() & contacts.miss_a_bounce(level, moment, scales.slowest)

    def is_landing(self) -> Node:
        """Tell where the speed is to be taken out in this round."""
        return (self.fired != 0) & (self.mode == LANDING)

    def decided(
        self, depth: GapMotion, solution: Solution, speed_after: Node, is_placed: Node, scales: Scales
    ) -> dict[Node, Node]:
        """Return the reset of the modes. `speed_after` is the speed after the resets of the guard itself.

        `is_placed` tells where the body starts on the guard, or has not been taken off it since.
        """
        fired = self.fired != 0
        has_piled_up = self._bounces() & (scales.slowest > 0) & (abs(speed_after) <= scales.slowest)
        is_nudged = (self.speed_watch.moved != 0) & (self.depth_watch.moved == 0)
        lands_again = is_nudged & (abs(self.constraint.gap) <= scales.slowest)
        from_rest = where(self._is_disturbed(scales), where(lands_again, LANDING, FREE), LEAVING)
        mode = where(self.mode < RESTING, self.mode + 1, where(self.mode == RESTING, from_rest, FREE))
        mode = where(self.is_new, where(is_placed, PLACED, FREE), mode)
        mode = where((self.mode == PLACED) & (self._has_jumped() | ~is_placed), FREE, mode)
        mode = where((solution.gain < 0) | (mode == PLACED), mode, FREE)
        on_leaving = maximum(depth.now, 0.0) + depth.rounding + SMALLEST
        on_leaving = where(self.depth_watch.moved != 0, 0.0, on_leaving)
        slack = where((self.mode >= LANDING) & (mode == FREE), on_leaving, self.slack)
        return {
            self.mode: choice_for(solution)(
                fired, mode, where(has_piled_up & (self.mode == FREE), PILED_UP, self.mode)
            ),
            self.slack: choice_for(solution)(fired, slack, self.slack),
            **self.depth_watch.cleared(fired),
            **self.speed_watch.cleared(fired),
            # NaN makes the next change count as none, since landing itself changes the speed.
            self.speed_watch.last: where(self.is_landing(), np.nan, self.speed_watch.last),
        }

    def after_jump(self, depth: GapMotion, speed_rounding: Node) -> dict[Node, Node]:
        """Return what notes that a body which is not free has been moved."""
        values = self.depth_watch.after_jump(depth.now, depth.rounding)
        values |= self.speed_watch.after_jump(self.constraint.gap, speed_rounding)
        return {node: rarely(self.mode != FREE, new, node) for node, new in values.items()}

    def after_step(self, depth: Node, speed: Node) -> dict[Node, Node]:
        """Return what the next jump is measured from, and the slack, which ends once the body is clear."""
        slack = where(~self.is_held & (-depth > self.slack), 0.0, self.slack)
        return {self.depth_watch.last: depth, self.speed_watch.last: speed, self.slack: slack}
