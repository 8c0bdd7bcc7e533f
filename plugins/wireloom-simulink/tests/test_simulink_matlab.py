"""MATLAB's expressions and statements."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import wireloom as wl
from wireloom_simulink.errors import Refusal
from wireloom_simulink.matlab.interpreter import Interpreter
from wireloom_simulink.matlab.syntax import parse
from wireloom_simulink.matlab.terms import named, written


def result(code):
    interpreter = Interpreter({}, set())
    interpreter.execute(parse(code).children)
    return interpreter.variables["y"]


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("y = [1 -2, 3 - 4, 5-6 +7]", [[1, -2, -1, -1, 7]]),
        ("a = 2; y = [a (1) a(1) a' a ...\n -a]", [[2, 1, 2, 2, 2, -2]]),
        ("y = [1 2 % first\n 3 4;\n]'", [[1, 3], [2, 4]]),
        ("y = [-2^2, 2^-1, 2^3^2, 1./4, ~0 + 1, 1:2 + 1]", [[-4, 0.5, 64, 0.25, 2, 1, 2, 3]]),
        ("y = numel(0:0.1:0.3)", [[4]]),
        ("a = [1 2; 3 4]; y = [a(3), a(end, 1), a(:)', a(2, :)]", [[2, 3, 1, 3, 2, 4, 3, 4]]),
        ("a = 1:4; y = a(a > 2)", [[3, 4]]),
        ("y(3) = 1; y(end + 1) = 2; y(2, :) = 5", [[0, 0, 1, 2], [5, 5, 5, 5]]),
        ("y = [2 0; 0 4] \\ [2; 2] + [1 1; 0 1]^2 * [0; 1]", [[3], [1.5]]),
        ("y = [round(-2.5), mod(-1, 3), rem(-1, 3), mod(2, 0), max([1 5 2]), cosd(180)]", [[-3, 2, -1, 2, 5, -1]]),
        ("y = [max([1 NaN 3]), min(NaN, 2)]", [[3, 2]]),
        ("y = conv([1 1], [1 -1])", [[1, 0, -1]]),
        ("%{\ny = 1\n%}\ns.a.b = 2; switch s.a.b\ncase {1, 2}\ny = 3;\notherwise\ny = 4;\nend", [[3]]),
        ("y = 0; for k = 1:3 y = y + k; end; if (y > 5) y = -y; else y = 0; end", [[-6]]),
    ],
)
def test_code_means_what_it_does_in_matlab(code, expected):
    assert result(code).tolist() == expected


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("y = zeros(1e6)", "limit"),
        ("y = 1:1e12", "limit"),
        ("y = [1 1; 0 1]^1e9", "limit"),
        ("y = " + "(" * 2000 + "1" + ")" * 2000, "nested too deeply"),
        ("y = sqrt(-1)", "complex"),
        ("y = 2i", "complex"),
        ("y = [1 2] * [3 4]", "cannot be multiplied"),
        ("y = 1 +", "syntax"),
    ],
)
def test_what_cannot_be_computed_is_refused(code, expected):
    with pytest.raises(Refusal, match=expected):
        result(code)


def _joined(parts):
    symbols = st.sampled_from(["+", "-", "*", "/", "<", "==", "~=", "&", "||"])
    return st.one_of(
        st.tuples(parts, symbols, parts).map(" ".join),
        st.tuples(st.sampled_from(["({})", "-({})", "(~{})", "({})^2", "round({})", "mod({}, b)"]), parts).map(
            lambda p: p[0].format(p[1])
        ),
    )


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(st.recursive(st.sampled_from(["a", "b", "2", "0.5", "(-3)"]), _joined, max_leaves=8))
def test_a_formula_has_the_value_of_the_code_that_it_came_from(code):
    numbers = {"a": np.float64(-1.5), "b": np.float64(4)}
    try:
        direct = Interpreter({name: np.full((1, 1), value) for name, value in numbers.items()}, set()).value(code)
    except Refusal:
        return
    symbolic = Interpreter({name: named(name, (1, 1)) for name in numbers}, set()).value(code)
    np.testing.assert_equal(float(wl.Formula(written(symbolic).text).evaluate(numbers.get)), float(direct.item()))
