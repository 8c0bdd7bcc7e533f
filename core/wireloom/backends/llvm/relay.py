"""The *relay*: machine code that goes through a table of operations, round after round, and so needs no GIL.

An operation calls a kernel, or works on the replicas' words, which lie as (pack, element, lane). The relay knows
nothing of any program, so one text serves them all.
"""

import ctypes
from collections.abc import Callable
from enum import IntEnum, auto
from functools import cache, partial
from itertools import islice
from typing import Generic, NamedTuple, TypeVar

from wireloom.backends.builder import Instruction, Pointer, Value
from wireloom.backends.llvm.text import LlvmBuilder, LlvmModule
from wireloom.backends.memory_layout import LINE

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
    """Writes zeros. An element is a cache line here."""
    NUMBER = auto()
    """Gives each lane its number among those of all packs."""
    WRITE = auto()
    """Copies to all lanes. Those past the last replica get its words."""
    READ = auto()
    """Copies from the lanes that hold a replica."""
    READ_ROWS = auto()
    """Does so for each of a window's `rows`, as far as they are among `all_rows`."""
    SUM = auto()
    """Stores the sum of the source's floats."""


class Heading(NamedTuple, Generic[Integer]):
    """The first words of an operation in the table. The target's `Words` follow, and then the source's."""

    step: Integer
    """The number of the routine's step that the operation is a part of."""
    first_window: Integer
    end_window: Integer
    action: Integer
    flags: Integer
    elements: Integer
    """With none, the operation is left out."""
    rows: Integer
    all_rows: Integer


class Words(NamedTuple, Generic[Integer]):
    """An address, and by how many bytes it grows along each axis."""

    address: Integer
    per_batch: Integer
    per_window: Integer
    per_pack: Integer
    per_row: Integer
    per_element: Integer
    per_lane: Integer


TARGET_WORD = len(Heading._fields)
SOURCE_WORD = TARGET_WORD + len(Words._fields)
OPERATION_WORDS = SOURCE_WORD + len(Words._fields)


class Errand(ctypes.Structure):
    """What the relay is given the address of. It starts no round from `end_round` on, or after so many `nanoseconds`.

    `clock` is the address of C's `timespec_get`. The last three fields say where the relay has ended, and how long the
    call of a kernel took that made it stop.
    """

    NAMES = (
        *("first_round", "end_round", "nanoseconds", "clock"),
        *("replicas", "packs", "lanes", "windows", "steps", "table", "operations"),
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

    def _round(self, number: Value) -> None:
        builder, errand = self._builder, self._errand
        self._report("last_round", number)
        batch = self._apply("quotient", number, errand["windows"])
        window = self._apply("remainder", number, errand["windows"])

        def moved(words: Words[Value]) -> Words[Value]:
            in_batch = self._along(words.address, batch, words.per_batch)
            return words._replace(address=self._along(in_batch, window, words.per_window))

        def operate_if_due(place: Value) -> None:
            start = builder.offset(self._pointer(errand["table"]), self._apply("multiply", place, OPERATION_WORDS))
            fields = iter(self._integers(start, OPERATION_WORDS))
            heading = Heading(*islice(fields, len(Heading._fields)))
            target = Words(*islice(fields, len(Words._fields)))
            source = Words(*fields)
            has_begun = self._apply("less_equal", heading.first_window, window)
            is_due = self._apply("and", has_begun, self._apply("less", window, heading.end_window))
            with builder.when(self._apply("and", is_due, self._apply("less", 0, heading.elements))):
                self._operate(heading, window, moved(target), moved(source))

        self._while_it_goes_on(builder.literal(0), errand["operations"], operate_if_due)

    def _operate(self, heading: Heading[Value], window: Value, target: Words[Value], source: Words[Value]) -> None:
        builder, target_at, elements = self._builder, self._pointer(target.address), heading.elements
        actions: dict[Action, Callable[[], None]] = {
            Action.STOP: lambda: self._stop(heading.step),
            Action.STOP_IF_ANY: lambda: self._stop_if_any(heading.step, elements, source),
            Action.CALL: lambda: self._call(heading, target_at, self._pointer(source.address)),
            Action.SET_INTEGER: lambda: builder.write(target_at, source.address),
            Action.SET_FLOAT: lambda: builder.write(target_at, builder.apply("to_float", source.address)),
            Action.CLEAR: lambda: self._each_element(elements, partial(self._clear, target)),
            Action.NUMBER: lambda: self._each_element(elements, partial(self._number, target)),
            Action.WRITE: lambda: self._each_element(elements, partial(self._copy, target, source, True)),
            Action.READ: lambda: self._each_element(elements, partial(self._copy, target, source, False)),
            Action.READ_ROWS: lambda: self._read_rows(heading, window, target, source),
            Action.SUM: lambda: builder.write(target_at, self._folded("add", "f", elements, source)),
        }
        for action, write in actions.items():
            with builder.when(self._apply("equal", heading.action, action)):
                write()

    def _stop(self, step: Value) -> None:
        self._report("next_step", step)
        self._builder.set(self._goes_on, self._builder.literal(False, "b"))

    def _stop_if_any(self, step: Value, elements: Value, source: Words[Value]) -> None:
        with self._builder.when(self._apply("not_equal", self._folded("or", "i", elements, source), 0)):
            self._stop(step)

    def _call(self, heading: Heading[Value], kernel: Pointer, header: Pointer) -> None:
        started = self._now()
        status = Value(self._builder.define(f"call i64 {kernel}(ptr {header})"), "i")
        with self._builder.when(self._apply("not_equal", self._apply("and", status, heading.flags), 0)):
            self._builder.set(self._status, status)
            self._report("call_nanoseconds", self._since(started))
            self._stop(heading.step)

    def _clear(self, target: Words[Value], pack: Value, line: Value) -> None:
        zero = self._builder.literal(0)
        self._builder.write(self._word(target, pack, line, zero), self._builder.widen(zero, LINE))

    def _number(self, target: Words[Value], pack: Value, element: Value) -> None:
        builder, lanes = self._builder, self._errand["lanes"]
        builder.count_up(
            lanes, lambda lane: builder.write(self._word(target, pack, element, lane), self._along(lane, pack, lanes))
        )

    def _copy(self, target: Words[Value], source: Words[Value], pads: bool, pack: Value, element: Value) -> None:
        builder, replicas = self._builder, self._replicas_in(pack)

        def copy(lane: Value) -> None:
            source_lane = self._apply("minimum", lane, self._apply("subtract", replicas, 1)) if pads else lane
            word = builder.read(self._word(source, pack, element, source_lane), "i")
            builder.write(self._word(target, pack, element, lane), word)

        builder.count_up(self._errand["lanes"] if pads else replicas, copy)

    def _read_rows(self, heading: Heading[Value], window: Value, target: Words[Value], source: Words[Value]) -> None:
        """Copy a few rows of one replica at a time, so that each line of the target is filled in one go."""
        builder = self._builder
        left = self._apply("subtract", heading.all_rows, self._apply("multiply", window, heading.rows))
        rows = self._apply("minimum", left, heading.rows)

        def copy_rows(pack: Value, first_row: Value, lane: Value, element: Value) -> None:
            def copy(number: Value) -> None:
                row = self._apply("add", first_row, number)
                to, origin = (self._word(self._in_row(words, row), pack, element, lane) for words in (target, source))
                builder.write(to, builder.read(origin, "i"))

            builder.count_up(self._apply("minimum", self._apply("subtract", rows, first_row), LINE), copy)

        def copy_block(pack: Value, block: Value) -> None:
            of_lane = partial(copy_rows, pack, self._apply("multiply", block, LINE))
            builder.count_up(
                self._replicas_in(pack), lambda lane: builder.count_up(heading.elements, partial(of_lane, lane))
            )

        with builder.when(self._apply("less", 0, rows)):
            self._each_element(self._apply("quotient", self._apply("add", rows, LINE - 1), LINE), copy_block)

    def _in_row(self, words: Words[Value], row: Value) -> Words[Value]:
        return words._replace(address=self._along(words.address, row, words.per_row))

    def _folded(self, instruction: Instruction, kind: str, elements: Value, source: Words[Value]) -> Value:
        """Return the replicas' words of the source, combined by an instruction for which 0 changes nothing."""
        builder = self._builder
        result, in_pack = builder.local(kind), builder.local(kind)

        def fold_pack(pack: Value, element: Value) -> None:
            """Each pack starts from 0, so that it need not wait for the one before."""

            def fold_lane(lane: Value) -> None:
                word = builder.read(self._word(source, pack, element, lane), kind)
                builder.set(in_pack, builder.apply(instruction, builder.get(in_pack), word))

            builder.set(in_pack, builder.literal(0, kind))
            builder.count_up(self._replicas_in(pack), fold_lane)
            builder.set(result, builder.apply(instruction, builder.get(result), builder.get(in_pack)))

        builder.set(result, builder.literal(0, kind))
        self._each_element(elements, fold_pack)
        return builder.get(result)

    def _each_element(self, elements: Value, body: Callable[[Value, Value], None]) -> None:
        """Write loops whose body gets the number of a pack, and that of an element or of a block of rows."""
        builder = self._builder
        builder.count_up(self._errand["packs"], lambda pack: builder.count_up(elements, partial(body, pack)))

    def _replicas_in(self, pack: Value) -> Value:
        lanes = self._errand["lanes"]
        left = self._apply("subtract", self._errand["replicas"], self._apply("multiply", pack, lanes))
        return self._apply("minimum", left, lanes)

    def _word(self, words: Words[Value], pack: Value, element: Value, lane: Value) -> Pointer:
        first_lane = self._along(self._along(words.address, pack, words.per_pack), element, words.per_element)
        return self._pointer(self._along(first_lane, lane, words.per_lane))

    def _while_it_goes_on(self, start: Value, end: Value, body: Callable[[Value], None]) -> None:
        """Write a loop over a range of integers, which ends early once the relay is to return."""
        builder = self._builder
        counter = builder.local("i")

        def goes_on() -> Value:
            return self._apply("and", builder.get(self._goes_on), self._apply("less", builder.get(counter), end))

        def turn() -> None:
            body(builder.get(counter))
            builder.set(counter, self._apply("add", builder.get(counter), 1))

        builder.set(counter, start)
        builder.loop(goes_on, turn)

    def _now(self) -> Value:
        """Return the time in nanoseconds. Those of a timespec have only 32 bits on Windows."""
        self._builder.define(f"call i32 {self._pointer(self._errand['clock'])}(ptr {_TIMESPEC}, i32 {_TIME_UTC})")
        seconds, rest = self._integers(_TIMESPEC, 2)
        return self._apply("add", self._apply("multiply", seconds, 10**9), self._apply("and", rest, 2**32 - 1))

    def _since(self, time: Value) -> Value:
        return self._apply("subtract", self._now(), time)

    def _report(self, field: str, value: Value) -> None:
        self._builder.write(self._builder.offset(self._errand_at, Errand.NAMES.index(field)), value)

    def _integers(self, start: Pointer, count: int) -> list[Value]:
        return [self._builder.read(self._builder.offset(start, place), "i") for place in range(count)]

    def _along(self, start: Value, number: Value, stride: Value) -> Value:
        return self._apply("add", start, self._apply("multiply", number, stride))

    def _pointer(self, address: Value) -> Pointer:
        return Pointer(self._builder.define(f"inttoptr i64 {address.text} to ptr"))
