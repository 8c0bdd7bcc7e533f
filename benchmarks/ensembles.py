"""The large ensembles that `gil.py`, `threads.py` and `gpu.py` time."""

import wireloom as wl
from wireloom_blocks import EnsembleStatistics, GaussianNoise, Integrator


def oscillator(force):
    d = wl.Diagram(settings={"t_end": 20, "dt": 0.01, "record_every": 0.1, "replicas": 2**18})
    d.add("n", GaussianNoise(std=2, period=0.01))
    d.add("v", Integrator(), inputs=[f"{force} - 0.3*v + 0.5*cos(1.2*t) + n"])
    d.add("x", Integrator(initial=1), inputs=["v"])
    d.add("stats", EnsembleStatistics(), inputs=["x"])
    return d


def lorenz():
    settings = {"t_end": 1, "solver": "rk45", "rtol": 1e-8, "atol": 1e-8, "replicas": 2**20}
    d = wl.Diagram(parameters={"rho": {"linspace": [0, 21]}}, settings=settings)
    d.add("x", Integrator(initial=1), inputs=["10*(y - x)"])
    d.add("y", Integrator(), inputs=["x*(rho - z) - y"])
    d.add("z", Integrator(), inputs=["x*y - 8/3*z"])
    return d


def robertson():
    settings = {"t_end": 1e5, "solver": "stiff", "rtol": 1e-6, "atol": 1e-10, "replicas": 2**17}
    d = wl.Diagram(parameters={"k": {"linspace": [0.02, 0.08]}}, settings=settings)
    d.add("a", Integrator(initial=1), inputs=["-k*a + 1e4*b*c"])
    d.add("b", Integrator(), inputs=["k*a - 1e4*b*c - 3e7*b**2"])
    d.add("c", Integrator(), inputs=["3e7*b**2"])
    return d


def springs():
    d = wl.load(wl.gallery()["noisy_spring"])
    d.settings["replicas"] = 2**18
    return d


ENSEMBLES = {
    "Duffing oscillators": oscillator("x - x**3"),
    "pendulums": oscillator("-sin(x)"),
    "a Lorenz sweep": lorenz(),
    "a stiff Robertson sweep": robertson(),
    "springs with random damping, probed at every step": springs(),
}
