"""Rules of interval arithmetic for the elementary functions.

Unlike those of `bounds`, they hold only to a few roundings, and they pass over arguments outside a function's domain.
"""

from functools import reduce as fold

import numpy as np

from wireloom.ir.elementary.exponential import EXP, EXP2, EXPM1, SINH, TANH
from wireloom.ir.elementary.logarithmic import ARCSINH, LOG, LOG2, LOG10
from wireloom.ir.elementary.powers import CBRT, POWER
from wireloom.ir.elementary.special import ERF
from wireloom.ir.elementary.trigonometric import ARCTAN, COS, SIN
from wireloom.ir.node import Node, rebuild
from wireloom.ir.primitives import elementwise as e
from wireloom.ir.transforms.bounds import Bounds, Rules, rising


def _rising_from_zero(node: Node, a: Bounds) -> Bounds:
    return rising(node, Bounds(e.maximum(a.low, 0.0), a.high))


def _wave(node: Node, a: Bounds) -> Bounds:
    """Bound a sine or a cosine, which moves no faster than its argument."""
    middle, radius = rebuild(node, [(a.low + a.high) / 2]), (a.high - a.low) / 2
    low, high = middle - radius, middle + radius
    return Bounds(e.where(low > -1, low, -1.0), e.where(high < 1, high, 1.0))


def _power(node: Node, base: Bounds, exponent: Bounds) -> Bounds:
    """Bound a power, which is monotonic in its exponent, and in its base on each side of 0."""
    bases = [base.low] if base.low is base.high else [*base, e.minimum(e.maximum(base.low, 0.0), base.high)]
    corners = [rebuild(node, [x, y]) for x in bases for y in dict.fromkeys(exponent)]
    return Bounds(fold(np.fmin, corners), fold(np.fmax, corners))


FUNCTION_RULES: Rules = {
    **dict.fromkeys((EXP, EXP2, EXPM1, SINH, TANH, ARCSINH, ARCTAN, CBRT, ERF), rising),
    **dict.fromkeys((e.SQRT, LOG, LOG2, LOG10), _rising_from_zero),
    **dict.fromkeys((SIN, COS), _wave),
    POWER: _power,
}
