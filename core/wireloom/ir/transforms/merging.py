"""Vectorizes: merges like operations into array operations, so code grows with their kinds and not their number."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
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
    new: dict[Node, Node] = {}
    for group in _groups(order, families):
        first = group[0]
        if len(group) == 1:
            rebuilt = rebuild(first, [new[arg] for arg in first.args])
            new[first] = as_gather(rebuilt) if rebuilt.size == len(rebuilt.args) else rebuilt
            continue
        operands = [tuple(map(new.__getitem__, member.args)) for member in group]
        distinct = list(dict.fromkeys(operands))
        args = [side_by_side(column) for column in zip(*distinct, strict=True)]
        base, strides, offset = strided(first.op.batch(first, len(distinct), *args))  # type: ignore[misc]
        views = {
            key: view(base, first.shape, strides[:-1], offset + at * strides[-1]) for at, key in enumerate(distinct)
        }
        new.update(zip(group, map(views.__getitem__, operands), strict=True))
    return [side_by_side([new[root] for root in family]) for family in families]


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


def _groups(order: list[Node], families: Sequence[Sequence[Node]]) -> list[list[Node]]:
    """Split the nodes into groups that can each be computed by one array operation, in dependency order.

    Nodes are grouped by the strictest of three criteria that gives a large enough group: the same `role` in their
    users, the same `subtree` of operations below them, or just the same `operation` at the same height in the graph.
    """
    if len(order) < 2 * MANY:
        return [[node] for node in order]
    ids: dict[Hashable, int] = {}
    height: dict[Node, int] = {}
    operation: dict[Node, int] = {}
    subtree: dict[Node, int] = {}
    key: tuple[Any, ...]
    for node in order:
        args = node.args
        if not args:
            height[node] = 0
            key = (node.op, node.shape)
        elif node.op is VIEW:
            height[node] = height[args[0]]
            key = (subtree[args[0]], node.shape)
        else:
            height[node] = level = 1 + max(map(height.__getitem__, args))
            own = ids.setdefault((node.op, node.attr, node.kind, level, *map(_TYPE, args)), len(ids))
            if node.op.batch:
                operation[node] = own
            key = ("subtree", own, *map(subtree.__getitem__, args))
        subtree[node] = ids.setdefault(key, len(ids))
    # Nodes with the same role in their users have evenly spaced arguments, which need no gather.
    role: dict[Node, Hashable] = {
        root: (number, subtree[root]) for number, family in enumerate(families) for root in family
    }
    for node in reversed(order):
        own = ids.setdefault(role[node], len(ids))
        for position, arg in enumerate(node.args):
            if arg not in role:
                role[arg] = (own, position, subtree[arg])
    groups: dict[Hashable, list[Node]] = defaultdict(list)
    rest = list(operation)
    totals = Counter(operation.values())
    criteria: list[Mapping[Node, Hashable]] = [role, subtree, operation]
    for stage, criterion in enumerate(criteria):
        keys = list(map(criterion.__getitem__, rest))
        counts = Counter(keys)
        left = []
        for node, kind in zip(rest, keys, strict=True):
            fewest = _MANY_CALLS if node.op.expansion else MANY
            least = fewest if criterion is operation else max(MANY, totals[operation[node]] // _MOST_GROUPS)
            if counts[kind] >= least:
                groups[stage, kind].append(node)
            else:
                left.append(node)
        rest = left
    merged = {node for group in groups.values() for node in group}
    alone = [[node] for node in order if node not in merged]
    return sorted([*groups.values(), *alone], key=lambda group: height[group[0]])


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
