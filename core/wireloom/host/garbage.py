"""Pauses Python's garbage collector."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager

MANY_MODULES = 20
"""After importing fewer modules than this, a collection is too short to be worth avoiding."""
MANY_OBJECTS = 200_000
"""A pause that leaves so many new objects lets them skip the young generations, each of which would walk them all."""
MOST_SKIPPED = 1_000_000
"""Python does not count those objects towards its next full collection. So one is made after this many."""

_skipped: dict[int, int] = {}
"""How many have skipped since the last full collection, by the number of that collection."""


@contextmanager
def without_collection() -> Iterator[None]:
    """Pause the garbage collector.

    Importing and tracing make many objects and little garbage, so the collector would only walk them again and again.
    """
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            _age_if_many()
            gc.enable()


def _age_if_many() -> None:
    young = gc.get_count()[0]
    if young < MANY_OBJECTS:
        return
    collections = gc.get_stats()[-1]["collections"]
    skipped = _skipped.get(collections, 0)
    _skipped.clear()
    if skipped >= MOST_SKIPPED:
        gc.collect()
    else:
        _age_all()
        _skipped[collections] = skipped + young


def _age_all() -> None:
    # Unfreezing puts everything in the oldest generation. It must not thaw what the caller has frozen.
    if not gc.get_freeze_count():
        gc.freeze()
        gc.unfreeze()


@contextmanager
def importing() -> Iterator[None]:
    """Pause the garbage collector for an import, and let a large one's objects skip the young generations.

    They last as long as the process, so walking them there would find nothing, and take a fifth of the import's time.
    """
    module_count = len(sys.modules)
    with without_collection():
        yield
        if len(sys.modules) >= module_count + MANY_MODULES:
            _age_all()
