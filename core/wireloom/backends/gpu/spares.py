"""Keeps memory that has been used, for the next chunk or run. The driver's own freeing waits for every kernel."""

from collections.abc import Callable
from contextlib import suppress

MOST_SPARES = 256


class Spares:
    """The addresses and sizes of idle allocations, of up to `most_words` in all. The oldest go to `free`.

    It has no lock, since a finalizer may call it at any point of any thread. Each change is one operation on a dict.
    """

    def __init__(self, most_words: int, free: Callable[[int], None]) -> None:
        self._most_words = most_words
        self._free = free
        self._words_at: dict[int, int] = {}

    def take(self, words: int) -> int | None:
        """Return the address of an allocation of this size, if there is one."""
        for address, size in reversed(self._words_at.copy().items()):
            if size == words and (found := self._words_at.pop(address, None)):
                if found == words:
                    return address
                self.put(address, found)  # The address has been freed and allocated again meanwhile.
        return None

    def put(self, address: int, words: int) -> None:
        """Keep an allocation that nothing uses any more."""
        if words > self._most_words:
            self._free(address)
            return
        self._words_at[address] = words
        self.trim(self._most_words)

    def trim(self, most_words: int) -> bool:
        """Free the oldest allocations, until the others have at most so many words. Tell whether any were freed."""
        has_freed = False
        while sum((kept := self._words_at.copy()).values()) > most_words or len(kept) > MOST_SPARES:
            with suppress(KeyError):
                del self._words_at[oldest := next(iter(kept))]
                self._free(oldest)
            has_freed = True
        return has_freed
