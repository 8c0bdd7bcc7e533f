"""The error that an adaptive step may make in each state.

A given `atol` is a floor under the relative tolerance, in the user's units. Without one, each state is measured against
itself, so that units do not matter. That needs an answer to four cases in which a relative error means nothing:

- A state has decayed to nearly nothing. Its floor is a tiny share of its peak, and far tinier if it may grow again.
- A state leaves 0 like a high power of time, so that no step is accurate. One very short step is let through.
- Many states lie ahead of a front, as in a rod that is heated at one end. They are measured against the front.
- A state's slope is the rounding that is left where terms cancel. An error that rounding explains does not count.

A state's size is too lax a measure if most of it is an offset, or a total that many steps have added to. So the error
must also be small beside the change that the step makes.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from wireloom.dynamics.solvers.regrowth import DecayDepths
from wireloom.dynamics.solvers.stepping import Problem
from wireloom.dynamics.solvers.trials import StepSpan, Trial
from wireloom.dynamics.solvers.vector_math import larger, sign, smaller
from wireloom.ir.node import Node, constant, walk
from wireloom.ir.primitives.callbacks import CALL, LIKE
from wireloom.ir.primitives.elementwise import cast, fma, where
from wireloom.ir.primitives.movement import full
from wireloom.ir.primitives.reductions import reduce
from wireloom.ir.program import Variable, loop
from wireloom.ir.transforms.rounding import EPSILON, size_of_terms

NO_TOLERANCE = 1e-300
"""What stands for an `atol` of 0, so that 0/0 never comes up."""
NOT_GIVEN = -1.0
"""What stands for the `atol` of a state that has none."""
SMALL_SHARE = 1e-3
"""The share of a peak that is the floor where a deeper one would stall the solver."""
CHANGES_PER_SIZE = 100.0
"""A state counts as no larger than the distance that it would go in so many steps like the present one."""
LEAST_SIZE_SHARE = 1e-4
"""A state that hardly moves counts as this share of its size."""
FINEST_RTOL = 1e-13
"""That share never brings the relative tolerance below this, which is near to rounding."""
BRIEF_SHARE = 1e-4
"""A step is brief if it is this share of the time that has passed, and of the largest step."""
UNSTABLE_REACH = 100.0
"""A step has blown a state up, if the slope at its end would take the state back to 0 so many times in its length."""
ROUNDING_MARGIN = 16.0
"""How many times an error estimate may magnify the rounding of the slopes."""
ROUNDING_DEPTH = 3
"""Through how many integrators in series rounding is followed. By then they have smoothed it."""
STEEPEST_POWER = 8
"""A state that has risen from 0 faster than this power of time, along with more than so many others, is in a front."""
FAR_TAIL = 1e-50
"""A state below this share of the largest counts as in a front even if it did not start at 0, as a bell's tails do."""


class Allowed(NamedTuple):
    """The tolerance of each state in a trial, and the values for some variables if the trial is accepted."""

    errors: Node
    kept: Mapping[Variable, Node]


class Exceptions(NamedTuple):
    """What each state is allowed beyond its tolerance. Few trials need that, so only one that fails pays for it."""

    leaving_zero: Node
    """A further tolerance."""
    rounding: Node
    """An error up to this size does not count."""


class Tolerances(ABC):
    """Writes the statements that find the tolerance of each state."""

    has_exceptions = False
    """Whether a trial may be allowed more than the usual tolerances."""

    def __init__(self, problem: Problem) -> None:
        self._problem = problem

    def start(self, x: Node, first_step: Node) -> None:  # noqa: B027
        """Called before the first step."""

    @abstractmethod
    def usual(self, x: Node, new: Node) -> Node:
        """Return the tolerances for a step from x to new, without the exceptions. They make states comparable."""

    def of_trial(self, step: StepSpan, x: Node, slope: Node, trial: Trial) -> Allowed:
        """Return the tolerances for a trial that starts from x, where the slope is `slope`."""
        return Allowed(self.usual(x, trial.x), {})

    def exceptions(self, step: StepSpan, x: Node, slope: Node, trial: Trial, largest_step: Node) -> Exceptions:
        """Return what a trial that misses its tolerances is allowed besides."""
        return Exceptions(constant(0.0), constant(0.0))


def tolerances_of(problem: Problem) -> Tolerances:
    """Return the tolerances that the settings ask for."""
    return OwnScales(problem) if problem.atol is None else OneAbsoluteTolerance(problem)


class OneAbsoluteTolerance(Tolerances):
    """atol + rtol*|x|, with one `atol` for all states."""

    def usual(self, x: Node, new: Node) -> Node:
        return fma(self._problem.rtol, larger(abs(x), abs(new)), self._problem.atol)


class OwnScales(Tolerances):
    """Measures each state against itself, unless it has an `atol` of its own."""

    has_exceptions = True

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        names = problem.names.within("scales")
        self._peak = names.hint("peak", (problem.size,))
        """The largest magnitude so far. It is 0 while a state is in a front."""
        self._first_step = names.hint("first_step")
        self._left_zero = names.hint("left_zero", (problem.size,)) if _may_have_front(problem) else None
        """When each state was last 0, counted from the start of the run."""
        operations = {node.op for node in walk(problem.system.derivative.values)}
        # Python code may be far coarser than float64, as an iteration or a network in float32 is.
        self._may_be_coarse = CALL in operations and LIKE not in operations
        self._decays = None if self._may_be_coarse else DecayDepths(problem, names)

    def start(self, x: Node, first_step: Node) -> None:
        self._first_step.set(first_step)
        self._peak.set(where(_is_far_tail(x), 0.0, abs(x)) if self._left_zero else abs(x))

    def usual(self, x: Node, new: Node) -> Node:
        return fma(self._problem.rtol, larger(abs(x), abs(new)), self._usual_floor())

    def _usual_floor(self) -> Node:
        return self._floor(self._peak.get(), self._decays.shares() if self._decays else SMALL_SHARE)

    def _floor(self, height: Node, share: Node | np.ndarray | float) -> Node:
        """Return the absolute tolerances: those given, or else the relative tolerance of a share of some height."""
        rtol, given = self._problem.rtol, self._problem.state_atols
        return fma(height, where(given < 0, rtol * share, 0.0), larger(given, NO_TOLERANCE))

    def of_trial(self, step: StepSpan, x: Node, slope: Node, trial: Trial) -> Allowed:
        problem, peak = self._problem, self._peak.get()
        magnitude = larger(abs(x), abs(trial.x))
        floor = self._usual_floor()
        kept = {self._peak: larger(magnitude, peak)}
        if self._decays:
            kept |= self._decays.after_trial(step, x, slope, trial, peak)
        if self._left_zero:
            elapsed = step.end - problem.system.t_start.get()
            in_front = self._in_front(elapsed - self._left_zero.get(), trial)
            floor = where(in_front, self._floor(_height_of_front(in_front, trial.x), SMALL_SHARE), floor)
            kept[self._peak] = where(in_front, 0.0, kept[self._peak])
            kept[self._left_zero] = where(trial.x == 0, elapsed, self._left_zero.get())
        errors = fma(problem.rtol, magnitude, floor)
        if not self._may_be_coarse:
            errors = smaller(self._beside_change(step, x, slope, trial, floor), errors)
        return Allowed(errors, kept)

    def _beside_change(self, step: StepSpan, x: Node, slope: Node, trial: Trial, floor: Node) -> Node:
        """Return the errors that are small beside the change that a step makes. They bind no state with an `atol`.

        The next step waits for this result. So it does not use the slope at the step's end, which is known last.
        """
        rtol = self._problem.rtol
        least_rtol = where(self._problem.state_atols < 0, larger(LEAST_SIZE_SHARE * rtol, FINEST_RTOL), rtol)
        along_tangent = step.length * slope
        # On a peak, a state has no slope. Its bend away from the tangent still shows that it moves.
        bend = abs(trial.x - (x + along_tangent))
        if trial.is_multistep is not None:
            # These steps are so short that many lie on a peak. The bend gives the mean change over the next ones.
            bend = where(trial.is_multistep, CHANGES_PER_SIZE, 1.0) * bend
        change = abs(along_tangent) + bend
        return fma(change, CHANGES_PER_SIZE * rtol, fma(abs(x), least_rtol, floor))

    def exceptions(self, step: StepSpan, x: Node, slope: Node, trial: Trial, largest_step: Node) -> Exceptions:
        both = self._leaving_zero(step, x, slope, trial, largest_step), self._rounding(step, x, trial)
        return Exceptions(*(where(self._problem.state_atols > 0, 0.0, each) for each in both))

    def _leaving_zero(self, step: StepSpan, x: Node, slope: Node, trial: Trial, largest_step: Node) -> Node:
        """Return the further error allowed where a state starts to move, at a kink or like a high power of time."""
        elapsed = step.start - self._problem.system.t_start.get()
        brief = BRIEF_SHARE * smaller(elapsed + self._first_step.get(), largest_step)
        speed = abs(trial.slope)
        was_at_rest = (x == 0) & (slope == 0)
        is_stable = step.length * trial.slope * sign(trial.x) >= -UNSTABLE_REACH * abs(trial.x)
        is_near_zero = abs(x) <= step.length * speed
        near_zero = self._problem.rtol * smaller(brief * speed, SMALL_SHARE * self._peak.get())
        return where(was_at_rest & is_stable & (step.length <= brief), 1e300, where(is_near_zero, near_zero, 0.0))

    def _in_front(self, age: Node, trial: Trial) -> Node:
        """Tell which states have yet to be seen moving gently, in a step that was accurate for them."""
        size = abs(trial.x)
        is_accurate = abs(trial.error * trial.unit) <= self._problem.rtol * size
        is_gentle = age * trial.slope * sign(trial.x) <= STEEPEST_POWER * size
        return (self._peak.get() == 0) & ~(is_accurate & is_gentle & ~_is_far_tail(trial.x))

    def _rounding(self, step: StepSpan, x: Node, trial: Trial) -> Node:
        """Return the errors that are put down to rounding."""
        problem = self._problem
        # Where terms cancel exactly, as in (x - 1)**2 at 1, the slope shows its rounding only a little further on.
        # Without that, every step that is long enough to move x at all would be rejected.
        reach = ROUNDING_MARGIN * EPSILON * abs(x)
        x = Variable.holding(x + smaller(larger(trial.x - x, -reach), reach)).get()
        # At the ends of a run a term may be nearly singular, as a/max(t, 1e-100) is, and would excuse any error.
        t = Variable.holding(fma(step.length, 0.5, step.start)).get()
        (slope,) = problem.slope(t, x).values
        errors = Variable.holding(full(x.shape, 0.0))
        depth = Variable.holding(0)

        def is_noise() -> Node:
            return errors.get() > ROUNDING_MARGIN * problem.rtol * abs(x)

        # A state that is mostly noise passes that on. Passing on every state's would overrate it in a stiff loop.
        with loop(lambda: (depth.get() == 0) | ((depth.get() < ROUNDING_DEPTH) & reduce("any", is_noise()))):
            depth.set(depth.get() + 1)
            passed_on = where(is_noise(), errors.get(), 0.0)
            sizes = {x: abs(x) + passed_on / (ROUNDING_MARGIN * EPSILON), t: abs(t)}
            errors.set(ROUNDING_MARGIN * EPSILON * size_of_terms(slope, sizes) * trial.memory())
        return errors.get()


def is_below_tolerance(problem: Problem, value: Node) -> Node | bool:
    """Tell whether a value that has just left 0 may be so small that not even its sign is right inside a step."""
    return _may_have_front(problem) if problem.atol is None else abs(value) < 1000 * problem.atol


def _may_have_front(problem: Problem) -> bool:
    """Tell whether some states may be measured against a front, and so not be accurate in themselves."""
    return problem.size > STEEPEST_POWER


def _is_far_tail(x: Node) -> Node:
    return abs(x) <= FAR_TAIL * reduce("max", abs(x))


def _height_of_front(in_front: Node, x: Node) -> Node:
    """Return the largest state in the front, or 0 if too few have left 0 to make one."""
    count = reduce("sum", cast(in_front & (x != 0), "f"))
    return where(count > STEEPEST_POWER, reduce("max", where(in_front, abs(x), 0.0)), 0.0)
