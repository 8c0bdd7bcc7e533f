"""Turns the traced diagram into the system that the time loop runs."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

from wireloom import later
from wireloom.compiler.assemble.continuous_parts import (
    allocate_modes,
    countdowns_of,
    derivative_and_jumps,
    guards_of,
    kinks_of,
    modes_of,
    split_stops,
    thinned_timers,
)
from wireloom.compiler.assemble.delay_lines import DelayLine, allocate_delay_lines, delayed
from wireloom.compiler.assemble.random_inputs import RandomInput, random_inputs_of
from wireloom.compiler.assemble.readout import outputs_of, row_of
from wireloom.compiler.assemble.sampled_parts import (
    is_checked_rarely,
    noises_of,
    sampled,
    samples,
    sampling_stages,
    state_check,
)
from wireloom.compiler.assemble.starting import start_of
from wireloom.compiler.assemble.storage import Location, Locations, Stores
from wireloom.compiler.assemble.storage_layout import StorageLayout, checks_of
from wireloom.compiler.diagram_tracing import Needs, TracedDiagram
from wireloom.compiler.flatten.names import Ref
from wireloom.compiler.schedule.clocks import Timing
from wireloom.compiler.schedule.signals import Signals
from wireloom.compiler.schedule.tasks import Task
from wireloom.compiler.switches.switching import Policy
from wireloom.dynamics.faults import Fault
from wireloom.dynamics.solvers.solver import Solver
from wireloom.dynamics.solvers.stability import instability_text
from wireloom.dynamics.system import Part, System, Tracks
from wireloom.host.memory_limits import check_fits
from wireloom.ir.node import Node
from wireloom.ir.primitives.elementwise import where
from wireloom.ir.primitives.reductions import reduce
from wireloom.ir.program import Variable
from wireloom.ir.trees import leaves

if TYPE_CHECKING:
    from wireloom.compiler.entities.node_layout import NodeLayout

_FOR_FIXED_STEP = ". If the equations do not blow up, 'dt' is too long: try solver='auto'"
_CHATTERS = (
    "chatters: a switch in its derivative flips back and forth, and slows the solver to a crawl. Smooth "
    "the switch (tanh in place of sign), give it hysteresis with a Relay, or set 'dt' for a fixed step"
)


@dataclass(frozen=True, eq=False)
class Assembly:
    """A system, and what a run needs to feed it and to read it. A pass turns one assembly into another."""

    system: System
    signals: Signals
    """The traced diagram that the system was made from."""
    solver: Solver | None
    """None if there is nothing to integrate."""
    stores: Stores
    timings: list[Timing]
    """The period and the offset of each of the system's clocks."""
    seed: Variable
    replica: Variable
    """The number that keys a replica's noise."""
    place: Variable
    """The replica's number in the run, by which Python methods tell replicas apart."""
    inputs: dict[str, Location]
    """The diagram parameters that are not formulas."""
    places: dict[Ref, Locations]
    """The states, and the outputs that can be read at a pause."""
    recorded: dict[Ref, Location]
    """Where each recorded signal lies in a row."""
    probe_inputs: dict[str, dict[str, Locations]]
    """Where the inputs of each probe over replicas lie in a row, by the probe's path and then by port."""
    stops: list[str]
    """The paths of the blocks that can end the run, in the order in which the time loop numbers them."""
    guards: list[tuple[Task, Location]]
    """Each guard, and where it lies in the vector of all guards."""
    named: dict[str, Location]
    """All that the system's variables keep, under names that do not depend on the layout."""
    nodes: "NodeLayout | None"
    delay_lines: list[DelayLine]

    random_inputs: Mapping[Node, RandomInput]
    """In a symbolic assembly, the symbols that stand for draws."""
    side_ends: Part
    """In a symbolic assembly, the time until which each side of a time event holds."""
    added_variables: Mapping[str, Variable] = field(default_factory=dict)
    """The variables that passes have added for their callers to set or to read."""
    added_columns: Mapping[str, Location] = field(default_factory=dict)
    """Where the arrays that passes record beside the signals lie in a row."""

    @cached_property
    def readable(self) -> list[Variable]:
        """The variables that `places` lie in."""
        return list(dict.fromkeys(place.variable for tree in self.places.values() for place in leaves(tree)))


def check_variables_fit(variables: Iterable[Variable]) -> None:
    """Refuse states and signals that the machine's memory cannot hold, with the copies that a solver makes."""
    check_fits(4 * sum(variable.size for variable in variables), "The states and signals", "Make the arrays smaller.")


def assemble(traced: TracedDiagram, recorded: Sequence[Ref], readable: Sequence[Ref], needs: Needs) -> Assembly:
    """Return the system of a traced diagram, whose rows hold the `recorded` signals.

    The `readable` signals can be read at a pause. `needs` says what the passes need.
    """
    signals = traced.signals
    symbolic = Needs.SYMBOLS in needs
    is_adaptive = traced.solver is not None and traced.solver.adaptive
    policy = Policy(
        locates_all=is_adaptive or Needs.LOCATED_JUMPS in needs,
        sees_kinks=is_adaptive,
        keeps_sides=not symbolic,
        has_modes=not symbolic or Needs.LOCATED_JUMPS in needs,
    )
    layout = StorageLayout(signals, symbolic, policy)
    stores, tasks = layout.stores, signals.tasks

    # A part can read only what has been allocated before it.
    inputs = layout.allocate_inputs()
    x = stores.add_vector(layout.integrated)
    gauges = later.entity_parts.allocate_gauges(layout, traced.nodes) if traced.nodes else None
    discrete = layout.allocate_discrete_states()
    allocate_modes(layout)
    delay_lines = allocate_delay_lines(layout)
    stores.add(guess for loop in signals.loops for guess in loop.guesses)
    stages = sampling_stages(layout)
    for stage in stages.values():
        stores.add(task.signal for task in stage)
    noises = {timing: noises_of(layout, timing) for timing in layout.timings}
    check_variables_fit(stores.variables.values())  # before their first values are computed

    located_stops, sampled_stops = split_stops(layout)
    guards, guard_places = guards_of(layout, located_stops)
    derivative, jumps, in_derivative = derivative_and_jumps(
        layout,
        x,
        [task for task, _ in guard_places],
        [delay for line in delay_lines for delay in line.delays],
        is_adaptive,
    )
    countdowns = countdowns_of(layout)
    row, recorded_places, probe_inputs = row_of(layout, recorded)
    outputs, places = outputs_of(layout, readable)
    unsampled = [task for task in tasks.all if task.role in ("output", "probe") and not task.held]
    unchecked = [task for task in unsampled if task not in in_derivative] + thinned_timers(layout)
    stop_checks = [(reduce("any", task.signal > 0), Fault("", "")) for task in sampled_stops]
    solved = {guess: cut.signal for loop in signals.loops for guess, (_, cut) in loop.guesses.items()}
    # A loop in a disabled subsystem may have no solution, and must not start from NaN when it runs again.
    solutions = {guess: where(root == root, root, guess) for guess, root in solved.items()}
    entities = later.entity_parts.entities_of(layout, traced.nodes, gauges) if traced.nodes and gauges else None
    system = System(
        time=signals.time,
        t_start=stores.store_of[layout.t_start].variable,
        variables=stores.variables,
        state=x.variable,
        start=start_of(layout),
        derivative=derivative,
        state_code=layout.state_codes(x, "became infinite or NaN" + ("" if is_adaptive else _FOR_FIXED_STEP)),
        solver_code=layout.state_codes(x, "changes too fast: the solver's step has shrunk to nothing"),
        chatter_code=layout.state_codes(x, _CHATTERS),
        stiffness_code=layout.state_codes(x, "is so stiff that an explicit solver crawls. Set solver='stiff'"),
        instability_code=layout.state_codes(x, instability_text),
        clocks=[sampled(layout, timing, noises[timing]) for timing in layout.timings],
        samples=[(layout.timings.index(timing), samples(layout, stage)) for (_, timing), stage in stages.items()],
        checks=stores.part(checks=checks_of(unchecked), rewrite=layout.at_instant),
        watched=[state_check(layout, store) for store in discrete if not is_checked_rarely(layout, store)],
        swept=[state_check(layout, store) for store in discrete if is_checked_rarely(layout, store)],
        row=row,
        stops=stores.part(checks=stop_checks, rewrite=layout.at_instant),
        outputs=outputs,
        guards=guards,
        countdowns=countdowns,
        jumps=jumps,
        kinks=kinks_of(layout),
        modes=modes_of(layout),
        tracks=_tracks_of(layout),
        entities=entities,
        calls_python=bool(signals.callbacks),
        delays=[delayed(layout, line, delay_lines) for line in delay_lines],
        solutions=stores.part(solutions, rewrite=layout.at_instant) if solutions else None,
    )
    return Assembly(
        system=system,
        signals=signals,
        solver=traced.solver,
        stores=stores,
        timings=layout.timings,
        seed=stores.store_of[layout.seed].variable,
        replica=stores.store_of[signals.replica].variable,
        place=stores.store_of[signals.place].variable,
        inputs=inputs,
        places=places,
        recorded=recorded_places,
        probe_inputs=probe_inputs,
        stops=[task.block.path for task in (*sampled_stops, *located_stops)],
        guards=guard_places,
        named=layout.named(),
        nodes=traced.nodes,
        delay_lines=delay_lines,
        random_inputs=random_inputs_of(layout) if symbolic else {},
        side_ends=stores.part(layout.step_jumps.ends) if symbolic else Part([]),
    )


def _tracks_of(layout: StorageLayout) -> Tracks | None:
    """Return the updates that need no clock, as they are made at an instant and as they are made along a step."""
    if not (values := layout.state_values(layout.tasks.with_role("track"))):
        return None
    at_instant = layout.stores.part(values, rewrite=layout.at_instant)
    return Tracks(at_instant, layout.stores.part(values, rewrite=layout.within_step))
