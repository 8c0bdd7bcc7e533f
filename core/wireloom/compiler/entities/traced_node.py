"""The `self` of a node's methods while they are traced: its attributes are words of memory, or fixed values."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from types import FunctionType, MethodType
from typing import TYPE_CHECKING, Any

import numpy as np

from wireloom.compiler.entities.node_layout import QueueLayout
from wireloom.compiler.entities.payloads import as_word, is_number, number_node, widest
from wireloom.compiler.entities.traced_queues import QUEUES, NodeProxies
from wireloom.compiler.flatten.flat import FlatBlock
from wireloom.ir.node import CONSTANT, Node
from wireloom.ir.primitives.elementwise import cast
from wireloom.model.blocks.block import Block
from wireloom.model.blocks.entities import EntityNode
from wireloom.model.values import same
from wireloom.tracer.branches import refuse
from wireloom.tracer.python_numbers import python_number
from wireloom.tracer.traced_arrays import Traced, wrap

if TYPE_CHECKING:
    from wireloom.compiler.entities.traced_site import TracedSite

_ABSENT = object()
_WHAT_TRACES = (
    "An attribute of a node traces if `start`, `prepare` or `begin` sets it: to a number, to an empty wl.Line, list, "
    "deque or dict, or to a fixed value that never changes."
)


@dataclass(frozen=True)
class _OwnMethod:
    """An attribute that holds a method of the node."""

    name: str


def _traced_type(node_type: type[EntityNode]) -> type[EntityNode]:
    """Return a subclass, so that `super` and `isinstance` work, that leaves all attributes to a `TracedNode`."""

    def owner(node: object) -> "TracedNode":
        return object.__getattribute__(node, "_site").attributes

    members = {
        "__getattribute__": lambda node, name: owner(node).get(name),
        "__setattr__": lambda node, name, value: owner(node).set(name, value),
        "__module__": __name__,
    }
    return type(node_type.__name__, (node_type,), members)


class TracedNode:
    """Reads and writes the attributes of `node`, along the path of a site."""

    def __init__(self, site: "TracedSite") -> None:
        self._site = site
        self._type = site.group.node_type
        self._layout = site.layout.groups[site.group]
        self.proxies = NodeProxies()
        self.chore: str | None = None
        """The method, if it is one of those that may make attributes."""
        self.decisions_before = 0
        """The branches that were taken before that method was called."""
        if self._layout.traced_type is None:
            self._layout.traced_type = _traced_type(self._type)
        self.node = object.__new__(self._layout.traced_type)
        object.__setattr__(self.node, "_site", site)

    @cached_property
    def block(self) -> Block:
        """The block, with traced values in the fields that are formulas, or that differ between the members."""
        site, members = self._site, self._site.group.members
        block = site.group.block
        values = {}
        for name in (name for name in type(block).spec.params if name not in type(block).spec.states):
            if name in members[0].followed:
                values[name] = site.signal(name, site.layout.network.signal(members[0], name, [], True).shape)
            elif any(name in entry.formulas for entry in members):
                values[name] = site.field(name, site.layout.network.signal(members[0], name, [], True).shape)
            elif not all(same(vars(entry.block)[name], vars(block)[name]) for entry in members):
                values[name] = site.by_member(lambda entry: vars(entry.block)[name])  # noqa: B023 (called at once)
        return Block.bound(block, wrap(values))

    def declared(self, name: str) -> Any:
        """Return what the node's class has under a name."""
        return next((vars(base)[name] for base in self._type.__mro__ if name in vars(base)), _ABSENT)

    def is_stored_gauge(self, name: str) -> bool:
        return name in type(self._site.group.block).spec.gauges and not isinstance(self.declared(name), property)

    def get(self, name: str) -> Any:
        site, layout = self._site, self._layout
        if name in EntityNode.__slots__:
            return site if name == "_site" else self.block if name == "block" else getattr(site, name)
        if name in layout.numbers or self.is_stored_gauge(name):
            return python_number(cast(site.word(name), layout.numbers.get(name, "f")))
        if name in layout.queues:
            return QUEUES[layout.queues[name].type](site, name, layout.queues[name])
        if name in layout.fixed:
            return self._thawed(layout.fixed[name])
        if name == "__class__":
            return type(self.node)
        declared = self.declared(name)
        if declared is _ABSENT or name == "__dict__":
            refuse(_WHAT_TRACES)
        if isinstance(declared, property):
            return self.proxies.replace(declared.fget)(self.node)
        if isinstance(declared, FunctionType):
            return MethodType(self.proxies.replace(declared), self.node)
        return self.proxies.replace(getattr(self._type, name))

    def set(self, name: str, value: Any) -> None:
        site, layout, declared = self._site, self._layout, self.declared(name)
        if isinstance(declared, property) and declared.fset:
            self.proxies.replace(declared.fset)(self.node, value)
        elif self.is_stored_gauge(name):
            site.set_word(name, number_node(value, "A gauge"))
        elif (
            type(value) is not OtherNode
            and is_number(value)
            and (name in layout.numbers or self.chore or is_number(declared))
        ):
            if name in layout.fixed or name in layout.queues:
                refuse(_WHAT_TRACES)
            node = number_node(value, "An attribute")
            first = number_node(declared, "An attribute").kind if is_number(declared) else None
            site.layout.note(layout.numbers, name, widest(layout.numbers.get(name, first), node.kind))
            site.set_word(name, as_word(node))
        elif not self.chore or len(site.path.decisions) > self.decisions_before or name in layout.numbers:
            refuse(_WHAT_TRACES)
        elif self.chore == "start" and _is_empty_queue(value):
            if name not in layout.queues:
                site.layout.note(layout.queues, name, QueueLayout(type(value)))
        else:
            self._set_fixed(name, self._frozen(value))

    def _set_fixed(self, name: str, value: Any) -> None:
        fixed = self._layout.fixed
        if name in self._layout.queues or (name in fixed and not _are_alike(fixed[name], value)):
            refuse(_WHAT_TRACES)
        fixed[name] = value

    def _frozen(self, value: Any) -> Any:
        """Return a value that is known before the run, in a form that cannot change."""
        if type(value) is OtherNode:
            return value
        if isinstance(value, list | tuple) and not hasattr(value, "_fields"):
            return tuple(map(self._frozen, value))
        if isinstance(value, MethodType) and value.__self__ is self.node:
            return _OwnMethod(self._site.method_name(value))
        if isinstance(value, Traced) and value.node.op is CONSTANT:
            return value.node.attr
        if isinstance(value, np.ndarray):
            value = value.copy()
            value.flags.writeable = False
        elif not isinstance(value, str | float | int | np.number | None):
            refuse(_WHAT_TRACES)
        return value

    def _thawed(self, value: Any) -> Any:
        if type(value) is OtherNode:
            return OtherNode(self._site, value._path_of)
        if isinstance(value, tuple):
            return tuple(map(self._thawed, value))
        return self.get(value.name) if isinstance(value, _OwnMethod) else self.proxies.replace(value)


def _is_empty_queue(value: Any) -> bool:
    return type(value) in QUEUES and not value and not (isinstance(value, deque) and value.maxlen is not None)


def _are_alike(one: Any, other: Any) -> bool:
    if type(one) is type(other) is OtherNode:
        return _paths(one) == _paths(other)
    if type(one) is type(other) is tuple:
        return len(one) == len(other) and all(map(_are_alike, one, other))
    return type(one) is type(other) and bool(np.array_equal(one, other))


class OtherNode:
    """The node that `downstream` or `linked` returns. Only its gauges trace."""

    _site: "TracedSite"
    _path_of: Callable[[FlatBlock], str]

    def __init__(self, site: "TracedSite", path_of: Callable[[FlatBlock], str]) -> None:
        vars(self).update(_site=site, _path_of=path_of)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """What `isinstance` sees."""
        first, *others = {self._site.layout.network.group_of[path].node_type for path in _paths(self)}
        return refuse("It asks for the class of another node, which differs between blocks.") if others else first

    def __getattr__(self, name: str) -> Any:
        site, place = self._site, _gauge_place(self, name)
        return python_number(site.path.effect(lambda: site.calendar.gauges.at(place)))

    def __setattr__(self, name: str, value: Any) -> None:
        site, place, node = self._site, _gauge_place(self, name), number_node(value, "A gauge")
        for path in _paths(self):
            node_type = site.layout.network.group_of[path].node_type
            gauges = type(site.layout.network.flat.blocks[path].block).spec.gauges
            if path in _paths_of(site) or any(isinstance(getattr(node_type, each, 0), property) for each in gauges):
                refuse("Changing a gauge of another node traces only if none of that node's gauges is a property.")
        site.path.effect(lambda: site.calendar.gauges.put(place, node))


def _mentions(node_type: type[EntityNode], name: str) -> bool:
    """Tell whether the nodes of a class may have an attribute."""
    members = [member for base in node_type.__mro__ for member in vars(base).values()]
    return hasattr(node_type, name) or any(
        name in each.__code__.co_names for each in members if hasattr(each, "__code__")
    )


def _paths_of(site: "TracedSite") -> list[str]:
    return [entry.path for entry in site.group.members]


def _paths(other: OtherNode) -> list[str]:
    return [other._path_of(entry) for entry in other._site.group.members]


def _gauge_place(other: OtherNode, name: str) -> Node:
    site = other._site
    blocks = site.layout.network.flat.blocks
    if not all(name in type(blocks[path].block).spec.gauges for path in _paths(other)):
        groups = [site.layout.network.group_of[path] for path in _paths(other)]
        if not any(name in type(group.block).spec.gauges or _mentions(group.node_type, name) for group in groups):
            raise AttributeError(name)
        refuse(f"Of another node only the gauges trace, and {name!r} is not one.")
    return site.by_member(lambda entry: site.layout.gauge(other._path_of(entry), name))
