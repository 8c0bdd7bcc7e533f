"""One history for signals with many different delays, in which each element is read at its own time.

The code loops over the elements, so it does not grow with their number. Each element has its own jumps. One that comes
out of a delay goes on, an order smoother, into the same element alone, and into others only if their values jump.
Following it into all of them would have the solver land on every sum of up to four delays.
"""

import numpy as np

from wireloom.dynamics.loop.delay_history import JUMP_ORDERS, Arrival, DelayHistory, HistoryInputs
from wireloom.dynamics.state_names import StateNames
from wireloom.dynamics.system import Delayed
from wireloom.ir.node import Node
from wireloom.ir.primitives.elementwise import maximum, minimum, where
from wireloom.ir.primitives.movement import take
from wireloom.ir.primitives.reductions import reduce
from wireloom.ir.program import Variable, assign, repeat, when


class SharedHistory(DelayHistory):
    """Is extended like the history of one delay, for which the shortest stands in. Only the reading differs."""

    def __init__(self, delayed: Delayed, names: StateNames, inputs: HistoryInputs, may_be_short: bool) -> None:
        super().__init__(delayed, names, inputs, may_be_short)
        self._orders = names.state("element_orders", (self.size,), storage="table")
        """For each piece: how often a jump of each element at its start is still to be landed on."""
        self.ring.tables.append(self._orders)
        self._entering = names.state("entering_orders", (self.size,))
        """The same at `filled_until`, where there is no piece yet."""

    def value(self, t: Node, delay: Node, head: Node, order: int = 0) -> Node:
        """Write the search for each delayed element, or for a derivative of it."""
        found = Variable.local((self.size,))
        with repeat(self.size) as element:
            own_delay = take(delay, element)
            piece = self._piece_holding(self._sought(t, own_delay), head, element)
            found.put(element, self._piece_at(piece, t - own_delay, order, element))
        return found.get()

    def _find_jumps(self, t: Node, delays: Node) -> Arrival:
        assert self._cursor
        head = self.ring.head.get()
        orders = Variable.holding(0.0)
        remainder = Variable.holding(0.0)
        next_jump = Variable.holding(np.inf)
        with repeat(self.size) as element:
            delay = take(delays, element)
            self._cursor.put(element, self._piece_holding(t - delay, head, element))
            next_out = Variable.holding(self._next_out.at(element))
            own = self._pass_pieces(t, delay, next_out, element)
            self._next_out.put(element, next_out.get())
            self._entering.put(element, maximum(self._entering.at(element), own.orders - 1))
            assign(
                {
                    orders: maximum(orders.get(), own.orders),
                    remainder: where(own.remainder != 0, own.remainder, remainder.get()),
                    next_jump: minimum(next_jump.get(), own.next_jump),
                }
            )
        return Arrival(next_jump.get(), orders.get(), remainder.get())

    def _orders_at_start(self, piece: Node, element: Node | None) -> Node:
        assert element is not None
        return self._orders.element(self.ring.row(piece), element)

    def _await_again(self, read: Node, has_gone_back: Node) -> None:
        head = self.ring.head.get()
        with repeat(self.size) as element, when(take(has_gone_back, element)):
            self._next_out.put(element, self._piece_holding(take(read, element), head, element) + 1)

    def note_jump(self, orders: Node, remainder: Node) -> None:
        """Note that the next piece does not go on smoothly. A jump that came out of no delay may be in any element."""
        # Any order above 0 has the values compared, in case one of them jumps.
        super().note_jump(maximum(orders, 1.0), remainder)
        self._entering.set(where(orders == JUMP_ORDERS, orders, self._entering.get()))

    def exit_of_new_jump(self, t: Node) -> Node:
        """Return when the first of the jumps that go in now, and so have no piece yet, will come out."""
        delays = self._time_to_read(self._delays(t))
        comes_out_later = (self._entering.get() > 0) & (delays > 16 * self._tolerance(t))
        return self._exit_after(t, reduce("min", where(comes_out_later, delays, np.inf)))

    def resolved_step(self, t: Node) -> Node:
        """Return the longest step whose stages see all that comes out of each delay."""
        delays, head = self._delays(t), self.ring.head.get()
        longest = Variable.holding(np.inf)
        with repeat(self.size) as element:
            delay = take(delays, element)
            piece = self._piece_holding(self._sought(t, delay), head, element)
            longest.set(minimum(longest.get(), self._step_reading_from(piece, t, delay, element)))
        return longest.get()

    def _orders_of_new_piece(self, jumping: Node) -> Node:
        orders = where(jumping, JUMP_ORDERS, self._entering.get())
        self._orders.put(self.ring.row(self.ring.head.get()), orders)
        self._entering.set(0.0)
        return reduce("max", orders)
