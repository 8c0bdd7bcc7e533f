"""Synapses, which turn spikes into currents."""

import numpy as np

import wireloom as wl
from wireloom_spiking.spikes import as_counts, positive, when

MAX_WEIGHTS = 10**8
SPARSE = 1 / 16
"""If no source reaches more than this share of the targets, they are quicker to visit one by one."""


class _Synapses(wl.Block):
    tau: wl.Param = 5.0

    spikes = wl.Input()
    g = wl.State()
    seen = wl.State()
    turn = wl.State()

    def check(self) -> None:
        positive(tau=self.tau)

    @seen.initial
    def so_far(self, spikes: wl.Signal) -> wl.Signal:
        return as_counts(spikes)

    @wl.output
    def y(self, g: wl.Signal) -> wl.Signal:
        return g

    @g.derivative
    def decay(self, g: wl.Signal) -> wl.Signal:
        return g * (-1 / self.tau)  # One division, not one for each target.

    @wl.crossing("up")
    def arrival(self, spikes: wl.Signal, seen: wl.Signal, turn: wl.Signal) -> wl.Signal:
        # A reset delivers one neuron's spikes, which costs one column of the weights instead of the whole matrix.
        # A guard that stays above 0 does not fire again, so two take turns until every spike of the instant is in.
        return when(np.any(as_counts(spikes) > seen) & (turn == np.arange(2)))


class Synapses(_Synapses):
    """Weighted synapses: tau g' = -g, and a spike of source j adds weights[i, j] to g[i] at once.

    `spikes` is a population's count of spikes, and the output is g, a current or a conductance. `weights` is a matrix
    (targets, sources), or one number if `shape` gives those two. Each connection exists with the chance `probability`,
    drawn from `wiring_seed` and the same in all replicas. With `plastic`, a trainer can adjust the weights.
    """

    shape: tuple[int, int] | None = None
    probability: float = 1.0
    wiring_seed: int = 0
    plastic: bool = False

    weights = wl.State(trainable=True)

    def check(self) -> None:
        super().check()
        weights = vars(self)["weights"]
        shape = self.shape or np.shape(weights)
        if len(shape) != 2 or weights is None:
            raise ValueError("It needs 'weights': a matrix (targets, sources), or a number and a 'shape'.")
        if np.shape(weights) not in ((), shape):
            raise ValueError(f"Its 'weights' have the shape {np.shape(weights)}, but its 'shape' is {shape}.")
        if min(shape) < 1 or shape[0] * shape[1] > MAX_WEIGHTS:
            raise ValueError(f"Its shape is {shape}, but it can have from 1 to {MAX_WEIGHTS:,} weights.")
        if not 0 <= self.probability <= 1:
            raise ValueError(f"Its 'probability' must be from 0 to 1, but is {self.probability}.")

    def specialize(self, wired: frozenset[str]) -> wl.Block:
        weights = vars(self)["weights"]
        if self.shape is None and isinstance(weights, str):
            raise ValueError("Its 'weights' are a formula, so it needs their 'shape': (targets, sources).")
        exists = np.random.default_rng(self.wiring_seed).random(self.shape or np.shape(weights)) < self.probability
        if self.plastic:
            if isinstance(weights, str):  # The state must start with the whole shape.
                return self.as_type(_Plastic, columns=exists.T, weights=_spread(weights, exists.shape))
            return self.as_type(_Plastic, columns=exists.T, weights=weights * exists)
        if isinstance(weights, str):
            return self.as_type(_Fixed, columns=exists.T, scale=weights)
        columns = (weights * exists).T
        most_targets = np.count_nonzero(columns, axis=1).max()
        if not 0 < most_targets <= SPARSE * columns.shape[1]:
            return self.as_type(_Fixed, columns=columns)
        # A source with fewer targets than the most is filled up with weights of 0.
        targets = np.argsort(columns == 0, axis=1, kind="stable")[:, :most_targets]
        listed = np.take_along_axis(columns, targets, axis=1)
        return self.as_type(_Sparse, columns=listed, targets=targets, target_count=columns.shape[1])


def _spread(formula: str, shape: tuple[int, ...]) -> str:
    return f"({formula}) + outer({[0] * shape[0]}, {[0] * shape[1]})"


class _Wired(_Synapses):
    columns: np.ndarray
    """The constant part of the weights, transposed, so that a source's targets lie side by side."""

    @_Synapses.g.initial
    def closed(self) -> wl.Signal:
        return np.zeros(self.columns.shape[1])

    def column(self, source: wl.Signal, scale: wl.Signal) -> wl.Signal:
        """Return the weights from one source to all targets."""
        return self.columns[source] * (scale[:, source] if np.ndim(scale) else scale)

    def delivered(
        self, scale: wl.Signal, spikes: wl.Signal, seen: wl.Signal, g: wl.Signal, turn: wl.Signal
    ) -> dict[str, wl.Signal]:
        """Return the states after the spikes of one neuron. `scale` is the rest of the weights."""
        spikes, sources = as_counts(spikes), len(self.columns)
        if len(spikes) != sources:
            raise wl.DiagramError(f"Its weights have {sources} column(s), but {len(spikes)} neuron(s) feed it.")
        source = np.argmax(spikes - seen)
        return {
            "g": g + (spikes[source] - seen[source]) * self.column(source, scale),
            "seen": np.where(np.arange(sources) == source, spikes, seen),
            "turn": 1 - turn,
        }


class _Fixed(_Wired):
    scale: wl.Param = 1.0

    @_Synapses.arrival.reset
    def deliver(self, spikes: wl.Signal, seen: wl.Signal, g: wl.Signal, turn: wl.Signal) -> dict[str, wl.Signal]:
        return self.delivered(self.scale, spikes, seen, g, turn)


class _Sparse(_Fixed):
    targets: np.ndarray
    """For each source, the targets that its row of `columns` has the weights of."""
    target_count: int

    @_Synapses.g.initial
    def closed(self) -> wl.Signal:
        return np.zeros(self.target_count)

    def column(self, source: wl.Signal, scale: wl.Signal) -> wl.Signal:
        column = np.zeros(self.target_count)
        np.add.at(column, self.targets[source].astype(int), scale * self.columns[source])
        return column


class _Plastic(_Wired):
    weights = wl.State(trainable=True)

    @_Synapses.arrival.reset
    def deliver(
        self, weights: wl.Signal, spikes: wl.Signal, seen: wl.Signal, g: wl.Signal, turn: wl.Signal
    ) -> dict[str, wl.Signal]:
        return self.delivered(weights, spikes, seen, g, turn)
