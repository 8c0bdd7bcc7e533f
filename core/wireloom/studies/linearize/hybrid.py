"""Linear equations with continuous states, delays and several clocks, and the ordinary models that they give."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property
from itertools import compress
from typing import NamedTuple

import numpy as np

from wireloom.compiler.schedule.clocks import Timing
from wireloom.errors import DiagramError
from wireloom.model.exact_time import simplest_fraction
from wireloom.studies.linearize.pade import pade, pade_chain

MOST_INSTANTS = 100_000
"""The most instants that the clocks may have in their common period."""
FINE_ORDER = 24
"""The order of Padé's approximation where a delay is to count as exact."""
SAME_TIME = 1e-9
"""A delay that is within this part of a period of a whole number of periods is that whole number."""


class Matrices(NamedTuple):
    """[[A, B], [C, D]] as one array, and the names of the states."""

    whole: np.ndarray
    states: list[str]

    def parts(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """Return A, B, C and D."""
        n, whole = len(self.states), self.whole
        return whole[:n, :n].copy(), whole[:n, n:].copy(), whole[n:, :n].copy(), whole[n:, n:].copy()


class Element(NamedTuple):
    """One number that the equations remember. Its `kind` is that of a `MemoryCell`."""

    name: str
    kind: str
    timing: Timing | None = None
    delay: float = 0.0


@dataclass(frozen=True, eq=False)
class Hybrid:
    """`slopes` leads from the `elements` and the inputs, to what enters the elements and to the outputs.

    Held samples come in the order in which they are taken. A period begins at an instant of the clock `first_clock`, or
    else of the slowest one, and the inputs are held for all of it.
    """

    slopes: np.ndarray
    elements: Sequence[Element]
    first_clock: Timing | None = None

    @cached_property
    def clocks(self) -> list[Timing]:
        return sorted({element.timing for element in self.elements if element.timing})

    @cached_property
    def period(self) -> Fraction | None:
        """The least common multiple of all periods."""
        periods = [clock.period for clock in self.clocks]
        if not periods:
            return None
        return Fraction(math.lcm(*(p.numerator for p in periods)), math.gcd(*(p.denominator for p in periods)))

    @cached_property
    def delays(self) -> list[float]:
        return [element.delay for element in self.elements if element.kind == "delayed"]

    def matrices(self, order: int, sections: Sequence[int] | None = None) -> Matrices:
        """Return the model with Padé states of this order for each delay, or for each of its equal `sections`."""
        counts = zip(self.delays, sections or [1] * len(self.delays), strict=True)
        # A sample taken at a jump would see the false direct path of an approximation that is not strictly proper.
        lines = [pade_chain(delay, order, count, bool(self.period)) for delay, count in counts]
        return self._without_delays(lines)._as_matrices()

    def response(self, omega: np.ndarray) -> np.ndarray:
        """Return the frequency response as (frequency, output, input), with the true delays."""
        size = len(self.elements)
        found = np.empty((len(omega), *self.slopes[size:, size:].shape), complex)
        if self.period is None:
            is_delayed = np.array([element.kind == "delayed" for element in self.elements], bool)
            delays = np.array([element.delay for element in self.elements])
            for row, s in enumerate(1j * omega):
                found[row] = transfer(self.slopes, np.where(is_delayed, np.exp(s * delays), s))
            return found
        exact, wholes = self._with_short_delays()
        lines = [pade(delay, FINE_ORDER, strictly_proper=True) for delay in exact.delays]
        model = None
        for row, z in enumerate(np.exp(1j * omega * float(self.period))):
            if model is None or wholes.any():
                # In a periodic system, a delay by whole periods is a power of z, whatever signal it delays.
                turned = replace(exact, slopes=exact.slopes / z ** wholes[:, None])
                model = turned._without_delays(lines)._as_matrices()
            found[row] = transfer(model.whole, np.full(len(model.states), z))
        return found

    def _with_short_delays(self) -> tuple["Hybrid", np.ndarray]:
        """Take the whole periods out of each delay, and return their number for each row.

        Next to a hold or a sampler, where an approximation would be worst, the rest is a sample on a clock of its own.
        """
        assert self.period
        elements = list(self.elements)
        wholes = np.zeros(len(self.slopes), int)
        for place, element in enumerate(self.elements):
            if element.kind == "delayed":
                wholes[place], rest = divmod(simplest_fraction(element.delay), self.period)
                if not SAME_TIME < rest / self.period < 1 - SAME_TIME:
                    wholes[place], rest = round(element.delay / self.period), Fraction(0)
                clock = self._clock_of_delay(place, rest) if rest else None
                elements[place] = Element(element.name, "held" if clock else "delayed", clock, float(rest))
        return Hybrid(self.slopes, elements, self._origin), wholes

    def _clock_of_delay(self, place: int, delay: Fraction) -> Timing | None:
        """Return the clock whose samples equal a delay that is shorter than the period, if there is one."""
        period = self.period
        assert period

        def only_phase(slopes: np.ndarray, kinds: tuple[str, ...]) -> Fraction | None:
            """Return the one time in each period at which the elements with a slope act. Ports act at the origin."""
            clocks = {each.timing if each.kind in kinds else None for each in compress(self.elements, slopes)}
            clocks |= {Timing(period, self._origin.offset)} if slopes[len(self.elements) :].any() else set()
            phases = {clock.offset % period if clock and clock.period == period else None for clock in clocks}
            return phases.pop() if len(phases) == 1 else None

        if (written := only_phase(self.slopes[place], ("held",))) is not None:
            return Timing(period, written + delay)
        read = only_phase(self.slopes[:, place], ("held", "sampled"))
        # A delay comes first among the elements, so it would miss the samples of another clock at the same instant.
        if read is not None and (read - delay - self._origin.offset) % period not in self._instants:
            return Timing(period, (read - delay) % period)
        return None

    @property
    def _origin(self) -> Timing:
        return self.first_clock or max(self.clocks, key=lambda clock: (clock.period, -clock.offset))

    def _without_delays(self, lines: Sequence[np.ndarray]) -> "Hybrid":
        """Put a linear system, given as [[A, B], [C, D]], in the place of each delay."""
        if not lines:
            return self
        delayed = [place for place, element in enumerate(self.elements) if element.kind == "delayed"]
        added = [
            Element(f"{self.elements[place].name}.pade[{number}]", "continuous")
            for place, line in zip(delayed, lines, strict=True)
            for number in range(len(line) - 1)
        ]
        size = len(self.elements)
        slopes = self.slopes
        slopes = np.insert(np.insert(slopes, [size] * len(added), 0, axis=0), [size] * len(added), 0, axis=1)
        start = size
        for place, line in zip(delayed, lines, strict=True):
            own = np.arange(start, start + len(line) - 1)
            start += len(own)
            rows = np.append(own, place)
            slopes[rows] = np.outer(line[:, -1], slopes[place])
            slopes[np.ix_(rows, own)] += line[:, :-1]
        try:
            slopes = eliminated(slopes, np.array(delayed))
        except np.linalg.LinAlgError:
            raise DiagramError(
                f"The loop through the delay {self.elements[delayed[0]].name!r} has no solution with Padé states. "
                "Change 'pade' by 1."
            ) from None
        elements = [element for element in self.elements if element.kind != "delayed"]
        return Hybrid(slopes, [*elements, *added], self.first_clock)

    def _as_matrices(self) -> Matrices:
        """Return the continuous model, or the map from one period to the next. There must be no delays."""
        names = [element.name for element in self.elements]
        if self.period is None:
            return Matrices(self.slopes, names)
        from scipy.linalg import expm

        size, width = len(names), self.slopes.shape[1]
        is_continuous = np.array([element.kind == "continuous" for element in self.elements], bool)
        rates = np.zeros((width, width), self.slopes.dtype)
        rates[:size][is_continuous] = self.slopes[:size][is_continuous]
        instants = self._instants
        times = [*instants, self.period]
        flows: dict[Fraction, np.ndarray] = {}
        stages = {due: self._samples_and_updates(due) for due in set(instants.values())}
        total = np.eye(width)
        for (time, due), following in zip(instants.items(), times[1:], strict=True):
            if (length := following - time) not in flows:
                flows[length] = expm(rates * float(length))
            total = flows[length] @ (stages[due][1] @ total)
        first = instants[times[0]]
        whole = np.vstack([total[:size], self.slopes[size:] @ stages[first][0]])
        # A held output is a state only if it is read before it is sampled again.
        gone = [
            place
            for place, element in enumerate(self.elements)
            if element.kind == "held" and element.timing in first and not whole[:, place].any()
        ]
        return Matrices(np.delete(np.delete(whole, gone, 0), gone, 1), np.delete(np.array(names, str), gone).tolist())

    @cached_property
    def _instants(self) -> dict[Fraction, frozenset[Timing]]:
        """The clocks that are due at each instant of a period, by the time since its beginning."""
        period = self.period
        assert period
        if sum(period / clock.period for clock in self.clocks) > MOST_INSTANTS:
            listed = {element.timing: f"{element.name!r} ({element.timing})" for element in self.elements}
            raise DiagramError(
                f"The clocks of {' and '.join(listed[clock] for clock in self.clocks)} repeat only after "
                f"{float(period):g}, or over {MOST_INSTANTS:,} samples. Give them periods in a simple ratio."
            )
        origin = self._origin.offset
        due: dict[Fraction, set[Timing]] = {}
        for clock in self.clocks:
            for number in range(int(period / clock.period)):
                due.setdefault((clock.offset - origin + number * clock.period) % period, set()).add(clock)
        return {time: frozenset(due[time]) for time in sorted(due)}

    def _samples_and_updates(self, due: frozenset[Timing]) -> tuple[np.ndarray, np.ndarray]:
        """Return the map of an instant up to its samples, and up to its updates."""
        sampled = np.eye(self.slopes.shape[1], dtype=self.slopes.dtype)
        places = [place for place, element in enumerate(self.elements) if element.timing in due]
        for place in (place for place in places if self.elements[place].kind == "held"):
            sampled[place] = self.slopes[place] @ sampled
        states = [place for place in places if self.elements[place].kind == "sampled"]
        updated = sampled.copy()
        updated[states] = self.slopes[states] @ sampled
        return sampled, updated


def eliminated(slopes: np.ndarray, places: np.ndarray) -> np.ndarray:
    """Return the slopes that remain when the columns at some places are fed by the rows at the same places."""
    rows, columns = (np.delete(np.arange(length), places) for length in slopes.shape)
    loop = np.eye(len(places)) - slopes[np.ix_(places, places)]
    fed = np.linalg.solve(loop, slopes[np.ix_(places, columns)])
    return slopes[np.ix_(rows, columns)] + slopes[np.ix_(rows, places)] @ fed


def transfer(whole: np.ndarray, diagonal: np.ndarray) -> np.ndarray:
    """Return C (diag(diagonal) - A)**-1 B + D, which is NaN exactly on a pole."""
    n = len(diagonal)
    try:
        return whole[n:, :n] @ np.linalg.solve(np.diag(diagonal) - whole[:n, :n], whole[:n, n:]) + whole[n:, n:]
    except np.linalg.LinAlgError:
        return np.full(whole[n:, n:].shape, np.nan)
