"""Replicas as departures from the nominal run."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from wireloom import later
from wireloom.compiler.assemble.assembly import Assembly
from wireloom.compiler.flatten.flat import ParameterValue
from wireloom.compiler.passes.at_means import AtMeans
from wireloom.compiler.pipeline import Build
from wireloom.compiler.switches.roundings import RoundingName
from wireloom.ir.trees import Tree, leaves, mapped
from wireloom.model.settings import Settings
from wireloom.results.result import Result
from wireloom.run.job import Job, replica_count
from wireloom.studies.common.jumps import Spreads, WithJumps, fine_roundings
from wireloom.studies.common.nominal import added_columns, mean_values, nominal_run, run_quietly
from wireloom.studies.common.points import Grid
from wireloom.studies.common.preparation import ENSEMBLE_SETTINGS, Study, Subject
from wireloom.studies.common.refusals import RefuseUnaveraged
from wireloom.studies.perturb.linear_departures import LinearDepartures

if TYPE_CHECKING:
    from matplotlib.figure import Figure

TRIAL_REPLICAS = 32
"""So many replicas give a standard deviation to an eighth of itself."""


@dataclass(eq=False)
class Perturbation:
    """The `nominal` run, and each replica's departure `delta` from it. The probes of `delta` see the departures."""

    nominal: Result
    delta: Result
    linear: bool

    def plot(self, *names: str) -> "Figure":
        """Plot each signal's nominal path beside its departures. Return the matplotlib Figure."""
        return later.plots.shown(later.study_figures.draw_perturbation, self, names)

    def summary(self) -> str:
        """Return the summaries of both results, as text."""
        how = "linearised" if self.linear else "exact"
        return f"Nominal run\n{self.nominal.summary()}\n\nDepartures ({how})\n{self.delta.summary()}"

    __str__ = summary


def perturb(diagram: Subject, linear: bool = False, **settings: Any) -> Perturbation:
    """Run once with every noise and random parameter at its mean, and give each replica's departure from that.

    The departures are exact, or with `linear` those of the linearised equations. The replicas draw what a run draws.
    """
    study = Study.of(diagram, settings)
    is_single = replica_count(study.settings, study.flat.parameters) is None or study.settings.replica is not None
    if is_single and study.settings.record is None:
        study = study.updated(record=list(study.flat.top_outputs))
    single = study.updated(**dict.fromkeys(ENSEMBLE_SETTINGS))
    run = nominal_run(single, "perturb")
    nominal = run.result()
    if linear:
        study = replace(study, smoothed=_fine_roundings(single.updated(record=study.settings.record or ())))

    passes = (RefuseUnaveraged("perturb"), LinearDepartures()) if linear else ()
    study = study.for_replicas()
    build = study.build(*passes, ensemble=study.runs_in_lanes)
    # A grid of one point also runs a single replica, or a replay, as an ensemble.
    grid = Grid.of(study.settings, study.flat.parameters, {})
    job = grid.job(build, study.settings_with_end(build), study.flat.parameters)
    t = job.all_times()
    # After a Stop a replica keeps its last values, and so must the nominal run that it is compared with.
    rows = np.minimum(np.arange(len(t)), len(nominal.t) - 1)
    if nominal.stopped_by:
        nominal = replace(nominal, t=t, signals=nominal.signals.mapped(lambda values: values[rows]))
    if linear:
        delta = grid.run(job)
    else:
        if build.assembly.system.row.values[0].size:
            _, nominal_rows = run.rows()
            job.baseline = _in_layout_of(build.assembly, run.job.build.assembly, nominal_rows[rows])
        delta = _minus_finals(grid.run(job), nominal)
    return Perturbation(replace(nominal, seed=delta.seed), delta, linear)


def _fine_roundings(study: Study) -> frozenset[RoundingName]:
    """Return the roundings that act as gains, by the spreads of the linear departures in a few replicas."""

    def nominal_build(smoothed: frozenset[RoundingName]) -> Build:
        return replace(study, smoothed=smoothed).build(WithJumps(), AtMeans())

    def trial(at_means: Build, settings: Settings, parameters: Mapping[str, ParameterValue]) -> Spreads:
        settings = settings.updated(seed=0, sampling=None)
        nominal = run_quietly(Job(at_means, settings, mean_values(parameters), None))
        values = added_columns(nominal)["jumps"]
        build = replace(study, smoothed=at_means.settings.smoothed).build(WithJumps(), LinearDepartures())
        squares = np.zeros_like(values)
        for replica in range(TRIAL_REPLICAS):
            run = run_quietly(Job(build, settings.updated(replica=replica), parameters, None))
            # Events are located to a tolerance, so a run that one ends may have a row more or less.
            departures = added_columns(run)["jumps"][: len(values)]
            squares[: len(departures)] += np.square(departures)
        return Spreads(nominal.rows()[0], values, np.sqrt(squares / TRIAL_REPLICAS))

    return fine_roundings(study, nominal_build, trial, "A linear perturb", "Leave out 'linear'")


def _in_layout_of(wanted: Assembly, own: Assembly, rows: np.ndarray) -> np.ndarray:
    """Return rows that the assembly `own` has recorded, with their columns where the assembly `wanted` has them."""
    table = np.zeros((len(rows), wanted.system.row.values[0].size))
    pairs = [(place, own.recorded[ref]) for ref, place in wanted.recorded.items()]
    pairs += zip(leaves(wanted.probe_inputs), leaves(own.probe_inputs), strict=True)
    for target, source in pairs:
        table[:, target.span] = rows[:, source.span]
    return table


def _minus_finals(result: Any, nominal: Result) -> Result:
    """Return the result with the nominal final values subtracted. The probes have seen departures already."""

    @np.errstate(invalid="ignore")
    def departure(name: str) -> Tree:
        own = result.final[name]
        return own if result.is_report(name) else mapped(np.subtract, own, nominal.final[name])

    return replace(result, final=result.final.computed(departure))
