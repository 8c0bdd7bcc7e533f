"""What one chunk of an ensemble gives."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from wireloom.errors import SimulationError
from wireloom.results.entity_logs import LogColumns
from wireloom.run.job import Job
from wireloom.run.result_builder import Summaries


class Room(NamedTuple):
    """The arrays for what some replicas keep. Each leads with the replica."""

    recorded: list[np.ndarray]
    """For each recorded signal, (replica, time, ...)."""
    finals: list[np.ndarray]
    """For each of a job's `kept_finals`, (replica, element). Replicas are neighbours in memory."""

    @classmethod
    def of(cls, job: Job, replicas: int) -> "Room":
        """Return new arrays."""
        recorded = [np.empty((replicas, job.row_count, *place.shape)) for place in job.build.assembly.recorded.values()]
        return cls(recorded, [np.empty((variable.size, replicas)).T for variable in job.kept_finals])

    def part(self, first: int, count: int) -> "Room":
        """Return views for some of the replicas."""
        return Room(*([array[first : first + count] for array in arrays] for arrays in self))


@dataclass
class ChunkResult:
    """What one chunk gives. Arrays lead with its replicas."""

    first: int
    count: int
    room: Room | None = None
    """Its recordings and final values, unless they have gone straight to the room of all replicas."""
    summaries: list[Summaries] = field(default_factory=list)
    """For each piece of a point, in order. Their arrays lead with the chunk's points and times together."""
    events: list[np.ndarray] = field(default_factory=list)
    entity_logs: list[LogColumns] = field(default_factory=list)
    stats: dict[str, int] = field(default_factory=dict)
    ended: dict[str, np.ndarray] = field(default_factory=dict)
    """`failed`, `stopped_by` and `t_final`, if any replica ended early."""
    returned: list[Any] = field(default_factory=list)
    """What the setting `setup` returned in each replica."""
    error: SimulationError | None = None
