"""The search for a least sum of squares: SciPy's trust-region method, and a check that it has stopped at a minimum.

SciPy stops when its steps or their gains are small. That also happens where its trust region is tiny, as it is from a
start near 0 or on a bound, and on a plateau or a saddle. So wherever it stops, some points around are tried, and the
search goes on from a lower one.

SciPy measures each element's steps by its effect on the residuals. That drives the weights of a network far into
saturation, since many have next to no effect. So with large arrays, a first descent measures steps by their sizes.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import count

import numpy as np

MOST_RESTARTS = 10
LEAST_GAIN = 1e-6
"""A point is a minimum if the linearised residuals promise to lower the sum of squares by less than this part of it."""
SMALLEST_SINGULAR_VALUE = 1e-9
"""A direction whose singular value is a smaller part of the largest counts as one that changes no residual."""
STEP_FACTORS = 4.0 ** -np.arange(8)
"""The parts of a promising step that are tried."""
SIDE_STEP = 0.03
"""By what part of their size the parameters are moved, to see whether a point without a slope is a saddle."""
MOST_SIDE_DIRECTIONS = 6
STALL_RUNS = 10
"""A descent has stalled if so many runs have gained less than one residual's variance each, as fitting noise does."""
MOST_STALL_GAIN = 0.05
"""With few residuals that is a large part of their sum of squares. A descent that gains this part has not stalled."""
NEGLIGIBLE_GAIN = 1e-6
"""Data without noise can be fitted ever better. So a gain is also none if it is this part of the first sum of squares,
and of the data's own."""

Residuals = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]
"""From the parameters' elements to the residuals and their Jacobian. The residuals of a failed run are infinite."""


class _Stalled(Exception):
    """Ends a descent."""


class _StallWatch:
    """Gives residuals, notes the best point, and raises `_Stalled` once the search has stalled."""

    def __init__(self, residuals: Residuals, start: np.ndarray, negligible: float) -> None:
        self.best = start
        self._negligible = negligible
        self._residuals = residuals
        self._lowest: list[float] = []

    def __call__(self, point: np.ndarray) -> np.ndarray:
        residuals, lowest = self._residuals(point)[0], self._lowest
        cost = float(residuals @ residuals)
        if not lowest or cost < lowest[-1]:
            self.best = point
            lowest.append(cost)
        else:
            lowest.append(lowest[-1])
        least_gain = min(STALL_RUNS / residuals.size, MOST_STALL_GAIN) * lowest[-1] + self._negligible
        if len(lowest) > STALL_RUNS and lowest[-1 - STALL_RUNS] - lowest[-1] < least_gain:
            raise _Stalled
        return residuals


@dataclass(frozen=True)
class Search:
    """A problem of least squares. Residuals whose norm is below `noise` are within the error of the solver.

    If some unknowns are large arrays, `units` has the size by which each element's first steps are measured.
    """

    residuals: Residuals
    low: np.ndarray
    high: np.ndarray
    tolerance: float
    noise: float
    size_of_data: float
    units: np.ndarray | None

    def run(self, first: np.ndarray) -> tuple[np.ndarray, bool]:
        """Return the best point, and whether it is a minimum."""
        point, negligible = first, None
        if self.units is not None:
            negligible = NEGLIGIBLE_GAIN * min(self._cost(first), self.size_of_data**2)
            point, _ = self._descend(first, negligible, self.units)
            # Weights that stand in for one another have no minimum in reach. They can always fit more of the noise.
            if not _has_redundant_elements(self.residuals(point)[1]):
                negligible = None
        for _ in range(MOST_RESTARTS):
            reached, has_settled = self._descend(point, negligible)
            if not has_settled:
                return reached, self._cost(reached) <= self.noise**2
            lower, is_minimum = self._look_around(reached, has_moved=not np.array_equal(reached, first))
            if lower is None:
                return reached, is_minimum
            point = lower
        return point, False

    def _descend(
        self, start: np.ndarray, negligible: float | None, units: np.ndarray | None = None
    ) -> tuple[np.ndarray, bool]:
        """Return where SciPy stops, and whether it has settled. Its first step has the length 1 in any `units`.

        Given a `negligible` gain, it is also stopped once it has stalled.
        """
        from scipy.optimize import least_squares

        # Powers of 2, so that scaling rounds nothing.
        unit = np.where(start == 0, 1.0, np.ldexp(1.0, np.frexp(start)[1])) if units is None else units
        origin = 0.0 if units is None else start

        def point_at(x: np.ndarray) -> np.ndarray:
            return np.clip(origin + x * unit, self.low, self.high)

        watch = _StallWatch(self.residuals, start, negligible or 0.0)
        calls = count()

        def residuals_at(x: np.ndarray) -> np.ndarray:
            point = point_at(x)
            # SciPy's first trial is as long as the start itself. Where that turns a sign, as of a mass, the run tends
            # to blow up at great cost. It counts as failed, and later steps may cross 0.
            if next(calls) == 1 and units is None and (point * start < 0).any():
                return np.full_like(self.residuals(start)[0], np.inf)
            return self.residuals(point)[0] if negligible is None else watch(point)

        try:
            with np.errstate(all="ignore"):
                found = least_squares(
                    residuals_at,
                    (start - origin) / unit,
                    lambda x: self.residuals(point_at(x))[1] * unit,
                    ((self.low - origin) / unit, (self.high - origin) / unit),
                    x_scale="jac" if units is None else 1.0,
                    xtol=self.tolerance,
                    ftol=self.tolerance,
                    gtol=1e-15,  # A gradient's size depends on units, so it is no test.
                )
        except _Stalled:
            return watch.best, False
        return point_at(found.x), bool(found.success)

    def _cost(self, point: np.ndarray) -> float:
        with np.errstate(over="ignore"):
            return float(np.square(self.residuals(np.clip(point, self.low, self.high))[0]).sum())

    def _look_around(self, point: np.ndarray, has_moved: bool) -> tuple[np.ndarray | None, bool]:
        """Return a point that is clearly lower, or None and whether this point is a minimum."""
        from scipy.optimize import lsq_linear

        residuals, slopes = self.residuals(point)
        cost = float(residuals @ residuals)
        least_gain = LEAST_GAIN * cost + self.noise**2
        if cost <= least_gain:
            return None, True
        lengths = np.abs(slopes).max(axis=0)
        is_flat = lengths < np.finfo(float).tiny ** 0.5
        lengths[is_flat] = np.inf
        normal = slopes / lengths
        scale = np.where(is_flat, 1.0, lengths)
        room = ((self.low - point) * scale, (self.high - point) * scale)
        step = lsq_linear(normal, -residuals, room, "bvls", lsq_solver="exact").x
        is_promising = cost - np.square(residuals + normal @ step).sum() > least_gain
        downhill = list(_shortened(step / lengths, point)) if is_promising else []
        alone = _steps_alone(normal, residuals, lengths) if is_promising else ()
        costs = []
        for move in *downhill, *alone, *_side_steps(normal, scale, point, every_direction=not has_moved):
            costs.append(self._cost(point + move))
            if costs[-1] < cost - least_gain:
                return np.clip(point + move, self.low, self.high), False
        # At a kink, or where the slopes vanish, the promise is empty. The cost then rises on both sides of a minimum.
        level = cost + least_gain
        is_bracketed = any(
            level < ahead < np.inf and level < self._cost(point - move) < np.inf
            for move, ahead in zip(downhill, costs, strict=False)
        )
        return None, not is_flat.any() and (is_bracketed or not is_promising)


def _has_redundant_elements(slopes: np.ndarray) -> bool:
    """Tell whether some elements that have an effect can move together and change no residual."""
    lengths = np.linalg.norm(slopes, axis=0)
    normal = slopes[:, lengths > 0] / lengths[lengths > 0]
    values = np.linalg.svd(normal, compute_uv=False)
    return bool((values > SMALLEST_SINGULAR_VALUE * values.max(initial=0)).sum() < normal.shape[1])


def _shortened(step: np.ndarray, point: np.ndarray) -> Iterator[np.ndarray]:
    """Yield ever shorter parts of a step. On a plateau all are huge, so also yield parts of the point's own size."""
    excess = np.max(abs(step) / np.where(point == 0, 1.0, abs(point)))
    yield from (step * factor for factor in STEP_FACTORS)
    if excess > 1:
        yield from (step / excess * factor for factor in (0.999, 0.99, 0.9, *STEP_FACTORS[:4] / 2))


def _steps_alone(normal: np.ndarray, residuals: np.ndarray, lengths: np.ndarray) -> Iterator[np.ndarray]:
    """Yield steps of single elements. While one factor of a product is near 0, the other's share of a step is huge."""
    slopes = normal.T @ residuals
    steps = -slopes / np.maximum(np.square(normal).sum(axis=0), 1.0)
    for element in np.argsort(steps * slopes)[:MOST_SIDE_DIRECTIONS]:
        yield np.where(np.arange(len(steps)) == element, steps / lengths, 0.0)


def _side_steps(
    normal: np.ndarray, scale: np.ndarray, point: np.ndarray, every_direction: bool
) -> Iterator[np.ndarray]:
    """Yield moves to both sides along the directions that change no residual to first order, or along all."""
    _, values, directions = np.linalg.svd(normal, full_matrices=False)
    chosen = every_direction | (values <= SMALLEST_SINGULAR_VALUE**0.5 * values[0])
    for direction in directions[chosen][-MOST_SIDE_DIRECTIONS:] / scale:
        move = SIDE_STEP * direction / np.max(abs(direction) / np.where(point == 0, 1.0, abs(point)))
        yield from (move, -move)
