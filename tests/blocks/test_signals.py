import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from one_block import diagram, run
from scipy import interpolate, signal, stats

import wireloom as wl
import wireloom_blocks as lib


def test_the_library_is_registered_and_documented():
    for name in lib.__all__:
        assert wl.plugins.block_types()[name] is getattr(lib, name) and getattr(lib, name).__doc__


def test_importing_the_library_loads_nothing_heavy():
    heavy = {"scipy", "pandas", "matplotlib", "pydantic"}
    code = f"import sys; from wireloom_blocks import *; print({heavy} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


@pytest.mark.parametrize(
    ("block", "inputs", "expected"),
    [
        (lib.Constant(value=[1, 2]), None, lambda t: [1, 2]),
        (lib.Sine(amplitude=2, omega=3, phase=1), None, lambda t: 2 * np.sin(3 * t + 1)),
        (lib.Ramp(slope=2, start=1, initial=3), None, lambda t: 3 + 2 * max(t - 1, 0)),
        (
            lib.Chirp(omega_start=np.pi, omega_end=4 * np.pi, duration=2),
            None,
            lambda t: signal.chirp(t, 0.5, 2, 2, phi=-90),
        ),
        (lib.Step(time=1, before=-1, after=[2, 3]), None, lambda t: [2, 3] if t >= 1 else [-1, -1]),
        (lib.Pulse(width=0.5, cycle=1.5, start=1), None, lambda t: t in (1, 1.25, 2.5, 2.75)),
        (lib.Pulse(start=1), None, lambda t: t in (1, 1.25)),
        (lib.Expression(formula="t**2"), None, lambda t: t**2),
        (lib.Gain(gain=[1, -2]), ["t"], lambda t: [t, -2 * t]),
        (lib.MatrixGain(gain=[[1, 2], [3, 4]]), ["[t, 1]"], lambda t: [t + 2, 3 * t + 4]),
        (lib.Sum(signs="-+-"), ["t", 5, 1], lambda t: 4 - t),
        (lib.Product(), ["t", "t", 3], lambda t: 3 * t * t),
        (lib.Product(operations="/*"), [4, "t"], lambda t: t / 4),
        (lib.Function(name="tanh"), ["t"], np.tanh),
        (lib.Mux(), ["t", "[[1], [2]]"], lambda t: [t, 1, 2]),
        (lib.Saturation(low=1, high=2), ["t"], lambda t: min(max(t, 1), 2)),
        (lib.DeadZone(low=1, high=2), ["t"], lambda t: min(t - 1, 0) + max(t - 2, 0)),
        (lib.Quantizer(step=0.5), ["[t, -t]"], lambda t: np.ceil(2 * t) / 2 * np.array([1, -1])),
        (lib.Switch(threshold=1), [5, "t", "-t"], lambda t: 5 if t > 1 else -t),
        (lib.Switch(threshold=1, locate=False), [5, "t", "-t"], lambda t: 5 if t > 1 else -t),
        (lib.Table(times=[1, 2], values=[3, 5]), None, lambda t: np.interp(t, [1, 2], [3, 5])),
        (lib.Table(times=[1, 2], values=[[3, 4], [5, 6]], hold=True), None, lambda t: [5, 6] if t >= 2 else [3, 4]),
        (lib.Lookup(points=[1, 2], values=[3, 5]), ["t"], lambda t: np.interp(t, [1, 2], [3, 5])),
    ],
    ids=lambda value: type(value).__name__ if isinstance(value, wl.Block) else "",
)
def test_a_block_without_memory_follows_its_equation(block, inputs, expected):
    result = run(block, inputs, t_end=3, record_every=0.25)
    assert_allclose(result["b"], np.array([expected(t) for t in result.t], float), atol=1e-13, strict=True)


def test_demux_has_an_output_for_each_part():
    d = diagram(lib.Demux(sizes=[1, 2, 1]), ["[1, 2, 3, 4]"])
    d.add("last", lib.Gain(gain=2), inputs=["b.y2"])
    final = d.run(t_end=1).final
    assert [final[name].tolist() for name in ("b.y0", "b.y1", "last")] == [1, [2, 3], 8]


def test_pulses_are_integrated_exactly():
    d = diagram(lib.Pulse(amplitude=100, width=0.01, cycle=1, start=0.503))
    d.add("area", lib.Integrator(), inputs=["b"])
    assert d.run(t_end=5, dt=0.25).final["area"] == pytest.approx(5, abs=1e-10)


def test_a_table_from_a_file(tmp_path):
    (tmp_path / "log.csv").write_text("Run 3\n\nSpeed;Time;Load\n1,5;0;7\n2,5;2;9\n")
    both = run(lib.Table(file=tmp_path / "log.csv"), t_end=2, record_every=1)
    assert_array_equal(both["b"], [[1.5, 7], [2, 8], [2.5, 9]])
    assert run(lib.Table(file=tmp_path / "log.csv", columns="load"), t_end=1).final["b"].tolist() == 8


def test_a_lookup_from_shuffled_rows_agrees_with_scipy(tmp_path):
    rng = np.random.default_rng(1)
    grids, values = ([0, 1, 4], [-1, 0, 2, 3]), rng.random((3, 4))
    rows = np.column_stack([*(axis.ravel() for axis in np.meshgrid(*grids, indexing="ij")), values.ravel()])
    np.savetxt(tmp_path / "map.csv", rng.permutation(rows), delimiter=",", header="x,y,z")
    result = run(lib.Lookup(file=tmp_path / "map.csv"), ["t", "3 - t"], t_end=4, record_every=0.3)
    assert_allclose(result["b"], interpolate.interpn(grids, values, np.c_[result.t, 3 - result.t]), rtol=1e-13)
    np.savetxt(tmp_path / "map.csv", rows[1:], delimiter=",")
    with pytest.raises(wl.DiagramError, match="each point once"):
        run(lib.Lookup(file=tmp_path / "map.csv"), [0, 0], t_end=1)


@pytest.mark.parametrize(
    ("block", "inputs", "words"),
    [
        (lib.Sum(), [1, 2, 3], "signs"),
        (lib.Sum(signs="+x"), [1, 2], "signs"),
        (lib.Function(name="tahn"), [1], "Did you mean 'tan"),
        (lib.Function(name="hypot"), [1], "several arguments"),
        (lib.Demux(), ["[1, 2, 3]"], "3 elements"),
        (lib.Saturation(low=2), [1], "above its 'high'"),
        (lib.Pulse(period=2), None, "'cycle'"),
        (lib.GaussianNoise(std=-1), None, "'std'"),
        (lib.WhiteNoise(intensity=[[1, 2], [2, 1]], period=1), None, "covariance"),
        (lib.Table(times=[0, 2, 1], values=[1, 2, 3]), None, "must rise"),
        (lib.Table(times=[0, 1]), None, "either"),
        (lib.Lookup(points=[[0, 1]], values=[1, 2]), [1, 2], "2 inputs"),
        (lib.Integrator(), {"u": 1, "value": 2}, "'reset'"),
        (lib.TransferFunction(num=[1, 0], den=[0, 1]), [1], "degree 1"),
        (lib.StateSpace(A=np.eye(2), B=[1], C=[1, 1]), [1], "'B'"),
        (lib.StateSpace(A=np.eye(2), B=np.eye(2), C=[1, 1]), [1], "input 'u'"),
        (lib.Relay(on_above=0, off_below=1), [1], "'off_below'"),
        (lib.StateMachine(states=["on", "off"], transitions=[["on", "of"]]), [1], "Did you mean 'off'"),
        (lib.Quantiles(levels=[95]), [1], "0.95"),
        (lib.Histogram(low=0, high=1, after=3), [1], "samples"),
    ],
    ids=lambda value: type(value).__name__ if isinstance(value, wl.Block) else "",
)
def test_a_mistake_is_named_before_the_run(block, inputs, words):
    with pytest.raises(wl.DiagramError, match=rf"(?s)'b'.*{words}"):
        run(block, inputs, t_end=1)


def draws(block, samples=50, replicas=2000):
    return run(block, t_end=(samples - 1) * block.period, replicas=replicas, seed=1, record=["b"])["b"]


@pytest.mark.parametrize(
    ("block", "law"),
    [
        (lib.GaussianNoise(mean=[1, 1], std=2, period=1), stats.norm(1, 2)),
        (lib.UniformNoise(low=2, high=5, shape=2, period=1), stats.uniform(2, 3)),
        (lib.WhiteNoise(intensity=[2, 2], period=0.5), stats.norm(0, 2)),
    ],
)
def test_each_element_draws_from_the_law_on_its_own(block, law):
    y = draws(block).reshape(-1, 2)
    assert stats.kstest(y.ravel(), law.cdf).pvalue > 1e-3
    assert abs(np.corrcoef(y.T)[0, 1]) < 4 / np.sqrt(len(y))


def test_white_noise_may_have_a_singular_covariance():
    covariance = np.array([[1, 1, 0.5], [1, 1, 0.5], [0.5, 0.5, 1]])
    y = draws(lib.WhiteNoise(intensity=covariance / 4, period=0.25)).reshape(-1, 3)
    assert_allclose(np.cov(y.T), covariance, atol=4 * np.sqrt(2 / len(y)))


@pytest.mark.parametrize("block", [lib.ColoredNoise(tau=2, period=1), lib.TelegraphNoise(rate=0.25, period=1)])
def test_correlated_noise_is_stationary_and_exact_at_a_coarse_period(block):
    y, lags = draws(block, samples=4, replicas=40_000), np.arange(4)
    assert_allclose(y.T @ y / len(y), np.exp(-abs(lags - lags[:, None]) / 2), atol=4 * np.sqrt(2 / len(y)))


def test_poisson_counts_for_small_and_large_means():
    means = np.array([0, 0.3, 31, 33, 1e4])
    y = draws(lib.PoissonNoise(rate=2 * means, period=0.5), samples=20).reshape(-1, 5)
    for counts, mean in zip(y.T, means, strict=True):
        values, times = np.unique(counts, return_counts=True)
        # Kolmogorov's bound, at a chance of 1e-3.
        assert_allclose(np.cumsum(times) / len(y), stats.poisson.cdf(values, mean), atol=1.95 / np.sqrt(len(y)))


def test_poisson_counts_follow_a_rate_that_is_a_signal():
    y = draws(lib.PoissonNoise(rate="20*t", period=1), samples=4, replicas=4000)
    means = 20 * np.arange(4)
    assert (abs(y.mean(axis=0) - means) <= 4 * np.sqrt(means / len(y))).all()


@pytest.mark.parametrize("mean", [32.0, 100.0, 1e4])
def test_the_poisson_approximation_is_as_close_as_stated(mean):
    w = np.linspace(-5, 5, 200_001)
    counts = np.arange(np.ceil(mean - 4 * mean**0.5), mean + 4 * mean**0.5)
    steps = np.interp(counts + 1, lib.sources.noise._poisson_quantile(mean, w), w)
    assert_allclose(stats.norm.cdf(steps), stats.poisson.cdf(counts, mean), rtol=0, atol=1e-5)


def test_a_binary_sequence_has_a_flat_spectrum():
    y = run(lib.PRBS(order=8), t_end=254)["b"]
    assert_allclose(abs(np.fft.rfft(y)[1:]), 16)


@pytest.mark.parametrize("order", range(2, 33))
def test_every_shift_register_has_maximal_length(order):
    step = np.eye(order, k=-1, dtype=np.uint64)
    step[0, np.array([order, *lib.sources.noise._TAPS[order]]) - 1] = 1
    length = 2**order - 1
    small = np.arange(1, 2**16 + 1)
    small = small[length % small == 0]
    # Overflow keeps the lowest bit, so these are powers modulo 2.
    repeats = [
        n for n in {*small, *(length // small)} if np.array_equal(np.linalg.matrix_power(step, n) & 1, np.eye(order))
    ]
    assert repeats == [length]
