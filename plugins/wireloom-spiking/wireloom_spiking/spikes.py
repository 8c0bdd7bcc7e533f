"""What all sources of spikes share, and how to read their spikes from a result."""

from typing import Any

import numpy as np

import wireloom as wl

MS_PER_SECOND = 1000.0


def positive(**fields: Any) -> None:
    for name, value in fields.items():
        if not np.all(np.greater(value, 0)):
            raise ValueError(f"Its {name!r} must be above 0, but is {value}.")


def as_counts(signal: wl.Signal) -> wl.Signal:
    if np.ndim(signal) > 1:
        raise wl.DiagramError(f"Counts of spikes are a vector, but it is given the shape {np.shape(signal)}.")
    return np.reshape(signal, -1)


def when(condition: wl.Signal) -> wl.Signal:
    """Return a guard. With three axes it has no state's shape, so its reset applies to whole states."""
    return np.reshape(np.where(condition, 1.0, -1.0), (-1, 1, 1))


class Population(wl.Block):
    """`size` neurons in one block. A subclass has a guard called `spike`, whose reset adds 1 to `count`.

    The first output, `spikes`, is how often each neuron has fired. A spike is a step in it, so it travels on an
    ordinary wire.
    """

    size: int = 1

    count = wl.State()

    def check(self) -> None:
        positive(size=self.size)
        for name in type(self).spec.params:
            if (shape := np.shape(vars(self)[name]))[-1:] not in ((), (1,), (self.size,)):
                raise ValueError(f"Its {name!r} has the shape {shape}, but its 'size' is {self.size}.")

    def each(self, value: wl.Signal) -> wl.Signal:
        """Return one value for each neuron. A guard needs that shape, or one spike would reset them all."""
        if np.shape(value) not in ((), (1,), (self.size,)):
            raise wl.DiagramError(
                f"It is given a signal of the shape {np.shape(value)}, but its 'size' is {self.size}."
            )
        return np.broadcast_to(value, (self.size,))

    @count.initial
    def none_yet(self) -> wl.Signal:
        return self.each(0.0)

    @wl.output
    def spikes(self, count: wl.Signal) -> wl.Signal:
        return count

    def plot(self, ax: Any, result: Any, name: str) -> None:
        raster(result, name, ax=ax)


def spike_times(result: Any, name: str, replica: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """Return the time of each spike of a population, in order, and the neuron that fired it."""
    times, neurons = result.events[f"{name}.spike"], result.events[f"{name}.spike.element"]
    return (times[replica], neurons[replica]) if isinstance(times, list) else (times, neurons)


def raster(result: Any, name: str, replica: int = 0, ax: Any = None) -> Any:
    """Draw a mark for each spike of a population, with a row for each neuron, and return the axes."""
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots()[1]
    times, neurons = spike_times(result, name, replica)
    rows = neurons.max(initial=0) + 1
    ax.plot(times, neurons, "|", markersize=np.clip(150 / rows, 1, 10))
    ax.update_datalim([(result.t[0], 0), (result.t[-1], 0)])  # Silence at either end belongs in the picture.
    ax.autoscale_view()
    ax.set_xlabel("t (ms)")
    ax.set_ylabel(f"{name}: neuron", parse_math=False)
    ax.yaxis.get_major_locator().set_params(integer=True, min_n_ticks=1)
    return ax
