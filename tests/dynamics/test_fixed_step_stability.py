"""A fixed step that makes a well-damped mode grow is an error, and nothing else is."""

import re

import numpy as np
import pytest
from equations import scalars, vector
from hypothesis import given, settings
from hypothesis import strategies as st

import wireloom as wl


def named_step(error):
    return float(re.search(r"dt=(\S+)", str(error.value))[1])


@pytest.fixture(scope="module")
def spring():
    return scalars({"w": 1.0, "zeta": 1.0}, x=(1, "v"), v=(0, "-2*zeta*w*v - w*w*x")).compile(t_end=20, dt=0.1)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.floats(1, 200), st.floats(0.1, 3))
def test_a_run_fails_just_where_the_amplification_is_above_one(spring, w, zeta):
    z = 0.1 * np.roots([1, 2 * zeta * w, w * w])
    growth = abs(1 + z + z**2 / 2 + z**3 / 6 + z**4 / 24).max()
    parameters = {"w": w, "zeta": zeta}
    if growth < 1:
        spring.run(parameters=parameters)
    elif growth > 1.05:
        with pytest.raises(wl.SimulationError, match="fixed step is too long") as error:
            spring.run(parameters=parameters)
        z *= named_step(error) / 0.1
        assert abs(1 + z + z**2 / 2 + z**3 / 6 + z**4 / 24).max() <= 1


@pytest.mark.parametrize("solver", ["euler", "rk4"])
def test_a_limit_does_not_hide_the_instability(solver):
    d = scalars(slow=(0, "fast - slow"), fast=(0, "clip(100*(0.93 - fast), -5, 5)"))
    with pytest.raises(wl.SimulationError, match=r"'fast'.*too long") as error:
        d.run(t_end=20, dt=0.05, solver=solver)
    assert 0.005 <= named_step(error) <= 0.02


def test_only_the_unstable_replica_is_named():
    d = scalars({"k": {"values": [1, 2, 50, 3]}}, x=(1, "-k*x"))
    with pytest.raises(wl.SimulationError, match=r"(?i)replica 2"):
        d.run(t_end=10, dt=0.1, replicas=4)


def test_growth_undamped_modes_and_jumps_are_no_error():
    d = scalars(grows=(1, "grows"), x=(1, "v"), v=(0, "-x"), slides=(1, "-sign(slides)"))
    assert d.run(t_end=10, dt=0.1, solver="euler").final["grows"] == pytest.approx(1.1**100)


@pytest.mark.parametrize("slope", ["k*(exp(-t) - x**3)", "k*((t > 1.234) + exp(1) - exp(x))"])
def test_a_step_that_throws_a_state_far_off_at_once_is_named(slope):
    model = scalars({"k": 1.0}, x=(1, slope)).compile(t_end=3, dt=0.01)
    for k in 1e3, 1e5, 1e12:
        with pytest.raises(wl.SimulationError, match=r"'x'.*too long") as error:
            model.run(parameters={"k": k})
        assert named_step(error) * k < 1


def test_a_table_whose_last_stage_is_its_result_is_checked_too():
    class Plugin:
        @wl.hookimpl
        def wireloom_solvers(self):
            return {"acme.heun": wl.Tableau(a=["", "1", "1/2 1/2"], b="1/2 1/2 0", order=2)}

    wl.plugins.register(plugin := Plugin())
    try:
        with pytest.raises(wl.SimulationError, match=r"'x'.*too long"):
            scalars(x=(1, "-21*x")).run(t_end=2, dt=0.1, solver="acme.heun")
    finally:
        wl.plugins.unregister(plugin)


@pytest.mark.parametrize(("solver", "stages", "share"), [("rk4", 4, 1.05), ("heun", 2, 1.25), ("euler", 1, 1.3)])
def test_states_that_merely_turn_round_cost_few_slopes(solver, stages, share):
    rng, calls = np.random.default_rng(0), []
    rates = rng.uniform(0.5, 2, 200)

    def slope(x):
        calls.append(1)
        return np.concatenate([rates * x[200:], -rates * x[:200]])

    vector(slope, rng.normal(size=400), compiled=False).run(t_end=3, dt=0.01, solver=solver, record=[])
    assert len(calls) <= share * stages * 300
