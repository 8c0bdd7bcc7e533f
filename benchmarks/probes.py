"""What probes and recordings cost on one core."""

import time
import timeit

import numpy as np

import wireloom as wl
from wireloom.cli.gallery import gallery
from wireloom_blocks import Covariance, EnsembleStatistics, Histogram


def best(run):
    """Return the least time of some calls."""
    return min(timeit.repeat(run, number=1, repeat=5, timer=time.thread_time))


def spring(probe):
    d = wl.load(gallery()["noisy_spring"])
    d.remove("spread")
    if probe:
        d.add("probe", probe, inputs=["x"])
    return d


PROBES = [None, EnsembleStatistics(), Covariance(), Histogram(low=-2, high=2, bins=40)]
for title, settings in {"each step": {}, "every tenth step": {"record_every": 0.1}}.items():
    print(f"131,072 noisy springs, recorded at {title}")
    for probe in PROBES:
        model = spring(probe).compile(replicas=2**17, threads=1, **settings)
        seconds = best(model.run)
        plain = plain if probe else seconds  # noqa: F821
        name = type(probe).__name__ if probe else "no probe"
        print(f"  {name}: {seconds * 1e3:.0f} ms, {seconds / plain:.2f} times")
    seconds = best(spring(None).compile(replicas=2**17, threads=1, record=["x"], **settings).run)
    print(f"  keeping every value: {seconds * 1e3:.0f} ms, {seconds / plain:.2f} times")

for probe in PROBES[:2]:
    model = spring(probe).compile(replicas=100, threads=1, record_every=0.1)
    seconds = best(lambda: wl.sweep(model, {"k": np.linspace(1, 9, 1000)}))  # noqa: B023
    print(f"A sweep of 1,000 points with 100 replicas each, {'with' if probe else 'no'} probe: {seconds * 1e3:.0f} ms")
