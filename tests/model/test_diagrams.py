"""Wiring a diagram, and flattening it."""

import pickle
from fractions import Fraction

import networkx as nx
import pytest

import wireloom as wl
from wireloom.compiler.flatten import inlining
from wireloom.compiler.flatten.flattening import flatten
from wireloom.compiler.flatten.names import Ref
from wireloom_blocks import Inport, Subsystem


class Node(wl.Block):
    gain: wl.Param = 1.0
    size: int = 1
    taps: tuple[float, ...] = ()
    u = wl.Input()
    v = wl.Input(default=2)
    w = wl.Input(optional=True)
    x = wl.State(trainable=True)

    def check(self):
        if self.gain < 0:
            raise ValueError("gain must not be negative")

    @wl.output
    def y(self, x): ...
    @wl.output
    def z(self, u): ...
    @x.update
    def advance(self, u): ...


class Total(wl.Block):
    u = wl.Inputs()

    @wl.output
    def y(self, u): ...


class Computed(wl.Block):
    formula: wl.Formula

    @wl.output
    def y(self, formula): ...


class Trainer(wl.Block):
    trains: wl.Trains


class Counter(wl.Probe):
    reports = ("count",)
    u = wl.Input()

    def summarize(self, u): ...
    def merge(self, a, b): ...
    def report(self, summary): ...


def diagram(parameters=None, **blocks):
    d = wl.Diagram("test", parameters)
    for name, (block, *inputs) in blocks.items():
        d.add(name, block, inputs)
    return d


def wires(d):
    return sorted((source, edge["output"], target, edge["input"]) for source, target, edge in d.graph.edges(data=True))


def test_every_signal_named_is_an_edge_even_before_its_block_is_added():
    d = diagram({"k": 1}, a=(Node(), "b", "k*b.z + a + t", 3), e=(Computed(formula="a.x*k"),), b=(Node(), "k"))
    assert wires(d) == [("a", "x", "e", "formula"), ("a", "y", "a", "v"), ("b", "y", "a", "u"), ("b", "z", "a", "v")]
    assert list(d.graph) == ["a", "e", "b"]
    assert d.graph.nodes["a"]["inputs"] == {"v": "k*b.z + a + t", "w": 3.0}


def test_a_parameter_defined_after_its_use_leaves_no_node():
    d = diagram(a=(Node(), "k", "2*k"))
    d.parameters["k"] = 1
    assert flatten(d).blocks["a"].inputs["u"].direct == Ref("parameter", "", "k")
    assert list(d.graph) == ["a"]


def test_many_inputs_keep_their_order_through_every_copy():
    d = diagram(a=(Node(), 0), b=(Node(), 0), s=(Total(), "b", 1, "2*a"))
    d.connect("a.z", "s")
    d.connect("b", "s.u")
    for twin in d, d.copy(), wl.Diagram.from_networkx(d.graph), pickle.loads(pickle.dumps(d)):
        assert twin.inputs("s") == {"u": ["b", 1.0, "2*a", "a.z", "b"]}


def test_a_plain_graph_wires_first_ports_in_the_order_of_its_edges():
    graph = nx.DiGraph(parameters={"k": 1})
    graph.add_nodes_from(
        [("a", {"block": Node(), "inputs": ["k"]}), ("b", {"block": Node()}), ("s", {"block": Total()})]
    )
    graph.add_edges_from([("b", "s"), ("a", "s"), ("a", "b", {"output": "z"})])
    d = wl.Diagram.from_networkx(graph)
    assert [d.inputs(name) for name in d] == [{"u": "k"}, {"u": "a.z"}, {"u": ["b", "a"]}]


def test_editing_the_graph_edits_the_diagram_but_not_its_copy():
    d = diagram({"k": [1]}, a=(Node(), 0), b=(Node(), "a"))
    twin = d.copy()
    d.graph.remove_edge("a", "b")
    d.graph.add_edge("b", "b", output="z")
    d.parameters["k"][0] = 2
    assert (d.inputs("b"), twin.inputs("b"), twin.parameters) == ({"u": "b.z"}, {"u": "a"}, {"k": [1]})


def test_removing_a_block_opens_its_wires_and_replacing_one_keeps_them():
    d = diagram(a=(Node(), 0), b=(Node(), "a", "b"), c=(Node(), "b"))
    d.replace("b", Node(gain=3))
    assert (d["b"].gain, d.inputs("b"), d.inputs("c")) == (3, {"u": "a", "v": "b"}, {"u": "b"})
    d.remove("a")
    d.disconnect("b.v")
    assert (list(d.graph), d.inputs("b")) == (["b", "c"], {})


def test_a_wire_may_come_before_both_of_its_blocks():
    d = wl.Diagram()
    d.connect("a", "b.v")
    d.add("b", Node(), [1])
    d.add("a", Node(), [1])
    assert wires(d) == [("a", "y", "b", "v")]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda d: d.add("a", Node()), "already"),
        (lambda d: d.add("k", Node()), "parameter"),
        (lambda d: d.add("pi", Node()), "'pi'"),
        (lambda d: d.add("a b", Node()), "letters"),
        (lambda d: d.add("b", Node), r"Node\(\)"),
        (lambda d: d.add("b", Node(), [1, 2, 3, 4]), "'b'.*u, v, w"),
        (lambda d: d.add("b", Node(), {"uu": 1}), "Did you mean 'u'"),
        (lambda d: d.add("b", Node(), ["a^2"]), r"'b'.*\*\*"),
        (lambda d: d.add("b", Node(), [d["a"]]), "by its name"),
        (lambda d: d.connect("k", "a"), "fed twice"),
        (lambda d: d.remove("aa"), "Did you mean 'a'"),
        (lambda d: d.add("b", Node(), ["sine(a)"]), r"Did you mean 'sin'\?$"),
    ],
)
def test_a_refused_change_is_named_and_leaves_the_diagram_as_it_was(change, words):
    d = diagram({"k": 1}, a=(Node(), 0))
    with pytest.raises(wl.DiagramError, match=words):
        change(d)
    assert list(d.graph) == ["a"] and d.inputs("a") == {"u": 0}


def test_flattening_fills_in_defaults_and_resolves_names():
    flat = flatten(diagram({"k": 1}, a=(Node(gain="2*k", x="k"), "a.x*t"), e=(Computed(formula="a"),)))
    a = flat.blocks["a"]
    assert a.inputs["u"].refs == {"a.x": Ref("state", "a", "x"), "t": Ref("time", "", "t")}
    assert (a.inputs["v"].formula.evaluate(None), a.inputs["w"], list(a.formulas)) == (2, None, ["gain", "x"])
    assert flat.blocks["e"].inputs["formula"].direct == flat.resolve("a.y") == Ref("output", "a", "y")
    assert list(flat.top_outputs) == ["a.y", "a.z", "e"] and not flat.fixed


def test_fixed_fields_take_their_values_from_parameters_and_overrides():
    block = Node(size="n + 1", taps=["n", 1], period="1/rate", offset=0.1)
    d = diagram({"n": "2*m", "m": 1, "rate": 120, "free": 0}, a=(block, "free"))
    flat = flatten(d, {"m": 2, "a.gain": 5})
    a = flat.blocks["a"]
    assert (a.block.size, a.block.taps, a.block.gain) == (5, (4, 1), 5)
    assert (a.period, a.offset, flat.fixed) == (Fraction(1, 120), Fraction(1, 10), {"n", "m", "rate"})
    assert list(flat.parameters).index("m") < list(flat.parameters).index("n")


def test_a_listed_parameter_may_index_another():
    flat = flatten(diagram({"i": {"values": [0, 1]}, "k": "[3, 4][i]"}, a=(Node(gain="k"), 0)))
    assert flat.parameters["k"].refs == {"i": Ref("parameter", "", "i")}


def test_a_specialized_block_inherits_the_clock_and_first_values():
    class Chooser(Node):
        def specialize(self, wired):
            return Node(size=len(wired))

    a = flatten(diagram(a=(Chooser(x=3, period=2, offset=1), 0, 0))).blocks["a"]
    assert (type(a.block), a.block.size, a.block.x, a.period, a.offset) == (Node, 2, 3, 2, 1)


@pytest.mark.parametrize(
    ("parameters", "blocks", "overrides", "words"),
    [
        ({}, {"tank": (Node(),)}, {}, "'tank'.*'u' is not connected"),
        ({}, {"tank": (Node(), "tnak + 1")}, {}, "'tank'.*'tnak'.*Did you mean 'tank'"),
        ({}, {"tank": (Node(), "tank.q")}, {}, "no output or state 'q'.*y, z, x"),
        ({}, {"tank": (Node(gain="tnak"), 0)}, {}, "'tank'.*'tnak'"),
        ({"k": 1}, {"tank": (Node(gain="-k"), 0)}, {}, "'tank'.*must not be negative"),
        ({}, {"tank": (Node(period=0), 0)}, {}, "'tank'.*period"),
        ({}, {"tank": (Node(offset=-1), 0)}, {}, "'tank'.*offset"),
        ({"k": {"uniform": [1, 2]}, "j": "k"}, {"tank": (Node(period="j"), 0)}, {}, "'tank'.*all replicas.*'k'"),
        ({"k": 1}, {"tank": (Node(size="k/2"), 0)}, {}, "'tank'.*integer"),
        ({"a": "b", "b": "a"}, {}, {}, "a -> b -> a"),
        ({"a": "[1, 2] + [1, 2, 3]"}, {}, {}, "'a'.*cannot be computed"),
        ({"a": "[1, 2][1 + 1]"}, {}, {}, "'a'.*cannot be computed"),
        ({"rate": 1}, {}, {"rat": 2}, "Did you mean 'rate'"),
        ({}, {"tank": (Node(), 0)}, {"tank.gian": 2}, "'tank'.*Did you mean 'gain'"),
        ({}, {"tank": (Node(), 0)}, {"tnak.gain": 2}, "Did you mean 'tank'"),
        ({}, {"p": (Counter(), 0), "tank": (Node(), "p.count")}, {}, "'tank'.*probe over replicas"),
        ({}, {"s": (Total(), 0), "coach": (Trainer(trains="s"),)}, {}, "'coach'.*no trainable state"),
        ({}, {"s": (Subsystem(),)}, {}, "'s'.*'file' or a 'diagram'"),
        ({}, {"s": (Subsystem(file="missing.toml"),)}, {}, "'s'.*missing.toml"),
        ({}, {"s": (Subsystem(diagram=wl.Diagram()), 1)}, {}, "'s'.*Inport"),
        ({}, {"s": (Subsystem(diagram=wl.Diagram(), outputs=["y"]),)}, {}, "'s'.*'y'"),
        ({}, {"s": (Subsystem(diagram=wl.Diagram(), parameters={"k": 1}),)}, {}, "'s' has no parameter 'k'"),
    ],
)
def test_flattening_names_each_mistake(parameters, blocks, overrides, words):
    with pytest.raises(wl.DiagramError, match=words):
        flatten(diagram(parameters, **blocks), overrides)


def nested():
    motor = diagram({"k": 1}, speed=(Node(gain="k"), "second"), first=(Inport(),), second=(Inport(), 7))
    inside = Subsystem(diagram=motor, parameters={"k": "2*k"}, outputs=["speed.z"])
    plant = diagram({"k": 1}, u=(Inport(),), motor=(inside, "u"), own=(Node(period=3), "motor"))
    outside = Subsystem(diagram=plant, parameters={"k": "3*k"}, outputs=["motor", "own"], period=0.5)
    return diagram({"k": 1}, plant=(outside, "k - plant.motor.speed"), coach=(Trainer(trains="plant"),))


def test_subsystems_dissolve_into_paths_and_each_formula_keeps_its_own_scope():
    flat = flatten(nested())
    blocks, speed = flat.blocks, "plant.motor.speed"
    assert set(blocks["plant.u"].inputs["u"].refs.values()) == {Ref("parameter", "", "k"), Ref("output", speed, "y")}
    assert blocks["plant.motor.first"].inputs["u"].direct == Ref("output", "plant.u", "y")
    assert blocks["plant.motor.second"].inputs["u"].formula.evaluate(None) == 7
    assert blocks[speed].formulas["gain"].direct.name == "plant.motor.k"
    assert [flat.parameters[name].refs["k"].name for name in ("plant.k", "plant.motor.k")] == ["k", "plant.k"]
    assert flat.top_outputs == {"plant.motor": Ref("output", speed, "z"), "plant.own": Ref("output", "plant.own", "y")}
    assert [blocks[name].period for name in (speed, "plant.own", "plant.u")] == [Fraction(1, 2), 3, None]
    assert blocks["coach"].trains == (speed, "plant.own")


def test_overrides_reach_inside_subsystems():
    flat = flatten(nested(), {"plant.motor.k": 9, "plant.motor.speed.size": 4, "plant.period": 2})
    speed = flat.blocks["plant.motor.speed"]
    assert (flat.parameters["plant.motor.k"], speed.block.size, speed.period) == (9, 4, 2)


def test_a_subsystem_that_includes_itself_is_refused(tmp_path):
    for name, other in ("a", "b"), ("b", "a"):
        (tmp_path / f"{name}.toml").write_text(f'[blocks]\ns = {{ type = "Subsystem", file = "{other}.toml" }}')
    with pytest.raises(wl.DiagramError, match="includes itself"):
        flatten(wl.load(tmp_path / "a.toml"))


@pytest.mark.parametrize(("levels", "width", "words"), [(40, 1, "32 deep"), (12, 10, "expand to more")])
def test_subsystems_have_limits(levels, width, words, monkeypatch):
    monkeypatch.setattr(inlining, "MAX_INNER_BLOCKS", 1000)
    d = wl.Diagram()
    for _ in range(levels):
        d = diagram(**dict.fromkeys([f"s{i}" for i in range(width)], (Subsystem(diagram=d),)))
    with pytest.raises(wl.DiagramError, match=words):
        flatten(d)
