"""Times the standard workloads in Wireloom and in other tools, and prints the two main tables of docs/performance.md.

Usage: python compare.py [WORKLOAD ...] [TOOL=PYTHON ...]

Each TOOL has a file `with_TOOL.py` here, and PYTHON is an interpreter that has it: `jax=jax-env/bin/python`.
Each measurement has a process of its own, and each tool's answer is checked against Wireloom's.
"""

import json
import os
import subprocess
import sys
import time
from importlib import import_module

AGREEMENT = {
    "servo": 1e-6,
    "duffing": 0.05,
    "pendulum": 0.05,
    "lorenz": 1e-6,
    "robertson": 1e-3,
    "ball": 1e-3,
    "queue": 0.1,
    "line": 0.05,
    "mlp": 1e-6,
    "policy": 1e-4,
    "chain": 1e-6,
}
"""Each workload, and the share by which answers may differ. Where there is noise, it is several standard errors."""
MOST_RUNS = 7
ENOUGH_SECONDS = 2


def work(tool, workload, launched):
    """Run a workload in this process, and print its times and its answer, or null if the tool has no such workload."""
    prepare = getattr(import_module(f"with_{tool}"), workload, None)
    if prepare is None:
        print("null")
        return
    run = prepare()
    answer = [float(figure) for figure in run()]
    first = time.time() - float(launched)
    times = []
    while len(times) < MOST_RUNS and sum(times) < ENOUGH_SECONDS:
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    print(json.dumps({"warm": min(times), "first": first, "answer": answer}))


def measure(python, tool, workload):
    command = [python, __file__, "--work", tool, workload, str(time.time())]
    printed = subprocess.check_output(command, env=os.environ | {"WIRELOOM_CACHE": ""})
    return json.loads(printed.splitlines()[-1])


def check(workload, tool, theirs, ours):
    if not all(abs(a - b) <= AGREEMENT[workload] * abs(b) for a, b in zip(theirs, ours, strict=True)):
        sys.exit(f"For {workload}, {tool} gives {theirs} and Wireloom {ours}.")


def main(arguments):
    pythons = dict(argument.split("=", 1) for argument in arguments if "=" in argument)
    workloads = [argument for argument in arguments if "=" not in argument] or AGREEMENT
    tables = {"warm": [], "first": []}
    for workload in workloads:
        ours = measure(sys.executable, "wireloom", workload)
        peers = {tool: measure(python, tool, workload) for tool, python in pythons.items()}
        for tool, theirs in peers.items():
            if theirs:
                check(workload, tool, theirs["answer"], ours["answer"])
        for kind, rows in tables.items():
            ratios = [f"{theirs[kind] / ours[kind]:.3g}" if theirs else "" for theirs in peers.values()]
            rows.append([workload, f"{ours[kind] * 1e3:.1f} ms", *ratios])
    for kind, rows in tables.items():
        for cells in [kind, "Wireloom", *pythons], ["---"] * (2 + len(pythons)), *rows:
            print(f"| {' | '.join(cells)} |")
        print()


if __name__ == "__main__":
    if sys.argv[1:2] == ["--work"]:
        work(*sys.argv[2:])
    else:
        main(sys.argv[1:])
