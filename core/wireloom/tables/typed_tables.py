"""Tables whose columns have types of their own: .npy, Parquet and .mat files, and arrays in memory."""

import pickle
import re
import subprocess
import sys
from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from wireloom.errors import DiagramError
from wireloom.tables.cells import is_moment, is_t, starts_with_time
from wireloom.tables.table_file import Column, TableChunk, TableFile, labels_of, numbers_of, parsing, reading

if TYPE_CHECKING:
    import pandas as pd
    import pyarrow


class _TypedTable(TableFile):
    """A table that is read as pandas frames."""

    @abstractmethod
    def _frames(self, columns: list[int], rows: int) -> Iterator["pd.DataFrame"]:
        """Yield pandas frames, with these positions as their column names."""

    def cells(self, column: int) -> np.ndarray:
        import pandas as pd

        with reading(self.path):
            parts = [frame[column] for frame in self._frames([column], self._rows_in_a_chunk)]
        if not sum(map(len, parts)):
            raise DiagramError(f"There are no rows in {self.path}.")
        cells = pd.concat(parts)
        return np.asarray(cells.dt.tz_convert(None) if isinstance(cells.dtype, pd.DatetimeTZDtype) else cells)

    def has_dates(self, column: Column) -> bool:
        place = self.find(column)
        with reading(self.path):
            first = next(self._frames([place], 1), None)
        return first is not None and (first[place].dtype.kind in "mM" or is_moment(str(first[place].iloc[0])))

    def _chunks(self, numbers: list[int], labels: list[int], rows: int, allow_empty: bool) -> Iterator[TableChunk]:
        import pandas as pd

        start = 0
        for frame in self._frames(sorted({*numbers, *labels}), rows):
            for column in numbers:
                cells = frame[column]
                if cells.dtype.kind in "mMc":
                    raise self._bad_cell(f"row {start}", column, str(cells.iloc[0]))
                if cells.dtype.kind == "O":
                    for row in np.flatnonzero(pd.to_numeric(cells, errors="coerce").isna() & cells.notna())[:1]:
                        raise self._bad_cell(f"row {start + row}", column, str(cells.iloc[row]))
            needed = frame[labels] if allow_empty else frame
            for row, place in np.argwhere(needed.isna().to_numpy())[:1]:
                raise self._bad_cell(f"row {start + row}", needed.columns[place], "")
            start += len(frame)
            yield TableChunk(numbers_of(frame, numbers), [labels_of(frame[column].array) for column in labels])


class NpyFile(_TypedTable):
    """A NumPy array whose first axis is the rows. The fields of a structured array name the columns."""

    def __init__(self, path: Path) -> None:
        with parsing("a NumPy array of numbers"):
            array = np.lib.format.open_memmap(path, mode="r")
        if not array.ndim:
            raise ValueError("it holds one value, and not rows.")
        super().__init__(path, array.dtype.names or [str(place) for place in range(int(np.prod(array.shape[1:])))])
        self.length = len(array)

    def _frames(self, columns: list[int], rows: int) -> Iterator["pd.DataFrame"]:
        import pandas as pd

        for start in range(0, self.length, rows):
            # Mapped anew for each chunk, so that the pages already read leave memory.
            part = np.lib.format.open_memmap(self.path, mode="r")[start : start + rows]
            part = part.astype(part.dtype.newbyteorder("="))
            if part.dtype.names:
                yield pd.DataFrame({column: part[part.dtype.names[column]] for column in columns})
            else:
                yield pd.DataFrame(part.reshape(len(part), -1)[:, columns], columns=columns)


class ParquetTable(_TypedTable):
    """A Parquet file, or a folder of them that make one table."""

    def __init__(self, path: Path) -> None:
        from pyarrow import dataset, parquet

        self._folder = dataset.dataset(path, format="parquet", partitioning="hive") if path.is_dir() else None
        if self._folder is not None and not self._folder.files:
            raise ValueError("it is a folder without Parquet files.")
        schema = parquet.read_schema(path) if self._folder is None else self._folder.schema
        index = (schema.pandas_metadata or {}).get("index_columns", [])
        self._stored = [name for name in schema.names if not re.match("__index_level_|__null_dask_index__", name)]
        super().__init__(path, self._stored)
        # pandas stores an evenly spaced index as a range. In a folder, that is the range of the first file alone.
        self._range = index[0] if len(index) == 1 and isinstance(index[0], dict) and self._folder is None else None
        if self._range:
            self._add_index(str(self._range["name"] or ""))
        elif len(index) == 1 and index[0] in self._stored:
            self.index = self._stored.index(index[0])
        elif len(index) == 1 and index[0] in schema.names:
            self._stored.append(index[0])
            self._add_index("")

    def _batches(self, names: list[str], rows: int) -> Iterator["pyarrow.RecordBatch"]:
        from pyarrow import parquet

        if self._folder is None:
            with parquet.ParquetFile(self.path) as file:
                yield from file.iter_batches(rows, columns=names)
            return
        for part in sorted(self._folder.get_fragments(), key=lambda part: _in_counting_order(part.path)):
            yield from part.to_batches(self._folder.schema, columns=names, batch_size=rows, batch_readahead=1)

    def _frames(self, columns: list[int], rows: int) -> Iterator["pd.DataFrame"]:
        stored = [column for column in columns if column < len(self._stored)]
        start = 0
        for batch in self._batches([self._stored[column] for column in stored or [0]], rows):
            frame = batch.to_pandas(ignore_metadata=True).set_axis(stored or [0], axis=1)
            if self._range and self.index in columns:
                frame[self.index] = self._range["start"] + self._range["step"] * np.arange(start, start + len(frame))
            start += len(frame)
            if len(frame):
                yield frame[columns]


def _in_counting_order(name: str) -> list[str | int]:
    """Return a key that sorts "part.2" before "part.10"."""
    return [int(piece) if place % 2 else piece for place, piece in enumerate(re.split(r"(\d+)", name))]


class ArrayTable(_TypedTable):
    """Named arrays in memory. `path` says where they are from. `index` is a pandas index that goes with them."""

    def __init__(self, path: Path, arrays: Sequence[tuple[str, Any]], index: "pd.Index | None" = None) -> None:
        super().__init__(path, [name for name, _ in arrays])
        self.arrays = [array for _, array in arrays]
        if index is not None and index.nlevels == 1:
            name = "" if index.name is None or index.name in self.columns else str(index.name)
            self._add_index(name)
            self.arrays.append(index)

    def cells(self, column: int) -> np.ndarray:
        array = self.arrays[column]
        dtype = getattr(array, "dtype", None)
        # Plain numbers need no frame, which takes longer than several runs of a small fit.
        is_plain = isinstance(dtype, np.dtype) and dtype.kind in "iuf" and not np.ma.isMaskedArray(array)
        return np.asarray(array) if is_plain and array.ndim == 1 and array.size else super().cells(column)

    def _frames(self, columns: list[int], rows: int) -> Iterator["pd.DataFrame"]:
        import pandas as pd

        arrays = {column: self.arrays[column] for column in columns}
        shapes = {self.titles[column]: np.shape(array) or (1,) for column, array in arrays.items()}
        if len(set(shapes.values())) > 1 or any(len(shape) != 1 for shape in shapes.values()):
            raise DiagramError(f"The columns of {self.path} must be lists of one length, but have the shapes {shapes}.")
        frame = pd.DataFrame({column: _as_series(array) for column, array in arrays.items()})
        for start in range(0, len(frame), rows):
            yield frame.iloc[start : start + rows]


def _as_series(array: Any) -> "pd.Series":
    """Return a column of any kind as a series with plain row numbers. A masked cell is missing."""
    import pandas as pd

    return pd.Series(array if isinstance(array, pd.Series | pd.Index) else np.atleast_1d(array)).reset_index(drop=True)


_MAT_READER = """
import io, pickle, sys
from scipy.io import loadmat
pickle.dump(loadmat(io.BytesIO(sys.stdin.buffer.read()), simplify_cells=True), sys.stdout.buffer)
"""


def _mat_variables(path: Path) -> dict[str, Any]:
    """Read a MATLAB file in a process of its own, since SciPy's reader can crash on a damaged one."""
    done = subprocess.run([sys.executable, "-P", "-c", _MAT_READER], input=path.read_bytes(), capture_output=True)
    if done.returncode:
        raise ValueError(done.stderr.decode(errors="replace").strip().rpartition("\n")[2] or "it cannot be parsed")
    return pickle.loads(done.stdout)


class MatFile(ArrayTable):
    """The arrays of numbers in a MATLAB file.

    A vector is a column, a matrix `x` gives the columns "x[0]", "x[1]" and so on, and a field of a struct `s` is
    "s.field". A file with a single matrix is a table without a header. Scalars and text are no columns.
    """

    def __init__(self, path: Path) -> None:
        with parsing("a MATLAB file of version 7 or older, as save(..., '-v7') writes"):
            variables = {name: value for name, value in _mat_variables(path).items() if name[0] != "_"}
        while len(variables) == 1 and isinstance(only := next(iter(variables.values())), dict):
            variables = only
        arrays = dict(_numeric_arrays(variables, prefix=""))
        if not arrays:
            raise ValueError("it has no vector or matrix of numbers. Save a MATLAB table with writetable, as CSV.")
        lengths = [len(array) for name, array in arrays.items() if is_t(name) or starts_with_time(name)]
        columns: list[tuple[str, np.ndarray]] = []
        for name, array in arrays.items():
            if array.ndim == 2 and len(array) not in lengths and array.shape[1] in lengths:
                array = array.T
            for place, index in enumerate(np.ndindex(array.shape[1:])):
                title = str(place) if index and len(arrays) == 1 else name + "".join(f"[{i}]" for i in index)
                columns.append((title, array[:, *index]))
        super().__init__(path, columns)
        first, *others = arrays.values()
        is_wide_matrix = not others and first.ndim == 2 and first.shape[1] > len(first)
        self._may_have_times_in_a_row = is_wide_matrix and bool(np.all(first[0, 1:] >= first[0, :-1]))

    def cells(self, column: int) -> np.ndarray:
        if self._may_have_times_in_a_row:
            raise DiagramError(
                f"The matrix in {self.path} may have its times in the first row, as Simulink's To File writes them. "
                "Transpose it, or save the times as a variable t of their own."
            )
        return super().cells(column)


def _numeric_arrays(variables: Mapping[str, Any], prefix: str) -> Iterator[tuple[str, np.ndarray]]:
    """Yield the name and the value of each array of numbers, those in structs too."""
    for name, value in variables.items():
        if isinstance(value, dict):
            yield from _numeric_arrays(value, f"{prefix}{name}.")
        elif isinstance(value, list) and all(isinstance(item, dict) for item in value):
            yield from _numeric_arrays({f"{name}[{place}]": item for place, item in enumerate(value)}, prefix)
        elif isinstance(value, np.ndarray) and value.dtype.kind in "biufc" and value.size > 1:
            yield prefix + name, value.astype(value.dtype.newbyteorder("="), copy=False)
