"""SciPy's optimisers, started again from the best point until that is confirmed as a minimum or they get no further."""

from typing import Any

import numpy as np

from wireloom.studies.optimize.minimum_check import look_around
from wireloom.studies.optimize.problem import Candidate, DesignProblem

MOST_ROUNDS = 30
FIRST_STEP = 0.2
"""The part of their size by which a round first moves the unknowns."""
SMALLEST_MOVE = 1e-5
"""A round that moves no element by this part of its size has settled."""
FAILED_COST = 8.0
"""The scaled cost of a run that fails. That turns a line search back, and does not spoil its interpolation."""
MEMORY = 30
"""How many steps L-BFGS-B learns the curvature from. Its own work is small beside a run."""


def descend(problem: DesignProblem, method: str, iterations: int) -> bool:
    """Search with one of SciPy's methods for at most so many iterations. Tell whether the best point is a minimum."""
    for _ in range(MOST_ROUNDS):
        start = problem.best
        _Round(problem, start).run(method, iterations + 1 - len(problem.history))
        reached = problem.best
        has_moved = np.max(abs(reached.x - start.x) / problem.units(start.x)) > SMALLEST_MOVE
        has_gained = start.cost - reached.cost > problem.noise(reached.cost) or problem.violation(start) > 0
        if has_moved and has_gained:
            if len(problem.history) > iterations:
                return False
        elif (is_minimum := look_around(problem, reached)) is not None:
            return is_minimum
        elif len(problem.history) > iterations:
            return False
    return False


class _Round:
    """One call of SciPy, on a problem scaled so that a step of 1 changes the cost and each excess by about 1."""

    def __init__(self, problem: DesignProblem, start: Candidate) -> None:
        self._problem = problem
        self._start = start
        self._steps = FIRST_STEP * problem.units(start.x)
        changes = np.abs([start.cost, *start.excess]) * FIRST_STEP
        if start.slopes is not None:
            by_slope = np.linalg.norm(start.slopes * self._steps, axis=1)
            changes = np.where(by_slope > 0, by_slope, changes)
        self._scales = np.where(changes > 0, changes, 1.0)

    def _at(self, z: np.ndarray) -> Candidate:
        return self._problem.at(self._start.x + z * self._steps)

    def _rise(self, z: np.ndarray) -> float:
        return (self._at(z).cost - self._start.cost) / self._scales[0]

    def _cost(self, z: np.ndarray) -> float:
        """Above the start the cost is compressed, since that of an unstable loop would spoil a line search."""
        rise = self._rise(z)
        return FAILED_COST if rise == np.inf else np.log1p(rise) if rise > 0 else rise

    def _slopes(self, z: np.ndarray) -> np.ndarray:
        slopes = self._at(z).slopes
        return np.zeros((len(self._scales), z.size)) if slopes is None else slopes * self._steps / self._scales[:, None]

    def _slack(self, z: np.ndarray) -> np.ndarray:
        return np.nan_to_num(-self._at(z).excess / self._scales[1:], neginf=-FAILED_COST)

    def run(self, method: str, iterations: int) -> None:
        """Search from the start. The problem keeps the best point."""
        from scipy.optimize import Bounds, NonlinearConstraint, minimize

        problem, x = self._problem, self._start.x
        if iterations < 1:
            return
        # A gain that is within the error of a run is not worth an iteration.
        least_gain = max(problem.noise(self._start.cost) / self._scales[0] / 100, 1e-13)
        arguments: dict[str, Any] = {
            "bounds": Bounds((problem.low - x) / self._steps, (problem.high - x) / self._steps)
        }
        options: dict[str, Any] = {
            "l-bfgs-b": {"ftol": least_gain, "gtol": 0.0, "maxcor": MEMORY, "maxls": 12, "maxfun": 20 * iterations},
            "slsqp": {"ftol": least_gain},
            "cobyqa": {"final_tr_radius": SMALLEST_MOVE / FIRST_STEP / 2, "maxfev": iterations + 2 * x.size + 1},
        }
        if problem.has_slopes:
            arguments["jac"] = lambda z: self._slopes(z)[0] / (1 + max(min(self._rise(z), 1e300), 0))
        if problem.constraint_count:
            slopes = (lambda z: -self._slopes(z)[1:]) if problem.has_slopes else "2-point"
            arguments["constraints"] = [NonlinearConstraint(self._slack, 0, np.inf, slopes)]

        def note_iteration(_: np.ndarray) -> None:
            if len(problem.history) < most:
                problem.history.append(problem.best.cost)

        most = len(problem.history) + iterations
        own = options[method] | {"maxiter": iterations}
        minimize(self._cost, np.zeros(x.size), method=method, callback=note_iteration, options=own, **arguments)
