"""The first half of flattening: opens subsystems, applies overrides, and specializes each block."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

from wireloom.compiler.flatten.block_errors import ErrorsInBlock
from wireloom.compiler.flatten.flat import FlatBlock
from wireloom.compiler.flatten.gates import (
    NO_GATES,
    TRIGGERS,
    Gates,
    LocatedEnable,
    SampledEnable,
    gate_path,
    refuse_own_clock,
    refuse_unstoppable,
)
from wireloom.compiler.flatten.mistakes import Mistakes
from wireloom.compiler.flatten.names import Names, Source, prefix_of
from wireloom.compiler.flatten.parameter_table import ParameterTable
from wireloom.compiler.flatten.signal_fields import parameters_that_follow, with_signal_fields_marked
from wireloom.compiler.flatten.unused_fields import UnusedField, needs_clock, unused_by_type, unused_clock
from wireloom.compiler.flatten.value_checks import FieldCheck
from wireloom.errors import DiagramError, did_you_mean, quoted
from wireloom.host.files_read import track_file
from wireloom.model.blocks.block import Block, Composite, Contents, Port, Probe
from wireloom.model.blocks.fields import paths_in
from wireloom.model.diagram import Diagram, check_name, stored_graph
from wireloom.model.exact_time import simplest_fraction
from wireloom.model.formulas.formula import Formula
from wireloom.model.wiring import PortKey

MAX_DEPTH = 32
"""How deeply subsystems may nest."""
MAX_INNER_BLOCKS = 200_000
"""How many blocks and parameters all subsystems may expand to. A few small nested files can describe a huge diagram."""
_ZERO = Fraction(0)
_NO_PERIOD = "it delays the samples of a clock, and the subsystem has no 'period'. Give it one"
_TRIGGERED = "a 'trigger' samples the blocks inside. Leave 'trigger' out"
_NO_TAKER = (
    "it reaches only sampled blocks and PIDs without a period of their own, and there is none inside. "
    "Give the period to the inner blocks that are to be sampled"
)

Adapter = Callable[[str, Block, frozenset[str]], Block]
"""Takes a block's path, the block with its overrides, and its wired inputs. Returns the block to use in its place."""


@dataclass(frozen=True)
class _DiagramUse:
    """One use of a diagram: the prefix of its paths, the diagrams around it, and the clock that its blocks inherit."""

    prefix: str
    diagrams: tuple[Diagram, ...]
    period: Fraction | None
    offset: Fraction
    clock_givers: tuple[str, ...] = ()
    """The paths of the composites whose fields make up that clock."""
    gates: Gates = NO_GATES

    @property
    def outer_prefix(self) -> str:
        return prefix_of(self.prefix[:-1])


class Inliner:
    """Collects the blocks and parameters of nested diagrams. The blocks' inputs are left unresolved."""

    def __init__(self, overrides: Mapping[str, Any], adapt: Adapter, mistakes: Mistakes) -> None:
        self.adapt = adapt
        self.mistakes = mistakes
        self.written: dict[str, Block] = {}
        """Every block by path, composites too, as the user wrote it."""
        self.contents: dict[str, Contents] = {}
        """What each composite holds."""
        self.names = Names()
        self.parameters = ParameterTable(self.names)
        self.blocks: dict[str, FlatBlock] = {}
        # Each block, what its ports are wired to, and the prefix of those names. A name may refer to a later block.
        self.unresolved: list[tuple[FlatBlock, dict[PortKey, Any], str]] = []
        self.inner_blocks = 0
        self.checks: dict[tuple[str, object], FieldCheck] = {}
        """By path and `check` method, so that a specialized block that inherits its check replaces the original."""
        self.first_value_checks: dict[tuple[str, object], FieldCheck] = {}
        self.unused: list[UnusedField] = []
        self.clocks_taken: set[str] = set()
        """The paths of the composites whose clock has reached a block."""
        self.composite_fields: set[str] = set()
        self.overrides: dict[str, dict[str, Any]] = {}
        for key, value in overrides.items():
            owner, _, name = key.rpartition(".")
            self.overrides.setdefault(owner, {})[name] = value

    def add_top_level(self, diagram: Diagram) -> None:
        """Add the diagram that is being flattened, with all that lies inside it."""
        self.add_diagram(diagram, _DiagramUse("", (diagram,), None, _ZERO), {}, {})
        for owner, changes in self.overrides.items():
            hint = did_you_mean(owner, [*self.blocks, *self.names.exports])
            if changes and not self.mistakes.names_unopened(owner, ""):
                text = f"Cannot set '{owner}.{next(iter(changes))}': there is no block {owner!r}.{hint}"
                self.mistakes.report(DiagramError(text))

    def add_diagram(
        self, diagram: Diagram, scope: _DiagramUse, values: Mapping[str, Any], wires: Mapping[str, Any]
    ) -> None:
        """Add a diagram's parameters and blocks. `values` and `wires` come from the composite that holds it."""
        prefix = scope.prefix
        blocks = diagram.blocks
        overrides = self.overrides.pop(prefix[:-1], {})
        for name in (*values, *overrides):
            if name not in diagram.parameters:
                owner = f"Block {prefix[:-1]!r}" if prefix else "The diagram"
                hint = " Name a block's field as 'block.field'." if name in blocks else ""
                raise DiagramError(
                    f"{owner} has no parameter {name!r}.{hint or did_you_mean(name, diagram.parameters)} "
                    f"Its parameters are: {', '.join(diagram.parameters) or 'none'}."
                )
        given = {name: (value, prefix) for name, value in diagram.parameters.items()}
        given |= {name: (value, scope.outer_prefix) for name, value in values.items()}
        given |= {name: (value, "") for name, value in overrides.items()}
        for name in given:
            check_name("parameter", name)
            if name in blocks:
                raise DiagramError(f"Block {prefix + name!r} shares its name with a parameter. Rename one of them.")
        signals = parameters_that_follow(given, prefix, self.names.parameters)
        self.parameters.add({prefix + name: entry for name, entry in given.items() if name not in signals})
        for name, (formula, written_at) in signals.items():
            self.add_block(prefix + name, Port(), {"u": formula}, scope, written_at)

        for name, block in blocks.items():
            path = prefix + name
            self.written[path] = block
            try:
                with ErrorsInBlock(path):
                    entries = diagram.inputs(name)
                    block = self.as_used(path, block, prefix, frozenset(map(str, entries)))
                if isinstance(block, Composite):
                    self.inline_composite(path, block, entries, scope)
                elif name in wires:
                    self.add_block(path, block, {"u": wires[name]}, scope, scope.outer_prefix)
                else:
                    self.add_block(path, block, entries, scope, prefix)
            except DiagramError as error:
                self.mistakes.report(error)
                self.mistakes.unopened.add(path)
        _refuse_wires_to_nothing(diagram, blocks, prefix)

    def as_used(self, path: str, written: Block, prefix: str, wired: frozenset[str]) -> Block:
        """Return a block with its overrides and its fixed fields' values, and note its fields that have no effect."""
        overridden = list(self.overrides.get(path, ()))
        block = self.adapt(path, self.with_fixed_fields(path, written, prefix), wired)
        self.unused += unused_by_type(path, written, block, overridden, wired)
        return block

    def with_fixed_fields(self, path: str, block: Block, prefix: str) -> Block:
        """Apply the overrides of a block's fields, and evaluate the formulas in its fixed fields."""
        fields = type(block).spec.fields
        changes = self.overrides.pop(path, {})
        if isinstance(block, Composite):  # The other names are the parameters of its diagram.
            own = fields.keys() - type(block).hidden_by_parameters
            if not changes.keys().isdisjoint(type(block).hidden_by_parameters):
                own |= fields.keys() - type(block).contents(block).diagram.parameters.keys()
            self.overrides[path] = {name: changes.pop(name) for name in list(changes) if name not in own}
            self.composite_fields.update(f"{path}.{name}" for name in own)
        elif others := {name: changes.pop(name) for name in list(changes) if name not in fields}:
            self.overrides[path] = others  # They may be first values of the states of the specialized block.
        if changes:
            # A first value given under a state's own name would hide the override of the field that it starts from.
            states = type(block).spec.states
            hiding = [name for name, state in states.items() if state.starts_from in changes]
            block = Block.replace(block, **dict.fromkeys(hiding) | changes)
        for field_name in type(block).spec.file_fields:
            for file in paths_in(vars(block)[field_name]):
                track_file(file)
        numbers = {
            name: self.parameters.fix(value, prefix, name).tolist()
            for name, value in vars(block).items()
            if isinstance(value, Formula) and not fields[name].is_param and not fields[name].is_formula
        }
        block = Block.replace(block, **numbers) if numbers else block
        return with_signal_fields_marked(block, prefix, self.names.parameters)

    def add_block(self, path: str, block: Block, entries: dict[PortKey, Any], scope: _DiagramUse, prefix: str) -> None:
        """Specialize and add a plain block. The names in its `entries` are looked up after `prefix`."""
        with ErrorsInBlock(path):
            cls = type(block)
            files = tuple(file for name in cls.spec.file_fields for file in paths_in(vars(block)[name]))
            inherits = scope.period is not None and vars(block)["period"] is None
            if inherits and cls.inherits_period:
                block = Block.replace(block, period=float(scope.period or 0))
            formulas = self.checked_formulas(path, block, scope.prefix)
            if is_triggered := bool(scope.gates.trigger) and not isinstance(block, Probe):
                refuse_own_clock(block)
                block = Block.bound(block, {"period": math.inf})  # Blocks choose their sampled form by the period.
            special = cls.specialize(block, frozenset(map(str, entries)))
            if scope.gates.enables and isinstance(special, Block):
                special = type(special).with_pauses(special)
            states = type(special).spec.states if isinstance(special, Block) else {}
            if unknown := {name: value for name, value in self.overrides.get(path, {}).items() if name not in states}:
                Block.replace(block, **unknown)  # This raises the error that lists the block's fields.
            if special is not block:
                block = self.with_fixed_fields(path, _with_inherited_fields(block, special), scope.prefix)
                formulas = self.checked_formulas(path, block, scope.prefix)
            if is_triggered:
                block = Block.bound(block, {"period": None})
            if scope.gates != NO_GATES:
                restarts = any(vars(self.blocks[gate].block)["restart"] for gate in scope.gates.enables)
                refuse_unstoppable(block, scope.gates, restarts)
            period, offset = _clock(block)
        self.unused += unused_clock(path, block)
        # The period of white noise would set its bandwidth, and so change the plant along with its controller.
        if inherits and (cls.inherits_period or (period is None and needs_clock(block) and not type(block).white)):
            period = scope.period
            offset = scope.offset + offset
            self.clocks_taken.update(scope.clock_givers)
        self.blocks[path] = FlatBlock(path, block, {}, formulas, period, offset, gates=scope.gates, files=files)
        self.names.blocks[path] = block
        self.unresolved.append((self.blocks[path], entries, prefix))

    def checked_formulas(self, path: str, block: Block, prefix: str) -> dict[str, Source]:
        """Resolve the `Param` fields that are formulas, and run the block's own check on their nominal values."""
        cls = type(block)
        values = vars(block)
        formulas = {
            name: self.parameters.source(values[name], prefix, f"Field {name!r}", field=name)
            for name in cls.spec.params
            if isinstance(values[name], str) and not Block.follows(block, name)
        }
        if cls.check is not Block.check and any(Block.follows(block, name) for name in cls.spec.params):
            self.first_value_checks[path, cls.check] = FieldCheck(path, block, formulas)
        elif cls.check is not Block.check:
            if formulas:
                self.checks[path, cls.check] = FieldCheck(path, block, formulas)
            nominal = {name: self.parameters.nominal(source)[()] for name, source in formulas.items()}
            cls.check(Block.bound(block, nominal))
        return formulas

    def inline_composite(self, path: str, block: Composite, entries: dict[PortKey, Any], scope: _DiagramUse) -> None:
        """Add the blocks of a composite's diagram, under the composite's path."""
        with ErrorsInBlock(path):
            self.checked_formulas(path, block, scope.prefix)
            contents = type(block).contents(block)
            self.contents[path] = contents
            wires = self.wires_into(contents, entries, scope)
            period, offset = _clock(block)
        clock_fields = ["period"] * (period is not None) + ["offset"] * bool(offset)
        givers: tuple[str, ...] = (path,)
        if period is None:
            period = scope.period
            offset = scope.offset + offset
            givers += scope.clock_givers
        gates = self.add_gates(path, contents, scope)
        diagrams = (*scope.diagrams, contents.diagram)
        inside = _DiagramUse(f"{path}.", diagrams, None if gates.trigger else period, offset, givers, gates)
        self.names.exports[path] = tuple(contents.outputs)
        self.add_diagram(contents.diagram, inside, contents.parameters, wires)
        if path not in self.clocks_taken:
            why = _TRIGGERED if gates.trigger else _NO_PERIOD if period is None else _NO_TAKER
            self.unused += [UnusedField(path, name, why) for name in clock_fields]
        with ErrorsInBlock(path):
            for name in contents.outputs:
                if not self.names.find(name, inside.prefix).block:
                    raise DiagramError(f"It exports {name!r}, which is not a signal. Put that in an Expression block.")

    def add_gates(self, path: str, contents: Contents, scope: _DiagramUse) -> Gates:
        """Add the blocks that watch a composite's `enable` and `trigger`. Return the gates of the blocks inside."""

        def add(name: str, gate: Block, formula: str, behind: Gates) -> str:
            entry = FlatBlock(gate_path(path, name), gate, {}, {}, None, _ZERO, gates=behind)
            self.blocks[entry.path] = entry
            self.unresolved.append((entry, {"u": formula}, scope.prefix))
            return entry.path

        gates = scope.gates
        if contents.enable is not None:
            enable = (SampledEnable if gates.trigger else LocatedEnable)(restart=contents.restart)
            gates = gates._replace(enables=(*gates.enables, add("enable", enable, contents.enable, gates)))
        if contents.trigger is not None:
            gates = gates._replace(trigger=add("trigger", TRIGGERS[contents.direction](), contents.trigger, gates))
        return gates

    def wires_into(self, contents: Contents, entries: dict[PortKey, Any], scope: _DiagramUse) -> dict[str, Any]:
        """Check a composite's diagram against the limits, and return the composite's entries by inner port."""
        inner = contents.diagram
        ports = contents.ports
        if any(inner is outer for outer in scope.diagrams):
            raise DiagramError(f"It includes itself ({inner.path or inner.name}). A subsystem cannot be recursive.")
        if len(scope.diagrams) > MAX_DEPTH:
            raise DiagramError(f"Subsystems are nested more than {MAX_DEPTH} deep. Use fewer levels.")
        self.inner_blocks += len(stored_graph(inner).nodes) + len(inner.parameters)
        if self.inner_blocks > MAX_INNER_BLOCKS:
            raise DiagramError(f"Subsystems expand to more than {MAX_INNER_BLOCKS:,} blocks. Use array signals.")
        wires = {}
        for key, entry in entries.items():
            port = ports[key] if isinstance(key, int) and 0 <= key < len(ports) else key
            if port not in ports:
                found = f"It is given {key + 1} inputs or more" if isinstance(key, int) else f"It has no input {key!r}"
                hint = did_you_mean(str(key), ports)
                raise DiagramError(f"{found}.{hint} Its inputs are its Inport blocks: {', '.join(ports) or 'none'}.")
            if port in wires:
                raise DiagramError(f"Its input {port!r} is fed twice, by position and by name. Keep one.")
            wires[str(port)] = entry
        return wires


def _with_inherited_fields(block: Block, special: object) -> Block:
    """Give a specialized block the period, the offset and the first values of the block that it implements."""
    if not isinstance(special, Block) or isinstance(special, Composite):
        raise DiagramError(f"specialize() must return a plain block, but returned {quoted(special)}.")
    own = vars(block)
    theirs = vars(special)
    states = [name for name in type(block).spec.states if name in type(special).spec.states]
    changes = {name: own[name] for name in ("period", *states) if theirs[name] is None}
    return Block.bound(special, changes | {"offset": theirs["offset"] or own["offset"]})


def _clock(block: Block) -> tuple[Fraction | None, Fraction]:
    """Return a block's own period and offset as exact fractions."""
    period = vars(block)["period"]
    offset = vars(block)["offset"]
    if period is not None and not 0 < period < math.inf:
        raise DiagramError(f"Its period is {period}, but must be above 0 and finite.")
    if not 0 <= offset < math.inf:
        raise DiagramError(f"Its offset is {offset}, but must be 0 or above, and finite.")
    return None if period is None else simplest_fraction(period), simplest_fraction(offset)


def _refuse_wires_to_nothing(diagram: Diagram, blocks: dict[str, Block], prefix: str) -> None:
    graph = stored_graph(diagram)
    for name in graph.nodes:
        if name not in blocks and (graph.pred[name] or not graph.succ[name]):
            hint = did_you_mean(str(name), blocks)
            raise DiagramError(f"A wire or node names '{prefix}{name}', but no such block was added.{hint}")
