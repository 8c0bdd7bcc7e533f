"""The sampled states that a trainer's gradient may go back through."""

from collections.abc import Hashable, Mapping
from typing import TYPE_CHECKING

from wireloom.compiler.methods.through_time import ThroughTime
from wireloom.compiler.schedule.tasks import BlockState, Task
from wireloom.ir.node import Node, walk
from wireloom.ir.trees import leaves, mapped

if TYPE_CHECKING:
    from wireloom.compiler.schedule.signals import Signals


class SampledStates:
    """All states that are updated, but not by a trainer. `owners` has the state of each symbol.

    No question takes longer for the blocks that a loss does not depend on, since each trainer asks several.
    """

    def __init__(self, signals: "Signals", owners: Mapping[Node, BlockState]) -> None:
        self._signals = signals
        self._owners = owners
        self._updates = {task.sets[0]: task for task in signals.tasks.with_role("update") if not task.block.trains}
        self._places = {state: place for place, state in enumerate(self._updates)}
        self._parameters = set(signals.parameters.values())
        self.ways_back: dict[Hashable, ThroughTime] = {}

    def updates_behind(self, loss: Node, trained: list[BlockState]) -> dict[Node, Node]:
        """Return the next value of each state's symbol that a loss depends on, at this sample or an earlier one."""
        found: dict[BlockState, dict[Node, Node]] = {}
        seen: set[Node] = set()
        roots = [loss]
        while roots:
            nodes = walk(roots, seen)
            seen.update(nodes)
            roots = []
            for node in nodes:
                if (sample := self._signals.held.get(node)) and sample.value is not None:
                    roots.append(sample.value)
                elif (state := self._owners.get(node)) and state not in found and state not in trained:
                    found[state] = self._next_values(state)
                    roots += found[state].values()
        in_order = sorted(filter(found.get, found), key=self._places.__getitem__)
        return {leaf: new for state in in_order for leaf, new in found[state].items()}

    def _next_values(self, state: BlockState) -> dict[Node, Node]:
        update = self._updates.get(state)
        if update is None or update.value is None:
            return {}
        values = mapped(lambda _, new: new, state.value, update.value)
        return dict(zip(leaves(state.value), leaves(values), strict=True))

    def updated_apart(self, symbols: list[Node], trainer: Task) -> list[str]:
        """Return the paths of those of some states that are not updated together with a trainer."""
        timings = self._signals.clocks.timings
        own = timings[trainer.block.path], trainer.block.gates
        states = map(self._owners.__getitem__, symbols)
        return [state.path for state in states if (timings[state.block.path], state.block.gates) != own]

    def is_settled(self, unknown: Node) -> bool:
        """Tell whether a symbol is a parameter, or a state that only trainers change."""
        if state := self._owners.get(unknown):
            return state.spec.trainable and not state.spec.update
        return unknown in self._parameters
