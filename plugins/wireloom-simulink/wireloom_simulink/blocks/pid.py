"""The PID Controller, with one or two degrees of freedom, built from its integrator and its filter."""

from dataclasses import dataclass

from wireloom_blocks import Integrator, UnitDelay
from wireloom_simulink.blocks.continuous import reset_guard, slope_of
from wireloom_simulink.blocks.discrete import SHARE_OF_PRESENT_INPUT, clock_of
from wireloom_simulink.blocks.edges import edge_clock, sampled_reset
from wireloom_simulink.errors import Refusal, Size
from wireloom_simulink.signals import Clock, Signal, common_size
from wireloom_simulink.translation import Quantity, Translation, clipped, translates

_ONLY_SUPPORTED = {
    "ControllerParametersSource": "internal",
    "InitialConditionSource": "internal",
    "SatLimitsSource": "internal",
    "TrackingMode": "off",
    "UseExternalTs": "off",
    "UseKiTs": "off",
    "UseExternalDerivativeSource": "off",
}


@dataclass(frozen=True)
class _States:
    """Adds the controller's states, which are continuous unless there is a `clock`."""

    b: Translation
    size: Size
    clock: Clock | None
    is_reset: str | None = None
    """A formula that is 1 at the samples with a reset."""
    guard: str | None = None
    """Resets continuous states."""
    held: str | None = None
    """The signal that holds continuous states at their first values."""

    def value(self, name: str, start: Quantity) -> str:
        """Return a formula for the state of that name."""
        return f"where({self.is_reset}, {start}, {name})" if self.is_reset else name

    def add(self, name: str, slope: str, start: Quantity, limits: list[Quantity]) -> None:
        initial = start.spread(self.size).field()
        if self.clock is None:
            block = Integrator(initial=initial, **dict(zip(("low", "high"), map(Quantity.field, limits), strict=False)))
            self.b.add(name, block, f"where({self.held} != 0, 0, {slope})" if self.held else slope, self.guard)
        else:
            following = clipped(f"{self.value(name, start)} + {self.clock}*({slope})", limits)
            self.b.add(name, UnitDelay(initial=initial), following, rate=self.clock)


def _limits(b: Translation, switch: str, name: str) -> list[Quantity]:
    return [b.value(f"Lower{name}", default="-inf"), b.value(f"Upper{name}", default="inf")] if b.is_on(switch) else []


@translates("PID 1dof", "PID 2dof", P="1", I="1", D="0", N="100", Kb="1", b="1", c="1", UseFilter="on")
def pid(b: Translation) -> Signal:
    for name, supported in _ONLY_SUPPORTED.items():
        b.option(name, supported)
    terms = b.option("Controller", "PID", "PI", "PD", "P", "I")
    is_ideal = b.option("Form", "Parallel", "Ideal") == "Ideal" and len(terms) > 1
    reset = b.option("ExternalReset", "none", "rising", "falling", "either", "level")
    count = 2 if b.kind == "PID 2dof" else 1
    inputs = b.real_inputs(count + (reset != "none"))
    gains = {term: b.value(term) for term in terms}
    size = common_size([u.size for u in inputs[:count]] + [gain.size for gain in gains.values()])
    errors = dict.fromkeys("PID", inputs[0].name)
    if count == 2:
        weights = {"P": f"{b.value('b')}*", "I": "", "D": f"{b.value('c')}*"}
        errors = {term: f"({weight}{inputs[0]} - {inputs[1]})" for term, weight in weights.items()}

    if b.option("TimeDomain", "Continuous-time", "Discrete-time") == "Discrete-time":
        rate = b.sampled_rate()
        is_reset = None if reset == "none" else sampled_reset(b, inputs[-1], reset, rate)
        states = _States(b, size, clock_of(b, rate), is_reset)
    else:
        rate = "continuous"
        b.note_continuous_state()
        guard = None if reset == "none" else reset_guard(b, inputs[-1], reset)
        is_reset = f"{guard} > 0" if guard and edge_clock(b, inputs[-1]) else None
        states = _States(b, size, None, is_reset, guard, inputs[-1].name if reset == "level" else None)

    summands = [errors["P"] if is_ideal else f"{gains['P']}*{errors['P']}"] if "P" in terms else []
    if "D" in terms:
        summands.append(_derivative_term(b, states, f"{gains['D']}*{errors['D']}"))
    limits = _limits(b, "LimitOutput", "SaturationLimit")
    unlimited = b.new_name("unlimited") if limits else b.name
    if "I" in terms:
        summands.append(_integral_term(b, states, f"{gains['I']}*{errors['I']}", unlimited))
    total = f"{gains['P']}*({' + '.join(summands)})" if is_ideal else " + ".join(summands)
    if limits:
        total = clipped(b.add(unlimited, total, rate=rate), limits)
    return b.output(total, size=size, rate=rate)


@translates("PID Controller")
def old_pid(b: Translation) -> Signal:
    """The block of Simulink Extras, which has no filter: P + I/s + D s."""
    b.note_continuous_state()
    (u,) = b.real_inputs(1)
    gains = p, i, d = [b.value(name) for name in "PID"]
    size = common_size([u.size, *(gain.size for gain in gains)])
    states = _States(b, size, None)
    terms = [f"{p}*{u}", _integral_term(b, states, f"{i}*{u}", b.name)]
    if not d.is_always(0):
        terms.append(f"{d}*{b.helper('slope', *slope_of(b, u))}")
    return b.output(" + ".join(terms), size=size, rate="continuous")


def _derivative_term(b: Translation, states: _States, scaled: str) -> str:
    if states.clock and not b.is_on("UseFilter"):
        start = b.value("DifferentiatorICPrevScaledInput", default="0")
        last = b.helper(
            "last", UnitDelay(initial=start.spread(states.size).field()), f"{scaled}/{states.clock}", rate=states.clock
        )
        return f"({scaled}/{states.clock} - {states.value(last, start)})"
    b.option("UseFilter", "on")
    bandwidth = b.value("N")
    start = b.value("InitialConditionForFilter", default="0")
    state = b.new_name("filter")
    term = f"{bandwidth}*({scaled} - {states.value(state, start)})"
    if states.clock and (share := SHARE_OF_PRESENT_INPUT[b.option("FilterMethod", *SHARE_OF_PRESENT_INPUT)]):
        term = f"{term}/(1 + {share}*{bandwidth}*{states.clock})"
    states.add(state, term, start, [])
    return term


def _integral_term(b: Translation, states: _States, slope: str, unlimited: str) -> str:
    share = SHARE_OF_PRESENT_INPUT[b.option("IntegratorMethod", *SHARE_OF_PRESENT_INPUT)] if states.clock else 0
    mode = b.option("AntiWindupMode", "none", "back-calculation", "clamping") if b.is_on("LimitOutput") else "none"
    if mode != "none" and share:
        raise Refusal("anti-windup is supported only with the integrator method 'Forward Euler'")
    if mode == "back-calculation":
        slope = f"{slope} + {b.value('Kb')}*({b.name} - {unlimited})"
    elif mode == "clamping":
        slope = f"where(sign({unlimited} - {b.name})*{slope} > 0, 0, {slope})"
    limits = _limits(b, "LimitIntegrator", "IntegratorSaturationLimit")
    if limits and share:
        raise Refusal("LimitIntegrator is supported only with the integrator method 'Forward Euler'")
    start = b.value("InitialConditionForIntegrator", default="0")
    state = b.new_name("integral")
    states.add(state, slope, start, limits)
    return states.value(state, start) + (f" + {share}*{states.clock}*{slope}" if share else "")
