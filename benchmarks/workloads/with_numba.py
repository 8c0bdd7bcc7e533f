"""The workloads as plain loops in numba, each written for its one model. Replicas are shared among threads."""

import numpy as np
import problems as p
from numba import njit
from problems import OSCILLATOR_DT, ROWS, STEPS_IN_A_ROW
from tableau import ERROR, STAGES

fast = njit(fastmath=True, nogil=True, error_model="numpy")
inlined = njit(fastmath=True, error_model="numpy", forceinline=True)


def stepper(acceleration):
    """Return an RK4 step of x'' = acceleration(x, v) + force, given the force at the step's start, middle and end."""
    acceleration = inlined(acceleration)

    @inlined
    def step(x, v, early, middle, late, dt):
        a1 = acceleration(x, v) + early
        v2 = v + dt / 2 * a1
        a2 = acceleration(x + dt / 2 * v, v2) + middle
        v3 = v + dt / 2 * a2
        a3 = acceleration(x + dt / 2 * v2, v3) + middle
        v4 = v + dt * a3
        a4 = acceleration(x + dt * v3, v4) + late
        return x + dt / 6 * (v + 2 * (v2 + v3) + v4), v + dt / 6 * (a1 + 2 * (a2 + a3) + a4)

    return step


def servo():
    step = stepper(lambda x, v: -0.5 * v - x - 0.2 * x * x * x)

    @fast
    def solve():
        x = v = area = 0.0
        positions = np.empty(round(p.SERVO_END / p.SERVO_PERIOD))
        for count in range(len(positions)):
            error = np.sin(count * p.SERVO_PERIOD / 2) - x
            force = min(max(4 * error + 2 * area - 1.5 * v, -2), 2)
            area += p.SERVO_PERIOD * error
            for _ in range(round(p.SERVO_PERIOD / p.SERVO_DT)):
                x, v = step(x, v, force, force, force, p.SERVO_DT)
            positions[count] = x
        return positions

    return lambda: [solve()[-1]]


FORCING = 0.5 * np.cos(1.2 * OSCILLATOR_DT / 2 * np.arange(2 * ROWS * STEPS_IN_A_ROW + 1))
"""At every half step."""
PIECE = 256


def oscillators(acceleration):
    step = stepper(acceleration)

    @fast
    def solve(rng):
        x, v, noise, sums = np.ones(PIECE), np.zeros(PIECE), np.empty(PIECE), np.empty((ROWS, 2))
        for count in range(ROWS * STEPS_IN_A_ROW):
            early, middle, late = FORCING[2 * count : 2 * count + 3]
            for i in range(PIECE):
                noise[i] = 2 * rng.standard_normal()
            for i in range(PIECE):
                x[i], v[i] = step(x[i], v[i], early + noise[i], middle + noise[i], late + noise[i], OSCILLATOR_DT)
            if (count + 1) % STEPS_IN_A_ROW == 0:
                sums[count // STEPS_IN_A_ROW] = x.sum(), (x * x).sum()
        return sums

    return lambda: p.last_mean_square(p.on_all_cores(solve, np.random.default_rng(1).spawn(p.OSCILLATORS // PIECE)))


def duffing():
    return oscillators(lambda x, v: x - x * x * x - 0.3 * v)


def pendulum():
    return oscillators(lambda x, v: -np.sin(x) - 0.3 * v)


def lorenz():
    weights = np.array([[*row, *[0] * (7 - len(row))] for row in (*STAGES, ERROR)])

    @inlined
    def slope(x, y, z, rho):
        return 10 * (y - x), x * (rho - z) - y, x * y - 8 / 3 * z

    @inlined
    def moved(x, y, z, dt, row, k):
        for j in range(row + 1):
            x += dt * weights[row, j] * k[j, 0]
            y += dt * weights[row, j] * k[j, 1]
            z += dt * weights[row, j] * k[j, 2]
        return x, y, z

    @fast
    def sum_of_z(rhos):
        total, k = 0.0, np.empty((7, 3))
        for rho in rhos:
            t, dt, x, y, z = 0.0, 0.01, 1.0, 0.0, 0.0
            k[0] = slope(x, y, z, rho)
            while t < 1:
                dt = min(dt, 1 - t)
                for row in range(6):
                    x1, y1, z1 = moved(x, y, z, dt, row, k)
                    k[row + 1, 0], k[row + 1, 1], k[row + 1, 2] = slope(x1, y1, z1, rho)
                ex, ey, ez = moved(0.0, 0.0, 0.0, dt / p.LORENZ_TOLERANCE, 6, k)
                square = ((ex / (1 + abs(x1))) ** 2 + (ey / (1 + abs(y1))) ** 2 + (ez / (1 + abs(z1))) ** 2) / 3
                if square <= 1:
                    t, x, y, z = t + dt, x1, y1, z1
                    k[0, 0], k[0, 1], k[0, 2] = k[6, 0], k[6, 1], k[6, 2]
                dt *= min(max(0.9 * square**-0.1, 0.2), 5)
            total += z
        return total

    return lambda: [sum(p.on_all_cores(sum_of_z, p.RAYLEIGH_NUMBERS.reshape(64, -1))) / len(p.RAYLEIGH_NUMBERS)]


def line():
    """With exponential times the line is a Markov chain, and Little's law gives the mean time in it."""

    @fast
    def mean_time(rng):
        present, t, area, finished = np.zeros(4, np.int64), 0.0, 0.0, 0
        while t < p.LINE_END:
            busy = 0
            for count in present:
                busy += min(count, 2)
            rate = 1 + busy / p.LINE_SERVICE
            wait = rng.exponential() / rate
            t += wait
            area += wait * present.sum()
            server = (rng.random() * rate - 1) * p.LINE_SERVICE
            if server < 0:
                present[0] += 1
                continue
            station = 0
            while server >= min(present[station], 2):
                server -= min(present[station], 2)
                station += 1
            present[station] -= 1
            if station < 3 or rng.random() < p.REWORK:
                present[(station + 1) % 4] += 1
            else:
                finished += 1
        return area / finished

    return lambda: [np.mean(p.on_all_cores(mean_time, np.random.default_rng(1).spawn(p.LINE_REPLICAS)))]


@fast
def weighted_sums(weights, bias, signal, sums):
    for i in range(len(sums)):
        total = bias[i]
        for j in range(len(signal)):
            total += weights[i, j] * signal[j]
        sums[i] = total


@fast
def descend(weights, bias, signal, slopes):
    for i in range(len(slopes)):
        change = p.LEARNING_RATE * slopes[i]
        bias[i] -= change
        for j in range(len(signal)):
            weights[i, j] -= change * signal[j]


def mlp():
    @fast
    def train(points, classes, first, second):
        first_bias, hidden, hidden_slopes = np.zeros((3, len(first)))
        second_bias, slopes = np.zeros((2, len(second)))
        for count in range(p.LEARNING_STEPS):
            row = count % len(points)
            weighted_sums(first, first_bias, points[row], hidden)
            np.tanh(hidden, hidden)
            weighted_sums(second, second_bias, hidden, slopes)
            np.exp(slopes, slopes)
            total = slopes.sum()
            hidden_slopes[:] = 0
            for i in range(len(slopes)):
                slope = slopes[i] = slopes[i] / total - classes[row, i]
                for j in range(len(hidden)):
                    hidden_slopes[j] += slope * second[i, j] * (1 - hidden[j] ** 2)
            descend(second, second_bias, hidden, slopes)
            descend(first, first_bias, points[row], hidden_slopes)
        return first, second

    data = p.labelled_points()
    return lambda: p.norms(train(*data, *p.layer_weights(64, 32, 10)))


def chain():
    @fast
    def slope(t, x, dt, before, out):
        previous = np.sin(t)
        for i in range(len(x)):
            here = x[i] + dt * before[i]
            out[i] = np.tanh(p.STAGE_GAINS[i] * (previous - here))
            previous = here

    @fast
    def solve(dt):
        x, a, b, c, d = np.zeros((5, len(p.STAGE_GAINS)))
        for count in range(p.CHAIN_STEPS):
            slope(count * dt, x, 0.0, d, a)
            slope((count + 0.5) * dt, x, dt / 2, a, b)
            slope((count + 0.5) * dt, x, dt / 2, b, c)
            slope((count + 1) * dt, x, dt, c, d)
            x += dt / 6 * (a + 2 * (b + c) + d)
        return x

    return lambda: p.norms([solve(p.CHAIN_DT)])
