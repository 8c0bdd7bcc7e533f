"""The order and the accuracy of each solver."""

from pathlib import Path

import numpy as np
import pytest
from equations import scalars, vector
from numpy.testing import assert_allclose, assert_array_equal
from scipy.integrate import solve_ivp

import wireloom as wl
from wireloom.dynamics.solvers.builtin import SOLVERS
from wireloom_blocks import Delay, Expression


def observed_orders(solver):
    """Return the order at the steps' ends, and between them, on an equation that is nonlinear and reads the time."""
    d = scalars(x=(1, "-x**2*cos(t)"))
    errors = []
    for count in 16, 32:
        # With so loose a tolerance, an adaptive solver takes the largest step every time.
        result = d.run(t_end=1, solver=solver, dt=1 / count, record_every=1 / (4 * count), rtol=1, atol=100)
        assert result.stats["steps"] == count
        error = abs(result["x"] - 1 / (1 + np.sin(result.t)))
        errors.append([error[::4].max(), error.max()])
    return np.log2(np.divide(*errors))


@pytest.mark.parametrize("solver", wl.plugins.solvers())
def test_each_solver_shows_its_order_at_and_between_steps(solver):
    # Higher terms of the error still count a little at these steps.
    assert (observed_orders(solver) > wl.plugins.solvers()[solver].order - 0.3).all()


def test_a_plugin_adds_an_adaptive_solver_as_a_table():
    class Plugin:
        @wl.hookimpl
        def wireloom_solvers(self):
            # Kutta's third-order method, with the midpoint rule inside it. Its last stage is not the step's end.
            return {"acme.rk32": wl.Tableau(a=["", "1/2", "-1 2"], b="1/6 2/3 1/6", order=3, error="1/6 -1/3 1/6")}

    wl.plugins.register(plugin := Plugin())
    try:
        assert_allclose(observed_orders("acme.rk32"), 3, atol=0.3)
        result = scalars(x=(1, "-x")).run(t_end=5, solver="acme.rk32")
    finally:
        wl.plugins.unregister(plugin)
    assert_allclose(result["x"], np.exp(-result.t), rtol=1e-5)


@pytest.mark.parametrize(
    "fault", [{"b": "1/2 1/3"}, {"a": ["", "1 1"]}, {"error": "1 0"}, {"error": "1 -1 0"}, {"dense": ["1"]}]
)
def test_a_table_that_does_not_add_up_is_refused(fault):
    with pytest.raises(ValueError, match="must"):
        wl.Tableau(**{"a": ["", "1"], "b": "1/2 1/2", "order": 2} | fault)


def test_the_stiff_method_damps_an_infinitely_fast_mode_in_one_step():
    method = SOLVERS["stiff"].one_step
    stages = len(method.dense[0])
    a, c, z = method.a[:stages, :stages], method.c[:stages, :stages], -1e9
    k = np.linalg.solve((1 / method.gamma - z) * np.eye(stages) - z * a - c, np.full(stages, z))
    assert abs(1 + method.a[-1, :stages] @ k) < 1e-7


def lotka_volterra(x):
    return np.array([x[0] * (1.5 - x[1]), x[1] * (x[0] - 3)])


def robertson(x):
    a, b, c = x
    return np.array([-0.04 * a + 1e4 * b * c, 0.04 * a - 1e4 * b * c - 3e7 * b**2, 3e7 * b**2])


def oregonator(x):
    a, b, c = x
    return np.array([77.27 * (b + a * (1 - 8.375e-6 * a - b)), (c - (1 + a) * b) / 77.27, 0.161 * (a - c)])


@pytest.mark.parametrize(
    ("slope", "first", "end", "solver"),
    [
        (lotka_volterra, [1, 1], 10, "rk45"),
        (lotka_volterra, [1, 1], 10, "stiff"),
        (robertson, [1, 0, 0], 1e4, "stiff"),
        (oregonator, [1, 2, 3], 360, "auto"),
    ],
)
def test_standard_problems_agree_with_scipy_at_every_row(slope, first, end, solver):
    result = vector(slope, first).run(t_end=end, solver=solver, rtol=1e-9, atol=1e-13)
    expected = solve_ivp(lambda t, x: slope(x), (0, end), first, "LSODA", result.t, rtol=1e-12, atol=1e-16).y.T
    # The Oregonator's spikes turn a small error of phase into a large one of value.
    assert_allclose(result["x"], expected, rtol=1e-5 if slope is oregonator else 2e-7)


def test_a_python_method_is_differentiated_by_differences():
    # Without a largest step, a run that calls Python takes a thousand steps at least.
    settings = {"t_end": 1e4, "solver": "stiff", "dt": 1e3}
    traced, called = (vector(robertson, [1, 0, 0], compiled=c).run(**settings) for c in (True, False))
    assert_allclose(called.final["x"], traced.final["x"], rtol=1e-5)
    assert called.stats["steps"] < 2 * traced.stats["steps"]


def test_a_term_that_is_nearly_singular_at_the_start_excuses_no_error():
    result = scalars(a=(0, "(2 + t) - 2"), x=(0, "2 + a/max(t, 1e-100)")).run(t_end=1, solver="stiff")
    assert result.final["x"] == pytest.approx(2.25, rel=1e-6)


def test_a_stiff_state_that_follows_an_input_is_right_between_steps():
    result = scalars(x=(0, "cos(t) - 1e8*(x - sin(t))")).run(t_end=300, solver="stiff")
    assert_allclose(result["x"], np.sin(result.t), atol=3e-6)


def test_the_stiff_solver_keeps_its_order_through_a_delay_and_an_algebraic_loop():
    d = scalars(x=(1, "-loop"))
    d.add("late", Delay(delay=1, initial=1), inputs=["x"])
    d.add("loop", Expression(formula="2*late - loop"))
    result = d.run(t_end=3, solver="stiff", rtol=1e-9, atol=1e-11)
    assert result.final["x"] == pytest.approx(-1 / 6, abs=1e-9)
    assert result.stats["steps"] < 200


def test_an_infinite_derivative_at_the_start_does_not_stop_the_stiff_solver():
    result = scalars(x=(0, "sqrt(t)"), y=(0, "1 + sqrt(y) - sqrt(t)")).run(t_end=1, solver="stiff")
    assert_allclose([result.final["x"], result.final["y"]], [2 / 3, 1], rtol=1e-5)


@pytest.mark.parametrize("solver", ["rk45", "stiff", "auto"])
def test_lanes_give_the_bits_of_single_runs(solver):
    d = scalars({"mu": {"values": [0.1, 300, 1, 1000, 30]}}, x=(2, "v"), v=(0, "mu*(1 - x**2)*v - x"))
    model = d.compile(t_end=100, solver=solver, record=["x"])
    together = model.run()
    for replica in range(5):
        assert_array_equal(model.run(replica=replica)["x"], together["x"][replica])


def test_auto_takes_the_steps_of_rk45_where_nothing_is_stiff():
    d = vector(lotka_volterra, [1, 1])
    assert_array_equal(d.run(t_end=100)["x"], d.run(t_end=100, solver="rk45")["x"])


def test_auto_goes_implicit_for_a_stiff_phase_and_explicit_after_it():
    d = scalars(x=(0, "cos(t) - (1e7 if t < 10 else 0)*(x - sin(t))"))
    steps = {}
    for solver in "auto", "rk45", "stiff":
        sim = (d if solver != "rk45" else scalars(x=(0, "cos(t)"))).start(solver=solver, dt=10)
        sim.advance(20)
        before = sim.result().stats["steps"]
        sim.advance(1000)
        steps[solver] = sim.result().stats["steps"] - before
        assert sim["x"] == pytest.approx(np.sin(1000), abs=1e-4)
    assert abs(steps["auto"] - steps["rk45"]) < abs(steps["stiff"] - steps["rk45"]) / 4


def test_the_gallery_reaction_keeps_its_total_in_few_steps():
    result = wl.load(Path(__file__).parents[2] / "diagrams/stiff_reaction.toml").run()
    expected = solve_ivp(lambda t, x: robertson(x), (0, 1e5), [1, 0, 0], "LSODA", rtol=1e-11, atol=1e-16).y[:, -1]
    assert_allclose([result.final[name] for name in "abc"], expected, rtol=1e-5)
    assert_allclose(result["total"], 1, atol=1e-12)
    assert result.stats["steps"] < 200


def test_auto_finds_a_stiff_spring_that_is_lightly_damped():
    result = scalars(x=(1, "v"), v=(0, "1e8*(cos(t) - x) - 100*v")).run(t_end=300, record=[])
    assert result.final["x"] == pytest.approx(np.cos(300 - 1e-6), abs=1e-6)
    # Explicit steps would number three million.
    assert result.stats["steps"] < 300_000
