"""The random numbers of entity nodes. Each node has one Philox stream, which is drawn ahead a batch at a time."""

import numpy as np

from wireloom.dynamics.state_names import StateNames
from wireloom.ir.node import Node, constant
from wireloom.ir.primitives.movement import pack, take
from wireloom.ir.primitives.random import uniform_pair
from wireloom.ir.program import loop

ELEMENTS = 16
"""Draw n of a stream is element n % 16 at the count n // 16. So many fill the vectors of a processor."""
_BATCH_BITS = 5
BATCH = 2**_BATCH_BITS
"""How many draws are made at a time: twice `ELEMENTS`, since Philox gives those of two counts at once."""
_DRAWN, _FILLED = range(2)


class Streams:
    """A ring of batches for each node. A batch has uniform draws, and then the exponential ones that they stand for."""

    def __init__(self, names: StateNames, keys: np.ndarray, most_at_once: int) -> None:
        self._keys = constant(keys)
        self._most_at_once = most_at_once
        self._ring_length = 1 << (-(-most_at_once // BATCH)).bit_length() if most_at_once else 0
        self._counts = names.state("counts", (len(keys), 2), "i")
        self._batches = names.state("batches", (len(keys) * self._ring_length, 2 * BATCH))

    def fill(self, node: Node, seed: Node, replica: Node) -> None:
        """Draw ahead as far as one action of a node can need."""
        counts = self._counts
        with loop(lambda: counts.element(node, _FILLED) - counts.element(node, _DRAWN) < self._most_at_once):
            filled = counts.element(node, _FILLED)
            key = seed ^ take(self._keys, node)
            even, odd = uniform_pair(key, filled >> _BATCH_BITS, replica, np.arange(ELEMENTS))
            self._batches.put(self._row(node, filled), pack([even, odd, -np.log(1 - even), -np.log(1 - odd)]))
            counts.put_element(node, _FILLED, filled + BATCH)

    def draw(self, node: Node, is_exponential: bool) -> Node:
        """Return a node's next draw, from [0, 1) or from the standard exponential law."""
        drawn = self._counts.element(node, _DRAWN)
        self._counts.put_element(node, _DRAWN, drawn + 1)
        return self._batches.element(self._row(node, drawn), (drawn & (BATCH - 1)) + BATCH * is_exponential)

    def _row(self, node: Node, count: Node) -> Node:
        return node * self._ring_length + ((count >> _BATCH_BITS) & (self._ring_length - 1))
