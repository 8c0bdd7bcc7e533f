"""The sweep and the ball with heyoka's Taylor method. The sweep uses its batches, in a process for each core."""

from concurrent.futures import ProcessPoolExecutor
from functools import cache

import heyoka as hy
import numpy as np
import problems as p

hy.llvm_state.set_diskcache_enabled(False)
WIDTH = 4 * hy.recommended_simd_size()
"""A batch is wider than a register, to spread the cost of a call from Python."""
FIRST = np.repeat([[1.0], [0.0], [0.0]], WIDTH, axis=1)


@cache
def lorenz_solver():
    x, y, z = hy.make_vars("x", "y", "z")
    equations = [(x, 10 * (y - x)), (y, x * (hy.par[0] - z) - y), (z, x * y - 8 / 3 * z)]
    return hy.taylor_adaptive_batch(equations, FIRST, tol=p.LORENZ_TOLERANCE, fast_math=True)


def sum_of_z(batches):
    solver, total = lorenz_solver(), np.zeros(WIDTH)
    state, parameters = solver.state, solver.pars
    for rhos in batches:
        solver.set_time(0.0)
        state[:] = FIRST
        parameters[0] = rhos
        solver.propagate_until(1.0)
        total += state[2]
    return total.sum()


def lorenz():
    pool, shares = ProcessPoolExecutor(p.CORES), p.RAYLEIGH_NUMBERS.reshape(16, -1, WIDTH)
    return lambda: [sum(pool.map(sum_of_z, shares)) / shares.size]


def ball():
    def bounce(solver, direction):
        solver.state[1] = -solver.state[1]
        return True

    height, speed = hy.make_vars("height", "speed")
    floor = hy.t_event(height, callback=bounce, direction=hy.event_direction.negative)
    equations = [(height, speed), (speed, hy.expression(-p.GRAVITY))]
    solver = hy.taylor_adaptive(equations, [1.0, 0.0], tol=1e-9, t_events=[floor])

    def run():
        solver.time = 0.0
        solver.state[:] = 1.0, 0.0
        solver.reset_cooldowns()
        solver.propagate_until(p.BALL_END)
        return [solver.state[0]]

    return run
