"""Finds the switches and the kinks on continuous signals, in all that the derivatives read.

What is piecewise linear in time is neither, since it makes time events.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from functools import cached_property
from functools import reduce as fold
from typing import NamedTuple

import numpy as np

from wireloom.compiler.assemble.time_events import JumpRewriter
from wireloom.compiler.flatten.flat import FlatBlock
from wireloom.compiler.schedule.signals import Signals
from wireloom.compiler.schedule.tasks import Task, sources_of
from wireloom.compiler.schedule.white_noise import traced_args
from wireloom.compiler.switches.continuity import Continuity
from wireloom.compiler.switches.numbering import ValueNumbering, traced
from wireloom.compiler.switches.switch import COMPARISONS, STAIRS, Kink, Switch, stair_position
from wireloom.ir.elementary.friction import FRICTION
from wireloom.ir.elementary.softmax import SHIFT
from wireloom.ir.elementary.trigonometric import ARCTAN2
from wireloom.ir.node import CONSTANT, Node, Shape, constant, dependents, symbol, walk
from wireloom.ir.primitives import elementwise as e
from wireloom.ir.primitives.algorithms import SEARCHSORTED, searchsorted
from wireloom.ir.primitives.movement import TAKE, broadcast_to, move_axis, take
from wireloom.ir.primitives.newton import ROOT, residuals_at_roots
from wireloom.ir.primitives.reductions import REDUCE, reduce
from wireloom.ir.trees import leaves

_EQUALITIES = e.EQUAL, e.NOT_EQUAL
_SIGNS = FRICTION, e.COPYSIGN
_NOT_SMOOTH = {*COMPARISONS, *STAIRS, *_SIGNS, e.ABSOLUTE, e.MINIMUM, e.MAXIMUM, SEARCHSORTED, ARCTAN2, ROOT}
_ZERO = constant(0.0)


class Found(NamedTuple):
    """The switches, each after those that it reads, and the kinks."""

    switches: list[Switch]
    kinks: list[Kink]
    moving: set[Node]
    """The nodes that change smoothly during a step."""


class _Surface(NamedTuple):
    """Where `signal` equals `level`. A node's own gap has the sign of `factor * (signal - level)`."""

    signal: Node
    level: Node
    factor: Node


def _is_not_smooth(node: Node) -> bool:
    return node.op in _NOT_SMOOTH or (node.op is REDUCE and node.attr[0] in ("min", "max"))


@dataclass
class SwitchFinder:
    """`slopes` has the derivative of each integrated state, and `delayed` the symbols of the delayed signals."""

    signals: Signals
    slopes: dict[Node, Node]
    delayed: list[Node]
    reads_time: bool
    number: ValueNumbering

    def find(self, locates_all: bool, in_histories: bool) -> Found:
        """Without `locates_all`, the switches are only `friction` and those that a block declares with a guard.

        With `in_histories`, what enters a delay counts as a derivative does, since a pass must know how its jumps move.
        """
        tasks = self.signals.tasks
        self._followers = [
            leaf for task in tasks.all if task.role in ("history", "track") for leaf in leaves(task.value)
        ]
        order = walk([*self.slopes.values(), *self._followers])
        if not any(map(_is_not_smooth, order)):
            return Found([], [], set())
        self._order = needed(order, [*self.slopes.values(), *self._followers])
        histories = [leaf for task in tasks.with_role("history") if in_histories for leaf in leaves(task.value)]
        self._roots = [*self.slopes.values(), *histories]
        self._in_slopes = set(needed(order, self._roots))
        self._changing = dependents(order, self._sources)
        self._moving = _moving(order, self._sources)
        candidates = self._candidates()
        self._kinks: dict[Hashable, Kink] = {}
        switches = [
            switch
            for switch in self._grouped(candidates)
            if switch.is_declared or (locates_all and self._is_needed(switch))
        ]
        for node in (node for node in candidates if node in self._in_slopes and locates_all):
            if node.op is ROOT:
                self._add_kinks_in_loop(node)
            elif node.op not in (*COMPARISONS, *STAIRS, *_SIGNS):
                self._add_kinks(node)
        self._find_feedback(switches)
        entering = set(walk(histories))
        for switch in switches:
            switch.enters_delay = not entering.isdisjoint(switch.uses)
        return Found(switches, list(self._kinks.values()), self._moving)

    @property
    def _sources(self) -> list[Node]:
        return [*self.slopes, *self.delayed, self.signals.time]

    def _candidates(self) -> list[Node]:
        """Return the operations on moving signals that are not smooth, and the tests of those for equality."""
        nodes = [node for node in self._order if _is_not_smooth(node) or node.op in _EQUALITIES]
        nodes = [node for node in nodes if not self._moving.isdisjoint(node.args) and not self._is_idle(node)]
        if not (self.reads_time and nodes):
            return nodes
        lines = JumpRewriter(self.signals.time, symbol(), [*self.slopes, *self.delayed], in_steps=True)
        lines.rewrite(nodes)
        return [node for node in nodes if lines.is_curved(node)]

    def _is_idle(self, node: Node) -> bool:
        """Tell whether a node never switches, or only where a search in a table does, which is watched itself."""
        if node.op not in (*COMPARISONS, *_EQUALITIES, e.MINIMUM, e.MAXIMUM):
            return False
        for one, other in node.args, node.args[::-1]:
            if one is other or (one.op is CONSTANT and not np.isfinite(one.attr).any()):
                return True
            if one.op is TAKE and any(n.op is SEARCHSORTED and n.args[1] is other for n in walk(one.args[1:], {other})):
                return True
        return False

    def _grouped(self, candidates: list[Node]) -> list[Switch]:
        """Return a switch for each surface, with all the nodes that jump or kink on it."""
        by_surface: dict[Hashable, Switch] = {}
        for node in (node for node in candidates if node.op in (*COMPARISONS, *STAIRS, *_SIGNS)):
            if node.op in STAIRS:
                position = stair_position(node)
                surface = _Surface(position, symbol(position.shape, label="stair"), constant(1.0))
                key: Hashable = self.number(position)
            else:
                surface = self._surface_of(node)
                key = self._key(surface)
            if key not in by_surface:
                by_surface[key] = Switch(surface.signal, surface.level, self._owners[node], node.op in STAIRS)
            by_surface[key].uses[node] = surface.factor
            by_surface[key].is_declared |= node.op is FRICTION and node in self._in_slopes
        for node in (node for node in candidates if node.op in _EQUALITIES):
            if switch := by_surface.get(self._key(self._surface_of(node))):
                switch.uses[node] = constant(1.0)
        for switch in (switch for switch in by_surface.values() if not switch.is_staircase):
            self._match_guards(switch)
        return list(by_surface.values())

    def _key(self, surface: _Surface | Switch) -> Hashable:
        return self.number(surface.signal), self.number(surface.level)

    def _surface_of(self, node: Node) -> _Surface:
        if node.op in _SIGNS:
            return self._surface(node.args[node.op is e.COPYSIGN], _ZERO)
        return self._surface(node.args[1], node.args[0])

    def _surface(self, larger: Node, smaller: Node) -> _Surface:
        """Return the one form of a gap that `a > b`, `b - a < 0` and `sign(k*(a - b))` all share."""
        factor = constant(1.0)
        while True:
            larger, smaller = traced(larger), traced(smaller)
            is_swapped = larger not in self._changing or (
                smaller in self._changing and self.number(smaller) < self.number(larger)
            )
            if is_swapped and (smaller in self._changing or e.is_number(larger, 0)):
                larger, smaller, factor = smaller, larger, -factor
            if not e.is_number(smaller, 0):
                return _Surface(larger, smaller, factor)
            steady = [arg not in self._changing for arg in larger.args]
            if larger.op is e.SUBTRACT:
                larger, smaller = larger.args
            elif larger.op is e.NEGATIVE:
                larger, factor = larger.args[0], -factor
            elif (larger.op is e.MULTIPLY and any(steady)) or (larger.op is e.DIVIDE and steady[1]):
                scale, larger = larger.args[::-1] if steady[1] else larger.args
                factor = factor * np.sign(scale)
            else:
                return _Surface(larger, smaller, factor)

    @cached_property
    def _owners(self) -> dict[Node, FlatBlock]:
        """The block that each node is first computed for."""
        owners: dict[Node, FlatBlock] = {}
        tasks = [task for task in self.signals.order if task.role == "output"]
        tasks += [task for task in self.signals.tasks.all if task.role in ("derivative", "history", "track")]
        for task in tasks:
            owners |= dict.fromkeys(walk(leaves(task.value), owners), task.block)
        return owners

    @cached_property
    def _guards(self) -> dict[str, list[Task]]:
        by_block = defaultdict(list)
        for task in (task for task in self.signals.tasks.with_role("guard") if task.method):
            by_block[task.block.path].append(task)
        return by_block

    def _match_guards(self, switch: Switch) -> None:
        """Look for the surface in the guards of the blocks that use it."""
        for node in list(switch.uses):
            for guard in self._guards.get(self._owners[node].path, ()):
                crossing = type(guard.block.block).spec.crossings.get(guard.name)
                is_plain = crossing is not None and crossing.direction == "both" and not crossing.reset
                own = walk([guard.value], self._inputs_of(guard))
                if not is_plain and self.number(node) in map(self.number, own):
                    # The guard reads the comparison, so its block has modes of its own, and events between them.
                    del switch.uses[node]
                    break
                whole = self._surface(guard.value, _ZERO)
                if is_plain and self._key(whole) == self._key(switch) and whole.factor.op is CONSTANT:
                    switch.guard = guard, whole.factor
                parts = [whole, *(self._surface(each, _ZERO) for each in own if each.op is e.SUBTRACT)]
                switch.is_declared |= self._key(switch) in map(self._key, parts)

    def _inputs_of(self, task: Task) -> set[Node]:
        """Return what a method is given: the outputs that it reads, and the values of its block's formulas."""
        assert task.method
        ports = (task.block.inputs.get(name) for name in task.method.arguments)
        given = [self.signals.source(source, []) for port in ports for source in sources_of(port)]
        return {*given, *(need.signal for need in task.needs)}

    @cached_property
    def _continuity(self) -> Continuity:
        users = defaultdict(list)
        for node in (node for node in self._order if node in self._in_slopes):
            for arg in traced_args(node):
                users[arg].append(node)
        return Continuity(users, set(self._roots), self.number)

    def _is_needed(self, switch: Switch) -> bool:
        """Tell whether a derivative jumps at a switch. If it only has a kink there, note that."""
        uses = [node for node in switch.uses if node in self._in_slopes and node.op not in _EQUALITIES]
        if not uses:
            return False
        if any(node.op not in COMPARISONS for node in uses):
            return True
        # Only comparisons of the very same operands are known to flip together.
        alike: dict[Hashable, list[Node]] = defaultdict(list)
        for node in uses:
            alike[frozenset(map(self.number, node.args))].append(node)
        if any(self._continuity.jumps(comparisons, self._moving) for comparisons in alike.values()):
            return True
        self._add_kink(switch.signal, switch.level)
        return False

    def _add_kink(self, signal: Node, level: Node = _ZERO) -> None:
        key = frozenset((self.number(signal), self.number(level)))
        if key not in self._kinks:
            gap = signal if e.is_number(level, 0) else level if e.is_number(signal, 0) else signal - level
            self._kinks[key] = Kink(e.cast(gap, "f"))

    def _add_kinks(self, node: Node) -> None:
        """Note where an operation has its kinks."""
        if node.op in (e.ABSOLUTE, ARCTAN2, FRICTION):
            self._add_kink(node.args[0])
        elif node.op in (e.MINIMUM, e.MAXIMUM, *COMPARISONS):
            self._add_kink(*node.args)
        elif node.op is REDUCE:
            self._kinks[node] = Kink(_lead(node))
        elif node.op is SEARCHSORTED and node.args[0].ndim == 1:
            grid, query = (e.cast(arg, "f") for arg in node.args)
            cell = searchsorted(grid, query, "right")
            for near, far, end in (cell - 1, cell - 2, -np.inf), (cell, cell + 1, np.inf):
                limit = e.where((far >= 0) & (far < len(grid)), take(grid, far), end)
                self._kinks[self.number(grid), self.number(query), end] = Kink(query, take(grid, near), limit)

    def _add_kinks_in_loop(self, root: Node) -> None:
        """Watch all that is not smooth in an algebraic loop. Its jumps are left to step control, as kinks are.

        Two jumps in one step may undo each other, as the sides of a window do. The product of their gaps then passes 0
        and comes back, so that is watched too.
        """
        gaps: dict[Shape, dict[Hashable, Node]] = defaultdict(dict)
        for node in walk(residuals_at_roots([root]), {root, *walk([root])}):
            if not _is_not_smooth(node) or node.args[0].kind != "f" or self._is_idle(node):
                continue
            self._add_kinks(node)
            if node.op in STAIRS:
                position = stair_position(node)
                gaps[node.shape][self.number(position)] = np.sin(np.pi * position)
            elif node.op in COMPARISONS:
                gaps[node.shape][frozenset(map(self.number, node.args))] = node.args[0] - node.args[1]
        for alike in gaps.values():
            self._add_kink(fold(e.multiply, alike.values()))

    def _find_feedback(self, switches: list[Switch]) -> None:
        """Find the switches that act on the derivative of a state which they read."""
        by_use = {node: frozenset([switch]) for switch in switches for node in switch.uses}
        acting: dict[Node, frozenset[Switch]] = {}
        for node in self._order if switches else ():
            parts = [acting[arg] for arg in traced_args(node) if arg in acting]
            parts += [by_use[node]] if node in by_use else []
            if parts:
                acting[node] = parts[0].union(*parts[1:]) if len(parts) > 1 else parts[0]
        for switch in switches:
            read = walk([switch.signal, switch.level])
            states = [node for node in read if node in self.slopes]
            switch.reads_states = bool(states)
            # The rate of a delayed signal is not known, and without it neither is the motion along the surface.
            has_rate = set(self.delayed).isdisjoint(read)
            switch.may_slide = has_rate and any(switch in acting.get(self.slopes[state], ()) for state in states)


def needed(order: list[Node], roots: Iterable[Node]) -> list[Node]:
    """Return the nodes that shape the roots: not those that only feed Python under `debug`, or a softmax's shift."""
    reached = set(roots)
    for node in reversed(order):
        if node in reached and node.op is not SHIFT:
            reached.update(traced_args(node))
    return [node for node in order if node in reached]


def _moving(order: list[Node], sources: Iterable[Node]) -> set[Node]:
    """Return the nodes that change smoothly with the sources, and not only by jumps."""
    moving = set(sources)
    for node in order:
        is_flat = node.kind != "f" or node.op.derivative is None
        if not is_flat and not moving.isdisjoint(traced_args(node)):
            moving.add(node)
    return moving


def _lead(extreme: Node) -> Node:
    """Return for each element a signal that is above 0 just while it is the largest, or the smallest, along an axis."""
    how, axis = extreme.attr[:2]
    values = move_axis(extreme.args[0] if how == "max" else -extreme.args[0], axis, 0)
    first = broadcast_to(reduce("max", values, 0), values.shape)
    second = reduce("max", e.where(values == first, -np.inf, values), 0)
    return values - (first + second) / 2
