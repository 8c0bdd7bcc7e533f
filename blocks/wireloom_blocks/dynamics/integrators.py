"""Integrators of ordinary and of stochastic differential equations."""

import math
from typing import Literal

import numpy as np

import wireloom as wl
from wireloom import Signal
from wireloom_blocks import field_checks
from wireloom_blocks.arrays import TINY, spread
from wireloom_blocks.dynamics.memory import InputDriven, Stateful

_SLACK = 1e-6
"""How far past a limit x may seem to be while it moves away from that limit, relative to the limit's size."""
_ROUNDING_MARGIN = 4096.0
"""A moving limit has jumped only if it is further from x than so many times its own rounding."""
_DRIFT_SHARE = 1e-9
"""Where a limit leaves 0 like a high power of time, x may drift from it by this share of the limits' size."""
_UNKNOWN_SIZE = 1e-4
"""The size of moving limits that start at 0, and so show none."""

_Pair = tuple[Signal, Signal]
"""Something of the lower limit, and the same of the upper."""


class Integrator(InputDriven):
    """An integrator: x' = u and y = x, starting from `initial`.

    When the optional input `reset` rises through 0, x becomes the input `value`, or `initial` if `value` is unwired. To
    reset on a signal that is 0 or 1, subtract 0.5 from the signal.

    With `low` or `high`, x stops at the limit, and leaves it as soon as u turns back. The solver locates both times,
    and lists them in the result's events under the guard `limit`. Resets are listed under the guard `trigger`. A limit
    that follows a signal pushes x along, and x stays on it only for as long as u keeps up with it.

    With a `period` it is sampled: y = x, then x += period * u, clipped to the limits. A reset changes x at once, and y
    at the next sample.
    """

    low: wl.Param | None = None
    high: wl.Param | None = None

    reset = wl.Input(optional=True)
    value = wl.Input(optional=True)

    def unused_fields(self, wired: frozenset[str]) -> dict[str, str]:
        resets_to_initial = "reset" in wired and "value" not in wired
        return {} if resets_to_initial else super().unused_fields(wired)

    def upgraded(self, checkpoint_format: int, wired: frozenset[str]) -> wl.Block:
        return self.replace(period=None) if checkpoint_format == 1 else self

    def specialize(self, wired: frozenset[str]) -> wl.Block:
        if "value" in wired and "reset" not in wired:
            raise ValueError("Its input 'value' is wired, but 'reset' is not, so it would never be used. Wire both.")
        if self.period is not None:
            return self.as_type(_SampledResetIntegrator if "reset" in wired else _SampledIntegrator)
        if self.follows("low") or self.follows("high"):
            return self.as_type(_MovingLimitsResetIntegrator if "reset" in wired else _MovingLimitsIntegrator)
        limited = self.low is not None or self.high is not None
        if "reset" in wired:
            return self.as_type(_LimitedResetIntegrator if limited else _ResetIntegrator)
        return self.as_type(_LimitedIntegrator) if limited else self

    @InputDriven.x.derivative
    def rate(self, u: Signal) -> Signal:
        return u


class _ResetIntegrator(Integrator):
    """An `Integrator` whose input `reset` is wired."""

    edge_guards = ("trigger",)

    @wl.crossing("up")
    def trigger(self, reset: Signal) -> Signal:
        return reset

    @trigger.reset
    def restart(self, x: Signal, reset: Signal, value: Signal) -> dict[str, Signal]:
        return {"x": spread(self.initial if value is None else value, x, reset)}


class _Limited(Integrator):
    """The base of integrators with limits. A limit that is not given is infinite."""

    low: wl.Param = -np.inf
    high: wl.Param = np.inf

    def check(self) -> None:
        field_checks.in_order(low=self.low, high=self.high)
        field_checks.in_order(low=self.low, x=self.x)
        field_checks.in_order(x=self.x, high=self.high)

    def start(self) -> Signal:
        return self.y(self.initial)

    def y(self, x: Signal) -> Signal:
        return np.clip(x, self.low, self.high)


class _SampledIntegrator(_Limited):
    """An `Integrator` with a period."""

    @InputDriven.x.update
    def add(self, x: Signal, u: Signal, period: float) -> Signal:
        return self.y(self.y(x) + period * u)  # A limit may have moved since the last sample.


class _SampledResetIntegrator(_ResetIntegrator, _SampledIntegrator):
    """An `Integrator` with a period and a reset. The value that it resets to is clipped to the limits."""

    def restart(self, x: Signal, reset: Signal, value: Signal) -> dict[str, Signal]:
        return {"x": self.y(super().restart(x, reset, value)["x"])}


class _LimitedIntegrator(_Limited):
    """A continuous `Integrator` with limits.

    Free motion and rest on a limit are two smooth modes with an event between them, so the derivative never jumps
    inside a step of the solver.
    """

    mode_guards = ("limit",)

    side = wl.State()  # 1 on the upper limit, -1 on the lower, else 0

    def rests(self, x: Signal, side: Signal) -> Signal:
        """Tell where x is at rest on a limit."""
        return ((side > 0) & (x >= self.high)) | ((side < 0) & (x <= self.low))

    def rate(self, u: Signal, x: Signal, side: Signal) -> Signal:  # type: ignore[override]
        return np.where(self.rests(x, side) & ~np.isnan(u), 0.0, u)

    @wl.crossing("up")
    def limit(self, u: Signal, x: Signal, side: Signal) -> Signal:
        # At rest, the guard rises through 0 when u turns inwards. In motion, it does so when x passes a limit.
        beyond = np.maximum(_beyond(x, u, self.high), _beyond(-x, -u, -self.low))
        return np.where(self.rests(x, side), -side * u, beyond) - TINY

    @limit.reset
    def land_or_leave(self, u: Signal, x: Signal, side: Signal) -> dict[str, Signal]:
        # The nearer limit is 1 for `high` and -1 for `low`. If they are equal, it is the limit that u pushes on.
        nearer = np.where(x - self.high >= self.low - x, 1.0, -1.0)
        nearer = np.where(self.low == self.high, np.sign(u), nearer)
        lands = ~self.rests(x, side) & (nearer * u >= 0)
        return {"x": np.where(nearer > 0, self.high, self.low), "side": np.where(lands, nearer, 0.0)}


def _beyond(x: Signal, u: Signal, high: Signal, size: Signal = 1.0) -> Signal:
    """Return how far x is above an upper limit.

    When u leaves 0 with zero slope, the solver's interpolant overshoots the limit that x has just left. Without some
    slack while u points inwards, x would land on that limit again without end.
    """
    return x - high - np.where(u > 0, 0.0, _SLACK * (size + np.abs(high)))


class _LimitedResetIntegrator(_ResetIntegrator, _LimitedIntegrator):
    """An `Integrator` with limits and a reset. The value that it resets to is clipped to the limits."""

    def restart(self, x: Signal, reset: Signal, value: Signal) -> dict[str, Signal]:
        x = self.y(super().restart(x, reset, value)["x"])
        return {"x": x, "side": np.zeros(np.shape(x))}

    @wl.crossing("up")
    def freed(self, x: Signal, side: Signal) -> Signal:
        # A reset at the very instant of a landing takes x off the limit, but the landing still sets `side`.
        return np.where((side != 0) & ~self.rests(x, side), 1.0, -1.0)

    @freed.reset
    def forget_side(self, side: Signal) -> dict[str, Signal]:
        return {"side": np.zeros(np.shape(side))}


class _MovingLimitsIntegrator(_Limited):
    """A continuous `Integrator` with a limit that follows a signal.

    On a limit, x moves at that limit's rate. A gap between the two shows that the limit has jumped.
    """

    mode_guards = ("limit",)

    side = wl.State()  # 1 on the upper limit, -1 on the lower, else 0

    size = wl.State()  # what a limit near 0 is measured against

    @size.initial
    def first_size(self) -> Signal:
        # A large first value is no guide, since it often stands for "no limit".
        sizes = [np.where(limit == 0, np.inf, np.abs(limit)) for limit in (self.low, self.high)]
        size = np.minimum(*sizes)
        return np.where(size < np.inf, np.minimum(size, 1.0), _UNKNOWN_SIZE)

    def rate(self, u: Signal, side: Signal, rate_of_low: Signal, rate_of_high: Signal) -> Signal:  # type: ignore[override]
        return np.where((side == 0) | np.isnan(u), u, np.where(side > 0, rate_of_high, rate_of_low))

    def has_jumped(self, x: Signal, side: Signal, size: Signal, rates: _Pair, roundings: _Pair) -> Signal:
        """Tell where x is further from the limit that it is on than rounding and the solver's error explain."""

        def on_this_side(low: Signal, high: Signal) -> Signal:
            return np.where(side > 0, high, low)

        limit, rate, rounding = on_this_side(self.low, self.high), on_this_side(*rates), on_this_side(*roundings)
        near_zero = np.where(rate == 0, 0.0, _DRIFT_SHARE * size) + _ROUNDING_MARGIN * rounding
        gap = np.abs(x - limit) / (_SLACK * np.abs(limit) + _SLACK * np.abs(x) + near_zero + TINY)
        return (side != 0) & (gap > 1)

    @wl.crossing("up")
    def limit(
        self,
        u: Signal,
        x: Signal,
        side: Signal,
        size: Signal,
        rate_of_low: Signal,
        rate_of_high: Signal,
        rounding_of_low: Signal,
        rounding_of_high: Signal,
    ) -> Signal:
        if np.any(self.low > self.high):
            raise ValueError("Its 'low' has passed its 'high'")
        above = _beyond(x, u - rate_of_high, self.high, size + _ROUNDING_MARGIN / _SLACK * rounding_of_high)
        below = _beyond(-x, rate_of_low - u, -self.low, size + _ROUNDING_MARGIN / _SLACK * rounding_of_low)
        inwards = np.where(side > 0, rate_of_high - u, u - rate_of_low)
        has_jumped = self.has_jumped(x, side, size, (rate_of_low, rate_of_high), (rounding_of_low, rounding_of_high))
        return np.where(side == 0, np.maximum(above, below), np.where(has_jumped, 1.0, inwards)) - TINY

    @limit.reset
    def land_or_leave(
        self,
        u: Signal,
        x: Signal,
        side: Signal,
        size: Signal,
        rate_of_low: Signal,
        rate_of_high: Signal,
        rounding_of_low: Signal,
        rounding_of_high: Signal,
    ) -> dict[str, Signal]:
        nearer = np.where(x - self.high >= self.low - x, 1.0, -1.0)
        nearer = np.where(self.low == self.high, np.where(u >= rate_of_high, 1.0, -1.0), nearer)
        has_jumped = self.has_jumped(x, side, size, (rate_of_low, rate_of_high), (rounding_of_low, rounding_of_high))
        is_left_behind = has_jumped & (self.low < x) & (x < self.high)
        pushes = np.where(nearer > 0, u >= rate_of_high, u <= rate_of_low)
        stays = pushes & ~is_left_behind & ((side != nearer) | has_jumped)
        on_limit = np.where(nearer > 0, self.high, self.low)
        return {"x": np.where(is_left_behind, x, on_limit), "side": np.where(stays, nearer, 0.0)}


class _MovingLimitsResetIntegrator(_ResetIntegrator, _MovingLimitsIntegrator):
    """An `Integrator` with a reset, and a limit that follows a signal."""

    def restart(self, x: Signal, reset: Signal, value: Signal) -> dict[str, Signal]:
        x = self.y(super().restart(x, reset, value)["x"])
        return {"x": x, "side": np.zeros(np.shape(x))}


class ItoIntegrator(Stateful):
    """An Itô stochastic differential equation: dx = drift dt + diffusion dW and y = x, starting from `initial`.

    Each element of x has a Wiener process W of its own, and `diffusion` has a number for each element. For correlated
    noise set `noises` to the number of Wiener processes: `diffusion` is then a matrix of (elements, `noises`). With
    `noises="each"`, x grows to the shape of `diffusion`, and each element has a process of its own.

    `diffusion` is read at the start of each step and held over the step, so every fixed-step solver gives the Itô
    solution. For physical (Stratonovich) noise, feed `WhiteNoise` to an `Integrator`.
    """

    white = True

    noises: int | Literal["each"] | None = None

    drift = wl.Input()
    diffusion = wl.Input()

    def check(self) -> None:
        if isinstance(self.noises, int):
            field_checks.array_size("noises", self.noises)

    def upgraded(self, checkpoint_format: int, wired: frozenset[str]) -> wl.Block:
        return self.replace(noises="each") if checkpoint_format == 1 else self

    @wl.output
    def _kick(self, drift: Signal, diffusion: Signal, rng: np.random.Generator, period: float) -> Signal:
        """The noise term, diffusion * dW/dt, drawn once for each step."""
        # An output that takes x as an argument, even for its shape alone, would not be held over the step.
        first: Signal = self.initial if self.x is None else self.x
        shape = np.broadcast_shapes(np.shape(first), np.shape(drift))
        if isinstance(self.noises, int):
            return _noise_matrix(diffusion, shape, self.noises) @ rng.standard_normal(self.noises) / np.sqrt(period)
        size = np.broadcast_shapes(shape, np.shape(diffusion))
        if math.prod(size) > math.prod(shape) and self.noises is None:
            raise wl.DiagramError(
                f"Its 'diffusion' has the shape {np.shape(diffusion)}, but its state has {shape}. For a matrix with a "
                f"row for each element and a column for each Wiener process, set 'noises' to "
                f"{np.shape(diffusion)[-1]}. For a state of the shape {size} with independent elements, "
                "give 'initial' that shape."
            )
        return diffusion * rng.standard_normal(size) / np.sqrt(period)

    @Stateful.x.derivative
    def rate(self, drift: Signal, _kick: Signal) -> Signal:
        return drift + _kick


def _noise_matrix(diffusion: Signal, state_shape: tuple[int, ...], noises: int) -> Signal:
    """Return `diffusion` with the axes of the state, and then an axis for the Wiener processes."""
    shape = (*state_shape, noises)
    if [n for n in np.shape(diffusion) if n != 1] != [n for n in shape if n != 1]:
        raise wl.DiagramError(
            f"Its 'diffusion' has the shape {np.shape(diffusion)}, but its state and its 'noises' call for {shape}. "
            "Give it a row for each element of 'initial', and a column for each noise."
        )
    return np.reshape(diffusion, shape)
