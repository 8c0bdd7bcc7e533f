"""What an output of an enabled subsystem looks like from outside: its value while enabled, and else its last one.

Blocks inside read the plain value. They are all idle while the subsystem is disabled, so it does them no harm.
"""

from functools import reduce as fold
from typing import NamedTuple

from wireloom.compiler.flatten.gates import prefix_behind
from wireloom.compiler.schedule.tasks import Task, Tasks, sources_of
from wireloom.ir.node import Node, symbol
from wireloom.ir.primitives.elementwise import bit_and, where

LIVE = "_live"
"""The output of a gate that tells whether its `enable` is above 0."""


class Hold(NamedTuple):
    """The symbol of an output's last value, and what the outside sees, for one trace of the output."""

    plain: Node
    last: Node
    seen: Node


class Holds:
    """The holds of the outputs that would go on changing in a disabled subsystem."""

    def __init__(self, tasks: Tasks, for_sample: Node) -> None:
        self._tasks = tasks
        self._for_sample = for_sample
        self.of: dict[Task, Hold] = {}
        self.outputs: dict[Node, Task] = {}
        """The output that each symbol of a last value belongs to."""

    def is_on(self, task: Task) -> Node:
        """Tell whether the states of a task's block are running. That changes only when a gate's guard fires."""
        return fold(bit_and, [self._tasks.states[gate, "on"].value != 0 for gate in task.block.gates.enables])

    def _runs(self, task: Task) -> Node:
        """Tell whether an output is new. A sample of it obeys the present `enable`, whose guard has yet to fire."""
        conditions = []
        for gate in task.block.gates.enables:
            is_on = self._tasks.states[gate, "on"].value != 0
            live = self._tasks.outputs[gate, LIVE]
            conditions.append(where(self._for_sample != 0, live.signal != 0, is_on) if live in task.needs else is_on)
        return fold(bit_and, conditions)

    def forget(self) -> None:
        """Drop all holds, before every task is traced again."""
        self.of.clear()

    def seen_from(self, prefix: str, task: Task) -> Node | None:
        """Return an output of an enabled subsystem, as the formulas that were written after `prefix` see it."""
        is_inside = prefix.startswith(prefix_behind(task.block.gates.enables[-1]))
        if is_inside or task.signal is None or not needs_hold(task):
            return task.signal
        if task not in self.of or self.of[task].plain is not task.signal:
            last = symbol(task.signal.shape, label=task.path)
            self.outputs[last] = task
            # A step may overshoot the time at which `enable` falls, and must survive what it finds there.
            seen = where(self._runs(task) & (task.signal == task.signal), task.signal, last)
            self.of[task] = Hold(task.signal, last, seen)
        return self.of[task].seen


def needs_hold(task: Task) -> bool:
    """Tell whether an output could change in a disabled subsystem. A sample cannot, nor a function of held states."""
    if task.held or task.block.gates.trigger or task.method is None:
        return False
    block = task.block
    reads_inputs = any(sources_of(block.inputs.get(name)) for name in task.method.arguments)
    reads_delay = any(state.spec.history for state in task.states)
    return reads_inputs or reads_delay or bool(task.fields) or "t" in task.method.arguments
