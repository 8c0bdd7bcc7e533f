"""The roundings in a traced diagram, what each one is for, and the gain that stands in for one with fine steps.

Between its steps a rounding has the slope 0, and over many steps it has the mean slope 1. The first is right for a
gear, or for the whole turns that are taken off an angle. The second is right for the reading of a sensor.
"""

from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from wireloom.compiler.flatten.flat import FlatBlock
from wireloom.compiler.schedule.signals import Signals
from wireloom.compiler.schedule.white_noise import traced_args
from wireloom.compiler.switches.continuity import ArbitraryValues
from wireloom.compiler.switches.numbering import ValueNumbering
from wireloom.compiler.switches.switch import STAIRS
from wireloom.errors import DiagramError
from wireloom.ir.checks import Check
from wireloom.ir.elementary.remainders import FLOOR_DIVIDE
from wireloom.ir.node import SYMBOL, Node, Substitution, rebuild, walk
from wireloom.ir.primitives import elementwise as e
from wireloom.ir.primitives.callbacks import LIKE, like
from wireloom.ir.primitives.newton import ROOT
from wireloom.ir.trees import leaves, mapped

ROUNDINGS = e.FLOOR, e.CEIL, e.RINT, e.TRUNC, e.TO_INT, FLOOR_DIVIDE
SAME_FACTOR = 1e-3
"""Two factors cancel if they agree to this part, as 6.283 and 2*pi do."""
_SAME_FOR_INTEGERS = e.ADD, e.SUBTRACT, e.MULTIPLY, e.NEGATIVE, e.ABSOLUTE, e.MINIMUM, e.MAXIMUM, e.WHERE
"""The operations that mean the same for integers as for floats."""

RoundingName = tuple[str, int]
"""The path of a block, and the number of a rounding in it. That is the same each time that a diagram is traced."""


def unrounded(rounding: Node, args: Sequence[Node] | None = None) -> Node:
    """Return what a rounding or a remainder rounds, in steps. `args` take the place of its own."""
    first, *divisor = rounding.args if args is None else args
    return first / divisor[0] if divisor else first


def owners_of(signals: Signals) -> dict[Node, FlatBlock]:
    """Return the block that each node of a diagram is first computed for, with the nodes in topological order."""
    owners: dict[Node, FlatBlock] = {}
    for task in sorted(signals.order, key=lambda task: task.role != "output"):
        owners |= dict.fromkeys(walk(leaves(task.value), owners), task.block)
    return owners


def named_roundings(owners: Mapping[Node, FlatBlock]) -> dict[Node, RoundingName]:
    """Return the name of each rounding among some nodes."""
    counts: dict[str, int] = {}
    names = {}
    for node, block in owners.items():
        if node.op in ROUNDINGS:
            counts[block.path] = counts.get(block.path, 0) + 1
            names[node] = block.path, counts[block.path]
    return names


@dataclass
class Uses:
    """What becomes of a rounded value."""

    is_cancelled: bool = False
    """It is subtracted from the signal that was rounded, which leaves a remainder."""
    goes_on: bool = False
    """It is used in some other way that would pass a slope on, and not under `stop_gradient`."""
    is_scaled_back: bool = False
    """It is multiplied by its step again, as in step*round(x/step), and so stands for the signal itself."""

    @property
    def only_wraps(self) -> bool:
        return self.is_cancelled and not self.goes_on


class _Sum(NamedTuple):
    """A node as a sum of other nodes, each times a steady factor. A factor is its values at some arbitrary points."""

    signals: dict[int, np.ndarray]
    """By the number of each node."""
    roundings: dict[Node, np.ndarray]
    scales: tuple[np.ndarray, ...] = ()
    """How much the node has been scaled since each of the nodes that it is a multiple of."""

    def times(self, factor: np.ndarray) -> "_Sum":
        return _Sum(
            {key: factor * own for key, own in self.signals.items()},
            {key: factor * own for key, own in self.roundings.items()},
            (factor, *(factor * own for own in self.scales)),
        )

    def plus(self, other: "_Sum") -> "_Sum":
        signals, roundings = dict(self.signals), dict(self.roundings)
        signals |= {key: signals.get(key, 0.0) + own for key, own in other.signals.items()}
        roundings |= {key: roundings.get(key, 0.0) + own for key, own in other.roundings.items()}
        return _Sum(signals, roundings)


def _agree(one: np.ndarray, other: np.ndarray | float) -> bool:
    return bool(np.all(np.abs(one - other) < SAME_FACTOR * np.abs(other)))


class RoundingUses:
    """Finds the `uses` of each rounding of a moving signal that some roots read.

    `moves(symbol)` tells a signal from a steady factor. `samples` has the value that each held symbol samples, and
    these come first among the roots, in the order in which they are taken. The answer holds for all values of the
    parameters, since builds are kept for other values.
    """

    def __init__(self, roots: Sequence[Node], samples: Mapping[Node, Node], moves: Callable[[Node], bool]) -> None:
        self.uses: dict[Node, Uses] = {}
        order = walk(roots)
        if not any(node.op in ROUNDINGS for node in order):
            return
        self._number = ValueNumbering()
        self._values = ArbitraryValues(self._number, np.random.default_rng(0), {})
        self._sums: dict[Node, _Sum] = {}
        self._rounded: dict[Node, _Sum] = {}
        self._first_alike: dict[int, Node] = {}
        """By its number, the rounding that stands for all that are computed in the same way."""
        self._flat: set[Node] = set()
        """The nodes that move only by jumps."""
        with np.errstate(all="ignore"):
            for node in order:
                if samples.get(node) in self._sums:
                    self._sums[node] = self._sums[samples[node]]
                elif any(arg in self._sums for arg in traced_args(node)):
                    self._add(node)
                elif node.op is SYMBOL and moves(node):
                    self._sums[node] = self._alone(node)
        sampled = set(samples.values())
        self._pass_on(root for root in roots if root not in sampled)

    def _alone(self, node: Node) -> _Sum:
        return _Sum({self._number(node): np.ones(1)}, {})

    def _pass_on(self, nodes: Iterable[Node]) -> None:
        for node in (node for node in nodes if node in self._sums):
            for rounding in self._sums[node].roundings:
                self.uses[rounding].goes_on = True

    def _add(self, node: Node) -> None:
        moving = [arg for arg in traced_args(node) if arg in self._sums]
        reads_flat = self._flat.issuperset(moving)
        # An integer is often made of a value that is whole already.
        is_rounding = node.op in ROUNDINGS and not (node.op is e.TO_INT and reads_flat)
        if reads_flat or is_rounding or node.kind != "f":
            self._flat.add(node)
        if is_rounding:
            self._pass_on(moving)
            position = unrounded(node)
            first = self._first_alike.setdefault(self._number(node), node)
            self._rounded[first] = self._sums.get(position) or self._linear(position) or self._alone(position)
            self.uses[node] = self.uses.get(first, Uses())
            self._sums[node] = _Sum({}, {first: np.ones(1)})
        elif own := self._linear(node):
            self._sums[node] = self._without_remainders(node, own)
        else:
            self._sums[node] = self._alone(node)
            if node.kind != "b" and node.op is not e.STOP_GRADIENT:
                self._pass_on(arg for arg in moving if arg.kind == node.kind)

    def _linear(self, node: Node) -> _Sum | None:
        """Return a node as a sum, if its operation is linear in what moves, or only limits it."""
        sums = [self._sums.get(arg) for arg in node.args]
        first, last = sums[0], sums[-1]
        if node.op in (e.TO_FLOAT, e.TO_INT, LIKE):
            return last
        if node.op in (e.MINIMUM, e.MAXIMUM) and not (first and last):  # A converter's range.
            return first or last
        if node.op in (e.NEGATIVE, e.SUBTRACT):
            last = last and last.times(-np.ones(1))
        if node.op in (e.ADD, e.SUBTRACT):
            return first.plus(last) if first and last else first or last
        if node.op is e.MULTIPLY and last and not first:
            return last.times(self._values.value(node.args[0]))
        if node.op in (e.MULTIPLY, e.DIVIDE) and first and not last:
            factor = self._values.value(node.args[1])
            return first.times(factor if node.op is e.MULTIPLY else 1 / factor)
        return last if node.op is e.NEGATIVE else None

    def _without_remainders(self, node: Node, own: _Sum) -> _Sum:
        """Note what a sum does with its roundings. Return it with one new signal in the place of its remainders."""
        others = {}
        for rounding, factor in own.roundings.items():
            rounded, uses = self._rounded[rounding], self.uses[rounding]
            scales = (scale for scale in rounded.scales if not _agree(abs(scale), 1.0))
            uses.is_scaled_back |= any(_agree(abs(factor * scale), 1.0) for scale in scales)
            # What is wrapped may itself be rounded, as the reading of an encoder is.
            pairs = [(each, own.signals.get(key, 0.0)) for key, each in rounded.signals.items()]
            pairs += [(each, own.roundings.get(key, 0.0)) for key, each in rounded.roundings.items()]
            if any(_agree(-factor * inside, outside) for inside, outside in pairs):
                uses.is_cancelled = True
            else:
                others[rounding] = factor
        return own if len(others) == len(own.roundings) else self._alone(node)._replace(roundings=others)


def refuse_roundings_in_loops(caller: str, signals: Signals, roots: Iterable[Node]) -> None:
    """Refuse a rounding inside an algebraic loop that some roots read. No gain can take its place there."""
    for solution in (node for node in walk(roots) if node.op is ROOT):
        found = RoundingUses([solution.attr.residual], {}, lambda node: True).uses
        if any(uses.goes_on for uses in found.values()):
            raise DiagramError(
                f"{caller} cannot take the algebraic loop through block {owners_of(signals)[solution].path!r}: a "
                "rounding in it has the slope 0, which would open the loop. For a fine one, leave it out. For a "
                "coarse one, as for a gear, write stop_gradient(floor(...))."
            )


class StandIns:
    """A rule for `Substitution` that replaces some roundings. `stand_in(rounding, args)` makes each one's float.

    An index, and a test for equality, still read whole numbers.
    """

    def __init__(self, roundings: Container[Node], stand_in: Callable[[Node, list[Node]], Node]) -> None:
        self._roundings = roundings
        self._stand_in = stand_in
        self._whole: set[Node] = set()
        """The nodes that had few possible values, and no longer have."""
        self._floats: dict[Node, Node] = {}
        """What takes the place of each integer, once it becomes a float."""

    def __call__(self, node: Node, args: list[Node]) -> Node:
        floats = self._floats
        reads_whole = not self._whole.isdisjoint(node.args)
        if node in self._roundings or reads_whole:
            self._whole.add(node)
        if node.op is e.TO_INT and (node in self._roundings or reads_whole):
            floats[node] = self._stand_in(node, args) if node in self._roundings else args[0]
            return node
        if node in self._roundings:
            return self._stand_in(node, args)
        if node.op in (e.EQUAL, e.NOT_EQUAL) and reads_whole and not _is_test_for_a_number(node):
            return node
        if node.op is e.TO_FLOAT and node.args[0] in floats:
            return floats[node.args[0]]
        if node.op in _SAME_FOR_INTEGERS and not floats.keys().isdisjoint(node.args):
            pairs = zip(node.args, args, strict=True)
            as_floats = [floats.get(old, new if new.kind == "b" else e.cast(new, "f")) for old, new in pairs]
            floats[node] = e.apply(node.op, as_floats, "f")
        return rebuild(node, args)


def _is_test_for_a_number(equality: Node) -> bool:
    one, other = equality.args
    return one is other or e.is_number(other, np.inf) or e.is_number(other, -np.inf)


def with_gain(rounding: Node, args: list[Node], gain: Node) -> Node:
    """Return a rounding with its own value, and a given slope."""
    return like(e.cast(rebuild(rounding, args), "f"), gain * unrounded(rounding, args))


def _mean_value(rounding: Node, position: Node) -> Node:
    """Return the mean of a rounding whose argument spreads over many steps."""
    if STAIRS[rounding.op] is e.TRUNC:
        return position - like(np.clip(position, -0.5, 0.5), 0.0)  # type: ignore[call-overload]
    return position + {e.FLOOR: -0.5, e.CEIL: 0.5, e.RINT: 0.0}[STAIRS[rounding.op]]


def smooth_roundings(signals: Signals) -> None:
    """Put its mean in the place of each rounding that the setting `smoothed` names, in every task."""
    names = named_roundings(owners_of(signals))
    chosen = {node: name for node, name in names.items() if name in signals.settings.smoothed}

    def mean(rounding: Node, args: list[Node]) -> Node:
        position = signals.smoothed[chosen[rounding]] = unrounded(rounding, args)
        return _mean_value(rounding, position)

    substitution = Substitution({}, StandIns(chosen, mean))

    def smooth(node: Node) -> Node:
        return substitution([node])[0]

    for task in signals.tasks.all:
        task.value, task.signal = mapped(smooth, task.value), mapped(smooth, task.signal)
        task.checks = [Check(smooth(fails), error) for fails, error in task.checks]
    signals.parameters = {name: smooth(node) for name, node in signals.parameters.items()}
    for task, hold in signals.holds.of.items():
        signals.holds.of[task] = hold._replace(plain=smooth(hold.plain), seen=smooth(hold.seen))
