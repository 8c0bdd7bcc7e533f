"""Where a kernel expects its data: the contract between the emitter and the code that gives a kernel its memory."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from wireloom.ir.program import Variable

WORD_BYTES = 8
LINE = 8
"""Words in a cache line."""


def whole_lines(words: int) -> int:
    """Round a number of words up to whole cache lines."""
    return -(-words // LINE) * LINE


def word_type(variable: Variable) -> type:
    """Return the type that NumPy has for a variable's words."""
    return np.float64 if variable.kind == "f" else np.int64


def words_of(variable: Variable, values: ArrayLike) -> np.ndarray:
    """Return values as the words that a variable holds."""
    if variable.kind == "b":
        return -np.asarray(values, bool).astype(np.int64)
    return np.asarray(values, word_type(variable))


class Slot(NamedTuple):
    """The place of a variable in the shared memory or in a pack's state."""

    start: int
    """The variable's first word."""
    lanes: int
    """How many words in a row each element has: one for each lane, or just one if all lanes agree."""


@dataclass(frozen=True)
class MemoryLayout:
    """The areas of memory that a kernel works on. Places and sizes are in words of 8 bytes.

    A word holds a float64, an int64, or a truth value as the int64 0 or -1.
    """

    lanes: int
    """How many replicas make up a pack."""
    slots: dict[Variable, Slot]
    """The place of each variable that the caller can read or write, apart from the tables."""
    used: frozenset[Variable]
    """The variables that the program reads or writes."""
    tables: list[Variable]
    """The variables whose rows the caller provides, each as (pack, row, element, lane) unless `rows_first`."""
    constants: list[np.ndarray]
    """The arrays that the kernel only reads."""
    shared_words: int
    """The size of the shared memory, which holds the inputs that are the same for all replicas."""
    state_words: int
    """The size of one pack's state, which lasts from call to call. The packs' states lie one after another."""
    scratch_words: int
    """The size of the memory for values that last for one call only."""
    exchange_words: int
    """The size of the buffer through which a `Call` statement passes its argument and its result."""
    work: int
    """Roughly how many operations all statements take, once each."""
    rows_first: bool = False
    """Tables lie as (row, pack, element, lane). Packs that keep in step then write and read them as one stream."""
    home: Variable | None = None
    """If replicas may move between lanes: the variable in which the caller numbers them, by their first places."""
    most_threads: int = 1
    """How many threads can share the work of one pack."""

    def is_one_stream(self, table: Variable) -> bool:
        """Tell whether a table lies as (row, replica)."""
        return self.rows_first and table.size == 1


def assign_slots(lanes: Mapping[Variable, int]) -> tuple[dict[Variable, Slot], int]:
    """Place variables, each with so many lanes, one after another. Return their slots and the words that they take.

    A variable that fills a cache line starts on one.
    """
    slots = {}
    end = 0
    for variable, count in lanes.items():
        words = variable.size * count
        start = whole_lines(end) if words >= LINE else end
        slots[variable] = Slot(start, count)
        end = start + words
    return slots, end
