"""What a caller does around the calls of a kernel, as data. So a back end may do it in machine code, without the GIL.

Replicas pass through a memory a *batch* at a time, and a batch's rows pass through its table a *window* at a time.
One window of one batch is a *round*. The `take` of a step says what the step means, and takes it in Python.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import ClassVar, NamedTuple, Protocol

import numpy as np

from wireloom.backends.interface import Memory
from wireloom.ir.program import Variable


class Restart(NamedTuple):
    """Clears a memory for as many new replicas as it has."""

    memory: Memory

    def take(self, batch: int, window: int) -> None:
        self.memory.restart(self.memory.replicas)


class Share(NamedTuple):
    """Sets a shared scalar to a whole number, which may grow with the batch and with the window."""

    memory: Memory
    variable: Variable
    value: int = 0
    per_batch: int = 0
    per_window: int = 0

    def take(self, batch: int, window: int) -> None:
        self.memory.share(self.variable, self.value + batch * self.per_batch + window * self.per_window)


@dataclass
class Write:
    """Sets a span of a variable. Before each run, the caller gives it `values`: words as (batch, replica, element)."""

    memory: Memory
    variable: Variable
    span: slice = field(default_factory=lambda: slice(None))
    values: np.ndarray = field(init=False)
    padding: int | None = None

    def take(self, batch: int, window: int) -> None:
        self.memory.write(self.variable, self.values[batch], self.span, self.padding)


@dataclass
class Read:
    """Copies a variable. Before each run, the caller gives it room in `values`: floats as (batch, replica, element)."""

    memory: Memory
    variable: Variable
    values: np.ndarray = field(init=False)
    span: ClassVar[slice] = slice(None)

    def take(self, batch: int, window: int) -> None:
        self.memory.read_into(self.variable, self.values[batch])


@dataclass
class ReadRows:
    """Copies some spans of the rows in a table, which holds a window of them. The last window may have fewer, or none.

    Before each run, the caller gives it room in `values`: for each span, floats as (batch, replica, row, element).
    """

    memory: Memory
    table: Variable
    spans: Sequence[slice]
    all_rows: int
    values: Sequence[np.ndarray] = field(init=False)

    def take(self, batch: int, window: int) -> None:
        length = self.memory.table_length(self.table)
        first, end = window * length, min((window + 1) * length, self.all_rows)
        if first < end:
            rows = self.memory.read_rows(self.table, end - first).transpose(2, 0, 1)
            for span, values in zip(self.spans, self.values, strict=True):
                values[batch, :, first:end] = rows[..., span]


class Total(NamedTuple):
    """Sums a count over the replicas. `totals` has a float for each batch that a run may have."""

    memory: Memory
    variable: Variable
    totals: np.ndarray

    def take(self, batch: int, window: int) -> None:
        self.totals[batch] = self.memory.total(self.variable)


class Run(NamedTuple):
    """Calls a memory's kernel once."""

    memory: Memory

    def take(self, batch: int, window: int) -> None:
        self.memory.run()


class Call(NamedTuple):
    """How a call of a kernel has ended, and how long it took."""

    status: int
    seconds: float


class Advance(NamedTuple):
    """Calls a memory's kernel until its status has no flags but the `final_flags`."""

    memory: Memory
    final_flags: int
    go_on: Callable[[int, int, Call | None], None]
    """Does so in Python. It takes the batch, the window, and the first call if that has been made already."""

    def take(self, batch: int, window: int) -> None:
        self.go_on(batch, window, None)


class InPython(NamedTuple):
    """Calls a function with the batch and the window."""

    function: Callable[[int, int], None]

    def take(self, batch: int, window: int) -> None:
        self.function(batch, window)


class IfAny(NamedTuple):
    """Calls a function with the batch, if one of some scalar variables differs from 0 in any replica."""

    memory: Memory
    variables: Sequence[Variable]
    function: Callable[[int], None]

    def take(self, batch: int, window: int) -> None:
        if any(map(self.memory.any, self.variables)):
            self.function(batch)


Step = Restart | Share | Write | Read | ReadRows | Total | Run | Advance | InPython | IfAny


class Place(NamedTuple):
    """The next step to take, by the number of its round and its number among all steps."""

    round: int
    step: int = 0
    call: Call | None = None
    """If the step is an `Advance` that has been begun, its first call."""


class Shortcut(Protocol):
    """Takes the steps of one routine without Python, as far as it can."""

    def begin(self, batches: int) -> None:
        """Get ready for a run of so many batches, with the replicas and the `values` that there are now."""

    def take_from(self, first_round: int) -> Place:
        """Take steps from a round on, for a short time. Return a step that needs Python, or the end of a round."""


@dataclass(frozen=True, eq=False)
class Routine:
    """The steps that take batches through a memory. Only a `Share` or a `Run` may be for another memory."""

    memory: Memory
    windows: int
    before_batch: Sequence[Step]
    each_window: Sequence[Step]
    after_batch: Sequence[Step]

    @cached_property
    def steps(self) -> list[tuple[Step, range]]:
        """All steps in order, each with the windows in which it is taken."""
        windows = range(self.windows)
        parts = (self.before_batch, windows[:1]), (self.each_window, windows), (self.after_batch, windows[-1:])
        return [(step, when) for steps, when in parts for step in steps]

    def run(self, batches: int, shortcut: Shortcut | None) -> Iterator[int]:
        """Take all steps. Pause now and then between two rounds, to yield the batch that is in the memory."""
        rounds, next_round = batches * self.windows, 0
        if shortcut:
            shortcut.begin(batches)
        while True:
            place = shortcut.take_from(next_round) if shortcut else Place(next_round)
            self._finish_round(place)
            next_round = place.round + 1
            if next_round == rounds:
                return
            yield place.round // self.windows

    def _finish_round(self, place: Place) -> None:
        batch, window = divmod(place.round, self.windows)
        left = self.steps[place.step :]
        if place.call:
            begun, _ = left.pop(0)
            assert isinstance(begun, Advance)
            begun.go_on(batch, window, place.call)
        for step, when in left:
            if window in when:
                step.take(batch, window)
