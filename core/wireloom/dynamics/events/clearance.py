"""Quick proofs that every guard is clear of 0, which spare most steps a search and most instants a look."""

from dataclasses import replace

from wireloom.dynamics.events.gaps import without_nudges
from wireloom.dynamics.events.sides import GuardSides
from wireloom.dynamics.solvers.stepping import StepPolynomial
from wireloom.dynamics.system import Guards, System
from wireloom.ir.node import Node, constant, symbol
from wireloom.ir.primitives.elementwise import where
from wireloom.ir.primitives.reductions import reduce
from wireloom.ir.transforms.bounds import Bounds, Rules, bounds_of, has_bounds
from wireloom.ir.transforms.selecting import choices_from

MOST_GUARDS = 32
"""Of more guards, one is nearly always close to 0, so there is seldom a proof for all."""


def can_be_bounded(system: System, guards: Guards, more_rules: Rules | None = None) -> bool:
    """Tell whether the guards are made of arithmetic for which there are bounds."""
    reads_functions = not set(system.functions).isdisjoint(guards.values.symbols)
    if system.calls_python or reads_functions:
        return False
    return has_bounds(guards.values.values[0], [system.time, system.x], more_rules)


def can_be_cleared(system: System) -> bool:
    """Tell whether a system's guards are few, and can be bounded."""
    assert system.guards
    return system.guards.directions.size <= MOST_GUARDS and can_be_bounded(system, system.guards)


def nearest_along_step(
    system: System, side: Node, step: StepPolynomial, end: Node, overhang: float = 0.0, more_rules: Rules | None = None
) -> Node:
    """Return a bound on how far each guard comes from its side towards 0, in a step and a share of it beyond."""
    assert system.guards
    time, x = symbol(), symbol(system.state.shape)
    (values,) = without_nudges(system.evaluate(system.guards.values, time, x).values)
    given = {time: Bounds(step.start, end + overhang * step.length if overhang else end), x: step.bounds(overhang)}
    given |= {pick: step.part(pick).bounds(overhang) for pick in choices_from(x, [values])}
    low, high = bounds_of(values, given, more_rules)
    return where(side > 0, low, high)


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

    def along_step(self, step: StepPolynomial, end: Node) -> Node:
        """Tell whether every guard keeps clear of 0 on the whole of a step."""
        if not self._is_tried:
            return constant(False)
        nearest = nearest_along_step(self._system, self._sides.side.get(), step, end)
        return reduce("all", self._sides.are_clear(nearest) & ~self._sides.is_flat.get())
