"""A trained diagram, without its trainers."""

import operator
from typing import Any

import numpy as np

from wireloom.compiler.flatten.flattening import flatten
from wireloom.errors import DiagramError
from wireloom.ir.trees import Tree, mapped
from wireloom.model.blocks.block import Block, Composite
from wireloom.model.diagram import Diagram
from wireloom.model.parameters import read_parameter
from wireloom.model.settings import Settings
from wireloom.results.result import Result
from wireloom.studies.common.written_values import with_values


def frozen(diagram: Diagram, result: Result, replica: int | None = None) -> Diagram:
    """Return a copy without trainers and what reads them, in which what was learned stays fixed.

    The copy has the parameters that were passed to the run. The last value of each trainable state goes into the
    block's field of that name. A block that learns by itself has a method `frozen(states)`, which takes the last values
    of its states by name, and returns the block to keep.
    """
    freezer = _Freezer(result, _checked_replica(result, replica))
    copy = freezer.diagram(with_values(diagram, _passed_values(diagram, result)), "")
    settings = copy.settings
    if isinstance(record := Settings().updated(record=settings.get("record")).record, tuple):
        settings["record"] = [name for name in record if not freezer.is_removed(name)]
    for table in "parameters", "guesses":
        if settings.get(table):
            kept = [name for name in settings[table] if not freezer.is_removed(name) and name not in freezer.learned]
            settings[table] = {name: settings[table][name] for name in kept}
    if settings.get("period") and not flatten(copy, settings.get("parameters")).has_sampled_blocks:
        del settings["period"]  # Only the trainers took it.
    return copy


def _passed_values(diagram: Diagram, result: Result) -> dict[str, Any]:
    """Return the parameters and fields that were passed to a run, and the parameters that were set while it ran."""
    passed = dict(result.overrides)
    for name, given in (diagram.parameters | passed).items():
        if name in result.parameters and isinstance(number := read_parameter(name, given), np.ndarray):
            last = result.parameters[name]
            passed |= {} if np.array_equal(number, last) else {name: last}
    return passed


def _checked_replica(result: Result, replica: Any) -> int | None:
    if not isinstance(result, Result):
        raise DiagramError(f"A diagram is frozen from the result of its run, but was given a {type(result).__name__}.")
    if result.axes:
        raise DiagramError("The result is a sweep. Pick one of its points with result.point(...).")
    if result.replicas is None:
        return None
    if not hasattr(replica, "__index__") or not 0 <= replica < result.replicas:
        raise DiagramError(
            f"Each replica has learned on its own. Set 'replica' from 0 to {result.replicas - 1}; it is {replica!r}."
        )
    if np.asarray(result.failed)[replica]:
        raise DiagramError(f"Replica {replica} failed, so it has nothing to keep. Choose another; see result.failed.")
    return operator.index(replica)


class _Freezer:
    """Walks through a diagram and its subsystems, removes the trainers, and writes what was learned into fields."""

    def __init__(self, result: Result, replica: int | None) -> None:
        self.result = result
        self.replica = replica
        self.removed: set[str] = set()
        """The paths of the blocks removed."""
        self.first_exports: dict[str, str] = {}
        """For the path of each subsystem, the signal that its bare name stands for."""
        self.learned: set[str] = set()
        """The fields that now hold what was learned, as "path.field"."""

    def is_removed(self, name: str) -> bool:
        """Tell whether a signal, a field or a block belongs to a block that was removed."""
        while name in self.first_exports:
            name = self.first_exports[name]
        parts = name.split(".")
        return any(".".join(parts[: length + 1]) in self.removed for length in range(len(parts)))

    def diagram(self, diagram: Diagram, prefix: str) -> Diagram:
        """Return the frozen copy of a diagram whose blocks' paths start with `prefix`."""
        copy = diagram.copy()
        for name, block in diagram.blocks.items():
            path = prefix + name
            new = self.composite(path, block) if isinstance(block, Composite) else self.block(path, block)
            if new is not block:
                copy.graph.nodes[name]["block"] = new
        while to_remove := [
            name for name in copy if prefix + name in self.removed or self.reads_removed(diagram, name, prefix)
        ]:
            for name in to_remove:
                self.removed.add(prefix + name)
                copy.remove(name)
        return copy

    def reads_removed(self, diagram: Diagram, name: str, prefix: str) -> bool:
        wires = diagram.graph.in_edges(name, data="output")
        return any(self.is_removed(prefix + source + (f".{output}" if output else "")) for source, _, output in wires)

    def block(self, path: str, block: Block) -> Block:
        """Return a block with what it has learned in its fields, or note that it is a trainer."""
        if path not in self.result.blocks:
            raise DiagramError(f"The result has no block {path!r}. Freeze a diagram with the result of its own run.")
        spec = type(self.result.blocks[path]).spec
        if spec.trains:
            self.removed.add(path)
            return block
        if callable(own_frozen := getattr(type(block), "frozen", None)):
            new: Block = own_frozen(block, {name: self.last(path, name) for name in spec.states})
            self.learned |= {
                f"{path}.{name}" for name, value in vars(new).items() if value is not vars(block).get(name)
            }
            return new
        learned = {name: self.last(path, name) for name, state in spec.states.items() if state.trainable}
        self.learned |= {f"{path}.{name}" for name in learned}
        return Block.replace(block, **learned) if learned else block

    def last(self, path: str, state: str) -> Tree:
        """Return the final value of a block's state."""
        value = self.result.final[f"{path}.{state}"]
        return value if self.replica is None else mapped(lambda leaf: leaf[self.replica], value)

    def composite(self, path: str, block: Composite) -> Block:
        """Return a subsystem with its contents frozen, or the same block if that changes nothing."""
        contents = type(block).contents(block)
        before = len(self.removed) + len(self.learned)
        inner = self.diagram(contents.diagram, f"{path}.")
        if contents.outputs:
            self.first_exports[path] = f"{path}.{contents.outputs[0]}"
        if len(self.removed) + len(self.learned) == before:
            return block
        fields = type(block).spec.fields
        if "diagram" not in fields:
            raise DiagramError(f"Block {path!r} has learned inside, but has no field 'diagram' to keep that in.")
        outputs = [name for name in contents.outputs if not self.is_removed(f"{path}.{name}")]
        changes = {"diagram": inner, "file": None, "outputs": outputs}
        return Block.replace(block, **{name: value for name, value in changes.items() if name in fields})
