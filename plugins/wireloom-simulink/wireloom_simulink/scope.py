"""One system of a model as it becomes a diagram, and what all systems share."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property

import networkx as nx
import numpy as np

import wireloom as wl
from wireloom_blocks import Expression, Inport
from wireloom_simulink.errors import Refusal, Size
from wireloom_simulink.files.model import Block, Model, Port, System, numbers_in
from wireloom_simulink.matlab.interpreter import Variables
from wireloom_simulink.matlab.terms import check_size, shape_of
from wireloom_simulink.matlab.workspace import Workspace
from wireloom_simulink.names import Names
from wireloom_simulink.settings import SolverSettings, Timing
from wireloom_simulink.signals import Clock, Rate, Signal

_HELPER_SPACING = 50
"""In pixels. The further blocks that one Simulink block becomes stand below it."""


@dataclass
class Conversion:
    """The state of one model's conversion."""

    model: Model
    workspace: Workspace
    solver: SolverSettings
    given_step: float | None
    output_names: dict[Block, str]
    log_names: dict[tuple[Block, Port], str]
    unread: list[str]
    """Notes on the sources of variables that were left out."""
    signals: dict[tuple[Block, Port], Signal] = field(default_factory=dict)
    """Each output as it was last translated, and the "input" of each block that passes its input on."""
    stated_rates: dict[Block, Rate] = field(default_factory=dict)
    """The sample times that blocks state, which those that feed them may inherit."""
    step: float | None = None
    """The time between Simulink's steps, if the last pass found it to be constant."""
    has_default_rate: bool = False
    """Whether a block that inherits no sample time now takes that step."""
    timing: Timing = field(default_factory=Timing)
    problems: list[tuple[str, Refusal]] = field(default_factory=list)
    notes: dict[str, None] = field(default_factory=dict)

    def begin_pass(self) -> None:
        self.timing = Timing()
        self.problems = []
        self.notes = {}

    def end_pass(self) -> None:
        self.step = self.solver.major_step(self.timing) or self.given_step


@dataclass
class Scope:
    """A system, and the diagram that it is becoming."""

    conversion: Conversion
    system: System
    diagram: wl.Diagram
    variables: Variables
    names: Names
    parent: "Scope | None" = None
    path: tuple[str, ...] = ()
    rate: Rate | None = None
    """The sample time that a trigger or an atomic subsystem forces on the blocks."""
    is_triggered: bool = False
    """The blocks run only at a trigger's edges. If those come at samples, `rate` is the clock of these."""
    enabled_rate: Clock | None = None
    """The sample time of the signal that enables the subsystem, if that is discrete."""
    arguments: dict[int, Signal] = field(default_factory=dict)
    """The signals into the subsystem, by the number of the port."""
    wires: dict[str, str] = field(default_factory=dict)
    """What feeds each `Inport`, in the diagram around."""
    block_names: dict[Block, str] = field(default_factory=dict)
    _imports: dict[str, str] = field(default_factory=dict)
    _placed: dict[Block, int] = field(default_factory=dict)
    _mentioned: set[str] = field(default_factory=set)

    @classmethod
    def of_model(cls, conversion: Conversion, name: str) -> "Scope":
        workspace = conversion.workspace
        scope = cls(
            conversion, conversion.model.root, wl.Diagram(name), workspace.variables, Names(workspace.names.taken)
        )
        scope.block_names |= conversion.output_names
        scope.block_names |= {block: name for (block, port), name in conversion.log_names.items() if port == "input"}
        return scope

    @cached_property
    def readers(self) -> dict[Block, list[Block]]:
        """The blocks that each block feeds."""
        readers: dict[Block, list[Block]] = {}
        for block in self.system.blocks:
            for line in block.sources.values():
                readers.setdefault(line.block, []).append(block)
        return readers

    def inner(self, block: Block, system: System, variables: Variables) -> "Scope":
        """Return the scope of one of this system's subsystems."""
        names = Names(self.conversion.workspace.parameters)
        path = (*self.path, self.block_names[block])
        timing = self.rate, self.is_triggered, self.enabled_rate
        return Scope(self.conversion, system, wl.Diagram(block.name), variables, names, self, path, *timing)

    def translated(self, translate: Callable[["Scope", Block], None]) -> wl.Diagram:
        """Translate every block, and return the diagram."""
        for block in self.system.blocks:
            if block not in self.block_names:
                self.block_names[block] = self.names.new(block.name)
        for block in self._in_signal_order():
            translate(self, block)
        if self.parent is None:
            self._add_logs()
        self._add_notes()
        return self.finished()

    def _in_signal_order(self) -> list[Block]:
        """Return the Inports by number, and then each block after those that feed it, as far as loops allow."""
        graph: nx.DiGraph = nx.DiGraph()
        graph.add_nodes_from(sorted(self.system.of_type("Inport"), key=port_number))
        graph.add_nodes_from(self.system.blocks)
        graph.add_edges_from((block, line.block) for block in self.system.blocks for line in block.sources.values())
        gotos = {block.parameters.get("GotoTag"): block for block in self.system.of_type("Goto")}
        froms = [(block, block.parameters.get("GotoTag")) for block in self.system.of_type("From")]
        graph.add_edges_from((block, gotos[tag]) for block, tag in froms if tag in gotos)
        return list(nx.dfs_postorder_nodes(graph))

    def _add_logs(self) -> None:
        for key, name in self.conversion.log_names.items():
            if name not in self.diagram:
                signal = self.reach(self.conversion.signals.get(key, Signal()))
                self.diagram.add(name, Expression(formula=wl.Formula(signal.name)))

    def _add_notes(self) -> None:
        for annotation in self.system.annotations:
            corner = numbers_in(annotation.get("Position", ""))[:2]
            if annotation.get("Name") and len(corner) == 2 and annotation.get("Interpreter") != "rich":
                self.diagram.layout[self.names.new("note")] = {"note": annotation["Name"], "at": corner}

    def finished(self) -> wl.Diagram:
        """Give the diagram the parameters that it names. The model's own also gets those that these follow from."""
        parameters = self.conversion.workspace.parameters
        if self.parent is None:
            for name, parameter in reversed(parameters.items()):
                if name in self._mentioned and parameter.formula:
                    self._mentioned.update(wl.Formula(parameter.formula).names)
        for name, parameter in parameters.items():
            if name in self._mentioned:
                is_derived = parameter.formula and self.parent is None
                self.diagram.parameters[name] = parameter.formula if is_derived else parameter.numbers.tolist()
        return self.diagram

    def add(self, name: str, block: wl.Block, inputs: object, origin: Block | None) -> None:
        """Add a block to the diagram, at the place of the Simulink block from which it comes."""
        self.diagram.add(name, block, inputs)
        wired = [
            entry for fed in self.diagram.inputs(name).values() for entry in (fed if isinstance(fed, list) else [fed])
        ]
        for formula in (*wired, block.period, *(text for _, text in block.field_formulas())):
            if isinstance(formula, str):
                self._mentioned.update(wl.Formula(formula).names)
        if origin is None or len(box := numbers_in(origin.parameters.get("Position", ""))) != 4:
            return
        row = 0
        if name != self.block_names.get(origin):
            row = self._placed[origin] = self._placed.get(origin, 0) + 1
        entry: dict[str, object] = {"at": [(box[0] + box[2]) / 2, (box[1] + box[3]) / 2 + row * _HELPER_SPACING]}
        is_turned = origin.parameters.get("BlockRotation") == "180" or origin.parameters.get("Orientation") == "left"
        if is_turned != (origin.parameters.get("BlockMirror") == "on"):
            entry["flipped"] = True
        self.diagram.layout[name] = entry

    def add_inport(self, name: str, outside: str | None, size: Size, origin: Block | None) -> None:
        """Add an input that a signal `outside` feeds. Without that, as when the diagram runs alone, it is 0."""
        check_size(size, is_symbolic=True)
        self.add(name, Inport(), [np.zeros(shape_of(size)).tolist()], origin)
        if outside is not None:
            self.wires[name] = outside

    def reach(self, signal: Signal) -> Signal:
        """Return a signal of any system under its name in this one. One from outside comes in by a new `Inport`."""
        if signal.home is None or signal.home == self.path:
            return signal
        if signal.home[: len(self.path)] == self.path:
            return replace(signal, name=".".join([*signal.home[len(self.path) :], signal.name]), home=self.path)
        assert self.parent is not None
        outside = self.parent.reach(signal).name
        if outside not in self._imports:
            name = self._imports[outside] = self.names.new(signal.label or outside)
            self.add_inport(name, outside, signal.size, None)
        return replace(signal, name=self._imports[outside], home=self.path)


def port_number(block: Block) -> int:
    """Return the number of an Inport or an Outport."""
    return int((numbers_in(block.parameters.get("Port", "")) or [1])[0])
