"""Among many guards, only the candidates are searched and looked at. Nothing of that may show."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import wireloom as wl

COUNT = 200


class Balls(wl.Block):
    """Each falls under a gravity of 2, and leaves the floor at half its speed."""

    heights: wl.Param = 1.0
    x = wl.State()
    v = wl.State(np.zeros(COUNT))

    @x.initial
    def dropped(self):
        return self.heights * np.ones(COUNT)

    @x.derivative
    def rise(self, v):
        return v

    @v.derivative
    def fall(self):
        return np.full(COUNT, -2.0)

    @wl.crossing("down")
    def floor(self, x):
        return x

    @floor.reset
    def bounce(self, v):
        return {"v": -0.5 * v}

    @wl.crossing("up")
    def nears_top(self, v, x):
        return 0.1 - v

    @wl.output
    def y(self, x):
        return x


@pytest.fixture(scope="module")
def balls():
    d = wl.Diagram(parameters={"heights": np.ones(COUNT), "scale": 1.0})
    d.add("balls", Balls(heights="heights*scale"))
    return d.compile(t_end=2.6, dt=0.2, record_every=0.07)


@settings(derandomize=True, deadline=None, max_examples=10)
@given(st.integers(0, 1000), st.sampled_from([1, 3, 50, COUNT]), st.sampled_from([1e-9, 0.1, 5]))
def test_every_bounce_is_located_however_many_fall_together(balls, seed, distinct, spread):
    rng = np.random.default_rng(seed)
    heights = 1 + spread * rng.choice(rng.random(distinct), COUNT)
    result = balls.run(parameters={"heights": heights})
    landings = np.outer(np.sqrt(heights), [1, 2, 2.5, 2.75])
    slowings = landings + np.outer(np.sqrt(heights), [0.5, 0.25, 0.125, 0.0625]) - 0.05
    for guard, expected in ("floor", landings), ("nears_top", slowings):
        times, elements = result.events[f"balls.{guard}"], result.events[f"balls.{guard}.element"]
        assert (np.diff(times) >= 0).all()
        assert_array_equal(np.bincount(elements, minlength=COUNT), np.sum(expected < 2.6, axis=1))
        assert_allclose(times[np.argsort(elements, kind="stable")], expected[expected < 2.6], rtol=1e-11)


def test_rows_inside_steps_lie_on_the_arcs(balls):
    heights = np.linspace(1, 2, COUNT)
    result = balls.run(parameters={"heights": heights}, t_end=2)
    t, landing = result.t[:, None], np.sqrt(heights)
    assert_allclose(
        result["balls"], np.where(t < landing, heights - t * t, (t - landing) * (2 * landing - t)), atol=1e-12
    )


def test_a_ball_comes_to_rest_while_others_go_on(balls):
    final = balls.run(parameters={"heights": np.append(np.full(COUNT - 1, 16.0), 1.0)}, t_end=3.5).final["balls"]
    assert_allclose(final, [*[16 - 3.5**2] * (COUNT - 1), 0], atol=1e-12)


def test_lanes_and_pauses_change_no_bit(balls):
    heights = np.random.default_rng(0).uniform(1, 2, COUNT)
    alone = balls.run(parameters={"heights": heights, "scale": 1.5}).final["balls"]
    together = balls.run(parameters={"heights": heights, "scale": {"values": [1, 1.5, 3]}}).final["balls"]
    assert_array_equal(together[1], alone)
    live = balls.start(parameters={"heights": heights, "scale": 1.5})
    for t in 1.4, 1.6, 2.6:
        live.advance(t)
    assert_array_equal(live["balls"], alone)
