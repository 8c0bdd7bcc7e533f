"""What each replica of a run is given: its values of the parameters that vary, and the numbers that key its noise."""

import numpy as np

from wireloom.backends.interface import Memory
from wireloom.backends.routine import Write
from wireloom.run.job import Job


class OwnInputs:
    """Draws the inputs of some replicas. The `steps` then write those of one batch to a memory."""

    def __init__(self, job: Job, memory: Memory) -> None:
        assembly = job.build.assembly
        self._job = job
        self._parameters = {
            name: Write(memory, place.variable, place.span)
            for name, place in assembly.inputs.items()
            if place.variable.storage != "shared"
        }
        self._streams = Write(memory, assembly.replica) if job.draws else None
        self._numbers = Write(memory, assembly.place) if job.kernel.uses(assembly.place) else None
        self.steps = [*self._parameters.values(), *filter(None, (self._streams, self._numbers))]

    def draw(self, first: int, count: int, batches: int) -> None:
        """Give the steps their values, for so many batches of `count` replicas from `first` on."""
        job, end = self._job, first + batches * count

        def give(step: Write, values: np.ndarray) -> None:
            words = np.asarray(values, float if step.variable.kind == "f" else np.int64)
            step.values = words.reshape(batches, count, -1)

        for name, step in self._parameters.items():
            give(step, job.drawn(name, first, end - first))
        if self._streams:
            give(self._streams, job.streams(np.arange(first, end)))
        if self._numbers:
            give(self._numbers, np.arange(first, end))
            self._numbers.padding = end
