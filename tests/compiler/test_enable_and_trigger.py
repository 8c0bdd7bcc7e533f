"""Subsystems that are enabled or triggered."""

import numpy as np
import pytest
from wiring import wire

import wireloom as wl
import wireloom_blocks as b

pytestmark = pytest.mark.filterwarnings("error")


def sub(outputs, parameters=None, **entries):
    """A subsystem with the input u. Entries that are no blocks are its fields."""
    blocks = {name: entry for name, entry in entries.items() if isinstance(entry, tuple | wl.Block)}
    fields = {name: entry for name, entry in entries.items() if name not in blocks}
    return b.Subsystem(diagram=wire(parameters, u=b.Inport(), **blocks), outputs=outputs.split(), **fields)


@pytest.mark.parametrize("dt", [None, 0.125])
def test_outputs_hold_the_value_from_before_a_jump_that_disables(dt):
    s = sub("g x", g=(b.Gain(gain=2), "u + t"), x=(b.Integrator(), "u"), enable="t < 1.5 or t >= 3")
    d = wire(s=(s, "1 if t < 1.5 else 7"), area=(b.Integrator(), "s.g"))
    result = d.run(t_end=4, record_every=1, dt=dt)
    np.testing.assert_allclose(result["s.g"], [2, 4, 5, 20, 22])
    np.testing.assert_allclose(result["s.x"], [0, 1, 1.5, 1.5, 8.5])
    assert result.final["area"] == pytest.approx(5.25 + 7.5 + 21)
    np.testing.assert_allclose(result.events["s"], [1.5, 3])


class Strict(wl.Block):
    u = wl.Input()

    @wl.output
    def y(self, u):
        if u < 0:
            raise ValueError("negative")
        return u


@pytest.mark.parametrize(("dt", "debug"), [(None, False), (0.01, False), (None, True)])
def test_nothing_fails_where_the_subsystem_is_disabled(dt, debug):
    s = sub(
        "root x",
        strict=(Strict(), "u"),
        root=b.Expression(formula="sqrt(u)"),
        # Newton's method tries for long where there is no solution, which takes minutes in Python.
        loop=b.Expression(formula="2*sqrt(u)" if debug else "sqrt(u) + 0.5*loop"),
        sampled=(Strict(period=0.3), "u"),
        x=(b.Integrator(initial="0*sqrt(u)"), "loop/2 + 0*strict"),
        enable="bump",
    )
    d = wire(bump=b.Expression(formula="1 - (t - 2)**2"), s=(s, "bump"), outer=(b.Integrator(), "s.root"))
    final = d.run(t_end=4, dt=dt, debug=debug).final
    assert final["s.x"] == pytest.approx(np.pi / 2, abs=2e-3 if dt else 2e-5)  # half a disc
    assert final["s.root"] == pytest.approx(0, abs=1e-4)
    assert final["outer"] == pytest.approx(np.pi / 2, abs=2e-3 if dt else 1e-4)


@pytest.mark.parametrize("inner", [(Strict(), "u"), (b.Integrator(), "sqrt(u)")])
def test_an_enabled_block_still_fails(inner):
    with pytest.raises(wl.SimulationError, match=r"'s\.inner'"):
        wire(s=(sub("inner", inner=inner, enable="t > 0.5"), "1 - t")).run(t_end=2)


@pytest.mark.parametrize(("restart", "expected"), [(False, [5, 6, 6, 6, 7, 8]), (True, [5, 6, 6, 6, 5, 6])])
def test_samples_obey_a_sampled_enable_in_the_same_instant(restart, expected):
    s = sub("count", count=(b.Accumulator(initial=5), "sqrt(u)"), enable="on", restart=restart)
    d = wire(on=(b.SampleHold(), "-1 if 2 <= t < 4 else 1"), s=(s, "on"))
    np.testing.assert_array_equal(d.run(t_end=5)["s"], expected)


@pytest.mark.parametrize(("restart", "area"), [(False, [0, 1, 2, 2, 2, 3]), (True, [0, 1, 2, 2, 0, 1])])
def test_a_sample_of_an_output_obeys_a_sampled_enable_in_the_same_instant(restart, area):
    s = sub("twice area", twice=(b.Gain(gain=2), "u"), area=(b.Integrator(), 1), enable="a_switch", restart=restart)
    d = wire(
        a_switch=(b.SampleHold(period=1), "-1 if 2 <= t < 4 else 1"),
        s=(s, "count"),
        count=(b.SampleHold(period=1), "t"),
        taken=(b.SampleHold(period=1), "[s.twice, s.area]"),
    )
    result = d.run(t_end=5, record_every=1)
    expected = np.transpose([[0, 2, 2, 2, 8, 10], area])
    np.testing.assert_allclose(result["taken"], expected, atol=1e-12)
    np.testing.assert_allclose(np.transpose([result["s.twice"], result["s.area"]]), expected, atol=1e-12)


def test_a_subsystem_may_disable_itself():
    counter = sub("count", count=(b.Accumulator(period=1), "u"), enable="s < 3")
    assert wire(s=(counter, 1)).run(t_end=9).final["s"] == 3
    tank = sub("level", x=(b.Integrator(), "u"), level=b.Expression(formula="2*x"), enable="s < 3")
    assert wire(s=(tank, 1)).run(t_end=9).final["s"] == pytest.approx(3)


def test_a_restart_reads_first_values_anew_and_reaches_nested_states():
    inner = sub("x", x=(b.Integrator(initial="u"), 1), enable="t % 1 < 0.5")
    outer = sub("inner", inner=(inner, "u"), enable="t < 2 or t >= 4", restart=True)
    result = wire(s=(outer, "10*t")).run(t_end=5, record_every=1)
    np.testing.assert_allclose(result["s"], [0, 0.5, 1, 1, 40, 40.5])


def test_a_restart_takes_the_same_random_first_value():
    s = sub("noise", noise=b.ColoredNoise(period=1), enable="t < 2 or t >= 4", restart=True)
    noise = wire(s=(s, 0)).run(t_end=5, seed=1, record_every=1)["s"]
    assert noise[4] == noise[0] != noise[1] == noise[3]


def test_a_relay_catches_up_but_a_counter_misses_what_happened_meanwhile():
    s = sub("relay count", relay=(b.Relay(on_above=0.5), "u"), count=(b.Crossing(), "u"), enable="t < 1 or t > 3")
    result = wire(s=(s, "t - 2")).run(t_end=4, record_every=1)
    np.testing.assert_array_equal([result["s.relay"], result["s.count"]], [[0, 0, 0, 0, 1], [0] * 5])


def test_a_disabled_stop_does_not_end_the_run():
    s = sub("stop", stop=(b.Stop(), "u > 1"), enable="t > 2")
    assert wire(s=(s, "t")).run(t_end=5).t_final == pytest.approx(2)


COUNTER = {"count": (b.Accumulator(), 1), "last": (b.SampleHold(), "u"), "next": b.Expression(formula="count + 1")}


@pytest.mark.parametrize(("direction", "times"), [("up", [2, 4]), ("down", [1, 3, 5]), ("both", [1, 2, 3, 4, 5])])
def test_a_trigger_fires_in_its_direction(direction, times):
    s = sub("last next", **COUNTER, trigger="sin(pi*t)", direction=direction)
    hold = b.SampleHold(direction=direction), {"u": "t", "trigger": "sin(pi*t)"}
    result = wire(s=(s, "t"), hold=hold).run(t_end=5.5)
    np.testing.assert_allclose([result.events["s"], result.events["hold"]], [times, times])
    assert [result.final[name] for name in ("s.last", "hold", "s.next")] == pytest.approx(
        [times[-1]] * 2 + [len(times)]
    )


@pytest.mark.parametrize("pulse", [b.Pulse(amplitude=5, start=1, cycle=2), (b.SampleHold(period=1), "t % 2")])
def test_a_signal_that_rises_from_rest_at_zero_triggers(pulse):
    hold = b.SampleHold(initial=0), {"u": "hold + 1", "trigger": "pulse"}
    result = wire(pulse=pulse, s=(sub("last", **COUNTER, trigger="pulse"), "t"), hold=hold).run(t_end=5.5)
    np.testing.assert_allclose(result.events["s"], [1, 3, 5])
    assert result.final["hold"] == 3


def test_triggers_and_enables_nest():
    ticks = sub("next", **COUNTER, trigger="-cos(2*pi*t)")  # at 0.25, 1.25, ...
    final = wire(s=(sub("ticks", ticks=(ticks, 0), enable="2 < t < 5.5"), 0)).run(t_end=9).final
    assert final["s"] == 4
    counting = sub("next", **COUNTER, enable="u < 2 or u > 4", restart=True)
    final = wire(s=(sub("inner", inner=(counting, 0), trigger="-cos(2*pi*t)"), "t")).run(t_end=7).final
    assert final["s"] == 3


def test_each_trigger_draws_anew():
    s = sub("total", noise=b.GaussianNoise(), total=(b.Accumulator(), "noise"), trigger="-cos(2*pi*t)")
    totals = wire(s=(s, 0)).run(t_end=5, replicas=2000, seed=1).final["s"]
    assert totals.var() == pytest.approx(4, abs=0.5)  # four standard errors


@pytest.mark.parametrize(
    ("inner", "fields", "why"),
    [
        (b.Integrator(), {"trigger": "t - 1"}, "has none"),
        (b.Delay(delay=1), {"trigger": "t - 1"}, "no effect|is continuous"),
        (b.UnitDelay(period=1), {"trigger": "t - 1"}, "takes no 'period'"),
        (b.Delay(delay=1), {"enable": "t - 1", "restart": True}, "cannot be restarted"),
        (b.Gain(), {"restart": True}, "no 'enable'"),
        (b.Gain(), {"enable": "[t, 1]"}, "one number"),
    ],
)
def test_what_cannot_obey_is_refused(inner, fields, why):
    with pytest.raises(wl.DiagramError, match=why):
        wire(s=(sub("inner", inner=(inner, "u"), **fields), 1)).run(t_end=2)


def test_an_inner_parameter_keeps_a_name_that_a_field_has():
    s = sub("g", {"direction": 1}, g=(b.Gain(gain="direction"), "u"))
    assert wire(s=(s, 2)).run(t_end=1, parameters={"s.direction": -1}).final["s"] == -2


def modal(w):
    pump = sub("x flow", flow=b.Expression(formula="u + x/9"), x=(b.Integrator(), "flow"), enable="sin(angle)")
    meter = sub("total", total=(b.Accumulator(), "u"), trigger="-cos(angle)")
    return wire({"w": w}, angle=(b.Integrator(), "w"), pump=(pump, "1 + t/5"), meter=(meter, "pump.x + pump.flow"))


def test_replicas_have_the_bits_of_single_runs():
    model = modal({"linspace": [1, 3]})
    together = model.run(t_end=9, replicas=5).final
    for replica in 0, 3:
        alone = model.run(t_end=9, replicas=5, replica=replica).final
        assert all(alone[name] == together[name][replica] for name in ("pump.x", "pump.flow", "meter"))


def test_a_checkpoint_keeps_holds_and_samples(tmp_path):
    sim = modal(1.0).start()
    sim.advance(4)
    sim.save(tmp_path / "run.ckpt")
    resumed = wl.resume(tmp_path / "run.ckpt")
    for t in 5, 15:
        sim.advance(t)
        resumed.advance(t)
        assert all(resumed[name] == sim[name] != 0 for name in ("pump.x", "pump.flow", "pump.u"))
    assert resumed["meter"] == sim["meter"] != 0


def test_slopes_pass_through_enables_holds_and_triggers():
    names = ["pump.x", "pump.flow", "meter"]
    moments = wl.propagate(modal({"normal": [1, 1]}), t_end=17, record=names, rtol=1e-9)
    ends = [modal(1 + step).run(t_end=17, rtol=1e-10).final for step in (-1e-4, 1e-4)]
    for name in names:
        assert moments.std[name][-1] == pytest.approx(abs(ends[1][name] - ends[0][name]) / 2e-4, rel=1e-4)


@pytest.mark.parametrize("enable", ["ceil(t) == 2", "1 < t <= 2", "1 < clock <= 2"])
def test_another_event_at_the_end_of_enable_restarts_nothing(enable):
    machine = b.StateMachine(states=["before", "after"], transitions=[["before", "after"]])
    d = wire(
        clock=(b.Integrator(), 1),
        s=(sub("x", x=(b.Integrator(), "u"), enable=enable, restart=True), 1),
        machine=(machine, f"t > 1.5 and not ({enable})"),
        other=(b.Crossing(), "t - 2"),
    )
    result = d.run(t_end=4)
    assert result.final["s"] == pytest.approx(1)
    assert result.events["s"].tolist() == pytest.approx([1, 2])
    assert result.events["machine"].tolist() == pytest.approx([2])
