"""Notices a step that has leapt a rational bump, such as 1/(1 + x**8).

The bump lies where a factor in the divisor passes 0. So when such a factor changes its sign in a step, the divisor is
computed with 0 in its place. If that is much less than at both ends of the step, the stages may have missed the bump.
An error estimate also sees too little of the bump's flanks, unless the divisor changes gradually on them.
"""

from functools import reduce as fold

from wireloom.dynamics.solvers.trials import StepSpan
from wireloom.dynamics.solvers.troughs import Troughs, is_square
from wireloom.dynamics.solvers.vector_math import larger, smaller
from wireloom.dynamics.system import Part, System
from wireloom.ir.elementary.powers import HYPOT, POWER
from wireloom.ir.node import CONSTANT, Node, dependents, rebuild, rewrite, symbol, walk
from wireloom.ir.primitives.elementwise import ABSOLUTE, ADD, DIVIDE, FMA, MULTIPLY, SUBTRACT, bit_or, where
from wireloom.ir.primitives.movement import full
from wireloom.ir.primitives.newton import residuals_at_roots
from wireloom.ir.primitives.reductions import REDUCE, reduce
from wireloom.ir.program import Variable, assign, repeat, when

LARGEST_DIP = 2.0
"""Within a step, a divisor may fall by this factor below its values at the ends. An end then lies on the bump."""
LARGEST_CHANGE = 16.0
"""From one end of a step to the other, a divisor may change by this factor."""
GENTLE_SHARE = 0.25
"""The divisors are not computed while their factors change by less than this share in a step."""


class Bumps:
    """Watches the divisors in the slope and in the guards that are a constant plus products or powers of what moves."""

    def __init__(self, system: System) -> None:
        roots = [*system.derivative.values, *(system.guards.values.values if system.guards else [])]
        order = walk([*roots, *residuals_at_roots(walk(roots))])
        moving = dependents(order, system.moving_symbols)
        curved = dependents(order, [node for node in order if _factors(node, moving)])
        # A divisor without a constant term, such as a distance cubed, has a pole, which the steps feel from afar.
        lifted = dependents(order, [node for node in order if _adds_constant(node, moving, curved)])
        self._system = system
        self._divisors = list(dict.fromkeys(divisor for node in order if (divisor := _divisor(node)) in lifted))
        factors = (factor for node in walk(self._divisors) for factor in _factors(node, moving))
        self.factors = Part(list(dict.fromkeys(factor for factor in factors if not is_square(factor))))
        """The factors in those divisors. If there are none, no step needs to be looked at."""
        self._troughs = Troughs(system, self._divisors, moving, curved)

    def is_leapt(self, step: StepSpan, x: Node, new: Node) -> Node:
        """Tell whether a step from x to new has leapt a bump, or its flank."""
        first = self._system.evaluate(self.factors, step.start, x).values
        last = self._system.evaluate(self.factors, step.end, new).values
        crossed = [before * after < 0 for before, after in zip(first, last, strict=True)]
        is_leapt = Variable.holding(False)
        is_abrupt = [
            abs(after - before) > GENTLE_SHARE * abs(before) for before, after in zip(first, last, strict=True)
        ]
        is_near_trough = [*self._troughs.are_near(step.start, x), *self._troughs.are_near(step.end, new)]
        with when(_any([*is_abrupt, *is_near_trough]), rare=True):
            is_unresolved = self._is_unresolved(crossed, step, x, new)
            is_leapt.set(_any([is_unresolved, *self._troughs.are_leapt(step, x, new, LARGEST_DIP)]))
        return is_leapt.get()

    def _is_unresolved(self, crossed: list[Node], step: StepSpan, x: Node, new: Node) -> Node:
        """Tell whether some divisor changes too much in a step, or would be far smaller with 0 for crossed factors."""
        masks = {factor: symbol(factor.shape, "b") for factor in self.factors.values}

        def zeroed(node: Node, args: list[Node]) -> Node:
            return where(masks[node], 0.0, rebuild(node, args)) if node in masks else rebuild(node, args)

        both = Part([*self._divisors, *rewrite(self._divisors, {}, zeroed)])
        given = dict(zip(masks.values(), crossed, strict=True))
        starts, ends = ([Variable.holding(full(value.shape, 0.0)) for value in both.values] for _ in range(2))
        # One copy of the code serves both ends.
        with repeat(2) as number:
            t, states = where(number == 0, step.start, step.end), where(number == 0, x, new)
            values = self._system.evaluate(both, t, states, given).values
            for start, end, value in zip(starts, ends, values, strict=True):
                assign({start: end.get(), end: abs(value)})
        sizes = [(start.get(), end.get()) for start, end in zip(starts, ends, strict=True)]
        count = len(self._divisors)
        return _any([_is_too_coarse(*real, *least) for real, least in zip(sizes[:count], sizes[count:], strict=True)])


def _is_too_coarse(before: Node, after: Node, least_before: Node, least_after: Node) -> Node:
    """Judge a step by a divisor's sizes at its ends, and by those with 0 for the factors that have passed 0."""
    dips = (before > LARGEST_DIP * least_before) & (after > LARGEST_DIP * least_after)
    is_steep = larger(before, after) > LARGEST_CHANGE * smaller(before, after)
    # No step is short enough for a divisor that reaches 0.
    return (dips | is_steep) & (least_before > 0) & (least_after > 0)


def _any(conditions: list[Node]) -> Node:
    return fold(bit_or, (reduce("any", each) for each in conditions))


def _divisor(node: Node) -> Node | None:
    """Return what a node divides by. A power may do so, unless its exponent is known to be positive."""
    if node.op is POWER:
        base, exponent = node.args
        return None if exponent.op is CONSTANT and (exponent.attr > 0).all() else base
    return node.args[1] if node.op is DIVIDE else None


def _factors(node: Node, moving: set[Node]) -> list[Node]:
    """Return the moving arguments at whose zeros a node may have its least value."""
    if node.kind != "f":
        return []
    if node.op in (MULTIPLY, FMA, REDUCE) and len(node.args) > 1:
        return list(node.args[:2]) if moving.issuperset(node.args[:2]) else []
    if node.op in (POWER, ABSOLUTE, HYPOT):
        return [arg for arg in (node.args[:1] if node.op is POWER else node.args) if arg in moving]
    return []


def _adds_constant(node: Node, moving: set[Node], curved: set[Node]) -> bool:
    """Tell whether a node adds what does not move in a step to a product or a power of what does."""
    return node.op in (ADD, SUBTRACT, FMA, HYPOT) and node in curved and not moving.issuperset(node.args)
