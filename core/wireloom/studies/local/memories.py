"""All that a traced diagram remembers, and which of it a linear model needs.

With every memory cut open, a diagram is a plain function: from what the memories hold, to what enters them.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from wireloom.compiler.assemble.storage_layout import by_symbol
from wireloom.compiler.schedule.clocks import Timing
from wireloom.compiler.schedule.signals import Signals
from wireloom.compiler.schedule.tasks import BlockState, Task, tracks
from wireloom.errors import DiagramError
from wireloom.ir.node import Node, constant
from wireloom.ir.primitives.elementwise import TO_FLOAT
from wireloom.ir.primitives.movement import broadcast_to
from wireloom.ir.trees import leaves

Kind = Literal["continuous", "delayed", "sampled", "held", "tracked"]


@dataclass(frozen=True, eq=False)
class MemoryCell:
    """One array of a state, or one held output.

    What `enters` it is a rate, the signal that is to be delayed, the next value, or the next sample.
    """

    name: str
    block: str
    kind: Kind
    symbol: Node
    enters: Node
    timing: Timing | None = None
    delay: Node | None = None


def named_leaves(state: BlockState) -> dict[Node, str]:
    """Return the symbol of each array of a state, with its name."""
    if isinstance(state.value, dict):
        return {leaf: f"{state.path}.{key}" for key, tree in state.value.items() for leaf in leaves(tree)}
    return {state.value: state.path}


def memories_of(signals: Signals) -> list[MemoryCell]:
    """Return the states that change other than by resets, and then the held outputs in the order of their samples."""
    tasks, timings = signals.tasks, signals.clocks.timings
    own = {task.sets[0]: task for task in tasks.all if task.role in ("derivative", "history", "update", "track")}
    trainers: dict[str, list[Task]] = defaultdict(list)
    for trainer in tasks.with_role("adjust"):
        for path in trainer.value:
            trainers[path].append(trainer)
    found = []
    for state in tasks.states.values():
        task, path = own.get(state), state.block.path
        changers = [*([task] if task else []), *trainers[state.path]]
        # The last value of a disabled subsystem's output is tracked too, but stands still while it is read.
        if not changers or (task and task.role == "track" and not (tracks(state.block) and state.spec.update)):
            continue
        clocks = {timings.get(each.block.path) for each in changers if each.role in ("update", "adjust")}
        if len(clocks) + state.is_continuous > 1:
            raise DiagramError(f"The state {state.path!r} is changed on several clocks, so it has no one equation.")
        entering = by_symbol(state, task.value if task else state.value)
        for trainer in trainers[state.path]:
            steps = by_symbol(state, trainer.value[state.path])
            entering = {leaf: value + steps[leaf] for leaf, value in entering.items()}
        kind = _KINDS[task.role if task else "update"]
        timing, delay = next(iter(clocks), None), _delay_of(signals, state)
        for leaf, name in named_leaves(state).items():
            found.append(MemoryCell(name, path, kind, leaf, broadcast_to(entering[leaf], leaf.shape), timing, delay))
    for held in (task for task in signals.order if task.held):
        found.append(MemoryCell(held.path, held.block.path, "held", held.signal, held.value, timings[held.block.path]))
    return found


_KINDS: dict[str, Kind] = {"derivative": "continuous", "history": "delayed", "update": "sampled", "track": "tracked"}


def _delay_of(signals: Signals, state: BlockState) -> Node | None:
    field, block = state.spec.delay, state.block
    if not field:
        return None
    source = block.formulas.get(field) or block.followed.get(field)
    return signals.source(source, []) if source else constant(np.asarray(vars(block.block)[field], float))


def _reached(starts: Iterable[Node], neighbours: Callable[[Node], Iterable[Node]]) -> set[Node]:
    found: set[Node] = set()
    pending = list(starts)
    while pending:
        node = pending.pop()
        if node not in found:
            found.add(node)
            pending += neighbours(node)
    return found


class Paths:
    """The part of a diagram that reaches some nodes, through any number of memories.

    `cuts` has the signals that are cut open, each with the symbol that is fed in behind the cut.
    """

    def __init__(self, memories: Sequence[MemoryCell], ends: Iterable[Node], cuts: Mapping[Node, Node]) -> None:
        sources = {memory.symbol: memory.enters for memory in memories} | dict(cuts)

        def before(node: Node) -> Sequence[Node]:
            if node in sources:
                return [sources[node]]
            # A truth value or an index passes on no slope. An integer that becomes a float may be a reading.
            kinds = "fi" if node.op is TO_FLOAT or node.kind == "i" else "f"
            return [arg for arg in node.args if arg.kind in kinds]

        self.nodes = _reached(ends, before)
        self.memories = [memory for memory in memories if memory.symbol in self.nodes]
        self._readers: dict[Node, list[Node]] = defaultdict(list)
        for node in self.nodes:
            for arg in before(node):
                self._readers[arg].append(node)

    def driven_by(self, sources: Iterable[Node]) -> list[MemoryCell]:
        """Return the memories that some symbols enter, at once or through other memories."""
        moving = _reached(sources, lambda node: self._readers.get(node, ()))
        return [memory for memory in self.memories if memory.enters in moving]
