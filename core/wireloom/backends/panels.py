"""Copies a constant matrix into the order in which a fold reads it.

A processor fetches one stream from its second cache twice as fast as it does several short rows side by side.
"""

from typing import NamedTuple

import numpy as np

from wireloom.backends.builder import Index
from wireloom.ir.node import Node, constant

PANEL, ROW, BLOCK, PARTIAL = range(4)
"""The axes of a matrix in panels: a panel has some neighbouring rows, and a block one element for each partial."""


def _divided(index: Index, size: int) -> tuple[Index, Index]:
    """Return the quotient and the remainder of an index that moves by multiples of `size`."""
    assert not any(factor % size for _, factor in index.terms)
    quotient, remainder = divmod(index.constant, size)
    terms = tuple((value, factor // size) for value, factor in index.terms)
    return Index(quotient, terms), Index(remainder, step=index.step)


class Panels(NamedTuple):
    """An order of a matrix's elements. Zeros fill up the last panel and the last block."""

    axis: int
    """The axis along which the rows lie."""
    rows: int
    ways: int
    order: tuple[int, ...]
    """The four axes, from the one that changes most slowly."""

    def copy(self, matrix: Node) -> Node:
        """Return a constant matrix in this order."""
        by_row = np.moveaxis(matrix.attr, self.axis, -1)
        padded = np.pad(by_row, ((0, -len(by_row) % self.rows), (0, -by_row.shape[1] % self.ways)))
        return constant(padded.reshape(len(padded) // self.rows, self.rows, -1, self.ways).transpose(self.order))

    def position(self, row: Index, column: Index) -> list[Index]:
        """Return where an element of the matrix is in the copy."""
        indices = *_divided(row, self.rows), *_divided(column, self.ways)
        return [indices[axis] for axis in self.order]
