"""Opens the delays in checkpoints of format 1, where each different delay had a history of its own."""

from typing import NamedTuple

import numpy as np
from numpy.polynomial import polynomial

from wireloom.compiler.assemble.delay_lines import DelayLine, signals_of
from wireloom.dynamics.loop.delay_ring import DEGREE
from wireloom.ir.transforms.packing import Packing
from wireloom.run.live.snapshots import NamedArrays

_NODES = -np.cos(np.linspace(0, np.pi, DEGREE + 1))
_FROM_VALUES = np.linalg.inv(polynomial.polyvander(_NODES, DEGREE))


class _Pieces(NamedTuple):
    """The pieces of one history, the oldest first."""

    starts: np.ndarray
    """The first is minus infinity if it stands for all time before the run."""
    headers: np.ndarray
    coefficients: np.ndarray
    """As (piece, power, element)."""
    awaited_orders: np.ndarray


def with_histories_shared(arrays: NamedArrays, lines: list[DelayLine]) -> NamedArrays:
    """Return the arrays with the histories numbered as the lines are, and joined where delays now share a line."""
    old: dict[int, NamedArrays] = {}
    upgraded = {}
    for name, array in arrays.items():
        match name.split("."):
            case ["delays", digits, field] if digits.isdigit():
                old.setdefault(int(digits), {})[field] = array
            case _:
                upgraded[name] = array
    for number, line in enumerate(lines):
        own = _joined(line, old) if len(line.groups) > 1 else old.get(min(line.groups), {})
        upgraded |= {f"delays.{number}.{field}": array for field, array in own.items()}
    return upgraded


def _joined(line: DelayLine, old: dict[int, NamedArrays]) -> NamedArrays:
    """Return one history that has a new piece wherever any of the old ones has."""
    size = line.store.packing.size
    histories = {number: _pieces(old[number]) for number in line.groups}
    filled_until = min(old[number]["filled_until"][0] for number in line.groups)
    starts = np.unique(np.concatenate([pieces.starts for pieces in histories.values()]))
    starts = starts[starts < filled_until]
    ends = np.append(starts[1:], filled_until)
    is_first = starts == -np.inf
    headers = np.zeros((len(starts), 4))
    headers[:, 0] = np.where(is_first, ends, starts)
    headers[:, 1] = np.where(is_first, 1.0, ends - starts)
    coefficients = np.zeros((len(starts), DEGREE + 1, size))
    orders = np.zeros((len(starts) + 1, size))
    for number, pieces in histories.items():
        elements = _elements(line, number)
        coefficients[:, :, elements] = _recut(pieces, starts, headers)
        is_kept = (pieces.awaited_orders > 0) & (pieces.starts <= filled_until)
        rows = np.searchsorted(starts, pieces.starts[is_kept])
        orders[rows[:, None], elements] = pieces.awaited_orders[is_kept, None]
        orders[-1, elements] = np.maximum(orders[-1, elements], old[number]["jump_orders"])
    headers[:, 2] = orders[:-1].max(axis=1, initial=0.0)

    # Only piece 0 may be read before its start.
    tail = int(len(starts) > 0 and not is_first[0])
    padding = (tail, (1 << (len(starts) + tail).bit_length()) - len(starts) - tail), (0, 0)
    hints = ("piece_length", "finest_share", "unlocated_jumps", "extrapolation")
    return {
        "headers": np.pad(headers, padding),
        "coefficients": np.pad(coefficients.reshape(len(starts), (DEGREE + 1) * size), padding),
        "element_orders": np.pad(orders[:-1], padding),
        "entering_orders": orders[-1],
        "jump_orders": orders[-1].max(keepdims=True),
        "jump_remainder": np.zeros(1),
        "filled_until": np.array([filled_until]),
        "tail": np.array([tail]),
        "head": np.array([tail + len(starts)]),
        "next_out": np.ones(size, np.int64),
        "cursors": np.zeros(size, np.int64),
    } | {name: old[min(line.groups)][name] for name in hints if name in old[min(line.groups)]}


def _pieces(history: NamedArrays) -> _Pieces:
    numbers = np.arange(history["tail"][0], history["head"][0])
    rows = numbers % len(history["headers"])
    headers = history["headers"][rows]
    return _Pieces(
        starts=np.where(numbers == 0, -np.inf, headers[:, 0]),
        headers=headers,
        coefficients=history["coefficients"].reshape(len(history["headers"]), DEGREE + 1, -1)[rows],
        awaited_orders=np.where(numbers >= history["next_out"][0], headers[:, 2], 0.0),
    )


def _elements(line: DelayLine, number: int) -> np.ndarray:
    """Return where the elements of an old history lie in the line."""
    packing = Packing({signal: signal.shape for signal in signals_of(line.groups[number])})
    elements = np.zeros(packing.size, int)
    for signal in packing.places:
        elements[packing.span(signal)] = range(line.store.packing.size)[line.store.packing.span(signal)]
    return elements


def _recut(pieces: _Pieces, starts: np.ndarray, headers: np.ndarray) -> np.ndarray:
    """Return the coefficients of a history on shorter pieces. Those are NaN where it has been forgotten."""
    holding = np.searchsorted(pieces.starts, starts, side="right") - 1
    own = pieces.headers[holding]
    offsets = (headers[:, :1] - own[:, :1]) + headers[:, 1:2] * (_NODES + 1) / 2
    powers = polynomial.polyvander(2 * offsets / own[:, 1:2] - 1, DEGREE)
    # Without the constant term, a constant signal stays exact.
    coefficients = _FROM_VALUES @ (powers[..., 1:] @ pieces.coefficients[holding, 1:])
    coefficients[:, 0] += pieces.coefficients[holding, 0]
    return np.where((holding >= 0)[:, None, None], coefficients, np.nan)
