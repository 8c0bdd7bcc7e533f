"""A turn that replicas with guards or stops take in step, from one meeting to the next.

It is the time loop written once more, without events. So the clocks, and all that depends on time alone, are the same
in all lanes. It works on copies of a replica's variables, and stores them when the turn ends, or earlier, just before a
guard may cross or a stop holds. The full loop goes on from there to the same bits, and takes the replica to the next
meeting. A replica that fails stores nothing, and takes the whole turn again by itself.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from wireloom.dynamics.loop.controls import Stage
from wireloom.dynamics.loop.meetings import Departures
from wireloom.dynamics.loop.parts import LoopParts
from wireloom.dynamics.solvers.vector_math import larger
from wireloom.dynamics.system import NOTHING, Part
from wireloom.dynamics.timebase import Clock
from wireloom.ir.node import Node
from wireloom.ir.primitives.elementwise import bits, cast, where
from wireloom.ir.primitives.movement import stack
from wireloom.ir.primitives.reductions import reduce
from wireloom.ir.program import Statement, Variable, assign, body, loop, when, write_all
from wireloom.ir.transforms.renaming import renamed, written_in

BUDGET_OF_A_TICK = 2
"""The full loop spends so much on a pass and its step. So it catches up with a turn in step in one turn of its own."""
_ENDLESS_BUDGET = 2**62
"""The next meeting bounds the work of a turn."""


class TurnInStep(NamedTuple):
    """The statements of a turn. It is taken by the waiting replicas that agree with a *leader*."""

    statements: list[Statement]
    leader: dict[Variable, Variable]
    """For each variable in which they must agree, the shared variable in which the caller puts the leader's value."""


def turn_in_step(full: LoopParts) -> TurnInStep:
    """Write the turn for a time loop whose replicas may meet. The budget sets how far apart the meetings lie."""
    context = full.context
    system, meetings = context.system, context.meetings
    assert meetings
    departures = Departures(system, context.crossings)
    plain = LoopParts(replace(system, stops=NOTHING), context.options, context.controls, False, departures)
    with body() as passes:
        _write_passes(plain, departures, system.stops)

    originals = _originals(plain, full)
    leader = {variable: Variable(variable.shape, variable.kind, "shared") for variable in _time_variables(full)}
    written = [originals.get(variable, variable) for variable in written_in(passes) if variable.storage == "kept"]
    copies = {variable: Variable(variable.shape, variable.kind, "local") for variable in [*leader, *written]}
    code = copies.get(context.replica.failures.code, context.replica.failures.code)
    with body() as storing:
        assign({variable: copy.get() for variable, copy in copies.items() if variable is not meetings.next})
        departures.note_steps()
    with body() as leaving:
        with when(code.get() == 0):
            write_all(storing)
        departures.is_present.set(False)
    in_turn = originals | copies | {twin: copies[each] for twin, each in originals.items() if each in copies}
    passes = renamed(passes, in_turn)
    departures.on_leaving += leaving

    with body() as statements:
        agrees = [_are_same(variable.get(), shared.get()) for variable, shared in leader.items()]
        is_called = meetings.is_waiting.get() & (meetings.next.get() == leader[meetings.next].get())
        departures.start(is_called & reduce("all", stack(agrees)))
        assign({copy: leader.get(variable, variable).get() for variable, copy in copies.items()})
        write_all(passes)
        has_stayed = departures.is_present.get() & (code.get() == 0)
        with when(has_stayed):
            write_all(storing)
        with when(is_called):
            _arrange_next_meeting(full, has_stayed, copies[meetings.next].get())
    return TurnInStep(statements, leader)


def _write_passes(plain: LoopParts, departures: Departures, stops: Part) -> None:
    """Write the main loop. Its passes are those of the full loop, with a departure in place of each reset or stop."""
    context, instant, integration, recorder = plain.context, plain.instant, plain.integration, plain.recorder
    assert context.meetings

    def leave_if_unsettled() -> None:
        if context.crossings:
            departures.leave_if(context.replica.unsettled.get())

    length = larger(np.floor(context.controls.budget.get() / BUDGET_OF_A_TICK), 1.0)
    context.meetings.next.set((np.floor(integration.ticks() / length) + 1) * length)
    context.budget_left.set(_ENDLESS_BUDGET)
    instant.arrive()
    with loop(lambda: instant.has_work() & recorder.has_room() & ~integration.is_waiting()):
        with when(instant.may_leave(Stage.ARRIVED)):
            instant.sample()
            leave_if_unsettled()
        with when(instant.may_leave(Stage.SAMPLED)):
            if stops.fails.size:
                departures.leave_if(reduce("any", context.now(stops).fails))
            instant.observe()
        with when(instant.may_leave(Stage.OBSERVED)):
            instant.update()
            leave_if_unsettled()
        with when(instant.may_leave(Stage.UPDATED)):
            integration.prepare_steps()
        with when(context.is_at(Stage.STEPPING) & ~integration.is_at_meeting()):
            integration.take_steps()
            leave_if_unsettled()


def _arrange_next_meeting(full: LoopParts, has_stayed: Node, planned: Node) -> None:
    """Let a replica wait where the turn has ended, or if it has left, go on alone to the planned meeting."""
    meetings = full.context.meetings
    assert meetings
    ticks = full.integration.ticks()
    # A turn ends early at the horizon, or when the table of rows is full.
    may_go_on = full.context.is_at(Stage.STEPPING) & (ticks >= planned) & full.recorder.has_room()
    assign({meetings.next: where(has_stayed, ticks, planned), meetings.is_waiting: has_stayed & may_go_on})


def _time_variables(parts: LoopParts) -> list[Variable]:
    """Return the variables that say where a replica is in time."""
    context, replica = parts.context, parts.context.replica
    assert context.meetings
    clocks = [*parts.integration.clocks, parts.recorder.clock]
    variables = [replica.t, replica.stage, replica.jumped, replica.step_until, context.meetings.next]
    variables += [variable for clock in clocks for variable in (clock.count, clock.next)]
    variables += [parts.integration.next_instant, parts.integration.next_time_event]
    variables += context.system.jumps.sides.targets if context.system.jumps else []
    return [variable for variable in variables if variable.size]


def _originals(plain: LoopParts, full: LoopParts) -> dict[Variable, Variable]:
    """Return the variable of the full loop that each of the plain loop's own stands for."""
    named = {entry.variable: full.names.variables[name].variable for name, entry in plain.names.variables.items()}
    return named | dict(zip(_set_by_caller(plain), _set_by_caller(full), strict=True))


def _set_by_caller(parts: LoopParts) -> list[Variable]:
    """Return the variables and tables that a loop's parts have made for their caller."""
    assert parts.context.meetings
    rows = parts.recorder.rows
    variables = [parts.context.meetings.are_held, rows.table, rows.first_row, rows.row_limit]
    clocks = [*parts.integration.clocks, rows.clock]
    return variables + [clock.terms if isinstance(clock, Clock) else clock.times for clock in clocks]


def _are_same(a: Node, b: Node) -> Node:
    """Tell whether two arrays have the same bits."""
    return reduce("all", bits(a) == bits(b) if a.kind == "f" else cast(a, "i") == cast(b, "i"))
