"""Distributions of diagram parameters, run settings, and exact times."""

import math
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import wireloom as wl
from wireloom.model.exact_time import simplest_fraction
from wireloom.model.parameters import read_parameter
from wireloom.model.settings import Settings

COVARIANCE = [[4e-12, 1.2e-3, 0], [1.2e-3, 1e6, 0], [0, 0, 0]]
MOMENTS = [
    ({"uniform": [1, 4]}, 2.5, [[0.75]]),
    ({"uniform": [0, [1, 2, 3]]}, [0.5, 1, 1.5], np.diag([1, 4, 9]) / 12),
    ({"normal": [[1, 2], 3]}, [1, 2], 9 * np.eye(2)),
    ({"normal": [0, 2], "low": 0}, 2 * math.sqrt(2 / math.pi), [[4 * (1 - 2 / math.pi)]]),
    ({"mvnormal": [[1, 2, 3], COVARIANCE]}, [1, 2, 3], COVARIANCE),
    ({"linspace": [3, 1]}, 2, [[1 / 3]]),
    ({"values": [1, 3] * 20_000}, 2, [[1]]),
]


@pytest.mark.parametrize(("table", "mean", "covariance"), MOMENTS)
def test_draws_have_the_stated_mean_and_covariance(table, mean, covariance):
    distribution, count = read_parameter("k", table), 40_000
    np.testing.assert_allclose(distribution.mean, mean)
    np.testing.assert_allclose(distribution.covariance, covariance)
    draws = distribution.draw(7, 0, count, count)
    assert draws.shape == (count, *np.shape(mean))
    rows, std = draws.reshape(count, -1), np.sqrt(np.diag(covariance))
    # Four standard errors; that of a covariance is at most 1.7 std std / sqrt(count) for these distributions.
    assert (abs(rows.mean(axis=0) - mean) <= 4 * std / math.sqrt(count)).all()
    assert (abs(np.cov(rows.T) - covariance) <= 6.8 * np.outer(std, std) / math.sqrt(count)).all()


@pytest.mark.parametrize("table", [table for table, _, _ in MOMENTS])
def test_a_replicas_value_does_not_depend_on_its_chunk(table):
    distribution = read_parameter("k", table)
    chunks = [distribution.draw(2**100, first, count, 50) for first, count in [(0, 1), (1, 6), (7, 0), (7, 43)]]
    np.testing.assert_array_equal(np.concatenate(chunks), distribution.draw(2**100, 0, 50, 50))


def test_normal_draws_are_gaussian_and_differ_between_keys():
    from scipy import stats

    a, b = (read_parameter("k", {"normal": [0, 1]}).draw(key, 0, 20_000, 20_000) for key in (1, 2))
    assert stats.kstest(a, "norm").pvalue > 1e-3
    assert abs(np.corrcoef(a, b)[0, 1]) < 4 / math.sqrt(20_000)


@pytest.mark.parametrize("count", [1, 2, 7])
def test_linspace_is_numpys(count):
    draws = read_parameter("k", {"linspace": [0.1, 0.7]}).draw(0, 0, count, count)
    np.testing.assert_array_equal(draws, np.linspace(0.1, 0.7, count))


@pytest.mark.parametrize(
    ("table", "words"),
    [
        ({"unifrom": [0, 1]}, "Did you mean 'uniform'"),
        ({"uniform": [1, 0]}, "low is above high"),
        ({"uniform": [0, 1, 2]}, r"\[low, high\]"),
        ({"uniform": [0, 1], "low": 0}, "'low'"),
        ({"uniform": [0, math.inf]}, "finite"),
        ({"normal": [0, -1]}, "below 0"),
        ({"normal": ["m", 1]}, "takes numbers"),
        ({"normal": [0, 1], "low": 1, "high": 0}, "'low' below 'high'"),
        ({"mvnormal": [[0, 0], [[1, 2], [2, 1]]]}, "semidefinite"),
        ({"mvnormal": [[0, 0], [[1, 0.5], [0, 1]]]}, "symmetric"),
        ({"lognormal": [0, 1]}, r"found \[0.0, 1.0\]"),
        ({"values": []}, "one value for each"),
        ({}, "exactly one"),
    ],
)
def test_a_wrong_distribution_is_named(table, words):
    with pytest.raises(wl.DiagramError, match=f"'k'.*{words}"):
        wl.Diagram(parameters={"k": table})


@settings(derandomize=True, deadline=None)
@given(st.integers(-(10**6), 10**6), st.integers(1, 10**6), st.integers(-2, 2))
def test_a_number_near_a_simple_fraction_stands_for_it(numerator, denominator, ulps):
    value = numerator / denominator
    assert simplest_fraction(value + ulps * math.ulp(value) * bool(value)) == Fraction(numerator, denominator)


@settings(derandomize=True, deadline=None)
@given(st.floats(allow_nan=False, allow_infinity=False))
def test_the_simplest_fraction_is_within_four_ulp(value):
    fraction = simplest_fraction(value)
    assert abs(fraction - Fraction(value)) <= 4 * Fraction(math.ulp(value)) and (fraction == 0) == (value == 0)


def test_settings_keep_steps_exact_and_merge_parameters():
    first = Settings().updated(dt=3 * 0.1, period="1/120", t_end=2, replicas=1e3, parameters={"a": 1}, record="x")
    second = first.updated(parameters={"b": 2}, dt=None)
    assert (first.dt, first.period, first.replicas, first.record) == (Fraction(3, 10), Fraction(1, 120), 1000, ("x",))
    assert (second.dt, second.t_end, second.parameters, first.parameters) == (None, 2.0, {"a": 1, "b": 2}, {"a": 1})


@pytest.mark.parametrize(
    ("overrides", "words"),
    [
        ({"tend": 1}, "Did you mean 't_end'"),
        ({"dt": 0}, "above 0"),
        ({"dt": "k"}, "fraction"),
        ({"dt": [1, 2]}, "a number"),
        ({"t_end": math.nan}, "finite"),
        ({"replicas": 2.5}, "whole number"),
        ({"replicas": True}, "whole number"),
        ({"seed": -1}, "0 or above"),
        ({"debug": "no"}, "true or false"),
        ({"on_failure": "skip"}, "drop"),
        ({"record": [1]}, "list of names"),
        ({"executor": 4}, "Executor"),
    ],
)
def test_a_wrong_setting_is_named(overrides, words):
    with pytest.raises(wl.DiagramError, match=f"{next(iter(overrides))}.*{words}"):
        Settings().updated(**overrides)
