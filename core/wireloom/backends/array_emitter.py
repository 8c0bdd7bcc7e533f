"""Emits nodes: small arrays as registers, and large ones as fused loops over memory."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from wireloom.backends.builder import ORIGIN, Buffer, Builder, Index, Value
from wireloom.backends.constants import Constants
from wireloom.backends.elementwise_rules import apply_primitive
from wireloom.backends.lowering import JOIN
from wireloom.backends.panels import Panels
from wireloom.backends.plan import FusedLoop, Plan
from wireloom.backends.scratch import Scratch
from wireloom.ir.node import CONSTANT, Node, Shape
from wireloom.ir.primitives.movement import CONCATENATE, TAKE, VIEW, dense_strides, view_positions
from wireloom.ir.program import Variable

Position = Sequence[Index]
"""An index for each axis."""

REGISTERS_PER_TURN = 4
"""How many vector registers of results a fused loop without gathers computes in one turn."""
UNROLLED_TURNS = 4
"""An inner loop of up to this many turns is written out, if its body is cheap."""
CHEAP_BODY = 5
"""A loop's body is cheap if it has no more operations than this, and no call or gather."""


class ArrayAddress(NamedTuple):
    """Where an array's elements are."""

    buffer: Buffer
    strides: Shape
    start: Index = ORIGIN

    def index_at(self, position: Position) -> Index:
        """Return the index in the buffer of the element at a position."""
        return self.start.moved(position, self.strides)

    def is_dense(self, shape: Shape) -> bool:
        """Tell whether the elements of an array of a shape lie in a row."""
        return all(own == dense for own, dense in zip(self.strides, dense_strides(shape), strict=True) if dense)


def all_positions(shape: Shape) -> list[Position]:
    """Return the position of each element of an array, row by row."""
    return [list(map(Index, position)) for position in np.ndindex(shape)]


def _registers_per_turn(members: list[Node], gathers: bool, calls: bool) -> int:
    """Return how many vector registers of results a fused loop computes in one turn, or 0 for one element.

    A gather takes several instructions for each element, so a wide one gains nothing and is slow to compile. It is put
    in vectors only for the sake of the other work in its loop.
    """
    if not gathers:
        return REGISTERS_PER_TURN
    takes = sum(member.op is TAKE for member in members)
    return 2 if calls else 1 if len(members) > max(2, 2 * takes) else 0


class ArrayEmitter:
    """Computes nodes, and remembers where the value of each is: in registers, in memory or in both."""

    def __init__(self, builder: Builder, plan: Plan, scratch: Scratch, constants: Constants) -> None:
        self.builder = builder
        self.plan = plan
        self.addresses: dict[Node, ArrayAddress] = {}
        self.rarity = 0
        """How many rare branches lie around the present code. Inside two, it is better short than quick."""
        self.copies: dict[tuple[Node, Panels], Node] = {}
        """The constant matrices that folds have put in their own order."""
        self._constants = constants
        self._scratch = scratch
        self._registers: dict[Node, list[Value]] = {}

    @cached_property
    def direction(self) -> Buffer:
        """A word that is 0 if the last loop over a large matrix's rows ran forwards. It may start as anything."""
        return self._scratch.reserve(Variable((), "i"), 1, carried=False)

    def allocate(self, node: Node) -> ArrayAddress:
        """Give a node scratch memory, which it has until it expires."""
        self.addresses[node] = self._reserve(node)
        return self.addresses[node]

    def _reserve(self, node: Node) -> ArrayAddress:
        buffer = self._scratch.reserve(node, self.plan.lanes_of(node), node in self.plan.carried)
        return ArrayAddress(buffer, dense_strides(node.shape))

    def forget_carried(self) -> None:
        """Drop the registers of the carried nodes after a loop over packs, since they hold the last pack's values."""
        for node in self.plan.carried:
            self._registers.pop(node, None)

    def address(self, node: Node) -> ArrayAddress:
        """Return where a constant, or a node that has been given memory, lies."""
        if node.op is CONSTANT and node not in self.addresses:
            self.addresses[node] = ArrayAddress(self._constants.place(node), dense_strides(node.shape))
        return self.addresses[node]

    def elements(self, node: Node) -> list[Value]:
        """Return a value for each element of a small node."""
        if node.op is CONSTANT and node not in self._registers:
            self._registers[node] = [self.builder.literal(number, node.kind) for number in np.ravel(node.attr)]
        return self._registers[node] if node in self._registers else self._load_all(node, self.addresses[node])

    def _load(self, source: ArrayAddress, position: Position, width: int = 1) -> Value:
        return self.builder.load(source.buffer, source.index_at(position), width)

    def _load_all(self, node: Node, source: ArrayAddress) -> list[Value]:
        is_one_vector = node in self.plan.in_vectors and len(self.plan.strips(node)) == 1
        if is_one_vector and source.is_dense(node.shape):
            return self.from_strips(node, [self.builder.load(source.buffer, source.start._replace(step=1), node.size)])
        return [self._load(source, position) for position in all_positions(node.shape)]

    def keep(self, node: Node, elements: list[Value]) -> None:
        """Record the elements of a small node, and store them too if the plan says so."""
        self._registers[node] = elements
        if node in self.plan.stored and node not in self.addresses:
            self.write(self.allocate(node), node, (node, None))

    def fetch(self, node: Node, source: ArrayAddress, copy: bool) -> None:
        """Give a node the elements that are now at an address. A large node stays there, unless `copy` is set."""
        if not self.plan.stays_in_memory(node):
            self.keep(node, self._load_all(node, source))
            return
        self.addresses[node] = source
        if copy:
            target = self._reserve(node)
            self.write(target, node, (node, None))
            self.addresses[node] = target

    def compute(self, node: Node) -> None:
        """Emit a view, take, concatenation or elementwise node. A fused node waits for the loop that computes it."""
        plan = self.plan
        if node in plan.fused:
            if node in plan.stored:
                self.allocate(node)
        elif node.op is VIEW and (plan.is_large(node) or plan.is_large(node.args[0])):
            strides, offset = node.attr
            base = self.address(node.args[0])
            source = ArrayAddress(base.buffer, strides, base.start.plus(Index(offset)))
            self.fetch(node, source, copy=node in plan.stored)
        elif not plan.is_large(node):
            self.keep(node, self._compute_small(node))
        elif node.op in (CONCATENATE, JOIN):
            self.allocate(node)
            self.write_pieces(node)
        else:
            plan.members[node, None].append(node)
            self.write(self.allocate(node), node, (node, None))

    def write_pieces(self, node: Node) -> None:
        """Compute a large concatenation into the memory that it has been given."""
        target = self.addresses[node]
        axis, starts = node.attr if node.op is JOIN else (0, node.attr)
        for number, piece in enumerate(node.args):
            self.write(target._replace(start=Index(starts[number] * target.strides[axis])), piece, (node, number))

    def _compute_small(self, node: Node) -> list[Value]:
        if node.op is VIEW:
            values = self.elements(node.args[0])
            return [values[at] for at in np.ravel(view_positions(node))] if node.shape else [values[node.attr[1]]]
        if node.op is CONCATENATE:
            return [value for piece in node.args for value in self.elements(piece)]
        if node.op is TAKE:
            return self._small_take(*node.args)
        return self._small_elementwise(node)

    def _small_take(self, table: Node, index: Node) -> list[Value]:
        if index.op is CONSTANT and not self.plan.is_large(table):
            picks = np.take(np.arange(table.size).reshape(table.shape), index.attr, axis=0, mode="clip")
            return [self.elements(table)[pick] for pick in np.ravel(picks)]
        source = self.address(table)
        rows = [self.row_index(index, row, table.shape[0]) for row in self.elements(index)]
        within_row = all_positions(table.shape[1:])
        return [self._load(source, [row, *position]) for row in rows for position in within_row]

    def row_index(self, index: Node, number: Value, rows: int) -> Index:
        """Return an element of a node as an index. It is clamped, unless it comes from a constant that is in range."""
        while index.op in (VIEW, TAKE):
            index = index.args[0]
        if index.op is CONSTANT and 0 <= index.attr.min() <= index.attr.max() < rows:
            return Index.of(number)
        return self.builder.clamp(number, self.builder.literal(rows - 1))

    def _small_elementwise(self, node: Node) -> list[Value]:
        builder = self.builder
        args = [self.elements(arg) * (1 if arg.shape else node.size) for arg in node.args]
        # An expansion is long, so it pays to put all elements in one vector, wherever they come from.
        if node.op.expansion and node.size > 1 and self.plan.has_vectors and node not in self.plan.varying:
            vector = apply_primitive(builder, node.op, [builder.assemble(elements) for elements in args])
            return [builder.extract(vector, place) for place in range(node.size)]
        operands_by_strip = zip(*(self.to_strips(node, elements) for elements in args), strict=True)
        return self.from_strips(node, [apply_primitive(builder, node.op, operands) for operands in operands_by_strip])

    def to_strips(self, array: Node | Variable, elements: list[Value]) -> list[Value]:
        """Return a value for each strip of a small array, given a value for each element."""
        if array not in self.plan.in_vectors:
            return elements
        return [self.builder.assemble([elements[at] for at in strip]) for strip in self.plan.strips(array)]

    def from_strips(self, array: Node | Variable, vectors: list[Value]) -> list[Value]:
        """Undo `to_strips`. The target's compiler drops the elements that nothing uses alone."""
        if array not in self.plan.in_vectors:
            return vectors
        pairs = zip(self.plan.strips(array), vectors, strict=True)
        found = {at: self.builder.extract(vector, place) for strip, vector in pairs for place, at in enumerate(strip)}
        return [found[at] for at in range(array.size)]

    def inputs_of(self, fold: Node) -> list[Node]:
        """Return the arrays that a fold's loop reads from memory, element by element."""
        members = self.plan.members[fold, None]
        operands = [arg for user in (*members, fold) if user.op is not TAKE for arg in user.args if arg.shape]
        computed_in_loop = set(members)
        return [operand for operand in operands if operand not in computed_in_loop]

    def load_invariant(self, arrays: list[Node], position: Position, width: int, axes: slice) -> dict[Node, Value]:
        """Load those of the arrays that do not change along some axes, so that they can stay in registers."""
        sources = {operand: self.address(operand) for operand in arrays}
        return {
            operand: self.builder.widen(self._load(source, position, width), width)
            for operand, source in sources.items()
            if not any(source.strides[axes])
        }

    def values_at(
        self, roots: Sequence[Node], loop: FusedLoop, position: Position, width: int, loaded: Mapping[Node, Value] = {}
    ) -> list[Value]:
        """Emit one turn of a fused loop, and return the roots' values: one element of each, or `width` in a vector.

        The values of the `loaded` nodes are in registers already.
        """
        builder = self.builder
        known = dict(loaded)

        def value_of(node: Node, at: Position = position) -> Value:
            if not node.shape:
                return self.elements(node)[0]
            if node not in known:
                known[node] = self._load(self.address(node), at, width)
            return known[node]

        def take(table: Node, index: Node) -> Value:
            source = self.address(table)
            number = value_of(index, position[: index.ndim])
            row = self.row_index(index, number, table.shape[0])
            return self._load(source, [row, *position[index.ndim :]], width)

        for node in self.plan.members[loop]:
            if node.op is TAKE:
                known[node] = take(*node.args)
            else:
                known[node] = apply_primitive(builder, node.op, [value_of(arg) for arg in node.args])
            if node in self.plan.stored:
                target = self.addresses[node]
                builder.store(target.buffer, target.index_at(position), known[node], width)
        return [value_of(root) for root in roots]

    def write(self, target: ArrayAddress, node: Node, loop: FusedLoop, mask: Value | None = None) -> None:
        """Store all elements of a node. If it is large, the loop that does so also computes the loop's members."""
        if not self.plan.is_large(node):
            self._write_small(target, node, mask)
            return

        def store(position: Position, width: int) -> None:
            (value,) = self.values_at([node], loop, position, width)
            self.builder.store(target.buffer, target.index_at(position), value, width, mask)

        members = self.plan.members[loop]
        calls = any(member.op.expansion for member in members)
        shape, gathers = self._collapsed_shape(node, members, target)
        registers = 0 if self.rarity > 1 else _registers_per_turn(members, gathers, calls)
        if self.plan.is_long and not calls:
            registers = min(registers, 1)
        along_signal = self.plan.has_vectors and target.buffer.lanes == 1
        width = max(registers * self.builder.register_width, 1) if along_signal else 1
        is_cheap = not calls and not gathers and len(members) <= CHEAP_BODY
        is_inner_loop = math.prod(shape[:-1]) > 1
        self.loop_nest(shape, width, store, UNROLLED_TURNS if is_cheap and is_inner_loop else 1)

    def _write_small(self, target: ArrayAddress, node: Node, mask: Value | None) -> None:
        builder = self.builder
        elements = self.elements(node)
        # A vector that is loaded from several stores has to wait until they have all reached the cache.
        if node in self.plan.in_vectors and target.is_dense(node.shape):
            builder.store(target.buffer, target.start._replace(step=1), builder.assemble(elements), node.size, mask)
        else:
            for position, value in zip(all_positions(node.shape), elements, strict=True):
                builder.store(target.buffer, target.index_at(position), value, mask=mask)

    def _collapsed_shape(self, root: Node, members: list[Node], target: ArrayAddress) -> tuple[Shape, bool]:
        """Return the shape to loop over, and whether its last axis needs gathers.

        Two neighbouring axes collapse into the inner one if every array of the loop steps evenly across both.
        """
        takes = [member for member in members if member.op is TAKE]
        takes_whole_rows = any(take.args[1].shape != take.shape for take in takes)
        if takes_whole_rows:
            return root.shape, False
        # The table of a take is not read at the loop's position.
        operands = [arg for member in members for arg in (member.args[1:] if member.op is TAKE else member.args)]
        computed_in_loop = set(members)
        from_memory = [node for node in (*operands, root) if node.shape and node not in computed_in_loop]
        all_strides = [target.strides, *(self.address(node).strides for node in from_memory)]
        if not self.plan.stored.isdisjoint(members):
            all_strides.append(dense_strides(root.shape))
        gathers = bool(takes) or any(strides[-1] not in (0, 1) for strides in all_strides)
        shape = list(root.shape)
        inner = len(shape) - 1
        for axis in reversed(range(inner)):
            if shape[inner] > 1 and all(strides[axis] == strides[inner] * shape[inner] for strides in all_strides):
                shape[inner] *= shape[axis]
                shape[axis] = 1
            elif shape[axis] > 1:
                inner = axis
        return tuple(shape), gathers

    def loop_nest(self, shape: Shape, width: int, body: Callable[[Position, int], None], unroll: int = 1) -> None:
        """Emit `body(position, count)` in loops over a shape.

        Along the last axis that is longer than 1, a turn takes `count` elements: `width`, or those left at the end.
        """
        if math.prod(shape) == 1:
            body([ORIGIN] * len(shape), 1)
            return
        inner = max((axis for axis, length in enumerate(shape) if length > 1), default=0)
        length = shape[inner]
        turns, left_over = divmod(length, width)
        trailing = [ORIGIN] * (len(shape) - inner - 1)

        def loops_inside(outer: list[Index]) -> None:
            if len(outer) < inner:
                self.builder.repeat(shape[len(outer)], lambda index: loops_inside([*outer, index]))
                return

            def turn(start: Index, count: int) -> None:
                body([*outer, start._replace(step=int(count > 1)), *trailing], count)

            self.builder.repeat(turns, lambda index: turn(ORIGIN.plus(index, width), width), unroll)
            if left_over:
                turn(Index(length - left_over), left_over)

        loops_inside([])
