"""The derivatives of a problem's slope, from the traced program."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from wireloom.dynamics.linalg.factoring import DenseFactoring, Factoring, TinyFactoring
from wireloom.dynamics.solvers.stepping import Problem
from wireloom.dynamics.solvers.vector_math import larger
from wireloom.dynamics.state_names import StateNames
from wireloom.dynamics.system import Part
from wireloom.ir.node import Node, constant, symbol, walk
from wireloom.ir.primitives.elementwise import cast, fma, where
from wireloom.ir.primitives.linear_solve import UNROLLED
from wireloom.ir.primitives.movement import concatenate, full, reshape, take, transpose
from wireloom.ir.primitives.reductions import reduce
from wireloom.ir.program import Prepare, Variable, assign, body, repeat, write
from wireloom.ir.transforms.derivatives import batch, pull_back, push_forward

ALWAYS_DENSE = 16
"""Up to this many states, zeros save next to nothing."""
BATCH = 8
FEWEST_BATCHED = 20
"""With at least so many colours, BATCH directions are taken together. A gather then fetches whole vectors."""
REVERSE_COST = 4
"""How many forward products take as long as one in reverse, which scatters where they gather."""


def dense_limit(most_work: float) -> int:
    """Return the size of the largest dense matrix that so many multiply-adds can factor."""
    return int(round((3 * most_work) ** (1 / 3), -2))


class Derivatives(NamedTuple):
    """What an implicit step needs of the slope f and its derivatives."""

    slope: Part
    products: Node
    """Those with df/dx that the factoring asks for."""
    drift: Node | None
    """df/dt, unless that is known to be 0."""
    diagonal: Node
    """The diagonal of df/dx."""


class FastestMode:
    """Estimates the rate of the fastest mode, by one power iteration with each Jacobian.

    `scale` takes the states at both ends of a step, and returns sizes that make them comparable.
    """

    def __init__(self, names: StateNames, size: int, scale: Callable[[Node, Node], Node]) -> None:
        self._scale = scale
        self._gain = names.hint("last_gain")
        self.vector = names.hint("fastest_mode", (size,))
        self.rate = names.hint("fastest_rate")

    def update(self, x: Node, image: Node, diagonal: Node) -> None:
        """Take in the product of the Jacobian at x and the vector."""
        scale = self._scale(x, x)
        gain = reduce("max", abs(image) / scale)
        # The gains of an oscillating mode alternate between high and low, so it takes two to make the rate squared.
        # Until they have settled, the diagonal shows a mode that just decays.
        rate = larger(np.sqrt(gain) * np.sqrt(self._gain.get()), reduce("max", -diagonal))
        # A trace of every mode lets one be found that becomes the fastest later.
        trace = constant(1e-9 * np.sin(np.arange(1.0, 1 + x.size) ** 2))
        assign({self.vector: fma(image, 1 / larger(gain, 1e-300), trace * scale), self._gain: gain, self.rate: rate})


class Jacobian:
    """Computes df/dx for a few directions at a time, in a loop, so code and memory are those of one slope.

    If `fastest_mode` is set, each Jacobian also updates that.
    """

    def __init__(self, problem: Problem, factoring: Factoring) -> None:
        self.problem = problem
        self.factoring = factoring
        self.fastest_mode: FastestMode | None = None
        self._colours = factoring.product_count - len(factoring.full_rows)
        self._width = BATCH if self._colours >= FEWEST_BATCHED else 1
        self.work = (
            2 * problem.work * (self._colours / math.sqrt(self._width) + REVERSE_COST * len(factoring.full_rows))
        )

    def differentiate(self, t: Node, x: Node) -> Derivatives:
        """Differentiate the slope f(t, x)."""
        formula = self.problem.slope(t, x)
        (slope,) = formula.values
        forward, timed = self._forward_products(t, x, slope), self.problem.reads_time
        products = forward[: self._colours]
        if len(rows := self.factoring.full_rows):
            gradients = Variable.local((len(rows), x.size))
            with repeat(len(rows)) as i:
                (gradient,) = pull_back(slope, [x], cast(take(constant(rows), i) == np.arange(x.size), "f"))
                gradients.put(i, _finite(gradient, x))
            products = concatenate([products, gradients.get()])
        diagonal = self.factoring.diagonal_of(products)
        if self.fastest_mode:
            self.fastest_mode.update(x, forward[self._colours + timed], diagonal)
        value = self.problem.shared_slope(t, x) if self.problem.shares_slope else formula
        return Derivatives(value, products, forward[self._colours] if timed else None, diagonal)

    def _forward_products(self, t: Node, x: Node, slope: Node) -> Node:
        """Return a row for each colour, then the time's if the slope reads it, and then the fastest mode's."""
        timed, mode, width = self.problem.reads_time, self.fastest_mode, self._width
        turns = math.ceil((self._colours + timed + (mode is not None)) / width)
        along_x, along_t = symbol(x.shape), symbol()
        (tangent,) = push_forward([slope], {x: along_x} | ({t: along_t} if timed else {}))
        _prepare_values(slope, tangent)
        products = Variable.local((turns, width, x.size))
        with repeat(turns) as turn:
            rows = turn * width + np.arange(width)
            directions = cast(constant(self.factoring.colours[:, None]) == rows, "f")
            if mode:
                directions = where(rows == self._colours + timed, mode.vector.get()[:, None], directions)
            seeds = {along_x: directions, along_t: cast(rows == self._colours, "f")}
            products.put(turn, transpose(batch([_finite(tangent, x)], seeds, width)[0], (1, 0)))
        return reshape(products.get(), (turns * width, x.size))


def _prepare_values(slope: Node, tangent: Node | None) -> None:
    """Compute what a tangent needs of the slope's own terms, ahead of the loop over the directions."""
    terms = set(walk([slope]))
    needed = (arg for node in walk([] if tangent is None else [tangent], terms) for arg in node.args if arg in terms)
    write(Prepare(list(dict.fromkeys(needed))))


def _finite(derivative: Node | None, x: Node) -> Node:
    """Leave out infinite slopes, such as that of sqrt at 0. The error control then shortens the step to suit."""
    return full(x.shape, 0.0) if derivative is None else where(abs(derivative) < np.inf, derivative, 0.0)


def plan_jacobian(problem: Problem, most_work: float) -> Jacobian | None:
    """Choose the cheaper of a dense and a sparse factorisation. Return None if both take too much work."""
    size, factoring = problem.size, None
    if size <= UNROLLED:
        return Jacobian(problem, TinyFactoring(size))
    if size > ALWAYS_DENSE:
        from wireloom.dynamics.linalg.sparse_lu import plan_sparse

        # Only the evaluated slope shows the states that reach it through a delay.
        x = symbol((size,))
        with body():
            (slope,) = problem.slope(symbol(), x).values
        # A dense multiply-add is several times cheaper, since it is done in vectors.
        factoring = plan_sparse(slope, x, min(most_work, size**3 / 20))
    if factoring is None and size > dense_limit(most_work):
        return None
    return Jacobian(problem, factoring or DenseFactoring(size))
