"""The result of a run."""

import os
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import reduce
from operator import getitem
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from wireloom import later
from wireloom.errors import WireloomError
from wireloom.model.blocks.block import Block
from wireloom.model.elements import split_element
from wireloom.results.envelopes import Buckets, Envelope, envelope_of
from wireloom.results.epochs import Passes
from wireloom.results.intervals import Interval, confidence_interval
from wireloom.results.named import Named, UnknownNameError

if TYPE_CHECKING:
    import pandas
    import xarray
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

FinalValue: TypeAlias = "np.ndarray | dict[str, FinalValue]"
"""An array or a NumPy scalar, or a dict for a state that is a dict of arrays."""
EventTimes: TypeAlias = "np.ndarray | list[EventTimes]"
"""The times at which a guard fired, inside a list for the replicas and for each axis of a sweep."""


@dataclass(eq=False, repr=False)
class Result:
    """The recorded signals, by name, and the values at the end.

    `result[name]` is (time, *shape). With replicas it is (replica, time, *shape), unless it is a probe's report.
    A sweep's arrays lead with its `axes`, before all others.
    """

    name: str
    """The diagram's name."""
    t: np.ndarray
    """The recording times."""
    signals: Named[np.ndarray]
    """The recorded signals, which `result[name]` reads."""
    final: Mapping[str, FinalValue]
    """The states and top-level outputs at the end."""
    t_final: float | np.ndarray | None
    """When the run, or each replica, ended. None if final values were not kept."""
    stopped_by: str | np.ndarray | None
    """The name of the `Stop` that ended the run, or None. An ensemble has an array of these."""
    events: Mapping[str, EventTimes]
    """The times of the crossings, by block or by "block.guard"."""
    parameters: Mapping[str, np.ndarray]
    """The values that the diagram's parameters had."""
    failed: bool | np.ndarray
    """Whether the run, or each replica, failed."""
    seed: int
    stats: dict[str, int]
    """How many steps, rejections and events all replicas had together."""
    replicas: int | None
    """None for a single run."""
    blocks: Mapping[str, Block]
    """The blocks by path, as they ran."""
    reports: frozenset[Hashable]
    """The keys in `signals` of the outputs of probes over replicas."""
    held: frozenset[Hashable]
    """The keys in `signals` of the signals that are constant between samples."""
    returned: list[Any] = field(default_factory=list)
    """What the setting `setup` returned for each replica."""
    entities: Mapping[str, "pandas.DataFrame"] = field(default_factory=dict)
    """For each block that logs entities, a row for each: `replica`, `created`, `done`, `waited` and the attributes."""
    axes: dict[str, np.ndarray] = field(default_factory=dict)
    """The values along each leading axis of a sweep, by the parameter's name."""
    varied: frozenset[str] = frozenset()
    """The parameters that differ between runs. Their arrays lead with the sweep's axes and the replica axis."""

    between_rows: Named[Buckets] | None = None
    """What a single run saw of each signal between its rows, if there was anything to see."""
    overrides: Mapping[str, Any] = field(default_factory=dict)
    """The setting `parameters` of the run."""
    passes: tuple[Passes, ...] = ()
    """The passes over the diagram's patterns: one entry, and another for each time that a live run got new ones."""

    def __getitem__(self, name: str) -> np.ndarray:
        if name in self.signals:
            return self.signals[name]
        signal, index = self._split(name)
        leading = len(self.axes) + self.has_replica_axis(name) + 1
        return _element(self.signals[signal], leading, index, name)

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and self._split(name)[0] in self.signals

    def _split(self, name: str) -> tuple[str, tuple[int, ...]]:
        """Return the recorded signal that a name such as "v[18]" is an element of, and the index."""
        signal, index = split_element(name)
        return (signal, index) if signal in self.signals and name not in self.signals else (name, ())

    def __iter__(self) -> Iterator[str]:
        return iter(self.signals)

    def keys(self) -> list[str]:
        """Return the names of what was recorded."""
        return list(self.signals)

    def has_replica_axis(self, name: str) -> bool:
        """Tell whether a signal or a final value has an axis for the replicas."""
        return self.replicas is not None and not self.is_report(name)

    def is_report(self, name: str) -> bool:
        """Tell whether a name is an output of a probe over replicas."""
        return name in self and self.signals.key_of(self._split(name)[0]) in self.reports

    def is_held(self, name: str) -> bool:
        """Tell whether a signal is constant between its samples."""
        return self.signals.key_of(self._split(name)[0]) in self.held

    def envelope(self, name: str) -> Envelope:
        """Return `(t, low, high)`: a signal's extremes in a few thousand spans of time, also between its rows."""
        if self.replicas is not None or self.axes:
            raise WireloomError("Only a single run keeps envelopes. Run one replica again, with the setting 'replica'.")
        rows = self[name]
        signal, index = self._split(name)
        if self.between_rows is None or self.is_report(name):
            return envelope_of(self.t, rows, None)
        first, last, *extremes = self.between_rows[signal]
        return envelope_of(self.t, rows, Buckets(first, last, *(_element(each, 1, index, name) for each in extremes)))

    def interval(self, name: str, level: float = 0.95) -> Interval:
        """Return `(low, high)`: the confidence interval for the mean of a final value over the replicas.

        It is Student's, or Wilson's if all values are 0 or 1. Replicas that failed are left out. A sweep gives arrays.
        """
        signal, index = split_element(name) if name not in self.final else (name, ())
        values = self.final[signal]
        if not self.has_replica_axis(signal) or isinstance(values, dict):
            remedy = "Set 'replicas'" if self.replicas is None else "Name a signal, such as the one that it summarises"
            raise WireloomError(f"An interval needs a number from each replica, and {name!r} has none. {remedy}.")
        axis = len(self.axes)
        return confidence_interval(_element(values, axis + 1, index, name), ~np.asarray(self.failed), axis, level)

    def point(self, *index: int) -> "Result":
        """Return one combination of a sweep as a result of its own, given a position along each of its axes."""
        if len(index) != len(self.axes):
            raise WireloomError(f"Give one position for each axis of the sweep: {', '.join(self.axes) or 'none'}.")

        def pick(value: Any) -> Any:
            if isinstance(value, dict):
                return {key: pick(entry) for key, entry in value.items()}
            return None if value is None else reduce(getitem, index, value)

        swept = {name: values[i] for (name, values), i in zip(self.axes.items(), index, strict=True)}

        def own_entities(table: "pandas.DataFrame") -> "pandas.DataFrame":
            twins = 1  # Where an axis repeats a value, several points have the same rows.
            for (name, value), column in zip(swept.items(), table.columns, strict=False):
                table = table[[np.array_equal(each, value) for each in table[column]] or slice(0)].drop(columns=column)
                twins *= max(sum(np.array_equal(each, value) for each in self.axes[name]), 1)
            return table[: len(table) // twins].reset_index(drop=True)

        shape = tuple(map(len, self.axes.values()))
        first_run = int(np.ravel_multi_index(index, shape, mode="wrap")) * (self.replicas or 1) if index else 0
        parameters = {name: pick(value) if name in self.varied else value for name, value in self.parameters.items()}
        return replace(
            self,
            signals=_each(self.signals, pick),
            final=_each(self.final, pick),
            events=_each(self.events, pick),
            entities=_each(self.entities, own_entities),
            t_final=pick(self.t_final),
            stopped_by=pick(self.stopped_by),
            failed=pick(self.failed),
            returned=self.returned[first_run : first_run + (self.replicas or 1)],
            parameters=parameters | swept,
            overrides={**self.overrides, **swept},
            axes={},
            varied=frozenset() if self.replicas is None else self.varied - swept.keys(),
        )

    def to_pandas(self, final: bool = False) -> "pandas.DataFrame":
        """Return a DataFrame with a row for each time, replica and point of a sweep. Its first column is `t`.

        With `final`, or if nothing was recorded, a row holds a replica's final values and drawn parameters.
        """
        return later.exports.to_pandas(self, final)

    def to_xarray(self) -> "xarray.Dataset":
        """Return a Dataset of the signals, with the final values as "final.NAME" and the parameters likewise."""
        return later.exports.to_xarray(self)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write .csv, .npz, .parquet, .mat, .nc or a plugin's format. A failure leaves the old file whole."""
        later.writers.save(self, path)

    def plot(self, *names: str, x: str = "t", ax: "Axes | None" = None) -> "Figure":
        """Plot signals or probes against time, against the signal `x` or by `"epoch"`, and return the Figure.

        Each gets a panel of its own, unless `ax` gives the Axes for all of them.
        """
        return later.plots.plot(self, names, x, ax)

    def summary(self) -> str:
        """Return a table of how the run ended, as text."""
        return later.summary.as_text(self)

    def __str__(self) -> str:
        return self.summary()

    def _repr_html_(self) -> str:
        return later.summary.as_html(self)

    def __repr__(self) -> str:
        replicas = "" if self.replicas is None else f", {self.replicas:,} replicas"
        return f"<Result of {self.name!r}: {len(self.t):,} times{replicas}, {len(self.signals):,} signals>"


def _element(values: np.ndarray, leading: int, index: tuple[int, ...], name: str) -> np.ndarray:
    """Return one element of a signal, whose own axes follow the leading ones."""
    key: tuple[slice | int, ...] = (slice(None),) * leading + index
    try:
        return values[key] if index else values
    except IndexError:
        raise UnknownNameError(f"There is no {name!r}: that signal has the shape {values.shape[leading:]}.") from None


def _each(values: Mapping[str, Any], change: Callable[[Any], Any]) -> Any:
    """Return a mapping with the same names, whose values are `change(value)`. A `Named` stays lazy."""
    if isinstance(values, Named):
        return values.mapped(change)
    return {name: change(value) for name, value in values.items()}
