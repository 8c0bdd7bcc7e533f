"""Tells a solver that has stalled from one that merely has far to go.

When the end is very many steps away, windows of attempts take turns at the tolerance and at a hundredth of it. On a
smooth solution, the tighter tolerance makes a fifth-order method's steps 0.4 times as long. Steps that shrink a
hundredfold are chattering: following a switch back and forth, as far as the tolerance lets them. Steps that keep their
length are held by stiffness.
"""

import numpy as np

from wireloom.dynamics.solvers.stepping import Problem
from wireloom.ir.node import Node
from wireloom.ir.primitives.elementwise import maximum, where
from wireloom.ir.program import assign

WINDOW = 1000
"""The attempts over which the mean step is measured."""
TIGHTENING = 100.0
SKIPPED_WINDOWS = 50
"""After a test that finds nothing wrong, so many windows pass before the next."""
HEADWAY = 2.0
"""No test starts while the mean step grows by this factor in a window, as it does when a transient dies away."""
PATIENCE = 2e7
"""Roughly the operations that a stalled solver may take: a fraction of a second, as a Stop may yet come."""


class StallDetector:
    """Counts a solver's attempts, and at the end of each window judges their mean step."""

    def __init__(self, problem: Problem, handles_stiffness: bool) -> None:
        names = problem.names.within("stalls")
        self._problem = problem
        self._handles_stiffness = handles_stiffness
        self._most_stalled_attempts = float(np.clip(PATIENCE / (30 + problem.work), 10 * WINDOW, None))
        self._attempts = names.hint("attempts")
        """Those of this window. The count starts below 0 by the skipped attempts."""
        self._skipped = names.hint("skipped")
        self._restarts = names.hint("restarts")
        self._window_start = names.hint("window_start")
        """Counted from the start of the run."""
        self._last_mean_step = names.hint("last_mean_step")
        self._bad_tests = names.hint("bad_tests")
        self._extra_error_factor = names.hint("extra_error_factor")
        self._is_testing = names.hint("is_testing", kind="b")

    def error_factor(self) -> Node:
        """Return the factor for a step's squared error, which is 1 outside a window at the tighter tolerance."""
        return self._extra_error_factor.get() + 1

    def step_factor(self) -> Node:
        """Return the factor for a limit on the step that is no sign of a stall. It shrinks as accurate steps do."""
        return where(self.is_tight(), TIGHTENING**-0.2, 1.0)

    def is_tight(self) -> Node:
        """Tell whether this window runs at the tighter tolerance."""
        return self._extra_error_factor.get() > 0

    def is_testing(self) -> Node:
        """Tell whether this window is one of the two of a test."""
        return self._is_testing.get()

    def count_restart(self) -> None:
        """Count a restart of the solver, such as one after an event."""
        self._restarts.set(self._restarts.get() + 1)

    def count_attempt(self) -> Node:
        """Count an attempt, and tell whether the window is full."""
        attempts = self._attempts.get() + 1
        self._attempts.set(attempts)
        return attempts >= WINDOW

    def end_window(self, t: Node, next_instant: Node, shortest_step: Node, has_stalled: Node) -> Node:
        """Judge a window. Return the failure code for the first state, or 0 if the run may go on."""
        system = self._problem.system
        was_tight = self.is_tight()
        usual_step = self._last_mean_step.get()
        elapsed = t - system.t_start.get()
        mean_step = (elapsed - self._window_start.get()) / (self._attempts.get() + self._skipped.get())
        time_left = self._problem.horizon - t

        chatters = where(has_stalled, usual_step < 100 * TIGHTENING * shortest_step, mean_step < 0.1 * usual_step)
        # Instants, events and delays also set a step that the tolerance does not change.
        chooses_own_steps = (next_instant - t > 10 * mean_step) & (10 * self._restarts.get() < self._attempts.get())
        is_hopeless = time_left > 100 * self._most_stalled_attempts * mean_step
        is_stiff = chooses_own_steps & (mean_step > 0.8 * usual_step) & is_hopeless
        is_bad = chatters if self._handles_stiffness else chatters | is_stiff

        bad_tests = maximum(self._bad_tests.get() + where(was_tight, where(is_bad, 1.0, -2.0), 0.0), 0.0)
        skipped = where(was_tight & (bad_tests == 0), float(SKIPPED_WINDOWS * WINDOW), 0.0)
        is_far = time_left > 10 * self._most_stalled_attempts * mean_step
        gathers_pace = ~self._is_testing.get() & (mean_step > HEADWAY * usual_step)
        tests_next = where(was_tight, bad_tests > 0, is_far & ~gathers_pace)
        tightens_next = tests_next & self._is_testing.get() & ~was_tight
        assign(
            {
                self._attempts: -skipped,
                self._skipped: skipped,
                self._restarts: 0.0,
                self._window_start: elapsed,
                self._last_mean_step: mean_step,
                self._bad_tests: where(tests_next, bad_tests, 0.0),
                self._is_testing: tests_next,
                self._extra_error_factor: where(tightens_next, TIGHTENING**2, 0.0),
            }
        )
        gives_up = was_tight & (2 * WINDOW * bad_tests >= self._most_stalled_attempts)
        return where(gives_up, where(chatters, system.chatter_code, system.stiffness_code), 0.0)
