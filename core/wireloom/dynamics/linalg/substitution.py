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
from wireloom.ir.program import Variable, repeat

WIDTHS = 1, 2, 4, 8
"""How many elements a turn may take."""
TURN_COST = 1.5
"""What a turn costs beside its elements, in units of an element."""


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
    part, place = np.divmod(np.arange(len(targets)) - bounds[targets], width)
    starts = place == 0
    turn = np.cumsum(starts) - 1
    elements = np.column_stack([targets[starts], *[sources[starts]] * width])
    elements[turn, place + 1] = sources
    factors = np.full((len(elements), width), -1)
    factors[turn, place] = numbers
    order = np.lexsort((part[starts], depth[targets[starts]]))
    return Turns(elements[order], factors[order])


def substitute_unrolled(side: Node, turns: Turns, factors: Node) -> Node:
    """Do as `substitute` does with code for each entry, so that no element waits for memory."""
    y = list(side)
    for turn, place in np.argwhere(turns.numbers >= 0).tolist():
        target, source = turns.elements[turn, [0, place + 1]]
        y[target] = fma(factors[turn, place], y[source], y[target])
    return stack(y)


def substitute(side: Node, elements: np.ndarray, factors: Node) -> Node:
    """Take the turns on a right side. `factors` has a row for each, with the signs reversed."""
    y = Variable.holding(side)
    with repeat(len(elements)) as turn:
        target, *sources = take(constant(elements), turn)
        pairs = [(factor, y.at(source)) for factor, source in zip(take(factors, turn), sources, strict=True)]
        # The last source is ready last, so it gets the shortest way.
        earlier = paired_sum([y.at(target), *(factor * known for factor, known in pairs[:-1])])
        y.put(target, fma(*pairs[-1], earlier))
    return y.get()
