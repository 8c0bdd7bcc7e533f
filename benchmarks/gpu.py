"""A million replicas on a GPU beside the processor, from the call to the NumPy array. An argument names the GPU."""

import sys
import time

import numpy as np
from ensembles import ENSEMBLES

REPLICAS = 2**20
DEVICE = sys.argv[1] if len(sys.argv) > 1 else "gpu"


def timed(diagram, device):
    """Return the seconds to the first result, the least of some later runs, and the final values."""
    start = time.perf_counter()
    model = diagram.compile(replicas=REPLICAS, seed=1, device=device)
    seconds = []
    for _ in range(4):
        result = model.run()
        result.final[next(iter(result.final))]
        seconds.append(time.perf_counter() - start)
        start = time.perf_counter()
    return seconds[0], min(seconds[1:]), result.final


def show(name, diagram):
    first, warm, found = timed(diagram, DEVICE)
    first_here, warm_here, expected = timed(diagram, "cpu")
    same = all(np.array_equal(found[key], expected[key]) for key in expected)
    print(
        f"{name}: {warm * 1e3:.1f} ms, and {first:.2f} s at first. "
        f"The processor: {warm_here * 1e3:.0f} ms, and {first_here:.2f} s. The same bits: {same}"
    )


for name, diagram in ENSEMBLES.items():
    show(name, diagram)
    if "stats" in diagram:
        diagram.remove("stats")
        show("  without the probe", diagram)
