"""The guard of a comparison: the gap between its two sides, nudged off 0."""

from collections.abc import Sequence

import numpy as np

from wireloom.ir.node import Node, rebuild, rewrite
from wireloom.ir.primitives import elementwise as e

_NUDGE = float(np.finfo(float).tiny)


def nudged_gap(comparison: Node) -> Node:
    """Return a distance that is above 0 where `a < b` or `a <= b` holds, and below 0 elsewhere."""
    a, b = comparison.args
    gap = e.cast(b, "f") - a
    # At equality, and for NaN, the side is that of the comparison itself.
    return e.where(comparison, e.where(gap > _NUDGE, gap, _NUDGE), e.where(gap < -_NUDGE, gap, -_NUDGE))


def without_nudges(roots: Sequence[Node]) -> list[Node]:
    """Return the roots with each `nudged_gap` as a plain gap, which is the same number wherever it is clear of 0."""

    def rule(node: Node, args: list[Node]) -> Node:
        if node.op is e.WHERE and args[0].op in (e.LESS, e.LESS_EQUAL):
            above, below = args[1:]
            if _is_nudged(above, _NUDGE) and _is_nudged(below, -_NUDGE) and above.args[1].shape == node.shape:
                return above.args[1]
        return rebuild(node, args)

    return rewrite(roots, {}, rule)


def _is_nudged(node: Node, nudge: float) -> bool:
    return node.op is e.WHERE and e.is_number(node.args[2], nudge)
