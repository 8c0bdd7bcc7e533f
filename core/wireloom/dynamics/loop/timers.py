"""Countdowns that fall at a steady rate between instants, and so end at a time that is known in advance."""

import numpy as np

from wireloom.dynamics.loop.context import LoopContext
from wireloom.dynamics.state_names import StateNames
from wireloom.dynamics.system import Ceilings, Countdowns
from wireloom.dynamics.timebase import ROUNDING, TINY_TIME
from wireloom.ir.node import Node
from wireloom.ir.primitives.elementwise import maximum, minimum, where
from wireloom.ir.primitives.movement import stack
from wireloom.ir.primitives.reductions import reduce
from wireloom.ir.program import assign, loop, when

MOST_SURPLUS = 4.0
"""A window is so short that its ceilings add at most so many ends of a countdown, each of which costs an instant."""
SHORTEST_WINDOW = 1e-9
"""As a share of the run so far. Only a rate that has no bound, as at a pole, needs less."""


class Timers:
    """Keeps each countdown as a line, which is drawn anew only when it bends, so that a pause changes no bit."""

    def __init__(self, context: LoopContext, countdowns: Countdowns, names: StateNames) -> None:
        self._context = context
        self._countdowns = countdowns
        shape = countdowns.fired.shape
        self._since = names.state("since", shape)
        self._left = names.state("left", shape)
        """What was left at the time `since`. The block's own state keeps the value that it was last given."""
        self._given = names.state("given", shape)
        self._slope = names.state("slope", shape)
        self._end = names.state("end", shape)

    def next_end(self) -> Node:
        """Once an instant is over: take in the new values and rates, and return when a countdown or a window ends."""
        context, t, ceilings = self._context, self._context.t, self._countdowns.ceilings
        window_end = self._renew_ceilings(ceilings) if ceilings else None
        slopes = context.now(self._countdowns.slopes)
        context.replica.failures.check_part(slopes, t)
        (slope,) = slopes.values
        (given,) = context.now(self._countdowns.values).values
        was_set = given != self._given.get()
        bends = was_set | (slope != self._slope.get())
        left_now = where(was_set, given, self._left.get() + self._slope.get() * (t - self._since.get()))
        left = where(bends, left_now, self._left.get())
        since = where(bends, t, self._since.get())
        end = where(slope < 0, since - maximum(left, 0.0) / slope, np.inf)
        assign({self._since: since, self._left: left, self._given: given, self._slope: slope, self._end: end})
        return reduce("min", end) if window_end is None else minimum(reduce("min", end), window_end)

    def _renew_ceilings(self, ceilings: Ceilings) -> Node:
        """Bound the rates on a window of time, and return its end. A pause changes neither the window nor the bounds.

        Each window is first tried at twice the length of the last, and is cut whenever its bounds are too loose.
        """
        context, t, window = self._context, self._context.t, ceilings.window
        shortest = SHORTEST_WINDOW * (t - context.controls.t_start.get()) + 64 * ROUNDING * abs(t) + TINY_TIME
        start, end = window.get()
        with when((end <= context.latest_same(t)) | (end == start)):
            window.set(stack([t, t + maximum(where(end == start, 1.0, 2 * (end - start)), shortest)]))

        def is_loose() -> Node:
            start, end = window.get()
            (spread,) = context.now(ceilings.spread).values
            return ~reduce("all", spread * (end - start) <= MOST_SURPLUS) & (end - start > 4 * shortest)

        with loop(is_loose):
            start, end = window.get()
            window.set(stack([t, t + (end - start) / 2]))
        context.store(context.now(ceilings.values))
        return window.get()[1]

    def fire(self) -> None:
        """On arrival at an instant: apply the resets of the countdowns that end now."""
        context, countdowns = self._context, self._countdowns
        ends = self._end.get() <= context.latest_same(context.t)
        with when(reduce("any", ends)):
            countdowns.fired.set(ends)
            context.store(context.now(countdowns.resets))
            self._given.set(where(ends, np.nan, self._given.get()))  # A reset may give the same value again.
            context.check(*context.system.watched)
            context.note_jump()
