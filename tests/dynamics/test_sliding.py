"""Switches that attract from both sides, and friction."""

import numpy as np
import pytest
from equations import scalars
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from wiring import SOLVERS, assert_same_bits_however_run, integral, wire

import wireloom as wl
from wireloom_blocks import Crossing, Relay, SampleHold, Stop, Switch


@pytest.mark.parametrize("solver", ["rk45", "stiff"])
def test_a_block_on_a_spring_stops_within_the_hold_of_its_friction(solver):
    result = scalars(x=(1, "v"), v=(0, "-x - 0.15*sign(v)")).run(t_end=1000, solver=solver)
    # Each half swing loses 0.3.
    assert result.final["x"] == pytest.approx(-0.1, abs=1e-5)
    assert_array_equal(result["v"][10:], 0)
    assert np.ptp(result["x"][10:]) == 0
    assert result.stats["steps"] < 150


@pytest.mark.parametrize("settings", SOLVERS)
@pytest.mark.parametrize(
    "block", [(Switch(), -1, "x - 0.3", 2), (Relay(on_above=0.3, off_below=0.3, on=-1, off=2), "x")]
)
def test_a_switch_or_a_relay_gives_the_mean_that_holds_its_input(block, settings):
    result = wire(x=integral("u + sin(t)/2", 1.0), u=block).run(t_end=10, **settings)
    late = result.t > 2
    assert_allclose(result["x"][late], 0.3, atol=1e-12)
    assert_allclose(result["u"][late], -np.sin(result.t[late]) / 2, atol=1e-9)
    assert len(result.events["u"]) <= 1


def test_what_reads_a_sliding_switch_is_the_mean_of_its_two_sides():
    d = wire(u="-sign(x)", x=integral("u + 0.5"), energy=integral("u**2"), duty=integral("u > 0"))
    final = d.run(t_end=2).final
    assert_allclose([final["u"], final["energy"], final["duty"]], [-0.5, 2, 0.5])


def test_a_sliding_mode_controller_follows_its_surface():
    d = scalars(x=(1, "v"), v=(-1, "0.5*sin(3*t) - 2*sign(x + v)"))
    result = d.run(t_end=5)
    assert_allclose(result["x"], np.exp(-result.t), atol=1e-5)


def test_a_curved_surface_is_followed_and_left():
    d = scalars(x=(0, "-2*sign(x - t**2/2)"))
    result = d.run(t_end=3)
    assert_allclose(result["x"], np.where(result.t < 2, result.t**2 / 2, 2 * result.t - 2), atol=1e-6)


def test_a_rounded_feedback_slides_on_one_stair_after_another():
    result = scalars(x=(3, "t/2 - round(x)")).run(t_end=7.9)
    # It lies on 2.5 until t/2 passes 3.
    assert result.final["x"] == pytest.approx(2.5 + 1.9**2 / 4, abs=1e-9)
    assert result.stats["steps"] < 200


@pytest.mark.parametrize("settings", SOLVERS)
def test_stick_and_slip_on_a_belt(settings):
    d = wire(f="friction(v - 1, 1, 2)", x=integral("v"), v=integral("-x - f", 1.0))
    # It sticks until x = 2, and then swings about x = 1 for three quarters of a turn, back to x = 0 and v = 1.
    cycle = 2 + 1.5 * np.pi
    result = d.run(t_end=5 * cycle + 1.5, **settings)
    assert_allclose([result.final[name] for name in "xvf"], [1.5, 1, -1.5], atol=2e-4)


@pytest.mark.parametrize("settings", SOLVERS)
def test_a_new_setpoint_or_a_kick_ends_the_sliding(settings):
    d = wire(
        goal=(SampleHold(period=2), "t/2"),
        x=integral("-friction(x - goal, 1)"),
        y=integral("-friction(y - (t > 1) - cos(t)/2, 1)", 0.5),
        z=integral("-sign(z)", 0.0, "t - 3", 0.75),
    )
    result = d.run(t_end=3.5, record_every=0.5, **settings)
    assert_allclose(result["x"], [0, 0, 0, 0, 0, 0.5, 1, 1], atol=1e-9)
    assert_allclose(result["y"][[2, 3, 7]], [np.cos(1) / 2, np.cos(1) / 2 + 0.5, 1 + np.cos(3.5) / 2], atol=1e-5)
    assert result.final["z"] == pytest.approx(0.25, abs=0.011)


@pytest.mark.parametrize("settings", SOLVERS)
def test_a_box_on_a_box(settings):
    d = wire(top="friction(a - b, 1)", ground="friction(b, 0.5)", a=integral("t - top"), b=integral("top - ground"))
    result = d.run(t_end=3, record_every=0.25, **settings)
    # Both rest until 0.5, and move as one until 1.5, when the upper box needs more than its friction can give.
    assert_allclose(result["top"][[1, 4, 8]], [0.25, 0.75, 1], atol=1e-8)
    assert_allclose([result.final["a"], result.final["b"]], [0.25 + 1.875, 0.25 + 0.75], atol=1e-7)


def test_two_brakes_on_one_shaft_share_the_load():
    d = wire({"r": 0.3}, one="friction(w, 1)", two="friction(-r*w, 1, 3)", w=integral("t - one + two"))
    result = d.run(t_end=5, record_every=1)
    assert_allclose([result["one"][2], result["two"][2], result.final["w"]], [0.5, -1.5, 2.5], atol=1e-7)


def test_each_element_of_a_long_array_sticks_alone():
    mu = np.linspace(0.5, 2, 300)
    d = wire({"mu": mu}, v=integral("-mu*sign(v)", np.ones(300)), x=integral("v", np.zeros(300)))
    assert_allclose(d.run(t_end=3).final["x"], 0.5 / mu, rtol=1e-9)


def test_a_chain_of_clutches_locks_at_the_mean_speed():
    first = np.array([3.0, -1, 4, 1, -5, 9, 2, -6, 5])
    d = wire(f="friction(w[1:] - w[:-1], 1, 1.2)", w=integral("concatenate([f, [0]]) - concatenate([[0], f])", first))
    assert_allclose(d.run(t_end=30).final["w"], first.mean(), rtol=1e-9)


def test_a_guard_on_a_sliding_gap_does_not_flicker():
    d = wire(
        a=integral("sin(t) - f", 1.0),
        b=integral("f/3"),
        f="friction(a - b, 2)",
        count=(Crossing(), "a - b"),
        end=(Stop(), "a - b < -1e-30 and t > 2"),
    )
    result = d.run(t_end=50)
    assert result.stopped_by is None
    assert result.final["count"] <= 1


@pytest.mark.parametrize(
    ("blocks", "time"),
    [
        ({"x": integral("-sign(x)", 1.0), "y": integral("-sign(y)", 2.0), "z": integral("sign(x)*sign(y)")}, 2),
        ({"x": integral("-sign(x) - sign(x - y)"), "y": integral("sign(x - y) - sign(y)")}, 0),
    ],
)
def test_a_sliding_mode_with_no_unique_solution_is_named(blocks, time):
    with pytest.raises(wl.SimulationError, match=r"'[xyz]'.*no unique solution") as error:
        wire(**blocks).run(t_end=5)
    assert error.value.result.t_final == pytest.approx(time)


def clutch(**parameters):
    return wire(
        {"mu": 1.0} | parameters,
        f="friction(a - b, mu, 1.5*mu)",
        a=integral("4*sin(t) - f", 2.0),
        b=integral("f"),
        angle=integral("b"),
    )


@pytest.mark.parametrize("settings", SOLVERS)
def test_sliding_gives_the_same_bits_in_lanes_and_in_pieces(settings):
    d = clutch(mu={"uniform": [1, 1.5]})
    assert_same_bits_however_run(d, ["a", "b", "f"], 10, (2, 3, 7) if settings else (), **settings)


def test_a_checkpoint_keeps_the_mode_and_a_set_ends_it(tmp_path):
    d = wire({"force": 1.2}, v=integral("force*(t > 1.5) - friction(v, 1, 1.5)", 1.0))
    sim = d.start()
    sim.advance(2)
    sim.save(tmp_path / "stuck.ckpt")
    for each in sim, wl.resume(tmp_path / "stuck.ckpt"):
        each.advance(3)
        assert each["v"] == 0
        each.set("v.x", 0.1)
        each.advance(4)
        assert each["v"] == pytest.approx(0.3)


@pytest.mark.parametrize("settings", SOLVERS)
def test_a_fit_finds_the_friction_of_a_clutch(settings):
    truth = clutch(mu=1.2).run(t_end=10, record_every=0.5, rtol=1e-10)
    data = {"t": truth.t, "b": truth["b"], "angle": truth["angle"]}
    assert wl.fit(clutch(mu=1.1), data, ["mu"], **settings).parameters["mu"] == pytest.approx(1.2, rel=1e-5)


@pytest.fixture(scope="module")
def two_switches():
    d = wire(
        {"a": np.zeros((3, 3)), "c": np.zeros((2, 3)), "b": np.zeros((3, 2)), "x0": np.zeros(3), "drive": np.zeros(3)},
        x=integral("a @ x + drive*sin(2*t) - b @ sign(c @ x)", "x0"),
    )
    return d.compile(t_end=4, record_every=1), d.compile(t_end=4, record_every=1, dt=1e-5, solver="euler")


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.integers(0, 10**6))
def test_sliding_is_the_limit_of_fine_fixed_steps(two_switches, seed):
    random = np.random.default_rng(seed)
    c = np.eye(2, 3) + 0.3 * random.normal(size=(2, 3))
    values = {"a": random.normal(size=(3, 3)) / 2 - np.eye(3) / 2, "c": c, "b": c.T * random.uniform(0.3, 2, 2)}
    values |= {"x0": random.normal(size=3), "drive": random.normal(size=3) * 1.5}
    sliding, chattering = (model.run(parameters=values) for model in two_switches)
    assert_allclose(sliding["x"], chattering["x"], atol=1e-3)
    assert sliding.stats["steps"] < 500


def test_a_locked_clutch_takes_no_more_steps_than_free_shafts():
    d = wire(
        {"hold": 5.0},
        torque="friction(a - b, hold)",
        a=integral("sin(t) - a/10 - torque"),
        b=integral("torque - b/10"),
    )
    model = d.compile(t_end=100)
    locked, free = (model.run(parameters={"hold": hold}).stats["steps"] for hold in (5, 0))
    assert locked <= free


def test_two_tanks_come_level_through_an_orifice_and_stay_so():
    d = wire(q="sign(a - b)*sqrt(abs(a - b))", a=integral("(5 < t < 6) - q", 2.0), b=integral("q", 0.7))
    result = d.run(t_end=20)
    assert_allclose([result.final["a"], result.final["b"]], 1.85)
    assert result.stats["steps"] < 300


def test_a_switch_in_the_input_of_a_limited_integrator_slides():
    result = wire(x=integral("-3*sign(x - 2*sin(t))", low=-1, high=1)).run(t_end=10)
    assert_allclose(result["x"], np.clip(2 * np.sin(result.t), -1, 1), atol=1e-5)


def test_a_super_twisting_controller_ends_an_adaptive_run_and_holds_with_a_fixed_step():
    d = scalars(x=(1, "w + sin(t)/2 - 1.5*sqrt(abs(x))*sign(x)"), w=(0, "-1.1*sign(x)"))
    with pytest.raises(wl.SimulationError, match=r"'w'.*pile up.*'dt'") as error:
        d.run(t_end=20)
    assert abs(error.value.result.final["x"]) < 1e-6
    final = d.run(t_end=20, dt=1e-3).final
    assert abs(final["x"]) < 1e-5  # The chatter goes with the square of the step in x, and with the step in w.
    assert final["w"] == pytest.approx(-np.sin(20) / 2, abs=5e-3)


@pytest.mark.parametrize("push", ["-sign(x + v*abs(v)/2)", "-2*sign(x) - sign(v)"])
def test_a_switch_that_draws_in_a_second_derivative_ends_the_run(push):
    with pytest.raises(wl.SimulationError, match=r"'[xv]'.*(chatters|pile up)") as error:
        scalars(x=(1, "v"), v=(0, push)).run(t_end=10)
    assert abs(error.value.result.final["x"]) < 1e-6
