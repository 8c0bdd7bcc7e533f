"""The methods of a diagram's blocks as a graph, port by port, and an order in which to compute them."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal, TypeVar

from wireloom.compiler.flatten.flat import Flat, FlatBlock
from wireloom.compiler.flatten.names import Ref, Source
from wireloom.compiler.schedule.algebraic_loops import AlgebraicLoop, order_with_loops
from wireloom.ir.checks import Check
from wireloom.ir.trees import Tree
from wireloom.model.blocks.block import Probe
from wireloom.model.blocks.spec import Method, StateSpec

if TYPE_CHECKING:
    from wireloom.compiler.methods.draws import Draw

Role = Literal[
    "output",
    "initial",
    "derivative",
    "update",
    "track",
    "history",
    "guard",
    "switch",
    "timer",
    "reset",
    "adjust",
    "probe",
]
FieldReads = Mapping[tuple[str, Role, str], tuple[str, ...]]
"""By a task's `key`, the fields that follow signals and that the task depends on."""
MANY_BLOCKS = 8
"""With this many blocks of one class, the blocks share a trace and their states are stored side by side."""
_DIGITS = re.compile(r"\d+")


@dataclass(eq=False, slots=True)
class BlockState:
    """One state of one block.

    `initial` is the task that gives the first value, and `value` holds the symbols that stand for the state in the
    graph. `shapes` has the result of each task that sets the state: the state must be wide enough for all these
    results.
    """

    block: FlatBlock
    name: str
    spec: StateSpec
    initial: "Task"
    value: Tree = None
    shapes: dict["Task", Tree] = field(default_factory=dict)
    readers: list["Task"] = field(default_factory=list)
    is_signal: bool = False
    """It keeps the value of a signal, and so may be NaN."""

    @property
    def path(self) -> str:
        return f"{self.block.path}.{self.name}"

    @property
    def is_continuous(self) -> bool:
        return bool(self.spec.derivative or self.spec.history)


@dataclass(eq=False, slots=True)
class Task:
    """One method of one block. `name` is the output, state or guard that the method is for.

    `method` is None for the input of a probe, and for a first value that comes from a field or a default.
    """

    block: FlatBlock
    role: Role
    name: str
    method: Method | None
    needs: list["Task"] = field(default_factory=list)
    """The outputs that it reads."""
    states: list[BlockState] = field(default_factory=list)
    """The states that it reads."""
    sets: Sequence[BlockState] = ()
    """The states that it may give a value."""
    trained: Sequence[BlockState] = ()
    """For a method of a trainer, the states that the trainer adjusts."""
    readers: list["Task"] = field(default_factory=list)
    """The tasks that read this task's signal."""
    fields: tuple[str, ...] = ()
    """The fields that follow signals, and that it depends on."""
    foreign_guard: "Task | None" = None
    """For a reset that a subsystem's gate sets off: that gate's guard."""
    fed_back: frozenset[str] = frozenset()
    """For a first value that is computed without feedback, the inputs that it does not read."""
    place: int = 0
    """Its position in the order in which tasks are computed."""
    held: bool = False
    """Whether it is a sampled output, which keeps its value from one sample to the next."""
    loop: AlgebraicLoop | None = None
    """The algebraic loop that it is part of."""
    value: Tree = None
    """What the method returns. None until the method is traced."""
    signal: Tree = None
    """What other tasks read: `value`, but a symbol for a held output, and for a guard a symbol that is 1 on firing."""
    checks: Sequence[Check] = ()
    """The conditions under which the method fails the run."""
    draws: Sequence["Draw"] = ()
    """The random numbers that the method asks for."""

    @property
    def path(self) -> str:
        return f"{self.block.path}.{self.name}"

    @property
    def key(self) -> tuple[str, Role, str]:
        return self.block.path, self.role, self.name

    @property
    def is_ready(self) -> bool:
        """Whether the outputs and states that the task reads, and the states that it changes, have been traced."""
        for need in self.needs:
            if need.signal is None:
                return False
        for state in self.states if self.role == "initial" else (*self.states, *self.sets):
            if state.value is None:
                return False
        return True


_Item = TypeVar("_Item", Task, BlockState)


def sources_of(entry: Source | tuple[Source, ...] | None) -> tuple[Source, ...]:
    """Return the formulas that feed an input port: none, one or several."""
    return () if entry is None else entry if isinstance(entry, tuple) else (entry,)


def tracks(block: FlatBlock) -> bool:
    """Tell whether a block's updates are made along the solver's steps, with no clock."""
    return block.period is None and not block.gates.trigger and getattr(type(block.block), "tracks", False) is True


def _ports_fed_by(state: BlockState) -> frozenset[str]:
    """Return the inputs of a state's block that depend on the state at the start of the run."""
    reached = {Ref("state", state.block.path, state.name)}
    pending = list(state.readers)
    while pending:
        task = pending.pop()
        ref = Ref("output" if task.role == "output" else "state", task.block.path, task.name)
        if task.role in ("output", "initial") and ref not in reached:
            reached.add(ref)
            pending += task.readers if task.role == "output" else task.sets[0].readers
    return frozenset(
        port
        for port, entry in state.block.inputs.items()
        if any(not reached.isdisjoint(source.refs.values()) for source in sources_of(entry))
    )


def _natural_order(path: str) -> tuple[str, list[int], str]:
    """Sort x2 before x10, and all the x before all the y, so that neighbours in a model are neighbours in memory."""
    return _DIGITS.sub("0", path), [int(number[:30]) for number in _DIGITS.findall(path)], path


class Tasks:
    """Every task and state, in an order that does not depend on the one in which blocks were added."""

    def __init__(self, flat: Flat, reads: FieldReads | None = None) -> None:
        self.blocks = [flat.blocks[path] for path in sorted(flat.blocks, key=_natural_order)]
        self.all: list[Task] = []
        self.outputs: dict[tuple[str, str], Task] = {}
        self.guards: dict[tuple[str, str], Task] = {}
        self.states: dict[tuple[str, str], BlockState] = {}
        self.passing_delays: list[Task] = []
        """The histories whose readers come after their inputs, so that a delay of 0 can pass the input on."""
        self.self_driven: set[str] = set()
        """The `enable` gates whose formulas read samples that are taken behind them."""
        for block in self.blocks:
            self._add_block(block)
        self._group_alike()
        for task in self.all:
            task.fields = reads.get(task.key, ()) if reads else ()
            if task.method or task.role == "probe" or task.fields:
                self._link(task, flat)
        self._cut_feedback(flat)

    def with_role(self, role: Role) -> list[Task]:
        return [task for task in self.all if task.role == role]

    def states_of(self, block: FlatBlock) -> list[BlockState]:
        return [self.states[block.path, name] for name in type(block.block).spec.states]

    def trained_by(self, block: FlatBlock, flat: Flat) -> list[BlockState]:
        """Return the trainable states of the blocks that a trainer names."""
        return [state for path in block.trains for state in self.states_of(flat.blocks[path]) if state.spec.trainable]

    def _add_block(self, block: FlatBlock) -> None:
        """Add a block's states, and a task for each of its methods."""
        spec = type(block.block).spec
        given = vars(block.block)

        def add(role: Role, name: str, method: Method | None) -> Task:
            self.all.append(Task(block, role, name, method))
            return self.all[-1]

        for name, state in spec.states.items():
            first = add("initial", name, state.initial if given[name] is None else None)
            self.states[block.path, name] = BlockState(block, name, state, first)
            first.sets = [self.states[block.path, name]]
            methods: dict[Role, Method | None] = {
                "derivative": state.derivative,
                "update": state.update,
                "history": state.history,
            }
            for role, method in methods.items():
                if method:
                    is_tracking = role == "update" and tracks(block)
                    add("track" if is_tracking else role, name, method).sets = first.sets
        for name, method in spec.outputs.items():
            self.outputs[block.path, name] = add("output", name, method)
        for name, crossing in spec.crossings.items():
            self.guards[block.path, name] = add("guard", name, crossing.guard)
            if crossing.reset:
                add("reset", name, crossing.reset).sets = self.states_of(block)
        for method in spec.adjusts:
            add("adjust", method.name, method)
        if isinstance(block.block, Probe):
            for name in spec.inputs:
                add("probe", name, None)

    def _group_alike(self) -> None:
        """Where a class has many blocks, list their matching states and tasks together, so they merge into arrays."""
        counts = Counter(type(block.block) for block in self.blocks)

        def grouped(items: Iterable[_Item]) -> list[_Item]:
            groups = defaultdict(list)
            for item in items:
                cls = type(item.block.block)
                groups[(cls, item.name, getattr(item, "role", None)) if counts[cls] >= MANY_BLOCKS else None].append(
                    item
                )
            return [item for group in groups.values() for item in group]

        self.all = grouped(self.all)
        self.states = {(state.block.path, state.name): state for state in grouped(self.states.values())}

    def _link(self, task: Task, flat: Flat) -> None:
        """Record which outputs and states a task reads, and enter the task among their readers."""
        block = task.block
        spec = type(task.block.block).spec
        refs = [ref for name in task.fields for ref in block.followed[name].refs.values()]
        for name in task.method.arguments if task.method else [task.name] * (task.role == "probe"):
            if name in task.fed_back:
                continue
            if name in spec.inputs:
                for source in sources_of(block.inputs[name]):
                    refs += source.refs.values()
            elif name in spec.states or name in spec.outputs:
                refs.append(Ref("state" if name in spec.states else "output", block.path, name))
        for kind, path, name in dict.fromkeys(refs):
            if kind == "output":
                task.needs.append(self.outputs[path, name])
            elif kind == "state":
                task.states.append(self.states[path, name])
        if task.role == "reset":
            task.states += task.sets
            if "fired" in task.method.arguments:  # type: ignore[union-attr]
                task.needs.append(self.guards[block.path, task.name])
        if block.trains:
            task.trained = self.trained_by(block, flat)
            task.states += [state for path in block.trains for state in self.states_of(flat.blocks[path])]
        for read in (*task.needs, *task.states):
            read.readers.append(task)  # type: ignore[attr-defined]
        if task.role == "output":  # Whoever reads it from outside needs these for its hold.
            task.states += [self.states[gate, "on"] for gate in block.gates.enables]

    def _cut_feedback(self, flat: Flat) -> None:
        """Unlink each first value that is computed without feedback from the inputs that depend on it."""
        states = [state for state in self.states.values() if state.spec.skips_feedback and state.initial.method]
        # All are found before any is cut, so that the blocks of one loop are treated alike whatever their names.
        for state in states:
            state.initial.fed_back = _ports_fed_by(state)
        for task in (state.initial for state in states if state.initial.fed_back):
            for read in (*task.needs, *task.states):
                read.readers.remove(task)  # type: ignore[attr-defined]
            task.needs.clear()
            task.states.clear()
            self._link(task, flat)

    def ordered(self, guessed: list[Task]) -> list[Task]:
        """Return the tasks, each after the outputs and the first values that it reads (Kahn's algorithm).

        An algebraic loop is cut at the `guessed` outputs, and at as few other outputs as need be.
        """
        before = {}
        for task in self.all:
            states = task.states if task.role == "initial" else (*task.states, *task.sets)
            before[task] = [*task.needs, *[state.initial for state in states]]
        waiting = {task: len(needs) for task, needs in before.items()}
        after = defaultdict(list)
        for task, needs in before.items():
            for need in needs:
                after[need].append(task)
        order = [task for task, count in waiting.items() if not count]
        for task in order:
            for later in after.get(task, ()):
                waiting[later] -= 1
                if not waiting[later]:
                    order.append(later)
        if len(order) < len(before):
            order = order_with_loops(before, guessed)
        # Nothing waits for the updates of a trainer, whose gradient may go back through those of other blocks.
        order.sort(key=lambda task: bool(task.block.trains) and task.role in ("update", "adjust"))
        for place, task in enumerate(order):
            task.place = place
        return order
