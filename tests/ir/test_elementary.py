"""Every elementwise primitive against NumPy, and the accuracy of the elementary functions."""

import itertools
import operator

import mpmath
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import wireloom.functions  # noqa: F401 (it defines some of the primitives)
from wireloom.backends.cpu.function import compiled
from wireloom.ir.elementary import softmax
from wireloom.ir.node import constant, evaluate, rewrite, symbol, walk
from wireloom.ir.primitives import elementwise as e
from wireloom.ir.primitives.callbacks import LIKE
from wireloom.ir.transforms.derivatives import pull_back, push_forward

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

SIZES = [0, 5e-324, 1e-310, 1e-200, 1e-17, 0.1, 0.5, 1, 1.5, 2, 3, 709.5, 710.3, 745, 1074, 2.0**53, 1e200, 1.7e308]
SPECIAL = {
    "f": np.array([*SIZES, np.inf, *np.negative([*SIZES, np.inf]), np.nan]),
    "i": np.array([0, 1, -1, 2, 7, -7, 63, 64, 2**40 + 1, 2**63 - 1, -(2**63)]),
    "b": np.array([False, True]),
}
SIGNATURES = {
    **dict.fromkeys([e.ADD, e.SUBTRACT, e.MULTIPLY, e.MINIMUM, e.MAXIMUM], ("ff>f", "ii>i")),
    **dict.fromkeys([e.NEGATIVE, e.ABSOLUTE], ("f>f", "i>i")),
    **dict.fromkeys([e.LESS, e.LESS_EQUAL, e.EQUAL, e.NOT_EQUAL], ("ff>b", "ii>b")),
    **dict.fromkeys([e.AND, e.OR, e.XOR], ("bb>b", "ii>i")),
    **dict.fromkeys([e.WHERE, e.RARELY], ("bff>f", "bii>i", "bbb>b")),
    **dict.fromkeys([e.SHIFT_LEFT, e.SHIFT_RIGHT, e.QUOTIENT], ("ii>i",)),
    e.FMA: ("fff>f",),
    e.TO_FLOAT: ("i>f", "b>f"),
    e.TO_INT: ("f>i", "b>i"),
    e.BITS: ("f>i",),
    e.FROM_BITS: ("i>f",),
    e.STOP_GRADIENT: ("f>f",),
}
EXACT = {"fmod", "remainder", "floor_divide"}
SPECIAL_FUNCTIONS = {"erf", "lgamma"}
ELEMENTARY = [
    op
    for op in e.SLOPES
    if op.expansion and op.name not in EXACT and (hasattr(np, op.name) or op.name in SPECIAL_FUNCTIONS)
]
LOG_PROBABILITY = softmax._log(symbol()).op


def signatures(op):
    if op in SIGNATURES:
        return SIGNATURES[op]
    if op.name.startswith("shuffled"):  # These are made as they are needed, and are tested with Patterns.
        return []
    count = len(e.SLOPES[op]) or (2 if op.name == "floor_divide" else 1)
    return ["f" * count + ">f"]


def exact(function, *values):
    with mpmath.workprec(2300):
        return function(*map(mpmath.mpf, values))


def ulps(found, expected):
    """The distance from values of any precision, in units of the last place of a float64."""
    rounded = np.asarray(expected, float)
    same = (np.isinf(found) & (found == rounded)) | (np.isnan(found) & np.isnan(rounded))
    return np.where(same, 0, np.asarray(abs(found - expected), float) / np.spacing(abs(rounded)))


def spread(seed, count=3000):
    rng = np.random.default_rng(seed)
    sizes = np.exp([rng.uniform(-745, 709.7, count), rng.uniform(-40, 25, count)])
    near_one = 1 + rng.choice([-1, 1], count) * np.exp(rng.uniform(-37, 0, count))
    x = np.concatenate([*rng.uniform(0, [[1], [4], [750]], (3, count)), *sizes, near_one])
    return rng.permutation(x * rng.choice([-1, 1], x.size))


def assert_identical(found, expected):
    np.testing.assert_array_equal(found, expected, strict=True)
    np.testing.assert_array_equal(np.signbit(found)[expected == 0], np.signbit(expected)[expected == 0])


@pytest.mark.parametrize(("op", "signature"), [(op, s) for op in e.SLOPES for s in signatures(op)], ids=str)
def test_special_values_match_numpy_in_one_lane_and_many(op, signature):
    kinds, result = signature.split(">")
    pools = [SPECIAL[kind][:: 3 if op is e.FMA else 1] for kind in kinds]
    args = [np.array(column) for column in zip(*itertools.product(*pools), strict=True)]

    def function(*nodes):
        return e.apply(op, nodes, result)

    one, expected = compiled(function)(*args), function(*map(constant, args)).attr
    assert_identical(compiled(function, lanes=16)(*args), one)
    assert_identical(compiled(function)(*(arg[1] for arg in args)), one[1])
    if op in (e.MINIMUM, e.MAXIMUM):
        # Which zero NumPy gives for a pair of them depends on the processor.
        np.testing.assert_array_equal(one, expected)
    elif op in (*ELEMENTARY, e.FMA, LOG_PROBABILITY):
        assert ulps(one, expected).max() <= 4
        assert (np.signbit(one) == np.signbit(expected))[expected == 0].all()
    else:
        assert_identical(one, expected)


@pytest.mark.parametrize(
    "op", [op for op, slopes in e.SLOPES.items() if slopes and op not in (LIKE, e.STOP_GRADIENT)], ids=str
)
def test_slopes_match_differences(op):
    kinds = signatures(op)[0].split(">")[0]
    rng = np.random.default_rng(0)
    args = [symbol((40,), kind) for kind in kinds]
    point = {arg: rng.uniform(-2, 2, 40) if arg.kind == "f" else rng.random(40) < 0.5 for arg in args}
    y = e.apply(op, args, "f")
    for arg in (arg for arg in args if arg.kind == "f"):
        above, below = (evaluate([y], point | {arg: point[arg] + h})[0] for h in (1e-7, -1e-7))
        defined = np.isfinite(above - below)
        assert defined.sum() > 3
        for slope in *push_forward([y], {arg: constant(np.ones(40))}), *pull_back(y, [arg]):
            found = np.zeros(40) if slope is None else evaluate([slope], point)[0]
            np.testing.assert_allclose(found[defined], (above - below)[defined] / 2e-7, rtol=1e-5, atol=1e-7)


@pytest.mark.skipif(np.finfo(np.longdouble).nmant < 63, reason="the reference needs extended precision")
@pytest.mark.parametrize("op", [op for op in ELEMENTARY if op.name not in SPECIAL_FUNCTIONS], ids=str)
def test_the_error_is_within_4_ulp_over_the_whole_range(op):
    function = getattr(np, op.name)
    args = [spread(seed) for seed in range(function.nin)]
    assert ulps(compiled(function, lanes=16)(*args), function(*map(np.longdouble, args))).max() <= 4


@pytest.mark.parametrize("name", ["sin", "cos", "tan"])
def test_arguments_next_to_multiples_of_half_pi_keep_their_accuracy(name):
    # 29 pi/2 is within 7e-19 of a float.
    counts = [*range(1, 60), 204551, 1081409, 9206271, 10838702, 147373367, 2**31 - 1, 2**40]
    x = np.array([float(exact(lambda n: n * mpmath.pi / 2, n)) for n in counts])
    expected = np.array([exact(getattr(mpmath, name), value) for value in x])
    assert ulps(compiled(getattr(np, name))(x), expected).max() <= 4


def test_powers_near_overflow_and_underflow_are_within_an_ulp():
    rng = np.random.default_rng(0)
    x = rng.uniform(0.5, 2, 200)
    y = rng.choice([-1, 1], 200) * rng.uniform(600, 709, 200) / np.log(x)
    expected = np.array([exact(mpmath.power, a, b) for a, b in zip(x, y, strict=True)])
    assert ulps(compiled(np.power)(x, y), expected).max() <= 1


def test_bounded_functions_stay_within_their_bounds():
    offsets = np.random.default_rng(0).uniform(-3e-8, 3e-8, 200_000)
    assert compiled(np.sin, lanes=16)(np.pi / 2 + offsets).max() == 1
    assert compiled(np.cos, lanes=16)(offsets).max() == 1
    assert compiled(np.tanh, lanes=16)(np.linspace(15, 21, 200_000)).max() == 1


def test_results_that_can_be_exact_are():
    n, k = np.arange(-22.0, 23), np.arange(-1074.0, 1024)
    whole = np.arange(-2000.0, 2000)
    assert_identical(compiled(np.log10)(np.array([float(f"1e{i:.0f}") for i in n])), n)
    assert_identical(compiled(np.log2)(2**k), k)
    assert_identical(compiled(np.exp2)(k), 2**k)
    assert_identical(compiled(np.cbrt)(whole * whole * whole), whole)
    assert_identical(compiled(np.power)(whole * whole, 0.5), abs(whole))
    pairs = [(b, p) for b in range(-40, 41) for p in range(54) if abs(b**p) < 2**53]
    assert list(compiled(np.power)(*np.array(pairs, float).T)) == [b**p for b, p in pairs]
    at_zero = compiled(lambda x: (np.exp(x), np.cos(x), np.cosh(x), np.log(x + 1), np.arccos(x - 1), np.arctan(x + 1)))
    assert at_zero(0.0) == (1, 1, 1, 0, np.pi, np.pi / 4)
    assert compiled(np.sin)(np.pi / 2) == 1
    assert compiled(np.hypot)(3.0, 4.0) == 5


@pytest.mark.parametrize("name", sorted(EXACT))
def test_remainders_have_numpys_bits(name):
    function = getattr(np, name)
    tenths = np.arange(-3000, 3000) * 0.1
    x, y = np.concatenate([spread(0), tenths]), np.concatenate([spread(1), np.full(6000, 0.1)])
    assert_identical(compiled(function, lanes=16)(x, y), function(x, y))
    i, j = np.meshgrid(SPECIAL["i"], SPECIAL["i"])
    assert_identical(compiled(function)(i, j), function(i, j))


@pytest.mark.parametrize("exponent", [*range(-4, 7), 0.5])
def test_a_small_exponent_becomes_arithmetic_once_it_is_known(exponent):
    x, y = symbol(), symbol()
    (known,) = rewrite([x**y], {y: constant(float(exponent))})
    assert not any(node.op.expansion for node in walk([known]))
    values = np.concatenate([spread(0), SPECIAL["f"]])
    assert ulps(compiled(lambda x: x**exponent)(values), values**exponent).max() <= 4


@settings(max_examples=200, deadline=None, derandomize=True)
@given(st.integers(-40, 40), st.integers(0, 63))
def test_integer_powers_stay_integers(base, exponent):
    assert_identical(compiled(operator.pow)(base, exponent), np.power(base, exponent))


def test_an_infinite_slope_of_what_does_not_move_adds_nothing():
    x = symbol((2,))
    (slope,) = push_forward([x**0.3 + np.arcsin(1 - x)], {x: constant([0.0, 1.0])})
    np.testing.assert_allclose(evaluate([slope], {x: np.array([0.0, 1.0])})[0], [0, -0.7])


@pytest.mark.parametrize("name", ["sin", "cos", "tan"])
def test_angles_of_every_size_are_reduced_exactly(name):
    rng = np.random.default_rng(3)
    x = np.ldexp(rng.uniform(0.5, 1, 992) * rng.choice([-1, 1], 992), np.arange(33, 1025))
    # No float lies nearer to a multiple of pi/2 than the first of these (Muller, Elementary Functions).
    x = np.append(x, np.ldexp(6381956970095103.0, [797, 798]))
    with mpmath.workprec(1300):
        expected = np.array([float(getattr(mpmath, name)(each)) for each in x])
    found = compiled(getattr(np, name), lanes=4)(x)
    assert np.max(abs(found - expected) / np.spacing(abs(expected))) <= 3
    assert_identical(compiled(getattr(np, name))(x), found)


def test_remainders_are_exact_however_large_the_quotient():
    x, y = np.random.default_rng(4).integers(0, 2**63, (2, 4000)).view(float)
    y[:1000] = np.ldexp(np.frexp(y[:1000])[0], np.arange(1000) % 60 - 1073)
    x[:500] = np.ldexp(np.frexp(x[:500])[0], np.arange(500) % 130 - 1060)
    with np.errstate(invalid="ignore"):
        assert_identical(compiled(np.fmod)(x, y), np.fmod(x, y))


def test_powers_of_subnormal_numbers_and_subnormal_powers_are_within_an_ulp():
    rng = np.random.default_rng(5)
    x = np.append(np.ldexp(rng.uniform(1, 2, 300), rng.integers(-1074, -1022, 300)), rng.uniform(0.1, 0.9, 300))
    y = np.append(rng.uniform(-0.9, 1, 300), rng.uniform(-746, -707, 300) / np.log(x[300:]))
    with mpmath.workprec(200):
        expected = np.array([float(mpmath.mpf(a) ** b) for a, b in zip(x, y, strict=True)])
    assert np.max(abs(compiled(np.power)(x, y) - expected) / np.spacing(expected)) <= 1
