"""How many times faster an ensemble is on a thread for each core than on one."""

import timeit

from ensembles import ENSEMBLES

from wireloom.host.threads import usable_cores


def seconds(diagram, threads):
    """Return the least time of some runs. The first of them compiles."""
    return min(timeit.repeat(diagram.compile(seed=1, threads=threads).run, number=1, repeat=4))


for name, diagram in ENSEMBLES.items():
    alone, together = seconds(diagram, 1), seconds(diagram, usable_cores())
    print(f"{name}: {together * 1e3:.0f} ms on {usable_cores()} threads, {alone / together:.1f} times faster than one")
