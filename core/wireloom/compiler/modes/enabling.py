"""Makes the blocks of a disabled subsystem idle, by masking what their methods give.

Two conditions serve as masks. A gate's state `on` changes only at located events, so derivatives stay smooth within a
step. Its output `live` is the comparison itself: it already holds in the instant at which a sample carries `enable`
across 0, and no longer holds where a step overshoots the end.
"""

from functools import reduce as fold

from wireloom.compiler.assemble.guards import as_guard
from wireloom.compiler.flatten.gates import LocatedEnable, SubsystemGate
from wireloom.compiler.modes.added_tasks import AddedTasks, or_zero
from wireloom.compiler.schedule.holds import LIVE, needs_hold
from wireloom.compiler.schedule.signals import Signals
from wireloom.compiler.schedule.tasks import Task, Tasks
from wireloom.ir.checks import Check
from wireloom.ir.node import Node, Substitution, constant, symbol
from wireloom.ir.primitives.elementwise import bit_and, bit_or, where
from wireloom.ir.primitives.movement import broadcast_to
from wireloom.ir.primitives.reductions import reduce
from wireloom.ir.trees import Tree, leaves, mapped

_SAME_VALUE = 1e-9
"""Within this relative tolerance, an output has not jumped at the instant at which its subsystem is disabled."""


def order_samples_after_gates(tasks: Tasks) -> None:
    """Let the samples in an enabled subsystem wait for the present value of `enable`, unless that depends on them."""
    samples: dict[str, list[Task]] = {}
    for task in (task for task in tasks.outputs.values() if task.held):
        for gate in task.block.gates.enables:
            samples.setdefault(gate, []).append(task)
    for gate, behind in samples.items():
        live = tasks.outputs[gate, LIVE]
        if all_before(live).isdisjoint(behind):
            for task in behind:
                task.needs.append(live)
        else:
            tasks.self_driven.add(gate)
    if any(task.held for task in tasks.outputs.values()):
        _order_outputs_after_gates(tasks)


def _order_outputs_after_gates(tasks: Tasks) -> None:
    """Let the other outputs wait for `enable` too, unless it depends on them, so that samples of them obey it."""
    waiting: dict[Task, list[Task]] = {}
    for task in (task for task in tasks.outputs.values() if not task.held):
        for gate in (gate for gate in task.block.gates.enables if gate not in tasks.self_driven):
            waiting.setdefault(tasks.outputs[gate, LIVE], []).append(task)
            task.needs.append(tasks.outputs[gate, LIVE])
    # All circles are found before any is cut, so that subsystems which enable each other are treated alike.
    circular = {live: all_before(live).intersection(behind) for live, behind in waiting.items()}
    for live, behind in circular.items():
        for task in behind:
            task.needs.remove(live)


def _samples_of(outputs: list[Task]) -> list[Task]:
    """Return the sampled outputs that read some outputs, directly or through others that are not sampled."""
    found = dict.fromkeys(outputs)
    pending = list(outputs)
    while pending:
        readers = [task for task in pending.pop().readers if task.role == "output" and task not in found]
        found |= dict.fromkeys(readers)
        pending += [task for task in readers if not task.held]
    return [task for task in found if task.held]


def all_before(last: Task) -> set[Task]:
    """Return the outputs and the first values that must be computed before a task."""
    found: set[Task] = set()
    pending = [last]
    while pending:
        task = pending.pop()
        if task not in found:
            found.add(task)
            pending += [*task.needs, *(state.initial for state in task.states)]
    return found


def apply_enables(signals: Signals) -> None:
    """Rewrite the tasks behind `enable` gates, and add the holds and the restarts."""
    if not any(block.gates.enables for block in signals.tasks.blocks):
        return
    enabling = _Enabling(signals)
    gates = list(dict.fromkeys(gate for block in signals.tasks.blocks for gate in block.gates.enables))
    for gate in gates:
        enabling.start_with_enable(gate)
    gated = [task for task in signals.order if task.block.gates.enables]
    for task in (task for task in gated if task.role == "initial"):
        enabling.mask(task)
    for gate in (gate for gate in gates if vars(signals.flat.blocks[gate].block)["restart"]):
        enabling.add_restart(gate)
    for task in (task for task in gated if task.role != "initial"):
        enabling.mask(task)
    enabling.added.commit()


def _is_start_time(initial: Task) -> bool:
    """Tell whether a first value is an inner gate's note of when the run started, which no restart changes."""
    return isinstance(initial.block.block, SubsystemGate) and initial.name == "born"


class _Enabling:
    """The rewriting of one diagram."""

    def __init__(self, signals: Signals) -> None:
        self._signals = signals
        self._tasks = signals.tasks
        self.added = AddedTasks(signals)
        self._kept_draws: dict[Node, Node] = {}
        """For each draw in a first value that is taken again: the state that keeps it."""

    def _on(self, gate: str) -> Node:
        return self._tasks.states[gate, "on"].value != 0

    def _live(self, gate: str) -> Node:
        return self._tasks.outputs[gate, LIVE].signal != 0

    def _samples(self, task: Task) -> Node:
        """Tell whether a task's block takes its sample, or makes its update, in this instant."""
        self_driven = self._tasks.self_driven
        return fold(bit_and, [self._on(g) if g in self_driven else self._live(g) for g in task.block.gates.enables])

    def _may_fail(self, task: Task) -> Node:
        """Tell whether a task that is not sampled is running, and not past the end of that."""
        lives = map(self._live, task.block.gates.enables)
        return fold(bit_and, lives, self._signals.holds.is_on(task))

    def start_with_enable(self, gate: str) -> None:
        """Start a gate's state at the first value of `enable`.

        Until then it counts as 0, so that `enable` itself may read the subsystem's outputs, through their holds.
        """
        initial = self._tasks.states[gate, "on"].initial
        live = self._tasks.outputs[gate, LIVE]
        initial.needs = [live]
        initial.value = live.signal
        self._signals.order.remove(initial)
        self._signals.order.append(initial)

    def add_restart(self, gate: str) -> None:
        """Give the states behind a gate their first values when it opens. A sample at that instant sees them."""
        behind = [task for task in self._signals.order if gate in task.block.gates.enables]
        initials = [task for task in behind if task.role == "initial" and not _is_start_time(task)]
        firsts = self._first_values(initials)
        if isinstance(self._signals.flat.blocks[gate].block, LocatedEnable):
            by_block: dict[str, dict[str, Tree]] = {}
            for task in initials:
                by_block.setdefault(task.block.path, {})[task.name] = mapped(firsts.get, task.sets[0].value)
            for path, values in by_block.items():
                self.added.reset(self._signals.flat.blocks[path], self._tasks.guards[gate, "rise"], values)
        if gate in self._tasks.self_driven:
            return
        is_opening = self._live(gate) & ~self._on(gate)
        restarted = Substitution({leaf: where(is_opening, first, leaf) for leaf, first in firsts.items()})
        places = {task: place for place, task in enumerate(self._signals.order)}
        reading = [task for task in initials if task.needs]
        live = self._tasks.outputs[gate, LIVE]
        samples = _samples_of([task for task in behind if task.role == "output" and live in task.needs])
        inside = [task for task in behind if task.held or task.role in ("update", "adjust")]
        for task in dict.fromkeys([*inside, *samples]):
            task.value = mapped(lambda node: restarted([node])[0], task.value)
            task.checks = [Check(restarted([fails])[0], error) for fails, error in task.checks]
            task.needs += [need for first in reading if places[first] < places[task] for need in first.needs]

    def _first_values(self, initials: list[Task]) -> dict[Node, Node]:
        """Return the first value of each state's symbol, from the present signals and the draws of the start."""
        for task in initials:
            for number, draw in enumerate(task.draws):
                if draw.symbol not in self._kept_draws:
                    kept = self._kept_draws[draw.symbol] = symbol(draw.symbol.shape)
                    self.added.state(task, f"draw {number} of {task.name}", kept, draw.symbol)
        at_restart = Substitution(self._kept_draws)
        firsts: dict[Node, Node] = {}
        for task in initials:
            state = task.sets[0].value
            values = mapped(lambda leaf, first: broadcast_to(at_restart([first])[0], leaf.shape), state, task.value)
            own = dict(zip(leaves(state), leaves(values), strict=True))
            at_restart.new |= own
            firsts |= own
        return firsts

    def mask(self, task: Task) -> None:
        """Make one task idle while its subsystem is disabled."""
        if task.held or task.role in ("update", "adjust"):
            counts = self._samples(task)
            self._mask_sampled(task, counts)
        elif task.role == "initial":
            counts = fold(bit_and, map(self._live, task.block.gates.enables))
            self._mask_first_value(task)
        else:
            counts = self._may_fail(task)
            self._mask_unsampled(task)
        task.checks = [Check(fails & counts, error) for fails, error in task.checks]

    def _mask_sampled(self, task: Task, samples: Node) -> None:
        if task.role == "adjust":
            task.value = mapped(lambda step: where(samples, step, 0.0), task.value)
        elif task.role == "update":
            task.value = mapped(lambda old, new: where(samples, new, old), task.sets[0].value, task.value)
        elif task.block.path not in self._signals.clocks.on_step:  # White noise enters only derivatives.
            is_starting = self._signals.time <= self._tasks.states[task.block.gates.enables[0], "born"].value
            idle = where(is_starting, or_zero(task, task.value), task.signal)
            task.value = where(samples, task.value, idle)

    def _mask_first_value(self, task: Task) -> None:
        if task.needs or task.states:
            self._fail_on_nan(task, f"The first value of {task.name!r} is NaN")
            task.value = mapped(lambda first: where(first == first, first, 0.0), task.value)

    def _mask_unsampled(self, task: Task) -> None:
        is_on = self._signals.holds.is_on(task)
        spec = type(task.block.block).spec
        if task.role == "derivative":
            self._fail_on_nan(task, f"The derivative of {task.name!r} is NaN")
            task.value = mapped(lambda slope: where(is_on & (slope == slope), slope, 0.0), task.value)
        elif task.role == "track":
            task.value = mapped(lambda old, new: where(is_on & (new == new), new, old), task.sets[0].value, task.value)
        elif task.role == "history":
            self._fail_on_nan(task, "Its input is NaN")
            pieces = iter(range(len(leaves(task.value))))
            task.value = mapped(lambda node: self._held(task, f"input {next(pieces)} of", node), task.value)
        elif task.role == "reset":
            fires = self._edge_counts(task) if task.name in type(task.block.block).edge_guards else is_on
            olds = {state.name: state.value for state in task.sets}
            task.value = mapped(lambda old, new: where(fires, new, old), {n: olds[n] for n in task.value}, task.value)
        elif task.role == "guard":
            if task.name in (*type(task.block.block).armed_guards, *type(task.block.block).mode_guards):
                task.value = where(is_on, as_guard(task.value), -1.0)
            elif spec.crossings[task.name].reset and task.name not in type(task.block.block).edge_guards:
                task.value = self._held(task, "guard", as_guard(task.value))
        elif task.role == "output":
            self._hold_output(task)

    def _edge_counts(self, task: Task) -> Node:
        """Tell whether a crossing counts. At a restart none does, since the states are being reset already."""
        gates = task.block.gates.enables
        restarting = [gate for gate in gates if vars(self._signals.flat.blocks[gate].block)["restart"]]
        return fold(bit_and, [*map(self._live, gates), *map(self._on, restarting)])

    def _fail_on_nan(self, task: Task, message: str) -> None:
        """Add the check that a task's value is not NaN, where a mask would hide that."""
        is_nan = fold(bit_or, [reduce("any", leaf != leaf) for leaf in leaves(task.value)], constant(False))
        task.checks = [*task.checks, Check(is_nan, ArithmeticError(message))]

    def _held(self, task: Task, kind: str, value: Node) -> Node:
        """Return a value that stays at its last one while the subsystem is disabled."""
        last = symbol(value.shape)
        held = where(self._signals.holds.is_on(task) & (value == value), value, last)
        self.added.track(self.added.state(task, f"last {kind} {task.name}", last, or_zero(task, value)), held)
        return held

    def _hold_output(self, task: Task) -> None:
        """Keep the last value of an output, for the outside to see."""
        holds = self._signals.holds
        if type(task.block.block).stops:
            task.value = task.signal = where(holds.is_on(task), task.signal, 0.0)
        if not needs_hold(task):
            return
        is_read_outside = task in holds.of
        holds.seen_from("", task)
        plain, last, seen = holds.of[task]
        state = self.added.state(task, f"last {task.name}", last, or_zero(task, plain))
        self.added.track(state, seen)
        # This changes no value. It tells the tangents that the value is taken at an event, whose time can shift.
        is_smooth = holds.is_on(task) & (abs(plain - last) <= _SAME_VALUE * abs(last))
        for gate in task.block.gates.enables:
            self.added.reset(task.block, self._tasks.guards[gate, "fall"], {state.name: where(is_smooth, plain, last)})
        if is_read_outside:
            self._fail_on_nan(task, f"Its output {task.name!r} is NaN")
        else:
            holds.of[task] = holds.of[task]._replace(seen=where(self._may_fail(task), plain, seen))
