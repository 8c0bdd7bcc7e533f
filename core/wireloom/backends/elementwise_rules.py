"""The rule for each elementwise primitive: a few instructions, or a call of its expansion."""

from collections.abc import Callable, Sequence
from functools import cache, partial

from wireloom.backends.builder import Builder, Instruction, Value
from wireloom.backends.lanes import OF_LANE
from wireloom.ir.node import CONSTANT, Node, Primitive, symbol
from wireloom.ir.primitives import elementwise as e
from wireloom.ir.primitives.callbacks import LIKE

Expansion = Callable[..., Node]


def apply_primitive(builder: Builder, op: Primitive, args: Sequence[Value]) -> Value:
    """Emit an elementwise primitive on scalars or vectors."""
    if op in _INSTRUCTIONS:
        return builder.apply(_INSTRUCTIONS[op], *args)
    if op.expansion is None:
        return _RULES[op](builder, *args)
    return builder.call(op.name, partial(_expansion_body, op.name, op.expansion), args)


def _as_integer(truth: Value) -> Value:
    """Return a truth value as the integer that holds it, -1 or 0."""
    return truth._replace(kind="i")


def _shift(instruction: Instruction, builder: Builder, a: Value, places: Value) -> Value:
    return builder.apply(instruction, a, builder.apply("and", places, builder.literal(63)))


def _negative(builder: Builder, a: Value) -> Value:
    return builder.apply("negative", a) if a.kind == "f" else builder.apply("subtract", builder.literal(0), a)


def _absolute(builder: Builder, a: Value) -> Value:
    return builder.apply("fabs", a) if a.kind == "f" else builder.apply("maximum", a, _negative(builder, a))


def _floor_quotient(builder: Builder, a: Value, b: Value) -> Value:
    apply, literal = builder.apply, builder.literal
    # Dividing by 0, or the lowest integer by -1, would trap. For both of those divisors, NumPy's answer is a*b.
    may_trap = apply("unsigned_less", apply("add", b, literal(1)), literal(2))
    divisor = builder.select(may_trap, literal(1), b)
    remainder = apply("remainder", a, divisor)
    signs_differ = apply("less", apply("xor", remainder, divisor), literal(0))
    truncated = apply("quotient", a, divisor)
    inexact = apply("not_equal", remainder, literal(0))
    floored = apply("add", truncated, apply("and", _as_integer(signs_differ), _as_integer(inexact)))
    return builder.select(may_trap, apply("multiply", a, b), floored)


def _to_float(builder: Builder, a: Value) -> Value:
    if a.kind == "b":
        return builder.select(a, builder.literal(1, "f"), builder.literal(0, "f"))
    return builder.apply("to_float", a)


def _to_int(builder: Builder, a: Value) -> Value:
    if a.kind == "b":
        return builder.apply("shift_right", _as_integer(a), builder.literal(63))
    fits = builder.apply("less", builder.apply("fabs", a), builder.literal(2.0**63, "f"))
    return builder.select(fits, builder.apply("to_int", a), builder.literal(0))


def _select(builder: Builder, truth: Value, if_true: Value, if_false: Value) -> Value:
    return builder.select(truth, if_true, if_false)


def _first_argument(builder: Builder, value: Value, *others: Value) -> Value:
    return value


_INSTRUCTIONS: dict[Primitive, Instruction] = {
    e.ADD: "add",
    e.SUBTRACT: "subtract",
    e.MULTIPLY: "multiply",
    e.DIVIDE: "divide",
    e.FMA: "fma",
    e.SQRT: "sqrt",
    e.FLOOR: "floor",
    e.CEIL: "ceil",
    e.RINT: "rint",
    e.TRUNC: "trunc",
    e.COPYSIGN: "copysign",
    e.MINIMUM: "minimum",
    e.MAXIMUM: "maximum",
    e.LESS: "less",
    e.LESS_EQUAL: "less_equal",
    e.EQUAL: "equal",
    e.NOT_EQUAL: "not_equal",
    e.AND: "and",
    e.OR: "or",
    e.XOR: "xor",
    e.BITS: "bits",
    e.FROM_BITS: "from_bits",
}
"""The primitives that are one instruction."""

_RULES: dict[Primitive, Callable[..., Value]] = {
    e.QUOTIENT: _floor_quotient,
    e.NEGATIVE: _negative,
    e.ABSOLUTE: _absolute,
    e.WHERE: _select,
    e.RARELY: _select,
    e.SHIFT_LEFT: partial(_shift, "shift_left"),
    e.SHIFT_RIGHT: partial(_shift, "shift_right"),
    e.TO_FLOAT: _to_float,
    e.TO_INT: _to_int,
    e.STOP_GRADIENT: _first_argument,
    e.APART: _first_argument,
    OF_LANE: lambda builder, value, lane: builder.extract(value, lane),
    LIKE: _first_argument,
}
"""The other primitives that have no expansion. A rule takes the builder and the arguments."""


@cache
def _expanded(expansion: Expansion, kinds: tuple[str, ...]) -> tuple[list[Node], Node]:
    """Return symbols for an expansion's arguments, and its result in terms of them."""
    symbols = [symbol((), kind) for kind in kinds]
    return symbols, expansion(*symbols)


def _expansion_body(name: str, expansion: Expansion, builder: Builder, parameters: list[Value]) -> Value:
    symbols, result = _expanded(expansion, tuple(parameter.kind for parameter in parameters))
    return _function_body(name, symbols, result, builder, parameters)


def _one_at_a_time(builder: Builder, function: Expansion, args: list[Value]) -> Value:
    """Call the scalar code of a function for each element."""
    name = function.__name__.lstrip("_")
    call = partial(builder.call, name, partial(_expansion_body, name, function), rare=True)
    width = max(arg.width for arg in args)
    if width == 1:
        return call(args)
    places = builder.assemble([builder.literal(place) for place in range(width)])
    results = builder.local("f", width)

    def compute(place: Value) -> None:
        result = call([builder.extract(arg, place) for arg in args])
        builder.set(results, builder.select(builder.apply("equal", places, place), result, builder.get(results)))

    builder.set(results, builder.literal(0, "f"))
    builder.count_up(builder.literal(width), compute)
    return builder.get(results)


def _descend(builder: Builder, step: Expansion, args: list[Value]) -> Value:
    lowest = builder.local("f", max(arg.width for arg in args))

    def take_step() -> Value:
        before = builder.get(lowest)
        after = _expansion_body(step.__name__.lstrip("_"), step, builder, [before, *args[1:]])
        is_less = builder.apply("less", after, before)
        builder.set(lowest, builder.select(is_less, after, before))
        return is_less

    builder.set(lowest, args[0])
    builder.loop(take_step)
    return builder.get(lowest)


_HIGHER_ORDER_RULES = {e.ONE_AT_A_TIME: _one_at_a_time, e.DESCEND: _descend}
"""The primitives of expansions whose `attr` is a function."""


def _function_body(name: str, symbols: list[Node], result: Node, builder: Builder, parameters: list[Value]) -> Value:
    """Emit a scalar expression of some symbols, for which the function's parameters stand."""
    known = dict(zip(symbols, parameters, strict=True))

    def value_of(node: Node) -> Value:
        if node.op is CONSTANT:
            return builder.literal(node.attr, node.kind)
        if node in known:
            return known[node]
        if node.op is e.RARELY:
            known[node] = rare_choice(*node.args)
        elif node.op in _HIGHER_ORDER_RULES:
            known[node] = _HIGHER_ORDER_RULES[node.op](builder, node.attr, [value_of(arg) for arg in node.args])
        else:
            known[node] = apply_primitive(builder, node.op, [value_of(arg) for arg in node.args])
        return known[node]

    def rare_choice(condition: Node, rare_side: Node, usual_side: Node) -> Value:
        """Compute the rare side in a function of its own, and only if some element needs it."""
        is_rare = value_of(condition)
        usual = value_of(usual_side)
        chosen = builder.local(usual.kind, parameters[0].width)
        builder.set(chosen, usual)
        with builder.when(is_rare, rare=True):
            rare_name = f"{name}_rare{len(known)}"
            rare = builder.call(rare_name, partial(_function_body, rare_name, symbols, rare_side), parameters, True)
            builder.set(chosen, builder.select(is_rare, rare, usual))
        return builder.get(chosen)

    return value_of(result)
