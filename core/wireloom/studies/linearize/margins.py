"""The stability margins of the loop through one signal."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from wireloom import later
from wireloom.errors import DiagramError, quoted
from wireloom.studies.common.preparation import Subject
from wireloom.studies.common.unknowns import names_of
from wireloom.studies.linearize.hybrid import FINE_ORDER, Hybrid, eliminated
from wireloom.studies.linearize.linear_model import LinearModel
from wireloom.studies.linearize.linearization import At, linear_equations
from wireloom.studies.linearize.stability import is_stable

if TYPE_CHECKING:
    from matplotlib.figure import Figure

POINTS_PER_DECADE = 30
SPAN = 1e3
"""The search goes this far below the slowest pole or zero, and above the fastest."""
AROUND_A_RESONANCE = np.array([0.1, 0.4, 1, 3, 10, 40])
"""The search also looks at so many half-widths to both sides of each complex pole and zero."""
POINTS_PER_TURN = 12
MOST_TURNS = 200
"""A delay turns the phase without end. So many turns are searched, each at so many points."""
ON_THE_LINE = 1e-6
"""A root whose residual is larger is a jump, at a pole or a zero on the axis, and no crossover."""


@dataclass(eq=False, repr=False)
class Margins:
    """How far the loop through `signal` is from the edge of stability. A margin without a crossover is infinite.

    `gain` is a ratio, at the `phase_crossover`. `phase` is in degrees, at the `gain_crossover`. `delay` is the dead
    time that may be added. Of several crossovers, each margin has the nearest to the edge. `loop` is the open loop L,
    for which the closed loop has its poles where 1 + L = 0.
    """

    name: str
    signal: str
    gain: float
    phase: float
    delay: float
    gain_crossover: float
    phase_crossover: float
    stable: bool
    loop: LinearModel
    omega: np.ndarray
    """The frequencies that were searched."""

    def plot(self) -> "Figure":
        """Plot Bode's and Nyquist's diagrams of the loop, with the margins. Return the matplotlib Figure."""
        return later.plots.shown(later.linear_figures.draw_margins, self)

    def summary(self) -> str:
        """Return a table of the margins, as text."""
        return later.study_summaries.margins_text(self)

    __str__ = summary

    def __repr__(self) -> str:
        return f"<Margins at {self.signal!r}: gain {self.gain:.4g}, phase {self.phase:.4g}, delay {self.delay:.4g}>"


def margins(
    diagram: Subject, signal: str, at: At = None, *, open: str | Iterable[str] = (), **settings: Any
) -> Margins:
    """Return the margins of the loop through a signal, with all other loops closed, but for the signals in `open`.

    `at` is the operating point, as for `linearize`. Delays are exact.
    """
    opened = [signal, *names_of(open)]
    found = linear_equations("margins", diagram, [signal], [signal], opened, at, settings, only_driven=True)
    if len(found.inputs) != 1:
        raise DiagramError(
            f"margins takes one loop at a time, but {signal!r} has {len(found.inputs)} elements. Name one, as "
            f"{quoted(found.inputs[0] if found.inputs else signal)}."
        )
    slopes = found.hybrid.slopes.copy()
    slopes[-1] *= -1
    hybrid = _from_the_clock_of_the_cut(replace(found.hybrid, slopes=slopes), signal)
    found = found._replace(hybrid=hybrid)
    fine = found.model(FINE_ORDER)
    omega = _frequencies(found.model(2), hybrid.delays)

    def response(frequency: float) -> complex:
        return complex(fine.response(frequency).item())

    values = fine.response(omega).ravel()
    if not np.nan_to_num(values).any():
        raise DiagramError(
            f"There is no loop through {signal!r} at this point: nothing of a change there comes back to it. A limit "
            "may be active, or the loop may pass a comparison, which has no slope."
        )
    with np.errstate(all="ignore"):
        unit = _crossovers(omega, values, response, lambda value: np.log(abs(value)))
        real = _crossovers(omega, values, response, lambda value: np.imag(value) / abs(value))
    ends = [0.0, *([math.pi / fine.dt] if fine.dt else [])]
    real += [end for end in ends if _is_finite_at(fine, end)]
    gains = {w: -1 / value.real for w in real if (value := response(w)).real < 0}
    if fine.dt is None and not sum(hybrid.delays) and fine.D.item() < 0:
        gains[math.inf] = -1 / fine.D.item()  # Without roll-off, a pole can change sides through infinity.
    phases = {w: math.degrees(np.angle(-response(w))) for w in unit}
    phase_crossover = min(gains, key=lambda w: abs(math.log(gains[w])), default=math.nan)
    gain_crossover = min(phases, key=lambda w: abs(phases[w]), default=math.nan)
    stable = is_stable(hybrid, omega)
    delay = min((math.radians(phase % 360) / w for w, phase in phases.items()), default=math.inf)
    # Without roll-off, any delay at all turns a gain above 1 onto the negative axis.
    if not stable or (fine.dt is None and abs(values[-1]) >= 1):
        delay = 0.0
    gain, phase = gains.get(phase_crossover, math.inf), phases.get(gain_crossover, math.inf)
    loop = found.model(4)
    return Margins(found.name, signal, gain, phase, delay, gain_crossover, phase_crossover, stable, loop, omega)


def _from_the_clock_of_the_cut(hybrid: Hybrid, signal: str) -> Hybrid:
    """Let the period begin where the cut is sampled. Refuse a cut that carries more than one number in each period."""
    if hybrid.period is None:
        return hybrid
    slopes, elements = hybrid.slopes, hybrid.elements
    readers = [elements[place] for place in np.flatnonzero(slopes[:-1, -1]).tolist()]
    writers = [elements[place] for place in np.flatnonzero(slopes[-1, :-1]).tolist()]
    if not readers or not writers:
        return hybrid
    for side, kinds in (readers, ("held", "sampled")), (writers, ("held",)):
        clocks = {element.timing if element.kind in kinds else None for element in side}
        clock = clocks.pop()
        if not clocks and clock and clock.period == hybrid.period:
            return replace(hybrid, first_clock=clock)
    held = [each.name for each in elements if each.kind == "held" and each.timing.period == hybrid.period]  # type: ignore[union-attr]
    remedy = f"Cut it at a sample, such as {held[-1]!r}" if held else "Give its clocks periods that divide the longest"
    raise DiagramError(
        f"The loop through {signal!r} repeats every {float(hybrid.period):g}, and that signal changes in between, so "
        f"it has no single loop gain. {remedy}, or name the signals of slower loops in 'open'."
    )


def _closed_poles(loop: LinearModel) -> np.ndarray:
    whole = np.block([[loop.A, loop.B], [-loop.C, -loop.D]])
    try:
        return np.linalg.eigvals(eliminated(whole, np.array([len(loop.A)])))
    except np.linalg.LinAlgError:
        return np.array([np.inf])


def _is_finite_at(loop: LinearModel, omega: float) -> bool:
    """Tell whether a frequency lies on no pole or zero. Rounding moves those of an integrator off it a little."""
    speeds = abs(loop.speeds(loop.poles))
    near = omega + ON_THE_LINE**2 * (speeds.max(initial=0) or 1.0) * np.array([0.0, 1.0])
    on, beside = loop.response(near).ravel()
    return bool(abs(on - beside) < 0.01 * abs(on))


def _frequencies(loop: LinearModel, delays: list[float]) -> np.ndarray:
    """Return frequencies between which the loop crosses the unit circle, or the real axis, at most once."""
    features = loop.speeds(np.concatenate([loop.poles, loop.zeros, _closed_poles(loop)]))
    sizes = abs(features)
    sizes = sizes[sizes > ON_THE_LINE**2 * sizes.max(initial=0)]
    low, high = (sizes.min() / SPAN, sizes.max() * SPAN) if sizes.size else (1 / SPAN, SPAN)
    if loop.dt:
        high = math.pi / loop.dt * (1 - ON_THE_LINE)
        low = min(low, high / SPAN)
    points = [np.geomspace(low, high, round(POINTS_PER_DECADE * math.log10(high / low)))]
    for root in features[features.imag > abs(features.real)]:
        widths = max(abs(root.real), ON_THE_LINE * root.imag) * AROUND_A_RESONANCE
        points += [root.imag - widths, root.imag + widths]
    if sum(delays):
        points.append(np.arange(MOST_TURNS * POINTS_PER_TURN) * (2 * math.pi / POINTS_PER_TURN / sum(delays)))
    omega = np.unique(np.concatenate(points))
    return omega[(low <= omega) & (omega <= high)]


def _crossovers(
    omega: np.ndarray, values: np.ndarray, response: Callable[[float], complex], gap: Callable[[Any], Any]
) -> list[float]:
    """Return the frequencies at which a function of the response passes through 0."""
    from scipy.optimize import brentq

    gaps = gap(values)
    # Where the response stays on the line, as that of a double integrator does, only rounding changes the sign.
    clear = np.flatnonzero(abs(gaps) > ON_THE_LINE**2)
    changes = np.flatnonzero(np.diff(np.sign(gaps[clear])))
    roots = [
        brentq(lambda w: np.nan_to_num(gap(response(w))), low, high, xtol=low * ON_THE_LINE**2, disp=False)
        for low, high in zip(omega[clear[changes]], omega[clear[changes + 1]], strict=True)
    ]
    return [w for w in roots if abs(gap(response(w))) < ON_THE_LINE]
