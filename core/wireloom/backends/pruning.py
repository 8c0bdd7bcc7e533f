"""Removes the statements that have no effect on what the caller reads, in this call or in a later one."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace

from wireloom.backends.lowering import Branch, Compute, Definition, Lowered, WhileLoop, written_by
from wireloom.ir import program as p
from wireloom.ir.node import Node

_Item = Node | p.Variable | p.Routine | Lowered


def pruned(statements: list[Lowered], results: Iterable[p.Variable]) -> list[Lowered]:
    """Return the statements on which some variables depend. A counter that only feeds itself goes, for example."""
    sources: dict[_Item, list[_Item]] = defaultdict(list)
    _note_sources(statements, [], sources)
    needed: set[_Item] = set(results)
    pending = list(needed)
    while pending:
        new = set(sources[pending.pop()]) - needed
        needed |= new
        pending += new
    return _only(needed, statements)


def _note_sources(statements: list[Lowered], around: list[_Item], sources: dict[_Item, list[_Item]]) -> None:
    """Note what each node, variable, branch and loop depends on. `around` holds the innermost branch or loop."""
    for statement in statements:
        match statement:
            case Compute(node):
                sources[node] += [*node.args, *around]
                sources[node] += [node.attr] if node.op is p.READ else []
            case p.Assign(values):
                for variable, value in values.items():
                    sources[variable] += [value, *around]
            case p.Put(variable, row, value, column):
                sources[variable] += [row, value, *([] if column is None else [column]), *around]
            case p.Call(_, argument, result):
                sources[result] += [argument, *around]
            case p.Enter(routine):  # A subroutine stays whole, or goes.
                sources[routine] += [*routine.reads, *routine.writes, *around]
                for variable in routine.writes:
                    sources[variable].append(routine)
            case Branch(condition, body):
                sources[statement] += [condition, *around]
                _note_sources(body, [statement], sources)
            case WhileLoop(head, condition, body):
                sources[statement] += [condition, *around]
                _note_sources(head + body, [statement], sources)


def _only(needed: set[_Item], statements: list[Lowered]) -> list[Lowered]:
    kept: list[Lowered] = []
    for statement in statements:
        match statement:
            case Compute(item) | p.Declare(item) | p.Enter(item) | Definition(item) if item in needed:
                kept.append(statement)
            case p.Assign(values) if not needed.isdisjoint(values):
                kept.append(p.Assign({variable: value for variable, value in values.items() if variable in needed}))
            case p.Put() | p.Call() if needed.issuperset(written_by(statement)):
                kept.append(statement)
            case Branch() if statement in needed:
                kept.append(replace(statement, body=_only(needed, statement.body)))
            case WhileLoop() if statement in needed:
                kept.append(replace(statement, head=_only(needed, statement.head), body=_only(needed, statement.body)))
    return kept
