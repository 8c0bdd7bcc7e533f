"""Keeps an adaptive step short enough for its stages to see what the equations do.

An error estimate knows the slope only at the stages. A step that spans many periods of a sine passes whenever they
happen to agree, and one that spans a pulse of `exp` or `tanh` sees nothing of it. The arguments of those functions
tell what the stages cannot. So a phase may advance only so far in a step, and an exponent must approach 0 gradually.
"""

from functools import reduce as fold
from typing import NamedTuple

import numpy as np

from wireloom.dynamics.solvers.stepping import Problem
from wireloom.dynamics.solvers.trials import StepSpan
from wireloom.dynamics.solvers.vector_math import RECIPROCAL_SCALE, larger, rough_reciprocal, smaller
from wireloom.dynamics.system import Part
from wireloom.ir.elementary.exponential import COSH, EXP, EXP2, EXPM1, SINH, TANH
from wireloom.ir.elementary.logarithmic import log
from wireloom.ir.elementary.powers import POWER
from wireloom.ir.elementary.special import ERF
from wireloom.ir.elementary.trigonometric import COS, SIN
from wireloom.ir.node import CONSTANT, Node, dependents, rebuild, rewrite, symbol, walk
from wireloom.ir.primitives.elementwise import bit_or, cast, fma, sqrt, where
from wireloom.ir.primitives.movement import full, ravel
from wireloom.ir.primitives.newton import residuals_at_roots
from wireloom.ir.primitives.reductions import reduce
from wireloom.ir.program import Variable, assign, loop, repeat, when

_PERIODIC = SIN, COS
_STEEP = EXP, EXP2, EXPM1, SINH, COSH, TANH, ERF

PHASE_STRIDE = 1.2
"""The radians that a phase should advance in a step at most. Steps of that length keep time with no low harmonic."""
PLAIN_POWER = 16.0
"""The power n of a sine is a train of pulses, of width 1/sqrt(n). Above this power, the stride shrinks with that."""
EXPONENT_STRIDE = 2.0
DISTANCE_SHARE = 0.5
"""An exponent should change in a step by at most that stride, and this share of its distance from 0."""
MOST_STRIDES = 3.0
"""A step is rejected if an argument changes by more strides. A leap across 0 from afar takes at least 4."""
LEAST_SHARE = 0.1
"""A rejected step is followed by one of at least this share of its length."""


class Resolved(NamedTuple):
    """Whether a step was short enough, and the longest that the next may be."""

    passes: Node
    longest: Node


class Resolution:
    """Measures each step by how far it moves the arguments of the periodic and the steep functions in the slope.

    The steep functions in the guards count too.
    """

    def __init__(self, problem: Problem) -> None:
        system = problem.system
        in_loops = residuals_at_roots(walk(system.derivative.values))
        order = walk([*system.derivative.values, *in_loops])
        guards = system.guards.values.values if system.guards else []
        of_guards = walk(guards, set(order))
        moving = dependents([*order, *of_guards], system.moving_symbols)
        # The search for crossings follows a sine by itself, but a pulse leaves it no trace.
        pulses = [node for node in of_guards if _is_steep(node, moving)]
        self._also_affected = [*in_loops, *(guards if pulses else [])]
        self._problem = problem
        self._system = system
        self.calls = [node for node in order if _is_wave(node, moving) or _is_steep(node, moving)] + pulses
        """The calls of those functions whose arguments move during a step."""
        self._powers = [node for node in order if node in moving and _is_high_power_of_wave(node, moving)]
        sharpness = _sharpness_of_sines(self._powers)
        arguments = [_argument(call) * sharpness[call] if call in sharpness else _argument(call) for call in self.calls]
        self._arguments = Part(arguments)

    def judge(self, step: StepSpan, x: Node, new: Node, wanted: Node, shortest: Node) -> Resolved:
        """Judge a step from x to new. Its error allows a next step of `wanted`, and `shortest` is always allowed."""
        strides = self._strides(step, x, new)
        most = Variable.holding(_largest_below(strides, np.inf))

        def is_binding() -> Node:
            return (most.get() * wanted > step.length) | (most.get() > MOST_STRIDES)

        with when(is_binding(), rare=True):
            # A function that has no effect, such as the carrier of a burst that is over, must not hold the steps back.
            is_idle = Variable.holding(True)
            with loop(lambda: is_idle.get() & is_binding()):
                least = most.get() / 2
                is_idle.set(~self._has_effect([(each >= least) & (each <= most.get()) for each in strides], step, x))
                assign({most: where(is_idle.get(), _largest_below(strides, least), most.get())})
        longest = step.length * larger(1 / most.get(), LEAST_SHARE)
        return Resolved((most.get() <= MOST_STRIDES) | (step.length <= 2 * shortest), larger(longest, shortest))

    def _strides(self, step: StepSpan, x: Node, new: Node) -> list[Node]:
        """Return for each call the change of its argument over a step, as a multiple of the change that is aimed at."""
        first = self._system.evaluate(self._arguments, step.start, x).values
        last = self._system.evaluate(self._arguments, step.end, new).values
        strides = []
        for call, before, after in zip(self.calls, first, last, strict=True):
            if call.op in _PERIODIC:
                strides.append(abs(after - before) * (1 / PHASE_STRIDE))
            else:
                stride = fma(smaller(abs(before), abs(after)), DISTANCE_SHARE, EXPONENT_STRIDE)
                strides.append(abs(after - before) * rough_reciprocal(stride) * (1 / RECIPROCAL_SCALE))
        return strides

    def _has_effect(self, chosen: list[Node], step: StepSpan, x: Node) -> Node:
        """Tell whether the slope at a step's start changes with the results of the chosen elements of the calls."""
        shifts = {call: symbol(call.shape) for call in self.calls}

        def shifted(node: Node, args: list[Node]) -> Node:
            return rebuild(node, args) + shifts[node] if node in shifts else rebuild(node, args)

        # An exponential or a power that is too small to show in the slope now may be raised by what moves its argument.
        exponents = [_argument(call) for call in self.calls if call.op not in _PERIODIC]
        exponents += [power.args[0] for power in self._powers]
        watched = Part(rewrite([*self._system.derivative.values, *self._also_affected, *exponents], {}, shifted))
        sizes = {shift: _uneven(shift, place) for place, shift in enumerate(shifts.values())}
        lasts = [Variable.holding(full(value.shape, 0.0)) for value in watched.values]
        differs = Variable.holding(False)
        # One copy of the code serves both slopes, so they round alike. Unequal shifts cannot cancel each other.
        with repeat(2) as number:
            given = {
                shift: where(mask, cast(number, "f") * sizes[shift], 0.0)
                for shift, mask in zip(shifts.values(), chosen, strict=True)
            }
            values = dict(zip(lasts, self._system.evaluate(watched, step.start, x, given).values, strict=True))
            changes = [value != last.get() for last, value in values.items()]
            if not exponents:  # An exponential may grow far beyond the shift that is tried.
                changes[0] = changes[0] & ~self._is_negligible(values[lasts[0]] - lasts[0].get())
            assign({differs: fold(bit_or, (reduce("any", each) for each in changes)), **values})
        return differs.get()

    def _is_negligible(self, swing: Node) -> Node:
        """Tell which states would stay within a given `atol`, even if that swing of their slopes lasted all the run."""
        problem = self._problem
        duration = problem.horizon - self._system.t_start.get()
        return abs(swing) * duration <= (problem.state_atols if problem.atol is None else problem.atol)


def _is_wave(node: Node, moving: set[Node]) -> bool:
    return node.op in _PERIODIC and node in moving


def _is_steep(node: Node, moving: set[Node]) -> bool:
    return node.args[1] in moving if node.op is POWER else node.op in _STEEP and node in moving


def _argument(call: Node) -> Node:
    """Return what a periodic or a steep function is of. A power a**b is the exponential of b*log(a)."""
    if call.op is POWER:
        base, exponent = call.args
        return exponent * log(abs(base))
    return call.args[0]


def _is_high_power_of_wave(node: Node, moving: set[Node]) -> bool:
    """Tell whether a node raises something made of sines to a fixed power that may be high."""
    if node.op is not POWER or node.args[1] in moving:
        return False
    base, exponent = node.args
    if exponent.op is CONSTANT and np.all(abs(exponent.attr) <= PLAIN_POWER):
        return False
    return any(_is_wave(each, moving) for each in walk([base]))


def _sharpness_of_sines(powers: list[Node]) -> dict[Node, Node]:
    """Return for each sine under those powers how many times more finely its phase must be followed."""
    sharpness: dict[Node, Node] = {}
    for base, exponent in (power.args for power in powers):
        factor = sqrt(larger(reduce("max", ravel(abs(exponent))) * (1 / PLAIN_POWER), 1.0))
        for sine in (node for node in walk([base]) if node.op in _PERIODIC):
            sharpness[sine] = larger(sharpness[sine], factor) if sine in sharpness else factor
    return sharpness


def _uneven(like: Node, place: int) -> np.ndarray:
    """Return numbers from 1/2 to 1, which differ between the elements along any axis, and between places."""
    return 0.5 + 0.5 * np.random.default_rng(place).random(like.shape)


def _largest_below(strides: list[Node], ceiling: Node | float) -> Node:
    """Return the largest stride below a ceiling, or 0. That leaves out infinite arguments, and NaN."""
    return fold(larger, (reduce("max", where(each < ceiling, each, 0.0)) for each in strides))
