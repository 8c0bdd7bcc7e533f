"""The `gradient` of a trace that trainers share. It gives symbols, which each trainer replaces with its own slopes."""

import operator
from collections.abc import Hashable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from wireloom.errors import DiagramError
from wireloom.ir.node import Node, symbol
from wireloom.ir.trees import Tree, leaves, mapped
from wireloom.model.blocks.block import Block
from wireloom.tracer.branches import current, give_up
from wireloom.tracer.traced_arrays import node_of, wrap
from wireloom.tracer.untraceable import Untraceable

if TYPE_CHECKING:
    from wireloom.compiler.methods.gradients import LossGradient


class GradientCall(NamedTuple):
    """A call of `gradient` with a loss and perhaps a past, or with a `horizon`, of `gradient.remember`."""

    operands: tuple[Node, ...]
    horizon: int | None = None


GradientCalls = dict[GradientCall, Tree]
"""For each call, in order, the symbols that it has returned."""


class ShapesNotSettled(DiagramError):
    """A trainer goes back through states whose shapes may still grow. It is traced again later."""


class OtherRowSize(Exception):
    """A trace was made for a past whose rows have another size than this trainer's."""

    def __init__(self, size: int) -> None:
        self.size = size


class BlocksNeeded(Untraceable):
    """A method has read `gradient.blocks` in a trace that was to be shared whatever those blocks are."""


class DeferredGradient(NamedTuple):
    """One trainer's gradient. A method sees nothing of `real`, and is shared only among equal `key`s."""

    states: dict[str, Tree]
    blocks: Mapping[str, Block] | None
    row_size: int | None
    """How many numbers the past holds of each sample. That depends on the diagram, and is None until it is found."""
    key: Hashable
    real: "LossGradient"

    def has_guessed(self, calls: GradientCalls) -> bool:
        """Tell whether the shapes in a trace with these calls rest on a guess."""
        return self.row_size is None and any(call.horizon is not None for call in calls)

    def answer(self, call: GradientCall, symbols: list[Node]) -> list[Node]:
        """Return what the symbols that a call has returned stand for in this trainer."""
        if call.horizon is None:
            return leaves(self.real.slopes(*call.operands))
        loss, past = call.operands
        new = self.real.next_past(loss, past, call.horizon)
        if self.row_size is None or new.shape != symbols[0].shape:
            raise OtherRowSize(new.shape[1])
        return [new]


class RecordingGradient:
    """What a method gets as its `gradient`. It notes each call in `calls`."""

    def __init__(self, deferred: DeferredGradient, calls: GradientCalls) -> None:
        self._states = deferred.states
        self._blocks = deferred.blocks
        self._row_size = deferred.row_size or 1
        self._calls = calls

    @property
    def blocks(self) -> Mapping[str, Block]:
        if self._blocks is None:
            give_up(BlocksNeeded("It reads the trained blocks."))
        return self._blocks

    def __call__(self, loss: Any, past: Any = None) -> dict[str, Tree]:
        call = GradientCall(_interned(loss) if past is None else _interned(loss, past))
        return wrap(self._calls.setdefault(call, mapped(lambda leaf: symbol(leaf.shape), self._states)))

    def remember(self, loss: Any, past: Any, horizon: int) -> Any:
        horizon = operator.index(horizon)
        call = GradientCall(_interned(loss, past), horizon)
        return wrap(self._calls.setdefault(call, symbol((horizon, self._row_size))))


def _interned(*operands: Any) -> tuple[Node, ...]:
    """Return nodes that are the same in each run of the method, so that each run gets the same symbols."""
    assert current.path
    return tuple(map(current.path.intern, map(node_of, operands)))
