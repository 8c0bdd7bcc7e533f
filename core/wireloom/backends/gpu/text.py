"""How the LLVM text for a GPU differs from that for a processor. LLVM splits each vector into scalars there."""

from wireloom.backends.builder import Instruction, Pointer, Value
from wireloom.backends.llvm.text import LlvmBuilder

MOST_LITERALS = 1024
"""About so many fit into the cache of a GPU's constant memory. Further ones are written into the code."""


class GpuBuilder(LlvmBuilder):
    """Leaves out the habits that help only a processor's vector units."""

    def read(self, pointer: Pointer, kind: str, width: int = 1, volatile: bool = False) -> Value:
        return super().read(pointer, kind, width)

    def reads_literals(self, width: int) -> bool:
        return False

    def apply(self, instruction: Instruction, *args: Value) -> Value:
        is_arithmetic = instruction in ("add", "subtract", "multiply", "fma")
        return super().apply(instruction, *(map(self._from_constant_memory, args) if is_arithmetic else args))

    def _from_constant_memory(self, value: Value) -> Value:
        """Load a literal float that is too long for an instruction. Otherwise each half would take one of its own."""
        if value.kind != "f" or not value.text.startswith("0x") or value.text.endswith(8 * "0"):
            return value
        name, declarations = f"@literal.{value.text}", self._module.declarations
        # LLVM would put the value of a plain constant back into the code.
        declaration = f"{name} = internal addrspace(4) externally_initialized global double {value.text}"
        if declaration not in declarations and len(declarations) >= MOST_LITERALS:
            return value
        declarations[declaration] = None
        return Value(self.define(f"load double, ptr addrspace(4) {name}"), "f")
