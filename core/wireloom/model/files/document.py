"""Diagrams to and from documents: the nested tables, lists, text and numbers that TOML and JSON share."""

import math
import os
from collections.abc import Mapping
from contextvars import ContextVar
from fractions import Fraction
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from wireloom import plugins
from wireloom.errors import DiagramError, did_you_mean, quoted, reworded
from wireloom.model.blocks.block import Block, Composite, given_fields
from wireloom.model.blocks.fields import PATH
from wireloom.model.diagram import Diagram, stored_graph
from wireloom.model.files import trust
from wireloom.model.files.array_files import content_name, read_array
from wireloom.model.layout import check_layout
from wireloom.model.parameters import Distribution, read_parameter
from wireloom.model.settings import PYTHON_ONLY, Settings
from wireloom.model.wiring import takes_many

FORMATS = (1, 2)
"""The versions of the file format. The second adds the layout, and a file is saved in it only if it has one."""
MAX_INLINE_ELEMENTS = 256
"""A larger array is saved in a .npy file beside the diagram's file."""
_KEY_TYPES = {
    "format": object,
    "name": str,
    "requires": list,
    "parameters": dict,
    "run": dict,
    "blocks": dict,
    "layout": dict,
    "$schema": str,
}
_TYPE_NAMES: dict[type, str] = {str: "text", list: "a list", dict: "a table"}
_resolving_overrides: ContextVar[bool] = ContextVar("anchoring", default=False)


def decode(value: Any, folder: Path) -> Any:
    """Replace the tables that stand for what a file cannot hold: large arrays, None, and infinity in JSON."""
    if isinstance(value, list):
        return [decode(item, folder) for item in value]
    if not isinstance(value, dict):
        return value
    if len(value) == 1:
        match value:
            case {"$npy": str(name)}:
                return read_array(folder / name)
            case {"$none": True}:
                return None
            case {"$float": "inf" | "-inf" | "nan" as text}:
                return float(text)
    return {key: decode(item, folder) for key, item in value.items()}


def from_document(document: Any) -> Diagram:
    """Check a document, and build its diagram. It is untrusted, unless this is called under `trust.granted`."""
    if not isinstance(document, Mapping):
        raise DiagramError(f"A diagram is a table with the key 'blocks', but this is {quoted(document)}.")
    if type(found := document.get("format", 1)) not in (int, float):
        raise DiagramError(f"Its format is {quoted(found)}, but must be a number without quotes: 1 or 2.")
    if found not in FORMATS:
        raise DiagramError(f"Its format is {found}, but this release reads formats 1 and 2. Use a newer Wireloom.")
    for key, value in document.items():
        if key not in _KEY_TYPES:
            raise DiagramError(
                f"The key {key!r} is unknown.{did_you_mean(key, _KEY_TYPES)} Use: {', '.join(_KEY_TYPES)}."
            )
        if not isinstance(value, _KEY_TYPES[key]):
            raise DiagramError(f"The key {key!r} must be {_TYPE_NAMES[_KEY_TYPES[key]]}, but is {quoted(value)}.")
    if "blocks" not in document:
        raise DiagramError("It has no 'blocks' table, so it is not a diagram.")
    requires = document.get("requires", [])
    settings = document.get("run", {})
    if not all(isinstance(package, str) for package in requires):
        raise DiagramError(f"The key 'requires' must list the names of packages, but is {quoted(requires)}.")
    _check_settings(settings)
    diagram = Diagram(document.get("name", ""), document.get("parameters"), settings, requires)
    check_layout(document.get("layout", {}))
    diagram.layout = document.get("layout", {})
    type_named = cache(plugins.block_type)
    for name, table in document["blocks"].items():
        if not isinstance(table, Mapping) or not isinstance(table.get("type"), str):
            raise DiagramError(f'Block {name!r} must be a table with a type, such as {{ type = "Gain", gain = 2 }}.')
        fields = dict(table)
        kind = fields.pop("type")
        inputs = fields.pop("inputs", None)
        if (cls := type_named(kind)) is None:
            raise DiagramError(f"Block {name!r} has the unknown type {quoted(kind)}.{_type_hints(kind, requires)}")
        if trust.FIELD in fields and trust.carries_trust(cls):
            raise trust.refuse_grant(f"Block {name!r}")
        try:
            block = cls(**fields)
        except DiagramError as error:
            raise reworded(error, f"Block {name!r}: {error}") from None
        diagram.add(name, block, inputs)
    trust.vet(diagram)
    _resolve_overrides(diagram)
    return diagram


def _check_settings(settings: Mapping[str, Any]) -> None:
    for name in PYTHON_ONLY:
        if name in settings:
            raise DiagramError(f"A file cannot hold the setting {name!r}. Pass it to run() in Python.")
    if callable(settings.get("progress")):
        raise DiagramError("A file cannot hold a function as the setting 'progress'. Pass it to run() in Python.")
    Settings().updated(**settings)


def _type_hints(kind: str, requires: list[str]) -> str:
    """Return what to try about an unknown block type."""
    hints = did_you_mean(kind, plugins.block_types())
    if requires:
        hints += f" The file requires these packages; install any that are missing: {', '.join(requires)}."
    elif kind.startswith("local."):
        hints += " It is a class from a script. In that script, call wl.plugins.register_block before loading."
    elif "." in kind:
        hints += f" Install or register the plugin that provides {quoted(kind.partition('.')[0])}."
        hints += " For a class of your own, call wl.plugins.register_block first."
    elif not hints:
        hints = " `wireloom blocks` lists the types."
    return " ".join([hints, *plugins.problems()])


def _resolve_overrides(diagram: Diagram) -> None:
    """Read the paths and diagrams among the [run] table's overrides, while the file's folder and trust are known."""
    if _resolving_overrides.get():
        return  # This is a subsystem, whose [run] table is not used.
    overrides = diagram.settings.get("parameters") or {}
    for key, value in overrides.items():
        if key in diagram and isinstance(value, Mapping) and value:  # TOML reads an unquoted p.file as two tables.
            dotted = f"{key}.{next(iter(value))}"
            raise DiagramError(f'The override {key!r} is a table. Put a dotted name in quotes: "{dotted}".')
    token = _resolving_overrides.set(True)
    try:
        # Outer overrides first, since another file for a subsystem changes what lies inside it.
        for key in sorted(overrides, key=lambda key: key.count(".")):
            *names, field = key.split(".")
            block = _block_at(diagram, names, overrides) if isinstance(overrides[key], str | Mapping) else None
            declared = type(block).spec.fields.get(field) if block else None
            if declared and {PATH, Diagram.field_check} & set(declared.checks):
                try:
                    value = declared.check(overrides[key])
                except ValueError as error:
                    raise DiagramError(f"The override {key!r} is wrong: {error}") from None
                if isinstance(value, Path | Diagram):
                    overrides[key] = value
    finally:
        _resolving_overrides.reset(token)


def _block_at(diagram: Diagram, names: list[str], overrides: Mapping[str, Any]) -> Block | None:
    """Return the block with this path. If there is none, compiling will say so."""
    block = None
    for depth, name in enumerate(names):
        if depth:
            if not isinstance(block, Composite):
                return None
            keys = {field: ".".join([*names[:depth], field]) for field in type(block).spec.fields}
            block = Block.replace(block, **{field: overrides[key] for field, key in keys.items() if key in overrides})
            type(block).check(block)
            diagram = type(block).contents(block).diagram
        if name not in diagram:
            return None
        block = diagram[name]
    return block


class Writer:
    """Turns diagrams into documents for one file. `arrays` gathers the large arrays, by the paths that they need."""

    def __init__(self, path: Path, strict_json: bool) -> None:
        self.path = path
        self.strict_json = strict_json
        self.arrays: dict[Path, np.ndarray] = {}
        self.type_names = {cls: name for name, cls in reversed([*plugins.block_types().items()])}
        self.packages = plugins.block_packages()
        self.layouts = 0
        """How many of the documents so far have a layout."""

    def document(self, diagram: Diagram, old: Mapping[str, Any]) -> dict[str, Any]:
        """Return a diagram's document.

        `old` is the document that it was loaded from. What `old` states is stated again, even if it is a default.
        """
        settings = {name: value for name, value in diagram.settings.items() if value is not None}
        _check_settings(settings)
        for name, value in diagram.parameters.items():
            read_parameter(name, value)
        blocks = diagram.blocks
        layouts_before = self.layouts
        check_layout(diagram.layout)
        self.layouts += bool(diagram.layout)
        for name, sources in stored_graph(diagram).pred.items():
            if sources and name not in blocks:
                raise DiagramError(f"A wire leads to {name!r}, but no such block was added. Add it before saving.")
        tables = {name: self.block(diagram, name, old.get("blocks", {}).get(name, {})) for name in blocks}
        needed = [self.packages[table["type"]] for table in tables.values() if table["type"] in self.packages]
        optional = {
            "$schema": old.get("$schema", ""),
            "name": diagram.name,
            "requires": list(dict.fromkeys([*diagram.requires, *needed])),
            "parameters": self.encode(diagram.parameters),
            "run": self.encode(settings),
        }
        return (
            {"format": 2 if self.layouts > layouts_before else 1}
            | {key: value for key, value in optional.items() if value or key in old}
            | {"blocks": tables}
            | ({"layout": self.encode(diagram.layout)} if diagram.layout else {})
        )

    def block(self, diagram: Diagram, name: str, old: Mapping[str, Any]) -> dict[str, Any]:
        """Return the table of one block. `old` is the table that it was loaded from."""
        block = diagram[name]
        cls = type(block)
        values = vars(block)
        if cls not in self.type_names:
            raise DiagramError(
                f"Block {name!r} cannot be saved, since its type {cls.__name__} is not registered. Call "
                f"wl.plugins.register_block({cls.__name__}), before saving and before loading."
            )
        table: dict[str, Any] = {"type": self.type_names[cls]}
        explicit = {field: values[field] for field in old if field in values and values[field] is not None}
        for field, value in (given_fields(block) | explicit).items():
            if field == trust.FIELD and trust.carries_trust(cls):
                continue
            try:
                if field in ("type", "inputs"):
                    raise DiagramError("A file uses that key for something else. Rename the field.")
                # A field of no particular type would read a list back as a list, not as the array that it was.
                is_untyped_array = isinstance(value, np.ndarray) and not cls.spec.fields[field].checks
                table[field] = self.array_file(value) if is_untyped_array else self.encode(value)
            except DiagramError as error:
                raise DiagramError(f"Field {field!r} of block {name!r} cannot be saved. {error}") from None
        if inputs := diagram.inputs(name):
            table["inputs"] = self.encode(_inputs_to_save(block, inputs, by_name=isinstance(old.get("inputs"), dict)))
        return table

    def encode(self, value: Any) -> Any:
        """Return a value as a file can hold it. `decode` is the inverse."""
        match value:
            case None:
                return {"$none": True}
            case np.ndarray() if not 0 < value.size <= MAX_INLINE_ELEMENTS:
                return self.array_file(value)
            case np.ndarray() | np.generic():
                return self.encode(value.tolist())
            case float() if self.strict_json and not math.isfinite(value):
                return {"$float": str(value)}
            case _ if type(value) in (bool, int, float, str):
                return value
            case Fraction():
                return str(value)
            case os.PathLike():
                file = Path(os.path.realpath(value))
                is_on_the_same_drive = file.drive == self.path.drive
                return (Path(os.path.relpath(file, self.path.parent)) if is_on_the_same_drive else file).as_posix()
            case Diagram():
                return self.document(value, {})
            case Distribution():
                return self.encode(value.table)
            case Mapping():
                return {str(key): self.encode(item) for key, item in value.items()}
            case list() | tuple() | range():
                return [self.encode(item) for item in value]
            case str():
                return "".join(value)  # A formula or an enumeration, as plain text.
            case _ if hasattr(value, "__array__"):
                return self.encode(np.asarray(value))
        from pydantic_core import PydanticSerializationError, to_jsonable_python

        try:
            return self.encode(to_jsonable_python(value))
        except PydanticSerializationError:
            raise DiagramError(f"A file cannot hold {quoted(value)}. Use numbers, text, lists and tables.") from None

    def array_file(self, array: np.ndarray) -> dict[str, str]:
        """Add an array to `arrays`, under a file name made from its content, and return the table that names it."""
        if array.dtype.hasobject:
            raise DiagramError("A file cannot hold an array of Python objects. Use an array of numbers.")
        file = self.path.with_name(content_name(self.path.stem, array))
        self.arrays[file] = array
        return {"$npy": file.name}


def _inputs_to_save(block: Block, inputs: dict[Any, Any], by_name: bool) -> list[Any] | dict[Any, Any]:
    """Return a block's inputs as a list where they fill its first ports, and otherwise by port name."""
    if isinstance(block, Composite):
        if all(isinstance(port, str) for port in inputs):
            return inputs
        if any(isinstance(port, str) for port in inputs):
            ports = type(block).contents(block).ports
            return {ports[port] if port in range(len(ports)) else port: entry for port, entry in inputs.items()}
        return [inputs.get(place) for place in range(max(inputs) + 1)]
    first = type(block).spec.ports[: len(inputs)]
    if by_name or set(first) != set(inputs) or any(takes_many(block, port) for port in first[:-1]):
        return inputs
    *single, last = (inputs[port] for port in first)
    return [*single, *last] if takes_many(block, first[-1]) else [*single, last]
