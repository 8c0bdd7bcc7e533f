"""Seconds from the start of a process to the README's result, with and without the cache on disk.

The floor is what Python, NumPy and the run itself take. The time that Python takes to exit is left out.
"""

import os
import subprocess
import sys
import tempfile
import time

REPEATS = 9
README = """
import wireloom as wl
from wireloom_blocks import EnsembleStatistics, Integrator, WhiteNoise

d = wl.Diagram("Noisy spring", parameters={"k": 4.0, "c": {"uniform": [0.8, 1.2]}})
d.add("wind", WhiteNoise(intensity=1.0))
d.add("v", Integrator(), inputs=["wind - c*v - k*x"])
d.add("x", Integrator(initial=1.0), inputs=["v"])
d.add("spread", EnsembleStatistics(), inputs=["x"])
model = d.compile(t_end=10, dt=0.01, replicas=10_000, seed=1)
model.run()
"""
RERUN = "import timeit; print(timeit.timeit(model.run, number=1))"


def printed(script, cache):
    environment = os.environ | {"WIRELOOM_CACHE": cache}
    return float(subprocess.check_output([sys.executable, "-c", script], env=environment))


def seconds_to_end_of(script, cache):
    start = time.time()
    return printed(f"{script}\nimport time; print(time.time())", cache) - start


def least(measure, script, cache=""):
    return min(measure(script, cache) for _ in range(REPEATS))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as cache:
        print(f"from the cache:    {least(seconds_to_end_of, README, cache):.3f} s (target 0.25)")
        print(f"without the cache: {least(seconds_to_end_of, README):.3f} s")
        numpy, run = least(seconds_to_end_of, "import numpy"), least(printed, README + RERUN, cache)
    print(f"floor:             {numpy + run:.3f} s, of which the run takes {run:.3f} s")
