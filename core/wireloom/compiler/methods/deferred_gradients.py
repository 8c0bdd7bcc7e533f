"""The `gradient` of a trace that trainers share. It gives symbols, which each trainer replaces with its own slopes."""

from collections.abc import Callable, Hashable, Mapping
from typing import Any, NamedTuple, NoReturn

from wireloom.ir.node import Node, symbol
from wireloom.ir.trees import Tree, mapped
from wireloom.model.blocks.block import Block
from wireloom.tracer.branches import current, give_up, refuse
from wireloom.tracer.traced_arrays import node_of, wrap
from wireloom.tracer.untraceable import Untraceable

GradientCalls = dict[tuple[Node, ...], Tree]
"""For the arguments of each call of `gradient`, in order, the symbols that it has returned."""


class BlocksNeeded(Untraceable):
    """A method has read `gradient.blocks` in a trace that was to be shared whatever those blocks are."""


class DeferredGradient(NamedTuple):
    """One trainer's gradient. A method sees only `states` and `blocks`, and is shared only among equal `key`s."""

    states: dict[str, Tree]
    blocks: Mapping[str, Block] | None
    key: Hashable
    slopes: Callable[..., dict[str, Tree]]
    """(loss, past=None): the real slopes, in the order of `states`."""


class RecordingGradient:
    """What a method gets as its `gradient`. It notes each call in `calls`."""

    def __init__(self, deferred: DeferredGradient, calls: GradientCalls) -> None:
        self._states = deferred.states
        self._blocks = deferred.blocks
        self._calls = calls

    @property
    def blocks(self) -> Mapping[str, Block]:
        if self._blocks is None:
            give_up(BlocksNeeded("It reads the trained blocks."))
        return self._blocks

    def __call__(self, loss: Any, past: Any = None) -> dict[str, Tree]:
        assert current.path
        # Each run of the method must get the same symbols for the same loss.
        operands = tuple(current.path.intern(node_of(each)) for each in (loss, past) if each is not None)
        if operands not in self._calls:
            self._calls[operands] = mapped(lambda leaf: symbol(leaf.shape), self._states)
        return wrap(self._calls[operands])

    def remember(self, loss: Any, past: Any, horizon: int) -> NoReturn:
        refuse("The shape of its past depends on the diagram around it.")
