"""The strongly connected components of a directed graph.

Every compile needs them, and networkx takes longer to import than a small diagram takes to compile.
"""

from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import TypeVar

T = TypeVar("T", bound=Hashable)


def strong_components(roots: Iterable[T], successors: Callable[[T], Iterable[T]]) -> list[list[T]]:
    """Return the components that some nodes lead to, each before those that it leads to. This is Tarjan's method."""
    numbers: dict[T, int] = {}
    """The order in which the search has reached the nodes."""
    lowest: dict[T, int] = {}
    """The nodes without a component yet, in that order, each with the lowest number among them that it reaches."""
    path: list[tuple[T, Iterator[T]]] = []
    components: list[list[T]] = []

    def enter(node: T) -> None:
        numbers[node] = lowest[node] = len(numbers)
        path.append((node, iter(successors(node))))

    for root in roots:
        if root not in numbers:
            enter(root)
        while path:
            node, following = path[-1]
            for other in following:
                if other not in numbers:
                    enter(other)
                    break
                lowest[node] = min(lowest[node], lowest.get(other, len(numbers)))
            else:
                path.pop()
                if lowest[node] < numbers[node]:
                    parent = path[-1][0]
                    lowest[parent] = min(lowest[parent], lowest[node])
                    continue
                components.append([])
                while node in lowest:
                    components[-1].append(lowest.popitem()[0])
    return components[::-1]


def depths(components: list[list[T]], successors: Callable[[T], Iterable[T]]) -> dict[T, int]:
    """Return for each node of some `strong_components` how many components lie on the longest path to its own."""
    found: dict[T, int] = {}
    least: dict[T, int] = {}
    for component in components:
        depth = max(least.get(node, 0) for node in component)
        found |= dict.fromkeys(component, depth)
        for other in (other for node in component for other in successors(node)):
            least[other] = max(least.get(other, 0), depth + 1)
    return found
