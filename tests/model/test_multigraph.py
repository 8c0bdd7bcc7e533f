"""A diagram is edited alike before and after its graph has become one of networkx."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import wireloom as wl
from wireloom.model.diagram import stored_graph
from wireloom.model.multigraph import Multigraph
from wireloom_blocks import Gain, Sum

NAMES = st.sampled_from("abcd")
ENTRIES = NAMES | st.sampled_from(["a + b", "2*c", 1.5])
BLOCKS = st.sampled_from([Gain(), Sum()])
EDITS = st.one_of(
    st.tuples(st.sampled_from(["add", "add", "replace"]), NAMES, BLOCKS, st.lists(ENTRIES, max_size=3)),
    st.tuples(st.just("connect"), ENTRIES, NAMES),
    st.tuples(st.sampled_from(["remove", "disconnect"]), NAMES),
    st.tuples(st.just("rename"), NAMES, NAMES),
)


def outcome(d, method, *args):
    try:
        getattr(d, method)(*args)
        return {name: d.inputs(name) for name in d}
    except wl.DiagramError as error:
        return str(error)


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.lists(EDITS, max_size=14))
def test_the_same_edits_give_the_same_graph(edits):
    plain, converted = wl.Diagram(), wl.Diagram()
    for edit in edits:
        assert converted.graph is converted.graph
        assert outcome(plain, *edit) == outcome(converted, *edit)
    assert isinstance(stored_graph(plain), Multigraph)
    assert list(plain.graph.nodes(data=True)) == list(converted.graph.nodes(data=True))
    assert list(plain.graph.in_edges(data=True)) == list(converted.graph.in_edges(data=True))


def test_parameters_that_were_taken_before_the_graph_are_still_the_diagrams():
    d = wl.Diagram(parameters={"k": 1.0})
    parameters = d.parameters
    d.add("a", Gain(gain="k"), inputs=[3])
    graph = d.graph
    parameters["k"] = 2.0
    d.add("b", Gain(), inputs=["a"])
    assert graph.has_edge("a", "b")
    assert d.run(t_end=0).final["a"] == pytest.approx(6)
