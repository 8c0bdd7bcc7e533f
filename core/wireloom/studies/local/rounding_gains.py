"""The slopes that the equations at one point give to roundings. An operating point does not say how large a signal is.

A rounding that only takes whole turns off a signal, picks an index, or lies under `stop_gradient` has its true slope,
which is 0. Any other gets a gain, which is an input of the equations.
"""

from collections.abc import Sequence
from typing import NamedTuple

from wireloom.compiler.schedule.signals import Signals
from wireloom.compiler.switches.roundings import RoundingUses, StandIns, owners_of, with_gain
from wireloom.ir.node import Node, Substitution, symbol
from wireloom.studies.local.memories import MemoryCell, Paths


class RoundingGain(NamedTuple):
    """The symbol of one rounding's slope. `where` names its block for a message."""

    symbol: Node
    where: str
    is_quantizer: bool
    """It is plainly a signal at a finite resolution, and so has the gain 1."""


def rounding_gains(
    signals: Signals, memories: Sequence[MemoryCell], roots: Sequence[Node], inputs: Sequence[Node]
) -> tuple[list[RoundingGain], Substitution]:
    """Return the gains of the roundings that some roots read, and the substitution that puts them in."""
    samples = {m.symbol: m.enters for m in Paths(memories, roots, {}).memories if m.kind == "held"}
    steady = set(signals.parameters.values()) - set(inputs)
    found = RoundingUses([*samples.values(), *roots], samples, lambda node: node not in steady).uses
    owners = owners_of(signals) if found else {}
    gains = {}
    for node, uses in found.items():
        block = owners.get(node)
        is_declared = block is not None and type(block.block).quantizes is True
        if uses.goes_on or (is_declared and uses.is_cancelled):
            is_quantizer = uses.goes_on and (is_declared or (uses.is_scaled_back and not uses.is_cancelled))
            where = f"block {block.path!r}" if block else "a formula that it was given"
            gains[node] = RoundingGain(symbol(), where, is_quantizer)
    stand_ins = StandIns(gains, lambda node, args: with_gain(node, args, gains[node].symbol))
    return list(gains.values()), Substitution({}, stand_ins)
