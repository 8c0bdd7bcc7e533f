"""The primitives that move, fold, search, sort and solve, against NumPy and against differences."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from wireloom.backends.cpu.function import compiled
from wireloom.ir.checks import collecting_checks
from wireloom.ir.node import Node, Primitive, constant, evaluate, symbol, walk
from wireloom.ir.numpy_api import linear_algebra
from wireloom.ir.primitives import algorithms, linear_solve, movement, reductions
from wireloom.ir.primitives.linear_solve import lu_factor, lu_solve
from wireloom.ir.transforms.derivatives import batch, jacobian, pull_back

ROWS = np.array([2, 0, 2, 1])


def scatter(x):
    if isinstance(x, Node):
        return movement.scatter_add(x, constant(ROWS), 3)
    return 0.0 + np.array([x[1], x[3], x[0] + x[2]])


def positive(x):
    return x @ np.swapaxes(x, -1, -2) + np.eye(x.shape[-1])


EXACT = {
    "view": (lambda x: x[::-1, 1:], (3, 4)),
    "take": (lambda x: x[ROWS], (3, 2)),
    "scatter": (scatter, (4, 2)),
    "concatenate": (lambda x: np.concatenate([x[2:], -x]), (3, 2)),
    "cumsum": (np.cumsum, (3, 7)),
    "cumsum of an axis": (lambda x: np.cumsum(x, axis=1), (2, 5, 3)),
    "cumsum of truths": (lambda x: np.cumsum(x > 0), (9,)),
    "cumprod": (lambda x: np.cumprod(x, axis=0), (6, 2)),
    "sort": (lambda x: np.sort(x, kind="stable"), (37,)),
    "sort of an axis": (lambda x: np.sort(x, axis=0, kind="stable"), (5, 3)),
    "argsort": (lambda x: np.argsort(x, kind="stable"), (2, 21)),
    "short search left": (lambda x: np.searchsorted(np.sort(x[:5]), x), (9,)),
    "short search right": (lambda x: np.searchsorted(np.sort(x[:5]), x[1], "right"), (9,)),
    "long search left": (lambda x: np.searchsorted(np.sort(x[0]), x), (2, 19)),
    "long search right": (lambda x: np.searchsorted(np.linspace(-2, 2, 33), x, "right"), (7,)),
}
ROUNDED = {
    "sum": (lambda x: np.sum(x, axis=1), (2, 11)),
    "prod": (np.prod, (5,)),
    "max": (lambda x: np.max(x, axis=0), (4, 3)),
    "dot": (lambda x: x @ x[0], (3, 9)),
    "solve 1": (lambda x: np.linalg.solve(x[:1], x[1]), (2, 1)),
    "solve 3": (lambda x: np.linalg.solve(x[:3], x[3]), (4, 3)),
    "solve 8": (lambda x: np.linalg.solve(x[:, :8], x[:, 8:]), (8, 10)),
    "upper solve 3": (lambda x: np.linalg.solve(np.triu(x[:3]), x[3]), (4, 3)),
    "upper solve 8": (lambda x: np.linalg.solve(np.triu(x[:, :8] + 4 * np.eye(8)), x[:, 8:]), (8, 10)),
    "stack of inverses 2": (np.linalg.inv, (3, 2, 2)),
    "stack of solutions 7": (lambda x: np.linalg.solve(x, x[0, 0]), (2, 7, 7)),
    "det 3": (np.linalg.det, (2, 3, 3)),
    "det 4": (np.linalg.det, (4, 4)),
    "det 7": (np.linalg.det, (7, 7)),
    "cholesky": (lambda x: np.linalg.cholesky(positive(x) + np.triu(x, 1)), (4, 4)),
    "upper cholesky": (lambda x: np.linalg.cholesky(positive(x), upper=True), (2, 3, 3)),
}
CASES = EXACT | ROUNDED


def test_every_structural_primitive_has_a_case():
    used = {node.op for function, shape in CASES.values() for node in walk([function(symbol(shape))])}
    for module in movement, reductions, algorithms, linear_solve, linear_algebra:
        assert {op for op in vars(module).values() if isinstance(op, Primitive)} <= used


@pytest.mark.parametrize("name", CASES)
def test_one_lane_and_many_give_what_numpy_gives(name):
    function, shape = CASES[name]
    rng = np.random.default_rng(1)
    x = rng.normal(size=(6, *shape))
    if name in EXACT:
        x[:4] = rng.choice([0.0, -0.0, 1.0, -1.5, 2.0, np.inf, -np.inf, np.nan], x[:4].shape)
    with np.errstate(all="ignore"):
        expected = np.array([function(row) for row in x])
    many = compiled(function, lanes=4)(x)
    np.testing.assert_array_equal(compiled(function)(x[0]), many[0], strict=True)
    np.testing.assert_allclose(many, expected, rtol=0 if name in EXACT else 1e-10, strict=True)
    assert (np.signbit(many) == np.signbit(expected))[expected == 0].all()


@pytest.mark.parametrize("name", CASES)
def test_derivatives_match_differences_and_batches_match_loops(name):
    function, shape = CASES[name]
    rng = np.random.default_rng(2)
    point, other = rng.normal(size=(2, *shape))
    x = symbol(shape)
    y = function(x)
    (both,) = evaluate(batch([y], {x: constant(np.stack([point, other], -1))}, 2), {})
    np.testing.assert_allclose(both, np.stack([function(point), function(other)], -1), rtol=1e-10)
    if y.kind == "f":
        steps = 1e-6 * np.eye(x.size).reshape(-1, *shape)
        slopes = np.stack([(function(point + h) - function(point - h)) / 2e-6 for h in steps], -1)
        weights = rng.normal(size=y.shape)
        forward, backward = evaluate([jacobian(y, x), *pull_back(y, [x], constant(weights))], {x: point})
        tolerance = 1e-6 * abs(slopes).max()
        np.testing.assert_allclose(forward.reshape(slopes.shape), slopes, atol=tolerance)
        np.testing.assert_allclose(backward.ravel(), np.tensordot(weights, slopes, y.ndim), atol=10 * tolerance)


def test_each_column_of_a_batch_is_searched_in_its_own_grid():
    grids, queries = np.sort(np.random.default_rng(3).normal(size=(20, 3)), axis=0), np.array([-0.5, 0.1, 9])
    grid, query = symbol((20,)), symbol()
    found = compiled(lambda g, q: batch([np.searchsorted(grid, query)], {grid: g, query: q}, 3)[0])(grids, queries)
    assert list(found) == list((grids < queries).sum(axis=0))


@settings(max_examples=12, deadline=None, derandomize=True)
@given(st.lists(st.floats() | st.sampled_from([0.0, -0.0, 1.0]), min_size=1, max_size=70))
def test_any_list_sorts_stably(values):
    assert list(compiled(np.argsort)(values)) == list(np.argsort(values, kind="stable"))


def test_the_slope_of_a_running_product_survives_a_zero():
    x = symbol((3,))
    (slopes,) = evaluate([jacobian(np.cumprod(x), x)], {x: np.array([2.0, 0.0, 5.0])})
    assert slopes.tolist() == [[1, 0, 0], [0, 2, 0], [0, 10, 0]]


@pytest.mark.parametrize("n", [3, 6, 20])
def test_lanes_pivot_on_their_own(n):
    rng = np.random.default_rng(n)
    matrices = np.array([rng.permutation(np.eye(n)) for _ in range(5)]) + 1e-18 * rng.normal(size=(5, n, n))
    x = rng.normal(size=(5, n))
    found = compiled(lambda a, b: lu_solve(lu_factor(a), b), lanes=4)(matrices, np.einsum("rij,rj->ri", matrices, x))
    np.testing.assert_allclose(found, x, rtol=1e-13)


@pytest.mark.parametrize("n", [2, 7])
@pytest.mark.parametrize("function", [np.linalg.inv, np.linalg.cholesky])
def test_a_singular_matrix_fails_a_check(function, n):
    def fails(a):
        with collecting_checks() as checks:
            function(a)
        assert isinstance(checks[0].error, np.linalg.LinAlgError)
        return checks[0].fails, np.linalg.det(a)

    failed, determinants = compiled(fails, lanes=4)(np.array([np.ones((n, n)), np.eye(n)]))
    assert list(failed) == [True, False]
    assert list(determinants) == [0, 1]
