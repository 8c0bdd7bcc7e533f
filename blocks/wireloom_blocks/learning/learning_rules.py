"""Learning rules for a single layer, which work from its input, its output and a target.

A rule's method `lesson` returns the direction in which one sample moves the trained states, and that sample's loss.
"""

import numpy as np

import wireloom as wl
from wireloom import Signal
from wireloom.functions import stop_gradient
from wireloom_blocks import field_checks
from wireloom_blocks.arrays import column
from wireloom_blocks.learning.batches import (
    Arrays,
    BatchTrainer,
    Direction,
    GradientFunction,
    chosen,
    is_on,
    refuse_nan,
)
from wireloom_blocks.learning.layers import BiasedLayer, WeightedLayer, respond
from wireloom_blocks.learning.losses import paired

_NEGLIGIBLE = 1e-12
"""A smaller part of a sum may be nothing but rounding, which is about 1e-16 of each of its many terms."""
_LEAST_SQUARE = 1e-250
"""Stands for the sum of squares of an input that has been 0 so far. Its inverse leaves room below overflow."""


def _layers(trained: Arrays, x: Signal, output: Signal) -> list[str]:
    """Return the paths of the trained blocks, which must be layers that fit the signals."""
    paths = list(dict.fromkeys(name.rpartition(".")[0] for name in trained))
    for path in paths:
        if f"{path}.weights" not in trained:
            raise wl.DiagramError(f"It trains {path!r}, which has no 'weights'. Name a Layer, or use Backprop.")
        if (shape := np.shape(trained[f"{path}.weights"])) != (np.size(output), np.size(x)):
            raise wl.DiagramError(
                f"Its 'output' has the size {np.size(output)} and its 'x' the size {np.size(x)}, but the weights of "
                f"{path!r} have the shape {shape}. Wire that layer's input to 'x' and its output to 'output'."
            )
    return paths


def _residual(output: Signal, target: Signal) -> Signal:
    """Return target - output, as a vector."""
    output, target = paired(output, target)
    return target - output


class PerceptronRule(BatchTrainer):
    """Rosenblatt's rule: weights += rate * outer(target - output, x), and bias += rate * (target - output).

    It trains a layer with a "step" activation. Wire the layer's input to `x` and its output to `output`. The changes
    are averaged over each `batch`, or summed if `average` is false. The weights settle only if a plane separates the
    classes; otherwise use `DeltaRule` or `Backprop`.

    The output `error` is the mean absolute error of the last whole batch, and inf before the first. While the input
    `enable` is 0, samples are not counted.
    """

    ignores_names = True

    x = wl.Input()
    output = wl.Input()
    target = wl.Input()
    enable = wl.Input(optional=True)

    def lesson(self, trained: Arrays, x: Signal, output: Signal, target: Signal) -> tuple[Direction, Signal]:
        residual = _residual(output, target)
        paths = _layers(trained, x, output)

        def direction(scale: Signal) -> Arrays:
            moves = {"weights": np.outer(scale * residual, x), "bias": scale * residual}
            return {f"{path}.{name}": moves[name] for path in paths for name in moves if f"{path}.{name}" in trained}

        return direction, np.mean(np.abs(residual))

    @wl.adjust
    def correct(
        self, memory: Arrays, trained: Arrays, x: Signal, output: Signal, target: Signal, enable: Signal
    ) -> Arrays:
        return self.learn(memory, *self.lesson(trained, x, output, target), enable)[0]

    @BatchTrainer.memory.update
    def count(
        self, memory: Arrays, trained: Arrays, x: Signal, output: Signal, target: Signal, enable: Signal
    ) -> Arrays:
        return self.remember(memory, *self.lesson(trained, x, output, target), enable)


class DeltaRule(BatchTrainer):
    """Widrow and Hoff's rule: weights += rate * outer((target - output) * slope, x), and likewise for the bias.

    The slope is the derivative of the layer's activation at weights @ x + bias, so for a linear layer this is LMS. With
    a linear layer, `output` may also be measured behind a plant, as in filtered-x LMS. The changes are averaged over
    each `batch`, or summed if `average` is false.

    The output `error` is the mean squared error of the last whole batch, and inf before the first. While the input
    `enable` is 0, samples are not counted.
    """

    ignores_names = True

    x = wl.Input()
    output = wl.Input()
    target = wl.Input()
    enable = wl.Input(optional=True)

    def lesson(
        self, trained: Arrays, gradient: GradientFunction, x: Signal, output: Signal, target: Signal
    ) -> tuple[Direction, Signal]:
        residual = stop_gradient(_residual(output, target))
        responses = []
        for path in _layers(trained, x, output):
            layer = gradient.blocks[path]
            if type(layer) is WeightedLayer or type(layer) is BiasedLayer:
                # The response is computed again from the rule's own x, which may be a filtered copy of the layer's.
                weights = trained[f"{path}.weights"]
                bias = trained.get(f"{path}.bias")
                responses.append(respond(layer.activation, weights, stop_gradient(x), bias))
            else:
                responses.append(np.ravel(output))

        def direction(scale: Signal) -> Arrays:
            return gradient(sum(np.sum(scale * residual * response) for response in responses))

        return direction, np.mean(residual**2)

    @wl.adjust
    def correct(
        self,
        memory: Arrays,
        trained: Arrays,
        gradient: GradientFunction,
        x: Signal,
        output: Signal,
        target: Signal,
        enable: Signal,
    ) -> Arrays:
        return self.learn(memory, *self.lesson(trained, gradient, x, output, target), enable)[0]

    @BatchTrainer.memory.update
    def count(
        self,
        memory: Arrays,
        trained: Arrays,
        gradient: GradientFunction,
        x: Signal,
        output: Signal,
        target: Signal,
        enable: Signal,
    ) -> Arrays:
        return self.remember(memory, *self.lesson(trained, gradient, x, output, target), enable)


class OjaRule(BatchTrainer):
    """Oja's rule: weights += rate * outer(output, x - output @ weights). It needs no target.

    It trains a linear layer on inputs of mean 0, and leaves the bias alone. One neuron finds the first principal
    component. Several neurons find an orthonormal basis of the first few components. The changes are averaged over each
    `batch`, or summed if `average` is false.

    The output `error` is the mean square of x - output @ weights over the last whole batch, and inf before the first.
    While the input `enable` is 0, samples are not counted.
    """

    ignores_names = True

    x = wl.Input()
    output = wl.Input()
    enable = wl.Input(optional=True)

    def lesson(self, trained: Arrays, x: Signal, output: Signal) -> tuple[Direction, Signal]:
        name = f"{_one_layer(trained, x, output)}.weights"
        unexplained = np.ravel(x) - np.ravel(output) @ trained[name]
        return lambda scale: {name: np.outer(scale * output, unexplained)}, np.mean(unexplained**2)

    @wl.adjust
    def correct(self, memory: Arrays, trained: Arrays, x: Signal, output: Signal, enable: Signal) -> Arrays:
        return self.learn(memory, *self.lesson(trained, x, output), enable)[0]

    @BatchTrainer.memory.update
    def count(self, memory: Arrays, trained: Arrays, x: Signal, output: Signal, enable: Signal) -> Arrays:
        return self.remember(memory, *self.lesson(trained, x, output), enable)


def _one_layer(trained: Arrays, x: Signal, output: Signal) -> str:
    """Return the path of the trained layer, for a rule that can train only one."""
    first, *others = _layers(trained, x, output)
    if others:
        raise wl.DiagramError(
            f"It trains {first!r} and {others[0]!r}, but can train one layer. Use a trainer for each."
        )
    return first


class RecursiveLeastSquares(wl.Block):
    """Least squares, one sample at a time: weights += outer(target - output, P x / (forgetting + x P x)).

    It trains a linear layer, whose bias counts as the weight of an input of 1. After each sample, the layer is the
    least-squares fit to all samples so far, each weighted by `forgetting` to the power of its age. It needs no rate.

    Without a `covariance`, the first weights count only where the samples leave the fit open, and the units of the
    inputs do not matter. With a `covariance`, the matrix P starts as that times the identity. That holds the weights
    near their first values until the sum of x**2 is well above 1/covariance, which steadies the first samples. Either
    way, the work grows with the square of the number of inputs.

    The output `error` is the mean squared error of the last sample, and inf before the first. While the input `enable`
    is 0, samples are not counted.
    """

    ignores_names = True

    trains: wl.Trains
    forgetting: wl.Param = 1.0
    covariance: wl.Param | None = None

    x = wl.Input()
    output = wl.Input()
    target = wl.Input()
    enable = wl.Input(optional=True)
    memory = wl.State()

    def check(self) -> None:
        field_checks.positive(covariance=self.covariance)
        if np.ndim(self.forgetting) or not 0 < self.forgetting <= 1:
            raise ValueError(f"Its 'forgetting' must be one number above 0 and at most 1, but is {self.forgetting}.")
        if self.covariance is not None and np.ndim(self.covariance) > 1:
            raise ValueError("Its 'covariance' must be one number, or one for each input and then the bias.")

    def upgraded(self, checkpoint_format: int, wired: frozenset[str]) -> wl.Block:
        return self.replace(covariance=1e6) if checkpoint_format == 1 and self.covariance is None else self

    def specialize(self, wired: frozenset[str]) -> wl.Block:
        return self.as_type(_TriangularLeastSquares) if self.covariance is None else self

    @memory.initial
    def start(self, trained: Arrays, x: Signal) -> Arrays:
        assert self.covariance is not None
        return {"error": np.inf, "P": self.covariance * np.eye(len(_regressor(trained, x)))}

    @wl.output
    def error(self, memory: Arrays) -> Signal:
        return memory["error"]

    def gain(self, memory: Arrays, trained: Arrays, x: Signal) -> tuple[Signal, Signal]:
        """Return the numerator and the denominator of the gain: P x, and forgetting + x P x."""
        x = _regressor(trained, x)
        p_x = memory["P"] @ x
        return p_x, self.forgetting + x @ p_x

    def step(self, memory: Arrays, trained: Arrays, x: Signal, output: Signal, target: Signal) -> Signal:
        """Return the change of the weights, with that of the bias as a last column."""
        p_x, divisor = self.gain(memory, trained, x)
        return np.outer(_residual(output, target) / divisor, p_x)

    def with_sample(self, memory: Arrays, trained: Arrays, x: Signal, output: Signal, target: Signal) -> Arrays:
        """Return the memory after one more sample, without its error."""
        p_x, divisor = self.gain(memory, trained, x)
        # In this order P stays symmetric to the last bit. With forgetting, any asymmetry would grow without bound.
        return {"P": (memory["P"] - np.outer(p_x, p_x) * (1 / divisor)) * (1 / self.forgetting)}

    @wl.adjust
    def correct(
        self, memory: Arrays, trained: Arrays, x: Signal, output: Signal, target: Signal, enable: Signal
    ) -> Arrays:
        path = _one_layer(trained, x, output)
        step = self.step(memory, trained, x, output, target)
        moves = {f"{path}.weights": step[:, : np.size(x)], f"{path}.bias": step[:, -1]}
        return chosen(is_on(enable), {name: move for name, move in moves.items() if name in trained}, 0.0)

    @memory.update
    def narrow(
        self, memory: Arrays, trained: Arrays, x: Signal, output: Signal, target: Signal, enable: Signal
    ) -> Arrays:
        loss = np.mean(_residual(output, target) ** 2)
        refuse_nan(loss, is_on(enable))
        return chosen(is_on(enable), {"error": loss, **self.with_sample(memory, trained, x, output, target)}, memory)


class _TriangularLeastSquares(RecursiveLeastSquares):
    """`RecursiveLeastSquares` without a covariance, by Givens rotations without square roots (Gentleman, 1973).

    P has no first value that suits all units, but its inverse can start at 0. That is kept as U' diag(sizes) U, where U
    is upper triangular with a diagonal of 1. The fit is `first` plus the solution of U change = `fitted`.
    """

    ignores_names = True

    @RecursiveLeastSquares.memory.initial
    def start_empty(self, trained: Arrays, x: Signal, output: Signal) -> Arrays:
        first = _coefficients(trained, x, output)
        outputs, inputs = np.shape(first)
        factors = {"U": np.eye(inputs), "sizes": np.zeros(inputs), "fitted": np.zeros((inputs, outputs))}
        return {"error": np.inf, "first": first, "squares": np.zeros(inputs), **factors}

    def with_sample(self, memory: Arrays, trained: Arrays, x: Signal, output: Signal, target: Signal) -> Arrays:
        present = _coefficients(trained, x, output)
        x = _regressor(trained, x)
        # What the output holds besides the layer's own sum is not the layer's to fit.
        besides = np.ravel(output) - present @ x
        besides = np.where(np.abs(besides) > _NEGLIGIBLE * (np.abs(present) @ np.abs(x)), besides, 0.0)
        left = _residual(np.reshape(memory["first"] @ x + besides, np.shape(output)), target)

        # A floor under the sizes draws the weights to their first values where the samples do not decide. No row of U
        # may add more than a negligible part to any input's sum of squares.
        upper = memory["U"]
        squares = self.forgetting * memory["squares"] + x * x
        reach = (upper * upper) @ (1 / np.maximum(squares, _LEAST_SQUARE))
        aged = self.forgetting * memory["sizes"]
        sizes = np.maximum(aged, _NEGLIGIBLE / reach)

        # Rotation j takes `pivots[j]` times row j off what is left of the sample, whose weight falls with each.
        pivots = _solve_upper(upper.T[::-1, ::-1], x[::-1])[::-1]
        weights = 1 / (1 + _sums_before(pivots * pivots / sizes))
        new_sizes = sizes + weights * pivots * pivots

        def rotated(rows: Signal, sample: Signal) -> Signal:
            rest = sample - _sums_before(column(pivots) * rows)
            return column(sizes / new_sizes) * rows + column(weights * pivots / new_sizes) * rest

        return {
            "first": memory["first"],
            "squares": squares,
            "U": np.triu(rotated(upper, x), 1) + np.eye(len(x)),
            "sizes": new_sizes,
            "fitted": rotated(column(aged / sizes) * memory["fitted"], left),
        }

    def step(self, memory: Arrays, trained: Arrays, x: Signal, output: Signal, target: Signal) -> Signal:
        new = self.with_sample(memory, trained, x, output, target)
        return memory["first"] + _solve_upper(new["U"], new["fitted"]).T - _coefficients(trained, x, output)


def _solve_upper(matrix: Signal, right: Signal) -> Signal:
    """Solve an upper triangular system. The mark of `triu` spares a compiled block the elimination."""
    return np.linalg.solve(np.triu(matrix), right)


def _sums_before(rows: Signal) -> Signal:
    """Return for each row the sum of those before it."""
    return np.cumsum(np.concatenate([np.zeros_like(rows[:1]), rows[:-1]]), axis=0)


def _coefficients(trained: Arrays, x: Signal, output: Signal) -> Signal:
    """Return the layer's weights, with its bias as a last column if it has one."""
    path = _one_layer(trained, x, output)
    weights = trained[f"{path}.weights"]
    if f"{path}.bias" not in trained:
        return weights
    return np.column_stack([weights, np.broadcast_to(trained[f"{path}.bias"], len(weights))])


def _regressor(trained: Arrays, x: Signal) -> Signal:
    """Return x as a vector, with a 1 at its end if the layer has a bias."""
    return np.append(x, 1.0) if any(name.endswith(".bias") for name in trained) else np.ravel(x)
