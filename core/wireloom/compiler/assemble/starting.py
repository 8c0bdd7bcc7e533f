"""The part of a system that gives every state its first value."""

from collections import defaultdict

from wireloom.compiler.assemble.storage_layout import StorageLayout, checks_of
from wireloom.compiler.methods.draws import drawn_together
from wireloom.compiler.schedule.tasks import Task
from wireloom.dynamics.system import Part
from wireloom.ir.node import Node, Substitution, constant
from wireloom.ir.primitives.movement import broadcast_to
from wireloom.ir.transforms.merging import MANY


def start_of(layout: StorageLayout) -> Part:
    """A first value may read other states, held outputs and draws, so it is written in the first values of these."""
    signals = layout.signals
    guesses = {guess: start for loop in signals.loops for guess, (start, _) in loop.guesses.items()}
    at_start = Substitution(layout.stores.views)
    at_start.new |= guesses
    initials = [state.initial for state in layout.states]
    needed = _with_all_needs(initials)
    tasks = [task for task in signals.order if task in needed]
    at_start.new |= _first_draws(layout, tasks)
    for task in tasks:
        if task.held:
            (at_start.new[task.signal],) = at_start(layout.snapped([task.value], has_modes=False))
        elif task.role == "initial":
            for leaf, value in layout.state_values([task]).items():
                (first,) = at_start(layout.snapped([value], has_modes=False))
                at_start.new[leaf] = broadcast_to(first, leaf.shape)
    values = {leaf: leaf for leaf in (*layout.owners, *guesses)}
    return layout.stores.part(
        values, checks_of(initials), lambda nodes: at_start(layout.snapped(nodes, has_modes=False))
    )


def _first_draws(layout: StorageLayout, tasks: list[Task]) -> dict[Node, Node]:
    """Return the value of each draw of some tasks. One takes a hundred operations, so many like ones share these."""
    groups = defaultdict(list)
    for draw in (draw for task in tasks for draw in task.draws):
        groups[draw.distribution, draw.symbol.shape].append(draw)
    values: dict[Node, Node] = {}
    for draws in groups.values():
        if len(draws) < MANY or layout.symbolic:
            found = [layout.draw_value(draw, constant(0)) for draw in draws]
        else:
            seed, replica = layout.stores.resolve([layout.seed, layout.signals.replica])
            found = drawn_together(draws, seed, constant(0), replica)
        values |= zip((draw.symbol for draw in draws), found, strict=True)
    return values


def _with_all_needs(tasks: list[Task]) -> set[Task]:
    found = set()
    pending = list(tasks)
    while pending:
        task = pending.pop()
        if task not in found:
            found.add(task)
            pending += task.needs
    return found
