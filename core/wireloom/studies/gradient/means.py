"""The mean of an array over a job's replicas, with the same bits on any number of threads."""

from collections.abc import Callable, Iterable
from contextlib import closing
from threading import Event

import numpy as np

from wireloom.host.threads import on_threads
from wireloom.run.driver import BetweenCalls, Chunk
from wireloom.run.ensemble.spans import thread_count
from wireloom.run.job import Job
from wireloom.run.progress import Progress

CHUNKS = 8
"""An ensemble is cut into about so many chunks for each thread, or more if it is large."""
MOST_PACKS = 16
"""A chunk has at most so many times the replicas that its kernel takes at once, so that its tape stays in a cache."""


class _CancelledError(Exception):
    pass


def mean_over_replicas(job: Job, run: Callable[[Chunk, BetweenCalls], np.ndarray]) -> np.ndarray:
    """Return the mean over the replicas of what `run` gives for each chunk, as (replica, element)."""
    job.backend.check()
    replicas = (job.replicas or 1) if job.ensemble else 1
    first_replica = job.settings.replica or 0
    size = _chunk_size(job, replicas)
    spans = [(first_replica + first, min(size, replicas - first)) for first in range(0, replicas, size)]
    threads = 1 if job.build.signals.callbacks else min(thread_count(job), len(spans))
    cancelled = Event()

    with Progress(job) as progress:

        def between(chunk: Chunk) -> None:
            if cancelled.is_set():
                raise _CancelledError
            progress.running(chunk)

        def run_span(span: tuple[int, int]) -> np.ndarray:
            first, count = span
            chunk = Chunk(job, count)
            chunk.start(first)
            chunk.filter_events = lambda events: events[:0]
            chunk.set_horizon(job.settings.t_end or 0.0)
            with np.errstate(all="ignore"):
                total = _tree_sum(run(chunk, between))
            progress.finished(*span)
            return total

        with closing(on_threads(run_span, spans, threads, cancelled.set)) as totals:
            return _streamed_tree_sum(totals) / replicas


def _chunk_size(job: Job, replicas: int) -> int:
    """Return a power of 2. Sums over such chunks are parts of one tree, so their size changes no bit."""
    multiple = job.kernel.chunk_multiple
    size = min(replicas // (CHUNKS * thread_count(job)), MOST_PACKS * multiple, job.kernel.largest_chunk)
    return 1 << (max(size, multiple).bit_length() - 1)


def _tree_sum(rows: np.ndarray) -> np.ndarray:
    """Add up neighbouring rows, and then neighbouring sums."""
    while len(rows) > 1:
        pairs = rows[: len(rows) - 1 : 2] + rows[1::2]
        rows = np.concatenate([pairs, rows[-1:]]) if len(rows) % 2 else pairs
    return rows[0]


def _streamed_tree_sum(rows: Iterable[np.ndarray]) -> np.ndarray:
    """Return what `_tree_sum` does, holding only one row for each level of the tree."""
    pending: list[np.ndarray] = []
    with np.errstate(all="ignore"):
        for count, row in enumerate(rows, 1):
            pending.append(row)
            for _ in range((count & -count).bit_length() - 1):
                pending[-2:] = [pending[-2] + pending[-1]]
        return sum(pending[-2::-1], pending[-1])
