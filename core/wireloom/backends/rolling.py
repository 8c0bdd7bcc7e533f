"""Rolls a very long run of operations, which could not be merged, into one loop that interprets them from a table.

The loop takes a few nanoseconds for each operation. Spelt out, each would cost LLVM a third of a millisecond, and more
the more there are.
"""

from collections.abc import Hashable
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from wireloom.ir.node import CONSTANT, Node, Primitive, Shape, constant, identity, rebuild
from wireloom.ir.primitives.elementwise import cast
from wireloom.ir.primitives.movement import (
    broadcast_to,
    concatenate,
    dense_strides,
    full,
    move_axis,
    take,
    view,
)
from wireloom.ir.program import Variable, repeat, when
from wireloom.ir.transforms.merging import MANY, as_gather, side_by_side

LONG = 1000
"""A run of this many elementwise operations on one small shape is rolled."""
_MOST_ARGUMENTS = 3
"""No elementwise primitive has more."""


@dataclass(frozen=True, eq=False)
class _Bytecode:
    """A run of operations as data. They work on an array whose rows are the run's inputs, and then its results."""

    examples: list[Node]
    """For each opcode, a node with that primitive and those kinds."""
    operations: np.ndarray
    """For each operation, its opcode and the rows of its arguments."""


def _interpret(node: Node, inputs: Node) -> Node:
    bytecode: _Bytecode = node.attr
    count = len(bytecode.operations)
    values = Variable.holding(concatenate([inputs, full((count, *node.shape[1:]), 0.0)]))
    with repeat(count) as number:
        opcode, *rows = take(constant(bytecode.operations), number)
        for code, example in enumerate(bytecode.examples):
            assert example.op.build
            with when(opcode == code):
                args = [cast(values.at(row), arg.kind) for row, arg in zip(rows, example.args, strict=False)]
                values.put(number + len(inputs), example.op.build(example, *args))
    return values.get()


ROLLED = Primitive("rolled", procedure=_interpret)
"""The rows of its argument, and after them a row for each operation of the `_Bytecode` that is its `attr`."""


def _can_roll(node: Node) -> bool:
    # The rows hold floats, which cannot stand for every integer.
    return node.op.elementwise and node.size < MANY and all(value.kind != "i" for value in (node, *node.args))


def roll_long_runs(order: list[Node]) -> dict[Node, Node]:
    """Return the nodes that replace some in topological order, once long runs are rolled. Without any, return none."""
    distinct = _without_repeats(order)
    replaced = _rolled(list(dict.fromkeys(distinct.values())))
    return {node: replaced.get(own, own) for node, own in distinct.items()} if replaced else {}


def _without_repeats(order: list[Node]) -> dict[Node, Node]:
    """Return an equal node for each. Those that apply the same operation to equal arguments share one."""
    equal: dict[Node, Node] = {}
    by_operation: dict[Hashable, Node] = {}
    for node in order:
        args = tuple([equal.get(arg, arg) for arg in node.args])
        key = identity(node) if node.op is CONSTANT else (node.op, node.attr, node.shape, node.kind, *map(id, args))
        if key not in by_operation:
            by_operation[key] = Node(node.op, args, node.attr, node.shape, node.kind) if args else node
        equal[node] = by_operation[key]
    return equal


def _rolled(order: list[Node]) -> dict[Node, Node]:
    can_roll = {node: _can_roll(node) for node in order}
    # A level starts only where an operation that can roll needs one that cannot. Within a level, those that cannot
    # come last, so that they do not break a run.
    levels: dict[Node, int] = {}
    for node in order:
        levels[node] = max(
            [levels.get(arg, -1) + (can_roll[node] and not can_roll.get(arg)) for arg in node.args], default=-1
        )

    def run_key(node: Node) -> tuple[int, bool, Shape]:
        return levels[node], not can_roll[node], node.shape if can_roll[node] else ()

    replaced: dict[Node, Node] = {}
    for _, members in groupby(sorted(order, key=run_key), run_key):
        run = list(members)
        if can_roll[run[0]] and len(run) >= LONG:
            _roll(run, replaced)
        elif replaced:
            for node in run:
                replaced[node] = as_gather(rebuild(node, [replaced.get(arg, arg) for arg in node.args]))
    return replaced


def _roll(run: list[Node], replaced: dict[Node, Node]) -> None:
    """Replace each node of a run by its row of one `ROLLED` node."""
    shape = run[0].shape
    members = set(run)
    inputs = list(dict.fromkeys(arg for node in run for arg in node.args if arg not in members))
    rows = {node: row for row, node in enumerate([*inputs, *run])}
    signatures = [(node.op, node.kind, *[arg.kind for arg in node.args]) for node in run]
    examples = dict(zip(signatures, run, strict=True))
    opcodes = {signature: code for code, signature in enumerate(examples)}
    operations = [
        [opcodes[signature], *[rows[arg] for arg in node.args], *[0] * (_MOST_ARGUMENTS - len(node.args))]
        for signature, node in zip(signatures, run, strict=True)
    ]
    bytecode = _Bytecode(list(examples.values()), np.array(operations))
    input_rows = [broadcast_to(cast(replaced.get(node, node), "f"), shape) for node in inputs]
    values = Node(ROLLED, (move_axis(side_by_side(input_rows), -1, 0),), bytecode, (len(rows), *shape), "f")
    for node in run:
        replaced[node] = cast(view(values, shape, dense_strides(shape), rows[node] * node.size), node.kind)
