"""Saving a result, and the writers of the formats that Wireloom brings."""

import os
import re
import zipfile
from collections.abc import Callable
from itertools import chain, count
from pathlib import Path
from typing import Any

import numpy as np

from wireloom import plugins
from wireloom.errors import WireloomError
from wireloom.host.atomic import atomic_write
from wireloom.host.npy_archives import add_arrays
from wireloom.host.optional_imports import optional
from wireloom.results.exports import LabelledResult
from wireloom.results.result import Result

_MATLAB_NAME_LENGTH = 63
_MATLAB_VARIABLE_BYTES = 2**31
"""MATLAB reads no larger variable from a file of version 7 or older."""
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def writer_of(path: str | os.PathLike[str]) -> Callable[[Result, Path], object]:
    """Return the writer for a file's suffix. Raise `WireloomError` if there is none, or if its library is missing."""
    writers, suffix = plugins.result_writers(), Path(path).suffix.lower()
    if suffix not in writers:
        raise WireloomError(f"Cannot save {os.fspath(path)!r}: a result's file ends in one of {', '.join(writers)}.")
    if suffix == ".nc":
        optional("xarray", "A .nc file")
    return writers[suffix]


def save(result: Result, path: str | os.PathLike[str]) -> None:
    """Write a result atomically. Every writer, a plugin's too, gets a temporary file that then replaces the target."""
    write = writer_of(path)
    with atomic_write(path) as temporary:
        write(result, temporary)


def _as_text(cell: object) -> object:
    """Put an apostrophe before text that a spreadsheet would otherwise run as a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(_FORMULA_STARTS) else cell


def write_csv(result: Result, path: Path) -> None:
    """Write the table, with the shortest digits that read back as the same numbers."""
    table = result.to_pandas()
    for name in table.select_dtypes(exclude=["number", "bool"]):
        table[name] = table[name].map(_as_text)
    table.rename(columns=_as_text).to_csv(path, index=False, na_rep="nan")


def write_parquet(result: Result, path: Path) -> None:
    """Write the table of `Result.to_pandas`."""
    result.to_pandas().to_parquet(path, index=False)


def _named_arrays(result: Result) -> dict[str, np.ndarray]:
    """Return the seed and every array, under the names that `to_xarray` gives them."""
    arrays = LabelledResult(result)
    everything = arrays.everything()
    named = arrays.axes_of(everything) | {name: array.values for name, array in everything.items()}
    return {"seed": np.array(str(result.seed))} | named


def write_npz(result: Result, path: Path) -> None:
    """Write every array."""
    with zipfile.ZipFile(path, "w") as archive:
        add_arrays(archive, _named_arrays(result))


def write_netcdf(result: Result, path: Path) -> None:
    """Write the dataset of `Result.to_xarray`."""
    # Made in memory, since HDF5 crashes the interpreter when a write to its file fails.
    path.write_bytes(result.to_xarray().to_netcdf())


def write_mat(result: Result, path: Path) -> None:
    """Write every array for MATLAB, with vectors as columns. A name such as "final.x" is a field of a struct."""
    from scipy.io import savemat

    variables = _as_structs(_named_arrays(result))
    for name, value in variables.items():
        if _bytes_in(value) >= _MATLAB_VARIABLE_BYTES:
            raise WireloomError(f"{name!r} takes 2 GiB or more, which a .mat file cannot hold. Save as .npz or .nc.")
    with path.open("wb") as file:
        savemat(file, variables, long_field_names=True, oned_as="column")


def _as_structs(arrays: dict[str, np.ndarray]) -> dict[str, Any]:
    """Nest arrays by the dots in their names, under names that MATLAB allows.

    Where a name stands for an array and for a struct too, the struct's name gains an underscore.
    """
    members: dict[str, dict[str, np.ndarray]] = {}
    entries: list[tuple[str, Any]] = []
    for name, array in arrays.items():
        head, dot, rest = name.partition(".")
        if dot:
            members.setdefault(head, {})[rest] = array
        else:
            entries.append((name, array.astype(object) if array.dtype.kind == "U" and array.ndim else array))
    entries += [(name, _as_structs(inner)) for name, inner in members.items()]
    struct: dict[str, Any] = {}
    for name, value in sorted(entries, key=lambda entry: _matlab_name(entry[0]) != entry[0]):
        legal = _matlab_name(name)
        candidates = chain([legal, f"{legal}_"], (f"{legal[:-8] or legal}_{number}" for number in count(2)))
        struct[next(free for free in candidates if free not in struct and len(free) <= _MATLAB_NAME_LENGTH)] = value
    return struct


def _matlab_name(name: str) -> str:
    """Return a name that starts with a letter, and has only ASCII letters, digits and underscores."""
    name = re.sub(r"\W", "_", name, flags=re.ASCII)
    return (name if name[:1].isalpha() else f"x{name}")[:_MATLAB_NAME_LENGTH]


def _bytes_in(value: np.ndarray | dict[str, Any]) -> int:
    return sum(map(_bytes_in, value.values())) if isinstance(value, dict) else value.nbytes


WRITERS = {".csv": write_csv, ".npz": write_npz, ".parquet": write_parquet, ".mat": write_mat, ".nc": write_netcdf}
