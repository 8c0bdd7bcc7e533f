"""The `gradient` that a trainer's methods may ask for."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from wireloom.compiler.methods.sampled_states import SampledStates
from wireloom.compiler.methods.through_time import ThroughTime, states_between
from wireloom.compiler.schedule.tasks import BlockState, Task
from wireloom.errors import DiagramError
from wireloom.ir.checks import collecting_checks
from wireloom.ir.node import Node, Substitution, dependents, rewrite, walk
from wireloom.ir.primitives.callbacks import CALL, LIKE, like
from wireloom.ir.primitives.elementwise import (
    ADD,
    DIVIDE,
    MULTIPLY,
    NEGATIVE,
    SUBTRACT,
    WHERE,
    cast,
    stop_gradient,
    where,
)
from wireloom.ir.primitives.movement import (
    CONCATENATE,
    VIEW,
    as_node,
    broadcast_to,
    concatenate,
    full,
    reshape,
    zeros_for,
)
from wireloom.ir.primitives.reductions import REDUCE
from wireloom.ir.transforms.derivatives import pull_back
from wireloom.ir.trees import Tree, leaves, mapped
from wireloom.model.sizes import check_size
from wireloom.tracer.tracing import unwrap, wrap

_THROUGH_TIME = (
    "Backprop's 'horizon' takes it back through sampled states, and through no others. To train through any dynamics, "
    "leave the trainer out, add the loss up in a state, and give that to wl.optimize as its cost."
)


class LossGradient:
    """Differentiates a scalar loss with respect to the trained states, within one instant.

    `held` maps the symbol of each held output to its task. `due(task)` returns whether
    that task samples at this instant, or None if it always does when the trainer runs. `sampled`
    is called only to go back through time.
    """

    def __init__(
        self,
        task: Task,
        held: Mapping[Node, Task],
        due: Callable[[Task], Node | None],
        sampled: Callable[[], SampledStates],
    ) -> None:
        self._task = task
        self._trainer = task.block.path
        self._trained = trained = list(task.trained)
        self.blocks = {state.block.path: state.block.block for state in trained}
        """The trained blocks by path, for a rule that depends on their fields."""
        self._sources = [leaf for state in trained for leaf in leaves(state.value)]
        self._held = held
        self._due = due
        self._sampled = sampled
        self._as_held: dict[Node, Node] = {}
        """The samples of other clocks, which a study that differentiates the training must see as held."""

    def _samples_behind(self, roots: list[Node]) -> dict[Node, Task]:
        """Return the held outputs that some nodes read, also by way of other held outputs, in computing order."""
        seen: set[Node] = set()
        found: dict[Node, Task] = {}
        while roots:
            nodes = walk(roots, seen)
            seen.update(nodes)
            samples = {node: self._held[node] for node in nodes if node in self._held}
            found |= samples
            roots = [task.value for task in samples.values() if task.value is not None]
        return dict(sorted(found.items(), key=lambda item: item[1].place))

    def _through_samples(self, roots: list[Node], sources: Iterable[Node]) -> list[Node]:
        """A held output is a symbol, which would stop the gradient. Give it the derivative of what it samples."""
        through_samples = Substitution({})
        reached = set(sources)
        for sample, task in self._samples_behind(roots).items():
            if task.value is not None and not reached.isdisjoint(walk([task.value])):
                (fresh,), is_due = through_samples([task.value]), self._due(task)
                differentiable = fresh if is_due is None else where(is_due, fresh, stop_gradient(fresh))
                through_samples.new[sample] = like(sample, differentiable)
                reached.add(sample)
                if is_due is not None:
                    self._as_held[through_samples.new[sample]] = sample
        return through_samples(roots)

    def __call__(self, loss: Any, past: Any = None) -> dict[str, Tree]:
        """Return the gradient of the loss, by the path of each trained state.

        With a `past` from `remember`, it also goes back through the sampled states of those earlier samples.
        """
        return wrap(self.slopes(loss, past))

    def slopes(self, loss: Any, past: Any = None) -> dict[str, Tree]:
        """Return the gradient as nodes."""
        states: list[Node] = []
        way_back = None
        if past is None:
            (loss,) = self._through_samples([self._scalar(loss)], self._sources)
        else:
            loss, states, way_back = self._way_back(loss)
        # The checks that derivative rules make are not the trainer's. A slope that does not exist is NaN.
        with collecting_checks():
            sources = [*self._sources, *states]
            slopes = dict(zip(sources, pull_back(loss, sources), strict=True))
        if way_back:
            first = (zeros_for([slopes[node] for node in own], own) for own in (states, way_back.weights))
            slopes |= zip(way_back.weights, way_back.slopes(_rows(past, way_back), *first), strict=True)
        for path in dict.fromkeys(state.block.path for state in self._trained):
            own = [leaf for state in self._trained if state.block.path == path for leaf in leaves(state.value)]
            if all(slopes[leaf] is None for leaf in own):
                raise DiagramError(f"Block {self._trainer!r} cannot train {path!r}: {_why_no_gradient(loss, own)}")
        self._refuse_summands_behind_states(loss, sources)

        def slope(leaf: Node) -> Node:
            found = slopes[leaf]
            if found is None:
                return full(leaf.shape, 0.0)
            return rewrite([found], self._as_held)[0] if self._as_held else found

        return {state.path: mapped(slope, state.value) for state in self._trained}

    def remember(self, loss: Any, past: Any, horizon: int) -> Any:
        """Return the `past` of the next sample: what the gradient of a loss needs of the last `horizon` samples.

        The trainer keeps that in a state, which starts from 0.
        """
        return wrap(self.next_past(loss, past, horizon))

    def next_past(self, loss: Any, past: Any, horizon: int) -> Node:
        """Return what `remember` gives as a node."""
        _, _, way_back = self._way_back(loss)
        check_size((horizon, way_back.row.size))
        rows = broadcast_to(_rows(past, way_back), (horizon, way_back.row.size))
        return concatenate([way_back.row[None], rows[:-1]])

    def _scalar(self, loss: Any) -> Node:
        loss = cast(as_node(unwrap(loss)), "f")
        if loss.size != 1:
            raise DiagramError(
                f"Block {self._trainer!r} needs one number to differentiate, but it has the shape {loss.shape}. "
                "Take its sum or its mean."
            )
        return reshape(loss, ())

    def _way_back(self, loss: Any) -> tuple[Node, list[Node], ThroughTime]:
        """Return the loss as it is differentiated, the states on its way back through time, and that way."""
        sampled = self._sampled()
        loss = self._scalar(loss)
        plain = sampled.updates_behind(loss, self._trained)
        loss, *values = self._through_samples([loss, *plain.values()], [*self._sources, *plain])
        updates = dict(zip(plain, values, strict=True))
        states = states_between(self._sources, updates, loss)
        for path in sampled.updated_apart(states, self._task):
            raise DiagramError(
                f"Block {self._trainer!r} cannot go back through {path!r}, which is not updated at each of its own "
                "samples. Give both one period, and put them in the same subsystem."
            )
        if not states:
            raise DiagramError(
                f"Block {self._trainer!r} has a 'horizon', but no sampled state lies between the blocks that it "
                "trains and its loss. Remove the horizon. To train through continuous states, use wl.optimize."
            )
        # A trainer's methods must share one way back, or the run would take it once for each.
        key = self._trainer, tuple((state, plain[state]) for state in states)
        if key not in sampled.ways_back:
            own = {state: updates[state] for state in states}
            with collecting_checks():
                sampled.ways_back[key] = ThroughTime(self._trainer, self._sources, own, sampled.is_settled)
        return loss, states, sampled.ways_back[key]

    def _refuse_summands_behind_states(self, loss: Node, sources: list[Node]) -> None:
        """Refuse a loss with a summand that the trained states change only later. Training would ignore it."""
        order = walk([loss])
        at_this_instant = dependents(order, sources)
        later = self._states_that_follow()
        for summand in _summands(loss, at_this_instant, dependents(order, later)):
            if summand not in at_this_instant and (read := [node for node in walk([summand]) if node in later]):
                raise DiagramError(
                    f"Block {self._trainer!r} would ignore a term of its loss: that term depends on the trained states "
                    f"only through {later[read[0]]!r}, and a trainer's gradient does not pass through a state. "
                    f"{_THROUGH_TIME}"
                )

    def _states_that_follow(self) -> dict[Node, str]:
        """Return the symbols whose values the trained states have changed through another state, with their names."""
        followers: dict[BlockState | Task, bool] = dict.fromkeys(self._trained, False)
        pending: list[BlockState | Task] = list(self._trained)
        while pending:
            item = pending.pop()
            for reader in (task for task in item.readers if task.block.path != self._trainer):
                following: dict[BlockState | Task, bool] = {reader: followers[item], **dict.fromkeys(reader.sets, True)}
                for reached, is_behind in following.items():
                    if reached not in followers or is_behind > followers[reached]:
                        followers[reached] = is_behind
                        pending.append(reached)
        found: dict[Node, str] = {}
        for item in (item for item, is_behind in followers.items() if is_behind and item not in self._trained):
            value = item.value if isinstance(item, BlockState) else item.signal if item.held else None
            found |= dict.fromkeys(leaves(value) if value is not None else (), item.path)
        return found


def _rows(past: Any, way_back: ThroughTime) -> Node:
    """Return a trainer's past as rows. Until its state has grown to hold them, it is one number."""
    rows = as_node(unwrap(past))
    return rows if rows.shape else full((1, way_back.row.size), 0.0)


def _summands(loss: Node, has_gradient: set[Node], is_behind_state: set[Node]) -> list[Node]:
    """Return the terms that a loss adds up, through sums, samples and factors that no state has a part in."""
    found = []
    pending = [loss]
    seen = set()
    while pending:
        node = pending.pop()
        if node in seen:
            continue
        seen.add(node)
        varying = {arg for arg in node.args if arg in has_gradient or arg in is_behind_state}
        is_product = node.op is MULTIPLY or (node.op is REDUCE and node.attr[0] == "dot")
        if node not in has_gradient:
            found.append(node)
        elif node.op in (ADD, SUBTRACT, NEGATIVE, CONCATENATE) or (node.op is REDUCE and node.attr[0] == "sum"):
            pending += node.args
        elif node.op is LIKE or (node.op is WHERE and node.args[0] not in varying):
            pending += node.args[1:]
        elif is_product and len(varying) == 1:
            # The square of a vector that is put together, as in dot(z, z), also has a term for each piece.
            (factor,) = varying
            pending += [factor] if factor.op is CONCATENATE or node.args[0] is not node.args[1] else []
        elif node.op is DIVIDE and node.args[1] not in varying:
            pending.append(node.args[0])
        elif node.op is VIEW and node.size >= node.args[0].size:
            pending += node.args
    return found


def _why_no_gradient(loss: Node, sources: list[Node]) -> str:
    """Say what stops the gradient between the sources and the loss.

    It names the last operation without a derivative. An earlier one, such as the comparison inside a sigmoid, is
    bypassed by another path.
    """
    reached = set(sources)
    cuts: list[Node] = []
    for node in walk([loss]):
        if not reached.isdisjoint(node.args[1:] if node.op is LIKE else node.args):
            if node.kind == "f" and node.op.pullback:
                reached.add(node)
            else:
                cuts.insert(0, node)
    if not cuts:
        return (
            "its loss does not depend on that block at the same instant. A gradient does not pass through a state, "
            f"such as that of a delay or an integrator. {_THROUGH_TIME}"
        )
    if cuts[0].op is CALL:
        return f"{cuts[0].attr.task.path} runs as Python, so it has no gradient. Write it in NumPy that can be traced."
    what = "a comparison, as in step, a threshold or argmax," if cuts[0].kind == "b" else cuts[0].op.name
    return f"{what} is in the way, and has no slope. Use a smooth function there, such as sigmoid."
