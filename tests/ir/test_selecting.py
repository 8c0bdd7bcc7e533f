"""Some elements of an array, computed alone, are those of the whole."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from wireloom.ir.node import evaluate, symbol, walk
from wireloom.ir.transforms.selecting import Gather, in_pieces

X, POSITIONS = symbol((100,)), symbol((5,), "i")
SHUFFLED = np.random.default_rng(0).permutation(100)
STEPS = [
    lambda a: a * a - X,
    lambda a: a - a.mean(),
    lambda a: a[::-1],
    lambda a: np.roll(a, 40) + a,
    lambda a: a[SHUFFLED],
    lambda a: a.reshape(4, 25).T.ravel(),
    lambda a: (a.reshape(10, 10) * a[:10]).ravel(),
    lambda a: np.concatenate([a[:1], 2 * a[5:7], a[3:60] + a[0], np.ones(40)]),
    lambda a: np.where(a > 0, a[3], X),
]


@settings(derandomize=True, deadline=None, max_examples=150)
@given(st.lists(st.sampled_from(STEPS), max_size=6), st.lists(st.integers(0, 99), min_size=5, max_size=5))
def test_gathers_and_pieces_agree_with_numpy(steps, positions):
    whole = X
    for step in steps:
        whole = step(whole)
    known = {X: np.random.default_rng(1).normal(size=100), POSITIONS: np.array(positions)}
    expected, gathered, pieced = evaluate([whole, Gather(POSITIONS)(whole), in_pieces(whole)], known)
    assert_array_equal(gathered, expected[positions])
    assert_array_equal(pieced, expected)


def test_a_gather_computes_no_whole_array():
    gathered = Gather(POSITIONS)(np.concatenate([np.tanh(X[:50]), X[50:] * X[:50]]) + 1)
    assert all(node.size <= 5 for node in walk([gathered]) if node.args)
