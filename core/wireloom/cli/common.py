"""What the commands share: the diagram's file, the settings as flags, and the files that a result goes to."""

import os
import tomllib
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import fields
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from wireloom import later
from wireloom.cli.gallery import gallery
from wireloom.errors import DiagramError, WireloomError, did_you_mean
from wireloom.host.atomic import atomic_write
from wireloom.host.files_read import declare_output
from wireloom.model.diagram import Diagram
from wireloom.model.files import load_save
from wireloom.model.settings import PYTHON_ONLY, Settings

if TYPE_CHECKING:
    from distributed import Client
    from matplotlib.figure import Figure

    from wireloom.results.result import Result

Command = Callable[..., Any]
PLOT_SUFFIXES = (".png", ".svg", ".pdf", ".jpg", ".jpeg", ".eps", ".webp")
DIAGRAM_SUFFIXES = (".toml", ".json")


def diagram_argument(command: Command) -> Command:
    """Add the argument FILE and the flag --trust. The command receives `file` and `trust`, to pass to `load`."""
    trust = click.option("--trust", is_flag=True, help="Allow blocks that run code from files that the diagram names.")
    return click.argument("file")(trust(command))


def load(file: str, trust: bool = False) -> Diagram:
    """Read a diagram's file, or else the gallery's diagram of that name."""
    if os.path.isfile(file):
        return load_save.load(file, trust=trust)
    examples = gallery()
    if file not in examples:
        raise DiagramError(
            f"There is no diagram file {file!r}, nor an example of that name.{did_you_mean(file, examples)} "
            "'wireloom examples' lists them."
        )
    return load_save.load(examples[file], trust=True)  # An example is part of a package whose code runs anyway.


def value_of(text: str) -> Any:
    """Read a value as in a TOML file. Text that is not a TOML value, such as a name or a formula, stays text."""
    try:
        (value,) = tomllib.loads(f"value = {text}").values()
    except (ValueError, RecursionError):
        return text
    return value


def assignments(texts: Iterable[str]) -> dict[str, Any]:
    """Read texts of the form NAME=VALUE into a dict."""
    values = {}
    for text in texts:
        name, equals, value = text.partition("=")
        if not (equals and name.strip()):
            raise WireloomError(f"Expected NAME=VALUE, but found {text!r}.")
        values[name.strip()] = value_of(value.strip())
    return values


def listed_names(texts: Iterable[str]) -> list[str]:
    """Return the names in a repeatable option, each of whose values may list several with commas."""
    return [name.strip() for text in texts for name in text.split(",") if name.strip()]


def _recorded_names(texts: Iterable[str]) -> str | list[str]:
    names = listed_names(texts)
    return "all" if names == ["all"] else names


def _recording_times(text: str) -> str | list[Any]:
    return text if text == "steps" else list(map(value_of, text.strip("[] ").split(",")))


def _number_or_table(texts: Sequence[str]) -> Any:
    """Read one value, or else texts of the form NAME=VALUE."""
    is_one_value = len(texts) == 1 and ("=" not in texts[0] or texts[0].lstrip().startswith("{"))
    return value_of(texts[0]) if is_one_value else assignments(texts)


def _option(name: str, kind: object, meaning: str) -> tuple[Command, Callable[[Any], Any]]:
    """Return the click option for a setting, and the function that converts the option's text to the setting's value.

    `kind` is the setting's type in JSON Schema.
    """
    flag = "--" + name.replace("_", "-")
    if kind == "boolean":
        return click.option(f"{flag}/--no-{flag[2:]}", name, default=None, help=f"{meaning}."), bool
    if kind == "object":
        flag = "--set" if name == "parameters" else flag
        return click.option(flag, name, multiple=True, metavar="NAME=VALUE", help=f"{meaning}."), assignments
    if name == "atol":
        return click.option(flag, name, multiple=True, metavar="[NAME=]VALUE", help=f"{meaning}."), _number_or_table
    if name == "record":
        return click.option(
            flag, name, multiple=True, metavar="NAMES", help=f"{meaning}, with commas."
        ), _recorded_names
    if name == "record_at":
        return click.option(flag, name, metavar="TIMES", help=f"{meaning}. Part times by commas."), _recording_times
    metavar = "N" if kind == "integer" else "VALUE"
    return click.option(flag, name, metavar=metavar, help=f"{meaning}."), value_of


def _client(address: str) -> "Client":
    """Connect to a dask scheduler, until the command ends."""
    from wireloom.host.optional_imports import optional

    distributed = optional("distributed", "--scheduler")
    try:
        return click.get_current_context().with_resource(distributed.Client(address, set_as_default=False))
    except (OSError, ValueError) as error:
        raise WireloomError(f"Cannot reach the dask scheduler at {address!r}: {error}") from None


def settings_options(command: Command) -> Command:
    """Add a flag for every setting. The command receives the settings that were given as the dict `settings`."""
    options = {
        setting.name: _option(setting.name, setting.metadata["check"].schema.get("type"), setting.metadata["meaning"])
        for setting in fields(Settings)
        if setting.name not in PYTHON_ONLY
    }

    @click.option("--scheduler", metavar="ADDRESS", help="Run the replicas on this dask scheduler's workers.")
    @wraps(command)
    def gathered(scheduler: str | None, **arguments: Any) -> Any:
        given = {name: arguments.pop(name) for name in options}
        settings = {name: options[name][1](text) for name, text in given.items() if text not in (None, ())}
        if scheduler:
            settings["executor"] = _client(scheduler)
        return command(settings=settings, **arguments)

    for option, _ in reversed(options.values()):
        gathered = option(gathered)
    return gathered


def writable(path: str | os.PathLike[str], suffixes: Collection[str]) -> Path:
    """Return the path if it can be written and has one of the suffixes. Call it before a run, which may be long.

    The command is then refused as soon as it reads that file.
    """
    target = Path(os.path.realpath(path))
    if Path(path).suffix.lower() not in suffixes:
        problem = f"its name must end in one of {', '.join(suffixes)}"
    elif not target.parent.is_dir():
        problem = f"there is no folder {os.fspath(Path(path).parent)!r}"
    elif target.is_dir():
        problem = "it is a folder"
    elif not os.access(target.parent, os.W_OK):
        problem = "its folder is read-only"
    else:
        declare_output(Path(path))
        return Path(path)
    raise WireloomError(f"Cannot write {os.fspath(path)!r}: {problem}.")


def _file_option(flag: str, help: str, suffixes_for: Callable[[str], Collection[str]]) -> Command:
    """Return an option that names a file to write. The command receives a writable path, or None."""

    def checked(ctx: click.Context, option: click.Parameter, path: str | None) -> Path | None:
        return None if path is None else writable(path, suffixes_for(path))

    return click.option(flag, metavar="FILE", callback=checked, help=help)


def out_option(what: str, suffixes: Sequence[str]) -> Command:
    """Return the option --out, which saves `what` in a file with one of the suffixes. See `deliver`."""
    *others, last = suffixes
    formats = f"{', '.join(others)} or {last}" if others else last
    return _file_option("--out", f"Save {what} as {formats}.", lambda path: suffixes)


def result_option(what: str) -> Command:
    """Return the option --out for a `Result`, which takes the formats of plugins too."""

    def own_suffix(path: str) -> list[str]:
        later.writers.writer_of(path)
        return [Path(path).suffix.lower()]

    return _file_option("--out", f"Save {what} as .csv, .npz, .parquet, .mat or .nc.", own_suffix)


def plot_option(what: str) -> Command:
    """Return the option --plot, which saves a figure of `what`. See `deliver`."""
    return _file_option("--plot", f"Plot {what} to a .png, .svg or .pdf file.", lambda path: PLOT_SUFFIXES)


def deliver(
    summary: str,
    *,
    out: Path | None = None,
    save: Callable[[Path], object] | None = None,
    plot: Path | None,
    draw: Callable[["Figure"], "Figure"],
) -> None:
    """Print a summary, and write the files that --out and --plot name. `draw` fills an empty figure."""
    click.echo(summary)
    if out and save:
        save(out)
        click.echo(f"Wrote {out}", err=True)
    if plot:
        from matplotlib.figure import Figure

        figure = draw(Figure())
        with atomic_write(plot) as temporary:
            figure.savefig(temporary, dpi=130)
        click.echo(f"Wrote {plot}", err=True)


def deliver_result(result: "Result", out: Path | None, plot: Path | None, names: Sequence[str], x: str) -> None:
    """Deliver a `Result`, with a plot of `names` against `x`."""
    deliver(
        result.summary(),
        out=out,
        save=result.save,
        plot=plot,
        draw=lambda figure: later.plots.fill(figure, result, names, x),
    )
