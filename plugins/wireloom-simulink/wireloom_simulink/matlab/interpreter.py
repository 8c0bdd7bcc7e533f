"""Evaluates MATLAB code over numbers and formulas. An `if` on a signal takes both branches, and joins their values."""

import math
from collections import ChainMap
from collections.abc import Callable, Iterator, MutableMapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial, reduce

import numpy as np
from lark import Tree

from wireloom_simulink.errors import Refusal, SizeMismatch, described
from wireloom_simulink.matlab import functions
from wireloom_simulink.matlab.returns import without_returns
from wireloom_simulink.matlab.syntax import command_name, line_of, parse
from wireloom_simulink.matlab.terms import (
    CHOOSE,
    NEGATE,
    NOT,
    OPERATORS,
    Term,
    check_size,
    depends_on_signal,
    is_logical,
    numbers_of,
    scalar,
    terms_in,
    tidy,
    written,
)

MOST_WORK = 200_000
"""How many values one piece of code may compute, with its loops unrolled. A formula or 100 numbers count as one."""
_NUMBERS_PER_WORK = 100
_BUILT_IN = {*functions.CONSTANTS, *functions.ELEMENTWISE, *functions.PAIRWISE, *functions.OF_ARRAYS}
_BUILT_IN |= {*functions.WITH_COUNTS, "struct", "strcmp", "timeseries"}
_SILENT_COMMANDS = {"coder.inline", "disp", "fprintf"}


@dataclass(frozen=True)
class Unknown:
    """The value of a variable that could not be computed. It is a refusal only if it is used."""

    reason: str


Value = np.ndarray | str | dict[str, "Value"] | list["Value"] | Unknown
"""An array, a text, a struct or a cell array."""
Variables = MutableMapping[str, Value]


@dataclass(frozen=True)
class Function:
    """A function of MATLAB code: the names of its arguments and results, and its statements."""

    inputs: list[str]
    outputs: list[str]
    body: list[Tree]


def functions_in(code: str) -> dict[str, Function]:
    """Return the functions of a function file, in order."""
    found: dict[str, Function] = {}
    body: list[Tree] = []
    statements = parse(code).children
    marks = [statement.data for statement in statements if statement.data in ("function", "function_end")]
    if "function_end" in marks and marks != ["function", "function_end"] * (len(marks) // 2):
        raise Refusal("nested functions are not supported")
    for statement in statements:
        if statement.data != "function":
            body += [] if statement.data == "function_end" else [statement]
            continue
        *results, head = statement.children
        name, *inputs = _names_in(head)
        body = []
        found[name] = Function(inputs, _names_in(results[0]) if results else [], body)
    return {name: replace(function, body=without_returns(function.body)) for name, function in found.items()}


def _names_in(tree: Tree) -> list[str]:
    return [str(node.children[0]) for node in tree.iter_subtrees_topdown() if node.data == "name"]


@dataclass
class Interpreter:
    """Evaluates statements and expressions with some `variables`.

    Workspace variables that shape the result, as an index or a size does, are added to `fixed`: they cannot stay
    parameters of the diagram. `store` is given each assigned array, and may replace it by the name of a new block.
    """

    variables: Variables
    fixed: set[str]
    store: Callable[[str, np.ndarray], np.ndarray] = lambda name, array: array
    functions: dict[str, Function] = field(default_factory=dict)
    operations: dict[str, Callable[..., np.ndarray]] = field(default_factory=dict)
    """Functions and operators that take the place of MATLAB's."""
    _condition: np.ndarray = field(default_factory=lambda: scalar(1))
    """Whether the present branch is taken."""
    _last_indices: list[int] = field(default_factory=list)
    _work: int = 0

    def value(self, code: str) -> Value:
        """Return the value of an expression."""
        tree = parse(code, "expression")
        names = dict.fromkeys(_names_in(tree))
        if missing := [repr(name) for name in names if name not in self.variables and not self._is_function(name)]:
            raise Refusal(f"there is no variable or supported function {', '.join(missing)}")
        with _refusing_misfits():
            return self.evaluate(tree)

    def _is_function(self, name: str) -> bool:
        return name in self.functions or name in self.operations or name in _BUILT_IN

    def numbers(self, array: np.ndarray) -> np.ndarray:
        """Return an array's numbers, and fix the variables on which they depend."""
        numbers = numbers_of(array)
        self.fixed.update(*(term.variables for term in terms_in(array)))
        return numbers

    def whole_numbers(self, array: np.ndarray) -> np.ndarray:
        numbers = self.numbers(array)
        if not np.all((np.abs(numbers) < 2**53) & (numbers == np.round(numbers))):
            raise Refusal("an index or a size is not a whole number")
        return numbers.astype(int)

    def execute(self, statements: list[Tree]) -> None:
        for statement in statements:
            try:
                with _refusing_misfits():
                    self._statement(statement)
            except Refusal as error:
                if not str(error).startswith("in line"):
                    error.args = (f"in line {line_of(statement)}, {error}",)
                raise

    def _statement(self, tree: Tree) -> None:
        parts = tree.children
        match tree.data:
            case "assignment" if parts[0].data == "matrix":
                targets = parts[0].children[0].children
                for target, value in zip(targets, self._several_values(parts[1], len(targets)), strict=False):
                    self._assign(target, value)
            case "assignment":
                self._assign(parts[0], self.evaluate(parts[1]))
            case "if_":
                self._branches(parts[:-1], self._truth, parts[-1])
            case "switch":
                self._branches(parts[1:-1], partial(self._matches, self.evaluate(parts[0])), parts[-1])
            case "for_":
                for column in self.array(parts[1]).T:
                    self._spend(1)
                    self.variables[str(parts[0])] = tidy(column.reshape(-1, 1))
                    self.execute(parts[2].children)
            case "call_alone" | "command":
                if (name := command_name(tree)) not in _SILENT_COMMANDS and name not in self.variables:
                    raise Refusal(f"{name!r} is not supported")
            case _:
                raise Refusal(f"{tree.data.rstrip('_')!r} is not supported")

    def _several_values(self, tree: Tree, count: int) -> list[Value]:
        name = command_name(tree)
        if name in self.functions and len(self.functions[name].outputs) >= count:
            arguments = tree.children[1:] if tree.data == "index" else []
            return self.call(self.functions[name], [self.evaluate(each) for each in arguments])
        if name == "size" and count == 2 and len(tree.children) == 2:
            return [scalar(length) for length in self.array(tree).ravel()]
        if count == 1:
            return [self.evaluate(tree)]
        raise Refusal(f"{name!r} with {count} results is not supported")

    def call(self, function: Function, arguments: list[Value]) -> list[Value]:
        """Return the results of one of the code's own functions."""
        outer = self.variables
        self.variables = dict(zip(function.inputs, arguments, strict=False))
        try:
            self.execute(function.body)
            return [self._variable(name) for name in function.outputs]
        finally:
            self.variables = outer

    def _truth(self, tree: Tree) -> np.ndarray:
        array = self.array(tree)
        return functions.folded(OPERATORS["&"], array.reshape(-1, 1)) if array.size else scalar(0)

    def _matches(self, subject: Value, tree: Tree) -> np.ndarray:
        cases = self.evaluate(tree)
        listed = cases if isinstance(cases, list) else [cases]
        return reduce(OPERATORS["|"], (self._binary("==", subject, case) for case in listed))

    def _branches(self, cases: list[Tree], test: Callable[[Tree], np.ndarray], otherwise: Tree | None) -> None:
        if not cases:
            self.execute(otherwise.children if otherwise else [])
            return
        (question, body), rest = cases[0].children, cases[1:]
        condition = test(question)
        # In a block's code, a parameter may choose the branch anew in each run. In a script it chooses once.
        if not depends_on_signal(condition) and not (self.functions and terms_in(condition)):
            if self.numbers(condition).item():
                self.execute(body.children)
            else:
                self._branches(rest, test, otherwise)
            return
        condition = self.store("condition", condition)
        taken = self._branch(condition, lambda: self.execute(body.children))
        other = self._branch(NOT(condition), lambda: self._branches(rest, test, otherwise))
        for name in taken | other:
            before = self.variables.get(name, Unknown(f"{name!r} is not set in every branch"))
            self.variables[name] = self._joined(name, condition, taken.get(name, before), other.get(name, before))

    def _branch(self, condition: np.ndarray, execute: Callable[[], None]) -> dict[str, Value]:
        """Return the variables that a branch assigns."""
        outer_variables = self.variables
        outer_condition = self._condition
        assigned: dict[str, Value] = {}
        self.variables = ChainMap(assigned, outer_variables)
        self._condition = OPERATORS["&"](outer_condition, condition) if terms_in(outer_condition) else condition
        try:
            execute()
        finally:
            self.variables = outer_variables
            self._condition = outer_condition
        return assigned

    def _joined(self, name: str, condition: np.ndarray, taken: Value, other: Value) -> Value:
        if isinstance(taken, np.ndarray) and isinstance(other, np.ndarray) and taken.shape == other.shape:
            joined = tidy(np.where(taken == other, taken, CHOOSE(condition, taken, other)))
            stays_logical = is_logical(taken) and is_logical(other) and not is_logical(joined)
            return self.store(name, functions.ELEMENTWISE["logical"](joined) if stays_logical else joined)
        if isinstance(taken, dict) and isinstance(other, dict) and taken.keys() == other.keys():
            return {key: self._joined(key, condition, taken[key], other[key]) for key in taken}
        unknown = [value for value in (taken, other) if isinstance(value, Unknown)]
        return unknown[0] if unknown else Unknown(f"{name!r} has different sizes or types in the branches of an 'if'")

    def _assign(self, target: Tree, value: Value) -> None:
        match target.data:
            case "name":
                name = str(target.children[0])
                self.variables[name] = self.store(name, value) if isinstance(value, np.ndarray) else value
            case "field":
                struct = self._value_so_far(target.children[0], {})
                if not isinstance(struct, dict):
                    raise Refusal("a field is given to something that is not a struct")
                self._assign(target.children[0], struct | {str(target.children[1]): value})
            case "index":
                array = as_array(self._value_so_far(target.children[0], np.zeros((0, 0))))
                self._assign(target.children[0], self._with_elements(array, target.children[1:], as_array(value)))
            case _:
                raise Refusal("this kind of assignment is not supported")

    def _value_so_far(self, target: Tree, empty: Value) -> Value:
        if target.data == "name" and target.children[0] not in self.variables:
            return empty
        if target.data == "field":
            struct = self._value_so_far(target.children[0], {})
            if isinstance(struct, dict) and target.children[1] not in struct:
                return empty
        return self.evaluate(target)

    def _subscripts(self, array: np.ndarray, trees: list[Tree]) -> list[np.ndarray]:
        """Return the value of each subscript, counted from 1, with `end` and `:` filled in."""
        if len(trees) not in (1, array.ndim):
            raise Refusal(f"an array of {described(array.shape)} is given {len(trees)} subscripts")
        subscripts = []
        for tree, length in zip(trees, [array.size] if len(trees) == 1 else array.shape, strict=True):
            self._last_indices.append(length)
            subscript = np.arange(1.0, length + 1)[:, None] if tree.data == "all" else self.array(tree)
            self._last_indices.pop()
            if any(term.is_logical for term in terms_in(subscript)):
                subscript = self.numbers(subscript) != 0
            if subscript.dtype == bool:
                places = np.flatnonzero(subscript.ravel("F")) + 1.0
                subscript = places[None] if len(subscript) == 1 else places[:, None]
            subscripts.append(subscript)
        return subscripts

    def _places(self, subscript: np.ndarray) -> np.ndarray:
        if depends_on_signal(subscript):
            raise Refusal("an index that depends on a signal may only read one element of a vector")
        places = self.whole_numbers(subscript) - 1
        if np.any(places < 0):
            raise Refusal("an index is below 1")
        return places

    def _indexed(self, array: np.ndarray, trees: list[Tree]) -> np.ndarray:
        subscripts = self._subscripts(array, trees)
        if len(subscripts) == subscripts[0].size == 1 and depends_on_signal(subscripts[0]):
            return self._element_by_signal(array, subscripts[0])
        places = [self._places(subscript) for subscript in subscripts]
        lengths = [array.size] if len(places) == 1 else array.shape
        if any(np.any(each >= length) for each, length in zip(places, lengths, strict=True)):
            raise SizeMismatch(f"an index is beyond the end of an array of {described(array.shape)}")
        if len(places) > 1:
            check_size(tuple(each.size for each in places))
            return tidy(array[np.ix_(*(each.ravel("F") for each in places))])
        picked = tidy(array.ravel("F")[places[0]])
        # A vector that is indexed by a vector keeps its own direction.
        if trees[0].data != "all" and array.size == max(array.shape) > 1 and 1 in picked.shape:
            return picked.reshape((1, -1) if len(array) == 1 else (-1, 1))
        return picked

    def _element_by_signal(self, array: np.ndarray, subscript: np.ndarray) -> np.ndarray:
        """An index out of range fails the run, as in MATLAB, but only if this branch is taken."""
        place = functions.subtract(subscript, scalar(1))
        place = CHOOSE(OPERATORS[">="](subscript, scalar(1)), place, scalar(array.size))
        element = scalar(Term(f"{written(array.ravel('F'), (array.size,)).text}[{written(place).text}]"))
        return CHOOSE(self._condition, element, scalar(0)) if terms_in(self._condition) else element

    def _with_elements(self, array: np.ndarray, trees: list[Tree], value: np.ndarray) -> np.ndarray:
        """Return a copy of the array with some elements replaced. It grows to hold them."""
        if not value.size:
            raise Refusal("deleting elements is not supported")
        places = [self._places(subscript).ravel("F") for subscript in self._subscripts(array, trees)]
        needed = [int(each.max(initial=-1)) + 1 for each in places]
        if len(places) > 1:
            size = tuple(map(max, array.shape, needed))
        elif needed[0] <= array.size:
            size = array.shape
        elif array.size in (0, max(array.shape)):
            size = (needed[0], 1) if len(array) > 1 else (1, needed[0])
        else:
            raise SizeMismatch("an index is beyond the end of a matrix")
        check_size(size)
        self._spend(math.prod(size) // _NUMBERS_PER_WORK)
        result = np.zeros(size, np.result_type(array, value))
        result[tuple(map(slice, array.shape))] = array
        index = np.ix_(*places) if len(places) > 1 else np.unravel_index(places[0], size, order="F")
        result[index] = value.item() if value.size == 1 else value.reshape(result[index].shape, order="F")
        return tidy(result)

    def array(self, tree: Tree) -> np.ndarray:
        return as_array(self.evaluate(tree))

    def evaluate(self, tree: Tree) -> Value:
        value = self._expression(tree)
        if isinstance(value, Unknown):
            raise Refusal(value.reason)
        if isinstance(value, np.ndarray) and tree.data not in ("name", "number", "field", "row"):
            self._spend(1 + value.size // (1 if value.dtype == object else _NUMBERS_PER_WORK))
        return value

    def _spend(self, work: int) -> None:
        self._work += work
        if self._work > MOST_WORK:
            raise Refusal(f"it computes more than the limit of {MOST_WORK:,} values")

    def _expression(self, tree: Tree) -> Value:
        parts = tree.children
        word = parts[0] if parts and isinstance(parts[0], str) else ""
        match tree.data:
            case "number" if word[-1] in "ij":
                raise Refusal("complex numbers are not supported")
            case "number":
                return scalar(float(word.lower().replace("d", "e")))
            case "string":
                return word[1:-1].replace(word[0] * 2, word[0])
            case "name":
                return self.variables[word] if word in self.variables else self._apply(str(word), None)
            case "group":
                return self.evaluate(parts[0])
            case "last" if self._last_indices:
                return scalar(self._last_indices[-1])
            case "field":
                struct = self.evaluate(parts[0])
                if not isinstance(struct, dict) or parts[1] not in struct:
                    raise Refusal(f"there is no field {str(parts[1])!r}")
                return struct[str(parts[1])]
            case "index" if parts[0].data == "name" and parts[0].children[0] not in self.variables:
                return self._apply(str(parts[0].children[0]), parts[1:])
            case "index":
                return self._indexed(self.array(parts[0]), parts[1:])
            case "transpose":
                return self.array(parts[0]).T
            case "unary":
                operand = self.array(parts[1])
                return operand if parts[0] == "+" else NEGATE(operand) if parts[0] == "-" else NOT(operand)
            case "binary":
                return self._chain(tree)
            case "span":
                return self._span(*(self.numbers(self.array(part)).item() for part in parts))
            case "matrix":
                rows = [functions.concatenated([self.array(each) for each in row.children], 1) for row in parts]
                return functions.concatenated(rows, 0)
            case "cell":
                return [self.evaluate(each) for row in parts for each in row.children]
        raise Refusal(
            {"handle": "function handles", "cell_index": "cell arrays"}.get(tree.data, "':' and 'end' outside an index")
            + " are not supported"
        )

    def _variable(self, name: str) -> Value:
        value = self.variables.get(name, Unknown(f"{name!r} is never set"))
        if isinstance(value, Unknown):
            raise Refusal(value.reason)
        return value

    def _chain(self, tree: Tree) -> Value:
        """Evaluate a + b - c ... by a loop, since its tree is as deep as the sum is long."""
        steps = []
        while tree.data == "binary":
            steps.append(tree.children[1:])
            tree = tree.children[0]
        value = self.evaluate(tree)
        for symbol, right in reversed(steps):
            if symbol in ("&&", "||"):
                value = self._short_circuit(symbol[0], as_array(value), right)
            else:
                value = self._binary(str(symbol), value, self.evaluate(right))
        return value

    def _short_circuit(self, symbol: str, left: np.ndarray, right: Tree) -> np.ndarray:
        if left.dtype != object and bool(left.item()) == (symbol == "|"):
            return left != 0
        return OPERATORS[symbol](left, self.array(right))

    def _binary(self, symbol: str, left: Value, right: Value) -> np.ndarray:
        if isinstance(left, str) and isinstance(right, str) and symbol == "==":
            return np.array([[left == right]])
        a = as_array(left)
        b = as_array(right)
        match symbol:
            case _ if symbol in self.operations:
                return self.operations[symbol](a, b)
            case "*":
                return functions.matrix_product(a, b)
            case "/":
                return functions.divide(a, b) if b.size == 1 else functions.matrix_product(a, self._inverse(b))
            case "\\" if a.size > 1:
                return functions.matrix_product(self._inverse(a), b)
            case "\\" | ".\\":
                return functions.divide(b, a)
            case "^" if a.size > 1 or b.size > 1:
                count = int(self.whole_numbers(b).item())
                self._spend(abs(count) * a.size)
                factor = self._inverse(a) if count < 0 else a
                return reduce(functions.matrix_product, [factor] * abs(count)) if count else np.eye(len(a))
            case "^" | ".^":
                return self._real(OPERATORS[".^"], a, b)
        return OPERATORS[symbol](a, b)

    def _inverse(self, a: np.ndarray) -> np.ndarray:
        if depends_on_signal(a) or len(a) <= functions.LARGEST_SYMBOLIC_INVERSE:
            return self.store("inverse", functions.inverse(self.store("matrix", a)))
        return functions.inverse(self.numbers(a))

    @staticmethod
    def _real(operation: Callable[..., np.ndarray], *arrays: np.ndarray) -> np.ndarray:
        """Apply a function that gives NaN where MATLAB's gives a complex number, and refuse such constants."""
        result = operation(*arrays)
        if any(map(depends_on_signal, arrays)) or any(np.isnan(numbers_of(array)).any() for array in arrays):
            return result
        if np.isnan(numbers_of(result)).any():
            raise Refusal("a value is complex or undefined")
        return result

    @staticmethod
    def _span(*numbers: float) -> np.ndarray:
        first = numbers[0]
        step = numbers[1] if len(numbers) == 3 else 1.0
        steps = (numbers[-1] - first) / step if step else -1
        count = max(math.floor(steps + 4 * math.ulp(max(abs(first), abs(numbers[-1])) / abs(step or 1))) + 1, 0)
        check_size((1, count))
        return first + step * np.arange(count, dtype=float)[None]

    def _apply(self, name: str, trees: list[Tree] | None) -> Value:
        """Call a function. `trees` are its arguments, or None if it has no brackets."""
        if name in functions.CONSTANTS and not trees:
            return scalar(functions.CONSTANTS[name])
        if not self._is_function(name):
            raise Refusal(f"there is no variable or supported function {name!r}")
        if trees is None and name not in ("true", "false", *self.functions):
            raise Refusal(f"there is no variable {name!r}")
        values = [self.evaluate(tree) for tree in trees or []]
        if name in self.functions:
            return self.call(self.functions[name], values)[0]
        if name == "struct":
            return dict(zip(map(str, values[::2]), values[1::2], strict=True))
        if name == "strcmp":
            return self._binary("==", *values)
        arrays = [as_array(value) for value in values]
        if name == "timeseries":
            data, times = arrays
            return {"time": times, "signals": {"values": data}}
        if name in self.operations:
            return self.operations[name](*arrays)
        if name == "inv":
            return self._inverse(*arrays)
        if name in functions.OF_ARRAYS:
            return functions.OF_ARRAYS[name](*arrays)
        if name in functions.WITH_COUNTS:
            count, function = functions.WITH_COUNTS[name]
            # An empty length, as in reshape(a, [], 1), is what remains.
            counts = [self.whole_numbers(array).ravel().tolist() or [-1] for array in arrays[count:]]
            return function(*arrays[:count], *(number for numbers in counts for number in numbers))
        if len(arrays) != (1 if name in functions.ELEMENTWISE else 2):
            raise Refusal(f"{name!r} with {len(arrays)} argument(s) is not supported")
        return self._real((functions.ELEMENTWISE | functions.PAIRWISE)[name], *arrays)


@contextmanager
def _refusing_misfits() -> Iterator[None]:
    """Turn what NumPy raises for arguments that do not fit into a refusal."""
    try:
        yield
    except RecursionError:
        raise Refusal("it is nested too deeply") from None
    except (ValueError, IndexError, TypeError, OverflowError, ZeroDivisionError) as error:
        raise SizeMismatch(f"its arguments or sizes do not fit ({error})") from None


def as_array(value: Value) -> np.ndarray:
    if isinstance(value, Unknown):
        raise Refusal(value.reason)
    if not isinstance(value, np.ndarray):
        raise Refusal("a text, a struct or a cell array stands where numbers are needed")
    return value
