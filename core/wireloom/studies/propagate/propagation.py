"""Means and covariances from one run without noise samples."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from wireloom.compiler.flatten.flat import ParameterValue
from wireloom.compiler.pipeline import Build
from wireloom.compiler.switches.roundings import RoundingName
from wireloom.dynamics.loop.controls import Stage
from wireloom.errors import SimulationError
from wireloom.model.settings import Settings
from wireloom.run.driver import Chunk
from wireloom.run.job import Job
from wireloom.run.single_run import SingleRun
from wireloom.studies.common.jumps import Spreads, WithJumps, fine_roundings
from wireloom.studies.common.nominal import added_columns, mean_values, nominal_build, run_with_progress
from wireloom.studies.common.preparation import Study, Subject
from wireloom.studies.common.refusals import RefusePython, refuse_setup
from wireloom.studies.propagate.covariance_pass import WithCovariances, noise_blocks, random_parameters
from wireloom.studies.propagate.moments import Moments

MOST_RESCALINGS = 8
MOST_STEP_GROWTH = 1000
"""A rescaled run is given up once it has taken this many times the steps of the run before it."""
SMALLEST_PEAK = 1e-250
"""A smaller effect counts as none, since the gain that would lift it is too near to overflow."""


def propagate(diagram: Subject, **settings: Any) -> Moments:
    """Return the means and covariances of the recorded signals, and each source's share, without sampling.

    The equations are linearised along the nominal path, so the answer is exact for a linear diagram.
    """
    study = Study.of(diagram, settings).without_ensemble().without_idle_observers().with_gaussian_noise()
    refuse_setup("propagate", study.settings)

    @cache
    def build_with(smoothed: frozenset[RoundingName]) -> Build:
        passes = RefusePython("propagate"), WithJumps(), WithCovariances()
        return nominal_build(replace(study, smoothed=smoothed), "propagate", *passes)

    build = build_with(
        fine_roundings(study, build_with, _trial, "propagate", "Use perturb, or a plain run with replicas")
    )
    run = _accurate_run(Job(build, study.settings_with_end(build), mean_values(study.flat.parameters), None))
    assembly = build.assembly
    sources = noise_blocks(assembly), list(random_parameters(assembly))
    return Moments(run.result(), added_columns(run), assembly.recorded, *sources)


def _trial(build: Build, settings: Settings, parameters: Mapping[str, ParameterValue]) -> Spreads:
    """Return the nominal values and the standard deviations of the column "jumps"."""
    run = _accurate_run(Job(build, settings, mean_values(parameters), None))
    columns = added_columns(run)
    span = build.assembly.added_columns["jumps"].span
    variances = np.zeros_like(columns["jumps"])
    for name, column in columns.items():
        if name == "shares":
            variances += column[:, span].sum(axis=-1).clip(0)
        elif name.startswith("tangents"):
            variances += np.square(column[:, span]).sum(axis=-1)
        elif name.startswith("white"):
            variances[column[:, span].any(axis=-1)] = np.inf
    return Spreads(run.rows()[0], columns["jumps"], np.sqrt(variances))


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
