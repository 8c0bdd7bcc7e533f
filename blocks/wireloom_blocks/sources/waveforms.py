"""Waveforms: signals that depend on time alone, unless their fields follow signals."""

import numpy as np

import wireloom as wl
from wireloom import Signal
from wireloom_blocks import field_checks

_NEEDS_CONTINUOUS_TIME = "it is then integrated over time, and the block has a 'period'. Move that to a SampleHold"


def _integrates(block: wl.Block, rate: str) -> bool:
    """Tell whether a field that is a rate follows a signal, so that rate times time must give way to an integral."""
    if block.period is not None:
        field_checks.constant(block, rate, why=_NEEDS_CONTINUOUS_TIME)
    return block.follows(rate)


class Constant(wl.Block):
    """A constant: y = value, which is a number or an array."""

    value: wl.Param

    @wl.output
    def y(self) -> Signal:
        return self.value


class Sine(wl.Block):
    """A sine wave: y = amplitude * sin(omega*t + phase).

    `omega` is in radians per unit of time, and `phase` in radians. If `omega` follows a signal, its integral takes the
    place of omega*t, so that `omega` is the frequency at each time.
    """

    amplitude: wl.Param = 1.0
    omega: wl.Param = 1.0
    phase: wl.Param = 0.0

    def specialize(self, wired: frozenset[str]) -> wl.Block:
        return self.as_type(_ModulatedSine) if _integrates(self, "omega") else self

    @wl.output
    def y(self, t: Signal) -> Signal:
        return self.amplitude * np.sin(self.omega * t + self.phase)


class _ModulatedSine(Sine):
    """A `Sine` whose frequency follows a signal."""

    angle = wl.State()

    @angle.initial
    def start(self, t: Signal) -> Signal:
        return self.omega * t

    @angle.derivative
    def turn(self) -> Signal:
        return self.omega

    def y(self, angle: Signal) -> Signal:
        return self.amplitude * np.sin(angle + self.phase)


class Ramp(wl.Block):
    """A ramp: y = initial + slope * (t - start) from `start` on, and `initial` before.

    If a field follows a signal, y starts at `initial`, and y' = slope from `start` on.
    """

    slope: wl.Param = 1.0
    start: wl.Param = 0.0
    initial: wl.Param = 0.0

    def specialize(self, wired: frozenset[str]) -> wl.Block:
        integrates = [_integrates(self, name) for name in ("slope", "start", "initial")]
        return self.as_type(_IntegratedRamp) if any(integrates) else self

    @wl.output
    def y(self, t: Signal) -> Signal:
        return self.initial + self.slope * np.where(t >= self.start, t - self.start, 0.0)


class _IntegratedRamp(Ramp):
    """A `Ramp` with a field that follows a signal."""

    x = wl.State()

    @x.initial
    def first(self, t: Signal) -> Signal:
        return super().y(t)

    @x.derivative
    def rise(self, t: Signal) -> Signal:
        return np.where(t >= self.start, self.slope, 0.0)

    def y(self, x: Signal) -> Signal:
        return x


class Chirp(wl.Block):
    """A swept sine: y = amplitude * sin(phase + omega_start*t + (omega_end - omega_start) * t**2 / (2*duration)).

    Its frequency, in radians per unit of time, is `omega_start` at t = 0 and `omega_end` at t = `duration`, and goes
    on changing at that rate.
    """

    amplitude: wl.Param = 1.0
    omega_start: wl.Param = 0.0
    omega_end: wl.Param = 1.0
    duration: wl.Param = 1.0
    phase: wl.Param = 0.0

    def check(self) -> None:
        field_checks.positive(duration=self.duration)

    def specialize(self, wired: frozenset[str]) -> wl.Block:
        why = "it describes the whole sweep. Use a Sine, whose 'omega' may follow any signal"
        field_checks.constant(self, "omega_start", "omega_end", "duration", why=why)
        return self

    @wl.output
    def y(self, t: Signal) -> Signal:
        sweep = (self.omega_end - self.omega_start) / (2 * self.duration)
        return self.amplitude * np.sin(self.phase + (self.omega_start + sweep * t) * t)


class Step(wl.Block):
    """A step: y = `before` until `time`, and y = `after` from then on. The solver ends a step exactly at the jump."""

    time: wl.Param = 0.0
    before: wl.Param = 0.0
    after: wl.Param = 1.0

    @wl.output
    def y(self, t: Signal) -> Signal:
        return np.where(t >= self.time, self.after, self.before)


class Pulse(wl.Block):
    """Pulses: y = amplitude while (t - start) % cycle < width, from `start` on, and 0 otherwise.

    `width` is the length of a pulse, and `cycle` is the time from one pulse to the next. Without a `cycle` there is one
    pulse. The solver ends a step exactly at every edge. Do not confuse `cycle` with `period`, which in every block is
    the time between samples. If `cycle` follows a signal, a pulse begins whenever the integral of 1/cycle is whole.
    """

    amplitude: wl.Param = 1.0
    width: wl.Param = 0.5
    cycle: wl.Param | None = None
    start: wl.Param = 0.0

    def check(self) -> None:
        field_checks.positive(cycle=self.cycle)
        field_checks.not_negative(width=self.width)
        if self.cycle is None and self.period is not None and np.all(self.period > self.width):
            raise ValueError(
                f"Its 'period' ({self.period}) samples it, too seldom for its width ({self.width}). "
                "The time between pulses is 'cycle'."
            )

    def specialize(self, wired: frozenset[str]) -> wl.Block:
        return self.as_type(_ModulatedPulse) if _integrates(self, "cycle") else self

    @wl.output
    def y(self, t: Signal) -> Signal:
        since = t - self.start if self.cycle is None else (t - self.start) % self.cycle
        return np.where((t >= self.start) & (since < self.width), self.amplitude, 0.0)


class _ModulatedPulse(Pulse):
    """A `Pulse` whose cycle follows a signal."""

    cycle: wl.Param

    share = wl.State()  # of the present cycle, that has passed
    age = wl.State()  # the time since the present pulse began

    @share.initial
    def first_share(self, t: Signal) -> Signal:
        return self.first_age(t) / self.cycle

    @age.initial
    def first_age(self, t: Signal) -> Signal:
        return np.maximum(t - self.start, 0.0) % self.cycle

    @share.derivative
    def advance(self, t: Signal) -> Signal:
        return self.grow(t) / self.cycle

    @age.derivative
    def grow(self, t: Signal) -> Signal:
        return np.where(t >= self.start, 1.0, 0.0)

    @wl.crossing("up")
    def begins(self, share: Signal) -> Signal:
        return share - 1

    @begins.reset
    def begin(self, share: Signal) -> dict[str, Signal]:
        return {"share": 0 * share, "age": 0 * share}

    @wl.crossing("both")
    def ends(self, age: Signal) -> Signal:
        return self.width - age

    def y(self, t: Signal, age: Signal) -> Signal:  # type: ignore[override]
        return np.where((t >= self.start) & (age < self.width), self.amplitude, 0.0)
