"""A diagram: blocks and wires on a graph, with parameters and run settings."""

import copy
import keyword
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from wireloom import later
from wireloom.errors import DiagramError, did_you_mean, quoted
from wireloom.model.blocks.block import Block
from wireloom.model.blocks.fields import FieldType
from wireloom.model.formulas.formula import CONSTANTS, Formula, is_name, parse
from wireloom.model.multigraph import (
    Attributes,
    Graph,
    Multigraph,
    all_edges,
    as_networkx,
    edges_from,
    edges_into,
    is_isolated,
)
from wireloom.model.parameters import read_parameter
from wireloom.model.renaming import Renaming
from wireloom.model.wiring import PortKey, by_port, first_output, merge_entries, port_named, refuse_second, takes_many

if TYPE_CHECKING:
    import networkx as nx
    import simpy

    from wireloom.results.result import Result
    from wireloom.run.compiled_model import Model
    from wireloom.run.live.simulation import Simulation
    from wireloom.view.drawing import Drawing

RESERVED = ("t", *CONSTANTS)
"""The names that have a meaning in every formula."""


def _as_diagram(value: Any) -> "Diagram":
    """Check a field that holds a diagram. It takes a `Diagram`, or a document that describes a diagram."""
    if not isinstance(value, Diagram | Mapping):
        raise ValueError(f"expected a diagram, but found {quoted(value)}")
    try:
        return value.copy() if isinstance(value, Diagram) else later.document.from_document(value)
    except DiagramError as error:
        raise ValueError(str(error)) from None


class Diagram:
    """Blocks, the wires between them, diagram parameters and run settings.

    `graph` is the only store of structure. A node has the attribute `block`, and `inputs` for the ports fed by
    formulas and numbers; a name used before its block is added is a node without them. An edge has the port names
    `output` and `input`, an `index` if the port takes many, and `formula=True` if a formula implies it.
    """

    field_check = FieldType(_as_diagram, {"type": "object"})

    def __init__(
        self,
        name: str = "",
        parameters: Mapping[str, Any] | None = None,
        settings: Mapping[str, Any] | None = None,
        requires: Iterable[str] = (),
    ) -> None:
        if not isinstance(name, str):
            raise DiagramError(f"A diagram's name must be text, but is {quoted(name)}.")
        for key, value in (parameters or {}).items():
            check_name("parameter", key)
            read_parameter(key, value)
        self._graph: Graph = Multigraph()
        self._graph.graph.update(
            name=name,
            parameters=copy.deepcopy(dict(parameters or {})),
            settings=_copy_tables(settings or {}),
            requires=list(requires),
            layout={},
        )
        self.path: Path | None = None
        """The file that it was loaded from."""
        self.loaded_text: str | None = None
        """The TOML that it was loaded from, whose comments a save keeps."""

    @property
    def graph(self) -> "nx.MultiDiGraph":
        """The structure, as a `networkx.MultiDiGraph`."""
        graph = stored_graph(self)
        self._graph = as_networkx(graph) if isinstance(graph, Multigraph) else graph
        return self._graph

    @property
    def name(self) -> str:
        return self._graph.graph["name"]

    @name.setter
    def name(self, name: str) -> None:
        self._graph.graph["name"] = name

    @property
    def parameters(self) -> dict[str, Any]:
        """The diagram parameters as they were given. They may be changed, and are checked at each compile."""
        return self._graph.graph["parameters"]

    @parameters.setter
    def parameters(self, parameters: Mapping[str, Any]) -> None:
        self._graph.graph["parameters"] = dict(parameters)

    @property
    def settings(self) -> dict[str, Any]:
        """The run settings, which are a file's [run] table."""
        return self._graph.graph["settings"]

    @settings.setter
    def settings(self, settings: Mapping[str, Any]) -> None:
        self._graph.graph["settings"] = dict(settings)

    @property
    def requires(self) -> list[str]:
        """The plugin packages that the diagram needs."""
        return self._graph.graph["requires"]

    @property
    def layout(self) -> dict[str, dict[str, Any]]:
        """A file's [layout] table: by name, a block's position, a note, or a slider's range. Runs do not use it."""
        return self._graph.graph["layout"]

    @layout.setter
    def layout(self, layout: Mapping[str, Mapping[str, Any]]) -> None:
        self._graph.graph["layout"] = _copy_tables(layout)

    @property
    def blocks(self) -> dict[str, Block]:
        """A new dict of the blocks by name, in the order in which they were added."""
        return {name: block for name, node in self._graph.nodes.items() if (block := node.get("block")) is not None}

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and "block" in self._graph.nodes.get(name, ())

    def __iter__(self) -> Iterator[str]:
        return iter(self.blocks)

    def __getitem__(self, name: str) -> Block:
        try:
            return self._graph.nodes[name]["block"]
        except KeyError:
            raise DiagramError(f"There is no block {name!r}.{did_you_mean(str(name), self.blocks)}") from None

    def __repr__(self) -> str:
        return f"<Diagram {self.name!r} with {len(self.blocks)} block(s)>"

    def add(self, name: str, block: Block, inputs: Any = None) -> str:
        """Add a block, and return its name.

        `inputs` is a list in port order or a dict by port name. Each entry is a name, a number, an array or a
        formula; None leaves the port open.
        """
        check_name("block", name)
        _check_block(name, block)
        if name in self.parameters:
            raise DiagramError(f"Block {name!r} shares its name with a parameter. Rename one of them.")
        entries = by_port(name, block, inputs)
        graph = self._graph
        if name not in graph.nodes:
            graph.add_node(name, block=block, inputs={})
        elif name in self:
            raise DiagramError(f"There is already a block {name!r}. Choose another name, or use replace().")
        else:
            entries = merge_entries(name, block, self._read_entries(name, block, {}), entries)
            self._add_block_named_earlier(name, block)
        self._wire(name, block, entries)
        return name

    def connect(self, source: Any, target: str) -> None:
        """Feed the input "block.port", or a block's first input, from a name, a number or a formula."""
        if not isinstance(target, str) or not is_name(target) or target.count(".") > 1:
            raise DiagramError(f"Cannot connect to {quoted(target)}. Name a block, or an input as 'block.port'.")
        name, _, port = target.partition(".")
        if name in self:
            block = self[name]
            port_key = port_named(name, block, port or 0)
            entries = by_port(name, block, {port_key: [source] if takes_many(block, port_key) else source})
            if takes_many(block, port_key):
                self._append(name, str(port_key), entries[port_key])
            else:
                self._rewire(name, block, merge_entries(name, block, self.inputs(name), entries))
        elif self._is_wire(source):
            self._add_edge(source, name, input=port or None)
        else:
            raise DiagramError(f"There is no block {name!r} to take {quoted(source)}.{did_you_mean(name, self.blocks)}")

    def disconnect(self, target: str) -> None:
        """Open the input "block.port", or a block's first input."""
        name, _, port = target.partition(".")
        inputs = self.inputs(name)
        if inputs.pop(port_named(name, self[name], port or 0), None) is None:
            raise DiagramError(f"Nothing is connected to {target!r}.")
        self._rewire(name, self[name], inputs)

    def replace(self, name: str, block: Block, inputs: Any = None) -> None:
        """Put another block in the place of the block `name`. The wires stay, unless `inputs` gives new wires."""
        _check_block(name, block)
        old = self[name]
        entries = by_port(name, block, self.inputs(name) if inputs is None else inputs)
        for _, _, edge in edges_from(self._graph, name):
            if edge.get("output") == first_output(old):
                edge["output"] = first_output(block)
        self._rewire(name, block, entries)

    def remove(self, name: str) -> None:
        """Remove a block and its wires. Formulas that name it stay, and are errors until it is added again."""
        self._rewire(name, Block.as_type(self[name], Block), {})
        graph = self._graph
        graph.nodes[name].clear()
        self.layout.pop(name, None)
        for user, key, edge in list(edges_from(graph, name)):
            if not edge.get("formula"):
                graph.remove_edge(name, user, key)
        if is_isolated(graph, name):
            graph.remove_node(name)

    def rename(self, old: str, new: str) -> None:
        """Rename a block or a parameter, and all that names it: wires, formulas, fields, settings and the layout."""
        kind = "parameter" if old in self.parameters else "block"
        if kind == "block":
            self[old]  # Raises the error for an unknown block.
        check_name(kind, new)
        if new == old:
            return
        if new in self or new in self.parameters or "note" in self.layout.get(new, {}):
            raise DiagramError(f"Cannot rename {old!r} to {new!r}: that name is taken. Choose another.")
        self._rewrite(Renaming(old, new), {old: new})
        if self.loaded_text is not None:
            self.loaded_text = later.toml_text.with_key_renamed(self.loaded_text, (f"{kind}s", "layout"), old, new)

    def redirect(self, old: str, new: str) -> None:
        """Let all that reads the signal or the parameter `old` read `new` instead. Both names may have dots."""
        for name in old, new:
            if not isinstance(name, str) or not is_name(name):
                raise DiagramError(f"Cannot redirect {quoted(old)} to {quoted(new)}: {quoted(name)} is not a name.")
        self._rewrite(Renaming(old, new), {})

    def _rewrite(self, renaming: Renaming, names: Mapping[str, str]) -> None:
        """Build the graph anew, with references renamed, and with these new `names` for blocks and parameters."""
        rebuilt = Diagram(self.name, None, renaming.in_settings(self.settings, self.blocks), self.requires)
        rebuilt.parameters = {names.get(key, key): renaming.in_value(value) for key, value in self.parameters.items()}
        rebuilt.layout = {names.get(key, key): entry for key, entry in self.layout.items() if key not in names.values()}
        for name, block in self.blocks.items():
            rebuilt.add(names.get(name, name), renaming.in_block(block), renaming.in_value(self.inputs(name)))
        rebuilt._graph.graph = self._graph.graph | rebuilt._graph.graph
        self._graph = rebuilt._graph

    def inputs(self, name: str) -> dict[PortKey, Any]:
        """Return what feeds a block, as `add` takes it: by wired port, an entry or a list of entries."""
        block = self[name]
        return self._read_entries(name, block, self._graph.nodes[name].get("inputs") or {})

    def copy(self) -> "Diagram":
        """Return a diagram that can be changed without affecting this diagram."""
        duplicate = object.__new__(type(self))
        vars(duplicate).update(vars(self), _graph=_copy_graph(self._graph, all_edges(self._graph)))
        return duplicate

    __copy__ = copy

    @classmethod
    def from_networkx(cls, graph: "nx.DiGraph") -> "Diagram":
        """Build a diagram from a directed graph like `Diagram.graph`. A missing port name means the first port."""
        import networkx as nx

        if not isinstance(graph, nx.DiGraph):
            raise DiagramError(f"Wires have a direction, so a diagram needs a directed graph, not {quoted(graph)}.")
        given = {key: graph.graph[key] for key in ("name", "parameters", "settings", "requires") if key in graph.graph}
        diagram = cls(**given)
        diagram.layout = graph.graph.get("layout", {})
        reader = cls()  # Only reads the inputs from the edges.
        reader._graph = _copy_graph(graph, graph.in_edges(data=True))
        for name, block in graph.nodes(data="block"):
            if block is None and graph.out_degree(name) and not graph.in_degree(name):
                continue  # A parameter, or a block still to come.
            _check_block(name, block)
            diagram.add(name, block, reader.inputs(name))
        return diagram

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a .toml or .json file. A failure leaves the old file whole."""
        later.load_save.save(self, path)

    def compile(self, **settings: Any) -> "Model":
        """Return the compiled model. The settings override `self.settings`."""
        return later.compiled_model.Model(self, settings)

    def run(self, **settings: Any) -> "Result":
        """Compile and run."""
        return self.compile(**settings).run()

    def start(self, env: "simpy.Environment | None" = None, **settings: Any) -> "Simulation":
        """Return one live run, to advance step by step or as part of the SimPy environment `env`."""
        return self.compile(**settings).start(env=env)

    def frozen(self, result: "Result", replica: int | None = None) -> "Diagram":
        """Return a copy without trainers and what reads them, in which what was learned stays fixed."""
        return later.freeze.frozen(self, result, replica)

    def evaluate(self, name: str, rows: Mapping[str, Any], **settings: Any) -> np.ndarray:
        """Return a signal as (rows, *shape), with the named signals replaced and every state at its first value."""
        return later.evaluate.evaluate(self, name, rows, **settings)

    def export(
        self,
        path: str | os.PathLike[str],
        outputs: Sequence[str] | None = None,
        step: float | str | None = None,
        capacity: int | None = None,
        options: Mapping[str, Any] | None = None,
        **settings: Any,
    ) -> None:
        """Write code that runs without Python: a .c file with its header, or with wireloom-fmi an .fmu file.

        Its inputs are the top-level `Inport`s. `step` is by default `dt` or the shortest period. `capacity` is the
        room in each delay's history and each queue, and `options` are those of the format.
        """
        later.exporting.export(self, path, outputs, step, capacity, options or {}, settings)

    def draw(self, path: str | os.PathLike[str] | None = None, depth: int | None = None) -> "Drawing":
        """Draw the block diagram, and save it if given a path that ends in .svg, .png or .pdf.

        `depth` is how many levels of subsystems are drawn open. By default they are open while the drawing is small.
        """
        return later.drawing.draw(self, path, depth)

    def _repr_svg_(self) -> str | None:
        return later.drawing.notebook_svg(self)

    def _add_block_named_earlier(self, name: str, block: Block) -> None:
        """Add a block whose name was already used. Its node moves to the end, since `Port` blocks go by order."""
        graph = self._graph
        users = [(user, edge) for user, _, edge in edges_from(graph, name) if user != name]
        graph.remove_node(name)
        graph.add_node(name, block=block, inputs={})
        for user, edge in users:
            graph.add_edge(name, user, **edge | {"output": edge.get("output") or first_output(block)})

    def _is_wire(self, entry: Any) -> bool:
        """Say whether an entry names a signal, and not a parameter, a constant or the time."""
        if not isinstance(entry, str) or not is_name(entry):
            return False
        head = entry.partition(".")[0]
        return head not in RESERVED and head not in self.parameters

    def _add_edge(self, signal: str, target: str, **attributes: Any) -> None:
        source, _, output = signal.partition(".")
        first = first_output(self._graph.nodes.get(source, {}).get("block"))
        self._graph.add_edge(source, target, output=output or first, **attributes)

    def _add_entry(self, name: str, entry: Any, **port_attributes: Any) -> Any:
        """Add the edges of one entry. Return the entry if the node must store it, since it is not a plain wire."""
        if self._is_wire(entry):
            self._add_edge(entry, name, **port_attributes)
            return None
        for signal in entry.names if isinstance(entry, Formula) else ():
            if self._is_wire(signal):
                self._add_edge(signal, name, formula=True, **port_attributes)
        return entry

    def _append(self, name: str, port: str, entries: list[Any]) -> None:
        """Add entries to a port that takes many inputs."""
        stored = self._graph.nodes[name].setdefault("inputs", {}).setdefault(port, [])
        for entry in entries:
            stored.append(self._add_entry(name, entry, input=port, index=len(stored)))

    def _wire(self, name: str, block: Block, entries: dict[PortKey, Any]) -> None:
        """Add the edges of a block's entries, and of its fields that are formulas over signals."""
        for port, entry in entries.items():
            if isinstance(entry, list):
                self._append(name, str(port), entry)
            elif (stored := self._add_entry(name, entry, input=port)) is not None:
                self._graph.nodes[name]["inputs"][port] = stored
        for field, formula in type(block).field_formulas(block):
            for signal in filter(self._is_wire, parse(formula).names):
                self._add_edge(signal, name, input=field, formula=True)

    def _rewire(self, name: str, block: Block, entries: dict[PortKey, Any]) -> None:
        """Replace a node's block and all its inputs, and drop the nodes of unknown names that nothing uses now."""
        graph = self._graph
        sources = list(graph.pred[name])
        for source, key, _ in list(edges_into(graph, name)):
            graph.remove_edge(source, name, key)
        graph.add_node(name, block=block, inputs={})
        self._wire(name, block, entries)
        for source in sources:
            if source not in self and is_isolated(graph, source):
                graph.remove_node(source)

    def _read_entries(self, name: str, block: Block, stored: Any) -> dict[PortKey, Any]:
        """Return a block's inputs, from the entries `stored` in its node and its edges, which users may have edited."""
        entries = by_port(name, block, stored, keep_gaps=True) if len(stored) else {}
        nodes = self._graph.nodes
        for source, edges in self._graph.pred[name].items():
            for edge in edges.values():
                if edge.get("formula"):
                    continue
                output = edge.get("output")
                signal = source if output in (None, first_output(nodes[source].get("block"))) else f"{source}.{output}"
                port = port_named(name, block, edge.get("input") or 0)
                if takes_many(block, port):
                    listed = entries.setdefault(port, [])
                    index = edge.get("index", len(listed))
                    listed.extend([None] * (index + 1 - len(listed)))
                    refuse_second(name, port, listed[index], signal)
                    listed[index] = signal
                else:
                    refuse_second(name, port, entries.get(port), signal)
                    entries[port] = signal
        for port, entry in list(entries.items()):
            if isinstance(entry, list):
                entries[port] = [item for item in entry if item is not None]
                if not entries[port]:
                    del entries[port]
        return entries


def stored_graph(diagram: Diagram) -> Graph:
    """Return the graph that holds a diagram. Unlike `Diagram.graph`, this does not import networkx."""
    graph = diagram._graph
    # A name that was taken for a block still to come may since have become a parameter.
    for name in diagram.parameters:
        if name in graph.nodes and name not in diagram:
            users = [user for user in graph.succ[name] if user in diagram]
            for user, inputs in [(user, diagram.inputs(user)) for user in users]:
                diagram._rewire(user, diagram[user], inputs)
    return graph


def check_name(kind: str, name: Any) -> None:
    """Refuse a name for a block or a parameter that a formula could not use."""
    if not isinstance(name, str) or not name.isidentifier():
        raise DiagramError(
            f"A {kind} cannot be called {quoted(name)}. Use letters, digits and underscores, starting with a letter."
        )
    if name in RESERVED or keyword.iskeyword(name):
        raise DiagramError(f"A {kind} cannot be called {name!r}, which has a meaning in formulas. Try '{name}_'.")


def _check_block(name: Any, block: Any) -> None:
    if isinstance(block, Block):
        return
    if isinstance(block, type) and issubclass(block, Block):
        remedy = f"Make an instance: {block.__name__}()"
    else:
        remedy = "Make a block of a function with wl.block(function)()" if callable(block) else "Give a wl.Block"
    raise DiagramError(f"Block {name!r} is {quoted(block)}, which is not a block. {remedy}.")


def _copy_graph(graph: "Graph | nx.DiGraph", edges: Iterable[tuple[str, str, Attributes]]) -> Multigraph:
    """Copy a graph. Its `edges` come in the order of each node's incoming ones, which orders a port's many inputs."""
    duplicate = Multigraph()
    duplicate.graph.update(_copy_tables(graph.graph))
    for name, node in graph.nodes.items():
        duplicate.add_node(name)
        duplicate.nodes[name].update(_copy_tables(node))
    for source, target, edge in edges:
        duplicate.add_edge(source, target, **edge)
    return duplicate


def _copy_tables(value: Any) -> Any:
    """Copy containers and arrays, but not what they hold, such as blocks and executors."""
    if isinstance(value, Mapping):
        return {key: _copy_tables(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_copy_tables(item) for item in value]
    return value.copy() if isinstance(value, np.ndarray) and value.flags.writeable else value
