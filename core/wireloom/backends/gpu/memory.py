"""The variables of some replicas in a GPU's memory.

A variable lies as (element, replica), and a table as (row, element, replica). So neighbouring threads use neighbouring
words, and each read or write from the host is one plain copy.
"""

from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from wireloom.backends.gpu.device import Allocation, Device, Function
from wireloom.backends.gpu.entry import BLOCK_THREADS, WARP
from wireloom.backends.gpu.tally import Tally, TallyProgram
from wireloom.backends.interface import ONE_PACK, Memory, TableStrides
from wireloom.backends.memory_layout import WORD_BYTES, MemoryLayout, word_type, words_of
from wireloom.ir.program import Variable

LARGEST_TALLY_ON_HOST = 2**14
"""Up to so many replicas, copying a variable is quicker than summing it where it lies."""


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
    """One allocation holds the list of tables, the shared variables, the state and the scratch."""

    def __init__(
        self,
        code: LoadedCode,
        layout: MemoryLayout,
        replicas: int,
        status: Variable | None,
        tally: Callable[[], TallyProgram],
    ) -> None:
        self._code = code
        self._device = code.device
        self._layout = layout
        self.replicas = replicas
        self._status = status
        self._tally_program = tally
        self._tally_memory: Self | None = None
        self._tables: dict[Variable, _Table] = {}
        self._packs = -(-replicas // layout.lanes)
        self._stride = -(-self._packs // WARP) * WARP
        self._shared_at = 1 + 2 * len(layout.tables)
        self._state_at = -(-(self._shared_at + layout.shared_words) // WARP) * WARP
        self._scratch_at = self._state_at + self._stride * layout.state_words
        self._words = self._device.allocate(self._scratch_at + self._stride * layout.scratch_words)
        self._device.clear(self._words.address, self._scratch_at)
        self._device.upload(self._words.address, np.array([self._stride], np.int64))

    def run(self) -> int:
        at = self._words.at
        areas = at(self._shared_at), at(self._state_at), at(self._scratch_at), self._code.constants.address, at(0)
        blocks = -(-self._packs // BLOCK_THREADS)
        self._device.launch(
            self._code.function, blocks, BLOCK_THREADS, (self._packs, self._layout.scratch_words, *areas)
        )
        return 0 if self._status is None else self._tally(self._status).bits

    def restart(self, replicas: int) -> None:
        self.replicas = replicas
        self._packs = -(-replicas // self._layout.lanes)
        assert self._packs <= self._stride
        self._device.clear(self._words.at(self._state_at), self._scratch_at - self._state_at)

    def share(self, variable: Variable, value: ArrayLike, span: slice = slice(None)) -> None:
        if slot := self._layout.slots.get(variable):
            address = self._words.at(self._shared_at + slot.start)
            elements = range(variable.size)[span]
            words = np.broadcast_to(words_of(variable, value), len(elements))
            if elements.step > 1 and len(elements) > 1:
                whole = self._device.download(address, (variable.size,), word_type(variable))
                whole[span] = words
                self._device.upload(address, whole)
            else:
                self._device.upload(address + WORD_BYTES * elements.start, words)

    def _first_word(self, variable: Variable, element: int = 0) -> int:
        slot = self._layout.slots[variable]
        return self._state_at + (slot.start + element * slot.lanes) * self._stride

    def read(self, variable: Variable) -> np.ndarray:
        slot = self._layout.slots.get(variable)
        if slot is None:
            by_element: np.ndarray = np.zeros((variable.size, self.replicas), word_type(variable))
        else:
            shape = variable.size, self._stride * slot.lanes
            by_element = self._device.download(self._words.at(self._first_word(variable)), shape, word_type(variable))
            if slot.lanes < self._layout.lanes:
                by_element = np.repeat(by_element, self._layout.lanes, axis=1)
        values = by_element[:, : self.replicas].T.reshape(self.replicas, *variable.shape)
        return values != 0 if variable.kind == "b" else values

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
                self._device.upload(self._words.at(self._first_word(variable, element)), array)

    def _padded(self, values: np.ndarray, padding: int | None = None) -> np.ndarray:
        """Lengthen the last axis, that of the replicas, to all that the memory has room for."""
        spare = self._stride * self._layout.lanes - self.replicas
        filler = np.broadcast_to(values[..., -1:] if padding is None else padding, (*values.shape[:-1], spare))
        return np.concatenate([values, filler], axis=-1, dtype=values.dtype) if spare else values

    def any(self, variable: Variable) -> bool:
        return self._tally(variable).bits != 0

    def total(self, variable: Variable) -> float:
        return self._tally(variable).total

    def _tally(self, variable: Variable) -> Tally:
        """Return the sum of a scalar over the replicas, and all bits that are set in any of them."""
        if self.replicas <= LARGEST_TALLY_ON_HOST or variable not in self._layout.slots:
            return Tally.of(self.read(variable))
        program = self._tally_program()
        if self._tally_memory is None:
            self._tally_memory = program.memory()  # type: ignore[assignment]
            assert self._tally_memory
            self._tally_memory._point_at(program.words, _Table(self._words, self._scratch_at, 1))
        replicas_per_word = self._layout.lanes // self._layout.slots[variable].lanes
        return program.run(self._tally_memory, self._first_word(variable), self.replicas, replicas_per_word)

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
            entry = np.array([table.words.address, table.rows], np.uint64)
            self._device.upload(self._words.at(1 + 2 * self._layout.tables.index(variable)), entry)

    def table_length(self, table: Variable) -> int:
        return self._tables[table].rows

    def read_rows(self, table: Variable, count: int) -> np.ndarray:
        words, rows, columns = self._tables[table]
        shape = min(count, rows), table.size, columns
        return self._device.download(words.address, shape, np.float64)[..., : self.replicas]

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
