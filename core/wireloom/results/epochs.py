"""Time counted in epochs, whose length changes when a live run gets new patterns."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike


class Passes(NamedTuple):
    """Passes over some patterns: when the first begins, and how long each takes."""

    start: float
    duration: float


class EpochScale:
    """Converts between times and epochs. A pass that new patterns have cut short counts for the part that was made."""

    def __init__(self, passes: Sequence[Passes]) -> None:
        self._starts, self._durations = np.transpose(passes)
        self._counts = np.append(0.0, np.cumsum(np.diff(self._starts) / self._durations[:-1]))
        """The number of epochs before each start."""

    def epochs(self, t: ArrayLike) -> np.ndarray:
        """Return the number of epochs until each time."""
        part = np.searchsorted(self._starts[1:], t, "right")
        return self._counts[part] + (t - self._starts[part]) / self._durations[part]

    def times(self, epochs: ArrayLike) -> np.ndarray:
        """Return the time at which each number of epochs is reached."""
        part = np.searchsorted(self._counts[1:], epochs, "right")
        return self._starts[part] + (epochs - self._counts[part]) * self._durations[part]
