"""Vectorizes: merges like operations into array operations, so code grows with their kinds and not their number."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

import numpy as np

from wireloom.ir.node import CONSTANT, Node, Substitution, constant, evaluate, rebuild, walk
from wireloom.ir.primitives.movement import (
    CONCATENATE,
    VIEW,
    broadcast_to,
    concatenate,
    dense_strides,
    move_axis,
    ravel,
    repeat_last,
    reshape,
    strided,
    take,
    view,
    view_positions,
)

MANY = 17
"""Fewer like operations than this are cheaper one by one, in registers."""
_MANY_CALLS = 8
"""The same for elementary functions, whose long code pays for putting their arguments into a vector."""
_MOST_GROUPS = 8
"""One operation is split into at most this many groups by role or by subtree. Each group needs gathers and code."""
_MOST_UNUSED = 8
"""A source is copied whole if it is at most this many times as large as the elements that are picked from it."""
_TYPE = attrgetter("shape", "kind")
_OPERATION = attrgetter("subtree.operation")


def merge(families: Sequence[Sequence[Node]]) -> list[Node]:
    """Return each family of nodes as one node, with the members along a last axis.

    A family's members have one shape.

    Every element is computed by the same operations as before, so no bit changes.
    """
    order = walk(root for family in families for root in family)
    if builders := _ways_to_make_alike(order):
        alike = Substitution({}, lambda node, args: builders[node](*args) if node in builders else rebuild(node, args))
        families = [alike(family) for family in families]
        order = walk(root for family in families for root in family)
    merged = _Merged()
    for group in _groups(order, families):
        if len(group) > 1:
            merged.add(group)
            continue
        (node,) = group
        rebuilt = rebuild(node, [merged[arg] for arg in node.args])
        merged[node] = (
            as_gather(rebuilt) if rebuilt.op is CONCATENATE and rebuilt.size == len(rebuilt.args) else rebuilt
        )
    return [merged.side_by_side(tuple(family)) for family in families]


class _Merged(dict[Node, Node]):
    """What each node has become. The member of a group becomes a view of the group's array.

    Most groups are read only as a whole, by the next group. So a member's view is made when it is asked for.
    """

    def __init__(self) -> None:
        self._arrays: dict[tuple[Node, ...], Node] = {}
        """The array of each group whose members are just its slices along the last axis, in order."""
        self._places: dict[Node, tuple[Node, int]] = {}
        """For each member of those groups, the array and the number of its slice."""

    def __missing__(self, member: Node) -> Node:
        self[member] = _slice(*self._places[member])
        return self[member]

    def side_by_side(self, nodes: tuple[Node, ...]) -> Node:
        return self._arrays[nodes] if nodes in self._arrays else side_by_side([self[node] for node in nodes])

    def add(self, group: list[Node]) -> None:
        """Compute a group by one array operation. Members whose arguments have become the same share a slice."""
        first = group[0]
        columns = list(zip(*[member.args for member in group], strict=True))
        if any(column in self._arrays for column in columns):
            places: Sequence[int] = range(len(group))
            args = [self.side_by_side(column) for column in columns]
        else:
            distinct: dict[tuple[Node, ...], int] = {}
            places = [distinct.setdefault(tuple(map(self.__getitem__, each.args)), len(distinct)) for each in group]
            args = [side_by_side(column) for column in zip(*distinct, strict=True)]
        count = args[0].shape[-1]
        array = first.op.batch(first, count, *args)  # type: ignore[misc]
        # A slice of a constant or of a concatenation can be simpler than a view.
        if count == len(group) and strided(array)[0].op not in (CONSTANT, CONCATENATE):
            self._arrays[tuple(group)] = array
            self._places.update({member: (array, place) for place, member in enumerate(group)})
        else:
            slices = [_slice(array, place) for place in range(count)]
            self.update(zip(group, map(slices.__getitem__, places), strict=True))


def _slice(array: Node, place: int) -> Node:
    """Return array[..., place]."""
    base, strides, offset = strided(array)
    return view(base, array.shape[:-1], strides[:-1], offset + place * strides[-1])


def _ways_to_make_alike(order: list[Node]) -> dict[Node, Callable[..., Node]]:
    """Return how to rebuild the nodes that only their fixed data, such as a table's length, keeps from merging."""
    by_primitive = defaultdict(list)
    for node in order:
        if node.op.make_alike:
            by_primitive[node.op.make_alike].append(node)
    builders: dict[Node, Callable[..., Node]] = {}
    for make_alike, nodes in by_primitive.items():
        if len(nodes) >= MANY:
            builders |= make_alike(nodes)
    return builders


@dataclass(eq=False, slots=True)
class _Subtree:
    """What nodes have in common that are made by the same operations from leaves of the same shapes."""

    height: int
    operation: Hashable
    """The last operation, with its height and the types of its arguments. None if it cannot be merged."""
    fewest: int
    """How many such operations are worth merging."""


@dataclass(eq=False, slots=True)
class _Role:
    """What nodes have in common that have the same subtree, and the same place in users that have the same role."""

    subtree: _Subtree
    count: int = 0
    of_args: list["_Role"] | None = None


def _subtrees(order: list[Node]) -> dict[Node, _Subtree]:
    known: dict[Hashable, _Subtree] = {}
    subtrees: dict[Node, _Subtree] = {}
    subtree_of = subtrees.__getitem__
    for node in order:
        op, args = node.op, node.args
        attr = node.attr if args and op is not VIEW else None
        key = (op, attr, node.shape, node.kind, *map(subtree_of, args))
        if (subtree := known.get(key)) is None:
            is_operation = bool(args) and op is not VIEW
            height = max((subtrees[arg].height for arg in args), default=0) + is_operation
            operation = (*key[:4], height, *map(_TYPE, args)) if is_operation and op.batch else None
            subtree = known[key] = _Subtree(height, operation, _MANY_CALLS if op.expansion else MANY)
        subtrees[node] = subtree
    return subtrees


def _roles(order: list[Node], families: Sequence[Sequence[Node]]) -> dict[Node, _Role]:
    """Give each node its role in its last user. Nodes of one role have evenly spaced arguments, and need no gather."""
    subtrees = _subtrees(order)
    roles: dict[Node, _Role] = {}
    for family in families:
        own = {subtree: _Role(subtree) for subtree in {subtrees[root] for root in family}}
        roles |= {root: own[subtrees[root]] for root in family}
    for node in reversed(order):
        role = roles[node]
        role.count += 1
        if role.of_args is None:
            role.of_args = [_Role(subtrees[arg]) for arg in node.args]
        for position, arg in enumerate(node.args):
            if arg not in roles:
                roles[arg] = role.of_args[position]
    return roles


def _groups(order: list[Node], families: Sequence[Sequence[Node]]) -> list[list[Node]]:
    """Split the nodes into groups that can each be computed by one array operation, in dependency order.

    Nodes are grouped by the strictest of three criteria that gives a large enough group: the same role, the same
    subtree, or just the same operation.
    """
    if len(order) < 2 * MANY:
        return [[node] for node in order]
    roles = list(map(_roles(order, families).__getitem__, order))
    rest = [role for role in dict.fromkeys(roles) if role.subtree.operation]
    totals = _counts(rest, _OPERATION)
    groups: dict[Hashable, tuple[int, list[Node]]] = {}
    group_of: dict[_Role, list[Node]] = {}
    for criterion in id, attrgetter("subtree"), _OPERATION:
        counts = _counts(rest, criterion)
        for role in rest:
            subtree = role.subtree
            least = subtree.fewest if criterion is _OPERATION else max(MANY, totals[subtree.operation] // _MOST_GROUPS)
            if counts[key := criterion(role)] >= least:
                _, group_of[role] = groups.setdefault(key, (subtree.height, []))
        rest = [role for role in rest if role not in group_of]
    by_height: dict[int, list[list[Node]]] = defaultdict(list)
    for height, group in groups.values():
        by_height[height].append(group)
    for node, role in zip(order, roles, strict=True):
        if role in group_of:
            group_of[role].append(node)
        else:
            by_height[role.subtree.height].append([node])
    return [group for height in sorted(by_height) for group in by_height[height]]


def _counts(roles: list[_Role], criterion: Callable[[_Role], Hashable]) -> dict[Hashable, int]:
    """Count the nodes of some roles by a criterion."""
    counts: dict[Hashable, int] = defaultdict(int)
    for role in roles:
        counts[criterion(role)] += role.count
    return counts


def as_gather(node: Node) -> Node:
    """Turn a concatenation of many like pieces, which would be copied one by one, into one gather."""
    if node.op is not CONCATENATE or len(node.args) < MANY or len({piece.shape for piece in node.args}) > 1:
        return node
    pieces = [reshape(piece, ()) if piece.size == 1 else piece for piece in node.args]
    return reshape(move_axis(side_by_side(pieces), -1, 0), node.shape)


def side_by_side(nodes: Sequence[Node]) -> Node:
    """Stack nodes along a new last axis, with a view or a gather for each array that they are views of."""
    if all(node is nodes[0] for node in nodes):
        return repeat_last(nodes[0], len(nodes))
    sources: dict[Any, list[int]] = defaultdict(list)
    for number, node in enumerate(nodes):
        base = node.args[0] if node.op is VIEW else node
        sources[None if base.op is CONSTANT else (base, node.attr[0] if node.op is VIEW else None)].append(number)
    if len(sources) == 1:
        return _from_one_source(list(nodes))
    order_of_members = np.argsort([number for members in sources.values() for number in members])
    is_shuffled = bool((np.diff(order_of_members) != 1).any())
    pieces = []
    starts = np.zeros(len(nodes), int)
    length = 0
    for source, members in sources.items():
        own = [nodes[number] for number in members]
        # One gather follows anyway, so it may as well pick from a plain copy of the whole source.
        if is_shuffled and source and not own[0].shape and source[0].size <= _MOST_UNUSED * len(own):
            pieces.append(ravel(source[0]))
            starts[members] = [length + strided(node)[2] for node in own]
        else:
            pieces.append(move_axis(_from_one_source(own), -1, 0))
            starts[members] = length + np.arange(len(own))
        length += len(pieces[-1])
    return move_axis(take(concatenate(pieces), constant(starts)), 0, -1)


def _from_one_source(nodes: list[Node]) -> Node:
    """Stack constants, or views of one array with equal strides, along a new last axis."""
    first = nodes[0]
    shape = (*nodes[0].shape, len(nodes))
    base, strides, start = strided(first)
    if base.op is CONSTANT:
        values = np.array([node.attr if node.op is CONSTANT else evaluate([node], {})[0] for node in nodes])
        if values.tobytes() == values[0].tobytes() * len(nodes):
            return repeat_last(first, len(nodes))
        return constant(np.moveaxis(values, 0, -1))
    offsets = np.array([node.attr[1] if node.op is VIEW else 0 for node in nodes]) - start
    step = int(offsets[-1]) // max(len(nodes) - 1, 1)
    if (offsets == step * np.arange(len(nodes))).all():
        return view(base, shape, (*strides, step), start)
    own = view_positions(Node(VIEW, (base,), (strides or dense_strides(first.shape), start), first.shape, first.kind))
    return broadcast_to(take(ravel(base), constant(own[..., None] + offsets)), shape)
