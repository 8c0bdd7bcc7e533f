"""Chooses what a result's figure shows, and lays out its panels."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import cast

from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from wireloom.errors import WireloomError
from wireloom.model.blocks.block import Probe
from wireloom.results.epochs import EpochScale
from wireloom.results.exports import estimates, final_outputs
from wireloom.results.named import UnknownNameError
from wireloom.results.result import Result
from wireloom.view import panels, sweep_panels

MOST_PANELS = 12
"""The most panels in a figure when the user names no signals."""
CROWDED = 6
"""If there are more signals than this, the constant signals are left out."""
MOST_NAMED = 64
"""The most panels in a figure when the user names the signals."""
MOST_COMPARED = 10
"""The number of colours in matplotlib's default qualitative map."""
MOST_LABELS = 12
"""A panel with more labelled lines than this has no legend."""


def plot(result: Result, names: Sequence[str], x: str = "t", ax: Axes | None = None) -> Figure:
    """Plot on the Axes given, or in a new figure that `pyplot.show` will show."""
    if ax is None:
        return shown(fill, result, names, x)
    in_epochs = _is_in_epochs(result, x)
    x = "t" if in_epochs else x
    names = names or _default_names(result, x)[:MOST_PANELS]
    for name in names:
        _draw(ax, result, name, x)
    if len(names) > 1:
        ax.set_ylabel("")
    finish(ax)
    if in_epochs:
        _count_in_epochs(ax, result)
    return cast(Figure, ax.figure)


def compare(results: Mapping[str, Result], *names: str, x: str = "t") -> Figure:
    """Plot several results together, given by their labels, and return the matplotlib Figure.

    Each name gets a panel, and each result a colour. Without names, the signals are those that all have recorded.
    """
    if not (isinstance(results, Mapping) and 0 < len(results) <= MOST_COMPARED):
        raise WireloomError(f"Give 1 to {MOST_COMPARED} results by their labels, as in {{'before': a, 'after': b}}.")
    if swept := [label for label, result in results.items() if result.axes]:
        raise WireloomError(f"The result {swept[0]!r} is a sweep. Compare one of its points, from result.point(...).")
    first, *others = [_default_names(result, x) for result in results.values()] if not names else [[]]
    common = [name for name in first if all(name in other for other in others)]
    if not (names or common):
        raise WireloomError("The results have no recorded signal in common. Name what to compare.")

    def draw_panel(ax: Axes, name: str) -> None:
        for number, (label, result) in enumerate(results.items()):
            sweep_panels.draw_labelled(ax, result, name, x, str(label), colormaps["tab10"](number))
            if ax.images and len(results) > 1:
                raise WireloomError(f"{name!r} is drawn as an image. Compare single elements, such as '{name}[0]'.")

    return shown(_lay_out, "", names, common, draw_panel)


def shown(draw: Callable[..., Figure], *arguments: object) -> Figure:
    """Draw in a new figure that `pyplot.show` will show."""
    from matplotlib import pyplot

    figure = pyplot.figure()
    try:
        return draw(figure, *arguments)
    except BaseException:
        pyplot.close(figure)
        raise


def fill(figure: Figure, result: Result, names: Sequence[str] = (), x: str = "t") -> Figure:
    """Draw a panel for each name into a figure. Without names, choose the signals that show the result best."""
    in_epochs = _is_in_epochs(result, x)
    x = "t" if in_epochs else x
    defaults = () if names else _default_names(result, x)
    _lay_out(figure, result.name, names, defaults, lambda ax, name: _draw(ax, result, name, x))
    for ax in figure.axes if in_epochs else ():
        _count_in_epochs(ax, result)
    return figure


def _lay_out(
    figure: Figure, title: str, names: Sequence[str], defaults: Sequence[str], draw: Callable[[Axes, str], None]
) -> Figure:
    """Draw a panel for each of the user's `names`, or else for the first of the `defaults`."""
    if len(names) > MOST_NAMED:
        raise WireloomError(f"A figure has room for {MOST_NAMED} panels, but {len(names)} are named. Plot fewer.")
    if not names:
        names = defaults[:MOST_PANELS]
        if len(defaults) > MOST_PANELS:
            title += f" (the first {MOST_PANELS} of {len(defaults):,} signals)"
    columns = 1 if len(names) <= 3 else 2 if len(names) <= 8 else 3
    rows = math.ceil(len(names) / columns)
    figure.set_size_inches(max(8, 5.2 * columns), max(4.2, 2.2 * rows + 0.4))
    figure.set_layout_engine("constrained")
    for position, name in enumerate(names, 1):
        ax = figure.add_subplot(rows, columns, position)
        draw(ax, name)
        finish(ax)
        if columns > 1 and ax.get_xscale() == "linear" and not ax.images:
            ax.locator_params(axis="x", nbins=5)
    if title:
        figure.suptitle(title.strip(), parse_math=False)
    return figure


def _draw(ax: Axes, result: Result, name: str, x: str) -> None:
    (sweep_panels if result.axes else panels).draw(ax, result, name, x)


def _is_in_epochs(result: Result, x: str) -> bool:
    """Tell whether `x` asks for the time in epochs. A signal or a parameter of that name comes first."""
    if x != "epoch" or x in result or x in result.parameters:
        return False
    if not result.passes:
        raise WireloomError("Epochs need a block, such as Patterns, that makes passes over its rows, all equally long.")
    return True


def _count_in_epochs(ax: Axes, result: Result) -> None:
    """Give a panel whose axis is the time an axis of epochs in its place."""
    scale = EpochScale(result.passes)
    if ax.get_xlabel() == "t":
        ax.xaxis.set_visible(False)
        ax.secondary_xaxis("bottom", functions=(scale.epochs, scale.times)).set_xlabel("epoch")


def _default_names(result: Result, x: str) -> list[str]:
    """Return the probes and the other recorded signals. If there are none, return the final values."""
    probes = [path for path in result.blocks if x == "t" and _can_draw_own_picture(result, path)]
    probe_paths = set(probes)
    signals = [name for name in result if name not in probe_paths and name.rpartition(".")[0] not in probe_paths]
    if x != "t":
        signals = [name for name in signals if name != x and result.is_report(name) == result.is_report(x)]
    if len(signals) > CROWDED:
        signals = [name for name in signals if (result[name] != result[name].flat[:1]).any()] or signals
    if len(signals) + len(probes) > MOST_PANELS:
        return probes + signals  # Some names will be cut off, and the probes should not be.
    finals = [name for name in estimates(result) or final_outputs(result) if name != x and not result.is_report(name)]
    chosen = signals + probes or [name for name in finals if not isinstance(result.final[name], dict)]
    if not chosen:
        raise WireloomError("There is nothing to plot. Name some signals in the setting 'record', or add a probe.")
    return chosen


def _can_draw_own_picture(result: Result, path: str) -> bool:
    """Tell whether a block has a `plot` method, and the result holds the signals that the method reads."""
    if not panels.has_own_picture(result, path) or not len(result.t):
        return False
    if isinstance(result.blocks[path], Probe):
        return True
    try:
        panels.draw(Figure().add_subplot(), result, path, "t")
    except UnknownNameError:
        return False
    return True


def finish(ax: Axes) -> None:
    """Give a panel its grid and legend, and keep matplotlib from reading names as mathematics."""
    labels = ax.get_legend_handles_labels()[1]
    if 1 < len(labels) <= MOST_LABELS:
        size = "small" if len(labels) <= 8 else "x-small"
        ax.legend(
            loc="upper left", bbox_to_anchor=(1, 1), frameon=False, fontsize=size, labelspacing=0.25, handlelength=1.2
        )
    elif len(labels) > MOST_LABELS and (crowded := ax.get_legend()):
        crowded.remove()
    if not ax.images:
        ax.grid(alpha=0.25)
        low, high = ax.get_ylim()
        if abs(high - low) < 1e-10 * abs(high):  # A constant, but for rounding.
            ax.set_ylim(low - 0.05 * abs(low), high + 0.05 * abs(high))
    legend = ax.get_legend()
    for text in ax.title, ax.xaxis.label, ax.yaxis.label, *(legend.get_texts() if legend else ()):
        text.set_parse_math(False)
