"""Traces every task, which joins the diagram into one graph."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from wireloom.compiler.flatten.flat import Flat, FlatBlock
from wireloom.compiler.flatten.names import Ref, Source
from wireloom.compiler.methods.application import Methods, unchanged
from wireloom.compiler.methods.mistakes import explained, states_set
from wireloom.compiler.methods.python_methods import PythonMethod
from wireloom.compiler.methods.templates import MethodCall
from wireloom.compiler.program_settings import ProgramSettings
from wireloom.compiler.schedule.clocks import Clocks, Timing
from wireloom.compiler.schedule.first_values import FirstValues
from wireloom.compiler.schedule.holds import LIVE, Holds
from wireloom.compiler.schedule.shapes import Shapes
from wireloom.compiler.schedule.tasks import Task, Tasks
from wireloom.errors import DiagramError, quoted
from wireloom.ir.checks import Check, collecting_checks
from wireloom.ir.node import Node, Shape, constant, symbol
from wireloom.ir.primitives.elementwise import cast
from wireloom.ir.primitives.movement import as_node, full
from wireloom.ir.trees import Tree, described, leaves, mapped
from wireloom.model.blocks.spec import FIELD_MEASURES, PYTHON_ARGUMENTS
from wireloom.model.parameters import Distribution


class _Evaluation(NamedTuple):
    """A formula's value and checks, with the operands that they were computed from."""

    operands: list[Node]
    value: Node
    checks: list[Check]


class Signals:
    """The diagram as one graph of nodes. Making a `Signals` traces every task, and fills in its `value` and `signal`.

    The graph's leaves are symbols: the time, parameters, states, held outputs and draws.

    A field that follows a signal is its `stand_ins` entry, by path and name, in the tasks that do not depend on it. A
    survey, which finds those tasks, leaves its errors to `raise_errors`.
    """

    def __init__(
        self,
        flat: Flat,
        tasks: Tasks,
        clocks: Clocks,
        settings: ProgramSettings,
        stand_ins: Mapping[tuple[str, str], Node],
        is_survey: bool = False,
    ) -> None:
        self.stand_ins = stand_ins
        self._is_survey = is_survey
        self.field_measures: dict[tuple[str, str, str, Shape], Node] = {}
        """The symbol for each measure of a field that a method asks for, by path, field, measure and shape."""
        self.flat = flat
        self.tasks = tasks
        self.clocks = clocks
        self.settings = settings
        self.time = symbol(label="t")
        self.for_sample = symbol(label="for_sample")
        """1 in the parts that take samples, and 0 in all others."""
        self.holds = Holds(tasks, self.for_sample)
        self.replica = symbol((), "i", "replica")
        self.place = symbol((), "i", "place")
        """The replica's number in its run. `replica` keys its draws, which all points of a sweep share."""
        self.counts = {timing: symbol(label="count") for timing in sorted(set(clocks.timings.values()))}
        """For each clock, the number of its present sample."""
        self.dues: dict[Timing, Node] = {}
        """For each clock that a gradient passes through, whether the clock samples at this instant."""
        self.firings: dict[Task, Node] = {}
        """For a reset that draws random numbers, how often it has fired."""
        self.held: dict[Node, Task] = {}
        """For the symbol of each held output, the task that samples the output."""
        self.callbacks: list[PythonMethod] = []
        """The methods that run as Python."""
        self.disturbances: dict[Task, Node] = {}
        """The unknown that is added to each output in the setting `disturbed`."""
        self.smoothed: dict[tuple[str, int], Node] = {}
        """The argument, in steps, of each rounding in the setting `smoothed`."""
        self.parameters: dict[str, Node] = {}
        self._formula_cache: dict[Source, _Evaluation] = {}
        self._parameter_values: dict[Node, np.ndarray | Distribution] = {}
        for name, value in flat.parameters.items():
            if isinstance(value, Source):
                self.parameters[name] = self.source(value, [])
            else:
                self.parameters[name] = symbol(value.shape, label=name)
                self._parameter_values[self.parameters[name]] = value
        self.first_value = FirstValues(self._at_start)
        """Returns a node's value at the start, with typical parameters and draws."""
        self._errors: dict[Task, DiagramError] = {}
        self._guesses = {self._guessed_output(name): guess for name, guess in settings.guesses.items()}
        self.order = tasks.ordered(list(self._guesses))
        self.loops = list(dict.fromkeys(task.loop for task in self.order if task.loop))
        self._shapes = Shapes(self.order)
        self._methods = Methods(self, self._shapes.owners)
        self._trace_all()

    def _guessed_output(self, name: str) -> Task:
        """Return the output that a key of the setting `guesses` names."""
        ref = self.flat.resolve(name)
        if ref.kind != "output" or ref[1:] not in self.tasks.outputs:
            raise DiagramError(f"The setting 'guesses' names {name!r}, which is not an output in an algebraic loop.")
        return self.tasks.outputs[ref[1:]]

    def lookup(self, ref: Ref, prefix: str = "") -> Tree:
        """Return the nodes of an output, a state, a parameter or the time, as the subsystem with a prefix sees them."""
        if ref.kind == "output":
            task = self.tasks.outputs[ref[1:]]
            return self.holds.seen_from(prefix, task) if task.block.gates.enables else task.signal
        if ref.kind == "state":
            return self.tasks.states[ref[1:]].value
        return self.time if ref.kind == "time" else self.parameters[ref.name]

    def source(self, source: Source, checks: list[Check]) -> Node:
        """Return the value of a formula, and add its checks to `checks`. The value is cached for the same operands."""
        if source.direct and type(value := self.lookup(source.direct, source.prefix)) is Node:
            return value
        operands = {name: self.lookup(ref, source.prefix) for name, ref in source.refs.items()}
        known = self._formula_cache.get(source)
        if known is None or any(new is not old for new, old in zip(operands.values(), known.operands, strict=True)):
            try:
                for name, operand in operands.items():
                    if isinstance(operand, dict):
                        raise ValueError(f"{name!r} is a dict of arrays")
                with collecting_checks() as own:
                    value = cast(as_node(source.formula.evaluate(operands.__getitem__)), "f")
            except (ValueError, TypeError, IndexError, MemoryError) as error:
                shapes = "".join(f" {name} has the shape {described(value)}." for name, value in operands.items())
                raise DiagramError(f"{quoted(source.formula)} cannot be computed: {error}.{shapes[:300]}") from None
            known = self._formula_cache[source] = _Evaluation(list(operands.values()), value, own)
        checks += known.checks
        return known.value

    def _trace_all(self) -> None:
        """Trace the tasks until the shapes of all states are settled, and raise the error of the earliest task."""
        self._settle_shapes()
        if self._methods.goes_back_in_time:
            # What a trainer keeps of the past has the size of the other states, so these had to settle first.
            self._methods.may_go_back = True
            self._settle_shapes()
        if self._is_survey:
            return
        self.raise_errors()
        self._methods.finish()
        for loop in self.loops:
            outside = list(dict.fromkeys(need for task in loop.tasks for need in task.needs if need.loop is not loop))
            for task in loop.tasks:
                # Each task's value now contains the loop's solution, and so depends on every input of the loop.
                task.needs = outside + [
                    need for need in task.needs if need.loop is loop and need.held and not task.held
                ]

    def _settle_shapes(self) -> None:
        self.held.clear()
        self.callbacks.clear()
        self.holds.forget()
        if self._shapes.settle(self._visit):
            # States that grew have new symbols, so every task is traced once more to read these.
            self.held.clear()
            self.callbacks.clear()
            self.holds.forget()
            for task in self._shapes.heads:
                self._visit(task)

    def raise_errors(self) -> None:
        """Raise the error of the earliest task that could not be traced, if there is one."""
        if self._errors:
            errors = self._methods.suspects() or self._errors
            raise errors[min(errors, key=lambda task: task.place)]

    def _visit(self, task: Task) -> None:
        """Trace a task or its whole loop."""
        if task.loop is None:
            self._trace(task)
            self._hold(task)
            return
        loop = task.loop
        held = [member for member in loop.tasks if member.held]
        if len({self.clocks.timings[member.block.path] for member in held}) > 1:
            raise DiagramError(f"The algebraic loop {loop.ports} has several clocks. Give its blocks one period.")
        loop.solve(self._trace, self._guesses)
        if held and task.signal is not None:
            for member in held:
                self._hold(member)
            for member in loop.tasks:
                if not member.held:
                    self._trace(member)

    def _hold(self, task: Task) -> None:
        """Give a sampled output a symbol as its signal, since its readers see the stored sample."""
        if task.held and task.value is not None:
            task.signal = symbol(task.value.shape, label=task.path)
            self.held[task.signal] = task

    def _trace(self, task: Task) -> None:
        """Trace one task, if its inputs are known. An error is stored, since wider shapes may still cure it."""
        self._errors.pop(task, None)
        value = None
        if task.is_ready:
            try:
                value = self._with_disturbance(task, self.value_of(task))
                for state, given in states_set(task, value):
                    self._shapes.fit(state, task, given)
            except Exception as error:
                value = None
                self._errors[task] = explained(task, error)
        task.value = task.signal = value
        if task.role == "guard" and value is not None:
            task.signal = symbol(value.shape, label="fired")

    def _input(self, task: Task, port: str, checks: list[Check]) -> Tree:
        """Return the value at one input port of a task's block: a node, a tuple of nodes, or None."""
        entry = task.block.inputs[port]
        try:
            if isinstance(entry, tuple):
                return tuple([self.source(source, checks) for source in entry])
            return None if entry is None else self.source(entry, checks)
        except DiagramError as error:
            raise DiagramError(f"Its input {port!r} is wrong. {error}", port=port) from None

    def followed_field(self, block: FlatBlock, name: str, checks: list[Check]) -> Node:
        """Return the value of a field that follows a signal."""
        try:
            return self.source(block.followed[name], checks)
        except DiagramError as error:
            raise DiagramError(f"Its field {name!r} is wrong. {error}", field=name) from None

    def _field(self, task: Task, name: str, checks: list[Check]) -> Node:
        """Return what a task sees of a field that follows a signal."""
        if name in task.fields:
            return self.followed_field(task.block, name, checks)
        return self.stand_ins[task.block.path, name]

    def _field_measure(self, task: Task, argument: str, fields: dict[str, Tree]) -> Node:
        """Return the rate or the rounding of a field, as a symbol unless it is 0."""
        measure, _, name = argument.partition("_of_")
        if name not in task.block.followed:
            return full(fields[name].shape if name in fields else np.shape(vars(task.block.block)[name]), 0.0)
        if name not in task.fields:
            return fields[name]
        shape = fields[name].shape
        return self.field_measures.setdefault((task.block.path, name, measure, shape), symbol(shape, label=measure))

    def _with_disturbance(self, task: Task, value: Tree) -> Tree:
        disturbed = self.settings.disturbed
        if disturbed and (task.role, task.block.path, task.name) in disturbed and type(value) is Node:
            self.disturbances[task] = symbol(value.shape)
            return value + self.disturbances[task]
        return value

    def value_of(self, task: Task) -> Tree:
        """Trace a task whose needs are known, and note its checks and draws."""
        block = task.block
        spec = type(task.block.block).spec
        checks: list[Check] = []
        task.checks = checks
        task.draws = ()
        if task.role == "probe":
            return self._input(task, task.name, checks)
        if task.method is None:
            if task.name in block.followed:
                return self._field(task, task.name, checks)
            if task.name in block.formulas:
                return self.source(block.formulas[task.name], checks)
            given = vars(block.block)[task.name]
            return mapped(constant, spec.states[task.name].first if given is None else given)
        fields = {name: self.source(source, checks) for name, source in block.formulas.items()}
        fields |= {name: self._field(task, name, checks) for name in block.followed}
        values: dict[str, Tree] = {}
        plain: dict[str, object] = {}
        for name in (*task.method.arguments, *(spec.states if task.role == "reset" else ())):
            if name in task.fed_back:
                values[name] = None
            elif name in spec.inputs:
                values[name] = self._input(task, name, checks)
            elif name in spec.states:
                values[name] = self.tasks.states[block.path, name].value
            elif name == "t":
                values[name] = self.time
            elif name == "period":
                plain[name] = float(self._timing(task, name).period)
            elif name == "rng":
                self.count(task)
            elif name == "trained":
                values[name] = {state.path: state.value for state in task.trained}
            elif name == "fired":
                values[name] = self.tasks.guards[block.path, task.name].signal
            elif name == "for_sample" and task.role == "output":
                values[name] = self.for_sample
            elif name.partition("_of_")[0] in FIELD_MEASURES and name not in spec.outputs:
                values[name] = self._field_measure(task, name, fields)
            elif name != "gradient" and name not in PYTHON_ARGUMENTS:
                values[name] = self.tasks.outputs[block.path, name].signal
        call = MethodCall(task, fields, values, plain, unchanged(task), self._needs_only_shapes(task))
        result, own_checks, task.draws = self._methods.apply(call)
        checks += own_checks
        return result

    def _needs_only_shapes(self, task: Task) -> bool:
        """Tell whether a task will be traced again, and no other task reads its value until then."""
        if not self._shapes.will_repeat or task.readers or task.role == "initial" or task.name == LIVE:
            return False
        return task.role != "update" or bool(task.block.trains) or not self._methods.may_go_back

    def _timing(self, task: Task, asked: str) -> Timing:
        """Return the clock of a task's block. `asked` names the argument that needs the clock, for the error."""
        if task.block.path not in self.clocks.timings:
            raise DiagramError(f"It asks for {asked!r}, but the block is not sampled. Give it a period.")
        if asked == "period" and task.block.gates.trigger:
            raise DiagramError(
                "It needs a 'period', but its subsystem is triggered, and so has none. Move it outside, or use a "
                "block that counts in samples, such as an Accumulator."
            )
        return self.clocks.timings[task.block.path]

    def count(self, task: Task) -> Node:
        """Return the counter of a task's random numbers: its clock's sample, or how often its reset has fired."""
        assert task.method
        if "rng" not in task.method.arguments or task.role == "initial":
            return constant(0.0)
        if task.role == "reset":
            return self.firings.setdefault(task, symbol(label="firings"))
        if task.role in ("derivative", "guard", "history", "track"):
            raise DiagramError(
                "It asks for 'rng', but the solver calls it as often as it likes. Draw in an output, which is held, "
                "or feed the block WhiteNoise."
            )
        return self.counts[self._timing(task, "rng")]

    def _at_start(self, unknown: Node) -> Node | None:
        """Return the node that gives a symbol's value at the start of the run, or None if there is none."""
        if unknown is self.time:
            return constant(self.settings.t_start)
        if task := self.held.get(unknown) or self.holds.outputs.get(unknown):
            return task.value
        if (state := self._shapes.owners.get(unknown)) and state.initial.value is not None:
            firsts = leaves(mapped(lambda leaf, first: first, state.value, state.initial.value))
            return dict(zip(leaves(state.value), firsts, strict=True)).get(unknown)
        value = self._parameter_values.get(unknown)
        return None if value is None else constant(value.typical if isinstance(value, Distribution) else value)
