"""Where replicas with guards or stops wait for each other, and how one leaves those that keep in step."""

from wireloom.dynamics.events.clearance import can_be_cleared
from wireloom.dynamics.events.crossings import Crossings
from wireloom.dynamics.loop.controls import LoopOptions
from wireloom.dynamics.solvers.stepping import StepAttempt
from wireloom.dynamics.solvers.vector_math import larger
from wireloom.dynamics.state_names import StateNames
from wireloom.dynamics.system import System
from wireloom.ir.node import Node
from wireloom.ir.program import Statement, Variable, When, assign, when, write


def may_meet(system: System, options: LoopOptions) -> bool:
    """Tell whether guards or stops are all that takes the replicas of an ensemble out of step."""
    if not options.ensemble or options.is_adaptive or not (system.guards or system.stops.fails.size):
        return False
    if system.delays or system.countdowns or system.entities or system.calls_python or system.tape or system.kinks:
        return False
    has_ticks = options.has_fixed_step or (bool(system.clocks) and not system.follows_time)
    return has_ticks and _shares_time_events(system) and (not system.guards or can_be_cleared(system))


def _shares_time_events(system: System) -> bool:
    if not (jumps := system.jumps):
        return True
    symbols = {*jumps.sides.symbols, *jumps.next.symbols} - {system.time}
    variables = {system.variables[symbol] for symbol in symbols}.difference(jumps.sides.targets)
    return all(variable.storage == "shared" for variable in variables)


class Meetings:
    """A replica pauses at its meeting, just before a step. Meetings are counted in *ticks* of the quickest clock."""

    def __init__(self, names: StateNames) -> None:
        self.are_held = Variable((), "b", "shared")
        """A back end that lets replicas keep in step sets this. Otherwise none waits."""
        self.next = names.hint("next")
        self.is_waiting = names.hint("is_waiting", kind="b")


class Departures:
    """In a turn in step, lets each replica leave just before anything happens to it that is not for all."""

    def __init__(self, system: System, crossings: Crossings | None) -> None:
        self.is_present = Variable((), "b", "local")
        """The replica has not left. Otherwise its lane runs on, and its values are void."""
        self.on_leaving: list[Statement] = []
        """What a replica does as it leaves. It is filled in once all that a turn changes is known."""
        self._crossings = crossings
        self._longest_step = Variable((), "f", "local")
        self._last_step = Variable((), "f", "local")
        symbols = set(system.guards.values.symbols) if system.guards else set()
        held = [system.variables[symbol] for symbol in symbols - {system.time}]
        guards_may_jump = any(variable.storage == "kept" and variable is not system.state for variable in held)
        self.watched_at_instants = crossings if guards_may_jump else None
        """The guards, if they read more than a step changes, and so need a look at each stage of an instant."""

    def start(self, is_present: Node) -> None:
        """Begin a turn."""
        if self._crossings:
            is_present = is_present & self._crossings.are_at_rest()
        assign({self.is_present: is_present, self._longest_step: -1.0, self._last_step: 0.0})

    def leave_if(self, condition: Node) -> None:
        """Let a replica leave where a condition holds. The time loop must be able to resume from this point."""
        write(When(self.is_present.get() & condition, self.on_leaving, rare=True), self.is_present)

    def before_step(self, start: Node, step: StepAttempt) -> None:
        """Let a replica leave unless its guards are sure to keep clear of 0 in a step that it has yet to take."""
        if self._crossings:
            self.leave_if(~self._crossings.keep_clear(start, step))

    def after_step(self, length: Node) -> None:
        """Note the length of a step that the replicas have taken."""
        if self._crossings:
            assign({self._longest_step: larger(self._longest_step.get(), length), self._last_step: length})

    def note_steps(self) -> None:
        """Tell the guards of the steps of this turn, which they have not seen."""
        if self._crossings:
            with when(self._longest_step.get() >= 0):
                self._crossings.pass_over(self._longest_step.get(), self._last_step.get())
