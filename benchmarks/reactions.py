"""Reactions per second of processor time, on one thread, for a gene with its messengers and proteins."""

import time

import wireloom as wl
from wireloom_blocks import Integrator, Reactions

CHANGES = [[1, 0], [-1, 0], [0, 1], [0, -1]]
"""Transcription, the decay of a messenger, translation, and the decay of a protein."""


def measure(title: str, transcription: str, t_end: float, **settings: int) -> None:
    d = wl.Diagram("Gene")
    d.add("n", Reactions(initial=[10, 500], changes=CHANGES), inputs=[f"[{transcription}, n[0], 5*n[0], 0.1*n[1]]"])
    if "light" in transcription:
        d.add("light", Integrator(), inputs=["cos(t)"])
    model = d.compile(t_end=t_end, threads=1, seed=1, **settings)
    model.run(t_end=1)
    rates = []
    for _ in range(3):
        start = time.process_time()
        count = model.run().final["n.count"].sum()
        rates.append(count / (time.process_time() - start))
    print(f"{title:55} {max(rates) / 1e6:6.1f} million a second")


if __name__ == "__main__":
    measure("one run", "10", t_end=30_000)
    measure("256 replicas", "10", t_end=300, replicas=256)
    measure("one run, with a rate that follows the time", "10 + sin(t)", t_end=10_000)
    measure("256 replicas, with a rate that follows the time", "10 + sin(t)", t_end=200, replicas=256)
    measure("one run, with a rate that follows a continuous state", "10 + light", t_end=1000)
