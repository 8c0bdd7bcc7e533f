"""Puts what a run has computed under the names that users know."""

import math
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from wireloom.compiler.assemble.storage import Location
from wireloom.compiler.flatten.names import Ref
from wireloom.compiler.methods.probes import summary_of
from wireloom.compiler.result_names import ResultNames
from wireloom.host.memory_limits import check_fits
from wireloom.ir.node import SYMBOL, Node, constant, evaluate, walk
from wireloom.ir.program import Variable
from wireloom.ir.transforms.derivatives import batch
from wireloom.ir.trees import Tree, mapped
from wireloom.model.blocks.block import Probe
from wireloom.results.named import Named
from wireloom.results.result import Result
from wireloom.run.job import Job

Summaries = dict[str, dict[str, np.ndarray]]
"""What each probe over replicas has gathered, by its path."""


def summarize(job: Job, rows: np.ndarray, paths: Iterable[str] | None = None) -> Summaries:
    """Give each probe, or those with these paths, its inputs from rows shaped (time, element, replica)."""

    def part(place: Location) -> np.ndarray:
        return np.ascontiguousarray(rows[:, place.span]).reshape(len(rows), *place.shape, rows.shape[2])

    inputs = job.build.assembly.probe_inputs
    return {
        path: summary_of(probe_of(job, path), mapped(part, inputs[path]), rows.shape[2])
        for path in (inputs if paths is None else paths)
    }


def _summary_words(job: Job) -> dict[str, int]:
    """Return how many numbers each probe's summary has for one time. A probe that cannot tell is left out."""
    words = {}
    for path, inputs in job.build.assembly.probe_inputs.items():
        probe = probe_of(job, path)
        with suppress(Exception):  # A summary of no times takes no memory, yet shows the shapes.
            summary = summary_of(probe, mapped(lambda place: np.empty((0, *place.shape, 1)), inputs), 1)
            words[path] = sum(math.prod(np.shape(array)[1:]) for array in summary.values())
    return words


def check_probes_fit(job: Job, times: int, copies: int = 2) -> None:
    """Refuse probes whose summaries at so many times cannot fit in memory. A report is one of the `copies`."""
    build = job.build
    may_change = any(build.flat.blocks[path].formulas for path in build.assembly.probe_inputs)
    words = _summary_words(job) if may_change else build.analyses.get(_summary_words, lambda: _summary_words(job))
    if words:
        check_fits(
            copies * times * sum(words.values()),
            f"The probe {max(words, key=words.__getitem__)!r}, over {times:,} rows,",
            "Set a longer 'record_every', or give the probe fewer bins or elements.",
        )


def probe_of(job: Job, path: str) -> Probe:
    """Return a probe over replicas, with numbers for the fields that are formulas."""
    entry = job.build.flat.blocks[path]
    assert isinstance(entry.block, Probe)
    if not entry.formulas:
        return entry.block
    signals = job.build.signals
    values = {
        name: parameter_value(job, signals.source(source, []), 0, 1)[0] for name, source in entry.formulas.items()
    }
    return type(entry.block).bound(entry.block, values)


def parameter_value(job: Job, node: Node, first: int, count: int) -> np.ndarray:
    """Return a formula over parameters for some replicas, as (replica, *shape)."""
    symbols = [leaf for leaf in walk([node]) if leaf.op is SYMBOL]
    drawn = {leaf: constant(np.moveaxis(job.drawn(leaf.attr, first, count), 0, -1)) for leaf in symbols}
    return np.moveaxis(evaluate(batch([node], drawn, count), {})[0], -1, 0).copy()


def _parameters(job: Job, names: ResultNames, replicas: int | None) -> Named:
    def fetch(name: str) -> Any:
        if replicas is not None and name in names.varied:
            return parameter_value(job, names.parameters[name], 0, max(replicas, 1))[:replicas]
        return parameter_value(job, names.parameters[name], job.settings.replica or 0, 1)[0]

    return Named(names.parameter_names, names.parameter_names, fetch, "There is no parameter {}.")


def _events(names: ResultNames, events: list[np.ndarray], replicas: int | None) -> Named:
    """Return the times of events by name, from rows of a replica, a time and a guard's position.

    The name "block.guard.element" gives, for each event, which element of that guard fired.
    """
    owners = names.guards

    def fetch(name: str) -> Any:
        rows = np.concatenate([np.empty((0, 3)), *events])
        wants_elements = name not in owners
        name = name.removesuffix(".element") if wants_elements else name
        wanted = np.zeros(owners[name][0].variable.size, bool)
        for place in owners[name]:
            wanted[place.span] = True
        rows = rows[wanted[rows[:, 2].astype(int)]]
        if replicas is not None:
            rows = rows[np.argsort(rows[:, 0], kind="stable")]
        column = (np.cumsum(wanted) - 1)[rows[:, 2].astype(int)] if wants_elements else rows[:, 1].copy()
        if replicas is None:
            return column
        return np.split(column, np.searchsorted(rows[:, 0], np.arange(1, replicas)))[:replicas]

    return Named(names.event_titles, names.event_names, fetch, "There is no block with crossings called {}.")


def make_result(
    job: Job,
    t: np.ndarray,
    recorded: Callable[[Ref], np.ndarray],
    summaries: Summaries,
    finals: Mapping[Variable, np.ndarray] | None,
    events: list[np.ndarray],
    replicas: int | None,
    **rest: Any,
) -> Result:
    """Return the result of a run. Its arrays are computed when they are first read.

    `recorded` gives a signal's recording, and `finals` has the elements of each variable along its last axis. The
    `rest` are further fields of the result.
    """
    build = job.build
    names = build.result_names
    places = build.assembly.places
    reports: dict[Ref, np.ndarray] = {}
    for path, summary in summaries.items():
        probe = probe_of(job, path)
        reports |= {
            Ref("output", path, name): np.asarray(value) for name, value in type(probe).report(probe, summary).items()
        }

    def final(ref: Ref) -> Tree:
        if ref in reports:
            return reports[ref][-1] if len(t) else np.nan
        return mapped(lambda place: place.extract(finals[place.variable]).copy()[()], places[ref])  # type: ignore[index]

    # The last row holds the values at the end, also where `record_at` does not list that time.
    shown = len(t)
    if shown and isinstance(job.settings.record_at, tuple) and job.loop.rows.table.size:
        shown = min(shown, job.rows_until(t[-1]))

    def signal(ref: Ref) -> np.ndarray:
        if ref in reports:
            # A sweep's reports hold the times of one point after those of another.
            report = reports[ref]
            return report if shown == len(t) else report[np.arange(len(report)) % len(t) < shown]
        return recorded(ref)[:shown] if replicas is None else recorded(ref)[:, :shown]

    unrecorded = "{} was not recorded. Name it in the setting 'record'."
    if finals is None:
        ends = Named({}, {}, final, "The final value of {} was not kept, because 'keep_final' is off.")
    else:
        unrecorded += " The last values of states and top-level outputs are in result.final."
        ends = Named(*names.finals, final, "There is no state or top-level output {}.")
    return Result(
        name=build.flat.name,
        t=t[:shown],
        signals=Named(*names.signals, signal, unrecorded),
        final=ends,
        events=_events(names, events, replicas),
        parameters=_parameters(job.detached(), names, replicas),
        overrides=job.settings.parameters,
        varied=frozenset() if replicas is None else names.varied,
        seed=job.seed,
        replicas=replicas,
        blocks=build.blocks,
        reports=frozenset(reports),
        held=names.held,
        passes=job.passes,
        **rest,
    )
