"""The values of the arguments `rate_of_<field>` and `rounding_of_<field>`, for fields that follow signals.

A method is traced with a symbol for such a measure. Once every derivative is known, the chain rule gives its value.
"""

from wireloom.compiler.schedule.signals import Signals
from wireloom.compiler.schedule.white_noise import traced_args
from wireloom.errors import DiagramError
from wireloom.ir.checks import Check, collecting_checks
from wireloom.ir.node import Node, Substitution, constant, dependents, walk
from wireloom.ir.primitives.callbacks import CALL
from wireloom.ir.primitives.movement import broadcast_to, full
from wireloom.ir.transforms.derivatives import push_forward
from wireloom.ir.transforms.rounding import EPSILON, size_of_terms
from wireloom.ir.trees import leaves, mapped


def resolve_field_measures(signals: Signals) -> None:
    """Put the measures in the place of their symbols, in every task."""
    if not signals.field_measures:
        return
    measures = _FieldMeasures(signals)
    for task in (task for task in signals.tasks.all if task.role not in ("output", "probe")):
        task.value = mapped(measures.resolved, task.value)
        task.checks = [Check(measures.resolved(fails), error) for fails, error in task.checks]


class _FieldMeasures:
    """Works out each measure when it is first needed. A rate may need the derivatives that read other rates."""

    def __init__(self, signals: Signals) -> None:
        self._signals = signals
        self._fields = {node: key[:3] for key, node in signals.field_measures.items()}
        self._substitution = Substitution({})
        self._in_progress: set[Node] = set()
        states = signals.tasks.states
        self._delayed = {leaf: state for state in states.values() if state.spec.history for leaf in leaves(state.value)}
        self._derivatives: dict[Node, Node] = {}
        for task in signals.tasks.with_role("derivative"):
            value = task.sets[0].value
            slopes = mapped(lambda leaf, slope: broadcast_to(slope, leaf.shape), value, task.value)
            self._derivatives |= zip(leaves(value), leaves(slopes), strict=True)

    def resolved(self, node: Node) -> Node:
        """Return a node with each symbol of a measure replaced by its value."""
        new = self._substitution.new
        for unknown in [each for each in walk([node], new) if each in self._fields]:
            if unknown not in new:
                path, name, measure = self._fields[unknown]
                new[unknown] = self._rate(unknown, path, name) if measure == "rate" else self._rounding(path, name)
        return self._substitution([node])[0]

    def _rounding(self, path: str, name: str) -> Node:
        signals = self._signals
        value = signals.followed_field(signals.flat.blocks[path], name, [])
        sizes = {node: abs(node) for node in (signals.time, *self._derivatives, *self._delayed)}
        with collecting_checks():
            return broadcast_to(EPSILON * size_of_terms(value, sizes), value.shape)

    def _rate(self, rate: Node, path: str, name: str) -> Node:
        signals = self._signals
        problem = f"Block {path!r} needs the rate at which its {name!r} changes"
        if rate in self._in_progress:
            raise DiagramError(
                f"{problem}, and that rate depends on itself. Let the field follow it through a LowPass."
            )
        self._in_progress.add(rate)
        value = signals.followed_field(signals.flat.blocks[path], name, [])
        if obstacle := self._obstacle(value):
            raise DiagramError(f"{problem}, which is unknown, since {obstacle}. Let it follow through a LowPass.")
        tangents = {node: self.resolved(self._derivatives[node]) for node in walk([value]) if node in self._derivatives}
        with collecting_checks():
            (slope,) = push_forward([value], tangents | {signals.time: constant(1.0)})
        return full(value.shape, 0.0) if slope is None else broadcast_to(slope, value.shape)

    def _obstacle(self, value: Node) -> str:
        """Say what hides the rate of a value, if anything does."""
        order = walk([value])
        moving = dependents(order, [self._signals.time, *self._derivatives, *self._delayed])
        reached = {value}
        for node in (node for node in reversed(order) if node in reached):
            reached.update(traced_args(node))
            if node in self._delayed:
                return f"it follows the delay {self._delayed[node].block.path!r}"
            if node.op is CALL and node in moving:
                return f"{node.attr.task.path!r} runs as Python"
        return ""
