"""Rules of interval arithmetic for the elementary functions.

Unlike those of `bounds`, they hold only to a few roundings, and they pass over arguments outside a function's domain.
"""

import math
from collections.abc import Callable
from functools import reduce as fold

from wireloom.ir.elementary.exponential import EXP, EXP2, EXPM1, SINH, TANH
from wireloom.ir.elementary.logarithmic import ARCSINH, LOG, LOG2, LOG10
from wireloom.ir.elementary.powers import CBRT, POWER
from wireloom.ir.elementary.special import ERF
from wireloom.ir.elementary.trigonometric import ARCTAN, COS, SIN
from wireloom.ir.node import Node, Primitive, rebuild
from wireloom.ir.primitives import elementwise as e
from wireloom.ir.transforms.bounds import Bounds, rising


def _rising_from_zero(node: Node, a: Bounds) -> Bounds:
    return rising(node, Bounds(e.maximum(a.low, 0.0), a.high))


def _wave(node: Node, a: Bounds) -> Bounds:
    """Bound a sine or a cosine, which moves no faster than its argument."""
    middle, radius = rebuild(node, [(a.low + a.high) / 2]), (a.high - a.low) / 2
    low, high = middle - radius, middle + radius
    return Bounds(e.where(low > -1, low, -1.0), e.where(high < 1, high, 1.0))


def _power(node: Node, base: Bounds, exponent: Bounds) -> Bounds:
    """Bound a power, which is monotonic in its exponent, and in its base on each side of 0."""
    nearest_zero = base.low if base.low is base.high else e.minimum(e.maximum(base.low, 0.0), base.high)
    corners = []
    for y in dict.fromkeys(exponent):
        corners.append(inner := rebuild(node, [nearest_zero, y]))
        for x in (end for end in base if end is not nearest_zero):
            outer = rebuild(node, [x, y])
            corners.append(e.where((x < 0) & (outer != outer), inner, outer))
    low = fold(e.minimum, corners)
    if base.low is not base.high:
        # An odd negative power falls without bound just below 0.
        low = e.where((exponent.low < 0) & (base.low < 0) & (base.high >= 0), -math.inf, low)
    return Bounds(low, fold(e.maximum, corners))


FUNCTION_RULES: dict[Primitive, Callable[..., Bounds]] = {SIN: _wave, COS: _wave, POWER: _power}
FUNCTION_RULES |= dict.fromkeys((EXP, EXP2, EXPM1, SINH, TANH, ARCSINH, ARCTAN, CBRT, ERF), rising)
FUNCTION_RULES |= dict.fromkeys((e.SQRT, LOG, LOG2, LOG10), _rising_from_zero)
