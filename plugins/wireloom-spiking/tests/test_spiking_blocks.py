"""The blocks against closed forms, SciPy and Brian2."""

from functools import cache
from pathlib import Path

import exact_network
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib.figure import Figure
from scipy import stats
from scipy.integrate import solve_ivp
from scipy.special import exprel

import wireloom as wl
import wireloom_spiking
from wireloom_spiking import LIF, STDP, HodgkinHuxley, Izhikevich, Poisson, Rate, Synapses, raster, spike_times

pytestmark = pytest.mark.filterwarnings("error::wireloom.FallbackWarning")
EXAMPLES = Path(wireloom_spiking.__file__).parent / "diagrams"


def alone(block, source, **parameters):
    d = wl.Diagram(parameters=parameters, settings={"record": [], "rtol": 1e-9})
    d.add("n", block, inputs=[source])
    return d


def trains(result, name, size):
    times, neurons = spike_times(result, name)
    return [times[neurons == neuron] for neuron in range(size)]


@cache
def three_neurons():
    block = LIF(size=3, tau="tau", refractory="pause")
    return alone(block, "current", tau=1.0, pause=1.0, current=np.ones(3)).compile(t_end=200)


@settings(derandomize=True, deadline=None, max_examples=25)
@given(st.floats(5, 30), st.sampled_from([0, 0.3, 2, 7]), st.lists(st.floats(16, 100), min_size=2, max_size=2))
def test_integrate_and_fire_keeps_its_closed_form_rate(tau, pause, currents):
    result = three_neurons().run(parameters={"tau": tau, "pause": pause, "current": [*currents, 14.9]})
    *firing, silent = trains(result, "n", 3)
    assert not len(silent)
    for times, current in zip(firing, currents, strict=True):
        rise = tau * np.log(current / (current - 15))
        np.testing.assert_allclose(times, np.arange(rise, 200, rise + pause), rtol=1e-6)


def test_izhikevich_neurons_spike_when_scipy_says():
    c, d = [-65, -50], [8, 2]
    found = trains(alone(Izhikevich(size=2, c=c, d=d, v=-70), 10).run(t_end=100), "n", 2)

    def peak(t, x):
        return x[0] - 30

    def slope(t, x):
        return 0.04 * x[0] ** 2 + 5 * x[0] + 150 - x[1], 0.02 * (0.2 * x[0] - x[1])

    peak.terminal = True
    for neuron, times in enumerate(found):
        wanted, x = [0], [-70, -14]
        while (part := solve_ivp(slope, (wanted[-1], 100), x, "DOP853", events=peak, rtol=1e-11, atol=1e-11)).status:
            wanted.append(part.t[-1])
            x = [c[neuron], part.y[1, -1] + d[neuron]]
        assert len(wanted) > 3
        np.testing.assert_allclose(times, wanted[1:], atol=1e-4)


@pytest.mark.parametrize("first", [-65, -40])  # At -40 the formula of a rate is 0/0.
def test_hodgkin_huxley_neurons_spike_when_scipy_says(first):
    def rates(v):
        u = v + 65  # The paper counts from rest.
        alpha = 1 / exprel(2.5 - u / 10), 0.07 * np.exp(-u / 20), 0.1 / exprel(1 - u / 10)
        return np.array(alpha), np.array([4 * np.exp(-u / 18), 1 / (np.exp(3 - u / 10) + 1), np.exp(-u / 80) / 8])

    def slope(t, x):
        (v, m, h, n), (alpha, beta) = x, rates(x[0])
        ionic = 120 * m**3 * h * (v - 50) + 36 * n**4 * (v + 77) + 0.3 * (v + 54.387)
        return 10 - ionic, *(alpha - (alpha + beta) * x[1:])

    def rising(t, x):
        return x[0]

    rising.direction, (alpha, beta) = 1, rates(first)
    x = [first, *(alpha / (alpha + beta))]
    (wanted,) = solve_ivp(slope, (0, 50), x, "DOP853", events=rising, rtol=1e-9, atol=1e-9).t_events
    firing, resting = trains(alone(HodgkinHuxley(size=2, v=first), [10, 0]).run(t_end=50), "n", 2)
    assert len(wanted) > 2 and not len(resting)
    np.testing.assert_allclose(firing, wanted, atol=1e-4)


def test_poisson_spikes_follow_a_changing_rate():
    result = alone(Poisson(size=4), "t/5").run(t_end=2000, seed=1)
    # Counted in expected spikes, t^2/10,000, the intervals are exponential with mean 1.
    intervals = [np.diff(times**2 / 1e4, prepend=0) for times in trains(result, "n", 4)]
    assert stats.kstest(np.concatenate(intervals), "expon").pvalue > 0.01
    assert result.final["n"].sum() == pytest.approx(1600, abs=4 * 40)
    assert abs(np.corrcoef(intervals[0][:300], intervals[1][:300])[0, 1]) < 4 / 300**0.5


@pytest.mark.parametrize("plastic", [False, True])
@pytest.mark.parametrize("weights", [[[1, 2, 4, 8, 16], [0, -1, 0, 3, 0]], "2*w"])
def test_synapses_add_every_spike_even_at_one_instant(weights, plastic):
    d = alone(LIF(size=5), [30, 30, 30, 30, 40], w=0.25)
    d.add("s", Synapses(weights=weights, shape=(2, 5), tau=7, plastic=plastic), inputs=["n"])
    result = d.run(t_end=50)
    times, neurons = spike_times(result, "n")
    matrix = np.full((2, 5), 0.5) if weights == "2*w" else np.array(weights)
    assert len(set(times)) < len(times)
    np.testing.assert_allclose(result.final["s"], matrix[:, neurons] @ np.exp((times - 50) / 7), rtol=1e-7)


def test_sparse_synapses_reach_just_their_targets():
    weights = np.zeros((48, 3))
    weights[[0, 5, 47], 0], weights[5, 2] = [1, -2, 4], 8
    d = alone(LIF(size=3), [30, 30, 40])
    d.add("s", Synapses(weights=weights, tau=7), inputs=["n"])
    result = d.run(t_end=50)
    times, neurons = spike_times(result, "n")
    np.testing.assert_allclose(result.final["s"], weights[:, neurons] @ np.exp((times - 50) / 7), rtol=1e-7)


def test_random_wiring_has_its_probability():
    d = alone(Synapses(weights=1, shape=(50, 40), probability=0.3, tau=np.inf), "(t > 1)*ones", ones=np.ones(40))
    assert d.run(t_end=2).final["n"].sum() == pytest.approx(600, abs=4 * 420**0.5)


def test_a_network_follows_its_exact_solution():
    network = exact_network.random_network(40, 150, inputs=10)
    wanted = exact_network.exact_spikes(network, look=0.1)
    found = spike_times(exact_network.diagram(network).run(dt=0.1), "neurons")
    assert len(wanted[0]) > 50 and found[1].tolist() == wanted[1].tolist()
    np.testing.assert_allclose(found[0], wanted[0], atol=1e-4)


def test_brian2_agrees_within_a_few_of_its_steps():
    if not exact_network.has_brian2():
        pytest.skip("Brian2 is missing: set BRIAN2_PYTHON to a Python that has it")
    network = exact_network.random_network(40, 60, inputs=10)
    theirs, _ = exact_network.brian2_spikes(network, "numpy", 0.005)
    errors = exact_network.errors(spike_times(exact_network.diagram(network).run(dt=0.1), "neurons"), theirs)
    assert len(errors) > 40 and np.median(errors) < 0.005 and errors.max() < 0.1


def plastic_pair(**rule):
    d = alone(Poisson(size=3), 80)
    d.add("post", Poisson(size=2), inputs=[60])
    d.add("s", Synapses(weights=1, shape=(2, 3), plastic=True), inputs=["n"])
    d.add("learn", STDP(trains="s", period=25, **rule), inputs=["n", "post"])
    return d


def test_plasticity_sums_every_pair_of_spikes():
    result = plastic_pair(a_plus=0.02, a_minus=0.03, tau_plus=10, tau_minus=30, low=-10).run(t_end=301, seed=2)
    for (i, j), weight in np.ndenumerate(result.final["s.weights"]):
        pre, post = trains(result, "n", 3)[j], trains(result, "post", 2)[i]
        lags = post[post <= 300, None] - pre[pre <= 300]
        change = 0.02 * np.exp(-lags[lags > 0] / 10).sum() - 0.03 * np.exp(lags[lags < 0] / 30).sum()
        assert weight == pytest.approx(1 + change, abs=1e-12) and change


def test_plasticity_keeps_weights_within_limits():
    assert (plastic_pair(a_plus=1, a_minus=0, high=1.5).run(t_end=300, seed=2).final["s.weights"] == 1.5).all()


def test_a_rate_counts_the_last_period():
    d = alone(LIF(size=2), [20, 60])
    d.add("rate", Rate(period=50), inputs=["n"])
    result = d.run(t_end=200, record=["rate.each", "rate.mean"], record_every=50)
    counts = np.transpose([np.histogram(times, np.arange(-50, 201, 50))[0] for times in trains(result, "n", 2)])
    np.testing.assert_allclose(result["rate.each"], 20 * counts)
    np.testing.assert_allclose(result["rate.mean"], 20 * counts.mean(axis=1))


def test_a_raster_marks_each_spike_of_one_replica():
    result = alone(LIF(size=2), "[0, current]", current={"values": [0, 30]}).run(t_end=20)
    (marks,) = raster(result, "n", replica=1, ax=Figure().subplots()).lines
    np.testing.assert_allclose(marks.get_xydata(), [[20 * np.log(2), 1]], rtol=1e-6)


COUNTS = "floor([3, 7]*t)"
CONFORMING = {
    "spiking.LIF": (LIF(size=2, tau=0.2, refractory=0.1), {"current": "[30, 40 + t]"}),
    "spiking.Izhikevich": (Izhikevich(size=2, v=-30), {"current": 10}),
    "spiking.HodgkinHuxley": (HodgkinHuxley(size=2), {"current": "[0, 50]"}),
    "spiking.Poisson": (Poisson(size=2), {"rate": 3000}),
    "spiking.Synapses": (Synapses(weights=[[1, 2]]), {"spikes": COUNTS}),
    "spiking.STDP": (STDP(trains="s", period=0.25), {"pre": COUNTS, "post": "floor(5*t)"}),
    "spiking.Rate": (Rate(period=0.25), {"spikes": COUNTS}),
}


@pytest.mark.parametrize("name", wireloom_spiking.wireloom_block_types())
def test_every_block_conforms(name):
    block, inputs = CONFORMING[name]
    around = wl.Diagram()
    if isinstance(block, STDP):
        around.add("s", Synapses(weights=[[1, 2]], plastic=True), inputs=[COUNTS])
    wl.testing.check_block(block, inputs=inputs, around=around, dt=0.02)


@pytest.mark.parametrize(
    ("block", "source", "message"),
    [
        (LIF(size=0), 0, "'size' must be above 0"),
        (LIF(size=2, tau=[1, 2, 3]), 0, r"'tau' has the shape \(3,\)"),
        (LIF(), [1, 2], "'size' is 1"),
        (LIF(reset=-40), 0, "'reset' must be below"),
        (LIF(v=-50), 0, "'v' must be below"),
        (Izhikevich(c=30), 0, "'c' must be below"),
        (Synapses(), 0, "needs 'weights'"),
        (Synapses(weights=[[1, 2]]), [0, 0, 0], "2 column.*3 neuron"),
        (Synapses(weights=1, shape=(10**6, 10**6)), 0, "from 1 to"),
    ],
)
def test_a_mistake_is_named(block, source, message):
    with pytest.raises(wl.DiagramError, match=message):
        alone(block, source).run(t_end=1)


def test_the_example_neurons_fire_only_after_the_step():
    result = wl.load(EXAMPLES / "spiking_neurons.toml").run()
    assert result.events["leaky"][0] == pytest.approx(20 + 20 * np.log(4), rel=1e-5)
    assert 20 < result.events["squid"][0] < result.events["chattering"][0] < 25


def test_the_example_network_fires_faster_with_more_drive():
    result = wl.load(EXAMPLES / "spiking_network.toml").run()
    rate = result["rate.mean"]
    assert rate[result.t > 200].mean() > 1.5 * rate[(result.t > 50) & (result.t < 150)].mean() > 0


def test_the_example_synapses_favour_the_inputs_that_burst():
    (weights,) = wl.load(EXAMPLES / "spiking_plasticity.toml").run().final["synapses.weights"]
    assert weights[:20].mean() > weights[20:].mean() + 1
