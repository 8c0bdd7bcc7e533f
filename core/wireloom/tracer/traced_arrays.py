"""The arrays that an author's code sees while it is traced: mutable, with views, like NumPy's."""

from __future__ import annotations

import dis
import math
import sys
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from wireloom.ir.node import CONSTANT, DTYPES, Node, Shape
from wireloom.ir.operators import Operators
from wireloom.ir.primitives.movement import as_node, reshape
from wireloom.tracer.branches import current, give_up, refuse
from wireloom.tracer.mutable_elements import MutableElements
from wireloom.tracer.untraceable import runs_authors_code, untraceable_here

PLACEHOLDER = "<traced value>"
UNKNOWN_SIZE = (
    "The size of x[mask] is not known before the run. It traces in y[mask] = f(x[mask]) and under sum, mean, min, "
    "max, any and all; otherwise use np.where."
)


def _in_place(ufunc: np.ufunc) -> Any:
    """Return the method for an operator such as `+=`, which writes to an array but rebinds a scalar."""

    def operator(self: Traced, other: Any) -> Any:
        return self._call(ufunc, self, other, **({} if self.memory is None else {"out": (self,)}))

    return operator


def _formats_with_percent() -> bool:
    """Tell whether the caller's caller is evaluating `text % value`."""
    frame = sys._getframe(2)
    return any(op.offset == frame.f_lasti and op.argrepr == "%" for op in dis.get_instructions(frame.f_code))


class Traced(Operators):
    """What an author's code holds in place of a number or an array.

    A scalar is one immutable node. An array has a `memory`, which it shares with its views. `selection` has the
    positions of its elements in that memory, or is None if the array is the whole memory.
    """

    __slots__ = ("_scalar", "memory", "selection")

    def __init__(self, source: Node | MutableElements, selection: np.ndarray | None = None) -> None:
        self._scalar: Any = source if isinstance(source, Node) else None
        self.memory = source if isinstance(source, MutableElements) else None
        self.selection = selection

    @property
    def node(self) -> Node:
        """The value now."""
        if self.memory is None:
            return self._scalar
        return self.memory.whole() if self.selection is None else self.memory.part(self.selection)

    @property
    def positions(self) -> np.ndarray:
        """The position of each element in the array's memory."""
        return self.memory.positions if self.selection is None else self.selection  # type: ignore[union-attr]

    @property
    def shape(self) -> Shape:  # type: ignore[override]
        return self.selection.shape if self.selection is not None else self.memory.shape if self.memory else ()

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def dtype(self) -> np.dtype:
        return DTYPES[(self.memory or self.node).kind]

    def _call(self, function: Any, *args: Any, **options: Any) -> Any:
        from wireloom.tracer.numpy_calls import call

        return call(function, args, options)

    def __setitem__(self, key: Any, value: Any) -> None:
        self._call("setitem", self, key, value)

    __iadd__, __isub__, __imul__, __itruediv__ = map(_in_place, (np.add, np.subtract, np.multiply, np.divide))
    __ifloordiv__, __imod__, __ipow__, __imatmul__ = map(_in_place, (np.floor_divide, np.mod, np.power, np.matmul))
    __iand__, __ior__, __ixor__ = map(_in_place, (np.bitwise_and, np.bitwise_or, np.bitwise_xor))
    __ilshift__, __irshift__ = map(_in_place, (np.left_shift, np.right_shift))

    def fill(self, value: Any) -> None:
        self[...] = value

    def sort(self, axis: int = -1) -> None:
        self[...] = np.sort(self, axis)

    def tolist(self) -> Any:
        return [item.tolist() for item in self] if self.shape else self.item()

    def item(self, *index: Any) -> Any:
        from wireloom.tracer.python_numbers import as_python

        if len(index) != 1 or type(index[0]) is tuple:
            key = index[0] if len(index) == 1 else index
            return as_python((self[key] if key else self).reshape(()))
        return as_python(self.ravel()[index[0]])

    def __contains__(self, value: Any) -> bool:
        return bool(np.any(self == value))

    def __copy__(self) -> Any:
        return self.copy()

    def __deepcopy__(self, memo: Any) -> Any:
        return self.copy()

    def _constant_value(self, advice: str) -> Any:
        """Return the real value of an array that depends on nothing traced. Otherwise refuse, with this advice."""
        node = self.node
        return node.attr if node.op is CONSTANT else refuse(advice)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or not (hasattr(np.ndarray, name) or hasattr(np.float64, name)):
            raise AttributeError(f"An array has no attribute {name!r}")
        return getattr(self._constant_value(f"The attribute .{name} of an array is not traced."), name)

    def __bool__(self) -> bool:
        if self.size != 1:
            return self._call(bool, self)
        node = reshape(self.node, ())
        if node.op is CONSTANT:
            return bool(node.attr)
        return current.path.decide(node) if current.path else bool(node)

    def __float__(self) -> float:
        if current.path and self.node.op is not CONSTANT and _formats_with_percent():
            self._as_text()
            current.path.formatted_as_nan = True
            return math.nan
        return float(
            self._constant_value(
                "A traced value cannot become a Python float. Leave float() out, use NumPy's functions for math's "
                "(np.sin for math.sin), and write only to arrays that the method has made."
            )
        )

    def __int__(self) -> int:
        return int(
            self._constant_value("A traced value cannot become a Python int. Use np.trunc(x), or x.astype(int).")
        )

    def __index__(self) -> int:
        return self._constant_value(
            "A traced value cannot be a size, a count or an index into a list. Declare a size as an int field, and "
            "index an array: np.asarray(table)[i]."
        ).__index__()

    def __floor__(self) -> int:
        return math.floor(self._constant_value("Use np.floor for math.floor."))

    def __ceil__(self) -> int:
        return math.ceil(self._constant_value("Use np.ceil for math.ceil."))

    def __trunc__(self) -> int:
        return math.trunc(self._constant_value("Use np.trunc for math.trunc."))

    def __round__(self, digits: int | None = None) -> Any:
        from wireloom.tracer.python_numbers import rounded

        return self._call(round, self) if self.shape else rounded(self, digits)

    def __hash__(self) -> NoReturn:
        refuse("A traced value cannot be a key of a dict, a set or a cache. Compare it, or index an array.")

    def __reduce__(self) -> NoReturn:
        refuse("A traced value cannot be pickled.")

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        node = self.node
        by_author = runs_authors_code(sys._getframe(1))
        if self.memory and by_author and not copy:
            self.memory.aliased = True
        if node.op is CONSTANT:
            return np.array(node.attr, dtype, copy=copy)
        if not by_author or dtype not in (None, object):
            refuse("It hands a traced value to code that needs real numbers, such as SciPy's. Use NumPy's functions.")
        # The author's code met the real NumPy, as in the method of a helper object. An array of objects often serves.
        objects = np.empty(self.size, object)
        for i, element in enumerate(node.ravel()):
            objects[i] = wrap(element)
        objects.flags.writeable = bool(copy)
        return objects.reshape(self.shape)

    def _as_text(self) -> str:
        if current.path and not current.path.formatted:
            advice = "It turns a traced value into text, which traces only in the message of an exception."
            current.path.formatted = untraceable_here(advice)
        return PLACEHOLDER

    def __format__(self, specification: str) -> str:
        return format(self.node.attr, specification) if self.node.op is CONSTANT else self._as_text()

    def __str__(self) -> str:
        return format(self)

    def __repr__(self) -> str:
        return repr(self.node.attr) if self.node.op is CONSTANT else self._as_text()


class Selection(Operators):
    """x[mask] for a traced mask.

    It keeps all of x, since the number of selected elements is not known before the run.
    """

    __slots__ = ("mask", "node", "refusal")

    def __init__(self, node: Node, mask: Node) -> None:
        self.node = node
        self.mask = mask
        self.refusal = untraceable_here(UNKNOWN_SIZE)

    _call = Traced._call

    def __getattr__(self, name: str) -> NoReturn:
        refuse(UNKNOWN_SIZE)

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        refuse(UNKNOWN_SIZE)

    __bool__ = __array__ = __setitem__ = __repr__ = __float__ = _refuse


_USUAL_LEAVES = frozenset([Traced, Node, float, int, np.float64])


def map_nested(function: Callable[[Any], Any], tree: Any) -> Any:
    """Apply a function to the leaves of nested tuples, lists and dicts."""
    kind = type(tree)
    if kind in _USUAL_LEAVES:
        return function(tree)
    if kind is tuple or kind is list:
        return kind([function(item) if type(item) in _USUAL_LEAVES else map_nested(function, item) for item in tree])
    if isinstance(tree, dict):
        return {key: map_nested(function, item) for key, item in tree.items()}
    if isinstance(tree, tuple) and hasattr(tree, "_make"):
        return tree._make(map_nested(function, item) for item in tree)
    if type(tree) is np.ndarray and tree.dtype == object:
        return map_nested(function, tree.tolist())
    return function(tree)


def _wrapped(leaf: Any) -> Any:
    if not isinstance(leaf, Node):
        return leaf
    return Traced(MutableElements(leaf)) if leaf.shape else leaf.attr if leaf.op is CONSTANT else Traced(leaf)


def _unwrapped(leaf: Any) -> Any:
    if isinstance(leaf, Selection):
        give_up(leaf.refusal)
    return leaf.node if isinstance(leaf, Traced) else leaf


def wrap(tree: Any) -> Any:
    """Replace the nodes in nested tuples, lists and dicts with `Traced` values. A constant scalar becomes a number."""
    return map_nested(_wrapped, tree)


def unwrap(tree: Any) -> Any:
    """Replace the traced values in nested tuples, lists and dicts with their nodes."""
    return map_nested(_unwrapped, tree)


def node_of(value: Any) -> Node:
    """Return one node for a traced value, a number, or nested lists of traced values and numbers."""
    return value.node if type(value) is Traced else as_node(unwrap(value))
