"""Gillespie's process."""

import numpy as np
import pytest
from scipy import linalg, stats
from wiring import assert_same_bits_however_run, wire

import wireloom as wl
import wireloom_blocks as b

pytestmark = pytest.mark.filterwarnings("error")
BIRTH_AND_DEATH = b.Reactions(initial=[0], changes=[[1], [-1]])


def assert_follows(counts, chances):
    """Pearson's test, with the rare counts left together."""
    common = np.flatnonzero(chances * len(counts) > 10)
    found = np.array([np.sum(counts == count) for count in common])
    expected = chances[common] * len(counts)
    rest = len(counts) - expected.sum()
    assert np.sum((found - expected) ** 2 / expected) < stats.chi2.isf(1e-4, len(common))
    assert abs(len(counts) - found.sum() - rest) < 5 * np.sqrt(rest + 1)


def test_dimers_follow_the_master_equation():
    reactions = b.Reactions(initial=[12, 0], changes=[[-2, 1], [2, -1]])
    result = wire(n=(reactions, "[0.1*n[0]*(n[0] - 1), n[1]]")).run(t_end=0.4, replicas=20_000, seed=1)
    dimers = np.arange(7.0)
    flows = np.diag((0.1 * (12 - 2 * dimers) * (11 - 2 * dimers))[:-1], 1) + np.diag(dimers[1:], -1)
    assert_follows(result.final["n"][:, 1], linalg.expm(0.4 * (flows - np.diag(flows.sum(axis=1))))[0])
    assert np.all(result.final["n"] @ [1, 2] == 12)


@pytest.mark.parametrize(
    ("births", "mean"),
    [
        ((b.SampleHold(period=0.5), "8*(t % 1 < 0.5)"), 8 * (np.exp(-1.5) - np.exp(-2) + np.exp(-0.5) - np.exp(-1))),
        ((b.Integrator(), 5), 5 * (1 + np.exp(-2))),
    ],
)
def test_rates_may_pause_or_follow_a_continuous_signal(births, mean):
    d = wire(births=births, n=(BIRTH_AND_DEATH, "[births, n[0]]"))
    assert_follows(d.run(t_end=2, replicas=10_000, seed=1).final["n"][:, 0], stats.poisson.pmf(np.arange(40), mean))


def test_rates_that_follow_the_time_are_exact_without_a_solver():
    means = {
        "3 + 3*sin(5*t)": 6 + 0.6 * (1 - np.cos(10)),
        "1e6*exp(-((t - 1.3)/1e-6)**2)": np.sqrt(np.pi),
        "8*(t % 0.1 < 0.03)": 4.8,
        "(t - 1)**power": 2 / 5,
        "4*(cos(pi*t) > 0.5)": 8 / 3,
        "ramp": 3,
    }
    births = b.Reactions(initial=np.zeros(len(means)), changes=np.eye(len(means)))
    d = wire({"power": 4.0}, ramp=b.Table(times=[0, 1, 2], values=[0, 3, 0]), n=(births, f"[{', '.join(means)}]"))
    result = d.run(t_end=2, replicas=10_000, seed=1)
    for counts, mean in zip(result.final["n"].T, means.values(), strict=True):
        assert_follows(counts, stats.poisson.pmf(np.arange(40), mean))
    assert np.array_equal(result.final["n.count"], result.final["n"].sum(axis=1))
    assert result.stats["steps"] == result.stats["events"] == 0


def test_a_rate_of_the_time_and_the_counts_gives_the_same_bits_however_it_is_run():
    d = wire(n=(b.Reactions(initial=40, changes=[-1]), "n*(1 + cos(3*t))"))
    survivors = d.run(t_end=1, replicas=10_000, seed=1).final["n"]
    assert_follows(survivors, stats.binom.pmf(np.arange(41), 40, np.exp(-1 - np.sin(3) / 3)))
    assert_same_bits_however_run(d, ["n"], 1, pauses=(0.3, 0.7))


def test_the_counts_drive_an_equation_and_end_the_run():
    d = wire(n=(b.Reactions(initial=3, changes=[-1]), "n"), life=(b.Integrator(), "n"), end=(b.Stop(), "n == 0"))
    result = d.run(t_end=99, replicas=4000, seed=1)
    assert stats.kstest(result.final["life"], stats.gamma(3).cdf).pvalue > 1e-4
    assert stats.kstest(result.t_final, lambda t: (1 - np.exp(-t)) ** 3).pvalue > 1e-4
    assert np.all(result.final["n.count"] == 3)


def test_lanes_rows_pauses_and_checkpoints_change_no_bit(tmp_path):
    d = wire({"k": 50.0}, n=(BIRTH_AND_DEATH, "[k, n[0]]"))
    assert_same_bits_however_run(d, ["n", "n.count"], 5, pauses=(0.3, 2))
    sim = d.start(seed=1)
    sim.advance(1)
    sim.save(tmp_path / "run.ckpt")
    resumed = wl.resume(tmp_path / "run.ckpt")
    for run in sim, resumed:
        run.advance(3)
        run.set("k", 0)
        run.advance(99)
    assert resumed["n.count"] == sim["n.count"] > 200
    assert sim["n"] == 0


def test_a_row_for_each_step_shows_each_reaction():
    result = wire(n=(BIRTH_AND_DEATH, "[3, n[0]]")).run(t_end=5, seed=1, record_at="steps")
    assert np.abs(np.diff(result["n"][:, 0])).sum() == result.final["n.count"] > 10


def test_a_disabled_subsystem_has_no_reactions_and_a_restart_draws_anew():
    inner = wire(n=(b.Reactions(initial=0, changes=[1]), 1))
    d = wire(s=b.Subsystem(diagram=inner, outputs=["n"], enable="t % 2 < 1", restart=True))
    first, second = d.run(t_end=3.5, replicas=5000, seed=1, record=["s"], record_at=[1.5, 3.5])["s"].T
    assert_follows(second, stats.poisson.pmf(np.arange(20), 1))
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.06


@pytest.mark.parametrize(
    ("rates", "error", "why"),
    [
        ("[5 - 2*n[0], 0]", wl.SimulationError, "'n' failed at t.*below 0"),
        ("[1e-3*sin(t), 0]", wl.SimulationError, r"'n' failed at t = 3\.[12].*below 0"),
        ("[exp(n[0]), 0]", wl.SimulationError, "explode"),
        ("[1, 2, 3]", wl.DiagramError, "has 2 reactions"),
    ],
)
def test_bad_rates_are_errors(rates, error, why):
    with pytest.raises(error, match=why):
        wire(n=(BIRTH_AND_DEATH, rates)).run(t_end=99, seed=1)


def test_a_study_that_needs_slopes_refuses_by_name():
    d = wire({"k": 1.0}, n=(b.Reactions(initial=0, changes=[1]), "k"))
    with pytest.raises(wl.DiagramError, match="'n' jumps at random times"):
        wl.fit(d, {"t": [0, 1, 2], "n": [0, 2, 4]}, ["k"])
