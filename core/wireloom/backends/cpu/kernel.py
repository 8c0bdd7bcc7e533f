"""A program as machine code for this processor."""

import ctypes
import math
import mmap
from functools import cached_property

import numpy as np

from wireloom.backends.cpu.replica_memory import CpuMemory, address_of, aligned_words
from wireloom.backends.cpu.shortcut import RelayedRoutine
from wireloom.backends.cpu.team import Team
from wireloom.backends.interface import Kernel, Pacing, Program
from wireloom.backends.llvm import jit
from wireloom.backends.llvm.entry import emit
from wireloom.backends.routine import Routine, Shortcut
from wireloom.host.memory_limits import check_fits
from wireloom.ir.node import mapping_of
from wireloom.ir.program import Variable

CALL_SECONDS = 0.05
"""About how long one call takes, which is how long Ctrl-C waits."""
FIRST_CALL_WORK = 2e8
"""Roughly how many operations fit in that time."""
STREAMING_SECONDS = 0.002
STREAMING_BYTES = 2**22
"""The time of a call, and the most bytes of rows, when a constant is a mapped file that each step may read further.
Its pages take time to map, so a short call holds few."""
STREAMING_FIRST_BUDGET = 512
CHUNK_WORDS = 2**21
"""The most state that one memory holds, so that it stays in the last level of the cache."""
LARGEST_CHUNK = 16384
"""Where Python serves each batch, it holds the GIL, so a batch is large. Its results should still fit in the cache."""
BATCH_PACKS = 32
"""A batch is small, so that it stays in the cache of one core. So many packs share what depends on time alone."""
REFILLED_BATCH_PACKS = 256
"""Replicas that set their own pace need more, or the slowest few would leave most lanes empty for long."""
WINDOW_NUMBERS = 2**19
"""The recorded numbers that one memory holds. They are read while they are still in the cache."""
LARGEST_ALIGNED_COPY = 2**20
"""A constant with more elements is not worth a copy that starts on a cache line."""


def _aligned(array: np.ndarray) -> np.ndarray:
    if array.size > LARGEST_ALIGNED_COPY:
        return array
    copy = aligned_words(array.size)[0].view(array.dtype)
    copy[:] = array
    return copy


class CpuKernel(Kernel):
    """Machine code that runs a program for packs of `lanes` replicas."""

    def __init__(self, program: Program, lanes: int, meets: bool = False) -> None:
        self.text, layout = emit(program, lanes, jit.register_width(), meets)
        check_fits(layout.state_words + layout.scratch_words, "The states and signals", "Make the arrays smaller.")
        self.layout = layout
        pack_words = layout.state_words + lanes * program.table_size + 1
        self.chunk_multiple = self.replicas_in_a_row = lanes
        self.window_numbers = WINDOW_NUMBERS
        self.largest_chunk = min(max(CHUNK_WORDS // pack_words * lanes, 1), LARGEST_CHUNK)
        self._constants = [_aligned(array.ravel()) for array in layout.constants]
        self._constant_addresses = np.array(list(map(address_of, self._constants)), np.int64)
        self._constants_at = address_of(self._constant_addresses)
        mapped = [(array, file) for array in layout.constants if (file := mapping_of(array)) is not None]
        self._mapped_files = [file for _, file in mapped]
        self._mapped_row_bytes = sum(array[0].nbytes for array, _ in mapped)
        batch = (REFILLED_BATCH_PACKS if layout.home else BATCH_PACKS) * lanes
        # Batches share a budget, so its pacing must be steady.
        self.best_batch = None if mapped or lanes == 1 else min(batch, self.largest_chunk)

    @cached_property
    def _code(self) -> jit.MachineCode:
        """Made for the first run. A model that serves only a study, or only other processes, never waits for LLVM."""
        return jit.machine_code(self.text)

    def memory(self, replicas: int = 1, threads: int | None = 1) -> CpuMemory:
        can_unload = self._mapped_row_bytes and hasattr(mmap, "MADV_DONTNEED")
        call = self._call_and_unload if can_unload else self._code.call
        addresses = self._code.address, self._constants_at
        if (most_threads := self.layout.most_threads) == 1:
            return CpuMemory(self.layout, replicas, call, *addresses, keep_alive=self)
        team = Team(self._code, call, min(most_threads, threads or most_threads))
        return CpuMemory(self.layout, replicas, team.call, *addresses, keep_alive=self, team_at=team.address)

    def _call_and_unload(self, header: ctypes.c_void_p) -> int:
        """Give back the pages of mapped files after each call, so that a file larger than memory streams through."""
        status = self._code.call(header)
        for file in self._mapped_files:
            file.madvise(mmap.MADV_DONTNEED)
        return status

    def shortcut(self, routine: Routine) -> Shortcut | None:
        # Only Python gives back the pages of mapped files.
        return None if self._mapped_files else RelayedRoutine(routine, CALL_SECONDS)

    def pacing(self, replicas: int) -> Pacing:
        lanes = self.layout.lanes
        packs = -(-replicas // lanes)
        first_budget = 2 + int(FIRST_CALL_WORK / (self.layout.work * packs * math.sqrt(lanes)))
        if not self._mapped_row_bytes:
            return Pacing(CALL_SECONDS, first_budget, 2**40, is_steady=lanes > 1)
        largest_budget = max(STREAMING_BYTES // self._mapped_row_bytes, STREAMING_FIRST_BUDGET)
        return Pacing(STREAMING_SECONDS, min(first_budget, STREAMING_FIRST_BUDGET), largest_budget)

    def is_one_stream(self, table: Variable) -> bool:
        return self.layout.is_one_stream(table)

    def uses(self, variable: Variable) -> bool:
        return variable in self.layout.used
