"""Finds what functions change outside themselves, and whether a result depends on that."""

import io
import logging
import sys
from collections import Counter, deque
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import (
    AbstractContextManager,
    ExitStack,
    contextmanager,
    nullcontext,
    redirect_stderr,
    redirect_stdout,
    suppress,
)
from functools import partial
from typing import Any, NamedTuple, TypeVar

from wireloom.ir.node import CONSTANT
from wireloom.tracer.reachable_state import GENERATORS, Reference, reachable_references
from wireloom.tracer.untraceable import HiddenState

_Result = TypeVar("_Result")
AroundPath = Callable[[], AbstractContextManager[object]]
"""Makes the context in which a function runs along one of its paths."""
_MOST_STATES = 16
"""From how many states of its flags and caches a function is traced. A latch shows in the first two."""
_MOST_RETRACED = 8
"""How many traces of one function are made again from emptied caches, which may be slow to fill."""


class _AcceptedTrace(NamedTuple):
    """A trace, and the means to test what it depends on."""

    owner: object
    roots: list[object]
    tested: set[Hashable]
    """The addresses of the references that the trace is known not to depend on."""
    repeat: Callable[[AroundPath], bool]
    """Traces again, and tells whether the result is the same."""

    def agrees(self, poisoned: Iterable[Reference] = (), around_path: AroundPath = nullcontext) -> bool:
        """Trace again with some references poisoned, and tell whether the result is the same."""
        references = _by_address(poisoned).values()

        @contextmanager
        def poisoned_afresh() -> Iterator[None]:
            # One path may overwrite the poison that the next would read.
            with around_path(), ExitStack() as stack:
                for reference in references:
                    stack.enter_context(reference.poisoned())
                yield

        try:
            return self.repeat(poisoned_afresh)
        except Exception:
            return False

    def agrees_from(self, start: list[Reference], poisoned: list[Reference]) -> bool:
        """Tell whether every path gives the same result from these snapshots, and from the states that it leads to.

        That holds for a cache, and does not for a latch.
        """
        present = [reference.renewed() for reference in start]
        states = [start]
        seen = {_outline(start)}

        @contextmanager
        def starting_from(state: list[Reference]) -> Iterator[None]:
            _restore(state)
            yield
            left = [reference.renewed() for reference in state]
            if _outline(left) not in seen and len(states) < _MOST_STATES:
                seen.add(_outline(left))
                states.append(left)

        try:
            return all(self.agrees(poisoned, partial(starting_from, state)) for state in states)
        finally:
            _restore(present)


class _Writes:
    """Notes which references any path changes, even if a later path changes them back."""

    def __init__(self, references: list[Reference]) -> None:
        self._references = references
        self.changed: list[Reference] = []
        self.paths = 0

    @contextmanager
    def around_path(self) -> Iterator[None]:
        yield
        self.paths += 1
        noted = set(self.changed)
        self.changed = [reference for reference in self._references if reference in noted or reference.changed()]


class SideEffects:
    """What the functions of one program change outside themselves. One function may write what another reads."""

    def __init__(self) -> None:
        self._changing: dict[Hashable, Reference] = {}
        """What changes again and again, like a counter or a log."""
        self._set_once: dict[Hashable, Reference] = {}
        """What changed in one trace and then stayed, like a cache or a flag, with its snapshot from before."""
        self._traces: list[_AcceptedTrace] = []
        self._watched: set[int] = set()

    def traced_without_state(
        self,
        trace: Callable[[AroundPath], _Result],
        same: Callable[[_Result, _Result], bool],
        roots: list[object],
        owner: object,
    ) -> _Result:
        """Return the result of `trace`, or raise `HiddenState` if it depends on something that changes between calls.

        The function is traced a second time, and the results are compared by `same`. If it changes anything that is
        reachable from `roots`, it is traced further to see whether it reads that.
        """
        references = reachable_references(roots)
        writes = _Writes(references)
        try:
            first = trace(writes.around_path)
            accepted = _AcceptedTrace(owner, roots, set(), lambda around_path: same(first, trace(around_path)))
            self._refuse_own_state(accepted, writes)
        except Exception:
            # The function may be traced anew or called on real values next, and must find what it found this time.
            _restore(references)
            raise
        for reference in writes.changed:
            # A cache must not keep traced arrays. A log keeps its entries, since they are what the author asked for.
            is_log = reference.address in self._changing or isinstance(reference.value, list | deque)
            if reference.traced_values() and not is_log:
                reference.restore()
        self._traces.append(accepted)
        return first

    def _refuse_own_state(self, trace: _AcceptedTrace, writes: _Writes) -> None:
        """Raise `HiddenState` if a function reads what its first trace has written. Otherwise note those writes."""
        changed = writes.changed
        for reference in changed:
            if isinstance(reference.value, GENERATORS):
                raise HiddenState(f"a random generator that outlives the call ({reference.name})")
        changing = [each for each in changed if any(value.node.op is not CONSTANT for value in each.traced_values())]
        later = _Writes(reachable_references(trace.roots) if changed else [])
        repeats = trace.agrees(around_path=later.around_path)
        changing += later.changed
        if not repeats or (changing and not trace.agrees(changing)):
            raise HiddenState(f"{_names(changing or changed)}, which changes from call to call")
        addresses = _by_address(changing)
        set_once = [reference for reference in changed if reference.address not in addresses]
        # With a single path, the two traces were those from before and after the change.
        if set_once and writes.paths > 1 and not trace.agrees_from(set_once, changing):
            raise HiddenState(f"{_names(set_once)}, which one call sets and a later one reads")
        self._changing |= addresses
        self._set_once = _by_address(set_once) | self._set_once
        trace.tested.update(addresses, _by_address(set_once))

    @contextmanager
    def watching(self, key: object, roots: list[object]) -> Iterator[None]:
        """Note the numbers and arrays that a call on real values writes.

        Only the first call for each key is watched.
        """
        references: list[Reference] = []
        if id(key) not in self._watched:
            self._watched.add(id(key))
            with suppress(HiddenState):
                references = reachable_references(roots)
        yield
        self._changing |= _by_address(reference for reference in references if reference.rewritten())

    def dependent(self) -> tuple[Any, HiddenState] | None:
        """Find a trace that depends on what another function changes. Return its owner and the error, or None."""
        retraced = Counter[int]()
        for trace in self._traces if self._changing or self._set_once else ():
            reached = _by_address(reachable_references(trace.roots))
            changing = [reached[address] for address in reached if address in self._changing]
            set_once = [self._set_once[at] for at in reached if at in self._set_once and at not in self._changing]
            culprits = []
            if _by_address(changing).keys() - trace.tested and not trace.agrees(changing):
                culprits = changing
            elif _by_address(set_once).keys() - trace.tested and retraced[id(trace.roots[0])] < _MOST_RETRACED:
                retraced[id(trace.roots[0])] += 1
                # A cache may span references that this function does not reach, so all are put back together.
                start = [each for at, each in self._set_once.items() if at not in self._changing]
                culprits = [] if trace.agrees(changing) and trace.agrees_from(start, changing) else set_once
            if culprits:
                _restore(self._set_once.values())
                return trace.owner, HiddenState(f"{_names(culprits)}, which another method changes")
        return None


def _by_address(references: Iterable[Reference]) -> dict[Hashable, Reference]:
    return {reference.address: reference for reference in references}


def _names(references: Iterable[Reference]) -> str:
    return ", ".join(sorted({reference.name for reference in references})) or "something"


def _outline(references: list[Reference]) -> Hashable:
    return tuple(reference.outline() for reference in references)


def _restore(references: Iterable[Reference]) -> None:
    for reference in references:
        if reference.changed():
            reference.restore()


@contextmanager
def effects_undone(roots: list[object]) -> Iterator[None]:
    """Hide a trace from the author: silence output, logging and the debugger, and undo changes to reachable state."""
    references = reachable_references(roots)
    if any(isinstance(reference.value, (*GENERATORS, io.IOBase)) for reference in references):
        raise HiddenState("a random generator or an open file, whose changes cannot be put back")
    debugger = sys.gettrace()
    level = logging.root.manager.disable
    sys.settrace(None)
    logging.disable()
    try:
        with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
            yield
    finally:
        _restore(references)
        logging.disable(level)
        sys.settrace(debugger)
