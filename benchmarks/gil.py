"""How much of a long ensemble holds the GIL, which bounds what threads can gain. It needs Linux.

A timer of processor time interrupts whichever thread is running, and the handler asks Python whether that thread holds
the GIL. The handler is machine code, since one in Python would take the GIL itself. So NumPy's work counts only where
NumPy keeps the GIL. More threads cut a run into more chunks, which shows even on a machine with fewer cores.
"""

import ctypes
import signal
import time

import numpy as np

import wireloom as wl
from wireloom.backends.llvm.jit import MachineCode
from wireloom_blocks import EnsembleStatistics, GaussianNoise, Integrator

SAMPLE_SECONDS = 1e-3
"""The system may round this up to its own tick."""
PROCESSOR_SECONDS = 10
THREADS = (2, 16)

samples = np.zeros(2, np.int64)
"""How many have found the GIL free, and how many held."""
handler = MachineCode(f"""
define void @kernel(i32 %signal) {{
  %held = call i32 inttoptr (i64 {ctypes.cast(ctypes.pythonapi.PyGILState_Check, ctypes.c_void_p).value} to ptr)()
  %counter = getelementptr i64, ptr inttoptr (i64 {samples.ctypes.data} to ptr), i32 %held
  %before = atomicrmw add ptr %counter, i64 1 monotonic
  ret void
}}""")


def share_of_gil(run):
    """Return the share of the processor time of some calls that held the GIL, and its standard error."""
    run()
    samples[:] = 0
    end = time.process_time() + PROCESSOR_SECONDS
    signal.setitimer(signal.ITIMER_PROF, SAMPLE_SECONDS, SAMPLE_SECONDS)
    while time.process_time() < end:
        run()
    signal.setitimer(signal.ITIMER_PROF, 0)
    share = samples[1] / samples.sum()
    return share, np.sqrt(share * (1 - share) / samples.sum())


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


WORK = {
    "Duffing oscillators": oscillator("x - x**3"),
    "pendulums": oscillator("-sin(x)"),
    "a Lorenz sweep": lorenz(),
    "a stiff Robertson sweep": robertson(),
    "springs with random damping, probed at every step": springs(),
}

ctypes.CDLL(None).signal(signal.SIGPROF, handler.call)
for name, diagram in WORK.items():
    for threads in THREADS:
        share, error = share_of_gil(diagram.compile(seed=1, threads=threads).run)
        print(f"{name}, {threads} threads: {share:.1%} ± {error:.1%} holds the GIL")
