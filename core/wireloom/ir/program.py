"""Statements: variables, branches and loops around the pure nodes.

A program describes one replica. The emitter finds out which values differ between lanes, and masks the branches and
loops that depend on them.
"""

from __future__ import annotations

import math
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Literal

from wireloom.ir.node import CONSTANT, Node, Operand, Primitive, Shape
from wireloom.ir.primitives.elementwise import cast
from wireloom.ir.primitives.movement import as_node, broadcast_to

READ = Primitive("read")
"""The value of a variable, or of the row or element that the arguments name, when the node's `Read` statement runs."""
INPUT = Primitive("input")
"""A variable that the program never writes."""

Storage = Literal["local", "kept", "shared", "own", "table", "common", "unmasked"]


@dataclass(eq=False)
class Read:
    """Fixes the point in the program at which a `READ` node takes its variable's value."""

    node: Node


@dataclass(eq=False)
class Assign:
    """Writes several variables together: every value is computed before the first is stored."""

    values: dict[Variable, Node]


@dataclass(eq=False)
class Put:
    """Writes one row of a variable, or with a `column`, one element of a row that is a vector."""

    variable: Variable
    row: Node
    value: Node
    column: Node | None = None


@dataclass(eq=False)
class When:
    """Runs `body` in the lanes where the condition holds. `rare` is a hint that it seldom does."""

    condition: Node
    body: list[Statement]
    rare: bool = False


@dataclass(eq=False)
class Loop:
    """Runs `head`, tests the condition, and runs `body`, until the test fails."""

    head: list[Statement]
    condition: Node
    body: list[Statement]


@dataclass(eq=False)
class Call:
    """Calls Python for each active lane, with `argument` in the exchange buffer, and takes `result` from there."""

    number: int
    argument: Node
    result: Variable


@dataclass(eq=False)
class Declare:
    """Starts the lifetime of a local variable."""

    variable: Variable


@dataclass(eq=False)
class Routine:
    """The statements of a subroutine. Apart from the variables that it declares, `body` uses only those listed here."""

    setup: list[Statement]
    """Runs once in each call of the kernel, before the body first does. It reads only inputs."""
    body: list[Statement]
    reads: list[Variable]
    writes: list[Variable]


@dataclass(eq=False)
class Enter:
    """Runs the body of a subroutine, in all lanes."""

    routine: Routine


@dataclass(eq=False)
class Prepare:
    """Computes nodes here, so that a loop which follows does not compute them in each turn."""

    nodes: list[Node]


Statement = Read | Assign | Put | When | Loop | Call | Declare | Enter | Prepare


@dataclass
class _OpenBody:
    """A body that is being written, and the reads that are still valid in it."""

    body: list[Statement] = field(default_factory=list)
    reads: dict[Variable, Node] = field(default_factory=dict)


class _OpenBodies(threading.local):
    """The nested bodies that this thread is writing, the innermost last."""

    def __init__(self) -> None:
        self.scopes: list[_OpenBody] = []


_writer = _OpenBodies()


def write(statement: Statement, *changed: Variable) -> None:
    """Add a statement to the innermost open body. `changed` are the variables that the statement writes."""
    _writer.scopes[-1].body.append(statement)
    for scope in _writer.scopes:
        for variable in changed:
            scope.reads.pop(variable, None)


def write_all(statements: list[Statement]) -> None:
    """Add statements that were collected earlier, and that may write any variable."""
    _writer.scopes[-1].body.extend(statements)
    for scope in _writer.scopes:
        scope.reads.clear()


@contextmanager
def body(repeats: bool = True) -> Iterator[list[Statement]]:
    """Collect the statements that are written inside the `with` block.

    With `repeats=False` the body runs at most once, so it may reuse the values that were read before it.
    """
    scope = _OpenBody(reads={} if repeats else dict(_writer.scopes[-1].reads))
    _writer.scopes.append(scope)
    try:
        yield scope.body
    finally:
        _writer.scopes.pop()


class Variable:
    """An array that statements read and write.

    A "local" lives in the body that makes it, so conditions outside that body do not mask its writes. What is "kept"
    lasts from call to call. The caller sets what is "shared" by all lanes and each lane's "own" inputs. A "table" has
    as many rows of its shape as the caller gives it, and is used a row at a time. A "common" table is one for all
    replicas. An "unmasked" variable is one for all lanes, and is written whenever any of them is active.
    """

    def __init__(self, shape: Shape = (), kind: str = "f", storage: Storage = "kept", name: str = "") -> None:
        self.shape = shape
        self.kind = kind
        self.storage = storage
        self.name = name
        self.size = math.prod(shape)
        self._input = Node(INPUT, (), self, shape, kind) if storage in ("shared", "own") else None

    @classmethod
    def local(cls, shape: Shape = (), kind: str = "f") -> Variable:
        """Declare a local variable, which must be written before it is read."""
        variable = cls(shape, kind, "local")
        write(Declare(variable))
        return variable

    @classmethod
    def holding(cls, value: Operand) -> Variable:
        """Declare a local variable with its first value."""
        value = as_node(value)
        variable = cls.local(value.shape, value.kind)
        variable.set(value)
        return variable

    @property
    def is_table(self) -> bool:
        """Whether the caller provides its rows."""
        return self.storage in ("table", "common")

    @property
    def row_shape(self) -> Shape:
        """The shape that `at` returns and `put` takes."""
        return self.shape if self.is_table else self.shape[1:]

    def get(self) -> Node:
        """Return the value now. Later writes do not change it."""
        if self._input is not None:
            return self._input
        reads = _writer.scopes[-1].reads
        if self not in reads:
            reads[self] = Node(READ, (), self, self.shape, self.kind)
            write(Read(reads[self]))
        return reads[self]

    def set(self, value: Operand) -> None:
        assign({self: value})

    def at(self, row: Operand) -> Node:
        """Return one row now. Like every index, the row is clamped to those that exist."""
        node = Node(READ, (cast(row, "i"),), self, self.row_shape, self.kind)
        write(Read(node))
        return node

    def put(self, row: Operand, value: Operand) -> None:
        """Write one row."""
        write(Put(self, cast(row, "i"), broadcast_to(cast(value, self.kind), self.row_shape)), self)

    def element(self, row: Operand, column: Operand) -> Node:
        """Return one element now, of a row that is a vector. An index out of range stands for the last."""
        node = Node(READ, (cast(row, "i"), cast(column, "i")), self, (), self.kind)
        write(Read(node))
        return node

    def put_element(self, row: Operand, column: Operand, value: Operand) -> None:
        """Write one element of a row that is a vector."""
        write(Put(self, cast(row, "i"), cast(value, self.kind), cast(column, "i")), self)

    def __repr__(self) -> str:
        return f"<{self.storage} {self.name} {self.kind}{list(self.shape)}>"


def assign(values: Mapping[Variable, Operand]) -> None:
    """Write variables, all together."""
    cast_values = {v: broadcast_to(cast(value, v.kind), v.shape) for v, value in values.items() if v.size}
    if cast_values:
        write(Assign(cast_values), *cast_values)


@contextmanager
def when(condition: Operand, rare: bool = False) -> Iterator[None]:
    """Run the body in the lanes where a scalar condition holds.

    Mark a branch that is seldom taken as `rare`, so that the code around it keeps the registers.
    """
    condition = cast(condition, "b")
    with body(repeats=False) as statements:
        yield
    if statements and condition.op is not CONSTANT:
        write(When(condition, statements, rare))
    elif statements and condition.attr:
        _writer.scopes[-1].body.extend(statements)


@contextmanager
def loop(condition: Callable[[], Operand]) -> Iterator[None]:
    """Repeat the body in each lane for as long as the condition holds there."""
    with body() as head:
        test = cast(condition(), "b")
    with body() as statements:
        yield
    write(Loop(head, test, statements))


@contextmanager
def repeat(stop: Operand, start: Operand = 0) -> Iterator[Node]:
    """Run the body for each integer from `start` up to `stop`."""
    counter = Variable.holding(cast(start, "i"))
    with loop(lambda: counter.get() < stop):
        index = counter.get()
        yield index
        counter.set(index + 1)
