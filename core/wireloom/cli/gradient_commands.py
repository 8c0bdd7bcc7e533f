"""The commands `gradient` and `optimize`."""

from pathlib import Path
from typing import Any

import click

import wireloom as wl
from wireloom import later
from wireloom.cli.common import (
    DIAGRAM_SUFFIXES,
    assignments,
    deliver,
    diagram_argument,
    listed_names,
    load,
    out_option,
    plot_option,
    settings_options,
)

Names = tuple[str, ...]
_parameters = click.argument("names", nargs=-1, required=True, metavar="PARAMETER...")


@click.command()
@diagram_argument
@click.argument("cost")
@_parameters
@out_option("the slopes", [".npz"])
@plot_option("the largest slopes")
@settings_options
def gradient(
    file: str, trust: bool, cost: str, names: Names, out: Path | None, plot: Path | None, settings: dict[str, Any]
) -> None:
    """Print the slopes of COST, a formula over the final values of FILE, by parameters, fields or trainable states."""
    found = wl.gradient(load(file, trust), cost, listed_names(names), **settings)
    deliver(
        found.summary(),
        out=out,
        save=found.save,
        plot=plot,
        draw=lambda figure: later.design_figures.draw_gradient(figure, found),
    )


@click.command()
@diagram_argument
@click.argument("cost")
@_parameters
@click.option("--bound", "bounds", multiple=True, metavar="NAME=[LOW,HIGH]", help="Keep a parameter in a range.")
@click.option("--constraint", "constraints", multiple=True, metavar="'A <= B'", help="Keep to this inequality.")
@click.option("--optimizer", default="auto", metavar="NAME", help="auto, adam, l-bfgs-b, slsqp or cobyqa.")
@click.option("--iterations", type=int, metavar="N", help="Take at most so many.")
@click.option("--rate", type=float, help="The step of adam.")
@out_option("the diagram with the best values", DIAGRAM_SUFFIXES)
@plot_option("the course of the search")
@settings_options
def optimize(
    file: str,
    trust: bool,
    cost: str,
    names: Names,
    bounds: Names,
    out: Path | None,
    plot: Path | None,
    settings: dict[str, Any],
    **search: Any,
) -> None:
    """Find the parameters, fields or trainable states that make COST, a formula over the final values of FILE, least.

    After Ctrl-C, the best values so far are printed and saved.
    """

    def report(found: Any) -> None:
        deliver(
            found.summary(),
            out=out,
            save=lambda path: found.diagram.save(path),
            plot=plot,
            draw=lambda figure: later.design_figures.draw_optimum(figure, found),
        )

    diagram = load(file, trust)
    try:
        found = wl.optimize(diagram, cost, listed_names(names), assignments(bounds), **search, **settings)
    except wl.Interrupted as interrupt:
        if interrupt.result is not None:
            report(interrupt.result)
        raise KeyboardInterrupt from None
    report(found)
