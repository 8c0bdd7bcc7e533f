"""How a delay's history is stored: as polynomial pieces, in a ring of table rows."""

from typing import NamedTuple

from wireloom.dynamics.state_names import StateNames
from wireloom.ir.node import Node
from wireloom.ir.primitives.movement import ravel, reshape, stack
from wireloom.ir.program import Variable

DEGREE = 6
"""The degree of each piece."""


class PieceHeader(NamedTuple):
    """What a ring keeps of a piece, beside its coefficients."""

    start: Node
    length: Node
    jump_orders: Node
    """How often a jump at its start is still to be landed on."""
    remainder: Node
    """What rounding took off that jump's time."""

    def exit(self, delay: Node, t: Node) -> tuple[Node, Node]:
        """Return when the piece's start comes out of a delay, and more exactly how long after t that is."""
        # Carrying the remainder along keeps a jump that goes round a loop from drifting.
        return self.start + (delay + self.remainder), (self.start - t + delay) + self.remainder


class Ring:
    """Pieces `tail` up to `head`, in two tables of `capacity` rows, a power of 2. The caller doubles a full ring."""

    def __init__(self, names: StateNames, size: int) -> None:
        self._size = size
        self._headers = names.state("headers", (len(PieceHeader._fields),), storage="table")
        self._coefficients = names.state("coefficients", ((DEGREE + 1) * size,), storage="table")
        self.tables = [self._headers, self._coefficients]
        """Each has a row for each piece. A history may add tables of its own."""
        self.capacity = Variable((), "i", "shared")
        self.head = names.state("head", kind="i")
        self.tail = names.state("tail", kind="i")

    def has_room(self) -> Node:
        """Tell whether another piece fits."""
        return self.head.get() - self.tail.get() < self.capacity.get()

    def header(self, piece: Node) -> PieceHeader:
        """Return the header of the piece with this number."""
        return PieceHeader(*self._headers.at(self.row(piece)))

    def coefficients(self, piece: Node, element: Node | None = None) -> list[Node]:
        """Return a piece's coefficients, or one element's, lowest power first, for a variable from -1 to 1."""
        row = self.row(piece)
        if element is None:
            return list(reshape(self._coefficients.at(row), (DEGREE + 1, self._size)))
        return [self._coefficients.element(row, power * self._size + element) for power in range(DEGREE + 1)]

    def append(self, header: PieceHeader, coefficients: list[Node]) -> None:
        """Add a piece at the head."""
        row = self.row(self.head.get())
        self._headers.put(row, stack(list(header)))
        self._coefficients.put(row, ravel(stack(coefficients)))
        self.head.set(self.head.get() + 1)

    def row(self, piece: Node) -> Node:
        """Return the row of the tables that holds a piece."""
        return piece & (self.capacity.get() - 1)
