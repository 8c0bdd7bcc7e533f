"""Adaptive steps see waves, pulses and small changes that the states' sizes give no hint of."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import wireloom as wl
from wireloom_blocks import Delay, Derivative, Expression, Integrator, Stop


def integral(slope, first=0.0, **parameters):
    d = wl.Diagram(parameters=parameters)
    d.add("position", Integrator(), inputs=[1])
    d.add("x", Integrator(initial=first), inputs=[slope])
    return d


@pytest.mark.parametrize("phase", ["t", "position"])
def test_ten_minutes_of_mains_power_adds_up(phase):
    meter = integral(f"2*sin(100*pi*{phase})*sin(100*pi*{phase} - 0.5)")
    assert_allclose(meter.run(t_end=600).final["x"], 600 * np.cos(0.5), rtol=1e-4)


@pytest.mark.parametrize(
    ("wave", "n"), [("sin(t)**400", 400), ("sin(t)**n", 4000), ("(0.5 - cos(2*t)/2)**(n/2)", 4000)]
)
def test_a_high_power_of_a_sine_is_a_train_of_pulses(wave, n):
    area = integral(wave, n=float(n)).run(t_end=200 * np.pi).final["x"]
    # Wallis's integral. To miss one of the 200 pulses would cost 5e-3.
    assert_allclose(area, 200 * np.pi * (math.comb(n, n // 2) / 2**n), rtol=5e-4)


def test_a_rectified_current_adds_up():
    charge = integral("max(sin(100*pi*t) - 0.5, 0)").run(t_end=100).final["x"]
    assert_allclose(charge, 100 * (np.sqrt(3) - np.pi / 3) / (2 * np.pi), rtol=1e-3)


def test_a_delayed_wave_adds_up():
    d = integral("late**2")
    d.add("late", Delay(delay=0.503), inputs=["sin(100*pi*t)"])
    assert_allclose(d.run(t_end=300.503).final["x"], 150, rtol=1e-4)


def test_an_exponential_diode_conducts_in_every_cycle():
    result = integral("1e-9*exp((10*sin(100*pi*t) - x)/0.025) - x/10").run(t_end=5)
    # Over a cycle the charges balance: 1e-9*exp(-x/0.025)*I0(400) = x/10, and the ripple is 0.02.
    mean = 0.025 * np.log(1e-9 * np.i0(400) / 0.939)
    assert_allclose(result["x"][200:], mean, atol=0.02)


@pytest.fixture(scope="module")
def pulses():
    shapes = [
        "exp(-((position - at)/width)**2)",
        "tanh((t - at/2)/width) - tanh((t - at/2)/width - 1)",
        "10**(-((position - at/3)/width)**2)",
    ]
    return integral(f"[{', '.join(shapes)}]", at=1.0, width=1.0).compile(t_end=1000)


@settings(max_examples=25, derandomize=True, deadline=None)
@given(at=st.floats(100, 900), width=st.floats(1e-4, 1))
def test_a_narrow_smooth_pulse_is_met_wherever_it_lies(pulses, at, width):
    areas = pulses.run(parameters={"at": at, "width": width}).final["x"]
    assert_allclose(areas, [width * np.sqrt(np.pi), 2 * width, width * np.sqrt(np.pi / np.log(10))], rtol=1e-4)


@pytest.fixture(scope="module")
def bumps():
    shapes = [
        "1/(1 + ((position - at)/width)**8)",
        "width**4/(width**4 + (t - at/2)**4)",
        "(1 + ((position - at/3)/width)**2)**-3.5",
        "1/(1 + abs((position - at/4)/width)**5)",
    ]
    return integral(f"[{', '.join(shapes)}]", np.ones(4), at=1.0, width=1.0).compile(t_end=1000)


@settings(max_examples=25, derandomize=True, deadline=None)
@given(at=st.floats(400, 900), width=st.floats(1e-3, 1))
def test_a_narrow_rational_bump_is_met_wherever_it_lies(bumps, at, width):
    areas = bumps.run(parameters={"at": at, "width": width}).final["x"]
    eighth, fourth, fifth = (2 * np.pi / n / np.sin(np.pi / n) for n in (8, 4, 5))
    # Missing the narrowest bump would be ten times this error.
    assert_allclose(areas, 1 + width * np.array([eighth, fourth, 16 / 15, fifth]), rtol=1e-4)


@pytest.fixture(scope="module")
def multiplied_out_bumps():
    shapes = [
        "(width**2/(position*position - 2*at*position + at**2 + width**2))**4",
        "width**6*(width**2 + at**2/4 + t*(t - at))**-3",
        "width**8/(2*at/3*position - at**2/9 - position**2 - width**2)**4",
    ]
    return integral(f"[{', '.join(shapes)}]", np.ones(3), at=1.0, width=1.0).compile(t_end=1000)


@settings(max_examples=25, derandomize=True, deadline=None)
@given(at=st.floats(400, 900), width=st.floats(0.03, 1))
def test_a_bump_is_met_though_its_divisor_is_multiplied_out(multiplied_out_bumps, at, width):
    areas = multiplied_out_bumps.run(parameters={"at": at, "width": width}).final["x"]
    assert_allclose(areas, 1 + width * np.pi * np.array([5 / 16, 3 / 8, 5 / 16]), rtol=1e-4)


@pytest.mark.parametrize(
    ("pulse", "area"),
    [
        ("exp(-((near - 50)/0.1)**2)", 0.1 * np.sqrt(np.pi)),
        ("1/(1 + ((near - 50)/0.1)**8)", 0.1 * np.pi / 4 / np.sin(np.pi / 8)),
        ("50 < near < 50.1", 0.1),
        ("floor((near + 1)/10) - floor((near + 0.9)/10)", 2),
    ],
)
def test_a_pulse_inside_an_algebraic_loop_is_met(pulse, area):
    d = integral("y")
    d.add("near", Expression(formula="position + 0*y"))
    d.add("y", Expression(formula=pulse))
    assert_allclose(d.run(t_end=200).final["x"], area, rtol=1e-3)


@pytest.mark.parametrize("hill", ["exp(-log(2)*((position - 500.37)/0.5)**2)", "1/(1 + ((position - 500.37)/0.5)**8)"])
def test_a_guard_meets_a_narrow_hill(hill):
    d = integral(0)
    d.add("crash", Stop(), inputs=[f"{hill} - 0.5"])
    assert d.run(t_end=1000).t_final == pytest.approx(499.87)


def test_a_bump_in_a_method_that_runs_as_python_is_met():
    class Road(wl.Block):
        traced = False
        u = wl.Input()

        @wl.output
        def y(self, u):
            return max(1 - abs(u - 30.2) / 0.1, 0.0)

    d = integral("road")
    d.add("road", Road(), inputs=["position"])
    assert_allclose(d.run(t_end=60).final["x"], 0.1, rtol=1e-3)


def test_a_carrier_that_is_switched_off_costs_no_steps():
    result = integral("(t < 1e-3)*sin(1e5*t) + cos(t)").run(t_end=100)
    assert_allclose(result.final["x"], (1 - np.cos(100)) / 1e5 + np.sin(100), rtol=1e-5)
    assert result.stats["steps"] < 2000


def test_an_argument_that_jumps_does_not_stall_the_solver():
    result = integral("cos(20*argmax([position, 1]))").run(t_end=2)
    assert_allclose(result.final["x"], 1 + np.cos(20), rtol=1e-4)


def test_a_small_motion_on_a_large_offset_is_differentiated():
    d = wl.Diagram()
    d.add("rate", Derivative(initial=1e5), inputs=["1e5 + sin(t)"])
    result = d.run(t_end=20)
    exact = (100j / (100 + 1j) * np.exp(1j * result.t)).imag
    assert_allclose(result["rate"][20:], exact[20:], atol=0.01)


def test_a_squared_departure_from_rest_does_not_hold_the_states_still():
    d = wl.Diagram(parameters={"omega": {"linspace": [0.9, 1.1]}})
    d.add("v", Integrator(), inputs=["-omega**2*x"])
    d.add("x", Integrator(initial=1), inputs=["v"])
    d.add("cost", Integrator(), inputs=["(x - 1)**2"])
    result = d.run(t_end=2, replicas=200)
    w = result.parameters["omega"]
    assert_allclose(result.final["cost"], 3 + np.sin(4 * w) / (4 * w) - 2 * np.sin(2 * w) / w, rtol=1e-5)


def test_waves_give_the_same_bits_in_lanes():
    model = integral("sin(omega*t)**2", 1e4, omega={"linspace": [1, 300]}).compile(t_end=20, replicas=9)
    assert model.run(replica=7).final["x"] == model.run().final["x"][7]


def test_a_narrow_cell_of_a_cyclic_table_is_met_in_every_turn():
    cam = integral("lookup([0, 3, 3.01, 3.02, 6.3], [0, 0, 1, 0, 0], (100*position) % (2*pi))")
    assert_allclose(cam.run(t_end=20 * np.pi).final["x"], 1000 * 0.01 / 100, rtol=1e-4)
