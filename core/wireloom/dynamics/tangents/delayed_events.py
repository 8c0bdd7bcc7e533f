"""What the tangents must know of a delayed signal y(t) = s(t - T), where events move.

A guard or a reset that reads y needs its rate, which is delayed too. And a jump of s that comes later by dT leaves the
delay later by as much. So each element of s gets a *tally*, whose tangent adds up -(size of a jump)*dT, just as that of
an integral of s would. The tally is delayed with s, and where y jumps, their ratio gives dT back.
"""

from typing import NamedTuple

from wireloom.dynamics.system import Delayed
from wireloom.dynamics.tangents.rules import Tangents, rates
from wireloom.dynamics.timebase import ROUNDING
from wireloom.ir.node import Node, constant, symbol
from wireloom.ir.primitives.elementwise import where
from wireloom.ir.primitives.movement import pack
from wireloom.ir.transforms.derivatives import push_forward

_SAME_JUMP = 16 * ROUNDING
"""An instant that follows a jump within this share of the time still sees that jump, but must not count it again."""
_LEAST_JUMP = 1e-11
"""Two pieces of a history that differ by less than this share of the signal meet, but for rounding."""


class JumpTally(NamedTuple):
    """The symbols of one line's tally, now and delayed. They have tangents, and no values."""

    entering: Node
    leaving: Node


class DelayedEvents:
    """The symbols that the delays add for moving events. Without `are_followed` there are none, and all is empty."""

    def __init__(self, tangents: Tangents, are_followed: bool, window: Node) -> None:
        system = tangents.system
        self._tangents = tangents
        self.lines = list(system.delays) if are_followed else []
        self.tallies: dict[Node, JumpTally] = {}
        """By the symbol of each line."""
        self.rates = self.rates_at(system.derivative.values[0])
        """The rate of each delayed signal along the path."""
        self.before: dict[Node, Node] = {}
        """Each delayed signal without the jump that it makes at this instant."""
        if not self.lines:
            return
        self.last_jump_time = tangents.add_variable()
        t, t_start = system.time, tangents.symbols[system.t_start]
        is_new = t - self.last_jump_time > _SAME_JUMP * (abs(t) + abs(t_start))
        jumps, shifts = [], []
        for line in self.lines:
            y, earlier = line.symbol, tangents.earlier(line.symbol)
            rate = self.rates[y]
            is_jump = is_new & (abs(y - earlier) > window * abs(rate) + _LEAST_JUMP * (abs(y) + abs(earlier)))
            self.before[y] = where(is_jump, earlier, y)
            jumps.append(is_jump)
            shifts.append(where(is_jump, self._shift(line, y - earlier), 0.0))
        self.is_jump = pack(jumps, "b")
        self.shifts = pack(shifts)
        """For the elements of all lines: whether each jumps at this instant, and how much later it would."""

    def rates_at(self, slope: Node) -> dict[Node, Node]:
        """Return the rates of the delayed signals while the states, which a delay may follow, move with `slope`."""
        system, found = self._tangents.system, {}
        for line in self.lines:
            (growth,) = rates(line.delay.values, {system.time: constant(1.0), system.x: slope})
            rate = self._tangents.delayed_rate(line.symbol)
            found[line.symbol] = rate * (1 - growth) if line.moves else rate
        return found

    def _shift(self, line: Delayed, jump: Node) -> Node:
        """Add the tally of a line, and return the shift of a jump that leaves it. A moving delay takes no jumps."""
        tangents = self._tangents
        tally = self.tallies[line.symbol] = JumpTally(symbol(jump.shape), symbol(jump.shape))
        tangents.carry(tally.entering)
        tangents.add_delayed(tally.leaving)
        shift = (tangents.seeds[tangents.earlier(tally.leaving)] - tangents.seeds[tally.leaving]) / jump
        (of_delay,) = push_forward(line.delay.values, tangents.seeds)
        return shift if of_delay is None else shift + of_delay

    @property
    def signals(self) -> list[Node]:
        """The signals that enter the lines."""
        return [line.signal.values[0] for line in self.lines]
