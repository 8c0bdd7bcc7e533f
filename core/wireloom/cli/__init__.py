"""The command line. A command's module is imported only when it is used, so `--help` answers quickly."""

import re
from importlib import import_module

import click

from wireloom import plugins
from wireloom.errors import SimulationError, WireloomError, did_you_mean
from wireloom.host.files_read import sparing_inputs

# The exit statuses.
FAILED = 1
MISTAKE = 2
INTERRUPTED = 130

# Each command's module in this package, and its line in `--help`.
COMMANDS = {
    "run": ("running", "Run a diagram, print a summary, and save the result or a plot."),
    "check": ("inspection", "Check a diagram, and print its shapes, clocks and order."),
    "draw": ("inspection", "Draw a diagram as SVG, PNG or PDF."),
    "export": ("exporting", "Write a diagram as C, or as an FMU."),
    "blocks": ("reference", "List the block types, or describe one."),
    "examples": ("reference", "List the gallery's diagrams, or print one."),
    "schema": ("reference", "Print the JSON Schema of diagram files."),
    "new-plugin": ("scaffold", "Write a plugin package to start from."),
    "propagate": ("study_commands", "Compute means and variances without sampling noise."),
    "perturb": ("study_commands", "Run replicas as departures from the nominal run."),
    "sweep": ("study_commands", "Run every combination of some parameters."),
    "fit": ("study_commands", "Fit parameters to measurements."),
    "sobol": ("study_commands", "Share out the variance of a cost among the random parameters."),
    "trim": ("design_commands", "Find a steady state, and the parameters that give it."),
    "linearize": ("design_commands", "Print a linear model of a diagram."),
    "gradient": ("gradient_commands", "Print the slopes of a cost by some parameters."),
    "optimize": ("gradient_commands", "Find the parameters that give the lowest cost."),
    "margins": ("design_commands", "Print the stability margins of a loop."),
}
# The package that adds each command of Wireloom's own plugins.
PLUGIN_COMMANDS = {"edit": "wireloom-editor", "convert": "wireloom-simulink"}


# The names of options that a message more likely means as a block or a field.
_AMBIGUOUS = {"period", "time", "columns", "rate", "capacity", "step", "inputs", "trust", "x", "out", "plot", "linear"}


def _flags_named(message: str, command: click.Command) -> list[str]:
    """Return how a command spells the settings and arguments that a message names as Python does."""
    named = {quoted or assigned for quoted, assigned in re.findall(r"'(\w+)'|\b(\w+)=", message)} - _AMBIGUOUS
    return [
        f"{option.name!r} is {' or '.join([*option.opts, *option.secondary_opts])} {option.metavar or ''}".rstrip()
        for option in command.params
        if isinstance(option, click.Option) and option.name in named
    ]


class _Commands(click.Group):
    """Imports each command on first use, and turns errors into a message and an exit status."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list({**COMMANDS, **plugins.commands()})

    def get_command(self, ctx: click.Context, name: str) -> click.Command | None:
        if name in COMMANDS:
            module, _ = COMMANDS[name]
            return getattr(import_module(f"wireloom.cli.{module}"), name.replace("-", "_"))
        if name not in plugins.commands() and not ctx.resilient_parsing:
            hint = did_you_mean(name, self.list_commands(ctx))
            if name in PLUGIN_COMMANDS:
                hint = f" Install the plugin {PLUGIN_COMMANDS[name]}."
            ctx.fail(f"There is no command {name!r}.{hint}")
        return plugins.commands().get(name)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        purposes = {name: purpose for name, (_, purpose) in COMMANDS.items()}
        for name, command in plugins.commands().items():
            purposes.setdefault(name, command.get_short_help_str(formatter.width))
        with formatter.section("Commands"):
            formatter.write_dl(list(purposes.items()))

    def invoke(self, ctx: click.Context) -> object:
        try:
            with sparing_inputs():
                return super().invoke(ctx)
        except KeyboardInterrupt:
            click.echo("Interrupted.", err=True)
            ctx.exit(INTERRUPTED)
        except BrokenPipeError:  # click ends quietly when a pager is closed.
            raise
        except (WireloomError, OSError, MemoryError) as error:
            click.echo(f"Error: {str(error) or 'Out of memory.'}", err=True)
            command = self.get_command(ctx, ctx.invoked_subcommand) if ctx.invoked_subcommand else None
            if command and (flags := _flags_named(str(error), command)):
                click.echo(f"On the command line: {'; '.join(flags)}.", err=True)
            is_mistake = isinstance(error, WireloomError | FileNotFoundError | PermissionError | NotADirectoryError)
            ctx.exit(MISTAKE if is_mistake and not isinstance(error, SimulationError) else FAILED)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="wireloom")
def main() -> None:
    """Simulate block diagrams. Try: wireloom run noisy_spring --plot spring.png"""
