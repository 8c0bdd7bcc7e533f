"""The stiff sweep with LSODA, called from numba on all cores."""

import numpy as np
import problems as p
from numba import cfunc, njit
from numbalsoda import lsoda, lsoda_sig


def robertson():
    @cfunc(lsoda_sig)
    def slope(t, x, out, rate):
        out[0] = 1e4 * x[1] * x[2] - rate[0] * x[0]
        out[2] = 3e7 * x[1] * x[1]
        out[1] = -out[0] - out[2]

    @njit(nogil=True)
    def sum_of_first(address, rates):
        first, times, total = np.array([1.0, 0.0, 0.0]), np.array([0.0, p.ROBERTSON_END]), 0.0
        for i in range(len(rates)):
            total += lsoda(address, first, times, rates[i : i + 1], 1e-6, 1e-10)[0][-1, 0]
        return total

    pieces = p.ROBERTSON_RATES.reshape(16, -1)
    return lambda: [sum(p.on_all_cores(lambda rates: sum_of_first(slope.address, rates), pieces)) / pieces.size]
