"""Whether a closed loop is stable, however long its delays are.

Padé's approximation has a delay's gain at all frequencies, but its phase only up to some. That phase decides nothing
where the gain from the delays' outputs back to their inputs is below 1. So each delay is cut into as many sections as
it takes to have the right phase wherever that gain is higher.
"""

import math
from dataclasses import replace

import numpy as np

from wireloom.errors import DiagramError
from wireloom.studies.linearize.hybrid import FINE_ORDER, Hybrid, eliminated

SECTION_PHASE = 25.0
"""Up to so many radians, the phase of an approximation of `FINE_ORDER` is right to 1e-7."""
MOST_SECTIONS = 40
"""The most sections of one delay. The eigenvalues of their 960 states take about a second."""
TELLING_GAIN = 0.99
"""A gain round the delays counts as 1 from here on, since it may peak between the frequencies that are looked at."""


def is_stable(loop: Hybrid, omega: np.ndarray) -> bool:
    """Tell whether a loop is stable with negative feedback. The frequencies `omega` cover its dynamics."""
    try:
        reach = _highest_telling_frequency(loop, omega) if loop.delays else 0.0
        needed = [max(math.ceil(reach * delay / SECTION_PHASE), 1) for delay in loop.delays]
        # One section for each delay settles most loops, and costs far less.
        for most in 1, MOST_SECTIONS:
            sections = [min(count, most) for count in needed]
            growing = _growing_speeds(loop, sections)
            # Without roll-off, no number of sections is enough. The gain at the top decides then, and not the phase.
            if sections == needed or (loop.period is None and reach == omega[-1] and growing.size):
                return not growing.size
            if (growing * max(loop.delays) <= most * SECTION_PHASE).any():
                return False
    except np.linalg.LinAlgError:
        return False
    longest = max(loop.elements, key=lambda element: element.delay)
    raise DiagramError(
        f"margins cannot tell whether the loop is stable: at the frequency {reach:.3g}, where its gain reaches 1, the "
        f"delay {longest.name!r} turns the phase by more than {MOST_SECTIONS * SECTION_PHASE:g} radians. Use a run, or "
        "the exact 'response' of linearize."
    )


def _growing_speeds(loop: Hybrid, sections: list[int]) -> np.ndarray:
    """Return the size, as a value of s, of each pole of the closed loop that is not stable."""
    poles = np.linalg.eigvals(_closed(loop.matrices(FINE_ORDER, sections).whole)).astype(complex)
    return abs(np.log(poles[abs(poles) >= 1])) / float(loop.period) if loop.period else abs(poles[poles.real >= 0])


def _closed(whole: np.ndarray) -> np.ndarray:
    """Return the slopes that remain when the last row is fed back, negated, into the last column."""
    return eliminated(np.vstack([whole[:-1], -whole[-1:]]), np.array([len(whole) - 1]))


def _highest_telling_frequency(loop: Hybrid, omega: np.ndarray) -> float:
    """Return the frequency above which no phases of the delays could put the closed loop on the edge."""
    order = np.argsort([element.kind == "delayed" for element in loop.elements], kind="stable")
    others = [element for element in loop.elements if element.kind != "delayed"]
    cut = replace(loop, slopes=_closed(loop.slopes)[np.ix_(order, order)], elements=others)
    poles = np.linalg.eigvals(cut.matrices(0).parts()[0])
    resonances = abs(np.angle(poles)) / float(cut.period) if cut.period else abs(poles.imag)
    omega = np.union1d(omega, resonances[resonances < omega[-1]])
    gains = abs(np.linalg.eigvals(np.nan_to_num(abs(cut.response(omega)), nan=1.0))).max(axis=1)
    telling = np.flatnonzero(gains >= TELLING_GAIN)
    return float(omega[min(telling[-1] + 1, len(omega) - 1)]) if telling.size else 0.0
