"""`wl.inspect`: a diagram's ports, shapes, clocks and problems, as data."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from wireloom import plugins
from wireloom.compiler.diagram_tracing import trace
from wireloom.compiler.flatten.flat import Flat
from wireloom.compiler.flatten.flattening import Survey, survey
from wireloom.compiler.flatten.names import Ref
from wireloom.compiler.program_settings import ProgramSettings
from wireloom.compiler.schedule.signals import Signals
from wireloom.errors import DiagramError, WireloomError
from wireloom.ir.trees import Tree, mapped
from wireloom.model.blocks.block import Block, Probe, outlets, output_names
from wireloom.model.blocks.declarations import EntityInput
from wireloom.model.diagram import Diagram
from wireloom.model.parameters import Distribution
from wireloom.model.settings import Settings
from wireloom.run.compiled_model import Assembled, Model, overridden

MOST_TRACING_PROBLEMS = 20
"""Each problem that tracing finds costs another trace of the rest of the diagram, so the search ends after so many."""

ShapeTree = tuple[int, ...] | dict[str, Any]
"""An array's shape, or a dict of them for a state that is a dict of arrays."""
Carries = Literal["signal", "entities", "report"]


@dataclass(frozen=True)
class PortInfo:
    """An input or an output. `shape` is None for an input, for what is no signal, and where a problem hides it."""

    name: str
    carries: Carries = "signal"
    shape: ShapeTree | None = None
    clock: str | None = None
    """The clock of a sampled output, such as "period 0.1"."""


@dataclass(frozen=True)
class StateInfo:
    """A state, and how it changes, such as "continuously" or "with period 0.1"."""

    name: str
    shape: ShapeTree
    changes: str


@dataclass(frozen=True)
class BlockInfo:
    """A block at any depth. `type` is its name in files, or else its class's name."""

    type: str
    inputs: tuple[PortInfo, ...]
    outputs: tuple[PortInfo, ...]
    states: tuple[StateInfo, ...] = ()
    clock: str | None = None
    is_continuous: bool = False
    """Whether it has a continuous state."""


@dataclass(frozen=True)
class ParameterInfo:
    """A diagram parameter. One that `varies` has a value for each replica."""

    shape: ShapeTree
    varies: bool


@dataclass(frozen=True)
class Inspection:
    """What is known of a diagram before it runs."""

    problems: list[DiagramError]
    blocks: dict[str, BlockInfo] = field(default_factory=dict)
    """By path, such as "plant.motor". A block that a problem hides is left out."""
    parameters: dict[str, ParameterInfo] = field(default_factory=dict)
    order: list[tuple[str, str]] = field(default_factory=list)
    """The path and the port of each output, in the order of computation."""
    solver: str | None = None
    """The solver's name, or None if there is nothing to integrate or the diagram does not compile."""
    replicas: int | None = None


def inspect(diagram: Diagram, **settings: Any) -> Inspection:
    """Return a diagram's ports, shapes and clocks, and all its problems. No mistake in the diagram raises an error.

    A problem can hide others in the blocks that read its block, whose shapes are then unknown. No machine code is
    made, and the values that replicas draw are checked only by a run.
    """
    try:
        checked = overridden(overridden(Settings(), diagram.settings), settings)
        found = survey(diagram, checked.parameters)
    except DiagramError as error:
        return Inspection([error])
    problems = list(found.problems)
    if not problems:
        try:
            run = Model(diagram, settings, is_lazy=True).assembled({}, whole=False)
        except WireloomError as error:
            problems = [error if isinstance(error, DiagramError) else DiagramError(str(error))]
        else:
            return _of_run(found, run)
    signals, more = _trace_sound_part(found, ProgramSettings.of(checked))
    # Without the faulty blocks, the rest may have mistakes of the whole, such as no clock, that the user never made.
    more = [error for error in more if error.block is not None]
    return _described(found, signals, list({str(error): error for error in problems + more}.values()))


def _of_run(found: Survey, run: Assembled) -> Inspection:
    name = next((name for name, known in plugins.solvers().items() if known is run.build.solver), None)
    return replace(_described(found, run.build.signals, []), solver=name, replicas=run.replicas)


def _trace_sound_part(found: Survey, settings: ProgramSettings) -> tuple[Signals | None, list[DiagramError]]:
    """Trace the blocks that depend on no faulty block. Return their signals, and the problems found on the way."""
    faulty = set(found.faulty)
    problems: list[DiagramError] = []
    for _ in range(MOST_TRACING_PROBLEMS):
        flat = _without(found.flat, faulty)
        try:
            return trace(flat, settings).signals, problems
        except DiagramError as error:
            problems.append(error)
            if error.block not in flat.blocks:
                break
            faulty.add(error.block)
    return None, problems


def _without(flat: Flat, faulty: set[str]) -> Flat:
    """Return a flat diagram without some blocks, and without all that depends on them."""
    readers = defaultdict(list)
    for path, entry in flat.blocks.items():
        gates = filter(None, (*entry.gates.enables, entry.gates.trigger))
        read = (ref.block for source in entry.sources for ref in source.refs.values() if ref.block)
        for needed in (*read, *entry.trains, *gates):
            readers[needed].append(path)
    left_out = set()
    waiting = list(faulty | (readers.keys() - flat.blocks.keys()))
    while waiting:
        if (path := waiting.pop()) not in left_out:
            left_out.add(path)
            waiting += readers[path]
    blocks = {path: entry for path, entry in flat.blocks.items() if path not in left_out}
    checks = tuple(check for check in flat.first_value_checks if check.path in blocks)
    return replace(flat, blocks=blocks, first_value_checks=checks)


def _shape(tree: Tree) -> ShapeTree:
    return mapped(lambda leaf: leaf.shape, tree)


def _described(found: Survey, signals: Signals | None, problems: list[DiagramError]) -> Inspection:
    describer = _Describer(found, signals)
    blocks = {path: describer.block(path, block) for path, block in found.written.items()}
    if signals is None:
        return Inspection(problems, blocks)
    parameters = {
        name: ParameterInfo(_shape(signals.parameters[name]), isinstance(value, Distribution))
        for name, value in signals.flat.parameters.items()
    }
    outputs = [(task.block.path, task.name) for task in signals.order if task.role == "output"]
    order = [(path, port) for path, port in outputs if path in blocks and not port.startswith("_")]
    return Inspection(problems, blocks, parameters, order)


class _Describer:
    """Describes blocks from a survey, and from the signals of those that could be traced."""

    def __init__(self, found: Survey, signals: Signals | None) -> None:
        self.found = found
        self.names = found.flat.names
        self.outputs = signals.tasks.outputs if signals else {}
        self.clocks = {path: str(timing) for path, timing in signals.clocks.timings.items()} if signals else {}
        self.type_names: Mapping[type, str] = {cls: name for name, cls in plugins.block_types().items()}
        self.continuous: set[str] = set()
        self.states: dict[str, list[StateInfo]] = defaultdict(list)
        for (path, name), state in signals.tasks.states.items() if signals else ():
            changes = "by events or trainers only"
            if state.is_continuous:
                changes = "continuously"
                self.continuous.add(path)
            elif state.spec.update:
                changes = f"with {self.clocks.get(path, 'every step')}"
            self.states[path].append(StateInfo(name, _shape(state.value), changes))

    def block(self, path: str, written: Block) -> BlockInfo:
        """Describe the block that the user wrote, with the outputs of the block that implements it."""
        cls = type(written)
        kind = self.type_names.get(cls, cls.__name__)
        if contents := self.found.contents.get(path):
            ports = tuple(PortInfo(name, self.carried(f"{path}.{name}")) for name in contents.ports)
            return BlockInfo(kind, ports, tuple(self.export(path, name) for name in contents.outputs))
        inputs = tuple(
            PortInfo(name, "entities" if isinstance(cls.spec.inputs[name], EntityInput) else "signal")
            for name in cls.spec.ports
        )
        block = self.names.blocks.get(path, written)
        outputs = [PortInfo(name, "entities") for name in outlets(block)]
        outputs += [self.output(path, name, name) for name in output_names(block) if not name.startswith("_")]
        states = tuple(self.states[path])
        return BlockInfo(kind, inputs, tuple(outputs), states, self.clocks.get(path), path in self.continuous)

    def carried(self, path: str) -> Carries:
        if isinstance(self.names.blocks.get(path), Probe):
            return "report"
        return "entities" if path in self.names.entity_ports else "signal"

    def output(self, path: str, port: str, shown: str) -> PortInfo:
        task = self.outputs.get((path, port))
        if task is None:
            return PortInfo(shown, self.carried(path))
        return PortInfo(shown, "signal", _shape(task.signal), self.clocks[path] if task.held else None)

    def export(self, path: str, name: str) -> PortInfo:
        """Describe an output of a composite, which is a signal inside it."""
        try:
            ref: Ref = self.names.find(name, f"{path}.")
        except DiagramError:  # That is among the problems.
            return PortInfo(name)
        return PortInfo(name, "entities") if ref.kind == "entities" else self.output(ref.block, ref.name, name)
