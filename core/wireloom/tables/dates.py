"""Turns dates and times of day into seconds since the first of them."""

import re
from typing import TYPE_CHECKING

import numpy as np

from wireloom.errors import quoted
from wireloom.tables.cells import DATE

if TYPE_CHECKING:
    import pandas as pd

_SECOND = np.timedelta64(1, "s")
_DATE_AND_CLOCK = (
    rf"^(?P<date>{DATE})?[ T]*"
    r"(?:(?P<hours>\d{1,6}):(?P<minutes>[0-5]\d)(?::(?P<seconds>[0-6]\d(?:[.,]\d+)?))? ?(?P<half>[AaPp][Mm])?)?$"
)
_DATE_FORMATS = [
    *("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%d.%m.%Y", "%d.%m.%y"),
    *("%d/%m/%Y", "%m/%d/%Y", "%d-%m-%Y", "%m-%d-%Y", "%d/%m/%y", "%m/%d/%y", "%d-%m-%y", "%m-%d-%y", "%y-%m-%d"),
    *("%d-%b-%Y", "%d-%b-%y", "%d %b %Y", "%d %b %y"),
]
_ZONE = r":\d\d(?:\.\d+)? ?(?:Z|[-+]\d\d(?::?\d\d)?)$"
_REMEDY = "Write times as numbers, or as 2024-01-31 13:00:00"


def seconds_of(cells: np.ndarray) -> np.ndarray:
    """Return dates and times as seconds since the first, and durations as seconds. The cells may be text.

    Raise `ValueError` with the rest of a sentence that starts with the column's name.
    """
    if cells.dtype.kind not in "mM":
        cells = _parsed(cells)
    for row in np.flatnonzero(np.isnat(cells))[:1]:
        raise ValueError(f"is empty in row {row}. Fill it in, or remove the row")
    elapsed = cells - cells[0] if cells.dtype.kind == "M" else cells
    return np.asarray(elapsed / _SECOND)


def _parsed(cells: np.ndarray) -> np.ndarray:
    """Return an array of NumPy's dates or durations."""
    import pandas as pd

    texts = pd.Series([str(cell).strip().removesuffix(" UTC") for cell in cells], dtype=object)
    if re.match(r"-?\d+ days? ", texts[0]):
        durations = pd.to_timedelta(texts.where(texts.str.contains(" day")), errors="coerce")
        _refuse_any(texts, durations.isna(), "is no duration")
        return np.asarray(durations)
    has_zone = texts.str.contains(_ZONE)
    _refuse_any(texts, has_zone != has_zone[0], "differs from the first row in whether it has a time zone")
    if has_zone[0]:
        moments = pd.to_datetime(texts, format="ISO8601", utc=True, errors="coerce")
        _refuse_any(texts, moments.isna(), "is no date")
        return np.asarray(moments.dt.tz_convert(None))
    parts = texts.str.extract(_DATE_AND_CLOCK)
    has_date = parts["date"].notna()
    _refuse_any(texts, ~has_date & parts["hours"].isna(), "is no number, date or time")
    _refuse_any(texts, has_date != has_date[0], "differs from the first row in whether it has a date")
    clock = _time_of_day(parts)
    if has_date[0]:
        elapsed = _days(parts["date"]) + clock
    else:
        _refuse_any(texts, parts["seconds"].isna(), "may be hours and minutes, or minutes and seconds")
        _refuse_any(texts, np.diff(clock, prepend=clock[:1]) < 0 * _SECOND, "is earlier than the row before it")
        elapsed = clock
    return np.asarray(elapsed - elapsed[0])


def _refuse_any(texts: "pd.Series", is_faulty: "pd.Series | np.ndarray", fault: str) -> None:
    for row in np.flatnonzero(is_faulty)[:1]:
        raise ValueError(f"has {quoted(texts[row])} in row {row}, which {fault}. {_REMEDY}")


def _time_of_day(parts: "pd.DataFrame") -> np.ndarray:
    """Return the time since midnight in whole nanoseconds, so that differences are exact."""
    hours, minutes, seconds = (
        np.array([float(cell.replace(",", ".")) if isinstance(cell, str) else 0.0 for cell in parts[name]])
        for name in ("hours", "minutes", "seconds")
    )
    hours = np.where(parts["half"].isna(), hours, hours % 12 + 12 * parts["half"].isin(["PM", "Pm", "pM", "pm"]))
    nanoseconds = (3600 * hours + 60 * minutes).astype(np.int64) * 10**9 + np.rint(seconds * 1e9).astype(np.int64)
    return np.asarray(nanoseconds.astype("timedelta64[ns]"))


def _days(dates: "pd.Series") -> np.ndarray:
    """Return the time from the first date to each. All formats that fit every date must agree on that."""
    import pandas as pd

    codes, distinct = dates.factorize()
    parsed = [pd.to_datetime(distinct, format=form, errors="coerce") for form in _DATE_FORMATS]
    readings = [np.asarray(days - days[0]) for days in parsed if not days.hasnans]
    if not readings:
        best = min(parsed, key=lambda days: days.isna().sum())
        raise ValueError(f"has {quoted(distinct[best.isna()][0])}, which is no date like the others. {_REMEDY}")
    if any((reading != readings[0]).any() for reading in readings):
        raise ValueError(f"has dates such as {quoted(distinct[1])}, where the day or the month may be first. {_REMEDY}")
    return np.asarray(readings[0][codes])
