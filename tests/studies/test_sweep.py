import multiprocessing
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from study_diagrams import diagram

import wireloom as wl
from wireloom.backends.cpu import kernel
from wireloom.backends.llvm import jit
from wireloom.compiler import pipeline
from wireloom.run.ensemble import pieces
from wireloom_blocks import Arrivals, EnsembleStatistics, Integrator, Sink

NOISY = """
w = { type = "WhiteNoise" }
x = { type = "Integrator", initial = "a", inputs = ["w + b - k*x"] }
zero = { type = "Crossing", inputs = ["x"] }
spread = { type = "EnsembleStatistics", inputs = ["x"] }
tally = { type = "Histogram", low = -2, high = 2, bins = 4, inputs = ["x"] }
"""
PARAMETERS = "k = 1\nb = 0\na = { normal = [0, 1] }"
RUN = {"t_end": 1, "dt": 0.1, "seed": 5, "record": ["x"]}


@pytest.mark.parametrize("replicas", [None, 3, 37, 1001])
def test_each_point_is_the_run_with_its_values(replicas):
    d, grid = diagram(NOISY, PARAMETERS), {"k": np.linspace(1, 3, 5), "b": [0, -2, 2]}
    result, model = wl.sweep(d, grid, replicas=replicas, **RUN), d.compile(replicas=replicas, **RUN)
    for i, j in (0, 0), (1, 2), (3, 1), (4, 2):
        alone, point = model.run(parameters={"k": grid["k"][i], "b": grid["b"][j]}), result.point(i, j)
        assert_array_equal(point["x"], alone["x"])
        assert_array_equal(point.final["x"], alone.final["x"])
        assert_array_equal(point.parameters["a"], alone.parameters["a"])
        assert_array_equal(point["tally.counts"], alone["tally.counts"])
        assert_allclose(point["spread.var"], alone["spread.var"], rtol=1e-12)
        assert_allclose(point.final["spread.mean"], alone.final["spread.mean"], atol=1e-14)
        assert_array_equal(point.events["zero"][-1:], alone.events["zero"][-1:])


IN_STEP = """
w = { type = "WhiteNoise", shape = [%d] }
u = { type = "UniformNoise", period = 0.2 }
x = { type = "Integrator", initial = "a", inputs = ["sum(w) + u - k*x + sqrt(k + a*a)"] }
spread = { type = "EnsembleStatistics", inputs = ["x"] }
tally = { type = "Histogram", low = -2, high = 2, bins = 4, inputs = ["x"] }
"""


@pytest.mark.parametrize(
    ("points", "replicas", "elements", "width"),
    [(4, 2, 1, 4), (6, 37, 3, 4), (12, 301, 1, 8), (21, 5, 20, 4), (63, 3, 150, 4), (8, 9, 150, 2), (2, 1001, 1, 2)],
)
def test_points_are_the_runs_with_their_values_however_they_fall_on_lanes(
    monkeypatch, points, replicas, elements, width
):
    monkeypatch.setattr(jit, "register_width", lambda: width)
    d, values = diagram(IN_STEP % elements, PARAMETERS), np.linspace(1, 3, points)
    model = d.compile(replicas=replicas, **RUN)
    result = wl.sweep(model, {"k": values})
    for i in range(points):
        alone, point = model.run(parameters={"k": values[i]}), result.point(i)
        assert_array_equal(point["x"], alone["x"])
        assert_array_equal(point.final["x"], alone.final["x"])
        assert_array_equal(point.parameters["a"], alone.parameters["a"])
        assert_array_equal(point["tally.counts"], alone["tally.counts"])
        assert_allclose(point["spread.var"], alone["spread.var"], rtol=1e-12)
    assert result.parameters["k"].tolist() == np.repeat(values[:, None], replicas, 1).tolist()
    assert result.stats["steps"] == 10 * points * replicas


def test_points_fail_apart_here_and_in_other_processes():
    d, grid = diagram(IN_STEP % 1, PARAMETERS), {"k": [1, 2, 3, 4, 5, -1, 6, 7]}
    alone = d.run(replicas=50, parameters={"k": -1}, on_failure="drop", **RUN)
    assert 0 < alone.failed.sum() < 50
    with pytest.raises(wl.SimulationError, match=f"in replica {alone.failed.argmax()} with k = -1") as error:
        wl.sweep(d, grid, replicas=50, **RUN)
    assert_array_equal(error.value.result["x"][1], d.run(replicas=50, parameters={"k": 2}, **RUN)["x"])
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        result = wl.sweep(d, grid, replicas=50, on_failure="drop", executor=pool, **RUN)
    assert result.failed.sum() == alone.failed.sum() and (result.failed[5] == alone.failed).all()
    assert_allclose(result["spread.mean"][5], alone["spread.mean"], atol=1e-14)
    assert_allclose(result["spread.mean"][4], result["x"][4].mean(axis=0), atol=1e-14)


def test_executors_and_replays_give_the_same_bits():
    d, grid = diagram(NOISY, PARAMETERS), {"k": [1, 2, 3]}
    whole = wl.sweep(d, grid, replicas=70, **RUN)
    assert_array_equal(wl.sweep(d, grid, replicas=70, replica=9, **RUN)["x"], whole["x"][:, 9])
    with ThreadPoolExecutor(2) as pool:
        assert_array_equal(wl.sweep(d, grid, replicas=70, executor=pool, **RUN)["spread.var"], whole["spread.var"])


class Jitter(wl.Block):
    u = wl.Input()

    @wl.output
    def y(self, u, rng):
        return float(u) + rng.normal()


@pytest.mark.filterwarnings("ignore:.*Python")
@pytest.mark.parametrize("which", [{}, {"replicas": 1}, {"replicas": 9, "replica": 4}])
def test_points_of_one_replica_draw_what_a_single_run_draws(which):
    d = diagram(
        """
        w = { type = "ColoredNoise", std = "k", tau = 1, shape = [3], period = 0.1 }
        n = { type = "PoissonNoise", rate = "20 * k", period = 0.1 }
        x = { type = "Integrator", inputs = ["sum(w) + n - k*x"] }
        """,
        "k = 1",
    )
    d.add("j", Jitter(period=0.2), inputs=["x"])
    run, values = RUN | which | {"record": ["j"]}, np.linspace(1, 3, 41)
    with ThreadPoolExecutor(2) as pool:
        result = wl.sweep(d, {"k": values}, executor=pool, **run)
    for i in 0, 17, 40:
        assert_array_equal(result.point(i)["j"], d.run(parameters={"k": values[i]}, **run)["j"])


def test_fields_arrays_and_formulas_can_be_swept():
    d = diagram('g = { type = "Gain", gain = 1, inputs = ["sum(v) + twice"] }', 'v = [0, 0]\nk = 1\ntwice = "2 * k"')
    result = wl.sweep(d, {"g.gain": [1, 10], "v": [[1, 2], [3, 4]], "k": range(3)}, t_end=1)
    assert list(result.axes) == ["g.gain", "v", "k"]
    assert_array_equal(result.final["g"], np.multiply.outer([1, 10], np.add.outer([3, 7], [0, 2, 4])))


def test_all_points_see_the_same_arrivals():
    d = diagram(
        """
        a = { type = "Arrivals", interval = { exponential = 1 } }
        sink = { type = "Sink", inputs = ["a"] }
        x = { type = "Integrator", inputs = ["k * sink.count"] }
        """,
        "k = 1",
    )
    run = {"t_end": 10, "replicas": 3, "seed": 1, "threads": 1}
    assert_allclose(wl.sweep(d, {"k": [1, 2]}, **run).final["x"], np.outer([1, 2], d.run(**run).final["x"]))


def test_xarray_labels_the_axes():
    pytest.importorskip("xarray")
    data = wl.sweep(diagram(NOISY, PARAMETERS), {"k": [1, 2], "b": [0, 5, 6]}, replicas=4, **RUN).to_xarray()
    assert data["x"].dims == ("k", "b", "replica", "t")
    assert list(data["b"]) == [0, 5, 6]


def test_a_failure_names_its_point_or_leaves_only_its_own_probes():
    d = diagram(
        'x = { type = "Integrator", inputs = ["sqrt(k + a)"] }\ns = { type = "EnsembleStatistics", inputs = ["x"] }',
        "k = 1\na = { values = [0, 3, 8] }",
    )
    with pytest.raises(wl.SimulationError, match="in replica 0 with k = -1"):
        wl.sweep(d, {"k": [1, -1, 1, 1]}, t_end=1, dt=0.5)
    result = wl.sweep(d, {"k": [1, -1, 1, 1]}, t_end=1, dt=0.5, on_failure="drop")
    assert_array_equal(result.failed.sum(axis=1), [0, 1, 0, 0])
    assert_allclose(result.final["s.mean"], [2, (np.sqrt(2) + np.sqrt(7)) / 2, 2, 2])


@pytest.mark.parametrize(
    ("grid", "match"),
    [
        ({}, "lists of values"),
        ({"k": []}, "at least one"),
        ({"k": 3}, "at least one"),
        ({"kk": [1]}, "Did you mean 'k'"),
        ({"step": [1, 2]}, "the same in all replicas"),
    ],
)
def test_a_wrong_grid_is_refused(grid, match):
    d = diagram('n = { type = "GaussianNoise", std = "k", period = "step" }', "k = 1\nstep = 1")
    with pytest.raises(wl.DiagramError, match=match):
        wl.sweep(d, grid, t_end=1)


def test_a_probes_field_cannot_be_swept():
    class Scaled(EnsembleStatistics):
        scale: wl.Param = 1.0

    d = wl.Diagram(parameters={"k": 1, "twice": "2 * k"})
    d.add("p", Scaled(scale="twice"), inputs=["t"])
    with pytest.raises(wl.DiagramError, match="'scale' of the probe 'p'"):
        wl.sweep(d, {"k": [1, 2]}, t_end=1)


@pytest.mark.parametrize(("shape", "replicas"), [((7,), 45), ((3, 5), 13), ((2, 2), 700), ((1,), 90), ((9, 1, 4), 2)])
def test_every_run_gets_its_points_values_and_its_replicas_draws(monkeypatch, shape, replicas):
    monkeypatch.setattr(pieces, "LARGEST_PIECE", 16)
    monkeypatch.setattr(kernel, "LARGEST_CHUNK", 16)
    d = diagram(
        """
        w = { type = "WhiteNoise" }
        x = { type = "Integrator", inputs = ["w"] }
        seen = { type = "Integrator", initial = "[p0, p1, p2, a[0], a[1]]", inputs = [0] }
        """,
        "p0 = 0\np1 = 0\np2 = 0\na = { normal = [[0, 5], 1] }",
    )
    grid, run = {f"p{i}": np.arange(n) + 1.0 for i, n in enumerate(shape)}, RUN | {"replicas": replicas}
    seen = wl.sweep(d, grid, **run).final["seen"]
    for i, values in enumerate(np.meshgrid(*grid.values(), np.arange(replicas), indexing="ij")[:-1]):
        assert_array_equal(seen[..., i], values)
    assert (seen[..., 3:] == d.run(**run).parameters["a"]).all()


@pytest.mark.parametrize("compiled", [False, True])
def test_other_values_are_swept_without_tracing_again(monkeypatch, compiled):
    d = diagram('x = { type = "Integrator", initial = "a", inputs = ["k + b"] }', PARAMETERS)
    subject = d.compile(**RUN) if compiled else d
    wl.sweep(subject, {"k": [1, 2]}, parameters={"a": {"uniform": [0, 1]}, "b": 1}, **RUN)
    monkeypatch.setattr(pipeline, "trace", None)
    result = wl.sweep(subject, {"k": [3, 4, 5]}, parameters={"a": {"uniform": [10, 10]}, "b": 20}, **RUN)
    assert_allclose(result.final["x"], [33, 34, 35])


def test_a_point_has_only_what_its_own_setups_returned():
    d = wl.Diagram(parameters={"k": 1})
    d.add("x", Integrator(), ["k"])
    swept = wl.sweep(d, {"k": [1, 2, 3]}, t_end=1, replicas=2, threads=1, setup=lambda sim: float(sim["k"]))
    assert swept.point(1).returned == [2, 2]
    assert swept.point(-1).returned == [3, 3]


def test_a_repeated_value_does_not_double_the_entities_of_a_point():
    d = wl.Diagram(parameters={"gap": 1})
    d.add("come", Arrivals(interval="gap"))
    d.add("end", Sink(log=True), ["come"])
    assert wl.sweep(d, {"gap": [1, 1, 2]}, t_end=2.5).point(0).entities["end"]["done"].tolist() == [1, 2]
