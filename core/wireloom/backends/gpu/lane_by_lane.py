"""Lets the lanes of a pack take turns at the long branches that are seldom taken.

A GPU has no vectors, so each lane has its own copy of the code and of the registers. The rare branches are often most
of the code, and would set how long it takes to compile and how few threads fit on a multiprocessor.
"""

from dataclasses import replace

from wireloom.backends.lanes import LANE_NUMBER, OF_LANE, LaneAnalysis
from wireloom.backends.lowering import (
    SMALL,
    Branch,
    Compute,
    Lowered,
    WhileLoop,
    all_statements,
    lower,
    with_args,
    written_by,
)
from wireloom.ir import program as p
from wireloom.ir.node import Node

LONG_BRANCH = 100
"""A branch with fewer statements is not worth the loop around it."""


def rare_branches_lane_by_lane(statements: list[Lowered], lanes: int) -> list[Lowered]:
    """Return the statements with a loop over the lanes in each long, rare branch. The loop's body works on scalars."""
    varying = LaneAnalysis(statements, lanes, replicas_move=False).varying

    def rewritten(statement: Lowered) -> Lowered:
        if isinstance(statement, Branch) and statement.rare and statement.condition in varying and _suits(statement):
            return replace(statement, body=_lane_loop(statement.body, lanes, varying))
        if isinstance(statement, Branch | WhileLoop):
            return replace(statement, body=list(map(rewritten, statement.body)))
        return statement

    return list(map(rewritten, statements))


def _suits(branch: Branch) -> bool:
    """Tell whether a branch is long, has no large array, and writes nothing that all lanes have in common."""
    inside = list(all_statements(branch.body))
    has_large_array = any(node.size > SMALL for statement in inside for node in _nodes_in(statement))
    storages = {variable.storage for statement in inside for variable in written_by(statement)}
    return len(inside) >= LONG_BRANCH and not has_large_array and storages.isdisjoint(("unmasked", "common"))


def _nodes_in(statement: Lowered) -> list[Node]:
    """Return the nodes that a statement computes or uses, not counting the statements nested in it."""
    match statement:
        case Compute(node):
            return [node, *node.args]
        case p.Assign(values):
            return list(values.values())
        case p.Put(_, row, value, column):
            return [row, value] if column is None else [row, value, column]
        case Branch(condition) | WhileLoop(condition=condition):
            return [condition]
    return []


def _lane_loop(body: list[Lowered], lanes: int, varying: set[Node | p.Variable]) -> list[Lowered]:
    """Return a loop that runs the body for each active lane, with the writes masked to that lane."""
    with p.body() as statements, p.repeat(lanes) as number, p.when(Node(LANE_NUMBER, (), None, (), "i") == number):
        p.Variable.local()  # This holds the place of the body.
    loop = lower(statements)
    (turn,) = (statement for statement in all_statements(loop) if isinstance(statement, Branch))
    (lane,) = (node for node in turn.condition.args if node.op is p.READ)
    turn.body = _OneLane(lane, body, varying).statements
    return loop


class _OneLane:
    """A copy of some statements, which takes one lane of each varying value that comes from outside."""

    def __init__(self, lane: Node, body: list[Lowered], varying: set[Node | p.Variable]) -> None:
        inside = list(all_statements(body))
        computed = {each.node for each in inside if isinstance(each, Compute)}
        used = dict.fromkeys(node for each in inside for node in _nodes_in(each))
        self._lane = lane
        self._varying = varying - {each.variable for each in inside if isinstance(each, p.Declare)}
        self._copies: dict[Node, Node] = {}
        given = [self._taken(node, node) for node in used if node in varying and node not in computed]
        self.statements = [*given, *self._copied(body)]

    def _taken(self, original: Node, vector: Node) -> Compute:
        """Return the statement that takes the lane of a vector. Its result stands for `original` from now on."""
        self._copies[original] = Node(OF_LANE, (vector, self._lane), None, vector.shape, vector.kind)
        return Compute(self._copies[original])

    def _of(self, node: Node) -> Node:
        return self._copies.get(node, node)

    def _copied(self, statements: list[Lowered]) -> list[Lowered]:
        copied: list[Lowered] = []
        for statement in statements:
            match statement:
                case Compute(node):
                    copy = self._copies[node] = with_args(node, map(self._of, node.args))
                    copied.append(Compute(copy))
                    if node.op in (p.READ, p.INPUT) and node.attr in self._varying:
                        copied.append(self._taken(node, copy))
                case p.Assign(values):
                    copied.append(p.Assign({variable: self._of(value) for variable, value in values.items()}))
                case p.Put(variable, row, value, column):
                    place = None if column is None else self._of(column)
                    copied.append(p.Put(variable, self._of(row), self._of(value), place))
                case Branch(condition, body, rare):
                    copied.append(Branch(self._of(condition), self._copied(body), rare))
                case WhileLoop(head, condition, body):
                    copied.append(WhileLoop(self._copied(head), self._of(condition), self._copied(body)))
                case _:
                    copied.append(statement)
        return copied
