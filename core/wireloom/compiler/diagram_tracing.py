"""The first stage of the pipeline: from a flat diagram to one graph of nodes, with its clocks and its solver."""

from dataclasses import dataclass, replace
from enum import Flag, auto
from fractions import Fraction
from typing import TYPE_CHECKING

from wireloom import later, plugins
from wireloom.compiler.flatten.flat import Flat
from wireloom.compiler.modes.countdowns import make_timers, refuse_random_times
from wireloom.compiler.modes.delays import check_moving_delays
from wireloom.compiler.modes.enabling import apply_enables
from wireloom.compiler.modes.field_measures import resolve_field_measures
from wireloom.compiler.modes.field_survey import check_first_values
from wireloom.compiler.modes.scheduling import schedule
from wireloom.compiler.modes.triggering import apply_triggers
from wireloom.compiler.program_settings import ProgramSettings
from wireloom.compiler.schedule.clocks import Clocks, Timing, settle_clocks
from wireloom.compiler.schedule.signals import Signals
from wireloom.compiler.schedule.tasks import Tasks
from wireloom.compiler.schedule.white_noise import check_white_noise
from wireloom.compiler.switches.roundings import smooth_roundings
from wireloom.dynamics.solvers.builtin import SOLVERS
from wireloom.dynamics.solvers.solver import Solver
from wireloom.errors import DiagramError, did_you_mean
from wireloom.ir.trees import leaves

if TYPE_CHECKING:
    from wireloom.compiler.entities.node_layout import NodeLayout

WHITE_CLOCK = Timing(Fraction(1), Fraction(-1))
"""A clock that no block can have. Over its period of 1, a held draw's variance is the intensity of white noise."""


class Needs(Flag):
    """What a pass needs of the stages before it."""

    NOTHING = 0
    SYMBOLS = auto()
    """Draws stay symbols, and switches stay comparisons."""
    WHITE_CLOCK = auto()
    """White noise without a period is traced on `WHITE_CLOCK`, not on the solver's step, and so needs no `dt`."""
    LOCATED_JUMPS = auto()
    """Each jump in a derivative has a guard, even with a fixed step, and switches slide as in a plain run."""


@dataclass(frozen=True, eq=False)
class TracedDiagram:
    """A diagram as one graph, and the solver for it, which is None if there is nothing to integrate."""

    signals: Signals
    solver: Solver | None
    nodes: "NodeLayout | None"
    """What the entity blocks keep and do, if there are any."""


def trace(flat: Flat, settings: ProgramSettings, needs: Needs = Needs.NOTHING) -> TracedDiagram:
    """Give each sampled block a clock, choose the solver, and trace every method of every block."""
    scheduled = schedule(flat, settings, _with_white_clock if Needs.WHITE_CLOCK in needs else settle_clocks)
    tasks = scheduled.tasks
    solver = _choose_solver(tasks, settings, bool(scheduled.clocks.on_step) and Needs.WHITE_CLOCK not in needs)
    signals = scheduled.traced(settings)
    check_first_values(signals)
    states = tasks.states.values()
    continuous = [leaf for state in states if state.is_continuous for leaf in leaves(state.value)]
    steps_noise_by_euler = solver is not None and solver.order == 1 and Needs.WHITE_CLOCK not in needs
    check_white_noise(signals, continuous, steps_noise_by_euler)
    check_moving_delays(signals)
    apply_enables(signals)
    apply_triggers(signals)
    if settings.smoothed:
        smooth_roundings(signals)
    resolve_field_measures(signals)
    if needs != Needs.NOTHING:
        refuse_random_times(signals)
    else:
        make_timers(signals)
    nodes = later.entity_parts.lay_out_nodes(signals) if flat.has_entities else None
    return TracedDiagram(signals, solver if tasks.with_role("derivative") else None, nodes)


def _with_white_clock(tasks: Tasks, settings: ProgramSettings) -> Clocks:
    clocks = settle_clocks(tasks, replace(settings, dt=WHITE_CLOCK.period))
    return replace(clocks, timings=clocks.timings | dict.fromkeys(clocks.on_step, WHITE_CLOCK))


def _choose_solver(tasks: Tasks, settings: ProgramSettings, steps_noise: bool) -> Solver | None:
    integrates = any(state.spec.derivative for state in tasks.states.values())
    if not (integrates or settings.solver):
        return None
    # White noise is drawn at each `dt`, and its meaning, Itô's or Stratonovich's, rests on one step for each draw.
    has_fixed_step = settings.dt and (steps_noise or not settings.wants_tolerance)
    name = settings.solver or ("rk4" if has_fixed_step else "auto")
    # No plugin can replace a solver of ours, so those need no plugins to be loaded.
    solvers = SOLVERS if name in SOLVERS else plugins.solvers()
    if name not in solvers:
        raise DiagramError(
            f"There is no solver {name!r}.{did_you_mean(name, solvers)} Choose from: {', '.join(solvers)}."
        )
    if not integrates:
        return None
    if not solvers[name].adaptive and settings.dt is None:
        raise DiagramError(f"The solver {name!r} takes fixed steps, so it needs the setting 'dt'.")
    return solvers[name]
