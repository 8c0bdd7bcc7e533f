"""The diagrams that have been read from files during one compile."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

from wireloom.model.diagram import Diagram

loaded_diagrams: ContextVar[dict[tuple[Path, bool], Diagram] | None] = ContextVar("loaded", default=None)
"""Each diagram by its file, and by whether that was trusted. None outside a compile."""


@contextmanager
def reading_each_file_once() -> Iterator[None]:
    """Let `load` return the same diagram for the same file, so that a subsystem used many times is read once."""
    token = loaded_diagrams.set({})
    try:
        yield
    finally:
        loaded_diagrams.reset(token)
