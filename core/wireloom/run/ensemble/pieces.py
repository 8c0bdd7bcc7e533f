"""Cuts an ensemble into the pieces that probes summarize.

The pieces set the last bits of a probe, so they depend on the job alone, and on no thread, machine or device.
"""

import math

from wireloom.backends.reducing import Cuts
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


def worthwhile_parts(job: Job, wanted: int) -> int:
    """Return into how many chunks or pieces to cut a run: those wanted, or fewer if it is known to be short."""
    if not job.periods or job.build.signals.callbacks or (job.build.solver and job.build.solver.adaptive):
        return wanted
    steps = ((job.settings.t_end or 0) - job.settings.t_start) / job.shortest_period
    elements = job.loop.system.state.size + len(job.build.blocks)
    # A power of two keeps every thread busy to the end.
    return min(wanted, 1 << max(int((job.replicas or 1) * steps * elements / LEAST_WORK).bit_length() - 2, 2))


def one_by_one_size(job: Job) -> int:
    """Return how many replicas a chunk has if they run one by one."""
    fitting = ONE_BY_ONE_NUMBERS // (job.row_count * job.loop.rows.table.size + 1)
    return max(min((job.replicas or 1) // (4 * PIECES), fitting, LARGEST_ONE_BY_ONE), 1)


def piece_size(job: Job) -> int:
    """Return the most replicas that a probe summarizes together: whole blocks of them, or all those of a point."""
    if job.has_processes:
        return min(one_by_one_size(job), job.runs_per_point)
    state = job.build.state_size
    fitting = PIECE_NUMBERS // (state + job.loop.history_size + 1)
    size = min(-(-(job.replicas or 1) // worthwhile_parts(job, PIECES)), LARGEST_PIECE, fitting)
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
    """Return the points and pieces of a batch with so many replicas."""
    if not job.build.assembly.probe_inputs:
        return Cuts(1, count, count)
    runs = min(count, job.runs_per_point)
    return Cuts(count // runs, runs, piece_size(job))
