"""Every combination of some parameters, as lanes of one ensemble."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from wireloom.compiler.flatten.flat import Flat
from wireloom.compiler.flatten.names import Source
from wireloom.errors import DiagramError, quoted
from wireloom.model.blocks.block import Probe
from wireloom.model.parameters import Values
from wireloom.model.values import as_array
from wireloom.results.named import Named
from wireloom.results.result import Result
from wireloom.studies.common.points import Grid
from wireloom.studies.common.preparation import Study, Subject, diagram_of
from wireloom.studies.common.unknowns import proxies_of, with_proxies


def sweep(diagram: Subject, values: Mapping[str, Any], **settings: Any) -> Result:
    """Run every combination of the values, which are listed by the name of a parameter or of a block's field.

    The result's arrays lead with an axis for each name. Each point has its own replicas and probes, and all points
    draw the same noise and random parameters.
    """
    if not isinstance(values, Mapping) or not values:
        raise DiagramError(
            f"A sweep takes lists of values by name, as {{'k': [1, 2]}}, but was given {quoted(values)}."
        )
    listed = {name: _axis(name, given) for name, given in values.items()}
    plain = {name: axis for name, axis in listed.items() if "." not in str(name)}
    study = Study.of(diagram, settings, _in_lanes(plain))
    overrides = {name: value for name, value in study.settings.parameters.items() if name not in listed}
    proxies = proxies_of(study.flat, listed)
    axes = {proxies.get(name, name): axis for name, axis in listed.items()}
    if len(plain) < len(listed):
        study = with_proxies(study, diagram_of(diagram), proxies, _in_lanes(axes))
    _refuse_swept_probes(study.flat, axes)
    study = study.for_replicas()
    grid = Grid.of(study.settings, study.flat.parameters, axes)
    build = study.build(ensemble=study.runs_in_lanes)
    job = grid.job(build, study.settings_with_end(build), study.flat.parameters)
    result = grid.run(job)
    # A field is listed under its own name, not under the name of its proxy.
    fields = {proxy: name for name, proxy in proxies.items()}
    names = {fields.get(name, name): name for name in result.parameters}
    parameters = Named(names, names, result.parameters.__getitem__, "There is no parameter {}.")
    varied = frozenset(fields.get(name, name) for name in result.varied)
    tables = result.entities
    entities = tables.mapped(lambda table: table.rename(columns=fields)) if isinstance(tables, Named) else tables
    return replace(result, entities=entities, axes=listed, parameters=parameters, varied=varied, overrides=overrides)


def _axis(name: str, given: Any) -> np.ndarray:
    try:
        axis = as_array(list(given) if isinstance(given, range) else given)
        if not np.ndim(axis) or not len(axis):
            raise ValueError("expected a list of at least one value")
    except ValueError as error:
        raise DiagramError(f"Cannot sweep {quoted(name)} over {quoted(given)}: {error}.") from None
    return np.array(axis)


def _in_lanes(axes: Mapping[str, np.ndarray]) -> dict[str, Values]:
    """One value is enough to say that a parameter differs between lanes, and lets other values use the same program."""
    return {name: Values(axis[:1]) for name, axis in axes.items()}


def _refuse_swept_probes(flat: Flat, axes: Mapping[str, np.ndarray]) -> None:
    """One call of a probe serves many points, so its fields must be the same at all points."""
    swept = set(axes)
    for name, value in flat.parameters.items():
        if isinstance(value, Source) and any(ref.name in swept for ref in value.refs.values()):
            swept.add(name)
    for path, entry in flat.blocks.items():
        for field, source in entry.formulas.items() if isinstance(entry.block, Probe) else ():
            if any(ref.name in swept for ref in source.refs.values()):
                raise DiagramError(
                    f"The field {field!r} of the probe {path!r} depends on what is swept, but must be the same at all "
                    "points. Give it a number, and scale the probe's input instead."
                )
