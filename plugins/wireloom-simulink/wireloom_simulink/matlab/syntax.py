"""MATLAB's syntax: a grammar, and the tokens, which depend on spaces and brackets as no grammar can say."""

import re
from collections.abc import Iterator
from functools import cache, lru_cache

import lark
from lark.lexer import Lexer

from wireloom_simulink.errors import Refusal

LONGEST_CODE = 2_000_000
"""In characters. Data larger than this belongs in a .mat file."""

_GRAMMAR = r"""
    start: (_separator | function | statement _separator | function_end)*
    function_end: _END
    block: (_separator | statement _separator)*
    _separator: _NEWLINE | _COMMA | _SEMICOLON
    function: _FUNCTION expression _ASSIGN expression _separator
            | _FUNCTION expression _separator

    ?statement: expression _ASSIGN expression -> assignment
              | expression -> call_alone
              | COMMAND -> command
              | _IF case (_ELSEIF case)* [_ELSE block] _END -> if_
              | _SWITCH expression _separator+ (_CASE case)* [_OTHERWISE block] _END -> switch
              | _FOR NAME _ASSIGN expression _separator block _END -> for_
              | _WHILE case _END -> while_
    case: expression _separator block

    ?expression: or_else | _AT _OPEN _arguments? _CLOSE expression -> handle
    ?or_else: and_also | or_else OR_ELSE and_also -> binary
    ?and_also: or_ | and_also AND_ALSO or_ -> binary
    ?or_: and_ | or_ OR and_ -> binary
    ?and_: comparison | and_ AND comparison -> binary
    ?comparison: span | comparison COMPARE span -> binary
    ?span: sum | sum _COLON sum -> span | sum _COLON sum _COLON sum -> span
    ?sum: product | sum SIGN product -> binary
    ?product: signed | product TIMES signed -> binary
    ?signed: power | (SIGN | NOT) signed -> unary
    ?power: postfix | power POWER exponent -> binary | power _TRANSPOSE -> transpose
    ?exponent: postfix | (SIGN | NOT) exponent -> unary
    ?postfix: atom
            | postfix _OPEN _arguments? _CLOSE -> index
            | postfix _OPEN_CELL _arguments? _CLOSE_CELL -> cell_index
            | postfix _DOT NAME -> field
    _arguments: argument (_COMMA argument)*
    ?argument: expression | _COLON -> all
    ?atom: NUMBER -> number
         | STRING -> string
         | NAME -> name
         | _AT NAME -> handle
         | _LAST -> last
         | _OPEN expression _CLOSE -> group
         | _OPEN_MATRIX row (_SEMICOLON row)* _CLOSE_MATRIX -> matrix
         | _OPEN_CELL row (_SEMICOLON row)* _CLOSE_CELL -> cell
    row: (expression _COMMA)* expression?

    %declare NUMBER STRING NAME COMMAND OR_ELSE AND_ALSO OR AND COMPARE SIGN TIMES POWER NOT
    %declare _NEWLINE _COMMA _SEMICOLON _ASSIGN _COLON _DOT _AT _TRANSPOSE _LAST
    %declare _OPEN _CLOSE _OPEN_MATRIX _CLOSE_MATRIX _OPEN_CELL _CLOSE_CELL
    %declare _FUNCTION _END _IF _ELSEIF _ELSE _SWITCH _CASE _OTHERWISE _FOR _WHILE
"""
_PATTERNS = {
    "SPACE": r"^[ \t]*%\{[ \t\r]*\n(?s:.*?)(?:^[ \t]*%\}|\Z)|[ \t\r]+|%.*|\.\.\..*\n?",
    "NUMBER": r"(?:\d+(?:\.(?![*/\\^']|\.\.)\d*)?|\.\d+)(?:[eEdD][+-]?\d+)?[ij]?",
    "NAME": r"[A-Za-z]\w*",
    "OR_ELSE": r"\|\|",
    "AND_ALSO": "&&",
    "OR": r"\|",
    "AND": "&",
    "COMPARE": "[<>=~]=|[<>]",
    "SIGN": "[+-]",
    "TIMES": r"\.?[*/\\]",
    "POWER": r"\.?\^",
    "NOT": "~",
    "_TRANSPOSE": r"\.?'",
    "STRING": r'"(?:[^"\n]|"")*+"',
    "_NEWLINE": r"\n",
    "_COMMA": ",",
    "_SEMICOLON": ";",
    "_ASSIGN": "=",
    "_COLON": ":",
    "_DOT": r"\.",
    "_AT": "@",
    "_OPEN": r"\(",
    "_CLOSE": r"\)",
    "_OPEN_MATRIX": r"\[",
    "_CLOSE_MATRIX": r"\]",
    "_OPEN_CELL": r"\{",
    "_CLOSE_CELL": r"\}",
}
_TOKEN = re.compile("|".join(f"(?P<{kind}>{pattern})" for kind, pattern in _PATTERNS.items()), re.MULTILINE | re.ASCII)
_QUOTED = re.compile(r"'(?:[^'\n]|'')*+'")
_COMMAND = re.compile(r"\w+[ \t]+(?:[\w']|-\w)[^\n;,%]*")
_UNUSED = re.compile(r"~ *[,\])]")
_KEYWORDS = {"function", "end", "if", "elseif", "else", "switch", "case", "otherwise", "for", "while"}
_ENDS_A_VALUE = {"NUMBER", "NAME", "STRING", "_TRANSPOSE", "_LAST", "_CLOSE", "_CLOSE_MATRIX", "_CLOSE_CELL"}
_STARTS_A_VALUE = {"NUMBER", "NAME", "STRING", "NOT", "_AT", "_LAST", "_OPEN", "_OPEN_MATRIX", "_OPEN_CELL"}
_ENDS_A_STATEMENT = {"_NEWLINE", "_COMMA", "_SEMICOLON"}


class _Tokens(Lexer):
    """Splits code into tokens, and puts a comma where a space parts two elements, as in [1 -2]."""

    def __init__(self, configuration: object) -> None:
        pass

    def lex(self, text: str) -> Iterator[lark.Token]:  # type: ignore[override]
        brackets: list[str] = []
        previous = "_NEWLINE"
        is_spaced = False
        position = 0
        line = 1
        while position < len(text):
            found = _TOKEN.match(text, position)
            if found is None:
                raise Refusal(f"line {line} has the character {text[position]!r}, which is not read")
            kind = str(found.lastgroup)
            in_row = bool(brackets) and brackets[-1] != "_OPEN"
            follows_value = previous in _ENDS_A_VALUE
            if found[0] == "'" and (not follows_value or (in_row and is_spaced)):
                kind = "STRING"
                found = _QUOTED.match(text, position)
                if found is None:
                    raise Refusal(f"line {line} has a text without its closing quote")
            elif kind == "NAME" and found[0] in _KEYWORDS and previous != "_DOT":
                kind = "_LAST" if brackets else f"_{found[0].upper()}"
            elif kind == "NAME" and not brackets and previous in _ENDS_A_STATEMENT:
                if command := _COMMAND.match(text, position):
                    kind = "COMMAND"
                    found = command
            elif kind == "NOT" and _UNUSED.match(text, position):
                kind = "NAME"
            elif kind == "_NEWLINE" and in_row:
                kind = "_SEMICOLON"
            position = found.end()
            if kind != "SPACE":
                is_sign = kind == "SIGN" and not text[position : position + 1].isspace()
                parts_elements = in_row and is_spaced and (kind in _STARTS_A_VALUE or is_sign)
                # A statement may follow a condition, and `end` a statement, on one line.
                parts_statements = not brackets and kind in ("NAME", "_END", "_ELSE", "_ELSEIF") and is_spaced
                if follows_value and (parts_elements or parts_statements):
                    yield lark.Token("_COMMA", ",", line=line)
                yield lark.Token(kind, found[0], line=line)
                if kind.startswith("_OPEN"):
                    brackets.append(kind)
                elif kind.startswith("_CLOSE") and brackets:
                    brackets.pop()
                previous = kind
            is_spaced = kind == "SPACE"
            line += found[0].count("\n")


@cache
def _parser() -> lark.Lark:
    return lark.Lark(_GRAMMAR, parser="lalr", lexer=_Tokens, start=["start", "expression"])


@lru_cache(maxsize=1024)
def parse(code: str, start: str = "start") -> lark.Tree:
    """Return the tree of a script or a function file, or with `start="expression"` that of one expression."""
    if len(code) > LONGEST_CODE:
        raise Refusal(f"it is longer than the limit of {LONGEST_CODE:,} characters")
    try:
        return _parser().parse(code + "\n" if start == "start" else f"({code.strip().rstrip(';')}...\n)", start=start)
    except lark.UnexpectedToken as error:
        where = f" in line {error.token.line}" if start == "start" and error.token.line else ""
        raise Refusal(f"its syntax is wrong or not supported{where}") from None


def line_of(tree: lark.Tree) -> int:
    """Return the line in which a statement has its first name or number."""
    parts = (part for subtree in tree.iter_subtrees_topdown() for part in subtree.children)
    return next((part.line or 1 for part in parts if isinstance(part, lark.Token)), 1)


def command_name(tree: lark.Tree) -> str:
    """Return the name that a call or a command begins with, such as "coder.inline"."""
    if tree.data in ("command", "name"):
        return str(tree.children[0]).split()[0]
    if tree.data == "field":
        return f"{command_name(tree.children[0])}.{tree.children[1]}"
    return command_name(tree.children[0]) if tree.data in ("call_alone", "index", "cell_index") else ""
