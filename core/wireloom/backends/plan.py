"""What the emitter must know first: which nodes are fused into loops, which are stored, and for how long."""

from bisect import bisect_right, insort
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from wireloom.backends.lanes import LaneAnalysis
from wireloom.backends.lowering import (
    JOIN,
    SMALL,
    Branch,
    Compute,
    Definition,
    EachPack,
    Lowered,
    WhileLoop,
    all_statements,
    written_by,
)
from wireloom.backends.siblings import MOST_SIBLINGS, loop_form
from wireloom.backends.strips import Strip, arrays_in_vectors, strips_of
from wireloom.ir import program as p
from wireloom.ir.node import CONSTANT, Node
from wireloom.ir.primitives.movement import CONCATENATE, TAKE, VIEW
from wireloom.ir.primitives.reductions import REDUCE

CACHED_WORDS = 4096
"""The varying variables of a group of packs take no more words than this, so that they stay in the cache."""
LARGEST_GROUP = 32
"""The most packs in a group."""
MANY_VARIABLES = 300
FAVOURED_VARIABLES = 32
"""Of more than MANY_VARIABLES small ones, only so many of the most used are given registers.

The others would be spilled anyway, and the search for where to do so takes time that grows with their number squared.
"""
MANY_LOOPS = 60
"""The same holds if large arrays are assigned in so many places, as by a stiff solver. Each place is a loop."""
SHORT_LIFE = 500
"""A local variable whose uses lie within so many points of the program does not count among them."""

FusedLoop = tuple[Node, int | None] | tuple[p.Assign, p.Variable] | tuple[p.Put, None]
"""Names one loop over large arrays by what it writes: a node or one piece of it, an assigned variable, or a row."""


@dataclass
class _Span:
    """The first and last position of a loop of the program."""

    start: int
    end: int = 0


class _ProgramPoint(NamedTuple):
    """A statement, one write of an assignment, or the test or the end of a loop. Its number is its *position*."""

    statement: Lowered
    body: int
    """The identity of the list that the statement is in."""
    loops: tuple[_Span, ...]
    """The loops around the point, from the outermost."""
    pack_loop: EachPack | None
    assigned: p.Variable | None = None
    tested: Node | None = None


class _Use(NamedTuple):
    """A place where a node's value is read."""

    position: int
    loop: FusedLoop | None = None
    """The loop that reads the node element by element, if one does."""
    ahead_of: frozenset[p.Variable] = frozenset()
    """The variables of which that loop writes each element only after it has read the same element here."""


def _largest_in_registers(statements: list[Lowered], along_signal: bool) -> int:
    """Return the size up to which arrays stay in registers.

    In a single run, a one-dimensional array of more than `SMALL // 2` elements is quicker in a fused loop, which takes
    it whole. An array that is put together from scalars is not.
    """
    if not along_signal:
        return SMALL
    nodes = [statement.node for statement in all_statements(statements) if isinstance(statement, Compute)]
    borderline = [node for node in nodes if SMALL // 2 < node.size <= SMALL]
    all_are_plain = all(node.op is not CONCATENATE and node.size in node.shape for node in borderline)
    return SMALL // 2 if all_are_plain else SMALL


def _often_used(statements: list[Lowered]) -> set[p.Variable]:
    """Return the variables that are used outside the branches that are seldom taken, and so take room in the cache."""
    used: set[p.Variable] = set()
    for statement in statements:
        used.update(written_by(statement))
        if isinstance(statement, Compute) and statement.node.op in (p.READ, p.INPUT):
            used.add(statement.node.attr)
        elif isinstance(statement, WhileLoop):
            used |= _often_used(statement.head + statement.body)
        elif isinstance(statement, Branch) and not statement.rare:
            used |= _often_used(statement.body)
    return used


def _written_in(loop: FusedLoop) -> Node | p.Variable:
    """Return the array that a loop writes."""
    owner, part = loop
    if isinstance(owner, Node):
        return owner
    if isinstance(owner, p.Put):
        return owner.variable
    assert isinstance(part, p.Variable)
    return part


class Plan:
    """The decisions about lowered statements, for packs of `lanes` replicas.

    A small array lives in registers. A large one is computed by a loop over memory; where it can, it is *fused* into
    the first loop that reads it, and then needs no memory unless something reads it later. Packs that keep in step
    form a *group*, which computes the uniform values once.
    """

    def __init__(
        self, statements: list[Lowered], lanes: int, has_vectors: bool, may_group: bool, replicas_move: bool
    ) -> None:
        assert has_vectors or lanes == 1, "lanes are the elements of vectors"
        self.lanes = lanes
        self.has_vectors = has_vectors
        analysis = LaneAnalysis(statements, lanes, replicas_move)
        self.varying = analysis.varying
        self.masked = analysis.masked
        self.along_signal = along_signal = has_vectors and lanes == 1
        """Whether vectors hold neighbouring elements of one replica's arrays."""
        self._largest_small = _largest_in_registers(statements, along_signal)
        self.in_vectors = arrays_in_vectors(statements, self._largest_small) if along_signal else set()
        """The small arrays whose neighbouring elements share a vector."""
        self.definitions = [statement for statement in statements if isinstance(statement, Definition)]
        may_group = may_group and not self.definitions
        self._ungrouped = statements
        often_used = self.often_used if analysis.in_step else ()
        pack_words = lanes * sum(variable.size for variable in often_used if variable in self.varying)
        packs_in_cache = max(CACHED_WORDS // (pack_words + 1), 1)
        self.group_size = min(packs_in_cache, LARGEST_GROUP) if analysis.in_step and may_group else 1
        """How many packs share one run of the statements."""
        self.statements = analysis.with_pack_loops(statements) if self.group_size > 1 else statements

        self.variables: dict[p.Variable, set[EachPack | None]] = defaultdict(set)
        """Every variable, and the loops over packs that use it. None stands for a use outside them."""
        self.indexed: set[p.Variable] = set()
        """The variables that need memory because they are read or written at a computed index, or by a subroutine."""
        self._points: list[_ProgramPoint] = []
        self._writes: dict[p.Variable, list[int]] = defaultdict(list)
        self._reads: dict[p.Variable, list[int]] = defaultdict(list)
        self._read_at: dict[Node, int] = {}
        """The position of each read of a whole variable."""
        self._number_points(self.statements, (), None)
        assigned = [point.assigned for point in self._points if isinstance(point.statement, p.Assign)]
        self.is_long = sum(self.is_large(variable) for variable in assigned if variable) > MANY_LOOPS
        """Whether the program has so many loops over arrays that their code is better short than unrolled."""
        self.crowded_out = self._crowded_out()
        """The small variables that stay in memory because there are too many."""

        self.live: set[Node] = set()
        """The nodes whose value something uses."""
        self.members: dict[FusedLoop, list[Node]] = defaultdict(list)
        """The nodes that are fused into each loop, in order."""
        self.fused: set[Node] = set()
        self.siblings: dict[Node, tuple[Node, ...]] = {}
        """For each reduction that shares a loop, all that do, in order. The loop is that of the last."""
        self.stored: set[Node] = set()
        """The small nodes, views, reads and fused nodes that need memory of their own. Other nodes always have it."""
        self.stored_in_variable: dict[Node, p.Variable] = {}
        """The stored nodes whose memory is the variable that they are assigned to."""
        self.reloaded: set[Node] = set()
        """The reads of small variables that lie in memory, and their views, which are loaded for each use."""
        self.read_in_place: set[Node] = set()
        """The reads of rows that need no copy: nothing writes their variable."""
        self.carried: set[Node] = set()
        """The nodes that each pack must keep from one `EachPack` to another."""
        self.expiring: dict[Lowered, list[Node]] = defaultdict(list)
        """The nodes whose memory is free after each statement."""
        self._uses: dict[Node, list[_Use]] = defaultdict(list)
        self._plan_backwards()

    @cached_property
    def often_used(self) -> set[p.Variable]:
        """The variables that the main loop uses outside its rare branches."""
        loops: list[Lowered] = [statement for statement in self._ungrouped if isinstance(statement, WhileLoop)]
        return _often_used(loops or self._ungrouped)

    def is_large(self, array: Node | p.Variable) -> bool:
        """Tell whether an array is computed by a loop over memory, and not in registers."""
        return array.size > self._largest_small

    def is_carried(self, variable: p.Variable) -> bool:
        """Tell whether each pack of a group keeps a variable in memory, while the others take their turns."""
        outlasts_a_turn = variable.storage != "local" or len(self.variables[variable]) > 1
        return variable in self.varying and self.group_size > 1 and outlasts_a_turn

    def _crowded_out(self) -> set[p.Variable]:
        def uses(variable: p.Variable) -> int:
            return len(self._reads.get(variable, ())) + len(self._writes.get(variable, ()))

        def span(variable: p.Variable) -> int:
            positions = self._reads.get(variable, []) + self._writes.get(variable, [])
            return max(positions) - min(positions)

        small = [variable for variable in self.variables if not self.is_large(variable)]
        lasting = [each for each in small if each.storage != "local" or span(each) > SHORT_LIFE]
        is_crowded = len(lasting) > MANY_VARIABLES or self.is_long
        return set(sorted(lasting, key=uses)[:-FAVOURED_VARIABLES]) if is_crowded else set()

    def stays_in_memory(self, node: Node) -> bool:
        """Tell whether a node's elements are loaded where they are used, and not where the node is computed."""
        return self.is_large(node) or node in self.reloaded

    def lanes_of(self, array: Node | p.Variable) -> int:
        """Return how many words each element of an array has: one for each lane, or just one if it is uniform."""
        return self.lanes if array in self.varying else 1

    def strips(self, array: Node | p.Variable) -> Sequence[Strip]:
        """Return the elements of a small array that each of its registers holds."""
        return strips_of(array.shape, array in self.in_vectors)

    def _number_points(self, statements: list[Lowered], loops: tuple[_Span, ...], pack_loop: EachPack | None) -> None:
        """List the program's points in order, and note the positions at which each variable is read and written."""
        points = self._points
        body = id(statements)
        for statement in statements:
            for variable in written_by(statement):
                self.variables[variable].add(pack_loop)
                self._writes[variable].append(len(points))
                points.append(_ProgramPoint(statement, body, loops, pack_loop, assigned=variable))
            match statement:
                case Compute(node):
                    if node.op in (p.READ, p.INPUT):
                        self.variables[node.attr].add(pack_loop)
                        self._reads[node.attr].append(len(points))
                        if node.args:
                            self.indexed.add(node.attr)
                        else:
                            self._read_at[node] = len(points)
                    points.append(_ProgramPoint(statement, body, loops, pack_loop))
                case p.Put(variable) | p.Call(result=variable):
                    self.indexed.add(variable)
                case Branch(condition):
                    points.append(_ProgramPoint(statement, body, loops, pack_loop, tested=condition))
                    self._number_points(statement.body, loops, pack_loop)
                case Definition(routine):
                    self.indexed.update(routine.reads, routine.writes)
                    self._number_points(statement.body, loops, pack_loop)
                case WhileLoop() | EachPack():
                    span = _Span(len(points))
                    inside = (*loops, span)
                    if isinstance(statement, WhileLoop):
                        self._number_points(statement.head, inside, pack_loop)
                        points.append(_ProgramPoint(statement, body, inside, pack_loop, tested=statement.condition))
                        self._number_points(statement.body, inside, pack_loop)
                    else:
                        self._number_points(statement.body, inside, statement)
                    span.end = len(points)
                    points.append(_ProgramPoint(statement, body, loops, pack_loop))

    def _plan_backwards(self) -> None:
        """Go from the last point to the first, so that all uses of a node are known when its turn comes."""
        uses = self._uses
        for position in reversed(range(len(self._points))):
            point = self._points[position]
            match statement := point.statement:
                case Compute(node) if node in uses:
                    self.live.add(node)
                    self._plan_node(node, position, uses.pop(node))
                case p.Assign(values) if point.assigned is not None:
                    use = _Use(position, (statement, point.assigned), ahead_of=frozenset([point.assigned]))
                    uses[values[point.assigned]].append(use)
                case p.Put(_, row, value, column):
                    for index in [row] if column is None else [row, column]:
                        uses[index].append(_Use(position))
                    uses[value].append(_Use(position, (statement, None)))
                case p.Call(_, argument):
                    self.stored.add(argument)
                    uses[argument].append(_Use(position))
                case _ if point.tested is not None:
                    uses[point.tested].append(_Use(position))
        for members in self.members.values():
            members.reverse()

    def _plan_node(self, node: Node, position: int, uses: list[_Use]) -> None:
        """Decide whether a node is fused, stored or left as a view, and note how it uses its arguments."""
        if node.op is VIEW and self.is_large(node) and node not in self.stored:
            # The view's users read the memory of its base, which must last as long.
            (base,) = node.args
            self._require_memory(base, dense=True)
            self._uses[base] += [_Use(use.position) for use in uses]
            return
        pack_loop = self._points[position].pack_loop
        last = self._end_of_life(position, uses)
        if self._can_reload(node, last, uses):
            self.reloaded.add(node)
            return
        if node in self.varying and any(self._points[use.position].pack_loop is not pack_loop for use in uses):
            self.carried.add(node)
            self._require_memory(node, dense=False)
        self.expiring[self._points[last].statement].append(node)
        computation = self._fuse(node, position, uses) or self._join_siblings(node, position)
        computation = computation or _Use(position, (node, None))
        if node.op in (CONCATENATE, JOIN) and self.is_large(node):
            self._store_in_variable(node, position, uses)
        reads_whole_variable = node.op is p.READ and not node.args
        reads_fixed_row = node.op is p.READ and node.args and not self._writes.get(node.attr)
        is_cheap_to_reread = node not in self.varying or all(use.loop for use in uses)
        if reads_fixed_row and is_cheap_to_reread and node not in self.carried and node not in self.stored:
            self.read_in_place.add(node)
        if reads_whole_variable and self.is_large(node) and self._is_overwritten(node.attr, position, last, uses):
            self.stored.add(node)
        self._note_argument_uses(node, position, computation)

    def _can_reload(self, node: Node, last: int, uses: list[_Use]) -> bool:
        """Tell whether a small node's elements lie in a variable in memory, for as long as they are needed."""
        source = node.args[0] if node.op is VIEW else node
        if source not in self._read_at or self.is_large(source) or self.is_large(node) or node in self.stored:
            return False
        if source.attr not in self.crowded_out and not self.is_carried(source.attr):
            return False
        # A view has its elements in other places than the variable, so it cannot be read as that is written.
        uses = uses if node is source else [_Use(use.position) for use in uses]
        return not self._is_overwritten(source.attr, self._read_at[source], last, uses)

    def _is_overwritten(self, variable: p.Variable, read_at: int, last: int, uses: list[_Use]) -> bool:
        """Tell whether a variable is written while a read of it is still needed, so that the read must be a copy."""
        writes = self._writes[variable]
        following = bisect_right(writes, read_at)
        if following == len(writes):
            return False
        next_write = writes[following]
        return next_write < last or not all(variable in use.ahead_of for use in uses if use.position == next_write)

    def _note_argument_uses(self, node: Node, position: int, computation: _Use) -> None:
        """Note a use of each argument of a node. `computation` says where, and in which loop, the node is computed."""
        for number, arg in enumerate(node.args):
            is_table = node.op is TAKE and number == 0
            is_index_of_each_element = node.op is TAKE and number == 1 and arg.shape == node.shape
            if node.op in (CONCATENATE, JOIN):
                self._uses[arg].append(_Use(position, (node, number)))
            elif node.op.elementwise or node.op is REDUCE or is_index_of_each_element:
                self._uses[arg].append(computation)
            else:
                self._uses[arg].append(_Use(computation.position))
                has_computed_index = is_table and node.args[1].op is not CONSTANT
                is_indexed_by_loop = self.is_large(node) and (number == 0 or arg.ndim > 0)
                if has_computed_index or is_indexed_by_loop or self.is_large(arg):
                    self._require_memory(arg, dense=node.op is VIEW)

    def _require_memory(self, node: Node, dense: bool) -> None:
        """Note that a node will be indexed in memory, and whether its elements must lie there in plain order."""
        if not self.is_large(node) or (dense and node.op is VIEW):
            self.stored.add(node)

    def _fuse(self, node: Node, position: int, uses: list[_Use]) -> _Use | None:
        """Let the first loop that reads a node compute it too, and store it for any later uses.

        Return how the node then uses its arguments, or None if it cannot be fused.
        """
        if not self.is_large(node) or not (node.op.elementwise or node.op is TAKE):
            return None
        first_position = min(use.position for use in uses)
        first_uses = [use for use in uses if use.position == first_position]
        loop = first_uses[0].loop
        if loop is None or len({use.loop for use in first_uses}) > 1:
            return None
        if self._points[first_position].body != self._points[position].body:
            return None
        # Uniform work is done once, along the signal, and not again inside a loop over lanes.
        result = _written_in(loop)
        if (node in self.varying) != (result in self.varying):
            return None
        if len(first_uses) < len(uses):
            self.stored.add(node)
        self.fused.add(node)
        self.members[loop].append(node)
        # A loop may write several variables. It computes a node before its users, but others in any order.
        ahead_of = frozenset(variable for use in first_uses for variable in use.ahead_of)
        may_store = isinstance(result, Node) and not all(use.ahead_of for use in first_uses)
        if may_store and self._store_in_variable(node, first_position, uses):
            ahead_of |= {self.stored_in_variable[node]}
        return _Use(first_position, loop, ahead_of)

    def _join_siblings(self, node: Node, position: int) -> _Use | None:
        """Let a reduction share the loop of a sibling that follows at once. Return that loop's use, if it does."""
        if not (self.along_signal and (form := loop_form(node))):
            return None
        point = self._points[position + 1]
        if not isinstance(point.statement, Compute) or point.body != self._points[position].body:
            return None
        following = point.statement.node
        family = self.siblings.get(following, (following,))
        if following not in self.live or loop_form(following) != form or len(family) == MOST_SIBLINGS:
            return None
        self.siblings |= dict.fromkeys((node, *family), (node, *family))
        return _Use(position + len(family), (family[-1], None))

    def _store_in_variable(self, node: Node, computed_at: int, uses: list[_Use]) -> bool:
        """Let the loop that computes a variable's next value store it straight into the variable, ahead of time.

        That is safe if nothing but the assignment touches the variable while the value lives. Tell whether it was done.
        """
        last = self._end_of_life(computed_at, uses)
        for use in uses:
            point = self._points[use.position]
            statement, variable = point.statement, point.assigned
            if not isinstance(statement, p.Assign) or variable is None or statement.values[variable] is not node:
                continue
            follows_in_same_body = use.position > computed_at and point.body == self._points[computed_at].body
            if not follows_in_same_body or (statement, variable) in self.masked:
                continue
            accesses = [at for at in self._writes[variable] + self._reads[variable] if computed_at <= at <= last]
            if accesses == [use.position] and (node in self.varying) == (variable in self.varying):
                insort(self._writes[variable], computed_at)
                self.stored_in_variable[node] = variable
                return True
        return False

    def _end_of_life(self, made_at: int, uses: list[_Use]) -> int:
        """Return the position until which a value must last: its last use, or the end of a later loop that uses it."""
        return max(
            next((loop.end for loop in self._points[use.position].loops if loop.start > made_at), use.position)
            for use in uses
        )
