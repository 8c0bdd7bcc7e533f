"""The `rng` of a block method. Each call in a method is a stream of its own, keyed by the block's path."""

import hashlib
import math
import operator
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from wireloom.backends.devices import PROCESSOR
from wireloom.backends.interface import Kernel, Program
from wireloom.errors import DiagramError
from wireloom.ir.node import Node, Shape, symbol
from wireloom.ir.primitives.elementwise import where
from wireloom.ir.primitives.movement import reshape
from wireloom.ir.primitives.random import normal_pair, uniform_pair
from wireloom.ir.program import Variable, assign, body
from wireloom.ir.transforms.derivatives import batch
from wireloom.model import sampling
from wireloom.model.sizes import MAX_ELEMENTS

PAIRS = {"normal": normal_pair, "uniform": uniform_pair}
"""For each standard distribution, the function that gives two draws at once: those of an even and an odd count."""
DrawSource = Callable[[str, int, Shape], Any]
"""Gives standard draws, real or traced, for a distribution, the number of the call within its method, and a shape."""
Size = int | tuple[int, ...] | list[int] | None


class Draw(NamedTuple):
    """One call of `rng` in a method. `symbol` stands for its standard normal or uniform numbers in the graph."""

    symbol: Node
    distribution: str
    stream: int


def stream_key(*names: object) -> int:
    """Return 64 bits, as a signed integer, that depend only on the names."""
    return int.from_bytes(hashlib.blake2b(repr(names).encode(), digest_size=8).digest(), signed=True)


def drawn(distribution: str, shape: Shape, key: Node, count: Node, replica: Node) -> Node:
    """Return the draws of the stream `key`, at the sample `count`, in one replica."""
    elements = np.arange(math.prod(shape)) if shape else 0
    even, odd = PAIRS[distribution](key, count >> 1, replica, elements)
    return reshape(where((count & 1) == 1, odd, even), shape)


def drawn_together(draws: Sequence[Draw], seed: Node, count: Node, replica: Node) -> list[Node]:
    """Return what `drawn` gives for each of some draws of one distribution and shape, from one array operation."""
    key = symbol((), "i")
    one = drawn(draws[0].distribution, draws[0].symbol.shape, key, count, replica)
    (together,) = batch([one], {key: seed ^ np.array([draw.stream for draw in draws])}, len(draws))
    return [together[..., number] for number in range(len(draws))]


@lru_cache(64)
def _draw_kernel(distribution: str, shape: Shape) -> tuple[Kernel, list[Variable], Variable]:
    """Compile `drawn` on its own. Return the kernel, its inputs (key, count and replica) and its result."""
    inputs = [Variable((), "i", "shared") for _ in range(3)]
    result = Variable(shape, "f")
    with body() as statements:
        assign({result: drawn(distribution, shape, *(variable.get() for variable in inputs))})
    return PROCESSOR.compile(Program(statements, [result])).kernel(), inputs, result


class PythonDraws:
    """Gives a method that runs as Python the same draws, bit for bit, that it would have if compiled."""

    def __init__(self, distribution: str, shape: Shape) -> None:
        kernel, self._inputs, result = _draw_kernel(distribution, shape)
        self._memory = kernel.memory()
        self._values = self._memory.elements(result).reshape(shape)

    def __call__(self, key: int, count: int, replica: int) -> Any:
        for variable, value in zip(self._inputs, (key, count, replica), strict=True):
            self._memory.share(variable, value)
        self._memory.run()
        return self._values.copy()[()]


class Rng:
    """The part of `numpy.random.Generator` that block methods may use. The standard draws come from `source`."""

    def __init__(self, source: DrawSource) -> None:
        self._source = source
        self._calls = 0

    def _draw(self, distribution: str, size: Size, *parameters: Any) -> Any:
        if size is None and all(type(parameter) is float for parameter in parameters):
            self._calls += 1
            return self._source(distribution, self._calls, ())
        if size is None:
            size = np.broadcast_shapes(*map(np.shape, parameters))
        shape = tuple(map(operator.index, size)) if isinstance(size, tuple | list) else (operator.index(size),)
        if min(shape, default=0) < 0 or math.prod(shape) > MAX_ELEMENTS:
            raise DiagramError(f"It draws the shape {shape}, but a signal has from 0 to {MAX_ELEMENTS:,} elements.")
        if np.broadcast_shapes(shape, *map(np.shape, parameters)) != shape:
            raise ValueError(f"the distribution's parameters do not fit the size {shape}")
        self._calls += 1
        return self._source(distribution, self._calls, shape)

    def standard_normal(self, size: Size = None) -> Any:
        return self._draw("normal", size)

    def random(self, size: Size = None) -> Any:
        return self._draw("uniform", size)

    def normal(self, loc: Any = 0.0, scale: Any = 1.0, size: Size = None) -> Any:
        value = self._draw("normal", size, loc, scale) * scale
        return value if isinstance(loc, float | int) and loc == 0 else value + loc

    def uniform(self, low: Any = 0.0, high: Any = 1.0, size: Size = None) -> Any:
        return self._draw("uniform", size, low, high) * np.subtract(high, low) + low

    def exponential(self, scale: Any = 1.0, size: Size = None) -> Any:
        return -np.log1p(-self._draw("uniform", size, scale)) * scale

    def integers(self, low: Any, high: Any = None, size: Size = None) -> Any:
        low, high = (0, low) if high is None else (low, high)
        return (np.floor(self._draw("uniform", size, low, high) * np.subtract(high, low)) + low).astype(int)

    def poisson(self, lam: Any = 1.0, size: Size = None) -> Any:
        return sampling.poisson(self._draw("uniform", size, lam), lam)

    def binomial(self, n: Any, p: Any, size: Size = None) -> Any:
        return sampling.binomial(self._draw("uniform", size, n, p), n, p)

    def gamma(self, shape: Any, scale: Any = 1.0, size: Size = None) -> Any:
        return sampling.standard_gamma(self._draw("uniform", size, shape, scale), shape) * scale

    def __getattr__(self, name: str) -> Any:
        known = ", ".join(name for name in vars(Rng) if not name.startswith("_"))
        raise AttributeError(f"rng has no {name!r} in a block method. Compose it from: {known}")
