"""Pauses of the garbage collector."""

import gc
import weakref

from wireloom.host import garbage


class Cycle:
    def __init__(self):
        self.own = self


def test_the_garbage_of_large_compiles_is_collected_in_the_end(monkeypatch):
    monkeypatch.setattr(garbage, "MANY_OBJECTS", 1000)
    monkeypatch.setattr(garbage, "MOST_SKIPPED", 5000)
    monkeypatch.setattr(garbage, "_skipped", {})
    dropped = []
    for _ in range(8):
        with garbage.without_collection():
            dropped += [weakref.ref(Cycle()) for _ in range(1500)]
    assert gc.isenabled()
    assert dropped[0]() is None
