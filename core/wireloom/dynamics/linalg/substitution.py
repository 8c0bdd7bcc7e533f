"""Solving with sparse triangular factors, as one loop over a table.

A turn of the loop takes some known elements, each times a factor, off one element. Turns that do not wait for each
other stand side by side, so that the processor overlaps them.
"""

from typing import NamedTuple

import numpy as np

from wireloom.dynamics.solvers.vector_math import paired_sum
from wireloom.ir.node import Node, constant
from wireloom.ir.primitives.elementwise import fma
from wireloom.ir.primitives.movement import stack, take
from wireloom.ir.program import Variable, assign, repeat

WIDTHS = 1, 2, 4, 8
"""How many elements a turn may take."""
TURN_COST = 1.5
"""What a turn costs beside its elements, in units of an element."""
LAGS = 1, 2
"""How many turns apart the links of a chain may be. A band is eliminated from both its ends in turn."""
LEAST_CHAINED = 0.5
"""If a smaller share of the turns are links of a chain, the processor finds enough others to overlap."""


class Triangle(NamedTuple):
    """Entry q of a triangular factor takes element `sources[q]`, times the factor `numbers[q]`, off `targets[q]`.

    A source is a lower number than its target.
    """

    targets: np.ndarray
    sources: np.ndarray
    numbers: np.ndarray


class Turns(NamedTuple):
    """A row for each turn: its target and then its sources, and the numbers of its factors, or -1 for none."""

    elements: np.ndarray
    numbers: np.ndarray
    lag: int = 0
    """If not 0, each turn has one more factor, for the result of so many turns before."""


def best_width(triangles: list[Triangle]) -> int:
    """Return the width of a turn at which some triangles take the least time."""
    lengths = np.concatenate([np.bincount(triangle.targets) for triangle in triangles])
    return min(WIDTHS, key=lambda width: np.ceil(lengths / width).sum() * (TURN_COST + width))


def turns_of(triangle: Triangle, width: int) -> Turns:
    """Cut each row of a triangle into turns, and order those by the longest chain of rows that they wait for."""
    targets, sources, numbers = (each[np.lexsort((triangle.sources, triangle.targets))] for each in triangle)
    bounds = np.searchsorted(targets, np.arange(targets[-1] + 2))
    depth = np.zeros(len(bounds), int)
    for row in np.flatnonzero(np.diff(bounds)).tolist():
        depth[row] = depth[sources[bounds[row] : bounds[row + 1]]].max() + 1
    # In each row, the source that is ready last comes last. Rows that no other waits for must not part a chain's links.
    by_readiness = np.lexsort((depth[sources], targets))
    sources, numbers = sources[by_readiness], numbers[by_readiness]
    depth[np.bincount(sources, minlength=len(depth)) == 0] = len(depth)
    part, place = np.divmod(np.arange(len(targets)) - bounds[targets], width)
    starts = place == 0
    turn = np.cumsum(starts) - 1
    elements = np.column_stack([targets[starts], *[sources[starts]] * width])
    elements[turn, place + 1] = sources
    factors = np.full((len(elements), width), -1)
    factors[turn, place] = numbers
    order = np.lexsort((part[starts], depth[targets[starts]]))
    return Turns(elements[order], factors[order])


def with_chains(turns: Turns) -> Turns:
    """If many turns need the result of one just before, as along a band, let them take it from a register."""
    elements, width = turns.elements.copy(), turns.numbers.shape[1]

    # How many turns ago each turn's last source was last written, or 0 if that was longer ago.
    ages = np.zeros(len(elements), int)
    for lag in reversed(LAGS):
        ages[lag:][elements[lag:, -1] == elements[:-lag, 0]] = lag
    lag = max(LAGS, key=lambda lag: np.count_nonzero(ages == lag))
    chained = ages == lag
    if chained.mean() < LEAST_CHAINED:
        return turns
    numbers = np.column_stack([turns.numbers, np.where(chained, turns.numbers[:, -1], -1)])
    numbers[chained, width - 1] = -1
    elements[chained, -1] = elements[chained, 0]
    return Turns(elements, numbers, lag)


def substitute_unrolled(side: Node, turns: Turns, factors: Node) -> Node:
    """Do as `substitute` does with code for each entry, so that no element waits for memory."""
    y = list(side)
    for turn, place in np.argwhere(turns.numbers >= 0).tolist():
        target, source = turns.elements[turn, [0, place + 1]]
        y[target] = fma(factors[turn, place], y[source], y[target])
    return stack(y)


def substitute(side: Node, turns: Turns, factors: Node) -> Node:
    """Take the turns on a right side. `factors` has a row for each, with the signs reversed."""
    y = Variable.holding(side)
    recent = [Variable.holding(0.0) for _ in range(turns.lag)]
    with repeat(len(turns.elements)) as turn:
        target, *sources = take(constant(turns.elements), turn)
        results = [result.get() for result in recent]
        pairs = list(zip(take(factors, turn), [*map(y.at, sources), *results[:1]], strict=True))
        # The last source is ready last, so it gets the shortest way.
        earlier = paired_sum([y.at(target), *(factor * known for factor, known in pairs[:-1])])
        results.append(fma(*pairs[-1], earlier))
        y.put(target, results[-1])
        assign(dict(zip(recent, results[1:], strict=True)))
    return y.get()
