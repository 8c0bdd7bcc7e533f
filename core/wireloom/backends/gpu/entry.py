"""A kernel for the GPU: one function, `kernel`, which each thread runs on its own pack of replicas."""

from collections.abc import Callable
from functools import partial

from wireloom.backends.builder import ORIGIN, Area, Buffer, Entry, Instruction, Interleaving, Pointer, Value
from wireloom.backends.emitter import emit_program
from wireloom.backends.gpu.lane_by_lane import rare_branches_lane_by_lane
from wireloom.backends.gpu.text import GpuBuilder
from wireloom.backends.interface import Program
from wireloom.backends.llvm.instructions import typed
from wireloom.backends.llvm.text import LITERALS, LlvmBuilder, LlvmModule
from wireloom.backends.memory_layout import MemoryLayout
from wireloom.errors import DiagramError
from wireloom.ir.program import Variable

WARP = 32
"""The threads that run in step. Each row of words starts at a multiple of this, so a load takes whole segments."""
BLOCK_THREADS = 128
"""The threads of one block. So many fit on a multiprocessor however many registers they use."""
PARAMETERS = ("replicas", "scratch_words", "shared", "state", "scratch", "constants", "tables", "tallies")
"""The kernel's parameters, of 64 bits each: two numbers, then addresses.

At "constants" lies the address of each of the layout's constants. At "tables" lies the number of packs that the memory
has room for, and then each table's address and number of rows. At "tallies" lie `BLOCK_THREADS` words for
each of the `tallied` variables, which start as zeros.
"""
BLOCK_NUMBER = "@llvm.nvvm.read.ptx.sreg.ctaid.x"
THREAD_IN_BLOCK = "@llvm.nvvm.read.ptx.sreg.tid.x"
_TALLYING: dict[str, tuple[Instruction, str]] = {"f": ("add", "fadd"), "i": ("or", "or")}
"""How a tally of each kind takes in a value: the instruction, and LLVM's atomic operation."""


def emit(program: Program, lanes: int) -> tuple[str, MemoryLayout]:
    """Return the LLVM module of a program, and its layout."""
    module = LlvmModule(register_width=lanes)
    module.declarations |= dict.fromkeys(f"declare i32 {name}()" for name in (BLOCK_NUMBER, THREAD_IN_BLOCK))
    builder = GpuBuilder(module)
    parameters = [f"i64 %{name}" for name in PARAMETERS[:2]] + [f"ptr noalias %{name}" for name in PARAMETERS[2:]]
    builder.parameters = ", ".join(parameters)
    builder.prologue.append(f"{LITERALS} = inttoptr i64 0 to ptr")
    entry = _ThreadEntry(builder, lanes)
    adapted = partial(rare_branches_lane_by_lane, lanes=lanes) if lanes > 1 else None
    layout = emit_program(builder, entry, program.statements, lanes, program.exposed, adapted=adapted)
    for number, variable in enumerate(tallied(program, layout)):
        entry.tally(number, variable, layout)
    builder.lines.append("ret void")
    body = builder.text(f"ptx_kernel void @kernel({builder.parameters}) nounwind")
    return "\n".join([body, module.text()]), layout


def tallied(program: Program, layout: MemoryLayout) -> list[Variable]:
    """Return the variables that each call sums over the replicas. Of the status, it gathers the bits that are set."""
    assert all(count.kind == "f" for count in program.counts)
    return [variable for variable in (program.status, *program.counts) if variable and variable in layout.used]


class _ThreadEntry(Entry):
    """Gives each thread one pack. The packs' words are interleaved, so a warp's loads and stores coalesce."""

    shared = Pointer("%shared")
    state = Pointer("%state")
    scratch = Pointer("%warp_scratch")
    exchange = Pointer("null")
    # The host never reads the scratch, so each warp has its own, in which distances are known when compiling.
    scratch_interleaving = Interleaving(pack=Value("%in_warp", "i"), packs=Value(str(WARP), "i"))

    def __init__(self, builder: LlvmBuilder, lanes: int) -> None:
        self._builder = builder
        self._lanes = lanes
        self.saves_registers = lanes > 1
        builder.prologue += [
            f"%block.32 = call i32 {BLOCK_NUMBER}()",
            f"%place.32 = call i32 {THREAD_IN_BLOCK}()",
            f"%first.32 = mul i32 %block.32, {BLOCK_THREADS}",
            "%thread.32 = add i32 %first.32, %place.32",
            "%thread = zext i32 %thread.32 to i64",
            "%in_block = zext i32 %place.32 to i64",
            f"%first_replica = mul i64 %thread, {lanes}",
            f"%in_warp = urem i64 %thread, {WARP}",
            "%warp_start = sub i64 %thread, %in_warp",
            "%scratch_start = mul i64 %warp_start, %scratch_words",
            "%warp_scratch = getelementptr double, ptr %scratch, i64 %scratch_start",
        ]

    def interleaving(self) -> Interleaving:
        stride = self._builder.define("load volatile i64, ptr %tables")
        return Interleaving(pack=Value("%thread", "i"), packs=Value(stride, "i"))

    def for_each_group(self, size: int, body: Callable[[Value, Value], None]) -> None:
        builder = self._builder
        with builder.when(self._has_replica(0)):
            body(builder.literal(0), builder.literal(1))

    def _has_replica(self, lane: int) -> Value:
        replica = self._builder.apply_to("add", Value("%first_replica", "i"), lane)
        return self._builder.apply("less", replica, Value("%replicas", "i"))

    def tally(self, number: int, variable: Variable, layout: MemoryLayout) -> None:
        """Add the replicas' values to this thread's word of a tally. Sums of whole numbers are exact in any order."""
        builder, slot = self._builder, layout.slots[variable]
        zero = builder.literal(0, variable.kind)
        combine, opcode = _TALLYING[variable.kind]
        with builder.when(self._has_replica(0)):
            state = Area(self.state, self.interleaving())
            values = builder.load(Buffer(state, variable.kind, slot.lanes, slot.start), ORIGIN)
            total = builder.extract(values, 0)
            for lane in range(1, self._lanes):
                value = builder.select(self._has_replica(lane), builder.extract(values, lane), zero)
                total = builder.apply(combine, total, value)
            with builder.when(builder.apply("not_equal", total, zero)):
                tally = builder.offset(Pointer("%tallies"), number * BLOCK_THREADS)
                word = builder.offset(tally, Value("%in_block", "i"))
                builder.define(f"atomicrmw {opcode} ptr {word}, {typed(total)} monotonic")

    def constant(self, number: int) -> Pointer:
        return self._listed_address("%constants", number)

    def table(self, number: int) -> Pointer:
        return self._listed_address("%tables", 2 * number + 1)

    def table_rows(self, number: int) -> Value:
        return self._builder.read(self._builder.offset(Pointer("%tables"), 2 * number + 2), "i")

    def _listed_address(self, addresses: str, place: int) -> Pointer:
        """Load an address at the start of the function, and tell LLVM that it is one of global memory."""
        name = self._builder.new_name("%listed")
        self._builder.prologue += [
            f"{name}.at = getelementptr i64, ptr {addresses}, i64 {place}",
            f"{name}.global = load ptr addrspace(1), ptr {name}.at",
            f"{name} = addrspacecast ptr addrspace(1) {name}.global to ptr",
        ]
        return Pointer(name)

    def call_back(self, number: int) -> None:
        raise DiagramError("A method of this diagram runs as Python, which a GPU cannot call. Set 'device' to \"cpu\".")
