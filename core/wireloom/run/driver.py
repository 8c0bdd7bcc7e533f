"""The one driver of kernels: it calls a kernel on some replicas, and makes room whenever the kernel asks for it."""

import time
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from wireloom import later
from wireloom.compiler.methods.python_methods import RaisedInPythonError
from wireloom.dynamics.loop.controls import Stage, Status
from wireloom.dynamics.rows import Listed
from wireloom.dynamics.timebase import ListedClock
from wireloom.errors import SimulationError
from wireloom.host.memory_limits import check_fits
from wireloom.ir.program import Variable
from wireloom.results.entity_logs import LogColumns
from wireloom.run.job import Job
from wireloom.run.own_inputs import OwnInputs
from wireloom.run.python_calls import PythonCalls
from wireloom.run.run_errors import failure

FIRST_RING_LENGTH = 64
"""The pieces that a delay's history has room for at first."""
LOGGED_EVENTS = 2**14
"""The event log holds about so many, for all replicas of a chunk together."""
LEAST_BUDGET = 2
"""The first call with Python methods gets only this, since nothing says how long they take."""
MOST_BUDGET_GROWTH = 16
"""The most by which the budget is multiplied after one call, whose time may have been too short to measure."""
ENVELOPE_BUCKETS = 6144
"""The spans of time for which a single run can keep the extremes of its signals."""
FEWEST_ENVELOPE_BUCKETS = 96
ENVELOPE_NUMBERS = 2**23
"""A recording of many elements gets fewer buckets, so that they hold no more than this."""

BetweenCalls = Callable[["Chunk"], None]
"""Called between two calls of the kernel, to show progress or to end the run by raising."""


class Chunk:
    """Some replicas of a job, in a memory for up to `capacity`. `start` or `begin` says which they are.

    Their table holds a window of `window` rows. When that is full, `empty_window` must take the rows, and move the
    window on. Without that function, `run` returns then.
    """

    def __init__(
        self, job: Job, capacity: int, window: int = 1, empty_window: Callable[["Chunk"], None] | None = None
    ) -> None:
        self.job = job
        self.loop = job.loop
        self.window = window
        self.capacity = self.count = capacity
        self.filter_events: Callable[[np.ndarray], np.ndarray] | None = None
        """Sees new events before the kernel goes on, and returns those to keep."""
        self.memory = job.kernel.memory(capacity, 1 if job.ensemble or job.replicas else job.settings.threads)
        self.inputs = OwnInputs(job, self.memory)
        self.first_row = 0
        """The number of the first row in the table."""
        self._empty_window = empty_window
        self._pacing = job.kernel.pacing(capacity)
        self._budget = 0
        self._set_shared_inputs()
        self._open_rows()
        self.move_window(0)

    def start(self, first: int) -> None:
        """Fill the new memory with the replicas from `first` on."""
        self.begin(first, self.capacity, batches=1)
        for step in self.inputs.steps:
            step.take(0, 0)

    def begin(self, first: int, count: int, batches: int) -> None:
        """Go over to so many batches of `count` replicas, from `first` on. A new chunk would hold the GIL far longer.

        Before each batch, the caller restarts the memory and takes the steps of the `inputs`.
        """
        job = self.job
        keeps_budget = self._budget and count == self.count and self._pacing.is_steady
        if count != self.count:
            self.memory.restart(count)
        self.first = first
        self.count = count
        self.batches = batches
        self.batch = 0
        """The number of the batch in the memory."""
        self.events: list[np.ndarray] = []
        """Rows of a replica's place in the chunk, a time and a guard's position."""
        self.python = PythonCalls(job.settings.rtol)
        self.inputs.draw(first, count, batches)
        self._open_tables()
        self.entities = later.keeper.EntityKeeper(self) if self.loop.moves else None
        methods = job.build.signals.callbacks
        if methods:
            self.memory.call_back(self.python.dispatcher(methods, self.memory.exchange, job.key, first + count))
        if methods or not keeps_budget:
            self._set_budget(LEAST_BUDGET if methods else self._pacing.first_budget)

    def _set_shared_inputs(self) -> None:
        job, memory = self.job, self.memory
        for variable, value in job.shared_values():
            memory.share(variable, value)
        for name, place in job.build.assembly.inputs.items():
            if place.variable.storage == "shared":
                value = job.parameters[name]
                memory.share(place.variable, value.ravel() if place.shape else value, place.span)

    def _open_rows(self) -> None:
        loop, memory = self.loop, self.memory
        is_single = not self.job.build.settings.ensemble  # The replicas of an ensemble write every row that is read.
        memory.new_table(loop.rows.table, self.window + is_single, cleared=is_single)
        if isinstance(loop.rows.clock, ListedClock):
            assert isinstance(self.job.rows, Listed)
            times = self.job.rows.table
            memory.new_table(loop.rows.clock.times, len(times))
            memory.write_rows(loop.rows.clock.times, times[:, None, None])

    def _open_tables(self) -> None:
        loop, memory = self.loop, self.memory
        if envelope := loop.envelope:
            buckets = max(min(ENVELOPE_BUCKETS, ENVELOPE_NUMBERS // envelope.table.size), FEWEST_ENVELOPE_BUCKETS)
            memory.new_table(envelope.table, buckets, cleared=False)
            memory.share(envelope.capacity, buckets)
            memory.share(envelope.row_spacing, self.job.row_spacing)
        for ring in loop.rings:
            for table in ring.tables:
                memory.new_table(table, FIRST_RING_LENGTH)
            memory.share(ring.capacity, FIRST_RING_LENGTH)
        if log := loop.event_log:
            capacity = 4 * log.guard_count + max(LOGGED_EVENTS // self.count, 16)
            memory.new_table(log.table, capacity)
            memory.share(log.capacity, capacity)

    def set_horizon(self, t: float, last_stage: Stage = Stage.OBSERVED) -> None:
        """Say to which time, and to which stage of the instant there, the replicas are to run."""
        self.memory.share(self.loop.controls.horizon, t)
        self.memory.share(self.loop.controls.last_stage, last_stage)

    def run(self, between: BetweenCalls | None = None, status: int | None = None) -> None:
        """Go on until every replica is at the horizon or has ended. `status` is that of a call already made."""
        status = self._timed_call() if status is None else status
        final_flags = Status.DONE if self._empty_window else Status.ROWS_FULL
        while not self.python.interrupts and status & ~final_flags:
            self._make_room(status)
            if between:
                between(self)
            status = self._timed_call()
        if self.python.interrupts:
            raise self.python.interrupts[0]

    def _timed_call(self) -> int:
        started = time.perf_counter()
        status = self.memory.run()
        self.pace(status, time.perf_counter() - started)
        return status

    def pace(self, status: int, seconds: float) -> None:
        """If a call of the kernel has used up its budget, adjust that, so that the next call takes the right time."""
        if status & Status.OUT_OF_BUDGET:
            growth = self._pacing.seconds / max(seconds, self._pacing.seconds / MOST_BUDGET_GROWTH)
            self._set_budget(min(max(int(self._budget * growth), LEAST_BUDGET), self._pacing.largest_budget))

    def _set_budget(self, budget: int) -> None:
        self._budget = budget
        self.memory.share(self.loop.controls.budget, budget)

    def _make_room(self, status: int) -> None:
        if status & Status.HAS_EVENTS:
            self._empty_event_log()
        if status & Status.HISTORY_FULL:
            self._grow_histories()
        if self.entities:
            self.entities.make_room(status)
        # All replicas share one window of rows, so it moves on only when nothing else holds any of them up.
        if status == Status.ROWS_FULL and self._empty_window:
            self._empty_window(self)

    def _empty_event_log(self) -> None:
        log, memory = self.loop.event_log, self.memory
        assert log
        counts = memory.read(log.count)
        rows = memory.read_rows(log.table, int(counts.max()))
        memory.write(log.count, np.zeros(self.count))
        places, numbers = np.nonzero(np.arange(len(rows)) < counts[:, None])
        events = np.empty((len(places), 3))
        events[:, 0] = places
        events[:, 1:] = rows[numbers, :, places]
        if self.filter_events:
            events = self.filter_events(events)
        if len(events):
            self.events.append(events)

    def _grow_histories(self) -> None:
        """Double each ring that is full. A piece lies at its number modulo the length, so both halves get every one."""
        memory = self.memory
        for ring in self.loop.rings:
            length = memory.table_length(ring.tables[0])
            if (memory.read(ring.head) - memory.read(ring.tail)).max() < length:
                continue
            for table in ring.tables:
                words = 5 * length * table.size * self.count
                check_fits(words, "The history of a delay", "Take longer steps, or make the delay shorter.")
                pieces = memory.read_rows(table, length)
                memory.new_table(table, 2 * length)
                memory.write_rows(table, np.concatenate([pieces, pieces]))
            memory.share(ring.capacity, 2 * length)

    def move_window(self, first_row: int, rows: np.ndarray | None = None) -> None:
        """Let the table start at this row, perhaps with some rows in it, which are (time, element, replica)."""
        self.first_row = first_row
        if rows is not None:
            self.memory.write_rows(self.loop.rows.table, rows)
        self.memory.share(self.loop.rows.first_row, first_row)
        self.memory.share(self.loop.rows.row_limit, first_row + self.window)

    def restore_envelope(self, buckets: np.ndarray) -> None:
        """Give a single replica the buckets of an earlier envelope, if this program keeps one."""
        if envelope := self.loop.envelope:
            self.memory.write_rows(envelope.table, buckets[..., None])
            self.memory.write(envelope.count, [len(buckets)])

    def compute_outputs(self) -> None:
        """Bring the readable outputs up to date with the present time and states."""
        if self.loop.system.outputs.values[0].size:
            self.call_for(self.loop.controls.wants_outputs)

    def call_for(self, request: Variable, value: ArrayLike = True) -> None:
        """Make a call in which no time passes, for the sake of what a shared variable asks for unless it is 0."""
        memory, budget = self.memory, self.loop.controls.budget
        memory.share(budget, 0)
        memory.share(request, value)
        memory.run()
        memory.share(request, False)
        memory.share(budget, self._budget)

    def final_values(self) -> dict[Variable, np.ndarray]:
        """Return the present values of all that can be read, as (replica, element)."""
        self.compute_outputs()
        readable = self.job.build.assembly.readable
        return {variable: self.memory.read(variable).reshape(self.count, variable.size) for variable in readable}

    def entity_logs(self) -> list[LogColumns]:
        """Return the entities that have been logged so far."""
        return self.entities.logs() if self.entities else []

    @property
    def counters(self) -> dict[str, Variable]:
        """The variables in which each replica counts what `stats` adds up."""
        replica = self.loop.replica
        return {"steps": replica.steps, "rejections": replica.rejections} if self.job.build.solver else {}

    def stats(self, total_of: Callable[[Variable], float] | None = None) -> dict[str, int]:
        """Return the counts of steps, rejections and events of all replicas together, by default of one batch."""
        totals = {name: int((total_of or self.memory.total)(variable)) for name, variable in self.counters.items()}
        return {"steps": 0, "rejections": 0, **totals, "events": sum(map(len, self.events))}

    def failure(self, place: int) -> SimulationError:
        """Return the error of the replica at a place in the batch, which has failed."""
        job, failures = self.job, self.loop.replica.failures
        replica = self.first + self.batch * self.count + place
        found_outside = self.entities.faults.get(place) if self.entities else None
        block, cause = found_outside or job.build.assembly.stores.faults[int(self.memory.read(failures.code)[place])]
        when = float(self.memory.read(failures.time)[place])
        named_replica = replica if job.ensemble else job.named_replica
        if isinstance(cause, RaisedInPythonError):
            # After Ctrl-C, callbacks fail without an exception of their own.
            raised = self.python.raised.get((cause.number, replica)) or KeyboardInterrupt()
            return failure(block, when, named_replica, raised)
        if callable(cause):
            cause = cause(float(self.memory.read(failures.detail)[place]))
        return failure(block, when, named_replica, cause)
