"""Edits inside subsystems, and the making of a subsystem from some blocks."""

from collections.abc import Callable, Sequence

import wireloom as wl
from wireloom_blocks import Inport, Subsystem
from wireloom_editor.errors import Refusal
from wireloom_editor.naming import free_name
from wireloom_editor.ports import entries_of, head_of, names_read

_INPORT_GAP = 160
"""How many pixels to the left of the blocks a new subsystem's inputs stand."""
_INPORT_PITCH = 80


def inner_diagram(block: wl.Block) -> wl.Diagram | None:
    """Return the diagram of a subsystem that is stored in the same file."""
    return block.diagram if isinstance(block, Subsystem) else None


def diagram_at(diagram: wl.Diagram, scope: Sequence[str]) -> wl.Diagram:
    """Return the diagram inside the subsystems with these names, from the outermost."""
    for name in scope:
        if (inner := inner_diagram(diagram[name])) is None:
            raise Refusal(f"Block {name!r} holds no diagram of its own.")
        diagram = inner
    return diagram


def change_inside(diagram: wl.Diagram, scope: Sequence[str], change: Callable[[wl.Diagram], None]) -> None:
    """Change the diagram at a scope. Blocks are frozen, so each subsystem on the way is replaced."""
    if not scope:
        change(diagram)
        return
    inner = diagram_at(diagram, scope[:1]).copy()
    change_inside(inner, scope[1:], change)
    entries = entries_of(diagram, scope[0])
    diagram.replace(scope[0], diagram[scope[0]].replace(diagram=inner), entries)


def exports_at(diagram: wl.Diagram, scope: Sequence[str]) -> list[str]:
    """Return the outputs of the subsystem at a scope. The whole diagram has none."""
    holder = diagram_at(diagram, scope[:-1])[scope[-1]] if scope else None
    return list(holder.outputs) if isinstance(holder, Subsystem) else []


def overrides_at(diagram: wl.Diagram, scope: Sequence[str]) -> dict[str, object]:
    """Return the entries of the setting `parameters` that reach into a scope, by the names that they have there."""
    prefix = "".join(f"{name}." for name in scope)
    overrides = diagram.settings.get("parameters") or {}
    return {name.removeprefix(prefix): value for name, value in overrides.items() if name.startswith(prefix)}


def set_exports(diagram: wl.Diagram, scope: Sequence[str], outputs: Sequence[str]) -> None:
    """Give the subsystem at a scope other outputs. No reader of its first output may get another signal."""
    old = exports_at(diagram, scope)

    def change(outer: wl.Diagram) -> None:
        name = scope[-1]
        readers = [reader for reader in outer if name in names_read(outer, reader)]
        if readers and old and outputs and old[0] != outputs[0]:
            raise Refusal(f"Block {readers[0]!r} reads {old[0]!r}, the first output of {name!r}. Disconnect it first.")
        outer.replace(name, outer[name].replace(outputs=outputs))

    change_inside(diagram, scope[:-1], change)


def redirect_around(diagram: wl.Diagram, scope: Sequence[str], old: str, new: str) -> None:
    """After a name has changed at a scope, change it in the subsystems and the diagrams around that scope."""
    if not scope:
        return

    def redirect(outer: wl.Diagram) -> None:
        name = scope[-1]
        block = outer[name]
        assert isinstance(block, Subsystem)
        outputs = [new + each[len(old) :] if f"{each}.".startswith(f"{old}.") else each for each in block.outputs]
        parameters = {new if key == old else key: value for key, value in block.parameters.items()}
        entries = {new if port == old else port: entry for port, entry in entries_of(outer, name).items()}
        outer.replace(name, block.replace(outputs=outputs, parameters=parameters), entries)
        outer.redirect(f"{name}.{old}", f"{name}.{new}")

    change_inside(diagram, scope[:-1], redirect)
    redirect_around(diagram, scope[:-1], f"{scope[-1]}.{old}", f"{scope[-1]}.{new}")


def extract(diagram: wl.Diagram, names: Sequence[str]) -> wl.Diagram:
    """Return a diagram of some blocks and notes, in their order, with the parameters that the blocks read."""
    chosen = [name for name in diagram if name in set(names)]
    wanted = [head_of(read) for name in chosen for read in names_read(diagram, name)]
    for name in wanted:
        if isinstance(formula := diagram.parameters.get(name), str):
            wanted += [read for read in wl.Formula(formula).names if read not in wanted]
    part = wl.Diagram(parameters={name: value for name, value in diagram.parameters.items() if name in wanted})
    for name in chosen:
        part.add(name, diagram[name], diagram.inputs(name))
    part.layout = {name: diagram.layout[name] for name in names if name in diagram.layout}
    return part


def group(diagram: wl.Diagram, names: Sequence[str], name: str) -> None:
    """Move blocks into a new subsystem called `name`, which reads and feeds what they did."""
    inner = extract(diagram, names)
    members = inner.blocks
    if not members:
        raise Refusal("Select the blocks that are to go into the subsystem.")
    if ports := [member for member, block in members.items() if isinstance(block, wl.Port)]:
        raise Refusal(f"The input {ports[0]!r} belongs to this diagram. Leave it out of the selection.")
    read = dict.fromkeys(signal for member in members for signal in names_read(diagram, member))
    outside = [signal for signal in read if head_of(signal) in diagram and head_of(signal) not in members]
    read_by_others = (signal for other in diagram if other not in members for signal in names_read(diagram, other))
    outputs = list(dict.fromkeys(signal for signal in read_by_others if head_of(signal) in members))
    places = [entry["at"] for entry in inner.layout.values() if "at" in entry] or [[0, 0]]
    left, top = (min(along) for along in zip(*places, strict=True))

    # "berth.busy" goes first, or redirecting "berth" would change it too.
    inputs = {}
    for signal in sorted(outside, key=lambda signal: -signal.count(".")):
        port = signal if "." not in signal else free_name(signal.replace(".", "_"), inner, diagram.blocks)
        inner.redirect(signal, port)
        inputs[signal] = port
    for place, signal in enumerate(outside):
        inner.add(inputs[signal], Inport())
        inner.layout[inputs[signal]] = {"at": [left - _INPORT_GAP, top + place * _INPORT_PITCH]}
    # The values come from outside, so that a slider or a replica's draw still reaches the blocks.
    passed = {parameter: parameter for parameter in inner.parameters}
    inner.parameters = {key: value if isinstance(value, int | float) else 0 for key, value in inner.parameters.items()}

    for member in members:
        diagram.redirect(member, f"{name}.{member}")
    for member in names:
        if member in diagram:
            diagram.remove(member)
        diagram.layout.pop(member, None)
    subsystem = Subsystem(diagram=inner, parameters=passed, outputs=tuple(outputs or list(members)[-1:]))
    diagram.add(name, subsystem, {inputs[signal]: signal for signal in outside})
    diagram.layout[name] = {"at": [round(sum(along) / len(places) / 10) * 10 for along in zip(*places, strict=True)]}
