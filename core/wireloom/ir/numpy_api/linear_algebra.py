"""NumPy's solve, inv, det and cholesky. NumPy stacks matrices on the first axes, but the primitives on the last."""

from collections.abc import Sequence

import numpy as np

from wireloom.ir.checks import check
from wireloom.ir.node import CONSTANT, Node, Operand, Primitive, constant
from wireloom.ir.operators import implements
from wireloom.ir.primitives.algorithms import folded
from wireloom.ir.primitives.elementwise import WHERE, cast, fma, is_number, sqrt, where
from wireloom.ir.primitives.linear_solve import diagonal, is_singular, lu_factor, lu_solve
from wireloom.ir.primitives.movement import broadcast_to, full, move_axis, reshape, take, unbatched
from wireloom.ir.primitives.reductions import dot_along, reduce
from wireloom.ir.program import Variable, repeat


def _stack_last(x: Node) -> Node:
    return move_axis(move_axis(x, -1, 0), -1, 0)


def _stack_first(x: Node) -> Node:
    return move_axis(move_axis(x, 0, -1), 0, -1)


def _for_numpy(x: np.ndarray) -> np.ndarray:
    return np.moveaxis(x, (0, 1), (-2, -1))


def _transposed(x: Node) -> Node:
    return move_axis(x, 0, 1)


def _product(a: Node, b: Node) -> Node:
    return dot_along(a[:, :, None], b[None], 1)


def _constant_matrix(values: np.ndarray, like: Node) -> Node:
    """Return a known matrix that broadcasts over a stack."""
    return constant(values.reshape(*values.shape, *(1,) * (like.ndim - 2)))


def _solution(matrix: Node, rhs: Node, factors: Node | None = None) -> Node:
    # The factors are an argument, so that the tangents and the check for a singular matrix share them.
    return Node(SOLVE, (matrix, lu_factor(matrix) if factors is None else factors, rhs), None, rhs.shape, "f")


def _inverse(matrix: Node, factors: Node | None = None) -> Node:
    return _solution(matrix, broadcast_to(_constant_matrix(np.eye(len(matrix)), matrix), matrix.shape), factors)


def _solve_derivative(node: Node, tangents: Sequence[Node | None]) -> Node | None:
    (matrix, factors, _), (d_matrix, _, change) = node.args, tangents
    if d_matrix is not None:
        change = -_product(d_matrix, node) if change is None else change - _product(d_matrix, node)
    return None if change is None else _solution(matrix, change, factors)


def _solve_pullback(node: Node, cotangent: Node, position: int) -> Node | None:
    adjoint = _solution(_transposed(node.args[0]), cotangent)
    return [-_product(adjoint, _transposed(node)), None, adjoint][position]


def _solve_batch(node: Node, count: int, matrix: Node, factors: Node, rhs: Node) -> Node:
    common = unbatched(matrix)
    common_factors = unbatched(factors)
    if common is None:
        return _solution(matrix, rhs, factors)
    columns = move_axis(rhs, -1, 1)
    solved = _solution(common, reshape(columns, (len(rhs), count * rhs.shape[1], *common.shape[2:])), common_factors)
    return move_axis(reshape(solved, columns.shape), 1, -1)


def _solve_value(node: Node, matrix: np.ndarray, factors: np.ndarray, rhs: np.ndarray) -> np.ndarray:
    return np.moveaxis(np.linalg.solve(_for_numpy(matrix), _for_numpy(rhs)), (-2, -1), (0, 1))


SOLVE = Primitive(
    "solve",
    build=lambda node, matrix, factors, rhs: _solution(matrix, rhs, factors),
    value=_solve_value,
    derivative=_solve_derivative,
    pullback=_solve_pullback,
    batch=_solve_batch,
    procedure=lambda node, matrix, factors, rhs: lu_solve(factors, rhs),
)


def _determinant(m: Node) -> Node:
    # Cofactors are cheaper for a small matrix, and keep their derivative where it is singular.
    if len(m) == 1:
        return m[0, 0]
    if len(m) == 2:
        return m[0, 0] * m[1, 1] - m[0, 1] * m[1, 0]
    if len(m) == 3:
        a, b, c = (m[0, i] * (m[1, i - 2] * m[2, i - 1] - m[1, i - 1] * m[2, i - 2]) for i in range(3))
        return a + b + c
    return folded(Node(DETERMINANT, (m,), None, m.shape[2:], "f"))


def _total(x: Node) -> Node:
    return reduce("sum", reduce("sum", x, 0), 0)


def _determinant_procedure(node: Node, matrix: Node) -> Node:
    factors = lu_factor(matrix)
    order = factors[-1]
    later = _constant_matrix(np.tri(len(matrix), dtype=bool), matrix)
    inversions = _total(later & (order[:, None] < order[None]))
    size = reduce("prod", diagonal(factors), 0)
    return where(is_singular(factors), 0.0, where(inversions & 1, -size, size))


DETERMINANT = Primitive(
    "determinant",
    build=lambda node, matrix: _determinant(matrix),
    value=lambda node, matrix: np.linalg.det(_for_numpy(matrix)),
    derivative=lambda node, tangents: node * _total(_transposed(_inverse(node.args[0])) * tangents[0]),
    pullback=lambda node, cotangent, position: cotangent * node * _transposed(_inverse(node.args[0])),
    batch=lambda node, count, matrix: _determinant(matrix),
    procedure=_determinant_procedure,
)


def _cholesky_factor(matrix: Node) -> Node:
    return Node(CHOLESKY, (matrix,), None, matrix.shape, "f")


def _cholesky_procedure(node: Node, matrix: Node) -> Node:
    n = len(matrix)
    positions = constant(np.arange(n).reshape(n, *(1,) * (matrix.ndim - 2)))
    columns = Variable.holding(_transposed(matrix))
    with repeat(n) as k:
        column = Variable.holding(columns.at(k))
        with repeat(k) as j:
            earlier = columns.at(j)
            column.set(fma(-take(earlier, k), earlier, column.get()))
        root = sqrt(take(column.get(), k))
        columns.put(k, where(positions > k, column.get() / root, where(positions == k, root, 0.0)))
    return _transposed(columns.get())


def _halved_lower(x: Node) -> Node:
    """Keep what is below the diagonal, and half of the diagonal."""
    return x * _constant_matrix(np.tri(len(x)) - np.eye(len(x)) / 2, x)


def _cholesky_derivative(node: Node, tangents: Sequence[Node]) -> Node:
    # Murray, "Differentiation of the Cholesky decomposition" (2016). As in NumPy, only the lower triangle is read.
    half = _halved_lower(tangents[0])
    return _product(node, _halved_lower(_solution(node, _transposed(_solution(node, half + _transposed(half))))))


def _cholesky_pullback(node: Node, cotangent: Node, position: int) -> Node:
    upper = _transposed(node)
    whole = _solution(upper, _transposed(_solution(upper, _halved_lower(_product(upper, cotangent)))))
    return _halved_lower(whole + _transposed(whole))


CHOLESKY = Primitive(
    "cholesky",
    build=lambda node, matrix: _cholesky_factor(matrix),
    value=lambda node, matrix: np.moveaxis(np.linalg.cholesky(_for_numpy(matrix)), (-2, -1), (0, 1)),
    derivative=_cholesky_derivative,
    pullback=_cholesky_pullback,
    batch=lambda node, count, matrix: _cholesky_factor(matrix),
    procedure=_cholesky_procedure,
)


def _square(a: Operand) -> Node:
    matrix = cast(a, "f")
    if matrix.ndim < 2 or matrix.shape[-1] != matrix.shape[-2]:
        raise np.linalg.LinAlgError(f"Expected a square matrix, but found shape {matrix.shape}.")
    return matrix


def _is_marked_upper(matrix: Node) -> bool:
    """Tell whether a matrix is 0 below its diagonal by the way it was made, as by `np.triu`."""
    if matrix.op is not WHERE or matrix.args[0].op is not CONSTANT or matrix.args[0].shape != matrix.shape:
        return False
    return is_number(matrix.args[2], 0) and not np.tril(matrix.args[0].attr, -1).any()


@implements(np.linalg.solve)
def solve(a: Operand, b: Operand) -> Node:
    """Return x such that a @ x = b. A singular matrix fails the run."""
    matrix = _square(a)
    rhs = cast(b, "f")
    if rhs.ndim == 1:
        return solve(matrix, rhs[:, None])[..., 0]
    if rhs.ndim == 0 or rhs.shape[-2] != matrix.shape[-1]:
        raise ValueError(f"cannot solve a matrix of shape {matrix.shape} for a right side of shape {rhs.shape}")
    is_upper = _is_marked_upper(matrix)
    problems = np.broadcast_shapes(matrix.shape[:-2], rhs.shape[:-2])
    matrix, rhs = (_stack_last(broadcast_to(x, problems + x.shape[-2:])) for x in (matrix, rhs))
    if not rhs.size:
        return _stack_first(rhs)
    factors = matrix if is_upper else lu_factor(matrix)
    check(is_singular(factors), np.linalg.LinAlgError("Singular matrix"))
    return _stack_first(_solution(matrix, rhs, factors))


@implements(np.linalg.inv)
def inv(a: Operand) -> Node:
    """Return the inverse. A singular matrix fails the run."""
    matrix = _square(a)
    return solve(matrix, np.eye(matrix.shape[-1]))


@implements(np.linalg.det)
def det(a: Operand) -> Node:
    """Return the determinant."""
    matrix = _square(a)
    return _determinant(_stack_last(matrix)) if matrix.size else full(matrix.shape[:-2], 1.0)


@implements(np.linalg.cholesky)
def cholesky(a: Operand, /, *, upper: bool = False) -> Node:
    """Return the triangular root of a matrix, which must be positive definite."""
    matrix = _stack_last(_square(a))
    root = _cholesky_factor(_transposed(matrix) if upper else matrix) if matrix.size else matrix
    check(~(diagonal(root) > 0), np.linalg.LinAlgError("Matrix is not positive definite"))
    return _stack_first(_transposed(root) if upper else root)
