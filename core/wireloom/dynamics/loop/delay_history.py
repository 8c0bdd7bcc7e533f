"""The past of the signals that have one delay, as polynomial pieces in a ring that reaches back that far.

A jump that goes into a delay comes out again, and the solver must land there. In a feedback loop each integration
makes the discontinuity one order smoother, so each piece notes how many more orders of a jump at its start matter.
"""

from dataclasses import dataclass
from functools import reduce as fold
from typing import NamedTuple

import numpy as np
from numpy.polynomial import chebyshev, polynomial

from wireloom.dynamics.failures import Failures
from wireloom.dynamics.loop.delay_ring import DEGREE, PieceHeader, Ring
from wireloom.dynamics.loop.short_delays import InputTrend, ShortLine
from wireloom.dynamics.solvers.stepping import Interpolant
from wireloom.dynamics.solvers.tolerances import NO_TOLERANCE
from wireloom.dynamics.solvers.vector_math import weighted
from wireloom.dynamics.state_names import StateNames
from wireloom.dynamics.system import Delayed, Part, System
from wireloom.dynamics.timebase import ROUNDING, time_tolerance
from wireloom.ir.node import Node, Primitive, constant, rewrite, symbol
from wireloom.ir.primitives.elementwise import fma, maximum, minimum, where
from wireloom.ir.primitives.movement import full, move_axis, pack, ravel, reshape, stack
from wireloom.ir.primitives.reductions import reduce
from wireloom.ir.program import Variable, assign, loop, when
from wireloom.ir.transforms.derivatives import batch, push_forward

JUMP_ORDERS = 4.0
"""How often the solver lands on a jump that goes round a loop. After that it is smooth enough for a step."""
FINEST_SHARE = 2.0**-40
"""The shortest piece, as a part of a step. A signal that is still rough there has a jump, or is rounding noise."""
ERROR_OF_A_JUMP = 1000
"""A shortest piece that misses its tolerance by this factor holds a jump, and not rounding noise."""
MOST_UNLOCATED_JUMPS = 256.0
"""How many unlocated jumps within one delay are kept sharp. Landing on those of rounding noise would never end."""
SMALLEST_SHARE = 1e-6
"""Without `atol`, a signal below this share of its peak is kept to the tolerance that it would have there."""
SHORTEST_STEP = 1e-30
"""The first step of a delay of 0 at t = 0, where the tolerance on time is 0 too. Steps then grow threefold."""
SLOWEST_READING = 1e-6
"""A delay that grows as fast as time passes stops reading its history. Its jumps are awaited as if at this speed."""
MOST_PIECES_READ = 4
"""An adaptive step reads at most so many pieces, or its stages could miss a pulse or a fast wave in them."""
APPROACH_SHARE = 0.8
NEGLIGIBLE_TOLERANCES = 2.0**20
"""A step goes this share of the way to a jump from a moving delay, until that is within so many tolerances on time."""
_NODES = -np.cos(np.linspace(0, np.pi, DEGREE + 1))
_TO_CHEBYSHEV = np.linalg.inv(chebyshev.chebvander(_NODES, DEGREE)).round(15)
_TO_POWERS = np.linalg.solve(polynomial.polyvander(_NODES, DEGREE), chebyshev.chebvander(_NODES, DEGREE)).round()


def _look_up(history: "DelayHistory", order: int, t: Node, delay: Node, head: Node) -> Node:
    return Node(LOOK_UP, (t, delay, head), (history, order), (history.size, *t.shape), "f")


def _look_up_procedure(node: Node, t: Node, delay: Node, head: Node) -> Node:
    history, order = node.attr
    one_head = reshape(ravel(head)[:1], ())
    delays = move_axis(reshape(delay, (*delay.shape[: delay.ndim - t.ndim], t.size)), -1, 0)
    values = [history.value(*times, one_head, order) for times in zip(ravel(t), delays, strict=True)]
    return reshape(move_axis(stack(values), 0, 1), node.shape)


def _look_up_derivative(node: Node, tangents: list[Node | None]) -> Node:
    of_time, of_delay, _ = (0.0 if tangent is None else tangent for tangent in tangents)
    return (of_time - of_delay) * _look_up(node.attr[0], node.attr[1] + 1, *node.args)


LOOK_UP = Primitive(
    "look_up",
    build=lambda node, *args: _look_up(*node.attr, *args),
    derivative=_look_up_derivative,
    batch=lambda node, count, *args: _look_up(*node.attr, *args),
    procedure=_look_up_procedure,
)
"""A delay's output, or a derivative of it, at some times and delays. The ring's head says which history is meant.

If each element has its own delay, those lie along a first axis.
"""


@dataclass(frozen=True)
class HistoryInputs:
    """What all histories read of the time loop."""

    system: System
    failures: Failures
    interpolant: Interpolant
    rtol: Node
    atol: Node | None
    """None if each signal is measured against its own peak."""
    step_start: Variable
    step_limit: Variable


class Arrival(NamedTuple):
    """What a history finds at an instant: when a jump next comes out, and the orders and remainder of one due now."""

    next_jump: Node
    orders: Node
    remainder: Node


class DelayHistory:
    """Looks up the signals of one delay, and extends their history along each step."""

    def __init__(self, delayed: Delayed, names: StateNames, inputs: HistoryInputs, may_be_short: bool) -> None:
        self._delayed = delayed
        self.trend = InputTrend(names.within("trend"), delayed.symbol.size) if may_be_short else None
        self._inputs = inputs
        self.size = delayed.symbol.size
        self.ring = Ring(names, self.size)
        self.filled_until = names.state("filled_until")
        delay_shape = delayed.delay.values[0].shape
        self._next_out = names.state("next_out", delay_shape, kind="i")
        """The first piece whose start has not come out of the delay yet."""
        self._jump_orders = names.state("jump_orders")
        self._jump_remainder = names.state("jump_remainder")
        """Of a jump at `filled_until`, which has no piece yet."""
        self._peak = names.hint("peak", (self.size,))
        self._piece_length = names.hint("piece_length")
        self._finest_share = names.hint("finest_share")
        self._unlocated_jumps = names.hint("unlocated_jumps")
        self._extrapolation = names.hint("extrapolation")
        """How long a step may be. Beyond the delay, it relies on the last piece carried on."""
        self._speed = names.hint("speed", delay_shape) if delayed.moves else None
        """How fast the time that is read, t - delay, advanced at the start of the step."""
        is_long = delayed.is_shared or delayed.kept.values[0] is not delayed.delay.values[0]
        self._cursor = names.hint("cursors", delay_shape, kind="i") if is_long else None
        """The piece that was read at the last instant, where searches start. A fixed delay reads next to the tail."""
        self._last_read = names.hint("last_read", delay_shape) if delayed.moves else None

    def _delay(self, t: Node) -> Node:
        """Return the delay, or if the elements have their own, the shortest."""
        return reduce("min", self._delays(t))

    def _delays(self, t: Node, x: Node | None = None) -> Node:
        if self._delayed.moves:
            # At a step's end, a delay that jumps there still has its old value.
            latest = self._inputs.step_limit.get() - 2 * self._tolerance(t)
            t = where(t < latest, t, latest)
        return self._inputs.system.evaluate(self._delayed.delay, t, x).values[0]

    def _sought(self, t: Node, delay: Node) -> Node:
        """On a jump, an instant and a step's start take the side after it, and a step's end the side before."""
        tolerance = self._tolerance(t)
        return minimum(t + tolerance, self._inputs.step_limit.get() - tolerance) - delay

    def _approach(self, t: Node, wait: Node) -> Node:
        """Return the next time to land on before a jump comes out of a moving delay, after about `wait`.

        The reading may speed up, and a step that ends even just past the jump is wrong by a share of its whole length.
        So steps fall short of it until they are negligible.
        """
        tolerance = self._tolerance(t)
        is_near = wait < NEGLIGIBLE_TOLERANCES * tolerance
        return t + maximum(where(is_near, wait, APPROACH_SHARE * wait), 2 * tolerance)

    def _time_to_read(self, length: Node, element: Node | None = None) -> Node:
        """Return how long it takes to read on through a length of history, at the present speed, or one element's."""
        if not self._speed:
            return length
        return length / maximum(self._speed.get() if element is None else self._speed.at(element), SLOWEST_READING)

    def _tolerance(self, t: Node) -> Node:
        """Return the tolerance on a time that has been rounded twice, since the delay was added to it."""
        return 2 * time_tolerance(t, self._inputs.system.t_start.get())

    def start(self, t: Node) -> None:
        """Begin with a constant piece, which stands for all earlier time."""
        first = self._inputs.system.variables[self._delayed.symbol].get()
        header = PieceHeader(t, constant(1.0), constant(0.0), self._jump_remainder.get())
        self.ring.append(header, [first, *[full(first.shape, 0.0)] * DEGREE])
        assign({self.filled_until: t, self._next_out: 1})

    def output(self, t: Node, x: Node | None = None) -> Node:
        """Return the delayed signals at a time, and at the continuous states x if they are not the present ones."""
        system = self._inputs.system
        delay = self._delays(t, x)
        found = _look_up(self, 0, t, delay, self.ring.head.get())
        if self.trend:
            (present,) = system.evaluate(self._delayed.signal, t, x).values
            found = where(self._reads_trend(self.trend), present - self.trend.change(t, delay), found)
        if self._delayed.past is None:
            return found
        (past,) = system.evaluate(self._delayed.past, t if self._delayed.is_shared else t - delay).values
        return where(self._sought(t, delay) < system.t_start.get(), past, found)

    def _reads_trend(self, trend: InputTrend) -> Node:
        """Tell whether a step that is far longer than the delay is under way, and is not in the history yet."""
        inputs = self._inputs
        is_unfilled = (self.filled_until.get() <= inputs.step_start.get()) & (inputs.step_limit.get() < np.inf)
        return is_unfilled & (trend.longest_step.get() > 0)

    def follow_trend(self, trend: InputTrend, t: Node) -> None:
        """At the start of a step, give the trend the input at the history's end."""
        # How far the last piece may be carried on was never put to the test, if the trend served instead.
        self._extrapolation.set(where(trend.longest_step.get() > 0, 0.0, self._extrapolation.get()))
        longest = reduce("max", self._delays(t))
        with when(trend.wants_point(t, longest) & (self._jump_orders.get() == 0)):
            value = self._piece_at(self.ring.head.get() - 1, t)
            trend.add(t, value, longest, self._allowed_error(abs(value)))

    def as_short_line(self, trend: InputTrend, t: Node) -> ShortLine:
        """Return what the test for an unstable loop needs of this delay."""
        output = self.output(t)
        scale = where(trend.longest_step.get() > 0, self._allowed_error(abs(output)), 0.0)
        return ShortLine(self._delayed, output, self._delays(t), scale)

    def value(self, t: Node, delay: Node, head: Node, order: int = 0) -> Node:
        """Write the search for the delayed signals, or for a derivative of them."""
        return self._piece_at(self._piece_holding(self._sought(t, delay), head), t - delay, order)

    def _piece_holding(self, time: Node, head: Node, element: Node | None = None) -> Node:
        """Write the search for the last piece that starts by a time, for all signals or for one element."""
        ring = self.ring
        tail = ring.tail.get()
        piece = Variable.holding(tail)
        if self._cursor:
            piece.set(maximum(self._cursor.get() if element is None else self._cursor.at(element), tail))
            with loop(lambda: (piece.get() > tail) & (ring.header(piece.get()).start > time)):
                piece.set(piece.get() - 1)
        with loop(lambda: (piece.get() + 1 < head) & (ring.header(piece.get() + 1).start <= time)):
            piece.set(piece.get() + 1)
        return piece.get()

    def _piece_at(self, piece: Node, t: Node, order: int = 0, element: Node | None = None) -> Node:
        header = self.ring.header(piece)
        coefficients = self.ring.coefficients(piece, element)
        for _ in range(order):
            coefficients = [term * (2 * power / header.length) for power, term in enumerate(coefficients)][1:]
        place = 2 * (t - header.start) / header.length - 1
        return fold(lambda total, term: fma(total, place, term), reversed(coefficients))

    def arrive(self, t: Node) -> Arrival:
        """Forget what is too old, and find the jumps that come out now and next."""
        delays = self._delays(t)
        self._forget_before(t, delays, self._tolerance(t))
        self._follow_moving_delay(t, delays)
        return self._find_jumps(t, delays)

    def _find_jumps(self, t: Node, delay: Node) -> Arrival:
        if self._cursor:
            self._cursor.set(self._piece_holding(t - delay, self.ring.head.get()))
        return self._pass_pieces(t, delay, self._next_out)

    def _pass_pieces(self, t: Node, delay: Node, next_out: Variable, element: Node | None = None) -> Arrival:
        """Move `next_out` on to the first jump that has yet to come out, of all signals or of one element."""
        tolerance = self._tolerance(t)
        head = self.ring.head.get()
        orders = Variable.holding(0.0)
        remainder = Variable.holding(0.0)
        next_jump = Variable.holding(np.inf)
        with loop(lambda: (next_out.get() < head) & (next_jump.get() == np.inf)):
            jump_orders = self._orders_at_start(next_out.get(), element)
            comes_out, lateness = self.ring.header(next_out.get()).exit(delay, t)
            is_out = comes_out <= t + tolerance
            is_jump = jump_orders > 0
            is_awaited = ~is_out & is_jump
            if self._delayed.moves:  # One step of Newton's method, which each step of the solver repeats.
                comes_out = self._approach(t, self._time_to_read(lateness, element))
            assign(
                {
                    orders: where(is_out, maximum(orders.get(), jump_orders), orders.get()),
                    remainder: where(is_out & is_jump & (abs(lateness) <= tolerance), lateness, remainder.get()),
                    next_jump: where(is_awaited, comes_out, np.inf),
                    next_out: where(is_awaited, next_out.get(), next_out.get() + 1),
                }
            )
        return Arrival(next_jump.get(), orders.get(), remainder.get())

    def _orders_at_start(self, piece: Node, element: Node | None) -> Node:
        """Return how often a jump at the start of a piece is still to be landed on."""
        return self.ring.header(piece).jump_orders

    def _follow_moving_delay(self, t: Node, delay: Node) -> None:
        """Find how fast the history is being read. If the reading has gone back, its jumps are to come out again."""
        if not (self._speed and self._last_read):
            return
        system = self._inputs.system
        time, x = symbol(), symbol(system.state.shape)
        (slope,) = system.evaluate(system.derivative, t).values
        (growth,) = push_forward(system.evaluate(self._delayed.delay, time, x).values, {time: constant(1.0), x: slope})
        speed = 1 - rewrite([constant(0.0) if growth is None else growth], {time: t, x: system.state.get()})[0]
        read = self._sought(t, delay)
        self._await_again(read, read < self._last_read.get())
        assign({self._speed: where(abs(speed) < np.inf, speed, 1.0), self._last_read: read})

    def _await_again(self, read: Node, has_gone_back: Node) -> None:
        """Where the reading has gone back to a time, await the pieces after that."""
        with when(has_gone_back):
            self._next_out.set(self._piece_holding(read, self.ring.head.get()) + 1)

    def _forget_before(self, t: Node, delay: Node, tolerance: Node) -> None:
        ring, tail = self.ring, self.ring.tail
        head = ring.head.get()
        oldest = t - self._inputs.system.evaluate(self._delayed.kept, t).values[0] - tolerance
        with loop(lambda: (tail.get() + 1 < head) & (ring.header(tail.get() + 1).start < oldest)):
            tail.set(tail.get() + 1)
        is_invalid = ~((delay >= 0) & (delay < np.inf))
        has_outrun_history = (tail.get() > 0) & (ring.header(tail.get()).start > t - delay + tolerance)
        self._inputs.failures.check(pack([is_invalid, has_outrun_history], "b"), self._delayed.code, t)

    def note_jump(self, orders: Node, remainder: Node) -> None:
        """Note that the next piece does not go on smoothly from the last."""
        orders = maximum(self._jump_orders.get(), orders)
        assign({self._jump_orders: orders, self._jump_remainder: remainder, self._extrapolation: 0.0})
        if self.trend:
            self.trend.forget()

    def exit_of_new_jump(self, t: Node) -> Node:
        """Return when a jump that goes in now, and so has no piece yet, will come out."""
        delay = self._time_to_read(self._delay(t))
        comes_out_later = (self._jump_orders.get() > 0) & (delay > 16 * self._tolerance(t))
        return where(comes_out_later, self._exit_after(t, delay), np.inf)

    def _exit_after(self, t: Node, wait: Node) -> Node:
        return self._approach(t, wait) if self._delayed.moves else t + (wait + self._jump_remainder.get())

    def longest_step(self, t: Node) -> Node:
        """Return the longest step for which this history suffices."""
        covered = reduce("min", self._delays(t) / maximum(self._speed.get(), 1.0) if self._speed else self._delays(t))
        shortest = maximum(16 * self._tolerance(t), SHORTEST_STEP)
        longest = maximum(maximum(covered, shortest), self._extrapolation.get())
        by_trend = self.trend.longest_step.get() if self.trend else constant(0.0)
        return where(by_trend > 0, maximum(by_trend, shortest), longest)

    def resolved_step(self, t: Node) -> Node:
        """Return the longest step whose stages see all that comes out of the delay."""
        delay, head = self._delay(t), self.ring.head.get()
        return self._step_reading_from(self._piece_holding(self._sought(t, delay), head), t, delay)

    def _step_reading_from(self, piece: Node, t: Node, delay: Node, element: Node | None = None) -> Node:
        """Return the longest step that reads only a few pieces, from this one on."""
        head = self.ring.head.get()
        unread = piece + MOST_PIECES_READ
        length = self._time_to_read(self.ring.header(unread).start - t + delay, element)
        return where(unread < head, maximum(length, 16 * self._tolerance(t)), np.inf)

    def allow_finer_pieces(self) -> None:
        """With each new step, undo some of the coarsening that a noisy signal has caused."""
        self._finest_share.set(maximum(self._finest_share.get() / 16, FINEST_SHARE))

    def can_extend(self, t: Node) -> Node:
        """Tell whether the history stops short of a time, and has room for another piece."""
        return (self.filled_until.get() < t) & self.ring.has_room()

    def extend(self, end: Node) -> None:
        """Add a piece, or halve the next one if its signal needs more than one polynomial."""
        inputs = self._inputs
        start = self.filled_until.get()
        wanted = where(self._piece_length.get() > 0, self._piece_length.get(), np.inf)
        stop = where(fma(wanted, 1.25, start) >= end, end, start + wanted)
        length = stop - start
        samples, checks = self._sample(start, stop)
        values = [samples[:, at] for at in range(len(_NODES))]
        series = self._chebyshev_series(values, stop, length)
        tolerance = self._allowed_error(reduce("max", abs(samples), 1))
        errors = (abs(series[-1]) + abs(series[-2])) / tolerance
        error = reduce("max", errors)
        shortest = (end - inputs.step_start.get()) * self._finest_share.get() + 16 * self._tolerance(stop)
        # Halving a piece in which a moving delay leaves its range finds the time at which it does.
        must_halve = (error > 1) | reduce("any", checks.fails) if self._delayed.moves else error > 1
        is_rough = must_halve & (length > shortest)
        inputs.failures.check(checks.fails & ~is_rough if self._delayed.moves else checks.fails, checks.code, stop)
        holds_jump = (error > ERROR_OF_A_JUMP) & (self._unlocated_jumps.get() < MOST_UNLOCATED_JUMPS)
        with when(is_rough):
            self._piece_length.set(length / 2)
        with when(~is_rough):
            previous = self.ring.head.get() - 1
            steps = abs(self._piece_at(previous, start) - values[0]) > 10 * tolerance
            starts_with_step = reduce("any", steps)
            if self._delayed.jump_code is not None:
                inputs.failures.check(stack([starts_with_step | holds_jump]), self._delayed.jump_code, start)
            extrapolation_error = reduce("max", abs(self._piece_at(previous, stop) - values[-1]) / tolerance)
            powers = [weighted(row, series, constant(1.0)) for row in _TO_POWERS]
            # A jump that nothing has located moves to the start of its piece, and is landed on like any other.
            coefficients = [where(holds_jump, values[-1], powers[0] + values[DEGREE // 2])]
            coefficients += [where(holds_jump, 0.0, power) for power in powers[1:]]
            jumping = (holds_jump & (errors > ERROR_OF_A_JUMP)) | (steps & (self._jump_orders.get() > 0))
            orders = self._orders_of_new_piece(jumping)
            self.ring.append(PieceHeader(start, length, orders, self._jump_remainder.get()), coefficients)

            next_length = where(stop < end, 2 * length, minimum(maximum(2 * length, wanted), 4 * wanted))
            unlocated = self._unlocated_jumps.get() + holds_jump - MOST_UNLOCATED_JUMPS * length / self._delay(stop)
            is_noise = (error > 1) & ~holds_jump
            assign(
                {
                    self.filled_until: stop,
                    self._jump_orders: 0.0,
                    self._jump_remainder: 0.0,
                    self._piece_length: where(holds_jump, np.inf, next_length),
                    self._unlocated_jumps: maximum(unlocated, 0.0),
                    self._finest_share: minimum(where(is_noise, 16.0, 1.0) * self._finest_share.get(), 1.0),
                    self._extrapolation: length * _trusted_lengths(extrapolation_error),
                }
            )

    def _orders_of_new_piece(self, jumping: Node) -> Node:
        """Return the orders of the jump that the next piece starts with, given which signals' values jump there."""
        return where(reduce("any", jumping), JUMP_ORDERS, self._jump_orders.get())

    def _allowed_error(self, magnitude: Node) -> Node:
        inputs = self._inputs
        if inputs.atol is not None:
            return fma(inputs.rtol, magnitude, inputs.atol)
        peak = where((magnitude > self._peak.get()) & (magnitude < np.inf), magnitude, self._peak.get())
        self._peak.set(peak)
        return fma(maximum(inputs.rtol, 16 * ROUNDING), fma(SMALLEST_SHARE, peak, magnitude), NO_TOLERANCE)

    def _sample(self, start: Node, stop: Node) -> tuple[Node, Part]:
        """Return the signals at the Chebyshev nodes of an interval in the last step, as (signal, node), and checks."""
        system = self._inputs.system
        time = symbol()
        times = stack([start, *(fma(stop - start, float(node + 1) / 2, start) for node in _NODES[1:-1]), stop])
        x = self._inputs.interpolant.at(time) if system.state.size else None
        part = system.evaluate(self._delayed.signal, time, x)
        samples, fails = batch([part.values[0], part.fails], {time: times}, len(_NODES))
        return samples, Part([], reduce("any", fails, 1), part.code)

    def _chebyshev_series(self, values: list[Node], stop: Node, length: Node) -> list[Node]:
        """Return the series of the samples less the middle one. Taking that out keeps a constant exact."""
        middle = values[DEGREE // 2]
        offsets = [where(value == middle, 0.0, value - middle) for value in values]
        series = [weighted(row, offsets, constant(1.0)) for row in _TO_CHEBYSHEV]
        # Carried on beyond its piece, a term of mere rounding noise would grow a hundred thousand times.
        noise = 4 * ROUNDING * abs(middle) + abs(series[1]) * (2 * self._tolerance(stop) / length)
        return [*series[:2], *(where(abs(term) <= noise, 0.0, term) for term in series[2:])]


def _trusted_lengths(error: Node) -> Node:
    """Return how many of its lengths a piece may be carried on, given the last one's error over the tolerance."""
    return where(error < 1e-6, 3.0, where(error < 1e-3, 1.5, where(error < 0.03, 1.0, 0.5)))
