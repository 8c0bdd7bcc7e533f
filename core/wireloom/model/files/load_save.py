"""Loading and saving diagram files."""

import json
import os
import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from wireloom import plugins
from wireloom.errors import DiagramError, reworded
from wireloom.host.atomic import atomic_write
from wireloom.host.files_read import track_file
from wireloom.model.blocks.fields import paths_relative_to
from wireloom.model.diagram import Diagram
from wireloom.model.files.array_files import write_array
from wireloom.model.files.document import Writer, decode, from_document
from wireloom.model.files.loaded import loaded_diagrams
from wireloom.model.files.trust import granted, vet


def load(path: str | os.PathLike[str], trust: bool = False) -> Diagram:
    """Read a diagram from a .toml or .json file, or one that a plugin reads. No code in the file is run.

    A block that would run code from a file, such as an FMU, is refused unless `trust` is true. The trust extends to
    the files of the diagram's subsystems.
    """
    with granted(trust) as trusted:
        return _load(path, trusted)


def _load(path: str | os.PathLike[str], trusted: bool) -> Diagram:
    readers = plugins.diagram_readers()
    suffix = Path(path).suffix.lower()
    if not os.path.isfile(path):
        raise DiagramError(f"There is no diagram file {os.fspath(path)!r}.")
    if suffix not in readers:
        raise DiagramError(f"Cannot read {os.fspath(path)!r}: a diagram's file ends in one of {', '.join(readers)}.")
    file = Path(os.path.realpath(path))
    track_file(file)
    loaded = loaded_diagrams.get()
    if loaded is not None and (file, trusted) in loaded:
        return loaded[file, trusted]
    try:
        with paths_relative_to(file.parent):
            diagram = readers[suffix](file)
            vet(diagram)  # A plugin's reader may have built it in any way.
    except (DiagramError, ValueError, OSError) as error:
        raise reworded(error, f"{os.fspath(path)}: {error}") from None
    except RecursionError:
        raise DiagramError(f"{os.fspath(path)}: Its lists or tables are nested too deeply.") from None
    diagram.path = file
    if loaded is not None:
        loaded[file, trusted] = diagram
    return diagram


def save(diagram: Diagram, path: str | os.PathLike[str]) -> None:
    """Write a .toml or .json file, after the .npy files of its large arrays."""
    from wireloom.model.files.toml_text import write_toml

    suffix = Path(path).suffix.lower()
    if suffix not in (".toml", ".json"):
        raise DiagramError(f"Cannot save {os.fspath(path)!r}: a diagram is saved as .toml or .json.")
    writer = Writer(Path(os.path.realpath(path)), strict_json=suffix == ".json")
    if suffix == ".json":
        text = json.dumps(writer.document(diagram, {}), indent=2, ensure_ascii=False, allow_nan=False) + "\n"
    else:
        text = write_toml(writer.document(diagram, tomllib.loads(diagram.loaded_text or "")), diagram.loaded_text)
    for file, array in writer.arrays.items():
        write_array(file, array)
    newline = None
    if os.path.isfile(path):  # A file keeps its line ends, or every line would differ.
        with open(path, "rb") as old:
            newline = "\r\n" if old.readline().endswith(b"\r\n") else "\n"
    with atomic_write(path) as temporary:
        temporary.write_text(text, encoding="utf-8", newline=newline)


def read_toml(path: Path) -> Diagram:
    """Read a diagram from a .toml file, and keep the text, for a later save to keep its comments."""
    diagram, text = _read(path, "TOML", tomllib.loads)
    diagram.loaded_text = text
    return diagram


def read_json(path: Path) -> Diagram:
    """Read a diagram from a .json file."""
    return _read(path, "JSON", lambda text: json.loads(text, object_pairs_hook=_without_repeats))[0]


def _read(path: Path, language: str, parse: Callable[[str], Any]) -> tuple[Diagram, str]:
    """Return the diagram in a file, and the file's text."""
    try:
        text = path.read_text(encoding="utf-8-sig")
        document = parse(text)
    except UnicodeDecodeError as error:
        raise DiagramError(f"It is not UTF-8 text (at byte {error.start}). Save it as UTF-8.") from None
    except ValueError as error:
        raise DiagramError(f"It is not valid {language}: {error}") from None
    return from_document(decode(document, path.parent)), text


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Return a JSON object as a dict. `json` itself would silently keep the last value of a repeated key."""
    table = {}
    for key, value in pairs:
        if key in table:
            raise DiagramError(f"The key {key!r} appears twice in one object. Keep one.")
        table[key] = value
    return table
