"""Copies of the author's functions that see proxies for NumPy and some builtins.

NumPy's dispatch protocols miss `np.array([a, b])` and `np.zeros(3)`, which have no traced argument to ask. So a
function runs with other globals while it is traced. Nothing global is patched, and other threads notice nothing.
"""

import builtins
import dis
import os
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, partial, reduce
from itertools import pairwise
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from wireloom.ir.node import DTYPES, Node, constant
from wireloom.tracer.branches import current, refuse, refuse_state
from wireloom.tracer.mutable_elements import ArrayUse, MutableElements
from wireloom.tracer.numpy_calls import call, example
from wireloom.tracer.python_numbers import PythonNumber, as_python, chosen
from wireloom.tracer.traced_arrays import Selection, Traced, node_of
from wireloom.tracer.untraceable import is_authors


class OutsideArray(NamedTuple):
    """An array that a function finds outside itself, its node, and what the function's paths do with it."""

    array: np.ndarray
    node: Node
    use: ArrayUse


ArrayConstants = dict[int, OutsideArray]
"""The outside arrays of a function, by id. All runs of the function share these."""
_MODULE_ATTRIBUTES = ("__name__", "__package__", "__spec__")
_WATCHED_MODULES = {"numpy", "time", "os", "warnings", "pdb"}


class _NumpyFunction:
    """Calls one of NumPy's functions through the tracer, whatever its arguments."""

    def __init__(self, function: Any) -> None:
        self._function = function

    def __call__(self, *args: Any, **options: Any) -> Any:
        return call(self._function, args, options)

    def __getattr__(self, name: str) -> Any:
        if name in ("reduce", "accumulate", "outer", "at") and isinstance(self._function, np.ufunc):
            return _NumpyFunction((self._function, name))
        return getattr(self._function, name)

    def __eq__(self, other: object) -> bool:
        return other == self._function

    def __hash__(self) -> int:
        return hash(self._function)


class _RowBuilder:
    """The proxy for `np.r_`."""

    def __getitem__(self, key: Any) -> Any:
        items = key if isinstance(key, tuple) else (key,)
        if any(isinstance(item, str) for item in items):
            return np.r_[key]
        pieces = [np.r_[item] if isinstance(item, slice) else call(np.atleast_1d, (item,), {}) for item in items]
        return call(np.concatenate, (pieces,), {})


def _extreme(builtin: Callable[..., Any], beats: np.ufunc, whole: Any) -> Callable[..., Any]:
    """Return a `min` or `max` that makes no branch for each comparison.

    As in Python, a later value replaces the best so far only if it `beats` it. `whole` reduces a traced vector at once.
    """

    def function(*args: Any, **options: Any) -> Any:
        if len(args) == 1 and isinstance(args[0], Traced) and args[0].ndim == 1 and args[0].size and not options:
            first = args[0][0]
            return call(np.where, (first != first, first, call(whole, args, {})), {})[()]
        args = (list(args[0]),) if len(args) == 1 else args
        items = args[0] if len(args) == 1 else args
        numbers = all(isinstance(item, Traced | float | int | np.number) and not np.ndim(item) for item in items)
        if options.get("key") or not numbers or not any(isinstance(item, Traced) for item in items):
            return builtin(*args, **options)
        if len({node_of(item).kind == "b" for item in items}) > 1:
            # A truth value and a number obey different rules, so each needs its own path.
            return builtin(*args, **options)
        return reduce(lambda best, item: chosen(beats(item, best), item, best), items)

    return function


def _reducing(builtin: Callable[..., Any], reduction: Any) -> Callable[..., Any]:
    """Return an `any`, `all` or `sum` that takes a traced vector in one reduction, and not element by element."""

    def function(values: Any, /, *args: Any, **options: Any) -> Any:
        whole = isinstance(values, Selection) or (isinstance(values, Traced) and values.ndim == 1)
        return reduction(values) if whole and not args and not options else builtin(values, *args, **options)

    return function


def _isinstance(value: Any, classes: Any) -> bool:
    return isinstance(example(value) if isinstance(value, Traced) else value, classes)


def _hasattr(value: Any, name: str) -> bool:
    return hasattr(example(value) if isinstance(value, Traced) else value, name)


class _TypeProxyMeta(type):
    """Makes `_TypeProxy` work like `type`, in a call and in `isinstance`."""

    def __call__(cls, *args: Any, **options: Any) -> Any:
        if len(args) != 1:
            return type(*args, **options)
        (value,) = args
        if type(value) is _Proxy:
            return value.__class__
        return type(example(value) if isinstance(value, Traced) else value)

    def __instancecheck__(cls, value: Any) -> bool:
        return isinstance(value, type)


class _TypeProxy(type, metaclass=_TypeProxyMeta):
    """The proxy for `type`. It returns the type that a value has in a call on real values."""


def _side_effect(function: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap a function such as `print`. It may run during tracing only outside branches, and on no traced value."""

    def guarded(*args: Any, **options: Any) -> Any:
        if current.path and current.path.quiet:
            return None
        for arg in args:
            str(arg)  # This sets `path.formatted` if the argument holds a traced value.
        if current.path and (current.path.decisions or current.path.formatted or current.path.repeats):
            refuse(f"{function.__name__}() needs real values. Take it out, or use it with debug=True.")
        return function(*args, **options)

    return guarded


def _refusing(name: str) -> Callable[..., Any]:
    return lambda *args, **options: refuse(f"{name}() does input or output. Read files when the block is made.")


def _breakpoint(*args: Any, **options: Any) -> None:
    if not (current.path and current.path.quiet):
        refuse("A breakpoint needs real values. Take it out, or use it with debug=True.")


def _refusing_as_state(name: str) -> Callable[..., Any]:
    return lambda *args, **options: refuse_state(f"{name}(), which changes from call to call")


def _seeded_generator(seed: Any = None) -> np.random.Generator:
    return refuse_state("a random generator without a seed") if seed is None else np.random.default_rng(seed)


_BUILTINS = {
    "min": _extreme(min, np.less, np.nanmin),
    "max": _extreme(max, np.greater, np.nanmax),
    "any": _reducing(any, lambda values: as_python(np.any(values))),
    "all": _reducing(all, lambda values: as_python(np.all(values))),
    "sum": _reducing(sum, np.sum),
    "isinstance": _isinstance,
    "hasattr": _hasattr,
    "type": _TypeProxy,
    "print": _side_effect(print),
    **{name: _refusing(name) for name in ("open", "input")},
    "breakpoint": _breakpoint,
}
_CLOCKS = [name + unit for name in ("time", "monotonic", "perf_counter", "process_time") for unit in ("", "_ns")]
_SPECIAL: dict[int, Any] = {
    **{id(getattr(time, name)): _refusing_as_state(f"time.{name}") for name in _CLOCKS},
    id(os.urandom): _refusing_as_state("os.urandom"),
    id(np.random.default_rng): _seeded_generator,
    id(warnings.warn): _side_effect(warnings.warn),
    id(np.r_): _RowBuilder(),
}


class _Globals(dict[str, Any]):
    """The globals of a traced function. A read gives the proxy for the module's global.

    The dict itself holds only a few module attributes, and what the function has written.
    """

    def __init__(self, real: dict[str, Any], proxies: "Proxies") -> None:
        super().__init__(
            {name: real[name] for name in _MODULE_ATTRIBUTES if name in real}, __builtins__=proxies.builtins
        )
        self.real = real
        self._proxies = proxies

    def __missing__(self, name: str) -> Any:
        return self._proxies.replace(self.real[name])


class _Proxy:
    """Wraps a module or `self`, so that its attributes are replaced by their proxies too."""

    __slots__ = ("_parts",)

    def __init__(self, real: Any, proxies: "Proxies") -> None:
        object.__setattr__(self, "_parts", (real, proxies, set()))

    def __getattribute__(self, name: str) -> Any:
        real, proxies, read = object.__getattribute__(self, "_parts")
        declared = getattr(type(real), name, None)
        if type(declared) is property and type(declared.fget) is FunctionType:
            return proxies.replace(declared.fget)(self)
        value = getattr(real, name)
        read.add(name)
        if type(value) is Traced and value.memory:
            value.memory.outlives_call = True
        return proxies.replace(value)

    def __setattr__(self, name: str, value: Any) -> None:
        real, _, read = object.__getattribute__(self, "_parts")
        if name in read and not isinstance(real, ModuleType):
            refuse_state(f"self.{name}, which it changes")
        setattr(real, name, value)

    def __repr__(self) -> str:
        return repr(object.__getattribute__(self, "_parts")[0])


@dataclass
class _CellCopy:
    """A closure cell, its copy for the traced function, and what the copy held before the function ran."""

    real: CellType
    copy: CellType
    initial: object


class Proxies:
    """The proxies for one run of a function."""

    def __init__(self, constants: ArrayConstants) -> None:
        self.builtins = {**vars(builtins), **_BUILTINS, "__import__": self._import}
        self._constants = constants
        self._replacements: dict[int, tuple[Any, Any]] = {}
        self._globals: dict[int, _Globals] = {}
        self._cells: dict[int, _CellCopy] = {}

    def run(self, function: Any, args: tuple[Any, ...], options: dict[str, Any]) -> Any:
        """Call the function, and pass on what it wrote to globals and closures."""
        if type(function) is MethodType:
            function, args = function.__func__, (function.__self__, *args)
        if type(function) is FunctionType:
            if args and function.__code__.co_varnames[:1] == ("self",):
                args = (self._proxy(args[0]), *args[1:])
            function = self._rebound(function)
        try:
            return self.replace(function)(*args, **options)
        finally:
            for written in self._globals.values():
                written.real.update(
                    {k: v for k, v in written.items() if k not in (*_MODULE_ATTRIBUTES, "__builtins__")}
                )
            for cell in self._cells.values():
                if cell.copy.cell_contents is not cell.initial:
                    cell.real.cell_contents = cell.copy.cell_contents
            # The proxies point back at this object. Such cycles would pile up while the garbage collector is paused.
            for made in self._replacements, self._globals, self._cells:
                made.clear()

    def _import(self, *args: Any, **options: Any) -> Any:
        return self.replace(builtins.__import__(*args, **options))

    def replace(self, value: Any) -> Any:
        """Return what the function sees in place of a value."""
        if id(value) in self._replacements:
            return self._replacements[id(value)][1]
        kind = type(value)
        if kind in (float, int, Traced, PythonNumber, _Proxy, _NumpyFunction):
            return value
        if id(value) in _SPECIAL:
            return _SPECIAL[id(value)]
        if kind is FunctionType and value.__name__ == "set_trace":
            return _breakpoint
        if kind is ModuleType:
            watched = is_authors(value.__name__) or value.__name__.partition(".")[0] in _WATCHED_MODULES
            return self._proxy(value) if watched else value
        if kind is np.ndarray and value.dtype in DTYPES.values():
            return self._remember(value, self._outside_array(value))
        if kind is FunctionType and is_authors(value.__globals__.get("__name__")):
            return self._rebound(value)
        if kind is MethodType and (function := self.replace(value.__func__)) is not value.__func__:
            return MethodType(function, self._replacements.get(id(value.__self__), (None, value.__self__))[1])
        if kind is partial:
            return partial(self.replace(value.func), *value.args, **value.keywords)
        if kind is np.ufunc or _is_numpy_function(value):
            return self._remember(value, _NumpyFunction(value))
        return value

    def _remember(self, value: Any, proxy: Any) -> Any:
        self._replacements[id(value)] = value, proxy
        return proxy

    def _proxy(self, value: Any) -> Any:
        return self._remember(value, _Proxy(value, self))

    def _outside_array(self, array: np.ndarray) -> Traced:
        """Trace a constant array, so that a traced index can pick from it and its copies can be written to."""
        if id(array) not in self._constants:
            self._constants[id(array)] = OutsideArray(array, constant(array), ArrayUse())
        outside = self._constants[id(array)]
        memory = MutableElements(outside.node, array.flags.c_contiguous)
        memory.outlives_call = True
        memory.use = outside.use
        return Traced(memory)

    def _rebound(self, function: Any) -> Any:
        """Return a copy of a function whose globals, closure and defaults hold proxies."""
        if type(function.__globals__) is _Globals:
            return function
        if current.path and _tests_identity_of_truth(function.__code__):
            current.path.needs_real_truth_values = True
        if id(function.__globals__) not in self._globals:
            self._globals[id(function.__globals__)] = _Globals(function.__globals__, self)
        cells = tuple(map(self._cell, function.__closure__ or ()))
        copy = FunctionType(function.__code__, self._globals[id(function.__globals__)], function.__name__, None, cells)
        copy.__dict__ = function.__dict__
        # It is remembered before its closure is filled, since a recursive function is in its own closure.
        self._remember(function, copy)
        for cell in function.__closure__ or ():
            entry = self._cells.get(id(cell))
            if entry and entry.initial is cell.cell_contents:
                entry.initial = entry.copy.cell_contents = self.replace(cell.cell_contents)
        copy.__defaults__ = function.__defaults__ and tuple(map(self.replace, function.__defaults__))
        copy.__kwdefaults__ = function.__kwdefaults__ and {
            k: self.replace(v) for k, v in function.__kwdefaults__.items()
        }
        return copy

    def _cell(self, cell: CellType) -> CellType:
        """Return a copy of a closure cell if its value may need a proxy, and otherwise the cell itself."""
        try:
            value = cell.cell_contents
        except ValueError:
            return cell
        if not (callable(value) or isinstance(value, ModuleType | np.ndarray)):
            return cell
        return self._cells.setdefault(id(cell), _CellCopy(cell, CellType(value), value)).copy


@lru_cache(1024)
def _tests_identity_of_truth(code: CodeType) -> bool:
    """Tell whether code has `x is True` or the like, which no traced value can answer."""
    if any(_tests_identity_of_truth(inner) for inner in code.co_consts if type(inner) is CodeType):
        return True
    return bool in map(type, code.co_consts) and any(
        type(before.argval) is bool and op.opname == "IS_OP" for before, op in pairwise(dis.get_instructions(code))
    )


def _is_numpy_function(value: Any) -> bool:
    if type(value).__name__ not in ("function", "builtin_function_or_method", "_ArrayFunctionDispatcher"):
        return False
    module = getattr(value, "__module__", None)
    return isinstance(module, str) and module.partition(".")[0] == "numpy" and "random" not in module
