"""Turns many sums of unlike lengths and signs, as of the fluxes in a network, into a few array operations.

Merging finds few like operations among such sums, and would need gathers and code for each place in them.
"""

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from wireloom.ir.node import Node, constant, rebuild, walk
from wireloom.ir.primitives.elementwise import ADD, DIVIDE, MULTIPLY, NEGATIVE, SUBTRACT
from wireloom.ir.primitives.movement import dense_strides, stack, view
from wireloom.ir.primitives.reductions import dot_along
from wireloom.ir.transforms.interning import Interner
from wireloom.ir.transforms.merging import MANY

FEWEST_TERMS = 200
"""Uneven sums with fewer terms in all are quicker one by one, in registers."""
MOST_SINGLE_TERMS = 500
"""So are the terms that merging would leave single, up to so many. Beyond that, their code is too long."""
TABLE_COST = 48
"""A further table of terms takes about as long as so many places of padding."""


class _Sum(NamedTuple):
    """A number that adds up some terms from first to last, each with a sign."""

    node: Node
    signs: tuple[float, ...]
    terms: tuple[Node, ...]

    @property
    def form(self) -> Hashable:
        """What sums must have in common to merge well."""
        return self.signs, tuple(term.op for term in self.terms)


def tabulate_uneven_sums(roots: Sequence[Node]) -> list[Node]:
    """Return the roots, with the uneven sums that end them computed from tables of their terms. No bit changes."""
    if not _worth_a_table(_last_sums(roots)):
        return list(roots)
    # A flux is often written out again in each sum that it enters.
    roots = list(map(Interner(), roots))
    tables = [(sums, _table_of(sums)) for sums in _by_length(_worth_a_table(_last_sums(roots)))]
    terms = [term for _, (_, table) in tables for term in table]
    if not terms:
        return roots
    gathered, start = stack(terms), 0
    totals: dict[Node, Node] = {}
    for sums, (signs, _) in tables:
        column_totals = dot_along(signs, view(gathered, signs.shape, dense_strides(signs.shape), start), 0)
        totals |= {each.node: column_totals[column] for column, each in enumerate(sums)}
        start += signs.size
    return [totals[root] if root in totals else _scaled(root, totals) for root in roots]


def _scaled(root: Node, totals: dict[Node, Node]) -> Node:
    return rebuild(root, [totals.get(arg, arg) for arg in root.args]) if root.op in (MULTIPLY, DIVIDE) else root


def _last_sums(roots: Sequence[Node]) -> list[_Sum]:
    """Return each scalar root as a sum. Of a root that scales a sum, return that sum."""
    users = Counter(arg for node in walk(roots) for arg in node.args)
    users.update(set(roots))
    last = []
    for root in roots:
        if root.kind == "f" and not root.shape:
            factors = root.args if root.op in (MULTIPLY, DIVIDE) else ()
            last.append(next((arg for arg in factors if arg.op in (ADD, SUBTRACT) and users[arg] == 1), root))
    return [_as_sum(node, users) for node in dict.fromkeys(last)]


def _as_sum(total: Node, users: Counter[Node]) -> _Sum:
    """Take a sum apart. A partial sum that something else uses stays whole, or running totals would be repeated."""
    signs, terms, rest = [], [], total
    while rest.op in (ADD, SUBTRACT) and (rest is total or users[rest] == 1):
        signs.append(1.0 if rest.op is ADD else -1.0)
        rest, term = rest.args
        terms.append(term)
    signs.append(-1.0 if rest.op is NEGATIVE else 1.0)
    terms.append(rest.args[0] if rest.op is NEGATIVE else rest)
    return _Sum(total, tuple(signs[::-1]), tuple(terms[::-1]))


def _worth_a_table(sums: list[_Sum]) -> list[_Sum]:
    """Return the sums of rare forms, or all sums if those have most of the terms, or none if no table pays."""
    forms = Counter(each.form for each in sums)
    uneven = [each for each in sums if forms[each.form] < MANY and len(each.terms) > 1]
    lengths = sorted(len(each.terms) for each in uneven)
    count = sum(lengths)
    merged_length = lengths[-MANY] if len(lengths) >= MANY else 0
    single = sum(max(length - merged_length, 0) for length in lengths)
    if count < FEWEST_TERMS or count / 2 < single <= MOST_SINGLE_TERMS:
        return []
    return sums if 2 * count > sum(len(each.terms) for each in sums) else uneven


def _by_length(sums: list[_Sum]) -> Iterator[list[_Sum]]:
    """Split sums into groups, each of which is worth padding to its longest."""
    left = sorted(sums, key=lambda each: -len(each.terms))
    while left:
        lengths = np.array([len(each.terms) for each in left])
        count = np.count_nonzero(np.cumsum(lengths[0] - lengths) <= TABLE_COST)
        count = np.count_nonzero(lengths > lengths[count]) if count < len(left) else count
        yield left[:count]
        left = left[count:]


def _table_of(sums: list[_Sum]) -> tuple[np.ndarray, list[Node]]:
    """Return the signs with a column for each sum, and the terms row by row. Adding -0.0 changes no number."""
    length, padding = len(sums[0].terms), constant(-0.0)
    signs = np.transpose([each.signs + (1.0,) * (length - len(each.terms)) for each in sums])
    columns = [each.terms + (padding,) * (length - len(each.terms)) for each in sums]
    return signs, [term for row in zip(*columns, strict=True) for term in row]
