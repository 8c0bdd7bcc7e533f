"""What the conversion knows of a signal: its name in the diagram, its size, its data type and its sample time."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Literal

from wireloom_simulink.errors import Size, SizeMismatch, described

SCALAR = (1, 1)
INTEGER_RANGES = {f"int{bits}": (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1) for bits in (8, 16, 32)}
INTEGER_RANGES |= {f"uint{bits}": (0, 2**bits - 1) for bits in (8, 16, 32)}

_LARGEST_DENOMINATOR = 10**12


@dataclass(frozen=True)
class Clock:
    """A discrete sample time. `period_field` is the period as a block gets it, which may name parameters."""

    period: float
    offset: float = 0.0
    period_field: float | str = field(default=0.0, compare=False)

    @classmethod
    def every(cls, period: float) -> "Clock":
        return cls(period, 0.0, period)

    @property
    def fields(self) -> dict[str, float | str]:
        return {"period": self.period_field} | ({"offset": self.offset} if self.offset else {})

    def __format__(self, specification: str) -> str:
        """Return the period as a part of a formula."""
        text = str(self.period_field)
        return text if text.replace(".", "_").isidentifier() or isinstance(self.period_field, float) else f"({text})"


Rate = Clock | Literal["constant", "continuous", "triggered"]
"""A sample time. A signal of which nothing is known yet counts as constant."""


@dataclass(frozen=True)
class Signal:
    """An output of a block that has been translated."""

    name: str = "0"
    """A dotted name in the diagram of the system `home`. An unwired input is "0", and has no home."""
    home: tuple[str, ...] | None = None
    size: Size = SCALAR
    rate: Rate = "constant"
    type: str = "double"
    label: str = ""
    """The name on its line, by which a bus knows it."""
    parts: tuple["Signal", ...] = ()
    """The signals that a Mux or a Bus Creator has joined into it."""
    first: str | None = None
    """Its value at the start, if an IC block gives that."""

    @property
    def width(self) -> int:
        return math.prod(self.size)

    def __format__(self, specification: str) -> str:
        return self.name


def common_size(sizes: Iterable[Size]) -> Size:
    """Return the size of an elementwise result. Scalars expand, and a one-dimensional signal fits a row."""
    distinct = sorted(set(sizes) - {SCALAR})
    if len(distinct) > 1 and not (len(distinct) == 2 and distinct[0] == distinct[1][::-1] and distinct[0][0] == 1):
        raise SizeMismatch(f"the sizes {' and '.join(map(described, distinct))} do not fit")
    return distinct[0] if distinct else SCALAR


def common_period(times: Iterable[float]) -> float:
    """Return the longest time of which all are whole multiples."""
    fractions = [Fraction(time).limit_denominator(_LARGEST_DENOMINATOR) for time in times]
    return math.gcd(*(each.numerator for each in fractions)) / math.lcm(*(each.denominator for each in fractions))


def common_rate(rates: Iterable[Rate]) -> Rate:
    """Return the sample time that a block inherits: the fastest, if all the others are multiples of that."""
    distinct = [rate for rate in dict.fromkeys(rates) if rate != "constant"]
    clocks = [rate for rate in distinct if isinstance(rate, Clock)]
    if len(distinct) < 2:
        return distinct[0] if distinct else "constant"
    if len(clocks) == len(distinct):
        fastest = min(clocks, key=lambda clock: clock.period)
        gaps = [time for clock in clocks for time in (clock.period, clock.offset - fastest.offset)]
        if math.isclose(common_period(gaps), fastest.period):
            return fastest
    return "continuous"
