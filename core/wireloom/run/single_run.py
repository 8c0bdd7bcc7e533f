"""One replica, run to its end or a piece at a time."""

from contextlib import suppress
from typing import Any

import numpy as np

from wireloom.compiler.flatten.names import Ref
from wireloom.dynamics.loop.controls import Stage
from wireloom.dynamics.rows import EachStep
from wireloom.errors import DiagramError, Interrupted
from wireloom.ir.program import Variable
from wireloom.results.entity_logs import entity_tables
from wireloom.results.envelopes import Buckets
from wireloom.results.named import Named
from wireloom.results.result import Result
from wireloom.run.driver import BetweenCalls, Chunk
from wireloom.run.job import Job
from wireloom.run.result_builder import check_probes_fit, make_result, summarize

WINDOW_NUMBERS = 2**16
"""Where the number of rows is not known, the kernel's table holds so many numbers."""


class SingleRun:
    """Drives one replica, and keeps its rows. The kernel's table has room for `window` rows at a time, or for all."""

    def __init__(self, job: Job, window: int | None = None) -> None:
        if window is None:
            is_counted = not isinstance(job.rows, EachStep)
            window = job.row_count + 1 if is_counted else max(WINDOW_NUMBERS // job.loop.rows.table.size, 2)
        self.job = job
        self.horizon = job.settings.t_start
        self.is_paused = False
        """It has come to rest at the horizon or at a stop, so the table's next row holds the values there."""
        self.between: BetweenCalls | None = None
        """Called now and then during a long stretch."""
        self.checked_until = job.settings.t_start
        self.start_chunk(job, window)

    def start_chunk(self, job: Job, window: int) -> None:
        """Take fresh memory, for this job or for the same on another program."""
        earlier_rows: list[np.ndarray] = []
        self.earlier_rows = earlier_rows
        """The windows of rows that have left the kernel's table, as (time, element)."""

        def empty_window(chunk: Chunk) -> None:
            """The row after the window, which holds the values at a pause or a stop, becomes the first."""
            rows = chunk.memory.read_rows(chunk.loop.rows.table, chunk.window + 1)
            earlier_rows.append(rows[:-1, :, 0])
            chunk.move_window(chunk.first_row + chunk.window, rows[-1:])

        self.chunk = Chunk(job, 1, window, empty_window)
        self.chunk.start(job.settings.replica or 0)
        self.loop = job.loop
        self.has_outputs = False
        """The outputs in memory are those of the present states."""
        # A live run uses these at every small step, and Python reads a memoryview more quickly than an array.
        memory, replica = self.chunk.memory, job.loop.replica
        self._horizon: Any = memory.elements(job.loop.controls.horizon).data
        self._last_stage = memory.elements(job.loop.controls.last_stage).data
        self._t = memory.elements(replica.t).data
        self._stage = memory.elements(replica.stage).data
        self._failure_code = memory.elements(replica.failures.code).data
        self._disturbed = memory.elements(replica.disturbed).data
        self._call_kernel = memory.run
        self._interrupts = self.chunk.python.interrupts

    def number(self, variable: Variable) -> float:
        """Return the value of a scalar variable of the loop."""
        return float(self.chunk.memory.elements(variable)[0])

    @property
    def stage(self) -> int:
        """How far the run has got with the instant at its time."""
        return self._stage[0]

    @property
    def t(self) -> float:
        """The time, which is the horizon itself if it is within rounding of that."""
        t = self._t[0]
        return self.horizon if abs(t - self.horizon) <= self.job.slack(t) else t

    @property
    def failed(self) -> bool:
        """Whether the run has failed."""
        return bool(self._failure_code[0])

    @property
    def stopped_by(self) -> str | None:
        """The name of the `Stop` that has ended the run, or None."""
        stop = int(self.number(self.loop.replica.stopped_by))
        return self.job.build.assembly.stops[stop - 1] if stop else None

    @property
    def t_final(self) -> float:
        """The time of the failure, or else the present time."""
        return self.number(self.loop.replica.failures.time) if self.failed else self.t

    def check_ahead(self, t: float) -> float:
        """Refuse a run to this time if it is impossible, and return until when no more checks are needed."""
        if t > self.checked_until:
            self.job.check_end(t)
            self.checked_until = t
            # Checking twice as far ahead spares the checks of many small advances.
            with suppress(DiagramError):
                self.job.check_end(further := 2 * t - self.job.settings.t_start)
                self.checked_until = further
        return self.checked_until

    def disturb(self) -> None:
        """Tell the loop that a state or a parameter was written."""
        self._disturbed[0] = 1
        self.has_outputs = False

    def run_to(self, horizon: float, last_stage: int, between: BetweenCalls | None = None) -> bool:
        """Go on to a stage of the instant at a time. An error or an interrupt carries the result so far.

        True says that one call of the kernel got there. After False, the run may also have ended or paused earlier.
        """
        self.horizon = self._horizon[0] = horizon
        self._last_stage[0] = last_stage
        self.has_outputs = False
        had_failed = self._failure_code[0]
        try:
            status = self._call_kernel()
            if not (status or self._interrupts) and self._stage[0] == last_stage and self._t[0] >= horizon:
                self.is_paused = True
                return True
            self.is_paused = False
            self.finish_call(status, between or self.between)
        except KeyboardInterrupt:
            self._rest_here()
            raise Interrupted(self.result()) from None
        self.is_paused = not self.failed
        if self.failed and (self.job.settings.on_failure == "raise" or had_failed):
            error = self.chunk.failure(0)
            error.result = self.result()
            raise Interrupted(error.result) if isinstance(error.__cause__, KeyboardInterrupt) else error
        return False

    def finish_call(self, status: int, between: BetweenCalls | None) -> None:
        """Finish what one call of the kernel has begun."""
        self.chunk.run(between, status)

    def _rest_here(self) -> None:
        """After an interrupt, let the loop find its next instant anew, since the next horizon may be nearer."""
        self.is_paused = False
        self.horizon = self._t[0]
        may_owe_rows = self.number(self.loop.replica.row_count) == self.chunk.first_row + self.chunk.window
        if self.stage == Stage.STEPPING and not may_owe_rows:
            self._stage[0] = Stage.UPDATED

    def table_rows(self, row_count: int) -> np.ndarray:
        """Return what the kernel's table holds of so many rows, and the row after them, as (time, element)."""
        count = max(row_count - self.chunk.first_row, 0) + 1
        return self.chunk.memory.read_rows(self.loop.rows.table, count)[..., 0]

    def rows(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the times so far, and a copy of their rows as (time, element)."""
        job, replica = self.job, self.loop.replica
        count = int(self.number(replica.rows_at_failure if self.failed else replica.row_count))
        rows = self.table_rows(count)
        if self.earlier_rows:
            rows = np.concatenate([*self.earlier_rows, rows])
        if isinstance(job.rows, EachStep):
            rows = rows[:count]
            if job.rows.both_sides:  # Where nothing has jumped, both sides are the same.
                are_equal = (rows[1:] == rows[:-1]) | (np.isnan(rows[1:]) & np.isnan(rows[:-1]))
                rows = rows[np.append(~are_equal.all(axis=1), True)[:count]]
            t = rows[:, -1].copy()
        elif self.loop.rows.table.size:
            is_observed = self.is_paused and self.stage >= Stage.OBSERVED
            t = job.times(count, self.t_final if is_observed else None)
        else:
            t = job.ends(self.t_final)
        return t, rows[: len(t)]

    def buckets(self) -> np.ndarray:
        """Return the rows of the envelope's table, of which there are none if the run keeps no envelope."""
        envelope = self.loop.envelope
        if envelope is None:
            return np.empty((0, 2 + 2 * self.loop.system.row.values[0].size))
        return self.chunk.memory.read_rows(envelope.table, int(self.number(envelope.count)))[..., 0]

    def _between_rows(self) -> Named[Buckets] | None:
        buckets = self.buckets()
        places = self.job.build.assembly.recorded

        def fetch(ref: Ref) -> Buckets:
            lows, negated_highs = np.split(buckets[:, 2:], 2, axis=1)
            place = places[ref]
            return Buckets(buckets[:, 0], -buckets[:, 1], place.extract(lows), -place.extract(negated_highs))

        if not len(buckets):
            return None
        return Named(*self.job.build.result_names.recorded, fetch, "{} was not recorded.")

    def final_values(self) -> dict[Variable, np.ndarray]:
        """Return the present elements of each variable that can be read."""
        self.chunk.compute_outputs()
        readable = self.chunk.job.build.assembly.readable
        return {variable: self.chunk.memory.elements(variable).copy() for variable in readable}

    def result(self) -> Result:
        """Return what has been recorded so far, and the present values as the final ones."""
        job, assembly = self.job, self.job.build.assembly
        t, rows = self.rows()
        check_probes_fit(job, len(t))
        places = assembly.recorded
        return make_result(
            job,
            t,
            lambda ref: places[ref].extract(rows).copy(),
            summarize(job, rows[..., None]) if assembly.probe_inputs else {},
            self.final_values(),
            list(self.chunk.events),
            None,
            t_final=self.t_final,
            stopped_by=self.stopped_by,
            failed=self.failed,
            stats=self.chunk.stats(),
            entities=entity_tables(job.build.entity_loggers, list(self.chunk.entity_logs())),
            between_rows=self._between_rows(),
        )
