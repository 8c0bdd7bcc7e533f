"""Notices a step that has leapt the trough of a sum whose terms cancel, such as x*x - 10*x + 25.001.

No factor of such a sum passes 0 where it is least. So a parabola is laid through its values at the step's ends and in
its middle.
"""

from collections.abc import Sequence

from wireloom.dynamics.solvers.trials import StepSpan
from wireloom.dynamics.solvers.vector_math import sign, smaller
from wireloom.dynamics.system import Part, System
from wireloom.ir.node import Node, walk
from wireloom.ir.primitives.elementwise import ADD, MULTIPLY, NEGATIVE, SUBTRACT, cast, where
from wireloom.ir.primitives.movement import full
from wireloom.ir.program import Variable, assign, repeat

CANCELLED = 0.25
"""The terms of a sum cancel if it is less than this share of their sizes."""


class Troughs:
    """Watches the outermost sums in some divisors."""

    def __init__(self, system: System, divisors: Sequence[Node], moving: set[Node], curved: set[Node]) -> None:
        sums = [node for node in walk(divisors) if node.op in (ADD, SUBTRACT) and node.kind == "f"]
        inner = set(walk([arg for node in sums for arg in node.args]))
        outermost = [node for node in sums if node in curved and node not in inner]
        self._system = system
        self._sums = Part([node for node in outermost if _may_cancel(node, moving)])
        self._cancelled = Part(list(map(_cancels, self._sums.values)))

    def are_near(self, t: Node, x: Node) -> Sequence[Node]:
        """Tell for each sum whether its terms cancel at a time and on some states."""
        return self._system.evaluate(self._cancelled, t, x).values

    def are_leapt(self, step: StepSpan, x: Node, new: Node, dip: float) -> list[Node]:
        """Tell for each sum whether, inside a step from x to new, it falls by a factor `dip` below both its ends."""
        if not self._sums.values:
            return []
        held = [[Variable.holding(full(node.shape, 0.0)) for _ in range(3)] for node in self._sums.values]
        # One copy of the code serves all three places.
        with repeat(3) as number:
            share = cast(number, "f") / 2
            t = step.start + share * (step.end - step.start)
            values = self._system.evaluate(self._sums, t, x + share * (new - x)).values
            for (start, middle, end), value in zip(held, values, strict=True):
                assign({start: middle.get(), middle: end.get(), end: value})
        return [_dips(start.get(), middle.get(), end.get(), dip) for start, middle, end in held]


def _dips(start: Node, middle: Node, end: Node, dip: float) -> Node:
    """Tell whether the parabola through three values comes nearer to 0 between its ends, by a factor `dip`."""
    middle, end = middle * sign(start), end * sign(start)
    start = abs(start)
    curvature = 2 * (start + end - 2 * middle)
    fall = start + curvature - end
    has_vertex = (fall > 0) & (fall < 2 * curvature)
    least = start - fall * (fall / where(has_vertex, 4 * curvature, 1.0))
    return has_vertex & (end > 0) & (dip * least < smaller(start, end))


def _cancels(node: Node) -> Node:
    return abs(node) < CANCELLED * sum(abs(term) for term, _ in _terms(node))


def _terms(node: Node) -> list[tuple[Node, bool]]:
    """Return each term of a sum, and whether it is subtracted."""
    terms, pending = [], [(node, False)]
    while pending:
        term, is_negated = pending.pop()
        if term.op in (ADD, SUBTRACT, NEGATIVE):
            pending += [(arg, is_negated) for arg in term.args[:-1]]
            pending.append((term.args[-1], is_negated == (term.op is ADD)))
        else:
            terms.append((term, is_negated))
    return terms


def _may_cancel(node: Node, moving: set[Node]) -> bool:
    """Tell whether a sum may have a trough away from the zeros of its factors. A sum of squares has none."""
    terms = [(term, is_negated) for term, is_negated in _terms(node) if term in moving]
    if len(terms) > 1:
        return any(is_negated or not is_square(term) for term, is_negated in terms)
    # Horner's rule leaves one moving term, whose factors both move.
    return any(term.op is MULTIPLY and moving.issuperset(term.args) and not is_square(term) for term, _ in terms)


def is_square(node: Node) -> bool:
    """Tell whether a node is the product of another with itself."""
    return node.op is MULTIPLY and node.args[0] is node.args[1]
