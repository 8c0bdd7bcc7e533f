"""The order in which a sparse matrix is eliminated, and the elements that this fills in."""

from collections import deque
from itertools import chain
from typing import NamedTuple

import numpy as np

from wireloom.dynamics.linalg.patterns import Pattern, identity

LARGEST_OWN_ORDER = 1500
"""Up to so many states, ordering a dense table of their links takes less time than importing SciPy's quicker way."""


class Elimination(NamedTuple):
    """Pivot k is state order[k]. Its row of U and its column of L both have places[starts[k]:starts[k + 1]]."""

    order: np.ndarray
    starts: np.ndarray
    places: np.ndarray
    work: int


def plan_elimination(pattern: Pattern, most_work: float) -> Elimination | None:
    """Order a matrix for little fill. Return None if it would still take too many multiply-adds."""
    size = pattern.height
    graph = pattern | pattern.transposed() | identity(size)
    # A hub would fill all that comes after it, and makes both searches for an order slow or useless. So hubs go last.
    is_hub = graph.lengths > 4 * size**0.5
    others, hubs = np.flatnonzero(~is_hub), np.flatnonzero(is_hub)
    if not len(others):
        return None
    rest = graph.among(others)
    banded = _reverse_cuthill_mckee(rest)
    widths = np.arange(len(others)) - np.minimum.reduceat(np.argsort(banded)[rest.columns], rest.starts[:-1])[banded]
    # Chains, rings and trees need no better order than the banded one.
    little = min(len(graph.columns) ** 2 / size + 16 * size, most_work)
    if plan := _filled(graph, np.concatenate([others[banded], hubs]), little):
        # Eliminating a band from both ends at once lets the processor overlap the two, and seldom fills in more.
        from_both_ends = np.column_stack([banded, banded[::-1]]).ravel()[: len(banded)]
        return _filled(graph, np.concatenate([others[from_both_ends], hubs]), 1.1 * plan.work) or plan
    if np.square(widths, dtype=float).sum() > 15 * most_work:
        return None
    order = _least_fill(rest) if len(others) <= LARGEST_OWN_ORDER else _minimum_degree(rest)
    return _filled(graph, np.concatenate([others[order], hubs]), most_work)


def _reverse_cuthill_mckee(graph: Pattern) -> np.ndarray:
    """Return an order with a narrow band: a search by breadth that prefers nodes with few neighbours, reversed."""
    by_degree = np.argsort(graph.lengths, kind="stable")
    neighbours = graph.among(by_degree).as_lists()
    order: list[int] = []
    is_found = [False] * graph.height
    for first in range(graph.height):
        waiting = deque([first])
        while waiting:
            node = waiting.popleft()
            if not is_found[node]:
                is_found[node] = True
                order.append(node)
                waiting += neighbours[node]
    return by_degree[order[::-1]]


def _least_fill(graph: Pattern) -> np.ndarray:
    """Return the order that always eliminates the node that seems to fill in least (Rothberg and Eisenstat, 1998).

    Eliminating a node links all its neighbours, of which those that were neighbours of the last pivot already are.
    """
    is_linked = np.zeros((graph.height, graph.height), bool)
    is_linked[graph.rows, graph.columns] = True
    fill, order = _pairs(graph.lengths - 1), []
    for _ in range(graph.height):
        order.append(pivot := np.argmin(fill))
        is_linked[:, pivot] = False
        neighbours = np.flatnonzero(is_linked[pivot])
        rows = is_linked[neighbours] = is_linked[neighbours] | is_linked[pivot]
        fill[neighbours] = _pairs(np.count_nonzero(rows, axis=1) - 1) - _pairs(len(neighbours) - 1)
        fill[pivot] = np.inf
    return np.array(order)


def _pairs(count: np.ndarray | int) -> np.ndarray:
    return np.asarray(count * (count - 1) / 2)


def _minimum_degree(graph: Pattern) -> np.ndarray:
    from scipy import sparse
    from scipy.sparse.linalg import spilu

    # SciPy offers this order only along with factors, so ask for incomplete ones that drop everything.
    values = np.where(graph.rows == graph.columns, 1e9, 1.0)
    matrix = sparse.csc_array((values, graph.columns.astype(np.intc), graph.starts.astype(np.intc)))
    options = {"SymmetricMode": True}
    factors = spilu(matrix, drop_tol=1, fill_factor=1, permc_spec="MMD_AT_PLUS_A", diag_pivot_thresh=0, options=options)
    return np.argsort(factors.perm_c)


def _filled(graph: Pattern, order: np.ndarray, most_work: float) -> Elimination | None:
    """Eliminate in symbols: a pivot hands its other neighbours on to its first."""
    ordered = graph.among(order)
    is_upper = ordered.columns > ordered.rows
    upper = Pattern.of(ordered.rows[is_upper], ordered.columns[is_upper], len(order), len(order))
    inherited: dict[int, list[int]] = {}
    rows, work = [], 0
    for k, neighbours in enumerate(upper.as_lists()):
        row = sorted({*neighbours, *inherited.pop(k, ())})
        rows.append(row)
        work += len(row) ** 2
        if work > most_work:
            return None
        if len(row) > 1:
            inherited.setdefault(row[0], []).extend(row[1:])
    starts = np.cumsum([0, *map(len, rows)])
    return Elimination(order, starts, np.fromiter(chain.from_iterable(rows), np.int64, starts[-1]), work)
