"""The `Builder` that writes LLVM's textual form."""

from __future__ import annotations

import itertools
import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from wireloom.backends.builder import Builder, FunctionBody, Instruction, Local, Pointer, Value
from wireloom.backends.llvm import teamwork
from wireloom.backends.llvm.instructions import BINARY, BIT, BITWISE, COMPARISONS, CONVERSIONS, EXTREMES, type_of, typed

INLINED_CALLS = 16
"""A function that is called from more places than this is not inlined, which keeps compiling quick.

A call in a rare branch is never inlined, and does not count.
"""
LONG_RARE_PATH = 120
"""A rare scalar function with more lines than this is not optimised, which would take longer than it ever saves."""
LITERALS = Pointer("%literals")
"""In every function, the address of the module's table of literals."""
# Without a frame pointer LLVM cannot align the stack, and spilled vectors straddle cache lines.
OUT_OF_LINE = 'nounwind noinline "frame-pointer"="all"'
_METADATA = ['!0 = !{!"branch_weights", i32 1, i32 10000}', "!1 = !{}"]
_ZERO = Value("0", "i")


@dataclass
class _CalledFunction:
    signature: str
    builder: LlvmBuilder
    result_kind: str
    rare: bool
    width: int
    calls: int = 0


class LlvmModule:
    """What the functions of one module have in common: declarations, literals, and the functions that they call."""

    def __init__(self, register_width: int) -> None:
        self.register_width = register_width
        self.declarations: dict[str, None] = {}
        self.literal_rows: dict[str, int] = {}
        self.functions: dict[str, _CalledFunction] = {}
        self.subroutine_numbers = itertools.count()
        self.tasks: list[str] = []
        """The functions that do one part of a loop, on any thread."""
        self.most_parts = 1

    def literal_table(self) -> np.ndarray:
        """Return the floats that the code reads at `LITERALS`, each repeated to fill a register."""
        return np.repeat(np.array([int(text, 16) for text in self.literal_rows], np.uint64), self.register_width)

    def text(self) -> str:
        """Return the declarations and the called functions."""
        parts = [*self.declarations, *_METADATA, *self.tasks, *([teamwork.TEXT] if self.tasks else [])]
        for function in self.functions.values():
            inlining = "noinline" if function.rare or function.calls > INLINED_CALLS else "alwaysinline"
            if function.rare and function.width == 1 and len(function.builder.lines) > LONG_RARE_PATH:
                inlining += " optnone"
            parts.append(function.builder.text(f"{function.signature} nounwind {inlining}"))
        return "\n".join(parts)


class LlvmBuilder(Builder):
    """Writes one function of a module. Variables are stack slots, which LLVM turns into registers."""

    def __init__(self, module: LlvmModule) -> None:
        self.register_width = module.register_width
        self.prologue: list[str] = []
        """The lines of the function's first block, whose values are valid everywhere."""
        self.parameters = ""
        """The function's parameters, if it has subroutines. Those get the same, and the same prologue."""
        self.lines: list[str] = []
        self._slots: list[str] = []
        self._subroutines: dict[int, tuple[str, list[str], list[str]]] = {}
        """The name, the stack slots and the lines of each."""
        self._module = module
        self._names_made = 0
        self._rarity = 0
        """How many rare branches lie around the present code."""
        self._late_literals: dict[str, Callable[[], int]] = {}
        self._before_loop: tuple[int, list[str]] | None = None
        """While widenings are hoisted, the number of the last name made before the loop, and the lines before it."""
        self._bits: dict[Value, Value] = {}
        """The bit that each scalar truth value was made from."""
        self._extracted_from: dict[Value, tuple[Value, int]] = {}

    def text(self, signature: str) -> str:
        """Return the finished function, and its subroutines."""
        late = [f"{name} = add i64 0, {number()}" for name, number in self._late_literals.items()]
        functions = {signature: (self._slots + late, self.lines)}
        for name, slots, lines in self._subroutines.values():
            functions[f"internal void {name}({self.parameters}) {OUT_OF_LINE}"] = slots, lines
        return "\n".join(
            "\n".join([f"define {head} {{", *self.prologue, *slots, "br label %start", "start:", *lines, "}"])
            for head, (slots, lines) in functions.items()
        )

    def new_name(self, prefix: str) -> str:
        """Return a name that this function has not used yet."""
        self._names_made += 1
        return f"{prefix}{self._names_made}"

    def define(self, instruction: str) -> str:
        """Add an LLVM instruction, and return the name of its result."""
        self._names_made += 1
        name = f"%v{self._names_made}"
        self.lines.append(f"{name} = {instruction}")
        return name

    def literal(self, number: float, kind: str = "i") -> Value:
        if kind == "f":
            return Value("0x" + struct.pack(">d", number).hex(), kind)
        return Value(str(-int(number) if kind == "b" else int(number)), kind)

    def late_literal(self, number: Callable[[], int]) -> Value:
        name = self.new_name("%late")
        self._late_literals[name] = number
        return Value(name, "i")

    def apply(self, instruction: Instruction, *args: Value) -> Value:
        first = args[0]
        kind = "f" if first.kind == "f" else "i"
        if instruction in BINARY:
            return self._binary(BINARY[instruction][kind], first, args[1], first.kind)
        if instruction in COMPARISONS:
            return self._compare(COMPARISONS[instruction][kind], *args)
        if instruction in BITWISE:
            return self._bitwise(instruction, *args)
        if instruction in CONVERSIONS:
            return self._convert(first, *CONVERSIONS[instruction])
        if instruction in EXTREMES:
            comparison, intrinsic = EXTREMES[instruction]
            return self._float_extreme(comparison, *args) if kind == "f" else self._intrinsic(intrinsic, args)
        if instruction == "negative":
            return Value(self.define(f"fneg {typed(first)}"), "f", first.width)
        return self._intrinsic(instruction, args)

    def _same_width(self, values: Sequence[Value]) -> list[Value]:
        width = max([value.width for value in values])
        return [self.widen(value, width) for value in values]

    def _binary(self, opcode: str, a: Value, b: Value, kind: str) -> Value:
        if a.width != b.width:
            a, b = self._same_width((a, b))
        return Value(self.define(f"{opcode} {typed(a)}, {b.text}"), kind, a.width)

    def _convert(self, value: Value, opcode: str, kind: str) -> Value:
        return Value(self.define(f"{opcode} {typed(value)} to {type_of(kind, value.width)}"), kind, value.width)

    def _compare(self, opcode: str, a: Value, b: Value) -> Value:
        return self._truth(self._binary(opcode, a, b, BIT))

    def _truth(self, bit: Value) -> Value:
        truth = self._convert(bit, "sext", "b")
        if bit.width == 1:
            self._bits[truth] = bit
        return truth

    def _bit(self, truth: Value) -> Value:
        return self._bits.get(truth) or self._binary("icmp slt", truth, _ZERO, BIT)

    def _bitwise(self, opcode: str, a: Value, b: Value) -> Value:
        # Scalar truth values are combined as bits, which become plain branches.
        if a.kind == "b" and a.width == b.width == 1:
            return self._truth(self._binary(opcode, self._bit(a), self._bit(b), BIT))
        return self._binary(opcode, a, b, a.kind)

    def _float_extreme(self, comparison: str, a: Value, b: Value) -> Value:
        b_is_finite_literal = not b.text.startswith(("%", "0x7ff", "0xfff"))
        if b_is_finite_literal:
            return self.select(self._compare(f"fcmp u{comparison}", a, b), a, b)
        # The processor's instruction gives b if either is NaN, so a NaN in a needs a test of its own.
        a_is_nan = self._compare("fcmp uno", a, a)
        return self.select(a_is_nan, a, self.select(self._compare(f"fcmp o{comparison}", a, b), a, b))

    def _intrinsic(self, name: str, args: Sequence[Value]) -> Value:
        args = self._same_width(args)
        _, kind, width = args[0]
        name = f"@llvm.{name}.{f'v{width}' if width > 1 else ''}{'f64' if kind == 'f' else 'i64'}"
        value_type = type_of(kind, width)
        self._module.declarations[f"declare {value_type} {name}({', '.join([value_type] * len(args))})"] = None
        return Value(self.define(f"call {value_type} {name}({', '.join(map(typed, args))})"), kind, width)

    def select(self, truth: Value, if_true: Value, if_false: Value) -> Value:
        width = max(truth.width, if_true.width, if_false.width)
        if_true = self.widen(if_true, width)
        if_false = self.widen(if_false, width)
        # Given one bit for a vector whose length is no power of 2, LLVM would choose element by element.
        if truth.width > 1 or width & (width - 1):
            truth = self.widen(truth, width)
        choice = self.define(f"select {typed(self._bit(truth))}, {typed(if_true)}, {typed(if_false)}")
        return Value(choice, if_true.kind, width)

    def call(self, name: str, body: FunctionBody, args: Sequence[Value], rare: bool = False) -> Value:
        args = self._same_width(args)
        width = args[0].width
        name = f"@wl.{name}.{''.join(arg.kind for arg in args)}{width}"

        def signature(result_kind: str, values: Sequence[Value]) -> str:
            return f"{type_of(result_kind, width)} {name}({', '.join(map(typed, values))}, ptr {LITERALS})"

        functions = self._module.functions
        if name not in functions:
            callee = type(self)(self._module)
            parameters = [Value(f"%a{number}", arg.kind, width) for number, arg in enumerate(args)]
            result = callee.widen(body(callee, parameters), width)
            callee.lines.append(f"ret {typed(result)}")
            functions[name] = _CalledFunction(
                f"internal {signature(result.kind, parameters)}", callee, result.kind, rare, width
            )
        function = functions[name]
        function.calls += not self._rarity
        call = f"call {signature(function.result_kind, args)}{' noinline' if self._rarity else ''}"
        return Value(self.define(call), function.result_kind, width)

    @contextmanager
    def _other_function(self) -> Iterator[tuple[list[str], list[str]]]:
        """Give the stack slots and the lines of a function without a result, which get the code written inside."""
        outer = self._slots, self.lines
        self._slots, self.lines = [], []
        yield self._slots, self.lines
        self.lines.append("ret void")
        self._slots, self.lines = outer

    @contextmanager
    def subroutine(self, number: int) -> Iterator[None]:
        with self._other_function() as (slots, lines):
            self._subroutines[number] = f"@subroutine{next(self._module.subroutine_numbers)}", slots, lines
            yield

    def enter(self, number: int) -> None:
        self.lines.append(f"call void {self._subroutines[number][0]}({self.parameters})")

    def in_parts(self, most: int, used: Sequence[Pointer | Value], body: Callable[[Value, Value], None]) -> None:
        """Make the body a function of its own. It reads what it uses from a *job*, and gives it the same names."""
        module, job = self._module, self.new_name("%job")
        given = [(each.text, "i64") if isinstance(each, Value) else (each, "ptr") for each in (LITERALS, *used)]
        types = {name: kind for name, kind in given if name[0] == "%"}  # The others are literals.
        places = [f"{job}.{place} = getelementptr i64, ptr {job}, i64 {place}" for place in range(len(types))]
        with self._other_function() as (slots, lines):
            body(Value("%part", "i"), Value("%parts", "i"))
        task = f"@task{len(module.tasks)}"
        loads = [f"{name} = load {kind}, ptr {job}.{place}" for place, (name, kind) in enumerate(types.items())]
        head = f"define internal void {task}(ptr {job}, i64 %part, i64 %parts) {OUT_OF_LINE} {{"
        module.tasks.append("\n".join([head, *slots, *places, *loads, *lines, "}"]))
        module.most_parts = max(module.most_parts, most)
        self._slots += [f"{job} = alloca [{len(types)} x i64]", *places]
        self.lines += [f"store {kind} {name}, ptr {job}.{place}" for place, (name, kind) in enumerate(types.items())]
        self.lines.append(f"call void @share(ptr {teamwork.TEAM}, ptr {task}, ptr {job}, i64 {most})")

    def local(self, kind: str, width: int = 1) -> Local:
        name = self.new_name("%s")
        self._slots.append(f"{name} = alloca {type_of(kind, self._held_width(width))}")
        return Local(Value(name, kind, width))

    def _held_width(self, width: int) -> int:
        """Return the width of a variable's slot. LLVM would carry other long vectors round a loop as single numbers."""
        return 2 ** (width - 1).bit_length() if width > self.register_width else width

    def _resized(self, vector: Value, width: int) -> Value:
        """Return the first elements of a vector, or the vector followed by undefined ones."""
        if vector.width == width:
            return vector
        picks = ", ".join(f"i32 {place if place < vector.width else 'poison'}" for place in range(width))
        resized = self.define(f"shufflevector {typed(vector)}, {typed(vector)}, <{width} x i32> <{picks}>")
        return Value(resized, vector.kind, width)

    def get(self, local: Local) -> Value:
        name, kind, width = local
        held = self._held_width(width)
        return self._resized(Value(self.define(f"load {type_of(kind, held)}, ptr {name}"), kind, held), width)

    def set(self, local: Local, value: Value) -> None:
        value = self._resized(self.widen(value, local.width), self._held_width(local.width))
        self.lines.append(f"store {typed(value)}, ptr {local.text}")

    def offset(self, pointer: Pointer, words: int | Value) -> Pointer:
        if isinstance(words, Value):
            return Pointer(self.define(f"getelementptr double, ptr {pointer}, {typed(words)}"))
        return Pointer(self.define(f"getelementptr inbounds double, ptr {pointer}, i64 {words}")) if words else pointer

    def read(self, pointer: Pointer, kind: str, width: int = 1, volatile: bool = False) -> Value:
        opcode = "load volatile" if volatile else "load"
        return Value(self.define(f"{opcode} {type_of(kind, width)}, ptr {pointer}, align 8"), kind, width)

    def write(self, pointer: Pointer, value: Value) -> None:
        self.lines.append(f"store {typed(value)}, ptr {pointer}, align 8")

    @contextmanager
    def when(self, truth: Value, rare: bool = False) -> Iterator[None]:
        then, after = self.new_name("then"), self.new_name("after")
        self._branch(truth, then, after, rare)
        self.lines.append(f"{then}:")
        self._rarity += rare
        yield
        self._rarity -= rare
        self.lines += f"br label %{after}", f"{after}:"

    def loop(self, head: Callable[[], Value], body: Callable[[], None] | None = None) -> None:
        top, inside, after = self.new_name("head"), self.new_name("body"), self.new_name("after")
        self.lines += f"br label %{top}", f"{top}:"
        self._branch(head(), inside if body else top, after)
        if body:
            self.lines.append(f"{inside}:")
            body()
            self.lines.append(f"br label %{top}")
        self.lines.append(f"{after}:")

    def _branch(self, truth: Value, if_any: str, if_none: str, rare: bool = False) -> None:
        bit = self._any(truth)
        self.lines.append(f"br {typed(bit)}, label %{if_any}, label %{if_none}" + (", !prof !0" if rare else ""))

    def _any(self, truth: Value) -> Value:
        """Return a bit that tells whether any element is true."""
        while truth.width > self.register_width and truth.width % 2 == 0:
            half = truth.width // 2
            low, high = (self.shuffle(truth, truth, range(start, start + half)) for start in (0, half))
            truth = self._binary("or", low, high, "b")
        bits = self._bit(truth)
        if truth.width == 1:
            return bits
        packed = self.define(f"bitcast {typed(bits)} to i{truth.width}")
        return Value(self.define(f"icmp ne i{truth.width} {packed}, 0"), BIT)

    def widen(self, value: Value, width: int) -> Value:
        if value.width == width:
            return value
        assert value.width == 1, "vectors of two widths meet"
        if value.text[0] != "%":
            return self._widen_literal(value, width)
        present_lines = self.lines
        if self._before_loop and value.text.startswith("%v"):
            last_name, earlier_lines = self._before_loop
            if int(value.text[2:]) <= last_name:
                self.lines = earlier_lines
        vector = type_of(value.kind, width)
        first = self.define(f"insertelement {vector} poison, {typed(value)}, i64 0")
        repeated = self.define(f"shufflevector {vector} {first}, {vector} poison, <{width} x i32> zeroinitializer")
        self.lines = present_lines
        return Value(repeated, value.kind, width)

    def reads_literals(self, width: int) -> bool:
        """Tell whether vectors of so many equal floats come from the table of literals."""
        return width % self.register_width == 0

    def _widen_literal(self, value: Value, width: int) -> Value:
        """Read a float from the table that holds it a register wide. LLVM's own way takes two more instructions."""
        size = self.register_width
        if value.kind != "f" or int(value.text, 16) == 0 or not self.reads_literals(width):
            return Value(f"splat ({typed(value)})", value.kind, width)
        rows = self._module.literal_rows
        address = self.offset(LITERALS, rows.setdefault(value.text, len(rows)) * size)
        register = Value(self.define(f"load <{size} x double>, ptr {address}, align 8, !invariant.load !1"), "f", size)
        return register if width == size else self.shuffle(register, register, [at % size for at in range(width)])

    @contextmanager
    def hoisting_widenings(self) -> Iterator[None]:
        outer, earlier_lines = self._before_loop, self.lines
        self._before_loop = self._names_made, earlier_lines
        self.lines = []
        yield
        earlier_lines.extend(self.lines)
        self.lines = earlier_lines
        self._before_loop = outer

    def assemble(self, scalars: Sequence[Value]) -> Value:
        if len(set(scalars)) == 1:
            return scalars[0]
        sources, places = zip(*(self._extracted_from.get(scalar, (scalar, 0)) for scalar in scalars), strict=True)
        if len(set(sources)) == 1:
            source = sources[0]
            return source if places == tuple(range(source.width)) else self.shuffle(source, source, places)
        vector = Value("poison", scalars[0].kind, len(scalars))
        for place, scalar in enumerate(scalars):
            name = self.define(f"insertelement {typed(vector)}, {typed(scalar)}, i64 {place}")
            vector = Value(name, scalar.kind, vector.width)
        return vector

    def extract(self, vector: Value, place: int | Value) -> Value:
        if vector.width == 1:
            return vector
        if isinstance(place, Value):
            return Value(self.define(f"extractelement {typed(vector)}, {typed(place)}"), vector.kind)
        scalar = Value(self.define(f"extractelement {typed(vector)}, i64 {place}"), vector.kind)
        self._extracted_from[scalar] = vector, place
        return scalar

    def shuffle(self, first: Value, second: Value, places: Sequence[int]) -> Value:
        if len(places) == 1:
            which, place = divmod(places[0], first.width)
            return self.extract((first, second)[which], place)
        picks = f"<{len(places)} x i32> <{', '.join(f'i32 {place}' for place in places)}>"
        return Value(self.define(f"shufflevector {typed(first)}, {typed(second)}, {picks}"), first.kind, len(places))
