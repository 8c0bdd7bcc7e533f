"""The slopes of a cost by parameters, fields and trainable states."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any
from zipfile import ZipFile

import numpy as np

from wireloom import later
from wireloom.errors import DiagramError, SimulationError, quoted
from wireloom.host.atomic import atomic_write
from wireloom.host.npy_archives import add_arrays
from wireloom.studies.common.preparation import Subject
from wireloom.studies.common.unknowns import Unknowns
from wireloom.studies.gradient.objective import Objective

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(eq=False, repr=False)
class Gradient:
    """A cost's `value`, and its `slopes` by the `parameters` at which it was taken. Each has its parameter's shape."""

    name: str
    cost: str
    value: float
    slopes: dict[str, Any]
    parameters: dict[str, Any]
    replicas: int | None

    def save(self, path: str | Path) -> None:
        """Write the slopes to an .npz file, each under its parameter's name."""
        with atomic_write(Path(path)) as temporary, ZipFile(temporary, "w") as archive:
            add_arrays(archive, self.slopes)

    def plot(self) -> "Figure":
        """Plot the largest slopes as bars. Return the matplotlib Figure."""
        return later.plots.shown(later.design_figures.draw_gradient, self)

    def summary(self) -> str:
        """Return a table of the slopes, as text."""
        return later.study_summaries.gradient_text(self)

    __str__ = summary

    def __repr__(self) -> str:
        return f"<Gradient of {self.cost!r} = {self.value:g} by {', '.join(self.slopes)}>"


def gradient(
    diagram: Subject, cost: str, parameters: str | Iterable[str] | Mapping[str, Any], **settings: Any
) -> Gradient:
    """Return the slopes of a `cost`, a formula over final values, by parameters, fields or trainable states.

    With replicas the cost is their mean. A dict of `parameters` also gives their values.
    """
    unknowns = Unknowns.of(diagram, parameters, settings, "differentiate by")
    objective = Objective(unknowns, [cost], "gradient")
    objective.refuse_chances()
    (value,), (slopes,) = objective.slopes(unknowns.vector, objective.study.settings.seed, shows_progress=True)
    refuse_undefined(objective, 0, value, slopes)
    for name, reason in objective.why_flat(0, slopes).items():
        raise no_path(cost, name) if reason == "no path" else only_jumps(cost, name)
    by_name = unknowns.split(slopes + 0.0), unknowns.split(unknowns.vector)  # Adding 0 turns -0 into 0.
    return Gradient(unknowns.study.flat.name, cost, float(value), *by_name, objective.ensemble_size)


def refuse_undefined(objective: Objective, row: int, value: float, slopes: np.ndarray | None) -> None:
    """Raise an error unless one of the costs, and its slopes if it has any, are finite."""
    formula = quoted(objective.costs[row].formula)
    where = " in some replica" * (objective.ensemble_size is not None)
    if not np.isfinite(value):
        raise SimulationError(f"The formula {formula} is {value}{where} at the end of the run, but must be a number.")
    for name, own in objective.unknowns.split(slopes).items() if slopes is not None else ():
        if not np.isfinite(own).all():
            raise SimulationError(
                f"The formula {formula} has no finite slope by {name!r}{where}. The path may pass a point with an "
                "infinite slope, as sqrt has at 0, graze a crossing, or be chaotic. Try other values, or end sooner."
            )


def no_path(cost: str, name: str) -> DiagramError:
    """Return the error for an unknown that does not reach the cost."""
    return DiagramError(f"The cost {quoted(cost)} has no path from {name!r}, so nothing depends on that. Leave it out.")


def only_jumps(cost: str, name: str) -> DiagramError:
    """Return the error for an unknown that moves a cost only in jumps."""
    return DiagramError(
        f"The formula {quoted(cost)} depends on {name!r} only through a comparison, a rounding or a count, and so "
        "has no slope. Put a smooth function there, such as sigmoid, or let wl.optimize search without gradients."
    )
