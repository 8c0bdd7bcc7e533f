"""Means and covariances from one run without noise samples."""

from typing import Any

import numpy as np

from wireloom.dynamics.loop.controls import Stage
from wireloom.errors import DiagramError, SimulationError
from wireloom.run.driver import Chunk
from wireloom.run.job import Job
from wireloom.run.single_run import SingleRun
from wireloom.studies.common.nominal import added_columns, mean_values, nominal_build, run_with_progress
from wireloom.studies.common.preparation import Study, Subject
from wireloom.studies.common.refusals import RefusePython
from wireloom.studies.propagate.covariance_pass import WithCovariances, noise_blocks, random_parameters
from wireloom.studies.propagate.moments import Moments

MOST_RESCALINGS = 8
MOST_STEP_GROWTH = 1000
"""A rescaled run is given up once it has taken this many times the steps of the run before it."""
SMALLEST_PEAK = 1e-250
"""A smaller effect counts as none, since the gain that would lift it is too near to overflow."""
LEAST_SPREAD_IN_STEPS = 2
"""Rounding adds step**2/12 to a variance, which a unit gain leaves out. At this standard deviation, that is 2%."""


def propagate(diagram: Subject, **settings: Any) -> Moments:
    """Return the means and covariances of the recorded signals, and each source's share, without sampling.

    The equations are linearised along the nominal path, so the answer is exact for a linear diagram.
    """
    study = Study.of(diagram, settings).without_ensemble().without_idle_observers().with_gaussian_noise()
    return _moments(_without_fine_rounding(study, list(study.flat.blocks)))


def _without_fine_rounding(study: Study, paths: list[str]) -> Study:
    """Return the study with a unit gain for those of the blocks that round a random signal. Refuse coarse steps."""
    blocks = study.flat.blocks
    smooth = study.with_unit_gains(paths, rounds=False)
    rounding = [path for path, entry in smooth.flat.blocks.items() if entry.block is not blocks[path].block]
    if not rounding:
        return study
    trial = _moments(smooth.updated(record=[f"{path}.steps" for path in rounding]))
    spreads = {path: trial.std[f"{path}.steps"].max(axis=0) for path in rounding}
    random = [path for path in rounding if spreads[path].any()]
    if random != rounding:
        return _without_fine_rounding(study, random)  # The other blocks keep rounding, which may change the spreads.
    for path in random:
        if (least := spreads[path].min()) < LEAST_SPREAD_IN_STEPS:
            raise DiagramError(
                f"propagate cannot take block {path!r}: the standard deviation of its input reaches only {least:.2g} "
                f"of its steps, and rounding acts as a gain only from {LEAST_SPREAD_IN_STEPS} on. "
                "Use perturb, or a plain run with replicas."
            )
    return smooth


def _moments(study: Study) -> Moments:
    build = nominal_build(study, "propagate", RefusePython("propagate"), WithCovariances())
    run = _accurate_run(Job(build, study.settings_with_end(build), mean_values(study.flat.parameters), None))
    assembly = build.assembly
    sources = noise_blocks(assembly), list(random_parameters(assembly))
    return Moments(run.result(), added_columns(run), assembly.recorded, *sources)


class _TooManyStepsError(Exception):
    """Ends a rescaled run that makes no headway."""


def _accurate_run(job: Job) -> SingleRun:
    """Run again, magnified, while the effect of some source is so small that it hides under the absolute tolerance."""
    variables = job.build.assembly.added_variables
    job.added_values["gains"] = np.ones(variables["gains"].shape)
    run = run_with_progress(job)
    # Without one absolute tolerance for all, each tangent and covariance is measured against itself.
    if "peaks" not in variables or not isinstance(job.settings.atol, float):
        return run
    least_visible = min(job.settings.atol / (job.settings.relative_tolerance or 1e-300), 0.1)
    for _ in range(MOST_RESCALINGS):
        peaks = run.chunk.memory.read(variables["peaks"])[0]
        hidden = (peaks < least_visible) & (peaks > SMALLEST_PEAK)
        if not hidden.any():
            break
        job.added_values["gains"] = job.added_values["gains"] / np.where(hidden, peaks, 1.0)
        try:
            run = _run_within(job, MOST_STEP_GROWTH * run.chunk.stats()["steps"])
        except (SimulationError, _TooManyStepsError):
            break  # An effect that is nothing but rounding, where terms cancel, cannot be followed any better.
    return run


def _run_within(job: Job, most_steps: int) -> SingleRun:
    def check(chunk: Chunk) -> None:
        if chunk.stats()["steps"] > most_steps:
            raise _TooManyStepsError

    run = SingleRun(job)
    run.run_to(job.settings.t_end or 0.0, Stage.OBSERVED, check)
    return run
