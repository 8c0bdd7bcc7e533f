"""The order in which a single run takes the rows of a large matrix, and how threads share them.

Each loop goes the opposite way to the last. It then starts on rows that are still cached, if the matrix is the same.
"""

from collections.abc import Callable, Sequence

from wireloom.backends.array_emitter import Position
from wireloom.backends.builder import ORIGIN, Buffer, Builder, Index, Pointer, Value

ROWS_IN_STREAM = 16
"""So many consecutive rows make a stretch of memory that the processor fetches at full speed."""

FoldRows = Callable[[Position, int], None]
"""Folds so many rows, from a position, and stores their totals."""


class RowLoop:
    """A loop that runs a body for `count` rows, in groups of `rows`. `direction` is 0 after a loop that ran forwards.

    If a group's rows lie far `apart`, each goes on where a row of the last group ended. On the way back, that holds
    within runs of groups.
    """

    def __init__(self, builder: Builder, direction: Buffer, body: FoldRows, count: int, rows: int, apart: bool) -> None:
        self._builder = builder
        self._direction = direction
        self._body = body
        self._rows = rows
        self._apart = apart
        self._groups, self._left_over = divmod(count, rows)

    def emit(self, most_parts: int, addresses: Callable[[], Sequence[Pointer | Value]]) -> None:
        """Write the loop, for up to so many threads. `addresses` gives all that the body's addresses are made from."""
        builder, groups = self._builder, self._groups
        last_direction = builder.load(self._direction, ORIGIN)
        goes_back = self._is_zero(last_direction)
        builder.store(self._direction, ORIGIN, goes_back)
        most_parts = min(most_parts, groups)
        if most_parts > 1:
            used = [last_direction, *addresses()]
            builder.in_parts(most_parts, used, lambda part, parts: self._part(part, parts, last_direction))
        elif groups:
            builder.count_up(builder.literal(groups), lambda number: self._turn(number, goes_back))
        if self._left_over:
            self._body([Index(groups * self._rows, step=int(self._left_over > 1))], self._left_over)

    def _part(self, part: Value, parts: Value, last_direction: Value) -> None:
        """Write one thread's turns. It has the same rows in both directions."""
        builder = self._builder
        apply, one = builder.apply, builder.literal(1)

        def first_turn(place: Value) -> Value:
            return apply("quotient", apply("multiply", place, builder.literal(self._groups)), parts)

        goes_back = self._is_zero(last_direction)
        place = builder.select(goes_back, apply("subtract", apply("subtract", parts, one), part), part)
        first, end = first_turn(place), first_turn(apply("add", place, one))
        builder.count_up(apply("subtract", end, first), lambda step: self._turn(apply("add", first, step), goes_back))

    def _turn(self, number: Value, goes_back: Value) -> None:
        builder, groups, rows = self._builder, self._groups, self._rows
        apply, literal = builder.apply, builder.literal
        back = apply("subtract", literal(groups - 1), number)
        if self._apart:
            first = apply("and", back, literal(-ROWS_IN_STREAM))
            last = apply("minimum", apply("add", first, literal(ROWS_IN_STREAM - 1)), literal(groups - 1))
            back = apply("add", first, apply("subtract", last, back))
        group = Index.of(builder.select(goes_back, back, number))
        self._body([group._replace(step=groups) if self._apart else Index(step=1).plus(group, rows)], rows)

    def _is_zero(self, word: Value) -> Value:
        return self._builder.apply("equal", word, self._builder.literal(0))
