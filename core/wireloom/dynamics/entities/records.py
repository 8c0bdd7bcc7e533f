"""One growing table of records, and the priority queues and maps that link them.

A record is a timer, an entity on its way, or an item that a node keeps. It is known by its row, and row 0 is no record.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from wireloom.dynamics.state_names import StateNames
from wireloom.ir.node import Node, Operand
from wireloom.ir.primitives.elementwise import bits, cast, from_bits, shift_left, shift_right, where
from wireloom.ir.program import Variable, assign, loop, when

CHILD, NEXT, PREVIOUS, CALL, PARTNER = range(5)
"""The columns that hold integers: a record's links, the action that it calls, and a related record or action."""
RANK, SECOND_RANK, SERIAL, PAYLOAD = range(5, 9)
"""The columns that hold floats: what records are sorted by, and the first of their contents."""
HEAD = 1
"""The row before the first record in transit."""
TYPICAL_RECORDS = 4096
"""Room for so many records is enough for most networks whose queues are stable."""
_SCRAMBLE = 0x9E3779B97F4A7C15 - 2**64
"""Knuth's multiplier, which spreads similar keys over the high bits."""


class Cell(NamedTuple):
    """A place that holds a record's row."""

    get: Callable[[], Node]
    set: Callable[[Operand], None]


class Records:
    """The table, and its free rows. The caller sets `capacity`, and raises it when `has_room` says so."""

    def __init__(self, names: StateNames, payload_size: int) -> None:
        # With a width that is a multiple of 4, a row's address needs no multiplication, whose latency would show.
        width = -(-(PAYLOAD + payload_size) // 4) * 4
        self.table = names.state("table", (width,), storage="table")
        self.capacity = Variable((), "i", "shared")
        self.rows_used = names.state("rows_used", kind="i")
        self._first_free = names.state("first_free", kind="i")

    def start(self) -> None:
        """Let row 0 come after every record, which spares the tests for it."""
        for column in RANK, SECOND_RANK, SERIAL:
            self.set_number(0, column, np.inf)
        self.rows_used.set(HEAD + 1)

    def has_room(self, records: int) -> Node:
        """Tell whether so many more records are sure to fit."""
        return self.rows_used.get() + records <= self.capacity.get()

    def link(self, record: Operand, column: Operand) -> Node:
        return bits(self.table.element(record, column))

    def set_link(self, record: Operand, column: Operand, value: Operand) -> None:
        self.table.put_element(record, column, from_bits(cast(value, "i")))

    def number(self, record: Operand, column: int) -> Node:
        return self.table.element(record, column)

    def set_number(self, record: Operand, column: int, value: Operand) -> None:
        self.table.put_element(record, column, value)

    def payload(self, record: Node, size: int) -> list[Node]:
        return [self.number(record, PAYLOAD + place) for place in range(size)]

    def new(self, payload: Sequence[Operand] = ()) -> Node:
        """Return a record with these contents. Its other columns are yet to be written."""
        free, used = self._first_free.get(), self.rows_used.get()
        record = where(free != 0, free, used)
        assign({self._first_free: self.link(free, NEXT), self.rows_used: used + (free == 0)})
        for place, value in enumerate(payload):
            self.set_number(record, PAYLOAD + place, value)
        return record

    def free(self, record: Node) -> None:
        self.set_link(record, NEXT, self._first_free.get())
        self._first_free.set(record)


class Heap:
    """A pairing heap (Fredman, Sedgewick, Sleator and Tarjan, 1986) of records, sorted by the columns in `keys`.

    A record that does not come before the `last` one added is hung below that, so that a plain queue is a chain, with
    a constant cost. `remove` needs `is_linked_back`.
    """

    def __init__(
        self, records: Records, root: Cell, keys: Sequence[int], last: Cell | None = None, is_linked_back: bool = False
    ) -> None:
        self.root = root
        self._records = records
        self._keys = keys
        self._last = last
        self._is_linked_back = is_linked_back

    def comes_before(self, one: Node, other: Node) -> Node:
        """Tell whether a record has lower keys than another."""
        *leading, (a, b) = [[self._records.number(record, key) for record in (one, other)] for key in self._keys]
        before = a < b
        for a, b in reversed(leading):
            before = (a < b) | ((a == b) & before)
        return before

    def push(self, record: Node) -> None:
        """Add a record whose keys have been written."""
        self._records.set_link(record, CHILD, 0)
        root = self.root.get()
        if self._last is None:
            self.root.set(self._meld(root, record))
            return
        last = self._last.get()
        overtakes = self.comes_before(record, last)
        top = self._meld(where(overtakes, root, last), record)
        self.root.set(where(overtakes, top, root))
        self._last.set(record)

    def pop(self) -> Node:
        """Take out the first record, and return it."""
        record = self.root.get()
        self.root.set(self._meld_children(record))
        self._forget(record)
        return record

    def remove(self, record: Node) -> None:
        """Take out a record from anywhere."""
        records, root = self._records, self.root.get()
        with when(record != root):
            previous, following = records.link(record, PREVIOUS), records.link(record, NEXT)
            records.set_link(previous, where(records.link(previous, CHILD) == record, CHILD, NEXT), following)
            records.set_link(following, PREVIOUS, previous)
        self.root.set(self._meld(where(record == root, 0, root), self._meld_children(record)))
        self._forget(record)

    def _forget(self, record: Node) -> None:
        if self._last:
            last = self._last.get()
            self._last.set(where(last == record, 0, last))

    def _meld(self, one: Node, other: Node) -> Node:
        """Join two trees, of which either may be empty, and return the root."""
        records = self._records
        # A compiler turns a choice inside a loop into a branch, which would be mispredicted half the time.
        swap = (one ^ other) & -cast(self.comes_before(other, one), "i")
        upper, lower = one ^ swap, other ^ swap
        child = records.link(upper, CHILD)
        records.set_link(lower, NEXT, where(lower == 0, 0, child))
        records.set_link(upper, CHILD, where(lower == 0, child, lower))
        if self._is_linked_back:
            records.set_link(child, PREVIOUS, where(lower == 0, upper, lower))
            records.set_link(lower, PREVIOUS, upper)
        return upper

    def _meld_children(self, record: Node) -> Node:
        """Join a record's children in pairs, and the pairs into one tree."""
        records = self._records
        first = records.link(record, CHILD)
        tree, rest = Variable.holding(first), Variable.holding(records.link(first, NEXT))
        with loop(lambda: rest.get() != 0):
            one = rest.get()
            other = records.link(one, NEXT)
            rest.set(records.link(other, NEXT))
            tree.set(self._meld(tree.get(), self._meld(one, other)))
        return tree.get()


class Map:
    """A digital search tree of records, whose keys are their `RANK`. The bits of a key's hash say which way to go."""

    def __init__(self, records: Records, root: Cell) -> None:
        self._records = records
        self._root = root

    def find(self, key: Node) -> tuple[Node, Node, Node]:
        """Return the record with a key or else 0, and the parent and the column where it hangs or would hang."""
        records = self._records
        pattern = bits(key + 0.0)
        way = Variable.holding((pattern ^ shift_right(pattern, 32)) * _SCRAMBLE)
        found, parent, side = Variable.holding(self._root.get()), Variable.holding(0), Variable.holding(CHILD)
        with loop(lambda: (found.get() != 0) & (records.number(found.get(), RANK) != key)):
            column = where(way.get() < 0, CHILD, NEXT)
            following = records.link(found.get(), column)
            assign({parent: found.get(), side: column, found: following, way: shift_left(way.get(), 1)})
        return found.get(), parent.get(), side.get()

    def insert(self, record: Node, key: Node, parent: Node, side: Node) -> None:
        """Add a record at the place that `find` has returned."""
        self._records.set_number(record, RANK, key)
        for column in CHILD, NEXT:
            self._records.set_link(record, column, 0)
        self._hang(record, parent, side)

    def remove(self, record: Node, parent: Node, side: Node) -> None:
        """Take out a record that `find` has returned. Any leaf below it can take its place."""
        records = self._records
        leaf, above, column = Variable.holding(record), Variable.holding(parent), Variable.holding(side)
        with loop(lambda: (records.link(leaf.get(), CHILD) | records.link(leaf.get(), NEXT)) != 0):
            down = where(records.link(leaf.get(), CHILD) != 0, CHILD, NEXT)
            assign({above: leaf.get(), column: down, leaf: records.link(leaf.get(), down)})
        self._hang(0, above.get(), column.get())
        with when(leaf.get() != record):
            for link in CHILD, NEXT:
                records.set_link(leaf.get(), link, records.link(record, link))
            self._hang(leaf.get(), parent, side)

    def _hang(self, record: Operand, parent: Node, side: Node) -> None:
        with when(parent == 0):
            self._root.set(record)
        with when(parent != 0):
            self._records.set_link(parent, side, record)
