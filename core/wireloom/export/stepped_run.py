"""The live run that an export prints: its inputs, outputs and parameters, its step, and the room that it gets."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from wireloom.compiler.assemble.storage import Location
from wireloom.compiler.flatten.flattening import flatten
from wireloom.dynamics.entities.records import TYPICAL_RECORDS
from wireloom.dynamics.events.search import FEWEST_INTERVALS
from wireloom.dynamics.loop.delay_history import JUMP_ORDERS
from wireloom.dynamics.system import Delayed
from wireloom.errors import DiagramError, quoted
from wireloom.host.memory_limits import check_fits
from wireloom.ir.node import Node, evaluate
from wireloom.ir.program import Variable
from wireloom.model.blocks.block import Port, Probe
from wireloom.model.diagram import Diagram
from wireloom.model.parameters import Distribution
from wireloom.model.settings import Settings
from wireloom.run.compiled_model import Model, overridden
from wireloom.run.job import Job

PIECES_PER_STEP = 8
"""By default a delay has room for so many pieces in each step that it spans. A smooth signal needs about one."""
LEAST_CAPACITY = 2048
"""An adaptive solver's first steps take hundreds of pieces, and so do a few kinks inside fixed steps."""
_HELD = "_held_"
"""Starts the name of the parameter that holds an input."""
_SETTINGS_OF_RECORDING = ("record", "record_at", "record_every", "envelope")


class PlacedValue(NamedTuple):
    """Where an input, an output or a parameter lies, and its first value."""

    location: Location
    value: np.ndarray


class Room(NamedTuple):
    """The fixed capacity of something that would grow in a live run."""

    what: str
    tables: Sequence[Variable]
    capacity: int
    """How many rows each table has."""
    told_in: Variable
    """The shared variable from which the program learns the capacity."""
    has_room: Callable[[], Node]


@dataclass(frozen=True, eq=False)
class SteppedRun:
    """A job that records one row, of the outputs, and whose inputs are parameters."""

    job: Job
    step: Fraction
    inputs: dict[str, PlacedValue]
    outputs: dict[str, PlacedValue]
    parameters: dict[str, PlacedValue]
    """Those that may change."""
    fixed: list[PlacedValue]
    """The parameters that set a period or a fixed field."""
    rooms: list[Room]


def stepped_run(
    diagram: Diagram,
    outputs: Sequence[str] | None,
    step: float | str | None,
    capacity: int | None,
    overrides: Mapping[str, Any],
) -> SteppedRun:
    """Compile a diagram for export, or raise a `DiagramError` that says what cannot be exported."""
    for name in _SETTINGS_OF_RECORDING:
        if name in overrides:
            raise DiagramError(f"An export records nothing, so {name!r} has no effect. Give 'outputs' and 'step'.")
    settings = overridden(overridden(Settings(), diagram.settings), overrides)
    for name in "debug", "setup":
        if getattr(settings, name):
            raise DiagramError(f"The setting {name!r} runs Python, so a diagram that has it cannot be exported.")
    held, ports = _with_held_inputs(diagram, settings, overrides)
    record = settings.record if outputs is None else _checked_outputs(held, settings, outputs)
    one_row = {"record": record, "record_at": [settings.t_start], "record_every": None, "envelope": False}
    job = Model(held, {**overrides, **one_row, "replica": settings.replica or 0}).job({}, whole=False)
    _refuse_python(job)
    job.check_values()

    build = job.build
    given = {name: PlacedValue(place, _value_of(job, name)) for name, place in build.assembly.inputs.items()}
    inputs = {port: given.pop(_HELD + port) for port in ports}
    if isinstance(record, tuple):
        refs = {name: build.flat.resolve(name) for name in record}
    else:
        refs = {title: ref for ref, title in build.catalogue.titles.items() if title not in ports}
    places = {name: build.assembly.recorded[ref] for name, ref in refs.items() if ref in build.assembly.recorded}
    if not places:
        raise DiagramError("The export would have no outputs. Name some signals in 'outputs'.")
    interval = _step_of(job, step)
    return SteppedRun(
        job=job,
        step=interval,
        inputs=inputs,
        outputs={name: PlacedValue(place, np.zeros(place.shape)) for name, place in places.items()},
        parameters={name: signal for name, signal in given.items() if name not in build.flat.fixed},
        fixed=[signal for name, signal in given.items() if name in build.flat.fixed],
        rooms=_rooms(job, interval, capacity),
    )


def _with_held_inputs(diagram: Diagram, settings: Settings, overrides: Mapping[str, Any]) -> tuple[Diagram, list[str]]:
    """Return a copy whose top-level `Inport`s read parameters, and their names. It has no probes over replicas."""
    held = diagram.copy()
    ports = [name for name, block in diagram.blocks.items() if isinstance(block, Port)]
    for port in ports:
        if not held.inputs(port):
            held.connect(0.0, port)
    flat = flatten(held, settings.parameters)
    if needing_simpy := [path for path, entry in flat.blocks.items() if entry.has_processes]:
        raise DiagramError(f"Cannot export {_blocks(needing_simpy)}: SimPy runs its processes, and C cannot.")
    first = {port: held.inputs(port)["u"] for port in ports}
    if formulas := [port for port in ports if isinstance(first[port], str)]:
        sim = held.start(**{**overrides, "seed": settings.seed or 0})
        first |= {port: sim[port] for port in formulas}
    for port in ports:
        held.parameters[_HELD + port] = np.asarray(first[port], float)
        held.replace(port, held[port], [_HELD + port])
    overridden_blocks = {name.partition(".")[0] for name in settings.parameters}
    for name in diagram:
        if name in flat.blocks and isinstance(flat.blocks[name].block, Probe) and name not in overridden_blocks:
            held.remove(name)
    if isinstance(settings.record, tuple):
        held.settings["record"] = [name for name in settings.record if name.partition(".")[0] in held]
    return held, ports


def _checked_outputs(diagram: Diagram, settings: Settings, outputs: Sequence[str]) -> tuple[str, ...]:
    names = (outputs,) if isinstance(outputs, str) else tuple(dict.fromkeys(outputs))
    flat = flatten(diagram, settings.parameters)
    for name in names:
        try:
            flat.source(name) if isinstance(name, str) and name.endswith("]") else flat.resolve(name)
        except DiagramError as error:
            raise DiagramError(f"Cannot export the output {quoted(name)}. {error}") from None
    return names


def _blocks(paths: Sequence[str]) -> str:
    return f"the block{'s' * (len(paths) > 1)} {', '.join(map(repr, paths))}"


def _refuse_python(job: Job) -> None:
    if (nodes := job.build.assembly.nodes) and nodes.runs_python:
        # If one node cannot be traced, all run as Python.
        paths = [node.path for node in nodes.network.nodes]
        untraced = [path for path in paths if not type(job.build.blocks[path]).traced]
        raise DiagramError(f"Cannot export {_blocks(untraced or paths)}: entities move there in Python, not compiled.")
    if paths := list(dict.fromkeys(method.task.block.path for method in job.build.signals.callbacks)):
        raise DiagramError(
            f"Cannot export {_blocks(paths)}: a method there runs as Python, and C cannot call that. "
            "Write it so that it can be traced, or put an Inport in the block's place."
        )


def _value_of(job: Job, name: str) -> np.ndarray:
    """Return a parameter's value. A random one is drawn only with a seed, so that an export is always the same."""
    value = job.parameters[name]
    if isinstance(value, Distribution) and value.count is None and job.settings.seed is None:
        return np.asarray(value.typical, float)
    return np.asarray(job.drawn(name, job.settings.replica or 0, 1)[0], float)


def _step_of(job: Job, step: float | str | None) -> Fraction:
    if step is not None:
        try:
            interval = Settings().updated(dt=step).dt
        except DiagramError:
            raise DiagramError(f"The export's 'step' must be a number above 0, but is {quoted(step)}.") from None
    else:
        interval = job.settings.dt or min(job.periods, default=None)
    if interval is None:
        raise DiagramError("The diagram has neither 'dt' nor a period, so its export needs a 'step'.")
    return interval


def _rooms(job: Job, step: Fraction, capacity: int | None) -> list[Room]:
    if capacity is not None and (type(capacity) is not int or capacity < 1):
        raise DiagramError(f"The export's 'capacity' must be a whole number above 0, but is {quoted(capacity)}.")
    assembly = job.build.assembly
    shortest_step = float(min([step, *job.periods]))
    values = {variable: np.zeros(variable.size) for variable in assembly.system.variables.values()}
    for name, place in assembly.inputs.items():
        values[place.variable][place.span] = _value_of(job, name).ravel()
    point = {symbol: values[each].reshape(each.shape) for symbol, each in assembly.system.variables.items()}
    rooms = []
    for delayed, ring in zip(assembly.system.delays, job.loop.rings, strict=True):
        block = assembly.stores.faults[delayed.code].block
        (kept,) = evaluate(delayed.kept.values, point)
        if capacity is None and not np.isfinite(kept).all():
            raise DiagramError(
                f"Cannot export the block {block!r}: it keeps its whole history, which has no fixed size. "
                "Give it 'longest'."
            )
        steps = max(float(kept.max()) / shortest_step, 1.0)
        landings = _landings_in_a_step(delayed, point, shortest_step)
        wanted = capacity or _default_pieces(steps, bool(job.build.solver)) + math.ceil(landings * steps)
        rows = 1 << (wanted - 1).bit_length()
        what = f"the history of the delay {block!r}"
        check_fits(
            rows * sum(table.size for table in ring.tables),
            f"The history of the delay {block!r}",
            "Give a lower 'capacity'.",
        )
        rooms.append(Room(what, ring.tables, rows, ring.capacity, ring.has_room))
    if moves := job.loop.moves:
        records = moves.calendar.records
        check_fits((capacity or 0) * records.table.size, "The entities and their timers", "Give a lower 'capacity'.")
        what = "the table of entities and timers"
        rooms.append(Room(what, [records.table], capacity or TYPICAL_RECORDS, records.capacity, moves.has_room))
    return rooms


def _landings_in_a_step(delayed: Delayed, point: dict[Node, np.ndarray], step: float) -> int:
    """Return at how many times inside a step the jumps of earlier steps may leave the delays that share a history."""
    if not delayed.is_shared:
        return 0
    if delayed.moves:
        return int(JUMP_ORDERS) * delayed.symbol.size
    (delays,) = evaluate(delayed.delay.values, point)
    phases = np.outer(np.arange(1, JUMP_ORDERS + 1), delays / step).round(9) % 1
    return int(np.count_nonzero(np.unique(phases.round(9))))


def _default_pieces(steps: float, has_solver: bool) -> int:
    """Return how many pieces a history needs that spans so many steps."""
    # Without a solver, step k of the export is cut into FEWEST_INTERVALS / k parts.
    early_parts = 0 if has_solver else FEWEST_INTERVALS * (1 + math.log(steps))
    return max(math.ceil(PIECES_PER_STEP * steps + early_parts), LEAST_CAPACITY)
