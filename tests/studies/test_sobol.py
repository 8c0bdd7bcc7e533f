import time

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from study_diagrams import diagram

import wireloom as wl

PRODUCT = diagram(
    'y = { type = "Expression", formula = "a*b + sum(c)" }',
    "a = { normal = [1, 1] }\nb = { choice = [0, 2] }\nc = { mvnormal = [[0, 0], [[1, -0.5], [-0.5, 2]]] }\n"
    "idle = { exponential = 1 }",
).compile(t_end=0, seed=1)


def test_the_indices_of_a_product_and_a_sum():
    # a and b each cause a variance of 1, and together 1 more. c causes 2.
    found = wl.sobol(PRODUCT, "y + 1e3", replicas=4000)
    assert_allclose(list(found.first.values()), [0.2, 0.2, 0.4, 0], atol=0.01)
    assert_allclose(list(found.total.values()), [0.4, 0.4, 0.4, 0], atol=0.01)
    assert (found.replicas, found.var) == (4096, pytest.approx(5, rel=0.01))
    assert 0 < found.first_error["a"] < 0.02
    assert "idle" in found.summary()
    assert len(found.plot().axes[0].patches) == 8


def test_noise_belongs_to_no_parameter():
    d = diagram(
        'w = { type = "WhiteNoise", intensity = 3 }\nx = { type = "Integrator", inputs = ["w + a"] }',
        "a = { normal = [0, 1] }",
    )
    found = wl.sobol(d, "x", t_end=1, dt=0.25, replicas=2**14, seed=1)
    assert_allclose([found.first["a"], found.total["a"]], 0.25, atol=0.02)


@pytest.mark.parametrize(
    ("cost", "parameters", "match"),
    [
        ("2", {}, "no path from"),
        ("c", {}, "must be one number"),
        ("yy", {}, "cost 'yy' is wrong"),
        ("log(a)", {}, "not finite"),
        ("y", {"b": {"values": [1, 2]}}, "listed values"),
    ],
)
def test_what_has_no_indices_is_refused(cost, parameters, match):
    with pytest.raises(wl.DiagramError, match=match):
        wl.sobol(PRODUCT, cost, replicas=64, parameters=parameters)


@pytest.mark.parametrize("sampling", ["sobol", "latin"])
def test_even_sampling_fills_every_interval_and_can_be_replayed(sampling):
    run = {"replicas": 128, "sampling": sampling}
    result = PRODUCT.run(**run)
    drawn = result.parameters
    for chances in stats.norm.cdf(drawn["a"], 1), stats.expon.cdf(drawn["idle"]):
        assert_array_equal(np.sort((chances * 128).astype(int)), np.arange(128))
    assert drawn["b"].sum() == 128
    assert abs(np.corrcoef(drawn["a"], drawn["idle"])[0, 1]) < 0.3
    assert PRODUCT.run(replica=77, **run).final["y"] == result.final["y"][77]
    assert_array_equal(wl.sweep(PRODUCT, {"b": [1, 2]}, **run).parameters["a"].std(axis=0), 0)
    assert not np.array_equal(PRODUCT.run(seed=2, **run).parameters["a"], drawn["a"])


def test_a_live_run_and_its_checkpoint_keep_their_even_draw(tmp_path):
    run = {"replicas": 16, "sampling": "latin"}
    PRODUCT.start(replica=5, **run).save(tmp_path / "run.ckpt")
    assert wl.resume(tmp_path / "run.ckpt")["y"] == PRODUCT.run(**run).final["y"][5]


def test_the_threads_of_a_run_share_one_table_of_points(monkeypatch):
    tables = []
    make_table = stats.qmc.Sobol.random_base2

    def slowly(engine, power):
        time.sleep(0.1)  # so that other threads come to ask
        tables.append(make_table(engine, power))
        return tables[-1]

    monkeypatch.setattr(stats.qmc.Sobol, "random_base2", slowly)
    PRODUCT.run(replicas=2**15, sampling="sobol", seed=2, threads=4)
    assert len(tables) == 1
