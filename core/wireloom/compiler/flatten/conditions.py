"""The conditions that processes wait for, as more guards of the diagram."""

import ast
from collections.abc import Iterator, Sequence
from dataclasses import replace
from fractions import Fraction
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from wireloom.compiler.flatten.flat import Flat, FlatBlock
from wireloom.compiler.flatten.names import Ref, Source
from wireloom.errors import DiagramError, quoted
from wireloom.model.blocks.block import Block
from wireloom.model.blocks.declarations import Input, State, crossing
from wireloom.model.formulas.formula import parse

NUMBERS = "_numbers_"
"""The name by which a lifted condition reads the array of its numbers."""
GUARDS = "comes_true", "touches"
"""The names of the guards that a condition's block may have."""
ARMED = 1e300
"""The value of the state `armed` while a process waits.

The guard is the smaller of `armed` and the condition's distance from holding, so a small value would put a kink in it.
"""


class Condition(NamedTuple):
    """A condition whose `count` numbers are read from a state, so that other numbers need no new compilation."""

    text: str
    count: int  # type: ignore[assignment]
    refs: tuple[tuple[str, Ref], ...]
    gap: str = ""
    """For a strict comparison a > b, the formula a - b. It is needed only if a reset may fire just where a equals b."""


class _WaitedCondition(Block):
    """A block whose guard fires once, when its input becomes true while the block is armed."""

    holds = Input()
    armed: State = State()
    numbers: State = State()

    @crossing("up")
    def comes_true(self, holds: Any, armed: Any) -> Any:
        return np.all(holds != 0) & (armed > 0)

    @comes_true.reset
    def disarm(self) -> dict[str, float]:
        return {"armed": 0.0}


class _StrictWaitedCondition(_WaitedCondition):
    """Adds a guard that fires where the two sides of a strict comparison meet.

    A reset at "x - 1" may turn x back at exactly 1, so that "x > 1" never holds. This guard fires along with that
    reset.
    """

    gap = Input()

    @crossing("up")
    def touches(self, gap: Any, armed: Any) -> Any:
        return np.where(armed > 0, np.sum(gap), -1.0)


def _liftable(node: ast.AST, fields: tuple[str, ...]) -> Iterator[ast.expr]:
    """Yield a formula's numbers and fields, except indices, exponents and axes, on which the program depends."""
    match node:
        case ast.Constant(value=int() | float()):
            yield node
            return
        case ast.Name(id=name) if name in fields:
            yield node
            return
        case ast.Attribute():
            return
        case ast.Subscript(value=inner) | ast.BinOp(left=inner, op=ast.Pow(), right=ast.Constant()):
            children: Sequence[ast.AST] = [inner]
        case ast.Call(args=[first, *others]):
            children = [first, *(arg for arg in others if type(getattr(arg, "value", None)) is not int)]
        case _:
            children = list(ast.iter_child_nodes(node))
    for child in children:
        yield from _liftable(child, fields)


@lru_cache(1024)
def lifted(text: str, fields: tuple[str, ...]) -> tuple[str, tuple[float | str, ...]]:
    """Lift the numbers out of a condition, as in "x > 2" to "x > _numbers_[0]".

    Returns the new text, and what was lifted out: each a number, or the name of one of the `fields`.
    """
    text = " ".join(parse(text).split())
    try:
        tree = ast.parse(text, mode="eval").body
    except (RecursionError, MemoryError):
        raise DiagramError(f"The condition {quoted(text)} is too long. Compute it in an Expression block.") from None
    source = text.encode()  # Column offsets count bytes.
    pieces = []
    numbers: list[float | str] = []
    end = 0
    for node in sorted(_liftable(tree, fields), key=lambda node: node.col_offset):
        pieces += [source[end : node.col_offset].decode(), f"{NUMBERS}[{len(numbers)}]"]
        numbers.append(node.id if isinstance(node, ast.Name) else ast.literal_eval(node))
        end = node.end_col_offset or 0
    text = "".join([*pieces, source[end:].decode()])
    is_truth = isinstance(tree, ast.Compare | ast.BoolOp) or isinstance(getattr(tree, "op", None), ast.Not)
    return text if is_truth else f"({text}) > 0", tuple(numbers)


@lru_cache(1024)
def gap_of(text: str) -> str:
    """Return "a - b" for a strict comparison "a > b" or "b < a", and "" for any other condition."""
    match ast.parse(text, mode="eval").body:
        case (
            ast.Compare(left=high, ops=[ast.Gt()], comparators=[low])
            | ast.Compare(left=low, ops=[ast.Lt()], comparators=[high])
        ):
            return f"({ast.get_source_segment(text, high)}) - ({ast.get_source_segment(text, low)})"
    return ""


def watch_path(position: int, condition: Condition) -> str:
    """Return the path of a condition's block, which errors show."""
    return f"when {condition.text.replace(NUMBERS, 'number')} #{position}"


def with_conditions(flat: Flat, conditions: Sequence[Condition]) -> Flat:
    """Return the diagram with a guard for each condition, which is idle until its state `armed` is set."""
    blocks = dict(flat.blocks)
    for position, condition in enumerate(conditions):
        path = watch_path(position, condition)
        refs = dict(condition.refs) | {NUMBERS: Ref("state", path, "numbers")}
        watch = (_StrictWaitedCondition if condition.gap else _WaitedCondition)(
            numbers=np.zeros(max(condition.count, 1))
        )
        texts = {"holds": condition.text, "gap": condition.gap}
        inputs: dict[str, Source | tuple[Source, ...] | None] = {
            port: Source(parse(text), refs) for port, text in texts.items() if text
        }
        blocks[path] = FlatBlock(path, watch, inputs, {}, None, Fraction(0))
    return replace(flat, blocks=blocks)
