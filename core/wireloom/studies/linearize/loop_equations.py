"""The equations between some inputs and outputs of a diagram, with some signals cut open."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from wireloom.compiler.flatten.flat import Flat
from wireloom.compiler.flatten.names import Ref, Source
from wireloom.compiler.schedule.signals import Signals
from wireloom.compiler.switches.roundings import refuse_roundings_in_loops
from wireloom.errors import DiagramError, quoted
from wireloom.ir.node import Node
from wireloom.ir.primitives.movement import ravel
from wireloom.model.elements import split_element
from wireloom.results.exports import element_names
from wireloom.studies.common.preparation import Study
from wireloom.studies.linearize.hybrid import Element, Hybrid
from wireloom.studies.local.equations import Equations, Local, Point, spans_of, traced_for_one_point
from wireloom.studies.local.memories import MemoryCell, Paths, memories_of

CANCELLED = 8 * np.finfo(float).eps
"""What is left of a slope after a cut, if it is a smaller part of that slope, is only rounding."""
AT_REST = 1e-6
"""A state rests if its rate is a smaller part of the terms that make it up."""
LEAST_SIZE = 1e-3
"""In those terms, each state counts as at least this part of the largest, so that one near 0 can rest too."""


@dataclass(frozen=True)
class Ports:
    """What a linear model is asked for. `inputs` pairs each name of the caller with the name in the study's diagram.

    With `only_driven`, the model leaves out what the inputs do not reach.
    """

    caller: str
    inputs: tuple[tuple[str, str], ...]
    outputs: tuple[str, ...]
    opened: tuple[str, ...]
    only_driven: bool = False


@dataclass(frozen=True)
class _Entry:
    """A signal or a parameter at which the model is entered, or one element of it."""

    name: str
    ref: Ref
    index: tuple[int, ...]

    def places(self, node: Node) -> np.ndarray:
        """Return the positions of its elements in the whole signal."""
        try:
            return np.arange(node.size).reshape(node.shape)[self.index]
        except IndexError:
            raise DiagramError(f"There is no element {self.name!r}: that has the shape {node.shape}.") from None


class LoopEquations:
    """Traces a diagram once, and then gives its linear equations at any point."""

    def __init__(self, study: Study, ports: Ports) -> None:
        flat, caller = study.flat, ports.caller
        inputs = [_entry(flat, caller, "input", name, own) for name, own in ports.inputs]
        opened = [_entry(flat, caller, "open signal", name, name) for name in ports.opened]
        refs = list(dict.fromkeys(entry.ref for entry in (*inputs, *opened)))
        signals = traced_for_one_point(study, tuple(ref for ref in refs if ref.kind == "output"))
        symbols = {ref: _symbol(signals, ref) for ref in refs}
        starts = dict(zip(refs, (span.start for span in spans_of(list(symbols.values()))), strict=True))

        def columns(entries: Sequence[_Entry]) -> list[int]:
            return [int(starts[each.ref] + place) for each in entries for place in each.places(symbols[each.ref]).flat]

        self._input_columns = columns(inputs)
        self._cut_columns = list(dict.fromkeys(columns(opened)))
        cut_tasks = {entry.ref: signals.tasks.outputs[entry.ref[1:]] for entry in opened}
        cut_rows = {
            starts[ref] + place: ravel(task.value)[place]
            for ref, task in cut_tasks.items()
            for place in range(task.value.size)
            if starts[ref] + place in self._cut_columns
        }
        # An output that is cut gives what arrives at the cut.
        outputs = [_output(signals, caller, name, opened, symbols) for name in ports.outputs]
        returned = [cut_tasks[e.ref] for e in opened if any(_same(flat, e, name) for name in ports.outputs)]

        memories = memories_of(signals)
        whole = [e.ref for e in opened if not e.index and not cut_tasks[e.ref].loop]
        cuts = {cut_tasks[ref].value: symbols[ref] for ref in whole}
        ends = [*outputs, *(arg for task in returned for arg in task.value.args)]
        if not ports.outputs:
            observers = {path for path, entry in flat.blocks.items() if type(entry.block).only_observes}
            ends = [each.symbol for each in memories if each.kind != "held" and each.block not in observers]
        # A disturbance of a held output enters behind the sample.
        behind = {node: task.signal for task, node in signals.disturbances.items() if task.held}
        sources = [behind.get(symbols[entry.ref], symbols[entry.ref]) for entry in inputs]
        sampled_cuts = [memory for memory in memories if any(memory.symbol is task.signal for task in returned)]
        paths = Paths(memories, [*ends, *(memory.symbol for memory in sampled_cuts)], cuts)
        kept = _kept(signals, ports, paths, sources, sampled_cuts)

        self.inputs = [name for e in inputs for name in element_names(e.name, e.places(symbols[e.ref]).shape)]
        pairs = zip(ports.outputs, outputs, strict=True)
        self.outputs = [title for name, node in pairs for title in element_names(name, node.shape)]
        self._caller = caller
        self._opened = ports.opened
        results = [*outputs, *(cut_rows[column] for column in self._cut_columns)]
        delays = [memory.delay for memory in kept if memory.delay is not None]
        refuse_roundings_in_loops(caller, signals, [*(memory.enters for memory in kept), *results])
        self.equations = Equations(caller, signals, memories, kept, list(symbols.values()), results, delays)

    def at(self, point: Point) -> tuple[Hybrid, dict[str, float]]:
        """Return the linear equations, and the rate of each state that is not at rest."""
        equations = self.equations
        point = replace(point, gains={gain.symbol for gain in equations.gains if gain.is_quantizer})
        local = equations(point)
        slopes = self._slopes(local)
        rows = [*equations.names, *self.outputs]
        rates = np.where(equations.kinds == "continuous", local.enters, 0.0)
        for row in np.flatnonzero(np.isnan([*rates, *local.results[: len(self.outputs)]]))[:1]:
            raise DiagramError(f"There is no linear model here: the equation of {rows[row]!r} gives no number.")
        for row, column in _worst(slopes):
            raise DiagramError(
                f"There is no linear model here: the slope of {rows[row]!r} in "
                f"{[*equations.names, *self.inputs][column]!r} is {slopes[row, column]}. "
                "Choose another operating point, with other first values or with 'at'."
            )
        self._refuse_unclear_roundings(point, slopes)
        delays = iter(local.extras)
        elements = []
        for memory, span in zip(equations.memories, equations.spans, strict=True):
            delay = 0.0 if memory.delay is None else float(next(delays))
            elements += [Element(name, memory.kind, memory.timing, delay) for name in equations.names[span]]
        return Hybrid(slopes, elements), self._drift(local)

    def _slopes(self, local: Local) -> np.ndarray:
        """Return the slopes of the memories and the outputs, in the memories and the inputs."""
        size = len(self.equations.names)
        columns = [*range(size), *(size + column for column in self._input_columns)]
        return self._cut_open(local.slopes, size)[: size + len(self.outputs)][:, columns]

    def _refuse_unclear_roundings(self, point: Point, slopes: np.ndarray) -> None:
        """Refuse a rounding that is not plainly a quantizer, if the model would be another with a gain in its place."""
        gains = set(point.gains)
        for gain in (gain for gain in self.equations.gains if not gain.is_quantizer):
            gains.add(gain.symbol)
            if not np.array_equal(self._slopes(self.equations(replace(point, gains=gains))), slopes):
                raise DiagramError(
                    f"{self._caller} cannot take {gain.where}: a rounding in it has the slope 0 for a signal that "
                    "stays on one step, and the gain 1 for one that moves over many. For the first, as for a gear, "
                    "write stop_gradient(floor(...)). For the second, as for a sensor, write step*round(x/step) or "
                    "use a Quantizer, and do not subtract x from that."
                )

    def _cut_open(self, slopes: np.ndarray, size: int) -> np.ndarray:
        """Let each cut signal be an input, in the place of its disturbance. That is one pivot of the matrix."""
        if not self._cut_columns:
            return slopes
        rows = slopes[size + len(self.outputs) :]
        columns = [size + column for column in self._cut_columns]
        try:
            through = np.linalg.solve(rows[:, columns].T, slopes[:, columns].T).T
        except np.linalg.LinAlgError:
            raise DiagramError(f"Cannot cut {quoted(self._opened)} here: a disturbance there has no effect.") from None
        with np.errstate(all="ignore"):
            opened = slopes - through @ rows
            opened[abs(opened) < CANCELLED * abs(slopes)] = 0.0
        opened[:, columns] = through
        return opened

    def _drift(self, local: Local) -> dict[str, float]:
        residuals, slopes = self.equations.residuals(local)
        sizes = np.nan_to_num(abs(local.holds), posinf=0)
        sizes = np.maximum(sizes, LEAST_SIZE * sizes.max(initial=0))
        moves = abs(residuals) > AT_REST * (abs(slopes[:, : len(sizes)]) @ sizes)
        return {self.equations.names[place]: float(residuals[place]) for place in np.flatnonzero(moves)}


def _worst(slopes: np.ndarray) -> np.ndarray:
    """Return the place of one slope that is not finite, if any. An infinite one makes NaN of the rest of its row."""
    return np.concatenate([np.argwhere(np.isinf(slopes)), np.argwhere(np.isnan(slopes))])[:1]


def _kept(
    signals: Signals, ports: Ports, paths: Paths, sources: list[Node], sampled_cuts: list[MemoryCell]
) -> list[MemoryCell]:
    """Return the memories of the model. A clock counts only if more passes through it than a source's own samples."""
    reached = [memory for memory in paths.memories if memory.block not in signals.clocks.on_step or not memory.timing]
    for memory in (memory for memory in reached if memory.kind == "tracked"):
        raise DiagramError(
            f"{ports.caller} cannot take {memory.name!r}: it keeps an extreme of the whole past, which has no linear "
            "model. Choose an output that does not read it."
        )
    continuous = [] if ports.only_driven else [memory.symbol for memory in reached if not memory.timing]
    driven = {*paths.driven_by([*sources, *continuous]), *sampled_cuts}
    if ports.only_driven:
        return [memory for memory in reached if memory in driven]
    clocks = {memory.timing for memory in reached if memory in driven}
    if not (clocks or continuous):
        clocks = {memory.timing for memory in reached if memory.kind == "sampled"}
    return [memory for memory in reached if memory.timing is None or memory.timing in clocks]


def _entry(flat: Flat, caller: str, role: str, name: str, own: str) -> _Entry:
    """Resolve an input or a cut. `own` is its name in the diagram, which is another for a field."""
    whole, index = split_element(own)
    try:
        ref = flat.resolve(whole)
    except DiagramError as error:
        raise DiagramError(f"{caller} cannot take the {role} {quoted(name)}. {error}") from None
    block = flat.blocks.get(ref.block)
    is_output = ref.kind == "output" and block is not None and ref.name in type(block.block).spec.outputs
    is_number = ref.kind == "parameter" and not isinstance(flat.parameters[ref.name], Source)
    if not (is_output or (role == "input" and is_number and ref.name not in flat.fixed)):
        other = ", or a parameter that is no formula and sets no period or fixed field" * (role == "input")
        raise DiagramError(f"{caller} cannot take the {role} {name!r}: it must be a block's output{other}.")
    return _Entry(name, ref, index)


def _symbol(signals: Signals, ref: Ref) -> Node:
    """Return the symbol by which an input enters the traced diagram."""
    if ref.kind == "parameter":
        return signals.parameters[ref.name]
    return signals.disturbances[signals.tasks.outputs[ref[1:]]]


def _same(flat: Flat, cut: _Entry, output: str) -> bool:
    """Tell whether an output names a cut signal, or an element of it."""
    whole, index = split_element(output)
    source = flat.source(whole)
    return source.direct == cut.ref and index[: len(cut.index)] == cut.index


def _output(signals: Signals, caller: str, name: str, opened: list[_Entry], symbols: dict[Ref, Node]) -> Node:
    try:
        if not isinstance(name, str):
            raise DiagramError("Expected a name or a formula.")
        node = signals.source(signals.flat.source(name), [])
    except DiagramError as error:
        raise DiagramError(f"{caller} cannot take the output {quoted(name)}. {error}") from None
    for cut in (cut for cut in opened if _same(signals.flat, cut, name)):
        arriving = signals.tasks.outputs[cut.ref[1:]].value - symbols[cut.ref]
        return arriving[split_element(name)[1]]
    return node
