"""A body whose bounces pile up comes to rest."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from wiring import SOLVERS, assert_same_bits_however_run, integral, wire

import wireloom as wl


def ball(force="-2", **parameters):
    return wire(
        {"e": 0.5, "floor": 0.0} | parameters, v=integral(force, 0.0, "floor - h", "-e*v"), h=integral("v", "floor + 1")
    )


@pytest.mark.parametrize("settings", [*SOLVERS, {"solver": "stiff"}])
def test_a_lossy_ball_rests_on_its_floor_and_lifts_off(settings):
    model = ball("-2 + 3*(t > lift)", lift=1.0).compile(t_end=1, **settings)
    for floor in 0, 1000, -0.1:
        for e in 0, 1e-6, 0.1, 0.5, 0.9, 0.99:
            rest = (1 + e) / (1 - e)
            result = model.run(t_end=rest + 3, parameters={"e": e, "floor": floor, "lift": rest + 1})
            assert result.events["v"][-1] == pytest.approx(rest, rel=1e-3), (e, floor)
            assert result["h"].min() > floor - 1e-9
            assert result.final["h"] - floor == pytest.approx(2, abs=1e-7), (e, floor)


def test_a_kicked_ball_bounces_and_rests_again(tmp_path):
    sim = ball().start()
    sim.advance(4)
    sim.save(tmp_path / "rest.ckpt")
    for each in sim, wl.resume(tmp_path / "rest.ckpt"):
        each.advance(5)
        assert each["v"] == 0
        each.set("v.x", 2)
        each.advance(6)
        assert each["h"] == pytest.approx(1)
        each.advance(20)
        assert_allclose([each["h"], each["v"]], 0, atol=1e-12)


def test_a_ball_rides_a_table_until_that_falls_faster_than_it_can():
    d = wire(
        table="-(t - 5)**3/6*(t > 5) + t/10",
        speed="-(t - 5)**2/2*(t > 5) + 0.1",
        v=integral(-2, 0.0, "table - h", "speed - 0.5*(v - speed)"),
        h=integral("v", 1.0),
    )
    result = d.run(t_end=8, record_every=1)
    assert_allclose(result["h"][4:], [*result["table"][4:8], result["table"][7] - 1.9 - 1], atol=1e-6)


def test_a_bead_that_has_stopped_bouncing_swings_in_its_bowl():
    class Bead(wl.Block):
        state = wl.State(np.array([0.1, -0.9, 0, 0]))

        @state.derivative
        def rate(self, state):
            return np.concatenate([state[2:], [0, -1.0]])

        @wl.crossing("up")
        def wall(self, state):
            return state[0] ** 2 + state[1] ** 2 - 1

        @wall.reset
        def bounce(self, state):
            place, speed = state[:2], state[2:]
            return {"state": np.concatenate([place, speed - 1.3 * (speed @ place) * place])}

    result = wire(bead=Bead()).run(t_end=30, record=["bead.state"], rtol=1e-9)
    x, y, vx, vy = result["bead.state"][200:].T
    assert_allclose(np.hypot(x, y), 1, atol=1e-6)
    assert np.ptp(y + (vx**2 + vy**2) / 2) < 1e-6
    assert np.ptp(x) > 0.2


def pressed_together(second_guard):
    """The masses are 1 and 3, and the force is 2."""
    return wire(
        {"k": 2.0},
        a=integral("u"),
        b=integral("w", 1.0),
        u=integral(2, 0.0, "a - b", "u - 1.5*(u - w)*3/4"),
        w=integral(0, 0.0, second_guard, "w + 1.5*(u - w)/4"),
    )


@pytest.mark.parametrize("second_guard", ["a - b", "-(2*b - a*2)/3"])
def test_two_bodies_that_are_pressed_together_move_as_one(second_guard):
    final = pressed_together(second_guard).run(t_end=10).final
    assert_allclose([final["u"], final["w"], final["a"], final["b"]], [5, 5, 25.75, 25.75], rtol=1e-7)


def test_rest_on_two_guards_that_are_not_seen_to_be_one_is_an_error():
    with pytest.raises(wl.SimulationError, match=r"'u' failed.*'w' has a guard on the same contact") as error:
        pressed_together("k*(a - b)").run(t_end=10)
    assert error.value.result.t_final == pytest.approx(3, abs=1e-3)


def test_a_ball_rests_on_a_guard_that_is_a_comparison():
    hits = "g <= 1 and w < 0"
    d = wire(
        v=integral("-2 + 3*(t > 8)", 0.0, "h < 0", "-v/2"),
        h=integral("v", 1.0),
        w=integral("-2 + 3*(t > 8)", 0.0, hits, "-w/2"),
        g=integral("w", 2.0, hits, "1"),
    )
    result = d.run(t_end=10, record_at=[4, 10])
    assert_allclose([result["h"], result["g"]], [[0, 2], [1, 3]], atol=1e-7)


def test_balls_in_an_array_rest_alone():
    d = wire(v=integral(-2.0, np.zeros(3), "-h", "-v/2"), h=integral("v", [1.0, 0.25, 25]))
    assert_allclose(d.run(t_end=4).final["h"], [0, 0, 9], atol=1e-9)


@pytest.mark.parametrize("settings", SOLVERS)
def test_rest_gives_the_same_bits_in_lanes(settings):
    d = ball("-2 + 3*sin(t/2)**8", e={"uniform": [0.1, 0.5]})
    assert_same_bits_however_run(d, ["h", "v"], 10, (2, 5) if settings else (), **settings)


def test_a_fit_goes_through_rest():
    truth = ball("-2 + k*relu(t - 4)", e=0.4, k=2.0).run(t_end=7, record_every=0.2)
    fit = wl.fit(ball("-2 + k*relu(t - 4)", e=0.45, k=2.2), {"t": truth.t, "h": truth["h"]}, ["e", "k"])
    assert_allclose([fit.parameters["e"], fit.parameters["k"]], [0.4, 2], rtol=1e-5)


def test_a_ball_between_closing_walls_is_an_error():
    d = wire(v=integral(0, 1.0, "abs(h) - (1 - t)", "-v - 2*sign(h)"), h=integral("v"))
    with pytest.raises(wl.SimulationError, match="'v'") as error:
        d.run(t_end=2)
    assert error.value.result.t_final == pytest.approx(1, abs=1e-3)


@pytest.fixture(scope="module")
def shaken():
    return ball("-2 + a*sin(w*t) - k*h - v/5", a=1.0, w=1.0, k=1.0).compile(t_end=8)


@settings(max_examples=8, derandomize=True, deadline=None)
@given(st.floats(0, 0.5), st.floats(0, 3.5), st.floats(0.5, 2), st.floats(0, 2))
def test_rest_is_the_limit_of_fine_fixed_steps(shaken, e, a, w, k):
    h, v, dt = 1.0, 0.0, 5e-5
    for force in (-2 + a * np.sin(w * np.arange(0, 8, dt))).tolist():
        v += dt * (force - k * h - v / 5)
        h += dt * v
        if h < 0:
            h, v = 0.0, -e * v
    final = shaken.run(parameters={"e": e, "a": a, "w": w, "k": k}).final
    assert final["h"] == pytest.approx(h, abs=2e-3)


def test_a_block_with_friction_rests_against_a_stop_until_it_is_pulled_free():
    d = wire(v=integral("2*cos(t/4) - friction(v, 0.5, 0.8)", 0.0, "h - 1", "-v/2"), h=integral("v"))
    leaves = 4 * np.arccos(-0.4)
    expected = 8 * (np.sin(9 / 4) - np.sin(leaves / 4)) + 0.5 * (9 - leaves)
    assert d.run(t_end=9).final["v"] == pytest.approx(expected, rel=1e-5)


def test_one_ball_comes_to_rest_on_another():
    # The lower ball's speed is u1 + u2, so that each of its contacts has a reset of its own.
    d = wire(
        a=integral("u1 + u2", 1.0),
        b=integral("w", 3.0),
        u1=integral(-1, 0.0, "-a", "u1 - 1.5*(u1 + u2)"),
        u2=integral(0, 0.0, "a + 1 - b", "u2 - 0.75*(u1 + u2 - w)"),
        w=integral(-1, 0.0, "a + 1 - b", "w + 0.75*(u1 + u2 - w)"),
    )
    final = d.run(t_end=30).final
    assert_allclose([final["a"], final["b"]], [0, 1], atol=1e-7)


@pytest.mark.parametrize("settings", SOLVERS)
def test_a_ball_that_is_placed_on_its_floor_stays_until_it_is_lifted(settings):
    d = wire(
        {"a": 0.0, "b": 0.0, "c": 0.0, "floor": 0.0, "start": 0.0},
        v=integral("a + b*t + c*(t > 1)", 0.0, "floor - h", "-v/2"),
        h=integral("v", "start"),
    )
    model = d.compile(t_end=3, **settings)
    cases = [({}, 0), ({"a": -2}, 0), ({"b": -1}, 0), ({"c": -1}, 0), ({"a": 2}, 9), ({"a": -2, "b": 1}, 1 / 6)]
    for forces, height in cases:
        for floor, start in (0, 0), (0.1 + 0.2, 0.3):
            result = model.run(parameters=forces | {"floor": floor, "start": start})
            assert result.final["h"] - floor == pytest.approx(height, abs=1e-7), (forces, floor)
            assert result.events["v"].size == 0


def test_what_is_no_body_at_rest_leaves_its_guard_without_firing():
    d = wire(
        braked=integral(-2, 0.0, "-a", "braked/2"),
        a=integral("braked"),
        kicked=integral(-2, 0.0, "-b", "1 - kicked"),
        b=integral("kicked"),
        thrown=integral(-2, -1.0, "-c", "-thrown"),
        c=integral("thrown"),
        clegg=integral("(t >= 1) - y", 0.0, "(t >= 1) - y", "0"),
        y=integral("clegg"),
    )
    result = d.run(t_end=2)
    assert_allclose([result.final[name] for name in "abcy"], [-4, -4, -6, 1 - np.cos(1)], rtol=1e-5)
    assert not any(times.size for times in result.events.values())


@pytest.mark.parametrize("settings", SOLVERS)
def test_a_guard_on_0_that_a_strict_time_event_moves_does_not_fire(settings):
    steps = {"a": "(t > 1)", "b": "(t > 1)*(t - 1)", "c": "(ceil(t) > 1.5)", "d": "(t + 1000 > 1001)"}
    blocks = {}
    for name, step in steps.items():
        blocks |= {f"{name}v": integral(f"{step} - {name}", 0.0, f"{step} - {name}", "0"), name: integral(f"{name}v")}
    result = wire(**blocks).run(t_end=2, **settings)
    assert_allclose([result.final[name] for name in steps], 1 - np.cos([1, np.pi / 2 - 1, 1, 1]), rtol=1e-5)
    assert not any(times.size for times in result.events.values())


@pytest.mark.parametrize("settings", SOLVERS)
def test_an_integrator_that_its_error_resets_is_not_held_on_a_smooth_setpoint(settings):
    d = wire({"start": 0.0}, error="relu(t - start)**3 - y", v=integral("error", 0.0, "error", "0"), y=integral("v"))
    model = d.compile(**settings, t_end=2)
    for start in 0, 1:  # y = t**3 - 6*t + 6*sin(t) from then on
        final = model.run(t_end=start + 2, parameters={"start": start}).final
        assert final["y"] == pytest.approx(6 * np.sin(2) - 4, rel=1e-5)


def test_a_body_at_rest_leaves_when_its_reset_would_throw_it():
    d = wire(v=integral(-2, 0.0, "-h", "-v/2 + 4*(t >= 5)"), h=integral("v", 1.0))
    assert_allclose(d.run(t_end=7, record_at=[4, 7])["h"], [0, 4], atol=1e-6)


@pytest.mark.parametrize("bounce", ["-0.8*v if v < 0 else v", "-0.8*v if h <= 0 else v"])
def test_a_reset_that_tests_for_an_impact_gives_rest(bounce):
    d = wire(v=integral(-2.0, np.zeros(2), "-h", bounce), h=integral("v", [0.0, 1.0]))
    assert_allclose(d.run(t_end=12).final["h"], 0, atol=1e-12)


@pytest.mark.parametrize(
    ("guard", "second_guard", "off_wall", "off_floor"),
    [
        ("max(-x, -y)", "-min(y, x)", "-u/2 if x < y else u", "v if x < y else -v/2"),
        ("-2*min([x, y])", "-min([x, y])", "-u/2 if x <= 0 else u", "-v/2 if y <= 0 else v"),
    ],
)
def test_one_guard_serves_two_contacts_in_turn_and_fails_in_their_corner(guard, second_guard, off_wall, off_floor):
    model = wire(
        {"push": 0.0, "speed": 0.0, "x0": 5.0, "y0": 1.0},
        u=integral("push", "speed", guard, off_wall),
        v=integral(-2, 0.0, second_guard, off_floor),
        x=integral("u", "x0"),
        y=integral("v", "y0"),
    ).compile(t_end=20)
    final = model.run(parameters={"speed": -1}).final
    assert_allclose([final["x"], final["y"]], [7.5, 0], atol=1e-7)
    # The bounces off the wall pile up at three times the time of the first.
    for parameters, time in ({"push": -0.5}, 3 * np.sqrt(20)), ({"x0": 0, "y0": 0}, 0):
        with pytest.raises(wl.SimulationError, match=r"'u'.*'trigger'.*a guard and a reset of its own") as error:
            model.run(parameters=parameters)
        assert error.value.result.t_final == pytest.approx(time, abs=0.01)


def test_a_bounce_off_only_one_of_two_contacts_is_an_error():
    d = wire(
        u=integral(0, -1.0, "max(-x, -y)", "-u if x < y else u"),
        v=integral(0, -1.0, "max(-x, -y)", "v if x < y else -v"),
        x=integral("u", 1.0),
        y=integral("v", 1.0),
    )
    with pytest.raises(wl.SimulationError, match=r"t = 1\b.*several contacts"):
        d.run(t_end=2)


def test_a_body_that_is_placed_in_a_corner_rests_on_two_guards():
    d = wire(u=integral(-1, 0.0, "-x", "-u/2"), v=integral(-2, 0.0, "-y", "-v/2"), x=integral("u"), y=integral("v"))
    final = d.run(t_end=2).final
    assert [final["x"], final["y"]] == [0, 0]
