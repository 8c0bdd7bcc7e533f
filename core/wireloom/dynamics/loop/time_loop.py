"""The time loop of one replica: the order of an instant, and the steps between instants.

All its state is in variables, and each pass of the main loop does a bounded amount of work. So a run can pause
anywhere, for progress, Ctrl-C, a full table or the caller's own events, and go on to the same bits.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING

from wireloom import later
from wireloom.dynamics.entities.moves import Moves
from wireloom.dynamics.entities.records import TYPICAL_RECORDS
from wireloom.dynamics.events.event_log import EventLog
from wireloom.dynamics.loop.context import LoopContext
from wireloom.dynamics.loop.controls import Controls, LoopOptions, ReplicaState, Stage, Status
from wireloom.dynamics.loop.envelope import EnvelopeTable
from wireloom.dynamics.loop.instant import Instant
from wireloom.dynamics.loop.integration import Integration, StepFollowers
from wireloom.dynamics.loop.meetings import Meetings
from wireloom.dynamics.loop.parts import LoopParts
from wireloom.dynamics.loop.recorder import Recorder, RowTable
from wireloom.dynamics.state_names import NamedVariable
from wireloom.dynamics.system import System
from wireloom.dynamics.timebase import Clock
from wireloom.ir.node import Node, constant
from wireloom.ir.primitives.elementwise import where
from wireloom.ir.program import Statement, Variable, assign, body, loop, when

if TYPE_CHECKING:
    from wireloom.dynamics.loop.delay_ring import Ring
    from wireloom.dynamics.loop.in_step import TurnInStep

TYPICAL_RING_LENGTH = 256


@dataclass(frozen=True, eq=False)
class TimeLoop:
    """The statements of a run, and the variables through which the caller steers and reads it."""

    statements: list[Statement]
    system: System
    controls: Controls
    replica: ReplicaState
    clocks: Sequence[Clock]
    """One for each of the system's clocks."""
    grid: Clock | None
    """The multiples of a fixed step."""
    rows: RowTable
    envelope: EnvelopeTable | None
    event_log: EventLog | None
    rings: Sequence["Ring"]
    """The histories of the delays."""
    moves: Moves | None
    named: Mapping[str, NamedVariable]
    """What the loop keeps between calls, beside the system's variables."""
    has_own_pace: bool
    """Replicas may be at different times, and may end early."""
    meetings: Meetings | None
    """Where they wait for each other, if they may keep in step between their events."""
    turn_in_step: Callable[[], "TurnInStep"]
    """Writes what they then do from one meeting to the next."""

    @property
    def history_size(self) -> int:
        """Roughly how many numbers the delays and the entities of one replica come to hold."""
        delays = TYPICAL_RING_LENGTH * sum(table.size for ring in self.rings for table in ring.tables)
        return delays + (TYPICAL_RECORDS * self.moves.calendar.records.table.size if self.moves else 0)

    @property
    def exposed(self) -> list[Variable]:
        """The variables that the caller may read or write, whether or not the statements do."""
        state = [entry.variable for entry in self.named.values() if not entry.is_hint]
        reports = [self.replica.status, self.replica.failures.detail]
        reports += self.system.tape.exposed if self.system.tape else []
        return [*vars(self.controls).values(), *reports, *state, *self.system.variables.values()]


def time_loop(system: System, options: LoopOptions) -> TimeLoop:
    """Write the program that runs a system."""
    has_own_pace = _halts_on_failure(system, options)
    parts = LoopParts(system, options, Controls(system), halts=has_own_pace)
    context, instant, integration, recorder = parts.context, parts.instant, parts.integration, parts.recorder
    system, controls, followers = context.system, context.controls, parts.followers

    def goes_on() -> Node:
        has_work = instant.has_work() & ~integration.is_waiting()
        return has_work & _has_room(context, recorder, followers, instant) & context.has_budget()

    with body() as statements:
        _begin_call(context, instant, integration, recorder)
        with loop(goes_on):
            context.spend_budget()
            _one_pass(context, instant, integration, recorder)
        _end_call(context, instant, recorder, followers)
        if context.meetings:
            has_room = _has_room(context, recorder, followers, instant)
            context.meetings.is_waiting.set(integration.is_waiting() & instant.has_work() & has_room)
        if system.tape:
            system.tape.go_back(context.t, controls.rtol.get(), controls.horizon.get())
    return TimeLoop(
        statements=statements,
        system=system,
        controls=controls,
        replica=context.replica,
        clocks=instant.clocks,
        grid=integration.grid,
        rows=recorder.rows,
        envelope=followers.envelope.buckets if followers.envelope else None,
        event_log=followers.crossings.log if followers.crossings else None,
        rings=[history.ring for history in followers.delays.histories] if followers.delays else [],
        moves=instant.moves,
        named=parts.names.variables,
        has_own_pace=has_own_pace,
        meetings=context.meetings,
        turn_in_step=cache(lambda: later.in_step.turn_in_step(parts)),
    )


def _one_pass(context: LoopContext, instant: Instant, integration: Integration, recorder: Recorder) -> None:
    """Write the five steps of an instant. A replica skips those that it is past, or that lie beyond its pause."""
    if instant.moves:
        with when(instant.moves.are_due()):
            instant.moves.make(integration.quiet_until())
    with when(instant.may_reset()):
        instant.reset()
    with when(instant.may_leave(Stage.ARRIVED) | context.is_at(Stage.STARTED)):
        instant.sample()
    with when(instant.may_leave(Stage.SAMPLED) & recorder.has_room()):
        instant.observe()
    with when(instant.may_leave(Stage.OBSERVED)):
        instant.update()
    with when(instant.may_leave(Stage.UPDATED)):
        integration.prepare_steps()
    with when(context.is_at(Stage.STEPPING) & ~integration.is_at_meeting()):
        integration.take_steps()


def _halts_on_failure(system: System, options: LoopOptions) -> bool:
    """Tell whether a replica that fails ends there.

    Replicas that keep in step share their clocks, and all that depends on time alone. Halting one of them would end
    that, so it runs on, and the caller ignores its values.
    """
    has_own_pace = options.is_adaptive or system.guards or system.delays or system.stops.fails.size
    return bool(has_own_pace or system.countdowns or system.entities or system.calls_python) or not options.ensemble


def _begin_call(context: LoopContext, instant: Instant, integration: Integration, recorder: Recorder) -> None:
    replica = context.replica
    context.store(context.now(context.system.before_call))
    with when(context.is_at(Stage.NEW)):
        assign({replica.t: context.controls.t_start.get(), replica.stage: Stage.STARTED, replica.jumped: True})
        recorder.clock.start()
        instant.start()
        integration.start()
    if not context.options.ensemble:
        with when(replica.disturbed.get() != 0):
            replica.disturbed.set(0)
            context.note_jump()
    if instant.moves:
        instant.moves.begin_call()
    context.budget_left.set(context.controls.budget.get())
    instant.arrive()


def _has_room(context: LoopContext, recorder: Recorder, followers: StepFollowers, instant: Instant) -> Node:
    has_room = recorder.has_room() & context.has_tape_left()
    if moves := instant.moves:
        has_room = has_room & moves.has_room() & moves.log_has_room()
    if followers.crossings:
        has_room = has_room & followers.crossings.log.has_room()
    return has_room & followers.delays.has_room() if followers.delays else has_room


def _end_call(context: LoopContext, instant: Instant, recorder: Recorder, followers: StepFollowers) -> None:
    system, crossings, delays, moves = context.system, followers.crossings, followers.delays, instant.moves
    context.store(context.now(system.after_call))
    context.store(context.now(system.before_call))
    needs = {
        Status.OUT_OF_BUDGET: instant.has_work() & _has_room(context, recorder, followers, instant),
        Status.HAS_EVENTS: crossings.log.count.get() > 0 if crossings else constant(False),
        Status.HISTORY_FULL: ~delays.has_room() if delays else constant(False),
        Status.ROWS_FULL: ~recorder.has_room(),
    }
    if moves:
        needs[Status.RECORDS_FULL] = ~moves.has_room() & ~context.is_at(Stage.ENDED)
        needs[Status.LOG_FULL] = ~moves.log_has_room()
        needs[Status.MAY_BE_STUCK] = moves.calendar.may_be_stuck.get() & ~context.replica.moves_pending.get()
    context.replica.status.set(sum(where(holds, int(flag), 0) for flag, holds in needs.items()))
    recorder.fill_rows(~instant.has_work())
    wants_outputs = context.controls.wants_outputs.get()
    if context.options.ensemble:
        wants_outputs = wants_outputs | (context.controls.ends_with_outputs.get() & ~instant.has_work())
    with when(wants_outputs):
        assign(context.now(system.outputs).by_target)
