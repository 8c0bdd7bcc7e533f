"""The workloads in JAX, with `jit`, `scan` and `vmap` in float64. Replicas are shared among threads."""

import os

# Without this flag, XLA's runtime dispatches each operation of a loop by itself, which is many times slower.
os.environ["XLA_FLAGS"] = "--xla_backend_extra_options=xla_cpu_small_while_loop_byte_threshold=1000000000"

import jax
import jax.numpy as jnp
import numpy as np
import problems as p
from jax import lax
from tableau import ERROR, STAGES

jax.config.update("jax_enable_x64", True)
REPLICAS_IN_A_PIECE = 1024
"""Few enough for the cache."""


def moved(state, dt, slope):
    return jax.tree.map(lambda value, rate: value + dt * rate, state, slope)


def rk4(slope, t, state, dt):
    a = slope(t, state)
    b = slope(t + dt / 2, moved(state, dt / 2, a))
    c = slope(t + dt / 2, moved(state, dt / 2, b))
    d = slope(t + dt, moved(state, dt, c))
    return moved(state, dt / 6, jax.tree.map(lambda a, b, c, d: a + 2 * (b + c) + d, a, b, c, d))


def servo():
    def sample(carried, count):
        (x, v), area = carried
        error = jnp.sin(count * p.SERVO_PERIOD / 2) - x
        force = jnp.clip(4 * error + 2 * area - 1.5 * v, -2, 2)

        def slope(t, state):
            x, v = state
            return v, force - 0.5 * v - x - 0.2 * x**3

        steps = round(p.SERVO_PERIOD / p.SERVO_DT)
        state = lax.fori_loop(0, steps, lambda _, state: rk4(slope, 0.0, state, p.SERVO_DT), (x, v))
        return (state, area + p.SERVO_PERIOD * error), state[0]

    solve = jax.jit(lambda: lax.scan(sample, ((0.0, 0.0), 0.0), jnp.arange(round(p.SERVO_END / p.SERVO_PERIOD)))[1])
    return lambda: [np.asarray(solve())[-1]]


def oscillators(spring):
    def step(state, drawn):
        t, noise = drawn

        def slope(t, state):
            x, v = state
            return v, spring(x) - 0.3 * v + 0.5 * jnp.cos(1.2 * t) + noise

        return rk4(slope, t, state, p.OSCILLATOR_DT), None

    def row(state, given):
        times, key = given
        noise = 2 * jax.random.normal(key, (p.STEPS_IN_A_ROW, REPLICAS_IN_A_PIECE))
        (x, v), _ = lax.scan(step, state, (times, noise))
        return (x, v), jnp.stack([x.sum(), (x * x).sum()])

    @jax.jit
    def solve(seed):
        times = p.OSCILLATOR_DT * jnp.arange(p.ROWS * p.STEPS_IN_A_ROW).reshape(p.ROWS, -1)
        first = jnp.ones(REPLICAS_IN_A_PIECE), jnp.zeros(REPLICAS_IN_A_PIECE)
        return lax.scan(row, first, (times, jax.random.split(jax.random.key(seed), p.ROWS)))[1]

    seeds = range(p.OSCILLATORS // REPLICAS_IN_A_PIECE)
    solve = solve.lower(0).compile()
    return lambda: p.last_mean_square(p.on_all_cores(lambda seed: np.asarray(solve(seed)), seeds))


def duffing():
    return oscillators(lambda x: x - x**3)


def pendulum():
    return oscillators(lambda x: -jnp.sin(x))


def lorenz():
    def final_z(rho):
        def slope(state):
            x, y, z = state
            return 10 * (y - x), x * (rho - z) - y, x * y - 8 / 3 * z

        def combined(weights, slopes):
            return tuple(sum(w * k[i] for w, k in zip(weights, slopes, strict=True) if w) for i in range(3))

        def attempt(carried):
            t, dt, state, first_slope = carried
            dt = jnp.minimum(dt, 1 - t)
            slopes = [first_slope]
            for weights in STAGES:
                end = moved(state, dt, combined(weights, slopes))
                slopes.append(slope(end))
            errors = zip(combined(ERROR, slopes), end, strict=True)
            square = sum((dt * error / (p.LORENZ_TOLERANCE * (1 + abs(value)))) ** 2 for error, value in errors) / 3
            t, state, first_slope = jax.tree.map(
                lambda new, old: jnp.where(square <= 1, new, old), (t + dt, end, slopes[-1]), (t, state, first_slope)
            )
            return t, dt * jnp.clip(0.9 * jnp.exp(-0.1 * jnp.log(square)), 0.2, 5), state, first_slope

        first = 1.0, 0.0, 0.0
        return lax.while_loop(lambda carried: carried[0] < 1, attempt, (0.0, 0.01, first, slope(first)))[2][2]

    pieces = p.RAYLEIGH_NUMBERS.reshape(-1, REPLICAS_IN_A_PIECE)
    solve = jax.jit(jax.vmap(final_z)).lower(pieces[0]).compile()
    return lambda: [np.mean(p.on_all_cores(lambda piece: np.asarray(solve(piece)), pieces))]


def network(*sizes):
    return [(jnp.asarray(weights), jnp.zeros(len(weights))) for weights in p.layer_weights(*sizes)]


def forward(layers, signal):
    for weights, bias in layers[:-1]:
        signal = jnp.tanh(weights @ signal + bias)
    return layers[-1][0] @ signal + layers[-1][1]


def mlp():
    points, classes = map(jnp.asarray, p.labelled_points())

    def loss(layers, row):
        return -classes[row] @ jax.nn.log_softmax(forward(layers, points[row]))

    def learn(count, layers):
        return moved(layers, -p.LEARNING_RATE, jax.grad(loss)(layers, count % len(points)))

    train = jax.jit(lambda layers: lax.fori_loop(0, p.LEARNING_STEPS, learn, layers))
    first = network(64, 32, 10)
    return lambda: p.norms(weights for weights, _ in train(first))


def policy():
    def cost(layers, start):
        def sample(state, _):
            x, v, _ = state
            (torque,) = forward(layers, jnp.stack([jnp.sin(x), jnp.cos(x), v]))

            def slope(t, state):
                x, v, _ = state
                return v, torque - 2 * v - jnp.sin(x), x**2 + 0.1 * torque**2

            return rk4(slope, 0.0, state, p.POLICY_DT), None

        return lax.scan(sample, (start, 0.0, 0.0), length=p.POLICY_STEPS)[0][2]

    def share_of_mean(layers, starts):
        return jax.vmap(cost, (None, 0))(layers, starts).sum() / len(p.START_ANGLES)

    first, pieces = network(3, 32, 32, 1), p.START_ANGLES.reshape(8, -1)
    solve = jax.jit(jax.value_and_grad(share_of_mean)).lower(first, pieces[0]).compile()

    def run():
        shares = p.on_all_cores(lambda piece: jax.device_get(solve(first, piece)), pieces)
        value, slopes = jax.tree.map(lambda *parts: sum(parts), *shares)
        return [value, *p.norms(jax.tree.leaves(slopes))]

    return run


def chain():
    def slope(t, x):
        return jnp.tanh(p.STAGE_GAINS * (jnp.concatenate([jnp.sin(t)[None], x[:-1]]) - x))

    def step(count, x):
        return rk4(slope, count * p.CHAIN_DT, x, p.CHAIN_DT)

    solve = jax.jit(lambda x: lax.fori_loop(0, p.CHAIN_STEPS, step, x))
    return lambda: p.norms([solve(np.zeros(len(p.STAGE_GAINS)))])
