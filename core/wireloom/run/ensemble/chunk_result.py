"""What one chunk of an ensemble gives, and how its rows get there."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from wireloom.errors import SimulationError
from wireloom.results.entity_logs import LogColumns
from wireloom.run.ensemble.pieces import cuts_of
from wireloom.run.ensemble.probing import NumpyProbes
from wireloom.run.job import Job
from wireloom.run.result_builder import Summaries


@dataclass
class ChunkResult:
    """What one chunk gives. Arrays lead with its replicas."""

    first: int
    count: int
    recorded: list[np.ndarray] = field(default_factory=list)
    summaries: list[Summaries] = field(default_factory=list)
    """For each piece of a point, in order. Their arrays lead with the chunk's points and times together."""
    finals: list[np.ndarray] = field(default_factory=list)
    """Unless they have gone straight to the arrays of all replicas."""
    events: list[np.ndarray] = field(default_factory=list)
    entity_logs: list[LogColumns] = field(default_factory=list)
    stats: dict[str, int] = field(default_factory=dict)
    ended: dict[str, np.ndarray] = field(default_factory=dict)
    """`failed`, `stopped_by` and `t_final`, if any replica ended early."""
    returned: list[Any] = field(default_factory=list)
    """What the setting `setup` returned in each replica."""
    error: SimulationError | None = None


class RowCollector:
    """Hands the rows of a chunk to its recordings and to the probes at some paths, a window at a time."""

    def __init__(self, job: Job, result: ChunkResult, paths: Sequence[str]) -> None:
        self._job = job
        self._result = result
        self._probes = NumpyProbes(job, cuts_of(job, result.count), paths)
        self._places = list(job.build.assembly.recorded.values())
        result.recorded = [np.empty((result.count, job.row_count, *place.shape)) for place in self._places]

    def add(self, rows: np.ndarray, first_row: int) -> None:
        """Take rows shaped (time, element, replica). Those of a replica that has failed are NaN."""
        count = len(rows)
        valid_counts = self._probes.valid_counts(rows)
        if (baseline := self._job.baseline) is not None:
            with np.errstate(invalid="ignore"):
                rows = rows - baseline[first_row : first_row + count, :, None]
        self._probes.add(rows, valid_counts)
        for place, array in zip(self._places, self._result.recorded, strict=True):
            array[:, first_row : first_row + count] = place.extract(rows.transpose(2, 0, 1))

    def close(self) -> None:
        """Join the probes' summaries of all windows."""
        self._result.summaries = self._probes.summaries()
