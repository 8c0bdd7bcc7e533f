"""Each family of blocks through each interface, small and a hundred times as wide. Times are in milliseconds.

Usage: python interfaces.py [NAME ...]

For blocks: building and compiling from Python; the same from a saved file; a rerun of 1,000 instants; the same in 1,000
calls of `advance`; and the whole command `wireloom run`. For studies: the first call from Python; a second one on a
compiled model; and the whole command. These are processor times.
"""

import os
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


def friction(d, n):
    d.add("y", b.Integrator(), inputs=["u - friction(y, 0.4, 0.6)"])


def bounces(d, n):
    d.add("v", b.Integrator(initial=np.zeros(n)), inputs={"u": -9.81, "reset": "-y", "value": "-0.7*v"})
    d.add("y", b.Integrator(initial=np.linspace(1, 2, n)), inputs=["v"])


def state_machines(d, n):
    for i in range(n):
        machine = b.StateMachine(states=["low", "high"], transitions=[["low", "high"], ["high", "low"]])
        d.add(f"m{i}", machine, inputs=[f"u[{i}] > 0.5", f"u[{i}] < -0.5"])
    d.add("y", b.Integrator(), inputs=[f"[{', '.join(f'm{i}.high' for i in range(n))}]"])


def enabled_subsystems(d, n):
    timer = wl.Diagram()
    timer.add("hours", b.Integrator(), inputs=[1])
    for i in range(n):
        d.add(f"s{i}", b.Subsystem(diagram=timer, outputs=["hours"], enable=f"u[{i}]"))
    d.add("y", b.Sum(signs="+" * n), inputs=[f"s{i}" for i in range(n)])


def following_fields(d, n):
    d.add("late", b.Delay(delay="0.3 + 0.1*u[0]", longest=0.4), inputs=["y"])
    d.add("y", b.Integrator(high="1 + u/2"), inputs=["1 + u - late"])


def reactions(d, n):
    d.add("y", b.Reactions(initial=np.full(n, 5), changes=np.roll(np.eye(n), 1, 1) - np.eye(n)), inputs=["y"])


def specifications(d, n):
    d.add("y", b.Integrator(), inputs=["2*(1 - y) + 0.01*u"])
    d.add("step", b.StepMetrics(target=1), inputs=["y"])
    d.add("safe", b.Requirement(), inputs=["1.001 - y"])


def shared_pools(d, n):
    d.add("crew", b.Pool(size=n))
    d.add("q0", b.Arrivals(interval={"exponential": 0.05}))
    for i in range(n):
        station = b.Station(service={"exponential": 0.01}, uses={"crew": 1}, uptime=2, repair=0.1, patience=1)
        d.add(f"q{i + 1}", station, inputs=[f"q{i}"])
    d.add("y", b.Sink(log=True), inputs=[f"q{n}"])


FAMILIES = [
    *(noise, arithmetic, control, events, delays, algebraic_loop, probes, learning, entities, friction, bounces),
    *(state_machines, enabled_subsystems, following_fields, reactions, specifications, shared_pools),
]
STUDIES = {
    "trim": (lambda d: wl.trim(d), []),
    "linearize": (lambda d: wl.linearize(d, "goal", "y"), ["--input", "goal", "--output", "y"]),
    "margins": (lambda d: wl.margins(d, "drive"), ["drive"]),
    "gradient": (lambda d: wl.gradient(d, "cost", "gains"), ["cost", "gains"]),
    "optimize": (lambda d: wl.optimize(d, "cost", ["kp", "ki"]), ["cost", "kp", "ki"]),
    "sobol": (lambda d: wl.sobol(d, "cost", replicas=256), ["cost", "--replicas", "256"]),
}
"""Each study's call, and its arguments on the command line."""


def regulated_lags(study, n):
    """A PI controller around the mean of many nonlinear lags."""
    d = wl.Diagram(parameters={"kp": 1.0, "ki": 0.5, "gains": np.linspace(1, 2, n)})
    if study == "sobol":
        d.parameters.update(kp={"uniform": [0.5, 1.5]}, ki={"uniform": [0.2, 0.8]})
    d.settings.update(t_end=INSTANTS * PERIOD, seed=1)
    d.add("goal", b.Constant(value=1))
    d.add("drive", b.PID(kp="kp", ki="ki"), inputs=["goal - y"])
    d.add("lags", b.Integrator(), inputs=["gains*drive - lags - 0.1*lags**3"])
    d.add("y", b.Expression(formula="mean(lags)"))
    d.add("cost", b.Integrator(), inputs=["(goal - y)**2 + 0.1*(drive - 0.7)**2"])
    if study in ("trim", "linearize", "margins"):
        d.remove("cost")
    return d


def milliseconds(work):
    def spent():
        return time.process_time() + os.times().children_user + os.times().children_system

    start = spent()
    outcome = work()
    return 1e3 * (spent() - start), outcome


def command(*arguments):
    return subprocess.check_output([Path(sys.executable).with_name("wireloom"), *arguments])


def measure_study(study, n, path):
    call, arguments = STUDIES[study]
    d = regulated_lags(study, n)
    d.save(path)
    first = milliseconds(lambda: call(d))[0]
    model = d.compile()
    call(model)
    return [first, milliseconds(lambda: call(model))[0], milliseconds(lambda: command(study, path, *arguments))[0]]


def measure(family, n, path):
    def build():
        d = wl.Diagram(family.__name__)
        d.settings.update(t_end=INSTANTS * PERIOD, dt=PERIOD, record=["y"], seed=1)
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
    sim = model.start()
    rest = (lambda: wl.load(path).compile(), model.run, step_by_step, lambda: command("run", path))
    return [compiling, *(milliseconds(work)[0] for work in rest)]


def print_table(columns, subjects, measure):
    print(f"\n| | width | {' | '.join(columns)} |\n" + "|---" * (2 + len(columns)) + "|")
    for name in filter(subjects.__contains__, sys.argv[1:] or subjects):
        for n in WIDTHS:
            with tempfile.TemporaryDirectory() as folder:
                times = " | ".join(f"{each:.1f}" for each in measure(subjects[name], n, Path(folder, "diagram.toml")))
            print(f"| {name} | {n} | {times} |", flush=True)


if __name__ == "__main__":
    families = {family.__name__: family for family in FAMILIES}
    print_table(["from Python", "from a file", "rerun", "step by step", "command"], families, measure)
    print_table(["first call", "second call", "command"], {name: name for name in STUDIES}, measure_study)
