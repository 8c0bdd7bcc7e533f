"""Envelopes, listed recording times, and single elements."""

import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import wireloom as wl
from wireloom_blocks import EnsembleStatistics, Expression, GaussianNoise, Integrator, Pulse, Sine, Stop


def oscillator(omega=1.0):
    d = wl.Diagram(parameters={"w": omega})
    d.add("x", Integrator(initial=1.0), inputs=["w*v"])
    d.add("v", Integrator(), inputs=["-w*x"])
    return d


def sawtooth():
    d = wl.Diagram()
    d.add("x", Integrator(), inputs=[1, "x - 1"])
    return d


@pytest.mark.parametrize("solver", [{}, {"dt": 1e-6, "record_every": 0.001}])
def test_the_envelope_shows_an_oscillation_that_the_rows_see_as_a_constant(solver):
    result = oscillator(2 * np.pi * 20_000).run(t_end=1, **({"rtol": 1e-8} if "dt" not in solver else {}), **solver)
    t, low, high = result.envelope("x")
    assert result["x"].min() > 0.5
    assert 1000 < len(t) <= 4096 and np.all(np.diff(t) > 0) and np.diff(t).max() < 0.002
    later = t[:-1] > 0.2
    assert_allclose([low[:-1][later], -high[:-1][later]], -1, atol=0.03)


def test_the_envelope_keeps_its_resolution_in_a_run_that_stops_early():
    d = oscillator(1e4)
    d.add("end", Stop(), inputs=["t - 1"])
    result = d.run(t_end=1e6)
    t, low, high = result.envelope("x")
    assert len(result.t) == 2 and len(t) > 1000
    assert_allclose([low.min(), high.max()], [-1, 1], atol=1e-3)


def test_the_envelope_has_the_peaks_of_a_stiff_run_whose_steps_are_backward_differences():
    d = oscillator(300.0)
    for k in range(6):
        d.add(f"lag{k}", Integrator(initial=1.0), inputs=[f"1e9*(x - lag{k})"])
    t, low, _ = d.run(t_end=1, solver="stiff", record=["lag0"], record_at=[1]).envelope("lag0")
    periods = np.flatnonzero(np.diff(t * 300 // (2 * np.pi)))
    assert_allclose(np.minimum.reduceat(low, periods)[1:-1], -1, atol=3e-3)


def test_the_ripple_inside_the_steps_of_a_converter_is_seen():
    d = wl.Diagram()
    d.add("gate", Pulse(width=5e-6, cycle=1e-5))
    d.add("slope", Integrator(initial=-1.0), inputs=["(2*gate - 1)*4e5"])
    d.add("v", Integrator(), inputs=["slope*8e5"])
    # v is made of parabolas, and is 0 at each switch.
    _, low, high = d.run(t_end=0.2, record=["v"]).envelope("v")
    assert_allclose([np.median(low[-500:]), np.median(high[-500:])], [-1, 1], atol=0.08)


def test_a_source_that_nothing_integrates_does_not_alias():
    d = wl.Diagram()
    d.add("s", Expression(formula="sin(2*pi*2048000*t)"))
    result = d.run(t_end=1)
    _, low, high = result.envelope("s")
    assert abs(result["s"]).max() < 1e-6
    assert_allclose([low.min(), high.max()], [-1, 1], atol=1e-3)


def test_the_envelope_has_both_sides_of_a_reset():
    _, low, high = sawtooth().run(t_end=9.75, record_at=[0.5, 9.5]).envelope("x")
    assert (low.min(), high.max()) == (0, pytest.approx(1))


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.integers(1, 30_000), st.integers(2, 700), st.floats(-50, 50))
def test_the_envelope_of_samples_has_exactly_their_extremes(samples, every, start):
    d = wl.Diagram()
    d.add("n", GaussianNoise(mean=[0, 5], period=1))
    times = {"t_start": start, "t_end": start + samples, "seed": 1}
    whole, thin = d.run(**times), d.run(**times, record_every=every)
    _, low, high = thin.envelope("n")
    assert_array_equal([low.min(0), high.max(0)], [whole["n"].min(0), whole["n"].max(0)])


def test_the_envelope_changes_no_bit_and_outlasts_a_checkpoint_and_a_pickle(tmp_path):
    d = oscillator(300.0)
    assert_array_equal(d.run(t_end=3)["x"], d.run(t_end=3, envelope=False)["x"])
    sim = d.start(record_every=2 * np.pi / 300)
    sim.advance(2)
    sim.save(tmp_path / "run.ckpt")
    result = pickle.loads(pickle.dumps(wl.resume(tmp_path / "run.ckpt").result()))
    assert_array_equal(result.envelope("x"), sim.result().envelope("x"))
    assert result.envelope("x").low.min() < -0.999


def test_the_plot_and_the_summary_show_what_the_rows_miss():
    result = oscillator(2 * np.pi * 1000).run(t_end=1, record=["x"])
    assert result["x"].min() > 0.9
    assert result.plot().axes[0].lines[0].get_ydata().min() < -0.99
    assert float(next(line for line in result.summary().splitlines() if line.startswith("x ")).split()[2]) < -0.99
    smooth = oscillator().run(t_end=30, record=["x"])
    assert_array_equal(smooth.plot().axes[0].lines[0].get_ydata(), smooth["x"])


def test_an_ensemble_has_no_envelope():
    with pytest.raises(wl.WireloomError, match="'replica'"):
        oscillator().run(t_end=1, replicas=2, record=["x"]).envelope("x")


@pytest.mark.parametrize("more", [{}, {"replicas": 3, "dt": 0.01}, {"replicas": 2, "setup": id, "threads": 1}])
@pytest.mark.parametrize("times", [[0.3, 1, 2.25], [0, 3], [3]])
def test_listed_times_are_the_rows_and_the_final_values_are_those_of_the_end(times, more):
    d = oscillator()
    d.add("s", EnsembleStatistics(), inputs=["x"])
    d.settings["record_every"] = 0.1
    result = d.run(t_end=3, record=["x"], record_at=times, **more)
    assert result.t.tolist() == times
    assert_allclose(np.atleast_2d(result["x"])[-1], np.cos(times), atol=1e-5)
    assert_allclose(result["s.mean"], np.cos(times), atol=1e-5)
    assert_allclose([np.mean(result.final["x"]), result.final["s.mean"]], np.cos(3), atol=1e-5)


def test_steps_are_recorded_with_both_sides_of_each_event():
    d = sawtooth()
    d.add("gate", Pulse(width=0.25, cycle=100))
    d.add("area", Integrator(), inputs=["gate"])
    result = d.run(t_end=2.5, record_at="steps")
    twice = np.flatnonzero(np.diff(result.t) == 0)
    assert_allclose(result.t[twice], [0.25, 1, 2])
    assert_allclose([result["x"][twice], result["x"][twice + 1]], [[0.25, 1, 1], [0.25, 0, 0]], atol=1e-12)
    assert result["gate"][[twice[0], twice[0] + 1]].tolist() == [1, 0]
    assert len(result.t) == result.stats["steps"] + 1 + len(twice)


def test_steps_are_recorded_past_the_end_of_the_kernels_table():
    d = wl.Diagram()
    d.add("n", GaussianNoise(period=1))
    plain, both = d.run(t_end=40_000, seed=1), d.run(t_end=40_000, seed=1, record_at="steps")
    assert_array_equal(both.t, np.repeat(plain.t, 2)[1:])
    assert_array_equal(both["n"], np.repeat(plain["n"], 2)[:-1])


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        ({"record_at": [2, 1]}, "rising"),
        ({"record_at": []}, "rising"),
        ({"record_at": [1, 4]}, "time 4, but the run is 0 to 3"),
        ({"record_at": [0.3, 0.1 + 0.2]}, "only by rounding"),
        ({"record_at": [1], "record_every": 1}, "one of them"),
        ({"record_at": "steps", "replicas": 2}, "'replica'"),
        ({"record": ["nope[1]"]}, "'record' is wrong"),
    ],
)
def test_recording_that_makes_no_sense_is_refused(wrong, message):
    with pytest.raises(wl.DiagramError, match=message):
        oscillator().run(t_end=3, **wrong)


@pytest.mark.parametrize("replicas", [None, 2])
def test_an_element_can_be_recorded_read_and_plotted(replicas):
    d = wl.Diagram()
    d.add("m", Sine(amplitude=np.arange(6.0).reshape(2, 3)))
    whole, part = (d.run(t_end=1, replicas=replicas, record=[name]) for name in ("m", "m[1][2]"))
    assert part.keys() == ["m[1][2]"]
    for found in part["m[1][2]"], whole["m[1][2]"], whole["m[1, -1]"]:
        assert_array_equal(found, whole["m"][..., 1, 2])
    assert whole.plot("m[1][2]").axes[0].lines[-1].get_ydata().max() == pytest.approx(whole["m"].max(), rel=1e-4)
    with pytest.raises(wl.WireloomError, match=r"shape \(2, 3\)"):
        whole["m[2]"]
