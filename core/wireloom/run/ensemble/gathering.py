"""Many replicas, run in chunks and merged in order."""

import threading
from collections.abc import Callable, Generator
from contextlib import closing
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from wireloom.errors import Interrupted, SimulationError
from wireloom.host.memory_limits import check_fits
from wireloom.host.threads import on_threads
from wireloom.results.entity_logs import LogColumns, entity_tables
from wireloom.results.result import Result
from wireloom.run.driver import BetweenCalls, Chunk
from wireloom.run.ensemble.chunk_result import ChunkResult, Room
from wireloom.run.ensemble.chunk_runner import ChunkRunner, Outlet
from wireloom.run.ensemble.pieces import piece_size
from wireloom.run.ensemble.probing import SummaryTree, reducers_of
from wireloom.run.ensemble.spans import Sizes, held_at_once, sizes_of, spans_of, thread_count
from wireloom.run.job import Job
from wireloom.run.progress import Progress
from wireloom.run.result_builder import check_probes_fit, make_result, summarize


def runner_of(
    job: Job, sizes: Sizes | None = None, outlet: Outlet | None = None
) -> Callable[[int, int, BetweenCalls | None], ChunkResult]:
    """Return what runs a span of replicas: together, or one by one if each needs a SimPy environment."""
    if job.has_processes:
        from wireloom.run.ensemble.one_by_one import run_one_by_one

        return partial(run_one_by_one, job)
    return ChunkRunner(job, sizes, outlet)


class _CancelledError(Exception):
    pass


def _chunks(job: Job, sizes: Sizes, progress: Progress, gathered: "_Gathered") -> Generator[ChunkResult, None, None]:
    """Yield the finished chunks in order, from wherever they run. Each is stored first, on its own thread."""
    settings, store = job.settings, gathered.store
    count = -(-(job.replicas or 1) // sizes.chunk)
    threads = min(thread_count(job), count)
    spans = spans_of(job, sizes, threads)
    nodes = job.build.assembly.nodes
    is_all_python = job.has_processes or (nodes is not None and nodes.runs_python)
    if settings.executor is not None or (is_all_python and threads > 1 and not settings.debug):
        from wireloom.run.ensemble.workers import on_workers

        with closing(on_workers(job, spans, count)) as chunks:
            yield from map(store, chunks)
        return
    cancelled = threading.Event()

    def between(chunk: Chunk) -> None:
        if cancelled.is_set():
            raise _CancelledError
        progress.running(chunk)

    if job.build.signals.callbacks or job.has_processes:
        threads = 1
    run = runner_of(job, sizes, gathered.outlet)
    yield from on_threads(lambda span: store(run(*span, between)), spans, threads, cancelled.set)


class _Gathered:
    """The chunks so far, as one."""

    def __init__(self, job: Job) -> None:
        self.job, self.count, self.replicas = job, 0, job.replicas or 1
        self.t = job.all_times()
        final_words = self.replicas * sum(variable.size for variable in job.kept_finals)
        check_fits(final_words, "The final values", "Set 'keep_final' to false.")
        self.outlet = Outlet(Room.of(job, self.replicas), {})
        # A merge has three summaries at once, the tree has one at each level, and each thread has more in the making.
        size, pieces = held_at_once(job), -(-job.runs_per_point // piece_size(job))
        threads = min(thread_count(job), -(-self.replicas // size))
        copies = 2 + pieces.bit_length() + min(threads * -(-size // piece_size(job)), pieces)
        check_probes_fit(job, len(self.t) * (self.replicas // job.runs_per_point), copies)
        reducers_of(job)  # Before the threads start, which would each compile them.
        self.summaries = SummaryTree(job)
        self.returned: list[Any] = []
        self.events: list[np.ndarray] = []
        self.entity_logs: list[LogColumns] = []
        self.stats = {"steps": 0, "rejections": 0, "events": 0}
        self.ended: dict[str, np.ndarray] = {}

    def store(self, done: ChunkResult) -> ChunkResult:
        """Put a chunk's recordings and final values in their place. Any thread may do so, in any order of chunks."""
        room, baseline = self.outlet.room.part(done.first, done.count), self.job.baseline
        if done.room:
            for whole, part in zip(chain(*room), chain(*done.room), strict=True):
                whole[...] = part
            done.room = None
        if baseline is not None:
            for rows, place in zip(room.recorded, self.job.build.assembly.recorded.values(), strict=True):
                with np.errstate(invalid="ignore"):
                    rows -= place.extract(baseline[: rows.shape[1]])
        return done

    def add(self, done: ChunkResult) -> None:
        """Take the rest of the next chunk in order, which has been stored."""
        span, job = slice(done.first, done.first + done.count), self.job
        for name, part in done.ended.items():
            if name == "failed" or job.settings.keep_final:
                if name not in self.ended:
                    fill = name == "t_final"
                    self.ended[name] = (
                        np.full(self.replicas, job.settings.t_end) if fill else np.zeros(self.replicas, part.dtype)
                    )
                if part.any() or name == "t_final":
                    self.ended[name][span] = part
        summaries = self.summaries.with_chunk(done.summaries, span.stop)
        stats = {name: count + done.stats.get(name, 0) for name, count in self.stats.items()}
        # Python takes no interrupt between these lines, which make no call.
        self.summaries = summaries
        self.stats = stats
        self.returned += done.returned
        self.events += done.events
        self.entity_logs += done.entity_logs
        self.count = span.stop

    def result(self) -> Result:
        job, count = self.job, self.count
        room = self.outlet.room.part(0, count)
        recorded = dict(zip(job.build.assembly.recorded, room.recorded, strict=True))
        ended = {name: values[:count] for name, values in self.ended.items()}
        stopped_by: Any = np.broadcast_to(np.array(None), count)
        t_final: Any = np.broadcast_to(job.settings.t_end or 0.0, count)
        if "t_final" in ended:
            stopped_by, t_final = np.array([None, *job.build.assembly.stops])[ended["stopped_by"]], ended["t_final"]
        elif ended:
            stopped_by = t_final = None
        nobody = np.empty((len(self.t), job.loop.rows.table.size, 0))
        return make_result(
            job,
            self.t,
            recorded.__getitem__,
            self.summaries.total() or summarize(job, nobody),
            dict(zip(job.kept_finals, room.finals, strict=True)) if job.settings.keep_final else None,
            self.events,
            count,
            t_final=t_final,
            stopped_by=stopped_by,
            failed=ended["failed"] if ended else np.zeros(count, bool),
            stats=dict(self.stats),
            returned=self.returned[:count],
            entities=entity_tables(job.build.entity_loggers, list(self.entity_logs)),
        )


def run_ensemble(job: Job, progress: Progress) -> Result:
    """Run all replicas. The result so far, after a failure or Ctrl-C, has the replicas that were finished."""
    if job.settings.executor is None:
        job.backend.check()
    gathered = _Gathered(job)
    try:
        with closing(_chunks(job, sizes_of(job), progress, gathered)) as chunks:
            for done in chunks:
                gathered.add(done)
                progress.finished(done.first, done.count)
                if done.error:
                    raise done.error
    except SimulationError as error:
        error.result = gathered.result()
        raise
    except KeyboardInterrupt:
        if part := gathered.outlet.cut_short.get(gathered.count):
            gathered.add(gathered.store(part))
        raise Interrupted(gathered.result()) from None
    return gathered.result()
