"""A mistake in a block is named before the run, and its traceback ends in the author's line."""

import traceback

import numpy as np
import pytest

import wireloom as wl
from wireloom_blocks import UnitDelay


def refusal(block, *inputs):
    d = wl.Diagram()
    d.add("b", block, inputs=list(inputs))
    with pytest.raises(wl.DiagramError) as caught:
        d.compile(t_end=1, dt=0.5, period=1)
    return str(caught.value), traceback.extract_tb(caught.tb)[-1]


def misspelt_name(u):
    return 2 * uu  # noqa: F821


def misspelt_function(u):
    return np.sine(u)


def wrong_product(u):
    return np.eye(2) @ u


def wrong_sum(u):
    return u + np.ones(4)


def past_the_end(u):
    return u[3]


def wrong_unpacking(u):
    a, b = u
    return a + b


def returns_a_dict(u):
    return {"y": u}


def returns_text(u):
    return "high"


def ragged(u):
    return [u, 1.0]


def forgets_to_return(u):
    u += 1


def draws_from_numpy(u):
    return u + np.random.normal()  # noqa: NPY002


def unknown_distribution(u, rng):
    return u + rng.zipf(2)


@pytest.mark.parametrize(
    ("function", "words", "line"),
    [
        (misspelt_name, "'uu'", 1),
        (misspelt_function, "'sine'", 1),
        (wrong_product, "matmul", 1),
        (wrong_sum, "(3,) (4,)", 1),
        (past_the_end, "index 3", 1),
        (wrong_unpacking, "unpack", 1),
        (returns_a_dict, "an output for each", 1),
        (returns_text, "'high'", 1),
        (ragged, "(3,)", 1),
        (forgets_to_return, "return statement", 0),
        (draws_from_numpy, "rng", 1),
        (unknown_distribution, "zipf", 1),
    ],
)
def test_a_mistake_in_a_method_is_shown_at_its_line(function, words, line):
    message, last = refusal(wl.block(function)(), "[t, 1, 2]")
    assert message.startswith("Block 'b'") and words in message
    assert (last.filename, last.lineno) == (__file__, function.__code__.co_firstlineno + line)


class Plant(wl.Block):
    gain: wl.Param = 1.0
    x = wl.State([0.0, 0.0])

    @x.derivative
    def rate(self, x):
        return -x

    @wl.crossing("up")
    def full(self, x):
        return x[0] - 1

    @full.reset
    def empty(self, x):
        return {"x": 0.0}


class WrongShape(Plant):
    def rate(self, x):
        return np.array([x[1], -x[0], 0.0])


class MisspeltField(Plant):
    def rate(self, x):
        return -self.gian * x


class KeepsAValue(Plant):
    def rate(self, x):
        self.last = x
        return -x


class MisspeltState(Plant):
    def empty(self, x):
        return {"xx": 0.0}


class ResetsInPlace(Plant):
    def empty(self, x):
        x[0] = 0.0


class IndexesAScalar(Plant):
    x = wl.State(0.0)


@pytest.mark.parametrize(
    ("cls", "words", "line"),
    [
        (WrongShape, "its first value has (2,) and its derivative has (3,)", "return np.array([x[1], -x[0], 0.0])"),
        (MisspeltField, "'gian'", "return -self.gian * x"),
        (KeepsAValue, "wl.State", "self.last = x"),
        (MisspeltState, "Did you mean 'x'?", 'return {"xx": 0.0}'),
        (ResetsInPlace, "Return a dict", "def empty(self, x):"),
        (IndexesAScalar, "give it a first value of that shape", "return x[0] - 1"),
    ],
)
def test_a_mistake_with_states_is_shown_at_its_line(cls, words, line):
    message, last = refusal(cls())
    assert words in message
    assert last.line == line


@pytest.mark.parametrize("module", ["acme_blocks.counters", "wireloom_blocks.counters"])
def test_hidden_state_is_refused_whatever_package_a_block_is_from(module):
    calls = [0]

    def count(u):
        calls[0] += 1
        return u + calls[0]

    count.__module__ = module
    d = wl.Diagram("Counting")
    d.add("count", wl.block(count)(), inputs=["t"])
    with pytest.raises(wl.DiagramError, match="changes from call to call"):
        d.run(t_end=1)


@pytest.mark.parametrize("fed_back", ["[x]", "[x, x]"])
def test_feedback_that_adds_an_axis_is_named(fed_back):
    d = wl.Diagram()
    d.add("x", UnitDelay(period=1), [fed_back])
    with pytest.raises(wl.DiagramError, match=r"Block 'x'.*one more axis each time"):
        d.run(t_end=2)


def test_a_view_of_an_array_says_that_it_is_not_traced():
    class Doubler(wl.Block):
        u = wl.Input()

        @wl.output
        def y(self, u):
            return 2 * u.view()

    d = wl.Diagram()
    d.add("doubled", Doubler(), ["[t, 1]"])
    with pytest.warns(wl.FallbackWarning, match=r"\.view of an array is not traced"):
        assert d.run(t_end=2).final["doubled"].tolist() == [4, 2]
