"""The primitives that move elements about: view, take, scatter and concatenate."""

import math
from bisect import bisect_right
from collections.abc import Sequence
from functools import lru_cache, partial
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from wireloom.ir.node import CONSTANT, DTYPES, Node, Operand, Primitive, Shape, constant

broadcast_shapes = lru_cache(1024)(np.broadcast_shapes)
"""NumPy's own makes an array of each shape, which takes longer than making a node."""


def as_node(value: Operand) -> Node:
    """Convert a number, an array or nested lists to a node. A node is returned as it is."""
    if isinstance(value, Node):
        return value
    if isinstance(value, np.ndarray) and value.dtype == object:
        value = value.tolist()
        return as_node(value)
    if isinstance(value, list | tuple) and value and not all(isinstance(item, int | float) for item in value):
        return stack([as_node(item) for item in value])
    return constant(value)


@lru_cache(1024)
def dense_strides(shape: Shape) -> Shape:
    """Return the strides, in elements, of a row-major array. An axis of length 1 has stride 0."""
    strides = []
    step = 1
    for length in reversed(shape):
        strides.append(step if length != 1 else 0)
        step *= length
    return tuple(reversed(strides))


def strided(x: Node) -> tuple[Node, Shape, int]:
    """Return the node that holds x's elements, and x's strides and offset in it."""
    return (x.args[0], x.attr[0], x.attr[1]) if x.op is VIEW else (x, dense_strides(x.shape), 0)


@lru_cache(1024)
def _reach(shape: Shape, strides: Shape) -> tuple[Shape, int, int, bool]:
    """Describe a view: its strides with 0 for axes of length 1, its lowest and highest position, and if it repeats."""
    axes = [(length, 0 if length == 1 else stride) for length, stride in zip(shape, strides, strict=True)]
    reaches = [(length - 1) * stride for length, stride in axes]
    lowest = sum(reach for reach in reaches if reach < 0)
    has_repeats = any(length > 1 and not stride for length, stride in axes)
    return tuple(stride for _, stride in axes), lowest, sum(reaches) - lowest, has_repeats


@lru_cache(1024)
def _even_spacing(shape: Shape, strides: Shape) -> int | None:
    """Return the distance from each element of a view to the next, or None if that varies."""
    steps = [(own, unit) for own, unit in zip(strides, dense_strides(shape), strict=True) if unit]
    spacing = steps[-1][0] if steps else 0
    return spacing if all(own == spacing * unit for own, unit in steps) else None


def view(x: Node, shape: Shape, strides: Shape, offset: int = 0) -> Node:
    """Return the array whose element at an index is element offset + index @ strides of x, flattened."""
    if 0 in shape:
        return constant(np.empty(shape, x.dtype))
    strides, lowest, highest, has_repeats = _reach(shape, strides)
    if x.op is VIEW:
        # A view of an evenly spaced view is a view of the base.
        inner, start = x.attr
        if (scale := _even_spacing(x.shape, inner)) is not None:
            return view(x.args[0], shape, tuple([scale * stride for stride in strides]), start + scale * offset)
    elif x.op is CONCATENATE:
        # A view that lies within one piece is a view of that piece.
        row = x.size // x.shape[0]
        piece = bisect_right(x.attr, (offset + lowest) // row) - 1
        if offset + highest < x.attr[piece + 1] * row:
            return view(x.args[piece], shape, strides, offset - x.attr[piece] * row)
    if shape == x.shape and offset == 0 and strides == dense_strides(shape):
        return x
    node = Node(VIEW, (x,), (strides, offset), shape, x.kind)
    if x.op is CONSTANT and not has_repeats:
        return constant(_view_value(node, x.attr))
    return node


def _view_value(node: Node, x: np.ndarray) -> np.ndarray:
    strides, offset = node.attr
    flat = np.ravel(x)
    size = flat.itemsize
    value = np.ndarray(node.shape, flat.dtype, flat, offset * size, [stride * size for stride in strides])
    value.flags.writeable = False
    return value


def view_positions(node: Node) -> np.ndarray:
    """Return the position in the flattened argument of each element of a view."""
    strides, offset = node.attr
    grids = np.indices(node.shape, sparse=True)
    return np.asarray(sum((grid * stride for grid, stride in zip(grids, strides, strict=True)), offset))


def _view_pullback(node: Node, cotangent: Node, position: int) -> Node:
    from wireloom.ir.primitives.reductions import sum_of_products

    (x,), (strides, offset) = node.args, node.attr
    for axis in reversed(range(node.ndim)):
        if strides[axis] == 0:
            cotangent = sum_of_products(cotangent, axis)
    kept = [stride for stride in strides if stride]
    order = sorted(range(len(kept)), key=lambda axis: -kept[axis])
    ordered = transpose(cotangent, order)
    if tuple(kept[axis] for axis in order) == dense_strides(ordered.shape):
        if ordered.size == x.size:
            return reshape(ordered, x.shape)
        return reshape(pack([full((offset,), 0.0), ordered, full((x.size - offset - ordered.size,), 0.0)]), x.shape)
    positions = view_positions(Node(VIEW, (x,), (kept, offset), cotangent.shape, "f"))
    return reshape(scatter_add(cotangent, constant(positions), x.size), x.shape)


VIEW = Primitive(
    "view",
    build=lambda node, x: view(x, node.shape, *node.attr),
    value=_view_value,
    derivative=lambda node, tangents: view(tangents[0], node.shape, *node.attr),
    pullback=_view_pullback,
    batch=lambda node, count, x: view(
        x, (*node.shape, count), (*(stride * count for stride in node.attr[0]), 1), node.attr[1] * count
    ),
)


def broadcast_to(x: Node, shape: Shape) -> Node:
    """Repeat x as NumPy's broadcasting does."""
    if x.shape == shape:
        return x
    if broadcast_shapes(x.shape, shape) != shape:
        raise ValueError(f"cannot broadcast shape {x.shape} to {shape}")
    base, strides, offset = strided(x)
    return view(base, shape, (0,) * (len(shape) - x.ndim) + strides, offset)


def full(shape: Shape, value: Operand) -> Node:
    """Return an array of one value."""
    return broadcast_to(as_node(value), shape)


def reshape(x: Node, shape: Shape) -> Node:
    """Give x another shape of the same size."""
    if x.shape == shape:
        return x
    if math.prod(shape) != x.size:
        raise ValueError(f"cannot reshape an array of shape {x.shape} into shape {shape}")
    if x.op is VIEW and [n for n in shape if n != 1] == [n for n in x.shape if n != 1]:
        base, strides, offset = strided(x)
        kept = iter(stride for length, stride in zip(x.shape, strides, strict=True) if length != 1)
        return view(base, shape, tuple(0 if length == 1 else next(kept) for length in shape), offset)
    return view(x, shape, dense_strides(shape))


def ravel(x: Node) -> Node:
    """Flatten x."""
    return reshape(x, (x.size,))


def transpose(x: Node, axes: Sequence[int]) -> Node:
    """Put the axes of x in the order given."""
    base, strides, offset = strided(x)
    return view(base, tuple(x.shape[axis] for axis in axes), tuple(strides[axis] for axis in axes), offset)


def move_axis(x: Node, source: int, destination: int) -> Node:
    """Move one axis of x."""
    axes = list(range(x.ndim))
    axes.insert(destination % x.ndim, axes.pop(source))
    return transpose(x, axes)


def basic_index(x: Node, key: tuple[Any, ...]) -> Node:
    """Index x with integers, slices, None and an ellipsis."""
    base, strides, offset = strided(x)
    # NumPy works out the strides on an array of bytes that is never read.
    whole = as_strided(np.empty(1, np.int8), x.shape, strides, writeable=False)
    part = whole[key if any(item is Ellipsis for item in key) else (*key, ...)]
    return view(base, part.shape, part.strides, offset + part.ctypes.data - whole.ctypes.data)


def repeat_last(x: Node, count: int) -> Node:
    """Repeat x along a new last axis."""
    base, strides, offset = strided(x)
    return view(base, (*x.shape, count), (*strides, 0), offset)


def uniform_value(x: Node) -> Node | None:
    """Return the scalar that x is a broadcast of, or None if its elements may differ."""
    if not x.shape:
        return x
    if x.op is VIEW and not any(x.attr[0]):
        return view(x.args[0], (), (), x.attr[1])
    return None


def take(x: Node, index: Node) -> Node:
    """Pick rows of x. An index out of range is clamped, so a user's index must be checked first."""
    shape = index.shape + x.shape[1:]
    if not x.shape[0] and index.size:
        raise IndexError("cannot take from an empty axis")
    if index.op is CONSTANT:
        rows = np.ravel(np.clip(index.attr, 0, x.shape[0] - 1))
        if x.op is CONSTANT or not rows.size:
            return constant(x.attr[rows].reshape(shape) if rows.size else np.empty(shape, x.dtype))
        step = int(rows[1] - rows[0]) if rows.size > 1 else 0
        if (np.diff(rows) == step).all():
            base, strides, offset = strided(x)
            leading = tuple(unit * step * strides[0] for unit in dense_strides(index.shape))
            return view(base, shape, leading + strides[1:], offset + int(rows[0]) * strides[0])
    return Node(TAKE, (x, index), None, shape, x.kind)


def _batched_positions(index: Node, shape: Shape, count: int) -> Node:
    """Turn rows that differ along the batch axis into positions in a flattened, batched array."""
    from wireloom.ir.primitives.elementwise import maximum, minimum

    rest = shape[1:]
    row = math.prod(rest) * count
    spread = reshape(minimum(maximum(index, 0), shape[0] - 1), (*index.shape[:-1], *(1,) * len(rest), count))
    return spread * row + np.arange(row).reshape(*rest, count)


def unbatched(x: Node) -> Node | None:
    """Return the array that x repeats along its last axis, or None if x may vary along that axis."""
    base, strides, offset = strided(x)
    return view(base, x.shape[:-1], strides[:-1], offset) if strides[-1] == 0 else None


def _take_batch(node: Node, count: int, x: Node, index: Node) -> Node:
    if (common := unbatched(index)) is not None:
        return take(x, common)
    if (table := unbatched(x)) is not None:
        return move_axis(take(table, index), index.ndim - 1, -1)
    return take(ravel(x), _batched_positions(index, x.shape[:-1], count))


_MOST_PADDING = 4
_SHORT_TABLE = 64
"""A table is padded to at most this many times its rows, or to this many rows."""
_FEW_LENGTHS = 4
"""Tables with no more than this many lengths merge well enough as they are."""


def padded_lengths(nodes: list[Node]) -> dict[Node, int]:
    """For nodes whose first argument is a constant table, choose a few lengths to which those tables can be padded."""
    nodes = [node for node in nodes if node.args[0].op is CONSTANT and node.args[0].size <= 2**16]
    lengths = sorted({len(node.args[0]) for node in nodes}, reverse=True)
    if len(lengths) <= _FEW_LENGTHS:
        return {}
    padded = {}
    longest = lengths[0]
    for length in lengths:
        if longest > max(_MOST_PADDING * length, _SHORT_TABLE):
            longest = length
        padded[length] = longest
    return {node: padded[len(node.args[0])] for node in nodes}


def _take_padded(length: int, x: Node, index: Node) -> Node:
    """Pick from a table whose last row is repeated up to a length. An index is clamped, so nothing changes."""
    return take(take(x, constant(np.arange(length))), index)


TAKE = Primitive(
    "take",
    build=lambda node, x, index: take(x, index),
    value=lambda node, x, index: np.take(x, index, axis=0, mode="clip"),
    derivative=lambda node, tangents: take(tangents[0], node.args[1]),
    pullback=lambda node, cotangent, position: scatter_add(cotangent, node.args[1], node.args[0].shape[0]),
    batch=_take_batch,
    make_alike=lambda nodes: {node: partial(_take_padded, rows) for node, rows in padded_lengths(nodes).items()},
)


def scatter_add(values: Node, index: Node, rows: int) -> Node:
    """Return `rows` rows of zeros, with each of the values added to the row that its index names."""
    return Node(SCATTER_ADD, (values, index), None, (rows, *values.shape[index.ndim :]), values.kind)


def _scatter_value(node: Node, values: np.ndarray, index: np.ndarray) -> np.ndarray:
    total = np.zeros(node.shape, node.dtype)
    np.add.at(total, np.clip(index, 0, len(total) - 1), values)
    return total


def _scatter_batch(node: Node, count: int, values: Node, index: Node) -> Node:
    if (common := unbatched(index)) is not None:
        return scatter_add(values, common, node.shape[0])
    positions = _batched_positions(index, node.shape, count)
    return reshape(scatter_add(values, positions, node.size * count), (*node.shape, count))


def _scatter_procedure(node: Node, values: Node, index: Node) -> Node:
    from wireloom.ir.program import Variable, repeat

    total = Variable.holding(full(node.shape, node.dtype.type(0)))
    rows = ravel(index)
    values = reshape(values, (index.size, *node.shape[1:]))
    with repeat(index.size) as i:
        total.put(rows[i], total.at(rows[i]) + values[i])
    return total.get()


SCATTER_ADD = Primitive(
    "scatter_add",
    build=lambda node, values, index: scatter_add(values, index, node.shape[0]),
    value=_scatter_value,
    derivative=lambda node, tangents: scatter_add(tangents[0], node.args[1], node.shape[0]),
    pullback=lambda node, cotangent, position: take(cotangent, node.args[1]),
    batch=_scatter_batch,
    procedure=_scatter_procedure,
)


def concatenate(pieces: Sequence[Node]) -> Node:
    """Join arrays along their first axis."""
    from wireloom.ir.primitives.elementwise import promote

    rest = pieces[0].shape[1:]
    for piece in pieces:
        if not piece.shape or piece.shape[1:] != rest:
            raise ValueError(f"cannot join arrays of shapes {pieces[0].shape} and {piece.shape}")
    pieces = promote(*([piece for piece in pieces if piece.shape[0]] or pieces[:1]))
    if len(pieces) == 1:
        return pieces[0]
    if all(piece.op is CONSTANT for piece in pieces):
        return constant(np.concatenate([piece.attr for piece in pieces]))
    starts = (0, *accumulate(piece.shape[0] for piece in pieces))
    return Node(CONCATENATE, tuple(pieces), starts, (starts[-1], *rest), pieces[0].kind)


def zeros_for(tangents: Sequence[Node | None], args: Sequence[Node]) -> list[Node]:
    """Replace each tangent that is None with zeros of its argument's shape."""
    return [full(arg.shape, 0.0) if tangent is None else tangent for tangent, arg in zip(tangents, args, strict=True)]


CONCATENATE = Primitive(
    "concatenate",
    build=lambda node, *pieces: concatenate(pieces),
    value=lambda node, *pieces: np.concatenate(pieces),
    derivative=lambda node, tangents: concatenate(zeros_for(tangents, node.args)),
    pullback=lambda node, cotangent, position: cotangent[node.attr[position] : node.attr[position + 1]],
    batch=lambda node, count, *pieces: concatenate(pieces),
)


def stack(pieces: Sequence[Node]) -> Node:
    """Join arrays of one shape along a new first axis."""
    for piece in pieces:
        if piece.shape != pieces[0].shape:
            raise ValueError(f"cannot stack arrays of shapes {pieces[0].shape} and {piece.shape}")
    return concatenate([reshape(piece, (1, *piece.shape)) for piece in pieces])


def pack(pieces: Sequence[Node], kind: str = "f") -> Node:
    """Return all elements of the pieces as one vector. `kind` is the kind of the empty vector, for no pieces."""
    return concatenate([ravel(piece) for piece in pieces]) if pieces else constant(np.empty(0, DTYPES[kind]))


def unpack(vector: Node, shapes: Sequence[Shape]) -> list[Node]:
    """Undo `pack`."""
    pieces = []
    offset = 0
    for shape in shapes:
        pieces.append(view(vector, shape, dense_strides(shape), offset))
        offset += math.prod(shape)
    return pieces
