"""A rank sketch: a summary of a stream of samples, in a fixed number of entries along the last axis. It can be traced.

Each entry is one of the samples, in rising order, with the `least` and the `most` samples that can come before it
(Greenwald and Khanna, 2001). A new sample always gets an entry, and an entry that says little about the ranks makes
room. Only the order of the samples decides that, so offsets, outliers and long tails do no harm.

Unused entries come last, at infinity, and their ranks are their positions.
"""

import math
from collections.abc import Callable

import numpy as np

from wireloom import Signal
from wireloom_blocks.arrays import column
from wireloom_blocks.probes.running_moments import Summary

CANDIDATES = 32
"""How many entries are tried for each sample. The best of these is about as good to drop as the best of all."""


def empty(size: int) -> Summary:
    """Return the sketch, in `size` entries, of no samples."""
    ranks = np.arange(size, dtype=float)
    return {"value": np.full(size, np.inf), "least": ranks, "most": ranks, "count": 0.0}


def _starts(entries: Signal) -> np.ndarray:
    """Return the index of each sketch's first entry in the flattened entries."""
    *shape, size = np.shape(entries)
    return size * np.arange(math.prod(shape)).reshape(*shape, 1)


def _flat(entries: Signal, index: Signal) -> Signal:
    # Unlike np.take_along_axis, this needs no check of the index, which would be most of the code.
    return np.take(entries, index, mode="clip")


def _at(entries: Signal, positions: Signal) -> Signal:
    """Return the entries at some positions along the last axis. A position beyond an end gives the entry there."""
    return _flat(entries, _starts(entries) + np.clip(positions, 0, np.shape(entries)[-1] - 1).astype(int))


def _leading(holds: Callable[[Signal], Signal], entries: Signal) -> Signal:
    """Return for how many entries something holds, if those are the first ones. `holds` takes an index for `_flat`.

    This bisection never looks beyond an end, and so needs no test for that.
    """
    index = starts = _starts(entries)
    left = np.shape(entries)[-1]
    while half := left // 2:
        index = np.where(holds(index + half), index + half, index)
        left -= half
    return (index - starts + holds(index)).astype(float)


def with_sample(sketch: Summary, sample: Signal) -> Summary:
    """Return the sketch with one more sample."""
    size = np.shape(sketch["value"])[-1]
    count, sample = column(sketch["count"]), column(sample)
    place = _leading(lambda index: _flat(sketch["value"], index) <= sample, sketch["value"])
    new = {
        "value": sample,
        "least": np.where(place > 0, _at(sketch["least"], place - 1) + 1, 0.0),
        "most": np.where(place < size, _at(sketch["most"], place), count),
    }

    def longer(key: str, positions: Signal) -> Signal:
        """Return entries of the sketch that also has the new one."""
        is_after = positions > place
        old = _at(sketch[key], positions - is_after)
        return np.where(positions == place, new[key], old if key == "value" else old + is_after)

    dropped = np.where(count < size, size, _least_needed(longer, place, count + 1, size))
    positions = np.arange(float(size))
    return {key: longer(key, positions + (positions >= dropped)) for key in new} | {"count": sketch["count"] + 1}


def _least_needed(longer: Callable[[str, Signal], Signal], place: Signal, count: Signal, size: int) -> Signal:
    """Return the position of an inner entry whose loss leaves only a small gap in the ranks.

    A gap at the level q is measured against sqrt(q (1 - q)), as the sampling error of that quantile is. The new entry
    at `place` and its neighbours are tried, and evenly spaced others, which take turns.
    """
    stride = -(-size // CANDIDATES)
    others = np.broadcast_to(np.arange(0, size, stride) + count % stride, (*np.shape(place)[:-1], -(-size // stride)))
    positions = np.clip(np.concatenate([place + np.arange(-1, 2), others], axis=-1), 1, size - 1)
    low = longer("least", positions - 1)
    high = longer("most", positions + 1)
    middle = (low + high) / 2
    best = np.argmin((high - low) ** 2 / np.maximum(middle * (count - middle), 1.0), axis=-1)
    return _at(positions, column(best))


def _in_use(sketch: Summary, key: str, position: Signal) -> Signal:
    """Return the entries at some positions, but none beyond the last that is in use."""
    return _at(sketch[key], np.minimum(position, column(sketch["count"]) - 1))


def _between(sketch: Summary, first: Signal, second: Signal, share: Signal) -> Signal:
    """Interpolate between the values at two positions. Without samples, that gives NaN."""
    low = np.where(column(sketch["count"]) > 0, _in_use(sketch, "value", first), np.nan)
    return low + share * (_in_use(sketch, "value", second) - low)


def _ranks(sketch: Summary, levels: np.ndarray) -> Signal:
    return levels * np.maximum(column(sketch["count"]) - 1, 0)


def quantiles(sketch: Summary, levels: np.ndarray) -> Signal:
    """Return the estimates of `numpy.quantile` along a last axis. They start as NaN."""
    rank, least, most = _ranks(sketch, levels), sketch["least"], sketch["most"]
    left = _leading(lambda index: _flat(least, index) + _flat(most, index) <= 2 * rank, least) - 1
    low, high = ((_in_use(sketch, "least", each) + _in_use(sketch, "most", each)) / 2 for each in (left, left + 1))
    return _between(sketch, left, left + 1, (rank - low) / np.maximum(high - low, 1.0))


def errors(sketch: Summary, levels: np.ndarray) -> Signal:
    """Return bounds on how far those estimates are from the exact quantiles."""
    rank, least, most = _ranks(sketch, levels), sketch["least"], sketch["most"]
    neighbours = np.concatenate([np.floor(rank), np.ceil(rank)], axis=-1)

    def between_pairs(positions: Signal) -> Signal:
        return _between(sketch, positions[..., : len(levels)], positions[..., len(levels) :], rank % 1)

    lowest = between_pairs(_leading(lambda index: _flat(most, index) <= neighbours, most) - 1)
    highest = between_pairs(_leading(lambda index: _flat(least, index) < neighbours, least))
    estimates = quantiles(sketch, levels)
    return np.maximum(estimates - lowest, highest - estimates)
