"""The functions of formulas. Each works on numbers, on arrays and inside a block's methods."""

from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from wireloom.ir.checks import check
from wireloom.ir.elementary.friction import friction_in_motion
from wireloom.ir.elementary.shuffling import MOST_ROWS, shuffled_numbers
from wireloom.ir.elementary.softmax import shift, weighted_log
from wireloom.ir.elementary.special import erf_of_numbers, lgamma_of_numbers
from wireloom.ir.operators import Operators, on_traced, take_rows
from wireloom.tracer.traced_arrays import unwrap

__all__ = [
    "FORMULA_FUNCTIONS",
    "SAT",
    "bipolar",
    "deadz",
    "erf",
    "friction",
    "lgamma",
    "lim",
    "lookup",
    "relu",
    "sat",
    "shuffled",
    "sigmoid",
    "softmax",
    "step",
    "stop_gradient",
    "swtch",
    "xlogy",
]


def _floats(x: Any) -> Any:
    """Convert numbers, truth values and lists, traced or not, to floats."""
    if isinstance(x, list | tuple) and x:
        return np.stack([_floats(item) for item in x])
    return np.multiply(x, 1.0)


def _choice(condition: Any, a: Any, b: Any) -> Any:
    """`np.where`, but a number for numbers."""
    return np.where(condition, a, b)[()]


def sat(x: Any) -> Any:
    """Return x clipped to [-1, 1]."""
    return np.clip(_floats(x), -1.0, 1.0)


def SAT(x: Any) -> Any:
    """Return x clipped to [0, 1]."""
    return np.clip(_floats(x), 0.0, 1.0)


def relu(x: Any) -> Any:
    """Return max(x, 0)."""
    return np.maximum(_floats(x), 0.0)


lim = relu


def deadz(x: Any) -> Any:
    """Return x - sat(x), which is 0 from -1 to 1."""
    return _floats(x) - sat(x)


def swtch(x: Any) -> Any:
    """Return 1 if x > 0, else 0."""
    return _choice(_floats(x) > 0, 1.0, 0.0)


def step(x: Any) -> Any:
    """Return 1 if x >= 0, else 0."""
    return _choice(_floats(x) >= 0, 1.0, 0.0)


def bipolar(x: Any) -> Any:
    """Return 1 if x >= 0, else -1."""
    return _choice(_floats(x) >= 0, 1.0, -1.0)


def friction(v: Any, kinetic: Any, static: Any = None) -> Any:
    """Return kinetic*sign(v) in motion, and at rest the force that keeps v at 0, as long as `static` can hold it."""
    return on_traced(friction_in_motion, *map(_floats, (v, kinetic, kinetic if static is None else static)))


def sigmoid(x: Any) -> Any:
    """Return 1/(1 + exp(-x)), without overflow."""
    x = _floats(x)
    rising = x >= 0
    # exp of a value <= 0 cannot overflow. -abs(x) would lose the slope at 0.
    small = np.exp(np.where(rising, -x, x))
    return np.where(rising, 1.0, small) / (1 + small)


def softmax(x: Any, axis: int | None = -1) -> Any:
    """Return exp(x), scaled to sum to 1 along an axis, without overflow."""
    x = _floats(x)
    axis = axis if np.ndim(x) else None
    # The shift cancels, so no derivative need pass through it.
    weights = np.exp(x - shift(np.max(x, axis=axis, keepdims=True)))
    return weights / np.sum(weights, axis=axis, keepdims=True)


def erf(x: Any) -> Any:
    """Return the error function: 2/sqrt(pi) times the integral of exp(-s**2) from 0 to x."""
    return on_traced(erf_of_numbers, _floats(x))


def lgamma(x: Any) -> Any:
    """Return log(abs(gamma(x))), so that lgamma(n + 1) is the logarithm of n factorial."""
    return on_traced(lgamma_of_numbers, _floats(x))


def xlogy(x: Any, y: Any) -> Any:
    """Return x*log(y), and 0 where x is 0. If y is a traced softmax, no underflow spoils the value or the slope."""
    return weighted_log(_floats(x), _floats(y))


def stop_gradient(x: Any) -> Any:
    """Return x, as a constant for a trainer's gradient. Studies see its true slope."""
    x = _floats(x)
    return x._call("stop_gradient", x) if isinstance(x, Operators) else x


def shuffled(place: Any, key: Any, count: int) -> Any:
    """Return the number at a place in the order that a key picks. For each key, this is a permutation of range(count).

    The place and the key are integers, and the key lies in range(2**31). `count` is not traced.
    """
    if not 1 <= count <= MOST_ROWS:
        raise ValueError(f"shuffled takes a count from 1 to {MOST_ROWS:,}, but was given {count}")
    return on_traced(shuffled_numbers, place, key, int(count))


def lookup(points: Any, values: Any, *x: Any) -> Any:
    """Interpolate a table linearly along each of its axes, holding its ends.

    `points` has one rising grid for each x; a single grid may be given bare. `values` has one axis for each grid, and
    any further axes end up last in the result. The x broadcast together.
    """
    values = _floats(values)
    grids = [_floats(grid) for grid in ([points] if len(x) == 1 and not np.ndim(points[0]) else points)]
    shapes = [np.shape(grid) for grid in grids]
    if not x or len(x) != len(grids) or shapes != [(n,) for n in np.shape(values)[: len(x)]] or (0,) in shapes:
        raise ValueError(
            f"lookup needs one grid for each of its {len(x)} inputs, and values with one axis for each grid, "
            f"but the grids have shapes {shapes} and the values {np.shape(values)}."
        )
    cells = [_cell(grid, _floats(position)) for grid, position in zip(grids, x, strict=True)]
    table = np.reshape(values, (-1, *np.shape(values)[len(x) :]))

    def interpolate(axis: int, row: Any) -> Any:
        if axis == len(cells):
            return take_rows(table, row)
        (cell, weight), length = cells[axis], len(grids[axis])
        low, high = (interpolate(axis + 1, row * length + cell + side) for side in (0, min(1, length - 1)))
        weight = np.reshape(weight, np.shape(weight) + (1,) * (np.ndim(table) - 1))
        # Working from the nearer knot gives each knot, and a level stretch, exactly.
        rise = high - low
        return _choice(weight == 1, high - (1 - weight) * rise, low + weight * rise)

    return interpolate(0, 0)


def _cell(grid: Any, x: Any) -> tuple[Any, Any]:
    """Return the index of the grid's cell that holds x, and the fraction of the cell at which x lies."""
    rises = np.all(np.diff(grid) > 0)
    if isinstance(rises, Operators):
        check(~unwrap(rises), ValueError("The points of a lookup must rise"))
    elif not rises:
        raise ValueError(f"The points of a lookup must rise, but they are {grid}.")
    if len(grid) == 1:
        return 0, _choice(x == x, 0.0, np.nan)
    cell = np.clip(np.searchsorted(grid, x, side="right") - 1, 0, len(grid) - 2)
    low, high = take_rows(grid, cell), take_rows(grid, cell + 1)
    return cell, _choice(x < low, 0.0, _choice(x > high, 1.0, (x - low) / (high - low)))


def _min(first: Any, *others: Any) -> Any:
    return reduce(lambda best, x: _choice(x < best, x, best), others, first) if others else np.min(first)


def _max(first: Any, *others: Any) -> Any:
    return reduce(lambda best, x: _choice(x > best, x, best), others, first) if others else np.max(first)


def _cross(a: Any, b: Any) -> Any:
    """Return the cross product of two vectors, or of rows. For vectors of 2 elements it is a number."""
    lengths = {np.shape(vectors)[-1:] for vectors in (a, b)}
    if lengths == {(2,)}:
        return (a[..., 0] * b[..., 1] - a[..., 1] * b[..., 0])[()]
    if lengths != {(3,)}:
        raise ValueError(f"cross takes two vectors of 3 elements, or of 2, not shapes {np.shape(a)} and {np.shape(b)}")
    return np.cross(a, b)


_FROM_NUMPY = (
    "abs sign sqrt exp expm1 log log1p log2 log10 sin cos tan arcsin arccos arctan arctan2 sinh cosh tanh hypot "
    "floor ceil round minimum maximum clip where sum mean prod argmax argmin dot outer concatenate "
    "arcsinh arccosh arctanh trunc fmod transpose"
)

FORMULA_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in _FROM_NUMPY.split()},
    "min": _min,
    "max": _max,
    "norm": np.linalg.norm,
    "cross": _cross,
    "erf": erf,
    "lgamma": lgamma,
    "lim": lim,
    **{
        f.__name__: f
        for f in (sat, SAT, relu, deadz, swtch, step, bipolar, friction, sigmoid, softmax, stop_gradient, lookup)
    },
}
"""What a formula may call, by name."""
