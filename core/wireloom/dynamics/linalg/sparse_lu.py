"""Sparse LU factorisation, on a pattern and in an order that are fixed at compile time.

No rows are exchanged, so all replicas do the same operations. That is sound here: a poor pivot spoils the stages, the
error estimate rejects the step, and a shorter step strengthens the diagonal.
"""

import math

import numpy as np

from wireloom.dynamics.linalg.elimination import Elimination, plan_elimination
from wireloom.dynamics.linalg.factoring import Factoring
from wireloom.dynamics.linalg.patterns import Pattern
from wireloom.dynamics.linalg.sparsity import jacobian_pattern
from wireloom.dynamics.linalg.substitution import (
    TURN_COST,
    Triangle,
    Turns,
    best_width,
    substitute,
    substitute_unrolled,
    turns_of,
    with_chains,
)
from wireloom.ir.node import Node, constant, symbol, walk
from wireloom.ir.primitives.elementwise import fma, where
from wireloom.ir.primitives.movement import concatenate, ravel, reshape, take
from wireloom.ir.program import Variable, repeat
from wireloom.ir.subroutines import Subroutine

MOST_UNROLLED = 300
"""Factors with up to so many entries are solved by code for each, which takes LLVM up to about 20 ms."""


def plan_sparse(slope: Node, x: Node, most_work: float) -> Factoring | None:
    """Return a sparse factorisation of a slope's Jacobian by x, unless it would take too many multiply-adds."""
    size = x.size
    pattern = jacobian_pattern(slope, x, int(100 * size + most_work / 1000))
    if pattern is None:
        return None
    # One element off the diagonal keeps every table below from being empty.
    pattern |= Pattern.of(np.array([0]), np.array([1]), size, size)
    elimination = plan_elimination(pattern, most_work)
    if elimination is None:
        return None
    reversible = all(node.op.pullback for node in walk([slope]) if node.op.derivative)
    full_rows = _full_rows(pattern) if reversible else np.arange(0)
    colours = _colours(pattern, full_rows)
    return SparseFactoring(pattern, elimination, colours, full_rows) if colours.max() * size < most_work else None


def _full_rows(pattern: Pattern) -> np.ndarray:
    """Return the rows that are cheaper to differentiate backwards, since each would take a colour for every element."""
    lengths = pattern.lengths
    longest = np.argsort(-lengths, kind="stable")
    return longest[: np.argmin(lengths[longest] + 8 * np.arange(len(lengths)))]


def _colours(pattern: Pattern, full_rows: np.ndarray) -> np.ndarray:
    """Give each column the first colour that none of its rows has yet (Curtis, Powell and Reid, 1974)."""
    taken, colours = [0] * pattern.height, []
    for rows in pattern.picked(np.delete(np.arange(pattern.height), full_rows)).transposed().as_lists():
        used = 0
        for row in rows:
            used |= taken[row]
        free = ~used & (used + 1)
        for row in rows:
            taken[row] |= free
        colours.append(free.bit_length() - 1)
    return np.array(colours)


class SparseFactoring(Factoring):
    """Factors into L D U. Entry q couples pivot `pivots[q]` with the later `places[q]`, in both U and L."""

    def __init__(self, pattern: Pattern, elimination: Elimination, colours: np.ndarray, full_rows: np.ndarray) -> None:
        self.colours, self.full_rows, size = colours, full_rows, len(colours)
        self.order, self.starts, self.places, work = elimination
        self.pivots = np.repeat(np.arange(size), np.diff(self.starts))
        self.by_place = np.argsort(self.places, kind="stable")
        is_unrolled = max(2 * len(self.places), size) <= MOST_UNROLLED
        self.turns = self._plan_turns() if is_unrolled else with_chains(self._plan_turns())
        count, width = self.turns.numbers.shape
        self.shape = count + math.ceil(size / width), width
        # These operations are scalar and indirect, so each counts as several.
        self.work, self.solving_work = 4 * work + 40 * len(self.places) + 32 * size, 4 * count * (TURN_COST + width)
        self._unrolled = None
        if is_unrolled:
            side, factors = symbol((size,)), symbol(self.shape)
            self._unrolled = Subroutine([substitute_unrolled(side, self.turns, factors)], [side, factors])
            self.solving_work = 4 * len(self.places) + 4 * size
        rows, columns = pattern.rows, pattern.columns
        product = np.full(size, -1)
        product[full_rows] = colours.max() + 1 + np.arange(len(full_rows))
        sources = np.where(product[rows] < 0, colours[columns] * size + rows, product[rows] * size + columns)
        i, j = np.argsort(self.order)[[rows, columns]]
        entries = np.searchsorted(self.pivots * size + self.places, np.minimum(i, j) * size + np.maximum(i, j))
        # Where each element is among the products, or -1 for a zero.
        self.diagonal, self.pairs = np.full(size, -1), np.full((len(self.places), 2), -1)
        self.diagonal[i[i == j]] = sources[i == j]
        self.pairs[entries[i != j], (i > j)[i != j].astype(int)] = sources[i != j]

    def _plan_turns(self) -> Turns:
        """Return the turns of L and then those of U, in the states' own numbers. Factor 2q is of U, and 2q + 1 of L."""
        last, entries = len(self.order) - 1, np.arange(len(self.places))
        triangles = [
            Triangle(self.places, self.pivots, 2 * entries + 1),
            Triangle(last - self.pivots, last - self.places, 2 * entries),
        ]
        lower, upper = (turns_of(triangle, best_width(triangles)) for triangle in triangles)
        elements = self.order[np.vstack([lower.elements, last - upper.elements])]
        return Turns(elements, np.vstack([lower.numbers, upper.numbers]))

    def diagonal_of(self, products: Node) -> Node:
        return _picked(products, self.diagonal[np.argsort(self.order)])

    def factor(self, products: Node, shift: Node) -> Node:
        """Return the rows of the turns, and after them the inverse pivots. U is scaled so that those come last."""
        diagonal = Variable.holding(shift - _picked(products, self.diagonal))
        pairs = Variable.holding(-_picked(products, self.pairs))
        self._eliminate(diagonal, pairs)
        size, pivots = len(self.order), diagonal.get()
        inverse = 1 / pivots
        scale = take(pivots, constant(self.pivots)) * take(inverse, constant(self.places))
        values = concatenate([-pairs.get()[:, 0] * scale, -pairs.get()[:, 1], inverse])
        numbers = np.ravel(self.turns.numbers)
        places = np.full(math.prod(self.shape), -1)
        places[: numbers.size] = np.where(numbers < 0, -1, numbers // 2 + numbers % 2 * len(self.places))
        places[numbers.size :][:size] = 2 * len(self.places) + np.argsort(self.order)
        return reshape(_picked(values, places), self.shape)

    def solve(self, factors: Node, side: Node) -> Node:
        inverse_pivots = ravel(factors)[self.turns.numbers.size :][: side.size]
        y = self._unrolled(side, factors)[0] if self._unrolled else substitute(side, self.turns, factors)
        return y * inverse_pivots

    def _eliminate(self, diagonal: Variable, pairs: Variable) -> None:
        """Doolittle's method: row and column k are spread out, take what each earlier pivot owes them, and go back."""
        size = len(self.order)
        owed_starts = constant(np.searchsorted(self.places[self.by_place], np.arange(size + 1)))
        starts, places, pivots, by_place = map(constant, (self.starts, self.places, self.pivots, self.by_place))
        spread = Variable.local((size, 2))
        with repeat(size) as k:
            first, last = (Variable.holding(take(starts, at)).get() for at in (k, k + 1))
            with repeat(last, first) as q:
                spread.put(take(places, q), pairs.at(q))
            pivot = Variable.holding(diagonal.at(k))
            with repeat(take(owed_starts, k + 1), take(owed_starts, k)) as owed:
                entry = take(by_place, owed)
                earlier, pair = take(pivots, entry), pairs.at(entry)
                factors = Variable.holding(pair[::-1] * -diagonal.at(earlier)).get()
                pivot.set(fma(factors[0], pair[0], pivot.get()))
                with repeat(Variable.holding(take(starts, earlier + 1)).get(), entry + 1) as q:
                    place = take(places, q)
                    spread.put(place, fma(factors, pairs.at(q), spread.at(place)))
            diagonal.put(k, pivot.get())
            inverse = Variable.holding(1 / pivot.get()).get()
            with repeat(last, first) as q:
                pairs.put(q, spread.at(take(places, q)) * inverse)


def _picked(products: Node, sources: np.ndarray) -> Node:
    return where(sources < 0, 0.0, take(ravel(products), constant(np.maximum(sources, 0))))
