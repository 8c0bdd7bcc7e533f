"""The table in which the kernel notes each event for its caller."""

from wireloom.dynamics.timebase import whole
from wireloom.ir.node import Node
from wireloom.ir.primitives.movement import stack, take
from wireloom.ir.program import Variable, repeat, when


class EventLog:
    """A row of `table` holds an event's time and its guard's position. The caller sets `capacity`, and empties it."""

    def __init__(self, guard_count: int) -> None:
        self.guard_count = guard_count
        self.table = Variable((2,), storage="table")
        self.count = Variable()
        self.capacity = Variable(storage="shared")
        self.pauses = Variable((), "b", "shared")
        """Pause after each round of resets, until the caller has emptied the log."""

    def has_room(self) -> Node:
        """Tell whether another round of resets may come, in which every guard could fire."""
        count = self.count.get()
        return (count + self.guard_count <= self.capacity.get()) & ~(self.pauses.get() & (count > 0))

    def add(self, t: Node, fires: Node, positions: Node, count: Node | int) -> None:
        """Note an event for each that fires, among the first `count` of the guards at some positions."""
        with repeat(count) as place, when(take(fires, place)):
            self.table.put(whole(self.count.get()), stack([t, take(positions, place) * 1.0]))
            self.count.set(self.count.get() + 1)
