"""Linear models and margins of loops that are cut, delayed or sampled."""

from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.signal import ss2tf, zpk2ss
from study_diagrams import TIGHT, diagram

import wireloom as wl
from wireloom.studies.linearize.pade import pade
from wireloom.studies.linearize.zeros import invariant_zeros
from wireloom_blocks import TransferFunction

OMEGA = np.array([0.3, 2.0, 11.0])
S = 1j * OMEGA
CASCADE = """
outer = { type = "Gain", gain = 2, inputs = ["r - x"] }
inner = { type = "Gain", gain = 5, inputs = ["outer - v"] }
late = { type = "Delay", delay = "T", inputs = ["inner"] }
v = { type = "Integrator", inputs = ["late - v"] }
x = { type = "Integrator", inputs = ["v"] }
aside = { type = "TelegraphNoise", period = 0.07 }
sum = { type = "Integrator", inputs = ["aside + x"] }
"""


def test_cuts_and_delays_are_exact_in_the_response():
    d = diagram(CASCADE, "r = 0\nT = 0.1").compile()
    inner = 5 * np.exp(-0.1 * S) / (S + 1)
    outer = 2 * inner / (1 + inner) / S
    model = wl.linearize(d, "r", ["x", "r - x"], pade=3)
    assert model.states == ["v.x", "x.x", *(f"late.x.pade[{i}]" for i in range(3))]
    assert_allclose(model.response(OMEGA)[..., 0].T, [outer / (1 + outer), 1 / (1 + outer)])
    assert_allclose(wl.linearize(d, "r", "x", open="x").response(OMEGA).ravel(), outer)
    assert_allclose(wl.linearize(d, "inner", "inner", open=["inner", "outer"]).response(OMEGA).ravel(), -inner)
    assert wl.linearize(d, "late", "v", open="late").states == ["v.x"]
    assert wl.linearize(d, "r", "x", parameters={"T": 0}).states == ["v.x", "x.x"]


def test_a_signal_in_an_algebraic_loop_and_an_element_can_be_cut():
    d = diagram('y = { type = "Expression", formula = "u - [3*y[0], y[0] + y[1]]" }', "u = [0, 0]")
    assert_allclose(wl.linearize(d, "y[0]", ["y[0]", "y[1]"], open="y[0]", guesses={"y": [0, 0]}).D, [[-3], [-0.5]])


@pytest.mark.parametrize(("strict", "num", "den"), [(False, [1, -6, 12], [1, 6, 12]), (True, [0, -2, 6], [1, 4, 6])])
def test_pade_s_table(strict, num, den):
    whole = pade(1.0, 2, strict)
    found = ss2tf(whole[:2, :2], whole[:2, 2:], whole[2:, :2], whole[2:, 2:])
    assert_allclose([found[0][0], found[1]], [num, den], atol=1e-12)


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.integers(0, 3), st.integers(0, 4), st.integers(-6, 6), st.integers(0, 999))
def test_zeros_are_found_at_any_relative_degree_and_scale(count, excess, scale, seed):
    rng = np.random.default_rng(seed)
    zeros = np.sort(rng.permutation(9)[:count] - 4.3)
    a, b, c, d = zpk2ss(zeros, -rng.uniform(0.5, 3, max(count + excess, 1)), 1.0)
    units = 10.0 ** rng.integers(-4, 5, len(a))
    a, b, c = a * units / units[:, None] * 10.0**scale, b / units[:, None] * 10.0**scale, c * units
    assert_allclose(np.sort(invariant_zeros(a, b, c, d).real), zeros * 10.0**scale, rtol=1e-6)
    twice = invariant_zeros(a, b, np.vstack([c, 3 * c]), np.vstack([d, 3 * d]))
    assert_allclose(np.sort(twice.real), zeros * 10.0**scale, rtol=1e-6)


def test_several_clocks_with_offsets_give_the_samples_of_a_run():
    d = diagram(
        """
        slow = { type = "PID", kp = 1, ki = 0.5, period = 0.3, inputs = ["r - x"] }
        fast = { type = "PID", kp = 3, kd = 0.05, filter = 5, period = 0.2, offset = 0.05, inputs = ["slow - v"] }
        v = { type = "Integrator", inputs = ["fast - v"] }
        x = { type = "Integrator", inputs = ["v"] }
        """,
        "r = 0",
    )
    model = wl.linearize(d, "r", ["x", "fast", "slow"])
    assert model.dt == 0.6
    sim = d.start(**TIGHT)
    sim.advance(0.59)
    sim.set("r", 1)
    state = np.zeros(len(model.A))
    for number in range(1, 8):
        sim.advance(0.6 * number)
        assert_allclose(model.C @ state + model.D[:, 0], [sim[name] for name in model.outputs], atol=1e-7)
        state = model.A @ state + model.B[:, 0]


SAMPLED = """
drive = { type = "SampleHold", period = 0.1, inputs = ["-k*seen"] }
late = { type = "Delay", delay = "T", inputs = ["drive"] }
x = { type = "Integrator", inputs = ["late"] }
seen = { type = "Gain", inputs = ["x"] }
"""


@pytest.mark.parametrize(("whole", "part"), [(0, 0), (30, 0), (0, 0.3), (2, 0.7), (1, 0.97)])
def test_a_delay_in_a_sampled_loop_gives_the_modified_z_transform(whole, part):
    d = diagram(SAMPLED, f"k = 1\nT = {0.1 * (whole + part)}")
    z = np.exp(0.1 * S)
    expected = 0.1 * (1 - part + part / z) / (z - 1) / z**whole
    for signal in "drive", "seen":
        model = wl.linearize(d, signal, signal, open=signal)
        assert_allclose(-model.response(OMEGA).ravel(), expected, rtol=1e-9)


@pytest.mark.parametrize("delay", [0.03, 0.297])
def test_a_delay_acts_alike_before_inside_and_after_a_sampled_plant(delay):
    def response(order):
        kinds = {"late": f'"Delay", delay = {delay}', "x": '"Integrator"', "lag": '"LowPass", tau = 0.5'}
        chain = [f'{b} = {{ type = {kinds[b]}, inputs = ["{a}"] }}' for a, b in pairwise(["u", *order])]
        d = diagram("\n".join([*chain, f'u = {{ type = "SampleHold", period = 0.1, inputs = ["{order[-1]}"] }}']))
        return wl.linearize(d, "u", "u", open="u").response(OMEGA)

    before = response(["late", "x", "lag"])
    assert_allclose(response(["x", "lag", "late"]), before, rtol=1e-9)
    assert_allclose(response(["x", "late", "lag"]), before, rtol=1e-4)  # Only here is it approximated.


def test_a_sampled_loop_has_its_margins_at_a_sample_and_none_between():
    d = diagram(SAMPLED, "k = 5\nT = 0")
    for signal in "drive", "x":
        found = wl.margins(d, signal)
        crossover = 20 * np.arcsin(0.25)
        assert_allclose([found.gain, found.phase_crossover, found.gain_crossover], [4, 10 * np.pi, crossover])
        assert found.phase == pytest.approx(90 - np.degrees(crossover * 0.05))
    with pytest.raises(wl.DiagramError, match=r"changes in between.*'drive\.y'"):
        wl.margins(d, "late", parameters={"T": 0.03})


def loop(num, den):
    return diagram(f'g = {{ type = "TransferFunction", num = {num}, den = {den}, inputs = ["-g"] }}')


@pytest.mark.parametrize(
    ("num", "den"),
    [
        ([4], [1, 3, 3, 1]),
        ([20], [1, 3, 3, 1]),
        ([3], [1, -1]),
        ([1e6], [1, 0]),
        ([0.5], [1, 1]),
        ([5, 10, 5], [1, 0, 0, 0]),
        ([2, 1], [1, 0, 0]),
        ([1.0], [1, 0.002, 100, 0]),
    ],
)
def test_margins_are_those_of_python_control(num, den):
    control = pytest.importorskip("control")
    found = wl.margins(loop(num, den), "g")
    system = control.tf(num, den)
    expected = control.margin(system)
    assert_allclose([found.gain, found.phase, found.phase_crossover, found.gain_crossover], expected, 1e-6, 1e-9)
    assert found.stable == (control.feedback(system).poles().real < 0).all()
    assert ("NOT STABLE" in found.summary()) != found.stable


def test_a_loop_without_roll_off_may_have_its_gain_margin_at_infinity():
    # With the gain k, the closed loop has its pole at -(2 + k)/(1 - k/2).
    d = wl.Diagram()
    d.add("y", TransferFunction(num=[-0.5, 1], den=[1, 2]), inputs=["-y"])
    found = wl.margins(d, "y")
    assert (found.gain, found.phase_crossover) == (pytest.approx(2), np.inf)
    assert found.plot().axes


def test_the_delay_margin_puts_the_loop_on_the_edge():
    d = diagram(CASCADE, "r = 0\nT = 0.1").compile()
    found = wl.margins(d, "inner")
    edge = wl.linearize(d, "r", "x", pade=8, parameters={"T": 0.1 + found.delay})
    assert edge.poles.real.max() == pytest.approx(0, abs=1e-7)
    assert len(found.plot().axes) == 3
    with pytest.raises(wl.DiagramError, match="no loop through 'sum'"):
        wl.margins(diagram('sum = { type = "Integrator", inputs = [1] }'), "sum")


def test_a_kink_keeps_its_slope_across_samples():
    d = diagram("""
    size = { type = "SampleHold", period = 1, inputs = ["abs(x)"] }
    back = { type = "SampleHold", period = 1, inputs = ["-x"] }
    x = { type = "UnitDelay", period = 1, inputs = ["size*sign(back)"] }
    """)
    assert_allclose(wl.linearize(d, [], "x").A, [[-1]])
