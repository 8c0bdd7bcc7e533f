"""Cuts an ensemble into chunks, which threads take, and into the pieces that probes summarize.

The pieces set the last bits of a probe, so they depend on the job alone, and on no thread, machine or device.
"""

import math
from collections.abc import Iterator

from wireloom.backends.reducing import Cuts
from wireloom.host.threads import usable_cores
from wireloom.run.job import Job

LARGEST_PIECE = 16384
PIECES = 32
"""An ensemble with probes has about this many pieces, or more, so that many threads end together."""
PIECE_NUMBERS = 2**19
"""The states of a piece's replicas have about so many numbers at most."""
SMALLEST_PIECE = 8
"""So many replicas would share a vector anyway, unless their states are large."""
LARGE_STATE = 4096
SHORT_BLOCK, LARGEST_BLOCK = 256, 1024
"""A probe summarizes a piece in *blocks*. Each ends its sums with a slow chain of operations, so it is long.

A longer one would leave a GPU idle.
"""
ONE_BY_ONE_NUMBERS = 2**21
LARGEST_ONE_BY_ONE = 256
"""A chunk whose replicas run one by one keeps all their rows, which bounds its size."""
LEAST_WORK = 2**22
"""So many steps of one state's element take about 10 ms, beside which the Python around a chunk is small."""
Span = tuple[int, int]
"""A chunk's first replica, and how many it has."""


def thread_count(job: Job) -> int:
    """Return how many threads a run may use."""
    return job.settings.threads or min(usable_cores(), job.backend.most_threads or usable_cores())


def _worthwhile_chunks(job: Job, wanted: int) -> int:
    """Return into how many chunks to cut a run: those wanted, or fewer if it is known to be short."""
    if not job.periods or job.build.signals.callbacks or (job.build.solver and job.build.solver.adaptive):
        return wanted
    steps = ((job.settings.t_end or 0) - job.settings.t_start) / job.shortest_period
    elements = job.loop.system.state.size + len(job.build.blocks)
    # A power of two keeps every thread busy to the end.
    return min(wanted, 1 << max(int((job.replicas or 1) * steps * elements / LEAST_WORK).bit_length() - 2, 2))


def _one_by_one_size(job: Job) -> int:
    fitting = ONE_BY_ONE_NUMBERS // (job.row_count * job.loop.rows.table.size + 1)
    return max(min((job.replicas or 1) // (4 * PIECES), fitting, LARGEST_ONE_BY_ONE), 1)


def piece_size(job: Job) -> int:
    """Return the most replicas that a probe summarizes together: whole blocks of them, or all those of a point."""
    if job.has_processes:
        return min(_one_by_one_size(job), job.runs_per_point)
    state = job.build.state_size
    fitting = PIECE_NUMBERS // (state + job.loop.history_size + 1)
    size = min(-(-(job.replicas or 1) // _worthwhile_chunks(job, PIECES)), LARGEST_PIECE, fitting)
    size = max(size, SMALLEST_PIECE if state <= LARGE_STATE else 1)
    # A block that is not full takes longer than a full one. Rounding up by much would leave the threads uneven shares.
    power = 1 << (size.bit_length() - 1)
    block = min(max(power // 4, SHORT_BLOCK), LARGEST_BLOCK, power)
    return min(-(-size // block) * block, job.runs_per_point)


def block_size(job: Job) -> int:
    """Return the most replicas that a probe should summarize at once, so that a piece has only full blocks."""
    piece = piece_size(job)
    return LARGEST_BLOCK if piece == job.runs_per_point else math.gcd(piece, LARGEST_BLOCK)


def run_size(job: Job) -> int:
    """Return how many replicas a probe can read at once: each piece is made of such runs of neighbours in the table."""
    kernel, is_sweep = job.kernel, job.runs_per_point < (job.replicas or 1)
    in_a_row = LARGEST_BLOCK if kernel.is_one_stream(job.loop.rows.table) else kernel.replicas_in_a_row
    return math.gcd(in_a_row, piece_size(job), job.runs_per_point if is_sweep else 0)


def cuts_of(job: Job, count: int) -> Cuts:
    """Return the points and pieces of a chunk with so many replicas."""
    if not job.build.assembly.probe_inputs:
        return Cuts(1, count, count)
    runs = min(count, job.runs_per_point)
    return Cuts(count // runs, runs, piece_size(job))


def chunk_size(job: Job) -> int:
    """Return the most replicas that a chunk has. With probes, it holds whole points, or whole pieces of one."""
    replicas, settings, kernel = job.replicas or 1, job.settings, job.kernel
    has_probes = bool(job.build.assembly.probe_inputs)
    if job.has_processes:
        size = _one_by_one_size(job)
    else:
        wanted = PIECES if settings.executor else 4 * thread_count(job)
        size = min(-(-replicas // _worthwhile_chunks(job, wanted)), kernel.largest_chunk)
        size = _rounded_up(job, size)
    if not has_probes:
        return size
    unit = job.runs_per_point if size >= job.runs_per_point else piece_size(job)
    return max(size // unit, 1) * unit


def _rounded_up(job: Job, count: int) -> int:
    multiple = job.kernel.chunk_multiple
    return -(-count // multiple) * multiple


def spans_of(job: Job, size: int, threads: int) -> Iterator[Span]:
    """Yield the chunks. Where replicas set their own pace, the last ones shrink, so that the threads end together.

    Of many chunks the first is half as large. Threads that kept in step would all want the GIL at the same times.
    """
    replicas, first = job.replicas or 1, 0
    if job.build.assembly.probe_inputs or job.has_processes:
        stretch = max(size, job.runs_per_point)
        for start in range(0, replicas, stretch):
            end = min(start + stretch, replicas)
            yield from ((first, min(size, end - first)) for first in range(start, end, size))
        return
    are_many = replicas >= 6 * size
    shrinks = are_many and threads > 1 and job.loop.has_own_pace
    while left := replicas - first:
        share = max(left // threads, size // 8, 1) if shrinks else size
        share = -(-share // 2) if are_many and not first else share
        count = min(_rounded_up(job, share), size, left)
        yield first, count
        first += count
