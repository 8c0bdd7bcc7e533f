"""The steps that take the batches of a chunk through a thread's memory, and their rows to the probes and recordings."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np

from wireloom.backends.interface import Memory
from wireloom.backends.routine import (
    Advance,
    Call,
    IfAny,
    InPython,
    Read,
    ReadRows,
    Restart,
    Routine,
    Run,
    Share,
    Step,
    Total,
)
from wireloom.compiler.methods.probes import TracedProbe
from wireloom.dynamics.loop.controls import Status
from wireloom.ir.program import Variable
from wireloom.run.driver import BetweenCalls, Chunk
from wireloom.run.ensemble.chunk_result import ChunkResult, Room
from wireloom.run.ensemble.probing import NumpyProbes


@dataclass
class _Present:
    """What the steps that need Python work on. It changes from one chunk to the next."""

    result: ChunkResult
    probes: NumpyProbes | None = None
    between: BetweenCalls | None = None


class ChunkRoutine:
    """The routine of a `Chunk`. It serves one chunk after another.

    `reducing` has the memory in which each traced probe reduces the rows.
    """

    def __init__(
        self, chunk: Chunk, reducing: Mapping[TracedProbe, Memory], has_numpy_probes: bool, most_batches: int
    ) -> None:
        job, memory, loop = chunk.job, chunk.memory, chunk.loop
        self._chunk = chunk
        self._present = present = _Present(ChunkResult(chunk.first, 0))
        self._reads = [Read(memory, variable) for variable in job.kept_finals]
        spans = [place.span for place in job.build.assembly.recorded.values()]
        self._recording = ReadRows(memory, loop.rows.table, spans, job.row_count)
        self._totals = {variable: np.zeros(most_batches) for variable in chunk.counters.values()}

        each_window: list[Step] = [
            Share(memory, loop.rows.first_row, per_window=chunk.window),
            Share(memory, loop.rows.row_limit, chunk.window, per_window=chunk.window),
            Advance(memory, Status.ROWS_FULL, partial(_go_on, chunk, present)),
        ]
        if not loop.has_own_pace:
            # All replicas are done in the same call, which can fill their rows and give their outputs.
            memory.share(loop.controls.fills_rows, True)
        elif job.row_count:
            each_window += _asking_for(memory, loop.controls.fills_rows)
        for probe, own_memory in reducing.items():
            each_window += probe.reducer.steps(own_memory, chunk.window)
        if spans:
            each_window.append(self._recording)
        if has_numpy_probes:
            each_window.append(InPython(partial(_probe_in_numpy, chunk, present)))

        signs = [loop.replica.failures.code, *filter(job.kernel.uses, [loop.replica.stopped_by])]
        after_batch: list[Step] = [IfAny(memory, signs, partial(_note_endings, chunk, present))]
        wants_outputs = bool(self._reads and loop.system.outputs.values[0].size)
        if not loop.has_own_pace:
            memory.share(loop.controls.ends_with_outputs, wants_outputs)
        elif wants_outputs:
            after_batch += _asking_for(memory, loop.controls.wants_outputs)
        after_batch += self._reads
        after_batch += [
            Total(memory, variable, self._totals[variable]) for variable in filter(job.kernel.uses, self._totals)
        ]

        windows = job.row_count // chunk.window + 1
        self._routine = Routine(memory, windows, [Restart(memory), *chunk.inputs.steps], each_window, after_batch)
        # Python would have work in every round. With methods in Python, that is to look for an interrupt.
        needs_python = has_numpy_probes or job.build.signals.callbacks
        is_one_round = windows == 1 and chunk.count == job.replicas
        self._shortcut = None if needs_python or is_one_round else job.kernel.shortcut(self._routine)

    def run(
        self,
        result: ChunkResult,
        room: Room,
        probes: NumpyProbes | None,
        between: BetweenCalls | None,
    ) -> int:
        """Run all batches, or those up to an error, and return how many."""
        chunk, present = self._chunk, self._present
        present.result, present.probes, present.between = result, probes, between
        for step, values in zip(self._reads, room.finals, strict=True):
            step.values = values.reshape(chunk.batches, chunk.count, step.variable.size)
        self._recording.values = [
            rows.reshape(chunk.batches, chunk.count, rows.shape[1], math.prod(rows.shape[2:])) for rows in room.recorded
        ]
        for batch in self._routine.run(chunk.batches, self._shortcut):
            chunk.batch = batch
            if result.error:
                return batch + 1
            if between:
                between(chunk)
        return chunk.batches

    def stats(self, batches: int) -> dict[str, int]:
        """Return the counts of the first batches of the last run."""
        return self._chunk.stats(lambda variable: sum(self._totals[variable][:batches].tolist()))


def _asking_for(memory: Memory, request: Variable) -> list[Step]:
    """Return the steps of a call for what a shared variable asks. No replica can go on just then, so no time passes."""
    return [Share(memory, request, True), Run(memory), Share(memory, request, False)]


def _go_on(chunk: Chunk, present: _Present, batch: int, window: int, call: Call | None) -> None:
    """Run until the window is full, or all replicas are done."""
    chunk.batch = batch
    chunk.first_row = window * chunk.window
    if call:
        chunk.pace(*call)
    chunk.run(present.between, call.status if call else None)


def _probe_in_numpy(chunk: Chunk, present: _Present, batch: int, window: int) -> None:
    assert present.probes and chunk.batches == 1
    first_row = window * chunk.window
    if rows := min(chunk.window, chunk.job.row_count - first_row):
        present.probes.add(chunk.memory.read_rows(chunk.loop.rows.table, rows), first_row)


def _note_endings(chunk: Chunk, present: _Present, batch: int) -> None:
    """Note which replicas of a batch failed or were stopped, and when."""
    settings, replica, memory, result = chunk.job.settings, chunk.loop.replica, chunk.memory, present.result
    end = settings.t_end or 0.0
    failed = memory.read(replica.failures.code) != 0
    stopped_by = np.where(failed, 0, memory.read(replica.stopped_by))
    t_final = np.where(stopped_by, memory.read(replica.t), end)
    t_final = np.where(failed, memory.read(replica.failures.time), t_final)
    result.ended = result.ended or {
        "failed": np.zeros(result.count, bool),
        "stopped_by": np.zeros(result.count, np.int32),
        "t_final": np.full(result.count, end, float),
    }
    for name, values in {"failed": failed, "stopped_by": stopped_by, "t_final": t_final}.items():
        result.ended[name][batch * chunk.count : (batch + 1) * chunk.count] = values
    if failed.any() and settings.on_failure == "raise":
        chunk.batch = batch
        result.error = chunk.failure(int(failed.argmax()))
