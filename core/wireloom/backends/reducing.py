"""Reduces the rows of a table over replicas, by a compiled program that reads the table where it lies.

The replicas of a piece are cut into blocks. Each block is summarized, and neighbours are then merged in pairs, again
and again, until one summary is left. That tree depends only on the sizes of the block and of the piece, so every
back end gives the same bits.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from wireloom.backends.interface import Backend, Memory, Program
from wireloom.backends.routine import Run, Share, Step
from wireloom.ir.node import Node, constant
from wireloom.ir.primitives.elementwise import minimum, shift_right
from wireloom.ir.primitives.movement import reshape, take
from wireloom.ir.primitives.reductions import reduce, widened
from wireloom.ir.program import Prepare, Variable, body, loop, repeat, when, write

Integer = TypeVar("Integer", int, Node)
_BOTH, _SUMMARIZE, _MERGE = range(3)
"""The phases that a call goes through. A new memory has the first."""


@dataclass(frozen=True, eq=False)
class Reduction:
    """How to reduce some elements of a table's rows. A summary is a vector of `size` numbers."""

    columns: np.ndarray
    """The positions of those elements in a row. The first of them is NaN in a replica that does not count."""
    block: int
    """How many replicas are summarized at once: a power of 2."""
    size: int
    summarize: Callable[[Node, Node], Node]
    """Takes the values as (column, replica), and which of those replicas count."""
    merge: Callable[[Node, Node], Node]


class Cuts(NamedTuple):
    """A memory's replicas, as `groups` of `group` each. A group is cut into pieces of `piece`, and what is left."""

    groups: int
    group: int
    piece: int

    @property
    def pieces(self) -> int:
        """How many pieces a group has."""
        return -(-self.group // self.piece)


class _Sizes(NamedTuple, Generic[Integer]):
    """What the program is told once for each memory."""

    workers: Integer
    groups: Integer
    group: Integer
    piece: Integer
    pieces: Integer
    blocks: Integer
    window: Integer
    all_rows: Integer
    lane_bits: Integer
    pack_words: Integer
    row_words: Integer
    element_words: Integer


class _Task(NamedTuple):
    """One block, or one piece, in one row."""

    number: Node
    """Its place among the blocks, or the pieces. Those that are merged are neighbours."""
    row: Node
    first: Node
    end: Node
    """The replica after the piece's last."""
    total: Node
    """The row of the totals that the piece's summary goes to."""


class Reducer:
    """A reduction into pieces of at most `piece` replicas, as a program whose workers share out its tasks.

    It reads `run` replicas at once. So these must be neighbours in the table, and the number must divide the start of
    each piece, and the replicas that the table has room for.
    """

    def __init__(self, backend: Backend, reduction: Reduction, piece: int, run: int) -> None:
        self._reduction = reduction
        self._run = math.gcd(run, reduction.block)
        self._has_merges = piece > reduction.block
        self._source = Variable((self._run,), storage="common")
        self._partials = Variable((reduction.size,), storage="common")
        self._totals = Variable((reduction.size,), storage="common")
        self._worker = Variable((), "i", "own")
        self._sizes = Variable((len(_Sizes._fields),), "i", "shared")
        self._first_row = Variable((), "i", "shared")
        self._batch = Variable((), "i", "shared")
        self._phases = Variable((), "i", "shared")
        with body() as statements:
            phases, blocks = self._phases.get(), _Sizes(*self._sizes.get()).blocks
            with when(phases != _MERGE), self._each_task(blocks if self._has_merges else 1) as task:
                self._summarize_block(task)
            with when(self._has_merges and phases != _SUMMARIZE), self._each_task(1) as task:
                self._merge_blocks(task)
        self._kernel = backend.compile(Program(statements)).kernel()

    @contextmanager
    def _each_task(self, per_piece: Node | int) -> Iterator[_Task]:
        sizes = _Sizes(*self._sizes.get())
        rows = minimum(sizes.window, sizes.all_rows - self._first_row.get())
        counter = Variable.holding(self._worker.get())
        with loop(lambda: counter.get() < rows * sizes.groups * sizes.pieces * per_piece):
            number = counter.get()
            # Where a pack's rows lie one after another, in this order the processor sees what to fetch ahead.
            rest, row = _divided(number, rows)
            rest, block = _divided(rest, per_piece)
            piece, group = _divided(rest, sizes.groups)
            start = group * sizes.group + piece * sizes.piece
            end = minimum(start + sizes.piece, (group + 1) * sizes.group)
            earlier_pieces = self._batch.get() * sizes.groups * sizes.pieces + rest
            total = earlier_pieces * sizes.all_rows + self._first_row.get() + row
            partial = (rest * rows + row) * per_piece + block
            yield _Task(partial, row, start + block * self._reduction.block, end, total)
            counter.set(number + sizes.workers)

    def _gathered(self, task: _Task) -> Node:
        """Return a block's values, as (column, replica). The source is indexed by runs, not by words."""
        reduction, sizes = self._reduction, _Sizes(*self._sizes.get())
        width, runs = len(reduction.columns), reduction.block // self._run
        run_bits = self._run.bit_length() - 1
        first_run = shift_right(task.first, run_bits)
        gap_between_packs = shift_right(sizes.pack_words - (1 << sizes.lane_bits), run_bits)

        def start_of(column: Node) -> Node:
            element = take(constant(reduction.columns), column)
            return first_run + shift_right(task.row * sizes.row_words + element * sizes.element_words, run_bits)

        def run_at(start: Node, place: Node | int) -> Node:
            pack = shift_right(first_run + place, sizes.lane_bits - run_bits)
            return self._source.at(start + place + pack * gap_between_packs)

        if width * runs == 1:
            return reshape(run_at(start_of(constant(0)), 0), (1, reduction.block))
        gathered = Variable.local((width * runs, self._run))
        with repeat(width) as column:
            start = start_of(column)
            write(Prepare([start]))
            with repeat(runs) as place:
                gathered.put(column * runs + place, run_at(start, place))
        return reshape(gathered.get(), (width, reduction.block))

    def _summarize_block(self, task: _Task) -> None:
        reduction = self._reduction
        with when(task.first < task.end):
            values = self._gathered(task)
            # Nearly all blocks are whole and have no NaN, so they need no masks. A sum tells whether that was so.
            all_count = Variable.holding(False)
            with when(task.end - task.first >= reduction.block):
                total = widened(reduce("sum", values[:1], -1))[0]
                summary = widened(reduction.summarize(values, constant(np.ones(reduction.block, bool))))
                write(Prepare([total, summary]))
                self._keep(task, summary)
                all_count.set(total == total)
            with when(~all_count.get()):
                exists = constant(np.arange(reduction.block)) < task.end - task.first
                self._keep(task, widened(reduction.summarize(values, exists & (values[0] == values[0]))))

    def _keep(self, task: _Task, summary: Node) -> None:
        if self._has_merges:
            self._partials.put(task.number, summary)
        else:
            self._totals.put(task.total, summary)

    def _merge_blocks(self, task: _Task) -> None:
        partials, block = self._partials, self._reduction.block
        first = task.number * _Sizes(*self._sizes.get()).blocks
        end = first + (task.end - task.first + block - 1) // block
        gap = Variable.holding(1)
        with loop(lambda: first + gap.get() < end):
            left = Variable.holding(first)
            with loop(lambda: left.get() + gap.get() < end):
                at = left.get()
                partials.put(at, self._reduction.merge(partials.at(at), partials.at(at + gap.get())))
                left.set(at + 2 * gap.get())
            gap.set(2 * gap.get())
        self._totals.put(task.total, partials.at(first))

    def open(self, source: Memory, table: Variable, cuts: Cuts, all_rows: int, batches: int) -> Memory:
        """Return the memory in which to reduce `all_rows` of up to so many batches, as they pass through a table."""
        pieces = cuts.groups * cuts.pieces
        blocks = -(-cuts.piece // self._reduction.block)
        window = source.table_length(table)
        tasks = window * pieces * blocks
        workers = min(tasks, self._kernel.chunk_multiple)
        memory = self._kernel.memory(workers)
        memory.write(self._worker, np.arange(workers))
        strides = memory.borrow_table(self._source, source, table)
        memory.share(self._sizes, _Sizes(workers, *cuts, cuts.pieces, blocks, window, all_rows, *strides))
        memory.new_table(self._totals, batches * pieces * all_rows, cleared=False)
        if self._has_merges:
            memory.new_table(self._partials, tasks, cleared=False)
        return memory

    def steps(self, memory: Memory, window: int) -> list[Step]:
        """Return the steps that reduce the rows in the table, which holds a window of so many."""
        place = [Share(memory, self._batch, per_batch=1), Share(memory, self._first_row, per_window=window)]
        if self._has_merges and self._kernel.chunk_multiple > 1:  # Each worker merges what others have summarized.
            summarize, merge = Share(memory, self._phases, _SUMMARIZE), Share(memory, self._phases, _MERGE)
            return [*place, summarize, Run(memory), merge, Run(memory)]
        return [*place, Run(memory)]

    def totals(self, memory: Memory, cuts: Cuts, all_rows: int, batches: int) -> np.ndarray:
        """Return the summaries of the first batches, as (batch, piece of a group, group and row, number)."""
        totals = memory.read_rows(self._totals, batches * cuts.groups * cuts.pieces * all_rows)
        return totals.reshape(batches, cuts.pieces, -1, self._reduction.size)


def _divided(number: Node, divisor: Node | int) -> tuple[Node, Node]:
    quotient = number // divisor
    return quotient, number - quotient * divisor
