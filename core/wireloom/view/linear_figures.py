"""The figures of `trim`, `linearize` and `margins`. Each `draw_` function fills a matplotlib Figure."""

import math
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from wireloom.results.exports import element_names
from wireloom.view.study_figures import MOST_LINES, titled

if TYPE_CHECKING:
    from wireloom.studies.linearize.linear_model import LinearModel
    from wireloom.studies.linearize.margins import Margins
    from wireloom.studies.trim.trim_result import Trim

MOST_BARS = 40
FARTHEST_NYQUIST = 5.0
"""Nyquist's diagram shows the plane up to this far from 0."""


def _frequencies(model: "LinearModel") -> np.ndarray:
    """Return frequencies from well below the slowest pole to well above the fastest, none on a pole."""
    speeds = abs(model.speeds(model.poles))
    speeds = speeds[speeds > 1e-9 * speeds.max(initial=0)]
    low, high = (speeds.min() / 30, speeds.max() * 31) if speeds.size else (0.01, 101.0)
    if model.dt is not None:
        high = 0.999 * math.pi / model.dt
    return np.geomspace(min(low, high / 100), high, 400 if len(model.A) < 200 else 60)


def _bode_and_plane(figure: Figure) -> dict[str, Axes]:
    figure.set_size_inches(10, 5)
    figure.set_layout_engine("constrained")
    axes = figure.subplot_mosaic([["gain", "plane"], ["phase", "plane"]], width_ratios=[3, 2])
    axes["gain"].set(ylabel="gain (dB)")
    axes["phase"].set(xlabel="radians per unit of time", ylabel="phase (degrees)")
    return axes


def _draw_bode(axes: dict[str, Axes], omega: np.ndarray, line: np.ndarray, label: str) -> None:
    axes["gain"].semilogx(omega, 20 * np.log10(np.where(line == 0, np.nan, abs(line))), label=label)
    axes["phase"].semilogx(omega, np.degrees(np.unwrap(np.nan_to_num(np.angle(line)))))


def _draw_unit_circle(ax: Axes) -> None:
    circle = np.exp(1j * np.linspace(0, 2 * np.pi, 200))
    ax.plot(circle.real, circle.imag, color="0.6", linewidth=0.8)


def draw_linear_model(figure: Figure, model: "LinearModel") -> Figure:
    """Left: Bode's diagram. Right: the poles and the zeros."""
    axes = _bode_and_plane(figure)
    omega = _frequencies(model)
    response = model.response(omega)
    for output, source in list(np.ndindex(response.shape[1:]))[: 2 * MOST_LINES]:
        _draw_bode(axes, omega, response[:, output, source], f"{model.outputs[output]} from {model.inputs[source]}")
    plane = axes["plane"]
    if model.dt is None:
        plane.axvline(0, color="0.6", linewidth=0.8)
    else:
        _draw_unit_circle(plane)
    plane.plot(model.poles.real, model.poles.imag, "x", label="poles")
    if (zeros := model.zeros).size:
        plane.plot(zeros.real, zeros.imag, "o", fillstyle="none", label="zeros")
    plane.set(xlabel="real part", ylabel="imaginary part")
    return titled(figure, model.name)


def draw_margins(figure: Figure, margins: "Margins") -> Figure:
    """Left: Bode's diagram of the open loop, with the crossovers. Right: Nyquist's diagram."""
    axes = _bode_and_plane(figure)
    crossovers = [w for w in (margins.gain_crossover, margins.phase_crossover) if 0 < w < np.inf]
    low, high = (min(crossovers) / 100, max(crossovers) * 10) if crossovers else margins.omega[[0, -1]]
    searched = margins.omega[(low <= margins.omega) & (margins.omega <= high)]
    omega = np.union1d(searched, np.geomspace(low, min(high, margins.omega[-1]), 400))
    line = margins.loop.response(omega).ravel()
    _draw_bode(axes, omega, line, "open loop")
    axes["gain"].axhline(0, color="0.6", linewidth=0.8)
    for name, frequency, label in (
        ("gain", margins.phase_crossover, f"gain margin {margins.gain:.3g}"),
        ("phase", margins.gain_crossover, f"phase margin {margins.phase:.3g}°"),
    ):
        for side in ("gain", "phase") if 0 < frequency < np.inf else ():
            colour = "C1" if name == "gain" else "C2"
            axes[side].axvline(frequency, color=colour, linestyle="--", label=label if side == "gain" else None)
    plane = axes["plane"]
    _draw_unit_circle(plane)
    plane.plot(line.real, line.imag)
    plane.plot(line.real, -line.imag, color="C0", linestyle=":")
    plane.plot(-1, 0, "+", color="C3", markersize=12)
    reach = np.clip(np.nanmax(abs(line)), 1, FARTHEST_NYQUIST / 2) * 1.2
    plane.set(xlabel="real part", ylabel="imaginary part", xlim=(-reach, reach), ylim=(-reach, reach), aspect="equal")
    return titled(figure, f"{margins.name}: the loop through {margins.signal}".removeprefix(": "))


def draw_trim(figure: Figure, point: "Trim") -> Figure:
    """Bars for each parameter and state: the first value and the steady one, as parts of the larger of the two."""
    rows = [
        row
        for name, value in (point.parameters | point.states).items()
        for row in zip(element_names(name, np.shape(value)), np.ravel(point.first[name]), np.ravel(value), strict=True)
    ][:MOST_BARS]
    figure.set_size_inches(8, 1.5 + 0.4 * len(rows))
    figure.set_layout_engine("constrained")
    ax = figure.subplots()
    values = np.reshape([row[1:] for row in rows], (-1, 2))
    larger = abs(values).max(axis=1, initial=np.finfo(float).tiny)
    for column, label in enumerate(["first", "steady"]):
        bars = ax.barh(np.arange(len(rows)) + 0.4 * column - 0.2, values[:, column] / larger, 0.4, label=label)
        ax.bar_label(bars, [f"{value:.5g}" for value in values[:, column]], padding=3, fontsize="small")
    ax.set_yticks(range(len(rows)), [row[0] for row in rows], parse_math=False)
    ax.set(xticks=[0], xlim=(-1.35, 1.35), ylim=(len(rows), -1))
    return titled(figure, point.name)
