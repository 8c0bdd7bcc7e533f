"""Large systems: the Jacobian's pattern, its factors, and runs that rely on them."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from equations import scalars, vector
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.linalg import expm

import wireloom as wl
from wireloom.backends.cpu.function import compiled
from wireloom.dynamics.linalg.factoring import DenseFactoring
from wireloom.dynamics.linalg.sparse_lu import plan_sparse
from wireloom.dynamics.linalg.sparsity import jacobian_pattern
from wireloom.ir.node import constant, evaluate, symbol
from wireloom.ir.primitives.movement import scatter_add

N = 12
PICKS = np.array([3, 3, 0, 7, 11, 2, 5, 5, 5, 9, 1, 4])
PATTERNS = {
    "shift": lambda x: np.roll(x, 1) * x,
    "pad": lambda x: np.pad(x[2:], 1) - np.sin(x[::-1]),
    "gather": lambda x: x[PICKS] ** 2,
    "scatter": lambda x: scatter_add(x, constant(PICKS), N),
    "matrix": lambda x: (np.eye(N, k=2) - np.eye(N, k=-1)) @ x,
    "mask": lambda x: x * (PICKS > 4),
    "sums": lambda x: np.concatenate([x.reshape(3, 4).sum(0), x.reshape(3, 4).sum(1), x[:5]]),
    "condition": lambda x: np.where(np.roll(x, 3) > -9, x, np.floor(np.roll(x, 1))),
    "one": lambda x: x + x[4],
}


def by_differences(function):
    x, point = symbol((N,)), np.linspace(0.2, 0.8, N)
    values = [evaluate([function(x)], {x: point + shift})[0] for shift in (0, *(1e-3 * np.eye(N)))]
    return (np.array(values[1:]) != values[0]).T


def by_structure(function):
    x, table = symbol((N,)), np.zeros((N, N), bool)
    pattern = jacobian_pattern(function(x), x, 10**6)
    table[pattern.rows, pattern.columns] = True
    return table


@pytest.mark.parametrize("name", PATTERNS)
def test_the_pattern_is_that_of_the_differences(name):
    assert_array_equal(by_structure(PATTERNS[name]), by_differences(PATTERNS[name]))


@settings(derandomize=True, deadline=None, max_examples=30)
@given(st.lists(st.sampled_from([*PATTERNS.values(), np.cumsum, np.sort]), min_size=2, max_size=4))
def test_the_pattern_of_a_composition_misses_nothing(functions):
    def composed(x):
        for function in functions:
            x = function(x)
        return x

    assert (by_structure(composed) >= by_differences(composed)).all()


def assert_solves_as_numpy_does(matrix, side):
    size, x = len(side), symbol(side.shape)
    factoring = plan_sparse(matrix @ x, x, 1e9)
    seeds = factoring.colours == np.arange(factoring.colours.max() + 1)[:, None]
    products = np.vstack([seeds @ matrix.T, matrix[factoring.full_rows]])
    solution = compiled(lambda products, side: factoring.solve(factoring.factor(products, constant(12.0)), side))(
        products, side
    )
    assert_allclose(solution, np.linalg.solve(12 * np.eye(size) - matrix, side), atol=1e-13)


@settings(derandomize=True, deadline=None, max_examples=8)
@given(st.integers(0, 1000), st.sampled_from([0, 0.02, 0.1]), st.booleans())
def test_sparse_factors_solve_as_numpy_does(seed, density, has_hub):
    size, rng = 50, np.random.default_rng(seed)
    kept = rng.random((size, size)) < density
    kept[7] = kept[:, 9] = has_hub
    assert_solves_as_numpy_does(rng.normal(size=(size, size)) * kept, rng.normal(size=size))


def test_a_dense_inverse_with_padded_rows_solves_as_numpy_does():
    size, rng = 35, np.random.default_rng(0)
    factoring, matrix, side = DenseFactoring(size), rng.normal(size=(size, size)), rng.normal(size=size)
    solve = compiled(lambda products, side: factoring.solve(factoring.factor(products, constant(0.1)), side))
    assert_allclose(solve(matrix.T, side), np.linalg.solve(0.1 * np.eye(size) - matrix, side), atol=1e-11)


def rod(x):
    padded = np.pad(x, 1)
    return padded[:-2] - 2 * x + padded[2:]


def torus(x):
    u = x.reshape(12, 12)
    return (np.roll(u, 1, 0) + np.roll(u, -1, 0) + 1.5 * np.roll(u, 1, 1) + np.roll(u, -1, 1) - 4.5 * u).ravel()


def bath(x):
    """A rod that exchanges heat with one more state: a full row and a full column."""
    return np.concatenate([rod(x[:-1]) + 0.01 * (x[-1] - x[:-1]), [0.01 * np.mean(x[:-1] - x[-1])]])


def strings(x):
    """Damped waves. Half of the Jacobian's diagonal is 0."""
    position, velocity = x[:72], x[72:]
    return np.concatenate([velocity, rod(position) + 5 * rod(velocity)])


@pytest.mark.parametrize(("reach", "has_hub"), [(1, False), (2, False), (1, True)])
def test_a_long_band_solves_as_numpy_does(reach, has_hub):
    size, rng = 171, np.random.default_rng(reach)
    kept = abs(np.subtract.outer(range(size), range(size))) <= reach
    kept[:, 0] |= has_hub
    assert_solves_as_numpy_does(rng.normal(size=(size, size)) * kept, rng.normal(size=size))


@pytest.mark.parametrize(
    ("slope", "size", "solver"),
    [(rod, 20, "stiff"), (torus, 144, "auto"), (bath, 144, "stiff"), (strings, 144, "stiff")],
)
def test_a_linear_system_follows_its_exponential_in_few_steps(slope, size, solver):
    first, matrix = np.sin(np.arange(size) ** 2), np.array([slope(column) for column in np.eye(size)]).T
    model = vector(slope, first, scale={"values": [30, 1e4]}).compile(t_end=1, solver=solver)
    result = model.run()
    for final, scale in zip(result.final["x"], (30, 1e4), strict=True):
        assert_allclose(final, expm(scale * matrix) @ first, atol=1e-6)
    # A wrong Jacobian, or none, would take hundreds of thousands.
    assert result.stats["steps"] < 8000
    assert_array_equal(model.run(replica=1).final["x"], result.final["x"][1])


def test_ten_thousand_states_diffuse_with_default_settings():
    size = 10_000
    mode = np.sin(np.pi * np.arange(1, size + 1) / (size + 1))
    result = vector(rod, mode, scale=(size + 1) ** 2).run(t_end=0.1, record=[])
    assert_allclose(result.final["x"], np.exp(-0.1 * np.pi**2) * mode, rtol=1e-6)


def test_scalar_blocks_in_any_order_diffuse_too():
    size = 150
    names, mode = ["0", *(f"x{i}" for i in range(size)), "0"], np.sin(np.pi * np.arange(1, size + 1) / (size + 1))
    order = np.random.default_rng(0).permutation(size)
    d = scalars(**{f"x{i}": (mode[i], f"{names[i]} - 2*x{i} + {names[i + 2]}") for i in order})
    result = d.run(t_end=1e4, record=[])
    rate = 2 - 2 * np.cos(np.pi / (size + 1))
    assert_allclose([result.final[name] for name in names[1:-1]], np.exp(-1e4 * rate) * mode, rtol=1e-5)
    assert result.stats["steps"] < 200


def test_too_many_densely_coupled_states_stay_explicit_or_are_refused():
    first = np.linspace(-1, 3, 5000)
    d = vector(lambda x: x.mean() - x, first)
    assert_allclose(d.run(t_end=1, record=[]).final["x"], 1 + (first - 1) / np.e, atol=1e-6)
    with pytest.raises(wl.DiagramError, match=r"5,000 continuous states.*rk45"):
        d.run(t_end=1, solver="stiff")


def test_a_grid_of_a_few_hundred_states_does_not_import_scipy():
    grid = "equations.vector(lambda x: np.roll(x, 1) + np.roll(x, 17) - 2 * x, np.ones(300))"
    code = f"import sys, equations, numpy as np; {grid}.run(t_end=1); assert 'scipy' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], cwd=Path(__file__).parents[1], check=True)
