"""State events, as the time loop sees them: located along a step, and fired at an instant."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

import numpy as np

from wireloom.dynamics.events.candidates import BATCH, Candidates, have_candidates, scatter
from wireloom.dynamics.events.clearance import Clearance
from wireloom.dynamics.events.event_log import EventLog
from wireloom.dynamics.events.pile_ups import Firing, PileUps
from wireloom.dynamics.events.search import CrossingSearch, SearchState, guards_along_step
from wireloom.dynamics.events.sides import GuardSides, GuardState, Motion, Verdict
from wireloom.dynamics.failures import not_finite
from wireloom.dynamics.solvers.stepping import Interpolant, Problem, StepAttempt, StepPolynomial
from wireloom.dynamics.solvers.vector_math import larger
from wireloom.dynamics.state_names import StateNames
from wireloom.ir.node import Node, constant, symbol, walk
from wireloom.ir.primitives.elementwise import where
from wireloom.ir.primitives.movement import take
from wireloom.ir.primitives.reductions import reduce
from wireloom.ir.program import Variable, assign, body, loop, when, write_all


class Crossings:
    """Joins the guards' sides, the search for their crossings, the Zeno counters and the event log."""

    def __init__(self, problem: Problem, names: StateNames, interpolant: Interpolant, has_fixed_step: bool) -> None:
        system = problem.system
        assert system.guards
        self.guards = system.guards
        self.log = EventLog(self.guards.directions.size)
        self._system = system
        self._failures = problem.failures
        self._interpolant = interpolant
        guard_names = names.within("guards", is_per_guard=True)
        state = GuardState.named(guard_names, self.guards.directions.shape)
        self._sides = GuardSides(system, self.guards, state)
        self._pile_ups = PileUps(problem, self.guards, names, interpolant)
        search_names = names.within("search")
        search_state = SearchState(search_names.state("found", kind="b"), search_names.hint("interval"))
        self._found = search_state.found
        self._search = partial(
            CrossingSearch, problem, search_state, pile_ups=self._pile_ups, has_fixed_step=has_fixed_step
        )
        self._whole_search = self._search(guards_along_step(system, self.guards, interpolant.get), self._sides)
        self._clearance = Clearance(system, self.guards, self._sides)
        self._candidates = None
        if have_candidates(system, self.guards):
            self._candidates = Candidates(system, self.guards, state, guard_names)
        self.guards_move = self._sides.move
        """Whether a guard can cross during a step."""
        self.need_interpolant = self.guards_move and not self._candidates
        """Whether each step's polynomial must be stored. For candidates, few of its elements are ever computed."""

    def polynomial_of(self, start: Node, step: StepAttempt) -> Callable[[], StepPolynomial]:
        """Return what gives the polynomial of a step that is being accepted, before the solver's variables move on."""
        if not self._candidates:
            return self._interpolant.get
        polynomial = StepPolynomial(start, step.end - start, step.polynomial(), set(walk([step.x])))
        assign({self._interpolant.start: start, self._interpolant.length: polynomial.length})
        return lambda: polynomial

    @contextmanager
    def locating(self, start: Node, end: Node, polynomial: Callable[[], StepPolynomial]) -> Iterator[Node]:
        """If a guard changes sides in the last step, run the body with the first time at which one does."""
        first = Variable.holding(end)
        if self._candidates:
            self._search_candidates(self._candidates, polynomial(), end, first)
        else:
            self._search_all(start, end, first)
        self._pile_ups.note_search(self.was_located())
        with when(self.was_located()):
            yield self._past_time_event(start, first.get())

    def _search_all(self, start: Node, end: Node, first: Variable) -> None:
        is_clear = self._clearance.along_step(self._interpolant.get(), end)
        with when(is_clear):
            self._whole_search.pass_over(end - start)
        with when(~is_clear), self._whole_search.locating(start, end, end) as time:
            first.set(time)

    def _search_candidates(self, candidates: Candidates, step: StepPolynomial, end: Node, first: Variable) -> None:
        """Search each batch up to the first crossing so far.

        A search changes the guards' state as it goes along the step. So if there are several batches, a second sweep
        takes those that may change only as far as the first crossing of all, and its changes are the ones kept.
        """
        listing = candidates.along_step(step, end)
        unknowns = symbol(), symbol()
        guards = guards_along_step(self._system, self.guards, lambda: step)(*unknowns)
        found = Variable.holding(False)
        sweeps, sweep = Variable.holding(1), Variable.holding(0)
        with loop(lambda: sweep.get() < sweeps.get()):
            is_first = sweep.get() == 0
            with candidates.batches(listing, [guards], unknowns, step.computed) as batch:
                may_change = candidates.may_change(batch)
                search = self._search(partial(batch.value_at, unknowns), batch.sides)
                with when(is_first | may_change), search.locating(step.start, end, first.get()) as time, when(is_first):
                    assign({first: time, found: True})
                is_final = ~is_first | (listing.size <= BATCH)
                with when(may_change & is_final):
                    candidates.keep(batch)
                with when(may_change & ~is_final):
                    sweeps.set(2)
            sweep.set(sweep.get() + 1)
        self._found.set(found.get())
        with when(found.get()):
            candidates.hold_for_look(listing)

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
        polynomial = StepPolynomial(start, step.end - start, step.polynomial())
        return is_clear & self._clearance.along_step(polynomial, step.end)

    def pass_over(self, longest: Node, last: Node) -> None:
        """Note steps that have kept clear, as `locating` would have, by the lengths of the longest and the last."""
        if self.guards_move:
            self._whole_search.pass_over(longest)
            self._pile_ups.note_search(constant(False))
            self._interpolant.length.set(last)

    def need_look(self, t: Node) -> Node:
        """Tell whether a guard may fire or change sides now."""
        return ~self._clearance.now(t) | self.was_located()

    def was_located(self) -> Node:
        """Tell whether the last step has ended on a crossing."""
        return self._found.get()

    def stopping(self) -> Node:
        """Tell which of the guards that end the run are above 0."""
        return take(self._sides.side.get(), constant(self.guards.stops)) > 0

    @contextmanager
    def firing(self, t: Node) -> Iterator[None]:
        """Bring the sides up to date. If any guard fires: log it, apply the resets together, and run the body."""
        firing = Firing()
        # In a body of its own, the look shares no read with the resets, for whose sake it would copy the states.
        with body(repeats=False) as look:
            values = self._system.evaluate(self.guards.values, t)
            self._failures.check_part(values, t)
            if self._candidates:
                self._judge_candidates(self._candidates, t, values.values[0], firing)
            else:
                self._judge_all(t, values.values[0], firing)
        write_all(look)
        self._found.set(False)
        with when(firing.any()):
            self._apply_resets(t)
            self._pile_ups.count_round(t, firing)
            yield

    def _judge_all(self, t: Node, values: Node, firing: Firing) -> None:
        old_side = self._sides.side.get()
        with self._judging(t, self._sides, values, partial(self._sides.motion, t), firing, values.size) as verdict:
            self.guards.fired.set(verdict.fires)
        self._pile_ups.count_look(t, firing.any(), self.was_located())
        if signs := self.guards.signs:
            keeps_old_side = (verdict.heading == 0) & self._pile_ups.touches_are_rounding()
            sign = where(keeps_old_side, old_side, verdict.heading)
            signs.set(where(verdict.value == verdict.value, sign, np.nan))

    def _judge_candidates(self, candidates: Candidates, t: Node, values: Node, firing: Firing) -> None:
        listing = candidates.now(values)
        with when(listing.size > 0):
            self.guards.fired.set(0.0)
            with candidates.batches(listing, [values, *self._sides.motion(t)]) as batch:
                own, *motion = batch.values
                with self._judging(t, batch.sides, own, lambda: Motion(*motion), firing, batch.size) as verdict:
                    scatter(batch, {self.guards.fired: verdict.fires})
                candidates.keep(batch)
        self._pile_ups.count_look(t, firing.any(), self.was_located())

    @contextmanager
    def _judging(
        self, t: Node, sides: GuardSides, values: Node, motion: Callable[[], Motion], firing: Firing, count: Node | int
    ) -> Iterator[Verdict]:
        """Look at some guards, of which the first `count` are distinct. If any fires, note that and run the body."""
        was_located = self.was_located()
        verdict = sides.judge(values, motion, was_located)
        self._pile_ups.count_bounces(sides, verdict, was_located)
        with when(reduce("any", verdict.fires)):
            unlisted = self.guards.unlisted
            listed = verdict.fires if unlisted is None else verdict.fires & ~sides.pick(unlisted)
            self.log.add(t, listed, sides.pick(np.arange(self.guards.directions.size)), count)
            self._pile_ups.note_firing(t, sides, verdict, was_located, firing)
            yield verdict

    def _apply_resets(self, t: Node) -> None:
        system = self._system
        system.note("resets", t)
        before = system.state.get()
        resets = system.evaluate(self.guards.resets, t)
        self._failures.check_part(resets, t)
        self._sides.note_resets(reduce("any", resets.by_target.get(system.state, before) != before))
        assign(resets.by_target)
        self._failures.check(not_finite(system.state.get()), system.state_code, t)
