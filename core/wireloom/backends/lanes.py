"""Finds which values differ between lanes, and lets packs of lanes that keep in step share the other values."""

from wireloom.backends.lowering import (
    Branch,
    Compute,
    Definition,
    EachPack,
    Lowered,
    WhileLoop,
    all_statements,
    written_by,
)
from wireloom.ir import program as p
from wireloom.ir.node import Node, Primitive
from wireloom.ir.primitives.elementwise import APART

LANE_NUMBER = Primitive("lane_number")
"""The number of each lane."""
OF_LANE = Primitive("of_lane", elementwise=True)
"""(value, number): what a small value is in the lane with that number. So it is uniform."""


class LaneAnalysis:
    """Divergence analysis: a value is *varying* if it may differ between the lanes of a pack, and else *uniform*."""

    def __init__(self, statements: list[Lowered], lanes: int, replicas_move: bool) -> None:
        self._always_varying = ("own", "table", "kept") if replicas_move else ("own", "table")
        """The kinds of storage that each lane has for itself."""
        self.varying: set[Node | p.Variable] = set()
        self.masked: set[tuple[Lowered, p.Variable]] = set()
        """The writes, each a statement and a variable, that must leave inactive lanes alone."""
        self.in_step = lanes > 1
        """Whether every uniform value is also the same for all packs."""
        # A loop takes a variable's value back to earlier statements, so go on until nothing more is found.
        found = -1
        while lanes > 1 and found != len(self.varying):
            found = len(self.varying)
            self._propagate(statements, 0, {})

    def _propagate(self, statements: list[Lowered], depth: int, declared_depths: dict[p.Variable, int]) -> None:
        """Mark what is varying or masked in some statements, around which lie `depth` varying conditions."""
        varying = self.varying

        def note_write(statement: Lowered, variable: p.Variable, *sources: Node) -> None:
            if depth and variable.storage == "unmasked":
                # A pack with no active lane skips the write, so the packs come to differ.
                self.in_step = False
            elif depth > declared_depths.get(variable, 0):
                self.masked.add((statement, variable))
                varying.add(variable)
            elif variable.storage in self._always_varying or not varying.isdisjoint(sources):
                varying.add(variable)

        for statement in statements:
            match statement:
                case Compute(node):
                    is_read = node.op in (p.READ, p.INPUT)
                    if is_read and (node.attr in varying or node.attr.storage in self._always_varying):
                        varying.update((node, node.attr))
                    elif node.op is OF_LANE:
                        self.in_step = False
                    elif node.op is LANE_NUMBER or not varying.isdisjoint(node.args):
                        varying.add(node)
                case p.Declare(variable):
                    declared_depths[variable] = depth
                case p.Assign(values):
                    for variable, value in values.items():
                        note_write(statement, variable, value)
                case p.Put(variable, row, value, column):
                    note_write(statement, variable, row, value, row if column is None else column)
                case p.Call(result=variable):
                    varying.add(variable)
                case Branch(condition, body):
                    self._propagate(body, depth + (condition in varying), declared_depths)
                case Definition(_, body):
                    self._propagate(body, 0, declared_depths)
                case WhileLoop(head, condition, body):
                    self._propagate(head, depth, declared_depths)
                    self._propagate(body, depth + (condition in varying), declared_depths)

    def _is_varying(self, statement: Lowered) -> bool:
        match statement:
            case Compute(node):
                return node in self.varying
            case p.Declare(variable):
                return variable in self.varying
            case Branch(condition) | WhileLoop(condition=condition):
                return condition in self.varying
        return not self.varying.isdisjoint(written_by(statement))

    def with_pack_loops(self, statements: list[Lowered]) -> list[Lowered]:
        """Return the statements with each stretch of varying ones in an `EachPack`.

        A uniform statement never depends on a varying one. So it moves ahead of the stretch and leaves that in one
        piece, unless it overwrites a variable that the stretch has read.
        """
        result: list[Lowered] = []
        stretch: list[Lowered] = []
        read_in_stretch: set[p.Variable] = set()

        def end_stretch() -> None:
            if stretch:
                result.append(EachPack(stretch.copy()))
            stretch.clear()
            read_in_stretch.clear()

        for statement in (piece for whole in statements for piece in self._split_assignment(whole)):
            nested = list(all_statements([statement]))
            if self._is_varying(statement):
                if isinstance(statement, Compute) and statement.node.op is APART:
                    end_stretch()
                stretch.append(statement)
                nodes = (inner.node for inner in nested if isinstance(inner, Compute))
                read_in_stretch.update(node.attr for node in nodes if node.op is p.READ)
            elif isinstance(statement, Branch | WhileLoop) and any(map(self._is_varying, nested)):
                end_stretch()
                statement.body = self.with_pack_loops(statement.body)
                if isinstance(statement, WhileLoop):
                    statement.head = self.with_pack_loops(statement.head)
                result.append(statement)
            else:
                if any(read_in_stretch.intersection(written_by(inner)) for inner in nested):
                    end_stretch()
                result.append(statement)
        end_stretch()
        return result

    def _split_assignment(self, statement: Lowered) -> list[Lowered]:
        """Split an assignment to both varying and uniform variables in two, and leave any other statement whole."""
        if not isinstance(statement, p.Assign):
            return [statement]
        varying = {variable: value for variable, value in statement.values.items() if variable in self.varying}
        uniform = {variable: value for variable, value in statement.values.items() if variable not in self.varying}
        return [p.Assign(varying), p.Assign(uniform)] if varying and uniform else [statement]
