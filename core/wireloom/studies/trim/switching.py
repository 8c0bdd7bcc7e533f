"""The resets that happen on the way to a steady state, as when an integrator meets its limit."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from wireloom.compiler.assemble.guards import as_guard
from wireloom.compiler.assemble.storage_layout import by_symbol
from wireloom.compiler.schedule.signals import Signals
from wireloom.ir.node import Node, rewrite, walk
from wireloom.ir.primitives.movement import broadcast_to, full
from wireloom.studies.local.memories import named_leaves


class _Switch(NamedTuple):
    block: str
    direction: str
    is_armed: bool
    """It fires whenever it is above 0, and needs no crossing."""
    states: list[str]


class Switches:
    """The guards whose resets change what some roots read. `nodes` has each guard, then its old and new states."""

    def __init__(self, signals: Signals, roots: Sequence[Node], samples: Mapping[Node, Node]) -> None:
        tasks = signals.tasks
        read = set(walk([*roots, *samples.values()]))
        self.nodes: list[Node] = []
        self._switches: list[_Switch] = []
        for task in tasks.with_role("reset"):
            guard = task.foreign_guard or tasks.guards[task.block.path, task.name]
            block = type(guard.block.block)
            if guard.name in block.edge_guards:  # It answers to an edge, and a signal at rest has none.
                continue
            names, values = [], []
            for state in (tasks.states[task.block.path, name] for name in task.value):
                for leaf, new in by_symbol(state, task.value[state.name]).items():
                    if leaf in read:
                        names.append(named_leaves(state)[leaf])
                        values += [leaf, broadcast_to(new, leaf.shape)]
            if names:
                direction = block.spec.crossings[guard.name].direction
                is_armed = guard.name in (*block.armed_guards, *block.mode_guards)
                self._switches.append(_Switch(task.block.path, direction, is_armed, names))
                self.nodes += [as_guard(guard.value), *rewrite(values, {guard.signal: full(guard.signal.shape, 1.0)})]

    def fired(self, before: Sequence[np.ndarray], after: Sequence[np.ndarray]) -> dict[str, dict[str, np.ndarray]]:
        """Return the new values of the states that resets change between two points, by block and then by name."""
        changes: dict[str, dict[str, np.ndarray]] = {}
        place = 0
        for switch in self._switches:
            old, new = before[place], after[place]
            rose, fell = ((old <= 0) | switch.is_armed) & (new > 0), (old >= 0) & (new < 0)
            fires = {"up": rose, "down": fell, "both": rose | fell}[switch.direction]
            for name in switch.states:
                state, value = after[place + 1], after[place + 2]
                value = np.where(fires if fires.shape == state.shape else fires.any(), value, state)
                if not np.array_equal(value, state, equal_nan=True):
                    changes.setdefault(switch.block, {}).setdefault(name, value)
                place += 2
            place += 1
        return changes
