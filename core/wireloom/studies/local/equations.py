"""The values and the slopes of a diagram's equations at any operating point, from one trace."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate

import numpy as np

from wireloom.backends.evaluation import evaluator
from wireloom.compiler.assemble.random_inputs import MOMENTS
from wireloom.compiler.assemble.storage_layout import by_symbol
from wireloom.compiler.diagram_tracing import Needs, trace
from wireloom.compiler.flatten.names import Ref, Source
from wireloom.compiler.passes.additions import unit_directions
from wireloom.compiler.program_settings import ProgramSettings
from wireloom.compiler.schedule.signals import Signals
from wireloom.dynamics.tangents.kinks import piece
from wireloom.dynamics.tangents.rules import one_sided
from wireloom.dynamics.tangents.tangent_propagation import lean_weights
from wireloom.dynamics.timebase import time_tolerance
from wireloom.errors import DiagramError
from wireloom.host.memory_limits import check_fits
from wireloom.ir.node import SYMBOL, Node, Substitution, constant, evaluate, rewrite, symbol, walk
from wireloom.ir.primitives.callbacks import CALL, like
from wireloom.ir.primitives.elementwise import cast, where
from wireloom.ir.primitives.movement import broadcast_to, full
from wireloom.ir.primitives.newton import ROOT
from wireloom.ir.transforms.derivatives import batch
from wireloom.results.exports import element_names
from wireloom.studies.common.preparation import Study
from wireloom.studies.common.refusals import refuse_processes, refuse_python, refuse_unaveraged
from wireloom.studies.local.memories import MemoryCell, named_leaves
from wireloom.studies.local.rounding_gains import rounding_gains

_JUST_AFTER_ZERO = 1e-300


def traced_for_one_point(study: Study, disturbed: tuple[Ref, ...] = ()) -> Signals:
    """Trace a study's diagram, with an unknown added to each `disturbed` output. White noise needs no step."""
    settings = replace(ProgramSettings.of(study.settings), disturbed=disturbed, solver=None)
    return trace(study.flat, settings, Needs.SYMBOLS | Needs.WHITE_CLOCK).signals


@dataclass(frozen=True)
class Point:
    """An operating point. A state that is missing or NaN has its first value, and a held output is sampled anew."""

    t: float
    parameters: Mapping[str, np.ndarray]
    states: Mapping[str, np.ndarray] = field(default_factory=dict)
    held: Mapping[str, np.ndarray] = field(default_factory=dict)
    guesses: Mapping[str, np.ndarray] = field(default_factory=dict)
    """Where the solutions of algebraic loops start, by the paths of their cuts."""
    gains: Collection[Node] = frozenset()
    """The symbols of those gains of roundings that are 1. The others are 0."""


@dataclass(frozen=True)
class Local:
    """The equations at one point, with the elements of all arrays in vectors.

    The rows of `slopes` are what enters the memories, and then the results. Its columns are what the memories hold, and
    then the inputs.
    """

    holds: np.ndarray
    enters: np.ndarray
    results: np.ndarray
    slopes: np.ndarray
    extras: list[np.ndarray]


def spans_of(nodes: Sequence[Node]) -> list[slice]:
    """Return where each array lies in a vector of all their elements."""
    ends = accumulate(node.size for node in nodes)
    return [slice(end - node.size, end) for node, end in zip(nodes, ends, strict=True)]


def _vector(arrays: Sequence[np.ndarray]) -> np.ndarray:
    return np.concatenate([np.empty(0), *(array.ravel() for array in arrays)])


class Equations:
    """The function from some memories and `inputs` to what enters those memories, and to some `results`.

    Of all memories, those that are not `kept` pass their samples straight on, or else are constants. `extras` are
    computed without slopes. Noise is at its mean.
    """

    def __init__(
        self,
        caller: str,
        signals: Signals,
        memories: Sequence[MemoryCell],
        kept: Sequence[MemoryCell],
        inputs: Sequence[Node],
        results: Sequence[Node],
        extras: Sequence[Node] = (),
    ) -> None:
        self.memories = list(kept)
        self.spans = spans_of([memory.symbol for memory in kept])
        self.names = [name for memory in kept for name in element_names(memory.name, memory.symbol.shape)]
        self.kinds = np.array([memory.kind for memory in kept for _ in range(memory.symbol.size)], str)
        columns = [*(memory.symbol for memory in kept), *inputs]
        self._count = sum(node.size for node in columns)
        check_fits(16 * self._count**2, "The matrices", f"Give {caller} a smaller diagram.")
        self.gains, with_gains = rounding_gains(signals, memories, [*(m.enters for m in kept), *results], inputs)
        self._values = values = _Values(signals, memories, kept, with_gains, [gain.symbol for gain in self.gains])

        entering = values.with_slopes([values.entering[memory] for memory in kept])
        rows = [*entering, *values.with_slopes(with_gains(results))]
        slopes = self._slopes(columns, rows) if self._count else [full((*row.shape, 0), 0.0) for row in rows]
        groups = [columns[: len(kept)], entering, rows[len(kept) :], slopes, values.with_slopes(extras)]
        self._lengths = [len(group) for group in groups]
        roots = values.at_point([node for group in groups for node in group])
        _refuse_what_has_no_equation(
            caller, signals, values.read_by([*(memory.enters for memory in kept), *results, *extras])
        )
        self._symbols = [node for node in walk(roots) if node.op is SYMBOL]
        self._compute = _computer(roots, self._symbols)

    def _slopes(self, columns: list[Node], rows: list[Node]) -> list[Node]:
        """Return each row's slopes in all columns, along a last axis."""
        units = unit_directions([node.shape for node in columns])
        weights = lean_weights(self._count)
        directions: dict[Node, np.ndarray] = {}
        for node, unit in zip(columns, units, strict=True):
            directions[node] = directions[node] + unit if node in directions else unit
        # A sample is no free departure: at a kink, it leans as the signal that it samples.
        held = [memory for memory in self.memories if memory.kind == "held"]
        samples = {memory.symbol for memory in held}
        leans = {node: constant(unit @ weights) for node, unit in directions.items() if node not in samples}
        fresh = Substitution({})
        for memory, row in zip(self.memories, rows, strict=False):
            if memory.kind == "held":
                (fresh.new[memory.symbol],) = fresh([row])
        sampled = piece([fresh.new[memory.symbol] for memory in held], leans).leans
        leans |= {memory.symbol: lean for memory, lean in zip(held, sampled, strict=True) if lean is not None}
        seeds = {node: symbol(node.shape) for node in directions}
        tangents = one_sided(rows, seeds, leans)
        return batch(tangents, {seeds[node]: constant(unit) for node, unit in directions.items()}, self._count)

    def __call__(self, point: Point) -> Local:
        """Compute everything at one point."""
        arrays = iter(self._compute([self._values.given(node, point) for node in self._symbols]))
        holds, enters, results, slopes, extras = ([next(arrays) for _ in range(length)] for length in self._lengths)
        rows = [each.reshape(row.size, self._count) for each, row in zip(slopes, (*enters, *results), strict=True)]
        matrix = np.concatenate([np.empty((0, self._count)), *rows])
        return Local(_vector(holds), _vector(enters), _vector(results), matrix, extras)

    def residuals(self, local: Local) -> tuple[np.ndarray, np.ndarray]:
        """Return what must be 0 for each memory to rest, and its slopes."""
        steps = self.kinds != "continuous"
        size = len(steps)
        own = np.eye(size, self._count) * steps[:, None]
        with np.errstate(invalid="ignore"):
            return local.enters - np.where(steps, local.holds, 0.0), local.slopes[:size] - own


def _computer(roots: list[Node], symbols: list[Node]) -> Callable[[Sequence[np.ndarray]], list[np.ndarray]]:
    """NumPy has answered long before LLVM has compiled. Only Newton's method for an algebraic loop must be compiled."""
    if any(node.op is ROOT for node in walk(roots)):
        return evaluator(roots, symbols)

    def compute(arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        values = evaluate(roots, dict(zip(symbols, arrays, strict=True)))
        return [np.broadcast_to(value, root.shape) for value, root in zip(values, roots, strict=True)]

    return compute


class _Values:
    """What each symbol of a traced diagram is at an operating point."""

    def __init__(
        self,
        signals: Signals,
        memories: Sequence[MemoryCell],
        kept: Sequence[MemoryCell],
        with_gains: Substitution,
        gains: Sequence[Node],
    ) -> None:
        self._signals = signals
        self._given: dict[Node, tuple[str, str]] = dict.fromkeys(gains, ("gains", ""))
        """The symbols that a `Point` gives, each with the name of its table and its key."""
        self._definitions: dict[Node, Node] = {}
        """What the values of states and held outputs are computed from."""
        in_samples = Substitution({signals.for_sample: constant(1.0)})
        pairs = zip(memories, with_gains(memory.enters for memory in memories), strict=True)
        self.entering = {m: in_samples([enters])[0] if m.kind == "held" else enters for m, enters in pairs}
        self._samples = {memory.symbol: self.entering[memory] for memory in memories if memory.kind == "held"}
        self._guesses = {
            guess: self._given_or("guesses", cut.path, start)
            for loop in signals.loops
            for guess, (start, cut) in loop.guesses.items()
        }
        self._at_point = Substitution(self._guesses)
        self._with_slopes = Substitution({})
        moving = {memory.symbol for memory in memories}
        firsts = self._first_values()
        for state in signals.tasks.states.values():
            for leaf, name in named_leaves(state).items():
                value = self._at_point.new[leaf] = self._given_or("states", name, firsts[leaf])
                if leaf not in moving:
                    # A constant, such as the weights of a layer, moves with the parameters that it starts from.
                    self._with_slopes.new[leaf] = like(value, firsts[leaf]) if state.spec.trainable else value
        is_kept = set(kept)
        for memory in (memory for memory in memories if memory.kind == "held"):
            sample = self.entering[memory]
            (now,) = self._at_point([sample])
            self._at_point.new[memory.symbol] = now if memory in is_kept else self._given_or("held", memory.name, now)
            if memory not in is_kept:
                self._with_slopes.new[memory.symbol] = like(memory.symbol, *self._with_slopes([sample]))

    def _given_or(self, table: str, name: str, default: Node) -> Node:
        given = symbol(default.shape)
        self._given[given] = table, name
        return where(given == given, given, default)

    def _first_values(self) -> dict[Node, Node]:
        """Return the first value of each state's symbol, over the parameters and the time."""
        at_start = Substitution(self._guesses)
        firsts = {}
        for task in self._signals.order:
            if task.held:
                (at_start.new[task.signal],) = at_start([self._samples[task.signal]])
            elif task.role == "initial":
                for leaf, value in by_symbol(task.sets[0], task.value).items():
                    self._definitions[leaf] = value
                    firsts[leaf] = at_start.new[leaf] = broadcast_to(at_start([value])[0], leaf.shape)
        # What is read before it has a first value counts as 0, as in a run.
        unset = {node: full(node.shape, 0.0) for node in (*firsts, *self._samples)}
        return dict(zip(firsts, rewrite(firsts.values(), unset), strict=True))

    def with_slopes(self, nodes: Sequence[Node]) -> list[Node]:
        """Return the nodes with the slopes that pass through constants and through samples that are not kept."""
        return self._with_slopes([cast(node, "f") for node in nodes])

    def at_point(self, nodes: Sequence[Node]) -> list[Node]:
        """Return the nodes over the symbols that `given` knows. Draws are at their means, and counters at 0."""
        signals = self._signals
        roots = self._at_point(nodes)
        for name, value in signals.flat.parameters.items():
            if not isinstance(value, Source):
                self._given[signals.parameters[name]] = "parameters", name
        means = {draw.symbol: MOMENTS[draw.distribution][0] for task in signals.tasks.all for draw in task.draws}
        means |= dict.fromkeys(signals.dues.values(), 1.0)
        others = (n for n in walk(roots) if n.op is SYMBOL and n not in self._given and n is not signals.time)
        return rewrite(roots, {node: cast(full(node.shape, means.get(node, 0.0)), node.kind) for node in others})

    def read_by(self, nodes: Sequence[Node]) -> set[Node]:
        """Return all nodes that the values of some nodes are computed from."""
        definitions = self._definitions | self._samples
        found: set[Node] = set()
        while nodes:
            order = walk(nodes, found)
            found.update(order)
            nodes = [definitions[node] for node in order if node in definitions]
        return found

    def given(self, node: Node, point: Point) -> np.ndarray:
        """Return the value of a symbol. The time is just after the point's, where every time event has happened."""
        if node is self._signals.time:
            return np.asarray(point.t + time_tolerance(point.t, point.t) + _JUST_AFTER_ZERO)
        table, name = self._given[node]
        if table == "gains":
            return np.asarray(float(node in point.gains))
        value = np.asarray(getattr(point, table).get(name, np.nan), float)
        if value.shape == node.shape:
            return value
        if value.shape and table == "states":
            raise DiagramError(f"'at' is of another diagram: its {name!r} does not have the shape {node.shape}.")
        return np.broadcast_to(value, node.shape)


def _refuse_what_has_no_equation(caller: str, signals: Signals, needed: set[Node]) -> None:
    """Refuse Python, processes and noise without a mean, if the needed nodes read any."""
    tasks = signals.tasks
    blocks = {s.block.path: s.block for s in tasks.states.values() if not needed.isdisjoint(named_leaves(s))}
    refuse_processes(caller, replace(signals.flat, blocks=blocks))
    refuse_python(caller, signals, [node.attr for node in needed if node.op is CALL])
    drawing = {task.block.path for task in tasks.all if any(draw.symbol in needed for draw in task.draws)}
    refuse_unaveraged(caller, signals, [task for task in tasks.all if task.block.path in drawing])
