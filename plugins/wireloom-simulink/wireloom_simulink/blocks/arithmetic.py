"""Math operations and discontinuities."""

import re
from functools import reduce

import numpy as np

from wireloom_blocks import DeadZone, Gain, MatrixGain, Product, Quantizer, Saturation, Sum
from wireloom_simulink.errors import Refusal, SizeMismatch, described
from wireloom_simulink.matlab import functions
from wireloom_simulink.matlab.terms import named, shape_of, written
from wireloom_simulink.signals import SCALAR, Signal
from wireloom_simulink.translation import Translation, translates


def _operations(b: Translation, symbols: str) -> str:
    """Return the symbol of each input of a Sum or a Product, which lists them or gives their number."""
    listed = re.sub(r"[\s|]", "", b.text("Inputs"))
    return listed if listed and not listed.strip(symbols) else symbols[0] * b.count("Inputs")


def _refuse_boolean_result(b: Translation, first: Signal) -> None:
    if first.type == "boolean" and "Same as" in b.text("OutDataTypeStr", "OutDataTypeMode"):
        raise Refusal("arithmetic with a boolean result is not supported. Set its output's data type to double")


def _collapsed(b: Translation, function: str, operand: str, u: Signal) -> Signal:
    """Sum or multiply the elements of a block's only input."""
    if b.option("CollapseMode", "All dimensions", "Specified dimension") == "All dimensions":
        return b.output(f"{function}({operand})", size=SCALAR)
    axis = b.count("CollapseDim") - 1
    if axis >= len(u.size) or u.size[axis] == 1:
        return b.output(operand)
    size = (*u.size[:axis], 1, *u.size[axis + 1 :])
    if len(size) > 2:
        raise Refusal("CollapseDim is supported only for vectors and matrices")
    return b.output(f"{function}({operand})" if size == SCALAR else f"{function}({operand}, axis={axis})", size=size)


@translates("Sum", Inputs="++")
def sum_(b: Translation) -> Signal:
    signs = _operations(b, "+-")
    inputs = b.real_inputs(len(signs))
    _refuse_boolean_result(b, inputs[0])
    if len(signs) == 1:
        return _collapsed(b, "sum", f"{signs.strip('+')}{inputs[0]}", inputs[0])
    return b.output(Sum(signs=signs), *inputs)


@translates("Product", Inputs="2")
def product(b: Translation) -> Signal:
    operations = _operations(b, "*/")
    inputs = b.real_inputs(len(operations))
    if b.option("Multiplication", "Element-wise(.*)", "Matrix(*)") == "Matrix(*)":
        return _matrix_product(b, operations, inputs)
    if len(operations) == 1:
        return _collapsed(b, "prod", f"1/{inputs[0]}" if operations == "/" else inputs[0].name, inputs[0])
    return b.output(Product(operations=operations if "/" in operations else None), *inputs)


def _matrix_product(b: Translation, operations: str, inputs: list[Signal]) -> Signal:
    def times(left: np.ndarray, right: np.ndarray) -> np.ndarray:
        # A one-dimensional signal is a row where a column would not fit.
        return functions.matrix_product(left.T if left.shape[1] == 1 != len(right) else left, right)

    arrays = [named(signal.name, signal.size) for signal in inputs]
    factors = [functions.inverse(a) if operation == "/" else a for operation, a in zip(operations, arrays, strict=True)]
    result = reduce(times, factors)
    return b.output(written(result).text, size=result.shape)


@translates("Gain", Gain="1")
def gain(b: Translation) -> Signal:
    (u,) = b.real_inputs(1)
    _refuse_boolean_result(b, u)
    k = b.value("Gain")
    mode = b.option("Multiplication", "Element-wise(K.*u)", "Matrix(K*u)", "Matrix(K*u) (u vector)", "Matrix(u*K)")
    if mode == "Element-wise(K.*u)" or k.size == SCALAR:
        return b.output(Gain(gain=k.field()), u, along=[k])
    if k.array.ndim > 2:
        raise SizeMismatch(f"its gain of {described(k.size)} is not a matrix")
    rows, columns = k.array.shape
    if u.size == SCALAR and (rows if mode == "Matrix(u*K)" else columns) == 1:
        return b.output(Gain(gain=k.field()), u, size=k.array.shape)
    if mode == "Matrix(u*K)":
        is_vector = len(shape_of(u.size)) < 2 and u.width == rows
        size = (columns, 1) if is_vector and u.size[1] == 1 else (u.size[0], columns)
        if not is_vector and u.size[1] != rows:
            raise SizeMismatch(f"its input of {described(u.size)} does not fit its gain", (columns, 1))
        return b.output(f"outer({u}, {k})" if rows == 1 else f"{u} @ {k}", size=size)
    if len(u.size) > 2 or (u.size[0] != columns and u.size != (1, columns)):
        raise SizeMismatch(f"its input of {described(u.size)} does not fit its gain", (rows, 1))
    size = (rows, u.size[1] if u.size[0] == columns else 1)
    if columns == 1 or rows == 1 or size[1] > 1:
        return b.output(f"outer({k}, {u})" if columns == 1 else f"{k} @ {u}", size=size)
    return b.output(MatrixGain(gain=k.field()), u, size=size)


@translates("Slider Gain", gain="1")
def slider_gain(b: Translation) -> Signal:
    k = b.value("gain")
    return b.output(Gain(gain=k.field()), *b.real_inputs(1), along=[k])


@translates("Bias", Bias="0")
def bias(b: Translation) -> Signal:
    offset = b.value("Bias")
    return b.output(f"{b.real_inputs(1)[0]} + {offset}", along=[offset])


@translates("DotProduct", "Dot Product")
def dot_product(b: Translation) -> Signal:
    u, v = b.real_inputs(2)
    b.expect_width(v, u.width, SCALAR)
    return b.output(f"sum({u}*{v})", size=SCALAR)


@translates("Polyval", "Polynomial", Coefs="[1,2]")
def polynomial(b: Translation) -> Signal:
    (u,) = b.real_inputs(1)
    return b.output(
        written(functions.OF_ARRAYS["polyval"](b.value("Coefs", "coefs").array, named(u.name, u.size))).text
    )


_FORMULAS = {
    "Abs": "abs({0})",
    "Signum": "sign({0})",
    "UnaryMinus": "-{0}",
    "simulink_extras/Radians to Degrees": "180/pi*{0}",
    "simulink_extras/Degrees to Radians": "pi/180*{0}",
}
_SIGNED_ROOT = "sign({0})*sqrt(abs({0}))"
_OPERATORS = {
    "Math": {
        "exp": "exp({0})",
        "log": "log({0})",
        "2^u": "2**{0}",
        "10^u": "10**{0}",
        "log10": "log10({0})",
        "magnitude^2": "{0}**2",
        "square": "{0}**2",
        "sqrt": _SIGNED_ROOT,
        "pow": "{0}**{1}",
        "conj": "{0}",
        "reciprocal": "1/{0}",
        "hypot": "hypot({0}, {1})",
        "rem": "fmod({0}, {1})",
        "mod": "where({1} != 0, {0} % {1}, {0})",
        "transpose": "transpose({0})",
        "hermitian": "transpose({0})",
    },
    "Sqrt": {"sqrt": "sqrt({0})", "signedSqrt": _SIGNED_ROOT, "rSqrt": "1/sqrt({0})"},
    "Rounding": {
        "floor": "floor({0})",
        "ceil": "ceil({0})",
        "fix": "trunc({0})",
        "round": functions.ELEMENTWISE["round"].template,
    },
    "Trigonometry": {name: f"{name}({{0}})" for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")}
    | {name: f"arc{name[1:]}({{0}})" for name in ("asin", "acos", "atan", "asinh", "acosh", "atanh")}
    | {"atan2": "arctan2({0}, {1})", "sincos": "sin({0})"},
}


@translates(*_FORMULAS)
def function(b: Translation) -> Signal:
    return b.output(_FORMULAS[b.kind].format(*b.real_inputs(1)))


@translates(*_OPERATORS, SignedPower="on")
def operator(b: Translation) -> list[Signal]:
    b.option("OutputSignalType", "auto", "real")
    b.option("ApproximationMethod", "None")
    name = b.option("Operator", *_OPERATORS[b.kind])
    template = _OPERATORS[b.kind][name]
    if name in ("reciprocal", "rSqrt"):
        b.option("AlgorithmMethod" if name == "reciprocal" else "AlgorithmType", "Exact")
    if name == "pow" and b.is_on("SignedPower"):
        template = "where({0} < 0 and {1} != floor({1}), -abs({0})**{1}, {0}**{1})"
    if name in ("asin", "acos") and not b.is_on("RemoveProtectionAgainstOutOfRangeInput"):
        template = template.replace("{0}", "sat({0})")
    inputs = b.real_inputs(2 if "{1}" in template else 1)
    size = inputs[0].size[::-1] if template.startswith("transpose") else None
    first = b.output(template.format(*inputs), size=size)
    if name != "sincos":
        return [first]
    return [first, b.signal(b.helper("cos", f"cos({inputs[0]})", rate=b.stated_rate()), first.size, first.rate)]


@translates("MinMax", Inputs="1")
def min_max(b: Translation) -> Signal:
    name = b.option("Function", "min", "max")
    inputs = b.real_inputs(b.count("Inputs"))
    return b.output(f"{name}({', '.join(map(format, inputs))})", size=SCALAR if len(inputs) == 1 else None)


@translates("Saturate", UpperLimit="0.5", LowerLimit="-0.5")
def saturation(b: Translation) -> Signal:
    b.option("UpperLimitSource", "Dialog")
    b.option("LowerLimitSource", "Dialog")
    low = b.value("LowerLimit")
    high = b.value("UpperLimit")
    return b.output(Saturation(low=low.field(), high=high.field()), *b.real_inputs(1), along=[low, high])


@translates("Saturation Dynamic")
def dynamic_saturation(b: Translation) -> Signal:
    high, u, low = b.real_inputs(3)
    return b.output(f"where({u} > {high}, {high}, maximum({u}, {low}))")


@translates("DeadZone", LowerValue="-0.5", UpperValue="0.5")
def dead_zone(b: Translation) -> Signal:
    low = b.value("LowerValue")
    high = b.value("UpperValue")
    return b.output(DeadZone(low=low.field(), high=high.field()), *b.real_inputs(1), along=[low, high])


@translates("Quantizer", QuantizationInterval="0.5")
def quantizer(b: Translation) -> Signal:
    step = b.value("QuantizationInterval")
    return b.output(Quantizer(step=step.field()), *b.real_inputs(1), along=[step])


@translates("Coulomb & Viscous Friction", offset="[1 3 2 0]", gain="1")
def friction(b: Translation) -> Signal:
    (u,) = b.real_inputs(1)
    values = offset, slope = b.value("offset"), b.value("gain")
    return b.output(f"sign({u})*({slope}*abs({u}) + {offset})", along=values)


@translates("DataTypeConversion", RndMeth="Zero")
def data_type_conversion(b: Translation) -> Signal:
    b.option("ConvertRealWorld", "Real World Value (RWV)")
    u = b.input()
    return b.output(u.name, kind=u.type if b.stated_type() else "double")
