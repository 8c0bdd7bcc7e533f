"""The tangents of delayed signals: y(t) = s(t - T) gives dy(t) = ds(t - T) - s'(t - T) dT."""

from dataclasses import replace

from wireloom.dynamics.faults import Fault, Faults
from wireloom.dynamics.system import Delayed, Part
from wireloom.dynamics.tangents.rules import Rule, rates
from wireloom.dynamics.tangents.saltation import Saltation
from wireloom.dynamics.tangents.tangent_propagation import Directions
from wireloom.dynamics.timebase import time_tolerance
from wireloom.ir.node import Node, constant, rewrite
from wireloom.ir.primitives.movement import pack, ravel, repeat_last
from wireloom.ir.primitives.reductions import reduce
from wireloom.ir.transforms.derivatives import push_forward

_JUMPS = (
    "its delay follows a signal, and its input jumps or starts away from 'initial', so the study has no slope for "
    "the time at which that comes out. Let 'initial' be the input's first value, and smooth its jumps with a LowPass"
)
_NO_DELAY = (
    "its delay is 0, and its input jumps at a time that the parameters move, so the study has no slope there. "
    "Give it a delay above 0, or take it out"
)
_SHORTEST = 32
"""The solver does not land where a jump leaves a delay of at most so many tolerances on time."""


class DelayTangents:
    """The delay lines of the tangents, and the rule for a delayed jump."""

    def __init__(self, directions: Directions, saltation: Saltation, faults: Faults) -> None:
        self.directions = directions
        self._faults = faults
        self.tangents = directions.tangents
        self.system = system = self.tangents.system
        self._saltation = saltation
        self._events = saltation.delayed
        self.shifts = push_forward([line.delay.values[0] for line in system.delays], self.tangents.seeds)
        """How each delay itself moves."""

    def plain_lines(self) -> list[Delayed]:
        """Return the system's own lines. One whose delay follows a signal must carry no jump that could shift."""
        lines = []
        for line in self.system.delays:
            fault = Fault(self._faults[line.code].block, _JUMPS)
            takes_no_jumps = line.moves and line.symbol in self.tangents.delayed_rates
            lines.append(replace(line, jump_code=self._faults.add(1, [fault].__getitem__) if takes_no_jumps else None))
        return lines

    def checks(self) -> Part:
        """Return the check that no jump whose time moves has entered a delay too short to land on its exit."""
        system, tangents = self.system, self.tangents
        shortest = _SHORTEST * time_tolerance(system.time, tangents.symbols[system.t_start])
        fails = []
        for line in self._events.lines:
            (tally,) = self.directions.of([tangents.seeds[self._events.tallies[line.symbol].entering]])
            fails.append(reduce("any", reduce("any", tally != 0, -1) & (line.delay.values[0] <= shortest)))
        faults = [Fault(self._faults[line.code].block, _NO_DELAY) for line in self._events.lines]
        return Part([], pack(fails, "b"), self._faults.add(len(faults), faults.__getitem__))

    def lines(self) -> list[Delayed]:
        """Return a delay line for the tangents of each of the system's lines."""
        system = self.system
        lines = []
        along_path = {system.time: constant(1.0), system.x: system.derivative.values[0], **self._events.rates}

        def tangent_of(signal: Part, shift: Node | None) -> Part:
            (tangent,) = self.tangents.of(signal.values)
            if shift is not None:
                tangent = tangent - rates(signal.values, along_path)[0] * shift
            return Part([ravel(*self.directions.of([tangent]))])

        def rate_of(signal: Part) -> Part:
            return Part(rates(signal.values, along_path))

        for line, shift in zip(system.delays, self.shifts, strict=True):
            fixed_shift = None if line.moves else shift
            past = line.past and tangent_of(line.past, fixed_shift)
            own = self.directions.delayed[line.symbol]
            delay = (
                Part([ravel(repeat_last(line.delay.values[0], self.directions.count))])
                if line.is_shared
                else line.delay
            )
            lines.append(replace(line, symbol=own, signal=tangent_of(line.signal, fixed_shift), delay=delay, past=past))
            if (rate := self.tangents.delayed_rates.get(line.symbol)) is not None:
                past = line.past and rate_of(line.past)
                lines.append(replace(line, symbol=rate, signal=rate_of(line.signal), past=past))
            if tally := self._events.tallies.get(line.symbol):
                signal = tangent_of(Part([tally.entering]), None)
                own = self.directions.delayed[tally.leaving]
                lines.append(replace(line, symbol=own, signal=signal, delay=delay, past=None))
        return lines

    def at_jumps(self) -> tuple[Rule, dict[Node, Node]]:
        """Return the rule for a jump that leaves a delay, and what to remember of it.

        With a longer delay, the states go on longer as before the jump.
        """
        if self._events.lines:
            return self._saltation.at_delayed_jumps()
        x = self.system.x
        (f,) = self.system.derivative.values
        tangent = self.tangents.seeds[x]
        so_far: dict[Node, Node] = {}
        after = f
        for line, shift in zip(self.system.delays, self.shifts, strict=True):
            if shift is not None and not line.moves:
                so_far[line.symbol] = self.tangents.earlier(line.symbol)
                (before,) = rewrite([f], so_far)
                tangent = tangent + (before - after) * shift
                after = before
        return {x: tangent} if so_far else {}, {}
