"""The Duffing oscillators in numba, vectorised by hand, with a cheaper generator and cheaper functions than Wireloom's.

It stands for what the processor can do. Its normal draws are right to about 1e-8, and depend on the size of a piece.
"""

import math

import numpy as np
import problems as p
from problems import OSCILLATOR_DT, ROWS, STEPS_IN_A_ROW
from with_numba import FORCING, PIECE, fast, inlined, stepper

U = np.uint64
ODD_RECIPROCALS = tuple(1 / n for n in (9, 7, 5, 3, 1))
SINE_TERMS = tuple((-1) ** k / math.factorial(2 * k + 1) for k in reversed(range(7)))
COSINE_TERMS = tuple((-1) ** k / math.factorial(2 * k) for k in reversed(range(7)))


@inlined
def polynomial(terms, x):
    total = 0.0
    for term in terms:
        total = total * x + term
    return total


@inlined
def log(x):
    """Split x into a power of 2 and a factor near 1, and sum the series of artanh for that factor."""
    bits = np.float64(x).view(np.int64)
    power = (bits - 0x3FE6A09E667F3BCD) >> 52  # The bits of sqrt(1/2).
    factor = np.int64(bits - (power << 52)).view(np.float64)
    ratio = (factor - 1) / (factor + 1)
    return power * math.log(2) + 2 * ratio * polynomial(ODD_RECIPROCALS, ratio * ratio)


@fast
def draw_normals(first, second, cosines, sines):
    """Make a pair of draws in each lane, by xorshift128+ (Vigna, 2017) and the method of Box and Muller."""
    for i in range(PIECE):
        a, b = first[i], second[i]
        word = a + b
        a ^= a << U(23)
        first[i], second[i] = b, a ^ b ^ (a >> U(18)) ^ (b >> U(5))
        radius = np.sqrt(-2 * log((np.int64(word >> U(32)) + 0.5) * 2.0**-32))
        half = (np.int64(word & U(0xFFFFFFFF)) * 2.0**-32 - 0.5) * np.pi
        sine, cosine = half * polynomial(SINE_TERMS, half * half), polynomial(COSINE_TERMS, half * half)
        cosines[i], sines[i] = radius * (1 - 2 * sine * sine), radius * 2 * sine * cosine


def duffing():
    step = stepper(lambda x, v: x - x * x * x - 0.3 * v)

    @fast
    def solve(seeds):
        first, second = seeds[0].copy(), seeds[1].copy()
        x, v, sums = np.ones(PIECE), np.zeros(PIECE), np.empty((ROWS, 2))
        normals, spare = np.empty(PIECE), np.empty(PIECE)
        for count in range(ROWS * STEPS_IN_A_ROW):
            normals, spare = spare, normals
            if count % 2 == 0:
                draw_normals(first, second, normals, spare)
            early, middle, late = FORCING[2 * count], FORCING[2 * count + 1], FORCING[2 * count + 2]
            for i in range(PIECE):
                noise = 2 * normals[i]
                x[i], v[i] = step(x[i], v[i], early + noise, middle + noise, late + noise, OSCILLATOR_DT)
            if (count + 1) % STEPS_IN_A_ROW == 0:
                total = squares = 0.0
                for i in range(PIECE):
                    total += x[i]
                    squares += x[i] * x[i]
                sums[count // STEPS_IN_A_ROW] = total, squares
        return sums

    seeds = np.random.default_rng(1).integers(2**64, size=(p.OSCILLATORS // PIECE, 2, PIECE), dtype=U)
    return lambda: p.last_mean_square(p.on_all_cores(solve, seeds))
