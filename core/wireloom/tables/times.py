"""Finds the column of times in a table, and reads it in the diagram's unit of time."""

import re
from collections.abc import Collection
from contextlib import suppress
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from wireloom.errors import DiagramError, quoted
from wireloom.tables.cells import is_t, split_unit, starts_with_time
from wireloom.tables.dates import seconds_of
from wireloom.tables.table_file import Column, TableFile

_SECONDS_IN = {
    r"ps|picos(ec(ond)?s?)?": Fraction(1, 10**12),
    r"ns(ecs?)?|nanos(ec(ond)?s?)?": Fraction(1, 10**9),
    r"(u|µ|μ|\\xb5)s(ecs?)?|micros(ec(ond)?s?)?": Fraction(1, 10**6),
    r"ms(ecs?)?|millis(ec(ond)?s?)?": Fraction(1, 1000),
    r"s|sec(ond)?s?": Fraction(1),
    r"min(ute)?s?": Fraction(60),
    r"h|h(ou)?rs?": Fraction(3600),
    r"d|days?": Fraction(86_400),
    r"wks?|weeks?": Fraction(7 * 86_400),
    r"months?": Fraction(31_557_600, 12),
    r"y|yrs?|years?": Fraction(31_557_600),  # The Julian year, of 365.25 days.
}
_NO_UNIT = ("", "-")


class Times(NamedTuple):
    """The time `t` of each row, the `name` of its column, and the positions of the `others`, which hold values."""

    t: np.ndarray
    name: str
    others: list[int]


def read_times(
    table: TableFile, time: Column | None = None, time_unit: str | None = None, values: Collection[Column] = ()
) -> Times:
    """Return the times in a table. Dates and times of day become the time since the first row.

    `time` names the column. By default it is `t`; else the only one whose name starts with the word "time"; else a
    pandas index that is not just row numbers; else the first. `values` are columns that are known to hold values.

    `time_unit` is the unit in which the diagram counts time, such as "s" or "ms", and the times are converted to it.
    Without it, a table that states another unit than seconds is refused.
    """
    column = _time_column(table, values) if time is None else table.find(time)
    name = table.titles[column] or "index"
    others = [place for place in table.named if place != column]
    cells = _as_numbers(table.cells(column))
    try:
        if cells.dtype.kind in "biuf":
            t, unit = cells.astype(np.float64), _stated_unit(table, column)
        else:
            date = _date_column(table, others, cells)
            if date is not None:
                others.remove(date)
                days = (str(day).partition(" 00:00:00")[0].partition("T00:00")[0] for day in table.cells(date))
                cells = np.array([f"{day} {clock}" for day, clock in zip(days, cells, strict=True)], object)
            t, unit = seconds_of(cells), "s"
        for row in np.flatnonzero(~np.isfinite(t))[:1]:
            raise ValueError(f"is empty or infinite in row {row}. Fill it in, or remove the row")
        return Times(_converted(t, unit, time_unit), name, others)
    except ValueError as error:
        raise DiagramError(f"The time column {name!r} of {table.path} {error}.") from None


def _as_numbers(cells: np.ndarray) -> np.ndarray:
    """Return Python objects and text as floats, if they all are numbers."""
    if cells.dtype.kind in "OU":
        with suppress(ValueError, TypeError):
            return cells.astype(np.float64)
    return cells


def _time_column(table: TableFile, values: Collection[Column]) -> int:
    """Return the position of the column of times, or ask for it where that is in doubt."""
    for is_time in is_t, starts_with_time:
        if found := [place for place, title in enumerate(table.titles) if is_time(title)]:
            if len(found) > 1:
                raise _in_doubt(table, f"it may be any of {quoted([table.titles[place] for place in found])}")
            return found[0]
    if not table.named:
        raise DiagramError(f"There are no columns in {table.path}.")
    column = table.index if table.index is not None and _index_is_time(table, table.index) else table.named[0]
    names = [split_unit(title)[0] for title in table.titles]
    if names[column] == "T" or ("T" in names and column in map(table.find, values)):
        raise _in_doubt(table, "'T' may be a time, or a value such as a temperature")
    if column != table.index and _numbers_come_before_dates(table):
        raise _in_doubt(table, f"it may be {' or '.join(repr(table.titles[place]) for place in table.named[:2])}")
    return column


def _numbers_come_before_dates(table: TableFile) -> bool:
    """Say whether the first two columns may be a data logger's count of records and its dates."""
    with suppress(DiagramError):  # A faulty column is reported if it is used.
        return len(table.named) > 1 and table.has_dates(table.named[1]) and not table.has_dates(table.named[0])
    return False


def _index_is_time(table: TableFile, index: int) -> bool:
    """Say whether a pandas index holds times, and not the numbers or the names of rows."""
    cells = table.cells(index)
    if cells.dtype.kind not in "iu":
        return _could_be_times(cells)
    count = np.arange(len(cells))
    if np.array_equal(cells, count) or np.array_equal(cells, count + 1) or not _rises(cells):
        return False
    # Rising whole numbers may also be what is left of the row numbers, once some rows were picked.
    first, *more = [place for place in table.named if place != index] or [index]
    if more and not table.titles[index] and _rises(table.cells(first)):
        raise _in_doubt(table, f"it may be the index or {table.titles[first]!r}")
    return True


def _could_be_times(cells: np.ndarray) -> bool:
    if cells.dtype.kind in "fmM":
        return True
    with suppress(ValueError):
        seconds_of(cells[:1])
        return True
    return False


def _rises(cells: np.ndarray) -> bool:
    return bool(np.all(cells[1:] >= cells[:-1]))


def _in_doubt(table: TableFile, why: str) -> DiagramError:
    question = f"Which column of {table.path} is the time? {why[0].upper()}{why[1:]}."
    return DiagramError(f"{question} Set 'time' to its name.")


def _date_column(table: TableFile, others: list[int], cells: np.ndarray) -> int | None:
    """Return the column called "date" that goes with times of day, as data loggers write them."""
    if not re.match(r"\d\d?:\d\d", str(cells[0])):
        return None
    return next((place for place in others if split_unit(table.titles[place])[0].casefold() == "date"), None)


def _seconds_in(unit: str) -> Fraction | None:
    return next((seconds for form, seconds in _SECONDS_IN.items() if re.fullmatch(form, unit, re.IGNORECASE)), None)


def _stated_unit(table: TableFile, column: int) -> str:
    """Return the unit in the row of units, or the unit of time in a name such as "Time (ms)", "time_ms" or "millis"."""
    if table.units[column] not in _NO_UNIT:
        return table.units[column]
    name, unit = split_unit(table.titles[column])
    *words, last = re.split(r"[\s_/.,]+|(?<=[a-z])(?=[A-Z])", name)
    if unit:
        is_about_time = is_t(name) or starts_with_time(name)
        stated = [word for word in re.split(r"[\s,]+", unit) if _seconds_in(word)]
        return stated[0] if stated and (is_about_time or stated == [unit]) else ""
    seconds = _seconds_in(last)
    is_about_time = any(word.casefold() in ("t", "time", "timestamp", "elapsed") for word in words)
    # By themselves, words such as "day" and "min" may mean something else.
    return last if seconds and (is_about_time or seconds < 1) else ""


def _converted(t: np.ndarray, unit: str, time_unit: str | None) -> np.ndarray:
    """Convert times from the table's unit to the diagram's."""
    if unit in ("", time_unit):
        return t
    given, wanted = _seconds_in(unit), _seconds_in(time_unit or "s")
    if given is None or wanted is None:
        raise ValueError(
            f"is in {unit!r}, which cannot be converted to {time_unit or 'seconds'!r}. "
            f"If the diagram counts time in that unit too, set time_unit = {unit!r}"
        )
    if time_unit is None and given != 1:
        raise ValueError(
            f"is in {unit!r}, and not in seconds. Say in which unit the diagram counts time: "
            f"time_unit = 's' converts the column, and time_unit = {unit!r} takes it as it is"
        )
    ratio = given / wanted
    return t * ratio.numerator / ratio.denominator
