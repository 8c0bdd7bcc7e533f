"""Whether a point at which a search has stopped is a minimum.

An optimiser also stops on a saddle, on a plateau, and on a slope that falls ever more gently. So points all around are
tried. None may be clearly lower, and each unknown must meet a rise, a bound or a constraint on both sides.
"""

from collections.abc import Iterator

import numpy as np

from wireloom.studies.optimize.problem import Candidate, DesignProblem

SIDE_STEPS = (0.03, 0.5)
"""By what parts of their size the unknowns are moved to each side. The second is tried if the first shows nothing."""
DOWNHILL_STEPS = 0.1 ** np.arange(1, 5)
MOST_ELEMENTS = 12
"""With more elements than this, each array is moved as a whole, in an arbitrary direction."""
ACTIVE = 100
"""A constraint takes part in a minimum if its slack is less than so many times its tolerance."""


def look_around(problem: DesignProblem, point: Candidate) -> bool | None:
    """Tell whether a point is a minimum. Return None if a better one has been found, which is now the best."""
    least_change = problem.noise(point.cost)
    if point.slopes is not None:
        # A point that uses up the tolerance of a constraint is lower, but no better.
        downhill, prices = _downhill(problem, point, point.slopes)
        least_change += 2 * prices @ problem.allowance(point)
        for step in DOWNHILL_STEPS if downhill.any() and not problem.violation(point) else ():
            tried = problem.at(point.x + step * downhill)
            if tried.cost < np.inf and tried.cost + prices @ (tried.excess - point.excess) < point.cost - least_change:
                return None if problem.best is tried else False

    def is_better(tried: Candidate) -> bool:
        if violation := problem.violation(point):
            return problem.violation(tried) < 0.99 * violation
        return not problem.violation(tried) and tried.cost < point.cost - least_change

    is_enclosed = not problem.violation(point)
    for move, must_rise in _side_moves(problem, point):
        for step in SIDE_STEPS:
            x = point.x + step * move
            if is_better(tried := problem.at(x)):
                return None
            is_bounded = (x < problem.low).any() or (x > problem.high).any()
            if is_bounded or problem.violation(tried) or tried.cost > point.cost + least_change or not must_rise:
                break
        else:
            is_enclosed = False
    return is_enclosed


def _downhill(problem: DesignProblem, point: Candidate, slopes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the steepest move that keeps to the bounds and the active constraints, and Lagrange's multipliers."""
    from scipy.optimize import nnls

    units = problem.units(point.x)
    scaled = slopes * units
    is_low, is_high = (abs(point.x - end) <= 1e-9 * units for end in (problem.low, problem.high))
    is_free = ~is_low & ~is_high
    is_active = point.excess > -ACTIVE * problem.allowance(point)
    prices = np.zeros(problem.constraint_count)
    if is_active.any() and is_free.any():
        prices[is_active] = nnls(scaled[1:][is_active][:, is_free].T, -scaled[0, is_free])[0]
    elif is_active.any():
        return np.zeros_like(units), prices
    move = -(scaled[0] + prices @ scaled[1:])
    move[(is_low & (move < 0)) | (is_high & (move > 0))] = 0.0
    return move / (abs(move).max() or 1.0) * units, prices


def _side_moves(problem: DesignProblem, point: Candidate) -> Iterator[tuple[np.ndarray, bool]]:
    """Yield moves of the unknowns' own size, each with whether a minimum must be enclosed along it."""
    unknowns, units = problem.objective.unknowns, problem.units(point.x)
    numbers = np.random.default_rng(0)
    elements = np.arange(units.size)
    groups = elements if units.size <= MOST_ELEMENTS else unknowns.split(elements).values()
    moves = [np.where(np.isin(elements, group), numbers.choice([-1.0, 1.0], units.size), 0.0) for group in groups]
    # The way that the search has come goes on along a valley, and a saddle may fall only between the axes.
    come = (point.x - unknowns.vector) / units
    mixed = [come, *numbers.normal(size=(4, units.size))] if units.size > 1 else []
    for move, must_rise in *((move, True) for move in moves), *((move, False) for move in mixed if move.any()):
        yield from ((side * move / abs(move).max() * units, must_rise) for side in (1, -1))
