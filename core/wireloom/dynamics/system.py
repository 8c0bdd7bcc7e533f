"""What the time loop needs to know of a diagram: equations over a few vectors, with no blocks left in them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from wireloom.dynamics.entities.calendar import Calendar
from wireloom.ir.node import SYMBOL, Node, constant, rewrite, walk
from wireloom.ir.program import Statement, Variable

if TYPE_CHECKING:
    from wireloom.dynamics.adjoints.tape import Tape

NOTHING_FAILS = constant(np.zeros(0, bool))


@dataclass(frozen=True)
class Part:
    """Values that are computed together, and the checks that go with them.

    If element i of `fails` holds, the run fails with the code `code + i`.
    """

    values: Sequence[Node]
    fails: Node = NOTHING_FAILS
    code: int = 0
    targets: Sequence[Variable] = ()
    """Where the values go, if they are to be stored."""

    @cached_property
    def symbols(self) -> list[Node]:
        """The symbols that the values and the checks read."""
        return [node for node in walk([*self.values, self.fails]) if node.op is SYMBOL]

    @property
    def by_target(self) -> dict[Variable, Node]:
        """The values, in a new dict, by the variables that they go to."""
        return dict(zip(self.targets, self.values, strict=True))

    def storing(self, values: Mapping[Variable, Node]) -> "Part":
        """Return a part with the same checks, that stores these values."""
        return replace(self, values=list(values.values()), targets=list(values))


NOTHING = Part([])


@dataclass(frozen=True)
class Noise:
    """Draws that a clock renews. `pair` gives those of two instants at once, from the symbol `number` of the pair."""

    variable: Variable
    spare: Variable
    number: Node
    pair: Part


@dataclass(frozen=True)
class Sampled:
    """What happens on one clock."""

    count: Variable
    """How many of its instants have passed."""
    due: Variable | None
    """1 if the clock is due at this instant, for the parts that ask."""
    noises: Sequence[Noise]
    updates: Part
    increments: Part


@dataclass(frozen=True)
class Guards:
    """The crossings. `resets` reads the variable `fired`, which holds 1 for each guard that fires."""

    values: Part
    directions: np.ndarray
    """1 for up, -1 for down, 0 for both."""
    stops: np.ndarray
    """The positions of the guards that end the run."""
    fired: Variable
    resets: Part
    code: int
    """The failure code for endless events of the first guard. After those of all guards come the codes for noise."""
    signs: Variable | None
    """The sign of each guard at the start of a step, if the equations have switches that keep to it."""
    armed: np.ndarray | None = None
    """Which guards stand for a condition that their resets rely on. None if none does. They start below 0 whatever
    their value, and so may fire at the start. They do not fire early, with an event just before their own."""
    of_modes: np.ndarray | None = None
    """Which guards change a mode, as of a switch. They fire whenever they are not below 0, not only as they cross."""
    unlisted: np.ndarray | None = None
    """Which guards no block has declared, and have no events in a result."""
    instant_end: Part | None = None
    """At a time event, the first time at which the guards have all taken its far side. Otherwise -inf."""


@dataclass(frozen=True)
class Modes:
    """What the modes of switches store after each step, and after anything has changed outside a step."""

    after_steps: Part
    after_jumps: Part


@dataclass(frozen=True)
class Kinks:
    """A vector of signals at whose zeros the derivative has kinks.

    If some are the inputs of tables, `knots` has two more such vectors: a knot next to each signal, which takes the
    place of 0, and the knot beyond that.
    """

    signals: Part
    knots: Part | None = None


@dataclass(frozen=True)
class Ceilings:
    """Bounds on the rates of some countdowns, which hold between the two times in `window` or until a time event."""

    window: Variable
    spread: Part
    """By how much at most a rate lies below its ceiling."""
    values: Part
    """Stores the ceilings."""


@dataclass(frozen=True)
class Countdowns:
    """States that fall with `slopes` that change only at instants. `resets` reads in `fired` which have reached 0."""

    values: Part
    slopes: Part
    fired: Variable
    resets: Part
    ceilings: Ceilings | None = None


@dataclass(frozen=True)
class Jumps:
    """The time events. `sides` stores what holds just after now, and `next` is when that first changes."""

    sides: Part
    next: Part


@dataclass(frozen=True)
class Tracks:
    """Updates that need no clock, such as that of a running maximum."""

    at_instants: Part
    along_steps: Part


@dataclass(frozen=True)
class Delayed:
    """Signals with one history. `symbol` is what they were a delay ago; its variable holds what it is at first."""

    symbol: Node
    signal: Part
    delay: Part
    """One number, or one for each element of the signals."""
    kept: Part
    """How far back the history reaches, which may be infinite."""
    code: int
    """The first of the failure codes for each delay that is below 0, and then for each that outruns the history."""
    moves: bool = False
    """The delay follows a signal."""
    past: Part | None = None
    """The signals at a time before the start, unless they are constant there. With a delay for each element, they are
    given by the time at which they come out."""
    jump_code: int | None = None
    """The failure code for a jump in the signals, if they must have none."""

    @property
    def is_shared(self) -> bool:
        """Whether different delays share the history."""
        return bool(self.delay.values[0].shape)


@dataclass(frozen=True)
class Entities:
    """The nodes that entities pass through. `actions` takes the action that the calendar's `record` calls."""

    calendar: Calendar
    actions: list[Statement]
    chores: np.ndarray
    """The calls that start every node, then those that prepare them, and then those that let them begin."""
    fields: Part
    """Stores the nodes' fields that are formulas over parameters."""
    signals: Part
    """Stores the signals that actions read. Only the nodes numbered from `first_reader` on read any."""
    first_reader: int
    conditions: Part
    """A vector with 1 for each condition that is waited for and holds."""
    is_waiting: Part
    written: Variable | None
    """The values that an action has given to states, or NaN. `writes` stores them."""
    writes: Part
    endless_code: int
    """The failure code for endless actions of the first node."""
    runs_python: bool

    @property
    def condition_count(self) -> int:
        return self.conditions.values[0].size


@dataclass
class System:
    """The equations of a hybrid system. Every part is written in `time`, and in the symbols that `variables` store."""

    time: Node
    t_start: Variable
    variables: dict[Node, Variable]
    state: Variable
    """All continuous states, as one vector."""
    start: Part
    derivative: Part
    state_code: int
    """The failure code for a first continuous state that is not finite."""
    solver_code: int
    """The failure code for a solver that cannot go on because of the first continuous state."""
    chatter_code: int
    stiffness_code: int
    """The same for a solver that stalls because of a switch, or of stiffness."""
    instability_code: int
    """The same for a fixed step that is unstable. The failure's detail is a step that is stable."""
    clocks: list[Sampled]
    samples: list[tuple[int, Part]]
    """The held outputs, in stages of one clock each."""
    checks: Part
    """The checks of unsampled outputs that the derivative does not read."""
    watched: list[Part]
    """The checks that states are still numbers, after each update. Each passes if its one value is not NaN."""
    swept: list[Part]
    """The same for large trainable states, which never recover and so are checked less often."""
    row: Part
    stops: Part
    """Its `fails` are the stops that are checked at instants. They end the run, but are no failure."""
    outputs: Part
    guards: Guards | None = None
    countdowns: Countdowns | None = None
    jumps: Jumps | None = None
    kinks: Kinks | None = None
    modes: Modes | None = None
    tracks: Tracks | None = None
    entities: Entities | None = None
    calls_python: bool = False
    delays: Sequence[Delayed] = ()
    solutions: Part | None = None
    """Stores the solutions of algebraic loops, from which the next ones start."""
    functions: Mapping[Node, Callable[[Node, Node | None], Node]] = field(default_factory=dict)
    """The symbols that stand for a function of the time and the continuous states, not for their variable."""

    # The remaining parts are empty in a plain run. Passes fill them.
    before_updates: Part = NOTHING
    dues: Sequence[Node] = ()
    """The symbols by which `before_updates` reads whether each clock is due."""
    before_steps: Part = NOTHING
    """Stored when an instant is over, before the steps to the next."""
    earlier: Mapping[Node, Node] = field(default_factory=dict)
    """By the symbols of some delays: the symbols that stand for their values just before now."""
    after_steps: Part = NOTHING
    """Stored after each attempt at a step."""
    before_call: Part = NOTHING
    """Stored at the start of each call of the kernel, and again after `after_call`."""
    after_call: Part = NOTHING
    """Stored at the end of each call, for the caller to see."""
    tape: "Tape | None" = None
    """For a gradient, where the operations that change tangents are noted."""

    def note(self, operation: str, t: Node, given: Mapping[Node, Node] = {}) -> None:
        """Tell the tape, if there is one, that the named operation comes next."""
        if self.tape:
            self.tape.note(operation, t, given)

    def with_functions(self, functions: Mapping[Node, Callable[[Node, Node | None], Node]]) -> "System":
        """Return the system in which these symbols stand for functions of time."""
        return replace(self, functions=functions)

    @property
    def follows_time(self) -> bool:
        """Whether steps must be short even with nothing to integrate: for a delay, a loop, a check or a peak."""
        parts = [self.checks, *([self.solutions] if self.solutions else [])]
        parts += [self.tracks.along_steps] if self.tracks else []
        return bool(self.delays) or any(self.time in set(part.symbols) for part in parts)

    @property
    def x(self) -> Node:
        """The symbol of the continuous states."""
        return next(symbol for symbol, variable in self.variables.items() if variable is self.state)

    @property
    def moving_symbols(self) -> list[Node]:
        """The symbols whose values change during a step: the continuous states, the time, and its `functions`."""
        return [self.x, self.time, *self.functions]

    def reads_time(self, part: Part) -> bool:
        """Tell whether a part changes with the time while the states stand still, as it does through a delay."""
        return not {self.time, *self.functions}.isdisjoint(part.symbols)

    def evaluate(self, part: Part, t: Node, x: Node | None = None, given: Mapping[Node, Node] | None = None) -> Part:
        """Return a part on the present values of the variables, at a time and perhaps on other continuous states."""
        known = {self.time: t, **(given or {}), **({} if x is None else {self.x: x})}
        for symbol in part.symbols:
            if symbol not in known:
                function = self.functions.get(symbol)
                known[symbol] = function(t, known.get(self.x)) if function else self.variables[symbol].get()
        *values, fails = rewrite([*part.values, part.fails], known)
        return Part(values, fails, part.code, part.targets)
