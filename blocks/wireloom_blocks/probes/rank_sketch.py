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


def _at(entries: Signal, positions: Signal) -> Signal:
    """Return the entries at some positions along the last axis. A position beyond an end gives the entry there."""
    *shape, size = np.shape(entries)
    starts = size * np.arange(math.prod(shape)).reshape(*shape, 1)
    # Unlike np.take_along_axis, this needs no check of the index, which would be most of the code.
    return np.take(entries, starts + np.clip(positions, 0, size - 1).astype(int), mode="clip")


def _leading(holds: Callable[[Signal], Signal], size: int) -> Signal:
    """Return for how many positions something holds, if those are the first ones. It is found by bisection."""
    count = np.zeros(1)
    for step in 2 ** np.arange(size.bit_length())[::-1]:
        count = np.where((count + step <= size) & holds(count + (step - 1)), count + step, count)
    return count


def with_sample(sketch: Summary, sample: Signal) -> Summary:
    """Return the sketch with one more sample."""
    size = np.shape(sketch["value"])[-1]
    count, sample = column(sketch["count"]), column(sample)
    place = _leading(lambda position: _at(sketch["value"], position) <= sample, size)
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


def quantiles(sketch: Summary, levels: np.ndarray) -> tuple[Signal, Signal]:
    """Return the estimates of `numpy.quantile` along a last axis, and bounds on their errors. They start as NaN."""
    size = np.shape(sketch["value"])[-1]
    count = column(sketch["count"])
    last = np.maximum(np.minimum(count, size) - 1, 0)
    rank = levels * np.maximum(count - 1, 0)

    def at(key: str, position: Signal) -> Signal:
        return _at(sketch[key], np.minimum(position, last))

    def between(first: Signal, second: Signal, share: Signal) -> Signal:
        low = np.where(count > 0, at("value", first), np.nan)
        return low + share * (at("value", second) - low)

    def likely(position: Signal) -> Signal:
        return (at("least", position) + at("most", position)) / 2

    def between_pairs(positions: Signal) -> Signal:
        return between(positions[..., : len(levels)], positions[..., len(levels) :], rank % 1)

    left = _leading(lambda position: likely(position) <= rank, size) - 1
    value = between(left, left + 1, (rank - likely(left)) / np.maximum(likely(left + 1) - likely(left), 1.0))
    neighbours = np.concatenate([np.floor(rank), np.ceil(rank)], axis=-1)
    lowest = between_pairs(_leading(lambda position: at("most", position) <= neighbours, size) - 1)
    highest = between_pairs(_leading(lambda position: at("least", position) < neighbours, size))
    return value, np.maximum(value - lowest, highest - value)
