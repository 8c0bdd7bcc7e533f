"""A diagram after flattening: plain blocks whose inputs are known."""

from dataclasses import dataclass, field
from fractions import Fraction
from functools import cached_property
from pathlib import Path

import numpy as np

from wireloom.compiler.flatten.entity_wires import Routes
from wireloom.compiler.flatten.gates import (
    NO_GATES,
    Gates,
)
from wireloom.compiler.flatten.names import Names, Ref, Source
from wireloom.compiler.flatten.unused_fields import needs_clock
from wireloom.compiler.flatten.value_checks import FieldCheck, ValueChecker
from wireloom.host.files_read import Digests
from wireloom.model.blocks.block import Block
from wireloom.model.blocks.entities import EntityBlock
from wireloom.model.parameters import Distribution

ParameterValue = np.ndarray | Distribution | Source
"""A diagram parameter: numbers, a distribution, or a formula over other parameters."""


@dataclass(slots=True)
class FlatBlock:
    """A specialized block, and what feeds it.

    `inputs` has every port: defaults are filled in, and an unwired optional one is None (or an empty tuple).
    `formulas` has the `Param` fields and first values that are formulas over parameters, and `followed` those that
    are formulas over signals.
    """

    path: str
    block: Block
    inputs: dict[str, Source | tuple[Source, ...] | None]
    formulas: dict[str, Source]
    period: Fraction | None
    offset: Fraction
    trains: tuple[str, ...] = ()
    """For a trainer, the paths of the blocks that it trains."""
    followed: dict[str, Source] = field(default_factory=dict)
    gates: Gates = NO_GATES
    files: tuple[Path, ...] = ()
    """The files that its fields named before it was specialized."""

    @property
    def sources(self) -> list[Source]:
        """The formulas by which the block reads signals: those at its inputs, and in the fields that follow signals."""
        wired = (entry if isinstance(entry, tuple) else (entry,) for entry in self.inputs.values() if entry is not None)
        return [*(source for sources in wired for source in sources), *self.followed.values()]

    @property
    def has_processes(self) -> bool:
        """Whether the block needs SimPy."""
        return bool(type(self.block).spec.processes)

    @property
    def has_entities(self) -> bool:
        """Whether the block has a node."""
        return isinstance(self.block, EntityBlock)


@dataclass(frozen=True)
class Flat:
    """A diagram without subsystems.

    `parameters` is in dependency order. `fixed` names the parameters whose values went into periods or fixed fields: to
    change such a parameter, call `flatten` again. `top_outputs` has every top-level output under the name that users
    see, and `routes` says where entities go.
    """

    name: str
    blocks: dict[str, FlatBlock]
    parameters: dict[str, ParameterValue]
    fixed: frozenset[str]
    top_outputs: dict[str, Ref]
    names: Names
    routes: Routes = field(default_factory=dict)
    hidden: frozenset[str] = frozenset()
    """The parameters of composites that have a field of the same name. An override changes that field."""
    checks: tuple[FieldCheck, ...] = ()
    """The checks of the blocks whose fields come from parameters."""
    first_value_checks: tuple[FieldCheck, ...] = ()
    """The checks of the blocks with fields that follow signals. They wait until the first values are known."""
    files: Digests = field(default_factory=dict)
    """The files that the blocks were made from."""

    @cached_property
    def has_processes(self) -> bool:
        """Whether any block needs SimPy."""
        return any(entry.has_processes for entry in self.blocks.values())

    @cached_property
    def has_entities(self) -> bool:
        """Whether any block has a node."""
        return any(entry.has_entities for entry in self.blocks.values())

    @cached_property
    def has_sampled_blocks(self) -> bool:
        """Whether any block has a clock."""
        untriggered = (entry for entry in self.blocks.values() if not entry.gates.trigger)
        return any(entry.period or needs_clock(entry.block) for entry in untriggered)

    @cached_property
    def value_checker(self) -> ValueChecker:
        """Runs those checks on other values of the parameters."""
        return ValueChecker(self.checks, self.parameters)

    def resolve(self, name: str) -> Ref:
        """Return what a user's name stands for: "x", "x.y", "plant.motor.speed", "k" or "t"."""
        return self.names.resolve(name, "")

    def source(self, text: object) -> Source:
        """Parse a formula, and resolve its names at the top level."""
        return self.names.source(text, "")
