"""Searches the last step for the first time at which a guard changes sides."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from wireloom.dynamics.events.pile_ups import PileUps
from wireloom.dynamics.events.quartics import NODES, may_hide_zeros
from wireloom.dynamics.events.roots import first_negative
from wireloom.dynamics.events.sides import ON_ZERO, GuardSides
from wireloom.dynamics.solvers.stepping import Problem, StepPolynomial
from wireloom.dynamics.solvers.tolerances import is_below_tolerance
from wireloom.dynamics.solvers.vector_math import larger, sign, smaller
from wireloom.dynamics.system import Guards, System
from wireloom.dynamics.timebase import ROUNDING
from wireloom.ir.node import Node, constant, symbol
from wireloom.ir.primitives.elementwise import fma, where
from wireloom.ir.primitives.movement import full, stack
from wireloom.ir.primitives.reductions import reduce
from wireloom.ir.program import Variable, assign, loop, when
from wireloom.ir.transforms.derivatives import batch
from wireloom.ir.transforms.selecting import choices_from

FEWEST_INTERVALS = 1000
"""A run is searched in at least so many, if its guards read the time, which no solver's step has to resolve."""
MANY_GUARDS = 32
"""So many guards fill the processor's vectors by themselves."""
FIRST_SHARE = 1024
"""The first interval is this many times shorter than its step, as is one in which a guard first takes a side."""


class _Bracket(NamedTuple):
    """The variables of one search. Once it has found a crossing, that lies between `left` and `right`."""

    left: Variable
    right: Variable
    facing: Variable
    """For each guard that crosses in the bracket, the side that it leaves, and 0 for the others."""
    ends: Variable
    """How far the nearest of those guards is from crossing, at both ends."""


GuardsAt = Callable[[Node, Node], Node]
"""The guards at a time in the last step, with the states of a second time, which is mostly the same."""


def guards_along_step(system: System, guards: Guards, polynomial: Callable[[], StepPolynomial]) -> GuardsAt:
    """Return the function for all guards. It interpolates only the states that they read."""
    picks = choices_from(system.x, guards.values.values)

    def guards_at(t: Node, states_at: Node) -> Node:
        step = polynomial()
        parts = {pick: step.part(pick).at(states_at) for pick in picks}
        (values,) = system.evaluate(guards.values, t, step.at(states_at), parts).values
        # A step must not keep a comparison where it has turned NaN.
        return where(values == values, values, 0.0) if guards.signs else values

    return guards_at


class SearchState(NamedTuple):
    """What lasts from one search to the next."""

    found: Variable
    """The last search found a crossing, which has not been judged yet."""
    interval: Variable


class CrossingSearch:
    """Walks along a step in intervals, each halved until a quartic through the guards shows no hidden crossing."""

    def __init__(
        self,
        problem: Problem,
        state: SearchState,
        guards_at: GuardsAt,
        sides: GuardSides,
        pile_ups: PileUps,
        has_fixed_step: bool,
    ) -> None:
        assert problem.system.guards
        self._problem = problem
        self._guards = problem.system.guards
        self._guards_at = guards_at
        self._sides = sides
        self._pile_ups = pile_ups
        self._has_fixed_step = has_fixed_step
        self.found, self._interval = state

    @contextmanager
    def locating(self, start: Node, end: Node, until: Node) -> Iterator[Node]:
        """If a guard changes sides in the last step, up to a time, run the body with the first time that one does."""
        bracket = _Bracket(
            left=Variable.holding(start),
            right=Variable.holding(start),
            facing=Variable.holding(full(self._sides.side.shape, 0.0)),
            ends=Variable.holding(full((2,), 0.0)),
        )
        self._scan(start, until, ~self._leaving_flatly(start, end), bracket)

        def nearest(t: Node) -> Node:
            facing = bracket.facing.get()
            distance = facing * (self._guards_at(t, t) - self._sides.level.get())
            return reduce("min", where(facing != 0, distance, np.inf))

        with when(self.found.get()):
            yield first_negative(nearest, bracket.left.get(), bracket.right.get(), *bracket.ends.get())

    def pass_over(self, length: Node) -> None:
        """Note a step along which every guard is known to keep clear of 0, as a search of it would."""
        assign(
            {self._interval: larger(self._interval.get(), length), self._sides.state.bounces: 0.0, self.found: False}
        )

    def _scan(self, start: Node, end: Node, is_watched: Node, bracket: _Bracket) -> None:
        """Move the bracket along the step, until it holds a crossing or has passed the end."""
        sides = self._sides
        length = end - start
        finest = Variable.holding(4 * ROUNDING * length)
        widest = constant(np.inf)
        if sides.read_time and not self._has_fixed_step:
            widest = (self._problem.horizon - self._problem.system.t_start.get()) / FEWEST_INTERVALS
        touches_count_from = self._pile_ups.touches_ignored_until(length)
        self.found.set(False)
        with loop(lambda: (bracket.left.get() < end) & ~self.found.get()):
            a = bracket.left.get()
            narrowest = fma(4 * ROUNDING, abs(a), smaller(finest.get(), length / 16))
            wanted = where(self._interval.get() > 0, self._interval.get(), length / FIRST_SHARE)
            width = larger(smaller(wanted, widest), narrowest)
            b = where(fma(width, 1.25, a) >= end, end, a + width)
            times = [a, *(fma(b - a, float(node), a) for node in NODES[1:-1]), b]
            samples = self._guards_at_each(times, times)
            gaps = [sample - sides.level.get() for sample in samples]

            takes_first_side = ((gaps[2] != 0) | (gaps[-1] != 0)) & (width > length / FIRST_SHARE)
            is_doubtful = where(sides.side.get() == 0, takes_first_side, may_hide_zeros(gaps, sides.read_time))
            is_unsure = reduce("any", is_watched & is_doubtful)
            # A guard of mere rounding noise is never sure, so the search grows coarser as it fails, and as it goes on.
            finest.set(where(is_unsure, where(width > narrowest, 1.001, 1.25) * finest.get(), finest.get()))
            halves = is_unsure & (width > narrowest)
            with when(halves):
                self._interval.set(smaller(b - a, width) / 2)
            with when(~halves):
                facing, crosses = self._crossing(gaps, is_watched, b == end, a > touches_count_from)
                found = reduce("any", crosses)
                nearest = [reduce("min", where(crosses, facing * gap, np.inf)) for gap in (gaps[0], gaps[-1])]
                self._pass_interval(gaps[-1], samples[-1], crosses, found)
                assign(
                    {
                        self.found: found,
                        self._interval: where(found, width, smaller(2 * width, larger(width, 4 * (b - a)))),
                        bracket.facing: where(crosses, facing, 0.0),
                        bracket.ends: stack(nearest),
                        bracket.left: where(found, a, b),
                        bracket.right: b,
                    }
                )

    def _crossing(self, gaps: list[Node], is_watched: Node, ends_step: Node, touches_count: Node) -> tuple[Node, Node]:
        """Return the side that each guard would leave in an interval, and whether it does."""
        side = self._sides.side.get()
        first, last = gaps[0], gaps[-1]
        if signs := self._guards.signs:
            # A switch also changes where its guard comes to rest on 0, and where it leaves again.
            rests = ~(abs(signs.get()) > 0)
            facing = where(rests, -where(is_watched, sign(last), side), side)
            counts = is_watched | rests
            touches = (last == 0) & ~rests
        else:
            facing = side
            counts = is_watched
            # Reaching 0 needs a look at a step's end, and where resting there makes a guard ready again.
            touches = (last == 0) & (side * first > 0) & (ends_step | (side * self._sides.directions > 0))
        return facing, counts & ((facing * last < 0) | (touches & touches_count))

    def _pass_interval(self, gap: Node, value: Node, crosses: Node, found: Node) -> None:
        """At an interval's end, give new guards their side, and forget the bounces of those that are clear of 0."""
        sides, bounces = self._sides, self._sides.state.bounces
        side = sides.side.get()
        is_clear = ~crosses & (side * value > 0)
        assign(
            {
                sides.side: where((side == 0) & ~found, sign(gap), side),
                sides.level: where(is_clear & ~found, 0.0, sides.level.get()),
                bounces: where(is_clear, 0.0, bounces.get()),
            }
        )

    def _leaving_flatly(self, start: Node, end: Node) -> Node:
        """Tell which guards the states take away from 0 like a high power of time, and give those their side.

        The interpolant of such a step dips to the wrong side, so only its ends count.
        """
        sides = self._sides
        leaving = Variable.holding(full(sides.side.shape, False))
        with when(reduce("any", sides.is_flat.get())):
            side = sides.side.get()
            is_flat = sides.is_flat.get()
            samples = self._guards_at_each([start, end, end], [start, end, start])
            first, last, by_time_alone = (sample - sides.level.get() for sample in samples)
            is_untrusted = self._has_fixed_step or is_below_tolerance(self._problem, last)
            rises_steeply = (abs(last) >= 8 * abs(first)) & is_untrusted
            stays = abs(last) <= ON_ZERO
            # A guard of two states can stay on 0 with one of them while the other dips.
            counts = ~stays | (self._has_fixed_step and not sides.read_time)
            moved_by_states = (side * last >= 0) & (by_time_alone == first)
            leaves = is_flat & counts & moved_by_states & (rises_steeply | (abs(first) <= ON_ZERO))
            new_side = where(leaves & ~stays, sign(last), side)
            assign({leaving: leaves, sides.is_flat: leaves | (is_flat & stays), sides.side: new_side})
        return leaving.get()

    def _guards_at_each(self, times: list[Node], states_at: list[Node]) -> list[Node]:
        """Return the guards at several times: in vectors along the guards if they are many, else along the times."""
        if self._sides.side.size >= MANY_GUARDS:
            return list(map(self._guards_at, times, states_at))
        given = {symbol(): stack(times)} | ({} if states_at is times else {symbol(): stack(states_at)})
        unknowns = list(given)
        (samples,) = batch([self._guards_at(unknowns[0], unknowns[-1])], given, len(times))
        return [samples[:, at] for at in range(len(times))]
