"""`wl.Solver`: a way to integrate, and the steppers for a solver that is given as a formula for one step."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from wireloom.dynamics.failures import not_finite
from wireloom.dynamics.solvers.stability import StabilityCheck
from wireloom.dynamics.solvers.step_control import AdaptiveStepper
from wireloom.dynamics.solvers.stepping import Problem, StepAttempt, Stepper
from wireloom.dynamics.solvers.tolerances import tolerances_of
from wireloom.dynamics.solvers.trials import Scheme, StepSpan, Trial
from wireloom.errors import DiagramError
from wireloom.ir.node import Node, constant
from wireloom.ir.primitives.elementwise import cast
from wireloom.ir.primitives.movement import as_node, full


class Solver:
    """A way to integrate, as the hook `wireloom_solvers` returns it. A subclass sets `order` and defines `step`."""

    order: int
    """The power of the step that a run's error goes with. For an adaptive solver, that of its error estimate."""
    adaptive: bool = False
    degree: int = 3
    """The degree of the polynomial that gives the states inside a step."""

    def step(self, f: Callable[[Any, Any], Any], t: Any, x: Any, h: Any) -> Any:
        """Return the states at t + h, given the vector x of those at t and their slope function f(t, x).

        An adaptive solver returns them together with an estimate of each one's error. The method is called once, on
        symbolic arrays: it may use NumPy's functions and loops of fixed length, but not `if` or assignment to elements.
        """
        raise DiagramError(f"The solver {type(self).__name__} needs a method step(self, f, t, x, h).")

    def dense_step(self, f: Callable[[Any, Any], Node], t: Node, x: Node, end: Node) -> tuple[Node, Sequence[Node]]:
        """Return the states at the end of a fixed step, and their polynomial along it, as formulas in f."""
        new = cast(as_node(self.step(f, t, x, end - t)), "f")
        return new, _hermite_cubic(x, f(t, x), new, f(end, new), end - t)

    def stepper(self, problem: Problem) -> Stepper:
        """Return what writes this solver's statements for one problem."""
        if self.adaptive:
            return AdaptiveStepper(problem, tolerances_of(problem), _FormulaScheme(self, problem), self.order)
        return _FormulaStepper(self, problem)


class _Evaluations:
    """The slope function that `Solver.step` is given. It gathers the checks of all its calls in `fails`."""

    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        self.fails = full(problem.system.derivative.fails.shape, False)

    def __call__(self, t: Any, x: Any) -> Node:
        part = self._problem.slope(cast(as_node(t), "f"), _as_states(x, self._problem, "call f with"))
        self.fails = self.fails | part.fails
        return part.values[0]


def _as_states(value: Any, problem: Problem, verb: str) -> Node:
    node = None if value is None or isinstance(value, tuple) else cast(as_node(value), "f")
    if node is None or node.shape != (problem.size,):
        raise DiagramError(f"A solver's step() must {verb} an array of the shape of x, which is ({problem.size},).")
    return node


def _hermite_cubic(x: Node, slope: Node, new: Node, new_slope: Node, h: Node) -> Sequence[Node]:
    """Return the coefficients of the cubic through both ends of a step and their slopes."""
    change = new - x
    return [x, h * slope, 3 * change - h * (2 * slope + new_slope), h * (slope + new_slope) - 2 * change]


class _FormulaStepper(Stepper):
    def __init__(self, solver: Solver, problem: Problem) -> None:
        self._solver = solver
        self._problem = problem
        self._stability = StabilityCheck(problem, solver.step, solver.order)

    def attempt(self, t: Node, x: Node, end: Node) -> StepAttempt:
        problem, f = self._problem, _Evaluations(self._problem)
        new = _as_states(self._solver.step(f, t, x, end - t), problem, "return")
        check = partial(self._stability.check, t, x, end, new, f.fails)
        return StepAttempt(
            constant(True), end, new, lambda: _hermite_cubic(x, f(t, x), new, f(end, new), end - t), check=check
        )


class _FormulaScheme(Scheme):
    def __init__(self, solver: Solver, problem: Problem) -> None:
        self._solver = solver
        self._problem = problem

    def trial(self, step: StepSpan, x: Node, slope: Node) -> Trial:
        t, end, h = step
        f = _Evaluations(self._problem)
        returned = self._solver.step(f, t, x, h)
        if not isinstance(returned, tuple) or len(returned) != 2:
            raise DiagramError("An adaptive solver's step() must return the new states and their estimated errors.")
        new, error = (_as_states(value, self._problem, "return") for value in returned)
        new_slope = f(end, new)
        return Trial(
            x=new,
            slope=new_slope,
            error=error + 0.0 * new_slope,  # A step must not end where there is no slope.
            unit=constant(1.0),
            fails=f.fails,
            broken=lambda: cast(not_finite(new_slope), "f"),
            polynomial=lambda: _hermite_cubic(x, slope, new, new_slope, h),
            memory=lambda: h,
        )
