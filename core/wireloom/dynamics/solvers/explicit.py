"""Explicit Runge-Kutta methods: one stepper reads every table."""

from collections.abc import Callable, Sequence
from fractions import Fraction
from functools import cached_property, partial

import numpy as np

from wireloom.dynamics.failures import not_finite
from wireloom.dynamics.solvers.solver import Solver
from wireloom.dynamics.solvers.stability import StabilityCheck, stages_show_instability
from wireloom.dynamics.solvers.step_control import AdaptiveStepper
from wireloom.dynamics.solvers.stepping import Problem, StepAttempt, Stepper
from wireloom.dynamics.solvers.tolerances import tolerances_of
from wireloom.dynamics.solvers.trials import Scheme, StepSpan, Trial
from wireloom.dynamics.solvers.vector_math import rough_reciprocal, weighted
from wireloom.dynamics.system import Part
from wireloom.ir.node import Node, constant
from wireloom.ir.primitives.elementwise import cast, fma, where
from wireloom.ir.primitives.movement import CONCATENATE, full, take
from wireloom.ir.primitives.reductions import dot_along
from wireloom.ir.program import Variable, repeat
from wireloom.ir.transforms.selecting import in_pieces

Row = str | Sequence[Fraction]


def fractions(row: Row) -> list[Fraction]:
    """Return a row of a table as exact numbers."""
    return [Fraction(term) for term in (row.split() if isinstance(row, str) else row)]


def _adds_up(row: Sequence[Fraction], total: int) -> bool:
    """Allow for a table that is given in decimals."""
    return abs(float(sum(row)) - total) < 1e-12


def _hermite(b: Row, correction: Row = "") -> list[list[Fraction]]:
    """Return `dense` for the cubic through both ends and slopes, plus s**2*(1 - s)**2 times any correction."""
    whole, extra = np.array(fractions(b)), np.array(fractions(correction) or 0)
    first, last = np.eye(len(whole), dtype=int).astype(object)[[0, -1]]
    rows = first, 3 * whole - 2 * first - last + extra, first + last - 2 * whole - 2 * extra
    return [list(row) for row in (*rows, *([extra] if correction else []))]


class Tableau(Solver):
    """An explicit Runge-Kutta method. Each row is a text of fractions, and the nodes are the row sums of `a`.

    With `error`, the weights of an estimate that is of one order less, the method is adaptive. `dense` has the weights
    of the stages for each power, from 1 up, of the fraction of the step. Without it, the interpolant is a straight
    line, or for an adaptive method the cubic through both ends and their slopes.
    """

    def __init__(self, a: Sequence[Row], b: Row, order: int, dense: Sequence[Row] = (), error: Row = "") -> None:
        self.a = [fractions(row) for row in a]
        self.b = fractions(b)
        self.error = fractions(error)
        self.dense = [fractions(row) for row in dense]
        if [len(row) for row in self.a] != list(range(len(self.b))) or not _adds_up(self.b, 1):
            raise ValueError("Row i of a must have i terms, and b must have one for each row and add up to 1.")
        if any(len(row) != len(self.b) for row in (*self.dense, self.error or self.b)):
            raise ValueError(f"error, and each row of dense, must have {len(self.b)} terms, as b has.")
        if self.error and (order < 2 or not _adds_up(self.error, 0) or not any(self.error)):
            raise ValueError("error must be the difference of two rows of weights, and the order at least 2.")
        if self.error and [*self.a[-1], 0] != self.b:
            # The slope at the end is the next step's first, so this stage costs nothing.
            self.a, self.b = [*self.a, self.b], [*self.b, Fraction(0)]
        self.dense = self.dense or (_hermite(self.b) if self.error else [self.b])
        self.order = order
        self.degree = len(self.dense)
        self.adaptive = bool(self.error)

    @cached_property
    def stages_show_instability(self) -> bool:
        """Whether every unstable step ends far from its last stage."""
        return stages_show_instability([list(map(float, row)) for row in (*self.a, self.b)])

    def stepper(self, problem: Problem) -> Stepper:
        if self.adaptive:
            return AdaptiveStepper(problem, tolerances_of(problem), ExplicitScheme(self, problem), self.order)
        return FixedStepper(self, problem)

    def step(self, f: Callable[[Node, Node], Node], t: Node, x: Node, h: Node) -> Node:
        slopes: list[Node] = []
        for row in self.a:
            slopes.append(f(fma(h, float(sum(row)), t), self.advanced(row, slopes, h, x) if row else x))
        return self.advanced(self.b, slopes, h, x)

    def dense_step(self, f: Callable[[Node, Node], Node], t: Node, x: Node, end: Node) -> tuple[Node, list[Node]]:
        slopes: list[Node] = []

        def kept(time: Node, states: Node) -> Node:
            slopes.append(f(time, states))
            return slopes[-1]

        return self.step(kept, t, x, end - t), self.polynomial(x, slopes, end - t)

    def stages(self, problem: Problem, step: StepSpan, x: Node, first: Part) -> tuple[list[Node], list[Node], Node]:
        """Return the states and the slopes of all stages, and which checks fail in any of them."""
        t, end, h = step
        states = [x]
        slopes = [first.values[0]]
        fails = first.fails
        slope_at = problem.shared_slope if self.adaptive else problem.slope
        for row in self.a[1:]:
            states.append(self.advanced(row, slopes, h, x))
            part = slope_at(end if _adds_up(row, 1) else fma(h, float(sum(row)), t), states[-1])
            slopes.append(part.values[0])
            fails = fails | part.fails
        return states, slopes, fails

    def stages_in_loop(
        self, problem: Problem, step: StepSpan, x: Node, first: Part
    ) -> tuple[list[Node], list[Node], Node]:
        """Do as `stages` does with one copy of the slope, but return only the last two stages' states."""
        t, end, h = step
        count = len(self.a)
        a = constant(np.array([[*row, *[0] * (count - 1 - len(row))] for row in self.a], float))
        nodes = constant(np.array([1 if _adds_up(row, 1) else sum(row) for row in self.a], float))
        slopes = Variable.holding(full((count, x.size), 0.0))
        slopes.put(0, first.values[0])
        state, before, fails = Variable.holding(x), Variable.local(x.shape), Variable.holding(first.fails)
        with repeat(count, 1) as i:
            before.set(state.get())
            state.set(fma(h, dot_along(take(a, i)[:, None], slopes.get()[:-1], 0), x))
            node = take(nodes, i)
            part = problem.shared_slope(where(node == 1, end, fma(h, node, t)), state.get())
            slopes.put(i, part.values[0])
            fails.set(fails.get() | part.fails)
        return [before.get(), state.get()], list(slopes.get()), fails.get()

    def advanced(self, weights: Sequence[Fraction], slopes: Sequence[Node], h: Node, x: Node) -> Node:
        """Return x plus h times a weighted sum of slopes."""
        if not self.adaptive and slopes[-1].op is CONCATENATE:
            # The slopes of different blocks are then never joined, and one loop can take a block through all stages.
            return in_pieces(weighted(list(map(float, weights)), slopes, h, x))
        if not self.adaptive or not any(weights[:-1]):
            return weighted(list(map(float, weights)), slopes, h, x)
        # Each replica has its own h, so products of h and all the weights would cost as much as the sum itself.
        unit, earlier = _factored(weights[:-1], slopes)
        return weighted([unit, float(weights[-1])], [earlier, slopes[-1]], h, x)

    def polynomial(self, x: Node, slopes: Sequence[Node], h: Node) -> list[Node]:
        """Return the coefficients of the states along a step."""
        if not self.adaptive:
            return [x, *(weighted(list(map(float, row)), slopes, h) for row in self.dense)]
        return [x, *(h * unit * total for unit, total in (_factored(row, slopes) for row in self.dense))]


def _factored(weights: Sequence[Fraction], vectors: Sequence[Node]) -> tuple[float, Node]:
    """Return a weighted sum as a number times a vector, which saves the first term's multiplication."""
    unit = next((weight for weight in weights if weight), Fraction(1))
    return float(unit), weighted([float(weight / unit) for weight in weights], vectors, constant(1.0))


class FixedStepper(Stepper):
    """Takes each step of an explicit method as it comes, with no estimate of its error."""

    def __init__(self, method: Tableau, problem: Problem) -> None:
        self.method = method
        self.problem = problem
        self._stability = StabilityCheck(problem, method.step, method.order)

    def attempt(self, t: Node, x: Node, end: Node) -> StepAttempt:
        method, problem = self.method, self.problem
        states, slopes, fails = method.stages(problem, StepSpan(t, end, end - t), x, problem.slope(t, x))
        new = method.advanced(method.b, slopes, end - t, x)
        stages = states[1:] if method.stages_show_instability else ()
        check = partial(self._stability.check, t, x, end, new, fails, stages)
        return StepAttempt(constant(True), end, new, lambda: method.polynomial(x, slopes, end - t), check=check)


class ExplicitScheme(Scheme):
    """The trials of an explicit method with an error estimate."""

    def __init__(self, method: Tableau, problem: Problem) -> None:
        self.method = method
        self.problem = problem

    def trial(self, step: StepSpan, x: Node, slope: Node) -> Trial:
        return self.trial_and_stiffness(step, x, slope)[0]

    def trial_and_stiffness(self, step: StepSpan, x: Node, slope: Node) -> tuple[Trial, Callable[[Node], Node]]:
        """Return a trial, and what tells from the tolerances whether the step outlasts the shortest time constant.

        The last two stages must be at one time. They differ mostly along the fastest mode, so the difference of their
        slopes shows its rate (Hairer and Wanner, Solving Ordinary Differential Equations II, section IV.2).
        """
        method, h = self.method, step.length
        first = Part([slope], full(self.problem.system.derivative.fails.shape, False))
        take_stages = method.stages_in_loop if self.problem.takes_stages_in_loop else method.stages
        states, slopes, fails = take_stages(self.problem, step, x, first)
        unit, error = _factored(method.error, slopes)

        def broken() -> Node:
            flags = [cast(not_finite(slope), "f") for slope in reversed(slopes)]
            return weighted([2.0**later for later in range(len(flags))], flags, constant(1.0))

        def polynomial() -> list[Node]:
            return method.polynomial(x, slopes, h)

        def is_limited(tolerances: Node) -> Node:
            weights = rough_reciprocal(tolerances)
            if self.problem.atol is None:
                # Against their own sizes, states that have just left 0 would hide those whose errors hold the step.
                weights = h * error * weights * weights
            change, gap = h * (slopes[-1] - slopes[-2]), states[-1] - states[-2]
            return dot_along((change - gap) * weights, (change + gap) * weights, 0) > 0

        return Trial(states[-1], slopes[-1], error, h * unit, fails, broken, polynomial, lambda: h), is_limited


EULER = Tableau(a=[""], b="1", order=1)
HEUN = Tableau(a=["", "1"], b="1/2 1/2", order=2, dense=["1 0", "-1/2 1/2"])
RK4 = Tableau(  # Kutta (1901)
    a=["", "1/2", "0 1/2", "0 0 1"],
    b="1/6 1/3 1/3 1/6",
    order=4,
    dense=["1 0 0 0", "-3/2 1 1 -1/2", "2/3 -2/3 -2/3 2/3"],
)

_FIFTH_ORDER = "0.09646076681806523 0.01 0.4798896504144996 1.379008574103742 -3.290069515436081 2.324710524099774"
_FIFTH_LESS_FOURTH = (
    "-0.00178001105222577714 -0.0008164344596567469 0.007880878010261995 -0.1447110071732629 0.5823571654525552 "
    "-0.45808210592918697 1/66"
)
RK45 = Tableau(  # Tsitouras (2011)
    a=[
        "",
        "0.161",
        "-0.008480655492356989 0.335480655492357",
        "2.8971530571054935 -6.359448489975075 4.3622954328695815",
        "5.325864828439257 -11.748883564062828 7.4955393428898365 -0.09249506636175525",
        "5.86145544294642 -12.92096931784711 8.159367898576159 -0.071584973281401 -0.028269050394068383",
        _FIFTH_ORDER,
    ],
    b=f"{_FIFTH_ORDER} 0",
    order=5,
    # The mean of the two results is of fourth order too. Measured against it, a tolerance gives about the errors that
    # it gives with Dormand and Prince's pair, in a fifth fewer steps.
    error=[weight / 2 for weight in fractions(_FIFTH_LESS_FOURTH)],
    dense=_hermite(
        f"{_FIFTH_ORDER} 0",
        "-1.0530884977290216 0.1017 2.490627285651253 -16.548102889244902 47.37952196281928 -34.87065786149661 2.5",
    ),
)
