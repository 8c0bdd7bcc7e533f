"""The second half of flattening: resolves what feeds each block, and where entities go."""

from dataclasses import dataclass
from fractions import Fraction
from typing import Any

from wireloom.compiler.flatten.block_errors import ErrorsInBlock
from wireloom.compiler.flatten.entity_wires import Routes, route_entities, tap_path
from wireloom.compiler.flatten.flat import Flat, FlatBlock
from wireloom.compiler.flatten.inlining import Inliner
from wireloom.compiler.flatten.mistakes import Mistakes
from wireloom.compiler.flatten.names import Names, Ref, Source, prefix_of
from wireloom.compiler.flatten.signal_fields import followed_fields
from wireloom.compiler.flatten.value_checks import FieldCheck
from wireloom.errors import DiagramError, did_you_mean
from wireloom.model.blocks.block import Port, outlets, output_names
from wireloom.model.blocks.declarations import EntityInput
from wireloom.model.blocks.entities import EntityBlock
from wireloom.model.diagram import Diagram
from wireloom.model.wiring import PortKey


def connect(diagram: Diagram, inlined: Inliner) -> Flat:
    """Route the entities of an inlined diagram, resolve every input, and return the flat diagram."""
    connector = _Connector(inlined.names, inlined.blocks, inlined.mistakes)
    routes = connector.route(inlined.unresolved)
    for flat, entries, prefix in inlined.unresolved:
        connector.connect_block(flat, entries, prefix)
    first_value_checks = tuple(map(connector.with_followed_fields, inlined.first_value_checks.values()))
    top_outputs = {}
    if not inlined.mistakes.unopened:
        top_outputs = connector.top_outputs(diagram)
        if routes:
            connector.keep_exported_signals()
    parameters = inlined.parameters
    return Flat(
        diagram.name,
        inlined.blocks,
        parameters.values,
        frozenset(parameters.fixed),
        top_outputs,
        inlined.names,
        routes,
        hidden=frozenset(inlined.composite_fields & parameters.values.keys()),
        checks=tuple(inlined.checks.values()),
        first_value_checks=first_value_checks,
    )


@dataclass(frozen=True)
class _Connector:
    """Resolves the names that feed each block, once all blocks are known."""

    names: Names
    blocks: dict[str, FlatBlock]
    mistakes: Mistakes

    def route(self, unresolved: list[tuple[FlatBlock, dict[PortKey, Any], str]]) -> Routes:
        """Return where entities go, and note the ports of composites that they only pass through."""
        if not any(isinstance(block, EntityBlock) for block in self.names.blocks.values()):
            return {}
        wired = {flat.path: (entries, prefix) for flat, entries, prefix in unresolved}
        routes, self.names.entity_ports = route_entities(self.names, wired, self.mistakes.report_routing)
        return routes

    def connect_block(self, flat: FlatBlock, entries: dict[PortKey, Any], prefix: str) -> None:
        """Resolve a block's inputs and fields. A port that carries entities is dropped."""
        if flat.path in self.names.entity_ports:
            del self.blocks[flat.path]
            return
        self.connect_inputs(flat, entries, prefix)
        try:
            with ErrorsInBlock(flat.path):
                self.connect_fields(flat, prefix)
        except DiagramError as error:
            name = error.field or type(flat.block).spec.trains or ""
            self.mistakes.report(error, vars(flat.block).get(name), prefix)
        if flat.has_processes or flat.has_entities:
            self.add_taps(flat)

    def with_followed_fields(self, check: FieldCheck) -> FieldCheck:
        """Return a block's check with the formulas of its fields that follow signals."""
        path, block, formulas = check
        if path in self.mistakes.faulty:
            return check
        with ErrorsInBlock(path):
            return FieldCheck(path, block, formulas | followed_fields(block, prefix_of(path), self.names))

    def top_outputs(self, diagram: Diagram) -> dict[str, Ref]:
        """Return every top-level output under the name that users see."""
        outputs = {}
        for name, written in diagram.blocks.items():
            block = self.names.blocks.get(name, written)
            ports = output_names(block) if name in self.names.blocks else self.names.exports[name]
            has_one_output = len(ports) == 1 and not outlets(block)
            for shown in [name] if has_one_output else [f"{name}.{port}" for port in ports]:
                if self.is_signal(shown):
                    outputs[shown] = self.names.resolve(shown, "")
        return outputs

    def keep_exported_signals(self) -> None:
        """Drop the outlets of entities from what each composite exports."""
        self.names.exports |= {
            path: tuple(name for name in exports if self.is_signal(f"{path}.{name}"))
            for path, exports in self.names.exports.items()
        }

    def is_signal(self, name: str) -> bool:
        ref = self.names.find(name, "")
        return ref.kind != "entities" and ref.block not in self.names.entity_ports

    def add_taps(self, flat: FlatBlock) -> None:
        """Add a pass-through block for each input and followed field of a block with processes, for those to read."""
        fields = {f"field {name}": source for name, source in flat.followed.items()}
        for port, entry in (flat.inputs | fields).items():
            for index, source in enumerate(entry) if isinstance(entry, tuple) else [(None, entry)]:
                if source is not None:
                    path = tap_path(flat.path, port, index)
                    self.blocks[path] = FlatBlock(path, Port(), {"u": source}, {}, None, Fraction(0))

    def connect_inputs(self, flat: FlatBlock, entries: dict[PortKey, Any], prefix: str) -> None:
        """Fill in a block's `inputs`."""
        spec = type(flat.block).spec
        for port, declared in spec.inputs.items():
            if isinstance(declared, EntityInput):
                continue
            is_port = port in spec.ports
            entry = entries.get(port, declared.default) if is_port else vars(flat.block)[port]
            try:
                if entry is None and is_port and not declared.optional:
                    raise DiagramError("is not connected. Give it a name, a number or a formula.")
                flat.inputs[port] = self.sources(entry, declared.many, prefix)
            except DiagramError as error:
                place = {"port" if is_port else "field": port}
                located = DiagramError(f"Block {flat.path!r}: Its input {port!r} {error}", **place)
                self.mistakes.report(located, entry, prefix)

    def sources(self, entry: Any, takes_many: bool, prefix: str) -> Source | tuple[Source, ...] | None:
        """Resolve what feeds one input."""
        if entry is None:
            return () if takes_many else None
        try:
            if takes_many:
                listed = entry if isinstance(entry, list) else [entry]
                return tuple(self.names.source(item, prefix) for item in listed)
            if isinstance(entry, list):
                raise DiagramError(f"It takes one signal, but is given {len(entry)}.")
            return self.names.source(entry, prefix)
        except DiagramError as error:
            raise DiagramError(f"is wrong. {error}") from None

    def connect_fields(self, flat: FlatBlock, prefix: str) -> None:
        """Resolve the fields of a block that follow signals, and for a trainer the blocks that it trains."""
        spec = type(flat.block).spec
        values = vars(flat.block)
        flat.followed = followed_fields(flat.block, prefix_of(flat.path), self.names)
        if spec.trains and (trains := values[spec.trains]):
            listed = [trains] if isinstance(trains, str) else trains
            flat.trains = tuple(dict.fromkeys(path for name in listed for path in self.trained(prefix + name)))

    def trained(self, path: str) -> list[str]:
        """Return the blocks that a trainer means by a path: the block itself, or the trainable blocks inside it."""
        if path in self.blocks:
            named = [path]
        elif path in self.names.exports:
            named = [inner for inner in self.blocks if inner.startswith(f"{path}.")]
        else:
            raise DiagramError(f"It trains {path!r}, but there is no such block.{did_you_mean(path, self.blocks)}")
        specs = {name: type(self.blocks[name].block).spec for name in named}
        found = [name for name, spec in specs.items() if any(state.trainable for state in spec.states.values())]
        if not found:
            raise DiagramError(f"It trains {path!r}, which has no trainable state. Name a block such as a Layer.")
        return found
