"""Models of many kinds beside JAX. The target is 3 times its speed, and 2 times on the dense networks.

Usage: python against_jax.py PYTHON_WITH_JAX [MODEL ...]

Each model is one slope function, which both simulators integrate with RK4. JAX gets jit, scan and vmap in float64, and
its replicas are shared among threads. For a dense network, the last column has Wireloom's multiply-adds in a second, to
hold against what the processor can do.
"""

import json
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

DT, RNG = 0.01, np.random.default_rng(0)
UNITS = (32, 64, 128, 256, 512)
COUPLINGS = {units: RNG.normal(size=(units, units)) / units**0.5 for units in UNITS}
NEIGHBOURS, RATES = RNG.integers(2000, size=(3, 2000)), RNG.normal(size=2000)
GRID = np.linspace(-3, 3, 41)


def lorenz96(xp, x):
    return (xp.roll(x, -1) - xp.roll(x, 2)) * xp.roll(x, 1) - x + 0.5


def reaction_diffusion(xp, x):
    return xp.roll(x, 1, 0) + xp.roll(x, -1, 0) + xp.roll(x, 1, 1) + xp.roll(x, -1, 1) - 4 * x + x * (1 - x * x)


def recurrent(xp, x):
    return 0.8 * xp.tanh(COUPLINGS[len(x)] @ x) - x


def oscillators(xp, x):
    return RATES + 0.1 * sum(xp.sin(x[others] - x) for others in NEIGHBOURS)


def reactor(xp, x):
    rate = xp.exp(x[1] / (1 + x[1] / 20)) * x[0] ** 1.5
    return xp.stack([1 - x[0] - 0.1 * rate, 0.4 * rate - 2 * xp.log1p(x[1] ** 2) - xp.arctan(x[1])])


def tabulated(xp, x):
    return xp.stack([x[1], -xp.interp(x[0], GRID, np.sinh(GRID)) - 0.1 * x[1] * xp.hypot(x[0], x[1])])


# The slope, the state's shape, the replicas and the steps.
MODELS = {
    "lorenz96": (lorenz96, (1000,), None, 20_000),
    "lorenz96_replicas": (lorenz96, (40,), 2048, 500),
    "reaction_diffusion": (reaction_diffusion, (100, 100), None, 2000),
    **{f"recurrent{n}": (recurrent, (n,), None, 40_000_000 // n**2) for n in UNITS},
    **{f"recurrent{n}_replicas": (recurrent, (n,), 512, 800_000 // n**2 + 5) for n in UNITS},
    "oscillators": (oscillators, (2000,), None, 1000),
    "reactor": (reactor, (2,), 8192, 300),
    "tabulated": (tabulated, (2,), 8192, 500),
}


def first_values(shape, replicas):
    return np.random.default_rng(1).uniform(0.2, 1, (replicas, *shape) if replicas else shape)


def by_wireloom(slope, shape, replicas, steps):
    import wireloom as wl
    from wireloom_blocks import Integrator

    first = first_values(shape, replicas)
    d = wl.Diagram(slope.__name__, parameters={"first": {"values": first} if replicas else first})
    d.add("slope", wl.block(lambda x: slope(np, x))(), inputs=["x"])
    d.add("x", Integrator(initial="first"), inputs=["slope"])
    model = d.compile(t_end=steps * DT, dt=DT, record=[])
    return lambda: model.run().final["x"]


def by_jax(slope, shape, replicas, steps):
    os.environ["XLA_FLAGS"] = "--xla_backend_extra_options=xla_cpu_small_while_loop_byte_threshold=1000000000"
    import jax

    jax.config.update("jax_enable_x64", True)

    def step(x, _):
        a = slope(jax.numpy, x)
        b = slope(jax.numpy, x + DT / 2 * a)
        c = slope(jax.numpy, x + DT / 2 * b)
        return x + DT / 6 * (a + 2 * (b + c) + slope(jax.numpy, x + DT * c)), None

    def solve(x):
        return jax.lax.scan(step, x, length=steps)[0]

    first, run = first_values(shape, replicas), jax.jit(jax.vmap(solve) if replicas else solve)
    if not replicas:
        return lambda: np.asarray(run(first))
    pool = ThreadPoolExecutor(os.cpu_count())
    return lambda: np.concatenate(list(pool.map(lambda chunk: np.asarray(run(chunk)), np.split(first, 8))))


def measure(make, name):
    run, times = make(*MODELS[name]), []
    while len(times) < 3 or (len(times) < 8 and sum(times) < 1):
        start = time.perf_counter()
        final = run()
        times.append(time.perf_counter() - start)
    return min(times[1:]), float(np.mean(final**2))


def product_rate(name, seconds):
    slope, (units, *_), replicas, steps = MODELS[name]
    return f"{4 * steps * (replicas or 1) * units**2 / seconds / 1e9:.0f}" if slope is recurrent else ""


def main(python, *names):
    if python == "--as-peer":
        print(json.dumps(measure(by_jax, *names)))
        return
    print("| model | Wireloom | JAX | ratio | billion multiply-adds a second |\n|---|---|---|---|---|")
    for name in names or MODELS:
        ours, answer = measure(by_wireloom, name)
        theirs, expected = json.loads(subprocess.check_output([python, __file__, "--as-peer", name]))
        np.testing.assert_allclose(answer, expected, rtol=1e-6)
        times = f"{ours * 1e3:.0f} ms | {theirs * 1e3:.0f} ms"
        print(f"| {name} | {times} | {theirs / ours:.1f} | {product_rate(name, ours)} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
