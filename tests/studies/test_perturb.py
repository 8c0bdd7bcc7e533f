from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from study_diagrams import diagram

import wireloom as wl
from wireloom_blocks import Integrator

LINEAR = """
w = { type = "WhiteNoise" }
c = { type = "ColoredNoise", period = 0.2 }
u = { type = "UniformNoise", low = 1, high = 2, period = 0.3 }
sum = { type = "Accumulator", inputs = ["u + late"] }
late = { type = "Delay", delay = 0.25, inputs = ["x"] }
x = { type = "Integrator", initial = "a", inputs = ["w + c + 0.1 * sum - x"] }
spread = { type = "EnsembleStatistics", inputs = ["x"] }
"""
RUN = {"t_end": 1, "dt": 0.05, "seed": 3, "record": ["x"]}


@pytest.mark.parametrize("linear", [False, True])
def test_the_departures_of_a_linear_diagram_add_up_to_its_replicas(linear):
    d = diagram(LINEAR, "a = { uniform = [1, 3] }")
    whole, split = d.run(replicas=30, **RUN), wl.perturb(d, linear, replicas=30, **RUN)
    assert split.nominal["x"][0] == 2
    assert_allclose(split.nominal.final["u"], 1.5)
    assert_allclose(split.nominal["x"] + split.delta["x"], whole["x"], atol=1e-12)
    assert_allclose(split.nominal.final["sum"] + split.delta.final["sum"], whole.final["sum"], atol=1e-12)
    assert_allclose(split.delta["spread.mean"], whole["spread.mean"] - split.nominal["x"], atol=1e-12)
    assert_array_equal(split.delta.parameters["a"], whole.parameters["a"])
    assert len(split.plot().axes) == 2


@pytest.mark.parametrize("linear", [False, True])
def test_one_replica_can_be_replayed_and_executors_give_the_same_bits(linear):
    d = diagram('n = { type = "GaussianNoise" }\nx = { type = "Accumulator", inputs = ["n"] }')
    run = {"t_end": 5, "seed": 1, "record": ["x"], "replicas": 9}
    whole = wl.perturb(d, linear, **run).delta["x"]
    assert_array_equal(wl.perturb(d, linear, replica=4, **run).delta["x"], whole[4])
    with ThreadPoolExecutor(2) as pool:
        assert_array_equal(wl.perturb(d, linear, executor=pool, **run).delta["x"], whole)


def test_the_linearised_departure_is_the_first_term_of_the_series():
    d = diagram('x = { type = "Integrator", initial = 1, inputs = ["-k * x"] }', "k = { normal = [2, 0.3] }")
    delta = wl.perturb(d, linear=True, t_end=1, dt=0.01, replicas=5).delta
    assert_allclose(delta.final["x"], -(delta.parameters["k"] - 2) * np.exp(-2), rtol=1e-6)


@pytest.mark.parametrize("linear", [False, True])
def test_after_a_stop_the_departures_are_those_at_each_event(linear):
    d = diagram(
        'x = { type = "Integrator", inputs = ["2"] }\nend = { type = "Stop", inputs = ["t - when"] }',
        "when = { uniform = [0.4, 0.7] }",
    )
    split = wl.perturb(d, linear, t_end=1, dt=0.1, replicas=6, record=["x"])
    expected = 2 * (split.delta.parameters["when"] - 0.55)
    assert_allclose(split.delta["x"][:, -1], expected, atol=1e-12)
    assert_allclose(split.delta.final["x"], expected, atol=1e-12)
    assert_allclose(split.nominal["x"], 2 * np.minimum(split.delta.t, 0.55))


def test_a_draw_in_a_reset_counts_in_both_linear_studies():
    class Kicked(wl.Block):
        x = wl.State(0.0)

        @wl.output
        def y(self, x):
            return x

        @wl.crossing("both")
        def beat(self, t):
            return np.sin(3 * t + 0.1)

        @beat.reset
        def kick(self, x, rng):
            return {"x": x + rng.uniform(0, 6)}

    d = wl.Diagram()
    d.add("k", Kicked())
    run = {"t_end": 2.5, "replicas": 4, "seed": 2}
    assert_allclose(6 + wl.perturb(d, True, **run).delta.final["k"], d.run(**run).final["k"])
    assert wl.propagate(d, t_end=2.5).var["k"][-1] == pytest.approx(2 * 3)


@pytest.mark.parametrize("record", [None, ["x"]])
def test_the_replicas_run_their_setup_and_the_nominal_run_does_not(record):
    def double_the_gain_halfway(sim):
        def process():
            yield sim.env.timeout(0.5)
            sim.set("gain", 2.0)

        sim.env.process(process())

    d = wl.Diagram(parameters={"k": {"uniform": [1, 2]}, "gain": 1.0}, settings={"t_end": 1, "dt": 0.01, "seed": 1})
    d.add("x", Integrator(initial=1), inputs=["-k*gain*x"])
    delta = wl.perturb(d, replicas=3, threads=1, setup=double_the_gain_halfway, record=record).delta
    exact = np.exp(-1.5 * delta.parameters["k"]) - np.exp(-1.5)
    assert_allclose(delta.final["x"], exact, atol=1e-7)
    assert list(delta) == (record or [])
    if record:
        assert_allclose(delta["x"][:, -1], exact, atol=1e-7)
