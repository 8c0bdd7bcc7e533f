"""Adam (Kingma and Ba, 2015): steps of about one size in every element, on new noise for each step."""

import numpy as np

from wireloom.errors import SimulationError
from wireloom.studies.optimize.problem import Candidate, DesignProblem

MEAN_DECAY = 0.9
SQUARE_DECAY = 0.95
"""The slopes of an unstable plant are huge. The usual 0.999 would remember them long after it has been stabilised."""
SMALL_SLOPE = 1e-8
"""An element whose slopes are this part of the largest, or less, moves more slowly."""
SMOOTHING = 32
SETBACK = 3.0
"""With noise the lowest cost is mostly luck. So the latest point is the best, unless the mean of the last `SMOOTHING`
costs lies this many of their earlier standard deviations above its lowest."""
MOST_FAILURES = 10
"""How often a step is halved if the run fails."""


def train(problem: DesignProblem, rate: float, iterations: int, is_random: bool) -> None:
    """Take so many steps. The problem's best point is then one with the problem's own noise."""
    point = problem.best
    mean, square = np.zeros((2, point.x.size))
    lowest = acceptable = np.inf
    for step in range(1, iterations + 1):
        assert point.slopes is not None
        mean += (1 - MEAN_DECAY) * (point.slopes[0] - mean)
        square += (1 - SQUARE_DECAY) * (point.slopes[0] ** 2 - square)
        spread = np.sqrt(square / (1 - SQUARE_DECAY**step))
        move = -rate * mean / (1 - MEAN_DECAY**step) / (spread + SMALL_SLOPE * (spread.max() or 1.0))
        seed = int(np.random.SeedSequence([problem.seed, step]).generate_state(1, np.uint64)[0]) if is_random else None
        point = _moved(problem, point, move, seed)
        problem.history.append(point.cost)
        recent = np.array(problem.history[-SMOOTHING:])
        if len(recent) == SMOOTHING and recent.mean() < lowest:
            lowest = recent.mean()
            acceptable = lowest + SETBACK * recent.std()
        if is_random and recent.mean() <= acceptable:
            problem.best = point
    if is_random:
        own = problem.at(problem.best.x, problem.seed)
        problem.best = own if own.cost < np.inf else problem.best


def _moved(problem: DesignProblem, point: Candidate, move: np.ndarray, seed: int | None) -> Candidate:
    for failures in range(MOST_FAILURES):
        if (moved := problem.at(point.x + move / 2**failures, seed)).cost < np.inf:
            return moved
    raise SimulationError(
        f"The runs fail, or have no finite slopes, after {len(problem.history) - 1:,} steps of adam. Try a lower "
        "'rate', or give bounds. This exception's .result holds the best so far."
    )
