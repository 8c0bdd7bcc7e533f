"""What a long search shows while it runs."""

import sys
import time
from typing import TYPE_CHECKING, Self

from wireloom.model.settings import Settings
from wireloom.run.progress import PATIENCE

if TYPE_CHECKING:
    from rich.status import Status


class SearchProgress:
    """The number of runs and the lowest cost, which appear once a search in a terminal has taken a while."""

    def __init__(self, title: str, settings: Settings) -> None:
        self._title = title
        in_terminal = bool(sys.stderr and sys.stderr.isatty() and not settings.debug)
        self._is_wanted = in_terminal if settings.progress is None else settings.progress is True
        self._report = settings.progress if callable(settings.progress) else None
        self._due = time.monotonic() + PATIENCE
        self._status: Status | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._status:
            self._status.stop()

    def show(self, runs: int, lowest: float) -> None:
        """Note how far the search has got. A `progress` function is told 0, as the end is unknown, and may cancel."""
        if self._report and self._report(0.0) is False:
            raise KeyboardInterrupt
        if not self._is_wanted or time.monotonic() < self._due:
            return
        from rich import console, markup

        text = f"{markup.escape(self._title)}: {runs:,} runs, lowest cost {lowest:.6g}"
        if self._status is None:
            self._status = console.Console(stderr=True).status(text)
            self._status.start()
        self._status.update(text)
