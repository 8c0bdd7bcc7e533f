"""Gives a place to each constant array that a kernel reads from memory."""

from collections.abc import Sequence

import numpy as np

from wireloom.backends.builder import Area, Buffer, Entry
from wireloom.backends.memory_layout import LINE
from wireloom.ir.node import Node, mapping_of

LARGEST_POOLED = 4096
"""A constant with more elements is read where it lies, and not copied."""


class Constants:
    """Small constants of one type share a pool. An address for each would take up the registers of a long program."""

    def __init__(self, entry: Entry, earlier: Sequence[np.ndarray]) -> None:
        self._entry = entry
        self._pieces = [[array] for array in earlier]
        """For each of the layout's constants, the arrays that follow each other in it."""
        self._pools: dict[np.dtype, tuple[Area, list[np.ndarray]]] = {}
        self._pool_sizes: dict[np.dtype, int] = {}

    def place(self, node: Node) -> Buffer:
        """Give a constant its memory."""
        words = np.ascontiguousarray(-node.attr.astype(np.int64) if node.kind == "b" else node.attr)
        if words.size > LARGEST_POOLED or mapping_of(words) is not None:
            return Buffer(self._new_area([words]), node.kind, 1)
        if words.dtype not in self._pools:
            pieces: list[np.ndarray] = []
            self._pools[words.dtype] = self._new_area(pieces), pieces
        area, pieces = self._pools[words.dtype]
        end = self._pool_sizes.get(words.dtype, 0)
        padding = -end % LINE if words.size >= LINE else 0
        pieces += np.zeros(padding, words.dtype), words.ravel()
        self._pool_sizes[words.dtype] = end + padding + words.size
        return Buffer(area, node.kind, 1, end + padding)

    def _new_area(self, pieces: list[np.ndarray]) -> Area:
        self._pieces.append(pieces)
        return Area(self._entry.constant(len(self._pieces) - 1))

    def arrays(self) -> list[np.ndarray]:
        """Return the layout's constants."""
        return [pieces[0] if len(pieces) == 1 else np.concatenate(pieces) for pieces in self._pieces]
