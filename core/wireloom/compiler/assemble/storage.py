"""Stores the arrays that symbols stand for in variables, and writes the parts of a system over those variables."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from wireloom.dynamics.faults import Fault, Faults
from wireloom.dynamics.system import NOTHING_FAILS, Part
from wireloom.ir.node import Node, Shape, Substitution, symbol
from wireloom.ir.primitives.movement import broadcast_to, full, pack, reshape
from wireloom.ir.program import Storage, Variable
from wireloom.ir.transforms.merging import merge
from wireloom.ir.transforms.packing import Packing
from wireloom.ir.trees import Tree

Rewrite = Callable[[Iterable[Node]], list[Node]]


@dataclass(slots=True)
class Location:
    """Where an array lies among the elements of a variable."""

    variable: Variable
    span: slice
    """Its step is above 1 where many arrays of one shape are interleaved."""
    shape: Shape

    @property
    def positions(self) -> np.ndarray:
        """The number of each of the array's elements in the variable."""
        return np.arange(*self.span.indices(self.variable.size))

    def extract(self, elements: np.ndarray) -> np.ndarray:
        """Return the array from a variable's elements, which lie along the last axis."""
        if not self.shape:
            return elements[..., self.span.start]
        return elements[..., self.span].reshape(elements.shape[:-1] + self.shape)


Locations = Tree
"""A location, or a tuple or dict of locations for a value that is a tuple or dict of arrays."""


class Store:
    """One variable that holds some arrays, its members, which are known by their symbols.

    A `flat` store is a vector. Otherwise all members have one shape, and several lie along a last axis.
    """

    def __init__(self, members: Sequence[Node], storage: Storage = "kept", flat: bool = False) -> None:
        self.packing = Packing({member: member.shape for member in members})
        shape: Shape = (self.packing.size,)
        if not flat:
            shape = members[0].shape + (len(members),) * (len(members) > 1)
        self.variable = Variable(shape, members[0].kind if members else "f", storage)
        self.symbol = symbol(shape, self.variable.kind)

    def location(self, member: Node) -> Location:
        return Location(self.variable, self.packing.span(member), member.shape)

    def joined(self, families: Sequence[Node]) -> Node:
        """Return the variable's value from the merged value of each of its families."""
        return reshape(families[0] if len(families) == 1 else pack(families), self.variable.shape)


class Stores:
    """All stores of a system."""

    def __init__(self) -> None:
        self.store_of: dict[Node, Store] = {}
        """The store of each member."""
        self.variables: dict[Node, Variable] = {}
        """The variable of each store, by the store's symbol."""
        self.views: dict[Node, Node] = {}
        """Each member, as a view of its store's symbol."""
        self.resolve = Substitution({})
        """Rewrites nodes over members into nodes over the symbols of the stores."""
        self.faults = Faults()

    def location(self, member: Node) -> Location:
        return self.store_of[member].location(member)

    def add_vector(self, members: Sequence[Node], storage: Storage = "kept", flat: bool = True) -> Store:
        """Put all these arrays in one new variable."""
        store = Store(members, storage, flat)
        self.variables[store.symbol] = store.variable
        for member in members:
            self.store_of[member] = store
            self.views[member] = self.resolve.new[member] = store.packing.view(store.symbol, member)
        return store

    def add(self, members: Iterable[Node], storage: Storage = "kept") -> list[Store]:
        """Give each array a variable of its own, unless many have its shape."""
        families = Packing({member: member.shape for member in members}).families
        return [self.add_vector(family, storage, flat=False) for family in families]

    def part(
        self,
        values: Mapping[Node, Node] | Sequence[tuple[Store, Mapping[Node, Node]]] = (),
        checks: Sequence[tuple[Node, Fault]] = (),
        rewrite: Rewrite | None = None,
        others_zero: bool = False,
    ) -> Part:
        """Return the part that gives members new values, and makes checks.

        `values` has the new values by member, or lists stores, each with such a table. The other members of these
        stores keep their values, or are 0 with `others_zero`. `rewrite` takes the place of `resolve`.
        """
        if isinstance(values, Mapping):
            values = [(store, values) for store in dict.fromkeys(self.store_of[member] for member in values)]

        def value(member: Node, given: Mapping[Node, Node]) -> Node:
            if member in given:
                return broadcast_to(given[member], member.shape)
            return full(member.shape, 0.0) if others_zero else member

        families = [[value(m, given) for m in family] for store, given in values for family in store.packing.families]
        families += [[fails for fails, _ in checks]] if checks else []
        rewritten = iter((rewrite or self.resolve)(node for family in families for node in family))
        merged = iter(merge([[next(rewritten) for _ in family] for family in families]))
        joined = [store.joined([next(merged) for _ in store.packing.families]) for store, _ in values]
        code = self.faults.add(len(checks), [fault for _, fault in checks].__getitem__)
        return Part(joined, next(merged, NOTHING_FAILS), code, [store.variable for store, _ in values])

    def vector(
        self, values: Sequence[Node], checks: Sequence[tuple[Node, Fault]] = (), rewrite: Rewrite | None = None
    ) -> tuple[Part, list[Location]]:
        """Return the part whose one value is a vector of the given values, and where each lies in the vector."""
        members = [symbol(value.shape, value.kind) for value in values]
        store = Store(members, flat=True)
        part = self.part([(store, dict(zip(members, values, strict=True)))], checks, rewrite)
        return part, [store.location(member) for member in members]
