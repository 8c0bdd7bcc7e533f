"""Gaussian elimination with partial pivoting.

A matrix is shaped (n, n, *stack), where further axes hold other problems. Its factors are shaped (n + 1, n, *stack):
L below the diagonal, U on and above it, and in the last row the order in which the matrix's rows were taken. An upper
triangular matrix may stand for its own factors, without that row.
"""

import math
from collections.abc import Callable

import numpy as np

from wireloom.ir.node import Node, Primitive, Shape, constant
from wireloom.ir.primitives.elementwise import cast, fma, where
from wireloom.ir.primitives.movement import concatenate, move_axis, reshape, stack, take
from wireloom.ir.primitives.reductions import dot_along, reduce
from wireloom.ir.program import Variable, assign, repeat, when

UNROLLED = 6
"""Up to this size everything is scalar arithmetic that stays in registers, with no branches."""


def lu_factor(matrix: Node) -> Node:
    """Factor a matrix for `lu_solve`. If it is singular, solutions are infinite or NaN."""
    n = len(matrix)
    return _factor_unrolled(matrix) if n <= UNROLLED else Node(FACTOR, (matrix,), None, (n + 1, *matrix.shape[1:]), "f")


def lu_solve(factors: Node, rhs: Node) -> Node:
    """Solve for a right side shaped (n, *stack) or (n, columns, *stack). Beyond UNROLLED, this writes statements."""
    if len(rhs) <= UNROLLED:
        return _solve_unrolled(factors, rhs)
    return _for_each(_solve_in_loops, factors.shape[2:], rhs.shape, factors, rhs)


def diagonal(matrix: Node) -> Node:
    """Return the diagonal of a matrix, or the pivots of its factors."""
    n = matrix.shape[1]
    return reshape(matrix, (len(matrix) * n, *matrix.shape[2:]))[: n * n : n + 1]


def is_singular(factors: Node) -> Node:
    """Tell whether elimination met a zero pivot."""
    return reduce("any", diagonal(factors) == 0, 0)


def _factor_unrolled(matrix: Node) -> Node:
    n = len(matrix)
    rows = [[*matrix[i], constant(np.full(matrix.shape[2:], float(i)))] for i in range(n)]
    for k in range(n):
        for i in range(k + 1, n):
            swap = abs(rows[i][k]) > abs(rows[k][k])
            pairs = list(zip(rows[k], rows[i], strict=True))
            rows[k] = [where(swap, b, a) for a, b in pairs]
            rows[i] = [where(swap, a, b) for a, b in pairs]
        inverse = 1 / rows[k][k]
        for row in rows[k + 1 :]:
            row[k] = row[k] * inverse
            row[k + 1 : n] = [fma(-row[k], rows[k][j], row[j]) for j in range(k + 1, n)]
    return stack([*(stack(row[:n]) for row in rows), stack([row[n] for row in rows])])


def _solve_unrolled(factors: Node, rhs: Node) -> Node:
    n = len(rhs)
    is_upper = len(factors) == n
    x = list(rhs) if is_upper else [rhs[0]] * n
    for i in () if is_upper else range(n):
        for j in range(1, n):
            x[i] = where(factors[n, i] == j, rhs[j], x[i])
        for j in range(i):
            x[i] = fma(-factors[i, j], x[j], x[i])
    for i in reversed(range(n)):
        for j in reversed(range(i + 1, n)):
            x[i] = fma(-factors[i, j], x[j], x[i])
        x[i] = x[i] * (1 / factors[i, i])
    return stack(x)


def _for_each(function: Callable[..., Node], problems: Shape, shape: Shape, *arrays: Node) -> Node:
    """Apply a function to each of the problems that lie along the last axes, for a result of the given shape."""
    if not problems:
        return function(*arrays)
    count = math.prod(problems)
    depth = len(problems)
    listed = [move_axis(reshape(array, (*array.shape[:-depth], count)), -1, 0) for array in arrays]
    results = Variable.local((count, *shape[:-depth]))
    with repeat(count) as i:
        results.put(i, function(*(take(array, i) for array in listed)))
    return reshape(move_axis(results.get(), 0, -1), shape)


def _factor_in_loops(matrix: Node) -> Node:
    n = len(matrix)
    positions = constant(np.arange(n))
    lu = Variable.holding(matrix)
    order = Variable.holding(cast(positions, "f"))
    # The column to be eliminated has a copy of its own, so that the search for a pivot reads no other column.
    column = Variable.holding(matrix[:, 0])
    with repeat(n - 1) as k:
        best = Variable.holding(k)
        largest = Variable.holding(abs(column.at(k)))
        with repeat(n, k + 1) as i:
            size = abs(column.at(i))
            larger = size > largest.get()
            assign({best: where(larger, i, best.get()), largest: where(larger, size, largest.get())})
        other = best.get()
        with when(other != k):
            for variable in lu, order:
                upper = variable.at(k)
                lower = variable.at(other)
                variable.put(k, lower)
                variable.put(other, upper)
        pivot_row = lu.at(k)
        inverse = 1 / take(pivot_row, k)
        with repeat(n, k + 1) as i:
            row = lu.at(i)
            factor = take(row, k) * inverse
            column.put(i, fma(-factor, take(pivot_row, k + 1), take(row, k + 1)))
            lu.put(i, where(positions > k, fma(-factor, pivot_row, row), where(positions == k, factor, row)))
    return concatenate([lu.get(), order.get()[None]])


def _solve_in_loops(factors: Node, rhs: Node) -> Node:
    n = len(rhs)
    positions = constant(np.arange(n).reshape(n, *(1,) * (rhs.ndim - 1)))
    is_upper = len(factors) == n
    x = Variable.holding(rhs if is_upper else take(rhs, cast(factors[n], "i")))

    def minus_known_terms(i: Node, known: Node) -> Node:
        row = reshape(take(factors, i), positions.shape)
        return x.at(i) - dot_along(where(known, row, 0.0), where(known, x.get(), 0.0), 0)

    if not is_upper:
        with repeat(n, 1) as i:
            x.put(i, minus_known_terms(i, positions < i))
    with repeat(n) as done:
        i = n - 1 - done
        x.put(i, minus_known_terms(i, positions > i) / take(diagonal(factors), i))
    return x.get()


def _factor_value(node: Node, matrix: np.ndarray) -> np.ndarray:
    n = len(matrix)
    factors = np.empty(node.shape)
    for problem in np.ndindex(node.shape[2:]):
        lu = matrix[:, :, *problem].copy()
        order = np.arange(n)
        for k in range(n - 1):
            pair = [k, k + int(np.argmax(abs(lu[k:, k])))]
            lu[pair] = lu[pair[::-1]]
            order[pair] = order[pair[::-1]]
            lu[k + 1 :, k] *= 1 / lu[k, k]
            lu[k + 1 :, k + 1 :] -= np.outer(lu[k + 1 :, k], lu[k, k + 1 :])
        factors[:, :, *problem] = np.vstack([lu, order])
    return factors


FACTOR = Primitive(
    "lu_factor",
    build=lambda node, matrix: lu_factor(matrix),
    value=_factor_value,
    batch=lambda node, count, matrix: lu_factor(matrix),
    procedure=lambda node, matrix: _for_each(_factor_in_loops, matrix.shape[2:], node.shape, matrix),
)
