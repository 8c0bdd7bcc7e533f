"""Chunks on other processes: those of the user's executor, or our own for diagrams whose processes need the GIL."""

import importlib
import itertools
import os
import pickle
import sys
import threading
import traceback
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import BrokenExecutor, Future, ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import chdir, closing, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

from wireloom.compiler.pipeline import Build, build_diagram
from wireloom.errors import DiagramError, SimulationError
from wireloom.host.cache import Cache
from wireloom.host.garbage import without_collection
from wireloom.host.threads import in_order, usable_cores
from wireloom.run.ensemble.chunk_result import ChunkResult
from wireloom.run.ensemble.gathering import runner_of
from wireloom.run.ensemble.shipping import Shipment, callers_modules
from wireloom.run.ensemble.spans import Span
from wireloom.run.job import Job

TASKS_PER_WORKER = 16
"""Chunks are grouped into tasks only as far as each worker still gets this many, so that the workers end together."""
MOST_CHUNKS_PER_TASK = 16
KEPT_ON_WORKERS = 4
IDLE_SECONDS = 60
"""Our own workers stay this long for the next run, which then need not start them or compile."""
MOST_DEATHS = 3
"""A task is given up once this many workers have died while running it."""

_sent: WeakValueDictionary[tuple[int, str], Shipment] = WeakValueDictionary()
"""The shipments that are under way, by process and digest. A worker in the caller's process uses them as they are."""
_unpacking = threading.Lock()
_calling_python = threading.Lock()
"""Blocks that run as Python need not be safe for threads, so a worker's threads take turns at such jobs."""


class _Packed(NamedTuple):
    """A job as it travels."""

    digest: str
    code: bytes
    """A shipment of the means to build the program, and of `setup`."""
    job: bytes
    """The job without those."""
    folder: str | None
    """The caller's working directory, for a worker that is a process of its own on the same machine."""
    path: list[str] | None
    """The caller's `sys.path`, for our own workers."""


def _pack(job: Job, is_local: bool = False, is_own: bool = False) -> tuple[Shipment, _Packed]:
    """Pickle a job, so that a worker can make it again with a kernel for its own processor."""
    build = job.build
    bare = job.detached()
    bare.settings = job.settings.updated(executor=None, setup=None, progress=False)
    build_again = partial(build_diagram, build.flat, build.settings, build.passes)
    folder = os.getcwd() if is_local else None
    try:
        shipment = Shipment.of((build.token, folder, build_again, job.settings.setup))
        packed = _Packed(shipment.digest, shipment.data, shipment.dumps(bare), folder, sys.path[:] if is_own else None)
    except Exception as error:
        raise DiagramError(
            f"The diagram or 'setup' cannot be sent to a worker process: {error}. Open files, locks and connections "
            "where they are used, or run in this process, with threads=1 and no executor."
        ) from error
    return _sent.setdefault((os.getpid(), shipment.digest), shipment), packed


class _Received:
    """A shipment on a worker, with its build and its latest jobs."""

    def __init__(self, shipment: Shipment) -> None:
        self.shipment = shipment
        _, _, build_again, self._setup = shipment.contents
        self._build: Build = build_again()
        self._jobs = Cache(KEPT_ON_WORKERS)

    def job(self, data: bytes) -> Job:
        """Return the job in a pickle, attached to the build."""

        def attached() -> Job:
            job: Job = self.shipment.loads(data)
            job.settings = job.settings.updated(setup=self._setup)
            job.attach(self._build)
            return job

        return self._jobs.get(data, attached)


_received: dict[str, _Received] = {}
"""What a worker process keeps from one task to the next, by digest, the oldest first."""


def _receive(packed: _Packed) -> _Received:
    """Return a shipment with its build, which are made on first need."""
    if packed.digest not in _received:
        if packed.path is not None:
            _import_afresh(packed.path)
        shipment = _sent.get((os.getpid(), packed.digest)) or Shipment.opened(packed.code)
        # Opening has defined the shipment's classes anew, and older builds of those classes would run its code.
        redefined = set(shipment.classes)
        for age, (digest, older) in enumerate(reversed(list(_received.items())), 1):
            if age >= KEPT_ON_WORKERS or redefined.intersection(older.shipment.classes):
                del _received[digest]
        with without_collection():
            _received[packed.digest] = _Received(shipment)
    return _received[packed.digest]


def _import_afresh(path: list[str]) -> None:
    """Let a function that imports one of the caller's modules as it runs find the file as it is now."""
    sys.path[:] = path
    for name in callers_modules():
        del sys.modules[name]
    importlib.invalidate_caches()


def _run_spans(job: Job, spans: list[Span]) -> list[ChunkResult]:
    with _calling_python if job.build.signals.callbacks else nullcontext():
        run = runner_of(job)
        return [run(*span, None) for span in spans]


def run_task(packed: _Packed, spans: list[Span]) -> bytes:
    """On a worker: run some chunks, and return the pickle of what they gave."""
    with nullcontext() if packed.folder is None else chdir(packed.folder):
        with _unpacking:
            received = _receive(packed)
            job = received.job(packed.job)
        results = _run_spans(job, spans)
    shipment = received.shipment
    causes = [_portable(done.error, shipment) for done in results]
    try:
        return shipment.dumps((results, causes))
    except Exception as error:
        raise DiagramError(
            f"What 'setup' returned cannot be sent back from a worker process: {error}. Return plain data, such as a "
            "list that the processes fill, or run in this process, with threads=1 and no executor."
        ) from None


def _portable(error: SimulationError | None, shipment: Shipment) -> BaseException | None:
    """Return an error's cause, with its traceback as a note, since a pickle keeps neither."""
    if error is None:
        return None
    error.result = None
    cause = error.__cause__
    if cause is None:
        return None
    lines = "".join(traceback.format_exception(cause))
    try:
        portable: BaseException = shipment.loads(shipment.dumps(cause))
    except Exception:
        portable = RuntimeError(f"{type(cause).__name__}: {cause}")
    portable.add_note(f"In the worker process:\n{lines}")
    return portable


def _unpack(shipment: Shipment, answer: bytes) -> list[ChunkResult]:
    results, causes = shipment.loads(answer)
    for done, cause in zip(results, causes, strict=True):
        if done.error:
            done.error.__cause__ = cause
    return results


@dataclass
class _Workers:
    """Somewhere to send tasks, each of which is a list of spans."""

    count: int
    submit: Callable[[list[Span]], Any]
    unpack: Callable[[Any], list[ChunkResult]]


def _of_executor(job: Job, executor: Any) -> _Workers:
    """Return the workers of a `concurrent.futures` executor, or of a dask client, which is known by its `nthreads`."""
    send = executor.submit
    count = getattr(executor, "_max_workers", None) or job.settings.threads or usable_cores()
    if isinstance(executor, ThreadPoolExecutor):
        return _Workers(count, partial(send, _run_spans, job), list)
    shipment, packed = _pack(job, is_local=isinstance(executor, ProcessPoolExecutor))
    unpack = partial(_unpack, shipment)
    if not hasattr(executor, "nthreads"):
        return _Workers(count, partial(send, run_task, packed), unpack)
    # As a task's result, the job travels once to each worker, and unlike scattered data it outlives their deaths.
    held = send(pickle.loads, pickle.dumps(packed), pure=False)
    submit = partial(send, run_task, held, pure=False)
    return _Workers(max(sum(executor.nthreads().values()), count), submit, unpack)


class _OwnPool:
    """loky's processes, which need no main guard. If one dies, the chunks that were under way are run again."""

    _users = 0
    _lock = threading.Lock()

    def __init__(self, job: Job) -> None:
        self.count = job.settings.threads or usable_cores()
        shipment, self._packed = _pack(job, is_local=True, is_own=True)
        self.unpack = partial(_unpack, shipment)
        self._futures: set[Future] = set()
        with self._lock:
            _OwnPool._users += 1

    def submit(self, spans: list[Span]) -> "_Retried":
        return _Retried(self, spans)

    def send(self, spans: list[Span]) -> Future:
        from loky import get_reusable_executor

        self._pool = get_reusable_executor(self.count, timeout=IDLE_SECONDS)
        future: Future = self._pool.submit(run_task, self._packed, spans)
        self._futures.add(future)
        future.add_done_callback(self._futures.discard)
        return future

    def close(self) -> None:
        """After a failure or Ctrl-C, end the workers that are still busy, unless another run shares them."""
        with self._lock:
            _OwnPool._users -= 1
            if self._futures and not _OwnPool._users:
                self._pool.shutdown(kill_workers=True)


class _Retried:
    """The future of a task that is sent again if its worker dies."""

    def __init__(self, pool: _OwnPool, spans: list[Span]) -> None:
        self._send = partial(pool.send, spans)
        self._future = self._send()

    def result(self) -> Any:
        for _ in range(MOST_DEATHS - 1):
            try:
                return self._future.result()
            except BrokenExecutor:
                self._future = self._send()
        return self._future.result()

    def cancel(self) -> None:
        """loky fails on a cancelled future when it ends its workers, so cancelling is left to `_OwnPool.close`."""


def on_workers(job: Job, spans: Iterator[Span], chunks: int) -> Generator[ChunkResult, None, None]:
    """Yield the finished chunks in order. A task holds several, so that its round trip is small beside its work."""
    own = None if job.settings.executor is not None else _OwnPool(job)
    with closing(own) if own else nullcontext():
        workers = _Workers(own.count, own.submit, own.unpack) if own else _of_executor(job, job.settings.executor)
        size = min(max(chunks // (TASKS_PER_WORKER * workers.count), 1), MOST_CHUNKS_PER_TASK)
        tasks = iter(lambda: list(itertools.islice(spans, size)), [])
        try:
            with closing(in_order(workers.submit, tasks, 3 * workers.count)) as futures:
                for future in futures:
                    yield from workers.unpack(future.result())
        except BrokenExecutor as error:
            raise SimulationError(f"A worker died, and the run cannot go on: {error}") from error
        except Exception as error:
            if type(error).__name__ != "KilledWorker":  # dask is no dependency, so its class is known by name.
                raise
            raise SimulationError(
                "Every worker that took one of the tasks died, and the run cannot go on. See the workers' logs for a "
                "crash or a lack of memory."
            ) from error
