"""Rewrites a function's `return` statements as branches, which formulas can express."""

from lark import Tree

from wireloom_simulink.errors import Refusal
from wireloom_simulink.matlab.syntax import command_name

MOST_COPIES = 1000
"""Of what follows a `return`. Each branch that does not return gets one, so returns in a row can multiply them."""


def without_returns(statements: list[Tree]) -> list[Tree]:
    """Move what follows a branch that may return into the branches that do not. A `return` in a loop stays."""
    copies = 0

    def rewritten(body: list[Tree]) -> list[Tree]:
        nonlocal copies
        copies += 1
        if copies > MOST_COPIES:
            raise Refusal(f"its 'return' statements make more than the limit of {MOST_COPIES:,} branches")
        for place, statement in enumerate(body):
            if _is_return(statement):
                return body[:place]
            if statement.data in ("if_", "switch") and any(map(_is_return, statement.iter_subtrees())):
                return [*body[:place], continued(statement, body[place + 1 :])]
        return body

    def continued(choice: Tree, rest: list[Tree]) -> Tree:
        def block(branch: Tree | None) -> Tree:
            return Tree("block", rewritten([*(branch.children if branch else []), *rest]))

        *heads, otherwise = choice.children
        cases = [Tree("case", [h.children[0], block(h.children[1])]) if h.data == "case" else h for h in heads]
        return Tree(choice.data, [*cases, block(otherwise)])

    try:
        return rewritten(statements)
    except RecursionError:
        raise Refusal("it is nested too deeply") from None


def _is_return(statement: Tree) -> bool:
    return statement.data == "call_alone" and command_name(statement) == "return"
