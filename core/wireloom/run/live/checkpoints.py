"""Saving a live run, and going on from there. A checkpoint is a ZIP file of one JSON text and some .npy arrays."""

import io
import json
import math
import os
import zipfile
import zlib
from collections.abc import Callable, Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np

from wireloom.compiler.assemble.storage import Location
from wireloom.compiler.entities.python_actions import WORKSPACE
from wireloom.compiler.flatten.conditions import Condition
from wireloom.compiler.flatten.names import Ref
from wireloom.compiler.pipeline import Build
from wireloom.dynamics.loop.controls import Stage
from wireloom.dynamics.rows import EachStep
from wireloom.errors import DiagramError, WireloomError
from wireloom.host.atomic import atomic_write
from wireloom.host.files_read import Digests
from wireloom.host.memory_limits import check_fits
from wireloom.host.npy_archives import add_arrays
from wireloom.ir.trees import leaves
from wireloom.model.blocks.fields import paths_relative_to
from wireloom.model.diagram import Diagram
from wireloom.model.files.document import Writer, decode, from_document
from wireloom.model.files.trust import granted
from wireloom.model.settings import PYTHON_ONLY, Settings
from wireloom.model.values import same
from wireloom.results.entity_logs import LogColumns
from wireloom.results.epochs import Passes
from wireloom.run.compiled_model import Model
from wireloom.run.job import Job
from wireloom.run.live.format_1 import from_format_1, with_new_hints, with_switches_unset
from wireloom.run.live.plain_data import Decoder, Encoder, generator_state, set_generator_state
from wireloom.run.live.saved_entities import (
    added_recording,
    check_outline,
    describe_entities,
    revive_format_1,
    revive_nodes,
    with_empty_calendar,
)
from wireloom.run.live.simulation import Simulation
from wireloom.run.live.snapshots import MisfitError, Snapshot, StateIndex
from wireloom.run.live.upgraded_delays import with_histories_shared
from wireloom.run.live.upgraded_diagram import diagram_from_format_1, with_clocks_renumbered
from wireloom.run.live.waited_conditions import with_conditions

FORMAT = 2
INDEX = "checkpoint.json"


def _columns(build: Build, has_time: bool) -> dict[str, slice]:
    """Return where each recorded signal and each probe's input lies in a row."""
    assembly = build.assembly
    places: dict[str, Location] = {" ".join(ref): place for ref, place in assembly.recorded.items()}
    for path, inputs in assembly.probe_inputs.items():
        for port, tree in inputs.items():
            places |= {f"probe {path} {port} {number}": place for number, place in enumerate(leaves(tree))}
    return {name: place.span for name, place in places.items()} | ({"t": slice(-1, None)} if has_time else {})


def _bucket_columns(build: Build, buckets: np.ndarray) -> dict[str, np.ndarray]:
    """Return views of the parts of an envelope's table, by name."""
    lows, negated_highs = np.split(buckets[:, 2:], 2, axis=1)
    columns = {"times": buckets[:, :2]}
    for name, span in _columns(build, has_time=False).items():
        columns |= {f"low {name}": lows[:, span], f"negated high {name}": negated_highs[:, span]}
    return columns


def _guard_names(build: Build) -> list[str]:
    names: dict[int, str] = {}
    for task, place in build.assembly.guards:
        names |= {at: f"{task.path} {n}" for n, at in enumerate(place.positions.tolist())}
    return [names[position] for position in range(len(names))]


def _refuse_what_is_no_data(sim: Simulation) -> None:
    if sim._run.failed:
        raise DiagramError("A run that has failed cannot be saved.")
    for (path, _), workspace in sim._run.chunk.python.workspaces.items():
        if workspace and path != WORKSPACE:
            raise DiagramError(
                f"The run cannot be saved, since block {path!r} keeps Python objects in its workspace. "
                "Keep what must last in a wl.State."
            )
    if sim._member and (names := sim._member.live_processes()):
        raise DiagramError(
            f"The run cannot be saved, since a SimPy process cannot be, and these are alive: {', '.join(names[:10])}. "
            "Save once they have ended, or build that part from entity blocks."
        )


def _diagram_as_run(sim: Simulation) -> Diagram:
    """Return the diagram, with the settings of this run as its own."""
    assert sim._diagram is not None
    diagram, given, defaults = sim._diagram.copy(), vars(sim._job.settings), vars(Settings())
    names = [setting.name for setting in fields(Settings) if setting.name not in (*PYTHON_ONLY, "epochs")]
    diagram.settings = {name: given[name] for name in names if not same(given[name], defaults[name])}
    if callable(given["progress"]):
        del diagram.settings["progress"]
    diagram.settings["seed"] = sim._job.seed
    return diagram


def save(sim: Simulation, path: str | os.PathLike[str]) -> None:
    """Write a checkpoint of a live run."""
    _refuse_what_is_no_data(sim)
    run, job = sim._run, sim._job
    writer = Writer(Path(os.path.realpath(path)), strict_json=True)
    document = writer.document(_diagram_as_run(sim), {})
    arrays = {file.name: array for file, array in writer.arrays.items()}

    def stored(values: Mapping[str, Any]) -> dict[str, Any]:
        """Join arrays into one for each kind, as each member of the file has a header. Return their shapes by name."""
        listed = {}
        for kind in "f", "i":
            own = {name: np.asarray(array) for name, array in values.items() if np.asarray(array).dtype.kind == kind}
            member = f"{len(arrays)}.npy"
            arrays[member] = np.concatenate([np.empty(0, f"{kind}8"), *(array.ravel() for array in own.values())])
            listed[member] = {name: list(array.shape) for name, array in own.items()}
        return listed

    snapshot = run.snapshot()
    rows = np.concatenate([*snapshot.earlier_rows, snapshot.rows])
    logs = enumerate(snapshot.entity_logs)
    logged = {f"{n} {path} {name}": column for n, (path, columns) in logs for name, column in columns.items()}
    index = {
        "format": FORMAT,
        "diagram": document,
        "files": {writer.encode(file): digest for file, digest in job.build.flat.files.items()},
        "horizon": snapshot.horizon,
        "paused": snapshot.is_paused,
        "passes": job.passes,
        "state": stored(snapshot.arrays),
        "parameters": stored(sim._access.changed),
        "row count": len(rows) - 1,
        "rows": stored(
            {name: rows[:, span] for name, span in _columns(job.build, isinstance(job.rows, EachStep)).items()}
        ),
        "envelope": stored(_bucket_columns(job.build, snapshot.buckets)),
        "events": stored({"log": np.concatenate([np.empty((0, 3)), *snapshot.events])[:, 1:]}),
        "guards": _guard_names(job.build),
        "simpy": _describe_simpy(sim),
        "entities": describe_entities(run),
        "logged": stored({key: column for key, column in logged.items() if column.dtype != object}),
        "logged objects": {key: _plain(column) for key, column in logged.items() if column.dtype == object},
    }
    # Deflating floats gains little, and would let a small file ask for much memory when it is read.
    with atomic_write(path) as temporary, zipfile.ZipFile(temporary, "w") as archive:
        archive.writestr(INDEX, json.dumps(index, allow_nan=False))
        add_arrays(archive, {member.removesuffix(".npy"): array for member, array in arrays.items()})


def _plain(column: np.ndarray) -> Any:
    try:
        return Encoder().encode(column.tolist())
    except TypeError as error:
        raise DiagramError(f"The run cannot be saved, since a logged entity has {error} as an attribute.") from None


def _entity_logs(archive: "_Archive") -> list[LogColumns]:
    objects = {
        key: np.fromiter(Decoder().decode(each), object) for key, each in archive.index["logged objects"].items()
    }
    logs: dict[str, LogColumns] = {}
    for key, column in (archive.section("logged") | objects).items():
        number, path, name = key.split(" ", 2)
        logs.setdefault(number, LogColumns(path, {})).columns[name] = column
    return [logs[number] for number in sorted(logs, key=int)]


def _describe_simpy(sim: Simulation) -> dict[str, Any] | None:
    if sim._member is None and "rng" not in vars(sim):
        return None
    run = sim._run
    return {
        "now": float(sim.env.now),
        "rng": generator_state(sim.rng),
        "conditions": run.conditions,
        "armed": [[slot, list(map(repr, numbers))] for slot, numbers in run.armed.items()],
        "idle since": run.idle_since,
    }


def resume(path: str | os.PathLike[str], trust: bool = False) -> Simulation:
    """Return the live run that `sim.save` wrote, which goes on exactly as that one would have.

    Like a diagram's file, a checkpoint runs no code: a block that would is refused unless `trust` is true.
    """
    name = os.fspath(path)
    if not os.path.isfile(path):
        raise DiagramError(f"There is no checkpoint {name!r}.")
    try:
        with zipfile.ZipFile(path) as archive:
            return _resume(_Archive(archive), Path(os.path.realpath(path)).parent, trust)
    except WireloomError as error:
        raise DiagramError(f"Cannot resume {name!r}. {error}") from None
    except (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ArithmeticError, *_MALFORMED) as error:
        raise DiagramError(
            f"Cannot resume {name!r}: it is damaged, or is no checkpoint ({type(error).__name__}: {error})."
        ) from None


_MALFORMED = (ValueError, TypeError, LookupError, AttributeError, MemoryError)


def _member(archive: zipfile.ZipFile, name: str) -> bytes:
    check_fits(archive.getinfo(name).file_size / 4, "Its contents", "It may be damaged.")
    return archive.read(name)


def _with_arrays(value: Any, array: Callable[[str], np.ndarray]) -> Any:
    if isinstance(value, list):
        return [_with_arrays(item, array) for item in value]
    if not isinstance(value, dict):
        return value
    if value.keys() == {"$npy"}:
        return array(value["$npy"])
    return {key: _with_arrays(item, array) for key, item in value.items()}


class _Archive:
    """An open checkpoint: its index, and its arrays."""

    def __init__(self, archive: zipfile.ZipFile) -> None:
        self._archive = archive
        self.index: dict[str, Any] = json.loads(_member(archive, INDEX))
        if self.index["format"] not in (1, FORMAT):
            found = self.index["format"]
            raise DiagramError(
                f"Its format is {found!r}, but this release reads formats 1 to {FORMAT}. Use a newer Wireloom."
            )

    def array(self, member: str) -> np.ndarray:
        """Return the array in a member of the file."""
        return np.lib.format.read_array(io.BytesIO(_member(self._archive, member)), allow_pickle=False)

    def section(self, key: str) -> dict[str, np.ndarray]:
        """Return the named arrays that the index lists under a key."""
        found = {}
        for member, shapes in self.index[key].items():
            joined = self.array(member)
            start = 0
            for name, shape in shapes.items():
                stop = start + math.prod(shape)
                found[name] = joined[start:stop].reshape(shape)
                start = stop
        return found


def _resume(archive: _Archive, folder: Path, trust: bool) -> Simulation:
    with granted(trust), paths_relative_to(folder):
        diagram = from_document(decode(_with_arrays(archive.index["diagram"], archive.array), folder))
    if archive.index["format"] == 1:
        diagram = diagram_from_format_1(diagram)
    simpy_state = archive.index["simpy"] or {}
    has_released_nodes = bool(simpy_state.get("network"))
    python_nodes = (archive.index.get("entities") or {}).get("python")
    model = Model(diagram, {}, python_nodes=has_released_nodes or bool(python_nodes))
    job = model.job({}, whole=False)
    if "files" in archive.index:  # Format 1 has no hashes.
        _check_files(job.build.flat.files, archive.index["files"], folder)
    job.passes = tuple(Passes(*map(float, each)) for each in archive.index.get("passes", job.passes))
    sim = Simulation(job, None, model.diagram, begins=False)
    for name, value in archive.section("parameters").items():
        sim._access.prepare(Ref("parameter", "", name), name, value)()
    conditions = tuple(
        Condition(text, count, tuple((name, Ref(*ref)) for name, ref in refs), gap)
        for text, count, refs, gap in simpy_state.get("conditions", ())
        if not has_released_nodes
    )
    try:
        sim._run.load(_snapshot(archive, sim._job, conditions), conditions)
    except MisfitError as error:
        raise DiagramError(
            f"Its state does not fit its diagram: {error}. A subsystem's file or a plugin may have changed since."
        ) from None
    if python_nodes:
        revive_nodes(sim._run, python_nodes)
    if has_released_nodes:
        revive_format_1(sim._run, simpy_state)
        sim._run.run_to(sim._run.horizon, Stage.ARRIVED)
        set_generator_state(sim.rng, simpy_state["rng"])
    elif simpy_state:
        _revive_simpy(sim, simpy_state)
    return sim


def _check_files(present: Digests, saved: Mapping[str, str], folder: Path) -> None:
    """Refuse a file whose content is not what the saved run had read."""
    by_path = {Path(os.path.realpath(folder / name)): digest for name, digest in saved.items()}
    for file, digest in present.items():
        # A subsystem may name a file by an absolute path, which does not move with the checkpoint.
        is_same = digest == by_path[file] if file in by_path else digest in saved.values()
        if not is_same:
            raise DiagramError(f"The file {file} has changed since the run read it. Restore it, or start a new run.")


def _snapshot(archive: _Archive, job: Job, conditions: tuple[Condition, ...]) -> Snapshot:
    """Return the saved run, laid out for this job's program."""
    index = archive.index
    arrays = archive.section("state")
    state_index = StateIndex(with_conditions(job, conditions))
    if index["format"] == 1:
        arrays = with_clocks_renumbered(from_format_1(arrays), job.build.assembly.timings)
        arrays = with_empty_calendar(arrays, job) if job.loop.moves else arrays
        arrays = with_histories_shared(arrays, job.build.assembly.delay_lines)
        arrays = with_switches_unset(with_new_hints(arrays, state_index), state_index)
    else:
        check_outline(job, index["entities"])
    arrays = state_index.checked(arrays)
    count = index["row count"]
    if count != arrays[job.loop.replica.row_count.name][0]:
        raise ValueError("its rows do not match their count")

    columns = archive.section("rows")
    rows = np.zeros((count + 1, job.loop.rows.table.size))
    for name, span in _columns(job.build, isinstance(job.rows, EachStep)).items():
        if name not in columns and index["format"] == 1:
            columns |= added_recording(job, name, count + 1)
        if name not in columns or columns[name].shape != rows[:, span].shape:
            raise MisfitError(f"it lacks the recording of {name!r}")
        rows[:, span] = columns[name]

    saved = archive.section("envelope") if index["format"] > 1 else {}
    buckets = np.zeros((len(saved.get("times", ())), 2 + 2 * job.loop.system.row.values[0].size))
    for name, view in _bucket_columns(job.build, buckets).items() if saved else ():
        view[...] = saved[name]

    log = archive.section("events")["log"]
    position_of = {name: position for position, name in enumerate(_guard_names(job.build))}
    # Which comparisons in time have guards is the compiler's choice, and has changed since format 1.
    if unknown := [name for name in index["guards"] if name not in position_of and not name.startswith("t.")]:
        raise MisfitError(f"the diagram has no guard {unknown[0]!r}")
    positions = np.array([position_of.get(name, -1) for name in index["guards"]], float)[log[:, 1].astype(int)]
    events = np.column_stack([np.zeros(len(log)), log[:, 0], positions])[positions >= 0]
    logs = _entity_logs(archive) if index["format"] > 1 else []
    return Snapshot(
        arrays, [rows[:-1]], count, rows[-1:], buckets, [events], index["horizon"], index["paused"], {}, logs
    )


def _revive_simpy(sim: Simulation, saved: dict[str, Any]) -> None:
    import simpy

    run = sim._run
    run.idle_since = saved["idle since"]
    sim._joined(simpy.Environment(float(saved["now"])))
    set_generator_state(sim.rng, saved["rng"])
    if saved["armed"]:
        run.armed = {slot: tuple(map(float, numbers)) for slot, numbers in saved["armed"]}
        run.pause_if_armed()
