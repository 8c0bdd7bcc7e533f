"""Runs the chunks of an ensemble, each to its end, in memory that a thread keeps from one chunk to the next."""

import threading
from typing import NamedTuple

import numpy as np

from wireloom.backends.interface import Memory
from wireloom.compiler.methods.probes import TracedProbe
from wireloom.run.driver import BetweenCalls, Chunk
from wireloom.run.ensemble.chunk_result import ChunkResult, Room
from wireloom.run.ensemble.chunk_routine import ChunkRoutine
from wireloom.run.ensemble.pieces import cuts_of, run_size
from wireloom.run.ensemble.probing import NumpyProbes, reducers_of
from wireloom.run.ensemble.spans import Sizes
from wireloom.run.job import Job


class Outlet(NamedTuple):
    """Where the chunks that run in the caller's process put some of what they give."""

    room: Room
    """That of all replicas."""
    cut_short: dict[int, ChunkResult]
    """The finished batches of each chunk that has been interrupted, by its first replica."""


class ChunkRunner(threading.local):
    """Runs chunks of a job. Without `sizes`, each is one batch."""

    def __init__(self, job: Job, sizes: Sizes | None = None, outlet: Outlet | None = None) -> None:
        self._job = job
        self._sizes = sizes
        self._outlet = outlet
        self._traced = list(reducers_of(job).values())
        traced_paths = {probe.path for probe in self._traced}
        self._numpy_paths = [path for path in job.build.assembly.probe_inputs if path not in traced_paths]
        self._chunk: Chunk | None = None
        self._routine: ChunkRoutine | None = None
        self._reducing: dict[TracedProbe, Memory] = {}
        """The memory in which each traced probe reduces the chunk's rows."""

    def __call__(self, first: int, count: int, between: BetweenCalls | None = None) -> ChunkResult:
        """Run some replicas. After an error, the result may have fewer."""
        job, outlet, result = self._job, self._outlet, ChunkResult(first, count)
        batch = min(self._sizes.batch, count) if self._sizes else count
        chunk, routine = self._started(first, batch, count // batch)
        room = outlet.room.part(first, count) if outlet else Room.of(job, count)
        result.room = None if outlet else room
        probes = NumpyProbes(job, cuts_of(job, count), self._numpy_paths) if self._numpy_paths else None
        try:
            batches = routine.run(result, room, probes, between)
        except BaseException:
            if outlet and chunk.batch:
                outlet.cut_short[first] = self._completed(result, room, chunk.batch)
            raise
        if probes:
            result.summaries = probes.summaries()
        return self._completed(result, room, batches)

    def _completed(self, result: ChunkResult, room: Room, batches: int) -> ChunkResult:
        """Return a result with all that the first batches of this thread's chunk have given."""
        chunk, routine = self._chunk, self._routine
        assert chunk and routine
        count = result.count = batches * chunk.count
        result.ended = {name: values[:count] for name, values in result.ended.items()}
        for values in room.finals if result.ended else ():
            values[:count][result.ended["failed"]] = np.nan
        self._add_summaries(chunk, result, batches)
        if self._job.settings.keep_final:
            result.events = [events + np.array([result.first, 0, 0]) for events in chunk.events]
        result.entity_logs = chunk.entity_logs()
        result.stats = routine.stats(batches)
        return result

    def _started(self, first: int, count: int, batches: int) -> tuple[Chunk, ChunkRoutine]:
        """Return this thread's chunk and its routine, ready for some batches of `count` replicas."""
        job, table = self._job, self._job.loop.rows.table
        if self._chunk and count != self._chunk.count and self._traced:
            self._routine = None  # The probes' memories are for one size of batch.
        if self._chunk and count > self._chunk.capacity:
            self._chunk = self._routine = None  # Its memory is freed before more is taken.
            self._reducing.clear()
        if not self._chunk:
            assert job.settings.t_end is not None
            capacity = min(self._sizes.batch, job.replicas or 1) if self._sizes else count
            capacity += -capacity % run_size(job) if self._traced else 0
            window = min(max(job.kernel.window_numbers // max(table.size * capacity, 1), 1), job.row_count + 1)
            self._chunk = Chunk(job, capacity, window)
            self._chunk.set_horizon(job.settings.t_end)
        self._chunk.begin(first, count, batches)
        if not self._routine:
            self._cuts = cuts_of(job, count)
            most = self._sizes.chunk // self._sizes.batch if self._sizes else 1
            for probe in self._traced:
                self._reducing[probe] = probe.reducer.open(self._chunk.memory, table, self._cuts, job.row_count, most)
            self._routine = ChunkRoutine(self._chunk, self._reducing, bool(self._numpy_paths), most)
        return self._chunk, self._routine

    def _add_summaries(self, chunk: Chunk, result: ChunkResult, batches: int) -> None:
        """Give a result the traced probes' summaries of each piece of a point."""
        for probe, memory in self._reducing.items():
            by_batch = probe.reducer.totals(memory, self._cuts, self._job.row_count, batches)
            if chunk.count < self._job.runs_per_point:
                pieces = by_batch.reshape(-1, *by_batch.shape[2:])
            else:
                pieces = by_batch.swapaxes(0, 1).reshape(self._cuts.pieces, -1, probe.size)
            result.summaries = result.summaries or [{} for _ in pieces]
            for summaries, totals in zip(result.summaries, pieces, strict=True):
                summaries[probe.path] = probe.unpacked(totals)
