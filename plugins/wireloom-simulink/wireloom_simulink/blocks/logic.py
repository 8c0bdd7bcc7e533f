"""Comparisons, logic, switches and the relay."""

import numpy as np

from wireloom_blocks import Relay, Stop, UnitDelay
from wireloom_simulink.errors import Refusal
from wireloom_simulink.matlab.interpreter import as_array
from wireloom_simulink.signals import INTEGER_RANGES, SCALAR, Clock, Signal, common_size
from wireloom_simulink.translation import Quantity, Translation, expanded, translates

_COMPARISONS = {"==": "==", "~=": "!=", "<": "<", "<=": "<=", ">=": ">=", ">": ">"}
_TESTS = {"isInf": "abs({0}) == inf", "isNaN": "{0} != {0}", "isFinite": "abs({0}) < inf"}


@translates("RelationalOperator", Operator=">=", OutDataTypeStr="Logical")
def relational_operator(b: Translation) -> Signal:
    name = b.option("Operator", *_COMPARISONS, *_TESTS)
    if name in _TESTS:
        return b.output(_TESTS[name].format(b.input()), kind="boolean")
    left, right = b.inputs(2)
    return b.output(f"{left} {_COMPARISONS[name]} {right}", kind="boolean")


@translates("Compare To Constant", "Compare To Zero", relop="<=", const="3.0")
def compare_to_constant(b: Translation) -> Signal:
    symbol = _COMPARISONS[b.option("relop", *_COMPARISONS)]
    u = b.input()
    if b.kind == "Compare To Zero":
        return b.output(f"{u} {symbol} 0", kind="boolean")
    level = b.value("const")
    return b.output(f"{u} {symbol} {level}", along=[level], kind="boolean")


@translates("Logic", Inputs="2", OutDataTypeStr="Logical")
def logical_operator(b: Translation) -> Signal:
    name = b.option("Operator", "AND", "OR", "NAND", "NOR", "XOR", "NXOR", "NOT")
    if name == "NOT":
        return b.output(f"not {b.input()}", kind="boolean")
    inputs = b.inputs(b.count("Inputs"))
    is_collapsed = len(inputs) == 1
    true_ones = f"sum({inputs[0]} != 0)" if is_collapsed else " + ".join(f"({u} != 0)" for u in inputs)
    formulas = {
        "AND": f"{true_ones} == {inputs[0].width}" if is_collapsed else " and ".join(map(format, inputs)),
        "OR": f"{true_ones} > 0" if is_collapsed else " or ".join(map(format, inputs)),
        "XOR": f"({true_ones}) % 2",
    }
    formula = formulas.get(name) or f"not ({formulas[name[1:]]})"
    return b.output(formula, size=SCALAR if is_collapsed else None, kind="boolean")


def _common_type(inputs: list[Signal]) -> str:
    kinds = {signal.type for signal in inputs if signal.home is not None}
    if len(kinds) > 1 and kinds & INTEGER_RANGES.keys():
        raise Refusal(f"a choice between the data types {' and '.join(sorted(kinds))} is not supported")
    return kinds.pop() if len(kinds) == 1 else "double"


@translates("Switch", Threshold="0")
def switch(b: Translation) -> Signal:
    first, control, last = b.inputs(3)
    criterion = b.option("Criteria", "u2 >= Threshold", "u2 > Threshold", "u2 ~= 0")
    values = []
    condition = f"{control} != 0"
    # Simulink does not compare a boolean with the threshold.
    if criterion != "u2 ~= 0" and control.type != "boolean":
        values = [b.value("Threshold")]
        condition = f"{control} {criterion.split()[1]} {values[0]}"
    return b.output(f"where({condition}, {first}, {last})", along=values, kind=_common_type([first, last]))


@translates("ManualSwitch", "Manual Switch", CurrentSetting="1")
def manual_switch(b: Translation) -> Signal:
    upper, lower = b.inputs(2)
    chosen = upper if b.text("CurrentSetting", "sw") == "1" else lower
    size = chosen.size if b.is_on("varsize") else common_size([upper.size, lower.size])
    return b.output(expanded(chosen, size), size=size, kind=chosen.type)


@translates("MultiPortSwitch")
def multiport_switch(b: Translation) -> Signal:
    orders = "One-based contiguous", "Zero-based contiguous", "Specify indices"
    order = orders[1] if b.is_on("zeroidx") else b.option("DataPortOrder", *orders)
    has_extra_port = b.option("DataPortForDefault", "Last data port", "Additional data port") != "Last data port"
    first_index = int(order == orders[0])
    if order == "Specify indices":
        listed = b.evaluated("DataPortIndices", b.text("DataPortIndices", default="{1,2,3}"))
        groups = listed if isinstance(listed, list) else list(as_array(listed).reshape(-1, 1, 1))
        indices = [b.interpreter().whole_numbers(as_array(group)).ravel().tolist() for group in groups]
    else:
        count = b.count("Inputs") if b.text("Inputs") else max(b.input_count() - 1 - has_extra_port, 1)
        indices = [[first_index + place] for place in range(count)]
    control, *data = b.inputs(1 + len(indices) + has_extra_port)
    b.expect_width(control, 1, common_size(u.size for u in data))
    if len(data) == 1:
        place = f"trunc({control}) - {first_index}"
        return b.output(f"{data[0]}[{place} if {place} >= 0 else {data[0].width}]", size=SCALAR, kind=data[0].type)
    # A place past the last input fails the run, as Simulink's diagnostic does.
    fails = b.text("DiagnosticForDefault", default="Error") == "Error"
    tests = [" or ".join(f"trunc({control}) == {index}" for index in group) for group in indices]
    place = " + ".join(f"{len(data) - (not fails) - k}*({test})" for k, test in enumerate(tests))
    size = common_size(u.size for u in data)
    choices = ", ".join(expanded(u, size) for u in data)
    return b.output(f"[{choices}][{len(data) - (not fails)} - ({place})]", size=size, kind=_common_type(data))


@translates("Relay", OnSwitchValue="eps", OffSwitchValue="eps", OnOutputValue="1", OffOutputValue="0")
def relay(b: Translation) -> Signal:
    u = b.input()
    values = [b.value(f"{state}{role}Value") for role in ("Switch", "Output") for state in ("On", "Off")]
    on_at, off_at, on, off = values
    rate = b.at_fixed_steps(b.stated_rate() or b.inherited_rate())
    if isinstance(rate, Clock) or rate == b.scope.rate:
        size = common_size([u.size, *(value.size for value in values)])
        is_on = b.new_name("is_on")
        was_on = b.helper("was_on", UnitDelay(initial=Quantity(np.zeros(size)).field()), is_on, rate=rate)
        b.add(is_on, f"{u} >= {on_at} or {u} > {off_at} and {was_on}", rate=rate)
        return b.output(f"where({is_on}, {on}, {off})", size=size, rate=rate)
    # Simulink's relay switches on reaching a threshold, and Wireloom's on passing it. An input may rest on one.
    above, below = _just_inside(on_at, off_at)
    block = Relay(on_above=above, off_below=below, on=on.field(), off=off.field())
    return b.output(block, u, along=values, rate=rate)


def _just_inside(on_at: Quantity, off_at: Quantity) -> tuple[str, str]:
    """Return the thresholds, each moved by a rounding error towards the other. Equal ones both move down."""
    above = f"{on_at} - (abs({on_at})*2.3e-16 + 1e-300)"
    return above, f"minimum({off_at} + (abs({off_at})*2.3e-16 + 1e-300), {above})"


@translates("Stop")
def stop(b: Translation) -> None:
    u = b.input()
    rate = b.at_fixed_steps(u.rate)
    condition = f"{u} != 0" if u.size == SCALAR else f"max(abs({u})) > 0"
    b.add(b.name, Stop(), b.helper("sampled", condition, rate=rate) if rate != u.rate else condition)
