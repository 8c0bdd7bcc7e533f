"""Finds which methods depend on which of the fields that follow signals.

A method reads such a field as `self.name`, so its signature does not show the dependence. Assuming that every method
depends on every field would make false algebraic loops: a lag's output does not depend on its time constant. So the
diagram is first traced with an unknown, a *stand-in*, for each such field, and the traces show what they depend on.
"""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from fractions import Fraction

import numpy as np

from wireloom.compiler.flatten.block_errors import ErrorsInBlock
from wireloom.compiler.flatten.flat import Flat
from wireloom.compiler.flatten.names import Ref, Source
from wireloom.compiler.program_settings import ProgramSettings
from wireloom.compiler.schedule.clocks import Clocks, Timing
from wireloom.compiler.schedule.signals import Signals
from wireloom.compiler.schedule.tasks import FieldReads, Tasks
from wireloom.errors import DiagramError
from wireloom.ir.node import Node, Shape, constant, symbol, walk
from wireloom.ir.primitives.movement import broadcast_to
from wireloom.ir.trees import leaves
from wireloom.model.blocks.block import Block

FieldKey = tuple[str, str]
"""A block's path, and the name of one of its fields."""
GUESSED_SHAPES: tuple[Shape, ...] = (), (64,), (64, 64)
"""What a signal that has not been traced yet is taken for: the first of these that suits the formula."""
SPARE_ROUNDS = 3
"""Each round settles the shape of at least one more field, unless shapes feed back. These rounds allow for that."""


@dataclass(frozen=True)
class FieldSurvey:
    """The fields that each task depends on, and what a field stands at in the tasks that do not depend on it."""

    reads: FieldReads = field(default_factory=dict)
    stand_ins: dict[FieldKey, Node] = field(default_factory=dict)


def survey_fields(flat: Flat, settings: ProgramSettings) -> FieldSurvey:
    """Trace the diagram until the fields that follow signals have the shapes of their formulas."""
    sources = {(path, name): source for path, entry in flat.blocks.items() for name, source in entry.followed.items()}
    if not sources:
        return FieldSurvey()
    shapes = {key: _shape_of(source, flat, None) or () for key, source in sources.items()}
    for _ in range(len(sources) + SPARE_ROUNDS):
        signals = _trace_with_stand_ins(flat, settings, shapes)
        found = {key: _shape_of(source, flat, signals) for key, source in sources.items()}
        changed = {key: shape for key, shape in found.items() if shape is not None and shape != shapes[key]}
        if not changed:
            _raise_errors(signals, [key for key, shape in found.items() if shape is None])
            unread = {key: broadcast_to(constant(np.nan), shape) for key, shape in shapes.items()}
            return FieldSurvey(_reads(signals), unread)
        shapes |= changed
    path, name = next(iter(changed))
    raise DiagramError(f"Block {path!r}: Its field {name!r} grows without end. Check the shape of what it follows.")


def _trace_with_stand_ins(flat: Flat, settings: ProgramSettings, shapes: dict[FieldKey, Shape]) -> Signals:
    """Trace with a clock for every block. The real clocks are not known yet, since they pass through fields too."""
    timings = {path: Timing(entry.period or Fraction(1), Fraction(0)) for path, entry in flat.blocks.items()}
    stand_ins = {key: symbol(shape) for key, shape in shapes.items()}
    traced = replace(settings, debug=False)
    return Signals(flat, Tasks(flat), Clocks(timings, frozenset()), traced, stand_ins, is_survey=True)


def _shape_of(source: Source, flat: Flat, signals: Signals | None) -> Shape | None:
    """Return the shape of a formula, with a guess for each signal that is not traced. None if it cannot be computed."""

    def known(ref: Ref) -> Shape | None:
        if signals is not None:
            return getattr(signals.lookup(ref), "shape", None)
        value = flat.parameters.get(ref.name) if ref.kind == "parameter" else None
        return _shape_of(value, flat, None) if isinstance(value, Source) else getattr(value, "shape", None)

    shapes = {name: known(ref) for name, ref in source.refs.items()}
    for guess in GUESSED_SHAPES:
        operands = {name: symbol(guess if shape is None else shape) for name, shape in shapes.items()}
        with suppress(ValueError, TypeError, IndexError, MemoryError):
            return tuple(source.formula.evaluate(operands.__getitem__).shape)
    return None


def _raise_errors(signals: Signals, failed: list[FieldKey]) -> None:
    """Raise the error of a formula that could not be computed, or else that of a method."""
    for path, name in failed:
        entry = signals.flat.blocks[path]
        if all(signals.lookup(ref) is not None for ref in entry.followed[name].refs.values()):
            with ErrorsInBlock(path):
                signals.followed_field(entry, name, [])
    signals.raise_errors()


def _reads(signals: Signals) -> FieldReads:
    """Return, for each task, the fields whose stand-ins its value or its checks depend on."""
    reads = {}
    stand_ins = set(signals.stand_ins.values())
    for task in (task for task in signals.tasks.all if task.block.followed):
        roots = [*leaves(task.value), *(check.fails for check in task.checks)]
        nodes = set(walk(roots, {need.signal for need in task.needs} - stand_ins))
        names = [name for name in task.block.followed if signals.stand_ins[task.block.path, name] in nodes]
        delay = task.sets[0].spec.delay if task.role == "history" else None
        reads[task.key] = (*names, delay) if delay in task.block.followed else tuple(names)
    return reads


def check_first_values(signals: Signals) -> None:
    """Let each block with fields that follow signals check the values that they have at the start."""
    for path, block, formulas in signals.flat.first_value_checks:
        with ErrorsInBlock(path):
            values = {name: signals.first_value(signals.source(source, []))[()] for name, source in formulas.items()}
            type(block).check(Block.bound(block, values))
