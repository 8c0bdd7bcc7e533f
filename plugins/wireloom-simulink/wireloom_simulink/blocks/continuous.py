"""Integrators, linear systems, derivatives and delays in continuous time."""

from dataclasses import replace
from typing import Literal

import numpy as np

from wireloom_blocks import Delay, Derivative, Integrator, Mux, StateSpace, TransferFunction
from wireloom_simulink.blocks.edges import edge_clock, edge_guard
from wireloom_simulink.errors import Refusal, SizeMismatch, described
from wireloom_simulink.files.model import Port
from wireloom_simulink.matlab import functions
from wireloom_simulink.matlab.interpreter import as_array
from wireloom_simulink.matlab.terms import NEGATE, scalar, tidy
from wireloom_simulink.signals import SCALAR, Rate, Signal, common_size
from wireloom_simulink.translation import Quantity, Translation, clipped, expanded, translates

RESETS = ("none", "rising", "falling", "either", "level", "level hold")
_FILTER_LAGS_PER_RUN = 1e5
"""A filter in the place of a step has this many time constants in a run. More would amplify the solver's errors."""


def brief_lag(b: Translation, name: str) -> float:
    """Return the time constant that stands for a variable step, in a block that has a limit as its steps shrink."""
    lag = b.conversion.solver.duration / _FILTER_LAGS_PER_RUN
    b.note(f"Simulink's {name} depends on its solver's steps. Here it has a filter with a time constant of {lag:g}.")
    return lag


def reset_guard(b: Translation, u: Signal, kind: str) -> str:
    """Return the input `reset` of an `Integrator`. A level resets at both its ends."""
    if not kind.startswith("level"):
        return edge_guard(b, u, kind)
    return edge_guard(b, replace(u, name=b.helper("is_held", f"{u} != 0"), type="boolean"), "either")


@translates(
    "Integrator",
    InitialCondition="0",
    UpperSaturationLimit="inf",
    LowerSaturationLimit="-inf",
    WrappedStateUpperValue="pi",
    WrappedStateLowerValue="-pi",
)
def integrator(b: Translation) -> dict[Port, Signal]:
    b.note_continuous_state()
    reset = b.option("ExternalReset", *RESETS)
    is_external = b.option("InitialConditionSource", "internal", "external") == "external"
    inputs = b.inputs(1 + (reset != "none") + is_external)
    start = inputs[-1] if is_external else b.value("InitialCondition")
    limits = (
        {"low": b.value("LowerSaturationLimit"), "high": b.value("UpperSaturationLimit")}
        if b.is_on("LimitOutput")
        else {}
    )
    size = common_size(each.size for each in (inputs[0], start, *limits.values()))
    initial = start.spread(size).field() if isinstance(start, Quantity) else start.first or expanded(start, size)
    block = Integrator(initial=initial, **{name: limit.field() for name, limit in limits.items()})

    is_reset_by_samples = reset != "none" and edge_clock(b, inputs[1]) is not None
    is_plain = not (reset.startswith("level") or b.is_on("WrapState") or is_reset_by_samples)
    state = b.name if is_plain else b.new_name("state")
    slope = inputs[0].name
    shown = state
    if b.is_on("WrapState"):
        low = b.value("WrappedStateLowerValue")
        shown = f"({low} + ({state} - {low}) % ({b.value('WrappedStateUpperValue')} - {low}))"
    held = clipped(f"{start}", list(limits.values()))
    if reset.startswith("level"):
        slope = f"where({inputs[1]} != 0, 0, {slope})"
        shown = f"where({inputs[1]} != 0, {held}, {shown})"
    guard = None if reset == "none" else reset_guard(b, inputs[1], reset)
    if is_reset_by_samples:  # The other samples of that instant must already see the reset.
        shown = f"where({guard} > 0, {held}, {shown})"
    b.add(state, block, slope, guard, f"{start}" if guard and is_external else None)
    if not is_plain:
        b.add(b.name, shown)

    output = b.signal(b.name, size, "continuous")
    outputs: dict[Port, Signal] = {1: output, "state": replace(output, name=b.name if b.is_on("WrapState") else state)}
    if b.is_on("ShowSaturationPort"):
        side = f"({b.name} >= {limits['high']}) - ({b.name} <= {limits['low']})" if limits else f"0*{b.name}"
        outputs[2] = replace(output, name=b.helper("saturation", side))
    return outputs


@translates("SecondOrderIntegrator", ICX="0", ICDXDT="0")
def second_order_integrator(b: Translation) -> list[Signal]:
    b.note_continuous_state()
    for name, supported in {"ICSourceX": "internal", "ICSourceDXDT": "internal", "ExternalReset": "none"}.items():
        b.option(name, supported)
    for name in "LimitX", "LimitDXDT", "WrapX":
        b.option(name, "off")
    u = b.input()
    position = b.value("ICX")
    speed = b.value("ICDXDT")
    size = common_size([u.size, position.size, speed.size])
    rate = b.helper("rate", Integrator(initial=speed.spread(size).field()), u)
    b.add(b.name, Integrator(initial=position.spread(size).field()), rate)
    names = {"both": [b.name, rate], "x": [b.name], "dxdt": [rate]}
    return [b.signal(name, size, "continuous") for name in names[b.option("ShowOutput", *names)]]


@translates("InitialCondition", Value="1")
def initial_condition(b: Translation) -> Signal:
    u = b.input()
    value = b.value("Value")
    size = common_size([u.size, value.size])
    rate = b.stated_rate() or ("continuous" if u.rate == "constant" else u.rate)
    output = b.output(f"where(t > {b.conversion.solver.start}, {u}, {value})", size=size, rate=rate)
    return replace(
        output, first=f"{Quantity(value.numbers).spread(size)}" if b.scope.parent else f"{value.spread(size)}"
    )


def coefficients(row: np.ndarray) -> list[float | str]:
    """Return a polynomial's coefficients as a list, so that its degree is known, without leading zeros."""
    fields = [Quantity(tidy(scalar(each))).field() for each in row.ravel()]
    first = next((place for place, each in enumerate(fields) if each != 0), len(fields) - 1)
    return [each for each in fields[first:] if not isinstance(each, list)]


def rational(
    b: Translation, numerators: np.ndarray, denominator: np.ndarray, domain: Literal["s", "z"], rate: Rate
) -> Signal:
    """Add a transfer function with an output for each row of `numerators`."""
    u = b.input()
    den = coefficients(denominator)
    rows = [coefficients(row) for row in (numerators.T if numerators.shape[1] == 1 and domain == "z" else numerators)]
    if max(map(len, rows)) > len(den):
        raise Refusal("its numerator has a higher degree than its denominator")
    blocks = [TransferFunction(num=row, den=den, domain=domain) for row in rows]
    if len(blocks) == 1:
        return b.output(blocks[0], u, rate=rate)
    b.expect_width(u, 1, (len(blocks), 1))
    return b.output(
        Mux(), *(b.helper("row", block, u, rate=rate) for block in blocks), size=(len(blocks), 1), rate=rate
    )


@translates("TransferFcn", Numerator="[1]", Denominator="[1 2 1]")
def transfer_function(b: Translation) -> Signal:
    b.note_continuous_state()
    return rational(b, b.value("Numerator").array, b.value("Denominator").array, "s", "continuous")


@translates("ZeroPole", Zeros="[1]", Poles="[0 1]", Gain="[1]")
def zero_pole(b: Translation) -> Signal:
    b.note_continuous_state()
    return from_roots(b, "s", "continuous")


def from_roots(b: Translation, domain: Literal["s", "z"], rate: Rate) -> Signal:
    """Add the transfer function with the block's zeros, poles and gain."""

    def polynomial(name: str, leading: np.ndarray) -> np.ndarray:
        roots = as_array(b.evaluated(name, b.text(name)))
        if roots.size > max(roots.shape):
            raise Refusal(f"{name} is supported only as a vector")
        for root in roots.flat:
            factor = functions.concatenated([scalar(1), NEGATE(scalar(root))], 1)
            leading = functions.OF_ARRAYS["conv"](leading, factor)
        return leading

    return rational(b, polynomial("Zeros", b.one_value("Gain").array), polynomial("Poles", scalar(1)), domain, rate)


def linear_system(b: Translation, domain: Literal["s", "z"], rate: Rate) -> Signal:
    """Add the block's state-space system."""
    u = b.input()
    a, b_, c, d = (b.value(name) for name in "ABCD")
    states, inputs = b_.array.shape[:2]
    outputs = len(c.array)
    start = b.value("InitialCondition", "X0").spread((states, 1))
    sizes = [each.array.shape for each in (a, b_, c, d.spread((outputs, inputs)))]
    if sizes != [(states, states), (states, inputs), (outputs, states), (outputs, inputs)] or start.size != (states, 1):
        raise SizeMismatch(f"its matrices of {', '.join(map(described, sizes))} and its initial state do not fit")
    b.expect_width(u, inputs, (outputs, 1))
    matrices = {name: each.field(each.array.shape) for name, each in zip("ABC", (a, b_, c), strict=True)}
    # A D that is a parameter would make the block feed through, and so close loops, even while it is 0.
    if np.any(d.numbers):
        matrices["D"] = d.spread((outputs, inputs)).field((outputs, inputs))
    else:
        b.fixed_numbers("D")
    block = StateSpace(domain=domain, initial=start.field((states,)), **matrices)
    return b.output(block, u, size=(outputs, 1), rate=rate)


@translates("StateSpace", A="1", B="1", C="1", D="1", InitialCondition="0")
def state_space(b: Translation) -> Signal:
    b.note_continuous_state()
    return linear_system(b, "s", "continuous")


@translates("Derivative")
def derivative(b: Translation) -> Signal:
    (u,) = b.real_inputs(1)
    return b.output(*slope_of(b, u), rate="continuous")


def slope_of(b: Translation, u: Signal) -> tuple[str] | tuple[Derivative, Signal]:
    """Return a formula, or a block and its input. Simulink's is the difference over the last step, and 0 at first."""
    b.note_continuous_state()
    if b.conversion.solver.is_fixed_step:
        step = b.major_step()
        earlier = b.helper("earlier", Delay(delay=step.period, initial=u.name), u)
        return (f"({u} - {earlier})/{step}",)
    return Derivative(filter=1 / brief_lag(b, "Derivative"), initial=u.name), u


@translates("TransportDelay", DelayTime="1", InitialOutput="0")
def transport_delay(b: Translation) -> Signal:
    b.note_continuous_state()
    u = b.input()
    start = b.value("InitialOutput", "InitialInput")
    size = common_size([u.size, start.size])
    block = Delay(delay=b.one_value("DelayTime").field(), initial=start.spread(size).field())
    return b.output(block, expanded(u, size), size=size, rate="continuous")


@translates("VariableTransportDelay", VariableDelayType="Variable transport delay", InitialOutput="0")
def variable_time_delay(b: Translation) -> Signal:
    b.note_continuous_state()
    b.option("VariableDelayType", "Variable time delay")
    u, delay = b.inputs(2)
    if delay.size != SCALAR:
        raise Refusal("a delay that is not a scalar is not supported")
    longest = b.one_value("MaximumDelay")
    start = b.value("InitialOutput", "InitialInput")
    size = common_size([u.size, start.size])
    block = Delay(delay=f"clip({delay}, 0, {longest})", longest=longest.field(), initial=start.spread(size).field())
    return b.output(block, expanded(u, size), size=size, rate="continuous")
