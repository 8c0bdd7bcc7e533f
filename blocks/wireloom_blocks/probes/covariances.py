"""Probes of how signals vary together."""

import math
from typing import TYPE_CHECKING, ClassVar, Literal

import numpy as np

import wireloom as wl
from wireloom import Signal
from wireloom_blocks import field_checks
from wireloom_blocks.arrays import pushed, ratio
from wireloom_blocks.probes import probe_plots, running_moments
from wireloom_blocks.probes.running_moments import Summary

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOMENTS = ("count", "origin", "shift", "squares")


def _moments_of(sums: Summary, port: str) -> Summary:
    """Return the moments of the input `port`. A summary keeps them under keys such as "u_shift"."""
    return {key: sums[f"{port}_{key}"] for key in _MOMENTS}


def _prefixed(port: str, sums: Summary) -> Summary:
    """Return one input's moments under the keys that `_moments_of` reads."""
    return {f"{port}_{key}": value for key, value in sums.items()}


def _outer(u: Signal, v: Signal, leading: int = 0) -> Signal:
    """Return each element of u times each of v, apart from the leading axes that they share."""
    shared = np.shape(u)[:leading]
    of_u = np.shape(u)[leading:]
    of_v = np.shape(v)[leading:]
    return np.reshape(u, shared + of_u + (1,) * len(of_v)) * np.reshape(v, shared + (1,) * len(of_u) + of_v)


class _Products(wl.Block):
    """The base of covariances and correlations, over replicas or over samples."""

    only_observes = True

    normalized: ClassVar[bool] = False

    lags: int | None = None
    after: wl.Param | None = None

    u = wl.Input()
    v = wl.Input(optional=True)

    def value(self, sums: Summary, leading: int) -> Signal:
        """Return the covariance or the correlation from sums that have this many `leading` axes of times or lags."""
        if self.normalized:
            scale = _outer(np.sqrt(sums["u_squares"]), np.sqrt(sums["v_squares"]), leading)
            return np.clip(ratio(sums["products"], scale), -1.0, 1.0)
        return ratio(sums["products"], np.sqrt(_outer(sums["u_count"], sums["v_count"], leading)) - 1)

    def plot(self, ax: "Axes", result: "wl.Result", name: str) -> None:
        value = probe_plots.last(result, f"{name}.y", self)
        if self.lags is not None:
            for label, line in probe_plots.series(np.moveaxis(value, -1, 0), name):
                ax.plot(line, marker=".", label=label)
            probe_plots.finish(ax, "lag, in samples", name)
        elif not value.ndim and getattr(self, "over", "samples") == "replicas":
            ax.plot(result.t, result[f"{name}.y"])
            probe_plots.finish(ax, "t", name)
        else:
            limit = 1.0 if self.normalized else np.abs(np.nan_to_num(value)).max() or 1.0
            probe_plots.matrix(
                ax, value.reshape(len(np.atleast_1d(value)), -1), name, cmap="RdBu_r", vmin=-limit, vmax=limit
            )


class Covariance(_Products, wl.Probe):
    """A covariance: y[i, j] = sum((u[i] - mean u[i]) * (v[j] - mean v[j]))/(n - 1).

    The optional input `v` defaults to `u`. The shape of y is the shape of `u` followed by the shape of `v`.

    `over="replicas"` works across replicas at each recording time. `over="samples"` makes a sampled block that covers
    the samples from the time `after` to just before now. With samples, `lags` adds a last axis of length lags + 1,
    whose element k pairs u with v as it was k samples earlier.
    """

    reports = ("y",)

    over: Literal["replicas", "samples"] = "replicas"

    def warmup_field(self) -> str | None:
        return "after" if self.over == "samples" else None

    def check(self) -> None:
        field_checks.not_negative(lags=self.lags)
        field_checks.over_samples(self.over, after=self.after, lags=self.lags)

    def specialize(self, wired: frozenset[str]) -> wl.Block:
        if self.over == "replicas":
            return self
        return self.as_type(_SampleCorrelation if self.normalized else _SampleCovariance)

    def summarize(self, u: Signal, v: Signal = None, counted: Signal = True) -> Summary:
        with np.errstate(invalid="ignore", over="ignore"):
            summary: Summary = {}
            rows = []
            for port, values in ("u", u), ("v", u if v is None else v):
                sums, differences = running_moments.centred(values, counted)
                differences = np.where(counted, differences - sums["shift"][..., None], 0.0)
                summary |= _prefixed(port, sums | {"squares": running_moments.sum_of_squares(differences)})
                rows.append(differences.reshape(len(values), math.prod(values.shape[1:-1]), values.shape[-1]))
            # einsum, unlike a threaded BLAS, always adds in the same order.
            products = np.einsum("tir,tjr->tij", *rows)
            return summary | {"products": products.reshape(u.shape[:-1] + summary["v_shift"].shape[1:])}

    def merge(self, a: Summary, b: Summary) -> Summary:
        with np.errstate(invalid="ignore", over="ignore"):
            summary: Summary = {}
            gaps = []
            for port in "uv":
                first = _moments_of(a, port)
                second = _moments_of(b, port)
                sums, gap = running_moments.joined(first, second)
                summary |= _prefixed(port, sums | {"squares": first["squares"] + second["squares"] + gap**2})
                gaps.append(gap)
            return summary | {"products": a["products"] + b["products"] + _outer(gaps[0], gaps[1], leading=1)}

    def report(self, summary: Summary) -> Summary:
        return {"y": self.value(summary, leading=1)}


class Correlation(Covariance):
    """Pearson's correlation: y[i, j] = cov(u[i], v[j]) / (std u[i] * std v[j]), from -1 to 1.

    The optional input `v` defaults to `u`. The shape of y is the shape of `u` followed by the shape of `v`. The
    correlation is NaN for an element that never varies.

    `over="replicas"` works across replicas at each recording time. `over="samples"` makes a sampled block that covers
    the samples from the time `after` to just before now. With samples, `lags` adds a last axis of length lags + 1,
    whose element k pairs u with v as it was k samples earlier: the autocorrelation, or the cross-correlation.
    """

    normalized = True


class _SampleCovariance(_Products):
    """A `Covariance` over samples.

    Each lag pairs a different set of samples, so each lag has moments of its own, along a first axis.
    """

    after: wl.Param = -np.inf

    sums = wl.State()

    @sums.initial
    def empty(self) -> Summary:
        zeros = dict.fromkeys(_MOMENTS, 0.0)
        return (
            _prefixed("u", zeros)
            | _prefixed("v", zeros)
            | {"products": 0.0, "seen": 0.0, "past": np.zeros(self.depth())}
        )

    def depth(self) -> int:
        """Return the number of lags, counting lag 0."""
        return 1 + (self.lags or 0)

    @sums.update
    def take(self, sums: Summary, u: Signal, v: Signal, t: Signal) -> Summary:
        past = pushed(u if v is None else v, sums["past"])
        seen = sums["seen"] + np.where(t >= self.after, 1.0, 0.0)
        new = {"past": past, "seen": seen}
        gaps = []
        by_lag = {"u": np.broadcast_to(u, (self.depth(), *np.shape(u))), "v": np.moveaxis(past, -1, 0)}
        for port, values in by_lag.items():
            # Lag k has a pair only once more than k samples have been seen.
            counted = np.reshape(np.arange(self.depth()) < seen, (-1,) + (1,) * (np.ndim(values) - 1))
            old = _moments_of(sums, port)
            counted = np.broadcast_to(counted, np.shape(values))
            moved, gap = running_moments.with_sample(old, values, counted)
            new |= _prefixed(port, moved | {"squares": old["squares"] + gap * gap})
            gaps.append(gap)
        return new | {"products": sums["products"] + _outer(gaps[0], gaps[1], leading=1)}

    @wl.output
    def y(self, sums: Summary) -> Signal:
        if not np.ndim(sums["products"]):  # The state has yet to grow to the inputs' shapes.
            return np.nan
        value = self.value(sums, leading=1)
        return value[0] if self.lags is None else np.moveaxis(value, 0, -1)


class _SampleCorrelation(_SampleCovariance):
    """A `Correlation` over samples."""

    normalized = True
