"""Cuts an ensemble into chunks, which threads take, and those into batches, which a thread's memory holds in turn."""

from collections.abc import Iterator
from typing import NamedTuple

from wireloom.host.threads import usable_cores
from wireloom.run.ensemble.pieces import PIECES, one_by_one_size, piece_size, worthwhile_parts
from wireloom.run.ensemble.probing import reducers_of
from wireloom.run.job import Job

CHUNKS_PER_THREAD = 4
MANY_CHUNKS = 6
"""Fewer chunks all have one size."""
LARGEST_GROWTH = 8
"""A chunk has at most so many times the replicas that a memory could hold. More would gain next to nothing."""
CHUNK_NUMBERS = 2**19
"""The parameters and the summaries of a chunk of several batches have at most so many numbers."""
Span = tuple[int, int]
"""A chunk's first replica, and how many it has."""


class Sizes(NamedTuple):
    """The most replicas in a chunk, and in a batch. A larger chunk than that has only whole batches."""

    chunk: int
    batch: int


def thread_count(job: Job) -> int:
    """Return how many threads a run may use."""
    return job.settings.threads or min(usable_cores(), job.backend.most_threads or usable_cores())


def _even_share(job: Job) -> int:
    """Return the size of chunks that would be just many enough to keep the threads or the workers busy."""
    wanted = PIECES if job.settings.executor else CHUNKS_PER_THREAD * thread_count(job)
    return _rounded_up(-(-(job.replicas or 1) // worthwhile_parts(job, wanted)), job.kernel.chunk_multiple)


def _unit(job: Job, size: int) -> int:
    """Return what so many replicas must be a multiple of. With probes they are whole points, or whole pieces of one."""
    if not job.build.assembly.probe_inputs:
        return job.kernel.chunk_multiple
    return job.runs_per_point if size >= job.runs_per_point else piece_size(job)


def held_at_once(job: Job) -> int:
    """Return the most replicas in a chunk that is a single batch."""
    largest = _rounded_up(job.kernel.largest_chunk, job.kernel.chunk_multiple)
    size = one_by_one_size(job) if job.has_processes else min(_even_share(job), largest)
    unit = _unit(job, size)
    return max(size // unit, 1) * unit if job.build.assembly.probe_inputs else size


def sizes_of(job: Job) -> Sizes:
    """Return how to cut an ensemble. Python holds the GIL for each chunk, so chunks are large and batches small."""
    kernel, held, share = job.kernel, held_at_once(job), _even_share(job)
    is_short = share <= kernel.largest_chunk and worthwhile_parts(job, MANY_CHUNKS) < MANY_CHUNKS
    if is_short or not kernel.best_batch or share <= kernel.best_batch:
        return Sizes(held, held)
    if _needs_python_in_each_batch(job):
        return Sizes(held, held)
    unit = _unit(job, held)
    most = min(share, LARGEST_GROWTH * held, int(CHUNK_NUMBERS / _numbers_per_replica(job)))
    if job.build.assembly.probe_inputs and held < job.runs_per_point:
        most = min(most, job.runs_per_point)  # Its batches are pieces, which must all be of one point.
    units = max(most, held) // unit
    batches = -(-units // max(kernel.best_batch // unit, 1))
    batch = units // batches * unit
    return Sizes(batches * batch, batch)


def _needs_python_in_each_batch(job: Job) -> bool:
    """Tell whether a batch needs more than its steps in machine code. It is then a chunk of its own, and large."""
    loop, assembly = job.loop, job.build.assembly
    has_tables = bool(loop.event_log or loop.rings or loop.moves)
    calls_python = job.has_processes or bool(job.build.signals.callbacks)
    has_numpy_probes = len(reducers_of(job)) < len(assembly.probe_inputs)
    may_stop = job.kernel.uses(loop.replica.stopped_by)
    return has_tables or calls_python or has_numpy_probes or may_stop or job.settings.executor is not None


def _numbers_per_replica(job: Job) -> float:
    """Return roughly how many numbers a chunk holds for each replica, outside the memory of its batch."""
    variables = {place.variable for place in job.build.assembly.inputs.values()}
    parameters = sum(variable.size for variable in variables if variable.storage != "shared")
    summary = job.row_count * sum(probe.size for probe in reducers_of(job).values())
    return 1 + parameters + summary / piece_size(job)


def _rounded_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple


def spans_of(job: Job, sizes: Sizes, threads: int) -> Iterator[Span]:
    """Yield the chunks. Each is whole batches, or less than one."""
    replicas, first = job.replicas or 1, 0
    has_pieces = bool(job.build.assembly.probe_inputs) or job.has_processes
    # A chunk of pieces must end with their point.
    stretch = job.runs_per_point if has_pieces and sizes.chunk <= job.runs_per_point else replicas
    while first < replicas:
        wanted = _wanted_size(job, sizes, threads, first)
        multiple = sizes.batch if has_pieces else job.kernel.chunk_multiple
        most = min(_rounded_up(wanted, multiple), sizes.chunk, stretch - first % stretch)
        count = most if most < sizes.batch else most - most % sizes.batch
        yield first, count
        first += count


def _wanted_size(job: Job, sizes: Sizes, threads: int, first: int) -> int:
    """Return about how many replicas the chunk that starts at one should have."""
    replicas, largest = job.replicas or 1, job.kernel.largest_chunk
    if replicas < MANY_CHUNKS * sizes.chunk:
        return sizes.chunk
    if first == 0:  # Threads that kept in step would all want the GIL at the same times.
        return -(-sizes.chunk // 2)
    if threads > 1 and (job.loop.has_own_pace or sizes.chunk > sizes.batch):
        # Chunks shrink towards the end, so that the threads end together, whichever have been slower.
        return max((replicas - first) // threads, min(sizes.chunk, largest) // 8, 1)
    return sizes.chunk
