"""All delays of a system, and the jumps that travel through them."""

from functools import reduce as fold

import numpy as np

from wireloom.dynamics.failures import Failures
from wireloom.dynamics.loop.controls import Controls, LoopOptions
from wireloom.dynamics.loop.delay_history import JUMP_ORDERS, DelayHistory, HistoryInputs
from wireloom.dynamics.loop.shared_history import SharedHistory
from wireloom.dynamics.loop.short_delays import may_be_short, may_oscillate
from wireloom.dynamics.solvers.stepping import Interpolant
from wireloom.dynamics.state_names import StateNames
from wireloom.dynamics.system import System
from wireloom.dynamics.timebase import ROUNDING, just_before
from wireloom.ir.node import Node, constant
from wireloom.ir.primitives.elementwise import maximum, minimum, where
from wireloom.ir.program import Variable, assign, when

FIXED_STEP_RTOL = 1e-8
FIXED_STEP_ATOL_SHARE = 1e-3
"""A fixed step has no tolerances of its own, so its histories get tight ones."""


class Delays:
    """A history for each delay. In `system`, the delayed signals are looked up in those."""

    def __init__(
        self,
        system: System,
        names: StateNames,
        failures: Failures,
        interpolant: Interpolant,
        controls: Controls,
        options: LoopOptions,
    ) -> None:
        self.histories: list[DelayHistory] = []
        outputs = {
            delayed.symbol: lambda t, x, number=number: self.histories[number].output(t, x)
            for number, delayed in enumerate(system.delays)
        }
        earlier = {
            before: lambda t, x, output=outputs[delayed]: output(just_before(t, controls.t_start.get()), x)
            for delayed, before in system.earlier.items()
        }
        self.system = system.with_functions({**outputs, **earlier})
        self._step_start = names.hint("step_start")
        self.step_limit = names.state("step_limit")
        """The instant that the steps are heading for. At an instant it is infinite."""
        atol = controls.atol.get() * FIXED_STEP_ATOL_SHARE if options.has_fixed_step else controls.atol.get()
        inputs = HistoryInputs(
            system=self.system,
            failures=failures,
            interpolant=interpolant,
            rtol=constant(FIXED_STEP_RTOL) if options.has_fixed_step else controls.rtol.get(),
            atol=atol if options.has_one_atol else None,
            step_start=self._step_start,
            step_limit=self.step_limit,
        )
        are_short = may_be_short(system) if options.is_adaptive else [False] * len(system.delays)
        for number, delayed in enumerate(system.delays):
            kind = SharedHistory if delayed.is_shared else DelayHistory
            self.histories.append(kind(delayed, names.within(str(number)), inputs, are_short[number]))
        integrated = set(system.derivative.symbols) if options.is_adaptive else set()
        self._integrated = [
            self.histories[number] for number, each in enumerate(system.delays) if each.symbol in integrated
        ]
        """The histories that an adaptive solver's slopes read."""

    def start(self, t: Node) -> None:
        """Begin each history with its first value."""
        self.step_limit.set(np.inf)
        for history in self.histories:
            history.start(t)

    def has_room(self) -> Node:
        """Tell whether every history can take another piece."""
        return fold(Node.__and__, (history.ring.has_room() for history in self.histories))

    def are_filled(self, t: Node) -> Node:
        """Tell whether every history reaches up to a time."""
        return fold(Node.__and__, (history.filled_until.get() >= t for history in self.histories))

    def next_jump(self, t: Node, jumped: Variable) -> Node:
        """Return when a jump next comes out of a delay. `jumped` tells of one now, and is set if one comes out now."""
        arrivals = [history.arrive(t) for history in self.histories]
        orders_out = fold(maximum, (arrival.orders for arrival in arrivals))
        with when(jumped.get() | (orders_out > 0)):
            orders_in = where(jumped.get(), JUMP_ORDERS, orders_out - 1)
            remainder = fold(lambda one, other: where(one == 0, other, one), (each.remainder for each in arrivals))
            for history in self.histories:
                history.note_jump(orders_in, remainder)
            jumped.set(True)
        entering = [history.exit_of_new_jump(t) for history in self.histories]
        return fold(minimum, [*(arrival.next_jump for arrival in arrivals), *entering])

    def step_end(self, t: Node, end: Node) -> Node:
        """Return the end of a step, shortened if it would need a history that does not exist yet."""
        self._step_start.set(t)
        for history in self.histories:
            history.allow_finer_pieces()
        self._follow_trends(t)
        longest = fold(minimum, (history.longest_step(t) for history in self.histories))
        longest = fold(minimum, (history.resolved_step(t) for history in self._integrated), longest)
        remaining = end - t
        is_short_enough = remaining <= longest + 2 * ROUNDING * abs(end)
        return where(is_short_enough, end, t + where(remaining < 2 * longest, remaining / 2, longest))

    def _follow_trends(self, t: Node) -> None:
        """Find the delays that the next step may be far longer than."""
        trends = {history: history.trend for history in self.histories if history.trend}
        if not trends:
            return
        for history, trend in trends.items():
            history.follow_trend(trend, t)
        with when(fold(maximum, (trend.longest_step.get() for trend in trends.values())) > 0, rare=True):
            lines = [history.as_short_line(trend, t) for history, trend in trends.items()]
            with when(may_oscillate(self.system, lines, t)):
                assign({trend.longest_step: 0.0 for trend in trends.values()})
