"""Limits, dead zones and rounding."""

import numpy as np

import wireloom as wl
from wireloom import Signal
from wireloom_blocks import field_checks


class Saturation(wl.Block):
    """Limits: y = u, clipped to [low, high]. Give -inf or inf to leave a side open."""

    low: wl.Param = -1.0
    high: wl.Param = 1.0

    u = wl.Input()

    def check(self) -> None:
        field_checks.in_order(low=self.low, high=self.high)

    @wl.output
    def y(self, u: Signal) -> Signal:
        return np.clip(u, self.low, self.high)


class DeadZone(Saturation):
    """A dead zone: y = u - low below `low`, y = u - high above `high`, and y = 0 between them."""

    @wl.output
    def y(self, u: Signal) -> Signal:
        return u - np.clip(u, self.low, self.high)


class Quantizer(wl.Block):
    """Rounding: y = the multiple of `step` that is nearest to u. Halves go away from 0.

    A linear model gives it the gain 1, and so does `propagate` if u spreads over several steps.
    """

    quantizes = True

    step: wl.Param = 1.0

    u = wl.Input()

    def check(self) -> None:
        field_checks.positive(step=self.step)

    @wl.output
    def y(self, u: Signal) -> Signal:
        steps = u / self.step
        whole = np.floor(np.abs(steps) + 0.5)
        return self.step * np.where(steps >= 0, whole, -whole)
