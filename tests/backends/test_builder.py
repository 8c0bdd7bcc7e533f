"""The emitter needs nothing but `Builder` and `Entry`: a second target, which prints Python, agrees with LLVM."""

import itertools
import math
import operator
import struct
from contextlib import contextmanager
from fractions import Fraction
from typing import get_args

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from wireloom.backends.builder import Builder, Entry, Instruction, Value
from wireloom.backends.cpu.function import compiled
from wireloom.backends.emitter import emit_program
from wireloom.ir.node import constant
from wireloom.ir.primitives import movement
from wireloom.ir.primitives.reductions import dot_along, reduce
from wireloom.ir.program import Call, Variable, body, loop, repeat, when, write


def wrapped(number):
    return (number + 2**63) % 2**64 - 2**63 if isinstance(number, int) else number


def truncated(a, b):
    return int(Fraction(a, b))


TRUTHS = {
    "less": operator.lt,
    "less_equal": operator.le,
    "equal": operator.eq,
    "not_equal": operator.ne,
    "unsigned_less": lambda a, b: a % 2**64 < b % 2**64,
}
# Python's arithmetic raises where a processor gives infinity or NaN, so the programs below stay finite.
OPERATIONS = {
    "add": operator.add,
    "add_counts": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "negative": operator.neg,
    "minimum": min,
    "maximum": max,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "fma": lambda a, b, c: float(Fraction(a) * Fraction(b) + Fraction(c)),
    "quotient": truncated,
    "remainder": lambda a, b: a - b * truncated(a, b),
    "shift_left": operator.lshift,
    "shift_right": lambda a, b: a % 2**64 >> b,
    "to_float": float,
    "to_int": int,
    "bits": lambda a: struct.unpack("q", struct.pack("d", a))[0],
    "from_bits": lambda a: struct.unpack("d", struct.pack("q", a))[0],
    **{name: getattr(math, name) for name in ["fabs", "sqrt", "copysign"]},
    **{name: getattr(np, name) for name in ["floor", "ceil", "rint", "trunc"]},
    **{name: lambda a, b, test=test: -int(test(a, b)) for name, test in TRUTHS.items()},
}
RESULT_KINDS = {"to_float": "f", "from_bits": "f", "to_int": "i", "bits": "i"} | dict.fromkeys(TRUTHS, "b")


class PythonTarget(Builder, Entry):
    """One lane and no vectors, as C would have. A pointer is the name of an array and a place in it."""

    shared, state, scratch, exchange = (f"({name!r}, 0)" for name in ["shared", "state", "scratch", "exchange"])

    def __init__(self):
        self.lines, self.indent, self.late, self.numbers = [], "", {}, itertools.count()

    def run(self, memory, host=None):
        def words(pointer, kind):
            return memory[pointer[0]].view(float if kind == "f" else np.int64)[pointer[1] :]

        names = {"do": OPERATIONS, "wrapped": wrapped, "words": words, "memory": memory, "host": host}
        exec("\n".join(self.lines), names | {name: number() for name, number in self.late.items()})

    def line(self, text):
        self.lines.append(self.indent + text)

    def define(self, expression, kind=None):
        name = f"v{next(self.numbers)}"
        self.line(f"{name} = {expression}")
        return Value(name, kind) if kind else name

    @contextmanager
    def suite(self, header):
        self.line(header)
        self.indent += " "
        self.line("pass")
        yield
        self.indent = self.indent[:-1]

    def literal(self, number, kind="i"):
        return Value(
            {"f": f"float('{float(number)}')"}.get(kind) or str(int(number) * (-1 if kind == "b" else 1)), kind
        )

    def late_literal(self, number):
        name = f"late{len(self.late)}"
        self.late[name] = number
        return Value(name, "i")

    def apply(self, instruction, *args):
        operands = ", ".join(arg.text for arg in args)
        return self.define(f"wrapped(do[{instruction!r}]({operands}))", RESULT_KINDS.get(instruction, args[0].kind))

    def select(self, truth, if_true, if_false):
        return self.define(f"{if_true.text} if {truth.text} else {if_false.text}", if_true.kind)

    def call(self, name, body, args, rare=False):
        return body(self, list(args))

    def subroutine(self, number):
        return self.suite(f"def subroutine{number}():")

    def enter(self, number):
        self.line(f"subroutine{number}()")

    def local(self, kind, width=1):
        return self.define("None", kind)

    def get(self, local):
        return self.define(local.text, local.kind)

    def set(self, local, value):
        self.line(f"{local.text} = {value.text}")

    def offset(self, pointer, words):
        return self.define(f"{pointer}[0], {pointer}[1] + {getattr(words, 'text', words)}")

    def read(self, pointer, kind, width=1, volatile=False):
        assert width == 1
        return self.define(f"words({pointer}, {kind!r})[0].item()", kind)

    def write(self, pointer, value):
        self.line(f"words({pointer}, {value.kind!r})[0] = {value.text}")

    def when(self, truth, rare=False):
        return self.suite(f"if {truth.text}:")

    def loop(self, head, body=None):
        with self.suite("while True:"):
            self.line(f"if not {head().text}: break")
            if body:
                body()

    def for_each_group(self, size, body):
        body(self.literal(0), self.literal(1))

    def constant(self, number):
        return f"({number}, 0)"

    def table(self, number):
        return f"('table {number}', 0)"

    def table_rows(self, number):
        return self.define(f"memory['rows {number}']", "i")

    def call_back(self, number):
        self.line(f"host({number}, memory['exchange'])")


def printed(statements):
    """Return a program as Python, its layout, and memory of exactly the sizes that the layout asks for."""
    target = PythonTarget()
    layout = emit_program(target, target, statements, lanes=1)
    memory = {area: np.zeros(getattr(layout, f"{area}_words")) for area in ["shared", "state", "scratch", "exchange"]}
    return target, layout, memory | {number: array.ravel() for number, array in enumerate(layout.constants)}


def in_python(function, x):
    argument = Variable(x.shape, "f", "shared")
    with body() as statements:
        value = function(argument.get())
        result = Variable(value.shape)
        result.set(value)
    target, layout, memory = printed(statements)
    memory["shared"][:] = x.ravel()
    target.run(memory)
    return memory["state"][layout.slots[result].start :][: result.size].reshape(result.shape)


def test_the_python_target_knows_every_instruction():
    assert set(OPERATIONS) == set(get_args(Instruction))


def test_a_loop_with_a_branch_and_a_sum_runs_without_llvm():
    def collatz(halves):
        n, steps = Variable.holding(reduce("sum", halves)), Variable.holding(0.0)
        with loop(lambda: n.get() != 1):
            odd = n.get() % 2 == 1
            with when(odd):
                n.set(3 * n.get() + 1)
            with when(~odd):
                n.set(n.get() / 2)
            steps.set(steps.get() + 1)
        return steps.get()

    # OEIS A006577: 27 takes 111 steps.
    assert in_python(collatz, np.full(54, 0.5)) == compiled(collatz)(np.full(54, 0.5)) == 111


@pytest.mark.parametrize("shape", [(3,), (2, 8), (11,), (70,), (5, 9), (2, 67)])
@settings(max_examples=2, derandomize=True, deadline=None)
@given(st.integers(0, 2**32))
def test_a_target_without_vectors_gives_the_bits_of_llvm(shape, seed):
    rng = np.random.default_rng(seed)
    x, weights, order = rng.normal(size=shape), rng.normal(size=shape[-1]), rng.permutation(shape[0])

    def function(x):
        state = Variable.holding(x)
        with repeat(4) as turn:
            with when(turn // 2 == 1):
                state.set(np.exp(-abs(state.get())) + movement.take(state.get(), constant(order)))
            state.set(np.sin(state.get()) + dot_along(state.get(), weights, -1)[..., None] - reduce("max", x))
            state.put(turn, state.at(0) * 2)
        # The sine of a huge number takes the expansion's rare path.
        return movement.pack([state.get(), reduce("sum", state.get(), 0), np.sin(1e18 * x)])

    np.testing.assert_array_equal(in_python(function, x), compiled(function)(x))


def test_tables_and_calls_of_the_host_go_through_the_entry():
    table, doubled = Variable((2,), "f", "table"), Variable((2,))
    with body() as statements, repeat(3) as row:
        write(Call(7, table.at(row), doubled), doubled)
        table.put(row + 1, doubled.get())
    target, _, memory = printed(statements)
    memory |= {"table 0": np.array([1.0, 3, 0, 0, 0, 0]), "rows 0": 3}
    numbers = []

    def host(number, exchange):
        numbers.append(number)
        exchange *= 2

    target.run(memory, host)
    assert numbers == [7, 7, 7]
    # The last write is past the end, and so goes to the last row.
    assert memory["table 0"].tolist() == [1, 3, 2, 6, 8, 24]
