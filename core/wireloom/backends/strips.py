"""Chooses the small arrays of a single run that are held in vectors, and cuts each into strips of one vector."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cache

import numpy as np

from wireloom.backends.lowering import Compute, Definition, Lowered, WhileLoop, all_statements
from wireloom.ir import program as p
from wireloom.ir.node import Node, Shape
from wireloom.ir.primitives.movement import CONCATENATE, TAKE
from wireloom.ir.primitives.reductions import SHORT

Strip = Sequence[int]
"""The flat positions of the elements that one register holds."""


@cache
def strips_of(shape: Shape, in_vectors: bool) -> Sequence[Strip]:
    """Cut an array into strips: single elements, or if it is held in vectors, its rows.

    Short rows are summed side by side, so an array of those is cut along its first axis instead.
    """
    positions = np.arange(math.prod(shape)).reshape(shape).squeeze()
    if not in_vectors or positions.size < 2:
        return positions.reshape(-1, 1).tolist()
    if positions.shape[-1] < SHORT:
        positions = np.moveaxis(positions, 0, -1)
    return positions.reshape(-1, positions.shape[-1]).tolist()


def arrays_in_vectors(statements: list[Lowered], largest: int) -> set[Node | p.Variable]:
    """Return the arrays in loops with up to `largest` elements, except what stems from a concatenation or a gather.

    The elements of those are computed one by one, and moving them into a vector and out again would take longer than
    it saves.
    """
    chosen: set[Node | p.Variable] = set()
    users: dict[Node | p.Variable, list[Node | p.Variable]] = defaultdict(list)
    from_scalars: list[Node | p.Variable] = []

    def consider(array: Node | p.Variable, sources: Iterable[Node | p.Variable]) -> None:
        if 1 < array.size <= largest and array.kind != "i":
            chosen.add(array)
            for source in sources:
                users[source].append(array)

    loops = [statement for statement in statements if isinstance(statement, WhileLoop | Definition)]
    for statement in all_statements(loops):
        match statement:
            case Compute(node):
                consider(node, [node.attr] if node.op is p.READ else node.args)
                if node.op is CONCATENATE or (node.op is TAKE and node.args[1].shape):
                    from_scalars.append(node)
            case p.Assign(values):
                for variable, value in values.items():
                    consider(variable, [value])
    while from_scalars:
        array = from_scalars.pop()
        if array in chosen:
            chosen.remove(array)
            from_scalars += users[array]
    return chosen
