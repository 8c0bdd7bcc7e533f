"""Sobol's indices: the shares of a cost's variance that the random parameters cause."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from wireloom import later
from wireloom.compiler.methods.draws import stream_key
from wireloom.errors import DiagramError, Interrupted, SimulationError, quoted
from wireloom.model.even_sampling import UnitPoints, dimensions_of
from wireloom.model.parameters import Distribution, RandomLaw
from wireloom.run.ensemble.gathering import run_ensemble
from wireloom.run.job import MAX_REPLICAS, Job
from wireloom.run.progress import Progress
from wireloom.studies.common.cost import Cost
from wireloom.studies.common.preparation import Study, Subject

if TYPE_CHECKING:
    from matplotlib.figure import Figure

BASE_SAMPLE = 1024
PARTS = 8
"""The errors come from the spread between so many parts of the sample, each of which is evenly spread by itself."""


@dataclass(eq=False, repr=False)
class SobolIndices:
    """For each random parameter, the share of the cost's variance that it causes alone, and that it has a part in."""

    name: str
    cost: str
    first: dict[str, float]
    total: dict[str, float]
    first_error: dict[str, float]
    total_error: dict[str, float]
    mean: float
    var: float
    replicas: int

    def plot(self) -> "Figure":
        """Plot both indices of each parameter as bars. Return the matplotlib Figure."""
        return later.plots.shown(later.study_figures.draw_sobol, self)

    def summary(self) -> str:
        """Return a table of the indices, as text."""
        return later.study_summaries.sobol_text(self)

    __str__ = summary

    def __repr__(self) -> str:
        return f"<SobolIndices of {self.cost!r}: {self.total}>"


@dataclass(frozen=True)
class _Design:
    """The `Numbering` of Saltelli's runs: the samples A and B, and then for each parameter A with that one from B.

    B has noise of its own, and all other samples have that of A. So noise is an input that belongs to no parameter.
    """

    size: int
    dimensions: Mapping[str, slice]
    seed: int

    def streams(self, runs: np.ndarray) -> np.ndarray:
        sample, row = np.divmod(runs, self.size)
        return row + self.size * (sample == 1)

    def values(self, name: str, distribution: Distribution, key: int, first: int, count: int) -> np.ndarray:
        assert isinstance(distribution, RandomLaw)
        width = max(span.stop for span in self.dimensions.values())
        table = UnitPoints("sobol", stream_key(self.seed, "sobol indices"), 2 * width, self.size).table
        sample, row = np.divmod(np.arange(first, first + count), self.size)
        is_from_b = (sample == 1) | (sample == 2 + list(self.dimensions).index(name))
        own = table.reshape(self.size, 2, width)[:, :, self.dimensions[name]]
        return distribution.at_points(own[row, is_from_b.astype(int)])


def sobol(diagram: Subject, cost: str, **settings: Any) -> SobolIndices:
    """Return each random parameter's share of the variance of a `cost`, which is a formula over final values.

    The setting `replicas` is the base sample, which is rounded up to a power of 2.
    """
    study = Study.of(diagram, settings)
    if study.settings.on_failure == "drop":
        raise DiagramError('sobol needs every run, so \'on_failure\' cannot be "drop". Set it to "raise".')
    size = 1 << (max(study.settings.replicas or BASE_SAMPLE, 2 * PARTS) - 1).bit_length()
    where = {"executor": study.settings.executor, "device": study.settings.device}
    study = study.without_ensemble().updated(**where, record=(), sampling=None)
    dimensions = _random_parameters(study)
    runs = size * (len(dimensions) + 2)
    if runs >= MAX_REPLICAS:
        raise DiagramError(f"That takes {runs:,} runs, but the limit is {MAX_REPLICAS - 1:,}. Use fewer replicas.")
    study, added = Cost.added_to(study, cost)
    build = study.build(ensemble=study.runs_in_lanes)
    job = Job(build, study.settings_with_end(build), study.flat.parameters, runs)
    job.numbering = _Design(size, dimensions, job.seed)
    job.check_values()
    try:
        with Progress(job) as progress:
            samples = added.values(run_ensemble(job, progress)).reshape(-1, size)
    except (SimulationError, Interrupted) as error:
        error.result = None  # The runs so far are no sample of the diagram's replicas.
        raise
    if not np.isfinite(samples).all():
        raise DiagramError(f"The cost {quoted(cost)} is not finite in {(~np.isfinite(samples)).sum():,} of the runs.")
    if not np.ptp(samples):
        raise DiagramError(
            f"The cost {quoted(cost)} is {samples[0, 0]:g} in every run, so it has no variance to share out. It may "
            f"have no path from the random parameters: {', '.join(dimensions)}."
        )
    parts = [_indices(part) for part in np.split(samples, PARTS, axis=1)]
    estimates = *_indices(samples), *(np.std(parts, axis=0, ddof=1) / PARTS**0.5)
    first, total, first_error, total_error = (dict(zip(dimensions, row.tolist(), strict=True)) for row in estimates)
    mean, variance = float(samples[:2].mean()), float(samples[:2].var())
    return SobolIndices(study.flat.name, cost, first, total, first_error, total_error, mean, variance, size)


def _random_parameters(study: Study) -> dict[str, slice]:
    for name, value in study.flat.parameters.items():
        if isinstance(value, Distribution) and not isinstance(value, RandomLaw):
            raise DiagramError(
                f"sobol cannot take parameter {name!r}: its listed values are cases, not a law. Give it one value, "
                "or a law such as 'choice' or 'uniform'."
            )
    if not (dimensions := dimensions_of(study.flat.parameters)):
        raise DiagramError("sobol needs a random parameter. Give one a law, such as {uniform = [1, 2]}.")
    return dimensions


def _indices(samples: np.ndarray) -> np.ndarray:
    """Return the first-order and the total indices, from the costs of each sample."""
    from scipy.stats import sobol_indices

    # SciPy squeezes its results, and then fails for one parameter and one output. So it gets the output twice.
    twice = np.stack([samples, samples], axis=1)
    with np.errstate(all="ignore"):
        found = sobol_indices(func={"f_A": twice[0], "f_B": twice[1], "f_AB": twice[2:]}, n=samples.shape[1])
    return np.reshape([found.first_order, found.total_order], (2, 2, -1))[:, 0]
