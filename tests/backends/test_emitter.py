"""The emitter against NumPy, for one lane and many."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from wireloom.backends.cpu.function import compiled
from wireloom.backends.llvm import jit
from wireloom.backends.lowering import Branch, Compute, all_statements, lower
from wireloom.backends.plan import Plan
from wireloom.ir.node import constant, evaluate, identity, symbol
from wireloom.ir.primitives import movement
from wireloom.ir.primitives.elementwise import SQRT, rarely
from wireloom.ir.primitives.reductions import dot_along, reduce
from wireloom.ir.program import Variable, assign, body, loop, repeat, when


def in_lanes_and_alone(function, *batches):
    """Return the results in lanes, having checked that each replica alone gives the same bits."""
    together = compiled(function, lanes=8)(*batches)
    for replica in 0, len(together) - 1:
        np.testing.assert_array_equal(compiled(function)(*(batch[replica] for batch in batches)), together[replica])
    return together


def random_expression(rng, pool):
    x, y = (pool[i] for i in rng.integers(len(pool), size=2))
    axis = int(rng.integers(max(x.ndim, 1)))
    match rng.integers(10) if x.shape else 0:
        case 0:
            return x * 0.5 + (y if y.shape in (x.shape, ()) else reduce("max", y))
        case 1:
            return movement.transpose(x, rng.permutation(x.ndim).tolist())
        case 2:
            return x[int(rng.integers(len(x))) :: int(rng.choice([1, 2, -1]))]
        case 3:
            return reduce(str(rng.choice(["sum", "min", "max"])), x, axis)
        case 4:
            return dot_along(x, rng.normal(size=x.shape[-1]), axis)
        case 5:
            return np.concatenate([x, -x[::-1], np.take(x, [0], axis)], axis)
        case 6:
            return movement.take(x, constant(rng.integers(len(x), size=rng.choice([1, 3, 21]))))
        case 7:
            return movement.take(x, np.where(movement.ravel(y)[:19] > 0, 1, len(x) - 1))
        case 8:
            return movement.ravel(x)[:23, None] * movement.ravel(y)[:37]
    return np.where(x > 0.1, movement.reshape(movement.ravel(x)[::-1], x.shape), x - 1)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(
    st.integers(0, 2**32),
    st.sampled_from([(), (3,), (2, 3), (11,), (17,), (70,), (5, 9), (10, 32), (3, 4, 5), (40, 1)]),
)
def test_random_array_programs_match_numpy(seed, shape):
    def function(x):
        rng, pool = np.random.default_rng(seed), [x, constant(np.linspace(-1, 1, 20))]
        for _ in range(8):
            node = random_expression(rng, pool)
            if node.size < 3000:
                pool.append(node)
        return movement.pack(pool[-4:])

    x, unknown = np.random.default_rng(seed).normal(size=(11, *shape)), symbol(shape)
    expected = [evaluate([function(unknown)], {unknown: one})[0] for one in x]
    np.testing.assert_allclose(in_lanes_and_alone(function, x), expected, rtol=1e-11, atol=1e-11)


@settings(max_examples=80, derandomize=True, deadline=None)
@given(
    st.integers(0, 2**32),
    st.sampled_from([(2,), (3,), (7,), (8,), (2, 2), (3, 1), (1, 5), (5, 3), (2, 8), (8, 2), (1, 13), (2, 3, 2)]),
)
def test_small_arrays_that_go_round_a_loop_match_numpy(seed, shape):
    def step(x):
        rng, pool = np.random.default_rng(seed), [x, x * np.linspace(1, 2, shape[-1])]
        for _ in range(6):
            node = random_expression(rng, pool)
            if node.size < 100:
                pool.append(node)
        fitting = [node for node in pool if node.shape in {shape[at:] for at in range(len(shape) + 1)}]
        return (sum(fitting) + reduce("max", pool[-1]) + dot_along(x, pool[1], -1)[..., None]) / 8

    def function(x):
        state = Variable.holding(x)
        with repeat(3):
            state.set(step(state.get()))
        return state.get()

    x, unknown = np.random.default_rng(seed).normal(size=(9, *shape)), symbol(shape)
    expected = [evaluate([step(step(step(unknown)))], {unknown: one})[0] for one in x]
    np.testing.assert_allclose(in_lanes_and_alone(function, x), expected, rtol=1e-11, atol=1e-11)


def test_each_lane_leaves_a_loop_in_its_own_time():
    def collatz(start):
        n, steps = Variable.holding(start), Variable.holding(0)
        with loop(lambda: n.get() != 1):
            odd = (n.get() & 1) == 1
            with when(odd):
                n.set(3 * n.get() + 1)
            with when(~odd):
                n.set(np.where(True, n.get(), 0) * 0.5)
            steps.set(steps.get() + 1)
        return steps.get()

    # OEIS A006577
    assert in_lanes_and_alone(collatz, np.arange(1, 12)).tolist() == [0, 1, 7, 2, 5, 8, 16, 3, 19, 6, 14]


@pytest.mark.parametrize("size", [3, 50])
def test_a_read_keeps_its_value_when_the_variable_is_written(size):
    def shuffle(x):
        a, b = Variable.holding(x), Variable.holding(2 * x)
        before = a.get()
        with repeat(3):
            assign({a: b.get()[::-1] + before, b: a.get()})
            b.set(b.get()[::-1] + b.get())
            a.put(1, a.at(0))
        return movement.stack([a.get(), b.get()])

    x = np.random.default_rng(0).normal(size=(9, size))
    a, b = x, 2 * x
    for _ in range(3):
        a, b = b[:, ::-1] + x, a[:, ::-1] + a
        a[:, 1] = a[:, 0]
    np.testing.assert_array_equal(in_lanes_and_alone(shuffle, x), np.stack([a, b], axis=1))


def test_a_wild_index_stays_inside_its_array():
    index = np.array([-(2**62), -1, 0, 39, 40, 2**62])
    assert (
        in_lanes_and_alone(lambda i: movement.take(constant(np.arange(40.0)), i), index).tolist() == [0] * 3 + [39] * 3
    )


@pytest.mark.parametrize("shape", [(), (3,)])
def test_a_very_long_series_of_operations_gives_numpys_bits(shape):
    def series(x):
        steps = [x]
        for i in range(600):
            y = steps[-1] * (1 + i / 1000) - steps[i // 2]
            steps.append(np.where(y > 1, 1 / (y + 9), np.abs(y) - 0.25))
        return np.stack(steps[::7])

    x = np.random.default_rng(1).uniform(size=(9, *shape))
    np.testing.assert_array_equal(in_lanes_and_alone(series, x), np.moveaxis(series(x), 0, 1))


@settings(max_examples=12, derandomize=True, deadline=None)
@given(st.integers(0, 2**32), st.sampled_from([(128,), (131,), (1, 150)]))
def test_reductions_that_share_a_loop_keep_their_values_and_bits(seed, shape):
    def turn(x):
        """Return the next x, and totals of both that need none, one or two totals before them."""
        rng, rows, totals = np.random.default_rng(seed), [x, 0.5 * x + 0.25], []
        for _ in range(9):
            a, b = (rows[i] for i in rng.integers(len(rows), size=2))
            how = str(rng.choice(["sum", "min", "max", "dot"]))
            totals.append(dot_along(a, b, -1) / 99 if how == "dot" else reduce(how, a, -1))
            rows.append(a - totals[-1] / 99 if rng.random() < 0.3 else a * b / 3)
        return rows[1], movement.pack(totals)

    def function(x):
        state, totals = Variable.holding(x), Variable.holding(np.zeros(9))
        with repeat(2):
            assign(dict(zip((state, totals), turn(state.get()), strict=True)))
        return totals.get()

    x, unknown = np.random.default_rng(seed).normal(size=(3, *shape)), symbol(shape)
    expected = [evaluate([turn(turn(unknown)[0])[1]], {unknown: one})[0] for one in x]
    np.testing.assert_allclose(in_lanes_and_alone(function, x), expected, rtol=1e-10, atol=1e-12)


def test_independent_reductions_of_a_long_row_take_one_loop():
    x, totals = Variable((256,), storage="own"), Variable((3,))
    with body() as statements:
        totals.set(movement.stack([reduce(how, x.get() - 1) * 2 for how in ("sum", "min", "max")]))
    plan = Plan(lower(statements), lanes=1, has_vectors=True, may_group=False, replicas_move=False)
    assert [len(family) for family in plan.siblings.values()] == [3, 3, 3]
    assert not plan.stored


@pytest.mark.parametrize("total", [lambda a, b: a.sum() + b.sum(), lambda a, b: a @ b], ids=["sums", "dot"])
def test_two_variables_that_one_loop_updates_read_each_others_old_values(total):
    def function(x):
        a, b, totals = Variable.holding(x), Variable.holding(3 * x), Variable.holding(0.0)
        with repeat(3):
            new_a, new_b = 2 * b.get(), a.get() + 1
            assign({totals: totals.get() + total(new_a, new_b), a: new_a, b: new_b})
        return totals.get()

    x = np.arange(400.0).reshape(2, 200)
    steps = [(6 * x, x + 1), (2 * x + 2, 6 * x + 1), (12 * x + 2, 2 * x + 3)]
    expected = [sum(total(a[replica], b[replica]) for a, b in steps) for replica in range(2)]
    np.testing.assert_array_equal(in_lanes_and_alone(function, x), expected)


def test_huge_constants_are_told_apart_by_one_element():
    first = np.zeros(2**20)
    second = first.copy()
    second[1] = -0.0
    keys = {identity(constant(array)) for array in (first, first.copy(), second)}
    assert len(keys) == 2


@pytest.mark.parametrize("width", [2, 4, 8])
@pytest.mark.parametrize("shape", [(23,), (2, 67), (3, 70), (5, 9), (7, 11), (19, 18), (11, 43)])
def test_sums_of_rows_keep_their_places_and_bits_at_any_register_width(monkeypatch, width, shape):
    monkeypatch.setattr(jit, "register_width", lambda: width)
    x = np.random.default_rng(0).normal(size=(11, *shape))

    def function(x):
        kept = x * x + 1
        return movement.pack([dot_along(kept, x, -1), reduce("max", x, -1), kept])

    expected = [np.hstack([((one**2 + 1) * one).sum(-1), one.max(-1), (one**2 + 1).ravel()]) for one in x]
    np.testing.assert_allclose(in_lanes_and_alone(function, x), expected, rtol=1e-12, atol=1e-13)


@pytest.mark.parametrize(("transposed", "varies"), [(False, False), (True, False), (False, True)])
def test_products_with_a_large_matrix_keep_their_bits_in_any_order_of_the_rows(transposed, varies):
    rng = np.random.default_rng(0)
    matrix, x = rng.normal(size=(83, 83)) / 9, rng.normal(size=(9, 83))

    def product(vector, matrix=matrix):
        return vector @ matrix if transposed else matrix @ vector

    def function(x):
        vector, held = Variable.holding(x), Variable.holding(matrix)
        with repeat(3):
            vector.set(product(vector.get(), held.get() if varies else matrix))
        return vector.get()

    expected = [product(product(product(one))) for one in x]
    np.testing.assert_allclose(in_lanes_and_alone(function, x), expected, rtol=1e-11, atol=1e-13)


@pytest.mark.parametrize("size", [40, 211])
def test_a_variable_may_be_given_a_concatenation_of_its_own_parts(size):
    x = np.random.default_rng(0).normal(size=(9, size))

    def function(x):
        a, b = Variable.holding(x), Variable.holding(2 * x)
        with repeat(3):
            old = a.get()
            assign({a: np.concatenate([old[17:] + 1, old[:17]]), b: b.get() + old})
        return movement.pack([a.get(), b.get(), reduce("any", a.get() > 4.5) * 1.0])

    a, b = x, 2 * x
    for _ in range(3):
        a, b = np.hstack([a[:, 17:] + 1, a[:, :17]]), b + a
    np.testing.assert_array_equal(in_lanes_and_alone(function, x), np.column_stack([a, b, (a > 4.5).any(1)]))


def test_equal_rare_choices_share_a_branch_and_what_both_paths_need_is_computed_once():
    def function(x):
        first, second = (rarely(x > 5, np.sqrt(x), x) for _ in range(2))
        return first * second + np.sqrt(x)

    x = np.array([1.0, 4.0, 9.0, 16.0])
    np.testing.assert_array_equal(in_lanes_and_alone(function, x), [2, 18, 12, 20])
    with body() as statements:
        Variable().set(function(Variable(storage="own").get()))
    lowered = list(all_statements(lower(statements)))
    assert sum(isinstance(each, Branch) for each in lowered) == 1
    assert sum(isinstance(each, Compute) and each.node.op is SQRT for each in lowered) == 1
