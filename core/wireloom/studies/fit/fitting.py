"""Least squares of a diagram's parameters against measured signals."""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from wireloom.errors import DiagramError, Interrupted, SimulationError, quoted
from wireloom.host.memory_limits import check_fits
from wireloom.studies.common.preparation import Subject
from wireloom.studies.common.search_progress import SearchProgress
from wireloom.studies.common.unknowns import Unknowns
from wireloom.studies.fit.experiments import Comparison, Experiment
from wireloom.studies.fit.fit_result import Fit
from wireloom.studies.fit.search import SMALLEST_SINGULAR_VALUE, Search

LARGEST_UNSEEN_SHARE = 1e-8
"""The data leave an element open if more than this share of it lies along directions that change no residual."""
SOLVER_ERROR = 3
"""The error of a simulated signal is taken to be this many times `rtol` of its size."""


def fit(
    diagram: Subject,
    data: Any,
    parameters: str | Iterable[str],
    *,
    bounds: Mapping[str, tuple[Any, Any]] | None = None,
    sigma: Mapping[str, Any] | None = None,
    columns: Mapping[str, str | int] | None = None,
    time: str | int | None = None,
    time_unit: str | None = None,
    **settings: Any,
) -> Fit:
    """Fit the named parameters, fields or trainable states to a table of measurements, or to a list of `Experiment`s.

    A table has a column of times, and others named for signals, unless `columns` gives each signal its column. The
    search starts from the diagram's own values, or from those of a dict. `bounds` gives parameters a (low, high).
    `sigma` gives the standard deviations of signals, by which their residuals are divided. `time` and `time_unit` are
    as for a `Table`. After Ctrl-C, the exception's `result` is the best fit so far.
    """
    experiments = [each.with_defaults(columns=columns, time=time, time_unit=time_unit) for each in _experiments(data)]
    names = parameters if isinstance(parameters, str | Mapping) else list(parameters)
    if not names:
        raise DiagramError("Name at least one parameter to fit.")
    unknowns = Unknowns.of(diagram, names, settings, "fit")
    comparisons = [Comparison.of(diagram, each, unknowns, settings) for each in experiments]
    with SearchProgress(unknowns.study.flat.name, unknowns.study.settings) as progress:
        residuals = _Residuals(unknowns, comparisons, sigma or {}, progress)
        _, first_slopes = residuals(unknowns.vector, may_fail=False)
        rtol = unknowns.study.settings.relative_tolerance
        # Steps below the solver's own error only chase its noise.
        tolerance = max(rtol / 100, 1e-14)
        noise = max(SOLVER_ERROR * rtol, 1e-13) * residuals.size_of_data
        low, high = unknowns.limits(bounds or {})
        units = unknowns.units(unknowns.vector, high - low) if unknowns.in_large_array.any() else None
        search = Search(residuals, low, high, tolerance, noise, residuals.size_of_data, units)
        try:
            best, converged = search.run(unknowns.vector)
        except KeyboardInterrupt:
            raise Interrupted(residuals.fit_at(*residuals.best, converged=False)) from None
        errors, slopes = residuals(best)
    _refuse_idle_unknowns(unknowns, np.count_nonzero([first_slopes, slopes], axis=(0, 1)))
    if not converged:
        message = (
            f"The fit has reached no minimum in {residuals.runs} runs. Start from other values, give bounds, or fit "
            "fewer parameters."
        )
        message += " A network seldom has one, so judge it by its residuals." * (units is not None)
        warnings.warn(message, RuntimeWarning, stacklevel=2)
    return residuals.fit_at(best, errors, slopes, converged)


def _experiments(data: Any) -> list[Experiment]:
    if isinstance(data, list | tuple) and data:
        return [each if isinstance(each, Experiment) else Experiment(each) for each in data]
    return [data if isinstance(data, Experiment) else Experiment(data)]


def _refuse_idle_unknowns(unknowns: Unknowns, has_slope: np.ndarray) -> None:
    for name, effect in unknowns.split(has_slope).items():
        if not np.any(effect):
            raise DiagramError(
                f"The measured signals have no slope in the parameter {name!r}, so it cannot be fitted. It may not "
                "reach them, or only through a comparison or rounding. Leave it out, or start from another value."
            )


class _Residuals:
    """The weighted residuals of all experiments, and their slopes, as a function of the unknowns' elements."""

    def __init__(
        self, unknowns: Unknowns, comparisons: Sequence[Comparison], sigma: Mapping[str, Any], progress: SearchProgress
    ) -> None:
        self._unknowns = unknowns
        self._comparisons = comparisons
        self._progress = progress
        measured = np.concatenate([each.measured for each in comparisons])
        self._is_made = ~np.isnan(measured)
        if not self._is_made.any():
            raise DiagramError("Every cell of the data is empty, so there is nothing to fit to.")
        self._measured = measured[self._is_made]
        count = unknowns.vector.size
        check_fits(8 * count * (count + measured.size), "The slopes", "Fit fewer parameters.")
        known = list(dict.fromkeys(column.title for each in comparisons for column in each.measurements.columns))
        for title in sigma.keys() - set(known):
            raise DiagramError(f"'sigma' names {quoted(title)}, but takes the columns: {', '.join(known)}.")
        spreads = np.concatenate([each.spreads(sigma) for each in comparisons])[self._is_made]
        # Residuals of about 1 keep the optimiser's sums of squares in range, whatever the units.
        self._weights = 1 / spreads / (np.abs(self._measured / spreads).max() or 1.0)
        self.size_of_data = float(np.linalg.norm(self._measured * self._weights))
        self.runs = 0
        self.best: tuple[np.ndarray, np.ndarray, np.ndarray]
        """The point with the lowest cost so far, with its residuals and slopes."""
        self._lowest = np.inf
        self._known: dict[bytes, tuple[np.ndarray, np.ndarray]] = {}
        self._simulated: dict[bytes, np.ndarray] = {}

    def __call__(self, point: np.ndarray, may_fail: bool = True) -> tuple[np.ndarray, np.ndarray]:
        """Return the residuals and their slopes. A failure gives infinite residuals, so the search steps back."""
        key = point.tobytes()
        if key in self._known:
            return self._known[key]
        self.runs += 1
        try:
            values, slopes = map(
                np.concatenate, zip(*(each.simulate(point) for each in self._comparisons), strict=True)
            )
        except SimulationError:
            if not may_fail:
                raise
            return np.full(self._measured.size, np.inf), np.zeros((self._measured.size, point.size))
        found = (values[self._is_made] - self._measured) * self._weights, slopes[self._is_made] * self._weights[:, None]
        with np.errstate(over="ignore"):
            cost = float(found[0] @ found[0])
        if cost < self._lowest or self.runs == 1:
            self._lowest = cost
            self.best = point.copy(), *found
        kept = self.best[0].tobytes()
        self._known = {kept: self.best[1:], key: found}
        self._simulated = {each: self._simulated.get(each, values) for each in self._known}
        if self.runs > 1:
            self._progress.show(self.runs, self._lowest)
        return found

    def fit_at(self, point: np.ndarray, residuals: np.ndarray, slopes: np.ndarray, converged: bool) -> Fit:
        """Return the result for the best point, or for the last."""
        unknowns = self._unknowns
        covariance = _covariance(slopes, residuals)
        ends = np.cumsum([each.measured.size for each in self._comparisons])
        simulated = np.split(self._simulated[point.tobytes()], ends[:-1])
        return Fit(
            name=unknowns.study.flat.name,
            parameters=unknowns.split(point),
            std=unknowns.split(np.sqrt(np.diag(covariance))),
            covariance=covariance,
            experiments=[each.outcome(point, own) for each, own in zip(self._comparisons, simulated, strict=True)],
            evaluations=self.runs,
            converged=converged,
            diagram=unknowns.diagram(point),
        )


def _covariance(slopes: np.ndarray, residuals: np.ndarray) -> np.ndarray:
    """Return s**2 (J'J)**-1. Whatever moves along a direction that changes no residual has an infinite variance."""
    lengths = np.linalg.norm(slopes, axis=0)
    lengths[lengths == 0] = 1.0
    _, values, directions = np.linalg.svd(slopes / lengths, full_matrices=False)
    seen = values > SMALLEST_SINGULAR_VALUE * values[0]
    degrees_of_freedom = len(residuals) - seen.sum()
    spread = directions[seen] / values[seen, None] / lengths
    residual_variance = residuals @ residuals / degrees_of_freedom if degrees_of_freedom else np.nan
    with np.errstate(over="ignore", invalid="ignore"):
        covariance = spread.T @ spread * residual_variance
    seen_share = np.square(directions[seen]).sum(axis=0)
    is_open = (seen_share < 1 - LARGEST_UNSEEN_SHARE) | (degrees_of_freedom == 0)
    covariance[is_open], covariance[:, is_open] = np.nan, np.nan
    covariance[is_open, is_open] = np.inf
    return covariance
