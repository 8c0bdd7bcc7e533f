"""MATLAB's matrix operators, and those of its functions that formulas can express."""

import math
from collections.abc import Callable
from functools import reduce

import numpy as np

from wireloom_simulink.errors import Refusal, Size, SizeMismatch, described
from wireloom_simulink.matlab.terms import (
    NEGATE,
    OPERATORS,
    Binding,
    Operation,
    as_double,
    check_size,
    scalar,
    tidy,
)

LARGEST_SYMBOLIC_INVERSE = 4
"""Cofactors give an inverse without pivoting, but their number grows as the factorial of the size."""

add, subtract, multiply, divide = (OPERATORS[symbol] for symbol in ("+", "-", ".*", "./"))
_WHOLE = (Binding.ATOM, Binding.ATOM)

CONSTANTS = {"pi": math.pi, "inf": math.inf, "Inf": math.inf, "NaN": math.nan, "nan": math.nan, "eps": 2.0**-52}
CONSTANTS |= {"realmax": float(np.finfo(float).max), "realmin": float(np.finfo(float).tiny)}

_SAME_NAME = ("sin", "cos", "tan", "sinh", "cosh", "tanh", "exp", "expm1", "log", "log2", "log10", "log1p", "sqrt")
ELEMENTWISE = {
    name: Operation(getattr(np, name), name + "({})") for name in (*_SAME_NAME, "abs", "sign", "floor", "ceil")
}
ELEMENTWISE |= {f"a{name}": Operation(getattr(np, f"arc{name}"), f"arc{name}({{}})") for name in _SAME_NAME[:6]}
ELEMENTWISE |= {
    "fix": Operation(np.trunc, "trunc({})"),
    "round": Operation(lambda x: np.trunc(x) + np.trunc(2 * np.fmod(x, 1)), "(trunc({0}) + trunc(2*fmod({0}, 1)))"),
    "erf": Operation(np.vectorize(math.erf, otypes=[float]), "erf({})"),
    "deg2rad": Operation(lambda x: x * (math.pi / 180), "({}*(pi/180))", needs=_WHOLE),
    "rad2deg": Operation(lambda x: x * (180 / math.pi), "({}*(180/pi))", needs=_WHOLE),
    "isnan": Operation(np.isnan, "({0} != {0})", needs=_WHOLE, is_logical=True),
    "isinf": Operation(np.isinf, "(abs({}) == inf)", is_logical=True),
    "isfinite": Operation(np.isfinite, "(abs({}) < inf)", is_logical=True),
    "logical": Operation(lambda x: x != 0, "({} != 0)", needs=_WHOLE, is_logical=True),
}
ELEMENTWISE["boolean"] = ELEMENTWISE["logical"]
PAIRWISE = {
    "atan2": Operation(np.arctan2, "arctan2({}, {})"),
    "hypot": Operation(np.hypot, "hypot({}, {})"),
    "rem": Operation(np.fmod, "fmod({}, {})"),
    "mod": Operation(lambda x, y: np.where(y != 0, x % y, x), "({0} % {1} if {1} else {0})", needs=_WHOLE),
    "min": Operation(np.fmin, "minimum({}, {})"),
    "max": Operation(np.fmax, "maximum({}, {})"),
    "xor": Operation(np.logical_xor, "(({} != 0) != ({} != 0))", needs=_WHOLE, is_logical=True),
    "power": OPERATORS[".^"],
    "and": OPERATORS["&"],
    "or": OPERATORS["|"],
}


def matrix_product(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    if a.size == 1 or b.size == 1:
        return multiply(a, b)
    if a.ndim > 2 or b.ndim > 2 or a.shape[1] != b.shape[0] or not a.size:
        raise SizeMismatch(f"matrices of {described(a.shape)} and {described(b.shape)} cannot be multiplied")
    is_symbolic = object in (a.dtype, b.dtype)
    check_size((*a.shape, b.shape[1]), is_symbolic)
    if not is_symbolic:
        return a.astype(float) @ b
    return reduce(add, (multiply(a[:, [k]], b[[k], :]) for k in range(len(b))))


def determinant(a: np.ndarray) -> np.ndarray:
    _check_square(a)
    if a.dtype != object:
        return scalar(np.linalg.det(a))
    if len(a) == 1:
        return a
    return reduce(add, (multiply(a[:1, [column]], _cofactor(a, 0, column)) for column in range(len(a))))


def inverse(a: np.ndarray) -> np.ndarray:
    _check_square(a)
    if a.size == 1:
        return divide(scalar(1), a)
    if a.dtype != object:
        return np.linalg.inv(a)
    places = range(len(a))
    return divide(np.block([[_cofactor(a, row, column) for row in places] for column in places]), determinant(a))


def _cofactor(a: np.ndarray, row: int, column: int) -> np.ndarray:
    minor = determinant(tidy(np.delete(np.delete(a, row, 0), column, 1)))
    return NEGATE(minor) if (row + column) % 2 else minor


def _check_square(a: np.ndarray) -> None:
    if a.ndim > 2 or a.shape[0] != a.shape[1]:
        raise SizeMismatch(f"a matrix of {described(a.shape)} is not square")
    if a.dtype == object and len(a) > LARGEST_SYMBOLIC_INVERSE:
        raise Refusal(f"a matrix of signals is inverted only up to {LARGEST_SYMBOLIC_INVERSE} rows")
    check_size((len(a),) * 3)


def concatenated(parts: list[np.ndarray], axis: int) -> np.ndarray:
    parts = [part for part in parts if part.size]
    check_size((sum(part.size for part in parts),))
    if len({part.shape[1 - axis] for part in parts}) > 1:
        raise SizeMismatch(f"arrays of {', '.join(dict.fromkeys(described(p.shape) for p in parts))} cannot be joined")
    return np.concatenate(parts, axis) if parts else np.zeros((0, 0))


def folded(operation: Operation, a: np.ndarray, axis: int | None = None) -> np.ndarray:
    """Reduce an array along an axis, by default along the first one that is longer than 1."""
    if axis is None:
        axis = next((axis for axis, length in enumerate(a.shape) if length != 1), 0)
    return reduce(operation, np.split(a, a.shape[axis], axis))


def _is_vector(a: np.ndarray) -> bool:
    return a.size == max(a.shape)


def _norm(a: np.ndarray) -> np.ndarray:
    if not _is_vector(a):
        raise Refusal("the norm of a matrix is not supported")
    return ELEMENTWISE["sqrt"](folded(add, multiply(a, a)))


def _dot(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return folded(add, multiply(a, b.reshape(a.shape) if _is_vector(a) else b))


def _cross(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    u = a.reshape(3, 1)
    v = b.reshape(3, 1)
    product = subtract(multiply(u[[1, 2, 0]], v[[2, 0, 1]]), multiply(u[[2, 0, 1]], v[[1, 2, 0]]))
    return product if a.shape == b.shape == (3, 1) else product.T


def _convolution(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    check_size((a.size, a.size + b.size), is_symbolic=True)
    row = b.reshape(1, -1)
    shifted = (
        concatenated([np.zeros((1, k)), multiply(scalar(factor), row), np.zeros((1, a.size - 1 - k))], 1)
        for k, factor in enumerate(a.flat)
    )
    total = reduce(add, shifted)
    return total.T if a.shape[0] > 1 else total


def _diagonal(a: np.ndarray) -> np.ndarray:
    if not _is_vector(a):
        return np.diag(a).reshape(-1, 1)
    check_size((a.size, a.size))
    return np.diag(a.ravel())


def _reciprocal_of(name: str) -> Callable[[np.ndarray], np.ndarray]:
    return lambda a: divide(scalar(1), ELEMENTWISE[name](a))


def _in_degrees(name: str) -> Callable[..., np.ndarray]:
    if name.startswith("a"):
        return lambda *arrays: ELEMENTWISE["rad2deg"]((ELEMENTWISE | PAIRWISE)[name](*arrays))
    return lambda a: ELEMENTWISE[name](ELEMENTWISE["deg2rad"](a))


OF_ARRAYS: dict[str, Callable[..., np.ndarray]] = {
    "double": as_double,
    "real": lambda a: a,
    "transpose": lambda a: a.T,
    "inv": inverse,
    "det": determinant,
    "norm": _norm,
    "dot": _dot,
    "cross": _cross,
    "conv": _convolution,
    "polyval": lambda p, x: reduce(lambda y, c: add(multiply(y, x), scalar(c)), p.flat, np.zeros(x.shape)),
    "diag": _diagonal,
    "trace": lambda a: folded(add, _diagonal(a)),
    "mean": lambda a: divide(folded(add, a), scalar(a.size if _is_vector(a) else len(a))),
    "any": lambda a: folded(OPERATORS["|"], ELEMENTWISE["logical"](a)),
    "all": lambda a: folded(OPERATORS["&"], ELEMENTWISE["logical"](a)),
    "min": lambda a, b=None: folded(PAIRWISE["min"], a) if b is None else PAIRWISE["min"](a, b),
    "max": lambda a, b=None: folded(PAIRWISE["max"], a) if b is None else PAIRWISE["max"](a, b),
    "numel": lambda a: scalar(a.size),
    "length": lambda a: scalar(max(a.shape) if a.size else 0),
    "isempty": lambda a: np.array([[a.size == 0]]),
    "fliplr": lambda a: a[:, ::-1],
    "flipud": lambda a: a[::-1],
    "horzcat": lambda *parts: concatenated(list(parts), 1),
    "vertcat": lambda *parts: concatenated(list(parts), 0),
}
"""The functions whose arguments may all be formulas."""
OF_ARRAYS |= {"sec": _reciprocal_of("cos"), "csc": _reciprocal_of("sin"), "cot": _reciprocal_of("tan")}
OF_ARRAYS |= {f"{name}d": _in_degrees(name) for name in ("sin", "cos", "tan", "asin", "acos", "atan", "atan2")}


def _size(lengths: tuple[int, ...]) -> Size:
    size = tuple(max(length, 0) for length in lengths * 2) if len(lengths) == 1 else lengths or (1, 1)
    check_size(size)
    return size


def _tiled(a: np.ndarray, *counts: int) -> np.ndarray:
    check_size((a.size, *_size(counts)))
    return np.tile(a, _size(counts))


def _evenly_spaced(first: np.ndarray, last: np.ndarray, count: int = 100) -> np.ndarray:
    return add(first, multiply(subtract(last, first), np.linspace(0, 1, _size((1, count))[1])[None]))


WITH_COUNTS: dict[str, tuple[int, Callable[..., np.ndarray]]] = {
    "zeros": (0, lambda *lengths: np.zeros(_size(lengths))),
    "ones": (0, lambda *lengths: np.ones(_size(lengths))),
    "true": (0, lambda *lengths: np.ones(_size(lengths), bool)),
    "false": (0, lambda *lengths: np.zeros(_size(lengths), bool)),
    "eye": (0, lambda *lengths: np.eye(_size(lengths)[0], _size(lengths)[1])),
    "size": (1, lambda a, axis=None: np.array([a.shape], float) if axis is None else scalar((*a.shape, 1)[axis - 1])),
    "sum": (1, lambda a, axis=None: folded(add, a, axis and axis - 1)),
    "prod": (1, lambda a, axis=None: folded(multiply, a, axis and axis - 1)),
    "reshape": (1, lambda a, *lengths: a.reshape(lengths, order="F")),
    "repmat": (1, _tiled),
    "linspace": (2, _evenly_spaced),
}
"""The functions that take so many arrays, and then whole numbers."""
