"""Routes the wires that carry entities, and names the taps through which processes read their inputs."""

from collections.abc import Callable, Mapping, Sequence

from wireloom.compiler.flatten.names import Names, Ref, prefix_of
from wireloom.errors import DiagramError, did_you_mean, quoted
from wireloom.model.blocks.block import Block, Port, outlets
from wireloom.model.blocks.declarations import EntityInput
from wireloom.model.blocks.entities import EntityBlock
from wireloom.model.formulas.formula import is_name
from wireloom.model.wiring import PortKey

Routes = dict[tuple[str, str], tuple[str, str]]
"""For a block's path and its outlet, the path and the input that the entities go to."""
Wired = Mapping[str, tuple[Mapping[PortKey, object], str]]
"""For each block's path, its entries by port, and the prefix of the names in them."""


def tap_path(path: str, port: str, index: int | None = None) -> str:
    """Return the path of a tap: the block whose output shows an input to the processes of the block at `path`.

    No name that a user may choose can equal this path.
    """
    return f"{path}.in.{port}" + ("" if index is None else f".{index}")


def _origin(names: Names, wired: Wired, entry: object, prefix: str) -> tuple[Ref | None, list[str]]:
    """Follow an entry upstream. Return the outlet that it leads to, or None, and the subsystem ports on the way."""
    passed: list[str] = []
    while isinstance(entry, str) and is_name(entry):
        ref = names.find(entry, prefix)
        if ref.kind == "entities":
            return ref, passed
        if not isinstance(names.blocks.get(ref.block), Port) or ref.block in passed:
            break
        passed.append(ref.block)
        entries, prefix = wired.get(ref.block, ({}, ""))
        entry = entries.get("u")
    return None, passed


def route_entities(names: Names, wired: Wired, report: Callable[[DiagramError], None]) -> tuple[Routes, set[str]]:
    """Return where each outlet leads, and the ports of subsystems that carry entities and so are no signals.

    Each mistake is given to `report`, which may raise it.
    """
    routes: Routes = {}
    entity_ports: set[str] = set()
    for path in sorted(wired.keys() & names.blocks.keys()):
        for port, declared in type(names.blocks[path]).spec.inputs.items():
            if isinstance(declared, EntityInput):
                try:
                    entity_ports |= _route_input(names, wired, path, port, routes)
                except DiagramError as error:
                    report(DiagramError(f"Block {path!r}: Its input {port!r} {error}", port=port))
    for path, block in names.blocks.items():
        try:
            _check_outlets(path, block, routes)
            if isinstance(block, EntityBlock):
                _check_links(path, block, names)
        except DiagramError as error:
            report(error)
    return routes, entity_ports


def _route_input(names: Names, wired: Wired, path: str, port: str, routes: Routes) -> set[str]:
    """Add the routes into one entity input, and return the subsystem ports on their way."""
    entries, prefix = wired[path]
    given = entries.get(port, [])
    listed: Sequence[object] = given if isinstance(given, list) else [given]
    if not listed and not type(names.blocks[path]).spec.inputs[port].optional:
        raise DiagramError("takes entities, but is not connected. Give it a block such as Arrivals.")
    entity_ports = set()
    for entry in listed:
        try:
            ref, passed = _origin(names, wired, entry, prefix)
        except DiagramError as error:
            raise DiagramError(f"is wrong. {error}") from None
        if ref is None:
            raise DiagramError(f"takes entities, but {quoted(entry)} is a signal. Connect an entity output instead.")
        if ref[1:] in routes:
            raise DiagramError(
                f"takes the entities of '{ref.block}.{ref.name}', but so does {routes[ref[1:]][0]!r}. "
                "An entity goes one way only: split the stream with a Router."
            )
        routes[ref[1:]] = path, port
        entity_ports.update(passed)
    return entity_ports


def _check_links(path: str, block: EntityBlock, names: Names) -> None:
    """Refuse a link to a block that is not there, or that has another type."""
    prefix = prefix_of(path)
    for name, cls in type(block).links(block).items():
        if not isinstance(names.blocks.get(prefix + name), cls):
            known = [each.removeprefix(prefix) for each, other in names.blocks.items() if isinstance(other, cls)]
            raise DiagramError(
                f"Block {path!r} names {name!r}, but its diagram has no {cls.__name__} of that name."
                f"{did_you_mean(name, known)}"
            )


def _check_outlets(path: str, block: Block, routes: Routes) -> None:
    """Refuse an entity output that leads nowhere, and a first value for a state that the block keeps itself."""
    spec = type(block).spec
    for outlet in outlets(block):
        declared = spec.outlets.get(outlet) or next(
            port for name, port in spec.outlets.items() if port.count and outlet.startswith(name)
        )
        if (path, outlet) not in routes and not declared.optional:
            raise DiagramError(
                f"Block {path!r}: Its entity output {outlet!r} is not connected. Lead it to a block such as Sink.",
                port=outlet,
            )
    for name in spec.gauges:
        if vars(block)[name] is not None:
            raise DiagramError(f"Block {path!r}: It keeps {name!r} itself, so that takes no first value.")
