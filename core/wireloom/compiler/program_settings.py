"""The few settings of a run that shape its program."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Literal, Self

import numpy as np

from wireloom.compiler.flatten.names import Ref
from wireloom.model.settings import Settings


@dataclass(frozen=True)
class ProgramSettings:
    """All that the compiler knows of a run. Runs whose program settings are equal can share a build."""

    solver: str | None
    dt: Fraction | None
    wants_tolerance: bool
    """A tolerance is given along with `dt`, and no solver."""
    period: Fraction | None
    record: tuple[str, ...] | Literal["all"] | None
    debug: bool
    ensemble: bool
    """Many replicas run side by side."""
    guesses: Mapping[str, np.ndarray] = field(compare=False)
    guessed_bytes: tuple[tuple[str, bytes], ...]
    """The guesses in a form that can be compared and hashed."""
    t_start: float = field(compare=False)
    """Used only to try methods on typical values. The program takes the start time as an input."""
    python_nodes: bool = False
    """Call the entity nodes as Python, without trying to trace them."""
    disturbed: tuple[Ref, ...] = ()
    """The outputs to which tracing adds an unknown, which a pass must then give a value."""
    smoothed: frozenset[tuple[str, int]] = frozenset()
    """The roundings in whose place tracing puts their mean, each by its block and its number there."""

    @classmethod
    def of(cls, settings: Settings, ensemble: bool = False) -> Self:
        """Pick the program's settings from all settings of a run."""
        has_tolerance = settings.rtol is not None or settings.atol is not None
        return cls(
            solver=settings.solver,
            dt=settings.dt,
            wants_tolerance=has_tolerance and settings.dt is not None and settings.solver is None,
            period=settings.period,
            record=settings.record,
            debug=settings.debug,
            ensemble=ensemble,
            guesses=settings.guesses,
            guessed_bytes=tuple([(name, guess.tobytes()) for name, guess in settings.guesses.items()]),
            t_start=settings.t_start,
        )
