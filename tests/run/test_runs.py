"""Whole runs: diagram parameters, what is refused before the run, and what a dropped model leaves behind."""

import gc
import weakref

import networkx as nx
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import wireloom as wl
from wireloom.backends.llvm import jit
from wireloom_blocks import Expression, Gain, GaussianNoise, Integrator, SampleHold, Sum, UnitDelay, WhiteNoise


def decay(rate=2.0):
    d = wl.Diagram(parameters={"rate": rate, "half": "rate / 2"})
    d.add("x", Integrator(initial="half"))
    d.add("loss", Gain(gain="-rate"), inputs=["x"])
    d.connect("loss", "x")
    return d


def test_a_diagram_its_graph_and_its_file_give_the_same_bits(tmp_path):
    d = decay()
    d.save(tmp_path / "decay.toml")
    others = wl.load(tmp_path / "decay.toml"), wl.Diagram.from_networkx(nx.MultiDiGraph(d.graph))
    first, *rest = (each.run(t_end=1, dt=0.01, parameters={"rate": 2.0})["x"] for each in (d, *others))
    assert first[-1] == pytest.approx(np.exp(-2), rel=1e-8)
    assert_array_equal(rest, [first, first])


def test_another_value_of_a_parameter_reaches_all_that_rests_on_it_without_compiling(monkeypatch):
    model = decay().compile(t_end=1, dt=0.01)
    first = model.run()
    monkeypatch.delattr(jit, "machine_code")
    second = model.run(parameters={"rate": 4.0}, t_end=0.5, seed=9)
    assert_allclose([first.final["x"], second.final["x"]], [np.exp(-2), 2 * np.exp(-2)], rtol=1e-7)


def test_a_model_that_serves_only_a_gradient_makes_no_machine_code_for_a_plain_run(monkeypatch):
    texts, machine_code = [], jit.machine_code
    monkeypatch.setattr(jit, "machine_code", lambda text: texts.append(text) or machine_code(text))
    found = wl.gradient(decay().compile(t_end=1, dt=0.01), "x", "rate")
    assert found.value == pytest.approx(np.exp(-2), rel=1e-7)
    assert len(texts) == 1


def test_each_replica_follows_its_own_draw():
    result = decay({"uniform": [1, 3]}).run(t_end=1, dt=0.01, replicas=101, seed=1)
    rate = result.parameters["rate"]
    assert len(set(rate)) == 101
    assert_allclose(result.final["x"], rate / 2 * np.exp(-rate), rtol=1e-7)


def test_as_many_replicas_as_elements_are_not_confused():
    d = wl.Diagram(parameters={"k": {"values": [1.0, 2.0, 3.0]}})
    d.add("g", Gain(gain="k"), inputs=["[1, 10, 100]"])
    assert_array_equal(d.run(t_end=1).final["g"], np.outer([1, 2, 3], [1, 10, 100]))


def test_a_stream_does_not_change_with_other_blocks_or_replicas():
    def draws(neighbours, replicas):
        d = wl.Diagram()
        for name in ["noise", *(f"a{i}" for i in range(neighbours))]:
            d.add(name, GaussianNoise(std=len(name)))
        return d.run(t_end=5, seed=4, replicas=replicas, record=["noise"])["noise"][:3]

    assert_array_equal(draws(0, 3), draws(20, 70))


HOLDS = {"fast": (SampleHold(period=1), ["t"]), "slow": (SampleHold(period=2), ["t"])}


@pytest.mark.parametrize(
    ("blocks", "pattern"),
    [
        ({"tank": (Integrator(), [])}, r"'tank'.*'u'"),
        ({"tank": (Integrator(), ["tnak"])}, r"'tnak'.*Did you mean 'tank'"),
        ({"tank": (Integrator(), ["tank.z"])}, r"'tank'.*z"),
        ({"mix": (Sum(), ["[1, 2]", "[1, 2, t]"])}, r"'mix'.*\(2,\).*\(3,\)"),
        ({"tank": (Integrator(initial=[1, 2]), ["[1, 2, 3]"])}, r"'tank'.*\(2,\).*\(3,\)"),
        ({"pick": (Expression(formula="[t, 1][2]"), [])}, r"'pick'.*2"),
        ({"none": (Expression(formula="[t, 1][1:1]"), [])}, r"'none'.*at least one element"),
        ({"g": (Gain(gain="nothing"), [1])}, r"'g'.*'nothing'"),
        (HOLDS | {"both": (UnitDelay(), ["fast + slow"])}, r"'both'.*two clocks"),
        ({"x": (Integrator(), [1]), "late": (UnitDelay(), ["x"])}, r"'late'.*period"),
        ({"w": (WhiteNoise(), []), "x": (Integrator(), ["w**2"])}, r"'w'.*period"),
    ],
)
def test_a_mistake_is_named_before_the_run(blocks, pattern):
    d = wl.Diagram()
    with pytest.raises(wl.DiagramError, match=pattern):
        for name, (block, inputs) in blocks.items():
            d.add(name, block, inputs=inputs)
        d.compile(t_end=1, dt=0.5)


@pytest.mark.parametrize("text", ["1,5", "2*(1,5)", "1,200 + t"])
def test_a_decimal_comma_is_not_read_as_a_vector(text):
    with pytest.raises(wl.DiagramError, match="a point for decimals"):
        Gain(gain=text)


def test_a_raise_in_a_branch_and_an_index_out_of_range_fail_the_run_when_it_gets_there():
    def depth(volume):
        if volume < 0:
            raise ValueError("the tank is empty")
        return np.cbrt(volume)

    for block, inputs, pattern in [
        (wl.block(depth)(period=1), ["2.5 - t"], "the tank is empty"),
        (Expression(formula="[4, 5, 6][t]", period=1), [], "from -3 to 2"),
    ]:
        d = wl.Diagram()
        d.add("b", block, inputs=inputs)
        with pytest.raises(wl.SimulationError, match=pattern) as caught:
            d.run(t_end=9)
        assert (caught.value.block, caught.value.time) == ("b", 3)


def test_globals_are_read_at_each_compile():
    gains = [2.0]
    d = wl.Diagram()
    d.add("b", wl.block(lambda t: gains[0] * t)())
    before = d.run(t_end=3).final["b"]
    gains[0] = -1.0
    assert (before, d.run(t_end=3).final["b"]) == (6, -3)


@pytest.mark.parametrize("settings", [{}, {"debug": True}, {"replicas": 20}], ids=str)
def test_a_dropped_model_leaves_only_its_machine_code(settings):
    def work():
        kind = wl.block(lambda u: -u)
        d = wl.Diagram()
        d.add("b", kind(), inputs=["x"])
        d.add("x", Integrator(initial=1.0), inputs=["b"])
        model = d.compile(t_end=1, dt=0.5, **settings)
        return [weakref.ref(each) for each in (kind, d, model, model.run())]

    references = work()
    gc.collect()
    assert [reference() for reference in references] == [None] * 4
