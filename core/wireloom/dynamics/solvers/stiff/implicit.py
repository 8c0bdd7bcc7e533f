"""The stiff solver: a Rosenbrock method, which for all but small systems hands over to backward differences.

The Rosenbrock method needs no past and damps every stable mode, but pays for a Jacobian and a factorisation in each
step. So it takes the first steps after a jump, and those that the formulas fail at. It also gets a turn now and then,
since the formulas of high order can keep a fast, lightly damped mode ringing.
"""

from dataclasses import replace

import numpy as np

from wireloom.dynamics.linalg.jacobians import Jacobian, dense_limit, plan_jacobian
from wireloom.dynamics.solvers.solver import Solver
from wireloom.dynamics.solvers.step_control import AdaptiveStepper
from wireloom.dynamics.solvers.stepping import Problem, Stepper
from wireloom.dynamics.solvers.stiff.bdf import STRICTNESS, BackwardDifferences
from wireloom.dynamics.solvers.stiff.kept_matrix import KeptMatrix
from wireloom.dynamics.solvers.stiff.past_steps import DEGREE
from wireloom.dynamics.solvers.stiff.rosenbrock import ImplicitScheme, Rosenbrock, RosenbrockScheme
from wireloom.dynamics.solvers.tolerances import Tolerances, tolerances_of
from wireloom.dynamics.solvers.trials import HeldTrial, StepSpan, StepVerdict, Trial
from wireloom.dynamics.solvers.vector_math import larger, smaller
from wireloom.errors import DiagramError
from wireloom.ir.node import Node
from wireloom.ir.primitives.elementwise import where
from wireloom.ir.primitives.reductions import reduce
from wireloom.ir.program import Variable, assign, when

MOST_WORK = 1e10
"""The multiply-adds of one factorisation, which nothing can interrupt."""
SMALL_SYSTEM = 6
"""Up to so many states a factorisation stays in registers, and costs too little to be worth keeping."""
STEP_RATIO = 3.0
"""About so many steps of the formulas go to one of the Rosenbrock method."""
FIRST_STEPS = 2.0
"""How many steps the Rosenbrock method takes after a jump, or after a failure of the formulas."""
LARGEST_STRETCH = 5.0
"""The formulas take no step that is so many times their last, as after one that was cut short."""
MOST_FAILURES = 3.0
"""After so many rejections close together, the formulas hand back."""
SHORTEST_TURN = 32.0
LONGEST_TURN = 1024.0
"""The steps in a turn of the Rosenbrock method. Each turn is twice as long as the last."""
TURN_SHARE = 0.04
"""The share of a long run's time that goes to those turns."""
ESCAPE = 30.0
"""A turn whose steps grow to so many times those of the formulas has shown that ringing held them."""
STEPS_AFTER_ESCAPE = 64.0
"""The Rosenbrock method then takes only so many steps, since steps also grow as a transient dies away."""
RELAPSE = 3.0
STEPS_AFTER_RELAPSE = 4000.0
"""If the formulas' steps fall back to within that factor of where they were held, they have started the ringing
again. The Rosenbrock method then takes so many steps."""
ROUGH_WEIGHT = 16.0
"""A step that may be held by ringing brings the shortest turn nearer by so many, and a longer turn by fewer."""


class Implicit(Solver):
    """A Rosenbrock method, and backward differences for systems of more than `small_system` states."""

    adaptive = True

    def __init__(self, one_step: Rosenbrock, small_system: float = SMALL_SYSTEM) -> None:
        assert one_step.degree == DEGREE
        self.one_step = one_step
        self.small_system = small_system
        self.order = one_step.order
        self.degree = one_step.degree

    def scheme(self, problem: Problem, tolerances: Tolerances, jacobian: Jacobian) -> ImplicitScheme:
        """Return what writes the trials for a problem."""
        one_step = RosenbrockScheme(self.one_step, problem, jacobian)
        return one_step if problem.size <= self.small_system else MultistepScheme(problem, tolerances, one_step)

    def stepper(self, problem: Problem) -> Stepper:
        jacobian = plan_jacobian(problem, MOST_WORK)
        if jacobian is None:
            raise DiagramError(
                f"The {problem.size:,} continuous states are too densely coupled for a stiff solver, which takes up to "
                f"{dense_limit(MOST_WORK):,} states that all depend on each other. A method that runs as Python, or a "
                "matrix that is a diagram parameter, couples all that it reads. Use solver='rk45', or fewer states."
            )
        tolerances = tolerances_of(problem)
        return AdaptiveStepper(problem, tolerances, self.scheme(problem, tolerances, jacobian), self.order)


class MultistepScheme(ImplicitScheme):
    """Makes each trial by the Rosenbrock method or by backward differences, which share their matrix and their past."""

    outlasts_branch = True

    def __init__(self, problem: Problem, tolerances: Tolerances, one_step: RosenbrockScheme) -> None:
        names, jacobian = problem.names.within("multistep"), one_step.jacobian
        iteration_work = problem.work + jacobian.factoring.solving_work + 4 * problem.size
        step_work = 2 * iteration_work + 16 * problem.size + jacobian.factoring.work / 8
        self.jacobian = jacobian
        self.work = min(one_step.work, STEP_RATIO * step_work)
        self._problem = problem
        self._one_step = one_step
        self._formulas = BackwardDifferences(problem, tolerances)
        self._matrix = KeptMatrix(problem, jacobian, iteration_work)
        self._cost = one_step.work / step_work
        """How many steps of the formulas take as long as one of the Rosenbrock method."""
        self._is_multistep = names.hint("is_multistep", kind="b")
        self._owed = names.hint("owed")
        """The steps that the Rosenbrock method has yet to take before it hands over."""
        self._held_at = names.hint("held_at")
        """In a turn of the Rosenbrock method, the step that the formulas took before it."""
        self._since_turn = names.hint("since_turn")
        self._failures = names.hint("failures")
        self._extra_turn = names.hint("extra_turn")
        """By how much the next turn is longer than the shortest."""
        self._escaped_from = names.hint("escaped_from")
        """The step at which the formulas were held before the last escape, or 0."""

    def restart(self) -> None:
        owed = larger(self._owed.get(), FIRST_STEPS)
        assign({self._is_multistep: False, self._owed: owed, self._extra_turn: 0.0, self._held_at: 0.0})
        self._escaped_from.set(0.0)

    def take_over(self, h: Node, patience: Node) -> None:
        # Explicit steps that the last Jacobian's diagonal does not explain were held by a mode that rings.
        has_rung = (patience > 0) & (h * reduce("max", -self._matrix.diagonal.get()) < 1)
        owed = larger(self._owed.get(), FIRST_STEPS + where(has_rung, patience, 0.0))
        assign({self._is_multistep: False, self._owed: owed, self._held_at: where(has_rung, h / STEP_RATIO, 0.0)})

    def one_step_length(self, h: Node) -> Node:
        return where(self._is_multistep.get(), STEP_RATIO * h, h)

    def trial(self, step: StepSpan, x: Node, slope: Node) -> Trial:
        return self.held_trial(step, x, slope, HeldTrial(self._problem))

    def held_trial(self, step: StepSpan, x: Node, slope: Node, held: HeldTrial) -> Trial:
        h, formulas, matrix = step.length, self._formulas, self._matrix
        is_multistep = self._is_multistep.get() & (h < LARGEST_STRETCH * formulas.past.last_span())
        self._is_multistep.set(is_multistep)
        guess = formulas.predict(h)
        shift = where(is_multistep, guess.shift, self._one_step.shift(h))
        t = where(is_multistep, step.end, step.start)
        drift = matrix.prepare(t, where(is_multistep, x + guess.change, x), shift, ~is_multistep, held)
        with when(~is_multistep):
            formulas.follow(h, self._one_step.take_stages(step, x, matrix.solve, drift, held))
        with when(is_multistep):
            matrix.count_step(formulas.correct(step, x, guess, matrix.solve, shift / matrix.shift.get(), held))
        trial = held.trial(
            polynomial=lambda: formulas.interpolant(x),
            memory=lambda: where(self._is_multistep.get(), 4 * STRICTNESS, 1.0) / (1 / h + abs(matrix.diagonal.get())),
            conclude=lambda verdict: self._conclude(h, x, verdict),
        )
        return replace(trial, is_multistep=is_multistep)

    def _conclude(self, h: Node, x: Node, verdict: StepVerdict) -> Node:
        """Choose the method of the next step, and return that step."""
        following = Variable.local()
        was_multistep = self._is_multistep.get()
        self._formulas.note_verdict(verdict)
        with when(~was_multistep):
            following.set(self._after_one_step(h, verdict))
        with when(was_multistep):
            following.set(self._after_formulas(h, x, verdict))
        return following.get()

    def _after_one_step(self, h: Node, verdict: StepVerdict) -> Node:
        held_at = self._held_at.get()
        has_escaped = verdict.accepted & (held_at > 0) & (h > ESCAPE * held_at)
        is_quicker = (held_at > 0) & (h > self._cost * held_at)
        owed = self._owed.get() - where(verdict.accepted, 1.0, 0.0)
        owed = where(has_escaped & (owed < LONGEST_TURN), STEPS_AFTER_ESCAPE, owed)
        self._escaped_from.set(where(has_escaped, held_at, self._escaped_from.get()))
        # Steps that are still growing fast are better left to the method that can follow them.
        hands_over = verdict.accepted & (owed <= 0) & ~is_quicker & (verdict.following < STEP_RATIO * h)
        assign({self._is_multistep: hands_over, self._owed: owed, self._held_at: where(has_escaped, 0.0, held_at)})
        self._failures.set(0.0)
        return where(hands_over, verdict.following / STEP_RATIO, verdict.following)

    def _after_formulas(self, h: Node, x: Node, verdict: StepVerdict) -> Node:
        growth = self._formulas.conclude(h, verdict.new - x, verdict)
        has_diverged = ~(verdict.total_error < np.inf)
        was_stale = has_diverged & (self._matrix.age.get() > 1)
        self._matrix.expire(has_diverged)
        failures = larger(self._failures.get() + where(verdict.accepted, -0.5, 1.0), 0.0)
        turn = SHORTEST_TURN + self._extra_turn.get()
        weight = where(self._formulas.is_rough.get(), ROUGH_WEIGHT * np.sqrt(SHORTEST_TURN / turn), 1.0)
        since_turn = self._since_turn.get() + weight
        is_turn_due = TURN_SHARE * since_turn > turn * self._cost
        assign(
            {
                self._failures: failures,
                self._is_multistep: ~is_turn_due & (failures < MOST_FAILURES),
                self._owed: where(is_turn_due, turn, FIRST_STEPS),
                self._held_at: where(is_turn_due, h, 0.0),
                self._since_turn: where(is_turn_due, 0.0, since_turn),
                self._extra_turn: where(is_turn_due, smaller(2 * turn, LONGEST_TURN), turn) - SHORTEST_TURN,
            }
        )
        with when(larger(h, verdict.planned) < RELAPSE * self._escaped_from.get(), rare=True):
            assign({self._is_multistep: False, self._owed: STEPS_AFTER_RELAPSE, self._held_at: h})
            self._escaped_from.set(0.0)
        # A step that was cut short to land on an instant says nothing against the longer one planned.
        least = where(verdict.accepted & (growth >= 1), verdict.planned, 0.0)
        return larger(where(was_stale, h, growth * h), least)
