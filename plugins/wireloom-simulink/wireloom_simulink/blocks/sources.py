"""Sources."""

import math

import numpy as np

from wireloom_blocks import Accumulator, Constant, GaussianNoise, Pulse, Ramp, Sine, Step, UniformNoise
from wireloom_simulink.errors import Refusal
from wireloom_simulink.matlab.terms import shape_of, written
from wireloom_simulink.signals import SCALAR, Clock, Rate, Signal, common_size
from wireloom_simulink.translation import Quantity, Translation, translates

_RANDOM_NOTE = (
    "Random blocks keep their distributions and sample times, but Simulink's random numbers cannot be matched."
)


def source_rate(b: Translation) -> Rate:
    """Return the sample time of a source that may be continuous."""
    rate = b.stated_rate() or b.scope.rate or "continuous"
    if rate == "constant":
        raise Refusal("SampleTime = 'inf' is not supported")
    return rate


def _time(b: Translation) -> tuple[str, Rate]:
    """Return the time that a source sees, and its sample time."""
    if b.option("TimeSource", "Use simulation time", "Use external signal") == "Use simulation time":
        return "t", source_rate(b)
    return b.input().name, b.stated_rate() or b.inherited_rate()


@translates("Constant", Value="1", VectorParams1D="on")
def constant(b: Translation) -> Signal:
    b.option("SamplingMode", "Sample based")
    value = b.value("Value")
    size = value.size if b.is_on("VectorParams1D") else value.array.shape
    kind = "boolean" if value.array.dtype == bool else "double"
    return b.output(Constant(value=value.field()), size=size, rate=b.stated_rate() or "constant", kind=kind)


@translates("Ground")
def ground(b: Translation) -> Signal:
    return b.output(Constant(value=0.0), rate="constant")


@translates("Clock")
def clock(b: Translation) -> Signal:
    return b.output("t", rate=b.scope.rate or "continuous")


@translates("DigitalClock", SampleTime="1")
def digital_clock(b: Translation) -> Signal:
    return b.output("t", rate=b.sampled_rate())


@translates("Step", Time="1", Before="0", After="1")
def step(b: Translation) -> Signal:
    values = {"time": b.value("Time"), "before": b.value("Before"), "after": b.value("After")}
    block = Step(**{name: value.field() for name, value in values.items()})
    return b.output(block, along=values.values(), rate=source_rate(b))


@translates("Ramp", slope="1", start="0", InitialOutput="0")
def ramp(b: Translation) -> Signal:
    values = {"slope": b.value("slope"), "start": b.value("start"), "initial": b.value("InitialOutput", "X0")}
    block = Ramp(**{name: value.field() for name, value in values.items()})
    return b.output(block, along=values.values(), rate=source_rate(b))


@translates("Sin", Amplitude="1", Bias="0", Frequency="1", Phase="0", Samples="10", Offset="0")
def sine(b: Translation) -> Signal:
    amplitude = b.value("Amplitude")
    bias = b.value("Bias")
    if b.option("SineType", "Time based", "Sample based") == "Sample based":
        samples = b.value("Samples")
        offset = b.value("Offset")
        rate = b.stated_rate()
        if not isinstance(rate, Clock):
            raise Refusal("a sine that is 'Sample based' is supported only with a sample time of its own")
        formula = f"{amplitude}*sin(2*pi*({_sample_count(b, rate)} + {offset})/{samples}) + {bias}"
        return b.output(formula, along=[amplitude, bias, samples, offset], rate=rate)
    time, rate = _time(b)
    omega = b.value("Frequency")
    phase = b.value("Phase")
    b.conversion.timing.frequencies |= set(np.abs(omega.numbers[omega.numbers != 0]) / (2 * math.pi))
    values = [amplitude, bias, omega, phase]
    if time == "t" and bias.is_always(0):
        return b.output(
            Sine(amplitude=amplitude.field(), omega=omega.field(), phase=phase.field()), along=values, rate=rate
        )
    return b.output(f"{amplitude}*sin({omega}*{time} + {phase}) + {bias}", along=values, rate=rate)


def _sample_count(b: Translation, rate: Rate) -> str:
    """Add a count of the block's samples, from 0. It stands still while the subsystem is disabled."""
    return b.helper("count", Accumulator(), "1", rate=rate)


@translates("SignalGenerator", Amplitude="1", Frequency="1")
def signal_generator(b: Translation) -> Signal:
    form = b.option("WaveForm", "sine", "square", "sawtooth")
    amplitude = b.value("Amplitude")
    time, rate = _time(b)
    frequency = b.value("Frequency")
    radians = 1.0 if b.option("Units", "Hertz", "rad/sec") == "Hertz" else 2 * math.pi
    b.conversion.timing.frequencies |= set(np.abs(frequency.numbers[frequency.numbers != 0]) / radians)
    cycles = f"{frequency}*{time}" if radians == 1 else f"{frequency}/(2*pi)*{time}"
    # Simulink's square wave starts low, and its sawtooth falls.
    formulas = {
        "sine": f"{amplitude}*sin(2*pi*{cycles})",
        "square": f"where({cycles} % 1 >= 0.5, {amplitude}, -{amplitude})",
        "sawtooth": f"{amplitude}*(1 - 2*({cycles} % 1))",
    }
    return b.output(formulas[form], along=[amplitude, frequency], rate=rate)


@translates("DiscretePulseGenerator", Amplitude="1", Period="2", PulseWidth="1", PhaseDelay="0", SampleTime="1")
def pulse_generator(b: Translation) -> Signal:
    b.option("TimeSource", "Use simulation time")
    values = amplitude, period, width, delay = [
        b.value(name) for name in ("Amplitude", "Period", "PulseWidth", "PhaseDelay")
    ]
    if b.option("PulseType", "Sample based", "Time based") == "Sample based":
        rate = b.sampled_rate()
        since = f"({_sample_count(b, rate)} - {delay})"
        return b.output(f"{amplitude}*({since} >= 0 and {since} % {period} < {width})", along=values, rate=rate)
    common_size(value.size for value in values)
    times = [period.numbers.ravel(), period.numbers.ravel() * width.numbers.ravel() / 100, delay.numbers.ravel()]
    b.conversion.timing.times |= {float(time) for time in np.concatenate(times) if 0 < time < math.inf}
    block = Pulse(amplitude=amplitude.field(), width=f"{period}*{width}/100", cycle=period.field(), start=delay.field())
    return b.output(block, along=values, rate=b.scope.rate or "continuous")


@translates("Repeating Sequence", rep_seq_t="[0 2]", rep_seq_y="[0 2]")
def repeating_sequence(b: Translation) -> Signal:
    times = Quantity(b.fixed_numbers("rep_seq_t"))
    values = b.value("rep_seq_y")
    if times.size != values.size or times.size == SCALAR or not np.all(np.diff(times.numbers.ravel()) > 0):
        raise Refusal("rep_seq_t is supported only if it rises strictly, and has a time for each value")
    return b.output(f"lookup({times}, {values}, t % {times.numbers.max()})", rate=b.scope.rate or "continuous")


@translates("Repeating Sequence Stair", OutValues="[3 1 4 2 1].'", tsamp="-1")
def stair(b: Translation) -> Signal:
    values = b.value("OutValues").array
    rate = b.sampled_rate("tsamp")
    return b.output(
        f"{written(values.ravel('F'), (values.size,)).text}[{_sample_count(b, rate)} % {values.size}]", rate=rate
    )


@translates("Chirp Signal", f1="0.1", T="100", f2="1")
def chirp(b: Translation) -> Signal:
    values = first, time, last = b.value("f1"), b.value("T"), b.value("f2")
    return b.output(f"sin(2*pi*t*({first} + ({last} - {first})*t/(2*{time})))", along=values, rate=source_rate(b))


def _noise(b: Translation, block: GaussianNoise | UniformNoise, values: list[Quantity], rate: Rate) -> Signal:
    b.note(_RANDOM_NOTE)
    size = common_size(value.size for value in [*values, b.value("Seed", "seed", default="0")])
    return b.output(block.replace(shape=shape_of(size)), size=size, rate=rate)


@translates("RandomNumber", Mean="0", Variance="1")
def random_number(b: Translation) -> Signal:
    mean = b.value("Mean")
    variance = b.value("Variance")
    return _noise(b, GaussianNoise(mean=mean.field(), std=f"sqrt({variance})"), [mean, variance], b.sampled_rate())


@translates("UniformRandomNumber", Minimum="-1", Maximum="1")
def uniform_random_number(b: Translation) -> Signal:
    low = b.value("Minimum")
    high = b.value("Maximum")
    return _noise(b, UniformNoise(low=low.field(), high=high.field()), [low, high], b.sampled_rate())


@translates("Band-Limited White Noise", Cov="0.1", Ts="0.1")
def white_noise(b: Translation) -> Signal:
    power = b.value("Cov")
    rate = b.stated_rate("Ts")
    if not isinstance(rate, Clock):
        raise Refusal("Ts must be above 0")
    return _noise(b, GaussianNoise(std=f"sqrt({power}/{rate})"), [power], rate)
