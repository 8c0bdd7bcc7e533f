"""Fields that follow signals."""

import numpy as np
import pytest
import simpy
from hypothesis import given, settings
from hypothesis import strategies as st
from wiring import wire

import wireloom as wl
import wireloom_blocks as b


class Leak(wl.Block):
    """A plugin's block, which knows nothing of signals in fields."""

    rate: wl.Param = 1.0
    x = wl.State(1.0)

    def check(self):
        if self.rate < 0:
            raise ValueError("It would grow.")

    @x.derivative
    def decay(self, x):
        return -self.rate * x

    @wl.output
    def y(self, x):
        return x


class PythonLeak(Leak):
    traced = False


@pytest.mark.parametrize(("cls", "debug"), [(Leak, False), (Leak, True), (PythonLeak, False)])
def test_a_field_may_follow_the_blocks_own_output(cls, debug):
    model = wire(leak=cls(rate="leak")).compile(t_end=3, debug=debug)
    assert model.run().final["leak"] == pytest.approx(1 / 4, rel=1e-5)


def test_only_the_methods_that_use_a_field_make_an_algebraic_loop():
    d = wire(lag=(b.LowPass(tau="1 + lag"), 1), g=(b.Gain(gain="0.5*g + 1"), 1))
    assert d.run(t_end=1, guesses={"g": 1}).final["g"] == pytest.approx(2)
    (loop,) = d.compile(t_end=1).job({}).build.signals.loops
    assert "lag" not in loop.ports


def test_a_matrix_may_follow_the_state_that_it_gives_a_shape():
    plant = b.StateSpace(A="[[-plant.x[0], 0], [0, -1]]", B=[0, 0], C=[1, 1], initial=[1, 1])
    assert wire(plant=(plant, 0)).run(t_end=2).final["plant"] == pytest.approx(1 / 3 + np.exp(-2), rel=1e-5)


def test_check_sees_the_first_value_only():
    assert wire(leak=Leak(rate="1 - t")).run(t_end=2).final["leak"] == pytest.approx(1, rel=1e-5)
    with pytest.raises(wl.DiagramError, match="'leak': It would grow"):
        wire(x=(b.Integrator(initial=-1), 1), leak=Leak(rate="x")).run(t_end=2)


def test_a_first_value_is_read_at_the_start_and_at_each_reset():
    d = wire(
        x=(b.Integrator(initial="10 + t"), {"u": 0, "reset": "t - 2.5"}),
        z=(b.Integrator(x="x"), 0),
        pid=(b.PID(initial="x"), 0),
    )
    result = d.run(t_start=1, t_end=4, record_every=1)
    np.testing.assert_allclose(result["x"], [11, 11, 12.5, 12.5])
    np.testing.assert_allclose([result["z"], result["pid"]], 11)


def test_a_clock_passes_through_a_field_but_not_through_a_first_value():
    d = wire(
        fast=(b.SampleHold(period=0.25), "t"),
        slow=(b.SampleHold(period=1), "t + 5"),
        total=(b.Accumulator(gain="fast", initial="slow"), 1),
    )
    assert d.run(t_end=1).final["total"] == 5 + 0.25 + 0.5 + 0.75


def test_a_jump_of_a_field_in_time_is_landed_on():
    d = wire(g=(b.Gain(gain="1000*(7 <= t < 7.001)"), 1), area=(b.Integrator(), "g"))
    assert d.run(t_end=100).final["area"] == pytest.approx(1)


def test_a_followed_field_is_an_edge_of_the_graph_and_of_the_drawing(tmp_path):
    d = wire({"k": 2}, g=(b.Gain(gain="k*ramp"), 1), ramp=b.Ramp())
    assert list(d.graph.edges(data="input")) == [("ramp", "g", "gain")]
    d.save(tmp_path / "d.toml")
    assert wl.load(tmp_path / "d.toml").run(t_end=2).final["g"] == 4
    pytest.importorskip("pygraphviz")
    d.draw(tmp_path / "d.svg")
    assert (tmp_path / "d.svg").read_text().count('class="edge"') == 2


def test_a_subsystems_parameter_may_follow_a_signal():
    inner = wire({"k": 1, "twice": "2*k"}, leak=Leak(rate="twice"))
    d = wire(s=b.Subsystem(diagram=inner, parameters={"k": "ramp"}, outputs=["leak"]), ramp=b.Ramp())
    assert d.graph.has_edge("ramp", "s")
    assert d.run(t_end=1).final["s"] == pytest.approx(np.exp(-1), rel=1e-5)


def test_studies_see_through_a_field():
    d = wire({"k": 1.0}, r=(b.Integrator(), "k"), leak=Leak(rate="r"))
    t = np.linspace(0, 2, 9)
    assert wl.fit(d, {"t": t, "leak": np.exp(-0.7 * t**2 / 2)}, ["k"]).parameters["k"] == pytest.approx(0.7, rel=1e-4)
    d = wire(x=(b.Integrator(), 1), g=(b.Gain(gain="x**2"), 3))
    np.testing.assert_allclose(d.evaluate("g", {"x": [1, 2]}), [3, 12])


@pytest.mark.parametrize(
    ("block", "why"),
    [
        (b.Sine(period="t"), "shapes the compiled program"),
        (b.Chirp(omega_end="t"), "Use a Sine"),
        (b.Sine(omega="t", period=1), "SampleHold"),
        (b.WhiteNoise(intensity="1 + x**2"), "ItoIntegrator"),
        (b.Constant(value="xx"), "no block or parameter 'xx'"),
        (b.Constant(value="x[3]"), "field 'value' is wrong"),
    ],
)
def test_a_field_that_cannot_follow_says_why(block, why):
    with pytest.raises(wl.DiagramError, match=f"'source'.*{why}"):
        wire(source=block, x=(b.Integrator(), "source")).run(t_end=1, dt=0.1)


def test_frequencies_and_slopes_are_integrated():
    d = wire(
        sine=b.Sine(omega="2*t"),
        ramp=b.Ramp(slope="t", initial="3 + t"),
        pulse=b.Pulse(cycle="1/(1 + t)", width=0.1),
        area=(b.Integrator(), "pulse"),
    )
    result = d.run(t_end=2.9)
    np.testing.assert_allclose(result["sine"], np.sin(result.t**2), atol=1e-5)
    np.testing.assert_allclose(result["ramp"], 3 + result.t**2 / 2, atol=1e-5)
    starts = np.sqrt(1 + 2 * np.arange(8)) - 1  # where t + t**2/2 is whole
    assert result.final["area"] == pytest.approx(np.minimum(2.9 - starts, 0.1).sum(), abs=1e-6)


@pytest.mark.parametrize("period", [None, 0.25])
def test_a_transfer_function_keeps_its_output_when_a_coefficient_jumps(period):
    tau = "1 if t < 1 else 3"
    d = wire(tau=b.Expression(formula=tau), tf=(b.TransferFunction(num=[1], den=["tau", 1], period=period), 1))
    assert d.run(t_end=2).final["tf"] == pytest.approx(1 - np.exp(-1 - 1 / 3), rel=1e-5)


def test_a_derivative_gain_that_comes_in_late_gives_no_kick():
    result = wire(pid=(b.PID(kp=0, kd="t >= 1"), "t")).run(t_end=2, record_every=0.5)
    np.testing.assert_allclose(result["pid"], [0, 0, 1, 1, 1], atol=1e-4)


def reflected(t, u, low, high):
    """Clip after each of many small steps."""
    x, path = 0.0, []
    for step, lower, upper in zip(np.diff(t, prepend=0) * u, low, high, strict=True):
        path.append(x := min(max(x + step, lower), upper))
    return np.array(path)


MOVING = wire(
    {"drive": 1.0, "swing": 0.5, "w": 2.0, "jump": 0.3},
    square=(b.SampleHold(period=0.75), "jump*(t % 1.5 < 0.7)"),
    wave=(b.Integrator(), "swing*w*cos(w*t)"),
    x=(b.Integrator(low="wave - 1 + 0.4*(t > 2.6)", high="0.5 + wave + square"), "drive*cos(0.8*t)"),
)
MODELS = {}


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.floats(-3, 3), st.floats(-1, 1), st.floats(0.5, 4), st.floats(-0.4, 1), st.sampled_from([None, 0.01]))
def test_an_integrator_between_moving_limits_matches_fine_clipped_steps(drive, swing, w, jump, dt):
    if dt not in MODELS:
        MODELS[dt] = MOVING.compile(t_end=6, record_every=0.125, dt=dt)
    result = MODELS[dt].run(parameters={"drive": drive, "swing": swing, "w": w, "jump": jump})
    t = np.arange(48_001) / 8000
    wave = swing * np.sin(w * t)
    expected = reflected(t, drive * np.cos(0.8 * t), wave - 1 + 0.4 * (t > 2.6), 0.5 + wave + jump * (t % 1.5 < 0.75))
    np.testing.assert_allclose(result["x"], expected[::1000], atol=2e-3)  # The reference is of first order.


@pytest.mark.parametrize("dt", [None, 0.01])
def test_a_limit_that_is_a_difference_may_pick_the_state_up_at_0(dt):
    wave = b.Integrator(), "size*cos(t)"
    d = wire({"size": 1.0, "gap": 0.5}, wave=wave, x=(b.Integrator(low="wave - size*gap"), 0))
    model = d.compile(t_end=3, dt=dt)
    for size in 1e-9, 1, 1e6:
        for gap in 0.5, 0.9999, 1:
            highest = model.run(parameters={"size": size, "gap": gap}).final["x"]
            assert highest / size == pytest.approx(1 - gap, abs=1e-5)


@pytest.mark.parametrize("high", ["size*(1 - cos(t))", "(1e3*size + size*t**2/4) - 1e3*size"])
def test_a_limit_may_start_at_0_by_a_cancellation(high):
    model = wire({"size": 1.0}, x=(b.Integrator(high=high), "2*size")).compile(t_end=2)
    for size in 1e-12, 1, 1e9:
        final = model.run(parameters={"size": size}).final["x"]
        assert final / size == pytest.approx(1 - np.cos(2) if "cos" in high else 1, rel=1e-5)


def test_a_huge_limit_that_stands_for_none_hides_no_jump():
    d = wire(
        rises=(b.Integrator(low=-1e12, high="1 + (t > 2)"), 1),
        late=(b.Integrator(high="1e12 if t < 1 else 2 if t < 2.25 else 3"), 1),
        falls=(b.Integrator(initial=1, low=-1e9, high="2 - 1.5*(t > 2)"), -0.1),
    )
    final = d.run(t_end=2.5).final
    assert [final["rises"], final["late"], final["falls"]] == pytest.approx([1.5, 2.25, 0.45])


def test_a_limit_that_jumps_lifts_the_state_in_any_units():
    d = wire(x=(b.Integrator(low="1e-12*(2*(1 < t < 2) - 1)"), 0))
    assert d.run(t_end=3).final["x"] == pytest.approx(1e-12, rel=1e-9, abs=0)


def test_a_speed_limit_may_follow_the_position_that_the_speed_moves():
    d = wire(v=(b.Integrator(high="2 - position"), 1e3), position=(b.Integrator(), "v"))
    landed = (np.sqrt(1e6 + 4e3) - 1e3) / 1e3  # where 1000 t = 2 - 500 t**2
    assert d.run(t_end=1).final["v"] == pytest.approx(1e3 * landed * np.exp(landed - 1), rel=1e-5)


def test_limits_that_cross_or_have_no_rate_are_errors():
    with pytest.raises(wl.SimulationError, match=r"'x' failed.*'low' has passed"):
        wire(x=(b.Integrator(low="t - 1", high=0.5), 0)).run(t_end=3)
    with pytest.raises(wl.DiagramError, match="follows the delay 'late'"):
        wire(late=(b.Delay(delay=1), "t"), x=(b.Integrator(high="late"), 1)).run(t_end=3)


STAFFED = wire(
    come=b.Arrivals(interval=0, limit=6),
    staff=b.Expression(formula="0 if t < 1 else 1 if t < 2.5 else 3"),
    desk=(b.Station(service=1, servers="staff"), "come"),
    done=(b.Sink(), "desk"),
)


def test_a_new_server_starts_work_at_once():
    # Services end at 2, 3, 3.5, 3.5, 4 and 4.5.
    assert STAFFED.run(t_end=9).final["done.mean_time"] == pytest.approx(20.5 / 6)


def test_a_station_that_awaits_a_server_can_be_saved(tmp_path):
    sim = STAFFED.start()
    sim.advance(2.25)
    sim.save(tmp_path / "run.ckpt")
    resumed = wl.resume(tmp_path / "run.ckpt")
    resumed.advance(9)
    assert resumed["done.mean_time"] == pytest.approx(20.5 / 6)


def test_a_rate_of_arrivals_is_the_same_as_a_field_and_as_an_input():
    sources = b.Arrivals(rate="2*t"), (b.Arrivals(), "2*t")
    counts = [wire(come=each, done=(b.Sink(), "come")).run(t_end=10, seed=1).final["done.count"] for each in sources]
    assert counts[0] == counts[1] == pytest.approx(100, abs=40)


def test_a_process_sees_the_present_value():
    class Watcher(wl.Block):
        level: wl.Param
        seen = wl.State()

        @wl.process
        def look(self, env, sim):
            try:
                yield env.timeout(2) & env.event().fail(simpy.Interrupt("early"))
            except simpy.Interrupt:
                yield env.timeout(3)
            sim.set("seen", self.level)

    assert wire(w=Watcher(level="t**2")).run(t_end=4).final["w.seen"] == 9
