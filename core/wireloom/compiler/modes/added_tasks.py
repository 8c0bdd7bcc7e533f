"""Adds states and resets that no block has declared to a traced diagram."""

from collections.abc import Mapping

from wireloom.compiler.flatten.flat import FlatBlock
from wireloom.compiler.schedule.signals import Signals
from wireloom.compiler.schedule.tasks import BlockState, Task
from wireloom.ir.node import Node
from wireloom.ir.primitives.elementwise import bit_or, where
from wireloom.ir.trees import Tree
from wireloom.model.blocks.spec import StateSpec


class AddedTasks:
    """Collects new tasks. `commit` puts them into the order of computation."""

    def __init__(self, signals: Signals) -> None:
        self._signals = signals
        self._after: dict[Task, list[Task]] = {}

    def state(self, after: Task, name: str, value: Node, first: Node) -> BlockState:
        """Add a state that keeps a signal, to the block of a task. Its first value is computed right after the task."""
        initial = Task(after.block, "initial", name, None, needs=list(after.needs), value=first, signal=first)
        state = BlockState(after.block, name, StateSpec(0.0, False), initial, value, is_signal=True)
        initial.sets = [state]
        self._signals.tasks.states[after.block.path, name] = state
        self._after.setdefault(after, []).append(initial)
        return state

    def track(self, state: BlockState, value: Node) -> None:
        """Let a state follow a value along the steps, and at instants."""
        self._append(Task(state.block, "track", state.name, None, sets=[state], value=value, signal=value))

    def reset(self, block: FlatBlock, guard: Task, values: Mapping[str, Tree]) -> Task:
        """Add a reset of some of a block's states, by name, for the guard of another block."""
        states = [self._signals.tasks.states[block.path, name] for name in values]
        task = Task(block, "reset", guard.path, None, sets=states, value=dict(values), foreign_guard=guard)
        self._append(task)
        return task

    def _append(self, task: Task) -> None:
        self._after.setdefault(self._signals.order[-1], []).append(task)

    def commit(self) -> None:
        """Enter the new tasks in the diagram."""
        signals = self._signals
        signals.tasks.all += [task for tasks in self._after.values() for task in tasks]
        signals.order[:] = [each for task in signals.order for each in (task, *self._after.get(task, ()))]
        for place, task in enumerate(signals.order):
            task.place = place
        self._after.clear()


def or_zero(task: Task, value: Node) -> Node:
    """Return the value of a task that may not be meant to run yet, with 0 where that is NaN or its checks fail."""
    is_void = value != value
    for fails, _ in task.checks:
        is_void = bit_or(is_void, fails)
    return where(is_void, 0.0, value)
