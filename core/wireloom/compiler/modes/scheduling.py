"""Links a diagram's tasks and settles their clocks, which come before tracing."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from wireloom.compiler.flatten.block_errors import ErrorsInBlock
from wireloom.compiler.flatten.flat import Flat, FlatBlock
from wireloom.compiler.modes.delays import order_readers_after_inputs
from wireloom.compiler.modes.enabling import order_samples_after_gates
from wireloom.compiler.modes.field_survey import FieldKey, survey_fields
from wireloom.compiler.program_settings import ProgramSettings
from wireloom.compiler.schedule.clocks import Clocks, NoClockError, settle_clocks
from wireloom.compiler.schedule.signals import Signals
from wireloom.compiler.schedule.tasks import Tasks
from wireloom.ir.node import Node


@dataclass(frozen=True)
class Schedule:
    """The tasks of a diagram, and their clocks. In `flat`, a block that found no clock is one that needs none."""

    flat: Flat
    tasks: Tasks
    clocks: Clocks
    stand_ins: dict[FieldKey, Node]

    def traced(self, settings: ProgramSettings) -> Signals:
        """Trace every task."""
        return Signals(self.flat, self.tasks, self.clocks, settings, self.stand_ins)


def schedule(
    flat: Flat, settings: ProgramSettings, settle: Callable[[Tasks, ProgramSettings], Clocks] = settle_clocks
) -> Schedule:
    """Link the tasks, and give the sampled blocks their clocks with `settle`."""
    while True:
        survey = survey_fields(flat, settings)
        tasks = Tasks(flat, survey.reads)
        try:
            clocks = settle(tasks, settings)
        except NoClockError as error:
            unclocked = {block.path: new for block in error.blocks if (new := _without_clock(block))}
            if not unclocked:
                raise
            flat = replace(flat, blocks=flat.blocks | unclocked)
        else:
            order_readers_after_inputs(tasks)
            order_samples_after_gates(tasks)
            return Schedule(flat, tasks, clocks, survey.stand_ins)


def _without_clock(entry: FlatBlock) -> FlatBlock | None:
    with ErrorsInBlock(entry.path):
        block = None if entry.offset else type(entry.block).without_clock(entry.block)
    return None if block is None else replace(entry, block=block)
