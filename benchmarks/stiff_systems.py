"""Stiff models of 12 to 900 states, against libroadrunner (CVODE's BDF, with compiled rates).

Each side runs at the loosest tolerance that is right to 1e-5 of each state's peak. The reference is Wireloom's at a far
tighter one, so a time for libroadrunner also shows that the two agree.

    python benchmarks/stiff_systems.py [--solvers auto,stiff] [--alone] [MODEL ...]
"""

import argparse
import time
from collections.abc import Callable

import numpy as np
from stiff_models import MODELS, Model

import wireloom as wl
from wireloom_blocks import Integrator

Simulate = Callable[[float, float], np.ndarray]
"""Takes rtol and atol, and returns the states as (time, state)."""
INTERVALS = 100
ATOL_SHARE = 1e-6


def diagram_of(model: Model) -> wl.Diagram:
    """Return a diagram with an integrator for each state."""
    d = wl.Diagram()
    for name, (first, slope) in model.states.items():
        d.add(name, Integrator(initial=first), inputs=[slope])
    return d


def by_wireloom(model: Model, solver: str) -> Simulate:
    """Compile a model."""
    settings = {"t_end": model.t_end, "record_every": model.t_end / INTERVALS, "record": list(model.states)}
    compiled = diagram_of(model).compile(solver=solver, atol=1e-9, **settings)

    def simulate(rtol: float, atol: float) -> np.ndarray:
        result = compiled.run(rtol=rtol, atol=atol)
        return np.transpose([result[name] for name in model.states])

    simulate(1e-3, 1e-9)
    return simulate


def by_roadrunner(model: Model) -> Simulate:
    """Compile a model as SBML's rate rules."""
    import roadrunner

    runner = roadrunner.RoadRunner()
    for name, (first, _) in model.states.items():
        runner.addParameter(name, first, False)
    runner.addParameter("t", 0.0, False)
    runner.addAssignmentRule("t", "time", False)
    for name, (_, slope) in model.states.items():
        runner.addRateRule(name, slope.replace("**", "^"), False)
    runner.regenerateModel()
    runner.timeCourseSelections = list(model.states)

    def simulate(rtol: float, atol: float) -> np.ndarray:
        runner.resetAll()
        runner.integrator.relative_tolerance = rtol
        runner.integrator.absolute_tolerance = [atol] * len(model.states)
        try:
            return np.array(runner.simulate(0, model.t_end, INTERVALS + 1))
        except RuntimeError:  # CVODE gives up on some models at a loose tolerance.
            return np.full((INTERVALS + 1, len(model.states)), np.nan)

    return simulate


def at_equal_error(simulate: Simulate, reference: np.ndarray) -> tuple[float, float]:
    """Return the loosest rtol that is accurate enough, and the best time of a run with it."""
    allowed = 1e-5 * np.abs(reference).max(axis=0) + 1e-12
    for rtol in 10.0 ** -np.arange(2, 11, 0.5):
        if np.all(np.abs(simulate(rtol, rtol * ATOL_SHARE) - reference) <= allowed):
            times: list[float] = []
            while len(times) < 20 and sum(times) < 0.5:
                start = time.process_time()
                simulate(rtol, rtol * ATOL_SHARE)
                times.append(time.process_time() - start)
            return rtol, min(times)
    return np.nan, np.nan


def main() -> None:
    """Print a line for each model."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*")
    parser.add_argument("--solvers", default="auto")
    parser.add_argument("--alone", action="store_true", help="leave libroadrunner out")
    options = parser.parse_args()
    for make in MODELS:
        if options.models and make.__name__ not in options.models:
            continue
        model = make()
        sides = {solver: by_wireloom(model, solver) for solver in options.solvers.split(",")}
        reference = next(iter(sides.values()))(1e-11, 1e-17)
        if not options.alone:
            sides["roadrunner"] = by_roadrunner(model)
        found = {name: at_equal_error(simulate, reference) for name, simulate in sides.items()}
        columns = [f"{name} {1e3 * seconds:8.2f} ms at {rtol:.0e}" for name, (rtol, seconds) in found.items()]
        if not options.alone:
            columns.append(f"ratio {found['roadrunner'][1] / next(iter(found.values()))[1]:.1f}")
        print(f"{make.__name__:18}{len(model.states):4}", *columns, sep="   ", flush=True)


if __name__ == "__main__":
    main()
