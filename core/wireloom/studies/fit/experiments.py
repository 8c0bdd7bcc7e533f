"""One experiment of a fit: its measurements, and the runs that are compared with them."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import partial
from typing import Any, Self

import numpy as np

from wireloom.errors import DiagramError, SimulationError, quoted
from wireloom.results.result import Result
from wireloom.studies.common.nominal import nominal_run
from wireloom.studies.common.preparation import Study, Subject
from wireloom.studies.common.unknowns import Unknowns, pieces
from wireloom.studies.fit.fit_result import FittedExperiment
from wireloom.studies.fit.measurements import Measurements, read_measurements
from wireloom.studies.fit.sensitivities import Sensitivities


@dataclass(frozen=True, eq=False)
class Experiment:
    """A table of measurements, and the `parameters` or fields that the diagram had while they were made.

    `columns`, `sigma`, `time` and `time_unit` take the place of those that `fit` was given, for this table.
    """

    data: Any
    parameters: Mapping[str, Any] = field(default_factory=dict)
    _: KW_ONLY
    columns: Mapping[str, str | int] | None = None
    sigma: Mapping[str, Any] | None = None
    time: str | int | None = None
    time_unit: str | None = None

    def with_defaults(self, **defaults: Any) -> Self:
        """Return the experiment with these values for the fields that it leaves open."""
        return replace(self, **{name: value for name, value in defaults.items() if getattr(self, name) is None})


class Comparison:
    """Simulates what one experiment has measured. Values lie in one vector: column by column, and row by row."""

    def __init__(self, unknowns: Unknowns, experiment: Experiment, t_end_is_given: bool) -> None:
        study = unknowns.study.without_ensemble().with_gaussian_noise()
        self.measurements = measurements = read_measurements(
            experiment.data, study.flat, experiment.time, experiment.time_unit, experiment.columns
        )
        if measurements.t.min() < study.settings.t_start:
            raise DiagramError(
                f"The data begin at t = {measurements.t.min():g}, before the run starts at "
                f"{study.settings.t_start:g}. Set 't_start', or remove those rows."
            )
        self._unknowns = unknowns
        self._own_sigma = experiment.sigma
        self._columns = {column.title: column.values for column in measurements.columns}
        self.measured = np.concatenate([values.ravel() for values in self._columns.values()])
        self._shown = _for_the_result(study, measurements, t_end_is_given)
        self._scales = np.where(unknowns.vector == 0, 1.0, abs(unknowns.vector))
        study = study.updated(record=[column.signal for column in measurements.columns], epochs=None)
        self._run = Sensitivities(study, list(unknowns.parameters.values()), measurements.t, self._scales)
        self._check_shapes()

    @classmethod
    def of(cls, subject: Subject, experiment: Experiment, unknowns: Unknowns, settings: Mapping[str, Any]) -> Self:
        """Return the comparison for some unknowns, in the diagram as the experiment had it."""
        for name in unknowns.first.keys() & experiment.parameters.keys():
            raise DiagramError(f"An experiment sets {name!r}, which is also to be fitted. Leave it out of one of them.")
        if experiment.parameters:
            study = Study.of(subject, settings, experiment.parameters)
            unknowns = Unknowns.starting_from(study, subject, unknowns.first, "fit")
        return cls(unknowns, experiment, settings.get("t_end") is not None)

    def _check_shapes(self) -> None:
        for column in self.measurements.columns:
            shape, index = self._run.places[column.signal].shape, column.index
            inside = len(index) <= len(shape) and all(i < length for i, length in zip(index, shape, strict=False))
            own = [length for length in column.values.shape[1:] if length != 1]
            if not inside or own != [length for length in shape[len(index) :] if length != 1]:
                hint = f" Name elements as '{column.signal}[0]'." if shape and not index else ""
                raise DiagramError(
                    f"The data's column {column.title!r} has rows of the shape {column.values.shape[1:]}, which does "
                    f"not fit {column.signal!r}, of the shape {shape}.{hint}"
                )

    def spreads(self, sigma: Mapping[str, Any]) -> np.ndarray:
        """Return the standard deviation of each measurement. `sigma` may also name columns of other experiments."""
        spreads = {title: np.ones(values.shape) for title, values in self._columns.items()}
        shared = {title: spread for title, spread in sigma.items() if title in spreads}
        for title, spread in (shared | dict(self._own_sigma or {})).items():
            try:
                spreads[title] = np.broadcast_to(np.asarray(spread, float), spreads[title].shape)
                is_usable = np.isfinite(spreads[title]) & (spreads[title] > 0)
                if not (is_usable | np.isnan(self._columns[title])).all():
                    raise ValueError
            except (KeyError, TypeError, ValueError):
                raise DiagramError(
                    f"'sigma' gives {quoted(spread)} for {quoted(title)}. It takes numbers above 0, one or one for "
                    f"each row, for the columns: {', '.join(self._columns)}."
                ) from None
        return np.concatenate([spread.ravel() for spread in spreads.values()])

    def simulate(self, point: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the simulated values, and their slopes in the unknowns' elements."""
        if not self._unknowns.is_allowed(point):
            raise SimulationError("A block refuses these values.")
        signals = self._run(self._unknowns.as_parameters(point))
        values, slopes = [], []
        for column in self.measurements.columns:
            index: tuple[slice | int, ...] = slice(None), *column.index
            own_values, own_slopes = (array[index] for array in signals[column.signal])
            values.append(own_values.ravel())
            slopes.append(own_slopes.reshape(-1, point.size) / self._scales)
            is_finite = np.isfinite(values[-1]) & np.isfinite(slopes[-1]).all(axis=1)
            if not (is_finite | np.isnan(column.values.ravel())).all():
                raise SimulationError(f"With the first values, {column.title!r} or its slope is not finite.")
        return np.concatenate(values), np.concatenate(slopes)

    def outcome(self, point: np.ndarray, simulated: np.ndarray) -> FittedExperiment:
        """Return the measurements beside the values that were simulated at a point."""
        run = partial(_fitted_run, self._shown, self._unknowns.as_parameters(point.copy()))
        return FittedExperiment(self.measurements.t, self._columns, pieces(simulated, self._columns), run)


def _fitted_run(study: Study, parameters: Mapping[str, np.ndarray]) -> Result:
    return nominal_run(study, "fit", parameters).result()


def _for_the_result(study: Study, measurements: Measurements, t_end_is_given: bool) -> Study:
    """Return the study of the run that `Fit.result` shows, which records the measured signals and covers the data."""
    flat, record = study.flat, study.settings.record
    shown = flat.top_outputs if record is None else flat.blocks if record == "all" else record
    names = [name for name in shown if record != "all" or type(flat.blocks[name].block).spec.outputs]
    last = max(measurements.t.max(), study.settings.t_end if t_end_is_given else -np.inf)  # type: ignore[type-var]
    return study.updated(t_end=last, epochs=None, record=[*names, *(each.signal for each in measurements.columns)])
