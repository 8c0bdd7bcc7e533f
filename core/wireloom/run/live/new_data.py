"""Giving blocks such as `Patterns` new data during a live run.

The data are a part of the program, so the run moves to a new one, and takes its state along by name.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from wireloom.compiler.flatten.block_errors import ErrorsInBlock
from wireloom.compiler.flatten.flat import Flat
from wireloom.compiler.flatten.names import Ref
from wireloom.compiler.pipeline import Build, build_diagram
from wireloom.dynamics.loop.controls import Stage
from wireloom.errors import DiagramError
from wireloom.host.files_read import collecting_digests
from wireloom.model.blocks.block import NewData, output_names
from wireloom.results.epochs import Passes
from wireloom.run.job import Job
from wireloom.run.live.waited_conditions import LiveRun

DataField = tuple[str, str]
"""A block's path, and the name of one of its `data_fields`."""


def data_fields(flat: Flat) -> dict[str, DataField]:
    """Return the fields that `sim.set` can change, by the names that users give them, such as "p.data"."""
    return {
        f"{path}.{name}": (path, name) for path, entry in flat.blocks.items() for name in type(entry.block).data_fields
    }


def with_new_data(
    job: Job, given: Mapping[DataField, Any], generator_for: Callable[[str], np.random.Generator]
) -> tuple[Job, dict[Ref, Any]]:
    """Return the job with these values in some fields, and the values that the states of their blocks take."""
    flat = job.build.flat
    changes: dict[str, NewData] = {}
    for path in dict.fromkeys(path for path, _ in given):
        fields = {name: value for (owner, name), value in given.items() if owner == path}
        with ErrorsInBlock(path):
            flat, changes[path] = _with_block_changed(flat, path, fields, generator_for(path))
    build = build_diagram(flat, job.build.settings, job.build.passes)
    for path in changes:
        _refuse_other_shapes(path, job.build, build)
    overrides = {f"{path}.{name}": value for path, new in changes.items() for name, value in new.fields.items()}
    states = {Ref("state", path, name): value for path, new in changes.items() for name, value in new.states.items()}
    return job.changed(build, parameters=overrides), states


def _with_block_changed(
    flat: Flat, path: str, fields: Mapping[str, Any], rng: np.random.Generator
) -> tuple[Flat, NewData]:
    entry = flat.blocks[path]
    with collecting_digests() as files:
        new = type(entry.block).with_data(entry.block, fields, rng)
    for file, digest in files.items():
        readers = [other.path for other in flat.blocks.values() if other is not entry and file in other.files]
        if readers and digest != flat.files[file]:  # A checkpoint names the file for both, and knows one content.
            raise DiagramError(
                f"The file {file} has changed, and block {readers[0]!r} still has its old content. "
                "Give the new file another name."
            )
    blocks = flat.blocks | {path: replace(entry, block=new.block, files=tuple(files))}
    return replace(flat, blocks=blocks, files=flat.files | files), new


def _refuse_other_shapes(path: str, old: Build, new: Build) -> None:
    for name in output_names(old.blocks[path]):
        ref = Ref("output", path, name)
        before, after = old.assembly.places[ref].shape, new.assembly.places[ref].shape
        if before != after:
            raise DiagramError(
                f"Block {path!r}: Its output {name!r} has the shape {before}, but the new data would give it {after}. "
                "Only the number of rows can change during a run."
            )


def move_to(run: LiveRun, job: Job) -> None:
    """Let a run go on with the program of a job from `with_new_data`."""
    if job.build.epoch is None:
        job.passes = ()
    elif job.passes:
        start = _next_sample(run, next(iter(job.build.pass_durations)))
        job.passes = (*(each for each in job.passes if each.start < start), Passes(start, float(job.build.epoch)))
    saved, fired = run.snapshot(), run.fired
    run.job = job
    run.load(saved, run.conditions)
    run.fired = fired


def _next_sample(run: LiveRun, path: str) -> float:
    """Return the time of the first sample of a block whose update is still to come."""
    timing = run.job.build.signals.clocks.timings[path]
    first, period = run.job.settings.t_start + float(timing.offset), float(timing.period)
    slack = run.job.slack(run.t)
    earliest = run.t + slack if run.stage >= Stage.UPDATED else run.t - slack
    return first + period * max(math.floor((earliest - first) / period) + 1, 0)
