"""What a table in a file is to its users, whatever its format."""

import csv
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from wireloom.errors import DiagramError, did_you_mean, quoted
from wireloom.host.files_read import digest_of, files_at
from wireloom.tables.cells import is_moment, split_unit

if TYPE_CHECKING:
    import pandas as pd

Column = str | int
"""A column's name, whatever its case and surrounding spaces, or its position from 0."""

_CELLS_IN_A_CHUNK = 1 << 19
"""As float64, a chunk then takes 4 MiB."""
_NUMBER_OR_LABEL = (
    "Only a 'target' of Patterns with 'one_hot' can be text. "
    "Leave the column out by naming the others in 'columns', give the cell a number"
)


class Labels(NamedTuple):
    """A column of text, as each row's position among some `names`. These may repeat, and some may be unused."""

    codes: np.ndarray
    names: list[str]

    def texts(self) -> list[str]:
        """Return the label of each row."""
        return [self.names[code] for code in self.codes.tolist()]


class TableChunk(NamedTuple):
    """Some rows of a table: float64 `numbers` as (rows, columns asked for), and `labels` for each column asked for."""

    numbers: np.ndarray
    labels: list[Labels]

    def rows(self, span: slice) -> "TableChunk":
        """Return a chunk of only these rows."""
        return TableChunk(self.numbers[span], [Labels(codes[span], names) for codes, names in self.labels])


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn the errors of the system and of parsers into a `DiagramError` that names the file."""
    try:
        yield
    except (OSError, ValueError, EOFError, csv.Error) as error:
        raise DiagramError(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}") from None


@contextmanager
def parsing(kind: str) -> Iterator[None]:
    """Turn the errors of a library's parser, which are of any type for a damaged file, into a `ValueError`."""
    try:
        yield
    except (FileNotFoundError, PermissionError, ImportError, MemoryError):
        raise
    except Exception as error:
        raise ValueError(f"it is damaged, or is not {kind} ({error}).") from None


class TableFile(ABC):
    """A table in a file. `columns` has its names. A faulty row or cell is a `DiagramError`, and never left out."""

    def __init__(self, path: Path, columns: Sequence[str], units: Sequence[str] = ()) -> None:
        self.path = path
        self.columns = tuple(name.strip() for name in columns)
        self.titles = self.columns
        """The names of the columns, and then that of a pandas index which is stored apart from them."""
        self.units = (*units, *[""] * len(columns))[: len(columns)]
        """For each title, its cell in the row of units, or ""."""
        self.index = 0 if self.columns[:1] == ("",) else None
        """The position of the pandas index, if there is one."""

    def _add_index(self, name: str) -> None:
        """Give the position after the columns to a pandas index that is stored apart from them."""
        self.index = len(self.columns)
        self.titles += (name.strip(),)
        self.units += ("",)

    @property
    def size(self) -> int:
        """The bytes that the table takes on disk."""
        return sum(file.stat().st_size for file in files_at(self.path))

    @property
    def digest(self) -> str | None:
        """A hash of the table's present content on disk."""
        return digest_of(self.path)

    @property
    def named(self) -> list[int]:
        """The positions of all columns, except a first one without a name, where R and pandas number the rows."""
        return [place for place, name in enumerate(self.columns) if name or place]

    def find(self, column: Column) -> int:
        """Return a column's position. A name may leave out a unit in brackets, and "index" is the pandas index."""
        if isinstance(column, str):
            found = _matches(self.titles, column.strip())
            found = found or _matches([split_unit(title)[0] for title in self.titles], column.strip())
            if not found and column == "index" and self.index is not None:
                found = [self.index]
        else:
            found = [column] if 0 <= column < len(self.titles) else []
        if len(found) > 1:
            raise DiagramError(f"{self.path} has {len(found)} columns named {column!r}. Rename one, or use positions.")
        if not found:
            hint = did_you_mean(str(column), self.columns)
            raise DiagramError(f"{self.path} has no column {column!r}.{hint} It has {quoted(list(self.columns))}.")
        return found[0]

    def numbers(self, columns: Sequence[Column] | None = None, allow_empty: bool = False) -> np.ndarray:
        """Return these columns, by default all that are `named`, as float64 of shape (rows, columns).

        With `allow_empty`, a cell that is empty or says that its value is missing gives NaN.
        """
        chunks = self.chunks(self.named if columns is None else columns, allow_empty=allow_empty)
        return np.concatenate([chunk.numbers for chunk in chunks])

    @abstractmethod
    def cells(self, column: int) -> np.ndarray:
        """Return a column in its own type: numbers, NumPy's dates or durations, or objects such as dates in text."""

    def has_dates(self, column: Column) -> bool:
        """Say whether a column starts with a date, a time of day or a duration."""
        return is_moment(next(self.chunks((), [column], rows=1)).labels[0].texts()[0])

    def labels(self, column: Column) -> list[str]:
        """Return a column as text, without surrounding spaces."""
        return [text for chunk in self.chunks((), [column]) for text in chunk.labels[0].texts()]

    def chunks(
        self, numbers: Sequence[Column], labels: Sequence[Column] = (), rows: int = 0, allow_empty: bool = False
    ) -> Iterator[TableChunk]:
        """Yield these columns in order, at most `rows` rows at a time. By default, a chunk takes a few megabytes."""
        number_places = [self.find(column) for column in numbers]
        label_places = [self.find(column) for column in labels]
        total = 0
        with reading(self.path):
            for chunk in self._chunks(number_places, label_places, rows or self._rows_in_a_chunk, allow_empty):
                total += len(chunk.numbers)
                if len(chunk.numbers):
                    yield chunk
        if not total:
            raise DiagramError(f"{self.path} has no rows of data.")

    @property
    def _rows_in_a_chunk(self) -> int:
        return max(1, _CELLS_IN_A_CHUNK // max(1, len(self.columns)))

    @abstractmethod
    def _chunks(self, numbers: list[int], labels: list[int], rows: int, allow_empty: bool) -> Iterator[TableChunk]:
        """Yield the columns at these positions, at most `rows` rows at a time."""

    def _bad_cell(self, where: str, column: int, cell: str, remedy: str = _NUMBER_OR_LABEL) -> DiagramError:
        found = f"holds {quoted(cell)}. {remedy}" if cell else "is empty. Fill it in"
        name = self.titles[column] or column
        return DiagramError(f"In {where} of {self.path}, column {name!r} {found}, or remove the row.")


def _matches(names: Sequence[str], wanted: str) -> list[int]:
    """Return the positions of a name, or if there are none, its positions in any case."""
    alike = [place for place, name in enumerate(names) if name.casefold() == wanted.casefold()]
    return [place for place in alike if names[place] == wanted] or alike


def labels_of(cells: "pd.api.extensions.ExtensionArray") -> Labels:
    """Return the labels in a pandas array that has no missing values."""
    codes, distinct = cells.factorize()
    return Labels(codes, [str(name).strip() for name in distinct.to_numpy().astype(str)])


def numbers_of(frame: "pd.DataFrame", columns: list[int]) -> np.ndarray:
    """Return columns of a pandas frame, by name, as float64."""
    if frame.columns.tolist() != columns:
        frame = frame.take(frame.columns.get_indexer(columns), axis=1)
    return np.asarray(frame.to_numpy(np.float64, copy=True))
