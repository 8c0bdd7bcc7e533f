"""The tape of a run: a row for each operation, with what its transposed rule needs, and the pass back over it.

The caller empties the tape when it is full, and runs each stretch again from a snapshot when its turn comes.
"""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import partial
from functools import reduce as fold

from wireloom.dynamics.adjoints.adjoint_equations import AdjointEquations
from wireloom.dynamics.adjoints.adjoint_values import AdjointChange, Adjoints
from wireloom.dynamics.adjoints.operations import Operation, Operations
from wireloom.dynamics.failures import Failures
from wireloom.dynamics.rewriting import with_parts
from wireloom.dynamics.solvers.solver import Solver
from wireloom.dynamics.state_names import StateNames
from wireloom.dynamics.system import Part, System
from wireloom.dynamics.timebase import whole
from wireloom.ir.node import SYMBOL, Node, dependents, rewrite, walk
from wireloom.ir.primitives.elementwise import bit_and, cast
from wireloom.ir.primitives.movement import pack, unpack
from wireloom.ir.primitives.reductions import REDUCE, work_of
from wireloom.ir.program import Variable, loop, when

WORTH_KEEPING = 8
"""A value goes on the tape if each of its elements took so many operations. Others are computed again."""
SMALL_ARRAY = 8
"""Arrays of up to so many elements share a table."""


class _Entry:
    """The tables of one operation, and how to go back over it given the values in its row."""

    def __init__(self, saved: Sequence[Node], constants: Mapping[Node, Variable], undo: Callable[..., None]) -> None:
        self.saved = saved
        self._constants = constants
        self._undo = undo
        small = [node for node in saved if node.size <= SMALL_ARRAY]
        groups = [small, *([node] for node in saved if node.size > SMALL_ARRAY)]
        sizes = [sum(node.size for node in group) for group in groups]
        self.tables = {Variable((size,), storage="table"): own for own, size in zip(groups, sizes, strict=True) if size}

    def put(self, row: Node, values: Mapping[Node, Node]) -> None:
        for table, nodes in self.tables.items():
            table.put(row, pack([cast(values[node], "f") for node in nodes]))

    def undo(self, row: Node) -> None:
        known = {node: variable.get() for node, variable in self._constants.items()}
        for table, nodes in self.tables.items():
            pieces = unpack(table.at(row), [node.shape for node in nodes])
            known |= {node: cast(piece, node.kind) for node, piece in zip(nodes, pieces, strict=True)}
        self._undo(known)


class Tape:
    """Notes a run's operations, and writes the statements that go back over them for the slopes of `weights @ costs`.

    `sources` says which elements of each symbol the slopes are wanted for.
    """

    def __init__(
        self, operations: Operations, solver: Solver | None, costs: Node, sources: Mapping[Node, Node]
    ) -> None:
        self.count = Variable()
        """How many operations the replica has noted since its start."""
        self.first = Variable(storage="shared")
        """The number of the operation in the first row."""
        self.limit = Variable(storage="shared")
        """The run pauses once it has noted so many operations. The tables need `margin` more rows than that."""
        self.codes = Variable((1,), storage="table")
        """Which operation each row holds, counted from 1."""
        self.undone = Variable((2,), "i", "shared")
        """The first row that a call goes back over, and how many rows it takes."""
        self.weights = Variable(costs.shape, storage="shared")
        self.is_at_end = Variable((), "b", "shared")
        """Asks a call to give the adjoints the values that they have at the end of the run."""
        self.failures = Failures(StateNames(), lambda: None)
        """The failures of the adjoint equations, which are kept apart from those of the run."""

        self._operations = operations
        self._system = system = operations.system
        self._observed = operations.observed(costs)
        rules = [operations.slope, operations.tracks, *(each.rule for each in operations.by_name.values())]
        self.adjoints = Adjoints(operations.tangents.seeds, self._observed, rules)
        self._constants = _constants_of(system)
        self._entries = self._entries_of(operations.by_name)
        self._equations = None
        if "step" not in operations.by_name and self.adjoints.are_changed_by(operations.slope | operations.tracks):
            self._equations = AdjointEquations(operations, solver, self.adjoints, sources, self.failures)
            self._entries["step"] = self._entry(self._equations.needed, (), self._equations.undo_step)
        self.margin = len(self._entries) + 1
        self.tables = [table for entry in self._entries.values() for table in entry.tables]
        self.changing = [variable for node, variable in system.variables.items() if node not in self._constants]
        """The system's variables that a snapshot must hold."""

    def _entries_of(self, operations: Mapping[str, Operation]) -> dict[str, _Entry]:
        """Return an entry for each operation that the slopes depend on."""
        adjoints = self.adjoints
        terms = {
            name: [adjoints.terms_of(rule) for rule in (operation.rule, operation.smooth) if rule is not None]
            for name, operation in operations.items()
            if adjoints.are_changed_by(operation.rule)
        }
        if not self._operations.slope:  # The adjoint equations add to the adjoints at their own pace.
            later = [each for name, own in terms.items() if name != "start" for each in own]
            adjoints.let_products_wait(later, self._constants)
        return {
            name: self._entry_of(
                operations[name], *(adjoints.change(each, operations[name].rule, name != "start") for each in own)
            )
            for name, own in terms.items()
        }

    def _entry_of(self, operation: Operation, change: AdjointChange, smooth: AdjointChange | None = None) -> _Entry:
        if smooth is None or (is_tied := operation.is_tied) is None:
            return self._entry(change.nodes, operation.values, partial(self.adjoints.apply, change))

        def undo(known: Mapping[Node, Node]) -> None:
            (tied,) = rewrite([is_tied], known)
            with when(~tied):
                self.adjoints.apply(smooth, known)
            with when(tied, rare=True):
                self.adjoints.apply(change, known)

        return self._entry([is_tied, *smooth.nodes, *change.nodes], operation.values, undo)

    def _entry(self, needed: Iterable[Node], computed: Sequence[Node], undo: Callable[..., None]) -> _Entry:
        """Return the entry that keeps what some nodes read: changing symbols, and costly `computed` values."""
        order = walk(computed)
        changing = dependents(order, [node for node in order if node.op is SYMBOL and node not in self._constants])
        costly = {node for node in order if node in changing and _is_costly(node)}
        needed = list(needed)
        reached = walk(needed, costly)
        leaves = dict.fromkeys([*needed, *reached, *(arg for node in reached for arg in node.args)])
        on_the_way_back = set(self.adjoints.symbols.values())
        read = [node for node in leaves if node in costly or (node.op is SYMBOL and node not in on_the_way_back)]
        constants = {node: self._constants[node] for node in read if node in self._constants}
        return _Entry([node for node in read if node not in constants], constants, undo)

    @property
    def needs_interpolant(self) -> bool:
        return self._equations is not None

    @property
    def exposed(self) -> list[Variable]:
        """The variables that the caller may read or write."""
        own = [self.count, self.first, self.limit, self.undone, self.weights, self.is_at_end]
        return [*own, self.failures.code, self.failures.time, *self.adjoints.variables.values()]

    def has_room(self) -> Node:
        """Tell whether the run may go on."""
        return self.count.get() < self.limit.get()

    def note(self, name: str, t: Node, given: Mapping[Node, Node] = {}) -> None:
        """Note an operation that is about to be made, unless the slopes cannot depend on it."""
        if entry := self._entries.get(name):
            values = self._system.evaluate(Part(entry.saved), t, given=given).values
            row = whole(self.count.get() - self.first.get())
            self.codes.put(row, 1.0 + list(self._entries).index(name))
            entry.put(row, dict(zip(entry.saved, values, strict=True)))
            self.count.set(self.count.get() + 1)

    def note_step(self, t: Node, x: Node, end: Node, reached: Node, polynomial: Sequence[Variable]) -> None:
        """Note a step from (t, x) that was meant to go to `end`, and has been taken as far as `reached`."""
        given = {self._system.x: x, self._operations.step_end: end, self._operations.step_reached: reached}
        if self._equations:
            given |= dict(zip(self._equations.polynomial, (term.get() for term in polynomial), strict=True))
        self.note("step", t, given)

    def go_back(self, t: Node, rtol: Node, horizon: Node) -> None:
        """Write the pass back over the rows that the caller names. All replicas take the same row at the same time."""
        if self._equations:
            self._equations.prepare(self._entries["step"].saved, rtol, horizon)
        with when(self.is_at_end.get(), rare=True):
            self._start_from_end(t)
        last, count = self.undone.get()
        row = Variable.holding(last)
        waiting = self.adjoints.waiting.values()
        with loop(lambda: row.get() > last - count):
            for products in waiting:
                products.clear()
            highest = row.get()

            def goes_on() -> Node:
                # Row 0 may hold the start, which reads all adjoints.
                may_wait = fold(bit_and, (each.has_room() for each in waiting), row.get() > 0)
                return (row.get() > last - count) & (may_wait | (row.get() == highest))

            with loop(goes_on):
                self._undo(row.get())
                row.set(row.get() - 1)
            for products in waiting:
                products.add_to_adjoint()

    def _undo(self, row: Node) -> None:
        code = self.codes.at(row)[0]
        for products in self.adjoints.waiting.values():
            products.begin_row()
        for place, entry in enumerate(self._entries.values()):
            with when(code == place + 1):
                entry.undo(row)

    def _start_from_end(self, t: Node) -> None:
        change = self.adjoints.change(self.adjoints.terms([(self._observed, self.weights.get())]))
        read = [node for node in Part(change.nodes).symbols if node not in set(self.adjoints.symbols.values())]
        self.adjoints.apply(change, dict(zip(read, self._system.evaluate(Part(read), t).values, strict=True)))


def _is_costly(node: Node) -> bool:
    has_much_work = bool(node.op.expansion or node.op is REDUCE) and work_of(node) >= WORTH_KEEPING * node.size
    return node.kind == "f" and (has_much_work or bool(node.op.procedure))


def _constants_of(system: System) -> dict[Node, Variable]:
    """Return the symbols that keep one value from the start on, with their variables."""
    written: list[Variable] = [system.state]

    def note_targets(part: Part) -> Part:
        written.extend(() if part is system.start else part.targets)
        return part

    with_parts(system, note_targets)
    settled: Collection[Variable] = set(system.start.targets) - set(written)
    return {node: own for node, own in system.variables.items() if own.storage != "kept" or own in settled}
