"""Long formulas whose code is written once, and entered from several places."""

from collections import defaultdict
from collections.abc import Sequence

from wireloom.ir.node import Node, dependents, rewrite, walk
from wireloom.ir.primitives.movement import VIEW, pack, unpack
from wireloom.ir.program import INPUT, Declare, Enter, Routine, Variable, assign, body, write
from wireloom.ir.transforms.merging import MANY


class Subroutine:
    """Computes `formulas`, whose leaves are the symbols `parameters`, constants, and a program's inputs.

    The values have the bits that the formulas would have in place, but cannot be differentiated. The formulas must not
    call Python, since they run in every lane, active or not.
    """

    def __init__(self, formulas: Sequence[Node], parameters: Sequence[Node]) -> None:
        self._arguments = [_variable_for(parameter) for parameter in parameters]
        self._results = [_variable_for(formula) for formula in formulas]
        groups = {_variable_for(packed := pack(group)): (packed, group) for group in _fixed(formulas, parameters)}
        with body() as setup:
            assign({variable: packed for variable, (packed, _) in groups.items()})
        with body() as statements:
            known = {symbol: variable.get() for symbol, variable in zip(parameters, self._arguments, strict=True)}
            for variable, (_, group) in groups.items():
                known.update(zip(group, unpack(variable.get(), [node.shape for node in group]), strict=True))
            assign(dict(zip(self._results, rewrite(formulas, known), strict=True)))
        self._routine = Routine(setup, statements, [*self._arguments, *groups], self._results)

    def __call__(self, *args: Node) -> list[Node]:
        """Return the formulas' values for some values of the parameters."""
        for variable in self._arguments:
            write(Declare(variable))
        assign(dict(zip(self._arguments, args, strict=True)))
        write(Enter(self._routine), *self._results)
        return [result.get() for result in self._results]


def _variable_for(node: Node) -> Variable:
    return Variable(node.shape, node.kind, "local")


def _fixed(formulas: Sequence[Node], parameters: Sequence[Node]) -> list[list[Node]]:
    """Return the values that the formulas need, and that depend on inputs alone, in groups that share a variable."""
    order = walk(formulas)
    of_inputs = dependents(order, [node for node in order if node.op is INPUT]) - dependents(order, parameters)
    # A view costs nothing, and a copy of it may be far larger than its base.
    stored = {node for node in of_inputs if node.op is not VIEW}
    needed = [*formulas, *(arg for node in walk(formulas, stored) for arg in node.args)]
    groups: dict[Node | str, list[Node]] = defaultdict(list)
    for node in dict.fromkeys(needed):
        if node in stored and node.size:
            groups[node.kind if node.size < MANY else node].append(node)
    return list(groups.values())
