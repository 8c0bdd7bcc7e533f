"""Each family of blocks through each interface, small and a hundred times as wide. Times are in milliseconds.

Columns: building and compiling from Python; the same from a saved file; a rerun of 1,000 instants; the same in 1,000
calls of `advance`; and the whole command `wireloom run`. A wide row that costs more than 100 small ones is a fault.
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import wireloom as wl
import wireloom_blocks as b

WIDTHS = 2, 200
INSTANTS, PERIOD = 1000, 0.01


def noise(d, n):
    d.add("a", b.GaussianNoise(shape=(n,)))
    d.add("c", b.ColoredNoise(std=np.ones(n), tau=0.1))
    d.add("y", b.Integrator(), inputs=["a + c - y"])


def arithmetic(d, n):
    d.add("m", b.MatrixGain(gain=np.eye(n)), inputs=["u"])
    d.add("q", b.Quantizer(), inputs=["3*m"])
    d.add("y", b.Lookup(points=[np.linspace(-3, 3, 50) ** 3], values=np.arange(50.0), period=PERIOD), inputs=["q"])


def control(d, n):
    d.add("pid", b.PID(kp=2, ki=1, low=-1, high=1, period=PERIOD), inputs=["u - y"])
    d.add("y", b.StateSpace(A=-np.eye(n), B=np.eye(n), C=np.eye(n), D=np.zeros((n, n))), inputs=["pid"])


def events(d, n):
    d.add("relay", b.Relay(on_above=0.2, off_below=-0.2), inputs=["u"])
    d.add("y", b.Integrator(low=-1, high=1), inputs=["relay - 0.3"])


def delays(d, n):
    d.add("late", b.Delay(delay=0.3), inputs=["y"])
    d.add("y", b.Integrator(), inputs=["u - late"])


def algebraic_loop(d, n):
    d.add("y", b.Expression(formula="u - tanh(y)", period=PERIOD))


def probes(d, n):
    d.add("y", b.SampleStatistics(), inputs=["u"])
    d.add("h", b.Histogram(low=-1, high=1, bins=20, over="samples"), inputs=["u"])
    d.add("m", b.TimeStatistics(), inputs=["u"])


def learning(d, n):
    d.add("h", b.Layer(size=n, activation="tanh"), inputs=["u"])
    d.add("y", b.Layer(size=1), inputs=["h"])
    d.add("train", b.Backprop(trains=["h", "y"], rate=1e-3, optimizer="adam"), inputs=["(y[0] - u[0])**2"])


def entities(d, n):
    d.add("q0", b.Arrivals(interval={"exponential": 0.05}))
    for i in range(n):
        d.add(f"q{i + 1}", b.Station(service={"exponential": 0.01}), inputs=[f"q{i}"])
    d.add("y", b.Sink(), inputs=[f"q{n}"])


def milliseconds(work):
    start = time.perf_counter()
    outcome = work()
    return 1e3 * (time.perf_counter() - start), outcome


def measure(family, n, path):
    def build():
        d = wl.Diagram(family.__name__)
        d.settings.update(t_end=INSTANTS * PERIOD, dt=PERIOD, period=PERIOD, record=["y"], seed=1)
        d.add("u", b.Sine(omega=np.linspace(1, 2, n)))
        family(d, n)
        return d

    def ready(d):
        model = d.compile()
        model.start()  # This makes the machine code.
        return model

    def step_by_step():
        for instant in range(1, INSTANTS + 1):
            sim.advance(instant * PERIOD)

    compiling, model = milliseconds(lambda: ready(build()))
    build().save(path)
    model.run()
    sim, command = model.start(), [Path(sys.executable).with_name("wireloom"), "run", path]
    rest = (lambda: ready(wl.load(path)), model.run, step_by_step, lambda: subprocess.check_output(command))
    return [compiling, *(milliseconds(work)[0] for work in rest)]


if __name__ == "__main__":
    print("| family | width | from Python | from a file | rerun | step by step | command |\n" + "|---" * 7 + "|")
    with tempfile.TemporaryDirectory() as folder:
        for family in noise, arithmetic, control, events, delays, algebraic_loop, probes, learning, entities:
            for n in WIDTHS:
                times = " | ".join(f"{each:.1f}" for each in measure(family, n, Path(folder, "diagram.toml")))
                print(f"| {family.__name__.replace('_', ' ')} | {n} | {times} |", flush=True)
