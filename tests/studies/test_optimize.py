import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import solve_continuous_are
from study_diagrams import diagram

import wireloom as wl
from wireloom_blocks import Integrator, Subsystem

# Costs over parameters alone need no steps, and so are cheap.
PLANE = diagram('y = { type = "Expression", formula = "a" }', "a = -1.2\nb = 1\nidle = 1").compile(t_end=0)
ROSENBROCK = "(1 - a)**2 + 100*(b - a**2)**2"


def test_the_best_linear_feedback_is_the_regulator_of_riccati():
    d = diagram(
        """
        u = { type = "Layer", size = 1, use_bias = false, weights = [[-3, -2.0]], inputs = ["[x, v]"] }
        v = { type = "Integrator", initial = "cos(angle)", inputs = ["x + u[0]"] }
        x = { type = "Integrator", initial = "sin(angle)", inputs = ["v"] }
        cost = { type = "Integrator", inputs = ["x**2 + v**2 + u[0]**2"] }
        """,
        "angle = { values = [0, 1] }",
    )
    found = wl.optimize(d, "cost", "u.weights", t_end=20)
    assert found.converged
    assert_allclose(
        found.parameters["u.weights"], -solve_continuous_are([[0, 1], [1, 0]], [[0], [1]], np.eye(2), 1)[1:], 1e-3
    )
    assert found.diagram.run(t_end=20).final["cost"].mean() == pytest.approx(found.value, rel=1e-6)
    assert found.history[0] > found.history[-1] == pytest.approx(found.value)
    assert "is at a minimum" in found.summary()
    assert len(found.plot().axes) == 2


@pytest.mark.parametrize("optimizer", ["auto", "slsqp", "cobyqa"])
def test_a_curved_valley_is_followed_to_its_end_or_to_a_bound(optimizer):
    found = wl.optimize(PLANE, ROSENBROCK, ["a", "b"], optimizer=optimizer)
    assert found.converged
    assert_allclose(list(found.parameters.values()), 1, atol=2e-3)
    found = wl.optimize(PLANE, ROSENBROCK, ["a", "b"], {"a": (None, 0.5)}, optimizer=optimizer)
    assert found.converged
    assert_allclose(list(found.parameters.values()), [0.5, 0.25], atol=1e-4)


@pytest.mark.parametrize(("unit", "size"), [(1e-9, 1e12), (1e7, 1e-20)])
def test_units_do_not_matter(unit, size):
    cost = f"{size} * (3 + (a/{unit} - 2)**2 + (b*{unit} - a/{unit})**2)"
    found = wl.optimize(PLANE, cost, {"a": unit, "b": 1 / unit})
    assert found.converged
    assert_allclose(list(found.parameters.values()), [2 * unit, 2 / unit], rtol=1e-5)


@pytest.mark.parametrize("optimizer", ["auto", "cobyqa"])
def test_constraints_are_met_from_a_start_that_breaks_them(optimizer):
    constraints = ["a**2 + b**2 <= 2", "0 < b < 5"]
    found = wl.optimize(PLANE, "a - b", ["a", "b"], constraints=constraints, optimizer=optimizer)
    assert found.converged
    assert_allclose(list(found.parameters.values()), [-1, 1], atol=2e-3)
    assert_allclose(list(found.slack.values()), [0, 1], atol=2e-3)
    with pytest.raises(wl.DiagramError, match=r"cannot be met.*'a\*\*2 \+ b\*\*2 <= -1' by 1"):
        wl.optimize(PLANE, "a - b", ["a", "b"], constraints="a**2 + b**2 <= -1", optimizer=optimizer)


def test_a_constraint_holds_a_peak():
    d = diagram(
        """
        v = { type = "Integrator", inputs = ["1 - x - 2*zeta*v"] }
        x = { type = "Integrator", inputs = ["v"] }
        s = { type = "TimeStatistics", inputs = ["x"] }
        """,
        "zeta = 0.3",
    )
    found = wl.optimize(d, "zeta", "zeta", constraints="1.1 >= s.max", t_end=10, dt=0.01)
    assert found.converged
    assert found.parameters["zeta"] == pytest.approx(np.log(10) / np.hypot(np.pi, np.log(10)), rel=1e-4)


@pytest.mark.parametrize("cost", ["(a*b - 1)**2 + (a - b)**2/10", "(a**2 - 1)**2 + b**2"])
def test_a_start_on_a_saddle_is_left(cost):
    found = wl.optimize(PLANE, cost, {"a": 0, "b": 0})
    assert found.converged
    assert found.value == pytest.approx(0, abs=1e-9)


@pytest.mark.parametrize(
    ("cost", "given"),
    [("a", {}), ("1 + exp(a)", {}), ("1/(1 + a**2)", {}), ("max(a, -2)", {}), ("cosh(a - 9)", {"iterations": 2})],
)
def test_without_a_minimum_nothing_has_converged(cost, given):
    with pytest.warns(RuntimeWarning, match="no minimum"):
        found = wl.optimize(PLANE, cost, "a", **given)
    assert not found.converged
    assert "NO MINIMUM" in found.summary()


def test_a_search_steps_back_from_runs_that_fail():
    found = wl.optimize(PLANE, "100*b - log(b)", "b")
    assert found.converged
    assert found.parameters["b"] == pytest.approx(0.01, rel=1e-5)


NOISY = diagram('w = { type = "GaussianNoise", period = 1, mean = 3 }', "a = 0").compile(t_end=0, replicas=1, seed=5)


def test_scipy_fits_one_draw_of_the_noise_and_adam_its_law():
    drawn = NOISY.run().final["w"].mean()
    assert abs(drawn - 3) > 0.5
    assert wl.optimize(NOISY, "(a - w)**2", "a").parameters["a"] == pytest.approx(drawn)
    found, again = (wl.optimize(NOISY, "(a - w)**2", {"a": 2.5}, optimizer="adam", iterations=300) for _ in range(2))
    assert found.parameters == again.parameters == {"a": pytest.approx(3, abs=0.2)}
    assert (len(found.history), found.converged) == (301, False)


def test_a_cost_that_only_jumps_is_searched_without_gradients():
    found = wl.optimize(PLANE, "abs(round(10*a) - 20)", "a")
    assert (found.optimizer, found.value) == ("cobyqa", 0)
    with pytest.raises(wl.DiagramError, match="only through a comparison"):
        wl.optimize(PLANE, "abs(round(10*a) - 20)", "a", optimizer="adam")


def test_a_queue_is_searched_without_gradients():
    d = diagram(
        """
        source = { type = "Arrivals", interval = { exponential = 1 } }
        desk = { type = "Station", service = { exponential = "1/speed" }, inputs = ["source"] }
        done = { type = "Sink", inputs = ["desk"] }
        """,
        "speed = 3\nidle = 1",
    ).compile(t_end=5000, seed=1)
    # A customer stays for 1/(speed - 1), so the best speed is 2.
    found = wl.optimize(d, "speed + done.mean_time", "speed", {"speed": (1.1, 5)})
    assert (found.optimizer, found.converged) == ("cobyqa", True)
    assert found.parameters["speed"] == pytest.approx(2, abs=0.1)
    with pytest.raises(wl.DiagramError, match="no path from"):
        wl.optimize(d, "done.mean_time", ["speed", "idle"])


@pytest.mark.parametrize("optimizer", ["auto", "adam", "cobyqa"])
def test_an_interrupt_keeps_the_best_so_far(optimizer):
    calls = iter(range(20, -1, -1))
    with pytest.raises(wl.Interrupted) as caught:
        wl.optimize(PLANE, ROSENBROCK, ["a", "b"], optimizer=optimizer, progress=lambda _: next(calls) > 0)
    best = caught.value.result
    a, b = best.diagram.parameters["a"], best.diagram.parameters["b"]
    assert best.value == pytest.approx((1 - a) ** 2 + 100 * (b - a**2) ** 2)
    assert best.value < 24.2
    assert not best.converged


@pytest.mark.parametrize(
    ("given", "match"),
    [
        ({"parameters": ["a", "idle"]}, "no path from 'idle'"),
        ({"optimizer": "adan"}, "Did you mean 'adam'"),
        ({"rate": 0.1}, "step of the optimizer 'adam'"),
        ({"optimizer": "adam", "rate": -1}, "above 0"),
        ({"iterations": 0.5}, "whole number"),
        ({"optimizer": "adam", "constraints": "a < 1"}, "takes no constraints"),
        ({"constraints": "a == 1"}, "is an inequality"),
        ({"constraints": [3]}, "is an inequality"),
        ({"constraints": "z < 1"}, "The constraint 'z < 1' is wrong"),
        ({"bounds": {"a": (0, 1)}}, "around the first value"),
    ],
)
def test_a_wrong_search_is_refused(given, match):
    with pytest.raises(wl.DiagramError, match=match):
        wl.optimize(PLANE, "a**2", **{"parameters": "a"} | given)


def test_the_best_diagram_keeps_a_parameter_that_is_named_like_a_field_of_its_subsystem():
    inner = wl.Diagram(parameters={"direction": 1.0})
    inner.add("x", Integrator(), ["direction"])
    d = wl.Diagram(settings={"t_end": 1})
    d.add("s", Subsystem(diagram=inner, outputs=["x"]))
    assert wl.optimize(d, "(s - 3)**2", "s.direction").diagram.run().final["s"] == pytest.approx(3, rel=1e-4)
