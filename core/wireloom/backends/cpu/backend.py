"""Chooses how many replicas the processor computes at once, one in each lane of its vectors."""

from wireloom.backends.cpu.kernel import CpuKernel
from wireloom.backends.interface import Backend, CompiledProgram, Program
from wireloom.backends.llvm import jit
from wireloom.host.garbage import without_collection

LARGEST_STATE_IN_LANES = 4096
"""With more numbers of state than this, a replica's own arrays fill the vectors, and lanes would crowd the cache."""
LARGEST_STATE_IN_REGISTERS = {4: 48, 2: 2048}
"""Several registers of replicas side by side hide the latency of each operation, while the state leaves room."""
FEWEST_REPLICAS_IN_STEP = 512
"""Fewer replicas with events would not repay the compiling of their turns in step."""


def lanes_for(program: Program, replicas: int) -> int:
    """Return how many replicas to compute at once."""
    if replicas == 1 or program.goes_own_way or program.state_size > LARGEST_STATE_IN_LANES:
        return 1
    width = jit.register_width()
    registers = max((n for n, size in LARGEST_STATE_IN_REGISTERS.items() if program.state_size <= size), default=1)
    if program.has_adaptive_steps:  # Each lane waits for the slowest, and the solver has many stages to hold.
        registers = min(registers, 2)
    while registers > 1 and registers * width * 2 > replicas:
        registers //= 2
    return registers * width


class CpuBackend(Backend):
    """This machine's processor, through LLVM."""

    def compile(self, program: Program) -> CompiledProgram:
        return _CpuKernels(program)


class _CpuKernels(CompiledProgram):
    def __init__(self, program: Program) -> None:
        self._program = program
        self._kernels: dict[tuple[int, bool], CpuKernel] = {}

    def kernel(self, replicas: int = 1) -> CpuKernel:
        lanes = lanes_for(self._program, replicas)
        pace = self._program.own_pace
        meets = bool(pace and pace.in_step) and replicas >= FEWEST_REPLICAS_IN_STEP
        if (lanes, meets) not in self._kernels:
            with without_collection():
                self._kernels[lanes, meets] = CpuKernel(self._program, lanes, meets)
        return self._kernels[lanes, meets]
