from fractions import Fraction
from functools import reduce
from statistics import variance

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from one_block import run
from scipy import signal

import wireloom as wl
import wireloom_blocks as lib

RNG = np.random.default_rng(1)
DATA = RNG.standard_normal((200, 2)) @ [[1, 0.5], [0, 2]]
QUICK = settings(derandomize=True, deadline=None, max_examples=60)
CUTS = st.lists(st.integers(0, 60), max_size=5).map(sorted)
VALUES = st.lists(st.floats(-1e6, 1e6), min_size=2, max_size=60).map(np.array)


def in_chunks(probe, cuts, **inputs):
    """Return the reports for one recording time, whose replicas lie along the last axis and are cut there."""
    parts = zip(*(np.split(values[None], cuts, axis=-1) for values in inputs.values()), strict=True)
    summaries = [probe.summarize(**dict(zip(inputs, map(np.ascontiguousarray, part), strict=True))) for part in parts]
    return {name: value[0] for name, value in probe.report(reduce(probe.merge, summaries)).items()}


@QUICK
@given(VALUES, CUTS, st.sampled_from([0, 1e9, -1e14]))
def test_ensemble_statistics_match_exact_arithmetic_for_any_chunks(values, cuts, offset):
    values = values + offset
    report = in_chunks(lib.EnsembleStatistics(), cuts, u=values)
    exact = list(map(Fraction, values))
    assert report["mean"] == pytest.approx(float(sum(exact) / len(exact)), rel=1e-15, abs=1e-14 * np.ptp(values))
    assert report["var"] == pytest.approx(float(variance(exact)), rel=1e-12, abs=1e-300)
    assert report["sem"] == pytest.approx(report["std"] / np.sqrt(len(values)))
    assert (report["min"], report["max"], report["count"]) == (values.min(), values.max(), len(values))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("values", [[], [3.0], [np.inf, 1.0]])
def test_too_few_or_infinite_replicas_give_nan_without_a_warning(values):
    u = np.array(values)
    report = in_chunks(lib.EnsembleStatistics(), [0, 1], u=u)
    assert_array_equal([report["mean"], report["var"]], [values[0] if values else np.nan, np.nan])
    assert np.isnan(in_chunks(lib.Correlation(), [0, 1], u=u)["y"])
    assert_array_equal(in_chunks(lib.Quantiles(levels=0), [0, 1], u=u)["y"], min(values, default=np.nan))
    assert in_chunks(lib.Histogram(low=0, high=5), [0, 1], u=u)["counts"].sum() == np.isfinite(u).sum()


@QUICK
@given(VALUES, CUTS, st.sampled_from([16, 64]))
def test_quantiles_stay_within_their_stated_error_for_any_chunks(values, cuts, size):
    probe = lib.Quantiles(levels=[0, 0.1, 0.5, 0.77, 1], size=size)
    report = in_chunks(probe, cuts, u=values)
    assert np.all(abs(report["y"] - np.quantile(values, probe.levels)) <= report["error"] + 1e-9)
    assert_array_equal(report["y"], in_chunks(probe, [], u=values[::-1])["y"])
    assert len(values) >= size or not report["error"].any()


def test_quantiles_of_many_replicas_are_close_for_tails_and_offsets():
    rng, levels = np.random.default_rng(2), np.array([0.001, 0.1, 0.5, 0.99])
    normal = rng.standard_normal(50_000)
    u = np.stack([normal, 1e9 + normal, rng.standard_cauchy(50_000), np.exp(5 * normal)])
    y = in_chunks(lib.Quantiles(levels=levels), range(2000, 50_000, 2000), u=u)["y"]
    ranks = (u[:, None] < y[..., None]).mean(axis=-1)
    assert abs(ranks - levels).max() < 5e-4  # a quarter of a median's sampling error


def test_histograms_bin_as_numpy_does():
    u = np.r_[np.linspace(-0.3, 0.9, 13), -1, 2, 2, DATA[:, 0]]
    expected = np.histogram(u, 12, (-0.3, 0.9))[0], (u < -0.3).sum(), (u > 0.9).sum()
    probe = lib.Histogram(low=-0.3, high=0.9, bins=12)
    report = in_chunks(probe, [5, 5, 100], u=np.stack([u, u]))
    final = run(probe.replace(over="samples"), ["[data, data]"], data=u, t_end=len(u)).final
    for name, value in zip(probe.reports, expected, strict=True):
        assert_array_equal(report[name], [value, value])
        assert_array_equal(final[f"b.{name}"], [value, value])


@pytest.mark.parametrize(("kind", "reference"), [(lib.Covariance, np.cov), (lib.Correlation, np.corrcoef)])
def test_covariances_far_from_zero(kind, reference):
    far = DATA + 1e9
    expected = reference((far - 1e9).T)
    assert_allclose(in_chunks(kind(), [0, 1, 77], u=far.T)["y"], expected, rtol=1e-12)
    assert_allclose(in_chunks(kind(), [50], u=far.T, v=far[:, 1])["y"], expected[1], rtol=1e-12)
    assert_allclose(run(kind(over="samples"), ["data"], data=far, t_end=200).final["b"], expected, rtol=1e-12)
    replicas = run(kind(), ["k"], {"k": {"values": far}}, t_end=1)
    assert_allclose(replicas["b"][-1], expected, rtol=1e-12)


def test_a_cross_correlation_pairs_each_sample_with_earlier_ones():
    block = lib.Correlation(over="samples", lags=3, after=10)
    y = run(block, ["data", "data[1]"], data=DATA, t_end=200).final["b"]
    expected = [[np.corrcoef(u[10 + k :], DATA[10 : 200 - k, 1])[0, 1] for k in range(4)] for u in DATA.T]
    assert_allclose(y, expected, atol=1e-13)


def test_sample_statistics_cover_the_samples_from_after_until_before_now():
    far = DATA + 1e9
    final, used = run(lib.SampleStatistics(after=20), ["data"], data=far, t_end=150).final, far[20:150]
    expected = {"mean": used.mean(0), "rms": np.sqrt((used**2).mean(0)), "min": used.min(0), "max": used.max(0)}
    for name, value in expected.items():
        assert_allclose(final[f"b.{name}"], value, rtol=1e-15)
    assert_allclose(final["b.var"], (used - 1e9).var(0, ddof=1), rtol=1e-13)
    assert final["b.count"] == 130


def test_time_statistics_withstand_a_first_value_far_from_the_rest():
    end = 200 * np.pi
    final = run(lib.TimeStatistics(), ["1000*(t < 1e-6) + 0.01*sin(t)"], t_end=end).final
    assert final["b.mean"] == pytest.approx(1e-3 / end, rel=1e-3)
    assert final["b.var"] == pytest.approx(1 / end + 0.01**2 / 2, rel=1e-4)


def test_quantiles_of_samples_withstand_long_tails_outliers_and_trends():
    z = np.random.default_rng(0).normal(size=4000)
    t = np.arange(z.size)
    settling = 300 * -np.expm1(-t / 40) + 0.01 * z
    data = np.column_stack([np.exp(3 * z), z + 1e9 * (t == 0), settling, t, -t, z * np.exp(-t / 100)])
    levels = np.array([0.001, 0.05, 0.5, 0.95, 0.999])
    block = lib.Quantiles(levels=levels, over="samples", size=256)
    final = run(block, ["data"], data=data, t_end=z.size, record=[]).final
    assert np.all(abs(final["b.y"] - np.quantile(data, levels, axis=0).T) <= final["b.error"] * (1 + 1e-9))
    reached = np.mean(data[:, :, None] <= final["b.y"], axis=0)
    assert np.all(abs(reached - levels) < 4 / 256 * np.sqrt(levels * (1 - levels)) + 1 / z.size)
    assert final["b.y"][0, 2] == pytest.approx(1, abs=0.18)  # The median of a lognormal, to 3 standard errors.


@pytest.mark.parametrize("sketch", [None, "grid"])
def test_quantiles_of_samples_stay_within_their_stated_error(sketch):
    data = DATA * np.geomspace(1e-3, 1, 200)[:, None] + [0, 1e9]
    block = lib.Quantiles(levels=[0, 0.3, 0.5, 1], over="samples", after=5, size=64, sketch=sketch)
    result = run(block, ["data"], data=data, t_end=200)
    for now in 6, 7, 50, 200:
        miss = abs(result["b.y"][now] - np.quantile(data[5:now], block.levels, axis=0).T)
        assert np.all(miss <= result["b.error"][now] + 2 * np.spacing(abs(result["b.y"][now])))
    if sketch == "grid":
        assert np.all(2 / 62 * np.ptp(data[5:], axis=0) > result.final["b.error"].T)
    else:
        assert not result["b.error"][6:70].any()


@pytest.mark.parametrize("period", [None, 0.125])
def test_time_statistics_of_a_sine_far_from_zero(period):
    block = lib.TimeStatistics(after=1, period=period)
    final = run(block, ["0 if t < 0.5 else 1e6 + sin(2*pi*t)"], t_end=3, dt=0.01).final
    assert_allclose([final["b.mean"] - 1e6, final["b.var"], final["b.rms"] - 1e6], [0, 0.5, 2.5e-7], atol=1e-8)
    if period:
        assert (final["b.min"], final["b.max"]) == (1e6 - 1, 1e6 + 1)


def test_a_spectrum_agrees_with_welchs_method():
    final = run(lib.Spectrum(size=32, after=3, period=2), ["data"], data=DATA, t_end=200).final
    frequency, density = signal.welch(DATA[4::2].T, fs=0.5, nperseg=32, detrend=False)
    assert_allclose(final["b.frequency"], frequency)
    assert_allclose(final["b.density"], density, rtol=1e-11)


def test_a_confusion_matrix_counts_targets_by_row():
    data = [[0.7, 0.2, 0.1, 0], [0.1, 0.2, 0.7, 1], [0, 1, 0, 1], [0, 0, 1, 2]]
    final = run(lib.ConfusionMatrix(), ["data[:3]", "data[3]"], data=data, t_end=4).final
    assert (final["b.counts"].tolist(), final["b.accuracy"]) == ([[1, 0, 0], [0, 1, 1], [0, 0, 1]], 0.75)
    final = run(lib.ConfusionMatrix(), ["data[0]", "data[1]"], data=data, t_end=4).final
    assert final["b.counts"].tolist() == [[2, 1], [1, 0]]
    with pytest.raises(wl.SimulationError, match="classes"):
        run(lib.ConfusionMatrix(), ["data[0]", "data[3]"], data=data, t_end=4)


PROBES = pytest.mark.parametrize(
    "probe",
    [
        lib.EnsembleStatistics(),
        lib.SampleStatistics(after=2),
        lib.TimeStatistics(after=2),
        lib.Histogram(low=0, high=9),
        lib.Histogram(low=0, high=9, over="samples"),
        lib.Quantiles(),
        lib.Quantiles(levels=0.5, over="samples", size=16),
        lib.Covariance(),
        lib.Correlation(over="samples", lags=2),
        lib.Spectrum(size=4),
        lib.ConfusionMatrix(),
    ],
    ids=repr,
)


def probed(probe, formula, **settings):
    inputs = [formula] * (1 + isinstance(probe, lib.ConfusionMatrix))
    return run(probe, inputs, {"k": {"values": [1, 2, 3]}}, t_end=9, dt=1, **settings)


@PROBES
def test_a_nan_input_fails_the_run(probe):
    with pytest.raises(wl.SimulationError, match=r"\bb\b"):
        probed(probe, "[k, sqrt(abs(t - 1) - 0.1)]")


@PROBES
@pytest.mark.parametrize("settings", [{}, {"replica": 1}], ids=["replicas", "one"])
def test_every_probe_plots_itself(probe, settings):
    ax = Figure().add_subplot()
    probe.plot(ax, probed(probe, "[k*t, sin(t)]", **settings), "b")
    assert ax.has_data()


@pytest.mark.parametrize(("after", "mean", "var"), [(None, 2.5, 1 + 1 / 12), (2.5, 3.5, 1 / 12)])
def test_time_statistics_cover_only_the_time_for_which_they_are_enabled(after, mean, var):
    inner = wl.Diagram()
    inner.add("clock", lib.TimeStatistics(after=after), inputs=["t"])
    d = wl.Diagram()
    d.add("shift", lib.Subsystem(diagram=inner, outputs=["clock.mean"], enable="1 <= t < 2 or t >= 3"))
    final = d.run(t_end=4).final
    assert np.allclose([final["shift.clock.mean"], final["shift.clock.var"]], [mean, var])


@pytest.mark.parametrize("solver", ["rk45", "stiff"])
def test_a_running_mean_can_drive_a_state_from_the_start(solver):
    d = wl.Diagram()
    d.add("seen", lib.TimeStatistics(), ["2 + t"])
    d.add("x", lib.Integrator(), ["seen.mean"])
    # The mean so far is 2 + t/2.
    assert d.run(t_end=1, solver=solver).final["x"] == pytest.approx(2.25, rel=1e-5)
