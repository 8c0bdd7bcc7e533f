"""Finds the guards that a body may come to rest on, and which of them are one contact that is written in two ways."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import NamedTuple

from wireloom.compiler.assemble.guards import DIRECTIONS, is_truth
from wireloom.compiler.schedule.tasks import Task, Tasks
from wireloom.compiler.switches.corners import extreme_of_two
from wireloom.compiler.switches.numbering import ValueNumbering, traced
from wireloom.compiler.switches.switch import COMPARISONS
from wireloom.ir.node import CONSTANT, Node, dependents, walk
from wireloom.ir.primitives import elementwise as e
from wireloom.ir.primitives.callbacks import CALL, LIKE
from wireloom.ir.primitives.movement import full

_TYPICAL_DRAW = 0.5
"""A random reset gives the force only its direction, for which any likely draw serves."""
_DEEPEST_SUM = 32
"""Guards are compared as sums through so many operations, and beyond that only as they are written."""
_DIGITS = 12
"""Two factors that agree to so many digits differ only by rounding."""


class Impact(NamedTuple):
    """Guards that are one and the same, and what their resets make of the integrated states."""

    depth: Node
    """What rises through 0 when they fire."""
    guards: dict[Task, float]
    """Each guard, with the factor by which it is the depth."""
    has_conditions: bool
    """A guard also tests the speed, as `h <= 0 and v < 0` does."""
    resets: dict[Node, Node]
    """The new values of the states that are speeds."""
    other_resets: dict[Node, Node]
    typical: dict[Node, Node]
    """Values for the symbols that only a reset can read: its draws, and which elements fire."""


def find_impacts(
    tasks: Tasks, slopes: Mapping[Node, Node], values_of: Callable[[Task], dict[Node, Node]], number: ValueNumbering
) -> list[Impact]:
    """Return the guards whose resets change a state that the guard's own rate may read."""
    by_guard: dict[Task, dict[Node, Node]] = defaultdict(dict)
    draws: dict[Task, dict[Node, Node]] = defaultdict(dict)
    for reset in tasks.with_role("reset"):
        if guard := reset.foreign_guard or tasks.guards.get((reset.block.path, reset.name)):
            changed = {leaf: new for leaf, new in values_of(reset).items() if leaf in slopes and new is not leaf}
            by_guard[guard] |= changed
            draws[guard] |= {draw.symbol: full(draw.symbol.shape, _TYPICAL_DRAW) for draw in reset.draws}
    impacts: dict[Hashable, tuple[Impact, float]] = {}
    for guard, resets in by_guard.items():
        crossing = type(guard.block.block).spec.crossings.get(guard.name)
        if not resets or guard.role != "guard" or not crossing or crossing.direction == "both":
            continue
        direction = DIRECTIONS[crossing.direction]
        if not is_truth(guard.value):
            depth, conditions = guard.value if direction > 0 else -guard.value, []
        elif direction > 0 and (gaps := _contact_first(_gaps_of(guard.value), slopes)):
            depth, *conditions = gaps
        else:
            continue
        speeds = _speeds(depth, resets, slopes)
        if speeds and depth.shape == guard.value.shape and not _runs_as_python([depth, *speeds.values()]):
            form, scale = _form(_terms(depth, 1.0, number))
            first = Impact(depth, {}, bool(conditions), {}, {}, {})
            impact, first_scale = impacts.setdefault((form, depth.shape), (first, scale))
            impact.guards[guard] = direction * scale / first_scale
            impact.resets.update(speeds)
            impact.other_resets.update({leaf: new for leaf, new in resets.items() if leaf not in speeds})
            impact.typical.update({guard.signal: full(guard.signal.shape, 1.0)} | draws[guard])
    return [impact for impact, _ in impacts.values()]


def _speeds(depth: Node, resets: Mapping[Node, Node], slopes: Mapping[Node, Node]) -> dict[Node, Node]:
    """Return those of the resets that may change the rate of a depth."""
    order = walk([depth])
    # A state that the guard reads element by element is a position, which a force does not move.
    positions = {leaf for leaf in resets if leaf is depth or _is_read_whole(order, leaf)}
    in_rate = _in_rate(depth, slopes)
    return {
        leaf: new
        for leaf, new in resets.items()
        if leaf in in_rate and leaf not in positions and depth.shape in ((), leaf.shape)
    }


def _in_rate(node: Node, slopes: Mapping[Node, Node]) -> set[Node]:
    return set(walk(slopes[each] for each in walk([node]) if each in slopes))


def _gaps_of(truth: Node) -> list[Node] | None:
    """Return the differences that are all above 0 where a truth value holds, or None if it is not made so."""
    truth = traced(truth)
    if truth.op is e.TO_FLOAT:
        return _gaps_of(truth.args[0])
    if truth.op in COMPARISONS:
        return [e.cast(truth.args[1], "f") - truth.args[0]]
    if truth.op in (e.AND, e.MULTIPLY) or (truth.op is e.WHERE and e.is_number(truth.args[2], 0)):
        first, second = map(_gaps_of, truth.args[:2])
        return first + second if first and second else None
    return None


def _contact_first(gaps: list[Node] | None, slopes: Mapping[Node, Node]) -> list[Node] | None:
    """Return some gaps with that of a contact first, or None unless all the others test only its speed."""
    for gap in sorted(gaps or (), key=lambda gap: len(_in_rate(gap, slopes))):
        others = [other for other in gaps or () if other is not gap]
        states = [{node for node in walk([other]) if node in slopes} for other in others]
        if all(read and read <= _in_rate(gap, slopes) for read in states):
            return [gap, *others]
    return None


Terms = dict[Hashable, float]
"""A sum: the factor of each of its terms."""


def _terms(node: Node, factor: float, number: ValueNumbering, depth: int = _DEEPEST_SUM) -> Terms:
    """Return `factor * node` as a sum, in a way that does not depend on order, signs, or max against min."""
    node = traced(node)

    def of(part: Node, scale: float) -> Terms:
        return _terms(part, scale, number, depth // len(node.args) - 1)

    is_number = [arg.op is CONSTANT and not arg.shape for arg in node.args]
    if node.op is CONSTANT and not node.shape:
        return {"one": factor * float(node.attr)}
    if depth <= 0:
        return {number(node): factor}
    if node.op is e.NEGATIVE:
        return of(node.args[0], -factor)
    if node.op in (e.ADD, e.SUBTRACT):
        first, second = of(node.args[0], factor), of(node.args[1], factor if node.op is e.ADD else -factor)
        return {term: first.get(term, 0.0) + second.get(term, 0.0) for term in first | second}
    if node.op is e.MULTIPLY and any(is_number):
        scale, scaled = node.args if is_number[0] else node.args[::-1]
        return of(scaled, factor * float(scale.attr))
    if node.op is e.DIVIDE and is_number[1] and node.args[1].attr:
        return of(node.args[0], factor / float(node.args[1].attr))
    if how := extreme_of_two(node):
        sign = 1.0 if how == "max" else -1.0
        return {frozenset(_rounded(of(arg, sign)) for arg in node.args[-2:]): sign * factor}
    return {number(node): factor}


def _rounded(terms: Terms) -> Hashable:
    return frozenset((term, f"{factor:.{_DIGITS}g}") for term, factor in terms.items() if factor)


def _form(terms: Terms) -> tuple[Hashable, float]:
    """Return what is equal for sums that differ by a factor above 0, and the size of this one."""
    scale = max(map(abs, terms.values())) or 1.0
    return _rounded({term: factor / scale for term, factor in terms.items()}), scale


def _is_read_whole(order: list[Node], leaf: Node) -> bool:
    readers = dependents(order, [leaf]) - {leaf}
    return bool(readers) and all(node.op.elementwise or node.op is CALL for node in readers)


def _runs_as_python(roots: Iterable[Node]) -> bool:
    operations = {node.op for node in walk(roots)}
    return CALL in operations and LIKE not in operations
