"""What entity nodes have asked to happen: timers, entities in transit, and waits for conditions.

Each of these is a record whose `CALL` names an action and the node that takes it.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from wireloom.dynamics.entities.records import CALL, HEAD, NEXT, RANK, SECOND_RANK, SERIAL, Cell, Heap, Records
from wireloom.dynamics.state_names import StateNames
from wireloom.ir.node import Node, Operand
from wireloom.ir.primitives.elementwise import cast, where
from wireloom.ir.primitives.movement import stack
from wireloom.ir.program import Variable, when

NODE_BITS = 32
"""A call holds the node's number in so many low bits, and the action's number above them."""
EXCESS = SECOND_RANK
"""In a timer: what its exact time exceeds its rounded one by. Carrying that on keeps 0.1 + 0.1 + ... from drifting."""


@dataclass(frozen=True)
class CalendarSizes:
    """What the nodes of a diagram need of the calendar."""

    payload: int
    """The most numbers in a record."""
    records_at_once: int
    """The most records, or rows of the log, that one action adds."""
    logged: int
    """The numbers in a row of the log, or 0 if nothing is logged."""
    cancels_timers: bool


class EntityLog:
    """The first `count` rows of `table` are entities that nodes have logged. The caller sets `capacity`."""

    def __init__(self, width: int) -> None:
        self.table = Variable((width,), storage="table")
        self.count = Variable((), "i")
        self.capacity = Variable((), "i", "shared")

    def add(self, row: Node) -> None:
        self.table.put(self.count.get(), row)
        self.count.set(self.count.get() + 1)


class Calendar:
    """The pending records of one replica. `gauges` starts with the first record that waits for each condition."""

    def __init__(self, names: StateNames, sizes: CalendarSizes, gauges: Variable, stallers: int) -> None:
        self.names = names
        self.sizes = sizes
        self.gauges = gauges
        self.records = Records(names.within("records"), sizes.payload)
        self.log = EntityLog(sizes.logged) if sizes.logged else None
        self.first_timer = names.state("first_timer", kind="i")
        self.timers = Heap(self.records, _cell(self.first_timer), (RANK, SERIAL), None, sizes.cancels_timers)
        self.afterwards = Heap(self.records, _cell(names.state("first_afterwards", kind="i")), (SERIAL,))
        self.cursor = names.state("cursor", kind="i")
        """The record in transit after which the next one goes."""
        self.excess = names.state("excess")
        """What the exact time of this instant exceeds `now` by."""
        self.unfinished = names.state("unfinished", kind="i")
        """A call that must come before all others, since it completes the last action, or 0."""
        self._serials = names.state("serials")
        self._ids = names.state("ids")
        self.stalls = names.state("stalls", (stallers, 4))
        """For each node, if there can be a deadlock: what it last told `stall`, and since when it has been stalled."""
        self.may_be_stuck = names.state("may_be_stuck", kind="b")
        """A node has stalled since the caller last looked for a deadlock."""
        self.now = Variable((), "f", "local")
        self.record = Variable((), "i", "local")
        """The record whose action is being taken. It is freed afterwards."""
        self.fault = Variable((), "f", "local")
        """The failure code of that action, or 0."""

    def start(self) -> None:
        self.records.start()
        self.cursor.set(HEAD)

    def serial(self) -> Node:
        """Return a number that is higher than any before."""
        number = self._serials.get() + 1
        self._serials.set(number)
        return number

    def new_id(self) -> Node:
        self._ids.set(self._ids.get() + 1)
        return self._ids.get()

    def stall(self, node: Node, is_stalled: Node, awaits_links: Node, borrows: Node) -> None:
        """Note what a node says of its progress."""
        since = where(self.stalls.element(node, 0) != 0, self.stalls.element(node, 3), self.now.get())
        self.stalls.put(node, stack([cast(each, "f") for each in (is_stalled, awaits_links, borrows, since)]))
        self.may_be_stuck.set(self.may_be_stuck.get() | is_stalled)

    def new_call(self, call: Operand, payload: Sequence[Operand] = ()) -> Node:
        """Return a record that is not scheduled yet."""
        record = self.records.new(payload)
        self.records.set_link(record, CALL, call)
        return record

    def enter(self, heap: Heap, record: Node, ranks: Sequence[Operand] = (), sign: float = 1.0) -> None:
        """Add a record to a heap: behind all that have the same ranks, or with a `sign` of -1 before them."""
        for column, rank in zip((RANK, SECOND_RANK), ranks, strict=False):
            self.records.set_number(record, column, rank)
        self.records.set_number(record, SERIAL, self.serial() * sign)
        heap.push(record)

    def set_timer(self, record: Node, delay: Node) -> None:
        """Schedule a record after a delay. The rounding error of its time comes from Knuth's two-sum."""
        now = self.now.get()
        delay = delay + self.excess.get()
        time = now + delay
        added = time - now
        self.enter(self.timers, record, (time, (now - (time - added)) + (delay - added)))

    def put_in_transit(self, record: Node) -> None:
        """Schedule a record for this instant, behind those from the present action and ahead of all older ones."""
        cursor = self.cursor.get()
        self.records.set_link(record, NEXT, self.records.link(cursor, NEXT))
        self.records.set_link(cursor, NEXT, record)
        self.cursor.set(record)

    def waiters(self, condition: Operand) -> Heap:
        """Return the records that wait for the condition with this number."""
        root = Cell(lambda: cast(self.gauges.at(condition), "i"), lambda record: self.gauges.put(condition, record))
        return Heap(self.records, root, (RANK, SECOND_RANK, SERIAL))

    def fail(self, fails: Operand, code: Operand) -> None:
        """End the run after this action if a condition holds. The first failure counts."""
        with when(fails, rare=True):
            self.fault.set(where(self.fault.get() == 0, code, self.fault.get()))


def _cell(variable: Variable) -> Cell:
    return Cell(variable.get, variable.set)
