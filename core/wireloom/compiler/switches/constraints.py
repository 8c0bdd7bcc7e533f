"""The multipliers that keep some gaps constant: the mean side of a sliding switch, or the force on a body at rest."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from wireloom.compiler.schedule.white_noise import is_linear
from wireloom.ir.checks import collecting_checks
from wireloom.ir.node import Node, Operand, constant, dependents, rewrite, symbol, walk
from wireloom.ir.numpy_api.linear_algebra import solve
from wireloom.ir.primitives import elementwise as e
from wireloom.ir.primitives.linear_solve import UNROLLED, diagonal, lu_factor
from wireloom.ir.primitives.movement import broadcast_to, full, move_axis, pack, ravel, reshape, stack, unpack
from wireloom.ir.primitives.newton import fixed_point
from wireloom.ir.primitives.reductions import reduce
from wireloom.ir.transforms.derivatives import jacobian, push_forward

MOST_COUPLED = 100
"""So many gaps may act on each other's rates. Each evaluation of the derivative solves a dense system of that size."""
SINGULAR = 1e-9
"""A pivot below this, of a matrix whose diagonal is 1, is taken for 0."""
COMPLIANCE = 1e-8
"""Added to the diagonal of a singular matrix, so that what holds one motion twice shares the load."""


@dataclass(frozen=True, eq=False)
class Constraint:
    """While the symbol `is_active` holds, the symbol `multiplier` takes the value that keeps `gap` constant."""

    gap: Node
    multiplier: Node
    is_active: Node
    is_contact: bool = False
    """No signal shows its multiplier, so that need not be unique, as it is not under a table with four legs."""


class Solution(NamedTuple):
    """What is known of one constraint. `gain` may read the multipliers' symbols, and the other nodes do not."""

    multiplier: Node
    gain: Node
    """The slope of the gap's rate by the multiplier, were it active. Below 0, the multiplier can hold the gap."""
    is_singular: Node
    """The active constraints of its group contradict each other, or do not determine the switches' mean sides."""
    impulse: Node
    """The integral of the multiplier that would take the active gaps of its group to 0."""
    group: "ConstraintGroup"


class ConstraintGroup(NamedTuple):
    """Constraints that act on each other. If `is_elementwise`, only their matching elements do."""

    members: list[Constraint]
    is_elementwise: bool

    @property
    def is_single(self) -> bool:
        """Whether each element is solved for alone. Its multiplier is then known even while it is not active."""
        return self.is_elementwise and len(self.members) == 1


def choice_for(solution: Solution) -> Callable[[Node, Operand, Operand], Node]:
    """Return `rarely`, to skip what reads a multiplier while it is idle. A group's would be solved in each branch."""
    return e.rarely if solution.group.is_single else e.where


def slope_by(root: Node, source: Node) -> Node:
    """Return the derivative of a node when all elements of a symbol rise together."""
    (slope,) = push_forward([root], {source: full(source.shape, 1.0)})
    return full(root.shape, 0.0) if slope is None else broadcast_to(slope, root.shape)


def solve_constraints(constraints: Sequence[Constraint], motion: Mapping[Node, Node]) -> dict[Constraint, Solution]:
    """Solve for the multipliers, given the rates of the time and of the states in `motion`.

    A constraint is left out if its multiplier does not act on its own gap, or if its group is too large.
    """
    with collecting_checks():
        tangents = push_forward([each.gap for each in constraints], motion)
        rates = {
            each: broadcast_to(rate, each.gap.shape)
            for each, rate in zip(constraints, tangents, strict=True)
            if rate is not None
        }
        solutions: dict[Constraint, Solution] = {}
        for group in _groups(rates):
            if group.is_elementwise or sum(member.gap.size for member in group.members) <= MOST_COUPLED:
                solutions |= _solve(group, [rates[member] for member in group.members])
    return solutions


def _groups(rates: Mapping[Constraint, Node]) -> list[ConstraintGroup]:
    """Return the connected sets of constraints whose multipliers act on each other's rates."""
    by_multiplier = {each.multiplier: each for each in rates}
    acting = {each: [by_multiplier[n] for n in walk([rate]) if n in by_multiplier] for each, rate in rates.items()}
    joined = {each: [each] for each in rates if each in acting[each]}
    for each in joined:
        for other in acting[each]:
            if other in joined and joined[other] is not joined[each]:
                both = joined[each] + joined[other]
                joined.update(dict.fromkeys(both, both))
    sets = {id(members): members for members in joined.values()}.values()
    return [
        ConstraintGroup(members, _is_elementwise(members, [rates[member] for member in members])) for members in sets
    ]


def _is_elementwise(members: list[Constraint], rates: list[Node]) -> bool:
    shape = members[0].gap.shape
    if len(members) > UNROLLED or any(member.gap.shape != shape for member in members):
        return False
    multipliers = {member.multiplier for member in members}
    if not shape or all(node.op.elementwise for node in dependents(walk(rates), multipliers) - multipliers):
        return True
    if len(members) > 1 or rates[0].size <= UNROLLED:
        return False
    from wireloom.dynamics.linalg.sparsity import jacobian_pattern

    pattern = jacobian_pattern(ravel(rates[0]), members[0].multiplier, 100 * rates[0].size)
    return pattern is not None and np.array_equal(pattern.rows, pattern.columns)


def _is_affine(rates: list[Node], multipliers: list[Node]) -> bool:
    varying = set(multipliers)
    for node in walk(rates):
        marks = [arg in varying for arg in node.args]
        if any(marks) and not (node.op in (e.EQUAL, e.NOT_EQUAL) and node.args[0] is node.args[1]):
            if not is_linear(node, marks):
                return False
            varying.add(node)
    return True


def _solve(group: ConstraintGroup, rates: list[Node]) -> dict[Constraint, Solution]:
    members = group.members
    unknowns = [member.multiplier for member in members]
    if_active = [
        rewrite([rate], {member.is_active: full(rate.shape, True)})[0]
        for member, rate in zip(members, rates, strict=True)
    ]
    gains = [_own_slopes(rate, unknown, group) for rate, unknown in zip(if_active, unknowns, strict=True)]
    at_zero = {unknown: full(unknown.shape, 0.0) for unknown in unknowns}
    if group.is_single:
        rate, gain = rewrite([if_active[0], gains[0]], at_zero)
        multipliers, impulses = ([e.where(gain != 0, -side / gain, 0.0)] for side in (rate, members[0].gap))
        is_singular = constant(False)
        rates, is_held = if_active, [gain != 0]
    else:
        multipliers, impulses, is_singular = _solve_coupled(group, rates, at_zero)
        is_held = [member.is_active for member in members]
    if not _is_affine(rates, unknowns):
        sizes = [abs(gain) for gain in rewrite(gains, at_zero)]
        values = [
            e.where(held & (size > 0), unknown + rate / size, 0.0)
            for held, size, unknown, rate in zip(is_held, sizes, unknowns, rates, strict=True)
        ]
        roots = fixed_point(unknowns, values, multipliers)
        # With no root, the gap cannot be held, and the first estimate tells on which side it goes.
        multipliers = [e.where(r == r, r, 2 * np.sign(first)) for r, first in zip(roots, multipliers, strict=True)]
    return {
        member: Solution(multiplier, gain, is_singular, impulse, group)
        for member, multiplier, gain, impulse in zip(members, multipliers, gains, impulses, strict=True)
    }


def _own_slopes(rate: Node, unknown: Node, group: ConstraintGroup) -> Node:
    """Return the slope of each element of a rate by the matching element of its multiplier."""
    if group.is_elementwise or not rate.shape:
        return slope_by(rate, unknown)
    return reshape(diagonal(reshape(jacobian(rate, unknown), (rate.size, rate.size))), rate.shape)


def _solve_coupled(
    group: ConstraintGroup, rates: list[Node], at_zero: dict[Node, Node]
) -> tuple[list[Node], list[Node], Node]:
    """Return the multipliers, the impulses, and whether the matrix is singular. Its first axes are the unknowns'."""
    members = group.members
    shapes = [rate.shape for rate in rates]
    if group.is_elementwise:
        joined = stack
        matrix = stack([stack([slope_by(rate, unknown) for unknown in at_zero]) for rate in rates])
        (matrix,) = rewrite([matrix], at_zero)
    else:
        joined = pack
        vector = symbol((sum(rate.size for rate in rates),))
        (packed,) = rewrite([pack(rates)], dict(zip(at_zero, unpack(vector, shapes), strict=True)))
        (matrix,) = rewrite([jacobian(packed, vector)], {vector: full(vector.shape, 0.0)})
    gains = diagonal(matrix)
    is_active = joined([e.cast(member.is_active, "f") for member in members]) != 0
    is_held = is_active & (gains < 0)
    identity = np.eye(len(matrix)).reshape(matrix.shape[:2] + (1,) * (matrix.ndim - 2))

    def scaled(counts: Node) -> Node:
        return e.where(counts[:, None] & counts[None], matrix / gains[:, None], identity)

    def is_singular(counts: Node) -> Node:
        return ~reduce("all", abs(diagonal(lu_factor(scaled(counts)))) > SINGULAR, 0)

    is_switch = joined([full(member.gap.shape, float(not member.is_contact)) for member in members]) != 0
    has_contacts = any(member.is_contact for member in members)
    is_redundant = is_singular(is_held) if has_contacts else constant(False)
    stacked = move_axis(move_axis(scaled(is_held) + e.where(is_redundant, COMPLIANCE, 0.0) * identity, 0, -1), 0, -1)

    def solved(residuals: list[Node]) -> tuple[Node, list[Node]]:
        right_side = e.where(is_held, -joined(residuals) / gains, 0.0)
        solution = move_axis(solve(stacked, move_axis(right_side, 0, -1)[..., None])[..., 0], -1, 0)
        is_huge = reduce("max", abs(solution), 0) * COMPLIANCE**0.5 > reduce("max", abs(right_side), 0)
        return is_redundant & is_huge, list(solution) if group.is_elementwise else unpack(solution, shapes)

    contradict, multipliers = solved(rewrite(rates, at_zero))
    _, impulses = solved([member.gap for member in members])
    return multipliers, impulses, contradict | is_singular(is_held & is_switch)
