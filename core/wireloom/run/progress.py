"""A run's progress: a bar, once a run in a terminal has taken a while, or calls of the user's function."""

import sys
import threading
import time
from typing import Any, Self

from wireloom.run.driver import Chunk
from wireloom.run.job import Job

PATIENCE = 1.0
"""The seconds after which the bar appears."""


class Progress:
    """Counts the replicas that are done, and the parts of those that are running."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._due = time.monotonic() + PATIENCE
        self._report = job.settings.progress if callable(job.settings.progress) else None
        self._total = (job.replicas or 1) if job.ensemble else 1
        self._fraction = 0.0
        self._done = 0
        self._running: dict[int, float] = {}
        self._bar: Any = None
        self._lock = threading.Lock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: object, *exception: object) -> None:
        if self._bar:
            self._bar.stop()
        if error_type is None and self._report is not None and self._fraction < 1:
            self._report(1.0)

    def running(self, chunk: Chunk) -> None:
        """Note how far a chunk has got."""
        if self._is_shown():
            start, end = self._job.settings.t_start, self._job.settings.t_end or 0.0
            time_passed = chunk.memory.total(chunk.loop.replica.t) - start * chunk.count
            self._running[chunk.first] = chunk.batch * chunk.count + time_passed / (end - start or 1.0)
            self._show()

    def finished(self, first: int, count: int) -> None:
        """Note that some replicas are done."""
        self._done += count
        for begun in list(self._running):
            if first <= begun < first + count:
                del self._running[begun]
        if self._is_shown():
            self._show()

    def _is_shown(self) -> bool:
        if self._report is not None:
            return True
        wanted = self._job.settings.progress
        if wanted is False or time.monotonic() < self._due:
            return False
        return bool(wanted or (sys.stderr and sys.stderr.isatty() and not self._job.settings.debug))

    def _show(self) -> None:
        with self._lock:
            done = self._done + sum(self._running.copy().values())
            if self._report is not None:
                self._fraction = min(max(self._fraction, float(done) / self._total), 1.0)
                if self._report(self._fraction) is False:
                    raise KeyboardInterrupt  # The run then ends as it does for Ctrl-C, with its result so far.
                return
            if self._bar is None:
                from rich import console, markup, progress

                self._bar = progress.Progress(
                    console=console.Console(stderr=True), transient=True, redirect_stdout=False
                )
                self._task = self._bar.add_task(markup.escape(self._job.build.flat.name), total=self._total)
                self._bar.start()
            self._bar.update(self._task, completed=done)
