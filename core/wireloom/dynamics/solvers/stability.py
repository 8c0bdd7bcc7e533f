"""Fails a run whose fixed step makes a well-damped mode grow.

Now and then a step is screened, and so is each that takes a state far beyond all before. Each test is dearer than the
one before, and is only made if that leaves a doubt:

1. A Runge-Kutta step whose last stage lies close to its result has no fast mode. That takes no slope.
2. In a damped mode that the step makes grow, a state moves against the mean of its slopes at the two ends.
3. So does a state that merely turns round. But then the iteration y = x + h*f(y) converges quickly.
4. The fastest mode in the motion is found from exact products with the Jacobian. A jump has no slope and noise does
   not depend on the states, so neither shows as a mode. A limit can keep an instability bounded, with the states on
   its flat parts, so the search is repeated where the slope changes sign.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from wireloom.dynamics.failures import first_true, not_finite
from wireloom.dynamics.solvers.stepping import Problem
from wireloom.dynamics.solvers.vector_math import larger, sign, smaller
from wireloom.dynamics.system import System
from wireloom.ir.elementary.powers import CBRT, POWER
from wireloom.ir.node import CONSTANT, Node, constant, dependents, walk
from wireloom.ir.primitives.elementwise import ABSOLUTE, SQRT, cast, fma, where
from wireloom.ir.primitives.movement import concatenate, full, stack, take
from wireloom.ir.primitives.reductions import dot_along, reduce
from wireloom.ir.program import Variable, assign, loop, when
from wireloom.ir.transforms.derivatives import push_forward

StepFormula = Callable[[Callable[[Node, Node], Node], Node, Node, Node], Node]
"""(f, t, x, h): the states after one step."""

MOST_UNSCREENED = 128
FEWEST_SCREENINGS = 32
"""One step in MOST_UNSCREENED is screened, or more if a run would otherwise have fewer screenings than this."""
PAUSE_AFTER_ACQUITTAL = 4.0
"""Clearing suspects is dear, and a switch that chatters would cause some each time. So the next screening waits.

A method without stages, which takes slopes at every screening, always waits, though not past MOST_UNSCREENED.
"""
HEADROOM = 32.0
"""A step that takes a state beyond so many times the largest so far is screened. One such may ruin a run."""
LEAST_MOTION = 1e-10
"""A step that moves a state by less than this share of itself may be lost in rounding."""
LEAST_MOTION_AT_CUSP = 1e-3
"""A root such as sqrt(abs(x)) is too steep near 0 for any step, and keeps its own chatter bounded. Where there is one,
a step is suspect only once it moves a state by this share of the largest so far."""
LEAST_DAMPING = 0.08
"""The damping ratio below which a mode is nearly undamped. Euler's method makes such a mode grow at most steps."""
CLOSE_STAGE = 1 / 16
"""A last stage within this share of the motion from the result is close. An unstable mode must put it twice as far."""
MOST_ITERATIONS = 8
CONVERGED = 0.1
"""The iteration has converged if twice in a row it changes by less than this share of what an unstable mode would."""
CONVICTIONS = 3.0
"""In how many steps, close together, the mode must grow. A passage through a stiff spot does no lasting harm."""
BISECTIONS = 12
"""A change of sign that is steeper than so many halvings of a step resolve is a jump."""
POWERS = 16
"""The products with the Jacobian that bring out its fastest mode."""
MOST_CANDIDATES = 64
"""Of so many states that take part in the mode, the one with the most damping of its own is blamed."""
MOST_SHORTENINGS = 200
SHORTENING = 0.8
LARGEST_NUMBER = float(np.finfo(float).max)


def instability_text(stable_step: float) -> str:
    """Return what an error says of a state, given a step that is stable. That is rounded down to 1, 2 or 5."""
    what = "is well damped, but the fixed step is too long for it and makes it grow"
    if math.isnan(stable_step):
        return f"{what}. Set a shorter 'dt', or solver='auto'"
    decade = 10.0 ** math.floor(math.log10(stable_step))
    step = max(digit * decade for digit in (0.5, 1, 2, 5) if digit * decade <= stable_step)
    return f"{what}. Set dt={step:.1g} or less, or solver='auto'"


def stages_show_instability(rows: Sequence[Sequence[float]]) -> bool:
    """Tell whether a Runge-Kutta step strays from its stages on each damped mode that it makes grow.

    `rows` has the weights of each stage, and then those of the result. A grid of modes is tried.
    """
    angles = np.linspace(0, np.arccos(LEAST_DAMPING), 16)
    modes = -np.outer(np.geomspace(LEAST_DAMPING, 100, 200), np.exp(1j * angles))
    states: list[np.ndarray] = []
    for row in rows:
        states.append(1 + modes * sum(weight * state for weight, state in zip(row, states, strict=True)))
    _, *stages, new = states
    if not stages:
        return False
    strays = abs(new - stages[-1]) > 2 * CLOSE_STAGE * (abs(stages[0] - 1) + abs(stages[-1] - 1))
    return bool(np.all(strays[abs(new) > 1]))


def _lost_in_rounding(x: Node) -> Node:
    return LEAST_MOTION * abs(x) + 1e-290


def _has_cusp(system: System) -> bool:
    """Tell whether the derivative may take a root of the absolute value of something that the states move."""
    order = walk(system.derivative.values)
    moving = dependents(order, [system.x])
    sizes = dependents(order, [node for node in moving if node.op is ABSOLUTE])
    return any(_may_be_root(node) and node.args[0] in sizes for node in sizes)


def _may_be_root(node: Node) -> bool:
    if node.op is POWER and node.args[1].op is CONSTANT:
        return bool(np.any(node.args[1].attr < 1))
    return node.op in (SQRT, CBRT, POWER)


def _strays_from_stages(x: Node, new: Node, stages: Sequence[Node]) -> Node:
    """Tell whether some state ends a step far from its last stage, which is a result of lower order."""
    # Where a state turns round, one stage may not have moved, but hardly both.
    motion = abs(stages[0] - x) + abs(stages[-1] - x)
    return reduce("any", ~(abs(new - stages[-1]) - CLOSE_STAGE * motion <= _lost_in_rounding(x)))


class _Motion(NamedTuple):
    """A step under suspicion. `stride` is h times the slope at its first states, at the time t in its middle."""

    t: Node
    x: Node
    h: Node
    stride: Node
    suspects: Node

    def share(self, change: Node) -> Node:
        """Return one number for a change of the states: its mean over the suspects, each in units of its stride."""
        weights = where(self.suspects, 1 / self.stride, 0.0)
        return dot_along(weights, where(self.suspects, change, 0.0), 0) / reduce("sum", cast(self.suspects, "f"))


class StabilityCheck:
    """Checks the steps of one fixed-step solver, whose step is given as a formula."""

    def __init__(self, problem: Problem, formula: StepFormula, order: int) -> None:
        names = problem.names.within("stability")
        self._problem = problem
        self._formula = formula
        self._has_cusp = _has_cusp(problem.system)
        self._least_rate = LEAST_DAMPING ** (1 / order)
        """Below this, h times an eigenvalue is too small for the method's error to outweigh the mode's damping."""
        self._due = names.hint("due")
        """When the next step is screened, counted from the start of the run."""
        self._bound = names.hint("bound")
        """A step that takes a state beyond this is screened."""
        self._convictions = names.hint("convictions")
        self._stable_step = names.hint("stable_step")
        self._culprit = names.hint("culprit")

    def check(self, t: Node, x: Node, end: Node, new: Node, fails: Node, stages: Sequence[Node] = ()) -> None:
        """Fail if a step from x to new is unstable, if a check of its slopes `fails`, or if new is not finite.

        `stages` are the states at which a Runge-Kutta method took its slopes, without x.
        """
        problem = self._problem
        is_out_of_bounds = reduce("any", ~(abs(new) <= self._bound.get()))
        is_due = t - problem.system.t_start.get() >= self._due.get()
        with when(is_out_of_bounds | reduce("any", fails) | is_due, rare=True):
            # With a copy, the branch shares no array with its condition, which the usual path would have to store.
            new = Variable.holding(new).get()
            is_broken = reduce("any", not_finite(new)) | reduce("any", fails)
            self._screen(t, x, end, new, stages)
            self._bound.set(smaller(larger(HEADROOM * reduce("max", abs(new)), self._bound.get()), LARGEST_NUMBER))
            steps = (problem.horizon - problem.system.t_start.get()) / problem.largest_step
            enough = where(is_broken, 0.5, larger(smaller(steps - 0.5, CONVICTIONS), 0.5))
            code = problem.system.instability_code + self._culprit.get()
            problem.failures.check(stack([self._convictions.get() >= enough]), code, end, self._stable_step.get())
            problem.failures.check(fails, problem.system.derivative.code, end)
            problem.failures.check(not_finite(new), problem.system.state_code, end)

    def _screen(self, t: Node, x: Node, end: Node, new: Node, stages: Sequence[Node]) -> None:
        is_suspect, evidence = Variable.holding(False), Variable.holding(0.0)
        with when(not stages or _strays_from_stages(x, new, stages)):
            motion, is_in_doubt = self._suspect_motion(t, x, end, new)
            is_suspect.set(reduce("any", motion.suspects))
            with when(is_in_doubt, rare=True), when(self._search(motion)):
                evidence.set(where(self._is_ruined(motion, new), CONVICTIONS, 1.0))
        # An oscillating mode is suspect in only some of its phases, so an innocent step counts for less.
        convictions = larger(self._convictions.get() + where(evidence.get() > 0, evidence.get(), -0.25), 0.0)
        due = where(convictions > 0, 0.0, self._next_screening(t, is_suspect.get(), bool(stages)))
        assign({self._convictions: convictions, self._due: due})

    def _suspect_motion(self, t: Node, x: Node, end: Node, new: Node) -> tuple[_Motion, Node]:
        """Return the step with its suspects, and whether the iteration leaves a doubt about them.

        One loop takes the slope at the step's end, at its start and at each iterate, so that f is compiled once.
        """
        h = end - t
        # At the step's start, a state that only the time drives may have no slope yet.
        middle = fma(h, 0.5, t)
        point, before, stride = Variable.holding(new), Variable.holding(x), Variable.holding(x)
        suspects = Variable.holding(full(x.shape, False))
        iterations, calm_iterations = Variable.holding(-1), Variable.holding(0)
        calm_change = Variable.holding(x)
        with loop(lambda: (calm_iterations.get() < 2) & (iterations.get() <= MOST_ITERATIONS)):
            number = iterations.get()
            (slope,) = self._problem.slope(middle, point.get()).values
            move = h * slope
            with when(number == 0):
                assign({stride: move, suspects: self._suspects(x, new, move, before.get())})
                calm_change.set(CONVERGED * self._least_rate * abs(move))
                calm_iterations.set(where(reduce("any", suspects.get()), 0, 2))
            with when(number > 0):
                change = abs(move - before.get())
                is_calm = change <= calm_change.get()
                # The stride of a state that turns round is nearly 0, so the first change sets the scale as well.
                calm_change.set(self._least_rate * (calm_change.get() + where(number == 1, CONVERGED * change, 0.0)))
                calm_iterations.set(where(reduce("any", suspects.get() & ~is_calm), 0, calm_iterations.get() + 1))
            assign({point: where(number < 0, x, x + move), before: move, iterations: number + 1})
        return _Motion(middle, x, h, stride.get(), suspects.get()), calm_iterations.get() < 2

    def _suspects(self, x: Node, new: Node, first: Node, last: Node) -> Node:
        """Tell which states a step moves as an unstable mode would, given h times the slopes at its two ends."""
        goes_along = (sign(new - x) * (first + last) > 0) & ~not_finite(new)
        overshoots = self._is_far(new) & (sign(first) * last < 0)
        least = _lost_in_rounding(x)
        if self._has_cusp:
            least = larger(least, self._bound.get() * (LEAST_MOTION_AT_CUSP / HEADROOM))
        return (~goes_along | overshoots) & (abs(first) > least)

    def _is_far(self, new: Node) -> Node:
        return ~(abs(new) <= self._bound.get())

    def _is_ruined(self, motion: _Motion, new: Node) -> Node:
        """Tell whether an unstable step has thrown a state far off."""
        # Until the states have a size, only a step that outruns its own slope shows that it went too far.
        outruns = ~(abs(new - motion.x) <= abs(motion.stride))
        return reduce("any", motion.suspects & self._is_far(new) & ((self._bound.get() > 0) | outruns))

    def _next_screening(self, t: Node, is_suspect: Node, has_stages: bool) -> Node:
        """Return when to screen again. Replicas keep to one grid of times, so that their lanes screen together."""
        problem, dt = self._problem, self._problem.largest_step
        t_start = problem.system.t_start.get()
        duration, elapsed, longest = problem.horizon - t_start, t - t_start + dt / 2, MOST_UNSCREENED * dt
        pause = larger(smaller(duration / FEWEST_SCREENINGS, longest), dt)
        after_acquittal = where(pause > dt, PAUSE_AFTER_ACQUITTAL * pause, pause)
        if not has_stages:
            pause = where(duration > longest, smaller(after_acquittal, longest), pause)
        due = np.floor(elapsed / pause) * pause + where(is_suspect, after_acquittal, pause)
        # What has set in since the last screening still has the steps to be convicted in.
        last_chance = duration - CONVICTIONS * dt
        return where(elapsed < last_chance, smaller(due, last_chance), due) - dt / 2

    def _search(self, motion: _Motion) -> Node:
        """Tell whether the step makes a well-damped mode grow, at its start or else where its slope changes sign."""
        is_unstable = Variable.holding(False)
        places = Variable.holding(0)
        with loop(lambda: (places.get() < 2) & ~is_unstable.get()):
            bisections = places.get() * BISECTIONS
            places.set(places.get() + 1)
            is_unstable.set(self._examine(motion, bisections))
        return is_unstable.get()

    def _examine(self, motion: _Motion, bisections: Node) -> Node:
        """Bisect, take powers of the Jacobian, and find whom to blame. One loop does all, so f is compiled once."""
        bracket = _Bracket()
        direction = Variable.holding(motion.stride)
        history = Variable.holding(full((5,), 0.0))
        is_unstable, is_smooth = Variable.holding(False), Variable.holding(True)
        candidates = Variable.holding(cast(motion.suspects, "f"))
        most_damping = Variable.holding(-np.inf)
        positions = np.arange(float(motion.x.size))
        count = Variable.holding(-bisections)

        def has_work() -> Node:
            may_blame = is_unstable.get() & (count.get() < POWERS + MOST_CANDIDATES)
            return (count.get() < POWERS) | (may_blame & reduce("any", candidates.get() > 0))

        with loop(has_work):
            number = count.get()
            count.set(number + 1)
            candidate = first_true(candidates.get() > 0)
            place = where(number < 0, bracket.middle(), where(bisections > 0, bracket.outer_end(), 0.0))
            vector = where(number < POWERS, direction.get(), cast(positions == candidate, "f"))
            value, image = self._slope_and_product(motion, fma(place, motion.stride, motion.x), vector)
            share = motion.share(image)
            with when(number < 0):
                bracket.narrow(motion.share(value))
            with when((number == 0) & (bisections > 0)):
                is_smooth.set(bracket.has_slope(share))
            with when((number >= 0) & (number < POWERS)):
                assign({direction: image, history: concatenate([history.get()[1:], stack([share])])})
            with when((number == POWERS - 1) & is_smooth.get()):
                is_unstable.set(self._judge(motion.h, *_fastest_mode(history.get())))
            with when(number >= POWERS):
                damping = -take(image, cast(candidate, "i"))
                with when(damping > most_damping.get()):
                    assign({most_damping: damping, self._culprit: candidate})
                candidates.set(where(positions == candidate, 0.0, candidates.get()))
        return is_unstable.get()

    def _slope_and_product(self, motion: _Motion, point: Node, vector: Node) -> tuple[Node, Node]:
        """Return h times the slope at a point, and h times the Jacobian there times a vector."""
        point = Variable.holding(point).get()
        (slope,) = self._problem.slope(motion.t, point).values
        (product,) = push_forward([slope], {point: vector})
        return motion.h * slope, full(point.shape, 0.0) if product is None else motion.h * product

    def _judge(self, h: Node, real: Node, imaginary: Node) -> Node:
        """Tell whether a mode, given as h times its eigenvalue, is well damped and yet grows. Note a stable step."""
        is_damped = -real > LEAST_DAMPING * np.sqrt(real * real + imaginary * imaginary)
        factor, tries = Variable.holding(1.0), Variable.holding(0)
        is_stable = Variable.holding(~is_damped)
        with loop(lambda: ~is_stable.get() & (tries.get() < MOST_SHORTENINGS)):
            is_stable.set(self._squared_growth(factor.get() * real, factor.get() * imaginary) <= 1)
            assign({factor: SHORTENING * factor.get(), tries: tries.get() + 1})
        is_unstable = tries.get() > 1
        # Later steps see states that have already been thrown far off.
        with when(is_unstable & (self._convictions.get() == 0)):
            self._stable_step.set(factor.get() * h)
        return is_unstable

    def _squared_growth(self, real: Node, imaginary: Node) -> Node:
        """Return the square of the factor by which a step of 1 multiplies a mode, which the first two states hold."""
        size = self._problem.size
        positions = np.arange(size)
        partners = constant(np.where(positions < 2, (1 - positions) % size, positions))
        turn = where(positions == 0, -imaginary, imaginary)

        def slope(t: Node, x: Node) -> Node:
            return real * x + turn * take(x, partners)

        new = self._formula(slope, constant(0.0), constant((positions == 0).astype(float)), constant(1.0))
        return dot_along(new, new, 0)


class _Bracket:
    """The part of the stride in which the suspects' slopes change sign. The slopes are in units of the first."""

    def __init__(self) -> None:
        self._low, self._high = Variable.holding(0.0), Variable.holding(1.0)
        self._at_low, self._at_high = Variable.holding(1.0), Variable.holding(-np.inf)

    def middle(self) -> Node:
        return (self._low.get() + self._high.get()) / 2

    def narrow(self, at_middle: Node) -> None:
        middle = self.middle()
        with when(at_middle > 0):
            assign({self._low: middle, self._at_low: at_middle})
        with when(~(at_middle > 0)):
            assign({self._high: middle, self._at_high: at_middle})

    def outer_end(self) -> Node:
        """Return the end that is further from the change of sign."""
        return where(self._at_low.get() > -self._at_high.get(), self._low.get(), self._high.get())

    def has_slope(self, derivative: Node) -> Node:
        """Tell whether the derivative at the outer end explains the change, unlike that of a jump or a root."""
        secant = (self._at_high.get() - self._at_low.get()) / (self._high.get() - self._low.get())
        return derivative < 0.8 * secant


def _fastest_mode(terms: Node) -> tuple[Node, Node]:
    """Return the larger root behind five terms of a sum of two powers (Prony's method), or NaN if none fits."""
    a, b, c, d, e = terms / reduce("max", abs(terms))
    determinant = b * b - a * c
    is_single = abs(determinant) <= 1e-3 * b * b
    p = where(is_single, d / c, (b * c - a * d) / determinant)
    q = where(is_single, 0.0, (b * d - c * c) / determinant)
    fits = abs(p * d + q * c - e) <= 0.05 * (abs(p * d) + abs(q * c))
    discriminant = p * p / 4 + q
    root = np.sqrt(abs(discriminant))
    real = p / 2 + where(discriminant > 0, sign(p) * root, 0.0)
    return where(fits, real, np.nan), where(discriminant > 0, 0.0, root)
