"""Emits reductions (folds), in the order that the array program fixes.

A row is folded into `ways` partial results: partial p takes element p of each whole block of `ways` elements. The two
halves of the partials are then combined until one total is left, and the tail after the last block follows in order.
The bits are the same whether each partial has a register of its own, or the partials of a row share a vector.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial

from wireloom.backends.array_emitter import REGISTERS_PER_TURN, ArrayAddress, ArrayEmitter, Position, all_positions
from wireloom.backends.builder import ORIGIN, Index, Pointer, Value
from wireloom.backends.elementwise_rules import apply_primitive
from wireloom.backends.panels import BLOCK, PANEL, PARTIAL, ROW, Panels
from wireloom.backends.row_order import FoldRows, RowLoop
from wireloom.ir.node import CONSTANT, Node, mapping_of
from wireloom.ir.primitives import elementwise as e
from wireloom.ir.primitives.movement import dense_strides

_COMBINE = {
    "sum": e.ADD,
    "dot": e.ADD,
    "prod": e.MULTIPLY,
    "max": e.MAXIMUM,
    "min": e.MINIMUM,
    "any": e.OR,
    "all": e.AND,
}
_NEUTRAL: dict[str, dict[str, float]] = {
    "f": {"sum": -0.0, "dot": -0.0, "prod": 1.0, "max": -math.inf, "min": math.inf},
    "i": {"sum": 0, "dot": 0, "prod": 1, "max": -(2**63), "min": 2**63 - 1},
    "b": {"any": False, "all": True},
}
ACCUMULATORS = 8
"""Registers that accumulate side by side: enough to hide the latency of a multiply-add."""
MOST_ROWS_IN_LANES = 8
"""More rows, if their length is a power of 2, would push each other out of one set of the cache."""
SMALLEST_COPY = 2**11
LARGEST_COPY = 2**22
"""A constant matrix with fewer or more elements is not worth the time or the memory for a copy in another order."""
FIRST_CACHE_WORDS = 6144
STREAMS = 4
"""How many stretches of a large matrix the processor fetches side by side at full speed."""
FEWEST_ROWS_APART = 4 * STREAMS
FEW_BLOCKS = 8
"""In lanes, a partial of no more blocks is too short to repay spilling the finished partials of many rows."""
UNROLLED_BLOCKS = 2
"""A row of up to this many blocks is folded without a loop."""


def _each_row(position: Position, rows: int) -> list[Position]:
    """Return the position of each of some neighbouring rows, given that of them all as a vector."""
    return [[index._replace(step=0).plus(Index(row), index.step) for index in position] for row in range(rows)]


class FoldEmitter:
    """Emits one reduction. A position here is that of a result, and so names one row of the operands."""

    def __init__(self, arrays: ArrayEmitter, node: Node, parts: int = 1) -> None:
        self.arrays = arrays
        self.parts = parts
        """How many threads may share the rows."""
        self.builder = arrays.builder
        self.plan = arrays.plan
        self.node = node
        self.how, self.axis, self.ways = node.attr
        self.length = node.args[0].shape[self.axis]
        self.lanes = self.plan.lanes_of(node)
        self.along_signal = self.plan.has_vectors and self.lanes == 1
        if node.kind != "f" and not node.shape and self.plan.is_large(node.args[0]):
            self.ways = self._ways_in_any_order()
        self.blocks = self.length // self.ways
        self.partials_share_vector = self.along_signal and self.ways > 1 and self.axis == node.ndim
        self.reads_memory = self.plan.is_large(node.args[0])
        self.panels: dict[Node, Panels] = {}
        """The operands that are read from a copy, and the order of that."""
        self.neutral = self.builder.literal(_NEUTRAL[node.kind][self.how], node.kind)

    def _ways_in_any_order(self) -> int:
        """Return the best number of partials for truth values or integers, which give the same in any order."""
        if not self.along_signal:
            return 1
        wide = REGISTERS_PER_TURN * self.builder.register_width
        return wide if self.length >= 4 * wide else self.ways

    def emit(self) -> None:
        """Compute the node, and tell the array emitter where its value is."""
        arrays, plan, node = self.arrays, self.plan, self.node
        if not self.reads_memory:
            arrays.keep(node, self._fold_registers())
            return
        if not node.shape:
            arrays.keep(node, [self._fold_in_vector([], 1)])
            return
        target = arrays.allocate(node)

        if self.lanes > 1 and node.size > 1 and self.blocks > UNROLLED_BLOCKS:
            rows = self._rows_in_lanes()
            self._read_in_panels(rows, (PANEL, PARTIAL, BLOCK, ROW))
            arrays.loop_nest(node.shape, rows, partial(self._fold_rows_in_lanes, target))
        elif self.along_signal and node.ndim == 1:
            self._fold_matrix(partial(self._fold_rows_in_vector, target))
        else:
            arrays.loop_nest(node.shape, self._rows_in_vector(), partial(self._fold_rows_in_vector, target))
        if not plan.is_large(node):
            arrays.fetch(node, target, copy=False)

    def emit_with_siblings(self) -> None:
        """Compute the node and its siblings in one loop, each with one vector that holds its partials."""
        arrays, ways = self.arrays, self.ways
        folds = [FoldEmitter(arrays, node) for node in self.plan.siblings[self.node]]
        operands = [arg for fold in folds for arg in fold.node.args]

        def absorbed(totals: list[Value], index: Index, width: int) -> list[Value]:
            values = iter(arrays.values_at(operands, (self.node, None), [*[ORIGIN] * self.axis, index], width))
            pairs = zip(folds, totals, strict=True)
            return [fold._absorb(total, [next(values) for _ in fold.node.args]) for fold, total in pairs]

        def absorb_block(block: Index, partials: list[Value]) -> list[Value]:
            return absorbed(partials, Index(step=1).plus(block, ways), ways)

        partials = self._loop_over_blocks([fold.neutral for fold in folds], ways, absorb_block)
        totals = [fold._horizontal_totals([vector]) for fold, vector in zip(folds, partials, strict=True)]
        for index in range(self.blocks * ways, self.length):
            totals = absorbed(totals, Index(index), 1)
        for fold, total in zip(folds, totals, strict=True):
            arrays.keep(fold.node, [total])

    def _fold_matrix(self, body: FoldRows) -> None:
        """Run a body for groups of a matrix's rows, in an order that reads long stretches of memory."""
        node, rows, width = self.node, self._rows_in_vector(), self.builder.register_width
        has_long_rows = self.partials_share_vector and self.ways >= width
        if any(map(self._is_worth_panels, node.args)):
            if has_long_rows:
                rows = max(self._many_accumulators() * width // self.ways, 1)
            inner = (ROW, PARTIAL) if self.partials_share_vector else (PARTIAL, ROW)
            self._read_in_panels(rows, (PANEL, BLOCK, *inner))
        large = [each for each in self.arrays.inputs_of(node) if each.size > FIRST_CACHE_WORDS]
        strides = [self.arrays.address(each).strides for each in large if each not in self.panels]
        if self.panels and large:
            self._to_and_fro(body, rows, apart=False)
        elif has_long_rows and (self.length, 1) in strides and node.size >= FEWEST_ROWS_APART:
            self._to_and_fro(body, min(rows, STREAMS), apart=True)
        elif any(map(all, strides)):
            self._to_and_fro(body, rows, apart=False)
        else:
            self.arrays.loop_nest(node.shape, rows, body)

    def _to_and_fro(self, body: FoldRows, rows: int, apart: bool) -> None:
        loop = RowLoop(self.builder, self.arrays.direction, body, self.node.size, rows, apart)
        loop.emit(self.parts, self._addresses)

    def _addresses(self) -> list[Pointer | Value]:
        """Return all that the addresses of the operands and of the result are made from."""
        arrays = [self._copy_of(arg) if arg in self.panels else arg for arg in (*self.node.args, self.node)]
        addresses = list(map(self.arrays.address, arrays))
        offsets = [value for address in addresses for value, _ in address.start.terms]
        return [*(address.buffer.area.pointer for address in addresses), *offsets]

    def _rows_in_vector(self) -> int:
        """Return how many neighbouring rows' totals to compute in one vector."""
        if not self.along_signal:
            return 1
        # A loop that also stores cannot go faster than one store a cycle, and needs the registers for what it stores.
        also_stores = not self.plan.stored.isdisjoint(self.plan.members[self.node, None])
        accumulators = ACCUMULATORS // 2 if also_stores and self.partials_share_vector else ACCUMULATORS
        return max(accumulators * self.builder.register_width // self.ways, 1)

    def _fold_in_vector(self, position: Position, rows: int) -> Value:
        fold = self._fold_along_rows if self.partials_share_vector else self._fold_across_rows
        return fold(position, rows)

    def _fold_rows_in_vector(self, target: ArrayAddress, position: Position, rows: int) -> None:
        self.builder.store(target.buffer, target.index_at(position), self._fold_in_vector(position, rows), rows)

    def _many_accumulators(self) -> int:
        """Return half the number of vector registers. A processor has about four times as many as one holds numbers."""
        return max(2 * self.builder.register_width, ACCUMULATORS)

    def _rows_in_lanes(self) -> int:
        """Return how many rows to fold at once."""
        accumulators = ACCUMULATORS if self.blocks <= FEW_BLOCKS else self._many_accumulators()
        return min(max(accumulators * self.builder.register_width // self.lanes, 1), MOST_ROWS_IN_LANES)

    def _fold_rows_in_lanes(self, target: ArrayAddress, position: Position, rows: int) -> None:
        """Fold neighbouring rows together, one partial after another, so that what the rows share is loaded once."""
        positions = _each_row(position, rows)

        def partials(number: int) -> list[Value]:
            def operands(row: int, block: Index) -> list[Value]:
                return self._operands(positions[row], Index(number).plus(block, self.ways), 1)

            return self._accumulate(rows, self.lanes, operands)

        def totals(numbers: range) -> list[Value]:
            if len(numbers) == 1:
                return partials(numbers[0])
            return list(map(self._combine, totals(numbers[::2]), totals(numbers[1::2])))

        for at, total in zip(positions, totals(range(self.ways)), strict=True):
            self.builder.store(target.buffer, target.index_at(at), self._add_tail(total, at, 1), 1)

    def _is_worth_panels(self, operand: Node) -> bool:
        is_matrix = operand.op is CONSTANT and operand.ndim == 2
        return is_matrix and SMALLEST_COPY <= operand.size <= LARGEST_COPY and mapping_of(operand.attr) is None

    def _read_in_panels(self, rows: int, order: tuple[int, ...]) -> None:
        """Let the operands that are constant matrices be read from copies in another order."""
        panels = Panels(self.axis, min(rows, self.node.size), self.ways, order)
        self.panels = dict.fromkeys(filter(self._is_worth_panels, self.node.args), panels)

    def _copy_of(self, matrix: Node) -> Node:
        panels, copies = self.panels[matrix], self.arrays.copies
        if (matrix, panels) not in copies:
            copies[matrix, panels] = panels.copy(matrix)
        return copies[matrix, panels]

    def _load_from_panels(self, matrix: Node, row: Index, column: Index, width: int) -> Value:
        copy = self.arrays.address(self._copy_of(matrix))
        return self.builder.load(copy.buffer, copy.index_at(self.panels[matrix].position(row, column)), width)

    def _fold_registers(self) -> list[Value]:
        """Fold operands that are in registers, and return the result's elements."""
        node = self.node
        positions = all_positions(node.shape)
        if self.ways > 1 and not self.plan.in_vectors.isdisjoint(node.args):
            return list(map(self._fold_small_row, positions))
        totals = []
        for strip in self.plan.strips(node):
            first = positions[strip[0]]
            second = positions[strip[1]] if len(strip) > 1 else first
            position = [Index(a.constant, step=b.constant - a.constant) for a, b in zip(first, second, strict=True)]
            totals.append(self._fold_across_rows(position, len(strip)))
        return self.arrays.from_strips(node, totals)

    def _fold_small_row(self, position: Position) -> Value:
        """Fold one row that is in registers, with a vector that holds its partials."""
        ways = self.ways
        partials = self._accumulate(
            1, ways, lambda _, block: self._operands(position, Index(step=1).plus(block, ways), ways)
        )
        return self._add_tail(self._horizontal_totals(partials), position, 1)

    def _fold_across_rows(self, position: Position, rows: int) -> Value:
        """Fold with a register for each partial. Its elements are the lanes, or several neighbouring rows."""
        partials = self._accumulate(
            self.ways,
            max(rows, self.lanes),
            lambda partial, block: self._operands(position, Index(partial).plus(block, self.ways), rows),
        )
        while len(partials) > 1:
            half = len(partials) // 2
            partials = [self._combine(a, b) for a, b in zip(partials[:half], partials[half:], strict=True)]
        return self._add_tail(partials[0], position, rows)

    def _fold_along_rows(self, position: Position, rows: int) -> Value:
        """Fold several neighbouring rows, each with one vector that holds its partials."""
        arrays, node, ways = self.arrays, self.node, self.ways
        row_positions = _each_row(position, rows)
        inputs = [each for each in arrays.inputs_of(node) if each not in self.panels]
        same_along_row = [arrays.load_invariant(inputs, [*at, ORIGIN], ways, slice(-1, None)) for at in row_positions]
        same_in_all_rows: dict[Node, Value] = {}

        def operands(row: int, number: Index) -> list[Value]:
            at, block = row_positions[row], Index(step=1).plus(number, ways)
            if row == 0:
                same_in_all_rows.update(arrays.load_invariant(inputs, [*at, block], ways, slice(-1)))
            return self._operands(at, block, ways, same_along_row[row] | same_in_all_rows)

        total = self._row_totals(self._accumulate(rows, ways, operands))
        tail = self.length % ways
        if rows > 1 or tail < 2:
            return self._add_tail(total, position, rows)
        # The operands in the tail of a single row are computed in one vector, and only added one by one.
        vectors = self._operands(row_positions[0], Index(self.length - tail, step=1), tail)
        for place in range(tail):
            total = self._absorb(total, [self.builder.extract(vector, place) for vector in vectors])
        return total

    def _operands(self, position: Position, index: Index, width: int, loaded: Mapping[Node, Value] = {}) -> list[Value]:
        """Return `width` elements of each operand, from an index along the folded axis."""
        node = self.node
        full_position = [*position[: self.axis], index, *position[self.axis :]]
        if self.reads_memory:
            copied = {matrix: self._load_from_panels(matrix, position[0], index, width) for matrix in self.panels}
            return self.arrays.values_at(node.args, (node, None), full_position, width, {**loaded, **copied})
        flat = ORIGIN.moved(full_position, dense_strides(node.args[0].shape))
        places = [flat.constant + flat.step * place for place in range(width)]
        operands = map(self.arrays.elements, node.args)
        return [self.builder.assemble([elements[place] for place in places]) for elements in operands]

    def _combine(self, a: Value, b: Value) -> Value:
        return apply_primitive(self.builder, _COMBINE[self.how], [a, b])

    def _absorb(self, total: Value, operands: Sequence[Value]) -> Value:
        """Return a total with one more element in it, or for a dot product, one more pair of elements."""
        is_first = total == self.neutral
        if self.how != "dot":
            # An extreme tests its first operand for NaN, which should not hold up the total.
            return operands[0] if is_first else self._combine(operands[0], total)
        if total.kind == "f" and not is_first:
            return self.builder.apply("fma", *operands, total)
        product = self.builder.apply("multiply", *operands)
        return product if is_first else self._combine(total, product)

    def _accumulate(self, count: int, width: int, operands: Callable[[int, Index], list[Value]]) -> list[Value]:
        """Run `count` accumulators, each `width` wide, over the whole blocks.

        `operands` takes the number of an accumulator and that of a block.
        """
        builder = self.builder

        def absorb_block(block: Index, totals: list[Value]) -> list[Value]:
            return [self._absorb(total, operands(number, block)) for number, total in enumerate(totals)]

        totals = [self.neutral] * count
        if self.blocks <= UNROLLED_BLOCKS or not self.reads_memory:
            for block in range(self.blocks):
                totals = absorb_block(Index(block), totals)
            return [builder.widen(total, width) for total in totals]
        return self._loop_over_blocks(totals, width, absorb_block)

    def _loop_over_blocks(
        self, totals: list[Value], width: int, absorb_block: Callable[[Index, list[Value]], list[Value]]
    ) -> list[Value]:
        """Emit a loop in which each block turns some totals, `width` wide, into the next. Return the last."""
        builder = self.builder
        accumulators = [builder.local(self.node.kind, width) for _ in totals]

        def set_all(totals: list[Value]) -> None:
            for accumulator, total in zip(accumulators, totals, strict=True):
                builder.set(accumulator, total)

        set_all(totals)
        builder.repeat(self.blocks, lambda block: set_all(absorb_block(block, list(map(builder.get, accumulators)))))
        return list(map(builder.get, accumulators))

    def _add_tail(self, total: Value, position: Position, width: int) -> Value:
        """Absorb the elements after the last whole block."""
        for index in range(self.blocks * self.ways, self.length):
            total = self._absorb(total, self._operands(position, Index(index), width))
        return total

    def _row_totals(self, partials: list[Value]) -> Value:
        """Return the totals of any number of rows side by side, given a vector of partials for each row."""
        shuffle = self.builder.shuffle
        rows = len(partials)
        power_of_two = 2 ** (rows - 1).bit_length()
        padded = partials + partials[-1:] * (power_of_two - rows)
        batches = [padded[first : first + self.ways] for first in range(0, power_of_two, self.ways)]
        totals = list(map(self._horizontal_totals, batches))
        while len(totals) > 1:
            totals = [shuffle(a, b, range(2 * a.width)) for a, b in zip(totals[::2], totals[1::2], strict=True)]
        return totals[0] if power_of_two == rows else shuffle(totals[0], totals[0], range(rows))

    def _horizontal_totals(self, vectors: list[Value]) -> Value:
        """Combine the partials within each of 1, 2, 4, ... up to `ways` vectors, and return the totals side by side.

        Each round halves the partials that a row has left. Halving two vectors in one operation keeps the registers
        full. Interleaving the two leaves the totals in order, without a last permutation across the register, which
        is slow.
        """
        shuffle = self.builder.shuffle
        half = self.ways
        while half := half // 2:
            width = vectors[0].width
            middle = len(vectors) // 2
            if middle:
                pairs = list(zip(vectors[:middle], vectors[middle:], strict=True))
                row_starts = [start + side for start in range(0, width, 2 * half) for side in (0, width)]
            else:
                pairs = [(vectors[0], vectors[0])]
                row_starts = list(range(0, width, 2 * half))
            low = [start + place for start in row_starts for place in range(half)]
            high = [place + half for place in low]
            vectors = [self._combine(shuffle(a, b, low), shuffle(a, b, high)) for a, b in pairs]
        return vectors[0]
