"""Checks what a method returns, and words the errors in a method for its author."""

import dis
import inspect
from functools import lru_cache
from itertools import pairwise
from types import CodeType

from wireloom.compiler.schedule.tasks import BlockState, Task
from wireloom.errors import DiagramError, WireloomError, did_you_mean, reworded, with_full_stop
from wireloom.ir.primitives.movement import broadcast_to
from wireloom.ir.trees import Tree, described, leaves, mapped, outline
from wireloom.model.sizes import TooLargeError, check_size
from wireloom.tracer.untraceable import HiddenState, authors_entry, traceback_at

_NEEDS_AN_ARRAY = ("matmul", "indices", "scalar", "0-d", "unpack", "not iterable", "len()", "index(es)", "dimension")
"""Words in the messages of NumPy and Python that suggest a scalar was used as an array."""
_MOST_LISTED_INPUTS = 6


def states_set(task: Task, value: Tree) -> list[tuple[BlockState, Tree]]:
    """Check what a method returned, and return the states that it sets, each with its new value."""
    for leaf in leaves(value):
        if leaf.shape:
            check_size(leaf.shape)
    if task.role in ("reset", "adjust") and not value and _return_lines(task) == set():
        raise DiagramError("It returns nothing. Return a dict, as in {'x': -x}; changing an argument has no effect.")
    if task.role == "reset":
        return _entries(value, {state.name: state for state in task.sets})
    if task.role == "adjust":
        for state, given in _entries(value, {state.path: state for state in task.trained}):
            try:
                mapped(lambda leaf, step: broadcast_to(step, leaf.shape), state.value, given)
            except ValueError:
                shapes = f"{described(given)} to {state.path!r}, which has {described(state.value)}"
                raise DiagramError(f"It adds the shape {shapes}.") from None
        return []
    if task.role == "probe":
        return []
    if value is None:
        raise DiagramError("It returns nothing. Add a return statement.")
    if isinstance(value, dict):
        if not task.sets:
            raise DiagramError("It returns a dict, but a signal is one array. Write an output for each entry.")
        _check_entries(value)
    elif not value.size and not task.sets:
        raise DiagramError(f"It gives the shape {value.shape}, but a signal needs at least one element.")
    return [(state, value) for state in task.sets]


def _entries(value: Tree, states: dict[str, BlockState]) -> list[tuple[BlockState, Tree]]:
    """Pair the entries of a returned dict with the states that they name."""
    if not isinstance(value, dict):
        raise DiagramError(f"It must return a dict whose keys are among: {', '.join(states)}.")
    for name in value:
        if name not in states:
            hint = did_you_mean(str(name), states)
            raise DiagramError(f"It sets {name!r}, which is not among: {', '.join(states)}.{hint}")
    _check_entries(value)
    return [(states[name], given) for name, given in value.items()]


def _check_entries(value: dict[str, Tree]) -> None:
    for key, item in value.items():
        if item is None:
            raise DiagramError(f"It returns None for {key!r}. Give that entry a number or an array.")
        if isinstance(item, dict):
            _check_entries(item)


def explained(task: Task, error: Exception) -> DiagramError:
    """Turn an exception from a task into the user's error, with a traceback that ends in the author's line."""
    if isinstance(error, WireloomError) and str(error).startswith("Block "):
        return reworded(error, str(error))
    spec = type(task.block.block).spec
    if isinstance(error, WireloomError | HiddenState):
        text = str(error)
    elif isinstance(error, TooLargeError):
        text = f"{str(error).capitalize()}."
    else:
        text = f"{type(error).__name__}: {with_full_stop(str(error).strip())}"
        text += "".join(
            f" {need.path} has the shape {described(need.signal)}." for need in task.needs[:_MOST_LISTED_INPUTS]
        )
        if "integer" in text and set(spec.params) - set(spec.states):
            text += " A wl.Param holds floats: declare a size or an index as a field of type int."
    scalars = [state.path for each in (task, *task.needs) for state in each.states if outline(state.value) == ()]
    if scalars and any(word in text for word in _NEEDS_AN_ARRAY):
        text += f" If the state {scalars[0]} is meant to be an array, give it a first value of that shape."
    if task.method is None or text.startswith(("Its input", "Its field", "Its '")):
        return reworded(error, f"Block {task.block.path!r}: {text}")
    reported = DiagramError(f"Block {task.block.path!r}, method {task.method.name!r}: {text}")
    if entry := authors_entry(error):
        entry.tb_next = None
        return reported.with_traceback(error.__traceback__)
    if (code := _code(task)) is None:
        return reported
    lines = _return_lines(task)
    line = min(lines) if lines and len(lines) == 1 else code.co_firstlineno
    return reported.with_traceback(traceback_at(code.co_filename, line, code.co_name))


def _code(task: Task) -> CodeType | None:
    return getattr(inspect.unwrap(task.method.function), "__code__", None) if task.method else None


def _return_lines(task: Task) -> frozenset[int] | None:
    """Return the lines at which a method returns something other than a plain None, if it is written in Python."""
    code = _code(task)
    return None if code is None else _lines_that_return(code)


@lru_cache(64)
def _lines_that_return(code: CodeType) -> frozenset[int]:
    lines = set()
    for before, op in pairwise(dis.get_instructions(code)):
        given = before if op.opname == "RETURN_VALUE" else op
        if op.opname in ("RETURN_VALUE", "RETURN_CONST") and not ("CONST" in given.opname and given.argval is None):
            lines.add((op.positions and op.positions.lineno) or code.co_firstlineno)
    return frozenset(lines)
