"""The *relay*: machine code that goes through a table of operations, round after round, and so needs no GIL.

An operation calls a kernel, or works on words that lie as (pack, element, lane). The relay knows nothing of any
program, so one text serves them all.
"""

import ctypes
from collections.abc import Callable
from enum import IntEnum, auto
from functools import cache, partial
from itertools import islice
from typing import Generic, NamedTuple, TypeVar

from wireloom.backends.builder import Instruction, Pointer, Value
from wireloom.backends.llvm.text import LlvmBuilder, LlvmModule
from wireloom.backends.memory_layout import LINE, WORD_BYTES

Integer = TypeVar("Integer", int, Value)
_TIMESPEC = Pointer("%timespec")
_TIME_UTC = 1


class Action(IntEnum):
    """What an operation does. It may use the words of a *target* and of a *source*."""

    STOP = auto()
    """Returns, so that Python can take the step."""
    STOP_IF_ANY = auto()
    """Returns if a word of the source is not 0."""
    CALL = auto()
    """Calls the kernel at the target with the header at the source. Returns if its status has one of the `flags`."""
    SET_INTEGER = auto()
    """Stores the number that the source's address would be."""
    SET_FLOAT = auto()
    CLEAR = auto()
    """Writes `packs` lines of zeros."""
    COPY = auto()
    SUM = auto()
    """Stores the sum of the source's floats."""


class Words(NamedTuple, Generic[Integer]):
    """An address, and by how many bytes it grows along each axis."""

    address: Integer
    per_batch: Integer
    per_window: Integer
    per_pack: Integer
    per_element: Integer
    per_lane: Integer


class Extent(NamedTuple, Generic[Integer]):
    """How many words an operation works on. Only that of the elements may be 0."""

    packs: Integer
    elements: Integer
    lanes: Integer


class Heading(NamedTuple, Generic[Integer]):
    """The first words of a row of the table. An `Extent` follows, and then the target's `Words` and the source's."""

    step: Integer
    """The number of the routine's step that the operation is a part of."""
    first_window: Integer
    end_window: Integer
    action: Integer
    flags: Integer


TARGET_WORD = len(Heading._fields) + len(Extent._fields)
SOURCE_WORD = TARGET_WORD + len(Words._fields)
ROW_WORDS = SOURCE_WORD + len(Words._fields)


class Errand(ctypes.Structure):
    """What the relay is given the address of. It starts no round after `end_round`, or after so many `nanoseconds`.

    `clock` is the address of C's `timespec_get`. The last three fields say where the relay has ended, and how long its
    last call of a kernel took.
    """

    NAMES = (
        *("first_round", "end_round", "nanoseconds", "clock", "windows", "steps", "table", "rows"),
        *("last_round", "next_step", "call_nanoseconds"),
    )
    _fields_ = tuple((name, ctypes.c_int64) for name in NAMES)


@cache
def relay_text() -> str:
    """Return the relay's module. Its function returns the status of a call that has made it stop, or else 0."""
    module = LlvmModule(register_width=1)
    builder = LlvmBuilder(module)
    _Relay(builder, Pointer("%errand")).write()
    return "\n".join([builder.text("i64 @kernel(ptr %errand)"), module.text()])


class _Relay:
    """Writes the relay's function."""

    def __init__(self, builder: LlvmBuilder, errand_at: Pointer) -> None:
        self._builder = builder
        self._apply = builder.apply_to
        self._errand_at = errand_at
        self._errand = dict(zip(Errand.NAMES, self._integers(errand_at, len(Errand.NAMES)), strict=True))
        self._goes_on = builder.local("b")
        self._status = builder.local("i")
        builder.prologue.append(f"{_TIMESPEC} = alloca [2 x i64]")

    def write(self) -> None:
        builder, errand = self._builder, self._errand
        builder.set(self._goes_on, builder.literal(True, "b"))
        builder.set(self._status, builder.literal(0))
        self._report("next_step", errand["steps"])
        started = self._now()

        def round_in_time(number: Value) -> None:
            self._round(number)
            # If the clock is set back, the difference passes for a large one.
            has_time = self._apply("unsigned_less", self._since(started), errand["nanoseconds"])
            builder.set(self._goes_on, self._apply("and", builder.get(self._goes_on), has_time))

        self._while_it_goes_on(errand["first_round"], errand["end_round"], round_in_time)
        builder.lines.append(f"ret i64 {builder.get(self._status).text}")

    def _now(self) -> Value:
        """Return the time in nanoseconds. Those of a timespec have only 32 bits on Windows."""
        self._builder.define(f"call i32 {self._pointer(self._errand['clock'])}(ptr {_TIMESPEC}, i32 {_TIME_UTC})")
        seconds, rest = self._integers(_TIMESPEC, 2)
        return self._apply("add", self._apply("multiply", seconds, 10**9), self._apply("and", rest, 2**32 - 1))

    def _since(self, time: Value) -> Value:
        return self._apply("subtract", self._now(), time)

    def _round(self, number: Value) -> None:
        builder, errand = self._builder, self._errand
        self._report("last_round", number)
        batch = self._apply("quotient", number, errand["windows"])
        window = self._apply("remainder", number, errand["windows"])

        def operate_if_due(row_number: Value) -> None:
            row_at = builder.offset(self._pointer(errand["table"]), self._apply("multiply", row_number, ROW_WORDS))
            row = iter(self._integers(row_at, ROW_WORDS))
            heading = Heading(*islice(row, len(Heading._fields)))
            extent = Extent(*islice(row, len(Extent._fields)))
            target = Words(*islice(row, len(Words._fields)))
            source = Words(*row)
            has_begun = self._apply("less_equal", heading.first_window, window)
            is_due = self._apply("and", has_begun, self._apply("less", window, heading.end_window))
            has_words = self._apply("less", 0, extent.elements)
            with builder.when(self._apply("and", is_due, has_words)):
                self._operate(heading, extent, self._moved(target, batch, window), self._moved(source, batch, window))

        self._while_it_goes_on(builder.literal(0), errand["rows"], operate_if_due)

    def _moved(self, words: Words[Value], batch: Value, window: Value) -> Words[Value]:
        address = self._along(self._along(words.address, batch, words.per_batch), window, words.per_window)
        return words._replace(address=address)

    def _operate(
        self, heading: Heading[Value], extent: Extent[Value], target: Words[Value], source: Words[Value]
    ) -> None:
        builder, target_at = self._builder, self._pointer(target.address)
        actions: dict[Action, Callable[[], None]] = {
            Action.STOP: lambda: self._stop(heading.step),
            Action.STOP_IF_ANY: lambda: self._stop_if_any(heading.step, extent, source),
            Action.CALL: lambda: self._call(heading, target_at, self._pointer(source.address)),
            Action.SET_INTEGER: lambda: builder.write(target_at, source.address),
            Action.SET_FLOAT: lambda: builder.write(target_at, builder.apply("to_float", source.address)),
            Action.CLEAR: lambda: self._clear(target.address, extent.packs),
            Action.COPY: lambda: self._each_word(extent, [target, source], self._copy),
            Action.SUM: lambda: builder.write(target_at, self._folded("add", "f", extent, source)),
        }
        for action, write in actions.items():
            with builder.when(self._apply("equal", heading.action, action)):
                write()

    def _stop(self, step: Value) -> None:
        self._report("next_step", step)
        self._builder.set(self._goes_on, self._builder.literal(False, "b"))

    def _stop_if_any(self, step: Value, extent: Extent[Value], source: Words[Value]) -> None:
        bits = self._folded("or", "i", extent, source)
        with self._builder.when(self._apply("not_equal", bits, 0)):
            self._stop(step)

    def _call(self, heading: Heading[Value], kernel: Pointer, header: Pointer) -> None:
        started = self._now()
        status = Value(self._builder.define(f"call i64 {kernel}(ptr {header})"), "i")
        with self._builder.when(self._apply("not_equal", self._apply("and", status, heading.flags), 0)):
            self._builder.set(self._status, status)
            self._report("call_nanoseconds", self._since(started))
            self._stop(heading.step)

    def _clear(self, address: Value, lines: Value) -> None:
        builder = self._builder
        zeros, line_bytes = builder.widen(builder.literal(0), LINE), builder.literal(LINE * WORD_BYTES)
        builder.count_up(
            lines, lambda line: builder.write(self._pointer(self._along(address, line, line_bytes)), zeros)
        )

    def _copy(self, target: Pointer, source: Pointer) -> None:
        self._builder.write(target, self._builder.read(source, "i"))

    def _folded(self, instruction: Instruction, kind: str, extent: Extent[Value], source: Words[Value]) -> Value:
        """Return all words of the source, combined by an instruction for which 0 changes nothing."""
        builder = self._builder
        result = builder.local(kind)

        def combine(word: Pointer) -> None:
            builder.set(result, builder.apply(instruction, builder.get(result), builder.read(word, kind)))

        builder.set(result, builder.literal(0, kind))
        self._each_word(extent, [source], combine)
        return builder.get(result)

    def _each_word(self, extent: Extent[Value], arrays: list[Words[Value]], body: Callable[..., None]) -> None:
        """Write the loops over the words of some arrays. The body gets the address of a word in each."""
        builder = self._builder

        def address(words: Words[Value], pack: Value, element: Value, lane: Value) -> Pointer:
            start = self._along(self._along(words.address, pack, words.per_pack), element, words.per_element)
            return self._pointer(self._along(start, lane, words.per_lane))

        def each_lane(pack: Value, element: Value) -> None:
            builder.count_up(extent.lanes, lambda lane: body(*(address(each, pack, element, lane) for each in arrays)))

        builder.count_up(extent.packs, lambda pack: builder.count_up(extent.elements, partial(each_lane, pack)))

    def _while_it_goes_on(self, start: Value, end: Value, body: Callable[[Value], None]) -> None:
        """Write a loop over a range of integers, which ends early once an operation has stopped the relay."""
        builder = self._builder
        counter = builder.local("i")

        def goes_on() -> Value:
            return self._apply("and", builder.get(self._goes_on), self._apply("less", builder.get(counter), end))

        def turn() -> None:
            body(builder.get(counter))
            builder.set(counter, self._apply("add", builder.get(counter), 1))

        builder.set(counter, start)
        builder.loop(goes_on, turn)

    def _report(self, field: str, value: Value) -> None:
        self._builder.write(self._builder.offset(self._errand_at, Errand.NAMES.index(field)), value)

    def _integers(self, start: Pointer, count: int) -> list[Value]:
        return [self._builder.read(self._builder.offset(start, place), "i") for place in range(count)]

    def _along(self, address: Value, number: Value, stride: Value) -> Value:
        return self._apply("add", address, self._apply("multiply", number, stride))

    def _pointer(self, address: Value) -> Pointer:
        return Pointer(self._builder.define(f"inttoptr i64 {address.text} to ptr"))
