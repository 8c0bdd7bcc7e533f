"""Checks of fields that several blocks share.

Each check raises a `ValueError` that names the field, and most take the fields as keywords: `positive(tau=self.tau)`.
Optional fields that are None pass.
"""

import math
from collections.abc import Iterator, Mapping
from contextlib import suppress

import numpy as np

import wireloom as wl

MOST_ELEMENTS = 2**27
"""The limit on an array that a block allocates from its fields. It is the same as for any signal."""
_ROUNDING = 1e-10
"""The asymmetry and the negative eigenvalue that are put down to rounding, in a matrix with a unit diagonal."""


def positive(**fields: wl.Param | None) -> None:
    for name, value in fields.items():
        if value is not None and not np.all(np.greater(value, 0)):
            raise ValueError(f"Its {name!r} must be above 0, but is {value}.")


def not_negative(**fields: wl.Param | None) -> None:
    for name, value in fields.items():
        if value is not None and np.any(np.less(value, 0)):
            raise ValueError(f"Its {name!r} must be 0 or above, but is {value}.")


def one_number(**fields: wl.Param | None) -> None:
    for name, value in fields.items():
        if value is not None and np.ndim(value):
            raise ValueError(f"Its {name!r} must be one number, but has the shape {np.shape(value)}.")


def in_order(**pair: wl.Param | None) -> None:
    """Check that the first of two fields is not above the second."""
    (first, low), (second, high) = pair.items()
    if low is not None and high is not None and np.any(np.greater(low, high)):
        raise ValueError(f"Its {first!r} ({low}) is above its {second!r} ({high}). Swap them.")


def covariance(**fields: np.ndarray) -> None:
    """Check that each field is a covariance matrix: square, symmetric and positive semidefinite."""
    for name, matrix in fields.items():
        if not _is_covariance(matrix):
            raise ValueError(
                f"Its {name!r} is not a covariance matrix: it must be square and symmetric, "
                "with no negative eigenvalue."
            )


def _is_covariance(matrix: np.ndarray) -> bool:
    rows, columns = np.shape(matrix)
    if rows != columns:
        return False
    # Scaled to a unit diagonal, so that the tolerance does not depend on each element's unit.
    scale = np.sqrt(np.abs(np.diag(matrix)))
    scale = np.where(scale > 0, scale, 1.0)
    scaled = matrix / np.outer(scale, scale)
    return np.allclose(scaled, scaled.T, rtol=0, atol=_ROUNDING) and np.linalg.eigvalsh(scaled).min() > -_ROUNDING


def over_samples(over: str, **fields: wl.Param | str | None) -> None:
    """Check that fields which only a probe over samples uses are not set on a probe over replicas."""
    for name, value in fields.items():
        if value is not None and over != "samples":
            raise ValueError(f"Its {name!r} has no meaning across replicas. Remove it, or set over = 'samples'.")


def constant(block: wl.Block, *names: str, why: str) -> None:
    """For `specialize`: check that none of these fields follows a signal. `why` has the reason and a remedy."""
    for name in filter(block.follows, names):
        raise ValueError(f"Its {name!r} cannot follow a signal, since {why}.")


def single_numbers(block: wl.Block, *names: str) -> list[float]:
    """Return these fields for another library. Raise `DiagramError` if any is a formula or an array."""
    values = [getattr(block, name) for name in names]
    for name, value in zip(names, values, strict=True):
        if isinstance(value, str) or np.ndim(value):
            raise wl.DiagramError(f"Cannot convert a block whose {name!r} is a formula or an array. Give it a number.")
    return values


def formulas_by_name(table: Mapping[str, object]) -> Iterator[tuple[str, str]]:
    """Yield the formulas among a table's values and their lists, each after its key. Bad text is reported later."""
    for name, value in table.items():
        for text in value if isinstance(value, list | tuple) else [value]:
            if isinstance(text, str):
                with suppress(wl.DiagramError):
                    yield name, wl.Formula(text)


def file_or_arrays(file: object, **arrays: object) -> None:
    """Check that a block is given either a file or all of these arrays, and not both."""
    if any((array is None) == (file is None) for array in arrays.values()):
        raise ValueError(f"It needs either a 'file', or both {' and '.join(map(repr, arrays))}.")


def rising_grid(name: str, grid: np.ndarray, may_repeat: bool = False) -> None:
    """Check that the field `name` is a list of finite numbers, each greater than the last or a repeat of it."""
    if grid.ndim != 1 or not grid.size or not np.isfinite(grid).all():
        raise ValueError(f"Its {name!r} must be a list of finite numbers, with at least one.")
    for place in np.flatnonzero(np.diff(grid) < 0 if may_repeat else np.diff(grid) <= 0)[:1]:
        raise ValueError(
            f"Its {name!r} must rise, but {grid[place + 1]} follows {grid[place]} at index {place + 1}. "
            f"Sort them{'' if may_repeat else ' and remove repeats'}."
        )


def array_size(name: str, *lengths: int) -> None:
    """Refuse an array with these axis lengths if it is too large. The first length is the value of the field `name`."""
    positive(**{name: lengths[0]})
    if (count := math.prod(lengths)) > MOST_ELEMENTS:
        raise ValueError(f"Its {name!r} calls for {count:,} elements, but the limit is {MOST_ELEMENTS:,}")
