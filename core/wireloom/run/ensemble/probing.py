"""How the rows of an ensemble reach its probes, and how their summaries are merged.

The replicas that feed one summary are a *point*: all of an ordinary ensemble, or those at one point of a sweep. A point
is cut into *pieces*, whose summaries are merged in a fixed tree. A probe treats each time by itself, so the points of a
chunk pass for more times in one call.
"""

import math
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from wireloom.backends.reducing import Cuts
from wireloom.compiler.methods.probes import Portions, TracedProbe, traced_probe
from wireloom.ir.trees import leaves, mapped
from wireloom.run.ensemble.pieces import block_size, piece_size, run_size
from wireloom.run.job import Job
from wireloom.run.result_builder import Summaries, probe_of, summarize

_Points = tuple[Summaries, "_Points"] | None
"""The summaries of the latest points, and then the earlier ones."""


def reducers_of(job: Job) -> dict[str, TracedProbe]:
    """Return the probes that run as machine code, by path. The others run as NumPy."""
    build = job.build
    if not build.assembly.probe_inputs or job.has_processes or job.settings.debug or job.baseline is not None:
        return {}
    piece = 1 << (piece_size(job) - 1).bit_length()  # Runs of similar sizes share a program.
    portions = Portions(piece, block_size(job), run_size(job))
    probes = {path: probe_of(job, path) for path in build.assembly.probe_inputs}
    fields = [vars(probe)[name] for path, probe in probes.items() for name in build.flat.blocks[path].formulas]

    def compile_all() -> dict[str, TracedProbe]:
        inputs = build.assembly.probe_inputs
        traced = (traced_probe(path, probes[path], inputs[path], job.backend, portions) for path in probes)
        return {probe.path: probe for probe in traced if probe}

    return build.reducers.get((job.backend, portions, *(np.asarray(value).tobytes() for value in fields)), compile_all)


class NumpyProbes:
    """Gives the rows of a chunk to the probes at some paths, a window at a time."""

    def __init__(self, job: Job, cuts: Cuts, paths: Sequence[str]) -> None:
        self._job = job
        self._cuts = cuts
        self._paths = paths
        self._windows: list[list[Summaries]] = [[] for _ in range(cuts.pieces)]
        """For each piece of a point, the summaries of each window, as (point, time, ...)."""
        places = leaves(job.build.assembly.probe_inputs) if paths else []
        self._column = next((place.span.start for place in places if math.prod(place.shape)), None)

    def _valid_counts(self, rows: np.ndarray) -> np.ndarray | None:
        """Return how many rows each replica has before it fails, or None if none fails. Only then is an input NaN."""
        if self._column is None or not np.isnan(rows[-1, self._column]).any():
            return None
        return np.count_nonzero(~np.isnan(rows[:, self._column]), axis=0)

    def add(self, rows: np.ndarray, first_row: int) -> None:
        """Summarize rows shaped (time, element, replica). Those of a replica that has failed are NaN."""
        if not self._paths:
            return
        valid_counts = self._valid_counts(rows)
        if (baseline := self._job.baseline) is not None:
            with np.errstate(invalid="ignore"):
                rows = rows - baseline[first_row : first_row + len(rows), :, None]
        points, runs, piece = self._cuts
        by_point = rows.reshape(*rows.shape[:2], points, runs).transpose(2, 0, 1, 3)
        for windows, start in zip(self._windows, range(0, runs, piece), strict=True):
            span = slice(start, start + piece)
            if valid_counts is None:
                windows.append(self._points_as_times(by_point[..., span]))
            else:
                windows.append(self._with_failures(by_point[..., span], valid_counts.reshape(points, runs)[:, span]))

    def _points_as_times(self, rows: np.ndarray) -> Summaries:
        """Summarize rows shaped (point, time, element, replica)."""
        points, times, *rest = rows.shape
        summaries = summarize(self._job, rows.reshape(points * times, *rest), self._paths)
        return mapped(lambda array: np.reshape(array, (points, times, *np.shape(array)[1:])), summaries)

    def _with_failures(self, rows: np.ndarray, valid_counts: np.ndarray) -> Summaries:
        """Summarize each point that has a failure by itself, in stretches in which the same replicas are alive."""
        points, times = rows.shape[:2]
        failing = np.flatnonzero(valid_counts.min(axis=1) < times)
        parts = []
        for low, high in pairwise(np.unique([0, *failing, *(failing + 1), points])):
            counts = valid_counts[low]
            stretches = pairwise(np.unique([0, *counts, times]))
            pieces = [self._points_as_times(rows[low:high, start:end][..., counts >= end]) for start, end in stretches]
            parts.append(_joined(pieces, axis=1))
        return _joined(parts, axis=0)

    def summaries(self) -> list[Summaries]:
        """Return the summaries of each piece of a point, which lead with the points and times together."""
        return [
            mapped(lambda array: array.reshape(math.prod(array.shape[:2]), *array.shape[2:]), _joined(windows, axis=1))
            for windows in self._windows
        ]


def _joined(parts: list[Summaries], axis: int) -> Summaries:
    if len(parts) < 2:
        return parts[0] if parts else {}
    return mapped(lambda *arrays: np.concatenate(arrays, axis), *parts)


class SummaryTree:
    """Merges the pieces of each point as they come: neighbours in pairs, then neighbouring pairs, and so on.

    A tree never changes, so an interrupt cannot leave it with half a chunk.
    """

    def __init__(self, job: Job, points: _Points = None, waiting: Sequence[tuple[int, Summaries]] = ()) -> None:
        self._job = job
        self._points = points
        self._waiting = waiting
        """The summaries that have no partner yet, each with its number of pieces."""

    def with_chunk(self, pieces: list[Summaries], end: int) -> "SummaryTree":
        """Return the tree with the pieces of the next chunk, which ends before the replica `end`."""
        waiting = list(self._waiting)
        for summaries in filter(None, pieces):
            count = 1
            while waiting and waiting[-1][0] == count:
                summaries = self._merged(waiting.pop()[1], summaries)
                count *= 2
            waiting.append((count, summaries))
        tree = SummaryTree(self._job, self._points, waiting)
        return tree if end % self._job.runs_per_point else SummaryTree(self._job, tree._all_points())

    def total(self) -> Summaries:
        """Return the summaries of all points so far, which lead with the points and times together."""
        latest_first, points = [], self._all_points()
        while points:
            summaries, points = points
            latest_first.append(summaries)
        return _joined(latest_first[::-1], axis=0)

    def _all_points(self) -> _Points:
        """Return the points, with the one whose pieces are still waiting."""
        if not self._waiting:
            return self._points
        *earlier, (_, summaries) = self._waiting
        for _, partner in reversed(earlier):
            summaries = self._merged(partner, summaries)
        return summaries, self._points

    def _merged(self, earlier: Summaries, later: Summaries) -> Summaries:
        probes = {path: probe_of(self._job, path) for path in earlier}
        return {path: type(probe).merge(probe, earlier[path], later[path]) for path, probe in probes.items()}
