"""What studies need of a block that presents training examples, such as the library's Patterns."""

from collections.abc import Iterator
from typing import Any, Protocol, runtime_checkable

import numpy as np

from wireloom.compiler.flatten.flat import Flat
from wireloom.errors import DiagramError

_NUMBERS_AT_ONCE = 2**21


@runtime_checkable
class ExampleSource(Protocol):
    """A specialized block with the output `x`, and perhaps `target`. Its field `rows` lists the rows to use.

    If the target is one-hot, the block's `classes` has the label of each element. If the block has `names`, they
    name the elements of x.
    """

    def used_rows(self) -> np.ndarray:
        """Return the numbers of the rows in use."""

    def outputs_at(self, rows: Any) -> dict[str, Any]:
        """Return each output for an array of row numbers, as (rows, *shape)."""


def only_source(flat: Flat, purpose: str) -> tuple[str, ExampleSource]:
    """Return the path and the block of a diagram's one source of examples."""
    found = {path: entry.block for path, entry in flat.blocks.items() if isinstance(entry.block, ExampleSource)}
    if len(found) != 1:
        raise DiagramError(f"{purpose} needs one Patterns block, but the diagram has: {', '.join(found) or 'none'}.")
    return found.popitem()


def classes_of(source: ExampleSource) -> tuple[Any, ...] | None:
    """Return the label of each element of a one-hot target, or None if the target is not one-hot."""
    return getattr(source, "classes", None)


def in_parts(source: ExampleSource, rows: np.ndarray) -> Iterator[dict[str, np.ndarray]]:
    """Yield the outputs for some rows, a few megabytes at a time."""
    step = max(1, _NUMBERS_AT_ONCE // sum(value.size for value in source.outputs_at(rows[:1]).values()))
    for start in range(0, len(rows), step):
        yield source.outputs_at(rows[start : start + step])
