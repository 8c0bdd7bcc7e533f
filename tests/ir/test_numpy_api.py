"""Every traced NumPy function against NumPy itself: values, kinds, compiled code and derivatives."""

import inspect
import re
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from wireloom import functions as fn
from wireloom.backends.cpu.function import compiled
from wireloom.ir import operators
from wireloom.ir.checks import collecting_checks
from wireloom.ir.node import constant, evaluate, symbol
from wireloom.ir.primitives.movement import as_node, pack
from wireloom.ir.transforms.derivatives import jacobian, pull_back
from wireloom.tracer.tracing import trace_call, wrap

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore::DeprecationWarning")

SHAPES = {"s": (), "r": (), "v": (4,), "w": (4,), "p": (3,), "q": (3,), "M": (3, 4), "N": (4, 3), "S": (3, 3)}
SHAPES |= {"T": (2, 3, 4), "i": (), "j": (3,), "k": (4,), "b": (4,), "c": (4,)}
KINDS = {"i": "i", "j": "i", "k": "i", "b": "b", "c": "b"}
GRID = np.array([-1.5, -0.25, 0.5, 1.0])

UNARY = """negative positive absolute fabs sign square sqrt reciprocal floor ceil trunc fix rint round around signbit
    isnan isinf isposinf isneginf isfinite logical_not deg2rad radians rad2deg degrees sinc nan_to_num modf conjugate
    real imag copy zeros_like ones_like shape ndim size iscomplexobj isrealobj"""
BINARY = """add subtract multiply divide divmod float_power minimum maximum fmin fmax copysign heaviside less less_equal
    greater greater_equal equal not_equal logical_and logical_or logical_xor logaddexp logaddexp2 isclose"""
FOLDS = "sum prod min max amin amax any all mean var std median ptp count_nonzero nansum nanmean nanmin nanmax"

# Each case is an expression in the arrays above. These give NumPy's answer for NaN and infinity too.
EXACT = [
    *(f"np.{name}(v)" for name in UNARY.split()),
    *(f"np.{name}(v, w), np.{name}(0.5, v), np.{name}(M, s)" for name in BINARY.split()),
    *(f"np.{name}(v), np.{name}(T, axis=1), np.{name}(T, axis=(0, -1), keepdims=True)" for name in FOLDS.split()),
    *"""
    b + c, b * c, b & c, b | c, b ^ c, ~b, abs(b), np.maximum(b, c), np.minimum(b, c), b + 1, b * 0.5, b + True
    k + i, k - b, k * 2, k / 2, -k, ~k, k & 1, k | i, k ^ 2, k << 2, k >> 1, k >> i, np.sign(k), np.floor(k) * 1.0
    b.sum(), b.max(), b.min(), b.mean(), b @ c, b.argmax(), k.sum(), k.prod(), k @ k, np.diff(b), np.round(k * 7, -1)
    v.astype(bool), b.astype(float), k.astype(float), np.sum(b, dtype=float), np.where(v, b, k), np.empty_like(v).shape
    np.clip(v, -0.5, 0.5), v.clip(max=s), np.clip(v, None, w), v.clip(0), np.clip(0.1, -abs(v), 1)
    np.select([v > 1, v > 0], [w, s], -1), np.nan_to_num(v, nan=1, posinf=2, neginf=3), np.round(v, 1)
    np.argmax(v), np.argmin(M), M.argmax(1), T.argmin(axis=0, keepdims=True)
    np.sum(v, where=b), np.max(v, initial=0), np.var(M, 1, ddof=1), M.std(0, ddof=1), np.sum(s), np.sum(v[:0])
    np.allclose(v, w), np.allclose(v, v, equal_nan=True), np.array_equal(v, v), np.array_equal(v, p)
    np.add.reduce(M), np.maximum.reduce(M, axis=1), np.subtract.reduce(v), np.logical_or.reduce(b)
    np.maximum.accumulate(M, axis=1), np.add.accumulate(v), np.subtract.outer(v, p), np.outer(M, p)
    M.T, T.mT, T.transpose(1, 0, 2), T.swapaxes(0, 2), np.moveaxis(T, [0, 1], [2, 0]), np.rollaxis(T, 2)
    np.linalg.matrix_transpose(M), np.linalg.outer(v, p), M.T.reshape(2, -1), M.reshape((2, 6), order="F")
    M.T.ravel(), M.flatten("F"), np.squeeze(M[None]), np.expand_dims(v, (0, 2))
    np.atleast_1d(s), np.atleast_2d(v, s), np.atleast_3d(M), np.broadcast_to(v, (2, 4)), np.broadcast_arrays(M, v)
    np.flip(T, 1), np.fliplr(M), np.flipud(M), np.rot90(M), np.roll(v, 1), np.roll(M, -5), np.roll(T, (1, 2), (1, 2))
    np.tile(v, (2, 2)), np.repeat(M, 2, 1), v.repeat([1, 0, 2, 1]), np.resize(v, (2, 3)), np.delete(M, 1, 1)
    np.split(v, 2), np.array_split(v, 3), np.hsplit(M, [1]), np.vsplit(M, 3), np.dsplit(T, 2)
    np.concatenate([v, [s, 1], p]), np.concatenate((M, S), axis=1), np.concatenate([M, v], axis=None)
    np.stack([v, w], -1), np.hstack([s, v]), np.vstack([M, v]), np.dstack([v, w]), np.column_stack([p, M])
    np.append(v, s), np.insert(v, 1, s), np.block([[S, M], [N, np.eye(4)]]), np.meshgrid(v, p)
    np.pad(v, 2), np.pad(M, ((1, 0), (0, 2)), constant_values=s), np.pad(v, (1, 2), "edge"), np.pad(M, 2, "reflect")
    np.diag(v), np.diag(p, 1), np.diag(p, -2), np.diag(M, 1), T.diagonal(0, 1, 2), np.diagflat(p), np.trace(M, 1)
    np.triu(M), np.tril(T, -1), np.lib.stride_tricks.sliding_window_view(v, 2), np.full_like(v, s)
    np.full((2, 2), s), np.array([[s, 1], [2, r]], dtype=float), np.asarray([v, w]), np.asanyarray([i, 1])
    M[1], M[-1, 2], M[::-1, 1:3], T[..., None, 0], M[[2, 0, 2]], M[[0, 1], [3, 1]], T[:, [0, 2], 1], v[GRID > 0]
    v[i], M[i], M[:, i], M[i, i], M[j, 1:], T[0, :, j], T[:, j, j], T[..., j], T[None, ..., i, None], v[[i, 0]], M[i, j]
    np.take(M, j, 1), v.take(k * 3, mode="wrap"), M.take(k * 3, 1, mode="clip"), np.take(GRID, j), GRID[i]
    np.take_along_axis(M, j[:, None], 1), np.choose(abs(k) % 2, [v, w])
    np.diff(M), np.diff(M, 2, 0), np.diff(v, prepend=s), np.diff(M, axis=0, append=v[None])
    np.interp(v, GRID, [1, 3, -1, 0]), np.interp(s, GRID, w), np.interp(v, GRID, w, left=7, right=s)
    np.digitize(v, GRID), np.polyval([1, 2, 3], v), np.polyval(p, s), np.cross(p, q), np.linalg.cross(N, p)
    fn.sat(v), fn.SAT(v), fn.relu(v), fn.deadz(v), fn.swtch(v), fn.step(v), fn.bipolar(v), fn.sigmoid(v), fn.lim([s, r])
    """.strip().splitlines(),
]
FINITE = """
    M @ v, p @ M, M @ N, v @ w, T @ N, T @ v, p @ T, M.T @ p, v @ M.T, M @ M.T, S @ T, np.linalg.matmul(M, N)
    np.dot(s, v), M.dot(v), np.dot(S, T), np.inner(M, T), np.vdot(M, N), np.vecdot(M, v), np.linalg.vecdot(v, w)
    np.tensordot(T, M), np.tensordot(T, N, ([1, 2], [1, 0])), np.tensordot(v, p, 0), np.kron(S, M), np.kron(v, S)
    np.einsum("ij,jk", M, N), np.einsum("ii", S), np.einsum("ii->i", S), np.einsum("i,ij,j", p, M, v)
    np.einsum("...j,j->...", T, v), np.einsum("bij,bkj->bik", T, T), np.einsum("ij,k->ki", M, p), np.einsum("ji", M)
    np.linalg.multi_dot([M, N, S]), np.linalg.matrix_power(S, 3), np.linalg.matrix_power(S, 0)
    np.linalg.norm(v), np.linalg.norm(M), np.linalg.norm(M, axis=1, keepdims=True), np.linalg.norm(v, 1)
    np.linalg.norm(v, np.inf), np.linalg.norm(v, 3), np.linalg.norm(M, "fro"), np.linalg.norm(M, 1)
    np.linalg.norm(M, np.inf), np.linalg.vector_norm(T, axis=(0, 2))
    np.average(v, weights=w * w), np.average(M, 0, [1, 2, 3]), np.quantile(v, 0.3), np.percentile(M, [10, 90], axis=1)
    np.gradient(v), np.gradient(M, 0.5), np.gradient(M, GRID, axis=1), np.trapezoid(v, GRID)
    np.trapezoid(M, dx=s, axis=0), np.trapezoid(M, M * M)
    np.linspace(s, r, 5), np.linspace(0, v, 3, endpoint=False), np.polynomial.polynomial.polyval(v, p)
    np.convolve(v, p), np.convolve(p[:2], v, "same"), np.convolve(v, [1, 2], "valid"), np.convolve(v, [1, 2, 3], "same")
    np.correlate(v, p), np.correlate(p[:2], v, "same"), np.correlate(v, p, "full")
    np.interp(3 * v, GRID, w, period=3), np.interp(v, GRID + 0.01 * w, w)
    fn.softmax(M), fn.lookup([GRID], w, v), fn.lookup([GRID[:3], GRID], M, s, v), fn.lookup(GRID, N, s)
""".strip().splitlines()
EXACT, FINITE = [case.strip() for case in EXACT], [case.strip() for case in FINITE]


def function_of(case):
    names = [name for name in SHAPES if re.search(rf"(?<![\w.\"]){name}(?![\w\"=])", case)]
    return eval(f"lambda {', '.join(names)}: ({case},)", {"np": np, "fn": fn, "GRID": GRID}), names


def leaves(tree):
    return [leaf for item in tree for leaf in leaves(item)] if isinstance(tree, tuple | list) else [tree]


def traced(case, symbols=None):
    function, names = function_of(case)
    symbols = symbols or [symbol(SHAPES[name], KINDS.get(name, "f")) for name in names]
    result, _ = trace_call(lambda *args: dict(enumerate(leaves(function(*args)))), lambda: (wrap(tuple(symbols)), {}))
    return symbols, list(result.values())


def draw(case, rng, special=False):
    def one(name):
        shape = SHAPES[name]
        if name in KINDS:
            return rng.integers(-3, 3, shape) if KINDS[name] == "i" else rng.random(shape) < 0.5
        odd = rng.choice([np.nan, np.inf, -np.inf, 0.0, -0.0, 0.5, 1.0, -1.5], shape)
        return np.where(rng.random(shape) < 0.5 * special, odd, rng.normal(size=shape))

    return [np.asarray(one(name))[()] for name in function_of(case)[1]]


def assert_as_numpy(case, values, results):
    for found, expected in zip(results, leaves(function_of(case)[0](*values)), strict=True):
        expected = np.asarray(expected)
        assert (found.shape, found.dtype.kind) == (expected.shape, expected.dtype.kind)
        # Sums run in another order, and elementary functions are within 4 ulp.
        np.testing.assert_allclose(found, expected, rtol=1e-12, atol=1e-13, err_msg=repr(values))


@pytest.mark.parametrize("case", EXACT + FINITE)
def test_a_traced_call_gives_numpys_values_and_kinds(case):
    rng = np.random.default_rng(1)
    symbols, nodes = traced(case)
    for trial in range(12):
        values = draw(case, rng, special=trial > 1 and case in EXACT)
        assert_as_numpy(case, values, evaluate(nodes, dict(zip(symbols, values, strict=True))))


@pytest.mark.parametrize("case", EXACT + FINITE)
def test_compiled_code_gives_numpys_values_in_one_lane_and_in_many(case):
    rng = np.random.default_rng(2)
    draws = [draw(case, rng, special=trial > 1 and case in EXACT) for trial in range(8)]

    def program(*nodes):
        return tuple(traced(case, nodes)[1])

    together = compiled(program, lanes=4)(*map(np.stack, zip(*draws, strict=True)))
    for replica, values in enumerate(draws):
        assert_as_numpy(case, values, [result[replica] for result in together])
    for alone, among in zip(compiled(program)(*draws[0]), together, strict=True):
        np.testing.assert_array_equal(alone, among[0])


@pytest.mark.parametrize("case", EXACT + FINITE)
def test_forward_and_reverse_derivatives_match_differences(case):
    rng = np.random.default_rng(3)
    symbols, nodes = traced(case)
    known = dict(zip(symbols, draw(case, rng), strict=True))
    y = pack([node for node in nodes if node.kind == "f"])
    weights = rng.normal(size=y.shape)
    for x in (x for x in symbols if x.kind == "f"):
        direction = rng.normal(size=x.shape)
        ahead, behind = (evaluate([y], known | {x: known[x] + h * direction})[0] for h in (1e-6, -1e-6))
        defined = np.isfinite(ahead)
        expected = (ahead - behind)[defined] / 2e-6
        (slopes,) = evaluate([jacobian(y, x)], known)
        # Rounding in the differences is about 1e-10 of the values.
        np.testing.assert_allclose(np.tensordot(slopes, direction, x.ndim)[defined], expected, rtol=1e-6, atol=1e-6)
        (gradient,) = pull_back(np.where(defined, y * weights, 0).sum(), [x])
        found = 0 if gradient is None else np.sum(evaluate([gradient], known)[0] * direction)
        assert found == pytest.approx(weights[defined] @ expected, rel=1e-6, abs=1e-5)


def test_the_cases_reach_every_function_of_the_numpy_modules(monkeypatch):
    reached = set()

    def noting(key, implementation):
        return lambda *args, **options: reached.add(key) or implementation(*args, **options)

    ours = set()
    for key, implementation in operators.IMPLEMENTATIONS.items():
        module = getattr(inspect.getmodule(implementation), "__name__", "")
        # Linear algebra needs well-conditioned matrices, and is tested in test_algorithms.py.
        if not isinstance(key, tuple) and ".numpy_api." in module and not module.endswith(".linear_algebra"):
            ours.add(key)
            monkeypatch.setitem(operators.IMPLEMENTATIONS, key, noting(key, implementation))
    for case in EXACT + FINITE:
        function, names = function_of(case)
        nodes = [symbol(SHAPES[name], KINDS.get(name, "f")) for name in names]
        traced(case, nodes)
        if not re.search(r"GRID\[i|array\(|np.full\(|linspace|polynomial|GRID, j", case):
            function(*nodes)
    assert {getattr(key, "__name__", key) for key in ours - reached} == set()


def test_the_manual_lists_every_traced_function():
    listed = set(re.findall(r"\w+", (Path(__file__).parents[2] / "docs" / "tracing.md").read_text()))
    functions = [key for key in operators.IMPLEMENTATIONS if not isinstance(key, str | tuple)]
    names = {each.__name__ for each in functions if not getattr(each, "__module__", "").startswith("wireloom")}
    assert {name for name in names - listed if not name.startswith("_")} == set()


@pytest.mark.parametrize(
    "name", ["negative", "absolute", "sign", "sqrt", "floor", "ceil", "trunc", "rint", "round", "square", "deg2rad"]
)
def test_zero_keeps_numpys_sign(name):
    values = np.array([0.0, -0.0, 0.3, -0.3])[: 2 if name == "sqrt" else 4]
    function = getattr(np, name)
    np.testing.assert_array_equal(np.signbit(compiled(function)(values)), np.signbit(function(values)))


@pytest.mark.parametrize(
    "call",
    [
        lambda x: np.sum(x, out=np.empty(())),
        lambda x: np.add(x, 1, where=[True, False]),
        lambda x: np.sum(x, dtype=np.float32),
        lambda x: np.pad(x, 1, "mean"),
        lambda x: np.gradient(x, edge_order=2),
        lambda x: np.nan_to_num(x, copy=False),
        lambda x: np.quantile(x, 0.5, method="lower"),
    ],
)
def test_an_option_that_is_not_traced_is_never_ignored(call):
    with pytest.raises(TypeError):
        call(symbol((2,)))


@pytest.mark.parametrize(("index", "fails"), [(-4, True), (-3, False), (2, False), (3, True)])
def test_a_computed_index_is_checked(index, fails):
    i = symbol((), "i")
    with collecting_checks() as checks:
        constant([1.0, 2.0, 3.0])[i]
    assert evaluate([checks[0].fails], {i: index}) == [fails]


@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.data())
def test_any_index_picks_what_numpy_picks(data):
    values = np.arange(24.0).reshape(2, 3, 4)
    x = symbol(values.shape)
    first = data.draw(arrays.basic_indices(values.shape, allow_newaxis=True))
    part, node = np.asarray(values[first]), x[first]
    np.testing.assert_array_equal(evaluate([node], {x: values})[0], part, strict=True)
    if part.size and part.ndim:
        indices = data.draw(arrays.integer_array_indices(part.shape, result_shape=st.just((2,))))
        key = tuple(index if data.draw(st.booleans()) else slice(None, None, -1) for index in indices)
        unknown = {symbol((2,), "i"): index for index in key if not isinstance(index, slice)}
        symbols = iter(unknown)
        computed = tuple(index if isinstance(index, slice) else next(symbols) for index in key)
        for found in evaluate([node[key], node[computed]], {x: values, **unknown}):
            np.testing.assert_array_equal(found, part[key], strict=True)


@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.lists(st.text("ijkl", max_size=3), min_size=1, max_size=3), st.randoms(use_true_random=False))
def test_any_einsum_sums_what_numpy_sums(terms, random):
    lengths = {"i": 2, "j": 3, "k": 1, "l": 4}
    letters = sorted(set("".join(terms)))
    subscripts = ",".join(terms) + "->" + "".join(random.sample(letters, random.randint(0, len(letters))))
    rng = np.random.default_rng(0)
    values = {symbol(shape): rng.normal(size=shape) for shape in (tuple(map(lengths.get, term)) for term in terms)}
    (found,) = evaluate([as_node(np.einsum(subscripts, *values))], values)
    np.testing.assert_allclose(found, np.einsum(subscripts, *values.values()), atol=1e-12, strict=True)
