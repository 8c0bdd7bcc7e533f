"""The sizes and the data that all tools share.

In each file `with_*.py`, a function named for a workload prepares it. It returns a function that does one run, and
returns a few figures of the result.
"""

import os
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import numpy as np

CORES = os.cpu_count()

SERVO_END, SERVO_DT, SERVO_PERIOD = 1000, 0.001, 0.01
OSCILLATORS, OSCILLATOR_END, OSCILLATOR_DT = 16_384, 20, 0.01
STEPS_IN_A_ROW = 10
"""The oscillators' mean and variance are taken once in so many steps."""
ROWS = round(OSCILLATOR_END / OSCILLATOR_DT / STEPS_IN_A_ROW)
RAYLEIGH_NUMBERS, LORENZ_TOLERANCE = np.linspace(0, 21, 65_536), 1e-8
ROBERTSON_RATES, ROBERTSON_END = np.linspace(0.02, 0.08, 4096), 1e5
GRAVITY, BALL_END = 9.81, 9030.5
QUEUE_END = 125_000
LINE_END, LINE_REPLICAS, LINE_SERVICE, REWORK = 20_000, 16, 1.4, 0.1
LEARNING_STEPS, LEARNING_RATE = 200_000, 0.01
START_ANGLES, POLICY_STEPS, POLICY_DT = np.linspace(-3, 3, 256), 500, 0.02
STAGE_GAINS, CHAIN_STEPS, CHAIN_DT = np.linspace(10, 20, 1000), 10_000, 0.01


def layer_weights(*sizes):
    """Return the first weights of a network with these numbers of inputs and neurons."""
    rng = np.random.default_rng(1)
    return [rng.normal(size=(rows, columns)) / columns**0.5 for columns, rows in pairwise(sizes)]


def labelled_points():
    """Return 1,000 points of 64 numbers around ten centres, and their classes as one-hot rows."""
    rng = np.random.default_rng(2)
    classes = rng.integers(10, size=1000)
    return 0.3 * rng.normal(size=(10, 64))[classes] + rng.normal(size=(1000, 64)), np.eye(10)[classes]


def norms(arrays):
    return [np.linalg.norm(array) for array in arrays]


def on_all_cores(work, pieces):
    """Return what `work` makes of each piece."""
    with ThreadPoolExecutor(CORES) as pool:
        return list(pool.map(work, pieces))


def last_mean_square(sums):
    """Return the oscillators' last mean square, from each piece's sums of x and of its square at every row."""
    return [np.sum(sums, axis=0)[-1, 1] / OSCILLATORS]
