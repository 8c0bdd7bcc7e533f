"""Step size control, for every adaptive solver."""

import numpy as np

from wireloom.dynamics.failures import not_finite
from wireloom.dynamics.solvers.bumps import Bumps
from wireloom.dynamics.solvers.resolution import Resolution
from wireloom.dynamics.solvers.stall_detection import StallDetector
from wireloom.dynamics.solvers.stepping import Problem, StepAttempt, Stepper
from wireloom.dynamics.solvers.tolerances import NO_TOLERANCE, Tolerances
from wireloom.dynamics.solvers.trials import Scheme, StepSpan, StepVerdict, Trial
from wireloom.dynamics.solvers.vector_math import RECIPROCAL_SCALE, larger, rough_power, rough_reciprocal, smaller
from wireloom.dynamics.timebase import ROUNDING, TINY_TIME
from wireloom.ir.node import Node, constant
from wireloom.ir.primitives.elementwise import fma, where
from wireloom.ir.primitives.reductions import dot_along, reduce
from wireloom.ir.program import Variable, assign, when

SAFETY = 0.9
"""The next step is this part of the one that would just meet the tolerance, so that few are rejected."""
LEAST_GROWTH = 0.2
MOST_GROWTH = 10.0
"""The bounds on the ratio of one step to the last."""
STRETCH = 1.01
"""A step may grow by this factor to reach the next instant, which spares a tiny one after it."""
FEWEST_STEPS = 16
FEWEST_FORCED_STEPS = 100
"""Without `dt`, a run takes at least so many steps; more if its equations read the time, and so may hold a pulse."""
FEWEST_OPAQUE_STEPS = 1000
"""The same if they call Python, whose pulses only the stages can find. They find what the default rows show."""
JUMP_UNDERESTIMATE = 200.0
"""How many times the error of a step across a jump can exceed its estimate."""
HELPFUL_SHARE = 0.5
"""The tolerances' exceptions have helped a trial if they leave less than this share of its total error."""
MOST_SHARING = 4
"""With one `atol`, errors are averaged over the states, but over no more than so many: idle ones would loosen it."""
MOST_LEAD = 4096.0
"""By how many of its shortest steps the time may run ahead of the states. A solution that needs more blows up."""
UNRESOLVED_SHARE = 1e-10
"""A step of this share of the run so far need not resolve the slope. That ends the approach to an argument's jump."""


def _shortest_step(t: Node) -> Node:
    """Return the least by which a step moves the time on."""
    # Below 8 ulp, a step that is made a little shorter could round to the same step again.
    return fma(abs(t), 2 * ROUNDING, TINY_TIME)


class AdaptiveStepper(Stepper):
    """Chooses each step from the error of the last. `order` is the power of the step that the estimate goes with.

    A step's total error is the square of a norm of the errors over their tolerances. It passes if that is at most 1.

    A step may be shorter than the time can resolve. The time then moves on by the least that it can, and so leads the
    states by some roundings, which the next longer step makes up.
    """

    def __init__(self, problem: Problem, tolerances: Tolerances, scheme: Scheme, order: int) -> None:
        self._problem = problem
        self._tolerances = tolerances
        self._scheme = scheme
        self._order = order
        self._lead = problem.names.hint("lead")
        self._next_rescue = problem.names.hint("next_rescue")
        """A solver that is stuck again before this time, counted from the start of the run, has failed."""
        self._step_size = problem.names.hint("step_size")
        self._slope = problem.names.hint("slope", (problem.size,))
        self._jump_before = problem.names.hint("jump_before")
        """The end of the last step that failed as if across a jump, counted from the start of the run."""
        self._excuses_until = problem.names.hint("excuses_until") if tolerances.has_exceptions else None
        """A trial that starts by this time, counted from the start of the run, may use the tolerances' exceptions."""
        self._stalls = StallDetector(problem, scheme.handles_stiffness)
        self._resolution = Resolution(problem)
        self._bumps = Bumps(problem.system)
        self._duration = problem.horizon - problem.system.t_start.get()
        fewest = FEWEST_FORCED_STEPS if problem.reads_time else FEWEST_STEPS
        share = self._duration * (1 / (FEWEST_OPAQUE_STEPS if problem.is_opaque else fewest))
        default = smaller(larger(share, 16 * _shortest_step(problem.horizon)), 1e300)
        self._largest_step = where(problem.largest_step < np.inf, problem.largest_step, default)

    def restart(self, t: Node, x: Node, end: Node) -> None:
        part = self._problem.shared_slope(t, x)
        self._problem.failures.check_part(part, t)
        self._slope.set(part.values[0])
        self._stalls.count_restart()
        self._scheme.restart()
        with when(self._step_size.get() == 0):
            first_step = self._first_step(t, x, part.values[0])
            self._step_size.set(first_step)
            self._tolerances.start(x, first_step)

    def _first_step(self, t: Node, x: Node, slope: Node) -> Node:
        """Return the step that would meet the tolerance if x changed exponentially."""
        scale = self._tolerances.usual(x, x)
        has_scale = scale > NO_TOLERANCE
        ratios = (where(has_scale, values / scale, 0.0) for values in (x, slope))
        size, speed = (dot_along(ratio, ratio, 0) for ratio in ratios)
        guess = np.sqrt((1 + size) / speed) * rough_power(1 + size, -0.5 / self._order)
        # At rest, or from 0 with no absolute tolerance, the equations offer no scale of time. Then the run must.
        fallback = 1e-4 * where(self._duration < np.inf, self._duration, 1.0)
        guess = where((guess > 0) & (guess < np.inf), guess, fallback)
        return larger(smaller(guess, self._largest_step), 16 * _shortest_step(t))

    def attempt(self, t: Node, x: Node, end: Node) -> StepAttempt:
        planned, slope = self._step_size.get(), self._slope.get()
        is_unresolved = (planned < _shortest_step(t)) | (self._lead.get() > 0)
        step = self._interval(t, planned, end, is_unresolved)
        trial = self._scheme.trial(step, x, slope)
        allowed, kept = self._tolerances.of_trial(step, x, slope, trial)
        errors, total_error, allowed = self._measure(step, x, slope, trial, allowed)
        accepted = total_error <= 1

        def measure(other: Node) -> Node:
            ratios = other * rough_reciprocal(allowed)
            return self._total_error(ratios, constant(1 / RECIPROCAL_SCALE), self._stalls.error_factor())

        usual = self._following_step(planned, step.length, total_error)
        verdict = StepVerdict(trial.x, accepted, total_error, allowed, measure, planned, usual)
        following = smaller(trial.conclude(verdict), self._largest_step)
        shortest = fma(t - self._problem.system.t_start.get(), UNRESOLVED_SHARE, 16 * _shortest_step(t))
        if self._resolution.calls:
            resolved = self._resolution.judge(step, x, where(accepted, trial.x, np.nan), following, shortest)
            accepted = accepted & resolved.passes
            following = smaller(resolved.longest * self._stalls.step_factor(), following)
        if self._bumps.factors.values:
            is_leapt = self._bumps.is_leapt(step, x, where(accepted, trial.x, x)) & (step.length > 2 * shortest)
            following = where(accepted & is_leapt, smaller(step.length / 2, following), following)
            accepted = accepted & ~is_leapt
        self._step_size.set(following)
        # Only an attempt with some error shows which state is at fault.
        ends_window = self._stalls.count_attempt() & (total_error > 0.01)
        with when(is_unresolved | ends_window, rare=True):
            lead = where(accepted, (step.end - t) + self._lead.get() - step.length, self._lead.get())
            self._lead.set(lead)
            has_stalled = (following < TINY_TIME) | (lead > MOST_LEAD * _shortest_step(t))
            with when(has_stalled | ends_window):
                self._diagnose(t, end, trial, abs(errors), has_stalled)
        kept = {self._slope: trial.slope, **kept}
        return StepAttempt(accepted, step.end, trial.x, trial.polynomial, kept, is_multistep=trial.is_multistep)

    def _interval(self, t: Node, planned: Node, next_instant: Node, is_unresolved: Node) -> StepSpan:
        """Return the times of the next step. `is_unresolved` tells that it is too short for the time, or has a lead."""

        def end_after(advance: Node) -> Node:
            return where(fma(advance, STRETCH, t) >= next_instant, next_instant, t + advance)

        end = Variable.holding(end_after(planned))
        length = Variable.holding(end.get() - t)
        with when(is_unresolved, rare=True):
            lead, shortest = self._lead.get(), _shortest_step(t)
            advance = larger(planned - lead, shortest)
            owed = (end_after(advance) - t) + lead
            assign({end: end_after(advance), length: where(advance > shortest, owed, smaller(planned, owed))})
        return StepSpan(t, end.get(), length.get())

    def _following_step(self, planned: Node, taken: Node, total_error: Node) -> Node:
        growth = rough_power(total_error, -0.5 / self._order, SAFETY)
        # A step that was cut short to land on an instant says nothing against the longer one planned.
        least = where(growth > 1, planned, taken * LEAST_GROWTH)
        most = larger(taken * MOST_GROWTH, planned)
        return smaller(larger(taken * growth, least), most)

    def _measure(self, step: StepSpan, x: Node, slope: Node, trial: Trial, allowed: Node) -> tuple[Node, Node, Node]:
        """Return numbers in proportion to the errors over their tolerances, the total error, and the tolerances.

        Those are raised where their exceptions are used.
        """
        unit = trial.unit * (1 / RECIPROCAL_SCALE)
        factor = where(reduce("any", trial.fails), np.inf, self._stalls.error_factor())
        is_near_jump = self._is_near_jump(step)
        factor = where(is_near_jump & ~self._stalls.is_testing(), JUMP_UNDERESTIMATE**2 * factor, factor)
        # A state that is not finite makes its error infinite or NaN here, which rejects the step.
        errors = Variable.holding(trial.error * rough_reciprocal(allowed))
        total = Variable.holding(self._total_error(errors.get(), unit, factor))
        raised = Variable.holding(allowed)
        if self._excuses_until:
            # Most failures need only a shorter step. So exceptions wait for a repeat, unless they helped last time.
            elapsed, before = step.start - self._problem.system.t_start.get(), total.get()
            with when(before > 1, rare=True):
                with when(elapsed <= self._excuses_until.get()):
                    leaving_zero, rounding = self._tolerances.exceptions(step, x, slope, trial, self._largest_step)
                    counts = where(abs(trial.error * trial.unit) <= rounding, 0.0, 1.0)
                    errors.set(counts * (trial.error * rough_reciprocal(allowed + leaving_zero)))
                    total.set(self._total_error(errors.get(), unit, factor))
                    raised.set(larger(rounding, allowed + leaving_zero))
                self._excuses_until.set(where(total.get() < HELPFUL_SHARE * before, np.inf, elapsed))
        if self._problem.may_switch:
            failed_badly = ~is_near_jump & (total.get() > 100.0)
            end = step.end - self._problem.system.t_start.get()
            self._jump_before.set(where(failed_badly, end, self._jump_before.get()))
        return errors.get(), total.get(), raised.get()

    def _total_error(self, errors: Node, unit: Node, factor: Node) -> Node:
        """Return a factor times the mean square of `errors*unit`, or more where the mean would hide the largest."""
        size = self._problem.size
        if self._problem.atol is None:
            worst = reduce("max", abs(errors))
            return (worst * unit) * (worst * (unit * factor))
        if size <= MOST_SHARING:
            return dot_along(errors, errors, 0) * (unit * unit * (1 / size)) * factor
        squares = (errors * unit) * (errors * unit)
        return larger(reduce("sum", squares) / size, reduce("max", squares) / MOST_SHARING) * factor

    def _is_near_jump(self, step: StepSpan) -> Node:
        """Tell whether a step lies in one that failed badly. An estimate sees little of the error across a jump."""
        if not self._problem.may_switch:
            return constant(False)
        elapsed = step.start - self._problem.system.t_start.get()
        return (elapsed < self._jump_before.get()) & (step.length > 256 * _shortest_step(step.start))

    def _diagnose(self, t: Node, next_instant: Node, trial: Trial, errors: Node, has_stalled: Node) -> None:
        """Fail if the solver cannot go on, and blame the check or the state that is most at fault."""
        system, failures = self._problem.system, self._problem.failures
        code = Variable.holding(0.0)
        # A stall at the detector's tighter tolerance only ends its window.
        is_stuck = has_stalled & ~self._stalls.is_tight()
        with when(~is_stuck):
            code.set(self._stalls.end_window(t, next_instant, _shortest_step(t), has_stalled))
        with when(is_stuck):
            elapsed = t - system.t_start.get()
            is_rescued = self._scheme.rescue() & (elapsed >= self._next_rescue.get())
            self._next_rescue.set(elapsed + 4 * MOST_LEAD * _shortest_step(t))
            code.set(where(is_rescued, 0.0, float(system.solver_code)))
        with when(has_stalled):
            assign({self._step_size: 16 * _shortest_step(t), self._lead: 0.0})
        with when(code.get() != 0):
            failures.check(trial.fails, system.derivative.code, t)
            broken = trial.broken() + where(not_finite(trial.x), 0.5, 0.0)
            is_broken = reduce("any", broken > 0)
            blame = where(is_broken, broken, smaller(errors, np.inf))
            failures.check(blame >= reduce("max", blame), where(is_broken, system.state_code, code.get()), t)
