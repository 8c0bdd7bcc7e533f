"""The commands `trim`, `linearize` and `margins`."""

from collections.abc import Callable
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
from wireloom.errors import WireloomError

Names = tuple[str, ...]
_open = click.option("--open", "open", multiple=True, metavar="NAMES", help="Cut these signals.")


def _trim_options(command: Callable[..., None]) -> Callable[..., None]:
    for option in (
        click.option("--ignore", multiple=True, metavar="NAMES", help="These states need not rest."),
        click.option("--target", "targets", multiple=True, metavar="FORMULA=VALUE", help="Trim a formula to a value."),
        click.option("--free", multiple=True, metavar="NAMES", help="Solve for these parameters or fields."),
    ):
        command = option(command)
    return command


def _point_options(command: Callable[..., None]) -> Callable[..., None]:
    steady = click.option(
        "--trim", "is_steady", is_flag=True, help="Trim first. --free, --target and --ignore imply it."
    )
    later = click.option("--at", type=float, metavar="TIME", help="Run until then first.")
    return later(steady(_trim_options(command)))


def _trimmed(diagram: wl.Diagram, settings: dict[str, Any], free: Names, targets: Names, ignore: Names) -> Any:
    return wl.trim(diagram, listed_names(free), assignments(targets), listed_names(ignore), **settings)


def _point(diagram: wl.Diagram, settings: dict[str, Any], at: float | None, is_steady: bool, **trimming: Names) -> Any:
    """Return the operating point that the options ask for, or None for the first values."""
    if is_steady or any(trimming.values()):
        if at is not None:
            raise WireloomError("Both --at and a trim say where to linearize. Give one of them.")
        return _trimmed(diagram, settings, **trimming)
    if at is None:
        return None
    live = diagram.start(**settings)
    live.advance(at)
    return live


@click.command()
@diagram_argument
@_trim_options
@out_option("the diagram that starts there", DIAGRAM_SUFFIXES)
@plot_option("the first and the steady values")
@settings_options
def trim(
    file: str, trust: bool, out: Path | None, plot: Path | None, settings: dict[str, Any], **trimming: Names
) -> None:
    """Print the steady state of FILE, and the parameters that give it."""
    point = _trimmed(load(file, trust), settings, **trimming)
    deliver(
        point.summary(),
        out=out,
        save=lambda path: point.diagram.save(path),
        plot=plot,
        draw=lambda figure: later.linear_figures.draw_trim(figure, point),
    )


@click.command()
@diagram_argument
@click.option("--input", "inputs", multiple=True, metavar="NAMES", help="Disturb these signals or parameters.")
@click.option("--output", "outputs", multiple=True, metavar="NAMES", help="Observe these signals.")
@_open
@click.option("--pade", type=int, default=4, metavar="N", help="The number of states for each delay.")
@_point_options
@out_option("the matrices and their names", [".npz"])
@plot_option("Bode's diagram and the poles")
@settings_options
def linearize(
    file: str,
    trust: bool,
    inputs: Names,
    outputs: Names,
    open: Names,
    pade: int,
    out: Path | None,
    plot: Path | None,
    settings: dict[str, Any],
    **where: Any,
) -> None:
    """Print the linear model of FILE about its initial state, a steady state, or its state at a later time."""
    diagram = load(file, trust)
    at = _point(diagram, settings, **where)
    names = listed_names(inputs), listed_names(outputs)
    model = wl.linearize(diagram, *names, at, open=listed_names(open), pade=pade, **settings)
    deliver(
        model.summary(),
        out=out,
        save=model.save,
        plot=plot,
        draw=lambda figure: later.linear_figures.draw_linear_model(figure, model),
    )


@click.command()
@diagram_argument
@click.argument("signal")
@_open
@_point_options
@out_option("the open loop's matrices", [".npz"])
@plot_option("Bode's and Nyquist's diagrams")
@settings_options
def margins(
    file: str,
    trust: bool,
    signal: str,
    open: Names,
    out: Path | None,
    plot: Path | None,
    settings: dict[str, Any],
    **where: Any,
) -> None:
    """Print the gain, phase and delay margins of the loop through SIGNAL in FILE."""
    diagram = load(file, trust)
    found = wl.margins(diagram, signal, _point(diagram, settings, **where), open=listed_names(open), **settings)
    deliver(
        found.summary(),
        out=out,
        save=found.loop.save,
        plot=plot,
        draw=lambda figure: later.linear_figures.draw_margins(figure, found),
    )
