import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.linalg import expm, solve_continuous_lyapunov
from study_diagrams import GALLERY, TIGHT, diagram
from wiring import Starts

import wireloom as wl
from wireloom_blocks import Gain, Integrator, TimeStatistics, WhiteNoise

LAG = """
w = { type = "WhiteNoise", intensity = "q" }
x = { type = "Integrator", inputs = ["w - x"], initial = "a" }
"""


def test_each_source_has_its_share():
    moments = wl.propagate(diagram(LAG, "q = 3\na = { uniform = [1, 3] }"), t_end=2, **TIGHT)
    decay = np.exp(-2 * moments.t)
    assert moments.sources == ["w", "a"]
    assert_allclose(moments.mean["x"], 2 * np.sqrt(decay), atol=1e-8)
    assert_allclose(moments.share["x"]["w"], 1.5 * (1 - decay), atol=1e-8)
    assert_allclose(moments.share["x.y"]["a"], decay / 3, atol=1e-8)
    assert_allclose(moments.cov("x", "x"), 1.5 * (1 - decay) + decay / 3, atol=1e-8)
    assert np.isinf(moments.var["w"]).all()
    assert np.isinf(moments.cov("w", "w")).all()


@pytest.mark.parametrize("size", [1e-30, 1e-12, 1.0, 1e12])
def test_variances_of_any_size_are_accurate_with_default_tolerances(size):
    d = diagram(LAG, f"q = {size}\na = {{ normal = [0, {size**0.5}] }}")
    moments = wl.propagate(d, t_end=5, record_every=1)
    decay = np.exp(-2 * moments.t)
    assert_allclose(moments.share["x"]["w"] / size, (1 - decay) / 2, atol=1e-5)
    assert_allclose(moments.share["x"]["a"] / size, decay, atol=1e-5)


def test_an_effect_that_cancels_to_rounding_does_not_stall_the_run():
    d = diagram(
        """
        v = { type = "Integrator", inputs = ["-(m * 9.7 * sin(x)) / m"] }
        x = { type = "Integrator", inputs = ["v"], initial = 1 }
        """,
        "m = { normal = [3.3, 0.1] }",
    )
    assert wl.propagate(d, t_end=5).var["x"].max() < 1e-24


@settings(derandomize=True, max_examples=4, deadline=None)
@given(st.integers(0, 10**6))
def test_a_linear_system_solves_lyapunovs_equation(seed):
    rng = np.random.default_rng(seed)
    a, root = rng.normal(size=(3, 3)) - 4 * np.eye(3), rng.normal(size=(3, 3))
    d = wl.Diagram(parameters={"a": a, "q": root @ root.T})
    d.add("w", WhiteNoise(intensity="q"))
    d.add("x", Integrator(initial=np.zeros(3)), inputs=["a @ x + w"])
    steady, flow = solve_continuous_lyapunov(a, -root @ root.T), expm(a)
    moments = wl.propagate(d, t_end=1, **TIGHT)
    assert_allclose(moments.cov("x", "x")[-1], steady - flow @ steady @ flow.T, atol=1e-7)


def test_a_held_draw_stays_correlated_with_what_integrates_it():
    d = diagram("""
    u = { type = "UniformNoise", low = 1, high = 4, period = 0.5 }
    x = { type = "Integrator", inputs = ["u"] }
    """)
    moments = wl.propagate(d, t_end=1.25, record_every=0.25, **TIGHT)
    whole, part = np.divmod(moments.t, 0.5)
    assert_allclose(moments.mean["x"], 2.5 * moments.t, atol=1e-10)
    assert_allclose(moments.var["x"], 0.75 * (whole * 0.25 + part**2), atol=1e-10)
    assert_allclose(moments.cov("x", "u"), 0.75 * part, atol=1e-10)


def test_coloured_noise_is_stationary_from_the_start():
    d = diagram("""
    c = { type = "ColoredNoise", std = 2, tau = 0.5, period = 0.1 }
    before = { type = "UnitDelay", inputs = ["c"] }
    """)
    moments = wl.propagate(d, t_end=1)
    assert_allclose(moments.var["c"], 4)
    assert_allclose(moments.cov("c", "before")[1:], 4 * np.exp(-0.2))


def test_a_first_value_shares_the_first_draw():
    d = diagram('n = { type = "GaussianNoise", std = 3, period = 1, offset = 0.5 }')
    d.add("kept", Starts(), inputs=["n"])
    assert_allclose(wl.propagate(d, t_end=2, record_every=0.5).cov("n", "kept"), [9, 9, 9, 0, 0])


def test_clocks_that_coincide_read_the_values_from_before():
    d = diagram(
        """
        a = { type = "UnitDelay", period = 1, initial = "p", inputs = ["b"] }
        b = { type = "UnitDelay", period = 2, initial = "2 * n0", inputs = ["a + n"] }
        n = { type = "GaussianNoise", period = 2 }
        """,
        "p = { normal = [0, 3] }\nn0 = { normal = [0, 1] }",
    )
    moments = wl.propagate(d, t_end=3, record_every=1)
    assert_allclose(moments.var["a"], [9, 4, 4, 10])
    assert_allclose(moments.var["b"], [4, 4, 10, 10])


def test_itos_equation_needs_no_step():
    d = diagram('x = { type = "ItoIntegrator", initial = 1, inputs = ["-x", "0.1 * x"] }')
    moments = wl.propagate(d, t_end=1, **TIGHT)
    assert_allclose(moments.var["x"], 0.01 * moments.t * np.exp(-2 * moments.t), atol=1e-10)


def test_correlated_parameters_pass_through_formulas_and_an_algebraic_loop():
    d = diagram(
        'y = { type = "Expression", formula = "(total - y**3)" }',
        'p = { mvnormal = [[1.5, 0.5], [[0.04, 0.01], [0.01, 0.09]]] }\ntotal = "p[0] + p[1]"',
    )
    assert_allclose(wl.propagate(d, t_end=1).var["y"], 0.15 / 16)


def test_many_like_blocks_keep_their_own_shares():
    d = wl.Diagram(parameters={f"a{i}": {"normal": [0, i + 1]} for i in range(20)})
    for i in range(20):
        d.add(f"w{i}", WhiteNoise(intensity=i + 1.0))
        d.add(f"x{i}", Integrator(initial=f"a{i}"), inputs=[f"w{i}"])
    shares = wl.propagate(d, t_end=2, dt=1, record=["x6"]).share["x6"]
    assert {source: share[-1] for source, share in shares.items() if share[-1]} == pytest.approx({"w6": 14, "a6": 49})


BALL = """
h = { type = "Integrator", initial = "h0", inputs = ["v"] }
v = { type = "Integrator", inputs = { u = "-2", reset = "-h", value = "-0.5 * v" } }
"""


def test_a_bounce_comes_earlier_or_later():
    # After the bounce at s = sqrt(h0): v = 3 s - 2 t, and h = s (t - s) - (t - s)**2.
    moments = wl.propagate(diagram(BALL, "h0 = { normal = [1, 0.01] }"), t_end=1.5, **TIGHT)
    assert moments.std["v"][-1] == pytest.approx(0.01 * 1.5)
    assert moments.cov("h", "v")[-1] == pytest.approx(1e-4 * 1.5 * 0.25)


def test_events_that_coincide_move_each_by_itself():
    d = diagram(BALL, "h0 = { normal = [[1, 1], [0.01, 0.02]] }")
    assert_allclose(wl.propagate(d, t_end=1.5, **TIGHT).cov("v", "v")[-1], np.diag([0.015, 0.03]) ** 2, atol=1e-10)


@pytest.mark.parametrize("step", [TIGHT, {"dt": 0.013}])
def test_switches_change_the_slope_at_moving_times(step):
    d = diagram(
        """
        s = { type = "Switch", threshold = "level", inputs = ["3", "x", "1"] }
        x = { type = "Integrator", initial = [0, 0], inputs = ["s"] }
        again = { type = "Crossing", inputs = ["s - 2"] }
        """,
        "level = { normal = [[1, 1], [0.1, 0.2]] }",
    )
    assert_allclose(wl.propagate(d, t_end=2, **step).cov("x", "x")[-1], np.diag([0.04, 0.16]), atol=1e-7)


@pytest.mark.parametrize("rate", ["1 + 2 * (x > 1)", "2 + sign(x - 1)", "1 if x <= 1 else 3"])
def test_a_jump_in_a_formula_counts_like_a_crossing(rate):
    d = diagram(f'x = {{ type = "Integrator", initial = "a", inputs = ["{rate}"] }}', "a = { normal = [0, 0.1] }")
    assert wl.propagate(d, t_end=2, dt=0.013).std["x"][-1] == pytest.approx(0.3)


@pytest.mark.parametrize("step", [{"dt": 0.01}, {"solver": "rk45"}])
def test_a_box_that_sticks_keeps_the_spread_of_its_distance(step):
    d = diagram(
        """
        v = { type = "Integrator", initial = 1, inputs = ["-mu * sign(v)"] }
        x = { type = "Integrator", inputs = ["v"] }
        """,
        "mu = { normal = [1, 0.1] }",
    )
    std = wl.propagate(d, t_end=2, **step).std
    assert_allclose([std["v"][-1], std["x"][-1]], [0, 0.05], atol=1e-7)  # x = 1/(2 mu)


def test_comparisons_without_a_jump_cost_no_events():
    rate = "sigmoid(x) + max(x, 0.5) + lookup([0, 1, 2], [1, 2, 4], x)"
    d = diagram(f'x = {{ type = "Integrator", initial = -1, inputs = ["{rate}"] }}')
    nominal = wl.propagate(d, t_end=2, dt=0.1).nominal
    assert nominal.final["x"] > 2
    assert nominal.stats["events"] == 0


def test_probes_change_nothing_even_while_they_are_empty():
    probes = """
    idle = { type = "Spectrum", period = 0.1, inputs = ["x"] }
    read = { type = "SampleStatistics", period = 0.5, inputs = ["x"] }
    """
    moments = wl.propagate(diagram(LAG + probes, "q = 2\na = 0"), t_end=1, record=["x", "read.mean"], **TIGHT)
    assert_allclose(moments.var["x"], 1 - np.exp(-2 * moments.t), atol=1e-8)
    assert pickle.loads(pickle.dumps(moments)).var["read.mean"][-1] == pytest.approx((1 - np.exp(-1)) / 4)


def test_a_state_that_rests_on_a_limit_takes_the_limits_variance():
    d = diagram(
        'x = { type = "Integrator", high = "top", inputs = ["rate"] }',
        "top = { normal = [1, 0.1] }\nrate = { normal = [1.1, 0.2] }",
    )
    shares = wl.propagate(d, t_end=2, **TIGHT).share["x"]
    assert [shares["top"][-1], shares["rate"][-1]] == pytest.approx([0.01, 0], abs=1e-10)


def test_a_relay_passes_on_the_shift_of_its_switch():
    d = diagram(
        """
        r = { type = "Relay", on_above = "top", off_below = -5, on = -2, off = 1, inputs = ["x"] }
        x = { type = "Integrator", inputs = ["r"] }
        """,
        "top = { normal = [1, 0.1] }",
    )
    assert wl.propagate(d, t_end=2, **TIGHT).std["x"][-1] == pytest.approx(0.3)


@pytest.mark.parametrize("condition", ["x - 6", "x >= 6"])
def test_a_stop_gives_the_variances_at_its_event(condition):
    d = diagram(
        f"""
        w = {{ type = "WhiteNoise", intensity = 0.04 }}
        x = {{ type = "Integrator", inputs = ["2 + w"] }}
        y = {{ type = "Integrator", inputs = ["5"] }}
        end = {{ type = "Stop", inputs = ["{condition}"] }}
        """
    )
    moments = wl.propagate(d, t_end=10, record=["x", "y", "t"], **TIGHT)
    # Brownian motion with drift m first reaches a at a time of variance a q / m**3.
    assert (moments.stopped_by, moments.t[-1]) == ("end", pytest.approx(3))
    assert [moments.var[name][-1] for name in "xyt"] == pytest.approx([0, 25 * 0.03, 0.03], abs=1e-9)


@pytest.mark.parametrize(
    ("blocks", "slopes"),
    [
        ('u = { type = "Step", time = "p", after = 3 }', (-3, 0)),
        ('u = { type = "Expression", formula = "2 * (t > p) + 5 * (t > q)" }', (-2, -5)),
        ('u = { type = "Expression", formula = "(t % p) < 0.25" }', (0, 0)),
        ('u = { type = "Expression", formula = "floor(t / p)" }', (-3, 0)),
    ],
)
def test_time_events_move_with_their_parameters(blocks, slopes):
    d = diagram(
        blocks + '\nx = { type = "Integrator", inputs = ["u"] }', "p = { normal = [1, 1] }\nq = { normal = [1, 1] }"
    )
    shares = wl.propagate(d, t_end=2.5, **TIGHT).share["x"]
    assert [shares["p"][-1], shares["q"][-1]] == pytest.approx(np.square(slopes), abs=1e-9)


def test_a_reset_by_a_step_moves_with_the_step():
    d = diagram(
        'x = { type = "Integrator", inputs = { u = "3", reset = "(t >= p) - 0.5" } }', "p = { normal = [1, 0.1] }"
    )
    assert wl.propagate(d, t_end=2, **TIGHT).std["x"][-1] == pytest.approx(0.3)


@pytest.mark.parametrize(
    ("blocks", "parameters", "match"),
    [
        (
            'w = { type = "ColoredNoise", period = 1 }\nd = { type = "Delay", delay = 1, inputs = ["w"] }',
            "",
            "'d'.*delay",
        ),
        ('a = { type = "Arrivals", interval = 1 }\ns = { type = "Sink", inputs = ["a"] }', "", "'a'.*entities"),
        ('c = { type = "Constant", value = "k" }', "k = { values = [1, 2] }", "'k'.*listed"),
    ],
)
def test_what_has_no_linear_form_is_refused_by_name(blocks, parameters, match):
    with pytest.raises(wl.DiagramError, match=match):
        wl.propagate(diagram(blocks, parameters), t_end=1)


def test_python_callbacks_and_skewed_draws_are_refused_by_name():
    class Opaque(wl.Block):
        traced = False

        @wl.output
        def y(self, t):
            return t

    class Waits(wl.Block):
        @wl.output
        def y(self, rng):
            return rng.exponential()

    for block, match in (Opaque(), "'b'.*Python"), (Waits(), "'b'.*neither Gaussian"):
        d = wl.Diagram()
        d.add("b", block)
        with pytest.raises(wl.DiagramError, match=match):
            wl.propagate(d, t_end=1)


def test_a_changed_diagram_is_not_answered_from_an_earlier_call():
    d = diagram(LAG, "q = 1\na = 0")
    first = wl.propagate(d, t_end=1).var["x"][-1]
    d.parameters["q"] = 4
    assert wl.propagate(d, t_end=1).var["x"][-1] == pytest.approx(4 * first, rel=1e-5)
    d.replace("w", WhiteNoise(intensity=9.0))
    assert wl.propagate(d, t_end=1).var["x"][-1] == pytest.approx(9 * first, rel=1e-5)


def test_the_guided_flights_miss_agrees_with_monte_carlo():
    d = wl.load(GALLERY / "guided_flight.toml")
    moments = wl.propagate(d, record=["miss"])
    sampled = d.run(replicas=2000, seed=1, record=["miss"], record_every=1)
    # A sample variance has a relative standard error of sqrt(2/n).
    assert sampled["spread.var"][-1] == pytest.approx(moments.var["miss"][-1], rel=4 * np.sqrt(2 / 2000))
    left, right = moments.plot("miss", monte_carlo=sampled).axes
    assert_allclose(left.lines[0].get_ydata(), moments.mean["miss"])
    assert right.lines[0].get_label() == "Monte Carlo"
    assert list(moments.to_pandas())[:4] == ["t", "miss.mean", "miss.var", "miss.var.wind"]


@pytest.mark.parametrize(("law", "std"), [("{ normal = [1, 0.1] }", 0.1), ("1", 0)])
def test_tolerances_pass_through_a_delay(law, std):
    d = diagram(
        'late = { type = "Delay", delay = "T", inputs = ["x"] }\n'
        'x = { type = "Integrator", initial = 1, inputs = ["-late"] }',
        f"T = {law}",
    )
    moments = wl.propagate(d, t_end=1.5, record="x")  # x = 1 - (t - T)
    assert_allclose([moments.mean["x"][-1], moments.std["x"][-1]], [0.5, std], atol=1e-6)


def test_counts_and_telegraph_signals_have_their_own_moments():
    d = diagram("""
    counts = { type = "PoissonNoise", rate = 6, period = 0.5 }
    total = { type = "Accumulator", inputs = ["counts"] }
    flips = { type = "TelegraphNoise", rate = 0.3, low = 1, high = 5, period = 1 }
    before = { type = "UnitDelay", inputs = ["flips"] }
    """)
    moments = wl.propagate(d, t_end=4)
    assert_allclose([moments.mean["total"][-1], moments.var["total"][-1]], 24)
    assert_allclose([moments.mean["flips"][-1], moments.var["flips"][-1]], [3, 4])
    assert moments.cov("flips", "before")[-1] == pytest.approx(4 * np.exp(-0.6))
    assert wl.fit(d, {"t": [2, 4], "total": [4, 8]}, "counts.rate").parameters["counts.rate"] == pytest.approx(2)
    with pytest.raises(wl.DiagramError, match=r"'counts'.*neither Gaussian"):
        wl.perturb(d, t_end=1)


def test_a_probe_that_only_a_field_reads_is_kept():
    d = wl.Diagram(parameters={"k": {"normal": [1, 0.1]}})
    d.add("seen", TimeStatistics(), ["2*t"])
    d.add("scaled", Gain(gain="seen.mean"), ["k"])
    d.add("x", Integrator(), ["scaled"])
    moments = wl.propagate(d, t_end=1, record=["x"])
    # The mean so far is t, so x = k t**2 / 2.
    assert (moments.mean["x"][-1], moments.std["x"][-1]) == pytest.approx((0.5, 0.05), rel=1e-4)
