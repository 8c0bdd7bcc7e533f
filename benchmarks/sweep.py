"""A sweep against the same number of replicas, both compiled before. The target is a ratio of at most 1.

With a probe, a sweep has more to deliver: that probe's reports for each point. Points share their draws in groups,
which a few points cannot fill if their number is odd.
"""

import timeit
from functools import partial
from pathlib import Path

import numpy as np

import wireloom as wl

RUNS = 40_000

probed = wl.load(Path(__file__).parent.parent / "diagrams" / "noisy_spring.toml")
bare = probed.copy()
bare.remove("spread")
settings = {"record_every": 1, "seed": 1, "progress": False}
for label, spring in ("final values", bare), ("with a probe", probed):
    plain = spring.compile(replicas=RUNS, parameters={"k": {"uniform": [1, 4]}}, **settings)
    for points in 4, 5, 400, 625, RUNS:
        swept = partial(wl.sweep, spring, {"k": np.linspace(1, 4, points)}, replicas=RUNS // points, **settings)
        # Taking turns lets both meet the same noise of the machine.
        times = np.min([[timeit.timeit(run, number=1) for run in (swept, plain.run)] for _ in range(8)], axis=0)
        print(
            f"{label}, {points:,} points of {RUNS // points:,}: sweep {times[0]:.3f} s, replicas {times[1]:.3f} s: "
            f"ratio {times[0] / times[1]:.2f} (target 1 or less)"
        )
