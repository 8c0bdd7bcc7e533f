"""One pass of LMS over a large CSV file, compiling included, against the time that pandas needs to parse it.

python benchmarks/streaming.py [THOUSANDS_OF_ROWS]
"""

import gc
import resource
import sys
import tempfile
import timeit
from pathlib import Path

import numpy as np
import pandas as pd

import wireloom as wl
from wireloom_blocks import DeltaRule, Layer, Patterns

TARGET = 1.5
TRUTH = np.linspace(-1, 1, 16)


def write(path, thousands):
    x = np.random.default_rng(0).normal(size=(1000, len(TRUTH))).round(6)
    frame = pd.DataFrame(x).add_prefix("x").assign(y=(x @ TRUTH).round(6))
    header, rows = frame.to_csv(index=False).split("\n", 1)
    with path.open("w") as file:
        file.write(header + "\n")
        file.writelines([rows] * thousands)


def learn(path):
    d = wl.Diagram()
    d.add("p", Patterns(file=path, target="y"))
    d.add("n", Layer(size=1), inputs=["p.x"])
    d.add("r", DeltaRule(trains="n", rate=0.01), inputs=["p.x", "n", "p.target"])
    np.testing.assert_allclose(d.run(epochs=1, record=[]).final["n.weights"][0], TRUTH, atol=1e-5)


def timed(function, path):
    """Return the best of seven times. Touching the file makes Wireloom parse it again."""
    return min(timeit.repeat(lambda: function(path), setup=lambda: (gc.collect(), path.touch()), number=1, repeat=7))


def peak():
    """Return the most megabytes that this process has held."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "rows.csv")
        write(path, 5)
        learn(path)
        before = peak()
        write(path, int(sys.argv[1]) if sys.argv[1:] else 2000)
        ours = timed(learn, path)
        print(f"{path.stat().st_size / 1e6:.0f} MB: Wireloom {ours:.2f} s, peak memory up {peak() - before:.0f} MB")
        theirs = timed(pd.read_csv, path)
        print(f"pandas {theirs:.2f} s; time ratio {ours / theirs:.2f} (target: at most {TARGET})")
