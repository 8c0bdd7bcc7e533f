"""Runs an author's function once for each path through its branches, and joins the results into nodes."""

import dis
import re
import reprlib
from collections.abc import Callable, Hashable
from contextlib import nullcontext
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from wireloom.errors import WireloomError
from wireloom.ir.checks import Check
from wireloom.ir.node import Node, constant
from wireloom.ir.primitives.elementwise import is_number, where
from wireloom.ir.transforms.interning import Interner
from wireloom.ir.trees import Tree
from wireloom.tracer.branches import MOST_PATHS, Assumptions, BranchPath, Decision
from wireloom.tracer.hidden_state import AroundPath, SideEffects, effects_undone
from wireloom.tracer.proxies import ArrayConstants, Proxies
from wireloom.tracer.traced_arrays import PLACEHOLDER, Traced, node_of, unwrap, wrap
from wireloom.tracer.untraceable import HiddenState, Untraceable, advice_for, authors_entry, untraceable_here

__all__ = ["HiddenState", "Missing", "Traced", "Untraceable", "trace_call", "unwrap", "wrap"]

Arguments = Callable[[], tuple[tuple[Any, ...], dict[str, Any]]]
"""Makes the positional and keyword arguments for one run of a function."""
Missing = Callable[[Any], Tree] | None
"""Gives the value of a key that the dict returned on some path lacks."""
_RAISES = {dis.opmap["RAISE_VARARGS"], dis.opmap["RERAISE"]}
_DEPENDS_ON_PATH = (LookupError, ArithmeticError, UnboundLocalError)
"""Errors that are no mistake if their path is never taken, such as running off the end of a table."""


def trace_call(
    function: Callable[..., Any],
    arguments: Arguments,
    missing: Missing = None,
    *,
    quiet: bool = False,
    assumed: Assumptions | None = None,
    side_effects: SideEffects | None = None,
    owner: object = None,
) -> tuple[Tree, list[Check]]:
    """Return what a function computes (a node, a dict of nodes or None) and the checks that it makes.

    `arguments()` gives (args, kwargs) for each run, wrapped afresh around the same symbols. Where the result is a dict,
    `missing(key)` is the value on paths that lack the key or return None.

    The function is traced more than once, to find hidden state, and `side_effects` remembers the trace under `owner`. A
    `quiet` trace is made only once: it prints nothing, stops at no breakpoint, and undoes what it changed.

    Raises `Untraceable`, `HiddenState`, or an exception that real arrays would cause too.
    """
    intern = Interner()
    constants: ArrayConstants = {}
    new_path = partial(BranchPath, intern, assumed=assumed, quiet=quiet)

    @np.errstate(all="ignore")
    def trace(around_path: AroundPath = nullcontext) -> tuple[Tree, list[Check]]:
        result = _Exploration(function, arguments, missing, intern, constants, new_path, around_path).result()
        for array in constants.values():
            array.use.refuse_writes()
        return result

    roots = [function, *arguments()[0][:1]]
    if quiet:
        with effects_undone(roots):
            return trace()
    return (side_effects or SideEffects()).traced_without_state(trace, _same, roots, owner)


def _same(a: Any, b: Any) -> bool:
    """Tell whether two traces gave the same interned nodes."""
    if isinstance(a, Check):
        return a.fails is b.fails
    if isinstance(a, dict) and isinstance(b, dict):
        return a.keys() == b.keys() and all(_same(a[key], b[key]) for key in a)
    if isinstance(a, tuple | list) and isinstance(b, tuple | list):
        return len(a) == len(b) and all(map(_same, a, b))
    return a is b


class _Raised(NamedTuple):
    """The outcome of a path that ends in an exception. It fails the run only if the run takes that path."""

    error: Exception


class _Exploration:
    """Visits the tree of a function's paths depth first, and joins their results with `where`."""

    def __init__(
        self,
        function: Callable[..., Any],
        arguments: Arguments,
        missing: Missing,
        intern: Interner,
        constants: ArrayConstants,
        new_path: Callable[..., BranchPath],
        around_path: AroundPath,
    ) -> None:
        self._function = function
        self._arguments = arguments
        self._missing = missing
        self._intern = intern
        self._constants = constants
        self._new_path = new_path
        self._around_path = around_path
        self._checks: list[Check] = []
        self._paths = 1
        self._returned_nothing: list[Node] = []

    def result(self) -> tuple[Tree, list[Check]]:
        value = self._explore([], constant(True))
        if isinstance(value, _Raised):
            raise value.error
        if isinstance(value, Node):
            error = TypeError("It returned None: none of its branches applied. Is an input NaN?")
            self._checks += [Check(self._intern(reached), error) for reached in self._returned_nothing]
        return value, self._checks

    def _explore(self, replayed: list[Decision], reached: Node) -> Any:
        """Return the joined result of all paths that begin with the `replayed` decisions.

        `reached` is the condition under which the run makes those decisions.
        """
        path = self._new_path(replayed, MOST_PATHS - self._paths)
        with self._around_path():
            value = self._run(path)
        fresh = path.decisions[len(replayed) :]
        self._paths += len(fresh)
        # The checks made before the last replayed decision were kept by an earlier run.
        kept = path.decisions[len(replayed) - 1].checks_before if replayed else 0
        guards = [reached]
        for decision in fresh:
            self._keep(path.checks[kept : decision.checks_before], guards[-1])
            kept = decision.checks_before
            guards.append(guards[-1] & decision.condition)
        self._keep(path.checks[kept:], guards[-1])
        if isinstance(value, _Raised):
            self._keep([Check(constant(True), value.error)], guards[-1])
        elif value is None:
            self._returned_nothing.append(guards[-1])
        for depth in reversed(range(len(fresh))):
            decision = fresh[depth]
            turned = [*path.decisions[: len(replayed) + depth], decision._replace(answer=False)]
            other = self._explore(turned, guards[depth] & ~decision.condition)
            value = self._join(decision.condition, value, other, self._missing)
        return value

    def _keep(self, checks: list[Check], guard: Node) -> None:
        """Add checks, each of which fails only where `guard` holds."""
        for fails, error in checks:
            if not is_number(guard & fails, 0):
                self._checks.append(Check(self._intern(guard & fails), error))

    def _run(self, path: BranchPath) -> Any:
        """Run the function along one path, and return its result as nodes, or a `_Raised`."""
        with path.followed():
            args, options = self._arguments()
            try:
                value = Proxies(self._constants).run(self._function, args, options)
            except Exception as error:
                failure = error
            else:
                if refusal := path.refusal or (None if path.quiet else path.formatted):
                    raise refusal
                if len(path.decisions) < len(path.replayed):
                    raise HiddenState("a condition that changes from call to call")
                return self._nodes(value)
        if path.refusal:
            raise path.refusal
        return classified(failure, path)

    def _nodes(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: self._nodes(item) for key, item in value.items()}
        try:
            return None if value is None else self._intern(node_of(value))
        except TypeError:
            shown = reprlib.repr(value)
            raise TypeError(f"it must return real numbers, but returned {shown}") from None

    def _join(self, condition: Node, a: Any, b: Any, missing: Missing) -> Any:
        """Return the result that is `a` where the condition holds, and `b` elsewhere."""
        if isinstance(a, _Raised) or isinstance(b, _Raised):
            return a if isinstance(b, _Raised) else b
        if isinstance(a, dict) or isinstance(b, dict):
            if isinstance(a, Node) or isinstance(b, Node):
                raise ValueError("One of its branches returns a dict, and another an array.")
            a, b = a or {}, b or {}
            return {
                key: self._join(condition, self._entry(a, key, missing), self._entry(b, key, missing), None)
                for key in a | b
            }
        if a is None or b is None:
            return b if a is None else a
        if a.shape != b.shape and a.shape and b.shape:
            raise ValueError(f"Its branches return different shapes, {a.shape} and {b.shape}.")
        return self._intern(where(condition, a, b))

    def _entry(self, entries: dict[Hashable, Any], key: Hashable, missing: Missing) -> Any:
        if entries.get(key) is not None:
            return entries[key]
        if missing is None:
            raise ValueError(f"Only some of its branches return a value for {key!r}.")
        return self._nodes(missing(key))


def classified(error: Exception, path: BranchPath) -> _Raised:
    """Decide what an exception during tracing means.

    If the run should raise it on reaching this path, return it as `_Raised`. If it is the author's mistake on any path,
    raise it. If tracing itself may be the cause, raise `Untraceable`, so that the method runs as Python.
    """
    entry = authors_entry(error)
    from_numpy = any(error is known for known in path.numpy_errors)
    if isinstance(error, Untraceable | HiddenState):
        raise error
    if entry is None:
        raise error if from_numpy or isinstance(error, WireloomError) else untraceable_here(advice_for(error))
    in_authors_line = entry.tb_next is None
    looked_up = in_authors_line or entry.tb_next.tb_frame.f_code.co_name.startswith("__getattr")  # type: ignore[union-attr]
    deliberate = in_authors_line and entry.tb_frame.f_code.co_code[entry.tb_lasti] in _RAISES
    entry.tb_next = None
    if deliberate:
        error.args = tuple(_as_text(arg, path) for arg in error.args)
    if deliberate or any(error is known for known in path.failed_checks):
        return _Raised(error)
    if (in_authors_line or from_numpy) and isinstance(error, _DEPENDS_ON_PATH) and not path.formatted:
        return _Raised(error)
    if from_numpy and path.decisions and isinstance(error, TypeError):
        # A variable may still be None on a path that only NaN takes.
        return _Raised(error)
    misspelt = isinstance(error, NameError) or (
        isinstance(error, AttributeError) and not isinstance(error.obj, np.ndarray) and "'Traced'" not in str(error)
    )
    if from_numpy or isinstance(error, WireloomError) or (looked_up and misspelt):
        raise error
    raise Untraceable(advice_for(error), entry.tb_frame.f_code.co_filename, entry.tb_lineno) from None


def _as_text(arg: Any, path: BranchPath) -> Any:
    """Return an argument of an exception, with a placeholder for any traced value in it."""
    if isinstance(arg, Traced):
        return str(arg)
    return re.sub(r"\bnan\b", PLACEHOLDER, arg) if path.formatted_as_nan and isinstance(arg, str) else arg
