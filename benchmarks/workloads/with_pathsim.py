"""The noisy oscillators in PathSim, as one ODE block whose state holds all replicas."""

import numpy as np
import problems as p
from pathsim import Simulation
from pathsim.blocks import ODE
from pathsim.solvers import RK4


def oscillators(spring):
    def run():
        rng, noise, sums = np.random.default_rng(1), np.zeros(p.OSCILLATORS), []

        def slope(state, inputs, t):
            x, v = state.reshape(2, -1)
            return np.concatenate([v, spring(x) - 0.3 * v + 0.5 * np.cos(1.2 * t) + noise])

        plant = ODE(slope, np.repeat([1.0, 0.0], p.OSCILLATORS))
        sim = Simulation([plant], dt=p.OSCILLATOR_DT, Solver=RK4, log=False)
        for _ in range(p.ROWS):
            for _ in range(p.STEPS_IN_A_ROW):
                noise[:] = rng.normal(0, 2, p.OSCILLATORS)
                sim.timestep()
            x = plant.state[: p.OSCILLATORS]
            sums.append([x.sum(), x @ x])
        return p.last_mean_square([sums])

    return run


def duffing():
    return oscillators(lambda x: x - x * x * x)


def pendulum():
    return oscillators(lambda x: -np.sin(x))
