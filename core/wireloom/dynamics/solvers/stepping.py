"""What passes between the time loop and a solver: the problem, a step, and the states along that step."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from wireloom.dynamics.failures import Failures
from wireloom.dynamics.state_names import StateNames
from wireloom.dynamics.system import NOTHING_FAILS, Part, System
from wireloom.dynamics.timebase import ROUNDING
from wireloom.ir.node import Node, constant, dependents, rewrite, walk
from wireloom.ir.primitives.callbacks import CALL, LIKE
from wireloom.ir.primitives.elementwise import CEIL, COPYSIGN, FLOOR, RINT, SQRT, TRUNC, fma
from wireloom.ir.primitives.movement import VIEW
from wireloom.ir.primitives.newton import residuals_at_roots
from wireloom.ir.primitives.reductions import work_of
from wireloom.ir.program import Variable, assign
from wireloom.ir.subroutines import Subroutine
from wireloom.ir.transforms.bounds import Bounds
from wireloom.ir.transforms.selecting import sliced

_JUMPING = CALL, CEIL, COPYSIGN, FLOOR, RINT, TRUNC
_DEFINED_EVERYWHERE = "exp", "expm1", "sin", "cos", "tanh", "arctan", "scatter_add"
_PYTHON_CALL_WORK = 10_000
"""A call of Python takes about as long as so many compiled operations."""
_LOOP_CODE = 16
"""The code for a large array is about as long as that for so many single operations."""
_LONG_CODE = 400
"""So many operations take LLVM about 20 ms."""
_STAGE_WORK = 16
"""Beside a slope of so many operations for each state, the sums that a loop over stages wastes hardly count."""
_SUBROUTINE_CODE = 150
"""Beside so many operations, entering a subroutine takes little time."""
_MOST_COPIED = 16
"""How many numbers for each state a subroutine may be passed. A matrix of weights takes as long to copy as to use."""


def _work(node: Node) -> int:
    if node.op is CALL:
        return _PYTHON_CALL_WORK + node.size
    if node.op is VIEW or not node.args:
        return 0
    return work_of(node)


def _may_be_undefined(node: Node) -> bool:
    is_function = node.op is SQRT or node.op.expansion or node.op.procedure
    return bool(is_function) and node.op.name not in _DEFINED_EVERYWHERE


def work_in(values: Iterable[Node]) -> int:
    """Return roughly how many operations some values take together."""
    return sum(map(_work, walk(values)))


@dataclass(frozen=True)
class Problem:
    """The equations x' = f(t, x), and the limits of a step."""

    system: System
    names: StateNames
    """Makes the variables that a solver keeps from step to step."""
    failures: Failures
    rtol: Node
    atol: Node | None
    """The absolute tolerance, if one number above 0 is given for all states."""
    state_atols: Node
    """Otherwise, that of each state. It is negative where none is given."""
    largest_step: Node
    horizon: Node

    @property
    def size(self) -> int:
        """The number of continuous states."""
        return self.system.state.size

    @cached_property
    def work(self) -> int:
        """Roughly how many operations one slope takes."""
        return work_in(self.system.derivative.values)

    @cached_property
    def _code_to_share(self) -> int:
        """Roughly how long the code of the slope is, or 0 if several copies would be much quicker than one."""
        system, order = self.system, walk(self.system.derivative.values)
        moving = dependents(order, system.moving_symbols)
        # Copies share what does not change within a step, which shared code computes again.
        is_mostly_moving = sum(map(_work, moving)) > 0.7 * self.work
        return sum(min(_work(node), _LOOP_CODE) for node in moving) if is_mostly_moving else 0

    @property
    def takes_stages_in_loop(self) -> bool:
        """Whether code for each stage would take long to compile, and run hardly faster than a loop over them."""
        return self.work > _STAGE_WORK * self.size if self.shares_slope else self._code_to_share > _LONG_CODE

    @cached_property
    def _subroutine(self) -> tuple[Subroutine, Part] | None:
        """The slope as a subroutine, with the symbols that it takes, unless it is better written out in each place."""
        system, derivative = self.system, self.system.derivative
        if self._code_to_share <= _SUBROUTINE_CODE or system.calls_python:
            return None
        # What the slope reads is copied for the subroutine.
        if sum(symbol.size for symbol in derivative.symbols) > self.work:
            return None
        variables = {symbol: system.variables[symbol] for symbol in derivative.symbols if symbol in system.variables}
        inputs = {symbol: each.get() for symbol, each in variables.items() if each.storage in ("shared", "own")}
        parameters = [symbol for symbol in derivative.symbols if symbol not in inputs]
        if sum(symbol.size for symbol in parameters) > _MOST_COPIED * self.size + _SUBROUTINE_CODE:
            return None
        formulas = [*derivative.values, *([derivative.fails] if derivative.fails.size else [])]
        return Subroutine(rewrite(formulas, inputs), parameters), Part(parameters)

    @cached_property
    def reads_time(self) -> bool:
        """Whether the slope changes with time between instants, as it does through a delay."""
        system = self.system
        return not {system.time, *system.functions}.isdisjoint(walk(system.derivative.values))

    @cached_property
    def is_opaque(self) -> bool:
        """Whether the slope calls Python on something that moves, with no trace or guard to show what happens there."""
        system = self.system
        roots = [*system.derivative.values, *residuals_at_roots(walk(system.derivative.values))]
        order = walk(roots)
        untraced = set(roots)
        for node in (node for node in reversed(order) if node in untraced):
            untraced.update(node.args[1:] if node.op is LIKE else node.args)
        moving = dependents(order, system.moving_symbols)
        return any(node.op is CALL and not node.attr.declares_events for node in moving & untraced)

    @cached_property
    def may_switch(self) -> bool:
        """Whether the slope may jump as the time, a delayed signal or a state moves, at a place not located."""
        system, order = self.system, walk(self.system.derivative.values)
        moving = dependents(order, system.moving_symbols)
        if system.modes and not system.kinks:
            # The comparisons that are left serve the modes, and change only at their events.
            return any(node in moving and node.op is CALL for node in order)
        return any(node in moving and (node.kind != "f" or node.op in _JUMPING) for node in order)

    @cached_property
    def has_limited_domain(self) -> bool:
        """Whether there may be states near the solution at which the slope is NaN, or fails a check."""
        derivative = self.system.derivative
        moving = dependents(walk(derivative.values), [self.system.x])
        return bool(derivative.fails.size) or any(_may_be_undefined(node) for node in moving)

    @property
    def shares_slope(self) -> bool:
        """Whether `shared_slope` enters a subroutine."""
        return self._subroutine is not None

    def slope(self, t: Node, x: Node) -> Part:
        """Return f(t, x), with its checks, as formulas that can be differentiated. Each use gets its own code."""
        return self.system.evaluate(self.system.derivative, t, x)

    def shared_slope(self, t: Node, x: Node) -> Part:
        """Return the same values. If their code is long, all uses share one copy of it."""
        if self._subroutine is None:
            return self.slope(t, x)
        subroutine, parameters = self._subroutine
        slope, *fails = subroutine(*self.system.evaluate(parameters, t, x).values)
        return replace(self.system.derivative, values=[slope], fails=fails[0] if fails else NOTHING_FAILS)


@dataclass(frozen=True)
class StepAttempt:
    """One attempt at a step, which ends at the time `end` with the states `x`."""

    accepted: Node
    end: Node
    x: Node
    polynomial: Callable[[], Sequence[Node]]
    """Returns the coefficients of x along the step, lowest power first, in the fraction of the step."""
    kept: Mapping[Variable, Node] = field(default_factory=dict)
    """The stepper's own variables, with their values if the step is accepted."""
    is_multistep: Node | None = None
    """Whether a multistep formula made the step, which is then short. None if the solver has none."""
    check: Callable[[], None] = lambda: None
    """Writes the checks of a fixed step. Until then, the attempt at such a step must have changed no variable."""


class Stepper(ABC):
    """Writes the statements of one solver for one problem, and owns the variables that it needs between steps."""

    def restart(self, t: Node, x: Node, end: Node) -> None:  # noqa: B027
        """Called before the first step, and again whenever x or the equations have jumped."""

    @abstractmethod
    def attempt(self, t: Node, x: Node, end: Node) -> StepAttempt:
        """Try a step from t. A fixed step goes to `end`. An adaptive one goes no further, and lands on it exactly."""


@dataclass(frozen=True)
class StepPolynomial:
    """The continuous states along a step. The coefficients have the lowest power of the step's fraction first."""

    start: Node
    length: Node
    coefficients: Sequence[Node]
    computed: Container[Node] = ()
    """The nodes that the step itself has computed, if the coefficients are formulas in those."""

    def part(self, choice: Node) -> "StepPolynomial":
        """Return the polynomial of the states that a view or a take picks."""
        return replace(self, coefficients=[sliced(choice, each, self.computed) for each in self.coefficients])

    def bounds(self, overhang: float = 0.0) -> Bounds:
        """Return bounds on the states along the whole step and a share of it beyond, with a margin for rounding."""
        first, *higher = self.coefficients
        # The linear term is by far the largest, and goes only one way.
        half = 0.5 * higher[0] if higher else constant(0.0)
        margin = (1 + 32 * ROUNDING) * (1 + overhang) ** len(self.coefficients)
        radius = sum(map(abs, higher[1:]), abs(half)) * margin
        # The last sum needs no margin, since `at` rounds the same way. So a state at rest has exact bounds.
        return Bounds(first + (half - radius), first + (half + radius))

    def at(self, t: Node) -> Node:
        """Return the states at a time in the step."""
        return polynomial_at(self.coefficients, (t - self.start) / self.length)


class Interpolant:
    """Keeps the polynomial of the last step."""

    def __init__(self, names: StateNames, size: int, degree: int) -> None:
        self.start = names.hint("start")
        self.length = names.hint("length")
        self.coefficients = [names.hint(f"coefficients.{power}", (size,)) for power in range(degree + 1)]

    def keep(self, start: Node, step: StepAttempt) -> None:
        """Store the polynomial of a step that has been accepted."""
        terms: list[Node | float] = [*step.polynomial(), *[0.0] * len(self.coefficients)]
        assign({self.start: start, self.length: step.end - start, **dict(zip(self.coefficients, terms, strict=False))})

    def get(self) -> StepPolynomial:
        """Return the polynomial that is stored."""
        return StepPolynomial(self.start.get(), self.length.get(), [each.get() for each in self.coefficients])

    def at(self, t: Node) -> Node:
        """Return the states at a time in the step."""
        return self.get().at(t)


def polynomial_at(coefficients: Sequence[Node], fraction: Node) -> Node:
    """Return the states at a fraction of a step, from their coefficients with the lowest power first."""
    x = coefficients[-1]
    for coefficient in coefficients[-2::-1]:
        x = fma(x, fraction, coefficient)
    return x
