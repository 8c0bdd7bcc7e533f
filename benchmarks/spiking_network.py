"""1,000 connected integrate-and-fire neurons, against Brian2's compiled (Cython) runtime at equal accuracy.

Accuracy is the median error of a spike's time, against the network's closed-form solution. For each of Brian2's
steps, Wireloom takes the longest of its own that is at least as accurate. Neither time includes compiling.
BRIAN2_PYTHON names a Python that has Brian2; its first run compiles for some minutes.
"""

import sys
import time
from pathlib import Path

import numpy as np

from wireloom_spiking import spike_times

sys.path.insert(0, str(Path(__file__).parents[1] / "plugins/wireloom-spiking/tests"))
import exact_network

TARGETS = {0.1: 1, 0.01: 2, 0.002: 2}
"""The ratio to reach at each of Brian2's steps. The first is its default."""
network = exact_network.random_network(1000, t_end=500)
reference = exact_network.exact_spikes(network)
print(f"{len(reference[0])} spikes in {network['t_end']} ms, through {np.count_nonzero(network['weights'])} synapses")


def error(spikes):
    return np.median(exact_network.errors(spikes, reference))


ours = []
for dt in 1, 0.25:
    model, times = exact_network.diagram(network).compile(dt=dt), []
    for _ in range(3):
        start = time.perf_counter()
        result = model.run()
        times.append(time.perf_counter() - start)
    ours.append((min(times), error(spike_times(result, "neurons"))))
    print(f"Wireloom, rk4, dt = {dt} ms: {ours[-1][0]:.3f} s, error {ours[-1][1]:.1e} ms")

if not exact_network.has_brian2():
    sys.exit("Brian2 is missing: set BRIAN2_PYTHON to a Python that has it.")
for dt, target in TARGETS.items():
    spikes, seconds = exact_network.brian2_spikes(network, "cython", dt)
    best = min((own for own, own_error in ours if own_error <= error(spikes)), default=np.inf)
    print(f"Brian2, dt = {dt} ms: {seconds:.3f} s, error {error(spikes):.1e} ms")
    print(f"  ratio {seconds / best:.1f} (target {target})")
