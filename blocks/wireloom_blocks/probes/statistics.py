"""Probes of a signal's mean, spread and extremes."""

from typing import TYPE_CHECKING

import numpy as np

import wireloom as wl
from wireloom import Signal
from wireloom_blocks.arrays import ratio, unless_nan
from wireloom_blocks.probes import probe_plots, running_moments
from wireloom_blocks.probes.running_moments import Summary

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_SHORTEST_SPAN = 1e-100
"""Lost in rounding beside any step, yet large enough that no slope of a quotient by it overflows."""


class EnsembleStatistics(wl.Probe):
    """Statistics across replicas at each recording time: mean = sum(u)/n, var = sum((u - mean)**2)/(n - 1).

    The outputs are `mean`, `var`, `std`, `sem` (the standard error of the mean), `min` and `max`, for each element of
    `u`, and `count`, which is n. With one replica the variance is NaN.
    """

    reports = ("mean", "var", "std", "sem", "min", "max", "count")

    u = wl.Input()

    def summarize(self, u: Signal, counted: Signal = True) -> Summary:
        with np.errstate(invalid="ignore", over="ignore"):
            sums, differences = running_moments.centred(u, counted)
            squares = running_moments.sum_of_squares(differences) - sums["count"] * sums["shift"] ** 2
            least = np.min(np.where(counted, u, np.inf), axis=-1, initial=np.inf)
            greatest = np.max(np.where(counted, u, -np.inf), axis=-1, initial=-np.inf)
            return sums | {"squares": np.maximum(squares, 0.0), "min": least, "max": greatest}

    def merge(self, a: Summary, b: Summary) -> Summary:
        with np.errstate(invalid="ignore", over="ignore"):
            sums, gap = running_moments.joined(a, b)
            extremes = {"min": np.minimum(a["min"], b["min"]), "max": np.maximum(a["max"], b["max"])}
            return sums | extremes | {"squares": a["squares"] + b["squares"] + gap**2}

    def report(self, summary: Summary) -> Summary:
        var = running_moments.variance_of(summary)
        count = summary["count"]
        return {
            "mean": running_moments.mean_of(summary),
            "var": var,
            "std": np.sqrt(var),
            "sem": np.sqrt(ratio(var, count)),
            "min": running_moments.extreme_of(summary, "min"),
            "max": running_moments.extreme_of(summary, "max"),
            "count": count.max(axis=tuple(range(1, count.ndim)), initial=0),
        }

    def plot(self, ax: "Axes", result: "wl.Result", name: str) -> None:
        probe_plots.band(ax, result.t, result[f"{name}.mean"], result[f"{name}.std"], name)


class _RunningStatistics(wl.Block):
    """The base of statistics that each replica gathers along time."""

    only_observes = True

    after: wl.Param | None = None

    u = wl.Input()

    def warmup_field(self) -> str | None:
        return "after"

    def upgraded(self, checkpoint_format: int, wired: frozenset[str]) -> wl.Block:
        return self.replace(after=0.0) if checkpoint_format == 1 and self.after is None else self

    def counts(self, t: Signal) -> Signal:
        """Tell whether the time t is covered."""
        return True if self.after is None else t >= self.after

    def plot(self, ax: "Axes", result: "wl.Result", name: str) -> None:
        if probe_plots.has_many_runs(result):
            means = np.asarray(result.final[f"{name}.mean"])[~np.asarray(result.failed)]
            for label, values in probe_plots.series(means, name):
                ax.hist(values[np.isfinite(values)], bins="sturges", histtype="step", label=label)
            probe_plots.finish(ax, f"{name}: final mean", "replicas")
        else:
            probe_plots.band(ax, result.t, result[f"{name}.mean"], result[f"{name}.std"], name)


class SampleStatistics(_RunningStatistics):
    """Statistics of the samples so far: mean = sum(u)/n, var = sum((u - mean)**2)/(n - 1).

    It covers the samples from the start, or from the time `after`, to just before now. The outputs are `mean`, `var`,
    `std`, `rms`, `min` and `max`, for each element of `u`, and `count`, which is n. They are NaN until there are enough
    samples.
    """

    sums = wl.State({"count": 0.0, "origin": 0.0, "shift": 0.0, "squares": 0.0, "min": np.inf, "max": -np.inf})

    @sums.update
    def take(self, sums: Summary, u: Signal, t: Signal) -> Summary:
        counted = self.counts(t)
        new, gap = running_moments.with_sample(sums, u, counted)
        return new | _widened(sums, u, counted) | {"squares": sums["squares"] + gap * gap}

    @wl.output
    def mean(self, sums: Summary) -> Signal:
        return running_moments.mean_of(sums)

    @wl.output
    def var(self, sums: Summary) -> Signal:
        return running_moments.variance_of(sums)

    @wl.output
    def std(self, sums: Summary) -> Signal:
        return np.sqrt(self.var(sums))

    @wl.output
    def rms(self, sums: Summary) -> Signal:
        return np.sqrt(self.mean(sums) ** 2 + ratio(sums["squares"], sums["count"]))

    @wl.output
    def min(self, sums: Summary) -> Signal:
        return running_moments.extreme_of(sums, "min")

    @wl.output
    def max(self, sums: Summary) -> Signal:
        return running_moments.extreme_of(sums, "max")

    @wl.output
    def count(self, sums: Summary) -> Signal:
        return sums["count"]


class TimeStatistics(_RunningStatistics):
    """Statistics weighted by time: mean = integral of u dt / T, var = integral of (u - mean)**2 dt / T.

    They cover the time T from the start, or from `after`, until now, with the solver's accuracy. In a subsystem, only
    the time for which that is enabled counts. The outputs are `mean`, `var`, `std`, `rms`, `min` and `max`, for each
    element of `u`, and are NaN before `after`. The extremes are taken at every instant and along each solver step: at
    32 points of an adaptive step, and at 2 of a fixed step.
    """

    tracks = True

    begin = wl.State()
    origin = wl.State()  # The integrals are taken about the first value, to stay accurate far from zero.
    area = wl.State()
    squares = wl.State()
    extremes = wl.State({"min": np.inf, "max": -np.inf})

    def specialize(self, wired: frozenset[str]) -> wl.Block:
        return self if self.after is None else self.as_type(_LateTimeStatistics)

    def with_pauses(self) -> wl.Block:
        return self.as_type(_PausedTimeStatistics if self.after is None else _LatePausedTimeStatistics)

    @begin.initial
    def first_time(self, t: Signal) -> Signal:
        return t if self.after is None else np.maximum(t, self.after)

    @origin.initial
    def first_value(self, u: Signal) -> Signal:
        return u

    @area.derivative
    def departure(self, u: Signal, origin: Signal, t: Signal) -> Signal:
        return unless_nan(u, np.where(self.counts(t), u - origin, 0.0))

    @squares.derivative
    def squared_departure(self, u: Signal, origin: Signal, t: Signal) -> Signal:
        return self.departure(u, origin, t) ** 2

    @extremes.update
    def widened(self, extremes: Summary, u: Signal, t: Signal) -> Summary:
        return _widened(extremes, u, self.counts(t))

    @wl.output
    def mean(self, origin: Signal, area: Signal, begin: Signal, t: Signal) -> Signal:
        return origin + _average(area, t - begin)

    @wl.output
    def var(self, area: Signal, squares: Signal, begin: Signal, t: Signal) -> Signal:
        return _variance(area, squares, t - begin)

    @wl.output
    def std(self, area: Signal, squares: Signal, begin: Signal, t: Signal) -> Signal:
        return np.sqrt(self.var(area, squares, begin, t))

    @wl.output
    def rms(self, origin: Signal, area: Signal, squares: Signal, begin: Signal, t: Signal) -> Signal:
        return np.sqrt(self.mean(origin, area, begin, t) ** 2 + self.var(area, squares, begin, t))

    @wl.output
    def min(self, extremes: Summary) -> Signal:
        return np.where(extremes["min"] <= extremes["max"], extremes["min"], np.nan)

    @wl.output
    def max(self, extremes: Summary) -> Signal:
        return np.where(extremes["min"] <= extremes["max"], extremes["max"], np.nan)


class _LateTimeStatistics(TimeStatistics):
    """`TimeStatistics` from the time `after` on."""

    @wl.crossing("up")
    def start(self, t: Signal) -> Signal:
        return t - self.after

    @start.reset
    def anchor(self, u: Signal) -> dict[str, Signal]:
        return {"origin": u}


class _PausedTimeStatistics(TimeStatistics):
    """`TimeStatistics` in a subsystem that can be disabled. It integrates the time too, so that pauses do not count."""

    covered = wl.State()

    @covered.derivative
    def passing(self, t: Signal) -> Signal:
        return np.where(self.counts(t), 1.0, 0.0)

    @wl.output
    def mean(self, origin: Signal, area: Signal, covered: Signal, begin: Signal, t: Signal) -> Signal:  # type: ignore[override]
        return origin + _average(area, np.minimum(covered, t - begin))

    @wl.output
    def var(self, area: Signal, squares: Signal, covered: Signal, begin: Signal, t: Signal) -> Signal:  # type: ignore[override]
        return _variance(area, squares, np.minimum(covered, t - begin))

    @wl.output
    def std(self, area: Signal, squares: Signal, covered: Signal, begin: Signal, t: Signal) -> Signal:  # type: ignore[override]
        return np.sqrt(self.var(area, squares, covered, begin, t))

    @wl.output
    def rms(self, origin: Signal, area: Signal, squares: Signal, covered: Signal, begin: Signal, t: Signal) -> Signal:  # type: ignore[override]
        return np.hypot(self.mean(origin, area, covered, begin, t), self.std(area, squares, covered, begin, t))


class _LatePausedTimeStatistics(_PausedTimeStatistics, _LateTimeStatistics):
    """`TimeStatistics` from the time `after` on, in a subsystem that can be disabled."""


def _variance(area: Signal, squares: Signal, span: Signal) -> Signal:
    return np.maximum(_average(squares, span) - _average(area, span) ** 2, 0.0)


def _average(integral: Signal, span: Signal) -> Signal:
    """Return integral/span. At a span of 0 the integral is 0, and so is this. Before that it is NaN."""
    # A test for 0 would not do: the first stage of a step has that span, but takes the side of the rest of the step.
    divisor = span + _SHORTEST_SPAN  # A maximum would end a step at its kink.
    has_begun = span / divisor  # 1, but 0 at the start, where a stiff solver would otherwise see a huge slope.
    return np.where(span >= 0, integral * has_begun / divisor, np.nan)


def _widened(extremes: Summary, u: Signal, counted: Signal) -> Summary:
    """Return the extremes after the value u, where it is counted."""
    return {
        "min": np.minimum(extremes["min"], np.where(counted, u, np.inf)),
        "max": np.maximum(extremes["max"], np.where(counted, u, -np.inf)),
    }
