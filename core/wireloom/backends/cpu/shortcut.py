"""Takes the steps of a routine in machine code, as operations of the relay in `llvm/relay.py`."""

import ctypes
import os
from array import array
from functools import cache
from typing import cast

import numpy as np

from wireloom.backends.cpu.replica_memory import CpuMemory, address_of
from wireloom.backends.llvm import jit
from wireloom.backends.llvm.relay import OPERATION_WORDS, SOURCE_WORD, TARGET_WORD, Action, Errand, Words, relay_text
from wireloom.backends.memory_layout import LINE, WORD_BYTES, word_type
from wireloom.backends.routine import (
    Advance,
    Call,
    IfAny,
    InPython,
    Place,
    Read,
    ReadRows,
    Restart,
    Routine,
    Run,
    Share,
    Step,
    Total,
    Write,
)
from wireloom.ir.program import Variable

Integers = tuple[int, ...]
"""Fields in the relay's order. Each thread makes dozens under the GIL, and plain tuples are the quickest to make."""
_NOWHERE = Words(0, 0, 0, 0, 0, 0, 0)


def _at(address: int, per_batch: int = 0, per_window: int = 0) -> Integers:
    return address, per_batch, per_window, 0, 0, 0, 0


def _operation(
    action: Action,
    target: Integers = _NOWHERE,
    source: Integers = _NOWHERE,
    elements: int = 1,
    flags: int = 0,
    rows: tuple[int, int] = (0, 0),
) -> Integers:
    return action, flags, elements, *rows, *target, *source


_STOP = [_operation(Action.STOP)]


@cache
def _clock() -> int:
    """Return the address of C's `timespec_get`, which Windows keeps under another name."""
    function = ctypes.cdll.ucrtbase._timespec64_get if os.name == "nt" else ctypes.CDLL(None).timespec_get
    return ctypes.cast(function, ctypes.c_void_p).value or 0


class RelayedRoutine:
    """A routine's `Shortcut` on the processor. It starts no further round after so many `seconds` in machine code."""

    def __init__(self, routine: Routine, seconds: float) -> None:
        self._routine = routine
        """It keeps alive all that the table has addresses of."""
        self._table = table = array("q")
        self._copies: list[tuple[Read | ReadRows | Write, int]] = []
        """The steps whose `values` the relay copies, each with the place of its first operation in the table."""
        for number, (step, windows) in enumerate(routine.steps):
            operations = _operations(step)
            if isinstance(step, Read | ReadRows | Write) and operations != _STOP:
                self._copies.append((step, len(table)))
            for operation in operations:
                table.extend((number, windows.start, windows.stop, *operation))
        self._errand = Errand(
            nanoseconds=int(seconds * 1e9),
            clock=_clock(),
            windows=routine.windows,
            steps=len(routine.steps),
            table=table.buffer_info()[0],
            operations=len(table) // OPERATION_WORDS,
        )
        self._errand_at = ctypes.addressof(self._errand)
        self._code = jit.machine_code(relay_text())

    def begin(self, batches: int) -> None:
        errand, memory = self._errand, cast(CpuMemory, self._routine.memory)
        errand.end_round = batches * self._routine.windows
        errand.replicas, errand.packs, errand.lanes = memory.replicas, memory.packs, memory.layout.lanes
        for step, place in self._copies:
            if isinstance(step, ReadRows):
                window = memory.table_length(step.table)
                for number, (span, values) in enumerate(zip(step.spans, step.values, strict=True)):
                    _check(values, step.table, span, batches, memory.replicas, step.all_rows)
                    self._point(place + number * OPERATION_WORDS + TARGET_WORD, values, window)
            else:
                _check(step.values, step.variable, step.span, batches, memory.replicas)
                self._point(place + (TARGET_WORD if isinstance(step, Read) else SOURCE_WORD), step.values[:, :, None])

    def _point(self, place: int, values: np.ndarray, window: int = 0) -> None:
        """Let the `Words` at a place in the table be those of an array of (batch, replica, row, element)."""
        per_batch, per_replica, per_row, per_element = values.strides
        per_pack = per_replica * self._errand.lanes
        words = address_of(values), per_batch, window * per_row, per_pack, per_row, per_element, per_replica
        self._table[place : place + len(words)] = array("q", words)

    def take_from(self, first_round: int) -> Place:
        errand = self._errand
        errand.first_round = first_round
        status = self._code.call(self._errand_at)
        call = Call(status, errand.call_nanoseconds / 1e9) if status else None
        return Place(errand.last_round, errand.next_step, call)


def _check(values: np.ndarray, variable: Variable, span: slice, *first_axes: int) -> None:
    """Make sure that an array has the words of a variable's span, since the relay would not notice."""
    assert values.shape == (*first_axes, len(range(variable.size)[span]))
    assert values.dtype == word_type(variable)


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
        case Total() if step.variable in memory.layout.slots:
            total = _at(address_of(step.totals), per_batch=step.totals.strides[0])
            return [_operation(Action.SUM, total, *_variable(memory, step.variable))]
        case Write() if step.variable.kind != "b" and step.padding is None:
            words, elements = _variable(memory, step.variable, step.span)
            return [_operation(Action.WRITE, words, _NOWHERE, elements)]
        case Read() if step.variable.kind == "f" and step.variable in memory.layout.slots:
            return [_operation(Action.READ, _NOWHERE, *_variable(memory, step.variable))]
        case ReadRows():
            return [_reading_rows(memory, step, span) for span in step.spans]
    return _STOP


def _sharing(memory: CpuMemory, step: Share) -> list[Integers]:
    slot, kind = memory.layout.slots.get(step.variable), step.variable.kind
    if slot is None:
        return []
    action = Action.SET_FLOAT if kind == "f" else Action.SET_INTEGER
    value = _at(-step.value if kind == "b" else step.value, step.per_batch, step.per_window)
    return [_operation(action, _at(memory.shared_at + WORD_BYTES * slot.start), value)]


def _restarting(memory: CpuMemory) -> list[Integers]:
    layout = memory.layout
    lines = Words(memory.state_at, 0, 0, WORD_BYTES * layout.state_words, 0, WORD_BYTES * LINE, 0)
    operations = [_operation(Action.CLEAR, lines, elements=layout.state_words // LINE)]
    if layout.home:
        homes, _ = _variable(memory, layout.home)
        operations.append(_operation(Action.NUMBER, homes))
    return operations


def _reading_rows(memory: CpuMemory, step: ReadRows, span: slice) -> Integers:
    view = memory.table_view(step.table)[:, :, span]
    _, window, elements, _ = view.shape
    words = Words(address_of(view), 0, 0, *view.strides)
    return _operation(Action.READ_ROWS, _NOWHERE, words, elements, rows=(window, step.all_rows))


def _variable(memory: CpuMemory, variable: Variable, span: slice = slice(None)) -> tuple[Integers, int]:
    """Return the `Words` of a span of a variable, and its number of elements. One that has no place has none."""
    start, lanes = memory.layout.slots.get(variable, (0, 0))
    elements = range(variable.size if lanes else 0)[span]
    address = memory.state_at + WORD_BYTES * (start + elements.start * lanes)
    per_pack = WORD_BYTES * memory.layout.state_words
    per_element = WORD_BYTES * elements.step * lanes
    per_lane = WORD_BYTES if lanes > 1 else 0
    return (address, 0, 0, per_pack, 0, per_element, per_lane), len(elements)
