"""The variables of some replicas as NumPy arrays, laid out as the machine code expects them."""

import ctypes
from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from wireloom.backends.interface import ONE_PACK, Memory, TableStrides
from wireloom.backends.llvm.entry import HEADER
from wireloom.backends.memory_layout import LINE, WORD_BYTES, MemoryLayout, whole_lines, words_of
from wireloom.ir.program import Variable

_CALLBACK = ctypes.CFUNCTYPE(None, ctypes.c_int64)


def address_of(array: np.ndarray) -> int:
    """Return the address of an array's first element."""
    return int(array.__array_interface__["data"][0])


def aligned_words(words: int, cleared: bool = True) -> tuple[np.ndarray, int]:
    """Return words that start on a cache line, and their address."""
    spare = np.zeros(words + LINE) if cleared else np.empty(words + LINE)
    address = ctypes.addressof(ctypes.c_char.from_buffer(spare.data))  # Quicker, but needs a writeable array.
    skip = -address // WORD_BYTES % LINE
    return spare[skip : skip + words], address + WORD_BYTES * skip


class _Table(NamedTuple):
    words: np.ndarray
    address: int
    rows: int


class CpuMemory(Memory):
    """One block of words: the shared variables, each pack's state, scratch, the exchange buffer and the header.

    A name that ends in "_at" is an address. `call` runs the machine code at `kernel_at`. `keep_alive` owns that,
    and the constants whose addresses lie at `constants_at`.
    If threads can share the work of a pack, their desks lie at `team_at`.
    """

    def __init__(
        self,
        layout: MemoryLayout,
        replicas: int,
        call: Callable[[ctypes.c_void_p], int],
        kernel_at: int,
        constants_at: int,
        keep_alive: object,
        team_at: int = 0,
    ) -> None:
        self.layout = layout
        self._lanes = layout.lanes
        packs = self._room = -(-replicas // layout.lanes)
        self._call = call
        self.kernel_at = kernel_at
        self._keep_alive = keep_alive
        self._tables: dict[Variable, _Table] = {}

        state_start = whole_lines(layout.shared_words)
        scratch_start = state_start + packs * layout.state_words
        exchange_start = scratch_start + layout.scratch_words
        header_start = exchange_start + layout.exchange_words
        words, address = aligned_words(header_start + len(HEADER) + 2 * len(layout.tables))
        self._state_start = state_start
        self._all_packs = words[state_start:scratch_start].reshape(packs, layout.state_words)
        self.shared_at = address
        self.state_at = address + WORD_BYTES * state_start
        self._floats = words
        self._integers = words.view(np.int64)
        self.exchange = words[exchange_start:header_start]
        self._header = self._integers[header_start:]
        self._header[: len(HEADER)] = (
            packs,
            address,
            self.state_at,
            address + WORD_BYTES * scratch_start,
            constants_at,
            address + WORD_BYTES * exchange_start,
            0,  # `call_back` sets this.
            team_at,
            packs,
        )
        self.header_at = address + WORD_BYTES * header_start
        self._header_address = ctypes.c_void_p(self.header_at)
        self._homes = np.arange(packs * self._lanes).reshape(packs, 1, self._lanes) if layout.home else None
        self._views: dict[Variable, np.ndarray] = {}
        """The variables of all the packs that there is room for."""
        self._begin(replicas)

    def _begin(self, replicas: int) -> None:
        """Use the first packs, whose words are zeros, for some replicas."""
        self.replicas = replicas
        self.packs = self._header[0] = -(-replicas // self._lanes)
        self._is_single = self.packs * self._lanes == 1
        if self.layout.home and self._homes is not None:
            self._view(self.layout.home)[:] = self._homes[: self.packs]

    def restart(self, replicas: int) -> None:
        packs = -(-replicas // self._lanes)
        assert packs <= self._room
        ctypes.memset(self.state_at, 0, WORD_BYTES * packs * self.layout.state_words)
        self._begin(replicas)

    def run(self) -> int:
        return self._call(self._header_address)

    def call_back(self, function: Callable[[int], None]) -> None:
        self._callback = _CALLBACK(function)
        self._header[HEADER.index("callback")] = ctypes.cast(self._callback, ctypes.c_void_p).value or 0

    def share(self, variable: Variable, value: ArrayLike, span: slice = slice(None)) -> None:
        slot = self.layout.slots.get(variable)
        if slot is None:
            return
        words = self._floats if variable.kind == "f" else self._integers
        if variable.shape:
            words[slot.start : slot.start + variable.size][span] = value
        else:
            words[slot.start] = -bool(value) if variable.kind == "b" else value

    def _view(self, variable: Variable) -> np.ndarray:
        """Return a variable as (pack, element, lane), with one lane if all agree. An unused one gets loose zeros."""
        if variable not in self._views:
            words = self._all_packs if variable.kind == "f" else self._all_packs.view(np.int64)
            slot = self.layout.slots.get(variable)
            if slot is None:
                return np.zeros((self.packs, variable.size, self._lanes), words.dtype)
            own = words[:, slot.start : slot.start + variable.size * slot.lanes]
            self._views[variable] = own.reshape(len(words), variable.size, slot.lanes)
        return self._views[variable][: self.packs]

    def elements(self, variable: Variable) -> np.ndarray:
        assert self._is_single and variable.kind != "b"
        start = self.layout.slots[variable].start + (0 if variable.storage == "shared" else self._state_start)
        return (self._floats if variable.kind == "f" else self._integers)[start : start + variable.size]

    def read(self, variable: Variable) -> np.ndarray:
        view = self._view(variable)
        # Replicas stay neighbours in memory, which makes this copy and every later one a plain block move.
        by_element = np.empty((variable.size, self.packs, self._lanes), view.dtype)
        by_element[...] = view.transpose(1, 0, 2)
        by_replica = by_element.reshape(variable.size, self.packs * self._lanes)[:, : self.replicas].T
        values = by_replica.reshape(self.replicas, *variable.shape)
        return values != 0 if variable.kind == "b" else values

    def write(
        self, variable: Variable, values: ArrayLike, span: slice = slice(None), padding: int | None = None
    ) -> None:
        by_element = words_of(variable, values).reshape(self.replicas, -1).T
        view = self._view(variable)
        view[:, span] = self._in_packs(by_element, padding)[..., : view.shape[2]]

    def _in_packs(self, values: np.ndarray, padding: int | None = None) -> np.ndarray:
        """Return an array whose last axis is the replica as (pack, ..., lane)."""
        if spare := self.packs * self._lanes - self.replicas:
            filler = values[..., -1:] if padding is None else padding
            values = np.concatenate([values, np.broadcast_to(filler, (*values.shape[:-1], spare))], axis=-1)
        last = values.ndim - 1
        return values.reshape(*values.shape[:-1], self.packs, self._lanes).transpose(last, *range(last), last + 1)

    def any(self, variable: Variable) -> bool:
        return bool(self._view(variable).any())  # Unlike count_nonzero, this releases the GIL.

    def total(self, variable: Variable) -> float:
        return float(self.elements(variable)[0] if self._is_single else self.read(variable).sum())

    def new_table(self, table: Variable, rows: int, cleared: bool = True) -> None:
        replicas = 1 if table.storage == "common" else self._room * self._lanes
        self._point_at(table, _Table(*aligned_words(rows * table.size * replicas, cleared), rows))

    def inherit_table(self, table: Variable, donor: Self) -> None:
        # New pages take longer to map than to fill.
        inherited = donor._tables.pop(table)
        assert inherited.words.size >= inherited.rows * table.size * self._room * self._lanes
        self._point_at(table, inherited)

    def borrow_table(self, common: Variable, owner: Self, table: Variable) -> TableStrides:
        words, address, _ = owner._tables[table]
        self._point_at(common, _Table(words, address, words.size // common.size))
        if owner.layout.is_one_stream(table):
            return TableStrides(ONE_PACK, 0, owner._room * owner._lanes, 0)
        size, lanes = table.size * owner._lanes, owner._lanes
        rows_first = owner.layout.rows_first
        packs_and_rows = (size, owner._room * size) if rows_first else (owner.table_length(table) * size, size)
        return TableStrides(lanes.bit_length() - 1, *packs_and_rows, lanes)

    def _point_at(self, variable: Variable, table: _Table) -> None:
        self._tables[variable] = table
        if variable in self.layout.tables:
            at = len(HEADER) + 2 * self.layout.tables.index(variable)
            self._header[at : at + 2] = table.address, table.rows

    def table_length(self, table: Variable) -> int:
        return self._tables[table].rows

    def table_view(self, table: Variable) -> np.ndarray:
        """Return a table as (pack, row, element, lane)."""
        words, _, rows = self._tables[table]
        packs, lanes = (1, 1) if table.storage == "common" else (self._room, self._lanes)
        used = words[: packs * rows * table.size * lanes]
        if self.layout.rows_first:
            return used.reshape(rows, packs, table.size, lanes).swapaxes(0, 1)[: self.packs]
        return used.reshape(packs, rows, table.size, lanes)[: self.packs]

    def read_rows(self, table: Variable, count: int) -> np.ndarray:
        rows = self.table_view(table)[:, :count].transpose(1, 2, 0, 3).copy()
        return rows.reshape(len(rows), table.size, rows.shape[2] * rows.shape[3])[..., : self.replicas]

    def write_rows(self, table: Variable, rows: np.ndarray) -> None:
        self.table_view(table)[:, : len(rows)] = rows if table.storage == "common" else self._in_packs(rows)
