"""The lows and highs of the recorded signals between their rows, as an oscilloscope's peak detector keeps them.

Each look at the signals goes into a bucket of time. A bucket is about a two-thousandth of the time run so far, so the
resolution does not depend on when the run ends. When the table is full, the buckets are merged to the present length.
"""

import numpy as np

from wireloom.dynamics.loop.context import LoopContext
from wireloom.dynamics.solvers.stepping import Interpolant, StepAttempt
from wireloom.dynamics.solvers.vector_math import larger, smaller
from wireloom.ir.node import Node, walk
from wireloom.ir.primitives.callbacks import CALL
from wireloom.ir.primitives.elementwise import cast, fma, where
from wireloom.ir.primitives.movement import pack
from wireloom.ir.program import Prepare, Variable, assign, repeat, when, write

LOOKS_INSIDE = 4
"""A step that is looked into is cut into so many parts. Rows that are as close together make that needless."""
STEPS_LOOKED_INTO = 2
"""Of each bucket. The others are seen at their ends, but those of a switched circuit would all miss its ripple."""
MULTISTEP_LOOKS = 64
"""A multistep formula's steps are a third as long, so their ends will do, unless they are fewer than this in a run."""
SOURCE_LOOKS = 2048
"""Signals that read the time are seen at least so often in a run, since no step has to resolve them."""
TABLE_PER_BUCKETS = 3
"""The table has so many times the buckets that the run so far is cut into, so that merging them is rare."""
_GOLDEN = (5**0.5 - 1) / 2
"""Its multiples spread evenly, and never fall in step with a periodic signal."""


class EnvelopeTable:
    """The first `count` rows of `table` are buckets in order of time. The caller sets `capacity` and `row_spacing`.

    A bucket holds its first time, its last time, the lows and the highs. The last time and the highs are negated, so
    that a bucket takes in a look, or another bucket, by one minimum.
    """

    def __init__(self, width: int) -> None:
        self.table = Variable((2 + 2 * width,), storage="table")
        self.count = Variable((), "i")
        self.capacity = Variable((), "i", "shared")
        self.row_spacing = Variable(storage="shared")
        self.last_ends = Variable()
        """When the last bucket ends, counted from the start of the run. At 0, the next look opens a new bucket."""
        self.steps_to_look_into = Variable()


class EnvelopeRecorder:
    """Looks at the recorded signals at the end of each step, and inside some steps."""

    def __init__(self, context: LoopContext, interpolant: Interpolant) -> None:
        system, options = context.system, context.options
        self._context = context
        self._interpolant = interpolant
        self.buckets = EnvelopeTable(system.row.values[0].size)
        moving = {system.time, *(delayed.symbol for delayed in system.delays)}
        calls_python = any(node.op is CALL for node in walk(system.row.values))
        self._reads_time = not (moving.isdisjoint(system.row.symbols) or options.has_fixed_step or calls_python)
        has_long_steps = options.is_adaptive or bool(options.solver and system.guards)
        self._looks_inside = self._reads_time or (has_long_steps and not calls_python)

    def note_jump(self) -> None:
        """Look into the next step, whose start shows what a reset has done."""
        if self._context.system.guards and self._looks_inside:
            steps = self.buckets.steps_to_look_into
            steps.set(larger(steps.get(), 1.0))

    def needs_interpolant(self, start: Node, step: StepAttempt) -> Node | bool:
        """Tell whether a step will be looked into."""
        return self._looks_inside and self._looks_inside_step(start, step) > 0

    def _looks_inside_step(self, start: Node, step: StepAttempt) -> Node:
        controls = self._context.controls
        length = step.end - start
        share = length / (controls.horizon.get() - controls.t_start.get())
        is_short = length < LOOKS_INSIDE * self.buckets.row_spacing.get()
        count = where(self.buckets.steps_to_look_into.get() > 0, where(is_short, float(LOOKS_INSIDE), 1.0), 0.0)
        if step.is_multistep is not None:
            count = where(step.is_multistep, smaller(np.floor(share * MULTISTEP_LOOKS), count), count)
        if self._reads_time:
            count = larger(smaller(np.floor(share * SOURCE_LOOKS), float(SOURCE_LOOKS)), count)
        return count

    def follow(self, start: Node, step: StepAttempt) -> None:
        """Take in the last step, which an event may have cut short of its planned end."""
        context, system = self._context, self._context.system
        end = context.t
        if not self._looks_inside:
            self._look(end, None)
            return
        count = self._looks_inside_step(start, step)
        self.buckets.steps_to_look_into.set(self.buckets.steps_to_look_into.get() - 1)
        x = Variable.holding(system.state.get())
        with repeat(cast(count, "i") + 1) as number:
            is_inside = number < count
            turns = number * _GOLDEN
            time = where(is_inside, fma(end - start, (number + (turns - np.floor(turns))) / count, start), end)
            if context.options.solver:
                with when(count > 0):
                    x.set(where(is_inside, self._interpolant.at(time), system.state.get()))
            self._look(time, x.get())

    def _look(self, t: Node, x: Node | None) -> None:
        """Put the signals at a time into the last bucket or a new one. Their checks are the rows' affair."""
        system, table, count = self._context.system, self.buckets.table, self.buckets.count
        (row,) = system.evaluate(system.row, t, x).values
        elapsed = t - self._context.controls.t_start.get()
        look, opens = pack([t, -t, row, -row]), elapsed >= self.buckets.last_ends.get()
        write(Prepare([look]))
        with when(~opens):
            last = count.get() - 1
            table.put(last, smaller(look, table.at(last)))
        with when(opens, rare=True):
            length = elapsed * TABLE_PER_BUCKETS / self.buckets.capacity.get()
            with when(count.get() == self.buckets.capacity.get(), rare=True):
                self._merge_buckets(length)
            table.put(count.get(), smaller(look, np.inf))
            assign(
                {
                    count: count.get() + 1,
                    self.buckets.last_ends: elapsed + length,
                    self.buckets.steps_to_look_into: float(STEPS_LOOKED_INTO),
                }
            )

    def _merge_buckets(self, length: Node) -> None:
        """Join the buckets that start within this length of each other."""
        table, count = self.buckets.table, self.buckets.count
        last = Variable.holding(0)
        with repeat(count.get(), 1) as number:
            bucket = Variable.holding(table.at(number)).get()
            so_far = Variable.holding(table.at(last.get())).get()
            joins = bucket[0] <= so_far[0] + length
            last.set(where(joins, last.get(), last.get() + 1))
            table.put(last.get(), where(joins, smaller(bucket, so_far), bucket))
        count.set(last.get() + 1)
