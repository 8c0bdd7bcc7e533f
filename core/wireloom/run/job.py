"""The numbers of one run: its times, its seed and its parameters. None of them changes the program."""

import copy
import secrets
from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from wireloom.compiler.methods.draws import stream_key
from wireloom.compiler.pipeline import Build
from wireloom.dynamics.rows import EachStep, Listed
from wireloom.dynamics.timebase import time_tolerance
from wireloom.errors import DiagramError
from wireloom.host.memory_limits import check_fits
from wireloom.host.threads import usable_cores
from wireloom.ir.program import Variable
from wireloom.model.even_sampling import evenly_drawn
from wireloom.model.parameters import Distribution
from wireloom.model.settings import Settings
from wireloom.results.epochs import Passes
from wireloom.run.ensemble.numbering import Consecutive, Numbering
from wireloom.run.state_tolerances import has_one_atol, state_tolerances
from wireloom.run.timetable import Timetable

MAX_REPLICAS = 2**32
"""Philox's counter has 32 bits for the replica."""
MAX_INSTANTS = 2**44
"""The most instants of one clock, or fixed steps, counted from time 0. Rounding would not keep more of them apart."""
KEPT_TIMES = 4096
"""The most recording times that are kept for the next run."""


def replica_count(settings: Settings, parameters: Mapping[str, Any]) -> int | None:
    """Return the size of the ensemble, which listed values may set, or None if there is none."""
    replicas = settings.replicas
    set_by = "the setting 'replicas' is"
    for name, value in parameters.items():
        if isinstance(value, Distribution) and value.count is not None:
            if replicas not in (None, value.count):
                raise DiagramError(f"Parameter {name!r} lists {value.count} values, but {set_by} {replicas}.")
            replicas = value.count
            set_by = f"{name!r} lists"
    if max(replicas or 0, settings.replica or 0) >= MAX_REPLICAS:
        raise DiagramError(f"There can be at most {MAX_REPLICAS - 1:,} replicas. Make several runs with other seeds.")
    if settings.replica is not None and replicas is not None and settings.replica >= replicas:
        raise DiagramError(f"There is no replica {settings.replica}: they count from 0 to {replicas - 1}.")
    return replicas


def _refuse_python_on_gpu(build: Build, settings: Settings) -> None:
    """Raise an error that names the first thing which needs Python during the run."""
    with_processes = [path for path, block in build.blocks.items() if type(block).spec.processes]
    if settings.debug or settings.setup:
        cause = f"the setting {'debug' if settings.debug else 'setup'!r} needs Python"
    elif build.flat.has_processes:
        cause = f"{f'block {with_processes[0]!r}' if with_processes else 'the diagram'} runs SimPy processes"
    elif build.signals.callbacks:
        task = build.signals.callbacks[0].task
        cause = f"block {task.block.path!r} runs as Python"
    else:
        return
    raise DiagramError(f"This cannot run on a GPU, because {cause}. Set 'device' to \"cpu\".")


class Job:
    """One run, ready to start: a build and its kernel, with the settings, the parameters and the seed.

    A study varies a run through the keyword arguments. `listed` has the times to record at, `numbering` says which
    random numbers each replica gets, and `runs_per_point` how many in a row feed the same summary of a probe.
    """

    def __init__(
        self,
        build: Build,
        settings: Settings,
        parameters: Mapping[str, Any],
        replicas: int | None,
        *,
        listed: Listed | None = None,
        numbering: Numbering | None = None,
        runs_per_point: int | None = None,
    ) -> None:
        start, end = settings.t_start, settings.t_end
        if end is not None and end < start:
            raise DiagramError(f"The run ends at {end:g}, before it starts at {start:g}.")
        if end is not None and settings.warmup and start + settings.warmup >= end:
            raise DiagramError(f"The 'warmup' of {settings.warmup:g} lasts until the run's end. Make it shorter.")
        self.settings = settings
        self.parameters = parameters
        self.replicas = replicas
        self.numbering = numbering or Consecutive(replicas or 1)
        self.runs_per_point = runs_per_point or replicas or 1
        self._listed = listed
        self.added_values: dict[str, np.ndarray] = {}
        """The values of the shared variables that passes have added to the system, by name."""
        self.baseline: np.ndarray | None = None
        """Rows that an ensemble subtracts from each replica's rows, before it records and probes them."""
        self.ensemble = build.settings.ensemble or (replicas is not None and settings.replica is None)
        if self.ensemble and settings.record_at == "steps":
            raise DiagramError(
                "Replicas share their recording times, so the setting 'record_at' cannot be 'steps'. "
                "Give it a list of times, or run one replica with the setting 'replica'."
            )
        self.has_processes = build.flat.has_processes or settings.setup is not None
        if self.ensemble and settings.device != "cpu":
            _refuse_python_on_gpu(build, settings)
        self.seed = secrets.randbits(128) if settings.seed is None else settings.seed
        self.key = stream_key(self.seed)
        self._parameter_keys: dict[str, int] = {}
        self.passes: tuple[Passes, ...] = () if build.epoch is None else (Passes(start, float(build.epoch)),)
        self.attach(build)
        self.check_end(start if end is None else end)

    def attach(self, build: Build) -> None:
        """Take the program from this build."""
        timetable = Timetable.of(build, self.settings, self.replicas or 1, self._listed)
        self.build = build
        self._timetable = timetable
        self._atols = state_tolerances(build, self.settings)
        self.loop = timetable.loop
        self.backend = timetable.backend
        self.kernel = timetable.kernel
        self.rows = timetable.rows
        self.row_spacing = timetable.row_spacing
        self.periods = timetable.periods
        self.shortest_period = timetable.shortest_period
        self.draws = self.kernel.uses(build.assembly.replica) or bool(build.signals.callbacks)
        """Whether the program needs the replicas' numbers."""

    def detached(self) -> Self:
        """Return a copy without the program, which still knows each replica's parameters, and can be pickled."""
        twin = object.__new__(type(self))
        twin.__dict__ = vars(self) | {"parameters": dict(self.parameters)}
        del twin.build, twin._timetable, twin.loop, twin.kernel, twin.backend
        return twin

    def changed(self, build: Build | None = None, **settings: Any) -> Self:
        """Return a copy on another build, or with settings that leave the program alone."""
        twin = copy.copy(self)
        twin.settings = self.settings.updated(**settings)
        twin.ensemble = self.ensemble and twin.settings.replica is None
        twin.attach(build or self.build)
        return twin

    def check_values(self) -> None:
        """Refuse the run if a block's `check` refuses the values that its replicas have."""
        if not any(isinstance(value, Distribution) for value in self.parameters.values()):
            return
        first = self.settings.replica or 0
        count = (self.replicas or 1) if self.settings.replica is None else 1
        threads = self.settings.threads or usable_cores()
        self.build.flat.value_checker.check_replicas(self.parameters, range(first, first + count), self.drawn, threads)

    def check_end(self, end: float) -> None:
        """Refuse a run to this time if it is impossible."""
        timetable = self._timetable
        largest_time = max(abs(end), abs(self.settings.t_start))
        if largest_time > MAX_INSTANTS * timetable.shortest_interval:
            raise DiagramError(
                f"A step, period or recording interval of {timetable.shortest_interval:g} is too short for times "
                f"as large as {largest_time:g}. Make it longer, or the run shorter."
            )
        width = 1 + self.loop.rows.table.size + (timetable.recorded_size * (self.replicas or 1) if self.ensemble else 0)
        remedy = "Record fewer signals or replicas, or set a longer 'record_every'."
        listed = len(self.rows.times) if isinstance(self.rows, Listed) else 0
        check_fits((listed + (end - self.settings.t_start) / timetable.row_spacing) * width, "The recording", remedy)

    @property
    def row_count(self) -> int:
        """How many rows a whole run records, with the row at its end."""
        end = self.settings.t_end
        timetable = self._timetable
        if timetable.row_count is None:
            assert end is not None and not isinstance(self.rows, EachStep)
            regular = self.rows_until(end)
            ends_between_rows = not regular or self.rows.time_of(regular - 1) + self.slack(end) < end
            timetable.row_count = regular + ends_between_rows if self.loop.rows.table.size else 0
        return timetable.row_count

    @property
    def kept_finals(self) -> list[Variable]:
        """The variables whose final values an ensemble keeps."""
        return self.build.assembly.readable if self.settings.keep_final else []

    @property
    def named_replica(self) -> int | None:
        """The replica that a single run's errors name: none for a live run of a diagram without an ensemble."""
        return self.settings.replica if self.replicas or self.settings.replica else None

    def slack(self, t: float) -> float:
        """Return by how much a time may differ from t, and still be the same instant."""
        return time_tolerance(t, self.settings.t_start)

    def rows_until(self, end: float) -> int:
        """Return how many rows are due from the start up to a time."""
        assert not isinstance(self.rows, EachStep)
        return self.rows.count_until(end + self.slack(end))

    def times(self, rows: int, end: float | None) -> np.ndarray:
        """Return the times of the first rows, and then the time `end`, if it is given."""
        asked, t = self._timetable.last_times
        if asked == (rows, end):
            return t.copy()
        t = self._times(rows, end)
        if rows <= KEPT_TIMES:
            self._timetable.last_times = (rows, end), t.copy()
        return t

    def all_times(self) -> np.ndarray:
        """Return the times of a run that reaches its end."""
        end = self.settings.t_end
        assert end is not None
        return self.times(self.rows_until(end), end) if self.loop.rows.table.size else self.ends(end)

    def ends(self, end: float) -> np.ndarray:
        """Return the times of a run that records nothing, which must not take memory for each step."""
        start = self.settings.t_start
        return np.array([start, end] if end > start else [start], float)

    def _times(self, rows: int, end: float | None) -> np.ndarray:
        assert not isinstance(self.rows, EachStep)
        t = self.rows.first_times(rows + 1)
        if end is None:
            return t[:rows]
        last = rows - bool(rows and t[rows - 1] + self.slack(end) >= end)
        t[last] = end
        return t[: last + 1]

    def shared_values(self) -> list[tuple[Variable, np.ndarray | float]]:
        """Return the values of the kernel's shared variables, apart from parameters."""
        controls = self.loop.controls
        added = self.build.assembly.added_variables
        return [
            *self._timetable.shared_values,
            *((added[name], value) for name, value in self.added_values.items()),
            (controls.rtol, self.settings.relative_tolerance),
            (controls.atol if has_one_atol(self.settings) else controls.state_atols, self._atols),
            (self.build.assembly.seed, self.key),
        ]

    def streams(self, replicas: np.ndarray) -> np.ndarray:
        """Return the numbers that key the noise of some replicas."""
        return self.numbering.streams(replicas)

    def drawn(self, name: str, first: int, count: int) -> np.ndarray:
        """Return a parameter's values in some replicas."""
        value = self.parameters[name]
        if isinstance(value, Distribution):
            # Without a number of replicas, a run is the last of the smallest ensemble that has it.
            size = max(self.numbering.size, (self.settings.replica or 0) + 1)
            value = evenly_drawn(self.parameters, name, self.settings.sampling, self.key, size)
            if name not in self._parameter_keys:
                self._parameter_keys[name] = stream_key(self.seed, name)
            return self.numbering.values(name, value, self._parameter_keys[name], first, count)
        return np.broadcast_to(value, (count, *np.shape(value)))
