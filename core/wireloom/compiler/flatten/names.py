"""What the names in formulas and settings stand for."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from wireloom.errors import DiagramError, did_you_mean, quoted
from wireloom.model.blocks.block import Block, Probe, outlets, output_names
from wireloom.model.formulas import formula as formulas
from wireloom.model.formulas.formula import Formula


class Ref(NamedTuple):
    """An output or a state of the block at a path, a diagram parameter, or the time."""

    kind: Literal["output", "state", "parameter", "time", "entities"]
    block: str
    name: str


@dataclass(slots=True, eq=False)
class Source:
    """A formula, with what each of its names stands for. `direct` is set if the formula is a single name.

    `prefix` is that of the subsystem in which the formula was written.
    """

    formula: Formula
    refs: dict[str, Ref]
    direct: Ref | None = None
    prefix: str = ""


class Names:
    """The blocks, the composites' exports and the parameters of a flattened diagram, by path.

    Names are looked up after a prefix, which is the path of the subsystem in which they were written: "plant.".
    """

    def __init__(self) -> None:
        self.blocks: dict[str, Block] = {}
        self.exports: dict[str, tuple[str, ...]] = {}
        self.parameters: set[str] = set()
        self.entity_ports: set[str] = set()
        """The paths of the subsystem ports that entities pass through. These are no signals."""

    def resolve(self, name: str, prefix: str) -> Ref:
        """Return the signal, state or parameter that a name stands for."""
        ref = self.find(name, prefix)
        if ref.kind == "entities":
            signals = ", ".join(f"{ref.block}.{port}" for port in output_names(self.blocks[ref.block]))
            hint = f" Its signals are: {signals}." if signals else ""
            raise DiagramError(f"{name!r} carries entities, which go only to an entity input, and is no signal.{hint}")
        if ref.block in self.entity_ports:
            raise DiagramError(f"{name!r} carries entities, which go only to an entity input, and is no signal.")
        return ref

    def find(self, name: str, prefix: str) -> Ref:
        """Return what a name stands for, which may be an entity output."""
        if not isinstance(name, str):
            raise DiagramError(f"Expected the name of a signal or a parameter, but found {quoted(name)}.")
        path = prefix + name
        if path in self.blocks:
            if entity_outputs := outlets(self.blocks[path]):
                return Ref("entities", path, entity_outputs[0])
            if outputs := output_names(self.blocks[path]):
                return Ref("output", path, outputs[0])
            listed = ", ".join(f"{name}.{state}" for state in type(self.blocks[path]).spec.states)
            raise DiagramError(f"Block {path!r} has no output.{f' Its states are: {listed}.' if listed else ''}")
        if name == "t":
            return Ref("time", "", "t")
        if path in self.parameters:
            return Ref("parameter", "", path)
        if path in self.exports:
            if not self.exports[path]:
                raise DiagramError(f"Block {path!r} exports nothing. List its outputs, or name a signal inside it.")
            return self.find(self.exports[path][0], f"{path}.")
        owner, _, port = path.rpartition(".")
        if owner not in self.blocks:
            known = [each.removeprefix(prefix) for each in self._paths() if each.startswith(prefix)]
            raise DiagramError(f"There is no block or parameter {quoted(name)}.{did_you_mean(name, known)}")
        outputs = output_names(self.blocks[owner])
        states = type(self.blocks[owner]).spec.states
        if port in outputs or port in states:
            return Ref("output" if port in outputs else "state", owner, port)
        if port in outlets(self.blocks[owner]):
            return Ref("entities", owner, port)
        known = list(dict.fromkeys([*outlets(self.blocks[owner]), *outputs, *states]))
        raise DiagramError(
            f"Block {owner!r} has no output or state {port!r}.{did_you_mean(port, known)} "
            f"It has: {', '.join(known) or 'none'}."
        )

    def source(self, entry: object, prefix: str) -> Source:
        """Resolve what feeds an input: a formula, a number or an array."""
        if not isinstance(entry, str):
            return Source(formulas.Literal(entry), {})
        formula = formulas.parse(entry)
        refs = {name: self.resolve(name, prefix) for name in formula.names}
        for name, ref in refs.items():
            if isinstance(self.blocks.get(ref.block), Probe):
                raise DiagramError(
                    f"{name!r} is a report of a probe over replicas, which exists only after the run and cannot feed "
                    "a block. Read it from the result."
                )
        return Source(formula, refs, refs[formula.names[0]] if formula.is_name else None, prefix)

    def _paths(self) -> list[str]:
        return [*self.blocks, *self.exports, *sorted(self.parameters)]


def prefix_of(path: str) -> str:
    """Return the prefix of the diagram that holds the block at a path."""
    head, dot, _ = path.rpartition(".")
    return head + dot
