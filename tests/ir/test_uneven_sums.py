"""Sums of unlike lengths are computed from tables of their terms, to the same bits."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from wireloom.backends.cpu.function import compiled
from wireloom.ir.node import symbol, walk
from wireloom.ir.transforms.merging import merge
from wireloom.ir.transforms.uneven_sums import tabulate_uneven_sums

SIZE = 60


def network(x, seed):
    """Each slope adds up products, some of them equal. Some slopes are scaled, and one reads another."""
    rng = np.random.default_rng(seed)
    slopes = []
    for row in range(SIZE):
        total = -x[row] if row % 2 else x[row]
        for a, b, adds in rng.integers(0, (SIZE, 3, 2), (rng.integers(0, 14), 3)).tolist():
            total = total + x[a] * x[b] if adds else total - x[a] * x[b]
        slopes.append(total / x[1] if row % 5 == 0 else total)
    return [*slopes, slopes[7] - x[0] * slopes[8]]


@settings(derandomize=True, deadline=None, max_examples=4)
@given(st.integers(0, 1000))
def test_tables_give_the_bits_of_numpy(seed):
    x = np.random.default_rng(seed).normal(size=(2, SIZE))
    x[1, 2:] = np.random.default_rng(seed).choice([0.0, -0.0, -0.0, 0.0, np.inf], SIZE - 2)
    x[1, 0] = -0.0
    with np.errstate(all="ignore"):
        expected = np.array([network(each, seed) for each in x])
    found = compiled(lambda x: merge([tabulate_uneven_sums(network(x, seed))])[0], lanes=2)(x)
    np.testing.assert_array_equal(found, expected)
    np.testing.assert_array_equal(np.signbit(found[found == 0]), np.signbit(expected[found == 0]))


def test_tables_take_far_fewer_operations_than_merging_alone():
    slopes = network(symbol((SIZE,)), 0)
    assert 2 * len(walk(merge([tabulate_uneven_sums(slopes)]))) < len(walk(merge([slopes])))


def test_like_sums_and_a_few_long_ones_stay_as_they_are():
    x = symbol((100,))
    rod = [x[k - 1] - x[k] - x[k] + x[k + 1] for k in range(1, 99)]
    dense = [sum((x[k] * float(k + row) for k in range(1, 16)), x[0]) for row in range(16)]
    for slopes in rod, dense:
        assert all(new is old for new, old in zip(tabulate_uneven_sums(slopes), slopes, strict=True))
