"""Slopes at kinks, limits and peaks, which rules for single operations would count as 0."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from study_diagrams import TIGHT, diagram

import wireloom as wl
from wireloom.dynamics.tangents.kinks import piece
from wireloom.ir.node import constant, evaluate, symbol
from wireloom.ir.transforms.derivatives import jacobian

LINES = [
    "abs(x)*sign(x)",
    "max(x, 0) + min(x, 0)",
    "maximum(x, 0) - maximum(-x, 0)",
    "x*(x > 0) + x*(x < 0)",
    "0 if x == 0 else x",
    "sign(x) * lookup([0, 5, 10], [0, 5, 7], abs(x))",
    "sign(-x) * lookup([-1, 0, 5], [9, 0, -5], abs(-x))",
    "(max([x, 0, -1]) + min([x, 0, 1]))",
    "stop_gradient(x)",
]


@pytest.mark.parametrize("line", LINES)
def test_a_straight_line_in_pieces_has_its_slope_in_a_linear_model(line):
    d = diagram(f'x = {{ type = "Integrator", inputs = ["-({line})"] }}')
    assert_allclose(wl.linearize(d, "x", "x").A, [[-1]])


def test_a_straight_line_in_pieces_has_its_slope_along_a_path_that_stays_on_the_kink():
    rates = ", ".join(f"({line})" for line in LINES[:6])
    d = diagram(
        'w = { type = "WhiteNoise" }\n'
        f'x = {{ type = "Integrator", initial = "a", inputs = ["w - mean([{rates}])"] }}',
        "a = { normal = [0, 1] }",
    )
    share = wl.propagate(d, t_end=1, record="x", **TIGHT).share["x"]
    assert_allclose([share["a"][-1], share["w"][-1]], [np.exp(-2), -np.expm1(-2) / 2], rtol=1e-6)


def test_a_kink_in_an_algebraic_loop_has_its_slope():
    d = diagram('y = { type = "Expression", formula = "u - 3*abs(y)*sign(y)" }', "u = 0")
    assert_allclose(wl.linearize(d, "u", "y").D, [[0.25]])


def test_linear_departures_take_each_replica_s_own_side_of_a_kink():
    d = diagram('x = { type = "Integrator", inputs = ["abs(k)"] }', "k = { normal = [0, 1] }")
    delta = wl.perturb(d, linear=True, t_end=2, replicas=8, seed=1).delta
    assert_allclose(delta.final["x"], 2 * abs(delta.parameters["k"]))


PIECES = [
    lambda a, b: abs(a) * np.sign(b),
    np.maximum,
    np.minimum,
    lambda a, b: np.where(a >= b, a, 2 * b - a),
    lambda a, b: np.max(np.stack([a, b, -a])),
    lambda a, b: np.copysign(a, b),
    lambda a, b: a - np.floor(b),
    lambda a, b: a * np.ceil(b) + np.trunc(a + 1) * b,
    lambda a, b: a - 2 * b,
]


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.sampled_from(PIECES), st.integers(0, 9), st.integers(0, 9)), min_size=1, max_size=5))
def test_the_slopes_on_a_kink_are_those_just_beside_it(steps):
    x = symbol((2,))
    values = [x[0], x[1]]
    for function, first, second in steps:
        values.append(function(values[first % len(values)], values[second % len(values)]))
    lean = np.array([0.61, -0.37])
    (decided,), _ = piece(values[-1:], {x: constant(lean)})
    (on_the_kink,) = evaluate([jacobian(decided, x)], {x: np.zeros(2)})
    (beside,) = evaluate([jacobian(values[-1], x)], {x: 1e-7 * lean})
    # Another tie, as of a value with itself, may stay beside the kink. Only the slope along the lean is then defined.
    assert on_the_kink @ lean == pytest.approx(beside @ lean, abs=1e-5)


def slopes(blocks, names, t_end=2, **settings):
    """Return the size of the final slopes of some signals in the parameter k, at k = 1."""
    moments = wl.propagate(diagram(blocks, "k = { normal = [1, 0.01] }"), t_end=t_end, record=names, **settings)
    return [100 * moments.std[name][-1] for name in names]


@pytest.mark.parametrize(
    "level",
    [
        'x = { type = "Integrator", high = 1, inputs = ["k"] }',
        'x = { type = "Saturation", inputs = ["z"] }\nz = { type = "Integrator", inputs = ["k"] }',
        'x = { type = "Expression", formula = "min(z, 1)" }\nz = { type = "Integrator", inputs = ["k"] }',
        'x = { type = "Expression", formula = "2*(z > 1)" }\nz = { type = "Integrator", inputs = ["k"] }',
    ],
)
def test_the_time_on_a_limit_has_its_slope(level):
    assert_allclose(slopes(level + '\nspill = { type = "Integrator", inputs = ["x >= 1"] }', ["spill"]), 1, rtol=1e-5)


@pytest.mark.parametrize(
    ("blocks", "output", "slope"),
    [
        ('u = { type = "Expression", formula = "k*sin(t)" }', "max", 1),
        # Ended by a time event at t = k, with the peak 1 - exp(-k).
        ('u = { type = "Integrator", inputs = ["(t < k) - u"] }', "max", np.exp(-1)),
        # A jump at t = k, to the peak 1/k.
        ('u = { type = "Expression", formula = "(t >= k) / max(t, 0.1)" }', "max", 1),
        # A ball that falls from the height k hits the ground at the speed 2 sqrt(k), and leaves at half of it.
        *(
            (
                'h = { type = "Integrator", initial = "k", inputs = ["u"] }\n'
                'u = { type = "Integrator", inputs = { u = -2, reset = "-h", value = "-u/2" } }',
                output,
                slope,
            )
            for output, slope in [("min", 1), ("max", 0.5)]
        ),
    ],
)
def test_a_running_extreme_has_its_slope(blocks, output, slope):
    found = slopes(blocks + '\ns = { type = "TimeStatistics", inputs = ["u"] }', [f"s.{output}"], t_end=1.8, **TIGHT)
    assert_allclose(found, slope, rtol=1e-4)


def test_a_peak_is_fitted_and_under_noise_is_refused():
    blocks = 'u = { type = "Integrator", inputs = ["k*cos(t) + w"] }\ns = { type = "TimeStatistics", inputs = ["u"] }'
    d = diagram(blocks + '\nw = { type = "WhiteNoise" }', "k = 1")
    assert wl.fit(d, {"t": [3.0], "s.max": [5.0]}, "k").parameters["k"] == pytest.approx(5, rel=1e-3)
    with pytest.raises(wl.DiagramError, match="extremes of block 's'"):
        wl.propagate(d, t_end=1, record="s.max")
    assert wl.propagate(d, t_end=1, record="s.mean").var["s.mean"][-1] == pytest.approx(1 / 3, rel=1e-4)


def test_a_state_in_a_workspace_is_refused():
    class Hidden(wl.Block):
        u = wl.Input()
        x = wl.State()

        @x.update
        def add(self, u, workspace):
            workspace["sum"] = workspace.get("sum", 0.0) + u
            return workspace["sum"]

    d = wl.Diagram(parameters={"k": 1})
    d.add("b", Hidden(), inputs=["k"])
    with pytest.raises(wl.DiagramError, match=r"'b'.*workspace"):
        wl.fit(d, {"t": [1, 2], "b.x": [2, 4]}, "k")


PLANT = """
u = { type = "Layer", size = 1, weights = [[-3.0]], inputs = ["[x]"] }
x = { type = "Integrator", initial = 1, inputs = ["x + u[0]"] }
other = { type = "Integrator", inputs = [1] }
seen = { type = "SampleHold", period = 0.1, inputs = ["x"] }
"""


def train(loss):
    trainer = f'train = {{ type = "Backprop", trains = "u", rate = 0.01, period = 0.1, inputs = ["{loss}"] }}'
    return diagram(PLANT + trainer).run(t_end=1)


@pytest.mark.parametrize(
    "loss", ["x**2 + u[0]**2", "0.5*(u[0]**2 - abs(x))/2", "sum([x**2, u[0]**2])", "seen**2 + sum(u**2)"]
)
def test_a_trainer_refuses_a_summand_that_it_changes_only_through_a_state(loss):
    with pytest.raises(wl.DiagramError, match=r"only through.*optimize"):
        train(loss)


@pytest.mark.parametrize("loss", ["(u[0] + 2*x)**2", "u[0]**2 + other", "u[0]**2 + stop_gradient(u[0]*x)", "x*u[0]"])
def test_a_trainer_takes_states_as_constants_inside_a_summand(loss):
    assert train(loss).final["u.weights"] != -3


@pytest.mark.parametrize(
    "study",
    [
        lambda d: wl.propagate(d, t_end=1),
        lambda d: wl.perturb(d, t_end=1),
        lambda d: wl.linearize(d, "a", "x"),
        lambda d: wl.fit(d, {"t": [1], "x": [1]}, "a"),
        lambda d: wl.fit(d, {"t": [1], "x": [1]}, "k"),
    ],
)
def test_listed_values_are_not_run_at_their_mean(study):
    with pytest.raises(wl.DiagramError, match="listed values"):
        study(diagram('x = { type = "Integrator", inputs = ["a - k*x"] }', "a = 1\nk = { values = [1, 5] }"))
