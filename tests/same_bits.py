"""Small ensembles whose results must have the same bits on every machine and device.

After a change that is meant to alter results, renew their stored hashes: python tests/same_bits.py
"""

import hashlib
import json
from pathlib import Path

import numpy as np

import wireloom as wl
import wireloom_blocks as lib

STORED = Path(__file__).with_name("same_bits.json")


def pendulums():
    """Noise, elementary functions and probes, with a fixed step. Some replicas fail."""
    settings = {"t_end": 2, "dt": 0.05, "replicas": 9001, "on_failure": "drop"}
    d = wl.Diagram(parameters={"c": {"uniform": [0.1, 0.5]}}, settings=settings)
    d.add("w", lib.WhiteNoise())
    d.add("v", lib.Integrator(), inputs=["w - c*v - sin(x) + exp(-t) + log(x + 1)/8"])
    d.add("x", lib.Integrator(), inputs=["v"])
    d.add("spread", lib.EnsembleStatistics(), inputs=["[x, v]"])
    d.add("together", lib.Correlation(), inputs=["x", "v"])
    d.add("bins", lib.Histogram(low=-1, high=3, bins=32), inputs=["x"])
    d.add("median", lib.Quantiles(levels=0.5, size=64), inputs=["x"])
    return d


def balls():
    """Located events and stops, with adaptive steps, recorded at listed times."""
    settings = {"t_end": 3, "solver": "rk45", "replicas": 70, "record": ["x"], "record_at": [0.25, 1, 1.5, 3]}
    d = wl.Diagram(parameters={"e": {"linspace": [0.3, 0.93]}}, settings=settings)
    d.add("x", lib.Integrator(initial=0.125), inputs=["v"])
    d.add("v", lib.Integrator(), inputs={"u": -9.81, "reset": "-x", "value": "-e*v"})
    d.add("rest", lib.Stop(), inputs=["9.81*x + v*v/2 < 1e-3"])
    d.add("spread", lib.EnsembleStatistics(), inputs=["x"])
    return d


def reactions():
    """A stiff system, with the default solver."""
    d = wl.Diagram(parameters={"k": {"linspace": [0.02, 0.08]}}, settings={"t_end": 1e3, "replicas": 40})
    d.add("x", lib.Integrator(initial=1), inputs=["-k*x + 1e4*y*z"])
    d.add("y", lib.Integrator(), inputs=["k*x - 1e4*y*z - 3e7*y*y"])
    d.add("z", lib.Integrator(), inputs=["3e7*y*y"])
    return d


def network():
    """A stiff network, whose derivative is a subroutine and has sparse factors."""
    d = wl.Diagram(parameters={"k": 1.0}, settings={"t_end": 2, "atol": 1e-9})
    for i in range(18):
        fluxes = (f"{10 ** (j % 5)}*k*(x{(i + j) % 18} - x{i})*x{i // 2}" for j in range(1, 3 + i % 4))
        d.add(f"x{i}", lib.Integrator(initial=1 + i), inputs=[" + ".join(fluxes)])
    return d


def networks():
    d = network()
    d.parameters["k"] = {"values": [0.5, 1, 2]}
    return d


def delayed_growth():
    """A delay whose history outgrows its first table."""
    d = wl.Diagram(parameters={"r": {"uniform": [1, 2]}}, settings={"t_end": 3, "dt": 0.01, "replicas": 40})
    d.add("x", lib.Integrator(initial=0.5), inputs=["r*x*(1 - late)"])
    d.add("late", lib.Delay(delay=1, initial=0.5), inputs=["x"])
    return d


def learners():
    """Arrays too large for registers, and backpropagation."""
    d = wl.Diagram(settings={"t_end": 20, "period": 1, "replicas": 35})
    d.add("u", lib.GaussianNoise(std=np.ones(20)))
    d.add("x", lib.Layer(size=18, activation="tanh"), inputs=["u"])
    d.add("y", lib.Layer(size=1), inputs=["x"])
    d.add("loss", lib.Expression(formula="(y[0] - u[0]*u[1])**2"))
    d.add("train", lib.Backprop(trains=["x", "y"], rate=0.01), inputs=["loss"])
    return d


CASES = {case.__name__: case for case in (pendulums, balls, reactions, networks, delayed_growth, learners)}


def arrays_of(result):
    """Return all that a result holds, by name."""
    arrays = {name: result[name] for name in result} | {f"final {name}": result.final[name] for name in result.final}
    arrays |= {f"events {name}": np.concatenate(times) for name, times in result.events.items()}
    arrays |= {"failed": result.failed, "t_final": result.t_final, "stats": sorted(result.stats.values())}
    return {name: np.asarray(array, float) for name, array in arrays.items() if not isinstance(array, dict)}


def digest(result):
    """Return a hash of a result's bits. All NaNs count as one."""
    arrays = [array for _, array in sorted(arrays_of(result).items())]
    return hashlib.sha256(b"".join(np.where(np.isnan(array), np.nan, array).tobytes() for array in arrays)).hexdigest()


if __name__ == "__main__":
    hashes = {name: digest(case().run(seed=1)) for name, case in CASES.items()}
    STORED.write_text(json.dumps(hashes, indent=2) + "\n")
