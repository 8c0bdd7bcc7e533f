"""The values of the array program: immutable nodes of a graph, each with a static shape and kind."""

from __future__ import annotations

import hashlib
import math
import mmap
from collections.abc import Callable, Container, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from wireloom.ir.operators import Operators

Shape = tuple[int, ...]
DTYPES = {"f": np.dtype(np.float64), "i": np.dtype(np.int64), "b": np.dtype(np.bool_)}
"""The NumPy type of each kind of element: floats, integers and truth values."""


@dataclass(frozen=True, eq=False)
class Primitive:
    """One operation of the array program, with all its rules. Each rule's first argument is the node in question."""

    name: str
    build: Callable[..., Node] | None = None
    """(node, *args): a simplified node that applies the same operation to other arguments."""
    value: Callable[..., Any] | None = None
    """(node, *arrays): the value, computed with NumPy."""
    derivative: Callable[..., Node | None] | None = None
    """(node, tangents): the forward-mode derivative. None stands for zero. Without a rule, the derivative is zero."""
    pullback: Callable[..., Node | None] | None = None
    """(node, cotangent, position): the reverse-mode derivative, as the cotangent of the argument at that position."""
    batch: Callable[..., Node] | None = None
    """(node, count, *args): the operation on `count` sets of arguments, which lie along a new last axis."""
    make_alike: Callable[[list[Node]], Mapping[Node, Callable[..., Node]]] | None = None
    """(nodes): for many nodes that differ in their fixed data, functions of their arguments that give the same values
    by nodes which differ less, and so can be merged. Nodes that are left out stay as they are."""
    elementwise: bool = False
    expansion: Callable[..., Node] | None = None
    """(*scalars): an elementwise function in simpler primitives. It is put in after differentiation."""
    procedure: Callable[..., Node] | None = None
    """(node, *args): writes the statements that compute the node, and returns its value."""

    def __repr__(self) -> str:
        return self.name


class Node(Operators):
    """The result of applying the primitive `op` to the nodes `args`. It works with NumPy's operators and functions.

    `attr` holds the primitive's static data, such as a constant's value or a view's strides. `kind` is a key of
    `DTYPES`. Nodes are hashed by identity, and `==` makes a node, as it makes an array in NumPy.
    """

    __slots__ = ("args", "attr", "kind", "op", "shape")

    def __init__(self, op: Primitive, args: tuple[Node, ...], attr: Any, shape: Shape, kind: str) -> None:
        self.op = op
        self.args = args
        self.attr = attr
        self.shape = shape
        self.kind = kind

    __hash__ = object.__hash__

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def dtype(self) -> np.dtype:
        return DTYPES[self.kind]

    def __repr__(self) -> str:
        return f"<{self.op.name} {self.kind}{list(self.shape)}>"


Operand: TypeAlias = Node | float | np.generic | np.ndarray | Sequence["Operand"]
"""What can become a node: a node, a number, an array, or nested lists of these."""

CONSTANT = Primitive("constant", value=lambda node: node.attr)
SYMBOL = Primitive("symbol")
_KINDS = {"f": "f", "i": "i", "u": "i", "b": "b"}
_HASHED_SIZE = 2**12
"""From this many elements on, a constant's key holds a digest of its bytes, and not a copy."""
_SAMPLED_SIZE = 2**20
"""From this many elements on, only a sample of a constant is hashed."""
_SAMPLE_SIZE = 2**11


def constant(value: Any) -> Node:
    """Return a known number or array. Its `attr` is a NumPy scalar or array that nobody may change."""
    if type(value) is float:
        return Node(CONSTANT, (), np.float64(value), (), "f")
    if type(value) is int and abs(value) < 2**63:
        return Node(CONSTANT, (), np.int64(value), (), "i")
    if isinstance(value, np.generic) and value.dtype is DTYPES.get(value.dtype.kind):
        return Node(CONSTANT, (), value, (), value.dtype.kind)
    array = np.asarray(value)
    if array.dtype.kind not in _KINDS:
        raise TypeError(f"Expected real numbers, but found {value!r}.")
    kind = _KINDS[array.dtype.kind]
    array = array.astype(DTYPES[kind], order="C", copy=array.flags.writeable or not array.flags.c_contiguous)
    array.flags.writeable = False
    return Node(CONSTANT, (), array if array.shape else array[()], array.shape, kind)


class _LargeArrayKey:
    """A dict key for a huge array. Hashing reads only a sample, and comparing an array with itself reads nothing."""

    def __init__(self, array: np.ndarray) -> None:
        self._bits = array.reshape(-1).view(f"u{array.itemsize}")
        self._hash = hash(self._bits[:: array.size // _SAMPLE_SIZE | 1].tobytes())

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, _LargeArrayKey):
            return False
        return self._bits.ctypes.data == other._bits.ctypes.data or np.array_equal(self._bits, other._bits)


def identity(node: Node) -> Hashable:
    """Return a key that only equal constants share. A memory-mapped file is keyed by its address, and is not read."""
    if node.size < _HASHED_SIZE:
        return node.kind, node.shape, node.attr.tobytes()
    if mapping_of(node.attr) is not None:
        return node.kind, node.shape, node.attr.__array_interface__["data"][0]
    if node.size < _SAMPLED_SIZE:
        return node.kind, node.shape, hashlib.sha256(node.attr).digest()
    return node.kind, node.shape, _LargeArrayKey(node.attr)


def mapping_of(array: object) -> mmap.mmap | None:
    """Return the read-only memory map that holds an array, or None if the array is in ordinary memory."""
    while isinstance(array, np.ndarray):
        array = array.base
    return array if isinstance(array, mmap.mmap) and memoryview(array).readonly else None


def symbol(shape: Shape = (), kind: str = "f", label: str | None = None) -> Node:
    """Return an unknown, which `rewrite` replaces later."""
    return Node(SYMBOL, (), label, shape, kind)


def walk(roots: Iterable[Node], known: Container[Node] = (), backwards: Primitive | None = None) -> list[Node]:
    """List the roots and every node that they depend on, in topological order: arguments before their users.

    The walk stops at the `known` nodes, and leaves them out. The arguments of the primitive `backwards` are visited
    from last to first.
    """
    order: list[Node] = []
    seen: set[Node] = set()
    stack: list[Any] = list(roots)[::-1]
    while stack:
        node = stack.pop()
        if node is None:  # This marks the node below it on the stack, whose arguments are now listed.
            order.append(stack.pop())
        elif node not in seen and node not in known:
            seen.add(node)
            if node.args:
                stack += (node, None, *(node.args if node.op is backwards else node.args[::-1]))
            else:
                order.append(node)
    return order


def rebuild(node: Node, args: list[Node]) -> Node:
    """Apply a node's operation to other arguments of the same shapes. If none differs, return the node itself."""
    for new, old in zip(args, node.args, strict=True):
        if new is not old:
            return node.op.build(node, *args)  # type: ignore[misc]
    return node


def rewrite(
    roots: Iterable[Node], replaced: Mapping[Node, Node], rule: Callable[[Node, list[Node]], Node] = rebuild
) -> list[Node]:
    """Return the roots with some nodes replaced. `rule(node, args)` makes each other node from its new arguments."""
    return Substitution(replaced, rule)(roots)


def evaluate(roots: Iterable[Node], known: Mapping[Node, Any]) -> list[np.ndarray]:
    """Compute the roots with NumPy, given the values of their symbols."""
    roots = list(roots)
    values = dict(known)
    with np.errstate(all="ignore"):
        for node in walk(roots, known):
            value = node.op.value(node, *(values[arg] for arg in node.args))  # type: ignore[misc]
            values[node] = np.asarray(value, node.dtype)
    return [np.asarray(values[root]) for root in roots]


def dependents(order: Iterable[Node], sources: Iterable[Node]) -> set[Node]:
    """Return the sources and the nodes of `order`, a list from `walk`, that depend on them."""
    found = set(sources)
    for node in order:
        if not found.isdisjoint(node.args):
            found.add(node)
    return found


class Substitution:
    """A memoized `rewrite`, for many roots that share much of their graph.

    `new` maps each node seen so far to its replacement. Entries may be added to it between calls.
    """

    def __init__(self, replaced: Mapping[Node, Node], rule: Callable[[Node, list[Node]], Node] = rebuild) -> None:
        self.new = dict(replaced)
        self.rule = rule

    def __call__(self, roots: Iterable[Node]) -> list[Node]:
        roots = list(roots)
        new = self.new
        rule = self.rule
        replacement = new.__getitem__
        for node in walk(roots, new):
            new[node] = rule(node, [*map(replacement, node.args)])
        return [new[root] for root in roots]
