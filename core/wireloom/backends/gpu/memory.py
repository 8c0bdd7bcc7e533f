"""The variables of some replicas in a GPU's memory.

A variable lies as (element, replica), and a table as (row, element, replica). So neighbouring threads use neighbouring
words, and the host reads and writes long stretches.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from wireloom.backends.gpu.device import Allocation, Device, Function
from wireloom.backends.gpu.entry import BLOCK_THREADS, WARP
from wireloom.backends.interface import ONE_PACK, Memory, TableStrides
from wireloom.backends.memory_layout import MemoryLayout, word_type, words_of
from wireloom.ir.node import DTYPES
from wireloom.ir.program import Variable


class LoadedCode(NamedTuple):
    """A kernel on a GPU."""

    device: Device
    function: Function
    constants: Allocation
    """The addresses of the layout's constants, and then the constants."""


class _Table(NamedTuple):
    words: Allocation
    rows: int
    columns: int
    """How many replicas it has room for."""


class GpuMemory(Memory):
    """One allocation holds the *head*, the state and the scratch.

    The head has the tallies, the list of tables and the shared variables. The host writes to its own copy of that,
    and uploads the changes before a launch. `tallied` are the variables that the kernel sums.
    """

    def __init__(self, code: LoadedCode, layout: MemoryLayout, replicas: int, tallied: Sequence[Variable]) -> None:
        self._code = code
        self._device = code.device
        self._layout = layout
        self._tallied = tallied
        self._tables: dict[Variable, _Table] = {}
        self._stride = -(-replicas // (layout.lanes * WARP)) * WARP
        self._tables_at = BLOCK_THREADS * len(tallied)
        self._shared_at = self._tables_at + 1 + 2 * len(layout.tables)
        self._state_at = -(-(self._shared_at + layout.shared_words) // WARP) * WARP
        self._scratch_at = self._state_at + self._stride * layout.state_words
        self._words = self._device.allocate(self._scratch_at + self._stride * layout.scratch_words)
        self._head = np.zeros(self._state_at, np.int64)
        self._head[self._tables_at] = self._stride
        self._changed_words = len(self._head)
        """The head on the GPU is up to date from this word on."""
        self.restart(replicas)

    def restart(self, replicas: int) -> None:
        assert replicas <= self._stride * self._layout.lanes
        self.replicas = replicas
        self._needs_clearing = True
        self._totals: dict[Variable, float] = {}
        """Those that the last launch has given, unless they have changed since."""

    def _state_address(self, word: int = 0) -> int:
        """Return the address of one of the state's words. The state is cleared only now that it is needed."""
        if self._needs_clearing:
            self._device.clear(self._words.at(self._state_at), self._scratch_at - self._state_at)
            self._needs_clearing = False
        return self._words.at(self._state_at + word)

    def run(self) -> int:
        at, device = self._words.at, self._device
        device.upload(at(0), self._head[: self._changed_words])
        self._changed_words = self._tables_at  # The tallies start as zeros each time.
        numbers = self.replicas, self._layout.scratch_words
        areas = at(self._shared_at), self._state_address(), at(self._scratch_at)
        lists = self._code.constants.address, at(self._tables_at), at(0)
        blocks = -(-self.replicas // (self._layout.lanes * BLOCK_THREADS))
        device.launch(self._code.function, blocks, BLOCK_THREADS, numbers + areas + lists)
        return self._read_tallies() if self._tallied else 0

    def _read_tallies(self) -> int:
        """Note the totals of the counts, and return the status."""
        tallies = np.empty((len(self._tallied), BLOCK_THREADS), np.int64)
        self._device.download(self._words.address, BLOCK_THREADS, np.int64, tallies)
        status = 0
        for variable, words in zip(self._tallied, tallies, strict=True):
            if variable.kind == "f":
                self._totals[variable] = float(words.view(float).sum())
            else:
                status = int(np.bitwise_or.reduce(words))
        return status

    def _head_words(self, start: int, count: int) -> np.ndarray:
        """Return some words of the head, for the caller to change."""
        self._changed_words = max(self._changed_words, start + count)
        return self._head[start : start + count]

    def share(self, variable: Variable, value: ArrayLike, span: slice = slice(None)) -> None:
        if slot := self._layout.slots.get(variable):
            words = self._head_words(self._shared_at + slot.start, variable.size)
            words.view(word_type(variable))[span] = words_of(variable, value)

    def _address(self, variable: Variable, element: int = 0) -> int:
        slot = self._layout.slots[variable]
        return self._state_address((slot.start + element * slot.lanes) * self._stride)

    def read(self, variable: Variable) -> np.ndarray:
        values: np.ndarray = np.empty((variable.size, self.replicas), DTYPES[variable.kind]).T
        self.read_into(variable, values)
        return values.reshape(self.replicas, *variable.shape)

    def read_into(self, variable: Variable, target: np.ndarray) -> None:
        slot, lanes = self._layout.slots.get(variable), self._layout.lanes
        if slot is None:
            target[...] = 0
            return
        step = lanes // slot.lanes
        by_word = target[::step].T
        self._device.download(self._address(variable), self._stride * slot.lanes, word_type(variable), by_word)
        if variable.kind == "b":
            by_word[...] = by_word != 0
        for lane in range(1, step):
            target[lane::step] = by_word.T[: len(target[lane::step])]

    def write(
        self, variable: Variable, values: ArrayLike, span: slice = slice(None), padding: int | None = None
    ) -> None:
        if slot := self._layout.slots.get(variable):
            by_element = self._padded(words_of(variable, values).reshape(self.replicas, -1).T, padding)
            words = by_element[:, :: self._layout.lanes // slot.lanes]
            elements = range(variable.size)[span]
            # Neighbouring elements take one copy, and those that lie apart take one each.
            copies = zip(elements, words, strict=True) if elements.step > 1 else [(elements.start, words)]
            for element, array in copies:
                self._device.upload(self._address(variable, element), array)
            self._totals.pop(variable, None)

    def _padded(self, values: np.ndarray, padding: int | None = None) -> np.ndarray:
        """Lengthen the last axis, that of the replicas, to all that the memory has room for."""
        spare = self._stride * self._layout.lanes - self.replicas
        filler = np.broadcast_to(values[..., -1:] if padding is None else padding, (*values.shape[:-1], spare))
        return np.concatenate([values, filler], axis=-1, dtype=values.dtype) if spare else values

    def any(self, variable: Variable) -> bool:
        if variable in self._totals:
            return self._totals[variable] != 0
        return variable in self._layout.slots and bool(self.read(variable).any())

    def total(self, variable: Variable) -> float:
        return self._totals[variable] if variable in self._totals else float(self.read(variable).sum())

    def new_table(self, table: Variable, rows: int, cleared: bool = True) -> None:
        self._tables.pop(table, None)
        columns = 1 if table.storage == "common" else self._stride * self._layout.lanes
        words = self._device.allocate(rows * table.size * columns)
        self._device.clear(words.address, words.words if cleared else 0)
        self._point_at(table, _Table(words, rows, columns))

    def borrow_table(self, common: Variable, owner: Self, table: Variable) -> TableStrides:
        words, _, columns = owner._tables[table]
        self._point_at(common, _Table(words, words.words // common.size, 1))
        return TableStrides(ONE_PACK, 0, table.size * columns, columns)

    def _point_at(self, variable: Variable, table: _Table) -> None:
        self._tables[variable] = table
        if variable in self._layout.tables:
            entry = self._head_words(self._tables_at + 1 + 2 * self._layout.tables.index(variable), 2)
            entry[:] = table.words.address, table.rows

    def table_length(self, table: Variable) -> int:
        return self._tables[table].rows

    def read_rows(self, table: Variable, count: int) -> np.ndarray:
        words, rows, columns = self._tables[table]
        values = np.empty((min(count, rows), table.size, min(columns, self.replicas)))
        self._device.download(words.address, columns, np.float64, values.reshape(-1, values.shape[2]))
        return values

    def write_rows(self, table: Variable, rows: np.ndarray) -> None:
        assert len(rows) <= self._tables[table].rows
        rows = np.asarray(rows, np.float64)
        self._device.upload(
            self._tables[table].words.address, rows if table.storage == "common" else self._padded(rows)
        )

    def call_back(self, function: Callable[[int], None]) -> None:
        raise NotImplementedError("a GPU cannot call Python")

    def elements(self, variable: Variable) -> np.ndarray:
        raise NotImplementedError("a single replica runs on the processor")
