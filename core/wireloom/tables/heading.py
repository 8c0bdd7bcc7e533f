"""Finds the names and the units of the columns, and where the data start, from the first rows of a table of text."""

import re
from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import dataclass
from itertools import pairwise, takewhile

from wireloom.errors import quoted
from wireloom.tables.cells import (
    is_common_unit,
    is_in_brackets,
    is_moment,
    is_number,
    is_t,
    is_value,
    marks_missing,
    starts_with_time,
)

SAMPLE_LINES = 300
"""The layout is found from this many lines at the top of the file."""
_SAMPLE_CELLS = 5000
"""Of a wide table, about this many cells are enough to judge by."""
_FEWEST_ROWS = 2
"""Fewer rows cannot be told from a footer."""
_CELLS_TO_COMPARE = 8
"""Rows are compared by their first cells only, which keeps a very wide table quick."""
_COUNTED = 3
"""A first row that counts 0, 1, 2 over this many columns of fractions may be pandas' header, and is not guessed at."""
_COUNTED_FAR = 20
"""A first row that counts this many columns is not guessed at, whatever numbers lie below it."""
_WHOLE = re.compile(r"[-+]?\d+")
_MISTYPED_NUMBER = re.compile(r"[-+.,]*(\d[\d.,]*\W*\w?[\d.,]*|[OoIl][.,]\d+)?")
_RULE = re.compile(r"[-=_ ]*")


@dataclass(frozen=True)
class Row:
    """A row that is not empty, the number of its last `line`, and the `gaps`: how many empty rows came before it."""

    cells: list[str]
    line: int
    gaps: int

    @property
    def filled(self) -> int:
        """The number of cells, without the empty ones at the end."""
        return max(place for place, cell in enumerate(self.cells) if cell) + 1


@dataclass(frozen=True)
class Heading:
    """The names of the columns, and their units if a row gives them. The data start after `skipped` lines."""

    names: tuple[str, ...]
    units: tuple[str, ...]
    skipped: int


def find_heading(rows: list[Row], expected: Collection[str]) -> Heading:
    """Return the heading of a table. A row with all the `expected` names, which are in lower case, is the header.

    Every row below the heading counts as data, so a faulty one is reported.
    """
    header = _header(rows, expected)
    if header is None:
        width = Counter(len(row.cells) for row in rows).most_common(1)[0][0]
        return Heading(tuple(map(str, range(max(row.filled for row in rows if len(row.cells) == width)))), (), 0)
    names = (header.cells[0].removeprefix("# "), *header.cells[1 : header.filled])
    below = [row for row in rows if row.line > header.line]
    notes = _notes_under_header(below)
    units = tuple(cell.strip("()[] ") for row in notes[:1] if not _is_rule(row) for cell in row.cells)
    return Heading(names, units, (header, *notes)[-1].line)


def body_of(rows: list[Row]) -> list[Row]:
    """Return rows that are likely to be data, and not titles. Of a wide table, a few are enough."""
    body = rows[len(rows) // 2 :]
    # A short table may come after much prose. It then shows as a header above some rows that are alike.
    alike = list(takewhile(lambda row: _value_places(row) == _value_places(body[-1]), reversed(body)))
    if _FEWEST_ROWS <= len(alike) < len(body) and _value_places(body[-1]) and _has_only_words(body[-len(alike) - 1]):
        body = body[-len(alike) :]
    return body[:: min(sum(len(row.cells) for row in body) // _SAMPLE_CELLS, len(body) // 10) or 1]


def _value_places(row: Row) -> list[int]:
    """Return where a row has values, among its first few cells."""
    return [place for place, cell in enumerate(row.cells[:_CELLS_TO_COMPARE]) if is_value(cell)]


def _has_only_words(row: Row) -> bool:
    """Say whether a row has neither a value nor the mark of a missing one."""
    return not any(is_value(cell) or marks_missing(cell) for cell in row.cells)


def _names_time(row: Row) -> bool:
    return any(is_t(cell) or starts_with_time(cell) for cell in row.cells)


def _is_rule(row: Row) -> bool:
    """Say whether a row only underlines the header, or has a dash for each column to say that it has no unit."""
    return all(map(_RULE.fullmatch, row.cells))


def _gives_units(row: Row) -> bool:
    """Say whether a row looks like "(s),(V)" or "s,V". Without brackets, it must touch the row above it."""
    if not _has_only_words(row) or _names_time(row):
        return False
    cells = [cell for cell in row.cells if cell.strip("-")]
    if any(map(is_in_brackets, cells)):
        return True
    return not row.gaps and any(map(is_common_unit, cells))


def _notes_under_header(below: list[Row]) -> list[Row]:
    """Return the row of units or the rule under the header, with any more rows of words, as data loggers write."""
    if not below or not (_gives_units(below[0]) or _is_rule(below[0])):
        return []
    notes = list(takewhile(_has_only_words, below))
    return notes if len(notes) < len(below) else []  # Otherwise this is a table of labels.


def _header(rows: list[Row], expected: Collection[str]) -> Row | None:
    """Return the row that names the columns."""
    body = body_of(rows)
    width = Counter(row.filled for row in body).most_common(1)[0][0]
    value_columns = _value_columns(body)

    def has_expected_names(row: Row) -> bool:
        return bool(expected) and {cell.casefold() for cell in row.cells}.issuperset(expected)

    if not value_columns:
        named = list(filter(has_expected_names, rows))
        return next((row for row in named or rows if row.filled >= width), rows[0])
    above = rows[: _start_of_data(rows, value_columns, width)]
    named = list(filter(has_expected_names, above))
    if not named and all(row.filled < width for row in above):
        for row in rows[len(above) :][:1]:
            if _is_numbered_header(row, [other for other in body if other.line > row.line], expected):
                return row
    paragraph = _last_paragraph(above)
    candidates = [row for row in paragraph if row in named] or named
    candidates = candidates or [row for row in paragraph if row.filled >= width] or above

    def rank(row: Row) -> tuple[bool, bool, bool, bool, int, int]:
        is_as_wide = row.filled == width or (row.filled > width and _names_time(row))
        is_above_units = any(_gives_units(other) and other.line == row.line + 1 for other in paragraph)
        return is_as_wide, is_above_units, _has_only_words(row), _names_time(row), row.gaps, -row.line

    header = max(candidates, key=rank, default=None)
    if header is not None and not named:
        _refuse_faulty_data(header, rows[len(above) :], expected)
    return header


def _value_columns(body: list[Row]) -> dict[int, Callable[[str], bool]]:
    """Return the columns that mostly hold numbers or mostly hold dates, each with the test for its kind of cell."""
    columns: dict[int, Callable[[str], bool]] = {}
    for is_of_kind in is_moment, is_number:
        counts = Counter(place for row in body for place, cell in enumerate(row.cells) if is_of_kind(cell))
        columns |= {place: is_of_kind for place, count in counts.items() if 2 * count >= len(body)}
    return columns


def _start_of_data(rows: list[Row], value_columns: dict[int, Callable[[str], bool]], width: int) -> int:
    """Return the position of the first row with a value in the first column of values.

    Prose above the header may start with a number too, as "14 observations" does. So a row with words in other columns
    of values is passed over, if a header comes before the first row without any.
    """
    first = min(value_columns)

    def starts_with_value(row: Row) -> bool:
        return len(row.cells) > max(first, width > 1) and value_columns[first](row.cells[first])

    def is_whole(row: Row) -> bool:
        return all(place < len(row.cells) and fits(row.cells[place]) for place, fits in value_columns.items())

    start = next((place for place, row in enumerate(rows) if starts_with_value(row)), len(rows))
    whole = next((place for place, row in enumerate(rows) if is_whole(row)), start)
    has_later_header = any(
        row.filled >= width and (row.gaps or rows[start].filled < width) for row in _last_paragraph(rows[start:whole])
    )
    return whole if has_later_header else start


def _last_paragraph(above: list[Row]) -> list[Row]:
    """Return the rows of words that come last before the data, back to an empty row or a setting such as "Rate,100"."""
    paragraph: list[Row] = []
    for row in takewhile(_has_only_words, reversed(above)):
        paragraph.insert(0, row)
        if row.gaps and not _gives_units(row) and not _is_rule(row):
            break
    before = above[: len(above) - len(paragraph)][-1:]
    # A header may have numbers among its names, as "t,400,500" has. The row of units under it shows what it is.
    if paragraph and _gives_units(paragraph[0]):
        return [row for row in before if _names_time(row) and not any(map(is_moment, row.cells))] + paragraph
    return paragraph


def _refuse_faulty_data(header: Row, data: list[Row], expected: Collection[str]) -> None:
    """Refuse a header that is more likely a first row of data with a fault, since that row would be lost.

    Numbers may name columns, as in "t,400,500". Then they are whole or in order, and the other cells are names.
    """
    numbers = [float(cell.replace(",", ".")) for cell in header.cells if is_number(cell)]
    words = [cell for cell in header.cells[: header.filled] if not is_value(cell)]
    has_pandas_index = not header.cells[0] and (numbers[:2] == [0, 1] or any(row.cells[0] == "0" for row in data[:1]))
    if not words or has_pandas_index or _names_time(header) or any(word.casefold() in expected for word in words):
        return
    faulty = [word for word in words if marks_missing(word) or _MISTYPED_NUMBER.fullmatch(word)]
    if numbers:
        is_in_order = len(numbers) > 1 and len({a < b for a, b in pairwise(numbers)}) == 1
        are_like_names = is_in_order or all(number.is_integer() for number in numbers)
        labels = {cell for row in data for cell in row.cells}
        names = [word for word in words if word not in faulty and word not in labels]
        is_data = not names or (len(names) == 1 and not are_like_names)
    else:
        is_data = all(map(marks_missing, words))
    if is_data:
        raise ValueError(
            f"line {header.line} looks like a first row of data, but has {quoted((faulty or words)[0])} in place of a "
            "number. Correct it. If it is right, put a line of names such as 'x0' above the data."
        )


def _is_numbered_header(row: Row, below: list[Row], expected: Collection[str]) -> bool:
    """Tell whether the first row that looks like data is a header, such as "0,1,2,kind" from pandas."""
    columns = list(zip(*(other.cells for other in below), strict=False))
    words = [(cell, cells) for cell, cells in zip(row.cells, columns, strict=False) if cell and not is_number(cell)]
    if any(word.casefold() in expected and word not in cells for word, cells in words):
        return True
    numbers = [cell for cell in row.cells if is_number(cell)]
    if not below or len(numbers) < 2 or numbers != [str(place) for place in range(len(numbers))]:
        return False
    fractional = sum(all(is_number(cell) and not _WHOLE.fullmatch(cell) for cell in cells) for cells in columns)
    is_above_numbers = len(numbers) >= _COUNTED and any(all(map(is_number, cells)) for _, cells in words)
    signs = fractional + any(word not in cells for word, cells in words)
    if signs >= _COUNTED or is_above_numbers or len(numbers) >= _COUNTED_FAR:
        raise ValueError(
            f"line {row.line} counts from 0 to {numbers[-1]}, so it may be data or may name the columns, as pandas "
            "does. Put a line of names such as 'x0' in its place, or above it if it is data."
        )
    return False
