"""What five samples of a function on an interval say about its zeros there."""

import numpy as np
from numpy.polynomial import chebyshev

from wireloom.dynamics.solvers.vector_math import smaller, weighted
from wireloom.ir.node import Node, constant
from wireloom.ir.primitives.elementwise import where

NODES = (1 - np.cos(np.linspace(0, np.pi, 5))) / 2
"""Where to sample, as fractions of the interval."""
_TO_CHEBYSHEV = np.linalg.inv(chebyshev.chebvander(2 * NODES - 1, 4)).round(14)


def may_hide_zeros(values: list[Node], may_ripple: bool) -> Node:
    """Tell whether the function may have zeros that the signs of its ends do not show.

    The last two terms of the quartic through the samples stand for all that it leaves out.
    """
    terms = [weighted(row, values, constant(1.0)) for row in _TO_CHEBYSHEV]
    mean, slope, bend, third, fourth = map(abs, terms)
    tail = third + fourth
    # With a smaller factor, samples of an oscillation that they do not resolve would often look clear by chance.
    clear = mean > slope + bend + 32 * tail
    turns = slope < 4 * bend + 12 * third + 24 * fourth
    # An arc that bulges away from 0, as seen from one of its ends, has only the zero that its ends show.
    bulges_away = (bend > 32 * tail) & (smaller(terms[2] * values[0], terms[2] * values[-1]) < 0)
    turns = turns & ~bulges_away
    # A kink just inside an end, as in abs(x) - 1e-6, leaves the samples monotonic.
    margin = smaller(*(where(abs(end) <= 1e-9 * slope, np.inf, abs(end)) for end in (values[0], values[-1])))
    if may_ripple:
        # A small ripple on a steep ramp crosses many times, so a crossing has to be seen from close by.
        margin = where((values[0] < 0) ^ (values[-1] < 0), smaller(margin, 1e-4 * slope), margin)
    return ~clear & (turns | (4 * tail > margin))
