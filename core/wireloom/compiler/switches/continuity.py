"""Tells a comparison at which the equations jump from one at which they only have a kink, as in max or sigmoid."""

from collections.abc import Container, Mapping, Sequence

import numpy as np

from wireloom.compiler.switches.numbering import ValueNumbering, traced
from wireloom.ir.elementary.powers import CBRT, POWER
from wireloom.ir.node import CONSTANT, Node, constant, rewrite
from wireloom.ir.primitives import elementwise as e
from wireloom.ir.primitives.callbacks import LIKE
from wireloom.ir.primitives.movement import full, uniform_value
from wireloom.ir.primitives.reductions import reduce

TRIALS = 32
"""At how many arbitrary points the two sides are compared."""
SAME_VALUE = 1e-12
"""Two sides that agree to this relative tolerance differ only by rounding."""
DEPTH = 8
"""How many operations back a value is computed. What lies further back gets an arbitrary value."""
_MAY_HEAL = {e.WHERE, e.MULTIPLY, e.NEGATIVE, e.TO_FLOAT, e.AND, e.OR, e.XOR, e.NOT_EQUAL, e.EQUAL, LIKE}
"""The operations that a difference between the sides is followed through, since a choice or a factor 0 may end it."""


class Continuity:
    """Compares the two sides of comparisons on their boundary. In doubt it finds a jump, which only costs events."""

    def __init__(self, users: Mapping[Node, Sequence[Node]], roots: Container[Node], number: ValueNumbering) -> None:
        self._users = users
        self._roots = roots
        self._number = number
        self._random = np.random.default_rng(0)

    def jumps(self, alike: Sequence[Node], moving: Container[Node]) -> bool:
        """Tell whether a root jumps where some comparisons of the very same operands flip."""
        comparisons = {node: self._number(node.args[0]) < self._number(node.args[1]) for node in alike}
        pinned, level = sorted(alike[0].args, key=lambda arg: arg not in moving)
        arbitrary: dict[int, np.ndarray] = {}
        sides = [ArbitraryValues(self._number, self._random, arbitrary) for _ in range(2)]
        for side, is_flipped in zip(sides, (False, True), strict=True):
            side.values[self._number(pinned)] = side.value(level)
            side.values |= {self._number(n): np.full(TRIALS, holds ^ is_flipped) for n, holds in comparisons.items()}
        differing, seen = list(comparisons), set(comparisons)
        while differing:
            node = differing.pop()
            if node in self._roots:
                return True
            for user in self._users.get(node, ()):
                if user.op not in _MAY_HEAL:
                    return True
                if user not in seen and (user.kind == "b" or _differ(*(side.value(user) for side in sides))):
                    differing.append(user)
                seen.add(user)
        # Where the slope is infinite, as in sign(x)*sqrt(abs(x)), a state reaches the kink in a finite time and stays.
        return any(side.has_met_root_of_zero for side in sides)

    def matters(self, alike: Sequence[Node]) -> Node:
        """Return where flipping such comparisons would change anything, for the other values that they meet now."""
        followed = dict.fromkeys(alike)
        ends = []
        pending = list(alike)
        while pending:
            node = pending.pop()
            users = self._users.get(node, ())
            if node in self._roots or any(user.op not in _MAY_HEAL for user in users):
                ends.append(node)
                continue
            pending += [user for user in users if user not in followed]
            followed |= dict.fromkeys(users)
        first = self._number(alike[0].args[0])
        unchanged = {arg: arg for node in followed for arg in node.args if arg not in followed}
        one_side, other_side = (
            rewrite(ends, unchanged | {n: full(n.shape, (self._number(n.args[0]) == first) ^ flip) for n in alike})
            for flip in (False, True)
        )
        matters = constant(False)
        for one, other in zip(one_side, other_side, strict=True):
            differs = (one != other) & (one == one) & (other == other)
            matters = matters | (differs if differs.shape == alike[0].shape else reduce("any", differs))
        return matters


def _differ(one: np.ndarray, other: np.ndarray) -> bool:
    with np.errstate(all="ignore"):
        one, other = one.astype(float), other.astype(float)
        is_close = (one == other) | (abs(one - other) < SAME_VALUE * (abs(one) + abs(other)))
    is_defined = (one == one) & (other == other)
    return not is_defined.any() or bool((is_defined & ~is_close).any())


class ArbitraryValues:
    """The values of nodes at arbitrary points, for one element of each array, with the trials along an axis."""

    def __init__(self, number: ValueNumbering, random: np.random.Generator, arbitrary: dict[int, np.ndarray]) -> None:
        self.values: dict[int, np.ndarray] = {}
        self.has_met_root_of_zero = False
        self._number = number
        self._random = random
        self._arbitrary = arbitrary

    def value(self, node: Node, depth: int = DEPTH) -> np.ndarray:
        number = self._number(node)
        if number not in self.values:
            self.values[number] = self._computed(traced(node), number, depth)
        return self.values[number].astype(node.dtype)

    def _computed(self, node: Node, number: int, depth: int) -> np.ndarray:
        uniform = uniform_value(node) if node.shape else node
        if uniform is not None and uniform.op is CONSTANT:
            return np.full(TRIALS, uniform.attr)
        # Another comparison takes both its values, so that no rare condition hides a jump.
        if node.op.elementwise and depth and node.op not in (e.LESS, e.LESS_EQUAL):
            args = [self.value(arg, depth - 1) for arg in node.args]
            if node.op in (e.SQRT, CBRT) or (node.op is POWER and (args[1] < 1).any()):
                self.has_met_root_of_zero |= not args[0].any()
            with np.errstate(all="ignore"):
                return np.asarray(node.op.value(node, *args), node.dtype)  # type: ignore[misc]
        if number not in self._arbitrary:
            numbers = self._random.normal(size=TRIALS) * 10 ** self._random.uniform(-2, 3, TRIALS)
            self._arbitrary[number] = numbers > 0 if node.kind == "b" else numbers.astype(node.dtype)
        return self._arbitrary[number]
