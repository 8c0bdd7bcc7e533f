"""Whole runs of diagrams with processes. Each replica is a live run with an environment of its own."""

from collections import Counter

import numpy as np

from wireloom.errors import SimulationError
from wireloom.run.driver import BetweenCalls
from wireloom.run.ensemble.chunk_result import ChunkResult, Room
from wireloom.run.ensemble.pieces import cuts_of
from wireloom.run.ensemble.probing import NumpyProbes
from wireloom.run.job import Job
from wireloom.run.live.simulation import Simulation


def run_whole(job: Job, between: BetweenCalls | None) -> tuple[Simulation | None, SimulationError | None]:
    """Run one replica to the end, or to its failure. One that fails in its first values has no live run."""
    assert job.settings.t_end is not None
    sim = None
    try:
        sim = Simulation(job)
        sim._run.between = between
        sim._set_up()
        sim.advance(job.settings.t_end)
    except SimulationError as error:
        return sim, error
    return sim, None


def run_one_by_one(job: Job, first: int, count: int, between: BetweenCalls | None) -> ChunkResult:
    """Run a chunk of replicas, and give what a `ChunkRunner` would."""
    assembly = job.build.assembly
    done = ChunkResult(first, count)
    stats = Counter[str]()
    table = np.zeros((job.row_count, job.loop.rows.table.size, count))
    finals = {variable: np.full((count, variable.size), np.nan) for variable in assembly.readable}
    failed = np.zeros(count, bool)
    stops = np.zeros(count, np.int32)
    ends = np.empty(count)
    for place in range(count):
        sim, error = run_whole(job.changed(replica=first + place, on_failure="raise"), between)
        done.returned += (sim._returned if sim and sim._returned else [None]) if job.settings.setup else []
        if error and job.settings.on_failure == "raise":
            done.error = done.error or error
        if sim is None:
            failed[place] = True
            table[..., place] = np.nan
            ends[place] = job.settings.t_start
            continue
        run = sim._observed()
        t, rows = run.rows()
        table[: len(rows), :, place] = rows[: len(table)]
        ends[place] = run.t_final
        stats.update(run.chunk.stats())
        done.entity_logs += run.chunk.entity_logs()
        done.events += [events + np.array([first + place, 0, 0]) for events in run.chunk.events]
        if error:
            failed[place] = True
            table[np.searchsorted(t, run.t_final) :, :, place] = np.nan
        else:
            table[len(rows) :, :, place] = rows[-1:]
            stops[place] = assembly.stops.index(run.stopped_by) + 1 if run.stopped_by else 0
            # By position, since a replica that was given new data has ended on another program.
            for final, values in zip(finals.values(), run.final_values().values(), strict=True):
                final[place] = values
        if between:
            between(run.chunk)
    probes = NumpyProbes(job, cuts_of(job, count), list(assembly.probe_inputs))
    if len(table):
        probes.add(table, 0)
    done.summaries = probes.summaries()
    recorded = [location.extract(table.transpose(2, 0, 1)) for location in assembly.recorded.values()]
    done.room = Room(recorded, [finals[variable] for variable in job.kept_finals])
    if failed.any() or stops.any():
        done.ended = {"failed": failed, "stopped_by": stops, "t_final": ends}
    if not job.settings.keep_final:
        done.events = []
    done.stats = dict(stats)
    return done
