"""Seconds to build, compile and first run many blocks of one kind, for every kind in the library.

    python benchmarks/every_block.py [COUNT] [KIND ...]

The blocks are those of the conformance tests, which cover the registry. Each copy has its own numbers.
"""

import gc
import os
import re
import sys
import time
from pathlib import Path

import numpy as np

import wireloom as wl
import wireloom_blocks as lib

sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "blocks"))
from test_conformance import EXAMPLES

os.environ["WIRELOOM_CACHE"] = ""
LEFT_ALONE = ("servers", "size", "momentum", "b", "c")
"""Parameters that must be whole, or that the example does not use."""


def numbered(value, i):
    """Return a field or some inputs for copy i, which has its own parameter and neighbours."""
    if isinstance(value, str):
        return re.sub(r"\b(k|layer|source|copies)\b", rf"\g<1>{i}", value)
    if isinstance(value, dict):
        return {key: numbered(each, i) for key, each in value.items()}
    return type(value)(numbered(each, i) for each in value) if isinstance(value, list | tuple) else value


def copies(block, inputs):
    """Return a function that adds one copy of an example, with the neighbours that it needs."""
    spec = type(block).spec
    has_k = {name: value for name, value in vars(block).items() if re.search(r"\b(k|layer)\b", str(value))}
    values = {name: getattr(block, name) for name in spec.params if name not in LEFT_ALONE}
    numbers = {name: value for name, value in values.items() if isinstance(value, float) and value}

    def add(d, i):
        d.parameters[f"k{i}"] = 2 + i if "entities" in spec.ports or type(block) is lib.Pool else 2 + i / 100
        if spec.trains:
            d.add(f"layer{i}", lib.Layer(size=1), inputs=[f"sin(k{i}*t + [0.3, 1])"])
        if "entities" in spec.ports:
            d.add(f"source{i}", lib.Arrivals(interval={"exponential": 0.2}))
        if type(block) is lib.Join:
            d.add(f"copies{i}", lib.Split(copies=2), inputs=[f"source{i}"])
        own = {name: value * (1 - i / 10_000) for name, value in numbers.items()}
        d.add(f"b{i}", block.replace(**numbered(has_k, i), **own), inputs=numbered(inputs, i))
        if spec.outlets:
            d.add(
                f"sink{i}", lib.Sink(), inputs=[f"b{i}.out0", f"b{i}.out1"] if type(block) is lib.Router else [f"b{i}"]
            )

    return add


def algebraic_loop(d, i):
    d.add(f"b{i}", lib.Function(name="tanh"), inputs=[f"sin(t) - {1 + i / 100}*b{i}"])


def mixed_lookups(d, i):
    points = np.linspace(-1, 1, 3 + i)
    d.add(f"b{i}", lib.Lookup(points=points, values=points**3), inputs=[f"sin({1 + i / 100}*t)"])


def mixed_tables(d, i):
    times = np.linspace(0, 1 + i, 3 + i)
    d.add(f"b{i}", lib.Table(times=times, values=np.sin(times)))


def mixed_delays(d, i):
    d.add(f"x{i}", lib.Integrator(initial=1.0), inputs=[f"-b{i}"])
    d.add(f"b{i}", lib.Delay(delay=0.5 + i / 1000), inputs=[f"x{i}"])


def moving_delays(d, i):
    d.add(f"b{i}", lib.Delay(delay=f"1 + sin({1 + i / 100}*t)/4", longest=2), inputs=["sin(t)"])


def mixed_periods(d, i):
    d.add(f"b{i}", lib.Accumulator(period=0.01 * (1 + i)), inputs=["sin(t)"])


def backprop_with_horizon(d, i):
    d.add(f"layer{i}", lib.Recurrent(size=2), inputs=[f"sin({2 + i / 100}*t + [0.3, 1])"])
    trainer = lib.Backprop(trains=f"layer{i}", rate=0.1 * (1 - i / 10_000), optimizer="adam", horizon=4)
    d.add(f"b{i}", trainer, inputs=[f"sum((layer{i} - cos(t))**2)"])


def seconds(add, count):
    gc.collect()  # Freeing the last diagram is not timed.
    start = time.process_time()
    d = wl.Diagram("Many")
    d.add("clock", lib.Integrator(), inputs=["tick"])
    d.add("tick", lib.SampleHold(), inputs=["t"])
    for i in range(count):
        add(d, i)
    d.run(t_end=0.02, dt=0.01, period=0.01, seed=1)
    return time.process_time() - start


def main():
    count = int(sys.argv[1]) if sys.argv[1:] else 600
    cases = [(type(block).__name__, copies(block, inputs)) for block, inputs in EXAMPLES]
    mixtures = algebraic_loop, mixed_lookups, mixed_tables, mixed_delays, moving_delays, mixed_periods
    cases += [(add.__name__, add) for add in (*mixtures, backprop_with_horizon)]
    seconds(algebraic_loop, 1)  # Imports are not timed.
    for name, add in cases:
        if name in sys.argv[2:] or not sys.argv[2:]:
            print(f"{name:24} {seconds(add, count):6.2f} s", flush=True)


if __name__ == "__main__":
    main()
