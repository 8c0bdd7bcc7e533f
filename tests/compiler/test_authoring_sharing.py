"""Blocks of one class share traces, which must never show in a result; and states grow to their right shapes."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose

import wireloom as wl
from wireloom.compiler.methods import templates
from wireloom_blocks import Integrator, Layer

pytestmark = pytest.mark.filterwarnings("error")


def finals(blocks, source="t"):
    d = wl.Diagram(parameters={"k": 3.0})
    for i, block in enumerate(blocks):
        d.add(f"b{i}", block, inputs=[source])
    final = d.run(t_end=2, record_every=1).final
    return [final[f"b{i}"].tolist() for i in range(len(blocks))]


class Line(wl.Block):
    slope: wl.Param
    level: wl.Param
    u = wl.Input()

    @wl.output
    def y(self, u):
        return self.slope * u + self.level


def test_the_order_of_keywords_does_not_confuse_two_blocks():
    assert finals([Line(slope=1, level=5), Line(level=1, slope=5)]) == [7, 11]


def test_numbers_arrays_and_formulas_mix_among_many_blocks():
    blocks = [Line(slope=i, level=1) for i in range(10)]
    blocks += [Line(slope="k", level=1), Line(slope="2*k", level="k"), Line(slope=[1, 2], level=0)]
    assert finals(blocks) == [*(2 * i + 1 for i in range(10)), 7, 15, [2, 4]]


class Choosy(wl.Block):
    a: wl.Param = 1.0
    u = wl.Input()

    @wl.output
    def y(self, u):
        if self.a < 0:
            raise ValueError(f"a is {self.a}")
        return np.array([u, self.a]) if self.a > 5 else u * self.a


def test_each_of_many_blocks_takes_the_branch_of_its_own_parameter():
    assert finals([Choosy(a=a) for a in range(12)]) == [[2, a] if a > 5 else 2 * a for a in range(12)]
    with pytest.raises(wl.DiagramError, match=r"'b12'.*a is -1"):
        finals([Choosy(a=a) for a in [*range(12), -1]])


def test_many_blocks_are_traced_a_few_times():
    calls = []

    class Counted(Choosy):
        def y(self, u):
            calls.append(None)
            return u * self.a if self.a > 50 else u

    assert finals([Counted(a=a) for a in range(100)])[50:52] == [2, 102]
    assert len(calls) < 10


def test_a_method_that_needs_its_parameter_as_a_number_still_compiles():
    class Decay(Choosy):
        def y(self, u):
            return u * math.exp(-self.a) + sum(range(int(self.a)))

    assert_allclose(finals([Decay(a=a) for a in range(10)]), [2 * math.exp(-a) + a * (a - 1) / 2 for a in range(10)])


@pytest.mark.parametrize("name", ["a", "z"])
@pytest.mark.parametrize(("formula", "shape"), [("dot([1, 2, 3], w)", ()), ("[w, w]", (2, 3))])
def test_a_state_does_not_keep_a_shape_from_before_its_input_grew(name, formula, shape):
    d = wl.Diagram()
    d.add("w", Integrator(), inputs=["[1, 1, 1]"])
    d.add(name, Integrator(), inputs=[f"{formula} - {name}"])
    assert d.run(t_end=1, dt=0.5).final[name].shape == shape


def test_a_state_that_grows_without_end_is_refused():
    d = wl.Diagram()
    d.add("x", Integrator(), inputs=["x[None]"])
    with pytest.raises(wl.DiagramError, match="x"):
        d.run(t_end=1, dt=0.5)


class ByName(wl.Block):
    """Adds 1 to the weights that it trains, but 5 to those of the block "layer7"."""

    trains: wl.Trains
    counts: bool = False
    tally: wl.Param = 0.0

    @wl.adjust
    def nudge(self, trained):
        counts = self.counts or self.tally > 0
        if counts:
            CALLS.append(0)
        step = len(CALLS) if counts else 1.0
        return {name: 5.0 if name.startswith("layer7") else step for name in trained if name.endswith("weights")}


CALLS = []


def trained_layers(trainers):
    d = wl.Diagram()
    for i, fields in enumerate(trainers):
        d.add(f"layer{i}", Layer(size=1, weights=[[0.0]]), inputs=["[t]"])
        d.add(f"trainer{i}", ByName(trains=f"layer{i}", period=1, **fields))
    final = d.run(t_end=0.5).final
    return [final[f"layer{i}.weights"].item() for i in range(len(trainers))]


def test_each_of_many_trainers_sees_the_names_of_its_own_states():
    assert trained_layers([{}] * 10) == [1] * 7 + [5] + [1] * 2


@pytest.mark.parametrize("last", [{"counts": True}, {"tally": 1.0}])
def test_hidden_state_is_found_in_the_last_of_many_trainers(last):
    with pytest.raises(wl.DiagramError, match=r"trainer9.*CALLS"):
        trained_layers([{}] * 9 + [last])


def test_a_trace_that_nothing_reads_is_not_copied_while_states_grow(monkeypatch):
    copied = []
    copy = templates._copy
    monkeypatch.setattr(templates, "_copy", lambda steps, new: copied.extend(steps) or copy(steps, new))

    class Growing(wl.Block):
        u = wl.Input()
        x = wl.State()

        @x.update
        def step(self, x, u):
            return np.tanh(x + u)

    d = wl.Diagram()
    for i in range(20):
        d.add(f"b{i}", Growing(), inputs=[f"[{i}, 1]"])
    final = d.run(t_end=0.5, period=1).final
    np.testing.assert_allclose([final[f"b{i}.x"] for i in range(20)], np.tanh([[i, 1] for i in range(20)]))
    # The first block finds that its state must grow. Then each is copied once, with its final shapes.
    assert sum(node.op.name == "tanh" for node in copied) == 21
