"""Means and sums of squared deviations that stay accurate far from zero.

The mean is kept in two parts: an `origin`, which is one of the observed values, and a small `shift` from the origin. A
mean in a single float would round away the digits that the variance is made of. `squares` is the sum of squared
deviations from the mean.
"""

import numpy as np

from wireloom import Signal
from wireloom_blocks.arrays import ratio, unless_nan

Summary = dict[str, Signal]
"""The arrays that a probe accumulates, by name: here `count`, `origin`, `shift` and `squares`."""


def centred(u: Signal, counted: Signal) -> tuple[Summary, Signal]:
    """Return the count, origin and shift of the `counted` values along u's last axis, and their differences from the
    origin. The origin is the first of the values, if that is finite."""
    size = u.shape[-1]
    count = np.sum(np.where(counted, np.ones(size), 0.0))
    place = np.min(np.where(counted, np.arange(float(size)), size - 1), initial=size - 1)
    first = np.take(u, place.astype(int), axis=-1, mode="clip") if size else np.zeros(u.shape[:-1])
    origin = np.where(np.isfinite(first) & (count > 0), first, 0.0)
    differences = np.where(counted, u - origin[..., None], 0.0)
    shift = differences.sum(axis=-1) / np.maximum(count, 1.0)
    return {"count": count + np.zeros(origin.shape), "origin": origin, "shift": shift}, differences


def sum_of_squares(x: Signal) -> Signal:
    """Return the sum of the squares along the last axis."""
    return np.einsum("...r,...r->...", x, x)


def joined(a: Summary, b: Summary) -> tuple[Summary, np.ndarray]:
    """Return the count, origin and shift of two groups of values together, and the gap between the groups' means.

    The gap is scaled so that its square is what the sum of squares gains (Chan, Golub and LeVeque 1979).
    """
    count = a["count"] + b["count"]
    origin = np.where(a["count"] > 0, a["origin"], b["origin"])
    share = b["count"] / np.maximum(count, 1)
    shift_of_b = (b["origin"] - origin) + b["shift"]
    shift = (1 - share) * a["shift"] + share * shift_of_b
    return {"count": count, "origin": origin, "shift": shift}, (shift_of_b - a["shift"]) * np.sqrt(a["count"] * share)


def with_sample(sums: Summary, u: Signal, counted: Signal) -> tuple[Summary, Signal]:
    """Add the sample u where it is `counted`, and return the new moments and the scaled gap, as `joined` does.

    This is Welford's (1962) update. It can be traced, so block methods may call it.
    """
    count = sums["count"] + np.where(counted, 1.0, 0.0)
    origin = np.where(sums["count"] > 0, sums["origin"], u)
    gap = unless_nan(u, np.where(counted, (u - origin) - sums["shift"], 0.0))
    share = 1 / np.maximum(count, 1.0)
    return {"count": count, "origin": origin, "shift": sums["shift"] + share * gap}, gap * np.sqrt(1 - share)


def mean_of(sums: Summary) -> Signal:
    """Return the mean, or NaN if nothing was counted."""
    return np.where(sums["count"] > 0, sums["origin"] + sums["shift"], np.nan)


def variance_of(sums: Summary) -> Signal:
    """Return the unbiased variance, or NaN for fewer than two values."""
    return ratio(sums["squares"], sums["count"] - 1)


def extreme_of(sums: Summary, name: str) -> Signal:
    """Return the entry "min" or "max", or NaN if nothing was counted."""
    return np.where(sums["count"] > 0, sums[name], np.nan)
