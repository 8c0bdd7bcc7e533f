"""The choice of steps, and what happens when none will do."""

import numpy as np
import pytest
from equations import scalars
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import wireloom as wl
from wireloom.dynamics.solvers.vector_math import RECIPROCAL_SCALE, rough_power, rough_reciprocal
from wireloom.ir.node import constant
from wireloom_blocks import Integrator, Stop

each_method = pytest.mark.parametrize("solver", ["rk45", "stiff"])


@settings(derandomize=True, deadline=None)
@given(st.floats(1e-300, 1e300), st.floats(-0.25, 0.25), st.floats(0.5, 4))
def test_the_rough_power_is_within_seven_percent(x, exponent, factor):
    assert rough_power(constant(x), exponent, factor).attr == pytest.approx(factor * x**exponent, rel=0.07, abs=0)


@given(st.floats(1e-20, 1e20), st.floats(-0.125, -0.1), st.floats(0.99, 1.01))
def test_the_rough_power_is_close_where_steps_settle(x, exponent, result):
    assert rough_power(constant(x), exponent, result / x**exponent).attr == pytest.approx(result, rel=0.013)


@given(st.floats(1e-300, 1e300))
def test_the_rough_reciprocal_never_loosens_a_tolerance(x):
    assert 1 - 1e-15 <= x * rough_reciprocal(constant(x)).attr / RECIPROCAL_SCALE <= 1.042


@pytest.mark.parametrize("x", [np.inf, np.nan])
def test_the_rough_reciprocal_keeps_a_broken_state_from_passing(x):
    assert not np.isfinite(rough_reciprocal(constant(x)).attr)


@each_method
def test_a_state_that_overflows_with_no_error_estimate_fails(solver):
    with pytest.raises(wl.SimulationError, match="'x'") as error:
        scalars(x=(0, "1e308")).run(t_end=10, solver=solver)
    assert np.isfinite(error.value.result["x"]).all()


def test_a_rerun_may_drop_the_absolute_tolerance():
    model = scalars(x=(0, "t > 0.5"), y=(0, "x**2")).compile(t_end=1)
    for atol in 1e-9, 0, 1e-9:
        assert model.run(atol=atol).final["y"] == pytest.approx(1 / 24, rel=1e-5)


@each_method
def test_the_unit_of_time_changes_no_step(solver):
    model = scalars({"rate": 1.0}, x=(1, "rate*v"), v=(0, "-rate*x")).compile(solver=solver, t_end=1)
    runs = [model.run(t_end=20 / rate, parameters={"rate": rate}) for rate in (1.0, 2.0**30, 2.0**-30)]
    for result in runs:
        assert_array_equal(result.final["x"], runs[0].final["x"])
    assert_allclose(runs[0]["x"], np.cos(runs[0].t), atol=1e-5)


def test_a_stiff_run_may_start_at_a_late_time():
    result = scalars(x=(0, "1e4*(1 - x)"), y=(0, "x - y")).run(t_start=1e9, t_end=1e9 + 1)
    assert result.final["y"] == pytest.approx(1 - np.exp(-1) / (1 - 1e-4), rel=1e-5)


@each_method
def test_states_may_leave_zero_with_no_absolute_tolerance(solver):
    d = scalars(x=(0, "1"), flat=(0, "x**6"), sudden=(0, "x > 0.5"), idle=(0, "0"))
    for start in 0, 1:
        final = d.run(t_start=start, t_end=start + 1, atol=0, solver=solver).final
        assert_allclose([final["flat"], final["sudden"], final["idle"]], [1 / 7, 0.5, 0], rtol=1e-5)


@each_method
def test_a_smooth_pulse_wakes_a_state_at_rest(solver):
    d = scalars({"at": {"linspace": [1, 9]}}, x=(0, "exp(-((t - at)/0.01)**2)"))
    assert_allclose(d.run(t_end=10, solver=solver, replicas=50).final["x"], 0.01 * np.sqrt(np.pi), rtol=1e-5)


@each_method
def test_a_switch_on_a_state_is_crossed_within_tolerance(solver):
    d = scalars({"level": {"linspace": [0.2, 0.8]}}, x=(0, "1 if x < level else 2"))
    assert_allclose(d.run(t_end=1, solver=solver, replicas=50).final["x"], 2 - np.linspace(0.2, 0.8, 50), atol=1e-5)


@each_method
def test_a_failed_check_in_a_trial_only_rejects_the_step(solver):
    class Positive(wl.Block):
        u = wl.Input()

        @wl.output
        def y(self, u):
            if u < 0.999:
                raise ValueError("too low")
            return u

    d = scalars(x=(5, "-tanh(200*(checked - 1))"))
    d.add("checked", Positive(), inputs=["x"])
    result = d.run(t_end=20, solver=solver)
    assert result.final["x"] == pytest.approx(1, abs=1e-5)
    assert result.stats["rejections"] > 0


def test_recording_changes_no_step():
    d = scalars(x=(2, "v"), v=(0, "100*(1 - x**2)*v - x"))
    finals = [d.run(t_end=200, **how).final["x"] for how in ({}, {"record_every": 70}, {"record": []})]
    assert finals[0] == finals[1] == finals[2]


@pytest.mark.parametrize("solver", ["rk45", "stiff", "auto"])
@pytest.mark.parametrize(("slope", "time"), [("culprit**2", 1), ("sqrt(0.5 - t)", 0.5)])
def test_a_solution_that_ends_is_blamed_on_its_block(solver, slope, time):
    with pytest.raises(wl.SimulationError, match="culprit") as error:
        scalars(reader=(1, "tanh(culprit)"), culprit=(1, slope)).run(t_end=2, solver=solver)
    assert error.value.result.t_final == pytest.approx(time, abs=1e-4)


@pytest.mark.parametrize("solver", ["rk45", "stiff", "auto"])
def test_chatter_in_a_method_that_runs_as_python_is_named(solver):
    class Dry(wl.Block):
        traced = False
        u = wl.Input()

        @wl.output
        def y(self, u):
            return np.sign(u)

    d = scalars(x=(1, "speed"), speed=(0, "-x - 0.15*dry"))
    d.add("dry", Dry(), inputs=["speed"])
    with pytest.raises(wl.SimulationError, match=r"'speed'.*chatters") as error:
        d.run(t_end=50, solver=solver)
    # Each half swing loses 0.3, so the third ends within the friction's hold.
    assert error.value.result.t_final == pytest.approx(3 * np.pi, abs=0.1)


def test_hopeless_stiffness_points_to_the_stiff_solver():
    with pytest.raises(wl.SimulationError, match=r"'fast'.*solver='stiff'"):
        scalars(slow=(1, "-slow"), fast=(0, "1e9*(slow - fast)")).run(t_end=10, solver="rk45")


@pytest.mark.parametrize("slope", ["-x", "-x - abs(x)/2", "-x + (1 - x**2)*v"])
def test_an_honest_run_goes_on_however_far_its_end(slope):
    d = scalars(x=(1, "v"), v=(0, slope))
    d.add("stop", Stop(), inputs=["t - 3e5"])
    result = d.run(t_end=1e12, solver="rk45", record=[])
    assert result.stopped_by == "stop"
    assert result.stats["steps"] > 1e6


def test_steps_that_keep_growing_are_not_tested_for_a_stall():
    model = scalars(x=(1, "-x*x")).compile(solver="rk45", rtol=1e-11, record=[])
    short, long = (model.run(t_end=t_end).stats["steps"] for t_end in (1e9, 1e27))
    # 1/(1 + t) looks the same in every decade. A window at the tighter tolerance would add a fifth.
    assert short < 1000 < long < 3.1 * short


def test_a_pace_that_events_set_is_not_taken_for_stiffness():
    d = scalars(decay=(1, "-decay"))
    d.add("saw", Integrator(), inputs={"u": "1 + saw**2", "reset": "saw - 0.2"})
    d.add("stop", Stop(), inputs=["t - 1e5"])
    assert d.run(t_end=1e12, solver="rk45", record=[]).stopped_by == "stop"
