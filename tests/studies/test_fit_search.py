import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from study_diagrams import GALLERY, diagram

import wireloom as wl
from wireloom.studies.fit.experiments import Comparison
from wireloom_blocks import Expression, Subsystem

DECAY = 'x = { type = "Integrator", inputs = ["-k*x"], initial = "a" }'
T = np.linspace(0.5, 6, 12)
DATA = {"t": T, "x": 2 * np.exp(-0.7 * T)}


@pytest.mark.parametrize(
    ("first", "bounds"),
    [
        ({"k": 0, "a": 0.0}, {"k": (0, 10), "a": (0, None)}),
        ({"k": 1e-12, "a": 1e-9}, {}),
        ({"k": 1e-200, "a": 1}, {}),
        ({"k": 10, "a": 5}, {"k": (0, 10), "a": (-5, 5)}),
        ({"k": 40, "a": 1}, {}),
    ],
)
def test_a_fit_leaves_zero_a_bound_and_a_plateau(first, bounds):
    found = wl.fit(diagram(DECAY, "k = 1\na = 1"), DATA, first, bounds=bounds)
    assert found.converged
    assert found.parameters == pytest.approx({"k": 0.7, "a": 2}, rel=1e-4)


def test_a_fit_leaves_a_saddle():
    d = diagram('x = { type = "Expression", formula = "exp(-p*t) + exp(-q*t)" }', "p = 1\nq = 1")
    found = wl.fit(d, {"t": T, "x": np.exp(-0.3 * T) + np.exp(-2 * T)}, ["p", "q"])
    assert_allclose(sorted(found.parameters.values()), [0.3, 2], rtol=1e-4)


@pytest.mark.parametrize(("formula", "best"), [("1 + abs(k - 2)", 2), ("1 + (k - 2)**2", 2)])
def test_a_minimum_at_a_kink_or_without_a_slope_is_a_minimum(formula, best):
    found = wl.fit(diagram(f'x = {{ type = "Expression", formula = "{formula}" }}', "k = 5"), {"t": T, "x": 0 * T}, "k")
    assert found.converged
    assert found.parameters["k"] == pytest.approx(best, abs=1e-3)


def test_a_cost_that_falls_for_ever_is_not_converged():
    d = diagram('x = { type = "Expression", formula = "1 + 1/k" }', "k = 1")
    with pytest.warns(RuntimeWarning, match="no minimum"):
        assert not wl.fit(d, {"t": T, "x": 0 * T}, "k").converged


def test_experiments_share_parameters_and_may_have_gaps(tmp_path):
    first = pd.DataFrame({"Time (s)": T, "Level (m)": 2 * np.exp(-0.7 * T), "Remark": "fine"})
    first.loc[3, "Level (m)"] = np.nan
    first.to_csv(tmp_path / "log.csv", index=False)
    second = {"t": T, "h": np.ma.masked_greater(np.where(T[2] == T, 99, -3 * np.exp(-0.7 * T)), 0)}
    experiments = [
        wl.Experiment(tmp_path / "log.csv", {"a": 2}),
        wl.Experiment(first.convert_dtypes(), {"a": 2}, sigma={"x": 3}),
        wl.Experiment(second, {"x.initial": -3}, columns={"x": "h"}),
    ]
    found = wl.fit(diagram(DECAY, "k = 1\na = 1"), experiments, "k", columns={"x": "Level (m)"})
    assert found.parameters["k"] == pytest.approx(0.7, rel=1e-5)
    assert np.isnan(found.residuals["x"]).sum() == 3
    assert_allclose(found.experiments[2].fitted["x"], -3 * np.exp(-0.7 * T), rtol=1e-4)
    assert found.diagram.parameters == {"k": found.parameters["k"], "a": 1}
    assert "nan" not in found.summary()
    assert len(found.plot().axes[1].lines) == 4
    with pytest.raises(wl.DiagramError, match="sets 'a'"):
        wl.fit(found.diagram, experiments, "a", columns={"x": "Level (m)"})


def test_fields_inside_subsystems_and_trainable_states_are_fitted():
    inner = diagram('lag = { type = "LowPass", tau = "3*scale", inputs = [1] }', "scale = 1")
    d = diagram('n = { type = "Layer", size = 1, use_bias = false, inputs = ["[plant, t]"] }')
    d.add("plant", Subsystem(diagram=inner, outputs=["lag"]))
    data = {"t": T, "n[0]": -2 * np.expm1(-T / 1.5) + 0.1 * T}
    found = wl.fit(d.compile(seed=1), data, ["plant.lag.tau", "n.weights"])
    assert found.parameters["plant.lag.tau"] == pytest.approx(1.5, rel=1e-4)
    assert_allclose(found.diagram.run(t_end=6).final["n"], data["n[0]"][-1], rtol=1e-4)
    with pytest.raises(wl.DiagramError, match=r"'n.size'.*no field"):
        wl.fit(d, data, "n.size")


def test_an_interrupted_fit_keeps_its_best_point(monkeypatch):
    simulate, points = Comparison.simulate, []

    def interrupted(self, point):
        points.append(point)
        if len(points) == 4:
            raise KeyboardInterrupt
        return simulate(self, point)

    monkeypatch.setattr(Comparison, "simulate", interrupted)
    with pytest.raises(wl.Interrupted) as caught:
        wl.fit(diagram(DECAY, "k = 1\na = 2"), DATA, "k")
    assert not caught.value.result.converged
    assert abs(caught.value.result.parameters["k"] - 0.7) < 0.1


def test_a_progress_function_cancels_a_fit():
    with pytest.raises(wl.Interrupted) as caught:
        wl.fit(diagram(DECAY, "k = 1\na = 2"), DATA, "k", progress=lambda done: False)
    assert caught.value.result.evaluations == 2


def test_trainable_states_are_swept_like_fields():
    d = diagram('n = { type = "Layer", size = 1, inputs = ["[2]"] }')
    assert_allclose(wl.sweep(d, {"n.weights": [[[1]], [[4]]]}, t_end=0).final["n"], [[2], [8]])


def test_a_network_is_fitted_to_the_noise_of_its_data_and_no_further():
    d = wl.load(GALLERY / "neural_ode.toml")
    names = ["hidden.weights", "hidden.bias", "slope.weights", "slope.bias"]
    with pytest.warns(RuntimeWarning, match="judge it by its residuals"):
        found = wl.fit(d, GALLERY / "data" / "swing.csv", names, columns={"state[0]": "angle", "state[1]": "rate"})
    assert np.std(list(found.residuals.values())) == pytest.approx(0.02, rel=0.2)
    assert found.evaluations < 150 and not found.converged


def test_a_large_array_of_very_different_sizes_reaches_its_minimum():
    rates, t = np.geomspace(1e-3, 1e2, 10), np.geomspace(1e-3, 1e3, 40)
    d = wl.Diagram(parameters={"k": 3 * rates})
    d.add("x", Expression(formula="exp(-k*t)"))
    found = wl.fit(d, {"t": t, "x": np.exp(-np.outer(t, rates))}, "k")
    assert found.converged
    assert found.parameters["k"] == pytest.approx(rates, rel=1e-4)
