"""Sampled blocks."""

from collections.abc import Iterable
from functools import partial

import numpy as np

from wireloom_blocks import Backlash, DelayLine, RateLimiter, SampleHold, UnitDelay
from wireloom_simulink.blocks.continuous import brief_lag, from_roots, linear_system, rational
from wireloom_simulink.blocks.edges import sampled_reset
from wireloom_simulink.errors import Refusal
from wireloom_simulink.matlab import functions
from wireloom_simulink.signals import Clock, Rate, Signal, common_size
from wireloom_simulink.translation import Quantity, Translation, clipped, expanded, translates

SHARE_OF_PRESENT_INPUT = {"Forward Euler": 0.0, "Backward Euler": 1.0, "Trapezoidal": 0.5}
"""How much of the present sample each method of integration has added by the time of the output."""


def _check_sample_based(b: Translation) -> None:
    b.option("InputProcessing", "Elements as channels (sample based)", "Inherited")


def clock_of(b: Translation, rate: Rate) -> Clock:
    """Return the clock of a block whose equation holds its period."""
    if b.scope.is_triggered:
        raise Refusal("it needs the time between its samples, which is not supported in a triggered subsystem")
    return rate if isinstance(rate, Clock) else Clock.every(1.0)


def _delayed(b: Translation, u: Signal, start: Quantity, rate: Rate) -> Signal:
    size = common_size([u.size, start.size])
    return b.output(UnitDelay(initial=start.spread(size).field()), expanded(u, size), size=size, rate=rate, kind=u.type)


@translates("UnitDelay", InitialCondition="0", SampleTime="1")
def unit_delay(b: Translation) -> Signal:
    _check_sample_based(b)
    return _delayed(b, b.input(), b.value("InitialCondition", "X0"), b.sampled_rate())


@translates("Memory", InitialCondition="0")
def memory(b: Translation) -> Signal:
    u = b.input()
    inherits = b.is_on("InheritSampleTime") or b.scope.rate is not None
    return _delayed(b, u, b.value("InitialCondition", "X0"), b.sampled_rate() if inherits else b.major_step())


@translates("Delay", "Integer Delay", DelayLength="2", InitialCondition="0")
def delay(b: Translation) -> Signal:
    _check_sample_based(b)
    for name, supported in {"DelayLengthSource": "Dialog", "ExternalReset": "None", "ShowEnablePort": "off"}.items():
        b.option(name, supported)
    is_external = b.option("InitialConditionSource", "Dialog", "Input port") == "Input port"
    u, *given = b.inputs(1 + is_external)
    length = b.count("NumDelays" if b.kind == "Integer Delay" else "DelayLength", least=0)
    if length == 0:
        return b.output(u.name, size=u.size, kind=u.type)
    rate = b.sampled_rate("samptime" if b.kind == "Integer Delay" else "SampleTime")
    start = given[0] if given else b.value("InitialCondition", "vinit")
    if isinstance(start, Quantity) and length == 1:
        return _delayed(b, u, start, rate)
    if isinstance(start, Quantity) and u.width == 1 and start.size == (length, 1):
        # The first outputs are listed, and the line holds them latest first.
        initial = Quantity(start.array.ravel()[None, ::-1]).field()
        line = b.new_name("line")
        b.add(line, UnitDelay(initial=initial), f"concatenate([[{u}], {line}[:-1]])", rate=rate)
        return b.output(f"{line}[-1]", size=u.size, rate=rate, kind=u.type)
    size = common_size([u.size, start.size])
    initial = start.spread(size).field() if isinstance(start, Quantity) else expanded(start, size)
    # The line is fed from a unit delay, since its own output passes its input on at once.
    first = b.helper("first", UnitDelay(initial=initial), expanded(u, size), rate=rate)
    if length > 1:
        first = f"{b.helper('line', DelayLine(taps=length, initial=initial), first, rate=rate)}[{length - 1}]"
    return b.output(first, size=size, rate=rate, kind=u.type)


@translates("ZeroOrderHold", SampleTime="1")
def zero_order_hold(b: Translation) -> Signal:
    u = b.input()
    if b.stated_rate() is None and not isinstance(b.inherited_rate(), Clock):
        return b.output(u.name, kind=u.type)
    return b.output(SampleHold(), u, rate=b.sampled_rate(), kind=u.type)


@translates("RateTransition", Integrity="on", Deterministic="on", InitialCondition="0", OutPortSampleTime="-1")
def rate_transition(b: Translation) -> Signal:
    u = b.input()
    choice = b.option("OutPortSampleTimeOpt", "Specify", "Inherit", "Multiple of input port sample time")
    rate = b.stated_rate("OutPortSampleTime") if choice == "Specify" else None
    if choice.startswith("Multiple") and isinstance(u.rate, Clock):
        rate = Clock.every(u.rate.period * b.fixed_numbers("OutPortSampleTimeMultiple").item(0))
    if rate is None:
        clocks = b.clocks_downstream()
        if len(clocks) > 1:
            raise Refusal("it would inherit its sample time from several blocks that it feeds. Give it one")
        rate = clocks[0] if clocks else None
    if not isinstance(rate, Clock):
        if isinstance(u.rate, Clock) and b.is_on("Integrity") and b.conversion.has_default_rate:
            raise Refusal("its delay depends on the sample time that it inherits. Give it an OutPortSampleTime")
        return b.output(u.name, kind=u.type)
    if not isinstance(u.rate, Clock) or u.rate.period <= rate.period or not b.is_on("Integrity"):
        return b.output(SampleHold(), u, rate=rate, kind=u.type)
    b.option("Deterministic", "on")
    start = b.value("InitialCondition", "X0")
    size = common_size([u.size, start.size])
    late = b.helper("late", UnitDelay(initial=start.spread(size).field()), expanded(u, size), rate=u.rate)
    return b.output(SampleHold(), late, size=size, rate=rate, kind=u.type)


@translates(
    "DiscreteIntegrator",
    gainval="1",
    InitialCondition="0",
    SampleTime="1",
    UpperSaturationLimit="inf",
    LowerSaturationLimit="-inf",
)
def discrete_integrator(b: Translation) -> Signal:
    methods = [
        f"{mode}{method}" for mode in ("Integration: ", "Accumulation: ", "") for method in SHARE_OF_PRESENT_INPUT
    ]
    mode, _, method = b.option("IntegratorMethod", *methods).rpartition(": ")
    reset = b.option("ExternalReset", "none", "rising", "falling", "either", "level", "sampled level")
    is_external = b.option("InitialConditionSource", "internal", "external") == "external"
    b.option("ShowSaturationPort", "off")
    b.option("ShowStatePort", "off")
    b.real_inputs(1)
    inputs = b.inputs(1 + (reset != "none") + is_external)
    rate = b.sampled_rate()
    gain = b.value("gainval")
    start = inputs[-1] if is_external else b.value("InitialCondition")
    limits = [b.value("LowerSaturationLimit"), b.value("UpperSaturationLimit")] if b.is_on("LimitOutput") else []
    size = common_size(each.size for each in (inputs[0], gain, start, *limits))

    limited = partial(clipped, limits=limits)

    step = f"{gain}*{inputs[0]}" if mode == "Accumulation" else f"{gain}*{clock_of(b, rate)}*{inputs[0]}"
    share = SHARE_OF_PRESENT_INPUT[method]
    initial = limited(f"{start.spread(size)}" if isinstance(start, Quantity) else expanded(start, size))
    if not share and reset == "none":
        return b.output(UnitDelay(initial=initial), limited(f"{b.name} + {step}"), size=size, rate=rate)
    state = b.new_name("state")
    is_reset = "0" if reset == "none" else sampled_reset(b, inputs[1], reset, rate)
    output = f"where({is_reset}, {initial}, {state})" if reset != "none" else state
    if share:
        output = limited(f"{output} + {share}*{step}")
        if _starts_from_output(b):
            is_first = b.helper("is_first", UnitDelay(initial=1.0), "0", rate=rate)
            output = f"where({is_first} or {is_reset}, {initial}, {output})"
    b.add(state, UnitDelay(initial=initial), limited(f"{b.name} + {1 - share}*{step}"), rate=rate)
    return b.output(output, size=size, rate=rate)


def _starts_from_output(b: Translation) -> bool:
    """Say whether an integrator's initial condition is its first output, and not its first state."""
    is_simplified = b.conversion.model.has_simplified_start
    is_before_r2014 = b.text("InitialConditionMode") or ":" not in b.text("IntegratorMethod")
    if is_before_r2014 and not b.text("InitialConditionSetting"):
        return is_simplified or b.text("InitialConditionMode") == "State and output"
    setting = b.option("InitialConditionSetting", "Output", "Auto", "State (most efficient)", "Compatibility")
    if setting == "Compatibility":
        setting = "Output" if is_simplified else "Auto"
    return setting == "Output" or (setting == "Auto" and b.scope.is_triggered)


@translates("DiscreteZeroPole", Zeros="[1]", Poles="[0 1]", Gain="[1]", SampleTime="1")
def discrete_zero_pole(b: Translation) -> Signal:
    b.real_inputs(1)
    return from_roots(b, "z", b.sampled_rate())


@translates("DiscreteTransferFcn", Numerator="[1]", Denominator="[1 0.5]")
@translates("DiscreteFilter", Numerator="[1]")
def discrete_transfer_function(b: Translation) -> Signal:
    _check_sample_based(b)
    for name in "NumeratorSource", "DenominatorSource", "InitialStatesSource":
        b.option(name, "Dialog")
    b.option("ExternalReset", "None")
    if not b.value("InitialStates", default="0").is_always(0):
        raise Refusal("InitialStates other than 0 are not supported")
    if not b.text("SampleTime"):  # Old files' tables say 1, and the vendor's page says -1.
        raise Refusal("the file leaves SampleTime at a default that is not known. Give it a sample time")
    b.real_inputs(1)
    num = b.value("Numerator").array
    den = b.value("Denominator").array.reshape(1, -1)
    if b.is_on("a0EqualsOne") and Quantity(den).numbers[0, 0] != 1:
        raise Refusal("a0EqualsOne = 'on' is supported only with a leading coefficient of 1")
    if b.kind == "DiscreteFilter":
        # Its polynomials are in 1/z, so they become polynomials in z when they are equally long.
        length = max(num.size, den.size)
        num, den = (functions.concatenated([p.reshape(1, -1), np.zeros((1, length - p.size))], 1) for p in (num, den))
    return rational(b, num, den, "z", b.sampled_rate())


@translates("DiscreteStateSpace", A="1", B="1", C="1", D="1", InitialCondition="0", SampleTime="1")
def discrete_state_space(b: Translation) -> Signal:
    b.input()
    return linear_system(b, "z", b.sampled_rate())


@translates("Transfer Fcn First Order", PoleZ="0.95", ICPrevOutput="0")
def first_order(b: Translation) -> Signal:
    (u,) = b.real_inputs(1)
    rate = b.sampled_rate()
    pole = b.value("PoleZ")
    start = b.value("ICPrevOutput")
    size = common_size([u.size, pole.size, start.size])
    last = b.helper("last", UnitDelay(initial=start.spread(size).field()), b.name, rate=rate)
    return b.output(f"{pole}*{last} + (1 - {pole})*{u}", size=size, rate=rate)


@translates("Discrete Derivative", "Difference", gainval="1", ICPrevScaledInput="0")
def difference(b: Translation) -> Signal:
    (u,) = b.real_inputs(1)
    rate = b.sampled_rate()
    values = gain, start = b.value("gainval"), b.value("ICPrevScaledInput", "ICPrevInput")
    size = common_size(each.size for each in (u, *values))
    scaled = f"{u}" if b.kind == "Difference" else f"{gain}*{u}/{clock_of(b, rate)}"
    last = b.helper("last", UnitDelay(initial=start.spread(size).field()), scaled, rate=rate)
    return b.output(f"{scaled} - {last}", size=size, rate=rate)


@translates("RateLimiter", RisingSlewLimit="1", FallingSlewLimit="-1", InitialCondition="0")
def rate_limiter(b: Translation) -> Signal:
    (u,) = b.real_inputs(1)
    values = rising, falling = b.value("RisingSlewLimit"), b.value("FallingSlewLimit")
    inherits = b.option("SampleTimeMode", "continuous", "inherited") == "inherited"
    block = RateLimiter(rising=rising.field(), falling=f"-{falling}")
    if inherits and b.inherited_rate() != "continuous":
        rate = clock_of(b, b.sampled_rate())
        return b.output(block.replace(initial=b.value("InitialCondition").field()), u, along=values, rate=rate)
    # In continuous time, the first output is the input.
    return _at_every_step(b, "Rate Limiter", block.replace(initial=u.name), u, values)


def _at_every_step(
    b: Translation, name: str, block: RateLimiter | Backlash, u: Signal, values: Iterable[Quantity]
) -> Signal:
    """Add a block that Simulink updates at each step of its solver."""
    if b.conversion.step is not None or b.scope.rate is not None:
        return b.output(block, u, along=values, rate=b.major_step())
    return b.output(block.replace(tau=brief_lag(b, name)), u, along=values, rate="continuous")


@translates("Backlash", BacklashWidth="1", InitialOutput="0")
def backlash(b: Translation) -> Signal:
    (u,) = b.real_inputs(1)
    values = width, start = b.value("BacklashWidth"), b.value("InitialOutput")
    block = Backlash(initial=start.field(), width=width.field())
    if (b.stated_rate() or b.inherited_rate()) == "continuous":
        return _at_every_step(b, "Backlash", block, u, values)
    return b.output(block, u, along=values, rate=b.sampled_rate())


_DETECTED = {
    "Detect Change": ("{0}", "{0} != {1}"),
    "Detect Increase": ("{0}", "{0} > {1}"),
    "Detect Decrease": ("{0}", "{0} < {1}"),
    "Detect Rise Positive": ("({0} > 0)", "{0} > {1}"),
    "Detect Rise Nonnegative": ("({0} >= 0)", "{0} > {1}"),
    "Detect Fall Negative": ("({0} < 0)", "{0} > {1}"),
    "Detect Fall Nonpositive": ("({0} <= 0)", "{0} > {1}"),
}
"""What each block watches, and how it compares that with its last sample."""


@translates(*_DETECTED, vinit="0")
def detect(b: Translation) -> Signal:
    _check_sample_based(b)
    u = b.input()
    rate = b.sampled_rate()
    start = b.value("vinit")
    size = common_size([u.size, start.size])
    watched, comparison = _DETECTED[b.kind]
    now = watched.format(expanded(u, size))
    last = b.helper("last", UnitDelay(initial=start.spread(size).field()), now, rate=rate)
    return b.output(comparison.format(now, last), size=size, rate=rate, kind="boolean")
