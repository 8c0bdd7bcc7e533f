"""Gives each point of a sweep its own probes."""

from dataclasses import dataclass
from itertools import pairwise
from operator import itemgetter
from typing import Any

import numpy as np

from wireloom.run.job import Job
from wireloom.run.outcome import Summaries, summarize
from wireloom.run.probing import Probing, in_sequence
from wireloom.schedule.trees import leaves, mapped


@dataclass(frozen=True)
class ByPoint(Probing):
    """A probe treats each time by itself, so many points can pass for many times, in one call.

    Each point has `each` replicas, and the runs of a `group` of points take turns. A chunk's summaries are
    (time, point, ...), and only its first and last group can be shared with other chunks.
    """

    each: int
    group: int

    def summaries(self, job: Job, table: np.ndarray, lasts: np.ndarray, first: int) -> list[Summaries]:
        if not job.build.assembly.probe_inputs:
            return []
        (rows, _, count), size = table.shape, self.each * self.group
        head = min(-first % size, count)
        failed = set(((np.flatnonzero(lasts < rows) + first) // size * size - first).tolist())
        edges = {0, head, count - (count - head) % size, count, *failed, *(start + size for start in failed)}
        parts = []
        for low, high in pairwise(sorted(edge for edge in edges if 0 <= edge <= count)):
            if lasts[low:high].min() == rows:
                parts.append(self._together(job, table[..., low:high]))
                continue
            # The points of a group with a failure go the ordinary way, each by itself.
            for runs in (slice(start, high, self.group) for start in range(low, low + self.group)):
                part = in_sequence(super().summaries(job, table[..., runs], lasts[runs], first))
                parts.append(mapped(lambda array: array[:, None], part))
        return [mapped(lambda *arrays: np.concatenate(arrays, axis=1), *parts) if parts[1:] else parts[0]]

    def _together(self, job: Job, table: np.ndarray) -> Any:
        """Summarize whole groups, or a part of one."""
        rows, width, count = table.shape
        groups = max(count // (self.each * self.group), 1)
        points = groups * self.group
        folded = table.reshape(rows, width, groups, count // points, self.group).transpose(0, 2, 4, 1, 3)
        summaries = summarize(job, folded.reshape(rows * points, width, count // points))
        return mapped(lambda array: array.reshape(rows, points, *array.shape[1:]), summaries)

    def merged(self, job: Job, total: Any, new: Summaries, first: int) -> Any:
        """The total is the arrays for all points, as (point and time, ...), and how far they are filled."""
        rows, runs = job.row_count, self.each * self.group
        start, length = first // runs * self.group * rows, (job.replicas or 1) // self.each * rows
        shared = slice(start, start + self.group * rows)

        def placed(whole: np.ndarray, part: np.ndarray) -> np.ndarray:
            whole = whole.astype(np.result_type(whole, part), copy=False)
            whole[start : start + len(part)] = part
            return whole

        new = mapped(lambda array: array.swapaxes(0, 1).reshape(array.shape[1] * rows, *array.shape[2:]), new)
        wholes = total[0] if total else mapped(lambda array: np.empty((length, *array.shape[1:]), array.dtype), new)
        before = mapped(lambda array: array[shared].copy(), wholes) if first % runs else None
        wholes = mapped(placed, wholes, new)
        if before:
            wholes = mapped(placed, wholes, super().merged(job, before, mapped(itemgetter(shared), wholes), first))
        return wholes, start + max(map(len, leaves(new)), default=0)

    def total(self, job: Job, total: Any) -> Summaries:
        wholes, filled = total
        return mapped(itemgetter(slice(filled)), wholes)
