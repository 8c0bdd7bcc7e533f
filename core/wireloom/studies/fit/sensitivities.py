"""Signals at listed times, with their derivatives by some parameters."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from wireloom.compiler.assemble.assembly import Assembly
from wireloom.compiler.diagram_tracing import Needs
from wireloom.compiler.passes.additions import filled, unit_directions, with_columns, with_tangents, with_variable
from wireloom.dynamics.rows import Listed
from wireloom.dynamics.tangents.rules import Tangents
from wireloom.dynamics.tangents.saltation import Saltation
from wireloom.dynamics.tangents.tangent_propagation import Directions
from wireloom.dynamics.timebase import time_tolerance
from wireloom.ir.node import constant
from wireloom.ir.program import Variable
from wireloom.run.job import Job
from wireloom.studies.common.nominal import mean_values, nominal_build, run_quietly
from wireloom.studies.common.preparation import Study
from wireloom.studies.common.refusals import refuse_setup


@dataclass(frozen=True)
class WithSensitivities:
    """Records the column "slopes": the row's tangents, with a direction for each element of the named parameters.

    In its own direction, an element moves by its entry in the variable "scales".
    """

    parameters: tuple[str, ...]
    needs: ClassVar[Needs] = Needs.SYMBOLS | Needs.LOCATED_JUMPS

    def __call__(self, assembly: Assembly) -> Assembly:
        places = [assembly.inputs[name] for name in self.parameters]
        units = unit_directions([place.shape for place in places])
        count = units[0].shape[-1]
        assembly, scales = with_variable(assembly, "scales", Variable((count,), storage="shared"))
        unit_tangents = filled(assembly.system, zip(places, units, strict=True), (count,))

        tangents = Tangents(assembly.system, unit_tangents)
        saltation = Saltation(tangents, assembly.side_ends)
        directions = Directions(
            tangents, {node: constant(unit) * scales for node, unit in unit_tangents.items()}, count
        )
        (slopes,) = directions.of(saltation.observed(list(assembly.system.row.values)))
        return with_tangents(with_columns(assembly, {"slopes": slopes}), saltation, [directions])


class Sensitivities:
    """Runs a diagram to the last of the times `t`, for any values of the named parameters."""

    def __init__(self, study: Study, names: Sequence[str], t: np.ndarray, scales: np.ndarray) -> None:
        refuse_setup("fit", study.settings)
        build = nominal_build(study, "fit", WithSensitivities(tuple(names)))
        assembly = build.assembly
        self.places = {name: assembly.recorded[study.flat.resolve(name)] for name in study.settings.record or ()}
        """Where each recorded signal lies in a row."""
        self._slopes = assembly.added_columns["slopes"]

        unique, positions = np.unique(t, return_inverse=True)
        # Times within a few roundings of each other are one instant.
        is_new = np.diff(unique, prepend=-np.inf) > 4 * time_tolerance(unique, study.settings.t_start)
        instants = unique[is_new].tolist()
        self._row_numbers = (np.cumsum(is_new) - 1)[positions]
        settings = study.settings.updated(t_end=instants[-1])
        self._job = Job(build, settings, mean_values(study.flat.parameters), None, listed=Listed(tuple(instants)))
        self._job.added_values["scales"] = scales

    def __call__(self, parameters: Mapping[str, np.ndarray]) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        """Return each signal as (time, *shape), and its slopes, which have the parameters' elements as a last axis."""
        self._job.parameters = {**self._job.parameters, **parameters}
        _, rows = run_quietly(self._job).rows()
        # After a Stop, the signals keep their last values.
        rows = rows[np.minimum(self._row_numbers, len(rows) - 1)]
        slopes = self._slopes.extract(rows)
        return {
            name: (place.extract(rows), slopes[:, place.span].reshape(len(rows), *place.shape, -1))
            for name, place in self.places.items()
        }
