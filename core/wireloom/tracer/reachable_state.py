"""The state outside itself that a function can reach: globals, closures, attributes and items."""

import argparse
import array
import datetime
import dis
import operator
import pickle
import random
import threading
from collections import deque
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from functools import lru_cache, partial
from io import IOBase
from itertools import islice
from types import BuiltinMethodType, CodeType, FunctionType, MethodType, MethodWrapperType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from wireloom.ir.node import symbol
from wireloom.tracer.traced_arrays import Traced, map_nested, wrap
from wireloom.tracer.untraceable import HiddenState, is_authors

GENERATORS = (np.random.Generator, np.random.RandomState, np.random.BitGenerator, random.Random)
_SEQUENCES = (list, deque, bytearray, array.array)
_CONTAINERS = (dict, set, *_SEQUENCES)
_NAMESPACES = (SimpleNamespace, argparse.Namespace, threading.local)
_NAMED_BY_TEXT = {"getattr", "setattr", "hasattr", "globals", "vars", "__dict__"}
"""Code that uses one of these may name a variable with a string."""
_ADVANCING = {"next", "__next__", "send", "islice"}
_IMMUTABLE = (int, float, str, bytes, np.generic, type(None))
_WITHOUT_CONTENT = frozenset([FunctionType, ModuleType, tuple, float, int, bool, str, type(None)])
"""The most common types of which a snapshot has nothing to hold."""
_MOST_ITEMS = 64
"""How many items of a container are looked into. The rest are only compared."""
_MOST_REFERENCES = 4096
"""The search stops here, since a function may reach a whole program's objects."""
_ABSENT = object()


class _WriteOnly:
    """Replaces a container that a function may add to, as a log, but not read."""

    def _ignore(self, *args: Any, **options: Any) -> None:
        pass

    append = appendleft = extend = add = update = __setitem__ = _ignore

    def __iadd__(self, items: Any) -> "_WriteOnly":
        return self

    def __bool__(self) -> bool:
        raise TypeError("a log was read")


class Reference:
    """A global, a closure cell, an attribute or an item, with a snapshot of what it held when it was found.

    An item of a tuple can be swapped only with the whole tuple, which `parent` refers to.
    """

    def __init__(self, name: str, holder: Any, key: Any, parent: "Reference | None" = None) -> None:
        self.name = name
        self._parent = parent
        self._holder = holder
        self._key = key
        self.address = id(holder), key
        self.value = self._get()
        self._snapshot = _snapshot(self.value)
        self._keys = list(self.value) if isinstance(self.value, dict) else []

    def _get(self) -> Any:
        holder = self._holder
        try:
            if isinstance(holder, dict | type):
                return (vars(holder) if isinstance(holder, type) else holder).get(self._key, _ABSENT)
            return holder[self._key] if isinstance(holder, list | tuple) else getattr(holder, self._key)
        except (IndexError, ValueError, AttributeError):
            return _ABSENT

    def _set(self, value: Any) -> None:
        holder = self._holder
        if not isinstance(holder, dict | list):
            delattr(holder, self._key) if value is _ABSENT else setattr(holder, self._key, value)
        elif value is _ABSENT:
            del holder[self._key]
        elif isinstance(holder, dict) or self._key < len(holder):
            holder[self._key] = value

    def renewed(self) -> "Reference":
        """Return the same reference, with a snapshot of what it holds now."""
        return Reference(self.name, self._holder, self._key, self._parent)

    def outline(self) -> object:
        """Return a summary of the snapshot, which stays the same when a cache is filled a second time."""
        if isinstance(self.value, _IMMUTABLE):
            return repr(self.value)
        if isinstance(self.value, _CONTAINERS):
            items = self._keys or self._snapshot
            return tuple(repr(item) if isinstance(item, (*_IMMUTABLE, tuple)) else type(item) for item in items)
        return type(self.value), hash(self._snapshot), self.value is _ABSENT

    def changed(self) -> bool:
        """Tell whether the reference holds another value than its snapshot, or a value that was changed in place."""
        now = self._get()
        if now is not self.value:
            return not (type(now) is type(self.value) and isinstance(now, _IMMUTABLE) and now == self.value)
        if now is _ABSENT:
            return False
        snapshot = _snapshot(now)
        if not isinstance(snapshot, list):
            return snapshot != self._snapshot
        if isinstance(now, bytearray | array.array):
            return snapshot != self._snapshot
        if isinstance(now, dict) and not all(map(operator.is_, now, self._keys)):
            return True
        # Short lists and dicts have a reference for each item, which tells more exactly what changed.
        itemised = isinstance(now, list | dict) and len(snapshot) <= _MOST_ITEMS
        return len(snapshot) != len(self._snapshot) or not (
            itemised or all(map(operator.is_, snapshot, self._snapshot))
        )

    def rewritten(self) -> bool:
        """Tell whether a number, or an array in place, has been written, even with the value that it had."""
        if isinstance(self.value, int | float | np.number | np.bool_):
            return self._get() is not self.value
        return isinstance(self.value, np.ndarray) and self.changed()

    def traced_values(self) -> list[Traced]:
        """Return the traced values that the reference holds now."""
        found: list[Any] = []
        now = self._get()
        map_nested(found.append, list(now) if isinstance(now, deque) else now)
        return [leaf for leaf in found if isinstance(leaf, Traced)]

    @contextmanager
    def poisoned(self) -> Iterator[None]:
        """Swap the value for a new symbol or a write-only container, so that reading it changes the trace or raises."""
        now = self._get()
        shape = now.shape if isinstance(now, np.ndarray | Traced) else (len(now),) if type(now) is tuple else ()
        with self._swapped(_WriteOnly() if isinstance(now, _CONTAINERS) else wrap(symbol(shape))):
            yield

    @contextmanager
    def _swapped(self, value: Any) -> Iterator[None]:
        if self._parent and type(items := self._parent._get()) is tuple:
            with self._parent._swapped((*items[: self._key], value, *items[self._key + 1 :])):
                yield
        elif isinstance(self._holder, tuple) or self._key == "__self__":
            yield
        else:
            now = self._get()
            self._set(value)
            try:
                yield
            finally:
                self._set(now)

    def restore(self) -> None:
        """Put back the value that the reference had, and the items of a container or an array."""
        value = self.value
        if self._get() is not value:
            self._set(value)
        if not self.changed():
            return
        if isinstance(value, dict):
            value.clear()
            for key, item in zip(self._keys, self._snapshot, strict=True):
                value[key] = item
        elif isinstance(value, set):
            value.clear()
            value.update(self._snapshot)
            self._snapshot = list(value)  # A set that is filled anew may have another order.
        elif isinstance(value, _SEQUENCES):
            while value:
                value.pop()
            value.extend(self._snapshot)
        elif type(value) is np.ndarray and not value.dtype.hasobject:
            value[...] = np.frombuffer(self._snapshot, value.dtype).reshape(value.shape)


def _snapshot(value: Any) -> Any:
    """Return what is needed to see a change in place: a container's items, an array's bytes or a generator's state."""
    if value is _ABSENT or type(value) in _WITHOUT_CONTENT:
        return None
    if isinstance(value, _CONTAINERS):
        return list(value.values() if isinstance(value, dict) else value)
    if type(value) is np.ndarray:
        return value.tobytes() if value.flags.writeable else None
    if isinstance(value, random.SystemRandom):
        raise HiddenState("the system's random numbers")
    if isinstance(value, random.Random):
        return value.getstate()
    if isinstance(value, np.random.RandomState):
        return pickle.dumps(value.get_state(legacy=False))
    bits = value.bit_generator if isinstance(value, np.random.Generator) else value
    return pickle.dumps(bits.state) if isinstance(bits, np.random.BitGenerator) else None


@lru_cache(1024)
def _names_in(code: CodeType) -> tuple[frozenset[str], frozenset[str]]:
    """Return the names of the globals and attributes that some code uses, and of those that it may create."""
    used = set(code.co_names)
    stored = set()
    if dis.opmap["STORE_ATTR"] in code.co_code[::2]:
        stored = {op.argval for op in dis.get_instructions(code) if op.opname == "STORE_ATTR"}
    if used & _NAMED_BY_TEXT:
        stored |= {text for text in code.co_consts if type(text) is str and text.isidentifier()}
    inner = [_names_in(each) for each in code.co_consts if type(each) is CodeType]
    return frozenset(used.union(stored, *(a for a, _ in inner))), frozenset(stored.union(*(b for _, b in inner)))


class _ReachabilitySearch:
    """Lists the references that some functions and objects reach, breadth first.

    Of an object or a module, it follows only the attributes whose names occur in the code that it has met.
    """

    def __init__(self, roots: list[object]) -> None:
        self.references: list[Reference] = []
        self._names: set[str] = set()
        self._stored: set[str] = set()
        self._parents: dict[int, Reference] = {}
        """A reference to each tuple."""
        self._seen: set[Any] = set()
        self._variables: set[Hashable] = set()
        """The addresses of the globals and closure cells that the code names."""
        self._objects: list[Any] = []
        self._waiting = deque(("self", root) for root in roots)
        while self._waiting and len(self.references) < _MOST_REFERENCES:
            while self._waiting and len(self.references) < _MOST_REFERENCES:
                self._enter(*self._waiting.popleft())
            for holder in self._objects:
                self._add_attributes(holder)
        if "rvs" in self._names:  # SciPy's distributions draw from NumPy's global generator.
            self._add("np.random", np.random.normal, "__self__")
        for reference in self.references:
            is_iterator = isinstance(reference.value, Iterator) and not isinstance(reference.value, IOBase)
            if is_iterator and (reference.address in self._variables or self._names & _ADVANCING):
                raise HiddenState(f"the iterator {reference.name}")
            if reference.value is datetime.datetime and self._names & {"now", "today", "utcnow"}:
                raise HiddenState("the date and time")

    def _add_attributes(self, holder: Any) -> None:
        """Add the attributes that the code names, and those that it may create."""
        attributes = getattr(holder, "__dict__", None)
        slots = _slots(holder)
        names = self._names.intersection(slots) | ((attributes or {}).keys() & self._names)
        for name in names if attributes is None else names | self._stored:
            self._add(name, holder if isinstance(holder, type) or name in slots else attributes, name)

    def _add(self, name: str, holder: Any, key: Any) -> None:
        if (id(holder), key) not in self._seen:
            self._seen.add((id(holder), key))
            self.references.append(reference := Reference(name, holder, key, self._parents.get(id(holder))))
            if type(reference.value) is tuple:
                self._parents.setdefault(id(reference.value), reference)
            if reference.value is not _ABSENT and not isinstance(reference.value, _IMMUTABLE):
                self._waiting.append((name, reference.value))

    def _enter(self, name: str, value: Any) -> None:
        """Queue what a value leads to. `name` is what messages call the value."""
        if id(value) in self._seen:
            return
        self._seen.add(id(value))
        if type(value) is FunctionType:
            self._enter_function(value)
        elif isinstance(value, dict | list | tuple):
            for key in islice(value if isinstance(value, dict) else range(len(value)), _MOST_ITEMS):
                self._add(name, value, key)
        elif type(value) is partial:
            self._waiting += [(name, part) for part in (value.func, value.args, value.keywords)]
        elif type(value) in (BuiltinMethodType, MethodWrapperType) and isinstance(
            value.__self__, (*_CONTAINERS, Iterator)
        ):
            self._names.add(value.__name__)
            self._add(name, value, "__self__")
        elif type(value) is MethodType or (callable(value) and isinstance(getattr(value, "__self__", 0), GENERATORS)):
            self._add(name, value, "__self__")
            self._waiting.append((name, getattr(value, "__func__", None)))
        elif isinstance(value, type):
            self._objects += [base for base in value.__mro__ if is_authors(base.__module__)]
        elif isinstance(value, ModuleType):
            if is_authors(value.__name__) or value.__name__ in ("numpy", "numpy.random", "random", "datetime"):
                self._objects.append(value)
        elif isinstance(value, _NAMESPACES) or is_authors(type(value).__module__):
            self._names.add("__call__")
            self._objects.append(value)
            self._waiting.append((name, type(value)))
        elif isinstance(value, property | staticmethod | classmethod):
            self._waiting.append((name, value.fget if isinstance(value, property) else value.__func__))

    def _enter_function(self, function: FunctionType) -> None:
        self._waiting.append((function.__name__, vars(function).get("__wrapped__")))
        if not is_authors(function.__globals__.get("__name__")):
            return
        code = function.__code__
        names, stored = _names_in(code)
        self._names |= names
        self._stored |= stored
        self._objects.append(function)
        for name in names:
            self._add(name, function.__globals__, name)
            self._variables.add((id(function.__globals__), name))
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            self._add(name, cell, "cell_contents")
            self._variables.add((id(cell), "cell_contents"))
        self._add("a default argument", function, "__defaults__")
        self._add("a default argument", function, "__kwdefaults__")


def _slots(holder: Any) -> Any:
    return getattr(type(holder), "__slots__", ())


def reachable_references(roots: list[object]) -> list[Reference]:
    """Return the references that some functions and objects reach.

    Raises `HiddenState` if they reach something that always changes, such as an iterator or the clock.
    """
    return _ReachabilitySearch(roots).references
