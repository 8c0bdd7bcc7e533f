"""Quick proofs that every guard is clear of 0, which spare most steps a search and most instants a look."""

from dataclasses import replace

from wireloom.dynamics.events.gaps import without_nudges
from wireloom.dynamics.events.sides import GuardSides
from wireloom.dynamics.system import Guards, System
from wireloom.ir.node import Node, constant, symbol
from wireloom.ir.primitives.elementwise import where
from wireloom.ir.primitives.reductions import reduce
from wireloom.ir.transforms.bounds import Bounds, bounds_of, has_bounds

MOST_GUARDS = 32
"""Of more guards, one is nearly always close to 0, so the proofs would only add work."""


def can_be_cleared(system: System) -> bool:
    """Tell whether a system's guards are few, and made of arithmetic that can be bounded."""
    guards = system.guards
    assert guards
    return (
        guards.directions.size <= MOST_GUARDS
        and not system.calls_python
        and set(system.functions).isdisjoint(guards.values.symbols)
        and has_bounds(guards.values.values[0], [system.time, system.x])
    )


class Clearance:
    """Proves it where the guards `can_be_cleared`. Elsewhere it answers False."""

    def __init__(self, system: System, guards: Guards, sides: GuardSides) -> None:
        self._system = system
        self._sides = sides
        self._is_tried = can_be_cleared(system)
        values = guards.values
        self._values = replace(values, values=without_nudges(values.values)) if self._is_tried else values

    def now(self, t: Node, x: Node | None = None) -> Node:
        """Tell whether a look at the guards would find nothing, and change nothing, perhaps at other states."""
        if not self._is_tried:
            return constant(False)
        guards = self._system.evaluate(self._values, t, x)
        return reduce("all", self._sides.are_clear(guards.values[0])) & ~reduce("any", guards.fails)

    def along_step(self, start: Node, end: Node, states: Bounds) -> Node:
        """Tell whether every guard keeps clear of 0 on the whole of a step, in which the states have these bounds."""
        if not self._is_tried:
            return constant(False)
        time, x = symbol(), symbol(self._system.state.shape)
        (values,) = self._system.evaluate(self._values, time, x).values
        low, high = bounds_of(values, {time: Bounds(start, end), x: states})
        nearest = where(self._sides.side.get() > 0, low, high)
        return reduce("all", self._sides.are_clear(nearest) & ~self._sides.is_flat.get())
