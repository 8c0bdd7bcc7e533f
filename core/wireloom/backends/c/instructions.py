"""How C spells the values and instructions of a `Builder`. No expression here has undefined behaviour."""

import math
import operator

from wireloom.backends.builder import Instruction

TYPES = {"f": "double", "i": "int64_t", "b": "int"}
MEMBERS = {"f": "f", "i": "i", "b": "i"}
"""For each kind, its member of the union that a word of memory is."""

ON_FLOATS: dict[Instruction, str] = {
    "add": "{0} + {1}",
    "subtract": "{0} - {1}",
    "multiply": "{0} * {1}",
    "divide": "{0} / {1}",
    "negative": "-{0}",
    "minimum": "{0} < {1} || {0} != {0} ? {0} : {1}",
    "maximum": "{0} > {1} || {0} != {0} ? {0} : {1}",
    "fma": "wl_fma({0}, {1}, {2})",
    "copysign": "copysign({0}, {1})",
    "fabs": "fabs({0})",
    "sqrt": "sqrt({0})",
    "floor": "floor({0})",
    "ceil": "ceil({0})",
    "rint": "rint({0})",
    "trunc": "trunc({0})",
    "to_int": "fabs({0}) < 0x1p63 ? (int64_t){0} : 0",
    "bits": "((wl_word){{.f = {0}}}).i",
}

ON_INTEGERS: dict[Instruction, str] = {
    "add": "(int64_t)((uint64_t){0} + (uint64_t){1})",
    "subtract": "(int64_t)((uint64_t){0} - (uint64_t){1})",
    "multiply": "(int64_t)((uint64_t){0} * (uint64_t){1})",
    "shift_left": "(int64_t)((uint64_t){0} << {1})",
    "shift_right": "(int64_t)((uint64_t){0} >> {1})",
    "add_counts": "{0} + {1}",
    "quotient": "{0} / {1}",
    "remainder": "{0} % {1}",
    "minimum": "{0} < {1} ? {0} : {1}",
    "maximum": "{0} > {1} ? {0} : {1}",
    "and": "{0} & {1}",
    "or": "{0} | {1}",
    "xor": "{0} ^ {1}",
    "to_float": "(double){0}",
    "from_bits": "((wl_word){{.i = {0}}}).f",
}

COMPARISONS: dict[Instruction, str] = {
    "less": "{0} < {1}",
    "less_equal": "{0} <= {1}",
    "equal": "{0} == {1}",
    "not_equal": "{0} != {1}",
    "unsigned_less": "(uint64_t){0} < (uint64_t){1}",
}

RESULT_KINDS = {"to_float": "f", "from_bits": "f", "to_int": "i", "bits": "i"} | dict.fromkeys(COMPARISONS, "b")
"""The instructions whose result is not of their first argument's kind."""

FOLDED = {"add": operator.add, "subtract": operator.sub, "multiply": operator.mul}
"""These are worked out on known integers, so that most addresses are plain numbers."""


def literal(number: float, kind: str = "f") -> str:
    """Return a number as an operand in C."""
    if kind == "f":
        text = _float_literal(float(number))
    else:
        whole = -int(bool(number)) if kind == "b" else (int(number) + 2**63) % 2**64 - 2**63
        text = "INT64_MIN" if whole == -(2**63) else str(whole)
    return f"({text})" if text.startswith("-") else text


def _float_literal(number: float) -> str:
    if math.isnan(number):
        return "(double)NAN"
    if math.isinf(number):
        return "HUGE_VAL" if number > 0 else "-HUGE_VAL"
    # C lets a compiler round a decimal fraction either way.
    return repr(number) if number.is_integer() and abs(number) < 2**53 else number.hex()
