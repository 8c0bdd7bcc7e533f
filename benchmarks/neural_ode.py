"""How long a neural ODE of 252 weights takes to fit its data to their noise, compiling included. The target is 2 s.

    python benchmarks/neural_ode.py [optimize | fit]

Set WIRELOOM_CACHE to nothing, so that no machine code comes from the cache on disk.
"""

import sys
import time
import warnings
from pathlib import Path

import numpy as np

import wireloom as wl

NAMES = ["hidden.weights", "hidden.bias", "slope.weights", "slope.bias"]
NOISE_VARIANCE = 0.02**2
GALLERY = Path(__file__).parent.parent / "diagrams"


def by_optimize(d):
    found = wl.optimize(d, "misfit", NAMES)
    return found.evaluations, found.value


def by_fit(d):
    found = wl.fit(d, GALLERY / "data" / "swing.csv", NAMES, columns={"state[0]": "angle", "state[1]": "rate"})
    return found.evaluations, np.mean(np.square(list(found.residuals.values())))


if __name__ == "__main__":
    d = wl.load(GALLERY / "neural_ode.toml")
    search = by_fit if sys.argv[1:] == ["fit"] else by_optimize
    warnings.simplefilter("ignore", RuntimeWarning)  # A network can always fit a little more of the noise.
    for label in "first", "second":
        start = time.perf_counter()
        runs, misfit = search(d)
        took = time.perf_counter() - start
        print(f"{label} fit: {took:.2f} s for {runs} runs. The misfit is {misfit / NOISE_VARIANCE:.2f} of the noise")
