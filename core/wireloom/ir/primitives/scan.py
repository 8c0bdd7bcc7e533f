"""The primitive that applies one function to row after row, so that its code does not grow with their number."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NoReturn

import numpy as np

from wireloom.errors import DiagramError
from wireloom.ir.node import Node, Primitive, evaluate, rewrite, symbol
from wireloom.ir.primitives.movement import pack, reshape, take, unpack
from wireloom.ir.program import Variable, assign, repeat
from wireloom.ir.transforms.derivatives import batch
from wireloom.ir.transforms.likeness import like_graphs


@dataclass(frozen=True, eq=False)
class ScanBody:
    """The `new` values of some `carried` symbols, in terms of these, the symbol of a `row` and some `fixed` symbols."""

    carried: Sequence[Node]
    row: Node
    fixed: Sequence[Node]
    new: Sequence[Node]
    refusal: str
    """What to tell a study that needs the scan's slope."""

    @property
    def symbols(self) -> list[Node]:
        return [*self.carried, self.row, *self.fixed]


def scan(body: ScanBody, rows: Node, first: Sequence[Node], fixed: Sequence[Node]) -> list[Node]:
    """Return the carried values after the last row."""
    return unpack(_scan(body, rows, *first, *fixed), [node.shape for node in first])


def _scan(body: ScanBody, *args: Node) -> Node:
    return Node(SCAN, args, body, (sum(node.size for node in body.carried),), "f")


def _value(node: Node, rows: np.ndarray, *arrays: np.ndarray) -> np.ndarray:
    body: ScanBody = node.attr
    known = dict(zip([*body.carried, *body.fixed], arrays, strict=True))
    for row in rows:
        known |= dict(zip(body.carried, evaluate(body.new, known | {body.row: row}), strict=True))
    return np.concatenate([np.ravel(known[carried]) for carried in body.carried])


def _procedure(node: Node, rows: Node, *args: Node) -> Node:
    body: ScanBody = node.attr
    count = len(body.carried)
    variables = [Variable.holding(first) for first in args[:count]]
    with repeat(len(rows)) as number:
        present = [*(variable.get() for variable in variables), *args[count:], take(rows, number)]
        known = dict(zip([*body.carried, *body.fixed, body.row], present, strict=True))
        assign(dict(zip(variables, rewrite(body.new, known), strict=True)))
    return pack([variable.get() for variable in variables])


def _batch(node: Node, count: int, *args: Node) -> Node:
    body: ScanBody = node.attr
    wide = {each: symbol((*each.shape, count), each.kind) for each in body.symbols}
    carried, fixed = ([wide[each] for each in own] for own in (body.carried, body.fixed))
    wide_body = ScanBody(carried, wide[body.row], fixed, batch(body.new, wide, count), body.refusal)
    return reshape(_scan(wide_body, *args), (*node.shape, count))


def _share_bodies(nodes: list[Node]) -> dict[Node, Callable[..., Node]]:
    """Give like scans one body, and pass each the numbers in which it differs, as further fixed values."""

    def with_numbers(body: ScanBody, numbers: list[Node], *args: Node) -> Node:
        return _scan(body, *args, *numbers)

    builders: dict[Node, Callable[..., Node]] = {}
    for own in like_graphs({node: [*node.attr.symbols, *node.attr.new] for node in nodes}):
        first = next(iter(own))
        body: ScanBody = first.attr
        unknown = {number: symbol(number.shape) for number in own[first]}
        shared = replace(body, fixed=[*body.fixed, *unknown.values()], new=rewrite(body.new, unknown))
        builders |= {node: partial(with_numbers, shared, numbers) for node, numbers in own.items()}
    return builders


def _refuse(node: Node, *_: object) -> NoReturn:
    raise DiagramError(node.attr.refusal)


SCAN = Primitive(
    "scan",
    build=lambda node, *args: _scan(node.attr, *args),
    value=_value,
    derivative=_refuse,
    pullback=_refuse,
    batch=_batch,
    make_alike=_share_bodies,
    procedure=_procedure,
)
