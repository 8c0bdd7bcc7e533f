"""Keeps an adaptive step from hiding a kink.

Step control meets a kink whose far side a step ends on. But a signal may pass its kink and come back, as when a
rectifier conducts for a moment, and no stage need lie in between. Such a step is taken again, to end on the far side.
"""

from typing import NamedTuple

import numpy as np

from wireloom.dynamics.events.quartics import NODES, may_hide_zeros
from wireloom.dynamics.events.search import FEWEST_INTERVALS, FIRST_SHARE, MANY_GUARDS
from wireloom.dynamics.solvers.stepping import Problem, StepAttempt, polynomial_at
from wireloom.dynamics.solvers.vector_math import larger, smaller
from wireloom.dynamics.state_names import StateNames
from wireloom.dynamics.timebase import ROUNDING
from wireloom.ir.node import Node, rewrite, symbol
from wireloom.ir.primitives.elementwise import fma, where
from wireloom.ir.primitives.movement import stack, take
from wireloom.ir.primitives.reductions import reduce
from wireloom.ir.program import Variable, assign, loop, repeat, when
from wireloom.ir.transforms.rounding import size_of_terms

REGROWTH = 3.0
"""After a step has been cut, each is at most so many times the last, since the next kink is often as near."""
SHORTEST_SHARE = 1e-10
"""A step that is shorter than this share of the run so far is never cut. That ends the approach to a jump."""
NOISE = 16 * ROUNDING
"""A signal that is past its kink by less than this share of its terms is there only by rounding."""
_FINEST_SHARE = 1e-7
"""The shortest interval of a scan, as a share of its step. It grows as a scan fails, so that noise cannot hold it."""


class _Ends(NamedTuple):
    """The signals at both ends of a step, counted from their kinks, and the knots that the step must not pass."""

    levels: Node | float
    first: Node
    last: Node
    limits: Node | None


class KinkWatch:
    """Follows the signals from step to step, and scans a step only if their course leaves room for a hidden kink."""

    def __init__(self, problem: Problem, names: StateNames) -> None:
        system = problem.system
        assert system.kinks
        self._problem = problem
        self._kinks = system.kinks
        shape = self._kinks.signals.values[0].shape
        self._value, self._slope, self._bend = (names.hint(name, shape) for name in ("value", "slope", "bend"))
        """The signals at the end of the last step, and their divided differences over the steps before."""
        self._last_length = names.hint("last_length")
        self._interval = names.hint("interval")
        """The length that the last scan could resolve. Over a longer step, the signals' course says nothing."""
        self._longest = names.hint("longest")
        """The limit on the next step, or 0 for none."""
        self._is_cut = names.hint("is_cut", kind="b")
        """A step of that length ends on the far side of a kink."""
        self._is_scanned_finely = system.reads_time(self._kinks.signals) and shape[0] < MANY_GUARDS

    def _signals(self, t: Node, x: Node) -> Node:
        return self._problem.system.evaluate(self._kinks.signals, t, x).values[0]

    def restart(self, t: Node, x: Node) -> None:
        """Note that the signals may have jumped."""
        self._value.set(self._signals(t, x))

    def step_end(self, t: Node, end: Node) -> Node:
        """Return the latest time at which the next step may end."""
        longest = self._longest.get()
        return where((longest > 0) & (fma(longest, 1.01, t) < end), t + longest, end)

    def passes(self, t: Node, x: Node, step: StepAttempt) -> Node:
        """Tell whether a step that the solver has tried may be kept. If it hides a kink, shorten the next."""
        cut = Variable.holding(np.inf)
        with when(step.accepted & (step.end > t)):
            length = step.end - t
            before, after = self._value.get(), self._signals(step.end, step.x)
            ends = self._ends(t, x, before, after)
            span = length + self._last_length.get()
            slope = (after - before) * (1 / length)
            bend = (slope - self._slope.get()) * (1 / span)
            is_doubtful = self._is_doubtful(ends, abs(bend) * length**2, abs(bend - self._bend.get()) * (length * span))
            is_long = length > larger(SHORTEST_SHARE * (t - self._problem.system.t_start.get()), 64 * ROUNDING * abs(t))
            with when((is_doubtful | (length > self._widest())) & is_long):
                cut.set(self._scan(t, step, ends))
            is_kept = cut.get() == np.inf
            longest = where(self._longest.get() > 0, larger(self._longest.get(), REGROWTH * length), 0.0)
            with when(is_kept):
                assign({self._value: after, self._slope: slope, self._bend: bend, self._last_length: length})
                assign({self._longest: longest, self._is_cut: False})
            with when(~is_kept):
                self._longest.set(larger(smaller(cut.get() - t, 0.9 * length), 16 * ROUNDING * abs(t)))
                self._is_cut.set(True)
        return step.accepted & (cut.get() == np.inf)

    def _ends(self, t: Node, x: Node, before: Node, after: Node) -> _Ends:
        if self._kinks.knots is None:
            return _Ends(0.0, before, after, None)
        levels, limits = self._problem.system.evaluate(self._kinks.knots, t, x).values
        return _Ends(levels, before - levels, after - levels, limits - levels)

    def _widest(self) -> Node:
        """Return the longest interval that is trusted. No solver's step has to resolve a signal that reads the time."""
        if not self._is_scanned_finely:
            return self._interval.get()
        duration = self._problem.horizon - self._problem.system.t_start.get()
        return smaller(self._interval.get(), duration / FEWEST_INTERVALS)

    def _is_doubtful(self, ends: _Ends, bulge: Node, surprise: Node) -> Node:
        """Tell whether a signal ends near its kink, and either turns or has strayed from the parabola of its past."""
        margin = smaller(abs(ends.first), abs(ends.last))
        turns = abs(ends.last - ends.first) < 2 * bulge
        is_doubtful = margin < fma(surprise, 4.0, where(turns, bulge, 0.0))
        return reduce("any", is_doubtful if ends.limits is None else is_doubtful | (ends.last / ends.limits > 1))

    def _scan(self, start: Node, step: StepAttempt, ends: _Ends) -> Node:
        """Walk along a step in intervals that a quartic resolves. Return where to end it instead, or infinity."""
        length = step.end - start
        coefficients = [Variable.holding(term) for term in step.polynomial()]
        noise = Variable.holding(NOISE * self._size_of_terms(step))
        # What lies between these has been seen from an end of the step.
        highest, lowest = larger(ends.first, ends.last), smaller(ends.first, ends.last)
        ceiling = Variable.holding(where(lowest > 0, np.inf, 2 * larger(highest, 0.0) + noise.get()))
        floor = Variable.holding(where(highest < 0, -np.inf, 2 * smaller(lowest, 0.0) - noise.get()))
        left, cut = Variable.holding(start), Variable.holding(np.inf)
        finest = Variable.holding(_FINEST_SHARE * length)
        samples = Variable.local((len(NODES), *ends.first.shape))
        samples.put(0, ends.first)
        with loop(lambda: (left.get() < step.end) & (cut.get() == np.inf)):
            a = left.get()
            narrowest = fma(4 * ROUNDING, abs(a), smaller(finest.get(), length / 4))
            width = larger(where(self._interval.get() > 0, self._widest(), length / FIRST_SHARE), narrowest)
            b = where(fma(width, 1.25, a) >= step.end, step.end, a + width)
            times = stack([fma(b - a, float(node), a) for node in NODES])
            with repeat(len(NODES), 1) as number:
                time = take(times, number)
                x = polynomial_at([each.get() for each in coefficients], (time - start) / length)
                samples.put(number, self._signals(time, x) - ends.levels)
            gaps = [samples.at(number) for number in range(len(NODES))]
            is_noise = abs(gaps[0]) + abs(gaps[2]) + abs(gaps[-1]) <= noise.get()
            is_unsure = reduce("any", may_hide_zeros(gaps, may_ripple=False) & ~is_noise)
            halves = is_unsure & (width > narrowest)
            finest.set(where(is_unsure, where(halves, 1.001, 1.25) * finest.get(), finest.get()))
            self._interval.set(where(halves, smaller(b - a, width) / 2, smaller(2 * width, larger(width, 4 * (b - a)))))
            with when(~halves):
                cut.set(self._cut(times, gaps, ceiling.get(), floor.get(), ends))
                samples.put(0, gaps[-1])
                left.set(b)
        return cut.get()

    def _cut(self, times: Node, gaps: list[Node], ceiling: Node, floor: Node, ends: _Ends) -> Node:
        """Return a time in an interval at which a step should end, or infinity if it shows no reason."""
        cut: Node | float = np.inf
        for time, gap in list(zip(times, gaps, strict=True))[1:]:
            # A step that was cut has been looked at. Its interpolant may dip again, however short it is.
            cut = where(reduce("any", (gap > ceiling) | (gap < floor)) & ~self._is_cut.get(), time, cut)
        assert isinstance(cut, Node)
        if ends.limits is None:
            return cut
        for a, b, at_a, at_b in zip(times[:-1], times[1:], gaps[:-1], gaps[1:], strict=True):
            # Aim at the middle of the next cell of the table.
            share = larger((ends.limits / 2 - at_a) / (at_b - at_a), 0.0)
            cut = smaller(reduce("min", where(at_b / ends.limits > 1, fma(b - a, share, a), np.inf)), cut)
        return cut

    def _size_of_terms(self, step: StepAttempt) -> Node:
        time, x = symbol(), symbol(step.x.shape)
        size = size_of_terms(self._signals(time, x), {time: abs(time), x: abs(x)})
        return rewrite([size], {time: step.end, x: step.x})[0]
