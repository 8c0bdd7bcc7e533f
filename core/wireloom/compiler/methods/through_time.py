"""Truncated backpropagation through time (Williams and Peng, 1990), for a trainer that keeps its last samples.

A row of that past holds what the updates of the sampled states read at one sample. Going back through a row uses the
present weights.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence

from wireloom.ir.node import CONSTANT, SYMBOL, Node, constant, dependents, rewrite, symbol, walk
from wireloom.ir.primitives.elementwise import cast, where
from wireloom.ir.primitives.movement import VIEW, broadcast_to, full, pack, unpack
from wireloom.ir.primitives.scan import ScanBody, scan
from wireloom.ir.transforms.derivatives import pull_back
from wireloom.ir.transforms.transposing import total


def pulling_back(roots: Iterable[Node], sources: Iterable[Node]) -> set[Node]:
    """Return the sources, and the nodes under the roots from which a trainer's gradient can reach them."""
    found = set(sources)
    for node in walk(roots):
        if node.kind == "f" and node.op.pullback and not found.isdisjoint(node.args):
            found.add(node)
    return found


def states_between(weights: Sequence[Node], updates: Mapping[Node, Node], loss: Node) -> list[Node]:
    """Return the states through which the weights reach a loss at a later sample. `updates` has their next values."""
    following: set[Node] = set()
    while True:
        moved = pulling_back(updates.values(), [*weights, *following])
        if not (found := {state for state, new in updates.items() if new in moved} - following):
            break
        following |= found
    reaching: set[Node] = set()
    found = following.intersection(walk([loss]))
    while found:
        reaching |= found
        found = following.intersection(walk(updates[state] for state in found)) - reaching
    return [state for state in updates if state in reaching]


class ThroughTime:
    """The way back through the `updates` of some states. Symbols that are settled keep their present values."""

    def __init__(
        self, trainer: str, weights: Sequence[Node], updates: Mapping[Node, Node], is_settled: Callable[[Node], bool]
    ) -> None:
        order = walk(updates.values())
        moving = dependents(order, [*weights, *updates])
        changing = dependents(order, [node for node in order if node.op is SYMBOL and not is_settled(node)])
        cotangents = [symbol(state.shape) for state in updates]
        weighted = pack([broadcast_to(new, state.shape) for state, new in updates.items()])
        slopes = pull_back(weighted, [*updates, *weights], pack(cotangents))
        self.weights = [node for node, slope in zip(weights, slopes[len(updates) :], strict=True) if slope is not None]
        """Those that the updates have a slope in."""

        # The body reads the weights, the states, and the results of all that neither of these has a part in.
        outside = {node for node in order if node not in moving and node.op not in (CONSTANT, VIEW)}
        outside |= {*weights, *updates}
        roots = [slope for slope in slopes if slope is not None]
        inside = walk(roots, outside)
        read = [node for node in dict.fromkeys(arg for node in inside for arg in node.args) if node in outside]
        self._kept = [node for node in read if node in updates or (node in changing and node not in moving)]
        self._fixed = [node for node in read if node not in set(self._kept)]
        self.row = pack([constant(1.0), *(cast(node, "f") for node in self._kept)])
        """What to keep of the present sample. The 1 tells it from the zeros before the start."""

        row = symbol(self.row.shape)
        is_sample, *pieces = unpack(row, [(), *(node.shape for node in self._kept)])
        fixed = [symbol(node.shape, node.kind) for node in self._fixed]
        own = {node: cast(piece, node.kind) for node, piece in zip(self._kept, pieces, strict=True)}
        own |= dict(zip(self._fixed, fixed, strict=True))
        zeros = [full(state.shape, 0.0) for state in updates]
        sums = [symbol(node.shape) for node in self.weights]
        earlier = [zero if slope is None else slope for zero, slope in zip(zeros, slopes, strict=False)]
        gains = [slope for slope in slopes[len(updates) :] if slope is not None]
        new = [*earlier, *(total([so_far, gain]) for so_far, gain in zip(sums, gains, strict=True))]
        carried = [*cotangents, *sums]
        new = [where(is_sample != 0, value, old) for value, old in zip(rewrite(new, own), carried, strict=True)]
        refusal = f"Cannot differentiate the training by block {trainer!r}, which has a 'horizon'. Set that to 0."
        self._body = ScanBody(carried, row, fixed, new, refusal)

    def slopes(self, past: Node, of_states: Sequence[Node], of_weights: Sequence[Node]) -> list[Node]:
        """Return the slopes by `weights`, given those of the present sample. The latest row of `past` is its first."""
        return scan(self._body, past, [*of_states, *of_weights], self._fixed)[len(of_states) :]
