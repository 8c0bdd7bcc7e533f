"""Long runs of operations, which become one loop that reads them from a table."""

import numpy as np
import pytest

from wireloom.backends import rolling
from wireloom.backends.cpu.function import compiled
from wireloom.ir.program import Variable


def logistic_map(x, count):
    values = [x]
    for _ in range(count):
        values.append(3.7 * values[-1] * (1 - values[-1]))
    return values


@pytest.fixture
def runs(monkeypatch):
    """The length of each run that gets rolled."""
    lengths, roll = [], rolling._roll
    monkeypatch.setattr(rolling, "_roll", lambda run, replaced: lengths.append(len(run)) or roll(run, replaced))
    return lengths


def test_a_long_formula_is_rolled_once_for_all_that_read_it(runs):
    def function(x, hold=lambda value: Variable.holding(value).get()):
        values = logistic_map(x, 500)
        first = hold(values[-1])
        return first, values[-1] + 1, values[-2] * 2, values[400], values[3]

    assert compiled(function)(0.3) == function(0.3, hold=float)
    assert runs == [1500]


def test_values_that_are_stored_together_share_a_run(runs):
    def function(x):
        return tuple(logistic_map(x, 500)[100::100])

    assert compiled(function)(0.3) == function(0.3)
    assert runs == [1500]


def test_repeats_of_a_short_formula_are_not_rolled(runs):
    def function(x):
        return sum(logistic_map(x, 20)[-1] for _ in range(30))

    assert compiled(function)(np.float64(0.3)) == function(np.float64(0.3))
    assert runs == []
