"""Matches what a user gives as a block's inputs to its ports.

An *entry* is what feeds one input: a signal's name, a number, an array or a formula. A port that takes many inputs has
a list of entries. `name` is always the name of the block.
"""

from collections.abc import Mapping
from typing import Any

from wireloom.errors import DiagramError, did_you_mean, quoted, with_full_stop
from wireloom.model.blocks.block import Block, Composite, outlets, output_names
from wireloom.model.formulas.formula import Formula, is_name
from wireloom.model.values import as_quantity

PortKey = str | int
"""An input's name. A composite's inputs are not known until it is opened, so they may go by position."""


def first_output(block: Block | None) -> str | None:
    """Return the output that a block's bare name stands for, or None if the block is missing or has no output."""
    return next(iter(outlets(block) or output_names(block)), None) if isinstance(block, Block) else None


def takes_many(block: Block, port: PortKey) -> bool:
    """Say whether a port takes any number of inputs."""
    declared = type(block).spec.inputs.get(port)  # type: ignore[arg-type]
    return declared is not None and declared.many


def port_named(name: str, block: Block, key: Any) -> PortKey:
    """Return the input that a name or a position stands for."""
    ports = type(block).spec.ports
    if key in ports:
        return key
    if isinstance(block, Composite) and isinstance(key, str | int):
        return key
    if isinstance(key, int) and 0 <= key < len(ports):
        return ports[key]
    if not ports:
        raise DiagramError(f"Block {name!r} ({type(block).__name__}) has no inputs to connect to.")
    found = f"is given {key + 1} inputs or more" if isinstance(key, int) else f"has no input {key!r}"
    raise DiagramError(f"Block {name!r} {found}.{did_you_mean(str(key), ports)} Its inputs are: {', '.join(ports)}.")


def by_port(name: str, block: Block, inputs: Any, keep_gaps: bool = False) -> dict[PortKey, Any]:
    """Check the entries of `inputs`, and return them by port. With `keep_gaps`, a list of entries keeps its Nones."""
    given: dict[PortKey, Any] = {}
    if isinstance(inputs, list | tuple):
        for place, entry in enumerate(inputs):
            port = port_named(name, block, place)
            if takes_many(block, port):
                given[port] = inputs[place:]
                break
            given[port] = entry
    elif isinstance(inputs, Mapping):
        given = {port_named(name, block, key): entry for key, entry in inputs.items()}
    elif inputs is not None:
        return by_port(name, block, [inputs])
    entries: dict[PortKey, Any] = {}
    for port, entry in given.items():
        if entry is not None and takes_many(block, port):
            listed = entry if isinstance(entry, list | tuple) else [entry]
            entries[port] = [
                None if keep_gaps and item is None else _checked_entry(name, port, item) for item in listed
            ]
        elif entry is not None:
            entries[port] = _checked_entry(name, port, entry)
    return entries


def _checked_entry(name: str, port: PortKey, entry: Any) -> Any:
    if isinstance(entry, str) and is_name(entry):
        return entry
    try:
        checked = as_quantity(entry)
    except ValueError as error:
        hint = " Refer to a block by its name." if isinstance(entry, Block) else ""
        raise DiagramError(
            f"Block {name!r} has a wrong input {port!r}: {with_full_stop(error)}{hint}", port=str(port)
        ) from None
    return checked.strip() if isinstance(checked, Formula) and checked.is_name else checked


def merge_entries(name: str, block: Block, old: dict[PortKey, Any], new: dict[PortKey, Any]) -> dict[PortKey, Any]:
    """Add the `new` entries to the `old` entries, in place, and return `old`. Only a list can take more."""
    for port, entry in new.items():
        if takes_many(block, port):
            old[port] = old.get(port, []) + entry
        else:
            refuse_second(name, port, old.get(port), entry)
            old[port] = entry
    return old


def refuse_second(name: str, port: PortKey, first: Any, second: Any) -> None:
    """Raise `DiagramError` if a port that is about to be fed by `second` is already fed by `first`."""
    if first is not None:
        raise DiagramError(
            f"Input {port!r} of block {name!r} is fed twice, by {quoted(first)} and by {quoted(second)}. "
            "Name another port, or add the two in a formula.",
            block=name,
            port=str(port),
        )
