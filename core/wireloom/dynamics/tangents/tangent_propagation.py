"""Two ways to carry the linearised equations along: some tangents side by side, or their covariance.

Each keeps an array with a row for each carried element. The rows of the continuous states are continuous states
themselves. The other rows change only at instants, and lie in a variable.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from wireloom.dynamics.system import Delayed
from wireloom.dynamics.tangents.rules import Rule, Tangents
from wireloom.ir.node import Node, Shape, constant, rewrite, symbol, walk
from wireloom.ir.primitives.movement import concatenate, full, ravel, reshape, stack, take, transpose
from wireloom.ir.primitives.reductions import dot_along, reduce
from wireloom.ir.transforms.derivatives import batch, push_forward


def lean_weights(count: int) -> np.ndarray:
    """Return positive weights for some directions. They are arbitrary, so that no two sums of them tie."""
    return np.random.default_rng(0).uniform(1, 2, count)


class TangentPropagation(ABC):
    """One way to carry tangents. `continuous` and `discrete` are the symbols of its two sets of rows."""

    def __init__(self, tangents: Tangents, continuous: Shape, discrete: Shape) -> None:
        self.tangents = tangents
        self.x = tangents.system.x
        ends = accumulate(node.size for node in tangents.carried)
        self.spans = {node: slice(end - node.size, end) for node, end in zip(tangents.carried, ends, strict=True)}
        """The rows of each carried symbol."""
        self.continuous = symbol(continuous)
        self.discrete = tangents.add_variable(discrete)

    def _along(self, nodes: Sequence[Node], given: Mapping[Node, Node], rest: Shape) -> list[Node]:
        """Return linear functions of the seeds, as (element, *rest). The seeds that are not given are 0."""
        seeds = self.tangents.seeds
        count = math.prod(rest)
        columns = {seeds[node]: reshape(value, (*node.shape, count)) for node, value in given.items()}
        still = {seed: full(seed.shape, 0.0) for seed in seeds.values() if seed not in columns}
        results = batch(rewrite(nodes, still | self._lean_values()), columns, count)
        return [reshape(result, (node.size, *rest)) for node, result in zip(nodes, results, strict=True)]

    def _lean_values(self) -> dict[Node, Node]:
        """Return a value for the symbol of each lean."""
        leans = self._leans
        return {
            lean: reshape(leans[node], node.shape) if node in leans else full(node.shape, 0.0)
            for node, lean in self.tangents.leans.items()
        }

    @property
    @abstractmethod
    def _leans(self) -> Mapping[Node, Node]:
        """One departure that the sources can really cause. A symbol that is left out does not move."""

    def _stacked(self, rule: Rule, new: Sequence[Node], old: Mapping[Node, Node]) -> Node:
        """Return all rows: the `new` ones for the symbols that a rule changes, and the `old` ones for the rest."""
        rows = {**old, **dict(zip(rule, new, strict=True))}
        return concatenate([rows[node] for node in self.spans])

    @abstractmethod
    def slope(self, tangent: Node) -> Node:
        """Return the derivative of `continuous`, from the tangent of the continuous states' derivative."""

    @abstractmethod
    def after(self, rule: Rule, starting: bool = False) -> dict[Node, Node]:
        """Return the new values of the symbols that a rule changes. At the start there are no tangents yet."""

    @abstractmethod
    def magnitudes(self) -> Node:
        """Return how large the rows of the continuous states are at most, for each direction or source."""


class Directions(TangentPropagation):
    """Carries `count` tangents side by side, along a last axis. `given` has the tangents of the sources.

    The slope at a kink is taken from the side of the tangents' sum, with the given `weights` or with positive ones.
    """

    def __init__(self, tangents: Tangents, given: Mapping[Node, Node], count: int, weights: Node | None = None) -> None:
        discrete = sum(node.size for node in tangents.carried) - tangents.system.x.size
        super().__init__(tangents, (tangents.system.x.size, count), (discrete, count))
        self.delayed = {node: tangents.add_variable((node.size * count,)) for node in tangents.delayed}
        """The tangent of a delayed signal is another delayed signal."""
        self.count = count
        self._weights = constant(lean_weights(count)) if weights is None else weights
        self.given = {**given, **self.delayed}
        for node, earlier in tangents.earlier_symbols.copy().items():
            if earlier in tangents.seeds:
                self.given[earlier] = tangents.earlier(self.delayed[node])
        whole = concatenate([self.continuous, self.discrete])
        self._rows = {node: whole[span] for node, span in self.spans.items()}
        for line in (line for line in tangents.system.delays if line.moves):
            self._add_moving_delay(line)

    def _add_moving_delay(self, line: Delayed) -> None:
        """Add the term -s'(t - T) dT(t). Since dT changes with time, it cannot go into the history beforehand."""
        (shift,) = push_forward(line.delay.values, self.tangents.seeds)
        if shift is not None:
            rate = self.tangents.delayed_rate(line.symbol)
            (shifts,) = self.of([shift])
            own = reshape(self.delayed[line.symbol], (rate.size, self.count))
            self.given[line.symbol] = own - rate[:, None] * shifts
            vars(self).pop("_leans", None)  # They were computed without that term.

    @cached_property
    def _leans(self) -> Mapping[Node, Node]:
        columns = {node: reshape(value, (node.size, self.count)) for node, value in (self._rows | self.given).items()}
        return {node: dot_along(value, self._weights, -1) for node, value in columns.items()}

    def of(self, tangents: Sequence[Node]) -> list[Node]:
        """Return linear functions of the seeds, each as (element, direction)."""
        return self._along(tangents, self._rows | self.given, (self.count,))

    def slope(self, tangent: Node) -> Node:
        return self.of([tangent])[0]

    def magnitudes(self) -> Node:
        return reduce("max", abs(self.continuous), 0)

    def after(self, rule: Rule, starting: bool = False) -> dict[Node, Node]:
        values = self.of(list(rule.values()))
        whole = self._stacked(rule, values, self._rows)
        size = self.x.size
        new = {
            self.delayed[node]: ravel(value) for node, value in zip(rule, values, strict=True) if node in self.delayed
        }
        new |= {self.continuous: whole[:size]} if self.x in rule else {}
        return new | ({self.discrete: whole[size:]} if rule.keys() - {self.x} else {})


class FreshDraws(NamedTuple):
    """Independent draws: their variance, and for each element the number of its source."""

    variance: float
    sources: np.ndarray


class Covariances(TangentPropagation):
    """The covariance that each source of noise causes, times its `gains`, as (element, element, source).

    The `fresh` symbols are new draws wherever a rule reads them. A fresh symbol that is also carried, as a held
    draw is, is new only at the start.
    """

    def __init__(self, tangents: Tangents, fresh: Mapping[Node, FreshDraws], gains: Node) -> None:
        self.fresh = fresh
        self.gains = gains
        self.count = gains.size
        self.size = sum(node.size for node in tangents.carried)
        continuous = tangents.system.x.size
        discrete = self.size - continuous
        super().__init__(tangents, (continuous, self.size, self.count), (discrete, discrete, self.count))
        # The matrix is symmetric, so its lower left block is not kept.
        lower = _transposed(concatenate([self.continuous[:, continuous:], self.discrete]))
        self._whole = concatenate([self.continuous, lower])

    @cached_property
    def _leans(self) -> Mapping[Node, Node]:
        """The covariances times any vector give a departure that the noise can cause."""
        carried = self._rows(dot_along(reduce("sum", self._whole, -1), constant(lean_weights(self.size)), -1))
        return {node: constant(lean_weights(node.size)) for node in self.fresh} | carried

    def _rows(self, matrix: Node) -> dict[Node, Node]:
        return {node: matrix[span] for node, span in self.spans.items()}

    def times(self, tangent: Node, matrix: Node | None = None) -> Node:
        """Return the product of a linear function's matrix and a given matrix, by default the covariances."""
        matrix = self._whole if matrix is None else matrix
        return self._along([tangent], self._rows(matrix), matrix.shape[1:])[0]

    def effects(self, tangents: Sequence[Node], starting: bool = False) -> dict[Node, list[Node]]:
        """Return how some linear functions move with each element of the new draws, as (element, draw's element)."""
        read = set(walk(tangents))
        return {
            node: self._along(tangents, {node: constant(np.eye(node.size))}, (node.size,))
            for node in self.fresh
            if self.tangents.seeds[node] in read and (starting or node not in self.spans)
        }

    def _plus_draws(self, covariance: Node, effects: Mapping[Node, Node]) -> Node:
        """Add G Q G' for each source, where G has the `effects` of new draws and Q their variances."""
        if not effects:
            return covariance
        totals: dict[int, Node] = {}
        for node, effect in effects.items():
            variance, sources = self.fresh[node]
            for source in np.unique(sources):
                own = take(transpose(effect, (1, 0)), constant(np.flatnonzero(sources == source)))
                term = dot_along(own[:, :, None], own[:, None, :] * (variance * self.gains[source]), 0)
                totals[source] = totals[source] + term if source in totals else term
        nothing = full(covariance.shape[:2], 0.0)
        return covariance + transpose(stack([totals.get(source, nothing) for source in range(self.count)]), (1, 2, 0))

    def slope(self, tangent: Node) -> Node:
        """P' = A P + P A' + B Q B' (Laning and Battin, 1956), where only the continuous states have rows in A."""
        product = self.times(tangent)
        size = self.x.size
        effects = {node: effect for node, (effect,) in self.effects([tangent]).items()}
        own = self._plus_draws(product[:, :size] + _transposed(product[:, :size]), effects)
        return _transposed(concatenate([_transposed(own), _transposed(product[:, size:])]))

    def magnitudes(self) -> Node:
        rows = reshape(self.continuous, (self.x.size * self.size, self.count))
        variances = take(rows, constant(np.arange(self.x.size) * (self.size + 1)))
        return reduce("max", abs(variances), 0)

    def after(self, rule: Rule, starting: bool = False) -> dict[Node, Node]:
        """P becomes M P M' + G Q G'."""
        if not rule:
            return {}
        tangents = list(rule.values())
        whole = self._whole
        # Multiplying by M and transposing, twice, gives M P M'. At the start P is 0.
        for _ in range(0 if starting else 2):
            rows = self._rows(whole)
            whole = _transposed(self._stacked(rule, self._along(tangents, rows, whole.shape[1:]), rows))
        effects = {
            node: self._stacked(rule, new, {other: full((other.size, node.size), 0.0) for other in self.spans})
            for node, new in self.effects(tangents, starting).items()
        }
        whole = self._plus_draws(whole, effects)
        size = self.x.size
        return {self.continuous: whole[:size], self.discrete: whole[size:, size:]}


def _transposed(matrices: Node) -> Node:
    return transpose(matrices, (1, 0, 2))
