"""Gradient descent through the diagram."""

from typing import Literal

import numpy as np

import wireloom as wl
from wireloom import Signal
from wireloom_blocks import field_checks
from wireloom_blocks.learning.batches import Arrays, BatchTrainer, Direction, GradientFunction, flat, nested


class Backprop(BatchTrainer):
    """Gradient descent: the trainable states of the blocks in `trains` move by -rate * d(loss)/d(state).

    The gradient passes through every block between those states and the input `loss` at that instant. It is averaged
    over each `batch`, or summed if `average` is false. The optimizer "momentum" moves by -rate*v, where v = momentum*v
    + gradient. "adam" is the method of Kingma and Ba (2015), with `beta1`, `beta2` and `epsilon`.

    With a `horizon`, the gradient also goes back through that many earlier samples of the states in between, such as
    the context of a `Recurrent` layer or a `UnitDelay`. These must be sampled together with the trainer.

    The output `error` is the mean loss of the last whole batch, and inf before the first. While the input `enable` is
    0, samples are not counted.
    """

    ignores_names = True

    optimizer: Literal["sgd", "momentum", "adam"] = "sgd"
    momentum: wl.Param = 0.9
    beta1: wl.Param = 0.9
    beta2: wl.Param = 0.999
    epsilon: wl.Param = 1e-8
    horizon: int = 0

    loss = wl.Input()
    enable = wl.Input(optional=True)

    def check(self) -> None:
        super().check()
        field_checks.positive(epsilon=self.epsilon)
        field_checks.not_negative(horizon=self.horizon)
        for name in "momentum", "beta1", "beta2":
            if np.ndim(value := getattr(self, name)) or not 0 <= value < 1:
                raise ValueError(f"Its {name!r} must be one number from 0 to below 1, but is {value}.")

    def unused_fields(self, wired: frozenset[str]) -> dict[str, str]:
        users = {"momentum": "momentum", "beta1": "adam", "beta2": "adam", "epsilon": "adam"}
        return {
            name: f"its 'optimizer' is {self.optimizer!r}. Set that to {user!r}"
            for name, user in users.items()
            if user != self.optimizer
        }

    def first_moments(self, zeros: Arrays) -> Arrays:
        moments: Arrays = {"past": 0.0} if self.horizon else {}
        if self.optimizer == "sgd":
            return moments
        moments |= {f"mean {name}": zero for name, zero in zeros.items()}
        if self.optimizer == "adam":
            moments |= {f"square {name}": zero for name, zero in zeros.items()} | {"fade1": 1.0, "fade2": 1.0}
        return moments

    def move(self, memory: Arrays, direction: Direction) -> tuple[Arrays, Arrays]:
        if self.optimizer == "sgd":
            return direction(self.rate), {}
        increments = {}
        moments = {}
        if self.optimizer == "adam":
            # The fades are beta1 and beta2 to the power of the number of batches, for Adam's bias correction.
            moments = {"fade1": memory["fade1"] * self.beta1, "fade2": memory["fade2"] * self.beta2}
        for name, downhill in direction(1.0).items():
            if self.optimizer == "momentum":
                mean = self.momentum * memory[f"mean {name}"] + downhill
                moments[f"mean {name}"] = mean
                increments[name] = self.rate * mean
                continue
            mean = self.beta1 * memory[f"mean {name}"] + (1 - self.beta1) * downhill
            square = self.beta2 * memory[f"square {name}"] + (1 - self.beta2) * downhill**2
            moments[f"mean {name}"] = mean
            moments[f"square {name}"] = square
            spread = np.sqrt(square * (1 / (1 - moments["fade2"])))
            increments[name] = self.rate / (1 - moments["fade1"]) * mean / (spread + self.epsilon)
        return increments, moments

    @wl.adjust
    def descend(
        self, memory: Arrays, trained: Arrays, loss: Signal, enable: Signal, gradient: GradientFunction
    ) -> Arrays:
        loss = _scalar(loss)
        increments, _ = self.learn(memory, _downhill(memory, loss, gradient), loss, enable)
        return nested(increments, trained)

    @BatchTrainer.memory.update
    def count(self, memory: Arrays, loss: Signal, enable: Signal, gradient: GradientFunction) -> Arrays:
        loss = _scalar(loss)
        rest = {name: value for name, value in memory.items() if name != "past"}
        new = self.remember(rest, _downhill(memory, loss, gradient), loss, enable)
        return new | {"past": gradient.remember(loss, memory["past"], self.horizon)} if self.horizon else new


def _downhill(memory: Arrays, loss: Signal, gradient: GradientFunction) -> Direction:
    return lambda scale: flat(gradient(-scale * loss, memory.get("past")))


def _scalar(loss: Signal) -> Signal:
    if np.size(loss) != 1:
        raise wl.DiagramError(f"Its 'loss' must be one number, but has the shape {np.shape(loss)}. Take its sum.")
    return np.sum(loss)
