"""The linearised equations of a system, for one direction of departure from its path."""

import copy
import math
from collections.abc import Iterable, Mapping, Sequence

from wireloom.dynamics.rewriting import stored, symbols_by_variable
from wireloom.dynamics.system import Part, System
from wireloom.dynamics.tangents.kinks import has_jump, piece
from wireloom.ir.node import Node, Shape, dependents, symbol, walk
from wireloom.ir.primitives.elementwise import where
from wireloom.ir.primitives.movement import zeros_for
from wireloom.ir.program import Variable
from wireloom.ir.transforms.derivatives import push_forward

Rule = dict[Node, Node]
"""What the tangents of some symbols become, as linear functions of the present tangents, which are the seeds."""
SAME_VALUE = 1e-9
"""An expression is continuous at a tie if deciding the tie changes its value by less than this part."""


def rates(nodes: Sequence[Node], tangents: Mapping[Node, Node]) -> list[Node]:
    """Return how the nodes move when some symbols move by their `tangents`, with the zeros spelled out."""
    return zeros_for(push_forward(nodes, tangents), nodes)


def one_sided(nodes: Sequence[Node], tangents: Mapping[Node, Node], leans: Mapping[Node, Node]) -> list[Node]:
    """Return how the nodes move with the `tangents` of some symbols. At a kink, take the side of their `leans`."""
    at_kinks = rates(piece(nodes, leans, across_jumps=False).values, tangents)
    if not any(map(has_jump, dependents(walk(nodes), leans))):
        return at_kinks
    # A value that really jumps has no slope across its jump. A path that lies there, as on a limit, stays there.
    values, moves = piece(nodes, leans)
    found = []
    for node, value, lean, across, own in zip(
        nodes, values, zeros_for(moves, nodes), rates(values, tangents), at_kinks, strict=True
    ):
        is_continuous = (abs(value - node) <= SAME_VALUE * (abs(node) + abs(lean))) & (abs(lean) < math.inf)
        found.append(own if value is node else where(is_continuous, across, own))
    return found


class Tangents:
    """Finds which symbols of a system have tangents, and gives the rule of each part.

    `sources` are the symbols that depart from the path by themselves, such as parameters and draws. A symbol whose
    variable comes to depend on a source is *carried*: its tangent must be kept from one instant to the next.

    With `drops_undefined`, a stored value that is NaN or infinite, as the mean of an empty probe is, gets the
    tangent 0. It then cannot spoil the covariances of the other values.

    A tangent also reads the symbols in `leans`: one departure of the seeds' symbols, which says from which side the
    slope at a kink is taken. Whoever gives the seeds values must give these values too. Zeros leave each operation its
    own side.
    """

    def __init__(
        self, system: System, sources: Iterable[Node], carried: Iterable[Node] = (), drops_undefined: bool = True
    ) -> None:
        self.system = system
        self.symbols = symbols_by_variable(system)
        self.variables: dict[Node, Variable] = {}
        """The variables that the linearised equations add to the system."""
        self.delayed = [line.symbol for line in system.delays]
        """The symbols whose tangents come out of a delay."""
        self.seeds = {node: symbol(node.shape) for node in (*sources, *self.delayed)}
        """The symbol of the present tangent of each source, delayed signal and carried symbol."""
        self.earlier_symbols: dict[Node, Node] = {}
        self.delayed_rates: dict[Node, Node] = {}
        """For some of `delayed`: the symbols that `earlier` and `delayed_rate` have made."""
        self.leans: dict[Node, Node] = {}
        """The symbol of the lean of each symbol that has a seed."""
        self.carried: dict[Node, None] = {}
        """The carried symbols in order, with the continuous states first."""
        self._drops_undefined = drops_undefined
        self._decides_ties = True
        for node in system.x, *carried:
            self.carry(node)
        # What a reset sets, or a peak, may depend on the time of an event, which moves.
        for part in system.guards and system.guards.resets, system.tracks and system.tracks.at_instants:
            for target in part.targets if part else ():
                self.carry(self.symbols[target])
        self._carry_all_that_follows()

    def _carry_all_that_follows(self) -> None:
        parts = [self.system.start, *(part for _, part in self.system.samples)]
        parts += [part for clock in self.system.clocks for part in (clock.updates, clock.increments)]
        known = 0
        while known < len(self.seeds):
            known = len(self.seeds)
            for part in parts:
                for target, tangent in zip(part.targets, push_forward(part.values, self.seeds), strict=True):
                    if tangent is not None and self.symbols[target] not in self.seeds:
                        self.carry(self.symbols[target])

    def carry(self, node: Node) -> None:
        """Keep a tangent for one more symbol."""
        self.carried[node] = None
        self.seeds.setdefault(node, symbol(node.shape))

    def add_variable(self, shape: Shape = ()) -> Node:
        """Return the symbol of a new variable."""
        node = symbol(shape)
        self.variables[node] = Variable(shape)
        return node

    def add_delayed(self, node: Node) -> None:
        """Note one more symbol whose tangent comes out of a delay, and is also read just before an instant."""
        self.delayed.append(node)
        self.seeds |= {each: symbol(node.shape) for each in (node, self.earlier(node))}

    def earlier(self, delayed: Node) -> Node:
        """Return the symbol of a delayed signal just before an instant."""
        return self.earlier_symbols.setdefault(delayed, symbol(delayed.shape))

    def delayed_rate(self, delayed: Node) -> Node:
        """Return the symbol of the rate that a delayed signal had when it entered its delay."""
        if delayed not in self.delayed_rates:
            self.delayed_rates[delayed] = self.add_variable(delayed.shape)
        return self.delayed_rates[delayed]

    def of(self, nodes: Sequence[Node]) -> list[Node]:
        """Return the tangents of some nodes at a fixed time, as linear functions of the seeds."""
        return self.moved_by(nodes, self.seeds)

    def moved_by(self, nodes: Sequence[Node], tangents: Mapping[Node, Node]) -> list[Node]:
        """Return how the nodes move with the `tangents` of some symbols, from the side of the leans."""
        self.leans |= {node: symbol(node.shape) for node in self.seeds if node not in self.leans}
        return one_sided(nodes, tangents, self.leans) if self._decides_ties else rates(nodes, tangents)

    def without_ties(self) -> "Tangents":
        """Return the same tangents with cheaper rules, which hold where no value lies exactly on a kink."""
        twin = copy.copy(self)
        twin._decides_ties = False
        return twin

    def rule(self, part: Part) -> Rule:
        """Return the tangents of what a part stores."""
        tangents = self.of(part.values)
        if self._drops_undefined:
            pairs = zip(part.values, tangents, strict=True)
            tangents = [where(abs(value) < math.inf, tangent, 0.0) for value, tangent in pairs]
        return {node: tangent for node, tangent in stored(part, self.symbols, tangents).items() if node in self.seeds}

    def updates(self, dues: Sequence[Node]) -> Rule:
        """Return one rule for all clocks, since clocks that are due together must all read the tangents from before."""
        new: Rule = {}
        for due, clock in zip(dues, self.system.clocks, strict=True):
            for node, tangent in self.rule(clock.updates).items():
                new[node] = where(due, tangent, new.get(node, self.seeds[node]))
        for due, clock in zip(dues, self.system.clocks, strict=True):
            for node, tangent in self.rule(clock.increments).items():
                new[node] = new.get(node, self.seeds[node]) + where(due, tangent, 0.0)
        return new
