"""When two times are one instant, and clocks whose instants are each computed from their count."""

import math
from fractions import Fraction
from typing import Any, TypeVar

import numpy as np

from wireloom.ir.node import Node
from wireloom.ir.primitives.elementwise import bits, where
from wireloom.ir.program import Variable, assign

ROUNDING = 2.0**-50
"""Two times that differ by less than this part of their size, 4 to 8 ulp, are one instant."""
TINY_TIME = 1e-300
"""Added to a time to move it on, also where the time and its rounding are 0."""
_EXACT_NUMERATOR = 2**48
"""Below this, the terms of a clock leave float64 some bits for the count."""

Time = TypeVar("Time", float, np.ndarray, Node)
ClockTerms = tuple[float, float, float, float]
"""(base, first, step, scale), for which instant k is base + (first + k*step)/scale."""


def time_tolerance(t: Time, t_start: float | Node) -> Time:
    """Return how far a time may lie from t and still be the same instant, in a run that began at `t_start`."""
    return ROUNDING * (abs(t) + abs(t_start))


def just_before(t: Node, t_start: Node) -> Node:
    """Return a time that is barely an earlier instant than t."""
    return t - 4 * ((t + time_tolerance(t, t_start)) - t)


def clock_terms(start: Fraction, offset: Fraction, period: Fraction) -> ClockTerms:
    """Return the terms of a clock in a run that begins at `start`.

    While the numerator is a whole number that float64 holds, an instant is rounded once, so equal fractions give
    equal times.
    """
    for base, first in (Fraction(0), start + offset), (start, offset):
        scale = math.lcm(first.denominator, period.denominator)
        if max(Fraction(scale), abs(first) * scale, period * scale) < _EXACT_NUMERATOR:
            return float(base), float(first * scale), float(period * scale), float(scale)
    return float(start), float(offset), float(period), 1.0


def instant(terms: ClockTerms | Node, count: Any) -> Any:
    """Return the time of a clock's instant, from numbers, arrays or nodes."""
    return terms[0] + (terms[1] + count * terms[2]) / terms[3]


def whole(count: Node) -> Node:
    """Convert a count below 2**52 to an integer, without the instruction that AVX2 lacks."""
    return bits(count + 2.0**52) & (2**52 - 1)


class Clock:
    """Evenly spaced instants: how many have passed, and the time of the next. The caller sets `terms`."""

    def __init__(self, count: Variable, next_time: Variable) -> None:
        self.terms = Variable((4,), storage="shared")
        self.count = count
        self.next = next_time

    def start(self) -> None:
        """Go to the first instant."""
        self.next.set(instant(self.terms.get(), 0.0))

    def tick(self, due: bool | Node = True) -> None:
        """Go on to the next instant, if `due`."""
        count = self.count.get() + where(due, 1.0, 0.0)
        assign({self.count: count, self.next: instant(self.terms.get(), count)})


class ListedClock:
    """Like a `Clock`, but its instants are the rows of the table `times`. The caller fills it, and ends it with inf."""

    def __init__(self, count: Variable, next_time: Variable) -> None:
        self.times = Variable((1,), storage="common")
        self.count = count
        self.next = next_time

    def start(self) -> None:
        """Go to the first instant."""
        self.next.set(self.times.at(0)[0])

    def tick(self) -> None:
        """Go on to the next instant."""
        self.count.set(self.count.get() + 1)
        self.next.set(self.times.at(whole(self.count.get()))[0])
