"""The primitives that a processor has an instruction for, applied element by element."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from wireloom.ir.node import CONSTANT, DTYPES, Node, Operand, Primitive, constant
from wireloom.ir.primitives.movement import VIEW, as_node, broadcast_shapes, broadcast_to, unbatched, uniform_value

Slope = Callable[..., Node] | None
"""(d, y, *args): d times the derivative of the result y with respect to one argument. None stands for zero."""

SLOPES: dict[Primitive, Sequence[Slope]] = {}
"""For each elementwise primitive, its slope with respect to each argument."""


def apply(op: Primitive, args: Sequence[Node], kind: str, attr: Any = None) -> Node:
    """Make an elementwise node. Each of its arguments is a scalar or has the node's shape."""
    shape: tuple[int, ...] = ()
    known = True
    has_repeats = False
    for arg in args:
        if arg.op is not CONSTANT:
            known = False
        if arg.shape:
            if arg.op is VIEW and not any(arg.attr[0]):
                has_repeats = True
            if not shape:
                shape = arg.shape
            elif arg.shape != shape:
                shape, has_repeats = _common_shape(shape, arg.shape), True
    if has_repeats:
        scalars = [uniform_value(arg) for arg in args]
        if all(scalar is not None for scalar in scalars):
            return broadcast_to(apply(op, scalars, kind, attr), shape)  # type: ignore[arg-type]
        if not known:
            args = [broadcast_to(a, shape) if s is None else s for a, s in zip(args, scalars, strict=True)]
    node = Node(op, tuple(args), attr, shape, kind)
    if known and op.value:
        with np.errstate(all="ignore"):
            return constant(np.asarray(op.value(node, *(arg.attr for arg in args)), DTYPES[kind]))
    return node


def _common_shape(a: tuple[int, ...], b: tuple[int, ...]) -> tuple[int, ...]:
    try:
        return broadcast_shapes(a, b)
    except ValueError:
        raise ValueError(f"shapes {a} and {b} cannot be broadcast together") from None


def elementwise(
    name: str,
    value: Callable[..., Any],
    slopes: Sequence[Slope] = (),
    *,
    expansion: Callable[..., Node] | None = None,
    simplify: Callable[..., Node | None] | None = None,
    pulls_back: bool = True,
) -> Primitive:
    """Define an elementwise primitive. Its Jacobian is diagonal, so `slopes` serve both forward and reverse mode.

    `value` computes it with NumPy. `simplify(*args)` may return a simpler node, or None.
    """

    def build(node: Node, *args: Node) -> Node:
        simpler = simplify(*args) if simplify else None
        return apply(op, args, node.kind, node.attr) if simpler is None else simpler

    def derivative(node: Node, tangents: Sequence[Node | None]) -> Node | None:
        terms = [s(d, node, *node.args) for s, d in zip(slopes, tangents, strict=True) if s and d is not None]
        return broadcast_to(sum(terms[1:], terms[0]), node.shape) if terms else None

    def pullback(node: Node, cotangent: Node, position: int) -> Node | None:
        slope = slopes[position]
        return slope(cotangent, node, *node.args) if slope else None

    def batch(node: Node, count: int, *args: Node) -> Node:
        common = [unbatched(arg) if arg.ndim == 1 else None for arg in args]
        result = build(node, *(arg if one is None else one for arg, one in zip(args, common, strict=True)))
        return broadcast_to(result, (*node.shape, count))

    op = Primitive(
        name,
        build=build,
        value=lambda node, *arrays: value(*arrays),
        derivative=derivative if slopes else None,
        pullback=pullback if slopes and pulls_back else None,
        batch=batch,
        elementwise=True,
        expansion=expansion,
    )
    SLOPES[op] = slopes
    return op


def is_number(x: Node, number: float) -> bool:
    """Tell whether x is a constant scalar that equals the number."""
    return x.op is CONSTANT and not x.shape and bool(x.attr == number)


def _unit_slope(d: Node, *_: Node) -> Node:
    return d


def _simplify_product(a: Node, b: Node) -> Node | None:
    return b if is_number(a, 1) else a if is_number(b, 1) else None


def _simplify_where(condition: Node, a: Node, b: Node) -> Node | None:
    if a is b or (condition.op is CONSTANT and condition.attr.all()):
        chosen = a
    elif condition.op is CONSTANT and not condition.attr.any():
        chosen = b
    else:
        return None
    return broadcast_to(chosen, broadcast_shapes(condition.shape, a.shape, b.shape))


def _simplify_logic(neutral: bool) -> Callable[[Node, Node], Node | None]:
    """Return the simplification of `and` or `or` with a constant operand, given the operation's neutral value."""

    def simplify(a: Node, b: Node) -> Node | None:
        for known, other in (a, b), (b, a):
            if known.kind == "b" and known.op is CONSTANT and not known.shape:
                return other if known.attr == neutral else broadcast_to(known, other.shape)
        return None

    return simplify


def _to_int_value(x: np.ndarray) -> np.ndarray:
    return np.where(np.abs(x) < 2.0**63, x, 0).astype(np.int64)


ADD = elementwise("add", np.add, [_unit_slope, _unit_slope])
SUBTRACT = elementwise("subtract", np.subtract, [_unit_slope, lambda d, y, a, b: -d])
MULTIPLY = elementwise(
    "multiply", np.multiply, [lambda d, y, a, b: d * b, lambda d, y, a, b: d * a], simplify=_simplify_product
)
DIVIDE = elementwise(
    "divide",
    np.divide,
    [lambda d, y, a, b: d / b, lambda d, y, a, b: -(d * y) / b],
    simplify=lambda a, b: a if is_number(b, 1) else None,
)
FMA = elementwise(
    "fma",
    lambda a, b, c: np.longdouble(a) * b + c,
    [lambda d, y, a, b, c: d * b, lambda d, y, a, b, c: d * a, _unit_slope],
)
NEGATIVE: Primitive = elementwise(
    "negative", np.negative, [lambda d, y, a: -d], simplify=lambda a: a.args[0] if a.op is NEGATIVE else None
)
ABSOLUTE = elementwise("absolute", np.absolute, [lambda d, y, a: where(a < 0, -d, where(a > 0, d, 0.0))])
SQRT = elementwise("sqrt", np.sqrt, [lambda d, y, a: scaled(d, 0.5 / y)])
FLOOR = elementwise("floor", np.floor)
CEIL = elementwise("ceil", np.ceil)
RINT = elementwise("rint", np.rint)
TRUNC = elementwise("trunc", np.trunc)
COPYSIGN = elementwise(
    "copysign", np.copysign, [lambda d, y, a, b: d * np.copysign(1.0, a) * np.copysign(1.0, b), None]
)
MINIMUM = elementwise(
    "minimum", np.minimum, [lambda d, y, a, b: where(a < b, d, 0.0), lambda d, y, a, b: where(a < b, 0.0, d)]
)
MAXIMUM = elementwise(
    "maximum", np.maximum, [lambda d, y, a, b: where(a > b, d, 0.0), lambda d, y, a, b: where(a > b, 0.0, d)]
)
LESS = elementwise("less", np.less)
LESS_EQUAL = elementwise("less_equal", np.less_equal)
EQUAL = elementwise("equal", np.equal)
NOT_EQUAL = elementwise("not_equal", np.not_equal)
AND = elementwise("and", np.bitwise_and, simplify=_simplify_logic(True))
OR = elementwise("or", np.bitwise_or, simplify=_simplify_logic(False))
XOR = elementwise("xor", np.bitwise_xor)
_CHOICE = [None, lambda d, y, c, a, b: where(c, d, 0.0), lambda d, y, c, a, b: where(c, 0.0, d)]
WHERE = elementwise("where", np.where, _CHOICE, simplify=_simplify_where)
RARELY = elementwise("rarely", np.where, _CHOICE, simplify=_simplify_where)
SHIFT_LEFT = elementwise("shift_left", lambda a, b: np.left_shift(a, b & 63))
SHIFT_RIGHT = elementwise("shift_right", lambda a, b: np.right_shift(np.uint64(a), np.uint64(b & 63)).view(np.int64))
QUOTIENT = elementwise("quotient", np.floor_divide)
TO_FLOAT = elementwise("to_float", np.float64)
TO_INT = elementwise("to_int", _to_int_value)
BITS = elementwise("bits", lambda a: np.asarray(a).view(np.int64))
FROM_BITS = elementwise("from_bits", lambda a: np.asarray(a).view(np.float64))
STOP_GRADIENT = elementwise("stop_gradient", np.positive, [_unit_slope], pulls_back=False)
"""It cuts a trainer's gradient, which is pulled back. Solvers and studies push forward, and need the true slope."""
APART = elementwise("apart", lambda value, also: value, [_unit_slope, None])
ONE_AT_A_TIME = Primitive("one_at_a_time")
DESCEND = Primitive("descend")


def cast(x: Operand, kind: str) -> Node:
    """Convert to floats ("f"), integers ("i", rounding towards 0; 0 if out of range) or truth values ("b")."""
    x = as_node(x)
    if x.kind == kind:
        return x
    if kind == "b":
        return x != 0
    if kind == "f" and x.op is CONSTANT:
        return constant(x.attr.astype(np.float64))
    return apply(TO_FLOAT if kind == "f" else TO_INT, [x], kind)


def promote(*values: Operand, least: str = "b") -> list[Node]:
    """Convert the values to the widest of their kinds."""
    nodes = [value if type(value) is Node else as_node(value) for value in values]
    kind = least
    for node in nodes:
        if node.kind != kind and (node.kind == "f" or kind == "b"):
            kind = node.kind
    for place, node in enumerate(nodes):
        if node.kind != kind:
            nodes[place] = cast(node, kind)
    return nodes


# A primitive's `build` copies the kind of its result from a node. These serve where there is no node yet.
_RESULT = {kind: Node(CONSTANT, (), None, (), kind) for kind in DTYPES}


def operation(op: Primitive, least: str = "f", result: str | None = None) -> Callable[..., Node]:
    """Return a function that promotes its arguments to the kind `least` or wider, and applies a primitive.

    `result` is the kind of the result, if that differs from the kind of the arguments.
    """

    def function(*values: Operand) -> Node:
        args = promote(*values, least=least)
        return op.build(_RESULT[result or args[0].kind], *args)  # type: ignore[misc]

    function.__name__ = op.name
    return function


add = operation(ADD, "i")
subtract = operation(SUBTRACT, "i")
multiply = operation(MULTIPLY, "i")
negative = operation(NEGATIVE, "i")
absolute = operation(ABSOLUTE, "i")
minimum = operation(MINIMUM, "i")
maximum = operation(MAXIMUM, "i")
divide = operation(DIVIDE)
sqrt = operation(SQRT)
copysign = operation(COPYSIGN)
floor = operation(FLOOR)
ceil = operation(CEIL)
rint = operation(RINT)
trunc = operation(TRUNC)
less = operation(LESS, "i", "b")
less_equal = operation(LESS_EQUAL, "i", "b")
equal = operation(EQUAL, "i", "b")
not_equal = operation(NOT_EQUAL, "i", "b")
bit_and = operation(AND, "b")
bit_or = operation(OR, "b")
bit_xor = operation(XOR, "b")
shift_left = operation(SHIFT_LEFT, "i")
quotient = operation(QUOTIENT, "i")
stop_gradient = operation(STOP_GRADIENT)
fma = operation(FMA)
"""a*b + c, rounded once. LLVM fuses nothing by itself."""
shift_right = operation(SHIFT_RIGHT, "i")
"""Shifts zeros in, whatever the sign."""
bits = operation(BITS, "f", "i")
from_bits = operation(FROM_BITS, "i", "f")


def where(condition: Operand, a: Operand, b: Operand) -> Node:
    """Choose element by element."""
    a, b = promote(a, b)
    return WHERE.build(_RESULT[a.kind], cast(condition, "b"), a, b)  # type: ignore[misc]


def rarely(condition: Node, slow: Operand, usual: Operand) -> Node:
    """`where`, but the operations that only `slow` needs are skipped unless an element takes it."""
    slow, usual = promote(slow, usual)
    return RARELY.build(_RESULT[slow.kind], condition, slow, usual)  # type: ignore[misc]


def one_at_a_time(function: Callable[..., Node], *values: Operand) -> Node:
    """In an expansion: apply a function of floats to each element in turn. This belongs under `rarely`.

    The function is compiled once, for scalars and out of line, so a long one costs little time to compile.
    """
    return Node(ONE_AT_A_TIME, tuple(promote(*values, least="f")), function, (), "f")


def descend(step: Callable[..., Node], x: Node, *others: Node) -> Node:
    """In an expansion: replace the float x by `step(x, *others)` for as long as that is less."""
    return Node(DESCEND, (x, *others), step, (), "f")


def apart(value: Node, also: Node) -> Node:
    """Return `value`, with a hint to split the loop here: compute `value` and `also` for all lanes before going on.

    A processor overlaps the iterations of a short loop, but in a long loop it waits on each chain of dependent
    operations.
    """
    return apply(APART, [value, also], value.kind)


def scaled(d: Node, slope: Node) -> Node:
    """Return d*slope, but 0 where the tangent d is 0, even if the slope is infinite or NaN there."""
    return where(d == 0, 0.0, d * slope)
