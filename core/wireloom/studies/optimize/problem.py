"""A cost with bounds and constraints, as every optimiser sees it, and the best point that any has tried."""

import ast
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from wireloom.errors import DiagramError, SimulationError, quoted
from wireloom.studies.gradient.objective import Objective

SOLVER_ERROR = 3
"""A cost is taken to be right to this many times `rtol` of its size, where an adaptive solver has a part in it."""
ROUNDING_ERROR = 1e-12
CONSTRAINT_TOLERANCE = 1e-6
"""A constraint is met if its sides are the wrong way round by less than this part of their size."""


def sides_of(constraint: str) -> list[tuple[str, str]]:
    """Return the sides of each inequality in a constraint, with the one that is to be smaller first."""
    try:
        tree = ast.parse(constraint.strip(), mode="eval").body
    except (SyntaxError, AttributeError, ValueError, RecursionError):
        tree = None
    if not isinstance(tree, ast.Compare) or not all(
        isinstance(op, ast.Lt | ast.LtE | ast.Gt | ast.GtE) for op in tree.ops
    ):
        raise DiagramError(
            f"A constraint is an inequality over final values, such as 'peak <= 1.05', but one is {quoted(constraint)}."
        )
    sides = [str(ast.get_source_segment(constraint.strip(), side)) for side in (tree.left, *tree.comparators)]
    return [
        pair if isinstance(op, ast.Lt | ast.LtE) else pair[::-1]
        for op, pair in zip(tree.ops, pairwise(sides), strict=True)
    ]


@dataclass(frozen=True)
class Candidate:
    """What is known at some values of the unknowns. If the run fails there, the cost is infinite."""

    x: np.ndarray
    cost: float
    excess: np.ndarray
    """By how much each inequality is broken. Below 0 it is met."""
    sizes: np.ndarray
    """The larger of each inequality's sides."""
    slopes: np.ndarray | None
    """Those of the cost, and then of each excess, if they were asked for."""


class DesignProblem:
    """The objective's formulas are the cost, the excess of each inequality, and then each inequality's smaller side."""

    def __init__(
        self, objective: Objective, low: np.ndarray, high: np.ndarray, seed: int, report: Callable[[int, float], None]
    ) -> None:
        self.objective = objective
        self.low = low
        self.high = high
        self.seed = seed
        self.constraint_count = (len(objective.costs) - 1) // 2
        self.has_slopes = True
        self.runs = 0
        self.best: Candidate
        self.history: list[float] = []
        """The cost at the start, and after each iteration."""
        self._report = report
        self._tolerances = np.zeros(self.constraint_count)
        self._last: Candidate | None = None

    def start(self) -> Candidate:
        """Run at the first values, where a failure is an error."""
        first = self.best = self._last = self._run(self.objective.unknowns.vector, self.seed)
        self.history = [first.cost]
        # Where both sides come to 0, their first size, or their slopes, must say what is small.
        reach = 0.0 if first.slopes is None else abs(first.slopes[1:]) @ abs(first.x)
        self._tolerances = CONSTRAINT_TOLERANCE**2 * np.fmax(first.sizes, reach)
        return first

    def at(self, x: np.ndarray, seed: int | None = None) -> Candidate:
        """Run at some values, with the problem's own noise unless a `seed` is given."""
        x = np.clip(x, self.low, self.high)
        for known in (self.best, self._last) if seed is None else ():
            if known is not None and np.array_equal(known.x, x):
                return known
        point = None
        if np.isfinite(x).all() and self.objective.unknowns.is_allowed(x):
            try:
                point = self._run(x, self.seed if seed is None else seed)
            except SimulationError:
                point = None
        if point is None or not is_finite(point):
            nowhere = np.full(self.constraint_count, np.inf)
            point = Candidate(x, np.inf, nowhere, np.zeros_like(nowhere), None)
        if seed is None:
            self._last = point
            self.best = min(self.best, point, key=lambda each: (self.violation(each), each.cost))
        self._report(self.runs, self.best.cost)
        return point

    def _run(self, x: np.ndarray, seed: int) -> Candidate:
        self.runs += 1
        count = self.constraint_count
        if self.has_slopes:
            values, slopes = self.objective.slopes(x, seed, range(1 + count))
        else:
            values, slopes = self.objective.values(x, seed), None
        excess, smaller = values[1 : 1 + count], values[1 + count :]
        return Candidate(x, float(values[0]), excess, np.maximum(abs(smaller), abs(smaller - excess)), slopes)

    def broken(self, point: Candidate) -> np.ndarray:
        """Tell which inequalities a point breaks."""
        return point.excess > self.allowance(point)

    def allowance(self, point: Candidate) -> np.ndarray:
        """Return the excess up to which each inequality counts as met."""
        return np.maximum(CONSTRAINT_TOLERANCE * point.sizes, self._tolerances)

    def violation(self, point: Candidate) -> float:
        """Return 0 for a point that meets the constraints, and otherwise more the further it is from that."""
        units = np.where(self._tolerances > 0, self._tolerances, CONSTRAINT_TOLERANCE**2)
        return float(np.sum((point.excess / units)[self.broken(point)])) if point.cost < np.inf else np.inf

    def noise(self, cost: float) -> float:
        """Return the change of a cost that may be a mere error of the run."""
        objective = self.objective
        solver = (objective.build_with_slopes() if self.has_slopes else objective.plain_build).solver
        is_adaptive = solver is not None and solver.adaptive
        return abs(cost) * max(ROUNDING_ERROR, SOLVER_ERROR * objective.study.settings.relative_tolerance * is_adaptive)

    def units(self, x: np.ndarray) -> np.ndarray:
        """Return the size by which each element's moves are measured."""
        return self.objective.unknowns.units(x, self.high - self.low)


def is_finite(point: Candidate) -> bool:
    """Tell whether all that is known of a point is a number."""
    return all(np.isfinite(each).all() for each in (point.cost, point.excess, point.slopes) if each is not None)
