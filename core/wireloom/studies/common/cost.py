"""A formula over final values, such as the cost of a design or one side of a constraint."""

import copy
import math
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Self

import numpy as np

from wireloom.compiler.flatten.flat import FlatBlock
from wireloom.compiler.flatten.names import Ref
from wireloom.errors import DiagramError, quoted
from wireloom.model.blocks.block import Port
from wireloom.results.result import Result
from wireloom.studies.common.preparation import Study


@dataclass(frozen=True)
class Cost:
    """A formula that a study has added to its diagram, as a block whose path is `path`.

    A pass finds its value in `Assembly.places[cost.ref]`, or in the row if the study records `path`.
    """

    formula: str
    path: str

    @classmethod
    def added_to(cls, study: Study, formula: str) -> tuple[Study, Self]:
        """Return the study whose diagram also computes a formula over signals, states and parameters."""
        if not isinstance(formula, str):
            raise DiagramError(f"A cost is a formula over final values, such as 'x**2', but is {quoted(formula)}.")
        flat = study.flat
        try:
            source = flat.source(formula)
        except DiagramError as error:
            raise DiagramError(f"The cost {quoted(formula)} is wrong. {error}") from None
        # No block can have this path. It holds the formula, since builds are cached by the paths of their blocks.
        cost = cls(formula, f"({formula})")
        block = FlatBlock(cost.path, Port(), {"u": source}, {}, None, Fraction(0))
        names = copy.copy(flat.names)
        names.blocks = names.blocks | {cost.path: block.block}
        blocks, outputs = flat.blocks | {cost.path: block}, flat.top_outputs | {cost.path: cost.ref}
        return replace(study, flat=replace(flat, blocks=blocks, names=names, top_outputs=outputs)), cost

    @property
    def ref(self) -> Ref:
        return Ref("output", self.path, "y")

    def values(self, result: Result) -> np.ndarray:
        """Return the formula's final value in each replica of a run, or in the one run."""
        values = np.asarray(result.final[self.path])
        self.check_shape(values.shape[bool(result.replicas) :])
        return values.reshape(result.replicas or 1)

    def check_shape(self, shape: tuple[int, ...]) -> None:
        """Refuse a formula whose value has this shape, unless that is one number."""
        if math.prod(shape) != 1:
            raise DiagramError(
                f"The cost {quoted(self.formula)} has the shape {shape}, but must be one number. Add it up with sum()."
            )
