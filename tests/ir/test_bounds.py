import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from wireloom.compiler.assemble.guards import as_guard
from wireloom.ir.node import constant, evaluate, symbol
from wireloom.ir.transforms.bounds import Bounds, bounds_of, has_bounds
from wireloom.ir.transforms.function_bounds import FUNCTION_RULES

X = symbol((2,))
ENDS = st.lists(st.floats(-3, 3), min_size=4, max_size=4).map(lambda ends: np.sort(np.reshape(ends, (2, 2)), axis=0))
FORMULAS = [
    X[0] * X[1] - X[0] * X[0],
    np.sqrt(X @ X) - abs(X[1]) / (X[0] - 1),
    np.sqrt(X[0]) < X[1],
    np.where(X[0] > X[1], -X, np.floor(X)).max(),
    as_guard((X[0] > 1) & ~(X[1] <= X[0] / 2)),
]


@pytest.mark.parametrize("formula", FORMULAS)
@settings(derandomize=True, deadline=None, max_examples=25)
@given(ends=ENDS)
def test_bounds_hold_every_value_in_the_box(formula, ends):
    assert has_bounds(formula, [X])
    low, high = np.array(evaluate(bounds_of(formula, {X: Bounds(*map(constant, ends))}), {}), float)
    for share in [[0, 0], [0, 1], [1, 0], [1, 1], *np.random.default_rng(0).random((6, 2))]:
        (value,) = evaluate([formula], {X: np.clip(ends[0] + share * (ends[1] - ends[0]), *ends)})
        slack = 1e-14 * abs(float(value)) if np.isfinite(value) else 0
        assert not value < low - slack and not value > high + slack


@pytest.mark.parametrize("formula", [np.sin(3 * X[0]) * np.cos(X[1]), X[0] ** X[1], X[0] ** 3.5, np.exp(np.log(X[0]))])
@settings(derandomize=True, deadline=None, max_examples=25)
@given(ends=ENDS)
def test_bounds_of_functions_hold_every_value_to_rounding(formula, ends):
    low, high = evaluate(bounds_of(formula, {X: Bounds(*map(constant, ends))}, FUNCTION_RULES), {})
    for share in np.random.default_rng(0).random((8, 2)):
        (value,) = evaluate([formula], {X: ends[0] + share * (ends[1] - ends[0])})
        slack = 1e-13 * (1 + abs(value))
        assert not np.isfinite(value) or low - slack <= value <= high + slack


def test_bounds_of_a_negative_power_hold_on_both_sides_of_its_pole():
    box = Bounds(constant([-1.0, -3.0]), constant([1.0, -3.0]))
    low, high = evaluate(bounds_of(X[0] ** X[1], {X: box}, FUNCTION_RULES), {})
    assert low <= (-0.01) ** -3 and high >= 0.01**-3


def test_bounds_are_tight_where_each_value_is_read_once():
    box = Bounds(constant([1.0, -2.0]), constant([2.0, 3.0]))
    assert evaluate(bounds_of(X[0] * X[1] - 1, {X: box}), {}) == [-5, 5]


def test_an_oscillating_function_has_no_bounds_unless_its_argument_is_fixed():
    assert not has_bounds(np.sin(X), [X])
    assert has_bounds(X + np.sin(symbol()), [X])
