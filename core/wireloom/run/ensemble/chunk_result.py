"""One chunk of an ensemble, run to the end."""

import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from wireloom.backends.interface import Memory
from wireloom.compiler.methods.probes import TracedProbe
from wireloom.errors import SimulationError
from wireloom.results.entity_logs import LogColumns
from wireloom.run.driver import BetweenCalls, Chunk
from wireloom.run.ensemble.probing import NumpyProbes, reducers_of
from wireloom.run.ensemble.spans import cuts_of, run_size
from wireloom.run.job import Job
from wireloom.run.result_builder import Summaries


@dataclass
class ChunkResult:
    """What one chunk gives. Arrays lead with its replicas."""

    first: int
    count: int
    recorded: list[np.ndarray] = field(default_factory=list)
    summaries: list[Summaries] = field(default_factory=list)
    """For each piece of a point, in order. Their arrays lead with the chunk's points and times together."""
    finals: list[np.ndarray] = field(default_factory=list)
    events: list[np.ndarray] = field(default_factory=list)
    entity_logs: list[LogColumns] = field(default_factory=list)
    stats: dict[str, int] = field(default_factory=dict)
    ended: dict[str, np.ndarray] = field(default_factory=dict)
    """`failed`, `stopped_by` and `t_final`, if any replica ended early."""
    returned: list[Any] = field(default_factory=list)
    """What the setting `setup` returned in each replica."""
    error: SimulationError | None = None


class RowCollector:
    """Hands the rows of a chunk to its recordings and to the probes at some paths, a window at a time."""

    def __init__(self, job: Job, result: ChunkResult, paths: Sequence[str]) -> None:
        self._job = job
        self._result = result
        self._probes = NumpyProbes(job, cuts_of(job, result.count), paths)
        self._places = list(job.build.assembly.recorded.values())
        result.recorded = [np.empty((result.count, job.row_count, *place.shape)) for place in self._places]

    def add(self, rows: np.ndarray, first_row: int) -> None:
        """Take rows shaped (time, element, replica). Those of a replica that has failed are NaN."""
        count = len(rows)
        valid_counts = self._probes.valid_counts(rows)
        if (baseline := self._job.baseline) is not None:
            with np.errstate(invalid="ignore"):
                rows = rows - baseline[first_row : first_row + count, :, None]
        self._probes.add(rows, valid_counts)
        for place, array in zip(self._places, self._result.recorded, strict=True):
            array[:, first_row : first_row + count] = place.extract(rows.transpose(2, 0, 1))

    def close(self) -> None:
        """Join the probes' summaries of all windows."""
        self._result.summaries = self._probes.summaries()


class ChunkRunner(threading.local):
    """Runs chunks of a job to the end. Each thread keeps its memory from one chunk to the next."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._all_rows = job.row_count
        self._traced = list(reducers_of(job).values())
        traced_paths = {probe.path for probe in self._traced}
        self._numpy_paths = [path for path in job.build.assembly.probe_inputs if path not in traced_paths]
        self._needs_rows = bool(self._numpy_paths or job.build.assembly.recorded)
        self._chunk: Chunk | None = None
        self._reducing: dict[TracedProbe, Memory] = {}
        """The memory in which each traced probe reduces the chunk's rows."""

    def __call__(self, first: int, count: int, between: BetweenCalls | None = None) -> ChunkResult:
        """Run some replicas together."""
        job, all_rows = self._job, self._all_rows
        result = ChunkResult(first, count)
        collector = RowCollector(job, result, self._numpy_paths) if self._needs_rows else None
        chunk = self._started(first, count, partial(_empty_window, self._reducing, collector))
        chunk.run(between)
        while chunk.first_row < all_rows:
            _empty_window(self._reducing, collector, chunk, is_over=True)
        if collector:
            collector.close()
        for probe, memory in self._reducing.items():
            pieces = probe.reducer.totals(memory, self._cuts)
            result.summaries = result.summaries or [{} for _ in pieces]
            for summaries, totals in zip(result.summaries, pieces, strict=True):
                summaries[probe.path] = probe.unpacked(totals)
        _note_endings(chunk, result)
        if job.settings.keep_final:
            result.finals = list(chunk.final_values().values())
            for values in result.finals if result.ended else ():
                values[result.ended["failed"]] = np.nan
            result.events = [events + np.array([first, 0, 0]) for events in chunk.events]
        result.entity_logs = chunk.entity_logs()
        result.stats = chunk.stats()
        return result

    def _started(self, first: int, count: int, empty_window: Callable[[Chunk], None]) -> Chunk:
        """Return this thread's chunk, with some replicas at their start."""
        job, table = self._job, self._job.loop.rows.table
        if self._chunk and count > self._chunk.capacity:
            self._chunk = None  # Its memory is freed before more is taken.
            self._reducing.clear()
        is_resized = self._chunk is None or self._chunk.count != count
        if self._chunk:
            self._chunk.restart(first, count, empty_window)
        else:
            assert job.settings.t_end is not None
            capacity = count + -count % run_size(job) if self._traced else count
            window = min(max(job.kernel.window_numbers // max(table.size * capacity, 1), 1), self._all_rows + 1)
            self._chunk = Chunk(job, first, count, window, empty_window, capacity)
            self._chunk.set_horizon(job.settings.t_end)
        for probe in self._traced if is_resized else ():
            self._cuts = cuts_of(job, count)
            self._reducing[probe] = probe.reducer.open(self._chunk.memory, table, self._cuts, self._all_rows)
        return self._chunk


def _empty_window(
    reducing: Mapping[TracedProbe, Memory], collector: RowCollector | None, chunk: Chunk, is_over: bool = False
) -> None:
    """Give the rows in a chunk's table to the probes and the recordings, and move the window on."""
    if is_over or chunk.loop.has_own_pace:
        chunk.fill_rows()
    if rows := min(chunk.window, chunk.job.row_count - chunk.first_row):
        for probe, memory in reducing.items():
            probe.reducer.add(memory, chunk.first_row)
        if collector:
            collector.add(chunk.memory.read_rows(chunk.loop.rows.table, rows), chunk.first_row)
    chunk.move_window(chunk.first_row + chunk.window)


def _note_endings(chunk: Chunk, result: ChunkResult) -> None:
    """Note which replicas failed or were stopped, and when, if any did."""
    settings, replica, memory = chunk.job.settings, chunk.loop.replica, chunk.memory
    may_stop = chunk.job.kernel.uses(replica.stopped_by)
    if not (memory.any(replica.failures.code) or (may_stop and memory.any(replica.stopped_by))):
        return
    failed = memory.read(replica.failures.code) != 0
    stopped_by = np.where(failed, 0, memory.read(replica.stopped_by)).astype(np.int32)
    t_final = np.where(stopped_by, memory.read(replica.t), settings.t_end or 0)
    t_final = np.where(failed, memory.read(replica.failures.time), t_final)
    result.ended = {"failed": failed, "stopped_by": stopped_by, "t_final": t_final}
    if failed.any() and settings.on_failure == "raise":
        result.error = chunk.failure(int(failed.argmax()))
