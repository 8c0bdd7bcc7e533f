"""Programs as kernels for a GPU. The GPU itself is not needed until a kernel is given memory."""

import threading

import numpy as np

from wireloom.backends.gpu.device import device
from wireloom.backends.gpu.entry import WARP, emit, tallied
from wireloom.backends.gpu.memory import GpuMemory, LoadedCode
from wireloom.backends.gpu.ptx import ptx_of
from wireloom.backends.interface import Backend, CompiledProgram, Kernel, Pacing, Program
from wireloom.host.garbage import without_collection
from wireloom.ir.program import Variable

LARGEST_CHUNK = 2**18
"""So many replicas fill the largest GPUs. The host works on some chunks while the GPU runs others."""
MEMORY_WORDS = 2**26
"""One memory takes about so many words at most, or 512 MiB, beside its window of rows."""
WINDOW_NUMBERS = 2**24
HOST_THREADS = 4
"""While the GPU runs one thread's chunk, the others draw parameters and copy results."""
CALL_SECONDS = 0.05
"""About how long one launch takes: far less than the limit on a GPU that also drives a screen."""
CALL_CYCLES = 1e8
"""Roughly how many cycles fit in that time."""
LATENCY = 8
"""Roughly how many cycles a thread waits for an operation. With fewer threads for each unit, the units stand idle."""
LANES = 4
"""Replicas that keep in step share a thread, which computes once what depends on time alone."""
LARGEST_STATE_IN_LANES = 12
"""With more numbers of state than this, several replicas would not fit into a thread's registers."""
MOST_WORK_IN_LANES = 2000
"""With more operations than this, a copy for each lane takes long to compile, and the lanes have little to share."""
FEWEST_REPLICAS_IN_LANES = 2**18
"""With fewer, sharing threads would leave a large GPU idle."""
SECTOR_WORDS = 4
"""The least that a GPU reads from its memory."""


class GpuBackend(Backend):
    """An NVIDIA GPU, by its number among those that the process can see."""

    most_threads = HOST_THREADS

    def __init__(self, ordinal: int) -> None:
        self.ordinal = ordinal

    def check(self) -> None:
        device(self.ordinal)

    def compile(self, program: Program) -> CompiledProgram:
        return _GpuKernels(self, program)


class _GpuKernels(CompiledProgram):
    def __init__(self, backend: GpuBackend, program: Program) -> None:
        self._backend = backend
        self._program = program
        self._by_lanes: dict[int, GpuKernel] = {}

    def kernel(self, replicas: int = 1) -> "GpuKernel":
        program = self._program
        suits_lanes = not (program.own_pace or program.goes_own_way) and program.state_size <= LARGEST_STATE_IN_LANES
        if suits_lanes and replicas >= FEWEST_REPLICAS_IN_LANES and self._with(LANES).work <= MOST_WORK_IN_LANES:
            return self._with(LANES)
        return self._with(1)

    def _with(self, lanes: int) -> "GpuKernel":
        if lanes not in self._by_lanes:
            with without_collection():
                self._by_lanes[lanes] = GpuKernel(self._backend, self._program, lanes)
        return self._by_lanes[lanes]


class GpuKernel(Kernel):
    """Code that runs a program for a pack of `lanes` replicas in each thread."""

    def __init__(self, backend: GpuBackend, program: Program, lanes: int) -> None:
        self.text, layout = emit(program, lanes)
        thread_words = layout.state_words + layout.scratch_words + lanes * program.table_size + 1
        threads = min(1 << max((MEMORY_WORDS // thread_words).bit_length() - 1, 0), LARGEST_CHUNK // lanes)
        self.chunk_multiple = self.largest_chunk = max(threads, WARP) * lanes
        self.window_numbers = WINDOW_NUMBERS
        self.replicas_in_a_row = SECTOR_WORDS
        self.work = layout.work
        self._backend = backend
        self._layout = layout
        self._tallied = tallied(program, layout)
        self._code: LoadedCode | None = None
        self._loading = threading.Lock()

    def memory(self, replicas: int = 1, threads: int | None = 1) -> GpuMemory:
        return GpuMemory(self._loaded(), self._layout, replicas, self._tallied)

    def _loaded(self) -> LoadedCode:
        gpu = device(self._backend.ordinal)
        with self._loading:
            if self._code is None or self._code.device is not gpu:
                arrays = self._layout.constants
                starts = np.cumsum([len(arrays), *(array.size for array in arrays)]).tolist()
                constants = gpu.allocate(starts.pop())
                gpu.upload(constants.address, np.array(list(map(constants.at, starts)), np.uint64))
                for start, array in zip(starts, arrays, strict=True):
                    gpu.upload(constants.at(start), array)
                self._code = LoadedCode(gpu, gpu.load(ptx_of(self.text)), constants)
            return self._code

    def pacing(self, replicas: int) -> Pacing:
        cycles = self.work * max(replicas / device(self._backend.ordinal).units, LATENCY * self._layout.lanes)
        return Pacing(CALL_SECONDS, 2 + int(CALL_CYCLES / cycles), 2**40)

    def uses(self, variable: Variable) -> bool:
        return variable in self._layout.used
