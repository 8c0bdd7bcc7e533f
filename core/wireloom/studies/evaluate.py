"""A signal as a function of others: each row is a replica of a run that ends where it starts."""

import math
import secrets
from collections.abc import Mapping
from dataclasses import replace
from fractions import Fraction
from typing import Any

import numpy as np

from wireloom.compiler.flatten.flat import Flat, FlatBlock
from wireloom.compiler.flatten.flattening import flatten
from wireloom.compiler.flatten.names import Ref
from wireloom.compiler.methods.draws import stream_key
from wireloom.compiler.modes.scheduling import schedule
from wireloom.compiler.pipeline import build_diagram
from wireloom.compiler.program_settings import ProgramSettings
from wireloom.errors import DiagramError
from wireloom.ir.trees import mapped
from wireloom.model.blocks.block import Block, Port
from wireloom.model.diagram import Diagram
from wireloom.model.even_sampling import evenly_drawn
from wireloom.model.parameters import Distribution, Values
from wireloom.model.settings import Settings
from wireloom.model.values import as_array
from wireloom.results.result import Result
from wireloom.run.ensemble.gathering import run_ensemble
from wireloom.run.ensemble.numbering import Consecutive
from wireloom.run.job import Job
from wireloom.run.progress import Progress

_VALUE = "_evaluated"
"""The name of the block that is added to compute the wanted signal."""
_UNSET = dict.fromkeys(
    ["epochs", "replicas", "replica", "record_every", "record_at", "executor", "setup", "on_failure"]
)


def evaluate(diagram: Diagram, name: str, rows: Mapping[str, Any], **settings: Any) -> np.ndarray:
    """Return a signal or a formula as (rows, *shape), with the named signals replaced by each of their rows.

    Every state is at its first value. Random first values and parameters are drawn once, for the settings `seed` and
    `replica`, while noise is drawn for each row.
    """
    return Evaluator(diagram, name, rows, settings)(rows)


class Evaluator:
    """`evaluate`, compiled once for any rows that are shaped like the first ones."""

    def __init__(self, diagram: Diagram, name: str, rows: Mapping[str, Any], settings: Mapping[str, Any]) -> None:
        arrays = _checked(rows)
        given = Settings().updated(**diagram.settings).updated(**settings)
        seed = secrets.randbits(128) if given.seed is None else given.seed
        self._settings = given.updated(
            **_UNSET,
            t_end=given.t_start,
            seed=seed,
            solver="euler",
            dt=given.dt or 1,
            record=[_VALUE],
            keep_final=False,
        )
        diagram = diagram.copy()
        # A diagram that was made to be a subsystem can stand alone, if the rows give its inputs.
        ports = [name for name in arrays if name in diagram and isinstance(diagram[name], Port)]
        open_ports = [name for name in ports if not diagram.inputs(name)]
        for port in open_ports:
            diagram.connect(0.0, port)
        flat = flatten(diagram, given.parameters)
        program_settings = ProgramSettings.of(self._settings, ensemble=True)
        _fix_clocks(flat, program_settings)
        _fix_parameters(flat, seed, given)
        self._shapes = {} if open_ports else _shapes(flat, arrays, program_settings)
        arrays = self._fitted(arrays)
        flat.blocks[_VALUE] = FlatBlock(_VALUE, Port(), {"u": flat.source(name)}, {}, None, Fraction(0))
        flat.names.blocks[_VALUE] = flat.blocks[_VALUE].block
        self._parameters = {signal: _feed(flat, signal, Values(array)) for signal, array in arrays.items()}
        flat.names.exports.clear()  # They may name blocks that are about to go.
        self._flat = replace(_needed_part(flat, [_VALUE]), top_outputs={_VALUE: Ref("output", _VALUE, "y")})
        self._build = build_diagram(self._flat, program_settings)
        # A random first value is drawn once, and then bound as a number, so that all rows share it.
        if drawn := [state for state in self._build.signals.tasks.states.values() if state.initial.draws]:
            replica = given.replica or 0
            first = {signal: np.broadcast_to(array[0], (1, *array.shape[1:])) for signal, array in arrays.items()}
            final = self._run(first, self._settings.updated(keep_final=True), replica).final
            for state in drawn:
                value = mapped(lambda leaf: leaf[0], final[state.path])
                state.block.block = Block.bound(state.block.block, {state.name: value})
            self._build = build_diagram(self._flat, program_settings)

    def __call__(self, rows: Mapping[str, Any]) -> np.ndarray:
        return self._run(self._fitted(_checked(rows)), self._settings, 0)[_VALUE][:, -1]

    def _fitted(self, arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Give the rows their signals' shapes. A scalar signal may be a placeholder, and takes rows of any shape."""
        fitted = dict(arrays)
        for name, shape in self._shapes.items():
            rows = arrays[name]
            if rows[0].size == math.prod(shape):
                fitted[name] = rows.reshape(len(rows), *shape)
            elif shape:
                raise DiagramError(
                    f"{name!r} has the shape {shape}, but each of its rows has {rows.shape[1:]}. "
                    "The first axis counts the rows, also if there is only one."
                )
        return fitted

    def _run(self, arrays: dict[str, np.ndarray], settings: Settings, first: int) -> Result:
        """Run each row as a replica. The rows draw the noise of the replicas from `first` on."""
        parameters = self._flat.parameters | {self._parameters[name]: Values(rows) for name, rows in arrays.items()}
        count = len(next(iter(arrays.values())))
        job = Job(self._build, settings, parameters, count, numbering=Consecutive(count, first))
        with Progress(job) as progress:
            return run_ensemble(job, progress)


def _checked(rows: Any) -> dict[str, np.ndarray]:
    if not hasattr(rows, "items") or not len(rows):
        raise DiagramError('Give the rows of at least one signal by its name, as in {"p.x": rows}.')
    arrays = {}
    for name, given in rows.items():
        try:
            arrays[name] = as_array(given)
        except ValueError as error:
            raise DiagramError(f"The rows of {name!r} are wrong: {error}.") from None
    counts = {array.shape[:1] for array in arrays.values()}
    if len(counts) > 1 or counts & {(), (0,)}:
        found = ", ".join(f"{name!r} has the shape {array.shape}" for name, array in arrays.items())
        raise DiagramError(f"Each signal needs the same number of rows, and at least one, but {found}.")
    return arrays


def _shapes(flat: Flat, names: Mapping[str, np.ndarray], settings: ProgramSettings) -> dict[str, tuple[int, ...]]:
    """Return the shapes that some signals have before they are replaced."""
    refs = {name: flat.resolve(name) for name in names}
    part = _needed_part(flat, [ref.block for ref in refs.values()])
    signals = schedule(part, settings).traced(settings)
    values = {name: signals.lookup(ref) for name, ref in refs.items()}
    for name in (name for name, value in values.items() if isinstance(value, dict)):
        raise DiagramError(f"{name!r} is a dict of arrays, which rows cannot replace.")
    return {name: value.shape for name, value in values.items()}


def _fix_clocks(flat: Flat, settings: ProgramSettings) -> None:
    """Give each block the period that it inherits now, perhaps from a signal that is about to be replaced."""
    scheduled = schedule(flat, settings)
    flat.blocks.update(scheduled.flat.blocks)
    for path, timing in scheduled.clocks.timings.items():
        flat.blocks[path].period, flat.blocks[path].offset = timing.period or None, Fraction(0)


def _fix_parameters(flat: Flat, seed: int, settings: Settings) -> None:
    """Replace each random parameter by its value in one replica."""
    replica = settings.replica or 0
    given = dict(flat.parameters)
    for name, value in given.items():
        if isinstance(value, Distribution):
            count = value.count or settings.replicas or 1
            if value.count and replica >= count:
                raise DiagramError(f"There is no replica {replica}: parameter {name!r} lists {count} values.")
            law = evenly_drawn(given, name, settings.sampling, stream_key(seed), max(count, replica + 1))
            flat.parameters[name] = law.draw(stream_key(seed, name), replica, 1, count)[0]


def _feed(flat: Flat, signal: str, rows: Values) -> str:
    """Let a parameter that lists the rows stand in for a signal, and return its name."""
    old = flat.resolve(signal)
    if old.kind == "time" or (old.kind == "parameter" and old.name in flat.fixed):
        raise DiagramError(f"{signal!r} cannot differ from row to row. Give rows for a block's output or state.")
    if old.kind == "parameter":
        flat.parameters[old.name] = rows
        return old.name
    name = f"_rows_{len(flat.parameters)}"
    flat.parameters[name] = rows
    flat.names.parameters.add(name)
    if old.kind == "state":
        entry = flat.blocks[old.block]
        entry.followed.pop(old.name, None)
        entry.formulas[old.name] = flat.source(name)
        entry.block = Block.bound(entry.block, {old.name: name})
        return name
    new = flat.resolve(name)
    for source in (source for entry in flat.blocks.values() for source in entry.sources):
        source.refs = {key: new if ref == old else ref for key, ref in source.refs.items()}
        source.direct = new if source.direct == old else source.direct
    return name


def _needed_part(flat: Flat, paths: list[str]) -> Flat:
    """Keep only these blocks, and the blocks that they depend on."""
    needed = set()
    pending = list(paths)
    while pending:
        if (path := pending.pop()) and path not in needed:
            needed.add(path)
            pending += [ref.block for source in flat.blocks[path].sources for ref in source.refs.values()]
            gates = flat.blocks[path].gates
            pending += [*flat.blocks[path].trains, *gates.enables, gates.trigger]
    blocks = {path: entry for path, entry in flat.blocks.items() if path in needed}
    return replace(flat, blocks=blocks, first_value_checks=())
