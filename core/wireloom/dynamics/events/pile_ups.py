"""Zeno counters: they notice events that follow each other without end, while next to no time passes."""

from functools import reduce as fold

import numpy as np

from wireloom.dynamics.events.sides import GuardSides, Verdict
from wireloom.dynamics.solvers.stepping import Interpolant, Problem
from wireloom.dynamics.solvers.vector_math import larger, smaller
from wireloom.dynamics.state_names import StateNames
from wireloom.dynamics.system import Guards
from wireloom.dynamics.timebase import ROUNDING
from wireloom.ir.node import Node
from wireloom.ir.primitives.elementwise import bit_or, where
from wireloom.ir.primitives.movement import stack
from wireloom.ir.primitives.reductions import reduce
from wireloom.ir.program import Variable, assign, when

MOST_BOUNCES = 20
"""Events in a row, between which a guard never got clear of 0."""
MOST_TOUCHES = 8
"""Stops in a row at a guard that only reaches or leaves 0. After that it is taken for rounding, for a while."""
MOST_ROUNDS = 10_000
"""Rounds of resets in a row, with next to no time between them."""
MOST_NOISE_EVENTS = 1000
"""Events in quick succession, at guards that jump across 0."""
QUICK = 1e-6
"""Two events are in quick succession if they are within this part of the last step."""
ROUNDING_MARGIN = 16
"""A guard's change is put down to rounding if it is within so many times what rounding the states does to it."""


class Firing:
    """What one look finds: the position of the first guard that fires in each way, or infinity if none does."""

    def __init__(self) -> None:
        self.first = Variable.holding(np.inf)
        self.first_jumped = Variable.holding(np.inf)
        """It has landed further past 0 than its slope could have taken it."""
        self.first_bouncing = Variable.holding(np.inf)
        self.first_by_rounding = Variable.holding(np.inf)
        """It has moved by no more than rounding since the last round."""

    def any(self) -> Node:
        """Tell whether any guard fires."""
        return self.first.get() < np.inf


class PileUps:
    """Counts four kinds of endless events, and fails the run when a count passes its limit."""

    def __init__(self, problem: Problem, guards: Guards, names: StateNames, interpolant: Interpolant) -> None:
        self._guards = guards
        self._failures = problem.failures
        self._t_start = problem.system.t_start
        self._step_length = interpolant.length
        names = names.within("pile_ups")
        self._touches = names.hint("touches")
        self._last_look = names.hint("last_look")
        self._rounds = names.hint("rounds")
        self._last_round = names.hint("last_round")
        self._noise_events = names.hint("noise_events")
        self._last_noise_event = names.hint("last_noise_event")

    def count_look(self, t: Node, any_fires: Node, was_located: Node) -> None:
        """Count the touches of one look at the guards."""
        is_quick = was_located & (t - self._last_look.get() < QUICK * self._step_length.get())
        assign({self._last_look: t, self._touches: where(is_quick, self._touches.get() + ~any_fires, 0.0)})

    def count_bounces(self, sides: GuardSides, verdict: Verdict, was_located: Node) -> None:
        """Count the bounces that a look has found in some guards."""
        bounces = sides.state.bounces.get() + verdict.turned_back
        # A bounce so small that the interpolant and the slope disagree on its direction would go through the floor.
        is_too_small = verdict.fires & was_located & (bounces > 0) & (verdict.motion.rate * verdict.heading < 0)
        sides.state.bounces.set(where(is_too_small, MOST_BOUNCES + 1.0, bounces))

    def touches_are_rounding(self) -> Node:
        """Tell whether so many touches have come in a row that they are taken for rounding."""
        return self._touches.get() >= MOST_TOUCHES

    def touches_ignored_until(self, step_length: Node) -> Node:
        """Return the time up to which a search passes over guards that only reach 0."""
        return where(self.touches_are_rounding(), self._last_look.get() + 1e-4 * step_length, -np.inf)

    def note_search(self, found: Node) -> None:
        """A step without a crossing ends a row of touches."""
        self._touches.set(where(found, self._touches.get(), 0.0))

    def note_firing(self, t: Node, sides: GuardSides, verdict: Verdict, was_located: Node, firing: Firing) -> None:
        """Add what some guards that fire show to the findings of their round."""
        fires, motion = verdict.fires, verdict.motion
        since = t - self._last_round.get()
        overshoot = abs(verdict.value) + abs(motion.soon) - ROUNDING_MARGIN * motion.rounding
        reach = abs(motion.rate) * (since + self._no_time(t))
        moved_by_rounding = (motion.rate != 0) & (since * abs(motion.rate) <= ROUNDING_MARGIN * motion.rounding)
        troubles = {
            firing.first_jumped: fires & was_located & (reach < overshoot),
            firing.first_bouncing: fires & (sides.state.bounces.get() > MOST_BOUNCES),
            firing.first_by_rounding: fires & moved_by_rounding,
        }
        positions = sides.pick(np.arange(float(self._guards.directions.size)))

        def note(first: Variable, truths: Node) -> None:
            first.set(smaller(reduce("min", where(truths, positions, np.inf)), first.get()))

        note(firing.first, fires)
        with when(reduce("any", fold(bit_or, troubles.values()))):
            for first, truths in troubles.items():
                note(first, truths)

    def count_round(self, t: Node, firing: Firing) -> None:
        """Count a round of resets, and fail if the events have no end."""
        self._refuse_noise(t, firing.first_jumped.get())
        self._refuse_endless_rounds(t, firing)

    def _no_time(self, t: Node) -> Node:
        """Return the length that counts as next to no time."""
        return 1e-11 * (t - self._t_start.get()) + 16 * ROUNDING * (abs(t) + self._step_length.get())

    def _refuse_noise(self, t: Node, first_jumped: Node) -> None:
        """Fail if guards keep landing further past 0 than their slopes could have taken them.

        Rounding noise does that in bursts with pauses between them, so a pause only lowers the count.
        """
        guard_count = self._guards.directions.size
        with when(first_jumped < np.inf):
            is_quick = abs(t - self._last_noise_event.get()) <= QUICK * self._step_length.get() + self._no_time(t)
            count = larger(self._noise_events.get() + where(is_quick, 1.0, -2.0), 0.0)
            assign({self._noise_events: count, self._last_noise_event: t})
            is_endless = count > MOST_NOISE_EVENTS + guard_count
            self._failures.check(stack([is_endless]), self._guards.code + guard_count + first_jumped, t)

    def _refuse_endless_rounds(self, t: Node, firing: Firing) -> None:
        is_at_once = (t - self._last_round.get() <= self._no_time(t)) | (firing.first_by_rounding.get() < np.inf)
        rounds = where(is_at_once, self._rounds.get() + 1, 0.0)
        assign({self._rounds: rounds, self._last_round: t})
        is_endless = rounds > MOST_ROUNDS + self._guards.directions.size
        culprit = where(is_endless, firing.first.get(), firing.first_bouncing.get())
        self._failures.check(stack([culprit < np.inf]), self._guards.code + culprit, t)
