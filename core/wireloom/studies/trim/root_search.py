"""The search for a point at which some equations hold. There may be more equations than unknowns, or fewer."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

HOLDS = 1e-10
"""An equation holds if its residual is a smaller part of its terms."""
ROUNDED = 1e-14
"""A step, a value or a singular value is only rounding if it is a smaller part of its size."""
TINY = 1e-140
"""A smaller size counts as none, so that no quotient overflows."""
MOST_STEPS = 100
MOST_HALVINGS = 20
MOST_TIME_STEPS = 400
FIRST_TIME_STEP = 1e-3
"""The motion is followed from a step of this part of the fastest time constant on."""

Residuals = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]
"""From a point to its residuals and their slopes. These are not finite where the point is not allowed."""


class Attempt(NamedTuple):
    """A point, with each equation's residual, and that as a part of the equation's terms."""

    point: np.ndarray
    residuals: np.ndarray
    errors: np.ndarray

    @property
    def holds(self) -> bool:
        return bool((self.errors <= HOLDS).all())


def find_rest(equations: Residuals, first: np.ndarray, time_scales: np.ndarray) -> Attempt:
    """Return a solution near the first point, or else the first attempt at one.

    The first equations, divided by their `time_scales`, are the rates of the first unknowns. What that motion
    conserves, such as the total mass of a reaction, keeps its first value, unless the other equations demand another.
    """
    attempt = _find_root(equations, first, time_scales)
    sums = _conserved(equations, first, attempt.point, time_scales) if attempt.holds else np.empty((0, len(first)))
    if (abs(sums @ (attempt.point - first)) <= HOLDS * abs(sums) @ (abs(attempt.point) + abs(first))).all():
        return attempt

    def conserving(point: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        residuals, slopes = equations(point)
        return np.append(residuals, sums @ (point - first)), np.vstack([slopes, sums])

    point, residuals, errors = _find_root(conserving, first, time_scales)
    count = len(attempt.residuals)
    if (errors <= HOLDS).all():
        return Attempt(point, residuals[:count], errors[:count])
    if count > len(time_scales):
        return attempt
    # The rates may vanish only because a conserved sum has changed. That is no solution either.
    return Attempt(point, residuals[:count], np.maximum(errors[:count], errors[count:] @ (sums[:, :count] != 0)))


def _conserved(equations: Residuals, first: np.ndarray, last: np.ndarray, time_scales: np.ndarray) -> np.ndarray:
    """Return the weights of the sums of unknowns whose rates, and their slopes, vanish at all of some points."""
    size = len(time_scales)
    sizes = np.maximum(_sizes(first, *equations(first), by_effect=False), abs(last))
    # An unknown may be 0 at both ends, and hide a rate. So the third point also lies a little aside.
    shares = np.random.default_rng(0).uniform(0.2, 0.8, (2, len(first)))
    between = first + (last - first) * shares[0] + sizes * shares[1] / 100
    found = [each for each in map(equations, (first, between, last)) if _is_finite(*each)]
    rates = np.hstack([np.column_stack([residuals, slopes * sizes])[:size] for residuals, slopes in found])
    lengths = np.linalg.norm(rates, axis=1)
    lengths[lengths < TINY] = 1.0
    directions, values, _ = np.linalg.svd(rates / lengths[:, None], full_matrices=False)
    weights = directions[:, values < 100 * ROUNDED].T
    weights = np.where(abs(weights) < 100 * ROUNDED, 0.0, weights) / lengths * time_scales
    return np.hstack([weights, np.zeros((len(weights), len(first) - size))])


def _find_root(equations: Residuals, first: np.ndarray, time_scales: np.ndarray) -> Attempt:
    """Try Newton's method in two scalings, and then from where the motion leads."""
    at_first = equations(first)
    sizes = _sizes(first, *at_first, by_effect=False)
    if (attempt := _newton(equations, first, sizes)).holds:
        return attempt
    if (other := _newton(equations, first, _sizes(first, *at_first, by_effect=True))).holds:
        return other
    settled = follow_motion(equations, first, time_scales)
    other = _newton(equations, settled, np.maximum(sizes, abs(settled)))
    return other if other.holds else attempt


def _is_finite(residuals: np.ndarray, slopes: np.ndarray) -> bool:
    return bool(np.isfinite(residuals).all() and np.isfinite(slopes).all())


def _sizes(point: np.ndarray, residuals: np.ndarray, slopes: np.ndarray, by_effect: bool) -> np.ndarray:
    """Return each unknown's own size. For one that is 0, or `by_effect`, return a change that matters."""
    terms = abs(residuals) + abs(slopes) @ abs(point)
    effects = (abs(slopes) / np.where(terms > TINY, terms, np.inf)[:, None]).max(axis=0, initial=0)
    mattering = 1 / np.where(effects > TINY, effects, 1.0)
    return np.where((abs(point) < TINY) | by_effect, mattering, abs(point))


def _newton(equations: Residuals, point: np.ndarray, sizes: np.ndarray) -> Attempt:
    """Take the shortest steps that solve the linearised equations, damped by Deuflhard's test of monotonicity."""
    residuals, slopes = equations(point)

    def attempt(point: np.ndarray, residuals: np.ndarray, slopes: np.ndarray) -> Attempt:
        with np.errstate(all="ignore"):
            return Attempt(point, residuals, np.where(residuals == 0, 0.0, abs(residuals) / (abs(slopes) @ sizes)))

    for _ in range(MOST_STEPS):
        if (attempt(point, residuals, slopes).errors <= ROUNDED).all():
            break
        terms = abs(slopes) @ sizes
        weights = 1 / np.where(terms > TINY, terms, np.inf)
        inverse = np.linalg.pinv(weights[:, None] * slopes * sizes, ROUNDED * max(slopes.shape)) * weights
        step = -inverse @ residuals
        length = np.linalg.norm(step)
        if length <= ROUNDED:
            break
        for part in 0.5 ** np.arange(MOST_HALVINGS):
            trial = point + part * step * sizes
            found = equations(trial)
            if _is_finite(*found) and np.linalg.norm(inverse @ found[0]) <= (1 - part / 4) * length:
                break
        else:
            break
        point, (residuals, slopes) = trial, found
        sizes = np.maximum(sizes, abs(point))
    best = attempt(point, residuals, slopes)
    clean = np.where(abs(point) < 10 * ROUNDED * sizes, 0.0, point)
    if best.holds and not np.array_equal(clean, point) and (cleaned := attempt(clean, *equations(clean))).holds:
        return cleaned
    return best


def follow_motion(equations: Residuals, first: np.ndarray, time_scales: np.ndarray) -> np.ndarray:
    """Follow the motion with ever longer implicit steps. That leaves a saturation, where slopes show no way."""
    size = len(time_scales)
    point = first
    residuals, slopes = equations(point)
    sizes = _sizes(point, residuals, slopes, False)
    fastest = np.abs(np.linalg.eigvals(slopes[:size, :size] / time_scales[:, None])).max(initial=0) or 1.0
    length = FIRST_TIME_STEP / fastest
    for _ in range(MOST_TIME_STEPS if size else 0):
        try:
            inverse = np.linalg.inv(np.diag(time_scales / length) - slopes[:size, :size])
        except np.linalg.LinAlgError:
            break
        step = np.append(inverse @ residuals[:size], np.zeros(len(point) - size))
        found = equations(point + step)
        # What a second step of Newton's method would add says how far the equations are from linear over this step.
        missed = inverse @ (found[0][:size] - time_scales * step[:size] / length)
        allowed = (abs(step) + abs(point) / 10 + HOLDS**0.5 * sizes)[:size] / 4
        if _is_finite(*found) and (abs(missed) <= allowed).all():
            point, (residuals, slopes) = point + step, found
            length *= 2
        else:
            length /= 3
        if length * fastest > 1 / ROUNDED:
            break
    return point
