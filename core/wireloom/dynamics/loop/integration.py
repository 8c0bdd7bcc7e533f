"""What happens between instants: finding the next one, and taking the solver's steps to it."""

from collections.abc import Callable
from functools import reduce as fold
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from wireloom.dynamics.events.crawling import CrawlCheck
from wireloom.dynamics.events.crossings import Crossings
from wireloom.dynamics.events.kinks import KinkWatch
from wireloom.dynamics.events.search import FEWEST_INTERVALS
from wireloom.dynamics.loop.context import LoopContext
from wireloom.dynamics.loop.controls import Stage
from wireloom.dynamics.loop.envelope import EnvelopeRecorder
from wireloom.dynamics.loop.instant import Instant
from wireloom.dynamics.loop.recorder import Recorder
from wireloom.dynamics.loop.timers import Timers
from wireloom.dynamics.loop.tracking import Tracker
from wireloom.dynamics.solvers.stepping import Interpolant, StepAttempt, Stepper, StepPolynomial
from wireloom.dynamics.solvers.vector_math import larger, smaller
from wireloom.dynamics.state_names import StateNames
from wireloom.dynamics.timebase import TINY_TIME, Clock
from wireloom.ir.node import Node, constant
from wireloom.ir.primitives.elementwise import where
from wireloom.ir.program import assign, loop, when
from wireloom.ir.transforms.selecting import in_pieces

if TYPE_CHECKING:
    from wireloom.dynamics.loop.delays import Delays


class StepFollowers(NamedTuple):
    """Everything that looks at the solution along a step, through the step's interpolant."""

    interpolant: Interpolant
    crossings: Crossings | None
    delays: "Delays | None"
    tracker: Tracker | None
    envelope: EnvelopeRecorder | None
    kinks: KinkWatch | None
    crawl_check: CrawlCheck | None


class Integration:
    """Writes step 5 of an instant. `stepper` is None if the system has no continuous states."""

    def __init__(
        self,
        context: LoopContext,
        names: StateNames,
        stepper: Stepper | None,
        instant: Instant,
        recorder: Recorder,
        followers: StepFollowers,
    ) -> None:
        self._context = context
        self._stepper = stepper
        self._instant = instant
        self._recorder = recorder
        self._followers = followers
        self.next_instant = names.hint("next_instant")
        countdowns = context.system.countdowns
        self._timers = Timers(context, countdowns, names.within("timers")) if countdowns else None
        self.next_time_event = names.hint("next_time_event")
        self.grid = (
            Clock(names.state("grid.count"), names.state("grid.next")) if context.options.has_fixed_step else None
        )
        """The multiples of `dt`, on which fixed steps end."""
        self.clocks = [*instant.clocks, *([self.grid] if self.grid else [])]
        """All clocks on whose instants a step ends."""
        system = context.system
        records_between = recorder.records_inside_steps or context.options.records_before_events
        self._has_no_steps = not (stepper or system.guards or records_between or system.follows_time)
        """Nothing happens between instants, so the time goes straight from one to the next."""

    def start(self) -> None:
        """Prepare for the first step."""
        self.next_time_event.set(np.inf)
        if self.grid:
            self.grid.start()
        if self._followers.delays:
            self._followers.delays.start(self._context.t)

    def prepare_steps(self) -> None:
        """Find the next instant, and restart the solver if something has jumped at this one."""
        context, replica, delays = self._context, self._context.replica, self._followers.delays
        replica.stage.set(Stage.STEPPING)
        context.store(context.now(context.system.before_steps))
        self._pass_time_events()
        next_instant = self._find_next_instant()
        if self.grid:
            with when(context.is_due(self.grid), rare=True):  # The step that led here has usually ticked it.
                self.grid.tick()
        self.next_instant.set(next_instant)
        if delays:
            delays.step_limit.set(next_instant)
        if self._recorder.records_each_step or delays:
            soon = context.latest_same(context.t) + TINY_TIME
            replica.step_until.set(smaller(soon, next_instant) if self._timers else soon)  # A countdown may end now.
        elif not self._has_no_steps:
            next_row = self._recorder.clock.next
            replica.step_until.set(smaller(next_row.get(), next_instant) if self._recorder.records else next_instant)
        with when(replica.jumped.get()):
            if self._stepper:
                self._stepper.restart(context.t, context.system.state.get(), next_instant)
            if self._followers.kinks:
                self._followers.kinks.restart(context.t, context.system.state.get())
            if self._followers.envelope:
                self._followers.envelope.note_jump()
        replica.jumped.set(False)

    def _pass_time_events(self) -> None:
        """At a time event or after a jump, store which side of each time event holds from now on."""
        context, jumped, jumps = self._context, self._context.replica.jumped, self._context.system.jumps
        if jumps:
            with when(jumped.get() | (self.next_time_event.get() <= context.latest_same(context.t))):
                context.system.note("sides", context.t)
                context.store(context.now(jumps.sides))
                assign({self.next_time_event: context.now(jumps.next).values[0], jumped: True})
                context.note_moved_gaps()

    def _find_next_instant(self) -> Node:
        """Return the time to land on. Of times that are the same instant, a clock's own is the one."""
        context, delays = self._context, self._followers.delays
        earliest = fold(smaller, [clock.next.get() for clock in self._instant.clocks] or [constant(np.inf)])
        others = [self.next_time_event.get()] if context.system.jumps else []
        others += [delays.next_jump(context.t, context.replica.jumped)] if delays else []
        others += [self._instant.moves.next_time()] if self._instant.moves else []
        others += [self._timers.next_end()] if self._timers else []
        for other in *others, context.controls.horizon.get():
            earliest = where(context.latest_same(other) < earliest, other, earliest)
        return earliest

    def quiet_until(self) -> Node | None:
        """Return a time before which only entities need the instants of their timers, or None if more always does."""
        context, system, recorder = self._context, self._context.system, self._recorder
        is_followed = self._stepper or self._timers or system.guards or system.jumps or any(self._followers[1:])
        if is_followed or system.checks.fails.size or system.follows_time or recorder.records_each_step:
            return None
        clocks = [*self._instant.clocks, *([recorder.clock] if recorder.records else [])]
        until = fold(smaller, [clock.next.get() for clock in clocks], context.controls.horizon.get())
        return where(context.is_at(Stage.ARRIVED), context.just_before(until), -np.inf)

    def ticks(self) -> Node:
        """Return how many instants of the quickest clock have passed."""
        return fold(larger, [clock.count.get() for clock in self.clocks])

    def is_at_meeting(self) -> Node:
        """Tell whether the replica must take no further step until others have come as far."""
        meetings = self._context.meetings
        return meetings.are_held.get() & (meetings.next.get() <= self.ticks()) if meetings else constant(False)

    def is_waiting(self) -> Node:
        """Tell whether the replica is at its meeting, and has done all that comes before the next step."""
        return self._context.is_at(Stage.STEPPING) & self.is_at_meeting()

    def take_steps(self) -> None:
        """Step until an instant, an event, a recording time or a meeting is reached, or the budget runs out."""
        context, step_until, delays = self._context, self._context.replica.step_until, self._followers.delays

        def goes_on() -> Node:
            may_go_on = context.has_budget() & context.has_tape_left() & ~self.is_at_meeting()
            return (context.t < step_until.get()) & may_go_on

        if self._has_no_steps:
            self._step()
        else:
            with loop(goes_on):
                context.spend_budget()
                self._step()
        has_arrived = (self._has_no_steps or context.t >= step_until.get()) & context.is_at(Stage.STEPPING)
        if delays:
            self._extend_histories(delays)
            has_arrived = has_arrived & delays.are_filled(context.t) & context.is_at(Stage.STEPPING)
        has_arrived = self._recorder.record_last_step(has_arrived)
        with when(self._recorder.record_before_event(has_arrived, self._is_at_instant())):
            self._arrive()

    def _is_at_instant(self) -> Node:
        """Tell whether the steps have ended on an instant or on a crossing, and not on a mere recording time."""
        crossings = self._followers.crossings
        is_at_instant = self._context.latest_same(self._context.t) >= self.next_instant.get()
        return is_at_instant | crossings.was_located() if crossings else is_at_instant

    def _extend_histories(self, delays: "Delays") -> None:
        context = self._context
        for history in delays.histories:
            with loop(lambda: history.can_extend(context.t) & context.has_budget()):  # noqa: B023 (called at once)
                context.spend_budget()
                history.extend(context.t)

    def _arrive(self) -> None:
        context, replica, followers = self._context, self._context.replica, self._followers
        replica.stage.set(Stage.ARRIVED)
        has_other_instants = context.system.jumps or self._timers or self._instant.moves
        if self._has_no_steps and len(self._instant.clocks) == 1 and not has_other_instants:
            self._instant.arrive_by_only_clock()
        else:
            self._instant.arrive()
        if followers.delays:
            followers.delays.step_limit.set(np.inf)
        if context.crossings:
            # A mere recording time must change nothing, so it gives the guards no chance to fire.
            may_fire = self._is_at_instant() & context.crossings.need_look(context.t)
            replica.unsettled.set(may_fire & ~context.is_at(Stage.ENDED))
        if self._instant.moves:
            self._instant.moves.arrive(self._is_at_instant())
        if self._timers:
            self._timers.fire()

    def _step(self) -> None:
        """Attempt one step."""
        context, replica = self._context, self._context.replica
        t = context.t
        x = context.system.state.get()
        end = self._latest_step_end(t)
        if self.grid:
            # A step that ends within rounding of `step_until` has reached it.
            until = replica.step_until.get()
            replica.step_until.set(where(until <= context.latest_same(end), smaller(end, until), until))
        step = self._stepper.attempt(t, x, end) if self._stepper else StepAttempt(constant(True), end, x, lambda: [x])
        if context.departures:
            context.departures.before_step(t, step)
        step.check()
        accepted = self._followers.kinks.passes(t, x, step) if self._followers.kinks else step.accepted
        with when(~accepted):
            replica.rejections.set(replica.rejections.get() + 1)
        with when(accepted):
            self._accept(t, step)
        if self.grid:
            self.grid.tick(context.is_due(self.grid))
        context.store(context.now(context.system.after_steps))
        if context.departures:
            context.departures.after_step(step.end - t)

    def _latest_step_end(self, t: Node) -> Node:
        context, controls, delays = self._context, self._context.controls, self._followers.delays
        end = self.next_instant.get()
        if self.grid:
            # A horizon within rounding of a multiple of dt is that multiple, or pausing there would change a bit.
            on_grid = self.grid.next.get()
            end = where(context.latest_same(end) < on_grid, end, on_grid)
        if not self._stepper and context.system.follows_time:
            duration = controls.horizon.get() - controls.t_start.get()
            stride = smaller(controls.largest_step.get(), duration / FEWEST_INTERVALS)
            end = where(context.latest_same(t + 1.5 * stride) < end, context.latest_same(t + stride), end)
        if self._followers.kinks:
            end = self._followers.kinks.step_end(t, end)
        return delays.step_end(t, end) if delays else end

    def _accept(self, t: Node, step: StepAttempt) -> None:
        context, replica, followers = self._context, self._context.replica, self._followers
        crossings = followers.crossings if followers.crossings and followers.crossings.guards_move else None
        tape, x = context.system.tape, context.system.state.get()
        is_searched = crossings and crossings.need_interpolant
        is_followed = is_searched or followers.delays or followers.tracker or (tape and tape.needs_interpolant)
        with when(bool(is_followed) or self._is_looked_into(t, step)):
            followers.interpolant.keep(t, step)
        polynomial = crossings.polynomial_of(t, step) if crossings else followers.interpolant.get
        steps = replica.steps.get() + 1
        if followers.crawl_check:
            followers.crawl_check.count(steps, t, context.system.state.get(), step.x)
        assign({replica.t: step.end, context.system.state: step.x, replica.steps: steps, **step.kept})
        if crossings:
            self._stop_at_crossing(crossings, t, step.end, polynomial)
        if tape:
            tape.note_step(t, x, step.end, context.t, followers.interpolant.coefficients)
        if context.system.modes:
            context.store(context.now(context.system.modes.after_steps))
        context.check(context.system.checks)
        context.keep_loop_solutions()
        if followers.envelope:
            followers.envelope.follow(t, step)
        if followers.tracker:
            followers.tracker.follow(t, context.t)

    def _is_looked_into(self, start: Node, step: StepAttempt) -> Node | bool:
        """Tell whether a row or the envelope needs the states inside a step."""
        if not (self._stepper and self._recorder.records):
            return False
        holds_row = not self._context.options.rows_on_steps and self._recorder.clock.next.get() < step.end
        envelope = self._followers.envelope
        return holds_row | envelope.needs_interpolant(start, step) if envelope else holds_row

    def _stop_at_crossing(
        self, crossings: Crossings, start: Node, end: Node, polynomial: Callable[[], StepPolynomial]
    ) -> None:
        """If a guard crosses 0 in the last step, go back to that time and take no further step."""
        context, replica = self._context, self._context.replica
        with crossings.locating(start, end, polynomial) as time:
            # A time event takes its new side a few roundings early, and still belongs to the step's end.
            with when(time + 4 * (context.latest_same(time) - time) < end):
                step = polynomial()
                x = in_pieces(step.at(time), step.computed)
                assign({replica.t: time, context.system.state: x, replica.jumped: True})
            replica.step_until.set(-np.inf)
            if crossings.guards.signs:
                replica.jumped.set(True)
