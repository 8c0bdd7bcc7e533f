"""The solver that notices stiffness: each replica goes over to an implicit method, and back, on its own."""

from dataclasses import replace

from wireloom.dynamics.linalg.jacobians import FastestMode, plan_jacobian
from wireloom.dynamics.solvers.explicit import ExplicitScheme, Tableau
from wireloom.dynamics.solvers.solver import Solver
from wireloom.dynamics.solvers.step_control import AdaptiveStepper
from wireloom.dynamics.solvers.stepping import Problem, Stepper
from wireloom.dynamics.solvers.stiff.implicit import Implicit
from wireloom.dynamics.solvers.stiff.rosenbrock import ImplicitScheme
from wireloom.dynamics.solvers.tolerances import Tolerances, tolerances_of
from wireloom.dynamics.solvers.trials import HeldTrial, Scheme, StepSpan, StepVerdict, Trial
from wireloom.dynamics.solvers.vector_math import larger, smaller
from wireloom.ir.node import Node
from wireloom.ir.primitives.elementwise import where
from wireloom.ir.program import Variable, assign, when

MOST_WORK = 3.4e8
"""With more multiply-adds than this in a factorisation, planning for stiffness would burden runs that have none."""
CALM_STEPS = 12
"""After so many implicit attempts that explicit ones would have beaten, a replica first goes back."""
NEW_PHASE = 4.0
"""If the steps have grown by this factor since a switch that did not pay, that switch says nothing about the next."""
TRYING = 0.04
"""The share of a long run's time that goes to trying the implicit method with no evidence for it."""
UNTESTED_STEPS = 7
"""When a test leaves no evidence of stiffness, so many explicit attempts go without. It takes a tenth of their time."""


class StiffnessSwitching(Solver):
    """An explicit and an implicit method, of one order and degree."""

    adaptive = True

    def __init__(self, explicit: Tableau, implicit: Implicit) -> None:
        assert (explicit.order, explicit.degree) == (implicit.order, implicit.degree)
        self.explicit = explicit
        self.implicit = implicit
        self.order = explicit.order
        self.degree = explicit.degree

    def stepper(self, problem: Problem) -> Stepper:
        jacobian = plan_jacobian(problem, MOST_WORK)
        if jacobian is None:
            return self.explicit.stepper(problem)
        tolerances = tolerances_of(problem)
        schemes = ExplicitScheme(self.explicit, problem), self.implicit.scheme(problem, tolerances, jacobian)
        return AdaptiveStepper(problem, tolerances, SwitchingScheme(problem, tolerances, *schemes), self.order)


class SwitchingScheme(Scheme):
    """Makes each trial by one of two methods, and weighs the evidence that the other would be quicker."""

    handles_stiffness = True

    def __init__(
        self, problem: Problem, tolerances: Tolerances, explicit: ExplicitScheme, implicit: ImplicitScheme
    ) -> None:
        names = problem.names.within("switching")
        self.problem = problem
        self.tolerances = tolerances
        self.explicit = explicit
        self.implicit = implicit
        self.cost = max(implicit.work / (len(explicit.method.a) * (problem.work + 8 * problem.size)), 2.0)
        """How many explicit trials take as long as an implicit one."""
        self.is_stiff = names.hint("is_stiff", kind="b")
        self.evidence = names.hint("evidence")
        """Counts the attempts that speak for the other method. Below 0, it counts those until the next test."""
        self.explicit_attempts = names.hint("explicit_attempts")
        self.backoff = names.hint("backoff")
        """Grows with each switch that did not pay, so that a borderline problem does not go to and fro."""
        self.step_at_return = names.hint("step_at_return")
        """The step with which the replica last went back to the explicit method."""
        self.fastest_mode = implicit.jacobian.fastest_mode = FastestMode(names, problem.size, tolerances.usual)

    def restart(self) -> None:
        self.implicit.restart()

    def trial(self, step: StepSpan, x: Node, slope: Node) -> Trial:
        held, memory = HeldTrial(self.problem), Variable.local(x.shape)
        terms = [Variable.local(x.shape) for _ in range(self.explicit.method.degree)]

        def keep_polynomial(trial: Trial) -> None:
            assign(dict(zip(terms, trial.polynomial()[1:], strict=True)))

        was_stiff, is_multistep = self.is_stiff.get(), Variable.holding(False)
        with when(~was_stiff):
            explicit, is_limited = self.explicit.trial_and_stiffness(step, x, slope)
            held.keep(explicit)
            keep_polynomial(explicit)
            self._weigh_explicit(step.length, is_limited(self.tolerances.usual(x, explicit.x)))
        with when(was_stiff):
            implicit = self.implicit.held_trial(step, x, slope, held)
            if not self.implicit.outlasts_branch:
                keep_polynomial(implicit)
                memory.set(implicit.memory())
            if implicit.is_multistep is not None:
                is_multistep.set(implicit.is_multistep)
            self._weigh_implicit(self.implicit.one_step_length(step.length))

        def polynomial() -> list[Node]:
            if self.implicit.outlasts_branch:
                with when(was_stiff):
                    keep_polynomial(implicit)
            return [x, *(term.get() for term in terms)]

        def recall() -> Node:
            return where(was_stiff, implicit.memory() if self.implicit.outlasts_branch else memory.get(), step.length)

        def conclude(verdict: StepVerdict) -> Node:
            following = Variable.holding(verdict.following)
            with when(was_stiff):
                following.set(implicit.conclude(verdict))
            return following.get()

        trial = held.trial(polynomial, recall, conclude)
        if implicit.is_multistep is not None:
            trial = replace(trial, is_multistep=is_multistep.get())
        return replace(trial, broken=lambda: where(was_stiff, held.broken.get(), 0.0))

    def _weigh_explicit(self, h: Node, is_limited: Node) -> None:
        before = self.evidence.get()
        self.evidence.set(before + 1)
        with when(before >= 0):
            tested = before + where(is_limited, 1.0, -2.0)
            self.evidence.set(where(tested < 0, -float(UNTESTED_STEPS), tested))
        evidence, attempts, backoff = self.evidence.get(), self.explicit_attempts.get() + 1, self.backoff.get()
        self.explicit_attempts.set(attempts)
        # The test can miss a fast mode that is hardly damped, so the implicit method gets a turn now and then anyway.
        is_due = attempts > 2 / TRYING * self.cost * self._allowed_losses()
        with when(is_due | (evidence > (10 + 3 * self.cost) * (1 + backoff))):
            assign({self.is_stiff: True, self.backoff: 2 * backoff + 1})
            assign({self.evidence: 0.0, self.explicit_attempts: 0.0})
            self.implicit.take_over(h, 4 * backoff)

    def _allowed_losses(self) -> Node:
        """Return how many implicit attempts may fail to pay.

        That grows, since explicit steps keep a fast oscillation ringing, and implicit ones need time to damp it.
        """
        return CALM_STEPS + 2 * self.backoff.get()

    def _weigh_implicit(self, h: Node) -> None:
        reach = h * self.fastest_mode.rate.get()
        is_clearly_stiff = reach > 15 * self.cost
        evidence = larger(self.evidence.get() + where(reach > 1.5 * self.cost, -2.0, 1.0), 0.0)
        stays = is_clearly_stiff | (evidence < self._allowed_losses())
        assign(
            {
                self.evidence: where(stays & ~is_clearly_stiff, evidence, 0.0),
                self.is_stiff: stays,
                self.backoff: where(is_clearly_stiff, 0.0, self.backoff.get()),
            }
        )
        with when(~stays, rare=True):
            is_new_phase = h > NEW_PHASE * self.step_at_return.get()
            backoff = where(is_new_phase, smaller(self.backoff.get(), 1.0), self.backoff.get())
            assign({self.backoff: backoff, self.step_at_return: h})

    def rescue(self) -> Node:
        was_explicit = ~self.is_stiff.get()
        assign({self.is_stiff: True, self.evidence: 0.0})
        self.implicit.restart()
        return was_explicit
