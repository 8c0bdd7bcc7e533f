"""Strongly connected components, against networkx."""

import networkx as nx
from hypothesis import given, settings
from hypothesis import strategies as st

from wireloom.compiler.components import depths, strong_components


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.lists(st.tuples(st.integers(0, 11), st.integers(0, 11)), max_size=25))
def test_components_their_order_and_their_depths(edges):
    graph = nx.DiGraph(edges)
    found = strong_components(graph, graph.successors)
    assert sorted(map(sorted, found)) == sorted(map(sorted, nx.strongly_connected_components(graph)))
    rank = {node: number for number, component in enumerate(found) for node in component}
    assert all(rank[source] <= rank[target] for source, target in edges)
    condensed = nx.condensation(graph)
    levels = {part: level for level, parts in enumerate(nx.topological_generations(condensed)) for part in parts}
    assert depths(found, graph.successors) == {node: levels[part] for node, part in condensed.graph["mapping"].items()}


def test_a_long_ring_needs_no_recursion():
    (ring,) = strong_components([0], lambda node: [(node + 1) % 20_000])
    assert len(ring) == 20_000
