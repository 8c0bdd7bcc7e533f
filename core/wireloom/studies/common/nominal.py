"""The nominal run: every noise and every random parameter at its mean."""

from collections.abc import Mapping

import numpy as np

from wireloom.compiler.flatten.flat import ParameterValue
from wireloom.compiler.passes.at_means import AtMeans, UnheldWhiteNoise
from wireloom.compiler.pipeline import Build, Pass
from wireloom.dynamics.loop.controls import Stage
from wireloom.model.parameters import Distribution
from wireloom.run.job import Job
from wireloom.run.progress import Progress
from wireloom.run.single_run import SingleRun
from wireloom.studies.common.preparation import Study
from wireloom.studies.common.refusals import RefuseUnaveraged, refuse_listed_values, refuse_processes


def mean_values(parameters: Mapping[str, ParameterValue]) -> dict[str, ParameterValue]:
    """Return the parameters with each distribution at its mean."""
    return {name: value.mean if isinstance(value, Distribution) else value for name, value in parameters.items()}


def nominal_build(study: Study, caller: str, *passes: Pass) -> Build:
    """Return a build without noise, for the study named `caller`. The given passes still see the draws as symbols."""
    refuse_processes(caller, study.flat)
    refuse_listed_values(caller, study.flat)
    return study.build(RefuseUnaveraged(caller), UnheldWhiteNoise(), *passes, AtMeans())


def nominal_run(study: Study, caller: str, parameters: Mapping[str, np.ndarray | float] = {}) -> SingleRun:
    """Return a finished run with some parameters given, and every noise and other random parameter at its mean."""
    build = nominal_build(study, caller)
    values = mean_values(study.flat.parameters) | {name: np.asarray(value) for name, value in parameters.items()}
    return run_with_progress(Job(build, study.settings_with_end(build), values, None))


def run_with_progress(job: Job) -> SingleRun:
    """Run a job without replicas to its end, and return the finished run."""
    assert job.settings.t_end is not None
    run = SingleRun(job)
    with Progress(job) as progress:
        run.run_to(job.settings.t_end, Stage.OBSERVED, progress.running)
    return run


def run_quietly(job: Job) -> SingleRun:
    """Run a job without replicas to its end, with no progress bar, and return the finished run."""
    assert job.settings.t_end is not None
    run = SingleRun(job)
    run.run_to(job.settings.t_end, Stage.OBSERVED)
    return run


def added_columns(run: SingleRun) -> dict[str, np.ndarray]:
    """Return the arrays that passes have recorded in a run, each as (time, *shape)."""
    _, rows = run.rows()
    return {name: place.extract(rows) for name, place in run.job.build.assembly.added_columns.items()}
