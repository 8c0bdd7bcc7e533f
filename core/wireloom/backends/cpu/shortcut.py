"""Takes the steps of a routine in machine code, as operations of the relay in `llvm/relay.py`."""

import time
from array import array
from typing import cast

import numpy as np

from wireloom.backends.cpu.replica_memory import CpuMemory, address_of
from wireloom.backends.llvm import jit
from wireloom.backends.llvm.relay import ROW_WORDS, Action, Errand, Words, relay_text
from wireloom.backends.memory_layout import LINE, WORD_BYTES, word_type
from wireloom.backends.routine import (
    Advance,
    IfAny,
    InPython,
    Place,
    Read,
    Restart,
    Routine,
    Run,
    Share,
    Step,
    Total,
    Write,
)
from wireloom.ir.program import Variable

FIRST_ROUNDS, MOST_ROUNDS = 2, 128
"""The rounds of one call. Later rounds may take far longer than those that have been timed, so there is a limit."""

Integers = tuple[int, ...]
"""Fields in the relay's order. Plain tuples are quicker to make than its named ones, and each chunk makes dozens."""
_NOWHERE = Words(0, 0, 0, 0, 0, 0)
_ARRAY_WORDS = len(_NOWHERE)


def _at(address: int, per_batch: int = 0, per_window: int = 0) -> Integers:
    return address, per_batch, per_window, 0, 0, 0


def _operation(
    action: Action,
    target: Integers = _NOWHERE,
    source: Integers = _NOWHERE,
    extent: Integers = (1, 1, 1),
    flags: int = 0,
) -> Integers:
    return action, flags, *extent, *target, *source


_STOP = [_operation(Action.STOP)]


class RelayedRoutine:
    """A routine's `Shortcut` on the processor. One call of the relay takes about so many `seconds`."""

    def __init__(self, routine: Routine, seconds: float) -> None:
        self._routine = routine
        """It keeps alive all that the table has addresses of."""
        self._seconds = seconds
        self._rounds = 0
        self._rounds_per_call = FIRST_ROUNDS
        self._table = table = array("q")
        self._copies: list[tuple[Read | Write, int]] = []
        """The steps whose `values` the relay copies, each with the place in the table that describes those."""
        for number, (step, windows) in enumerate(routine.steps):
            operations = _operations(step)
            for operation in operations:
                table.extend((number, windows.start, windows.stop, *operation))
            if isinstance(step, Read | Write) and operations != _STOP:
                self._copies.append((step, len(table) - _ARRAY_WORDS * (2 if isinstance(step, Read) else 1)))
        table_at, words = table.buffer_info()
        self._errand = array("q", Errand(0, 0, 0, 0, routine.windows, len(routine.steps), table_at, words // ROW_WORDS))
        self._errand_at = self._errand.buffer_info()[0]
        self._code = jit.machine_code(relay_text())

    def begin(self, rounds: int) -> None:
        self._rounds = rounds
        for step, place in self._copies:
            assert step.values.dtype == word_type(step.variable)
            self._table[place : place + _ARRAY_WORDS] = array("q", _batches(cast(CpuMemory, step.memory), step.values))

    def take_from(self, first_round: int) -> Place:
        errand = self._errand
        errand[0], errand[1] = first_round, min(first_round + self._rounds_per_call, self._rounds)
        started = time.perf_counter()
        status = self._code.call(self._errand_at)
        seconds = max(time.perf_counter() - started, self._seconds / MOST_ROUNDS)
        place = Place(errand[2], errand[3], status)
        rounds = place.round + 1 - first_round
        self._rounds_per_call = min(max(int(rounds * self._seconds / seconds), 1), MOST_ROUNDS)
        return place


def _operations(step: Step) -> list[Integers]:
    """Return what does the work of a step, or else what leaves the step to Python."""
    if isinstance(step, InPython):
        return _STOP
    memory = cast(CpuMemory, step.memory)
    match step:
        case Share():
            return _sharing(memory, step)
        case Run() | Advance():
            flags = ~step.final_flags if isinstance(step, Advance) else 0
            return [_operation(Action.CALL, _at(memory.kernel_at), _at(memory.header_at), flags=flags)]
        case Restart():
            return _restarting(memory)
        case IfAny():
            return [_operation(Action.STOP_IF_ANY, _NOWHERE, *_variable(memory, each)) for each in step.variables]
        case Total() if memory.packs_are_full and step.variable in memory.layout.slots:
            total = _at(address_of(step.totals), per_batch=step.totals.strides[0])
            return [_operation(Action.SUM, total, *_variable(memory, step.variable))]
        case Write() if memory.packs_are_full and step.variable.kind != "b":
            words, extent = _variable(memory, step.variable, step.span)
            return [_operation(Action.COPY, words, _NOWHERE, extent)]
        case Read() if memory.packs_are_full and step.variable.kind == "f" and step.variable in memory.layout.slots:
            return [_operation(Action.COPY, _NOWHERE, *_variable(memory, step.variable))]
    return _STOP


def _sharing(memory: CpuMemory, step: Share) -> list[Integers]:
    slot, kind = memory.layout.slots.get(step.variable), step.variable.kind
    if slot is None:
        return []
    action = Action.SET_FLOAT if kind == "f" else Action.SET_INTEGER
    value = _at(-step.value if kind == "b" else step.value, step.per_batch, step.per_window)
    return [_operation(action, _at(memory.shared_at + WORD_BYTES * slot.start), value)]


def _restarting(memory: CpuMemory) -> list[Integers]:
    lines = memory.packs * memory.layout.state_words // LINE
    operations = [_operation(Action.CLEAR, _at(memory.state_at), extent=(lines, 1, 1))]
    if home := memory.layout.home:
        words, extent = _variable(memory, home)
        operations.append(_operation(Action.COPY, words, _batches(memory, memory.homes), extent))
    return operations


def _variable(memory: CpuMemory, variable: Variable, span: slice = slice(None)) -> tuple[Integers, Integers]:
    """Return the `Words` and the `Extent` of a span of a variable's elements. One that has no place has no words."""
    layout = memory.layout
    start, lanes = layout.slots.get(variable, (0, 0))
    elements = range(variable.size if lanes else 0)[span]
    address = memory.state_at + WORD_BYTES * (start + elements.start * lanes)
    strides = WORD_BYTES * layout.state_words, WORD_BYTES * elements.step * lanes, WORD_BYTES * (lanes > 1)
    return (address, 0, 0, *strides), (memory.packs, len(elements), layout.lanes)


def _batches(memory: CpuMemory, values: np.ndarray) -> Integers:
    """Return the `Words` of an array that is (batch, replica, element). A single batch stands for all."""
    per_batch, per_replica, per_element = values.strides
    per_pack = per_replica * memory.layout.lanes
    return address_of(values), per_batch if len(values) > 1 else 0, 0, per_pack, per_element, per_replica
