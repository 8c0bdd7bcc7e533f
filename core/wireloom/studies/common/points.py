"""One ensemble that holds the same replicas at each point of a grid. Its runs go by point, and then by replica."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from wireloom.compiler.flatten.flat import ParameterValue
from wireloom.compiler.pipeline import Build
from wireloom.errors import DiagramError, Interrupted, SimulationError
from wireloom.ir.trees import Tree, mapped
from wireloom.model.parameters import Distribution
from wireloom.model.settings import Settings
from wireloom.results.result import Result
from wireloom.run.ensemble.gathering import run_ensemble
from wireloom.run.job import Job, replica_count
from wireloom.run.progress import Progress

MOST_RUNS = 4 * 10**9

if TYPE_CHECKING:
    import pandas


@dataclass(frozen=True, eq=False)
class Grid:
    """The `Numbering` of a sweep's runs, by which every point sees the same noise and the same random parameters."""

    axes: Mapping[str, np.ndarray]
    """The values of the swept parameters. Without any, there is one point."""
    ensemble_size: int | None
    """How many replicas a point's ensemble has, or None if there is no ensemble."""
    replayed: int | None
    """The one replica that runs at each point, if the settings name one."""

    @classmethod
    def of(cls, settings: Settings, parameters: Mapping[str, ParameterValue], axes: Mapping[str, np.ndarray]) -> Self:
        """Return the grid of a sweep, or refuse it if it has too many runs."""
        unswept = {name: value for name, value in parameters.items() if name not in axes}
        grid = cls(axes, replica_count(settings, unswept), settings.replica)
        if grid.runs > MOST_RUNS:
            raise DiagramError(f"The sweep has {grid.runs:,} runs, but the limit is {MOST_RUNS:,}. Use fewer values.")
        return grid

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(len, self.axes.values()))

    @property
    def replicas(self) -> int | None:
        """The length of a result's axis of replicas, which a replay does not have."""
        return self.ensemble_size if self.replayed is None else None

    @property
    def size(self) -> int:
        return max(self.ensemble_size or 1, (self.replayed or 0) + 1)

    @property
    def runs_per_point(self) -> int:
        return self.replicas or 1

    @property
    def runs(self) -> int:
        return math.prod(self.shape) * self.runs_per_point

    def streams(self, runs: np.ndarray) -> np.ndarray:
        """Return the replica that each run is at its own point."""
        return (self.replayed or 0) + runs % self.runs_per_point

    def values(self, name: str, distribution: Distribution, key: int, first: int, count: int) -> np.ndarray:
        """Return a parameter's values in some runs: the value of each run's point, or the draw of its replica."""
        if name in self.axes:
            return self._swept(name, np.arange(first, first + count))
        # The runs go from the first run's replica to the last replica, then from replica 0 on, and so on around.
        start = first % self.runs_per_point
        lowest = self.replayed or 0
        size = self.ensemble_size or 1
        values = distribution.draw(key, lowest + start, min(count, self.runs_per_point - start), size)
        if rest := count - len(values):
            from_lowest = distribution.draw(key, lowest, min(rest, self.runs_per_point), size)
            values = np.concatenate([values, np.resize(from_lowest, (rest, *distribution.shape))])
        return values

    def _swept(self, name: str, runs: np.ndarray) -> np.ndarray:
        later_axes = self.shape[list(self.axes).index(name) + 1 :]
        runs_per_value = math.prod(later_axes) * self.runs_per_point
        return self.axes[name][runs // runs_per_value % len(self.axes[name])]

    def job(self, build: Build, settings: Settings, parameters: Mapping[str, ParameterValue]) -> Job:
        """Return the job of all runs, in which each point has its own probes."""
        return Job(
            build,
            settings.updated(replica=None),
            parameters,
            self.runs,
            numbering=self,
            runs_per_point=self.runs_per_point,
        )

    def run(self, job: Job) -> Result:
        """Run the job of all runs, and give its result an axis for each swept parameter."""
        job.check_values()
        try:
            with Progress(job) as progress:
                return self._by_point(run_ensemble(job, progress))
        except (SimulationError, Interrupted) as error:
            error.result = error.result and self._by_point(error.result)
            if isinstance(error, SimulationError) and error.replica is not None:
                self._name_point(error, error.replica)
            raise

    def _name_point(self, error: SimulationError, run: int) -> None:
        """Put the replica and the point's values into an error, in place of the number of the run."""
        has_replicas = self.ensemble_size is not None or self.replayed
        error.replica = int(self.streams(np.array(run))) if has_replicas else None
        values = ", ".join(f"{name} = {self._swept(name, np.array(run))}" for name in self.axes)
        where = f" in replica {error.replica}" * (error.replica is not None) + f" with {values}" * bool(values)
        error.args = (str(error).replace(f" in replica {run}", where, 1),)

    def _by_point(self, result: Any) -> Result:
        """Split the axis of runs into the grid's axes. A sweep cut short has NaN, or None, where it did not get to."""
        leading = self.shape + ((self.replicas,) if self.replicas else ())

        def split(values: Any) -> Any:
            return _padded(values, self.runs).reshape(leading + values.shape[1:])[()]

        def signal(name: str) -> np.ndarray:
            if not result.is_report(name):
                return split(result[name])
            values = _padded(result[name], math.prod(self.shape) * len(result.t))
            return values.reshape(*self.shape, len(result.t), *values.shape[1:])

        def final(name: str) -> Tree:
            if result.is_report(name):
                return signals[name].take(-1, axis=len(self.shape))
            return mapped(split, result.final[name])

        def events(times: list[np.ndarray]) -> Any:
            nested = split(np.fromiter(times, object, len(times)))
            return nested.tolist() if leading else nested

        def parameter(name: str) -> np.ndarray:
            return split(result.parameters[name]) if name in result.varied else result.parameters[name]

        def entities(table: "pandas.DataFrame") -> "pandas.DataFrame":
            runs = table["replica"].to_numpy()
            table = table.assign(replica=self.streams(runs))
            for place, name in enumerate(self.axes):
                values = self._swept(name, runs)
                table.insert(place, name + "_" * (name in table), values if values.ndim == 1 else list(values))
            return table

        signals = result.signals.computed(signal)
        return replace(
            result,
            signals=signals,
            final=result.final.computed(final),
            events=result.events.mapped(events),
            entities=result.entities.mapped(entities),
            parameters=result.parameters.computed(parameter),
            varied=result.varied if leading else frozenset(),
            replicas=self.replicas,
            axes=dict(self.axes),
            t_final=None if result.t_final is None else split(result.t_final),
            stopped_by=None if result.stopped_by is None else split(result.stopped_by),
            failed=split(result.failed),
        )


def _padded(values: np.ndarray, length: int) -> np.ndarray:
    blank = {"f": np.nan, "b": False}.get(values.dtype.kind)
    missing = np.full((max(length - len(values), 0), *values.shape[1:]), blank)
    return np.concatenate([values, missing]) if len(missing) else values[:length]
