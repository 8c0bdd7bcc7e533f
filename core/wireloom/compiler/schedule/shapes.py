"""Settles the shapes of states, which grow to fit what their methods give."""

import heapq
from collections import Counter
from collections.abc import Callable, Iterable

import numpy as np

from wireloom.compiler.components import depths, strong_components
from wireloom.compiler.schedule.tasks import BlockState, Task
from wireloom.errors import DiagramError
from wireloom.ir.node import Node, Shape, symbol
from wireloom.ir.trees import Tree, described, leaves, mapped, outline
from wireloom.model.sizes import check_size

MOST_GROWTH = 64
"""How often one state may change its shape."""
MOST_NEW_AXES = 5
"""How often one state may gain axes. More means that its feedback adds one each time, which NumPy would soon refuse."""
_MANY_INPUTS = 8
"""A task with more inputs than this is traced after the others of its rank, and not once for each input that grows."""
_ROLE_NAMES = {"initial": "first value", "track": "update"}
"""What messages call the roles whose own names users do not know."""


def widest(nodes: Iterable[Node]) -> Shape:
    """Return the shape to which some nodes broadcast."""
    shapes = {node.shape for node in nodes}
    return shapes.pop() if len(shapes) == 1 else np.broadcast_shapes(*shapes)


class Shapes:
    """Infers the shapes of states by iteration, and gives the states their symbols.

    `owners` maps each symbol to its state.
    """

    def __init__(self, order: list[Task]) -> None:
        self._order = order
        self.heads = [task for task in order if task is _representative(task)]
        """The tasks in order, with each algebraic loop represented by its first task."""
        self.owners: dict[Node, BlockState] = {}
        self._deferred: list[Task] | None = []
        """The tasks that would make a state grow, which the first pass only collects. None after that pass."""
        self.will_repeat = False
        """Whether a state is growing, so that every task will be traced once more."""
        self._grown: list[BlockState] = []
        self._new_axes = Counter[BlockState]()

    def fit(self, state: BlockState, task: Task, given: Tree) -> None:
        """Note the value that a task gives a state, and widen the state if the value does not fit in it."""
        if not state.shapes and task is state.initial:
            state.shapes[task] = given
            self._reshape(state, given)
            return
        trees = state.shapes | {task: given}
        shape = outline(state.value)
        if any(outline(tree) != shape for tree in trees.values()):
            try:
                dicts_first = sorted(trees.values(), key=lambda tree: not isinstance(tree, dict))
                grown = mapped(lambda *nodes: symbol(widest(nodes)), *dicts_first)
            except ValueError:
                state.shapes.pop(task, None)
                found = " and ".join(
                    f"its {_ROLE_NAMES.get(t.role, t.role)} has {described(v)}" for t, v in trees.items()
                )
                raise DiagramError(f"The shapes of the state {state.name!r} do not fit: {found}.") from None
            if outline(grown) != shape:
                if self._deferred is not None:
                    self._deferred.append(task)
                    self.will_repeat = True
                    return
                self._new_axes[state] += _most_axes(grown) > _most_axes(state.value)
                self._reshape(state, grown)
                self._grown.append(state)
        state.shapes = trees

    def _reshape(self, state: BlockState, like: Tree) -> None:
        """Give a state new symbols, with the structure and shapes of `like`."""

        def fresh(leaf: Node) -> Node:
            check_size(leaf.shape)
            self.owners[node := symbol(leaf.shape, label=state.path)] = state
            return node

        state.value = mapped(fresh, like)

    def settle(self, visit: Callable[[Task], None]) -> bool:
        """Trace all tasks with `visit`, and then again the tasks that a growing state affects.

        Returns whether any state grew.
        """
        self._deferred = []
        for task in self.heads:
            visit(task)
        deferred = self._deferred
        self._deferred = None
        if not deferred:
            return False
        ranks = _ranks(deferred)
        pending: list[tuple[int, bool, int]] = []
        queued: set[Task] = set()
        rounds = Counter[BlockState]()

        def queue(tasks: Iterable[Task]) -> None:
            for task in map(_representative, tasks):
                if task not in queued:
                    queued.add(task)
                    heapq.heappush(pending, (ranks[task], len(task.needs) > _MANY_INPUTS, task.place))

        queue(deferred)
        while pending:
            task = self._order[heapq.heappop(pending)[2]]
            queued.remove(task)
            before = {member: outline(member.signal) for member in (task.loop.tasks if task.loop else [task])}
            visit(task)
            while self._grown:
                rounds[state := self._grown.pop()] += 1
                if rounds[state] > MOST_GROWTH:
                    raise DiagramError(f"The state {state.path!r} grows without end. Check the shape of what feeds it.")
                if self._new_axes[state] > MOST_NEW_AXES:
                    raise DiagramError(
                        f"Block {state.block.path!r}: Its state {state.name!r} grows without end, since what is fed "
                        "back to it has one more axis each time, as [x] has. Feed back the signal in its own shape."
                    )
                queue(state.readers)
            for member, shape in before.items():
                if outline(member.signal) != shape:
                    queue(reader for reader in member.readers if reader not in before)
        self.will_repeat = False
        return True


def _most_axes(tree: Tree) -> int:
    return max((leaf.ndim for leaf in leaves(tree)), default=0)


def _representative(task: Task) -> Task:
    """Return the task that is visited on behalf of this task: the first of its algebraic loop, or itself."""
    return task.loop.tasks[0] if task.loop else task


def _ranks(tasks: list[Task]) -> dict[Task | BlockState, int]:
    """Rank the tasks and everything that they affect in topological order. A feedback loop shares one rank.

    The inputs of a feedback loop must settle before the loop does. A state never shrinks, and its own feedback confirms
    whatever shape it has, so it must not grow to fit a temporary shape: dot(c, x) is a vector only while x is a scalar.
    """

    def affected(item: Task | BlockState) -> list[Task | BlockState]:
        return [*item.readers, *(item.sets if isinstance(item, Task) else ())]

    roots: list[Task | BlockState] = list(tasks)
    components = strong_components(roots, affected)
    depth = depths(components, affected)
    components.sort(key=lambda component: depth[component[0]])
    return {item: rank for rank, component in enumerate(components) for item in component}
