"""Backward differentiation formulas of orders 1 to 5, which keep a Jacobian and its factors over many steps.

A step ends where the polynomial through the new states and the last few has the slope that the equations ask for.
"""

import numpy as np

from wireloom.dynamics.failures import not_finite
from wireloom.dynamics.linalg.factoring import Solve
from wireloom.dynamics.solvers.stepping import Problem
from wireloom.dynamics.solvers.stiff.past_steps import DEGREE, HIGHEST_ORDER, PastSteps, Prediction
from wireloom.dynamics.solvers.tolerances import CHANGES_PER_SIZE, Tolerances
from wireloom.dynamics.solvers.trials import HeldTrial, StepSpan, StepVerdict
from wireloom.dynamics.solvers.vector_math import RECIPROCAL_SCALE, larger, rough_power, rough_reciprocal, smaller
from wireloom.ir.node import Node
from wireloom.ir.primitives.elementwise import fma, where
from wireloom.ir.primitives.movement import full
from wireloom.ir.primitives.reductions import reduce
from wireloom.ir.program import Variable, assign, loop, repeat, when
from wireloom.ir.transforms.rounding import EPSILON

STRICTNESS = 4.0
"""One-step methods are more accurate than their estimates say. With this factor, a tolerance means about the same."""
LENIENCY = 8.0
"""In stiff states, another method's points are off by up to the tolerance, which no shorter step would mend. While a
prediction reads any, errors may be so many times larger."""
NEWTON_TOLERANCE = 0.05
"""The error that the iteration may leave, as a share of the tolerance."""
MOST_ITERATIONS = 4
DIVERGENCE = 0.9
"""An iteration that shrinks its corrections by less than this factor is given up."""
DOUBT = 1.3
"""With each step that does not measure the rate of convergence, it is taken to have grown by this factor."""
LEAST_DOUBT = 0.002
"""It grows by this too, so that even a rate of 0 is measured again."""
SAFETY = 0.8
"""The next step is this part of the one that would just meet the tolerance."""
LEAST_GROWTH = 0.2
MOST_GROWTH = 2.5
"""The bounds on the ratio of one step to the last. Uneven steps magnify the errors of the earlier points."""
ROUGH_RATIO = 3.0
"""Where steps resolve the motion, one order less has an error of more than so many times as much."""


class BackwardDifferences:
    """Writes the steps of the formulas for one problem, and chooses their lengths and orders."""

    def __init__(self, problem: Problem, tolerances: Tolerances) -> None:
        names = problem.names.within("bdf")
        self._problem = problem
        self._tolerances = tolerances
        self.past = PastSteps(names, problem.size)
        self._order = names.hint("order")
        self._steps_at_order = names.hint("steps_at_order")
        self._foreign_points = names.hint("foreign_points")
        """How many of the past points that a prediction reads come from another method."""
        self._rate = names.hint("rate")
        """The factor by which an iteration is expected to shrink the corrections."""
        self.is_rough = names.hint("is_rough", kind="b")
        """Whether the differences hardly fall with their order, as if the steps were held by a mode that rings."""
        self._allowed = names.hint("allowed", (problem.size,)) if tolerances.has_exceptions else None
        """The errors that the last step was allowed."""

    def follow(self, h: Node, coefficients: Node) -> None:
        """Go on from a step of another method, given its interpolant from the first power up."""
        self.past.replace(h, coefficients)
        assign({self._order: float(DEGREE), self._steps_at_order: 0.0, self._rate: 1.0, self.is_rough: False})
        self._foreign_points.set(DEGREE + 1.0)

    def predict(self, h: Node) -> Prediction:
        """Return the first guess at the end of a step."""
        return self.past.predict(h, self._order.get())

    def interpolant(self, x: Node) -> list[Node]:
        """Return the coefficients of the states along the last accepted step, which started from x."""
        return self.past.interpolant(x, self._order.get())

    def correct(self, step: StepSpan, x: Node, guess: Prediction, solve: Solve, ratio: Node, held: HeldTrial) -> Node:
        """Find a step's end by Newton's method, and return the number of iterations. If they fail, the error is NaN.

        `ratio` is the guess's shift over the one that `solve` has.
        """
        problem = self._problem
        predicted = x + guess.change
        scale = self._tolerances.usual(x, predicted)
        if self._allowed:
            # A state that hardly moves is allowed less than usual. What the iteration left would pass for its error.
            beside_change = CHANGES_PER_SIZE * problem.rtol * abs(guess.change)
            scale = larger(smaller(scale, beside_change), self._allowed.get())
        weights = Variable.holding(rough_reciprocal(scale)).get()
        # Slow modes ask for the factor 1/ratio, and stiff ones for 1. This one gives both the rate `mismatch`.
        damping, mismatch = 2 / (1 + ratio), abs(ratio - 1) / (ratio + 1)
        rounding = smaller(100 * EPSILON / problem.rtol, NEWTON_TOLERANCE)
        correction = Variable.holding(full(x.shape, 0.0))
        count, last_size = Variable.holding(0.0), Variable.holding(np.inf)
        has_converged, goes_on = Variable.holding(False), Variable.holding(True)
        self._rate.set(fma(self._rate.get(), DOUBT, LEAST_DOUBT))
        with loop(goes_on.get):
            part = problem.shared_slope(step.end, predicted + correction.get())
            assign({held.slope: part.values[0], held.fails: part.fails, goes_on: ~has_converged.get()})
            with when(goes_on.get() if problem.has_limited_domain else True):
                update = damping * solve(fma(-guess.shift, correction.get(), held.slope.get() - guess.slope))
                correction.set(correction.get() + update)
                size = reduce("max", abs(update * weights)) * (1 / RECIPROCAL_SCALE)
                measured = size / last_size.get()
                is_first = count.get() == 0
                rate = larger(where(is_first, self._rate.get(), measured), mismatch)
                is_done = (size * rate <= NEWTON_TOLERANCE * (1 - rate)) | (size <= rounding)
                may_converge = (measured < DIVERGENCE) & (count.get() + 1 < MOST_ITERATIONS)
                assign(
                    {
                        self._rate: where(is_first, self._rate.get(), larger(smaller(measured, 1.0) - mismatch, 0.0)),
                        count: count.get() + 1,
                        last_size: size,
                        has_converged: is_done,
                        # A step must not end where there is no slope, so where that can be, one more turn looks.
                        goes_on: where(is_done, problem.has_limited_domain, may_converge),
                    }
                )
        found = correction.get()
        unit = where(has_converged.get(), STRICTNESS / self._leniency() * guess.error_share, np.nan)
        assign({held.x: predicted + found, held.error: fma(held.slope.get(), 0.0, found), held.unit: unit})
        held.broken.set(where(not_finite(held.slope.get()), 1.0, 0.0))
        if not problem.has_limited_domain:
            held.slope.set(fma(guess.shift, found, guess.slope))
        return count.get()

    def _leniency(self) -> Node:
        return where(self._foreign_points.get() > 0, LENIENCY, 1.0)

    def note_verdict(self, verdict: StepVerdict) -> None:
        """Keep the tolerances of a step of any method, for the next iteration."""
        if self._allowed:
            self._allowed.set(verdict.allowed)

    def conclude(self, h: Node, change: Node, verdict: StepVerdict) -> Node:
        """Take in a step that has been judged, choose the next order, and return the factor for the next step."""
        leniency = self._leniency()
        growth = Variable.holding(_growth(verdict.total_error * leniency * leniency, self._order.get()))
        with when(verdict.accepted):
            self.past.append(h, change)
            growth.set(where(leniency > 1, larger(growth.get(), 1.0), growth.get()))
            self._steps_at_order.set(self._steps_at_order.get() + 1)
            self._foreign_points.set(larger(self._foreign_points.get() - 1, 0.0))
            with when((self._steps_at_order.get() > self._order.get()) & (leniency == 1)):
                self._choose_order(growth, verdict)
        return smaller(larger(growth.get(), LEAST_GROWTH), MOST_GROWTH)

    def _choose_order(self, growth: Variable, verdict: StepVerdict) -> None:
        """Change to the order below or above, if that promises a longer step."""
        present = self._order.get()
        # If the order stays, the others are looked at again after three steps.
        self._steps_at_order.set(present - 2)
        with repeat(2) as side:
            order = present + where(side == 0, -1.0, 1.0)
            with when((order >= 1) & (order <= HIGHEST_ORDER)):
                total_error = verdict.measure(STRICTNESS * self.past.error_of(order))
                promise = _growth(total_error, order)
                with when(side == 0):
                    self.is_rough.set(total_error < ROUGH_RATIO**2 * verdict.total_error)
                with when(promise > growth.get()):
                    assign({growth: promise, self._order: order, self._steps_at_order: 0.0})


def _growth(total_error: Node, order: Node) -> Node:
    """Return by what factor a step may grow at an order. It is 0 if the error is not a number."""
    return SAFETY * where(total_error < np.inf, rough_power(total_error, -0.5 / (order + 1)), 0.0)
