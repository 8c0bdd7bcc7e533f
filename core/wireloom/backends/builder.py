"""What the emitter asks of a target: a `Builder` writes the code of one function, and an `Entry` ties it to its caller.

A target implements the abstract methods. What is the same for every target, such as counted loops and the arithmetic
of addresses, is written here on top of them.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Literal, NamedTuple, NewType

# fmt: off
Instruction = Literal[
    # On floats, or on integers, which wrap around. The minimum or maximum of NaN and anything is NaN.
    "add", "subtract", "multiply", "minimum", "maximum",
    # On floats or integers, giving truth values. Only "not_equal" holds for NaN.
    "less", "less_equal", "equal", "not_equal",
    # On floats, as in C's math.h.
    "divide", "negative", "fabs", "fma", "sqrt", "floor", "ceil", "rint", "trunc", "copysign",
    # On integers. A quotient rounds towards 0, and its divisor is never 0 or -1. A shift is by 0 to 63 places, and
    # brings in zeros. "add_counts" is a sum of which the target may assume that it does not wrap around.
    "quotient", "remainder", "shift_left", "shift_right", "unsigned_less", "add_counts",
    # On integers or truth values, bit by bit.
    "and", "or", "xor",
    # Between floats and integers, by value or bit for bit. "to_int" may give anything for a float that does not fit.
    "to_float", "to_int", "bits", "from_bits",
]
# fmt: on
"""The operations that a target provides. Each works element by element, and none may be fused with another."""


class Value(NamedTuple):
    """A number that never changes, or a vector of `width` such numbers.

    Its kind is "f" (float64), "i" (int64) or "b" (a truth value). A truth value is an int64 of all ones or all zeros,
    which is how vector units hold it.
    """

    text: str
    """The value's name or literal, in the target's language."""
    kind: str
    width: int = 1


Local = NewType("Local", Value)
"""A variable of the function being written, which can be set many times."""
Pointer = NewType("Pointer", str)
"""The name of an address of words, in the target's language."""


class Index(NamedTuple):
    """The number of an element: `constant`, plus the sum of value*factor over the `terms`."""

    constant: int = 0
    terms: tuple[tuple[Value, int], ...] = ()
    step: int = 0
    """For a vector of elements, how much the number grows from each element to the next."""

    @staticmethod
    def of(value: Value) -> Index:
        """Return the index that an integer gives at run time."""
        return Index(0, ((value, 1),))

    def plus(self, other: Index, factor: int = 1) -> Index:
        """Return self + other*factor."""
        if not factor:
            return self
        terms = tuple((value, own * factor) for value, own in other.terms)
        return Index(self.constant + other.constant * factor, self.terms + terms, self.step + other.step * factor)

    def moved(self, position: Sequence[Index], strides: Sequence[int]) -> Index:
        """Return the index of a position in an array that starts here."""
        index = self
        for along, stride in zip(position, strides, strict=True):
            index = index.plus(along, stride)
        return index


ORIGIN = Index()


class Interleaving(NamedTuple):
    """Says that the packs' own areas lie in each other: each element is followed by that element of the next pack."""

    pack: Value
    packs: Value


@dataclass(eq=False)
class Area:
    """A stretch of memory. If each pack of lanes has its own, the emitter moves the pointer to the present pack's."""

    pointer: Pointer
    interleaving: Interleaving | None = None
    lane_offsets: Value | None = None
    """If each lane's words lie elsewhere: how many words further on."""


class Buffer(NamedTuple):
    """The memory of one array, from word `start` of an area. Each element has `lanes` words in a row."""

    area: Area
    kind: str
    lanes: int
    start: int = 0


FunctionBody = Callable[["Builder", list[Value]], Value]
"""Writes a function with the builder given, from its parameters, and returns its result."""


class Builder(ABC):
    """Writes the code of one function, a call at a time, in the order in which it is to run.

    Where a scalar meets a vector, it stands for each element.
    """

    register_width: int = 1
    """How many words a vector register holds. With 1, the program must have one lane, and no value is a vector."""

    @abstractmethod
    def literal(self, number: float, kind: str = "i") -> Value:
        """Return a known number. The same number always gives an equal value."""

    @abstractmethod
    def late_literal(self, number: Callable[[], int]) -> Value:
        """Return an integer, such as a size, that is known only once the whole program has been emitted."""

    @abstractmethod
    def apply(self, instruction: Instruction, *args: Value) -> Value:
        """Return the result of an instruction."""

    @abstractmethod
    def select(self, truth: Value, if_true: Value, if_false: Value) -> Value:
        """Choose between two values, element by element."""

    @abstractmethod
    def call(self, name: str, body: FunctionBody, args: Sequence[Value], rare: bool = False) -> Value:
        """Call an elementwise function, which is written once for each name and set of argument types.

        A `rare` function is best kept out of line.
        """

    @abstractmethod
    def subroutine(self, number: int) -> AbstractContextManager[None]:
        """Make the code written inside a function of its own, which does not run here.

        Of what was made outside, it uses only literals and the entry's scratch and constants. It declares its own
        variables, and nothing that it makes is used outside.
        """

    @abstractmethod
    def enter(self, number: int) -> None:
        """Run a subroutine."""

    @abstractmethod
    def local(self, kind: str, width: int = 1) -> Local:
        """Declare a variable, which must be set before it is read."""

    @abstractmethod
    def get(self, local: Local) -> Value:
        """Return the value that a variable has now."""

    @abstractmethod
    def set(self, local: Local, value: Value) -> None:
        """Give a variable a new value."""

    @abstractmethod
    def offset(self, pointer: Pointer, words: int | Value) -> Pointer:
        """Return the address so many words further on."""

    @abstractmethod
    def read(self, pointer: Pointer, kind: str, width: int = 1, volatile: bool = False) -> Value:
        """Read `width` words in a row. A `volatile` read is best not merged with what follows it."""

    @abstractmethod
    def write(self, pointer: Pointer, value: Value) -> None:
        """Write the words of a value in a row."""

    @abstractmethod
    def when(self, truth: Value, rare: bool = False) -> AbstractContextManager[None]:
        """Make the code written inside run only if any element is true."""

    @abstractmethod
    def loop(self, head: Callable[[], Value], body: Callable[[], None] | None = None) -> None:
        """Write a loop that runs the head, ends unless any element of the head's result is true, and runs the body."""

    def apply_to(self, instruction: Instruction, *args: Value | int) -> Value:
        """Return the result of an instruction on values and known integers."""
        return self.apply(instruction, *(self.literal(arg) if isinstance(arg, int) else arg for arg in args))

    def widen(self, value: Value, width: int) -> Value:
        """Repeat a scalar to a vector. A value that has the width already stays as it is."""
        assert width == 1, "a target with vectors implements this"
        return value

    def assemble(self, scalars: Sequence[Value]) -> Value:
        """Return a vector of the scalars, or just one scalar if all are the same."""
        assert len(scalars) == 1, "a target with vectors implements this"
        return scalars[0]

    def extract(self, vector: Value, place: int | Value) -> Value:
        """Return one element of a vector. A scalar stands for each element."""
        assert vector.width == 1, "a target with vectors implements this"
        return vector

    def shuffle(self, first: Value, second: Value, places: Sequence[int]) -> Value:
        """Pick from the elements of the first vector followed by those of the second."""
        raise NotImplementedError("a target with vectors implements this")

    def hoisting_widenings(self) -> AbstractContextManager[None]:
        """Hint that the code written inside is a loop, so scalars that exist now are best widened before it."""
        return nullcontext()

    def in_parts(self, most: int, used: Sequence[Pointer | Value], body: Callable[[Value, Value], None]) -> None:
        """Write `body(part, parts)` so that it runs once for each of up to `most` parts, perhaps on several threads.

        Of all that was made before, the body may use only the addresses and the integers in `used`.
        """
        body(self.literal(0), self.literal(1))

    def count_up(self, count: Value, body: Callable[[Value], None]) -> None:
        """Write a loop that runs the body for each integer below `count`, which must be positive."""
        counter = self.local("i")

        def turn() -> Value:
            number = self.get(counter)
            body(number)
            following = self.apply("add_counts", number, self.literal(1))
            self.set(counter, following)
            return self.apply("unsigned_less", following, count)

        self.set(counter, self.literal(0))
        self.loop(turn)

    def repeat(self, count: int, body: Callable[[Index], None], unroll: int = 1) -> None:
        """Run the body for each index below `count`. Up to `unroll` turns are written out, with no loop."""
        if count > unroll:
            self.count_up(self.literal(count), lambda number: body(Index.of(number)))
        else:
            for number in range(count):
                body(Index(number))

    def clamp(self, row: Value, last: Value) -> Index:
        """Return the index from 0 to `last` that is nearest to an integer."""
        return Index.of(self.apply("minimum", self.apply("maximum", row, self.literal(0)), last))

    def bound(self, index: Value, last: Value) -> Index:
        """Return an index from 0 to `last` as it is, and `last` for any other. That takes half of `clamp`'s time."""
        return Index.of(self.select(self.apply("unsigned_less", index, last), index, last))

    def load(self, buffer: Buffer, index: Index, width: int = 1, volatile: bool = False) -> Value:
        """Load all lanes of one element. From a buffer with one lane, load `width` elements, `index.step` apart."""
        pointers, words = self._pointers(buffer, index, width)
        return self.assemble([self.read(pointer, buffer.kind, words, volatile) for pointer in pointers])

    def store(self, buffer: Buffer, index: Index, value: Value, width: int = 1, mask: Value | None = None) -> None:
        """Store to the words that `load` reads, but leave the lanes alone in which a mask is false."""
        if mask is not None:
            # A compiler would merge the load, choice and store into a masked store, which takes some processors
            # twenty cycles.
            old = self.load(buffer, index, width, volatile=True)
            value = self.select(mask, value, old)
        pointers, words = self._pointers(buffer, index, width)
        for place, pointer in enumerate(pointers):
            self.write(pointer, self.widen(value, words) if len(pointers) == 1 else self.extract(value, place))

    def _pointers(self, buffer: Buffer, index: Index, width: int) -> tuple[list[Pointer], int]:
        """Return the addresses of an access, and how many words lie at each: one run of words, or single words."""
        pointer, interleaving, gather_offsets = buffer.area.pointer, buffer.area.interleaving, buffer.area.lane_offsets

        def spaced(words: int) -> int | Value:
            """Return the distance of so many of one pack's words."""
            return self.apply("multiply", interleaving.packs, self.literal(words)) if interleaving and words else words

        if interleaving:
            pointer = self.offset(pointer, self.apply("multiply", interleaving.pack, self.literal(buffer.lanes)))
        for value, factor in index.terms:
            scale = spaced(factor * buffer.lanes)
            scale = scale if isinstance(scale, Value) else self.literal(scale)
            words = value if scale == self.literal(1) else self.apply("multiply", value, scale)
            if value.width == 1:
                pointer = self.offset(pointer, words)
            else:
                gather_offsets = words if gather_offsets is None else self.apply("add", gather_offsets, words)
        pointer = self.offset(pointer, spaced(buffer.start + index.constant * buffer.lanes))
        step, width = (1, buffer.lanes) if buffer.lanes > 1 else (index.step, width)

        def distance(place: int) -> int | Value:
            return place if buffer.lanes > 1 else spaced(step * place)

        if gather_offsets is not None:
            return [
                self.offset(self.offset(pointer, self.extract(gather_offsets, place)), distance(place))
                for place in range(gather_offsets.width)
            ], 1
        if step == 0 or (step == 1 and (buffer.lanes > 1 or not interleaving)):
            return [pointer], width if step else 1
        return [self.offset(pointer, distance(place)) for place in range(width)], 1


class Entry(ABC):
    """How a kernel's function reaches what its caller gives it. `MemoryLayout` describes the areas and the lists."""

    shared: Pointer
    state: Pointer
    """The state of pack 0."""
    scratch: Pointer
    exchange: Pointer
    room: Value
    """How many packs the memory has room for. Only a target whose packs form groups needs to say."""
    scratch_interleaving: Interleaving | None = None
    has_brief_calls = False
    """A call does so little that it uses the state where it lies, and does not load and store it all."""
    saves_registers = False
    """The state that the main loop seldom uses stays where it lies."""

    def interleaving(self) -> Interleaving | None:
        """Return how the packs' states and tables lie in each other, or None if they lie one after another.

        A new answer makes the target's compiler work out addresses anew, rather than keep them in registers.
        """
        return None

    @abstractmethod
    def for_each_group(self, size: int, body: Callable[[Value, Value], None]) -> None:
        """Write `body(first, count)` so that it runs for each group of packs that one call is to run.

        A group has `count` packs, from 1 to `size`, and starts at the pack numbered `first`.
        """

    @abstractmethod
    def constant(self, number: int) -> Pointer:
        """Return the address of one of the layout's constants. It must be valid everywhere in the function."""

    @abstractmethod
    def table(self, number: int) -> Pointer:
        """Return the address of one of the layout's tables."""

    @abstractmethod
    def table_rows(self, number: int) -> Value:
        """Return how many rows each pack has in one of the layout's tables."""

    @abstractmethod
    def call_back(self, number: int) -> None:
        """Call the host with the number of a `Call` statement. The host works on the exchange buffer."""
