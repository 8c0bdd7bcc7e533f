"""Blocks that hold code: Fcn, MATLAB Function and Interpreted MATLAB Function. The code becomes formulas."""

import re
from collections import ChainMap
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from lark import Tree

import wireloom as wl
from wireloom_blocks import Expression, UnitDelay
from wireloom_simulink.blocks.subsystems import add_subsystem, inner_scope
from wireloom_simulink.errors import Refusal, SizeMismatch
from wireloom_simulink.files.model import Port
from wireloom_simulink.matlab import functions
from wireloom_simulink.matlab.interpreter import Function, Interpreter, Unknown, Value, as_array, functions_in
from wireloom_simulink.matlab.syntax import command_name
from wireloom_simulink.matlab.terms import (
    OPERATORS,
    Binding,
    Operation,
    Term,
    depends_on_signal,
    is_logical,
    named,
    shape_of,
    terms_in,
    written,
)
from wireloom_simulink.scope import Scope, port_number
from wireloom_simulink.signals import SCALAR, Clock, Signal
from wireloom_simulink.translation import Translation, translates

_SIGNED_POWER = Operation(
    lambda x, p: np.where((x < 0) & (p != np.floor(p)), -(np.abs(x) ** p), x**p),
    "(-abs({0})**{1} if {0} < 0 and {1} != floor({1}) else {0}**{1})",
    needs=(Binding.ATOM, Binding.ATOM),
)


def _fcn_power(x: np.ndarray, p: np.ndarray) -> np.ndarray:
    is_whole = p.dtype != object and np.all(p == np.floor(p))
    return OPERATORS[".^"](x, p) if is_whole else _SIGNED_POWER(x, p)


# An Fcn block has some of C's names, and takes the root of a negative number as minus that of its magnitude.
_FCN_OPERATIONS: dict[str, Callable[..., np.ndarray]] = {
    "sqrt": Operation(lambda x: np.sign(x) * np.sqrt(np.abs(x)), "(sign({0})*sqrt(abs({0})))"),
    "^": _fcn_power,
    "pow": _fcn_power,
    "power": _fcn_power,
    "ln": functions.ELEMENTWISE["log"],
    "sgn": functions.ELEMENTWISE["sign"],
    "fabs": functions.ELEMENTWISE["abs"],
}


def _of_input(b: Translation, name: str, code: str, operations: dict[str, Callable[..., np.ndarray]]) -> np.ndarray:
    """Return the value of an expression in the block's input, u."""
    (u,) = b.real_inputs(1)
    if len(shape_of(u.size)) > 1:
        raise Refusal("a matrix as its input is not supported")
    own: dict[str, Value] = {"u": named(u.name, (u.width, 1))}
    variables = ChainMap(own, b.variables)
    try:
        return as_array(Interpreter(variables, b.conversion.workspace.fixed, operations=operations).value(code))
    except Refusal as error:
        error.args = (f"in its {name}, {error}",)
        raise


@translates("Fcn", Expr="sin(u[1])")
def fcn(b: Translation) -> Signal:
    code = " ".join(b.text("Expr").translate(str.maketrans("[]!", "()~")).split())
    # A u without an index is the first element.
    result = _of_input(b, "Expr", re.sub(r"(?<![\w.])u\b(?!\s*\()", "u(1)", code), _FCN_OPERATIONS)
    if result.size != 1:
        raise Refusal("its Expr is not a scalar")
    return b.output(written(result).text, size=SCALAR)


@translates("MATLABFcn", MATLABFcn="sin")
def interpreted_function(b: Translation) -> Signal:
    code = b.text("MATLABFcn")
    result = _of_input(b, "MATLABFcn", f"{code}(u)" if code.isidentifier() and code != "u" else code, {})
    return b.output(written(result).text, size=(result.size, 1) if 1 in result.shape else result.shape)


@translates("MATLAB Function")
def matlab_function(b: Translation) -> dict[Port, Signal]:
    """It becomes a subsystem with a formula for each assignment."""
    chart = b.block.chart
    if chart is None:
        raise Refusal("the file lacks its code")
    inner = inner_scope(b)
    b.real_inputs(len(inner.arguments))
    if inner.system.of_type("TriggerPort"):
        raise Refusal("a trigger on a MATLAB Function is not supported")
    for name, kind in chart.data_types.items():
        if not kind.startswith(("Inherit", "double", "boolean")):
            b.refusals.append(Refusal(f"the data type {kind!r} of {name!r} is not supported"))
    clock = inner.rate if isinstance(inner.rate, Clock) else None
    if chart.parameters.get("updateMethod") == "DISCRETE" and clock is None:
        b.defaults = {"SampleTime": chart.parameters.get("sampleTime", "-1")}
        clock = rate if isinstance(rate := b.stated_rate(), Clock) else None

    ports = sorted(inner.system.of_type("Outport"), key=port_number)
    names = [inner.names.new(port.name) for port in ports]
    arguments: dict[str, Value] = {}
    for port in sorted(inner.system.of_type("Inport"), key=port_number):
        u = inner.arguments[port_number(port)]
        name = inner.names.new(port.name)
        inner.add_inport(name, u.name, u.size, None)
        arguments[port.name] = named(name, u.size)
    try:
        found = functions_in(chart.script)
        if not found:
            raise Refusal("there is no function")
        if _persistent_names(next(iter(found.values()))):
            rate = clock or b.sampled_rate()
            clock = rate if isinstance(rate, Clock) else None
        results = _results(inner, found, arguments, clock)
    except Refusal as error:
        error.args = (f"in its code, {error}".replace("code, in line", "code's line"),)
        raise
    outputs: dict[Port, Signal] = {}
    for port, name in zip(ports, names, strict=True):
        array = as_array(results.get(port.name, Unknown(f"its code has no result {port.name!r}")))
        if not array.size:
            raise SizeMismatch(f"its result {port.name!r} is empty")
        inner.add(name, _expression(array).replace(**(clock.fields if clock else {})), None, None)
        kind = "boolean" if is_logical(array) or chart.data_types.get(port.name) == "boolean" else "double"
        outputs[port_number(port)] = b.signal(f"{b.name}.{name}", array.shape, clock or b.inherited_rate(), kind)
    inner.finished()
    add_subsystem(b, inner, names)
    return outputs


def _persistent_names(function: Function) -> list[str]:
    return [
        name for statement in filter(_is_persistent, function.body) for name in str(statement.children[0]).split()[1:]
    ]


def _is_persistent(statement: Tree) -> bool:
    return statement.data == "command" and command_name(statement) == "persistent"


def _results(
    inner: Scope, found: dict[str, Function], arguments: dict[str, Value], clock: Clock | None
) -> dict[str, Value]:
    """Return the results of a script's first function. Those of its inputs that are no ports are variables.

    A persistent variable is a further input, and a further result that comes back through a delay.
    """

    def store(variable: str, array: np.ndarray) -> np.ndarray:
        """Make a block of the elements that compute anything, so that no formula is written out twice."""
        is_computed = np.array([isinstance(e, Term) and e.number is None and not _is_name(e) for e in array.flat], bool)
        if not is_computed.any():
            return array
        terms = array[is_computed.reshape(array.shape)]
        name = inner.names.new(variable)
        inner.add(name, _expression(terms[None]), None, None)
        stored = array.copy()
        names = terms_in(named(name, (1, len(terms))))
        stored[is_computed.reshape(array.shape)] = [
            replace(new, is_logical=old.is_logical) for new, old in zip(names, terms, strict=True)
        ]
        return stored

    main = next(iter(found.values()))
    variables = ChainMap(arguments, inner.variables)
    values = [variables.get(name, Unknown(f"there is no variable {name!r}")) for name in main.inputs]
    interpreter = Interpreter({}, inner.conversion.workspace.fixed, store, found)
    kept = _persistent_names(main)
    if not kept:
        return dict(zip(main.outputs, interpreter.call(main, values), strict=True))

    body = [statement for statement in main.body if not _is_persistent(statement)]
    call = Function(main.inputs + kept, kept + main.outputs, body)
    # The first call, in which they are empty, shows their sizes. Its formulas are not used.
    trial = Interpreter({}, interpreter.fixed, _placeholders, found)
    first = [as_array(each) for each in trial.call(call, values + [np.zeros((0, 0))] * len(kept))[: len(kept)]]
    if not all(array.size for array in first):
        raise Refusal("a persistent variable is still empty after the first call")
    delays = [inner.names.new(f"last_{name}") for name in kept]
    states: list[Value] = [named(delay, array.shape) for delay, array in zip(delays, first, strict=True)]
    is_first = inner.names.new("is_first")
    interpreter.operations["isempty"] = lambda array: (
        named(is_first, SCALAR) if any(array is state for state in states) else functions.OF_ARRAYS["isempty"](array)
    )
    results = interpreter.call(call, values + states)
    timing = clock.fields if clock else {}
    inner.add(is_first, UnitDelay(initial=1.0).replace(**timing), ["0"], None)
    for name, delay, array, last in zip(kept, delays, first, map(as_array, results), strict=False):
        if last.shape != array.shape:
            raise SizeMismatch(f"the persistent variable {name!r} changes its size")
        block = UnitDelay(initial=np.zeros(shape_of(array.shape)).tolist())
        inner.add(delay, block.replace(**timing), [written(last).text], None)
    return dict(zip(main.outputs, results[len(kept) :], strict=True))


def _placeholders(variable: str, array: np.ndarray) -> np.ndarray:
    """Keep formulas short where only sizes matter."""
    return named(variable, array.shape) if depends_on_signal(array) else array


def _expression(array: np.ndarray) -> Expression:
    return Expression(formula=wl.Formula(written(array).text))


def _is_name(term: Term) -> bool:
    return re.fullmatch(r"\w+(\[[\d, ]+\])?", term.text) is not None
