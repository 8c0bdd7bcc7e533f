"""The stiff solver on systems that are large enough for backward differences."""

import numpy as np
import pytest
from equations import vector
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.integrate import solve_ivp
from scipy.linalg import expm
from wiring import integral, wire

import wireloom as wl
from wireloom.backends.cpu.function import compiled
from wireloom.dynamics.linalg.factoring import DenseFactoring
from wireloom.ir.node import constant
from wireloom_blocks import Delay

RATES = np.logspace(0, 6, 8)


def hires(x):
    """Schäfer's (1975) response of a plant to light."""
    binding = 280 * x[5] * x[7]
    return np.array(
        [
            -1.71 * x[0] + 0.43 * x[1] + 8.32 * x[2] + 0.0007,
            1.71 * x[0] - 8.75 * x[1],
            -10.03 * x[2] + 0.43 * x[3] + 0.035 * x[4],
            8.32 * x[1] + 1.71 * x[2] - 1.12 * x[3],
            -1.745 * x[4] + 0.43 * x[5] + 0.43 * x[6],
            -binding + 0.69 * x[3] + 1.71 * x[4] - 0.43 * x[5] + 0.69 * x[6],
            binding - 1.81 * x[6],
            -binding + 1.81 * x[6],
        ]
    )


HIRES_START = [1, 0, 0, 0, 0, 0, 0, 0.0057]


@pytest.fixture(scope="module")
def plant():
    return vector(hires, HIRES_START).compile(t_end=320, solver="stiff")


@pytest.mark.parametrize("rtol", [1e-4, None, 1e-10])
def test_a_standard_problem_agrees_with_scipy_at_every_row(plant, rtol):
    result = plant.run(rtol=rtol)
    expected = solve_ivp(lambda t, x: hires(x), (0, 320), HIRES_START, "LSODA", result.t, rtol=1e-13, atol=1e-18).y.T
    peaks = expected.max(axis=0)
    assert_allclose(result["x"] / peaks, expected / peaks, atol=20 * (rtol or 1e-6))


def test_jacobians_are_reused():
    calls = []

    def counted(x):
        calls.append(1)
        return hires(x)

    d, counts = vector(counted, HIRES_START, compiled=False), []
    for solver in "stiff", "rosenbrock":
        calls.clear()
        d.run(t_end=320, solver=solver, atol=1e-9, record=[])
        counts.append(len(calls))
    assert counts[0] < counts[1] / 1.5


def test_lanes_give_the_bits_of_single_runs():
    model = vector(hires, HIRES_START, scale={"values": [1, 300, 0.01, 7, 30]}).compile(t_end=10, record=["x"])
    together = model.run()
    for replica in range(5):
        assert_array_equal(model.run(replica=replica)["x"], together["x"][replica])


def test_a_checkpoint_goes_on_to_the_same_bits(tmp_path):
    sim = wire(x=integral("rates*(sin(t) - x**3)", np.ones(8)), parameters={"rates": RATES}).start(t_end=9)
    sim.advance(5)
    sim.save(tmp_path / "c.ckpt")
    resumed = wl.resume(tmp_path / "c.ckpt")
    for each in sim, resumed:
        each.advance(9)
    assert_array_equal(resumed["x"], sim["x"])
    assert resumed.result().stats["steps"] == sim.result().stats["steps"]


def test_events_and_delays_are_met():
    d = wire(
        {"rates": RATES},
        saw=integral("1 + saw", 0.0, "saw - 1"),
        lags=integral("rates*(saw - lags)", np.zeros(8)),
        late=(Delay(delay=1, initial=1), "x"),
        x=integral("-late", 1.0),
    )
    result = d.run(t_end=3, solver="stiff", rtol=1e-8)
    assert_allclose(result.events["saw"], np.log(2) * np.arange(1, 5), rtol=1e-7)
    assert result.final["x"] == pytest.approx(-1 / 6, abs=1e-7)
    assert_allclose(result.final["lags"][3:], (RATES / (RATES + 1) * np.exp(3) / 16 - 1)[3:], rtol=1e-6)


def test_slopes_by_a_parameter_are_right():
    d = wire({"rates": RATES, "k": {"normal": [2, 1e-3]}}, x=integral("rates*(exp(-k*t) - x)", np.ones(8)))
    std = wl.propagate(d, t_end=1, solver="stiff", record=["x"]).std["x"][-1]

    def exact(k):
        return (RATES * np.exp(-k) - k * np.exp(-RATES)) / (RATES - k)

    assert_allclose(std, 1e-3 * abs(exact(2 + 1e-20j).imag) * 1e20, rtol=1e-4)


@pytest.mark.parametrize("solver", ["stiff", "auto"])
def test_a_fast_mode_with_little_damping_does_not_keep_the_steps_short(solver):
    speeds = np.array([1e4, 2e4, 3e4, 5e4])
    d = wire({"w": speeds}, x=integral("v", np.full(4, 1.001)), v=integral("w*w*(cos(t) - x) - 0.02*w*v", np.zeros(4)))
    result = d.run(t_end=30, solver=solver, atol=1e-6, record=[])
    assert_allclose(result.final["x"], np.cos(30 - 0.02 / speeds), atol=1e-5)
    # Steps that follow the ringing to the end would number a million.
    assert result.stats["steps"] < 50_000


def test_auto_finds_a_fast_mode_among_states_that_leave_zero():
    d = vector(lambda x: np.concatenate([[1 - 4e11 * x[0], 4e11 * x[0] - x[1]], x[1:-1] - x[2:]]), np.zeros(8))
    auto, stiff = (d.run(t_end=60, solver=solver, record=[]) for solver in ("auto", "stiff"))
    assert_allclose(auto.final["x"][1:], 1, rtol=1e-6)
    # Explicit steps at their limit of stability, until the implicit method's next turn, would double the number.
    assert auto.stats["steps"] < 1.5 * stiff.stats["steps"]


def test_the_iteration_keeps_to_the_tolerance_of_states_that_hardly_move():
    d = vector(lambda x: RATES * (np.roll(x, 1) ** 2 - x**2) + 1e-4, 1 + np.arange(8.0))
    stats = d.run(t_end=1000, solver="stiff", rtol=1e-10, record=[]).stats
    # What a laxer iteration leaves passes for error, and fails more than a step in ten.
    assert stats["rejections"] < 0.06 * stats["steps"]


def test_a_diode_that_shuts_is_not_held_by_its_old_jacobian():
    d = wire({"k": np.arange(1.0, 9)}, v=integral("1e-9*exp(min((sin(t) - v)/1e-3, 50)) - 0.01*k*v", np.zeros(8)))
    result = d.run(t_end=20, solver="stiff")
    assert_allclose(result["v"], d.run(t_end=20, solver="rk45", rtol=1e-9)["v"], atol=2e-5)


def test_no_step_ends_where_there_is_no_slope():
    result = vector(lambda x: 1e-4 * RATES**0.25 - np.sqrt(x), np.ones(8)).run(t_end=5, solver="stiff", atol=1e-6)
    assert_allclose(result.final["x"], 1e-8 * RATES**0.5, atol=2e-6)


def test_a_solution_that_ends_is_blamed_on_its_block():
    with pytest.raises(wl.SimulationError, match="'x'") as error:
        vector(lambda x: x * x, np.linspace(0.5, 1, 8)).run(t_end=2, solver="stiff")
    assert error.value.result.t_final == pytest.approx(1, abs=1e-4)


@pytest.fixture(scope="module")
def linear():
    return wire({"a": np.eye(8)}, x=integral("a @ x", np.ones(8))).compile(t_end=3)


@settings(derandomize=True, deadline=None, max_examples=25)
@given(st.integers(0, 10_000))
def test_a_stable_linear_system_follows_its_exponential(linear, seed):
    rng = np.random.default_rng(seed)
    basis = np.linalg.qr(rng.normal(size=(8, 8)))[0]
    rates = 10 ** rng.uniform(-1, 6, 4)
    modes = np.kron(np.diag(-rates), np.eye(2)) + np.kron(np.diag(rates * rng.uniform(0, 3, 4)), [[0, 1], [-1, 0]])
    matrix = basis @ modes @ basis.T
    result = linear.run(parameters={"a": matrix}, record_every=0.3)
    assert_allclose(result["x"], [expm(matrix * t) @ np.ones(8) for t in result.t], atol=2e-5)
    assert result.stats["steps"] < 20_000


def test_a_dense_matrix_is_solved_even_with_zeros_on_its_diagonal():
    rng, factoring = np.random.default_rng(0), DenseFactoring(19)
    matrix, side = rng.normal(size=(19, 19)) * (1 - np.eye(19)), rng.normal(size=19)
    solve = compiled(lambda products, side: factoring.solve(factoring.factor(products, constant(0.0)), side))
    assert_allclose(solve(matrix.T.copy(), side), np.linalg.solve(-matrix, side), rtol=1e-10)
