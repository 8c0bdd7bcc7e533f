"""Writes the recorded signals to a table, a row for each recording time."""

import numpy as np

from wireloom.dynamics.loop.context import LoopContext
from wireloom.dynamics.loop.controls import Stage
from wireloom.dynamics.loop.tracking import Tracker
from wireloom.dynamics.rows import EachStep, Listed
from wireloom.dynamics.solvers.stepping import Interpolant
from wireloom.dynamics.solvers.vector_math import larger
from wireloom.dynamics.state_names import StateNames
from wireloom.dynamics.timebase import Clock, ListedClock, whole
from wireloom.ir.node import Node, constant
from wireloom.ir.primitives.elementwise import where
from wireloom.ir.primitives.movement import pack
from wireloom.ir.program import Variable, loop, repeat, when


class RowTable:
    """A window on the recorded rows: those from `first_row` up to `row_limit`. The caller moves the window on.

    A single run needs one more row than that, for the values at a pause or a stop.
    """

    def __init__(self, width: int, clock: Clock | ListedClock) -> None:
        self.table = Variable((width,), storage="table")
        self.clock = clock
        self.first_row = Variable(storage="shared")
        self.row_limit = Variable(storage="shared")


class Recorder:
    """Records the rows that fall on instants, and interpolates those that fall inside a step."""

    def __init__(
        self, context: LoopContext, names: StateNames, interpolant: Interpolant, tracker: Tracker | None
    ) -> None:
        options = context.options
        self._context = context
        self._interpolant = interpolant
        self._tracker = tracker
        self.records_each_step = options.rows is EachStep
        clock_type = ListedClock if options.rows is Listed else Clock
        self.clock = clock_type(context.replica.row_count, names.state("rows.next"))
        self.rows = RowTable(context.system.row.values[0].size + self.records_each_step, self.clock)
        self.records = self.rows.table.size > 0
        self.records_inside_steps = self.records and not (options.rows_on_steps or self.records_each_step)
        self._last_row = names.hint("rows.last", self.rows.table.shape) if options.ensemble else None

    def has_room(self) -> Node:
        """Tell whether the table can take another row."""
        return self.clock.count.get() < self.rows.row_limit.get() if self.records else constant(True)

    def record_instant(self, is_leaving: Node) -> None:
        """Record a row if one is due. Before a pause or a stop, also put the values in the table's next row."""
        if not self.records:
            return
        is_due = self.records_each_step or self._context.is_due(self.clock)
        with when(is_due | is_leaving):
            row = self._row(self._context.t)
            self._put_next(row)
            with when(is_due):
                self.clock.tick()
            with when(is_leaving):
                if self._last_row:
                    self._last_row.set(row)
                else:
                    self._put_next(row)

    def fill_rows(self, is_done: Node) -> None:
        """If the caller asks, let a replica of an ensemble that is done repeat its last values to the table's end."""
        if not (self.records and self._last_row):
            return
        first_row = self.rows.first_row.get()
        with when(self._context.controls.fills_rows.get()), when(is_done):
            row = self._unless_failed(self._last_row.get())
            recorded = whole(larger(self.clock.count.get() - first_row, 0.0))
            with repeat(whole(self.rows.row_limit.get() - first_row)) as place, when(place >= recorded):
                self.rows.table.put(place, row)

    def _unless_failed(self, row: Node) -> Node:
        """In an ensemble, the rows of a replica that has failed are NaN."""
        return where(self._context.replica.failures.code.get() == 0, row, np.nan) if self._last_row else row

    def record_last_step(self, has_arrived: Node) -> Node:
        """Once the steps have arrived, record the rows inside the last one. Tell whether that is all done."""
        if not self.records_inside_steps:
            return has_arrived
        context = self._context

        def is_behind() -> Node:
            return context.latest_same(self.clock.next.get()) < context.t

        with loop(lambda: has_arrived & is_behind() & self.has_room() & context.is_at(Stage.STEPPING)):
            time = self.clock.next.get()
            self._append(self._row(time, self._interpolant.at(time) if context.options.solver else None))
        return has_arrived & ~is_behind()

    def record_before_event(self, has_arrived: Node, may_jump: Node) -> Node:
        """Record the values just before an instant, under the instant's own time. Tell whether that is done."""
        context = self._context
        if not context.options.records_before_events:
            return has_arrived
        has_arrived = has_arrived & self.has_room()
        with when(has_arrived & may_jump):
            values = context.system.evaluate(context.system.row, context.just_before(context.t)).values
            self._append(pack([*values, context.t]))
        return has_arrived

    def _row(self, t: Node, x: Node | None = None) -> Node:
        """Return the row at the present states, or at the states x of a time inside the last step."""
        system = self._context.system
        tracked = self._tracker.until(t) if self._tracker and x is not None else None
        part = system.evaluate(system.row, t, x, tracked)
        self._context.replica.failures.check_part(part, t)
        return pack([*part.values, *([t] if self.records_each_step else [])])

    def _put_next(self, row: Node) -> None:
        departures = self._context.departures
        with when(departures.is_present.get() if departures else True):
            self.rows.table.put(whole(self.clock.count.get() - self.rows.first_row.get()), self._unless_failed(row))

    def _append(self, row: Node) -> None:
        self._put_next(row)
        self.clock.tick()
