"""Workspace variables, from .m and .mat files and from the model itself. Each becomes a parameter of the diagram."""

from collections import ChainMap
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from lark import Tree

from wireloom_simulink.errors import Refusal
from wireloom_simulink.files.model import Mask
from wireloom_simulink.matlab.interpreter import Interpreter, Unknown, Value, Variables
from wireloom_simulink.matlab.mat_files import mat_variables
from wireloom_simulink.matlab.syntax import command_name, line_of, parse
from wireloom_simulink.matlab.terms import named, numbers_of, shape_of, terms_in, written
from wireloom_simulink.names import Names

LARGEST_PARAMETER = 1000
"""A variable with more elements is data: the blocks that use it get its numbers."""

_CHANGE_ANY_VARIABLE = {
    "load",
    "run",
    "eval",
    "evalc",
    "evalin",
    "assignin",
    "set_param",
    "return",
    "break",
    "continue",
}
_CHANGE_NO_VARIABLE = {
    "clc",
    "clf",
    "close",
    "format",
    "figure",
    "hold",
    "grid",
    "warning",
    "tic",
    "toc",
    "axis",
    "legend",
}
_CHANGE_NO_VARIABLE |= {
    "clear",
    "clearvars",
    "drawnow",
    "echo",
    "addpath",
    "open_system",
    "sim",
    "disp",
    "save",
    "global",
}


@dataclass(frozen=True)
class Parameter:
    """A parameter of the diagram: its numbers, and its formula if it follows from others."""

    numbers: np.ndarray
    formula: str | None


class Workspace:
    """The variables that a model sees. Those in `fixed` stay numbers, and the others become `parameters`."""

    def __init__(self, names: Names, fixed: frozenset[str]) -> None:
        self.names = names
        self.fixed = set(fixed)
        self.variables: dict[str, Value] = {}
        self.parameters: dict[str, Parameter] = {}

    def read_mat(self, content: bytes) -> None:
        """Take the variables of a .mat file."""
        for name, value in mat_variables(content).items():
            self.variables[name] = self._published(name, value)

    def read_script(self, code: str) -> list[str]:
        """Take a script's assignments. Return its commands that might have changed variables, which are left out."""
        statements = _before_functions(parse(code).children)
        last_assignment = {path: statement for statement in statements for path in _assigned_paths(statement)}
        interpreter = Interpreter(self.variables, self.fixed)
        left_out = []
        for statement in statements:
            left_out += _commands_with_effects(statement, self.variables)
            _execute_leniently(interpreter, statement)
            for path in _assigned_paths(statement):
                if last_assignment[path] is statement:
                    self._publish(self.variables, path, path)
        return left_out

    def under(self, mask: Mask, outer: Variables) -> Variables:
        """Return the variables that the blocks under a mask see."""
        own: dict[str, Value] = dict(mask.texts)
        for name, code in mask.code.items():
            try:
                own[name] = Interpreter(outer, self.fixed).value(code)
            except Refusal as error:
                own[name] = Unknown(f"{error}, which the mask's {name!r} needs")
        variables = ChainMap(own, outer)
        interpreter = Interpreter(variables, self.fixed)
        for statement in parse(mask.initialization).children:
            for command in _commands_with_effects(statement, variables):
                raise Refusal(f"it has {command}")
            _execute_leniently(interpreter, statement)
        return variables

    def _publish(self, struct: dict[str, Value], path: str, whole_path: str) -> None:
        """Make a parameter of the variable or field at `path`."""
        name, _, rest = path.partition(".")
        value = struct.get(name)
        if rest and isinstance(value, dict):
            struct[name] = copy = dict(value)
            self._publish(copy, rest, whole_path)
        elif value is not None and not rest:
            struct[name] = self._published(whole_path, value)

    def _published(self, path: str, value: Value) -> Value:
        if isinstance(value, dict):
            return {key: self._published(f"{path}.{key}", each) for key, each in value.items()}
        if not isinstance(value, np.ndarray) or not 0 < value.size <= LARGEST_PARAMETER:
            return value
        numbers = numbers_of(value)
        if path in self.fixed or value.dtype == bool or np.isnan(numbers).any():
            return value
        name = self.names.new(path)
        self.parameters[name] = Parameter(
            numbers.reshape(shape_of(value.shape)), written(value).text if terms_in(value) else None
        )
        return named(name, value.shape, numbers, frozenset([path]).union(*(term.variables for term in terms_in(value))))


def _before_functions(statements: list[Tree]) -> list[Tree]:
    first = next((place for place, each in enumerate(statements) if each.data == "function"), None)
    if first == 0:
        raise Refusal("it is a function, and not a script of assignments")
    return statements[:first]


def _assigned_paths(statement: Tree) -> Iterator[str]:
    """Yield the variables and fields that a statement may assign, such as "motor.J"."""
    for assignment in statement.find_data("assignment"):
        target = assignment.children[0]
        yield from map(command_name, target.children[0].children if target.data == "matrix" else [target])


def _commands_with_effects(statement: Tree, variables: Variables) -> list[str]:
    """List the calls that may change variables. A function cannot, but a name without brackets may be a script."""
    found = []
    for call in [*statement.find_data("call_alone"), *statement.find_data("command")]:
        name = command_name(call)
        may_be_script = call.data == "call_alone" and call.children[0].data == "name" and name not in variables
        if name in _CHANGE_ANY_VARIABLE or (may_be_script and name not in _CHANGE_NO_VARIABLE):
            found.append(f"{name!r} in line {line_of(call)}")
    return found


def _execute_leniently(interpreter: Interpreter, statement: Tree) -> None:
    """Execute a statement. If it is refused, the variables that it assigns are unknown."""
    try:
        interpreter.execute([statement])
    except Refusal as error:
        for path in _assigned_paths(statement):
            interpreter.variables.update(_with_unknown(interpreter.variables, path, f"{path!r} is unknown: {error}"))


def _with_unknown(struct: Variables, path: str, reason: str) -> dict[str, Value]:
    name, _, rest = path.partition(".")
    inner = struct.get(name, {})
    return {name: inner | _with_unknown(inner, rest, reason) if rest and isinstance(inner, dict) else Unknown(reason)}
