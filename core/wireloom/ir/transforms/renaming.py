"""Makes statements work on other variables."""

from collections.abc import Iterator, Mapping

from wireloom.ir import program as p
from wireloom.ir.node import Node, Substitution, rebuild


def written_in(statements: list[p.Statement]) -> Iterator[p.Variable]:
    """Yield the variable of each write in some statements, and in all that are nested in them."""
    for statement in statements:
        match statement:
            case p.Assign(values):
                yield from values
            case p.Put(variable) | p.Call(result=variable):
                yield variable
            case p.Enter(routine):
                yield from routine.writes
            case p.When(body=body):
                yield from written_in(body)
            case p.Loop(head, _, body):
                yield from written_in(head + body)


def renamed(statements: list[p.Statement], others: Mapping[p.Variable, p.Variable]) -> list[p.Statement]:
    """Return statements that use another variable, of the same shape and kind, in place of each key of `others`.

    A branch whose body is still empty keeps that very list, so that it can be filled afterwards. Subroutines, which use
    only inputs and variables of their own, stay as they are.
    """

    def other(variable: p.Variable) -> p.Variable:
        return others.get(variable, variable)

    def rule(node: Node, args: list[Node]) -> Node:
        if node.op is p.INPUT:
            return other(node.attr).get()
        if node.op is p.READ:
            return Node(p.READ, tuple(args), other(node.attr), node.shape, node.kind)
        return rebuild(node, args)

    substitution = Substitution({}, rule)

    def new(node: Node) -> Node:
        return substitution([node])[0]

    def convert(statement: p.Statement) -> p.Statement:
        match statement:
            case p.Read(node):
                return p.Read(new(node))
            case p.Assign(values):
                return p.Assign({other(variable): new(value) for variable, value in values.items()})
            case p.Put(variable, row, value, column):
                return p.Put(other(variable), new(row), new(value), None if column is None else new(column))
            case p.When(condition, body, rare):
                return p.When(new(condition), list(map(convert, body)) if body else body, rare)
            case p.Loop(head, condition, body):
                return p.Loop(list(map(convert, head)), new(condition), list(map(convert, body)))
            case p.Call(number, argument, result):
                return p.Call(number, new(argument), other(result))
            case p.Declare(variable):
                return p.Declare(other(variable))
            case p.Prepare(nodes):
                return p.Prepare(list(map(new, nodes)))
            case p.Enter():
                return statement

    return list(map(convert, statements))
