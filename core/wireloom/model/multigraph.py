"""The graph that a diagram is kept in until someone asks for `Diagram.graph`.

Importing networkx takes longer than a small diagram takes to compile and run from the cache. So a diagram starts in a
`Multigraph`, which has the few members of `networkx.MultiDiGraph` that editing needs, with the same meanings.
"""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, TypeAlias

if TYPE_CHECKING:
    import networkx as nx

Attributes = dict[str, Any]
Neighbours = dict[str, dict[int, Attributes]]
"""The edges between one node and each of its neighbours, by their keys."""
Graph: TypeAlias = "Multigraph | nx.MultiDiGraph"


class Multigraph:
    """A directed graph with parallel edges. Nodes, neighbours and edges keep the order in which they were added."""

    def __init__(self) -> None:
        self.graph: Attributes = {}
        self.nodes: dict[str, Attributes] = {}
        self.pred: dict[str, Neighbours] = {}
        self.succ: dict[str, Neighbours] = {}

    def add_node(self, node: str, /, **attributes: Any) -> None:
        """Add a node, or update the attributes of one that exists."""
        if node not in self.nodes:
            self.nodes[node], self.pred[node], self.succ[node] = {}, {}, {}
        self.nodes[node].update(attributes)

    def add_edge(self, source: str, target: str, /, **attributes: Any) -> None:
        """Add an edge, and its nodes if they are new."""
        self.add_node(source)
        self.add_node(target)
        edges = self.pred[target][source] = self.succ[source].setdefault(target, {})
        edges[next(reversed(edges), -1) + 1] = attributes

    def remove_edge(self, source: str, target: str, key: int) -> None:
        edges = self.succ[source][target]
        del edges[key]
        if not edges:
            del self.succ[source][target], self.pred[target][source]

    def remove_node(self, node: str) -> None:
        """Remove a node and its edges."""
        for target in self.succ.pop(node):
            del self.pred[target][node]
        for source in self.pred.pop(node):
            del self.succ[source][node]
        del self.nodes[node]


def edges_into(graph: Graph, node: str) -> Iterator[tuple[str, int, Attributes]]:
    """Yield the source, the key and the attributes of each edge that leads to a node."""
    return ((source, key, edge) for source, edges in graph.pred[node].items() for key, edge in edges.items())


def edges_from(graph: Graph, node: str) -> Iterator[tuple[str, int, Attributes]]:
    """Yield the target, the key and the attributes of each edge that leaves a node."""
    return ((target, key, edge) for target, edges in graph.succ[node].items() for key, edge in edges.items())


def all_edges(graph: Graph) -> Iterator[tuple[str, str, Attributes]]:
    """Yield the source, the target and the attributes of each edge, in the order of each target's incoming edges."""
    return ((source, target, edge) for target in graph.nodes for source, _, edge in edges_into(graph, target))


def is_isolated(graph: Graph, node: str) -> bool:
    return not (graph.pred[node] or graph.succ[node])


def as_networkx(graph: Multigraph) -> "nx.MultiDiGraph":
    import networkx as nx

    converted: nx.MultiDiGraph = nx.MultiDiGraph()
    converted.graph.update(graph.graph)
    converted.add_nodes_from(graph.nodes.items())
    converted.add_edges_from(all_edges(graph))
    return converted
