"""NumPy's elementwise functions on nodes, apart from the elementary functions."""

# NumPy's stubs do not know that its functions take nodes.
# mypy: disable-error-code="call-overload, arg-type, type-var"

import math
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from wireloom.ir.node import CONSTANT, DTYPES, Node, Operand
from wireloom.ir.operators import IMPLEMENTATIONS, implements
from wireloom.ir.primitives import elementwise as e
from wireloom.ir.primitives.elementwise import cast, promote, where
from wireloom.ir.primitives.movement import as_node, broadcast_to, full

_KINDS = {dtype: kind for kind, dtype in DTYPES.items()}
_LARGEST = float(np.finfo(np.float64).max)


def known(value: Any) -> Any:
    """Return the value of an argument that must be constant, such as a size. Raise `TypeError` if it is not."""
    if isinstance(value, list | tuple):
        return type(value)(known(item) for item in value)
    if isinstance(value, Node):
        if value.op is not CONSTANT:
            raise TypeError("this argument must be a constant")
        return value.attr
    return value


def typed(x: Operand, dtype: DTypeLike | None) -> Node:
    """Convert x as a `dtype` argument asks. Narrower types round and overflow in ways that nodes cannot follow."""
    if dtype is None:
        return as_node(x)
    if np.dtype(dtype) not in _KINDS:
        raise TypeError(f"only float64, int64 and bool are traced, not {np.dtype(dtype)}")
    return cast(x, _KINDS[np.dtype(dtype)])


def floats(x: Operand) -> Node:
    """Convert to float64."""
    return cast(x, "f")


def _or_logical(numeric: Callable[..., Node], logical: Callable[..., Node] | None) -> Callable[..., Node]:
    """Return a function that applies `logical` to two truth values, as NumPy does, and `numeric` to anything else."""

    def function(a: Operand, b: Operand) -> Node:
        if type(a) is Node and a.kind != "b":
            return numeric(a, b)
        a, b = promote(a, b)
        if a.kind != "b":
            return numeric(a, b)
        if logical is None:
            raise TypeError("NumPy does not subtract truth values")
        return logical(a, b)

    return function


def _bitwise(operation: Callable[..., Node]) -> Callable[..., Node]:
    def function(a: Operand, b: Operand) -> Node:
        a, b = promote(a, b)
        if a.kind == "f":
            raise TypeError("bitwise operations need integers or truth values")
        return operation(a, b)

    return function


def _logical(operation: Callable[..., Node]) -> Callable[..., Node]:
    return lambda a, b: operation(cast(a, "b"), cast(b, "b"))


def _rounding(operation: Callable[..., Node]) -> Callable[..., Node]:
    return lambda x: operation(x) if as_node(x).kind == "f" else as_node(x)


@implements(np.negative)
def _negative(x: Node) -> Node:
    if x.kind == "b":
        raise TypeError("NumPy does not negate truth values")
    return e.negative(x)


def _left_shift(a: Node, b: Node) -> Node:
    return where((b >= 0) & (b < 64), e.shift_left(a, b), 0)


def _right_shift(a: Node, b: Node) -> Node:
    # The primitive shifts zeros in, so a negative number is inverted before and after.
    sign = where(a < 0, -1, 0)
    return where((b >= 0) & (b < 64), e.shift_right(a ^ sign, b), 0) ^ sign


@implements(np.sign)
def _sign(x: Node) -> Node:
    return where(x > 0, 1, where(x < 0, -1, where(x == 0, 0, np.nan if x.kind == "f" else 0)))


@implements(np.heaviside)
def _heaviside(x: Operand, at_zero: Operand) -> Node:
    x = floats(x)
    return where(x > 0, 1.0, where(x < 0, 0.0, where(x == 0, at_zero, np.nan)))


@implements(np.clip)
def _clip(
    a: Operand,
    a_min: Operand | None = None,
    a_max: Operand | None = None,
    *,
    min: Operand | None = None,
    max: Operand | None = None,
) -> Node:
    low = min if a_min is None else a_min
    high = max if a_max is None else a_max
    a = as_node(a) if low is None else np.maximum(as_node(a), as_node(low))
    return a if high is None else np.minimum(a, as_node(high))


@implements(np.round, np.around)
def _round(a: Operand, decimals: int = 0) -> Node:
    a = as_node(a)
    if a.kind != "f" and decimals >= 0:
        return a
    scale = 10.0 ** abs(known(decimals))
    return cast(e.rint(a * scale) / scale if decimals >= 0 else e.rint(a / scale) * scale, a.kind)


@implements(np.select)
def _select(condlist: Sequence[Operand], choicelist: Sequence[Operand], default: Operand = 0) -> Node:
    cases = list(zip(condlist, choicelist, strict=True))
    return reduce(lambda rest, case: where(case[0], case[1], rest), reversed(cases), as_node(default))


@implements(np.nan_to_num)
def _nan_to_num(
    x: Operand, *, nan: Operand = 0.0, posinf: Operand | None = None, neginf: Operand | None = None
) -> Node:
    x = as_node(x)
    if x.kind != "f":
        return x
    high = _LARGEST if posinf is None else posinf
    low = -_LARGEST if neginf is None else neginf
    return where(x != x, nan, where(x == np.inf, high, where(x == -np.inf, low, x)))


@implements(np.isclose)
def _isclose(a: Operand, b: Operand, rtol: Operand = 1e-5, atol: Operand = 1e-8, equal_nan: bool = False) -> Node:
    a, b = floats(a), floats(b)
    close = ((abs(a - b) <= atol + rtol * abs(b)) & np.isfinite(b)) | (a == b)
    return close | ((a != a) & (b != b)) if equal_nan else close


@implements(np.sinc)
def _sinc(x: Operand) -> Node:
    x = floats(x)
    # A range, not the point 0, so that the slope from either side of 0 is not that of 0/0.
    is_flat = abs(x) < 1e-100
    angle = np.pi * where(is_flat, 1.0, x)
    return where(is_flat, 1.0, np.sin(angle) / angle)


def _log_of_sum(exp: np.ufunc, scale: float) -> Callable[..., Node]:
    def function(a: Operand, b: Operand) -> Node:
        a, b = floats(a), floats(b)
        larger = where(a > b, a, b)
        smaller = where(a > b, b, a)
        # Two equal infinities have no difference.
        gap = where((a == b) & np.isinf(a), 0.0, smaller - larger)
        return larger + scale * np.log1p(exp(gap))

    return function


def _ignoring_nan(extreme: np.ufunc) -> Callable[..., Node]:
    def function(a: Operand, b: Operand) -> Node:
        a, b = promote(a, b)
        return where(a != a, b, where(b != b, a, extreme(a, b)))

    return function


@implements(np.modf)
def _modf(x: Node) -> tuple[Node, Node]:
    whole = e.trunc(x)
    return e.copysign(where(np.isinf(x), 0.0, x - whole), x), whole


@implements(np.reciprocal)
def _reciprocal(x: Node) -> Node:
    if x.kind != "f":
        raise TypeError("only the reciprocal of a float is traced")
    return 1.0 / x


@implements(np.array, np.asarray, np.asanyarray)
def _array(a: Operand, dtype: DTypeLike | None = None, *, copy: Any = None, ndmin: int = 0) -> Node:
    a = typed(a, dtype)
    return a.reshape((1,) * (ndmin - a.ndim) + a.shape)


@implements(np.full)
def _full(shape: Any, fill_value: Operand, dtype: DTypeLike | None = None) -> Node:
    return broadcast_to(typed(fill_value, dtype), np.broadcast_shapes(known(shape)))


@implements(np.full_like)
def _full_like(a: Operand, fill_value: Operand, dtype: DTypeLike | None = None, *, shape: Any = None) -> Node:
    a = as_node(a)
    return _full(a.shape if shape is None else shape, fill_value, a.dtype if dtype is None else dtype)


def _filled_like(value: int) -> Callable[..., Node]:
    return lambda a, dtype=None, *, shape=None: _full_like(a, value, dtype, shape=shape)


IMPLEMENTATIONS.update(
    {
        np.add: _or_logical(e.add, e.bit_or),
        np.subtract: _or_logical(e.subtract, None),
        np.multiply: _or_logical(e.multiply, e.bit_and),
        np.minimum: _or_logical(e.minimum, e.bit_and),
        np.maximum: _or_logical(e.maximum, e.bit_or),
        np.fmin: _ignoring_nan(np.minimum),
        np.fmax: _ignoring_nan(np.maximum),
        np.divide: e.divide,
        np.divmod: lambda a, b: (as_node(a) // b, as_node(a) % b),
        np.float_power: lambda a, b: floats(a) ** floats(b),
        np.positive: as_node,
        np.conjugate: as_node,
        np.real: as_node,
        np.imag: lambda x: full(x.shape, x.dtype.type(0)),
        np.absolute: lambda x: x if x.kind == "b" else e.absolute(x),
        np.fabs: lambda x: e.absolute(floats(x)),
        np.square: lambda x: e.multiply(x, x),
        np.sqrt: e.sqrt,
        np.floor: _rounding(e.floor),
        np.ceil: _rounding(e.ceil),
        np.trunc: _rounding(e.trunc),
        np.fix: _rounding(e.trunc),
        np.rint: e.rint,
        np.copysign: e.copysign,
        np.signbit: lambda x: e.bits(x) < 0,
        np.less: e.less,
        np.less_equal: e.less_equal,
        np.greater: lambda a, b: e.less(b, a),
        np.greater_equal: lambda a, b: e.less_equal(b, a),
        np.equal: e.equal,
        np.not_equal: e.not_equal,
        np.bitwise_and: _bitwise(e.bit_and),
        np.bitwise_or: _bitwise(e.bit_or),
        np.bitwise_xor: _bitwise(e.bit_xor),
        np.invert: lambda x: x ^ (True if x.kind == "b" else -1),
        np.left_shift: _bitwise(_left_shift),
        np.right_shift: _bitwise(_right_shift),
        np.logical_and: _logical(e.bit_and),
        np.logical_or: _logical(e.bit_or),
        np.logical_xor: _logical(e.bit_xor),
        np.logical_not: lambda x: ~cast(x, "b"),
        np.isnan: lambda x: x != x,
        np.isinf: lambda x: abs(x) == np.inf,
        np.isposinf: lambda x: as_node(x) == np.inf,
        np.isneginf: lambda x: as_node(x) == -np.inf,
        np.isfinite: lambda x: abs(x) < np.inf,
        np.deg2rad: lambda x: x * (np.pi / 180),
        np.radians: lambda x: x * (np.pi / 180),
        np.rad2deg: lambda x: x * (180 / np.pi),
        np.degrees: lambda x: x * (180 / np.pi),
        np.logaddexp: _log_of_sum(np.exp, 1.0),
        np.logaddexp2: _log_of_sum(np.exp2, 1 / math.log(2)),
        np.where: where,
        np.astype: lambda x, dtype, *, copy=True: typed(x, dtype),
        np.copy: lambda a, order="K": as_node(a),
        np.zeros_like: _filled_like(0),
        np.empty_like: _filled_like(0),
        np.ones_like: _filled_like(1),
        np.shape: lambda a: as_node(a).shape,
        np.ndim: lambda a: as_node(a).ndim,
        np.size: lambda a, axis=None: as_node(a).size if axis is None else as_node(a).shape[axis],
        np.iscomplexobj: lambda x: False,
        np.isrealobj: lambda x: True,
        "stop_gradient": e.stop_gradient,
    }
)
