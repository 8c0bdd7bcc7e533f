"""The commands `propagate`, `perturb`, `sweep`, `fit` and `sobol`."""

import re
from pathlib import Path
from typing import Any

import click

import wireloom as wl
from wireloom import later
from wireloom.cli.common import (
    assignments,
    deliver,
    deliver_result,
    diagram_argument,
    listed_names,
    load,
    plot_option,
    result_option,
    settings_options,
    value_of,
)
from wireloom.errors import WireloomError

MOST_VALUES = 10**8
_show = click.option("--show", "names", multiple=True, metavar="NAME", help="Plot only this signal. Repeatable.")


@click.command()
@diagram_argument
@result_option("the moments")
@plot_option("the means in their bands")
@_show
@click.option("--monte-carlo", type=click.IntRange(2), metavar="N", help="Compare with a run of N replicas.")
@settings_options
def propagate(
    file: str,
    trust: bool,
    out: Path | None,
    plot: Path | None,
    names: tuple[str, ...],
    monte_carlo: int | None,
    settings: dict[str, Any],
) -> None:
    """Compute the means and variances in FILE without sampling, and the share of each noise and parameter."""
    diagram = load(file, trust)
    moments = wl.propagate(diagram, **({"record": names} if names else {}) | settings)
    sampled = None
    if monte_carlo:
        record = list(moments.mean)
        # The table needs only the ends, and a plot only a few hundred rows.
        span = max(moments.t[-1] - moments.t[0], 1e-300)
        rows = {"record_every": span / 200 if plot else span}
        sampled = diagram.run(**rows | settings | {"replicas": monte_carlo, "record": record})
    deliver(
        moments.summary(sampled),
        out=out,
        save=moments.save,
        plot=plot,
        draw=lambda figure: later.study_figures.draw_moments(figure, moments, names, sampled),
    )


@click.command()
@diagram_argument
@result_option("the departures")
@plot_option("the nominal run and the departures")
@_show
@click.option("--linear", is_flag=True, help="Take the departures from the linearised equations.")
@settings_options
def perturb(
    file: str,
    trust: bool,
    out: Path | None,
    plot: Path | None,
    names: tuple[str, ...],
    linear: bool,
    settings: dict[str, Any],
) -> None:
    """Run the replicas in FILE as departures from the nominal run."""
    perturbation = wl.perturb(load(file, trust), linear, **({"record": names} if names else {}) | settings)
    deliver(
        perturbation.summary(),
        out=out,
        save=perturbation.delta.save,
        plot=plot,
        draw=lambda figure: later.study_figures.draw_perturbation(figure, perturbation, names),
    )


def _axis(entry: str) -> tuple[str, Any]:
    """Read one axis of a sweep: NAME=1,2,5 or NAME=[1,2,5], or NAME=FIRST:LAST:COUNT for evenly spaced values."""
    import numpy as np

    name, listed = assignments([entry]).popitem()
    given = entry.partition("=")[2]
    if ":" not in given:
        return name, listed if isinstance(listed, list) else value_of(f"[{given}]")
    try:
        first, last, count = given.split(":")
        if not 0 < int(count) <= MOST_VALUES:
            raise ValueError
        return name, np.linspace(float(first), float(last), int(count))
    except ValueError:
        raise WireloomError(
            f"Cannot sweep {name!r} over {given!r}. Write FIRST:LAST:COUNT, with a count from 1 to {MOST_VALUES:,}."
        ) from None


@click.command()
@diagram_argument
@click.argument("grid", nargs=-1, required=True, metavar="NAME=VALUES...")
@result_option("the results")
@plot_option("the results")
@_show
@click.option("--against", "x", default="t", metavar="NAME", help="Plot against this swept parameter or signal.")
@settings_options
def sweep(
    file: str,
    trust: bool,
    grid: tuple[str, ...],
    out: Path | None,
    plot: Path | None,
    names: tuple[str, ...],
    x: str,
    settings: dict[str, Any],
) -> None:
    """Run FILE for every combination of some values, given as k=1,2,5 or as k=FIRST:LAST:COUNT."""
    deliver_result(wl.sweep(load(file, trust), dict(map(_axis, grid)), **settings), out, plot, names, x)


def _table(diagram: wl.Diagram, data: str) -> Path:
    """Return the path of a table, which may also lead from the diagram's folder."""
    table = Path(data)
    if diagram.path and not table.exists() and (diagram.path.parent / table).exists():
        return diagram.path.parent / table
    return table


def _experiment(diagram: wl.Diagram, text: str) -> wl.Experiment:
    """Read a table's path, followed by any number of NAME=VALUE."""
    data, *values = re.split(r"\s+(?=[\w.]+=)", text.strip())
    return wl.Experiment(_table(diagram, data), assignments(values))


@click.command()
@diagram_argument
@click.argument("data")
@click.argument("names", nargs=-1, required=True, metavar="PARAMETER...")
@result_option("a run with the fitted parameters")
@plot_option("the data and the fitted signals")
@click.option("--bound", "bounds", multiple=True, metavar="NAME=[LOW,HIGH]", help="Keep a parameter in a range.")
@click.option("--sigma", multiple=True, metavar="COLUMN=STD", help="Divide a column's residuals by this.")
@click.option("--column", "columns", multiple=True, metavar="SIGNAL=COLUMN", help="Fit a signal to this column only.")
@click.option("--experiment", "others", multiple=True, metavar="'DATA NAME=VALUE...'", help="Also fit this table.")
@click.option("--time", metavar="COLUMN", help="The column of times, if that is in doubt.")
@click.option("--time-unit", metavar="UNIT", help="The unit in which the diagram counts time, such as s or ms.")
@settings_options
def fit(
    file: str,
    trust: bool,
    data: str,
    names: tuple[str, ...],
    out: Path | None,
    plot: Path | None,
    bounds: tuple[str, ...],
    sigma: tuple[str, ...],
    columns: tuple[str, ...],
    others: tuple[str, ...],
    time: str | None,
    time_unit: str | None,
    settings: dict[str, Any],
) -> None:
    """Fit parameters of FILE to the table DATA, which has a column t and others named for signals.

    DATA may also be a path from the diagram's folder.
    """
    diagram = load(file, trust)
    found = wl.fit(
        diagram,
        [wl.Experiment(_table(diagram, data)), *(_experiment(diagram, text) for text in others)],
        listed_names(names),
        bounds=assignments(bounds),
        sigma=assignments(sigma),
        columns={signal: title for signal, _, title in (text.partition("=") for text in columns)} or None,
        time=time,
        time_unit=time_unit,
        **settings,
    )
    deliver(
        found.summary(),
        out=out,
        save=lambda path: found.result.save(path),
        plot=plot,
        draw=lambda figure: later.study_figures.draw_fit(figure, found),
    )


@click.command()
@diagram_argument
@click.argument("cost")
@plot_option("the indices")
@settings_options
def sobol(file: str, trust: bool, cost: str, plot: Path | None, settings: dict[str, Any]) -> None:
    """Print each random parameter's share of the variance of COST, a formula over the final values of FILE."""
    found = wl.sobol(load(file, trust), cost, **settings)
    deliver(found.summary(), plot=plot, draw=lambda figure: later.study_figures.draw_sobol(figure, found))
