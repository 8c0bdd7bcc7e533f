"""The steps of a routine do the same in Python and in the processor's relay."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from wireloom.backends.cpu.kernel import CpuKernel
from wireloom.backends.interface import Program
from wireloom.backends.routine import Advance, IfAny, InPython, Read, Restart, Routine, Run, Share, Total, Write
from wireloom.ir.primitives.elementwise import where
from wireloom.ir.program import Variable, assign, body, when

BATCHES, WINDOWS, LANES = 5, 3, 4
HARMLESS, NEEDS_PYTHON = 8, 2


class Sums:
    """Each call adds `gain` times the inputs to the sums, and counts itself. An input of 1000 needs Python."""

    def __init__(self, replicas):
        self.inputs = Variable((4,), storage="own")
        self.number = Variable((), "i", "own")
        self.gain, self.offset = Variable(storage="shared"), Variable((), "i", "shared")
        self.negates = Variable((), "b", "shared")
        self.sums, self.calls, self.is_marked = Variable((4,)), Variable(), Variable()
        status = Variable((), "i")
        with body() as statements:
            inputs, sums = self.inputs.get(), self.sums.get()
            assign({self.sums: sums + self.gain.get() * inputs + self.offset.get() * self.number.get()})
            with when(self.negates.get()):
                self.sums.set(-self.sums.get())
            assign({self.calls: self.calls.get() + 1, self.is_marked: where(inputs[0] < 0, 1.0, 0.0)})
            status.set(where(inputs[0] == 1000, NEEDS_PYTHON, HARMLESS))
        self.kernel = CpuKernel(Program(statements, status=status), LANES)
        self.memory = self.kernel.memory(replicas)


@pytest.mark.parametrize("is_relayed", [False, True])
def test_a_routine_gives_the_sums_that_numpy_does(is_relayed):
    program = Sums(12)
    memory, seen, calls = program.memory, [], np.zeros(BATCHES)

    def go_on(batch, window, call):
        if (call.status if call else memory.run()) & NEEDS_PYTHON:
            seen.append(("status", batch, window))

    writes = [Write(memory, program.inputs, slice(start, 4, 2)) for start in (0, 1)] + [Write(memory, program.number)]
    sums, counts = Read(memory, program.sums), Read(memory, program.calls)
    routine = Routine(
        memory,
        WINDOWS,
        [Restart(memory), *writes, Share(memory, program.offset, 1, per_batch=2)],
        [Share(memory, program.gain, 1, per_window=10), Advance(memory, HARMLESS, go_on)],
        [
            IfAny(memory, [program.is_marked], lambda batch: seen.append(("marked", batch))),
            *(Share(memory, program.negates, True), Run(memory), Share(memory, program.negates, False)),
            *(sums, counts, Total(memory, program.calls, calls)),
        ],
    )
    relay = program.kernel.shortcut(routine) if is_relayed else None

    rng = np.random.default_rng(1)
    for batches, replicas in (BATCHES, 12), (BATCHES - 1, 7):  # Seven leave a lane without a replica.
        memory.restart(replicas)
        inputs = rng.integers(0, 99, (batches, replicas, 4)).astype(float)
        inputs[1, -1, 0], inputs[3, 5, 0] = -1, 1000
        numbers = rng.integers(0, 99, (batches, replicas, 1))
        for step, values in zip(writes, [inputs[..., ::2], inputs[..., 1::2], numbers], strict=True):
            step.values = values
        sums.values, counts.values = np.empty((4, replicas, batches)).T, np.empty((batches, replicas, 1))
        seen.clear()
        pauses = list(routine.run(batches, relay))

        offsets = 1 + 2 * np.arange(batches)[:, None, None]
        assert_array_equal(sums.values, -((1 + 11 + 21 + 21) * inputs + 4 * offsets * numbers))
        assert_array_equal(counts.values, 4)
        assert_array_equal(calls[:batches], 4 * replicas)
        assert seen == [("marked", 1), *(("status", 3, window) for window in range(WINDOWS))]
        assert pauses == sorted(pauses)
        assert (len(pauses) < batches * WINDOWS - 1) == is_relayed


def test_the_relay_leaves_a_function_to_python_and_then_goes_on():
    program = Sums(LANES)
    memory, seen = program.memory, []
    note = InPython(lambda batch, window: seen.append((batch, window, memory.total(program.calls))))
    routine = Routine(memory, 2, [Restart(memory)], [Run(memory), note, Run(memory)], [])
    list(routine.run(2, program.kernel.shortcut(routine)))
    assert seen == [(0, 0, LANES), (0, 1, 3 * LANES), (1, 0, LANES), (1, 1, 3 * LANES)]
