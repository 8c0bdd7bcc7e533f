"""What follows from a build and the times of a run: when rows are recorded, and which kernel records them."""

import math
from fractions import Fraction

import numpy as np

from wireloom.backends.devices import backend_of
from wireloom.compiler.pipeline import Build
from wireloom.dynamics.loop.controls import LoopOptions
from wireloom.dynamics.rows import EachStep, Every, Listed, Rows
from wireloom.dynamics.timebase import Clock, clock_terms, time_tolerance
from wireloom.errors import DiagramError
from wireloom.ir.program import Variable
from wireloom.model.exact_time import simplest_fraction
from wireloom.model.settings import Settings
from wireloom.run.state_tolerances import has_one_atol

DEFAULT_INTERVALS = 1000
"""A run that has no step or period to record by is recorded in this many intervals."""
WIDEST_ROW_OF_ENTITIES = 128
"""A run of entities alone keeps envelopes only if it records no more numbers than this."""


class Timetable:
    """The rows, the kernel and the clocks of a run. Exact fractions are slow, so reruns share a timetable."""

    def __init__(self, build: Build, settings: Settings, replicas: int, listed: Listed | None) -> None:
        self.rows: Rows = listed or _rows(build, settings)
        self.backend = backend_of(settings.device if build.settings.ensemble else "cpu")
        self.loop, compiled = build.program(_loop_options(build, settings, self.rows), self.backend)
        self.kernel = compiled.kernel(replicas if build.settings.ensemble else 1)
        self.periods = [timing.period for timing in build.assembly.timings]
        """The periods of the clocks, and the solver's step `dt`."""
        self.periods += [settings.dt] if build.solver and settings.dt else []
        self.row_spacing = math.inf
        if isinstance(self.rows, Every) and self.loop.rows.table.size:
            self.row_spacing = float(self.rows.interval)
        self.shortest_period = min(map(float, self.periods), default=math.inf)
        self.shortest_interval = min(self.shortest_period, self.row_spacing)
        self.recorded_size = sum(math.prod(place.shape) for place in build.assembly.recorded.values())
        """How many elements of a row an ensemble keeps for each replica."""
        self.shared_values = self._shared_values(build, settings)
        self.row_count: int | None = None
        """`Job.row_count`, once it has been worked out."""
        self.last_times: tuple[tuple[int, float | None] | None, np.ndarray] = None, np.empty(0)
        """The last arguments of `Job.times`, and its answer."""

    @staticmethod
    def of(build: Build, settings: Settings, replicas: int, listed: Listed | None) -> "Timetable":
        """Return the timetable of the build's last run if it fits, or else a new one."""
        recording = settings.record_every, settings.record_at, settings.envelope
        key = settings.t_start, settings.t_end, recording, settings.dt, has_one_atol(settings), replicas, listed
        return build.timetables.get((*key, settings.device), lambda: Timetable(build, settings, replicas, listed))

    def _shared_values(self, build: Build, settings: Settings) -> list[tuple[Variable, np.ndarray | float]]:
        loop = self.loop
        start = simplest_fraction(settings.t_start)
        values: list[tuple[Variable, np.ndarray | float]] = [
            (loop.controls.t_start, settings.t_start),
            (loop.controls.largest_step, float(settings.dt or math.inf)),
        ]
        if isinstance(loop.rows.clock, Clock):
            terms = self.rows.terms if isinstance(self.rows, Every) else clock_terms(start, Fraction(0), Fraction(1))
            values.append((loop.rows.clock.terms, np.array(terms)))
        if loop.grid and settings.dt:
            values.append((loop.grid.terms, np.array(clock_terms(start, Fraction(0), settings.dt))))
        for clock, timing in zip(loop.clocks, build.assembly.timings, strict=True):
            values.append((clock.terms, np.array(clock_terms(start, timing.offset, timing.period))))
        return values


def _rows(build: Build, settings: Settings) -> Rows:
    """Return when a run records."""
    times = settings.record_at
    if times is None:
        return _default_rows(build, settings)
    if times == "steps":
        return EachStep(both_sides=True)
    start, end = settings.t_start, math.inf if settings.t_end is None else settings.t_end
    for time in times[0], times[-1]:
        if not start - time_tolerance(start, start) <= time <= end + time_tolerance(end, start):
            raise DiagramError(f"The setting 'record_at' has the time {time:g}, but the run is {start:g} to {end:g}.")
    listed = np.array(times)
    if len(close := listed[1:][np.diff(listed) <= 4 * time_tolerance(listed[1:], start)]):
        raise DiagramError(f"The setting 'record_at' has two times at {close[0]:g} that differ only by rounding.")
    return Listed(times)


def _default_rows(build: Build, settings: Settings) -> Rows:
    """Return when a run records, unless it is given a list of times."""
    assembly = build.assembly
    start = simplest_fraction(settings.t_start)
    if interval := settings.record_every or settings.dt:
        return Every(interval, start)
    if build.solver is None and assembly.timings and not (assembly.system.delays or assembly.system.countdowns):
        return Every(assembly.timings[0].period, start)
    if settings.t_end is None:
        return EachStep() if assembly.system.row.values[0].size else Every(Fraction(1), start)
    return Every((simplest_fraction(settings.t_end) - start) / DEFAULT_INTERVALS or Fraction(1), start)


def _loop_options(build: Build, settings: Settings, rows: Rows) -> LoopOptions:
    is_adaptive = bool(build.solver and build.solver.adaptive)
    steps = [timing.period for timing in build.assembly.timings if not timing.offset]
    steps += [settings.dt] if build.solver and not is_adaptive and settings.dt else []
    rows_on_steps = isinstance(rows, Every) and any((rows.interval / step).denominator == 1 for step in steps)
    return LoopOptions(
        solver=build.solver,
        ensemble=build.settings.ensemble,
        rows=type(rows),
        rows_on_steps=rows_on_steps or rows == Listed((settings.t_start,)),
        records_before_events=isinstance(rows, EachStep) and rows.both_sides,
        keeps_envelope=settings.envelope and _may_alias(build, settings, rows),
        has_one_atol=has_one_atol(settings),
    )


def _may_alias(build: Build, settings: Settings, rows: Rows) -> bool:
    """Tell whether this is a plain single run, whose recorded signals can do something between two rows."""
    assembly, system = build.assembly, build.assembly.system
    if build.settings.ensemble or build.passes or build.settings.debug or not assembly.recorded:
        return False
    if system.entities:
        # Each look takes in the whole row, and an event of a large network must not cost as much as all its stations.
        return build.solver is not None or system.row.values[0].size <= WIDEST_ROW_OF_ENTITIES
    has_own_times = build.solver.adaptive if build.solver else system.time in set(system.row.symbols)
    has_events = system.guards or system.countdowns or system.jumps or system.delays
    if has_own_times or has_events or not isinstance(rows, Every):
        return True
    intervals = [interval for timing in assembly.timings for interval in timing]
    intervals += [settings.dt] if build.solver and settings.dt else []
    return any(interval % rows.interval for interval in intervals)


def with_end(settings: Settings, build: Build) -> Settings:
    """Return the settings with `t_end` worked out from `epochs`, if that is set."""
    if not settings.epochs:
        return settings
    if build.epoch is None:
        found = ", ".join(f"{float(time):g} in {path!r}" for path, time in build.pass_durations.items())
        why = f"is ambiguous, because a pass takes {found}" if found else "needs a block such as Patterns"
        raise DiagramError(f"The setting 'epochs' {why}. Set 't_end' instead.")
    return settings.updated(t_end=settings.t_start + settings.epochs * float(build.epoch))
