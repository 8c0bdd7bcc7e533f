"""State events, as the time loop sees them: located along a step, and fired at an instant."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from wireloom.dynamics.events.clearance import Clearance
from wireloom.dynamics.events.event_log import EventLog
from wireloom.dynamics.events.pile_ups import PileUps
from wireloom.dynamics.events.search import CrossingSearch
from wireloom.dynamics.events.sides import GuardSides
from wireloom.dynamics.failures import not_finite
from wireloom.dynamics.solvers.stepping import Interpolant, Problem, StepAttempt, polynomial_bounds
from wireloom.dynamics.solvers.vector_math import larger
from wireloom.dynamics.state_names import StateNames
from wireloom.ir.node import Node, constant
from wireloom.ir.primitives.elementwise import where
from wireloom.ir.primitives.movement import take
from wireloom.ir.primitives.reductions import reduce
from wireloom.ir.program import assign, when


class Crossings:
    """Joins the guards' sides, the search for their crossings, the Zeno counters and the event log."""

    def __init__(self, problem: Problem, names: StateNames, interpolant: Interpolant, has_fixed_step: bool) -> None:
        system = problem.system
        assert system.guards
        self.guards = system.guards
        self.log = EventLog(self.guards.directions.size)
        self._system = system
        self._failures = problem.failures
        self._sides = GuardSides(system, self.guards, names.within("guards", is_per_guard=True))
        self._pile_ups = PileUps(problem, self.guards, names, interpolant)
        self._search = CrossingSearch(
            problem, names.within("search"), interpolant, self._sides, self._pile_ups, has_fixed_step
        )
        self._clearance = Clearance(system, self.guards, self._sides)
        self._interpolant = interpolant
        self.guards_move = self._sides.move
        """Whether a guard can cross during a step."""

    @contextmanager
    def locating(self, start: Node, end: Node) -> Iterator[Node]:
        """If a guard changes sides in the last step, run the body with the first time at which one does."""
        is_clear = self._clearance.along_step(start, end, self._interpolant.bounds())
        with when(is_clear):
            self._search.pass_over(end - start)
        with when(~is_clear), self._search.locating(start, end) as time:
            yield self._past_time_event(start, time)

    def _past_time_event(self, start: Node, time: Node) -> Node:
        """Delay a crossing that is within rounding of a time event at the step's start, until it is not.

        A guard would see the states from after that event, and a strict `t > 1` from before it.
        """
        if not self.guards.instant_end:
            return time
        return larger(self._system.evaluate(self.guards.instant_end, start).values[0], time)

    def are_at_rest(self) -> Node:
        """Tell whether no crossing has yet to be judged, and no stop has yet to end the run."""
        return ~self.was_located() & ~reduce("any", self.stopping())

    def keep_clear(self, start: Node, step: StepAttempt) -> Node:
        """Tell whether a step that is about to be taken would need no search, and its end no look."""
        is_clear = self._clearance.now(step.end, step.x)
        if not self.guards_move:
            return is_clear
        return is_clear & self._clearance.along_step(start, step.end, polynomial_bounds(step.polynomial()))

    def pass_over(self, longest: Node, last: Node) -> None:
        """Note steps that have kept clear, as `locating` would have, by the lengths of the longest and the last."""
        if self.guards_move:
            self._search.pass_over(longest)
            self._interpolant.length.set(last)

    def need_look(self, t: Node) -> Node:
        """Tell whether a guard may fire or change sides now."""
        return ~self._clearance.now(t) | self.was_located()

    def was_located(self) -> Node:
        """Tell whether the last step has ended on a crossing."""
        return self._search.found.get()

    def stopping(self) -> Node:
        """Tell which of the guards that end the run are above 0."""
        return take(self._sides.side.get(), constant(self.guards.stops)) > 0

    @contextmanager
    def firing(self, t: Node) -> Iterator[None]:
        """Bring the sides up to date. If any guard fires: log it, apply the resets together, and run the body."""
        values = self._system.evaluate(self.guards.values, t)
        self._failures.check_part(values, t)
        was_located = self.was_located()
        old_side = self._sides.side.get()
        verdict = self._sides.judge(t, values.values[0], was_located)
        self._pile_ups.count_look(t, verdict, was_located)
        self._search.found.set(False)
        if signs := self.guards.signs:
            keeps_old_side = (verdict.heading == 0) & self._pile_ups.touches_are_rounding()
            sign = where(keeps_old_side, old_side, verdict.heading)
            signs.set(where(verdict.value == verdict.value, sign, np.nan))
        with when(reduce("any", verdict.fires)):
            unlisted = self.guards.unlisted
            self.log.add(t, verdict.fires if unlisted is None else verdict.fires & ~unlisted)
            self._apply_resets(t, verdict.fires)
            self._pile_ups.count_round(t, verdict, was_located)
            yield

    def _apply_resets(self, t: Node, fires: Node) -> None:
        system = self._system
        self.guards.fired.set(fires)
        system.note("resets", t)
        before = system.state.get()
        resets = system.evaluate(self.guards.resets, t)
        self._failures.check_part(resets, t)
        self._sides.note_resets(reduce("any", resets.by_target.get(system.state, before) != before))
        assign(resets.by_target)
        self._failures.check(not_finite(system.state.get()), system.state_code, t)
