"""A kernel for this processor: a function that takes the address of a header, runs all packs and returns a status."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial, reduce

from wireloom.backends.builder import Entry, Pointer, Value
from wireloom.backends.emitter import emit_program
from wireloom.backends.interface import InStep, Program
from wireloom.backends.llvm.instructions import typed
from wireloom.backends.llvm.refilling import Refilling, TurnCalls
from wireloom.backends.llvm.teamwork import TEAM
from wireloom.backends.llvm.text import LITERALS, OUT_OF_LINE, LlvmBuilder, LlvmModule
from wireloom.backends.memory_layout import MemoryLayout
from wireloom.ir.program import Variable

_PARAMETERS = ("packs", "shared", "state", "scratch", "constants", "exchange", "callback")
HEADER = (*_PARAMETERS, "team", "room")
"""The first words of the header. "packs" and "room" are the numbers of packs in use and in all, the rest addresses.

Each table's address and number of rows follow. At "constants" lies a list of the addresses of the layout's constants.
"""

_UNALIASED = ("shared", "state", "scratch", "constants")
"""What nothing else touches during a call. Python does read and write the exchange buffer."""


def emit(program: Program, lanes: int, register_width: int, meets: bool = False) -> tuple[str, MemoryLayout]:
    """Return the LLVM module of a program, and its layout. If it `meets`, its replicas keep in step where they can."""
    module = LlvmModule(register_width)
    pace = program.own_pace if lanes > 1 else None
    in_step = pace.in_step() if pace and pace.in_step and meets else None
    bodies = {"packs": program.statements} | ({"packs_in_step": in_step.statements} if in_step else {})
    exposed = [*program.exposed, *([*in_step.leader, *in_step.leader.values()] if in_step else [])]
    entries = {name: _HeaderEntry(LlvmBuilder(module)) for name in bodies}
    layout = None
    for name, entry in entries.items():
        layout = emit_program(entry.builder, entry, bodies[name], lanes, exposed, pace is not None, beside=layout)
    assert layout
    functions = [entry.function(name, literals=len(layout.constants)) for name, entry in entries.items()]
    layout = replace(layout, constants=[*layout.constants, module.literal_table()], most_threads=module.most_parts)
    kernel = _kernel_function(LlvmBuilder(module), program, layout, in_step)
    return "\n".join([kernel, *functions, module.text()]), layout


def _kernel_function(builder: LlvmBuilder, program: Program, layout: MemoryLayout, in_step: InStep | None) -> str:
    """Return the function that hands the header's words to a body as parameters, which can be marked `noalias`."""
    types = {name: "i64" if name == "packs" else "ptr" for name in _PARAMETERS}
    for place, name in enumerate(_PARAMETERS):
        builder.prologue.append(f"%{name}.at = getelementptr i64, ptr %header, i64 {place}")
        builder.prologue.append(f"%{name} = load {types[name]}, ptr %{name}.at")

    def call(function: str, state: Pointer, packs: Value) -> None:
        given = {"state": state, "packs": packs.text}
        arguments = ", ".join(f"{types[name]} {given.get(name, f'%{name}')}" for name in _PARAMETERS)
        builder.lines.append(f"call void @{function}(ptr %header, {arguments})")

    all_packs = _HeaderEntry.packs
    if layout.home:
        assert program.own_pace and program.status
        turns = TurnCalls(alone=partial(call, "packs"), in_step=partial(call, "packs_in_step"))
        refilling = Refilling(
            builder, layout, program.own_pace, program.status, turns, _HeaderEntry.shared, _HeaderEntry.state
        )
        refilling.write(all_packs, in_step)
    else:
        call("packs", _HeaderEntry.state, all_packs)
    flags = _all_flags(builder, layout, program.status, all_packs) if program.status else builder.literal(0)
    builder.lines.append(f"ret {typed(flags)}")
    return builder.text("i64 @kernel(ptr %header)")


def _all_flags(builder: LlvmBuilder, layout: MemoryLayout, status: Variable, packs: Value) -> Value:
    """Return the flags that are set in the status of any replica."""
    start, lanes = layout.slots[status]
    flags = builder.local("i", lanes)

    def add_pack(number: Value) -> None:
        pack = builder.offset(
            _HeaderEntry.state, builder.apply("multiply", number, builder.literal(layout.state_words))
        )
        builder.set(
            flags, builder.apply("or", builder.get(flags), builder.read(builder.offset(pack, start), "i", lanes))
        )

    builder.set(flags, builder.literal(0))
    builder.count_up(packs, add_pack)
    by_lane = builder.get(flags)
    return reduce(partial(builder.apply, "or"), [builder.extract(by_lane, lane) for lane in range(lanes)])


class _HeaderEntry(Entry):
    """Finds everything through the header, and runs the groups of packs one after another."""

    shared = Pointer("%shared")
    state = Pointer("%state")
    scratch = Pointer("%scratch")
    exchange = Pointer("%exchange")
    packs = Value("%packs", "i")
    room = Value("%room", "i")

    def __init__(self, builder: LlvmBuilder) -> None:
        self.builder = builder
        pointers = ", ".join(f"ptr {'noalias ' if name in _UNALIASED else ''}%{name}" for name in _PARAMETERS[1:])
        builder.parameters = f"ptr %header, i64 %packs, {pointers}"

    def function(self, name: str, literals: int) -> str:
        """Return the finished function. `literals` is the number of the constant that holds the module's literals."""
        self.builder.lines.append("ret void")
        self._load_constant(LITERALS, literals)
        self._load_word(TEAM, HEADER.index("team"), "ptr")
        self._load_word(self.room.text, HEADER.index("room"), "i64")
        return self.builder.text(f"internal void @{name}({self.builder.parameters}) {OUT_OF_LINE}")

    def for_each_group(self, size: int, body: Callable[[Value, Value], None]) -> None:
        builder, packs = self.builder, self.packs

        def group(number: Value) -> None:
            first = builder.apply("multiply", number, builder.literal(size))
            packs_left = builder.apply("subtract", packs, first)
            body(first, builder.apply("minimum", packs_left, builder.literal(size)))

        rounded_up = builder.apply("add", packs, builder.literal(size - 1))
        builder.count_up(Value(builder.define(f"udiv {typed(rounded_up)}, {size}"), "i"), group)

    def constant(self, number: int) -> Pointer:
        pointer = Pointer(self.builder.new_name("%c"))
        self._load_constant(pointer, number)
        return pointer

    def _load_constant(self, pointer: Pointer, number: int) -> None:
        """Load the address of a constant at the start of the function, under the name given."""
        self.builder.prologue.append(f"{pointer}.at = getelementptr ptr, ptr %constants, i64 {number}")
        self.builder.prologue.append(f"{pointer} = load ptr, ptr {pointer}.at")

    def table(self, number: int) -> Pointer:
        return Pointer(self._table_word(2 * number, "ptr"))

    def table_rows(self, number: int) -> Value:
        return Value(self._table_word(2 * number + 1, "i64"), "i")

    def _table_word(self, place: int, of_type: str) -> str:
        return self._load_word(f"%table{place}", len(HEADER) + place, of_type)

    def _load_word(self, name: str, place: int, of_type: str) -> str:
        """Load a word of the header at the start of the function. Inside a loop, any store might seem to change it."""
        lines = [f"{name}.at = getelementptr i64, ptr %header, i64 {place}", f"{name} = load {of_type}, ptr {name}.at"]
        if lines[0] not in self.builder.prologue:
            self.builder.prologue += lines
        return name

    def call_back(self, number: int) -> None:
        self.builder.lines.append(f"call void %callback(i64 {number})")
