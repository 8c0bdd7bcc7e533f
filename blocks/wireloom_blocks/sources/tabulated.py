"""A signal given by a table of times and values."""

import numpy as np

import wireloom as wl
from wireloom import Signal
from wireloom_blocks import field_checks
from wireloom_blocks.columns import Column, listed_columns


class Table(wl.Block):
    """A measured signal: y = `values` at the time t, interpolated linearly. With `hold`, each value lasts until the
    next.

    Give `times` and `values`, whose first axis is time, or give a `file` with a table. In a file, `time` names the
    column of times: by default `t`, or the only one whose name starts with the word "time", or a pandas index, or else
    the first. Dates count from the first row. `columns` is one name, which makes y a scalar, or a list of names, which
    makes y a vector. By default it is all the columns but the time. `time_unit` is the unit in which the diagram counts
    time, such as "s" or "ms". It is needed if the file states another unit than seconds.

    A repeated time is a jump, to the value in its last row. Before the first time and after the last, y keeps the value
    at that end. The solver ends a step at each of the times.
    """

    file: wl.File | None = None
    time: str | int | None = None
    columns: Column | tuple[Column, ...] | None = None
    times: np.ndarray | None = None
    values: wl.Param | None = None
    hold: bool = False
    time_unit: str | None = None

    def check(self) -> None:
        field_checks.file_or_arrays(self.file, times=self.times, values=self.values)
        if self.times is None or self.values is None:
            return
        if self.time_unit is not None:
            raise ValueError("Its 'time_unit' only converts the times in a 'file'. Remove it.")
        field_checks.rising_grid("times", self.times, may_repeat=True)
        if np.shape(self.values)[:1] != self.times.shape:
            raise ValueError(f"It has {len(self.times)} 'times', but 'values' of shape {np.shape(self.values)}.")

    def unused_fields(self, wired: frozenset[str]) -> dict[str, str]:
        why = "it picks from a 'file'. Give one in place of 'times' and 'values'"
        return {} if self.file else dict.fromkeys(("time", "columns"), why)

    def specialize(self, wired: frozenset[str]) -> wl.Block:
        if self.file is None:
            return self
        listed = listed_columns(self.columns)
        table = wl.read_table(self.file, expected=[name for name in (self.time, *listed) if name is not None])
        times = wl.read_times(table, self.time, self.time_unit, values=listed)
        columns = listed or times.others
        if not columns:
            raise ValueError(f"{self.file} has one column, but a Table needs times and values.")
        values = table.numbers(columns)
        if len(values) != len(times.t):
            raise ValueError(f"{self.file} has {len(times.t)} times, but {len(values)} values. Pick the 'columns'.")
        field_checks.rising_grid(times.name, times.t, may_repeat=True)
        is_vector = isinstance(self.columns, tuple) or len(columns) > 1
        return self.replace(file=None, time_unit=None, times=times.t, values=values if is_vector else values[:, 0])

    @wl.output
    def y(self, t: Signal) -> Signal:
        assert self.times is not None
        spans = np.diff(self.times, append=np.inf)
        if not self.hold and spans.all():
            return wl.functions.lookup([self.times], self.values, t)
        values = np.asarray(self.values)
        row = np.maximum(np.searchsorted(self.times, t, side="right") - 1, 0)
        if self.hold:
            return values[row]
        # Of the rows that share a time, the search finds only the last. Before the first time, the weight is 0.
        spans[spans == 0] = np.inf
        weight = np.maximum(t - np.asarray(self.times)[row], 0) / np.asarray(spans)[row]
        return values[row] + weight * (values[np.minimum(row + 1, len(spans) - 1)] - values[row])
