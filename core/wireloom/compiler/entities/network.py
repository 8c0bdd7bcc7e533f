"""The entity blocks of a diagram: their numbers, where their entities go, and which of them share code."""

from collections import defaultdict
from collections.abc import Collection, Hashable
from dataclasses import dataclass
from functools import cached_property
from itertools import chain

import numpy as np

from wireloom.compiler.components import strong_components
from wireloom.compiler.flatten.flat import Flat, FlatBlock
from wireloom.compiler.flatten.names import Ref, Source, prefix_of
from wireloom.compiler.methods.draws import stream_key
from wireloom.compiler.schedule.signals import Signals
from wireloom.errors import DiagramError, did_you_mean, quoted
from wireloom.ir.checks import Check
from wireloom.ir.node import Node, constant
from wireloom.ir.trees import Tree
from wireloom.model.blocks.block import outlets
from wireloom.model.blocks.entities import EntityBlock, EntityNode
from wireloom.model.values import same


@dataclass(frozen=True, eq=False)
class NodeGroup:
    """Blocks that differ only in their numbers and wires, so that one trace serves all.

    The `members` have the nodes numbered `first`, `first + 1` and so on.
    """

    members: list[FlatBlock]
    first: int

    @property
    def block(self) -> EntityBlock:
        """The first member's block."""
        return block_of(self.members[0])

    @property
    def node_type(self) -> type[EntityNode]:
        return type(self.block).node


def block_of(entry: FlatBlock) -> EntityBlock:
    assert isinstance(entry.block, EntityBlock)
    return entry.block


class Network:
    """The nodes, numbered group by group. The blocks at the paths in `apart` get a group each."""

    def __init__(self, signals: Signals, apart: Collection[str] = ()) -> None:
        self.signals = signals
        self.flat: Flat = signals.flat
        self.routes = self.flat.routes
        entries = [entry for _, entry in sorted(self.flat.blocks.items()) if entry.has_entities]
        self._holders = self._find_holders(entries)
        self.groups: list[NodeGroup] = []
        self.nodes: list[FlatBlock] = []
        # The nodes that have signals to read come last, so that one comparison tells whether to compute those.
        for members in sorted(self._alike(entries, apart), key=lambda members: _has_signals(members[0])):
            self.groups.append(NodeGroup(members, len(self.nodes)))
            self.nodes += members
        self.numbers = {entry.path: number for number, entry in enumerate(self.nodes)}
        self.group_of = {entry.path: group for group in self.groups for entry in group.members}
        self.has_holds = any(self._holders.values())

    @cached_property
    def stream_keys(self) -> np.ndarray:
        """For each node, what keys its random numbers beside the seed."""
        return np.array([stream_key("node", entry.path) for entry in self.nodes], np.int64)

    def may_wait(self, path: str, outlet: str) -> bool:
        return bool(self._holders.get((path, outlet)))

    def linked(self, entry: FlatBlock, name: str) -> str:
        """Return the path of a block that another names among its links."""
        if name not in type(block_of(entry)).links(block_of(entry)):
            raise LookupError(f"{name!r} is not among the block's links()")
        return prefix_of(entry.path) + name

    def links(self, entry: FlatBlock) -> list[str]:
        return [self.linked(entry, name) for name in type(block_of(entry)).links(block_of(entry))]

    def _find_holders(self, entries: list[FlatBlock]) -> dict[tuple[str, str], set[str]]:
        """Return, for each outlet, the blocks that may hold back an entity that leaves by it."""
        blocks = {entry.path: block_of(entry) for entry in entries}
        holding = [path for path, block in blocks.items() if type(block).holds_back(block)]
        senders: dict[str, list[str]] = {path: [] for path in blocks}
        for (path, outlet), (target, _) in self.routes.items() if holding else ():
            if type(blocks[path]).passes_on(blocks[path], outlet):
                senders[target].append(path)
        reached: dict[str, set[str]] = {path: set() for path in blocks}
        for holder in holding:
            for path in chain.from_iterable(strong_components([holder], senders.__getitem__)):
                reached[path].add(holder)
        return {outlet: reached[target] for outlet, (target, _) in self.routes.items()}

    @cached_property
    def may_deadlock(self) -> frozenset[str]:
        """The blocks on a cycle of wires and links, on which a block can hold entities back."""
        holders = set().union(*self._holders.values())
        if not holders:
            return frozenset()
        graph: dict[str, list[str]] = defaultdict(list)
        for (path, _), (target, _) in self.routes.items():
            graph[path].append(target)
        for entry in self.nodes:
            for link in self.links(entry):
                graph[entry.path].append(link)
                graph[link].append(entry.path)
        parts = strong_components(holders, graph.__getitem__)
        cycles = [part for part in parts if len(part) > 1 or part[0] in graph[part[0]]]
        return frozenset().union(*(cycle for cycle in cycles if not holders.isdisjoint(cycle)))

    def _alike(self, entries: list[FlatBlock], apart: Collection[str]) -> list[list[FlatBlock]]:
        candidates: dict[Hashable, list[list[FlatBlock]]] = {}
        for entry in entries:
            groups = candidates.setdefault(entry.path if entry.path in apart else self._outline(entry), [])
            group = next((group for group in groups if _have_same_fixed_fields(group[0], entry)), None)
            if group is None:
                groups.append([entry])
            else:
                group.append(entry)
        return [group for groups in candidates.values() for group in groups]

    def _outline(self, entry: FlatBlock) -> Hashable:
        """Return what blocks must have in common to share a trace, apart from their fixed fields."""
        cls, values = type(entry.block), vars(entry.block)
        exits = [((entry.path, name) in self.routes, self.may_wait(entry.path, name)) for name in outlets(entry.block)]
        fields = [None if values[name] is None else self._shape(entry, name, True) for name in cls.spec.params]
        inputs = [source and self._shape(entry, name, False) for name, source in entry.inputs.items()]
        return cls, *exits, *fields, *inputs, frozenset(entry.followed)

    def _shape(self, entry: FlatBlock, name: str, is_field: bool) -> Hashable:
        if is_field:
            value = vars(entry.block)[name]
            if not isinstance(value, str):
                return np.shape(value)
            return self.signals.source((entry.formulas | entry.followed)[name], []).shape
        value = self.signal(entry, name, [])
        return tuple(each.shape for each in value) if isinstance(value, tuple) else value.shape

    def signal(self, entry: FlatBlock, name: str, checks: list[Check], is_field: bool = False) -> Tree:
        """Return what one of a block's own names stands for: an input, a state, an output, a field or the time.

        A wired input hides a field of the same name, unless `is_field` asks for that.
        """
        signals, spec = self.signals, type(entry.block).spec
        if name in entry.inputs and not (name in spec.params and (is_field or entry.inputs[name] is None)):
            sources = entry.inputs[name]
            if isinstance(sources, Source):
                return signals.source(sources, checks)
            return sources and tuple(signals.source(source, checks) for source in sources)
        if name in spec.states or name in spec.outputs:
            return signals.lookup(Ref("state" if name in spec.states else "output", entry.path, name))
        if source := entry.followed.get(name) or entry.formulas.get(name):
            return signals.source(source, checks)
        value = vars(entry.block).get(name)
        if isinstance(value, float | int | np.ndarray):
            return constant(value)
        if name == "t":
            return signals.time
        known = [*entry.inputs, *spec.states, *spec.outputs, *spec.params]
        raise DiagramError(f"It has no input, state or output {quoted(name)}.{did_you_mean(str(name), known)}")

    def settable(self, entry: FlatBlock) -> dict[str, Node]:
        """Return the symbols of the states that a block's node may set, by name."""
        spec = type(entry.block).spec
        names = [name for name, state in spec.states.items() if not (name in spec.gauges or state.history)]
        values = {name: self.signals.tasks.states[entry.path, name].value for name in names}
        return {name: value for name, value in values.items() if isinstance(value, Node)}

    def gauge(self, entry: FlatBlock, name: str) -> Node:
        """Return the symbol of a gauge."""
        return self.signals.tasks.states[entry.path, name].value


def _has_signals(entry: FlatBlock) -> bool:
    spec = type(entry.block).spec
    return bool(entry.followed or any(entry.inputs.values()) or len(spec.states) > len(spec.gauges))


def _have_same_fixed_fields(one: FlatBlock, other: FlatBlock) -> bool:
    spec = type(one.block).spec
    fixed = [name for name, field in spec.fields.items() if not (field.is_param or field.is_formula)]
    return all(same(vars(one.block)[name], vars(other.block)[name]) for name in fixed)
