"""The data of a fit, from a DataFrame, a dict or a file."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from wireloom.compiler.flatten.flat import Flat
from wireloom.errors import DiagramError, quoted
from wireloom.tables.cells import is_t, split_unit, starts_with_time
from wireloom.tables.reading import read_table
from wireloom.tables.table_file import Column, TableFile
from wireloom.tables.times import read_times
from wireloom.tables.typed_tables import ArrayTable

_ELEMENT = re.compile(r"(.+?)((?:\[\d+\])*)")


@dataclass(frozen=True)
class MeasuredColumn:
    """The measurements of a signal, or of the element of it at `index`, as (row, *shape)."""

    title: str
    signal: str
    index: tuple[int, ...]
    values: np.ndarray


@dataclass(frozen=True)
class Measurements:
    """Rows at the times `t`, which may come in any order, and may repeat."""

    t: np.ndarray
    columns: list[MeasuredColumn]


def read_measurements(
    data: Any,
    flat: Flat,
    time: Column | None = None,
    time_unit: str | None = None,
    columns: Mapping[str, Column] | None = None,
) -> Measurements:
    """Check a table that has a column of times, and others named for signals or for their elements, as "x[0]".

    With `columns`, only those are read, each as the signal of its key. An empty cell becomes NaN.
    """
    table = _table(data, time)
    if columns is not None and not (isinstance(columns, Mapping) and columns):
        raise DiagramError(f"'columns' takes a column for each signal, as {{'x': 'Speed'}}, but is {quoted(columns)}.")
    times = read_times(table, time, time_unit, list(columns.values()) if columns else ())
    places = [table.find(column) for column in columns.values()] if columns else times.others
    is_named_as_time = time is not None or is_t(times.name) or starts_with_time(times.name)
    is_measured = times.name in (table.titles[place] for place in places) if columns else _is_signal(times.name, flat)
    if is_measured and not is_named_as_time:
        raise DiagramError(
            f"The data need a column 't', but have {quoted(list(table.columns))}. Add it, or set 'time' to a name."
        )
    titles = list(columns or [table.titles[place] for place in places])
    if not titles:
        raise DiagramError(
            f"The data need a column 't' and one for each signal, but have {quoted(list(table.titles))}."
        )
    found = []
    for title, cells in zip(titles, _cells(table, places), strict=True):
        if titles.count(title) > 1:
            raise DiagramError(f"The data have {titles.count(title)} columns named {title!r}. Put them in one.")
        values = _numbers(title, cells)
        if len(values) != len(times.t):
            raise DiagramError(
                f"The data's column {title!r} has {len(values)} rows, but {times.name!r} has {len(times.t)}."
            )
        found.append(_column(title, values, flat))
    return Measurements(times.t, found)


def _table(data: Any, time: Column | None) -> TableFile:
    source = Path("the data")
    if isinstance(data, str | os.PathLike):
        return read_table(data, expected=["t" if time is None else time])
    if isinstance(data, np.ndarray) and data.dtype.names:
        return ArrayTable(source, [(name, data[name]) for name in data.dtype.names])
    if isinstance(data, Mapping):
        return ArrayTable(source, [(str(title), cells) for title, cells in data.items()])
    if hasattr(data, "columns") and hasattr(data, "index"):
        return ArrayTable(source, [(str(title), cells) for title, cells in data.items()], data.index)
    raise DiagramError(f"The data must be a DataFrame, a dict of columns or a file, but are {quoted(data)}.")


def _cells(table: TableFile, places: list[int]) -> list[Any]:
    """Return some columns. One that is given in memory may have an array in each row."""
    return (
        [table.arrays[place] for place in places]
        if isinstance(table, ArrayTable)
        else list(table.numbers(places, allow_empty=True).T)
    )


def _is_signal(title: str, flat: Flat) -> bool:
    try:
        _column(title, np.empty(0), flat)
    except DiagramError:
        return False
    return True


def _numbers(title: str, cells: Any) -> np.ndarray:
    try:
        if np.asarray(cells).dtype.kind in "mMc":
            raise ValueError(f"it holds {np.asarray(cells).dtype}")
        if hasattr(cells, "to_numpy"):
            cells = cells.to_numpy(float, na_value=np.nan)
        values: np.ndarray = np.ma.array(cells, float, ndmin=1).filled(np.nan)
    except (TypeError, ValueError) as error:
        raise DiagramError(f"The data's column {title!r} must hold real numbers: {error}.") from None
    for place in np.argwhere(np.isinf(values))[:1]:
        raise DiagramError(f"In row {place[0]} of the data, column {title!r} is infinite. Mend it, or leave it empty.")
    return values


def _column(title: str, values: np.ndarray, flat: Flat) -> MeasuredColumn:
    match = _ELEMENT.fullmatch(split_unit(title)[0])
    name, index = match.groups() if match else (title, "")
    try:
        flat.resolve(name)
    except DiagramError as error:
        in_any_case = [known for known in (*flat.blocks, *flat.top_outputs) if known.casefold() == name.casefold()]
        if len(set(in_any_case)) != 1:
            raise DiagramError(
                f"The data's column {title!r} names no signal. {error} Or pick columns with 'columns'."
            ) from None
        name = in_any_case[0]
    return MeasuredColumn(title, name, tuple(map(int, re.findall(r"\d+", index))), values)
