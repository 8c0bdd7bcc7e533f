"""The rows of a CSV file. pandas parses them, and a faulty one is found and named here."""

import csv
import io
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from wireloom.errors import DiagramError, quoted
from wireloom.model.csv_layout import UNDECODABLE, as_text, find_layout, is_number, open_text, rows_of
from wireloom.model.csv_pieces import pieces
from wireloom.model.table_file import Chunk, TableFile, chunk_of
from wireloom.threads import on_threads, usable_cores

_MOST_THREADS = 6


def _chunk_of_cells(frame: Any, numbers: list[int], labels: list[int]) -> Chunk:
    """A column that is wanted in both ways has been read as text."""
    for column in set(numbers) & set(labels):
        frame = frame.copy(deep=False)
        frame[~column] = frame[column].str.replace(",", ".").map(float)
    return chunk_of(frame, [~column if column in labels else column for column in numbers], labels)


class _Undecoded(io.IOBase):
    """Bytes for pandas' parser, which works on UTF-8. Those of a BytesIO would be decoded and encoded again."""

    def __init__(self, piece: bytes) -> None:
        self._file = io.BytesIO(piece)

    def read(self, size: int = -1) -> bytes:
        return self._file.read(size)


class CsvFile(TableFile):
    def __init__(self, path: Path, expected: set[str]) -> None:
        self.layout = find_layout(path, expected)
        self._audited: set[tuple[tuple[int, ...], ...]] = set()
        super().__init__(path, self.layout.names)

    def _chunks(self, numbers: list[int], labels: list[int], rows: int) -> Iterator[Chunk]:
        """Parse the file piece by piece, on several threads. pandas' own chunks would use one core."""

        def parse(piece: bytes) -> Chunk | bytes:
            return self._plain(piece, numbers, labels) or piece

        with self.path.open("rb") as file:
            for chunk in on_threads(parse, pieces(file, self.layout.skipped), min(usable_cores(), _MOST_THREADS)):
                if isinstance(chunk, bytes):
                    self._audit(numbers, labels)
                    chunk = self._tidied(chunk, numbers, labels)
                for start in range(0, len(chunk.numbers), rows):
                    yield Chunk(chunk.numbers[start : start + rows], chunk.labels[start : start + rows])

    def _rows(self, piece: bytes) -> Iterator[list[str]]:
        return (row.cells for row in rows_of(as_text(io.BytesIO(piece)), self.layout.separator))

    def _plain(self, piece: bytes, numbers: list[int], labels: list[int]) -> Chunk | None:
        """Return the rows of a piece, or None if one may be faulty."""
        width, first_width = len(self.columns), len(next(self._rows(piece), []))
        with suppress(ValueError):
            # pandas pads a short row with empty cells. It refuses a long one, unless that is the first.
            frame = self._frame(piece, numbers, labels, range(max(width, first_width)))
            last = set() if self._audited else {width - 1} - set(numbers)
            has_gaps = any(frame[column].hasnans for column in {*labels, *last})
            if not has_gaps and not any(frame[column].count() for column in range(width, first_width)):
                chunk = _chunk_of_cells(frame, numbers, labels)
                return None if np.isnan(chunk.numbers).any() else chunk
        return None

    def _tidied(self, piece: bytes, numbers: list[int], labels: list[int]) -> Chunk:
        """Return the rows of a piece that has passed the audit, despite its empty rows or cells."""
        width, text = len(self.columns), io.StringIO()
        *rows, end = (cells[:width] for cells in self._rows(piece + b"\nend"))
        if end != ["end"]:
            raise ValueError(f"the quotation mark before {quoted(end[-1][:20])} is not closed. Close it, or remove it.")
        csv.writer(text, delimiter=self.layout.separator).writerows(rows)
        return _chunk_of_cells(self._frame(text.getvalue().encode(), numbers, labels, range(width)), numbers, labels)

    def _frame(self, piece: bytes, numbers: list[int], labels: list[int], names: range) -> Any:
        import pandas as pd

        # From pandas 3.1 on, numbers are rounded correctly without this option, which is then deprecated.
        exact = {"float_precision": "round_trip"} if tuple(map(int, pd.__version__.split(".")[:2])) < (3, 1) else {}
        types = dict.fromkeys(numbers, np.float64) | dict.fromkeys(labels, object)
        return pd.read_csv(
            _Undecoded(piece),
            encoding_errors=UNDECODABLE,
            sep=self.layout.separator,
            decimal=self.layout.decimal,
            header=None,
            names=names,
            # Given a type for each column, pandas makes a Series of each, while the other threads wait.
            dtype=np.float64 if len(types) == len(self.columns) and not labels else types,
            keep_default_na=False,
            na_values=[""],
            skipinitialspace=b" " in piece,  # It slows the parser by a third.
            low_memory=False,
            **exact,
        )

    def _audit(self, numbers: list[int], labels: list[int]) -> None:
        """Raise an error for the first faulty row. pandas counts neither lines nor cells, so this reads once more."""
        if (tuple(numbers), tuple(labels)) in self._audited:
            return
        layout, width = self.layout, len(self.columns)
        other_mark = "." if layout.decimal == "," else ","
        with open_text(self.path) as file:
            for row in rows_of(file, layout.separator):
                if row.line <= layout.skipped:
                    continue
                if len(row.cells) < width or any(row.cells[width:]):
                    raise DiagramError(
                        f"In line {row.line} of {self.path}, the number of cells is {len(row.cells)}, but its columns "
                        f"are the {width} up to {self.columns[-1]!r}. Look for a missing or extra {layout.separator!r}."
                    )
                for column in numbers:
                    if not is_number(cell := row.cells[column]) and cell.lower() not in ("true", "false"):
                        raise self._bad_cell(f"line {row.line}", column, cell)
                    if other_mark in cell:
                        remedy = f"Write it with the file's decimal mark {layout.decimal!r} and without grouping"
                        raise self._bad_cell(f"line {row.line}", column, cell, remedy)
                for column in labels:
                    if not row.cells[column]:
                        raise self._bad_cell(f"line {row.line}", column, "")
        self._audited.add((tuple(numbers), tuple(labels)))
