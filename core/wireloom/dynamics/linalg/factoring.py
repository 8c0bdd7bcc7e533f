"""What a stiff solver needs of linear algebra, and the dense way to provide it."""

from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np

from wireloom.dynamics.failures import first_true
from wireloom.ir.node import Node, Shape, constant
from wireloom.ir.primitives.elementwise import cast, fma, where
from wireloom.ir.primitives.linear_solve import diagonal, lu_factor, lu_solve
from wireloom.ir.primitives.movement import concatenate, full, ravel, take, transpose
from wireloom.ir.primitives.reductions import dot_along, reduce
from wireloom.ir.program import Variable, repeat

Solve = Callable[[Node], Node]

ROW_MULTIPLE = 8
SHORTEST_PADDED = 32
"""Longer rows of a dense matrix are padded to that multiple, so that no vector straddles two cache lines."""


class Factoring(ABC):
    """A way to solve with shift*I - J, given some products with the Jacobian J."""

    colours: np.ndarray
    """A number for each state. Product i is the sum of the columns of colour i."""
    full_rows: np.ndarray
    """The rows of J that follow as further products."""
    work: float
    """Roughly how many operations a factorisation takes."""
    solving_work: float
    """The same for one solution."""
    shape: Shape
    """That of the array that holds the factors."""

    @property
    def product_count(self) -> int:
        """How many products there are."""
        return int(self.colours.max()) + 1 + len(self.full_rows)

    @abstractmethod
    def factor(self, products: Node, shift: Node) -> Node:
        """Write the factorisation, and return the factors."""

    @abstractmethod
    def solve(self, factors: Node, side: Node) -> Node:
        """Write the solution for a right side, and return it."""

    @abstractmethod
    def diagonal_of(self, products: Node) -> Node:
        """Return the diagonal of J."""


class DenseFactoring(Factoring):
    """Inverts the whole matrix, by Gauss and Jordan's method with partial pivoting.

    That takes three times the arithmetic of a factorisation, but it and each solution work on whole rows in vectors.
    """

    def __init__(self, size: int) -> None:
        self.colours, self.full_rows = np.arange(size), np.arange(0)
        self.work, self.solving_work = size**3 / 2 + 30 * size**2, size**2 + 8 * size
        self.shape = size + 1, size + (-size % ROW_MULTIPLE if size > SHORTEST_PADDED else 0)

    def factor(self, products: Node, shift: Node) -> Node:
        """Return the transpose of the inverse with its rows and columns exchanged, and below it the pivots' places."""
        size, width = len(self.colours), self.shape[1]
        places = constant(np.arange(float(width)))
        padded = concatenate([transpose(self._transposed(products, shift), (1, 0)), full((width - size, size), 0.0)])
        matrix = Variable.holding(transpose(padded, (1, 0)))
        pivots = Variable.holding(full((width,), 0.0))
        is_free = Variable.holding(places < size)
        with repeat(size) as k:
            row = matrix.at(k)
            magnitudes = where(is_free.get(), abs(row), -1.0)
            pivot = first_true(magnitudes == reduce("max", magnitudes))
            is_pivot, index = places == pivot, cast(pivot, "i")
            scaled = Variable.holding(where(is_pivot, 1.0, row) * (1 / take(row, index))).get()
            column = Variable.holding(take(ravel(matrix.get()), constant(width * self.colours) + index)).get()
            matrix.set(fma(-column[:, None], scaled, where(is_pivot, 0.0, matrix.get())))
            matrix.put(k, scaled)
            pivots.put(k, pivot)
            is_free.set(is_free.get() & ~is_pivot)
        return concatenate([matrix.get(), pivots.get()[None]])

    def _transposed(self, products: Node, shift: Node) -> Node:
        places = constant(self.colours)
        return where(places[:, None] == places, shift, 0.0) - products

    def solve(self, factors: Node, side: Node) -> Node:
        pivots = cast(factors[-1, : side.size], "i")
        return take(dot_along(factors[:-1], take(side, pivots)[:, None], 0), pivots)

    def diagonal_of(self, products: Node) -> Node:
        return diagonal(products)


class TinyFactoring(DenseFactoring):
    """LU factorisation with partial pivoting, of a matrix that stays in registers."""

    def __init__(self, size: int) -> None:
        super().__init__(size)
        self.work, self.solving_work = size**3 / 3, 2 * size**2

    def factor(self, products: Node, shift: Node) -> Node:
        return lu_factor(transpose(self._transposed(products, shift), (1, 0)))

    def solve(self, factors: Node, side: Node) -> Node:
        return lu_solve(factors, side)
