"""Backprop through earlier samples."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from study_diagrams import diagram

import wireloom as wl
from wireloom.ir.node import walk
from wireloom.ir.primitives.scan import SCAN
from wireloom_blocks import Backprop, Layer, UnitDelay

NETWORK = """
x = { type = "Sine", period = 1, omega = 0.44, phase = 1 }
r = { type = "Recurrent", size = 2, weights = [[0.5], [-1]], feedback = [[0.3, -0.9], [0.8, 0.2]], inputs = ["x"] }
late = { type = "UnitDelay", inputs = ["r*k + 0.5*late"] }
loss = { type = "Expression", formula = "sum((late - x)**2)" }
"""
TRAINED = ["r.weights", "r.feedback", "r.bias"]


def trained(horizon, at):
    """Return the steps that one update at the sample `at` makes, with a rate of 1."""
    trainer = f'{{ type = "Backprop", trains = "r", rate = 1, horizon = {horizon}, inputs = ["loss", "t == {at}"] }}'
    model = diagram(f"{NETWORK}train = {trainer}", "k = 0.7").compile()
    first, last = (model.run(t_end=t_end).final for t_end in (0, at + 1))
    return np.concatenate([np.ravel(first[name] - last[name]) for name in TRAINED])


def loss_in_numpy(numbers, at, changed_from, change):
    """Return the loss at a sample, if the weights are changed from an earlier one on."""
    context, late = np.zeros((2, 2))
    for sample in range(at):
        weights, feedback, bias = np.split(numbers + change * (sample >= changed_from), [2, 6])
        context = np.tanh(weights * np.sin(0.44 * sample + 1) + feedback.reshape(2, 2) @ context + bias)
        late = 0.7 * context + 0.5 * late
    return np.sum((late - np.sin(0.44 * at + 1)) ** 2)


@pytest.mark.parametrize("horizon", [1, 3, 40])
def test_the_gradient_goes_back_exactly_so_many_samples(horizon):
    numbers = np.array([0.5, -1, 0.3, -0.9, 0.8, 0.2, 0, 0])
    above, below = (
        [loss_in_numpy(numbers, 7, 7 - horizon, move) for move in side * np.eye(8)] for side in (1e-6, -1e-6)
    )
    assert_allclose(trained(horizon, 7), np.subtract(above, below) / 2e-6, rtol=1e-6, atol=1e-9)


def fading_sums(trainers, lengths):
    """Let trainer i descend sum(late), a fading sum of squares with `lengths[i]` elements, at the sample 5."""
    d = wl.Diagram()
    for i, (trainer, length) in enumerate(zip(trainers, lengths, strict=True)):
        d.add(f"layer{i}", Layer(size=length, use_bias=False, weights=1), inputs=["cos(t)"])
        d.add(f"late{i}", UnitDelay(), inputs=[f"{(i + 1) / 32}*late{i} + layer{i}**2"])
        d.add(f"train{i}", trainer.replace(trains=f"layer{i}"), inputs=[f"sum(late{i})", "t == 5"])
    return d.compile(period=1, t_end=6)


def slope_of_fading_sum(i, horizon):
    return sum(((i + 1) / 32) ** age * 2 * np.cos(4 - age) ** 2 for age in range(horizon))


def test_many_trainers_go_back_together_each_by_its_own_numbers():
    lengths = [2] * 18 + [3, 2]
    horizons = [3] * 19 + [2]
    model = fading_sums([Backprop(trains="any", rate=i, horizon=n) for i, n in enumerate(horizons)], lengths)
    final = model.run().final
    for i, (length, horizon) in enumerate(zip(lengths, horizons, strict=True)):
        assert_allclose(final[f"layer{i}.weights"], np.full((length, 1), 1 - i * slope_of_fading_sum(i, horizon)))
    (clock,) = model.job({}).build.assembly.system.clocks
    assert sum(node.op is SCAN for node in walk(clock.increments.values)) == 3


def test_trainers_that_remember_share_a_trace_for_each_size_of_their_past():
    calls = []

    class Remembering(wl.Block):
        ignores_names = True
        trains: wl.Trains
        loss = wl.Input()
        enable = wl.Input()
        past = wl.State()

        @past.update
        def remember(self, loss, past, gradient):
            calls.append(None)
            return gradient.remember(loss, past, 2)

        @wl.adjust
        def descend(self, loss, enable, past, gradient):
            return {name: -enable * slope for name, slope in gradient(loss, past).items()}

    final = fading_sums([Remembering(trains="any")] * 24, [2, 3] * 12).run().final
    for i in range(24):
        assert_allclose(final[f"layer{i}.weights"], np.full((2 + i % 2, 1), 1 - slope_of_fading_sum(i, 2)))
    assert len(calls) < 24


def test_a_recurrent_layer_learns_to_remember():
    d = diagram("""
    x = { type = "UniformNoise", low = -1, high = 1 }
    past = { type = "DelayLine", taps = 6, inputs = ["x"] }
    r = { type = "Recurrent", size = 10, inputs = ["x"] }
    y = { type = "Layer", size = 1, inputs = ["r"] }
    loss = { type = "SquaredError", inputs = ["y", "past[5]"] }
    train = { type = "Backprop", trains = ["r", "y"], optimizer = "adam", rate = 0.01, batch = 8, horizon = 8, inputs = ["loss"] }
    """)  # noqa: E501
    assert d.run(t_end=40_000, seed=1, record=["loss"])["loss"][-2000:].mean() < 0.02  # A guess gives 1/3.


@pytest.mark.parametrize(
    ("state", "match"),
    [
        ('{ type = "Gain", inputs = ["u"] }', "no sampled state lies between"),
        ('{ type = "UnitDelay", period = 2, inputs = ["u"] }', r"cannot go back through 's\."),
    ],
)
def test_a_horizon_that_cannot_work_is_refused(state, match):
    blocks = f"""
    u = {{ type = "Layer", size = 1, inputs = [1] }}
    s = {state}
    train = {{ type = "Backprop", trains = "u", rate = 0.1, period = 1, horizon = 3, inputs = ["sum(s + u)"] }}
    """
    with pytest.raises(wl.DiagramError, match=match):
        diagram(blocks).run(t_end=1)
