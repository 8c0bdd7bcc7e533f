"""Algebraic loops: which ports they are cut at, and their solution."""

import heapq
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from graphlib import TopologicalSorter
from typing import TYPE_CHECKING

import numpy as np

from wireloom.compiler.components import strong_components
from wireloom.errors import DiagramError
from wireloom.ir.checks import Check
from wireloom.ir.node import Node, Substitution, constant, symbol
from wireloom.ir.primitives.movement import broadcast_to, pack
from wireloom.ir.primitives.newton import fixed_point
from wireloom.ir.primitives.reductions import reduce

if TYPE_CHECKING:
    import networkx as nx

    from wireloom.compiler.schedule.tasks import Task

MOST_UNKNOWNS = 2000
"""The most unknowns in one loop. Newton's method factors a dense matrix of this size."""
_MOST_SHAPE_ROUNDS = 16
"""How often a loop is traced with wider signals before they count as growing without end."""
_MOST_LISTED_PORTS = 30
"""How many of a loop's ports a message names."""


@dataclass(eq=False)
class AlgebraicLoop:
    """Outputs that depend on each other at the same instant.

    The `cuts` (tear variables) are the outputs that Newton's method solves for. Given their values, the `tasks` can be
    computed in order. `ports` names the loop in messages.
    """

    tasks: list["Task"]
    cuts: list["Task"]
    ports: str
    guesses: dict[Node, tuple[Node, "Task"]] = field(default_factory=dict)
    """Newton's method starts from the previous solution. For the symbol of each: its first value, and its cut."""

    def solve(self, trace: Callable[["Task"], None], guesses: Mapping["Task", np.ndarray]) -> None:
        """Trace the tasks, widen the unknowns until the shapes agree, and put the solution into the tasks' values."""
        shapes = {cut: np.shape(guesses.get(cut, 0.0)) for cut in self.cuts}
        for _ in range(_MOST_SHAPE_ROUNDS):
            unknowns = {cut: symbol(shape) for cut, shape in shapes.items()}
            for cut, unknown in unknowns.items():
                cut.signal = unknown
            for task in self.tasks:
                trace(task)
                task.signal = unknowns.get(task, task.value)
            if any(task.value is None for task in self.tasks):
                for task in self.tasks:
                    task.signal = None
                return
            if all(cut.value.shape == shape for cut, shape in shapes.items()):
                return self._substitute(unknowns, guesses)
            shapes = {cut: cut.value.shape for cut in self.cuts}
        raise DiagramError(f"The signals of the algebraic loop {self.ports} grow without end.")

    def _substitute(self, unknowns: dict["Task", Node], guesses: Mapping["Task", np.ndarray]) -> None:
        """Replace the unknowns by Newton's solution in every task, and add the check that a solution was found."""
        if sum(unknown.size for unknown in unknowns.values()) > MOST_UNKNOWNS:
            raise DiagramError(f"The algebraic loop {self.ports} has more than {MOST_UNKNOWNS:,} unknowns.")
        try:
            starts = [broadcast_to(constant(guesses.get(cut, 0.0)), z.shape) for cut, z in unknowns.items()]
        except ValueError as error:
            raise DiagramError(f"A guess for the algebraic loop {self.ports} does not fit: {error}.") from None
        self.guesses = {
            symbol(z.shape, label="guess"): (at, cut) for (cut, z), at in zip(unknowns.items(), starts, strict=True)
        }
        roots = fixed_point(list(unknowns.values()), [cut.value for cut in self.cuts], list(self.guesses))
        solved = Substitution(dict(zip(unknowns.values(), roots, strict=True)))
        unsolved = ArithmeticError(
            f"Newton's method finds no solution of the algebraic loop {self.ports}. "
            "If there is one, start nearer to it. The setting 'guesses' says where each signal starts"
        )
        failure = Check(reduce("any", pack(roots) != pack(roots)), unsolved)
        for task in self.tasks:
            task.value = task.signal = solved([task.signal])[0]
            task.checks = [failure, *(Check(solved([fails])[0], cause) for fails, cause in task.checks)]


def order_with_loops(before: Mapping["Task", list["Task"]], guessed: list["Task"]) -> list["Task"]:
    """Return the tasks in order, with the tasks of each algebraic loop together, and set their `loop`.

    `before` maps each task to the tasks that must be computed before it.
    """
    place = {task: number for number, task in enumerate(before)}
    members = [sorted(part, key=place.__getitem__) for part in strong_components(before, before.__getitem__)]
    parts = {place[tasks[0]]: tasks for tasks in members}
    """Each part of the graph, by the place of its first task."""
    part_of = {task: first for first, tasks in parts.items() for task in tasks}
    needs = {
        first: {part_of[need] for task in tasks for need in before[task]} - {first} for first, tasks in parts.items()
    }
    order = []
    for first in _least_first(needs):
        tasks = parts[first]
        if len(tasks) > 1 or tasks[0] in before[tasks[0]]:
            import networkx as nx

            inside = set(tasks)
            own = nx.DiGraph()
            own.add_nodes_from(tasks)
            own.add_edges_from((need, task) for task in tasks for need in before[task] if need in inside)
            loop = _cut(own, [task for task in guessed if task in inside])
            for task in tasks:
                task.loop = loop
            tasks = sorted(loop.tasks, key=lambda task: not task.held)
        order += tasks
    return order


def _least_first(needs: Mapping[int, set[int]]) -> Iterator[int]:
    """Yield each number after those that it needs. Of those that are ready, the least comes first."""
    sorter = TopologicalSorter(needs)
    sorter.prepare()
    ready: list[int] = []
    for _ in needs:
        for number in sorter.get_ready():
            heapq.heappush(ready, number)
        least = heapq.heappop(ready)
        sorter.done(least)
        yield least


def _cut(graph: "nx.DiGraph[Task]", cuts: list["Task"]) -> AlgebraicLoop:
    """Make a loop from a strongly connected graph, adding to `cuts` until no cycle is left.

    The choice is greedy: each new cut is the task with the most paths through it (in-degree times out-degree).
    """
    import networkx as nx

    cycle = [task for task, _ in nx.find_cycle(graph)]
    if len(graph) < _MOST_LISTED_PORTS:
        listed = [*cycle, *(task for task in graph if task not in set(cycle))]
    else:
        listed = cycle[:_MOST_LISTED_PORTS]
    ports = " -> ".join(task.path for task in [*listed, cycle[0]])
    if first := next((task for task in [*cycle, *graph] if task.role == "initial"), None):
        path, _, state = first.path.rpartition(".")
        raise DiagramError(
            f"These first values depend on each other: {ports}. Give one of the states a number as its first value, "
            f"under the state's own name: for instance, {state} = 0 in block {path!r}, in place of any 'initial'."
        )
    held = [task for task in graph if task.held]
    graph.remove_edges_from(list(graph.out_edges(cuts)))
    if held and not all(task.held for task in cuts):
        raise DiagramError(f"The algebraic loop {ports} is sampled, so only its sampled outputs take a guess.")
    while cyclic := [part for part in nx.strongly_connected_components(graph) if _has_cycle(graph, part)]:
        for component in cyclic:
            choices = [task for task in graph if task in component and (task.held or not held)]
            if not choices:
                raise DiagramError(
                    f"The algebraic loop {ports} closes both through sampled blocks and past them. "
                    "Give all its blocks one period, or none."
                )
            cuts.append(max(choices, key=lambda task: graph.in_degree(task) * graph.out_degree(task)))
            graph.remove_edges_from(list(graph.out_edges(cuts[-1])))
    return AlgebraicLoop(list(nx.topological_sort(graph)), sorted(cuts, key=lambda task: task.path), ports)


def _has_cycle(graph: "nx.DiGraph[Task]", part: set["Task"]) -> bool:
    return len(part) > 1 or any(graph.has_edge(task, task) for task in part)
