"""Probes that are reduced by machine code, beside NumPy on the recorded values."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import wireloom as wl
from wireloom.backends.cpu import backend, kernel
from wireloom.run.ensemble.probing import reducers_of
from wireloom_blocks import Covariance, EnsembleStatistics, Histogram, Integrator, Quantiles, Stop, WhiteNoise

pytestmark = pytest.mark.filterwarnings("error::wireloom.FallbackWarning")
RUN = {"t_end": 1, "dt": 0.1, "seed": 3, "on_failure": "drop", "record": ["x"]}


class Everything(wl.Probe):
    """A probe in plain NumPy, whose summary grows with the replicas."""

    reports = ("median",)
    u = wl.Input()

    def summarize(self, u):
        return {"all": u.copy()}

    def merge(self, a, b):
        return {"all": np.concatenate([a["all"], b["all"]], axis=-1)}

    def report(self, summary):
        return {"median": np.median(summary["all"], axis=-1)}


class Above(wl.Probe):
    reports = ("count",)
    level: wl.Param = 0.0
    u = wl.Input()

    def summarize(self, u, counted):
        if np.any(counted & (u > 100)):
            raise ValueError("too large")
        return {"count": np.sum(counted & (u > self.level), axis=-1)}

    def merge(self, a, b):
        return {"count": a["count"] + b["count"]}

    def report(self, summary):
        return summary


def walks(stops):
    """Replicas that fail once x[0] is below -1, and may stop."""
    d = wl.Diagram(parameters={"k": 1.0})
    d.add("w", WhiteNoise(intensity=[1.0, 1.0]))
    d.add("x", Integrator(initial=[0, 1e6]), inputs=["k*w + 0*sqrt(x[0] + 1)"])
    if stops:
        d.add("out", Stop(), inputs=["x[0] > 1"])
    d.add("stats", EnsembleStatistics(), inputs=["x"])
    d.add("cov", Covariance(), inputs=["x"])
    d.add("bins", Histogram(low=-1, high=1, bins=5), inputs=["x[0]"])
    d.add("middle", Quantiles(levels=0.5, size=2**15), inputs=["x[0]"])
    return d


def check_against_numpy(result, at=()):
    x = result["x"][at]
    assert 0 < result.failed[at].sum() < len(x)
    assert_allclose(result["stats.mean"][at], np.nanmean(x, axis=0), rtol=1e-13, atol=1e-14)
    assert_allclose(result["stats.var"][at], np.nanvar(x - x[0, 0], axis=0, ddof=1), rtol=1e-12)
    assert_array_equal(result["stats.max"][at], np.nanmax(x, axis=0))
    last = x[~result.failed[at], -1]
    assert_allclose(result["cov"][at][-1], np.cov((last - x[0, 0]).T), rtol=1e-10)
    assert_array_equal(result["bins.counts"][at][-1], np.histogram(last[:, 0], np.linspace(-1, 1, 6))[0])
    assert result["middle.y"][at][-1] == pytest.approx(np.median(last[:, 0]))


@pytest.mark.parametrize("stops", [False, True])
def test_probes_agree_with_numpy_and_keep_their_bits_on_any_lanes_threads_and_windows(stops, monkeypatch):
    model = walks(stops).compile(replicas=13_001, **RUN)
    assert set(reducers_of(model.job({}))) == {"stats", "cov", "bins"}
    result = model.run(threads=2)
    check_against_numpy(result)
    monkeypatch.setattr(backend, "lanes_for", lambda program, replicas: min(replicas, 2))
    monkeypatch.setattr(kernel, "WINDOW_NUMBERS", 20_000)
    again = walks(stops).run(replicas=13_001, threads=1, **RUN)
    for name in result:
        assert_array_equal(again[name], result[name], err_msg=name)


@pytest.mark.parametrize(("points", "replicas"), [(41, 50), (2, 4099)])
def test_each_point_of_a_sweep_has_its_own_probes(points, replicas):
    result = wl.sweep(walks(False), {"k": np.linspace(1, 2, points)}, replicas=replicas, **RUN)
    for point in {0, points // 2, points - 1}:
        check_against_numpy(result, point)


@pytest.mark.parametrize(("points", "replicas"), [(1, 4171), (3, 512), (5, 100)])
def test_a_lone_probe_of_a_scalar_has_the_bits_that_it_has_beside_a_recording(points, replicas):
    """Alone it reads the rows where they lie. Some of its blocks are not full, and some have failed replicas."""
    d = wl.Diagram(parameters={"k": 1.0})
    d.add("w", WhiteNoise())
    d.add("x", Integrator(initial=1e6), inputs=["k*w + 0*sqrt(x - 1e6 + 2)"])
    d.add("stats", EnsembleStatistics(), inputs=["x"])
    gains = {"k": np.linspace(1, 2, points)}
    alone = wl.sweep(d, gains, replicas=replicas, **RUN | {"record": []})
    beside = wl.sweep(d, gains, replicas=replicas, **RUN | {"record": ["w", "x"]})
    assert beside.failed.any()
    assert_allclose(alone["stats.var"], np.nanvar(beside["x"] - 1e6, axis=1, ddof=1), rtol=1e-12)
    for name in EnsembleStatistics.reports:
        assert_array_equal(alone[f"stats.{name}"], beside[f"stats.{name}"])


def test_a_numpy_probe_may_keep_every_value():
    d = wl.Diagram(parameters={"k": {"uniform": [0, 1]}})
    d.add("all", Everything(), inputs=["k"])
    result = d.run(t_end=1, replicas=1001)
    assert result.final["all"] == np.median(result.parameters["k"])


def test_a_traced_probe_follows_its_parameters_and_raises_its_errors():
    d = wl.Diagram(parameters={"k": {"linspace": [0, 99]}, "level": 9.5})
    d.add("above", Above(level="level"), inputs=["k*t"])
    model = d.compile(t_end=1, replicas=100)
    assert model.run().final["above"] == 90
    assert model.run(parameters={"level": 49.5}).final["above"] == 50
    with pytest.raises(wl.SimulationError, match=r"'above'.*too large"):
        model.run(t_end=2)


def test_a_probe_that_cannot_be_traced_runs_as_numpy():
    class Sorted(Above):
        def summarize(self, u, counted):
            return {"count": np.array([len(np.unique(row[counted])) for row in u])}

    d = wl.Diagram(parameters={"k": {"linspace": [0, 99]}})
    d.add("distinct", Sorted(), inputs=["k"])
    with pytest.warns(wl.FallbackWarning, match="'distinct'"):
        assert d.run(t_end=1, replicas=100).final["distinct"] == 100


def test_a_probe_finds_its_input_among_many_vectors_that_are_interleaved_in_the_row():
    d = wl.Diagram()
    for k in range(20):
        d.add(f"x{k}", Integrator(initial=[k, 100 + k]), inputs=["1"])
    d.add("spread", EnsembleStatistics(), inputs=["x3"])
    result = d.run(t_end=1, dt=0.5, replicas=8, record=[f"x{k}" for k in range(20)])
    assert_allclose(result["spread.mean"][-1], [4, 104])
