"""Rewrites nodes so that each switch's side is a symbol, which a step can keep fixed."""

from collections.abc import Iterable, Mapping

from wireloom.compiler.assemble.time_events import PARTIAL
from wireloom.compiler.switches.blending import Weights
from wireloom.compiler.switches.switch import Switch, on_side
from wireloom.ir.elementary.friction import FRICTION
from wireloom.ir.node import Node, Substitution, rebuild
from wireloom.ir.primitives import elementwise as e
from wireloom.ir.primitives.callbacks import LIKE
from wireloom.ir.primitives.movement import broadcast_to


class SideRewriter:
    """`weights` has the symbols of the switches that may slide, by their sides."""

    def __init__(self, switches: Iterable[Switch], weights: Mapping[Node, Weights], moving: set[Node]) -> None:
        self._switch_of = {node: switch for switch in switches for node in switch.uses}
        self._weights = weights
        self._moving = moving
        self._may_be_nan: set[Node] = set()
        self.rewrite = Substitution({}, self._rule)

    def _rule(self, node: Node, args: list[Node]) -> Node:
        if (node.op.name in PARTIAL and node in self._moving) or not self._may_be_nan.isdisjoint(node.args):
            self._may_be_nan.add(node)
        if switch := self._switch_of.get(node):
            return broadcast_to(self._switched(node, args, switch), node.shape)
        if node.op is LIKE and args[1] is not node.args[1]:
            return args[1]  # Python would be called with the plain signals, and take their side.
        new = rebuild(node, args)
        if node.op is e.WHERE and args[0] is not node.args[0] and not self._may_be_nan.isdisjoint(node.args[1:]):
            # A branch may have no value beyond its switch, where a step must end for the switch to be found.
            return e.where(new == new, new, node) if node.kind == "f" else new
        return new

    def _switched(self, node: Node, args: list[Node], switch: Switch) -> Node:
        factor = switch.uses[node]
        weights = self._weights.get(switch.side)
        if node.op is not FRICTION or weights is None:
            return on_side(node, args, switch.side * factor, switch.level)
        # At rest the force really lies between its limits, so what reads it is no mean of two sides.
        _, kinetic, static = args
        at_rest = weights.mean_side * e.maximum(static, kinetic)
        return e.where(weights.is_sliding, at_rest, weights.plain_side * kinetic) * factor
