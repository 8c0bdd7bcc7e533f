"""If and Switch Case, which choose among action subsystems, and Merge, which joins those again."""

import numpy as np

from wireloom_blocks import Relay
from wireloom_simulink.blocks.subsystems import enable_ports
from wireloom_simulink.errors import Refusal
from wireloom_simulink.matlab.interpreter import Interpreter, Value, as_array
from wireloom_simulink.matlab.terms import named, written
from wireloom_simulink.scope import port_number
from wireloom_simulink.signals import SCALAR, Signal, common_rate, common_size
from wireloom_simulink.translation import Quantity, Translation, expanded, split_outside_brackets, translates


def _first_that_holds(b: Translation, tests: list[str], has_else: bool) -> list[Signal]:
    """Add a signal for each branch, which is 1 while that is taken."""
    clock = b.stated_rate()
    rate = clock or b.inherited_rate()
    branches: list[Signal] = []
    for test in [*tests, "1"] if has_else else tests:
        formula = " and ".join([f"({test}) != 0", *(f"not {earlier}" for earlier in branches)])
        name = b.new_name("else") if branches else b.name
        branches.append(b.signal(b.add(name, formula, rate=clock), SCALAR, rate, "boolean"))
    return branches


@translates("If", NumInputs="1", IfExpression="u1 > 0", ShowElse="on")
def if_(b: Translation) -> list[Signal]:
    inputs = b.inputs(b.count("NumInputs"))
    variables: dict[str, Value] = {f"u{port}": named(u.name, (u.width, 1)) for port, u in enumerate(inputs, 1)}
    tests = []
    for code in b.text("IfExpression"), *filter(str.strip, split_outside_brackets(b.text("ElseIfExpressions"))):
        test = as_array(Interpreter(variables, b.conversion.workspace.fixed).value(code))
        if test.size != 1:
            raise Refusal(f"its condition {code.strip()!r} is not a scalar")
        tests.append(written(test).text)
    return _first_that_holds(b, tests, b.is_on("ShowElse"))


def _is_cut_to(u: Signal, number: int) -> str:
    """Return a formula that holds where the whole part of a signal is this number."""
    lower = f"{u} >= {number}" if number > 0 else f"{u} > {number - 1}"
    upper = f"{u} <= {number}" if number < 0 else f"{u} < {number + 1}"
    return f"{lower} and {upper}"


@translates("SwitchCase", CaseConditions="{1}", ShowDefaultCase="on")
def switch_case(b: Translation) -> list[Signal]:
    u = b.input()
    b.expect_width(u, 1, SCALAR)
    cases = b.evaluated("CaseConditions", b.text("CaseConditions"))
    if not isinstance(cases, list):
        raise Refusal("CaseConditions is supported only as a cell array of numbers")
    groups = [b.interpreter().whole_numbers(as_array(case)).ravel().tolist() for case in cases]
    tests = [" or ".join(_is_cut_to(u, number) for number in group) or "0" for group in groups]
    return _first_that_holds(b, tests, b.text("ShowDefaultCase", "CaseShowDefault") == "on")


@translates("Merge", Inputs="2", InitialOutput="[]")
def merge(b: Translation) -> Signal:
    """Its output is that of the subsystem which ran last. Each of them holds its outputs while it does not run."""
    b.option("AllowUnequalInputPortWidths", "off")
    inputs = b.inputs(b.count("Inputs"))
    has_start = bool(b.text("InitialOutput").strip("[ ]"))
    running = [_running(b, port, has_start) for port in range(1, len(inputs) + 1)]
    start = b.value("InitialOutput") if has_start else Quantity(np.zeros(SCALAR))
    size = common_size([start.size, *(u.size for u in inputs)])
    any_runs = " or ".join(map(format, running))
    ran_last = [
        b.helper("ran_last", Relay(on_above=0.5, off_below=-0.5), f"2*{runs} - ({any_runs})") for runs in running
    ]
    formula = f"{start.spread(size)}"
    for condition, u in zip([*ran_last, *running], inputs * 2, strict=True):
        formula = f"where({condition}, {expanded(u, size)}, {formula})"
    return b.output(formula, size=size, rate=common_rate(u.rate for u in inputs), kind=inputs[0].type)


def _running(b: Translation, port: int, has_start: bool) -> Signal:
    """Return the signal that is 1 while the subsystem before an input runs."""
    line = b.block.sources.get(port)
    system = line.block.system if line else None
    if not (line and system and enable_ports(system)) or system.of_type("TriggerPort"):
        raise Refusal("each input is supported only straight from an action subsystem or an enabled one")
    outports = [each for each in system.of_type("Outport") if port_number(each) == line.port]
    for outport in outports:
        if outport.parameters.get("OutputWhenDisabled") == "reset":
            raise Refusal(f"it is not supported after {outport.path!r}, whose OutputWhenDisabled is 'reset'")
        if not has_start and outport.parameters.get("InitialOutput", "").strip("[ ]"):
            raise Refusal(f"it would inherit its first value from {outport.path!r}. Give it an InitialOutput")
    return b.conversion.signals.get((line.block, "running"), Signal())
