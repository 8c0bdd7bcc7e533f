"""Gives every node one place among the statements, and expands the primitives that are procedures."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, field

from wireloom.backends.rolling import LONG, roll_long_runs
from wireloom.backends.siblings import with_siblings_together
from wireloom.ir import program as p
from wireloom.ir.node import CONSTANT, SYMBOL, Node, Primitive, identity, walk
from wireloom.ir.primitives.elementwise import FMA, NOT_EQUAL, RARELY, SUBTRACT, where
from wireloom.ir.primitives.movement import CONCATENATE, VIEW, broadcast_to, move_axis
from wireloom.ir.primitives.reductions import reduce
from wireloom.ir.transforms.interning import Interner
from wireloom.ir.transforms.selecting import operands_of

SMALL = 16
"""An array of more elements than this is never kept in registers."""
JOIN = Primitive("join")
"""A concatenation along a later axis than the first. Its `attr` is that axis, and where each piece starts."""


@dataclass(eq=False)
class Compute:
    """Computes a node from its arguments, which have been computed before."""

    node: Node


@dataclass(eq=False)
class Branch:
    """A `When` with a lowered body."""

    condition: Node
    body: list[Lowered]
    rare: bool


@dataclass(eq=False)
class WhileLoop:
    """A `Loop` with a lowered head and body."""

    head: list[Lowered]
    condition: Node
    body: list[Lowered]


@dataclass(eq=False)
class EachPack:
    """Statements that run for one pack of a group after another. The statements around them run once for the group."""

    body: list[Lowered]


@dataclass(eq=False)
class Definition:
    """The lowered body of a subroutine. It stands before the first `Enter`, outside all branches and loops."""

    routine: p.Routine
    body: list[Lowered]

    @property
    def own_variables(self) -> list[p.Variable]:
        """The variables that live only inside the body."""
        return [each.variable for each in all_statements(self.body) if isinstance(each, p.Declare)]


Lowered = Compute | Branch | WhileLoop | EachPack | Definition | p.Assign | p.Put | p.Call | p.Declare | p.Enter
"""A statement after lowering. Only `LaneAnalysis` adds an `EachPack`."""


def all_statements(statements: Iterable[Lowered]) -> Iterator[Lowered]:
    """Yield the statements and all that are nested in them."""
    for statement in statements:
        yield statement
        if isinstance(statement, WhileLoop):
            yield from all_statements(statement.head)
        if isinstance(statement, (Branch, WhileLoop, EachPack, Definition)):
            yield from all_statements(statement.body)


def written_by(statement: Lowered) -> list[p.Variable]:
    """Return the variables that a statement writes, not counting the statements nested in it."""
    match statement:
        case p.Assign(values):
            return list(values)
        case p.Put(variable) | p.Call(result=variable):
            return [variable]
        case p.Enter(routine):
            return routine.writes
    return []


def lower(statements: list[p.Statement]) -> list[Lowered]:
    """Return the statements with a `Compute` for each node just before its first use, and no common subexpressions.

    The nodes in the result are copies, each computed at exactly one place. A node that a loop needs, but that no
    statement can change, is computed before the outermost loop.
    """
    top = _LoweredBody()
    _Lowering(top).lower_into(top, statements)
    return top.statements


@dataclass
class _LoweredBody:
    """A body being lowered, and the copies of nodes that are visible at its present end."""

    statements: list[Lowered] = field(default_factory=list)
    copies: dict[Node, Node] = field(default_factory=dict)
    """The copy of each original node."""
    by_operation: dict[Hashable, Node] = field(default_factory=dict)
    """The same copies by their operation and arguments, which finds common subexpressions."""

    def nested(self) -> _LoweredBody:
        """Return an empty body that sees this body's copies, while this one does not see the new body's."""
        return _LoweredBody([], self.copies.copy(), self.by_operation.copy())


def with_args(node: Node, args: Iterable[Node]) -> Node:
    """Return a copy of a node with other arguments, which is not simplified."""
    return Node(node.op, tuple(args), node.attr, node.shape, node.kind)


def _as_join(view: Node) -> Node | None:
    """If a view just moves the first axis of a large concatenation, return a `JOIN`, which needs no gathers."""
    (base,) = view.args
    if not view.size == base.size > SMALL:
        return None
    for axis in range(1, base.ndim):
        moved = move_axis(base, 0, axis)
        if (moved.shape, moved.attr) == (view.shape, view.attr):
            pieces = tuple(move_axis(piece, 0, axis) for piece in base.args)
            return Node(JOIN, pieces, (axis, base.attr), view.shape, view.kind)
    return None


def _readers_first(values: dict[p.Variable, Node]) -> dict[p.Variable, Node]:
    """Order an assignment so that a large variable is written after those whose values read it, and needs no copy."""
    large = {variable: value for variable, value in values.items() if variable.size > SMALL}
    if len(large) < 2:
        return values
    readers: Counter[p.Variable] = Counter()
    for variable, value in large.items():
        readers.update(node.attr for node in operands_of(value) if node.op is p.READ and node.attr is not variable)
    return dict(sorted(values.items(), key=lambda item: readers[item[0]] if item[0] in large else 0))


class _Lowering:
    def __init__(self, top: _LoweredBody) -> None:
        self.top = top
        self.defined: set[p.Routine] = set()
        self.invariant: set[Node] = set()
        """The copies that depend on no read, and so have one value for a whole call."""
        self.outside_loops: _LoweredBody | None = None
        """While a loop is lowered, the body that holds the outermost loop."""
        self.constants: dict[Hashable, Node] = {}
        self._intern = Interner()

    def lower_into(self, body: _LoweredBody, statements: list[p.Statement]) -> None:
        for statement in statements:
            if isinstance(statement, p.Prepare):
                self._place_all(statement.nodes, body)
            else:
                body.statements.append(self._lowered(statement, body))

    def _lowered(self, statement: p.Statement, body: _LoweredBody) -> Lowered:
        """Add the nodes that a statement needs to a body, and return the statement on their copies."""
        match statement:
            case p.Read(node):
                body.copies[node] = with_args(node, [self._place(arg, body) for arg in node.args])
                return Compute(body.copies[node])
            case p.Assign(values):
                placed = self._place_all(list(values.values()), body)
                return p.Assign(_readers_first(dict(zip(values, placed, strict=True))))
            case p.Put(variable, row, value, column):
                column = None if column is None else self._place(column, body)
                return p.Put(variable, self._place(row, body), self._place(value, body), column)
            case p.Call(number, argument, result):
                return p.Call(number, self._place(argument, body), result)
            case p.When():
                condition = self._place(statement.condition, body)
                inside = body.nested()
                self._recompute_nan_tests(statement.condition, inside)
                self.lower_into(inside, statement.body)
                return Branch(condition, inside.statements, statement.rare)
            case p.Loop():
                return self._lowered_loop(statement, body)
            case p.Enter(routine) if routine not in self.defined:
                self._define(routine)
        assert not isinstance(statement, p.Prepare)
        return statement

    def _define(self, routine: p.Routine) -> None:
        """Put a subroutine's setup and body before the outermost statement that is being lowered."""
        self.defined.add(routine)
        outer, self.outside_loops = self.outside_loops, None
        self.lower_into(self.top, routine.setup)
        inside = _LoweredBody()
        self.lower_into(inside, routine.body)
        self.top.statements.append(Definition(routine, inside.statements))
        self.outside_loops = outer

    def _lowered_loop(self, loop: p.Loop, body: _LoweredBody) -> WhileLoop:
        outer = self.outside_loops
        self.outside_loops = outer or body
        head = body.nested()
        self.lower_into(head, loop.head)
        condition = self._place(loop.condition, head)
        inside = head.nested()
        self.lower_into(inside, loop.body)
        self.outside_loops = outer
        return WhileLoop(head.statements, condition, inside.statements)

    def _recompute_nan_tests(self, condition: Node, branch: _LoweredBody) -> None:
        """Give a branch its own copy of each large test in its condition, such as `x != x` or `x - x != 0`.

        The test's elements then need not be stored on the usual path, which skips the branch.
        """
        tests = [arg for arg in condition.args if arg.size > SMALL and arg.op is NOT_EQUAL and arg in branch.copies]
        differences = [arg for test in tests for arg in test.args if arg.op is SUBTRACT]
        for node in differences + tests:
            branch.copies[node] = with_args(node, [branch.copies[arg] for arg in node.args])
            branch.statements.append(Compute(branch.copies[node]))

    def _place(self, root: Node, body: _LoweredBody) -> Node:
        """Return the copy of a node, after adding to the body whatever of it has not been computed yet."""
        return self._place_all([root], body)[0]

    def _place_all(self, roots: list[Node], body: _LoweredBody) -> list[Node]:
        """Place the nodes of one statement together, so that a long formula which they share is rolled once."""
        copies = body.copies
        # A running sum takes each term as soon as that is ready, which frees its register.
        order = walk(roots, copies, backwards=FMA)
        if choices := {node for node in order if node.op is RARELY}:
            self._place_choices(roots, choices, body)
            order = walk(roots, copies, backwards=FMA)
        if len(order) >= LONG and (rolled := roll_long_runs(order)):
            self._copy_all(walk([rolled.get(root, root) for root in roots], copies, backwards=FMA), body)
            # A later statement may need a value from inside a run. The plan drops those that none does.
            self._copy_all(walk(rolled.values(), copies), body)
            copies |= {node: copies[new] for node, new in rolled.items()}
        else:
            self._copy_all(with_siblings_together(order), body)
        return [copies[root] for root in roots]

    def _copy_all(self, order: list[Node], body: _LoweredBody) -> None:
        copies = body.copies
        for node in order:
            assert node.op not in (SYMBOL, p.READ), f"{node} ({node.attr}) is used where it is not known"
            copies[node] = self._copy(node, [copies[arg] for arg in node.args], body)

    def _place_choices(self, roots: list[Node], choices: set[Node], body: _LoweredBody) -> None:
        """Make a branch of each outermost `rarely` below the roots, so that what only its slow side needs is inside."""
        outside = walk(roots, choices.union(body.copies))
        reached = dict.fromkeys([*roots, *(arg for node in outside for arg in node.args)])
        outermost = [node for node in reached if node in choices]
        needed_anyway = set(map(self._intern, [*outside, *outermost]))
        for choice in (choice for choice in outermost if choice not in body.copies):
            # Equal choices share one branch. With a variable each, nothing that is computed from them would be shared.
            key = RARELY, id(self._intern(choice))
            if key not in body.by_operation:
                # What the branch computes is not seen after it, and would be computed again.
                slow_side = walk([choice.args[1]], body.copies)
                self._place_all([node for node in slow_side if self._intern(node) in needed_anyway], body)
                body.by_operation[key] = self._branch_for(choice, body)
            body.copies[choice] = body.by_operation[key]

    def _branch_for(self, choice: Node, body: _LoweredBody) -> Node:
        condition, slow, usual = choice.args
        with p.body() as statements:
            result = p.Variable.holding(broadcast_to(usual, choice.shape))
            with p.when(reduce("any", condition), rare=True):
                result.set(where(condition, slow, usual))
            value = result.get()
        self.lower_into(body, statements)
        return self._place(value, body)

    def _copy(self, node: Node, args: list[Node], body: _LoweredBody) -> Node:
        """Return the copy of a node whose arguments have copies: an equal one that is visible, or else a new one."""
        if node.op is CONSTANT:
            node = self.constants.setdefault(identity(node), node)
            self.invariant.add(node)
            return node
        if node.op is VIEW and node.args[0].op is CONCATENATE and (join := _as_join(node)) is not None:
            return self._place(join, body)
        key = (node.op, node.attr, node.shape, node.kind, *map(id, args))
        if key in body.by_operation:
            return body.by_operation[key]
        if self.outside_loops and key in self.outside_loops.by_operation:
            return self.outside_loops.by_operation[key]
        if node.op.procedure:
            with p.body() as statements:
                result = node.op.procedure(node, *node.args)
            self.lower_into(body, statements)
            body.by_operation[key] = self._place(result, body)
            return body.by_operation[key]
        copy = with_args(node, args)
        if self.invariant.issuperset(args):
            self.invariant.add(copy)
            body = self.outside_loops or body
        body.statements.append(Compute(copy))
        body.by_operation[key] = copy
        return copy
