"""Methods that the compiled loop calls as Python."""

from bdb import BdbQuit
from collections.abc import Callable, Hashable, Iterator
from functools import partial
from itertools import accumulate
from types import MethodType
from typing import Any, NamedTuple

import numpy as np

from wireloom.compiler.methods.draws import Draw, DrawSource, PythonDraws, Rng
from wireloom.compiler.methods.templates import MethodCall, stream_of
from wireloom.ir.checks import Check
from wireloom.ir.node import Node, Shape, symbol
from wireloom.ir.primitives.callbacks import Callback, call
from wireloom.ir.primitives.elementwise import cast
from wireloom.ir.primitives.movement import pack, unpack
from wireloom.ir.trees import Tree, leaves, mapped, outline
from wireloom.model.blocks.block import Block
from wireloom.model.values import freeze

RETURNED = -1.0
"""The first element of a callback's result, if the method raised nothing."""
REPLICA, STREAM, COUNT = range(3)
"""The first elements of a callback's argument: the replica's number, the key of its draws, and the sample's number."""
_FLOAT = np.dtype(float)
_MOST_PASSED_DRAWS = 64
"""For how many calls of `rng` the compiled loop passes the draws. Further calls make their own with `PythonDraws`."""
Workspaces = dict[tuple[str, int], dict[Any, Any]]
"""For a block and a replica, the dict in which its methods keep Python objects during one run."""


class RunArguments(NamedTuple):
    """What Python methods receive from the run itself, and not from the compiled loop."""

    workspaces: Workspaces
    rtol: float | None
    """The setting `rtol`, if the user gave it."""


class RaisedInPythonError(Exception):
    """The error in a callback's `Check`. The exception that callback `number` really raised takes its place."""

    def __init__(self, number: int) -> None:
        self.number = number


class TrialCall(NamedTuple):
    """A call of a method on the first values: its result or its error, and the draws that it asked for."""

    key: Hashable
    result: Tree
    error: Exception | None
    draws: list[tuple[str, int, Shape]]

    def fits(self, call: MethodCall, argument: np.ndarray) -> bool:
        """Tell whether the trial was made with these shapes and values, so that it need not be repeated."""
        return bool(self.key == _key(call, argument))


def _key(call: MethodCall, argument: np.ndarray) -> Hashable:
    return outline((call.fields, call.values, call.defaults)), argument.tobytes()


def _getter(tree: Tree, vector: np.ndarray, starts: Iterator[int]) -> Callable[[], Any]:
    """Return a function that copies a tree's values out of the vector."""
    if tree is None:
        return lambda: None
    if isinstance(tree, dict):
        entries = [(key, _getter(item, vector, starts)) for key, item in tree.items()]
        return lambda: {key: get() for key, get in entries}
    if isinstance(tree, tuple):
        items = [_getter(item, vector, starts) for item in tree]
        return lambda: tuple([get() for get in items])
    start = next(starts)
    return (
        vector[start : start + tree.size].reshape(tree.shape).copy if tree.shape else partial(vector.__getitem__, start)
    )


def _real(value: Any) -> np.ndarray:
    """Return what a method returned as an array of real numbers, or raise `TypeError`."""
    array = np.asarray(value)
    if array.dtype.kind in "fiub":
        return array
    if array.dtype.kind != "O" or any(item is None for item in array.flat):
        hint = " Add a return statement" if value is None else ""
        raise TypeError(f"it must return real numbers, but returned {value!r}.{hint}")
    return array.astype(float)


def _copied(result: Any) -> Tree:
    if isinstance(result, dict):
        return {key: _copied(item) for key, item in result.items()}
    return _real(result).astype(float)


def _store(place: np.ndarray, value: Any) -> None:
    """Copy a method's result into its part of the result vector."""
    array = _real(value)
    if array.shape != place.shape and array.shape:
        raise ValueError(
            f"it returned the shape {array.shape}, but {place.shape} was settled from the first values. "
            "Return one shape on every path"
        )
    place[...] = array


class PythonMethod(Callback):
    """One method of one block, as a function from a vector to a vector.

    The argument holds the three `numbers` (see `REPLICA`), then the fields, values and defaults of the call, then the
    draws. The result holds a flag, which is `RETURNED` unless the method raised, and then the method's values.
    """

    def __init__(self, number: int, call: MethodCall, numbers: tuple[Node, Node, Node]) -> None:
        self.number = number
        self.task = call.task
        self.declares_events = bool(type(call.task.block.block).spec.crossings)
        self._call = call
        self._passed = [*(cast(node, "f") for node in numbers), *leaves((call.fields, call.values, call.defaults))]
        self._draws: list[Draw] = []

    def argument(self) -> Node:
        """Return the vector that the compiled loop passes."""
        return pack([*self._passed, *(draw.symbol for draw in self._draws)])

    def try_out(self, argument: np.ndarray) -> TrialCall:
        """Call the method on the first values."""
        draws: list[tuple[str, int, Shape]] = []
        generator = np.random.default_rng(0)

        def draw(distribution: str, number: int, shape: Shape) -> Any:
            draws.append((distribution, number, shape))
            return (generator.standard_normal if distribution == "normal" else generator.random)(shape)[()]

        result = None
        failure = None
        try:
            with np.errstate(all="ignore"):
                result = _copied(self._caller(argument, draw, RunArguments({}, None))())
        except Exception as error:
            failure = error
        return TrialCall(_key(self._call, argument), result, failure, draws[:_MOST_PASSED_DRAWS])

    def apply(self, shapes: Tree, draws: list[Draw], trial: TrialCall) -> tuple[Tree, Check]:
        """Return the nodes of a result with these shapes. The compiled loop makes the `draws`, and passes them."""
        self._result = mapped(lambda leaf: symbol(leaf.shape), shapes)
        self._draws = draws
        self._trial = trial
        self.size = 1 + sum(leaf.size for leaf in leaves(shapes))
        flag, *values = unpack(call(self, self.argument()), [(), *(leaf.shape for leaf in leaves(shapes))])
        pieces = iter(values)
        return mapped(lambda _: next(pieces), shapes), Check(flag != RETURNED, RaisedInPythonError(self.number))

    def first_value(self, argument: np.ndarray) -> np.ndarray:
        """Return the result of the trial call, without calling again. If the trial raised, every element is 1."""
        vector = np.ones(self.size)
        if not self._trial.error:
            mapped(_store, self._result_views(vector), self._trial.result)
        return vector

    def _result_views(self, target: np.ndarray) -> Tree:
        """Return views of the result vector, in the structure and shapes of the method's result."""
        starts = accumulate((leaf.size for leaf in leaves(self._result)), initial=1)
        return mapped(lambda leaf: target[(at := next(starts)) : at + leaf.size].reshape(leaf.shape), self._result)

    def _caller(self, vector: np.ndarray, draw: DrawSource, of_run: RunArguments) -> Callable[[], Any]:
        """Return a function that calls the method on the vector's contents at the time of the call."""
        task, fields, values, plain, defaults, *_ = self._call
        assert task.method
        function = task.method.function
        names = task.method.arguments
        block = task.block.block
        starts = accumulate((leaf.size for leaf in self._passed[COUNT + 1 :]), initial=COUNT + 1)
        get_fields = _getter(fields, vector, starts)
        getters = {name: _getter(tree, vector, starts) for name, tree in values.items()}
        get_defaults = _getter(defaults, vector, starts)
        getters["rng"] = partial(Rng, draw)
        getters["workspace"] = lambda: of_run.workspaces.setdefault((task.block.path, int(vector[REPLICA])), {})
        getters.setdefault("run_rtol", lambda: of_run.rtol)
        named = [(name, getters[name]) for name in names if name not in plain]
        given = dict(plain)

        # Each set of values for its formulas gets a new block, since a method may cache by `self`.
        formulas = vector[COUNT + 1 : COUNT + 1 + sum(x.size for x in leaves(fields))].tobytes
        bound_to = None
        # The function behind a wl.block needs no block, which spares a call.
        method = getattr(function, "without_block", None) or MethodType(function, block)

        def run() -> Any:
            nonlocal method, bound_to
            for name, get in named:
                given[name] = get()
            if fields and (now := formulas()) != bound_to:
                numbers = {name: float(x) if type(x) is np.float64 else x for name, x in get_fields().items()}
                method = MethodType(function, Block.bound(block, freeze(numbers)))
                bound_to = now
            try:
                return method(**given)
            except BdbQuit:
                # Quitting the debugger ends the whole run, and not only this replica or trial step.
                raise KeyboardInterrupt from None

        def run_with_defaults() -> Any:
            result = run()
            if result is not None and not isinstance(result, dict):
                raise TypeError(f"it must return a dict, but returned {result!r}")
            return get_defaults() | (result or {})

        return run if defaults is None else run_with_defaults

    def _draw_source(self, vector: np.ndarray, seed: int) -> DrawSource:
        """Return the source of the method's `rng`: the draws passed in the vector, or else draws made on demand."""
        starts = accumulate((draw.symbol.size for draw in self._draws), initial=sum(x.size for x in self._passed))
        passed = {(name, stream, node.shape): _getter(node, vector, starts) for node, name, stream in self._draws}
        getters: dict[tuple[str, int, Shape], Callable[[], Any]] = {}

        def getter(distribution: str, number: int, shape: Shape) -> Callable[[], Any]:
            stream = stream_of(self.task, number)
            if (distribution, stream, shape) in passed:
                return passed[distribution, stream, shape]
            drawer = PythonDraws(distribution, shape)
            return lambda: drawer(seed ^ stream, int(vector[COUNT]), int(vector[STREAM]))

        def draw(*key: Any) -> Any:
            if key not in getters:
                getters[key] = getter(*key)
            return getters[key]()

        return draw

    def runner(self, source: np.ndarray, target: np.ndarray, seed: int, of_run: RunArguments) -> Callable[[], None]:
        """Return a function that calls the method on one vector, and puts its result in another."""
        run = self._caller(source, self._draw_source(source, seed), of_run)
        views = self._result_views(target)
        shape = getattr(views, "shape", None)
        words = target.data
        is_scalar = shape == ()

        def run_and_store() -> None:
            result = run()
            if is_scalar and isinstance(result, float):
                words[1] = result  # type: ignore[call-overload]
            elif type(result) is np.ndarray and result.dtype is _FLOAT and result.shape == shape:
                views[...] = result
            else:
                mapped(_store, views, result)
            words[0] = RETURNED  # type: ignore[call-overload]

        return run_and_store
