import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import sici
from wiring import SOLVERS, assert_same_bits_however_run, integral, wire

import wireloom as wl
from wireloom_blocks import Delay, Integrator, Pulse, Quantizer, Ramp, SampleHold, Saturation, Step, Table

AREAS = {
    "t > 7.3 and t <= 7.3001": 1e-4,
    "t % 0.7 < 1e-3": 15e-3,
    "(-t) % 1 < 0.25": 2.5,
    "t % 1": 5,
    "floor(t)": 45,
    "ceil(-t/2)": -20,
    "round(t)": 50,
    "t // 3": 12,
    "abs(t - 3)": 29,
    "sign(t - 3.3)": 3.4,
    "abs(t % 2 - 1) < 0.001": 0.01,
    "(t % 3) % 1.25 < 0.1": 1.0,
    "maximum(0, 1 - 1000*abs(t - 6.1))": 1e-3,
    "clip(1000*(t - 4), 0, 1) - sat(1000*(t - 4.5))/2 - 0.5": 0.4995,
    "swtch(t - 8.111) - step(t - 8.112)": 1e-3,
    "sum([t, 2*t, 3*t] > 9.3)": 12.95,
    "max([t - 3.3, 3.3 - t]) < 1e-3": 2e-3,
    "min([t - 3.3, 3.302 - t]) > 0": 2e-3,
    "argmax([3.3, t, 2*t - 3.301]) == 1": 1e-3,
    "lookup([0, 5, 5.001, 5.002], [0, 0, 1, 0], t) > 0.5": 1e-3,
    "[0, 1, 0, 0][floor(t) % 4]": 3,
    "floor(t) == 4": 1,
    "t == 4": 0,
    "deadz(t - 5.55)": -5.5 + 1.1,
}


@pytest.mark.parametrize("settings", [{}, {"dt": 0.37}, {"solver": "stiff"}])
def test_what_is_piecewise_linear_in_time_is_integrated_exactly(settings):
    found = wire(x=integral(f"[{', '.join(AREAS)}]")).run(t_end=10, **settings).final["x"]
    assert_allclose(found, list(AREAS.values()), atol=1e-10)


@pytest.mark.parametrize("debug", [False, True])
def test_a_branch_on_time_in_block_code_is_a_time_event(debug):
    @wl.block
    def blip(time):
        return 1e3 if 6.1 <= time < 6.101 else 0.0

    assert wire(u=(blip(), "t"), x=integral("u")).run(t_end=10, debug=debug).final["x"] == pytest.approx(1, rel=1e-10)


def test_jumps_pass_through_library_blocks():
    d = wire(
        ramp=Ramp(slope=2, start=1),
        limited=(Saturation(low=0, high=5), "ramp"),
        stairs=(Quantizer(step=1), "limited"),
        x=integral("stairs"),
    )
    assert d.run(t_end=5, dt=0.37).final["x"] == pytest.approx(13.75, rel=1e-13)


@pytest.mark.parametrize("hold", [False, True])
def test_the_solver_lands_on_every_knot_of_a_table(hold):
    rng = np.random.default_rng(1)
    times, values = np.cumsum(rng.exponential(size=300) ** 3), rng.normal(size=300)
    d = wire(u=Table(times=times, values=values, hold=hold), x=integral("u"))
    area = np.diff(times) @ (values[:-1] if hold else (values[:-1] + values[1:]) / 2)
    assert d.run(t_start=times[0], t_end=times[-1]).final["x"] == pytest.approx(area, abs=1e-9)


def test_pulses_at_any_scale_and_start():
    d = wire({"unit": 1.0}, p=Pulse(cycle="unit", width="unit/100", start="-1e7*unit"), x=integral("p/unit"))
    plain = wire({"unit": 1.0}, x=integral("(t % unit < unit/100)/unit"))
    for model in d.compile(t_end=1), plain.compile(t_end=1):
        for unit, start in (1e-9, 0), (1e9, 0), (0.1, -2), (1, -1e6), (1, 1e6):
            result = model.run(t_start=start, t_end=start + 49.5 * unit, parameters={"unit": unit})
            assert result.final["x"] == pytest.approx(0.5, abs=1e-6), (unit, start)


@pytest.mark.parametrize("settings", SOLVERS)
def test_pulse_width_modulation_follows_a_held_duty(settings):
    d = wire(duty=(SampleHold(period=0.1), "clip(1.3*sin(t), 0, 1)"), x=integral("(t/0.1) % 1 < duty"))
    expected = 0.1 * np.clip(1.3 * np.sin(np.arange(100) / 10), 0, 1).sum()
    assert d.run(t_end=10, **settings).final["x"] == pytest.approx(expected, rel=1e-12)


def test_a_jump_within_rounding_of_a_sampling_instant_belongs_to_it():
    formulas = {
        "t >= 3*0.1": lambda k: k >= 3,
        "t > 0.7 - 0.4": lambda k: k > 3,
        "t == 3*0.1": lambda k: k == 3,
        "floor(t/0.1)": lambda k: k,
        "ceil(t/0.1)": lambda k: k,
        "t // 0.1": lambda k: k,
        "t % 0.3 < 0.1": lambda k: k % 3 == 0,
        "t % 0.1 > 0.05": lambda k: 0 * k,
        "(t - 0.1) % 0.4 >= 0.2": lambda k: (k - 1) % 4 >= 2,
        "(t + 100) % 0.3 < 0.1": lambda k: (k + 1000) % 3 == 0,
        "floor((t + 100)/0.1)": lambda k: k + 1000,
        "sign(t - 3*0.1)": lambda k: np.sign(k - 3),
        "table": lambda k: np.minimum(k, 49),
    }
    table = Table(times=0.1 * np.arange(50), values=np.arange(50.0), hold=True)
    d = wire(table=table, s=(SampleHold(period=0.1), f"[{', '.join(formulas)}]"))
    for found, (formula, expected) in zip(d.run(t_end=200)["s"].T, formulas.items(), strict=True):
        assert_array_equal(found, expected(np.arange(2001)), formula)


@pytest.mark.parametrize("settings", SOLVERS)
def test_each_replica_jumps_at_its_own_time(settings):
    d = wire({"on": {"uniform": [0, 1]}}, u=Step(time="on"), x=integral("u"))
    result = d.run(t_end=1, replicas=100, seed=1, **settings)
    assert_allclose(result.final["x"], 1 - result.parameters["on"], atol=1e-13)


def test_a_jump_moves_when_its_parameter_is_set():
    sim = wire({"on": 5.0}, x=integral("t > on")).start(dt=0.25)
    sim.advance(1)
    sim.set("on", 1.1)
    sim.advance(2)
    assert sim["x"] == pytest.approx(0.9, rel=1e-13)


def test_a_jump_may_be_timed_from_an_event():
    class OneShot(wl.Block):
        u = wl.Input()
        since = wl.State(-np.inf)

        @wl.output
        def y(self, t, since):
            return t - since < 1e-3

        @wl.crossing("up")
        def edge(self, u):
            return u

        @edge.reset
        def start(self, t):
            return {"since": t}

    d = wire(shot=(OneShot(), "-cos(t)"), x=integral("shot"))
    assert d.run(t_end=20).final["x"] == pytest.approx(3e-3, rel=1e-9)


@pytest.mark.parametrize("settings", SOLVERS)
def test_jumps_are_the_same_in_lanes_in_pieces_and_with_any_recording(settings):
    d = wire({"w": {"uniform": [0.1, 0.2]}}, x=integral("(t % 0.3 < w) - x"))
    assert_same_bits_however_run(d, ["x"], 3, (0.3, 0.9, 1.11) if settings else (), **settings)


@pytest.mark.parametrize(
    ("formula", "area"),
    [
        ("sign(sin(t)) + 1", 20 * np.pi),
        ("sin(10*t) > 0.99", 20 * np.arccos(0.99)),
        ("relu(sin(10*t) - 0.99) > 0", 20 * np.arccos(0.99)),
        ("cos(t) < 1", 20 * np.pi),
        ("log(sin(t)) < 0", 10 * np.pi),
        ("sum(cos([t, 2*t]) > 0.9999)", 40 * np.arccos(0.9999)),
    ],
)
def test_an_adaptive_solver_locates_comparisons_of_curves_in_time(formula, area):
    result = wire(x=integral(formula)).run(t_end=20 * np.pi)
    assert result.final["x"] == pytest.approx(area, rel=1e-7)


def test_located_switches_in_time_are_listed_under_t():
    assert_allclose(wire(x=integral("cos(t) > 0")).run(t_end=5).events["t"], [np.pi / 2, 3 * np.pi / 2])


def test_sinusoidal_pulse_width_modulation_has_the_fundamental_of_its_reference():
    d = wire(u="1 if 0.8*sin(2*pi*t) > 4*abs(200*t % 1 - 0.5) - 1 else -1", x=integral("2*u*sin(2*pi*t)"))
    assert d.run(t_end=1).final["x"] == pytest.approx(0.8, abs=1e-6)


@pytest.mark.parametrize("formula", ["sin(t)**2 + cos(t)**2 >= 1", "exp(log(1 + t)) > 1 + t"])
def test_a_comparison_of_rounding_noise_is_named_with_its_block(formula):
    with pytest.raises(wl.SimulationError, match=r"'x'.*a comparison.*rounding noise"):
        wire(other=integral("cos(t) > 0"), x=integral(formula)).run(t_end=10)


def test_a_margin_settles_a_comparison_of_equal_values():
    assert wire(x=integral("sin(t)**2 + cos(t)**2 >= 1 - 1e-9")).run(t_end=10).final["x"] == pytest.approx(10)


def test_a_comparison_that_really_jumps_is_not_taken_for_noise():
    result = wire(x=integral("floor(sin(t)) > -0.5")).run(t_end=3000 * np.pi)
    assert result.final["x"] == pytest.approx(1500 * np.pi, rel=1e-9)


@pytest.mark.parametrize("solver", ["rk45", "stiff"])
@pytest.mark.parametrize("wave", ["sin(t)", "late"])
def test_step_control_takes_care_over_jumps_that_are_not_located(solver, wave):
    delayed = {"late": (Delay(delay=0.5), "sin(t)")} if wave == "late" else {}
    result = wire(x=integral(f"floor({wave})"), **delayed).run(t_end=20, solver=solver)
    # Each of the six jumps may cost about the tolerance.
    assert result.final["x"] == pytest.approx(-3 * np.pi, rel=1e-5)


@pytest.mark.parametrize("settings", [{}, {"solver": "stiff"}, {"dt": 0.001}])
def test_a_condition_in_time_spares_its_branch_the_point_where_that_has_no_value(settings):
    areas = {
        "sin(t)/t if t > 0 else 1": sici(2)[0],
        "sin(t - 1)/(t - 1) if t != 1 else 1": 2 * sici(1)[0],
        "(1 - t)*log(1 - t) if t < 1 else 0": -0.25,
        "exp(-1/t)/t**2 if t > 0 else 0": np.exp(-0.5),
        "(t % 0.1)**1.5": 20 * 0.1**2.5 / 2.5,
    }
    final = wire(x=(Integrator(), f"[{', '.join(areas)}]")).run(t_end=2, **settings).final
    assert_allclose(final["x"], list(areas.values()), rtol=1e-4)
