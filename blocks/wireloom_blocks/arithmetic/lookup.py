"""A function given by a table of numbers."""

import numpy as np

import wireloom as wl
from wireloom import Signal
from wireloom_blocks import field_checks


class Lookup(wl.Block):
    """A lookup table: y = `values` at the point (u[0], u[1], ...), interpolated linearly along each axis.

    `points` has one rising grid for each input, and `values` has an axis for each grid. Any further axes of `values`
    make y an array. Outside a grid, y keeps the value at the nearer end. The result is differentiable.

    Or give a `file` whose table has a column for each input and then a column of values. It needs a row for
    each point of the grid, in any order. `columns` picks the columns by name. Dates become seconds since the first row.
    """

    points: tuple[np.ndarray, ...] | None = None
    values: wl.Param | None = None
    file: wl.File | None = None
    columns: tuple[str | int, ...] = ()

    u = wl.Inputs()

    def grids(self) -> list[np.ndarray]:
        """Return the grid of each input. A flat list of `points` is the grid of a single input."""
        assert self.points is not None
        return list(self.points) if self.points and np.ndim(self.points[0]) else [np.array(self.points)]

    def check(self) -> None:
        field_checks.file_or_arrays(self.file, points=self.points, values=self.values)
        if self.points is None or self.values is None:
            return
        if len({np.ndim(entry) > 0 for entry in self.points}) > 1:
            raise ValueError("Its 'points' mix numbers and lists. Give one list of numbers for each input.")
        for grid in self.grids():
            field_checks.rising_grid("points", grid)
        shape = tuple(map(len, self.grids()))
        if np.shape(self.values)[: len(shape)] != shape:
            raise ValueError(f"Its 'points' make a grid of {shape}, but its 'values' have {np.shape(self.values)}.")

    def unused_fields(self, wired: frozenset[str]) -> dict[str, str]:
        return {} if self.file else {"columns": "it picks from a 'file'. Give one in place of 'points' and 'values'"}

    def specialize(self, wired: frozenset[str]) -> wl.Block:
        if self.file is None:
            return self
        table = wl.read_table(self.file, expected=self.columns)
        columns = [_numbers(table, table.find(column)) for column in self.columns or table.named]
        if len(set(map(len, columns))) != 1:
            raise ValueError(f"The columns of {self.file} differ in length. Pick the 'columns'.")
        *inputs, value = columns
        if not inputs:
            raise ValueError(f"{self.file} gives one column, but a Lookup needs one for each input and then the value.")
        grids, indices = zip(*(np.unique(column, return_inverse=True) for column in inputs), strict=True)
        shape = tuple(map(len, grids))
        grid_size = np.prod(shape, dtype=float)
        if grid_size != len(value) or np.unique(indices, axis=1).shape[1] != len(value):
            raise ValueError(
                f"The inputs in {self.file} span a grid of {shape} points, but its {len(value)} rows do not give "
                "each point once. Add the missing rows, remove repeated ones, or pick the 'columns'."
            )
        values = np.empty(shape)
        values[indices] = value
        return self.replace(file=None, points=grids, values=values)

    @wl.output
    def y(self, u: tuple[Signal, ...]) -> Signal:
        grids = self.grids()
        if len(u) != len(grids):
            raise wl.DiagramError(f"It has {len(u)} inputs, but its table is a function of {len(grids)}.")
        return wl.functions.lookup(grids, self.values, *u)


def _numbers(table: wl.TableFile, column: int) -> np.ndarray:
    """Return a column of numbers, or a column of dates as seconds."""
    return wl.read_times(table, column).t if table.has_dates(column) else table.numbers([column])[:, 0]
