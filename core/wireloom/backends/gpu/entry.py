"""A kernel for the GPU: one function, `kernel`, which each thread runs on its own pack of replicas."""

from collections.abc import Callable

from wireloom.backends.builder import Entry, Interleaving, Pointer, Value
from wireloom.backends.emitter import emit_program
from wireloom.backends.interface import Program
from wireloom.backends.llvm.text import LITERALS, LlvmBuilder, LlvmModule
from wireloom.backends.memory_layout import MemoryLayout
from wireloom.errors import DiagramError

WARP = 32
"""The threads that run in step. Each row of words starts at a multiple of this, so a load takes whole segments."""
BLOCK_THREADS = 128
"""The threads of one block. So many fit on a multiprocessor however many registers they use."""
PARAMETERS = ("packs", "scratch_words", "shared", "state", "scratch", "constants", "tables")
"""The kernel's parameters, of 64 bits each: two numbers, then addresses.

At "constants" lies the address of each of the layout's constants. At "tables" lies the number of packs that the memory
has room for, and then each table's address and number of rows.
"""
BLOCK_NUMBER = "@llvm.nvvm.read.ptx.sreg.ctaid.x"
THREAD_IN_BLOCK = "@llvm.nvvm.read.ptx.sreg.tid.x"


def emit(program: Program, lanes: int) -> tuple[str, MemoryLayout]:
    """Return the LLVM module of a program, and its layout."""
    module = LlvmModule(register_width=lanes)
    module.declarations |= dict.fromkeys(f"declare i32 {name}()" for name in (BLOCK_NUMBER, THREAD_IN_BLOCK))
    builder = _GpuBuilder(module)
    parameters = [f"i64 %{name}" for name in PARAMETERS[:2]] + [f"ptr noalias %{name}" for name in PARAMETERS[2:]]
    builder.parameters = ", ".join(parameters)
    builder.prologue.append(f"{LITERALS} = inttoptr i64 0 to ptr")
    layout = emit_program(builder, _ThreadEntry(builder), program.statements, lanes, program.exposed)
    builder.lines.append("ret void")
    body = builder.text(f"ptx_kernel void @kernel({builder.parameters}) nounwind")
    return "\n".join([body, module.text()]), layout


class _GpuBuilder(LlvmBuilder):
    """Leaves out two habits that help only a processor's vector units. LLVM splits each vector into scalars."""

    def read(self, pointer: Pointer, kind: str, width: int = 1, volatile: bool = False) -> Value:
        return super().read(pointer, kind, width)

    def reads_literals(self, width: int) -> bool:
        return False


class _ThreadEntry(Entry):
    """Gives each thread one pack. The packs' words are interleaved, so a warp's loads and stores coalesce."""

    shared = Pointer("%shared")
    state = Pointer("%state")
    scratch = Pointer("%warp_scratch")
    exchange = Pointer("null")
    # The host never reads the scratch, so each warp has its own, in which distances are known when compiling.
    scratch_interleaving = Interleaving(pack=Value("%in_warp", "i"), packs=Value(str(WARP), "i"))

    def __init__(self, builder: LlvmBuilder) -> None:
        self._builder = builder
        builder.prologue += [
            f"%block.32 = call i32 {BLOCK_NUMBER}()",
            f"%place.32 = call i32 {THREAD_IN_BLOCK}()",
            f"%first.32 = mul i32 %block.32, {BLOCK_THREADS}",
            "%thread.32 = add i32 %first.32, %place.32",
            "%thread = zext i32 %thread.32 to i64",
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
        with builder.when(builder.apply("less", Value("%thread", "i"), Value("%packs", "i"))):
            body(builder.literal(0), builder.literal(1))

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
