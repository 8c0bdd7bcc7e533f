"""A probe of medians and percentiles."""

from typing import TYPE_CHECKING, Literal

import numpy as np

import wireloom as wl
from wireloom import Signal
from wireloom_blocks import field_checks
from wireloom_blocks.arrays import TINY, column, spread, unless_nan
from wireloom_blocks.probes import probe_plots, quantile_sketch, rank_sketch
from wireloom_blocks.probes.running_moments import Summary

if TYPE_CHECKING:
    from matplotlib.axes import Axes


_FINEST_SPACING = 2.0**-50
"""Relative to the largest magnitude. A float has 53 bits, so the lines of such a grid are still exact."""


class _Levels(wl.Block):
    """The base of quantiles over replicas and over samples."""

    only_observes = True

    levels: tuple[float, ...] | float = (0.05, 0.5, 0.95)
    size: int = 1024
    after: wl.Param | None = None

    u = wl.Input()

    def plot(self, ax: "Axes", result: "wl.Result", name: str) -> None:
        levels = np.atleast_1d(self.levels)
        if getattr(self, "over", "samples") == "samples":
            values = probe_plots.last(result, f"{name}.y", self)
            for label, line in probe_plots.series(np.moveaxis(self.by_level(values), -1, 0), name):
                ax.plot(line, levels, marker="o", label=label)
            probe_plots.finish(ax, name, "level")
            return
        values = self.by_level(result[f"{name}.y"])
        for index, level in enumerate(levels):
            for label, line in probe_plots.series(values[..., index], name):
                ax.plot(result.t, line, label=f"{label}: {100 * level:g}%")
        probe_plots.finish(ax, "t", name)

    def by_level(self, values: Signal) -> Signal:
        """Return an output with a last axis for the levels, even if `levels` is one number."""
        return values if np.ndim(self.levels) else column(values)

    def shaped(self, values: list[Signal]) -> Signal:
        """Return an output from its value at each level."""
        return np.stack(values, axis=-1) if np.ndim(self.levels) else values[0]


class Quantiles(_Levels, wl.Probe):
    """Quantiles in bounded memory: y[k] estimates numpy.quantile(u, levels[k]), for `levels` from 0 to 1.

    The output `error` is a guaranteed bound on how far each y is from the exact quantile of the same values. For a
    smooth distribution, y is usually much closer. Both outputs have the levels along their last axis, unless `levels`
    is one number. Memory and time grow with `size`, and the error falls in proportion.

    `over="replicas"` works across replicas at each recording time. It is exact for up to `size` - 1 distinct values.
    With more, its error is relative to the value, which suits long tails. `over="samples"` makes a sampled block that
    covers the samples from the time `after` to just before now. It is exact for up to `size` samples. With more, its
    error is in rank, about 1/size of the samples and less in the tails, whatever their distribution. `sketch="grid"`
    counts them on an even grid instead, whose error is under 2/(size - 2) of their range: that suits bounded signals.
    """

    reports = ("y", "error")

    over: Literal["replicas", "samples"] = "replicas"
    sketch: Literal["ranks", "grid"] | None = None

    def upgraded(self, checkpoint_format: int, wired: frozenset[str]) -> wl.Block:
        return self.replace(sketch="grid") if checkpoint_format == 1 and self.over == "samples" else self

    def warmup_field(self) -> str | None:
        return "after" if self.over == "samples" else None

    def check(self) -> None:
        levels = np.atleast_1d(self.levels)
        if not levels.size or levels.min() < 0 or levels.max() > 1:
            raise ValueError(f"Its 'levels' must be from 0 to 1, such as 0.95 for 95%, but are {self.levels}.")
        if not 16 <= self.size <= 2**20:
            raise ValueError(f"Its 'size' must be from 16 to {2**20:,}, but is {self.size}.")
        field_checks.over_samples(self.over, after=self.after, sketch=self.sketch)

    def specialize(self, wired: frozenset[str]) -> wl.Block:
        if self.over == "replicas":
            return self
        return self.as_type(_GridQuantiles if self.sketch == "grid" else _RankQuantiles)

    def summarize(self, u: np.ndarray) -> Summary:
        return quantile_sketch.of_values(u, self.size)

    def merge(self, a: Summary, b: Summary) -> Summary:
        return quantile_sketch.merged(a, b)

    def report(self, summary: Summary) -> Summary:
        estimates = [quantile_sketch.quantile(summary, level) for level in np.atleast_1d(self.levels)]
        return {
            "y": self.shaped([value for value, _ in estimates]),
            "error": self.shaped([error for _, error in estimates]),
        }


class _RankQuantiles(_Levels):
    """`Quantiles` over samples. It keeps some of the samples, with bounds on their ranks."""

    after: wl.Param = -np.inf

    ranks = wl.State()

    @ranks.initial
    def empty(self) -> Summary:
        return rank_sketch.empty(self.size)

    @ranks.update
    def take(self, ranks: Summary, u: Signal, t: Signal) -> Summary:
        new = rank_sketch.with_sample(ranks, u)
        kept = {key: np.where(t >= self.after, value, ranks[key]) for key, value in new.items()}
        return kept | {"count": unless_nan(u - u, kept["count"])}  # u - u is NaN for an infinite sample too.

    def per_level(self, found: Signal) -> Signal:
        """Return an output from its values along a last axis."""
        return found if np.ndim(self.levels) else found[..., 0]

    @wl.output
    def y(self, ranks: Summary) -> Signal:
        return self.per_level(rank_sketch.quantiles(ranks, np.atleast_1d(self.levels)))

    @wl.output
    def error(self, ranks: Summary) -> Signal:
        return self.per_level(rank_sketch.errors(ranks, np.atleast_1d(self.levels)))


class _GridQuantiles(_Levels):
    """`Quantiles` over samples. It counts the samples below each line of an evenly spaced grid.

    When the samples outgrow the grid, the grid is made coarser. The spacing is a power of 2 and the lines are multiples
    of the spacing, so the counts for the coarser grid are known exactly.
    """

    after: wl.Param = -np.inf

    grid = wl.State()

    @grid.initial
    def empty(self) -> Summary:
        return {"below": np.zeros(self.size + 1), "first": 0.0, "spacing": TINY, "min": np.inf, "max": -np.inf}

    @grid.update
    def take(self, grid: Summary, u: Signal, t: Signal) -> Summary:
        low = np.minimum(grid["min"], u)
        high = np.maximum(grid["max"], u)
        least = np.maximum((high - low) / (self.size - 2), np.maximum(np.maximum(high, -low) * _FINEST_SPACING, TINY))
        spacing = np.maximum(grid["spacing"], np.exp2(np.ceil(np.log2(least))))
        first = np.floor(low / spacing) * spacing
        lines = column(first) + column(spacing) * np.arange(self.size + 1)
        # Each new line takes the count of the old line at its position, or of the old grid's nearer end.
        offsets = lines - column(grid["first"])
        step = column(grid["spacing"])
        old = (np.where(offsets > 0, np.minimum(offsets, self.size * step), 0.0) / step).astype(int)
        below = np.take_along_axis(spread(grid["below"], old), old, axis=-1) + (column(u) < lines)
        new = {"below": below, "first": first, "spacing": spacing, "min": low, "max": high}
        kept = {key: np.where(t >= self.after, value, grid[key]) for key, value in new.items()}
        return kept | {"min": unless_nan(u - u, kept["min"])}  # u - u is NaN for an infinite sample too.

    def ranked(self, grid: Summary, rank: Signal) -> Signal:
        """Estimate the sample that has `rank` samples below it, as if the samples in each cell were evenly spread."""
        below = grid["below"]
        passed = below <= column(rank)
        before = np.max(np.where(passed, below, 0.0), axis=-1)
        through = np.min(np.where(passed, np.inf, below), axis=-1)
        cells = np.sum(passed, axis=-1) - 1 + (rank + 0.5 - before) / np.maximum(through - before, 1.0)
        value = np.clip(grid["first"] + cells * grid["spacing"], grid["min"], grid["max"])
        return np.where(below[..., -1] > 0, value, np.nan)

    @wl.output
    def y(self, grid: Summary) -> Signal:
        total = grid["below"][..., -1]
        values = []
        for level in np.atleast_1d(self.levels):
            rank = level * (total - 1)
            low = self.ranked(grid, np.floor(rank))
            high = self.ranked(grid, np.ceil(rank))
            values.append(low + rank % 1 * (high - low))
        return self.shaped(values)

    @wl.output
    def error(self, grid: Summary) -> Signal:
        return self.shaped([np.where(grid["below"][..., -1] > 0, grid["spacing"], np.nan)] * np.size(self.levels))
