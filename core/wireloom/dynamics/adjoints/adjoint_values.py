"""The adjoints: for each symbol that has a tangent, how much the cost moves with it."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from wireloom.dynamics.adjoints.outer_products import SMALLEST_MATRIX, WaitingProducts, outer_factors
from wireloom.dynamics.tangents.rules import Rule
from wireloom.ir.node import SYMBOL, Node, Substitution, symbol, walk
from wireloom.ir.primitives.movement import full
from wireloom.ir.program import Variable, assign
from wireloom.ir.transforms.transposing import total, transposed

Terms = dict[Node, list[Node]]
"""For some symbols, the terms of a sum."""


class AdjointChange(NamedTuple):
    """What going back over an operation does to the adjoints, in terms of their symbols."""

    new: dict[Node, Node]
    factors: Terms
    """For the adjoints whose outer products wait: a column, a row, the next column, and so on."""

    @property
    def nodes(self) -> list[Node]:
        return [*self.new.values(), *(factor for own in self.factors.values() for factor in own)]


class Adjoints:
    """A variable for each symbol whose tangent can reach the `observed` one through some rules.

    `seeds` has the symbol of each symbol's tangent.
    """

    def __init__(self, seeds: Mapping[Node, Node], observed: Node, rules: Iterable[Rule]) -> None:
        self._owners = {seed: node for node, seed in seeds.items()}
        links = [item for rule in rules for item in rule.items()]
        reaching = self._read_by([observed])
        while found := [tangent for node, tangent in links if node in reaching]:
            links = [(node, tangent) for node, tangent in links if node not in reaching]
            reaching |= self._read_by(found)
        self.variables = {node: Variable(node.shape) for node in reaching if node.size}
        self.symbols = {node: symbol(node.shape) for node in self.variables}
        """The symbol by which a transposed rule reads each adjoint."""
        self.waiting: dict[Node, WaitingProducts] = {}

    def _read_by(self, tangents: Iterable[Node]) -> dict[Node, None]:
        return {self._owners[node]: None for node in walk(tangents) if node in self._owners}

    def are_changed_by(self, rule: Rule) -> bool:
        return not self.variables.keys().isdisjoint(rule)

    def terms(self, weighted: Iterable[tuple[Node, Node]]) -> Terms:
        """Return what some tangents, each with its weight, add to the adjoints."""
        found = transposed(weighted, self._owners.keys())
        return {self._owners[seed]: terms for seed, terms in found.items() if seed.size}

    def terms_of(self, rule: Rule) -> Terms:
        """Return what the adjoints after a rule add to those before it."""
        return self.terms((tangent, self.symbols[node]) for node, tangent in rule.items() if node in self.symbols)

    def let_products_wait(self, operations: Sequence[Terms], settled: Collection[Node]) -> None:
        """Find the large matrices among the `settled` symbols to which these operations add only outer products."""
        for node in (node for node in self.variables if node in settled and node.size >= SMALLEST_MATRIX):
            each = [terms[node] for terms in operations if node in terms]
            if each and all(outer_factors(term) for own in each for term in own):
                self.waiting[node] = WaitingProducts(self.variables[node], max(map(len, each)))

    def change(self, terms: Terms, replaced: Collection[Node] = (), may_wait: bool = False) -> AdjointChange:
        """Return the change that adds some terms. The adjoints of the `replaced` symbols first become 0."""
        new = {node: full(node.shape, 0.0) for node in replaced if node in self.symbols}
        factors: Terms = {}
        for node, own in terms.items():
            if may_wait and node in self.waiting:
                factors[node] = [factor for term in own for factor in outer_factors(term) or ()]
            else:
                new[node] = total(own if node in new else [self.symbols[node], *own])
        return AdjointChange(new, factors)

    def apply(self, change: AdjointChange, known: Mapping[Node, Node]) -> None:
        """Write a change. Apart from the adjoints, it may read the nodes that are `known`."""
        read = {node for node in walk(change.nodes, known) if node.op is SYMBOL}
        present = {own: self.variables[node].get() for node, own in self.symbols.items() if own in read}
        substitute = Substitution({**known, **present})
        for node, factors in change.factors.items():
            self.waiting[node].append(substitute(factors))
        new = dict(zip(change.new, substitute(change.new.values()), strict=True))
        assign({self.variables[node]: value for node, value in new.items()})
