"""Runs a chunk of replicas with a tape, and goes back over the tape.

A tape holds one stretch of the run. The state at the start of each stretch is kept as a snapshot, from which the
stretch is run again when its turn comes. Whenever the snapshots outgrow the tape, every second one is dropped and the
stretches double, so that both grow with the root of the run's length.
"""

import time

import numpy as np

from wireloom.host.memory_limits import check_fits
from wireloom.ir.program import Variable
from wireloom.run.driver import MOST_BUDGET_GROWTH, BetweenCalls, Chunk

FIRST_TAPE_WORDS = 2**18
"""A replica's tape starts with room for so many numbers. A run that fits is not run twice."""
TAPE_GROWTH = 16
"""A run that does not fit goes on with a tape this much longer. A short run would only lose time mapping that."""
CHUNK_TAPE_WORDS = 2**22
"""The most for all replicas of a chunk together, on a back end whose window of rows has `USUAL_WINDOW` numbers."""
USUAL_WINDOW = 2**18

Snapshot = dict[Variable, np.ndarray]


class Rewinding:
    """The two passes over one chunk. After `run_forward`, the chunk has the values at the end of the run.

    The tape is taken over from an `earlier` chunk that is done and was no smaller, if there is one.
    """

    def __init__(self, chunk: Chunk, between: BetweenCalls, earlier: "Rewinding | None") -> None:
        loop = chunk.loop
        assert loop.system.tape
        self._chunk = chunk
        self._memory = chunk.memory
        self._tape = tape = loop.system.tape
        self._between = between
        self._state = [tape.count, *tape.changing, *(named.variable for named in loop.named.values())]
        self._snapshots: list[Snapshot | None] = [None]
        """The state at the start of each stretch. None stands for the zeros before the run."""
        self._row_words = 1 + sum(table.size for table in tape.tables)
        kernel = chunk.job.kernel
        chunk_words = CHUNK_TAPE_WORDS * kernel.window_numbers // USUAL_WINDOW
        words = min(chunk_words // chunk.count, FIRST_TAPE_WORDS)
        longer = min(chunk_words // max(chunk.count, kernel.replicas_in_a_row), TAPE_GROWTH * FIRST_TAPE_WORDS)
        self._longer = longer // self._row_words
        """The length of the tape for a run that does not fit the first."""
        self._pacing = kernel.pacing(chunk.count)
        self._rows_per_call: int = earlier._rows_per_call if earlier else self._pacing.first_budget
        if earlier:
            self._length: int = earlier._length
            for table in tape.tables:
                self._memory.inherit_table(table, earlier._memory)
        else:
            self._lengthen(max(words // self._row_words, 1))

    def _lengthen(self, length: int) -> None:
        """Make room for stretches of so many operations."""
        self._length = length
        rows = length + self._tape.margin
        check_fits(rows * self._row_words * self._chunk.count, "The tape of the gradient", "Make the run shorter.")
        for table in self._tape.tables:
            self._memory.new_table(table, rows, cleared=False)

    def run_forward(self) -> None:
        """Run to the end, which leaves the last stretch on the tape."""
        state_words = sum(variable.size for variable in self._state)
        rows = self._run_stretch(0)
        if rows >= self._length and self._longer > 2 * self._length:
            self._extend(rows)
            rows = self._fill_stretch(0)
        while rows >= self._length:
            self._snapshots.append({variable: self._memory.read(variable) for variable in self._state})
            is_even = len(self._snapshots) % 2 == 1
            if is_even and len(self._snapshots) * state_words > self._length * self._row_words:
                del self._snapshots[1::2]
                self._lengthen(2 * self._length)
            self._between(self._chunk)
            rows = self._run_stretch(len(self._snapshots) - 1)
        self._last_rows = rows

    def _extend(self, rows: int) -> None:
        """Move the first stretch, which has so many rows, to a longer tape, on which it can go on."""
        noted = {table: self._memory.read_rows(table, rows) for table in (*self._tape.tables, self._tape.codes)}
        self._lengthen(self._longer)
        self._memory.new_table(self._tape.codes, self._length + self._tape.margin)
        for table, values in noted.items():
            self._memory.write_rows(table, values)

    def _run_stretch(self, number: int) -> int:
        """Run a stretch on an empty tape, and return how many rows it has."""
        self._memory.new_table(self._tape.codes, self._length + self._tape.margin)
        return self._fill_stretch(number)

    def _fill_stretch(self, number: int) -> int:
        memory, tape = self._memory, self._tape
        memory.share(tape.first, number * self._length)
        memory.share(tape.limit, (number + 1) * self._length)
        self._chunk.run(self._between)
        return int(memory.read(tape.count).max()) - number * self._length

    def run_back(self, weights: np.ndarray) -> None:
        """Take the adjoints of the costs with these weights from the end of the run to before its start."""
        memory, tape = self._memory, self._tape
        memory.share(tape.weights, weights)
        self._chunk.call_for(tape.is_at_end)
        self._undo(self._last_rows)
        self._snapshots.pop()
        while self._snapshots:
            self._restore(self._snapshots.pop())
            self._undo(self._run_stretch(len(self._snapshots)))

    def _restore(self, snapshot: Snapshot | None) -> None:
        for variable in (variable for variable in self._state if variable.size):
            zeros = np.zeros((self._chunk.count, variable.size))
            self._memory.write(variable, zeros if snapshot is None else snapshot[variable])

    def _undo(self, rows: int) -> None:
        """Go back over the rows of the tape, in calls that are short enough for Ctrl-C."""
        while rows > 0:
            count = min(self._rows_per_call, rows)
            started = time.perf_counter()
            self._chunk.call_for(self._tape.undone, [rows - 1, count])
            if count == self._rows_per_call:
                growth = min(self._pacing.seconds / (time.perf_counter() - started), MOST_BUDGET_GROWTH)
                self._rows_per_call = max(int(count * growth), 1)
                self._between(self._chunk)
            rows -= count
