"""What the parts of the time loop share, and the small statements that all of them write."""

from dataclasses import dataclass, field

from wireloom.dynamics.events.crossings import Crossings
from wireloom.dynamics.failures import joined_checks
from wireloom.dynamics.loop.controls import Controls, LoopOptions, ReplicaState, Stage
from wireloom.dynamics.loop.meetings import Departures, Meetings
from wireloom.dynamics.system import Part, System
from wireloom.dynamics.timebase import Clock, ListedClock, just_before, time_tolerance
from wireloom.ir.node import Node, constant
from wireloom.ir.program import Variable, assign
from wireloom.ir.transforms.merging import MANY


@dataclass(frozen=True)
class LoopContext:
    """The system, and the variables of the replica that runs it."""

    system: System
    options: LoopOptions
    controls: Controls
    replica: ReplicaState
    crossings: Crossings | None
    """The guards, if a jump or an instant may call for a look at them."""
    meetings: Meetings | None
    departures: Departures | None
    budget_left: Variable = field(default_factory=lambda: Variable((), "i", "unmasked"))

    @property
    def t(self) -> Node:
        """The present time."""
        return self.replica.t.get()

    def is_at(self, stage: Stage) -> Node:
        """Tell whether the replica is at a stage."""
        return self.replica.stage.get() == stage

    def has_budget(self) -> Node:
        """Tell whether this call may go on."""
        return self.budget_left.get() > 0

    def has_tape_left(self) -> Node:
        """Tell whether the tape of a gradient can take the operations of another pass or step."""
        return self.system.tape.has_room() if self.system.tape else constant(True)

    def spend_budget(self) -> None:
        """Count one pass or step against this call's budget."""
        self.budget_left.set(self.budget_left.get() - 1)

    def latest_same(self, t: Node) -> Node:
        """Return the latest time that is still the same instant as t."""
        return t + time_tolerance(t, self.controls.t_start.get())

    def just_before(self, t: Node) -> Node:
        """Return a time that is barely an earlier instant than t, so that a time event at t has not happened yet."""
        return just_before(t, self.controls.t_start.get())

    def is_due(self, clock: Clock | ListedClock) -> Node:
        """Tell whether a clock's next instant is now."""
        return clock.next.get() <= self.latest_same(self.t)

    def now(self, part: Part) -> Part:
        """Return a part at the present time and states."""
        return self.system.evaluate(part, self.t)

    def store(self, evaluated: Part) -> None:
        """Make the checks of a part that has been evaluated, and write its values to their targets."""
        self.replica.failures.check_part(evaluated, self.t)
        assign(evaluated.by_target)

    def check(self, *parts: Part) -> None:
        """Make the checks of some parts now."""
        present = [self.now(part) for part in parts]
        for part in joined_checks(present) if len(parts) >= MANY else present:
            self.replica.failures.check_part(part, self.t)

    def note_jump(self) -> None:
        """Note that a value has changed outside a step, for the solver, the delays, the guards and the waits."""
        if self.system.jumps or self.system.delays or self.options.is_adaptive:
            self.replica.jumped.set(True)
        self.note_moved_gaps()
        if self.crossings:
            self.replica.unsettled.set(self.crossings.need_look(self.t) & ~self.is_at(Stage.ENDED))
        if self.system.entities and self.system.entities.condition_count:
            self.replica.moves_pending.set(True)

    def note_moved_gaps(self) -> None:
        """Let the modes see whether a jump has moved what they hold at 0."""
        if self.system.modes:
            self.store(self.now(self.system.modes.after_jumps))

    def keep_loop_solutions(self) -> None:
        """Store the solutions of the algebraic loops, from which Newton's method starts next time."""
        if self.system.solutions:
            self.store(self.now(self.system.solutions))
