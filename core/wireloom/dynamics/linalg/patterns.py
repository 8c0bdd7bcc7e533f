"""Sparse matrices of truth values. Importing SciPy's would take longer than planning for most systems does."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np


class Pattern(NamedTuple):
    """Row i has entries in `columns[starts[i]:starts[i + 1]]`, in rising order."""

    starts: np.ndarray
    columns: np.ndarray
    width: int

    @staticmethod
    def of(rows: np.ndarray, columns: np.ndarray, height: int, width: int) -> "Pattern":
        """Return the pattern with an entry at each of some places, which may be repeated."""
        places = np.sort(np.asarray(rows, np.int64) * width + columns)
        rows, columns = np.divmod(places[np.diff(places, prepend=-1) > 0], max(width, 1))
        return Pattern(_starts(np.bincount(rows, minlength=height)), columns, width)

    @staticmethod
    def stacked(patterns: Sequence["Pattern"]) -> "Pattern":
        """Return some patterns below each other."""
        lengths = np.concatenate([each.lengths for each in patterns])
        return Pattern(_starts(lengths), np.concatenate([each.columns for each in patterns]), patterns[0].width)

    @property
    def height(self) -> int:
        return len(self.starts) - 1

    @property
    def lengths(self) -> np.ndarray:
        """The number of entries in each row."""
        return np.diff(self.starts)

    @property
    def rows(self) -> np.ndarray:
        """The row of each entry."""
        return np.repeat(np.arange(self.height), self.lengths)

    def picked(self, rows: np.ndarray) -> "Pattern":
        """Return the pattern made of some rows."""
        lengths = self.lengths[rows]
        starts = _starts(lengths)
        entries = np.repeat(self.starts[rows] - starts[:-1], lengths) + np.arange(starts[-1])
        return Pattern(starts, self.columns[entries], self.width)

    def transposed(self) -> "Pattern":
        return Pattern.of(self.columns, self.rows, self.width, self.height)

    def among(self, order: np.ndarray) -> "Pattern":
        """Return some rows of a square pattern, and the same columns, in the order given."""
        places = np.full(self.height, -1)
        places[order] = np.arange(len(order))
        rows, columns = places[self.rows], places[self.columns]
        is_kept = (rows >= 0) & (columns >= 0)
        return Pattern.of(rows[is_kept], columns[is_kept], len(order), len(order))

    def as_lists(self) -> list[list[int]]:
        """Return the columns of each row."""
        starts, columns = self.starts.tolist(), self.columns.tolist()
        return [columns[start:end] for start, end in pairwise(starts)]

    def __or__(self, other: "Pattern") -> "Pattern":
        rows, columns = np.concatenate([self.rows, other.rows]), np.concatenate([self.columns, other.columns])
        return Pattern.of(rows, columns, self.height, self.width)


def identity(size: int) -> Pattern:
    """Return the pattern of a diagonal matrix."""
    return Pattern(np.arange(size + 1), np.arange(size), size)


def _starts(lengths: np.ndarray) -> np.ndarray:
    return np.concatenate([[0], np.cumsum(lengths)])
