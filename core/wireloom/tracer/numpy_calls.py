"""Calls of NumPy on traced arrays: which results are views, what is written in place, and whose fault an error is."""

# NumPy's stubs do not know that its functions take nodes.
# mypy: disable-error-code="call-overload, arg-type, type-var"

import operator
from collections.abc import Callable
from functools import partial
from typing import Any, NoReturn

import numpy as np

from wireloom.ir.checks import check
from wireloom.ir.node import CONSTANT, DTYPES, Node, constant
from wireloom.ir.numpy_api.indexing import fitted, gather, getitem
from wireloom.ir.operators import IMPLEMENTATIONS
from wireloom.ir.primitives.elementwise import is_number
from wireloom.ir.primitives.movement import as_node, broadcast_to, ravel, reshape, scatter_add
from wireloom.tracer.branches import current, refuse
from wireloom.tracer.mutable_elements import DynamicView, MutableElements
from wireloom.tracer.python_numbers import PythonNumber, as_python, is_python
from wireloom.tracer.traced_arrays import UNKNOWN_SIZE, Selection, Traced, map_nested, node_of, unwrap, wrap
from wireloom.tracer.untraceable import HiddenState, Untraceable, author_may_catch

_NAMED_OPERATIONS: dict[Any, Any] = {
    "getitem": operator.getitem,
    "setitem": operator.setitem,
    "stop_gradient": np.positive,
}
# The functions that return a view where they can. They are traced by applying them to the positions of the elements.
_VIEWS = {
    *("getitem", np.reshape, np.ravel, np.transpose, np.matrix_transpose, np.linalg.matrix_transpose, np.swapaxes),
    *(np.moveaxis, np.rollaxis, np.squeeze, np.expand_dims, np.flip, np.fliplr, np.flipud, np.rot90, np.diagonal),
    *(np.split, np.array_split, np.hsplit, np.vsplit, np.dsplit, np.broadcast_to, np.real),
    *(np.atleast_1d, np.atleast_2d, np.atleast_3d, np.lib.stride_tricks.sliding_window_view),
}
_SOMETIMES_VIEWS = {np.einsum, np.diag, np.diff, np.broadcast_arrays, np.linalg.matrix_power, np.conjugate, *_VIEWS}
# The default of each function's argument `copy`.
_COPIES_BY_DEFAULT = {np.array: True, np.astype: True, np.asarray: None, np.asanyarray: None}
# The functions that return an array of shape () where others return a scalar.
_NEVER_SCALAR = {np.array, np.asarray, np.zeros_like, np.ones_like, np.empty_like, np.full_like, np.full, np.where}
# What an empty array holds must not differ between two runs of a function.
_ZERO_FILLED = {np.empty: np.zeros, np.empty_like: np.zeros_like}
_RETURN_PYTHON_NUMBERS = {np.allclose, np.array_equal}
_PLAIN_OPERANDS = frozenset([Traced, PythonNumber, float, int, np.float64])
_TYPE_QUERIES = {np.isscalar, np.iterable, np.result_type}


def call(function: Any, args: tuple[Any, ...], options: dict[str, Any]) -> Any:
    """Trace one NumPy call: do what NumPy would do, raise what NumPy would raise, or refuse.

    `function` is a key of `IMPLEMENTATIONS`: a function, a pair (ufunc, method), or a name such as "getitem".
    """
    path = current.path
    checks = len(path.checks) if path else 0
    try:
        result = _perform(_ZERO_FILLED.get(function, function), args, dict(options))
    except (Untraceable, HiddenState):
        raise
    except Exception as error:
        # Python's complaint about one of our signatures would mean nothing to the author.
        reason = "" if isinstance(error, AttributeError) or "()" in str(error) else f": {str(error).rstrip('.')}"
    else:
        if path and len(path.checks) > checks and author_may_catch():
            if function in _WRITERS or "out" in options:
                refuse("It writes at a traced index inside `try` or `with`. Write outside it.")
            path.branch_on_checks(checks)
        return as_python(result) if function in _RETURN_PYTHON_NUMBERS else result
    _raise_or_refuse(function, args, options, reason)


def _numpy_function(function: Any) -> Callable[..., Any]:
    return getattr(*function) if isinstance(function, tuple) else _NAMED_OPERATIONS.get(function, function)


def _name(function: Any) -> str:
    return (
        f"{function[0].__name__}.{function[1]}" if isinstance(function, tuple) else _numpy_function(function).__name__
    )


def example(leaf: Any) -> Any:
    """Return a real value with the shape and type of a traced value, and with elements that NumPy will accept."""
    if not isinstance(leaf, Traced):
        return leaf.copy() if isinstance(leaf, np.ndarray) else leaf
    node = leaf.node
    value = np.array(node.attr) if node.op is CONSTANT else np.full(node.shape, node.kind != "i", node.dtype)
    return value if leaf.memory else value.item() if is_number(is_python(leaf), 1) else value[()]


def _raise_or_refuse(function: Any, args: tuple[Any, ...], options: dict[str, Any], reason: str) -> NoReturn:
    """After a call failed: raise NumPy's own error if NumPy rejects such arguments too, and otherwise refuse."""
    leaves = _leaves((args, options))
    if not any(isinstance(leaf, Selection) for leaf in leaves):
        try:
            _numpy_function(function)(*map_nested(example, args), **map_nested(example, options))
        except (ValueError, TypeError, IndexError) as error:
            # These errors can come from the made-up values: a singular matrix, a size of 0.
            made_up = isinstance(error, np.linalg.LinAlgError) or (
                function not in _NAMED_OPERATIONS
                and any(_is_unknown(leaf) and leaf.dtype.kind == "i" for leaf in leaves)
            )
            if not made_up or not any(map(_is_unknown, leaves)):
                if current.path:
                    current.path.numpy_errors.append(error)
                raise
    refuse(f"{_name(function)} is not traced with these arguments{reason}.")


def _leaves(tree: Any) -> list[Any]:
    found: list[Any] = []
    map_nested(found.append, tree)
    return found


def _is_unknown(leaf: Any) -> bool:
    return isinstance(leaf, Selection | Node) or (isinstance(leaf, Traced) and leaf.node.op is not CONSTANT)


def _plain(tree: Any) -> Any:
    """Replace constant traced values with their NumPy arrays, which are read-only."""
    return map_nested(lambda leaf: leaf.node.attr if isinstance(leaf, Traced) else leaf, tree)


def _perform(function: Any, args: tuple[Any, ...], options: dict[str, Any]) -> Any:
    """Dispatch a call: to a write in place, a view, a masked selection, NumPy itself for constants, or the nodes."""
    if function in _WRITERS:
        return _WRITERS[function](*args, **options)
    if type(function) is np.ufunc and len(args) == function.nin and not options and _are_plain_operands(args):
        return _on_nodes(function, args, options, [arg for arg in args if isinstance(arg, Traced) and arg.memory])
    if isinstance(function, np.ufunc) and len(args) > function.nin:
        args, options["out"] = args[: function.nin], args[function.nin :]
    if (out := options.pop("out", None)) is not None:
        return _call_with_out(out, function, args, options)
    first = args[0] if args else None
    if isinstance(first, Traced) and first.memory:
        if (
            function in _VIEWS
            and not any(map(_is_unknown, _leaves((args[1:], options))))
            and _has_one_array(function, args)
        ):
            return _through_positions(function, first, _plain(args[1:]), _plain(options))
        if function in _COPIES_BY_DEFAULT and _needs_no_copy(function, *args, **options):
            return first
    if function in _TYPE_QUERIES:
        return function(*map_nested(example, args))
    leaves = _leaves((args, options))
    if any(isinstance(leaf, Selection) for leaf in leaves):
        return _on_selections(function, args, options)
    arrays = [leaf for leaf in leaves if isinstance(leaf, np.ndarray) or (isinstance(leaf, Traced) and leaf.memory)]
    if not any(map(_is_unknown, leaves)):
        return _as_traced(_numpy_function(function)(*_plain(args), **_plain(options)), arrays)
    if function == "getitem" and (mask := _unknown_mask(args[1])) is not None:
        if mask.shape != args[0].shape:
            refuse(UNKNOWN_SIZE)
        return Selection(args[0].node, mask)
    if function == "getitem" and _picks_once(args[1]):
        return _dynamic_view(args[0], unwrap(args[1]))
    return _on_nodes(function, args, options, arrays)


def _are_plain_operands(args: tuple[Any, ...]) -> bool:
    """Tell whether some arguments are only numbers and traced values, not all known. Most calls are such."""
    return _PLAIN_OPERANDS.issuperset(map(type, args)) and any(map(_is_unknown, args))


def _picks_once(key: Any) -> bool:
    """Tell whether a key is free of index arrays, so that it gives a view and names no element twice."""
    return all(
        type(entry) is slice or not (isinstance(entry, list | tuple) or np.ndim(entry))
        for entry in (key if type(key) is tuple else [key])
    )


def _dynamic_view(array: Traced, key: Any) -> Any:
    """Index an array with a key that holds a traced integer. Writes to the result reach the array."""
    node = getitem(array.node, key)
    if array.memory is None or not node.shape:
        return wrap(node)
    return Traced(DynamicView(node, array.memory, lambda: getitem(array.node, key), partial(_set_item, array, key)))


def _has_one_array(function: Any, args: tuple[Any, ...]) -> bool:
    return len(args) == 1 or function not in (np.atleast_1d, np.atleast_2d, np.atleast_3d)


def _needs_no_copy(function: Any, array: Traced, dtype: Any = None, **options: Any) -> bool:
    if options.pop("copy", _COPIES_BY_DEFAULT[function]) or (dtype is not None and np.dtype(dtype) != array.dtype):
        return False
    return not options or refuse(f"{_name(function)} is not traced with {', '.join(options)} unless it copies.")


def _is_row_major(array: Any) -> bool:
    if isinstance(array, np.ndarray):
        return array.flags.c_contiguous
    return array.ndim < 2 or (
        array.memory.row_major and (array.selection is None or array.selection.flags.c_contiguous)
    )


def _through_positions(function: Any, array: Traced, args: tuple[Any, ...], options: dict[str, Any]) -> Any:
    """Call NumPy on the positions of the elements. That tells where they go, and whether the result is a view."""
    memory: Any = array.memory
    if function in (np.reshape, np.ravel):
        if {"K", "A"} & {str(item) for item in (*args, *options.values())}:
            refuse("A traced array has no order in memory. Use the order 'C' or 'F'.")
        memory.aliased |= not memory.row_major

    def result(positions: Any) -> Any:
        if not isinstance(positions, np.ndarray):
            return wrap(memory.element(int(positions)))
        if np.may_share_memory(positions, memory.positions):
            return Traced(memory, positions)
        copy = MutableElements(gather(memory.whole(), positions), positions.flags.c_contiguous and memory.row_major)
        copy.aliased = memory.aliased and function in (np.reshape, np.ravel)
        return Traced(copy)

    return map_nested(result, _numpy_function(function)(array.positions, *args, **options))


def _mark_aliased(arrays: list[Any]) -> None:
    for array in arrays:
        if isinstance(array, Traced) and array.memory:
            array.memory.aliased = True


def _as_traced(results: Any, arguments: list[Any]) -> Any:
    """Wrap the arrays that NumPy made from constants as `Traced`, so that traced values can be written to them."""

    def as_traced(result: Any) -> Any:
        if type(result) is not np.ndarray or result.dtype not in DTYPES.values():
            return result
        array = Traced(MutableElements(constant(result), result.flags.c_contiguous))
        if shared := [argument for argument in arguments if np.may_share_memory(_plain(argument), result)]:
            _mark_aliased([array, *shared])
        return array

    return results if type(results) is np.ndarray and results.dtype == object else map_nested(as_traced, results)


def _on_nodes(function: Any, args: tuple[Any, ...], options: dict[str, Any], arrays: list[Any]) -> Any:
    """Call a function's implementation on nodes, and wrap the results. `arrays` are the arguments that are arrays."""
    if function not in IMPLEMENTATIONS:
        if function in (bool, round):
            raise TypeError("it needs a scalar")
        refuse(f"{_name(function)} is not traced. The manual's page on tracing lists what is.")
    args = tuple(map(node_of, args)) if isinstance(function, np.ufunc) else unwrap(args)
    results = IMPLEMENTATIONS[function](*args, **(options and unwrap(options)))
    # An index array can reorder the axes in memory too.
    row_major = function != "getitem" and function is not np.einsum and all(map(_is_row_major, arrays))
    if function is np.copy and options.get("order") == "C":
        row_major = True

    def as_traced(node: Any) -> Any:
        if not isinstance(node, Node) or not (node.shape or function in _NEVER_SCALAR):
            return wrap(node)
        array = Traced(MutableElements(node, row_major or node.ndim < 2))
        if function in _SOMETIMES_VIEWS and (shared := _may_be_viewed(function, node, args, arrays)):
            _mark_aliased([array, *shared])
        return array

    return map_nested(as_traced, results)


def _may_be_viewed(function: Any, result: Node, args: tuple[Any, ...], arrays: list[Any]) -> list[Any]:
    """Return the arguments of which NumPy may return a view, where the tracer returns a copy."""
    if function == "getitem":
        return []
    if function is np.einsum:
        return arrays if len(args) == 2 else []
    if function is np.diag:
        return arrays if result.ndim == 1 else []
    if function in (np.diff, np.linalg.matrix_power, np.conjugate):
        return arrays if result is args[0] else []
    return arrays


def _writable(array: Any) -> MutableElements:
    """Return the memory of an array that the function may write to, or refuse."""
    if not isinstance(array, Traced):
        refuse("It writes a traced value to an array that the method did not make. Write to np.array(that array).")
    if array.memory is None or (array.selection is not None and not array.selection.flags.writeable):
        refuse("It writes to a scalar or to a read-only view. Write to np.array(that value).")
    return array.memory


def _call_with_out(out: Any, function: Any, args: tuple[Any, ...], options: dict[str, Any]) -> Any:
    (target,) = out if isinstance(out, tuple) else (out,)
    mask = options.pop("where", True) if isinstance(function, np.ufunc) else True
    result = _perform(function, args, options)
    if isinstance(target, np.ndarray) and not _is_unknown(result) and not _is_unknown(mask):
        np.copyto(target, _plain(result), where=_plain(mask))
    else:
        _copy_to(target, broadcast_to(node_of(result), target.shape), where=mask)
    return target


def _copy_to(dst: Any, src: Any, *, where: Any = True) -> None:
    memory = _writable(dst)
    source = node_of(src)
    if not np.can_cast(source.dtype, dst.dtype, "same_kind"):
        raise TypeError(f"{source.dtype} does not fit into {dst.dtype}")
    memory.write(dst.selection, source if where is True else np.where(node_of(where), source, dst.node))


def _unknown_mask(key: Any) -> Node | None:
    return key.node if isinstance(key, Traced) and key.dtype == bool and _is_unknown(key) else None


def _same(a: Node, b: Node) -> bool:
    return a is b or (current.path is not None and current.path.intern(a) is current.path.intern(b))


def _set_item(array: Any, key: Any, value: Any) -> None:
    memory = _writable(array)
    entries = list(key) if isinstance(key, tuple) else [key]
    masks = [i for i, entry in enumerate(entries) if _unknown_mask(entry) is not None]
    if len(masks) == 1 and all(type(entry) in (int, slice) for i, entry in enumerate(entries) if i != masks[0]):
        (place,) = masks
        mask = entries[place].node
        entries[place] = slice(None)
        if mask.ndim != 1 and len(entries) > 1:
            refuse(UNKNOWN_SIZE)
        part = array[tuple(entries)] if len(entries) > 1 else array
        return _set_masked(part, mask, sum(type(entry) is slice for entry in entries[:place]), value)
    if any(map(_is_unknown, _leaves(key))):
        memory.write(getitem(constant(array.positions), unwrap(key)), node_of(value), _picks_once(key))
    else:
        memory.write(array.positions[_plain(key)], node_of(value))


def _set_masked(array: Traced, mask: Node, axis: int, value: Any) -> None:
    """Do array[mask] = value, for a traced mask whose first axis is the array's `axis`."""
    trailing = array.ndim - axis - mask.ndim
    if mask.shape != array.shape[axis : axis + mask.ndim]:
        raise IndexError("the mask does not match the array")
    if isinstance(value, Selection):
        if mask.shape != array.shape or not _same(mask, value.mask):
            refuse(UNKNOWN_SIZE)
        value = value.node
    elif (value := node_of(value)).ndim > trailing and value.size > 1:
        refuse(UNKNOWN_SIZE)
    value = fitted(value, array.shape, array.dtype.kind)
    _writable(array).write(array.selection, np.where(reshape(mask, mask.shape + (1,) * trailing), value, array.node))


def _fill_diagonal(a: Any, val: Any) -> None:
    if a.ndim != 2:
        raise TypeError("it needs a matrix")
    diagonal = np.arange(min(a.shape))
    _set_item(a, (diagonal, diagonal), np.resize(node_of(val), diagonal.size))


def _add_at(a: Any, indices: Any, b: Any) -> None:
    memory = _writable(a)
    positions = getitem(constant(a.positions), unwrap(indices))
    whole = memory.whole()
    added = scatter_add(ravel(broadcast_to(node_of(b), positions.shape)), ravel(positions), whole.size)
    memory.write(None, whole + reshape(added, whole.shape))


def _piecewise(x: Any, condlist: Any, funclist: Any, *args: Any, **options: Any) -> Any:
    x = call(np.array, (x,), {})
    result = call(np.zeros_like, (x,), {})
    conditions = list(condlist) if isinstance(condlist, list | tuple) or np.ndim(condlist) > x.ndim else [condlist]
    if len(funclist) == len(conditions) + 1:
        conditions.append(~call(np.any, (conditions,), {"axis": 0}))
    for condition, piece in zip(conditions, funclist, strict=True):
        result[condition] = piece(x[condition], *args, **options) if callable(piece) else piece
    return result


_WRITERS: dict[Any, Callable[..., Any]] = {
    np.piecewise: _piecewise,
    "setitem": _set_item,
    np.copyto: _copy_to,
    np.fill_diagonal: _fill_diagonal,
    (np.add, "at"): _add_at,
}
_NEUTRAL: dict[Any, Any] = {np.sum: False, np.prod: True, np.any: False, np.all: True, np.mean: False}
_NEUTRAL |= {np.min: np.inf, np.max: -np.inf}


def _on_selections(function: Any, args: tuple[Any, ...], options: dict[str, Any]) -> Any:
    """Trace a call on x[mask]: a reduction, or an elementwise function of selections that have one mask."""
    masks = [arg.mask for arg in args if isinstance(arg, Selection)]
    if options or not masks or not all(_same(masks[0], mask) for mask in masks):
        refuse(UNKNOWN_SIZE)
    if function in _NEUTRAL and len(args) == 1:
        return wrap(_fold_selected(function, args[0].node, masks[0]))
    elementwise = function in (np.where, np.clip) or (isinstance(function, np.ufunc) and not function.signature)
    if not elementwise or any(not isinstance(arg, Selection) and np.ndim(arg) for arg in args):
        refuse(UNKNOWN_SIZE)
    nodes = [arg.node if isinstance(arg, Selection) else None if arg is None else node_of(arg) for arg in args]
    return Selection(as_node(function(*nodes)), masks[0])


def _fold_selected(function: Any, x: Node, mask: Node) -> Node:
    """Reduce x[mask], by giving the elements outside the mask the reduction's neutral value."""
    filled = np.where(mask, x, _NEUTRAL[function])
    if function in (np.min, np.max):
        check(~mask.any(), ValueError(f"The {function.__name__} of x[mask] needs an element, but the mask picks none."))
        return function(filled).astype(x.dtype)
    return filled.sum() / mask.sum() if function is np.mean else function(filled)
