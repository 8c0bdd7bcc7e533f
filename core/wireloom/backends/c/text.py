"""The `Builder` that writes C. Each instruction is a statement of its own, so that a compiler fuses none."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from wireloom.backends.builder import Builder, FunctionBody, Instruction, Local, Pointer, Value
from wireloom.backends.c import instructions as c

INDENT = "    "
NAMES_IN_A_DECLARATION = 12
_VARIABLE = re.compile(r"\bv\d+\b")
_NEGATED_FLAG = re.compile(r"\(-(v\d+|1)\)|(0)")
_WHOLE_NUMBER = re.compile(r"\(?(-?\d+)\)?")


class _Line(NamedTuple):
    depth: int
    text: str | Callable[[], str]
    """A statement, or the value of `target`. A function gives it once the whole program has been emitted."""
    target: str | None = None
    """The variable that the line sets, and without whose use it can go."""


class _Address(NamedTuple):
    """The word of an array whose index is the sum of some variables and a number."""

    array: str
    terms: tuple[str, ...] = ()
    constant: int = 0

    @property
    def word(self) -> str:
        parts = [*self.terms, str(self.constant)] if self.constant or not self.terms else self.terms
        return f"{self.array}[{' + '.join(parts)}]"


class CModule:
    """What the functions of one file have in common."""

    def __init__(self) -> None:
        self.functions: dict[str, str] = {}
        """The definition of each called function, by name. A function comes after those that it calls."""
        self.result_kinds: dict[str, str] = {}
        self.known_words: dict[str, str] = {}
        """Expressions to use in place of some words of memory. They may be given after the words have been read."""


def reachable(roots: Iterable[str], uses: Mapping[str, Iterable[str]]) -> set[str]:
    """Return some names, and all that they use in turn."""
    found = set(roots)
    pending = list(found)
    while pending:
        new = set(uses.get(pending.pop(), ())) - found
        found |= new
        pending += new
    return found


class CBuilder(Builder):
    """Writes one function. A pointer is the name of an array of words, or comes from `offset`.

    The variable of a truth value holds 1 or 0, which compilers branch on best, so the value's text is its negative.
    """

    def __init__(self, module: CModule) -> None:
        self._module = module
        self._lines: list[_Line] = []
        self._depth = 1
        self._subroutines: dict[str, list[_Line]] = {}
        self._kinds: dict[str, str] = {}
        self._addresses: dict[Pointer, _Address] = {}

    def text(self, signature: str, parameters: Sequence[str]) -> str:
        """Return the finished function, without the values that nothing uses, of which compilers would warn."""
        return self._function(signature, parameters, self._lines)

    def subroutines(self) -> dict[str, str]:
        """Return the finished subroutines, by name. They take the function's parameter `memory`."""
        return {
            name: self._function(f"static void {name}(wl_memory *memory)", ["memory"], lines)
            for name, lines in self._subroutines.items()
        }

    def _function(self, signature: str, parameters: Sequence[str], written: list[_Line]) -> str:
        lines = [(depth, text if isinstance(text, str) else text(), target) for depth, text, target in written]
        uses: dict[str | None, list[str]] = defaultdict(list)
        for _, text, target in lines:
            uses[target] += _VARIABLE.findall(text)
        used = reachable(uses.pop(None, ()), uses)  # type: ignore[arg-type]
        body = [
            INDENT * depth + (f"{target} = {text};" if target else text)
            for depth, text, target in lines
            if target is None or target in used
        ]
        mentions = [f"{INDENT}(void){name};" for name in parameters]
        return "\n".join([signature, "{", *self._declarations(used), *mentions, *body, "}"])

    def _declarations(self, used: set[str]) -> Iterator[str]:
        for type_name in dict.fromkeys(c.TYPES.values()):
            names = [name for name, kind in self._kinds.items() if name in used and c.TYPES[kind] == type_name]
            for start in range(0, len(names), NAMES_IN_A_DECLARATION):
                yield f"{INDENT}{type_name} {', '.join(names[start : start + NAMES_IN_A_DECLARATION])};"

    def statement(self, text: str) -> None:
        """Add a line that always stays."""
        self._lines.append(_Line(self._depth, text))

    def _define(self, expression: str | Callable[[], str], kind: str) -> Value:
        name = f"v{len(self._kinds)}"
        self._kinds[name] = kind
        self._lines.append(_Line(self._depth, expression, name))
        return Value(f"(-{name})" if kind == "b" else name, kind)

    def literal(self, number: float, kind: str = "i") -> Value:
        return Value(c.literal(number, kind), kind)

    def late_literal(self, number: Callable[[], int]) -> Value:
        return self._define(lambda: c.literal(number(), "i"), "i")

    def apply(self, instruction: Instruction, *args: Value) -> Value:
        kind = args[0].kind
        if kind != "f" and instruction in c.FOLDED:
            a, b = map(_known_integer, args)
            if a is not None and b is not None:
                return self.literal(c.FOLDED[instruction](a, b))
            if instruction == "multiply" and 0 in (a, b):
                return self.literal(0)
        if len(args) == 2 and args[0].text == args[1].text and kind != "f":
            # Compilers warn of an integer that is compared with itself.
            args = args[0], self._define(_held(args[1]), kind)
        form = c.COMPARISONS.get(instruction) or (c.ON_FLOATS if kind == "f" else c.ON_INTEGERS)[instruction]
        result_kind = c.RESULT_KINDS.get(instruction, kind)
        operands = map(_held, args) if kind == result_kind else (arg.text for arg in args)
        return self._define(form.format(*operands), result_kind)

    def select(self, truth: Value, if_true: Value, if_false: Value) -> Value:
        return self._define(f"{_held(truth)} ? {_held(if_true)} : {_held(if_false)}", if_true.kind)

    def call(self, name: str, body: FunctionBody, args: Sequence[Value], rare: bool = False) -> Value:
        module = self._module
        name = f"wl_{name}_{''.join(arg.kind for arg in args)}"
        if name not in module.functions:
            callee = CBuilder(module)
            parameters = [Value(f"a{number}", arg.kind) for number, arg in enumerate(args)]
            result = body(callee, parameters)
            callee.statement(f"return {_held(result)};")
            listed = ", ".join(f"{c.TYPES[each.kind]} {each.text}" for each in parameters)
            signature = f"static {c.TYPES[result.kind]} {name}({listed})"
            module.functions[name] = callee.text(signature, [each.text for each in parameters])
            module.result_kinds[name] = result.kind
        return self._define(f"{name}({', '.join(arg.text for arg in args)})", module.result_kinds[name])

    @contextmanager
    def subroutine(self, number: int) -> Iterator[None]:
        outer = self._lines, self._depth
        self._lines, self._depth = self._subroutines.setdefault(f"wl_subroutine{number}", []), 1
        yield
        self._lines, self._depth = outer

    def enter(self, number: int) -> None:
        self.statement(f"wl_subroutine{number}(memory);")

    def local(self, kind: str, width: int = 1) -> Local:
        return Local(self._define("0", kind))

    def get(self, local: Local) -> Value:
        return self._define(_held(local), local.kind)

    def set(self, local: Local, value: Value) -> None:
        self._lines.append(_Line(self._depth, _held(value), _held(local)))

    def _address(self, pointer: Pointer) -> _Address:
        return self._addresses.get(pointer) or _Address(pointer)

    def offset(self, pointer: Pointer, words: int | Value) -> Pointer:
        array, terms, constant = self._address(pointer)
        number = _known_integer(words) if isinstance(words, Value) else words
        if number is None:
            assert isinstance(words, Value)
            address = _Address(array, (*terms, words.text), constant)
        else:
            address = _Address(array, terms, constant + number)
        self._addresses[Pointer(address.word)] = address
        return Pointer(address.word)

    def read(self, pointer: Pointer, kind: str, width: int = 1, volatile: bool = False) -> Value:
        word = f"{self._address(pointer).word}.{c.MEMBERS[kind]}"
        test = " != 0" if kind == "b" else ""
        return self._define(lambda: self._module.known_words.get(word, word) + test, kind)

    def write(self, pointer: Pointer, value: Value) -> None:
        self.statement(f"{self._address(pointer).word}.{c.MEMBERS[value.kind]} = {value.text};")

    @contextmanager
    def _block(self, head: str) -> Iterator[None]:
        self.statement(head + " {")
        self._depth += 1
        yield
        self._depth -= 1
        self.statement("}")

    @contextmanager
    def when(self, truth: Value, rare: bool = False) -> Iterator[None]:
        with self._block(f"if (WL_RARELY({_held(truth)}))" if rare else f"if ({_held(truth)})"):
            yield

    def loop(self, head: Callable[[], Value], body: Callable[[], None] | None = None) -> None:
        with self._block("for (;;)"):
            self.statement(f"if (!{_held(head())}) break;")
            if body:
                body()


def _held(value: Value) -> str:
    """Return a value as a variable of its kind holds it."""
    if value.kind != "b":
        return value.text
    flag = _NEGATED_FLAG.fullmatch(value.text)
    return flag[1] or flag[2] if flag else f"({value.text} != 0)"


def _known_integer(value: Value) -> int | None:
    match = _WHOLE_NUMBER.fullmatch(value.text)
    return int(match[1]) if match else None
