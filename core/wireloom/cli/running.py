"""The command `run`."""

from pathlib import Path
from typing import Any

import click

from wireloom.cli.common import (
    deliver_result,
    diagram_argument,
    load,
    plot_option,
    result_option,
    settings_options,
)
from wireloom.errors import Interrupted, SimulationError, WireloomError
from wireloom.model.elements import split_element


@click.command()
@diagram_argument
@result_option("the result")
@plot_option("the result")
@click.option("--show", "names", multiple=True, metavar="NAME", help="Plot only this signal or probe. Repeatable.")
@click.option("--against", "x", default="t", metavar="NAME", help="Plot against this signal, in place of the time.")
@settings_options
def run(
    file: str,
    trust: bool,
    out: Path | None,
    plot: Path | None,
    names: tuple[str, ...],
    x: str,
    settings: dict[str, Any],
) -> None:
    """Run the diagram in FILE, or the example of that name, and print a summary.

    Flags override the file's [run] table. After a failure or Ctrl-C, the files hold what was computed until then.
    """
    if (names or x != "t") and not plot:
        raise WireloomError("--show and --against choose what a plot holds. Name its file with --plot.")
    model = load(file, trust).compile(**settings)
    flat = model.job({}).build.flat
    for name in *names, x:
        flat.resolve(split_element(name)[0])  # A misspelt name should not cost a run.
    try:
        result = model.run()
    except (SimulationError, Interrupted) as error:
        if error.result is not None:
            click.echo("The run did not finish. This is what it had computed.", err=True)
            try:
                deliver_result(error.result, out, plot, names, x)
            except (WireloomError, OSError) as write_error:
                click.echo(f"Error: {write_error}", err=True)
        raise
    deliver_result(result, out, plot, names, x)
