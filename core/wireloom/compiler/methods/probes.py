"""Traces a probe over replicas, so that a back end can reduce the recorded rows where they lie."""

import inspect
import math
import warnings
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from wireloom.backends.interface import Backend
from wireloom.backends.reducing import Reducer, Reduction
from wireloom.compiler.assemble.storage import Location, Locations
from wireloom.dynamics.failures import first_true
from wireloom.errors import DiagramError, FallbackWarning, SimulationError
from wireloom.ir.checks import Check
from wireloom.ir.node import Node, Shape, constant, rewrite, symbol
from wireloom.ir.primitives.elementwise import cast, minimum, where
from wireloom.ir.primitives.movement import pack, reshape, unpack
from wireloom.ir.primitives.reductions import reduce
from wireloom.ir.trees import leaves, mapped
from wireloom.model.blocks.block import Probe
from wireloom.tracer.tracing import HiddenState, Untraceable, trace_call, wrap

BLOCK_NUMBERS = 4096
"""A block of replicas has about so many inputs, which stay in the first level of the cache."""
SMALLEST_BLOCK = 16


@cache
def asks_for_counted(cls: type[Probe]) -> bool:
    """Tell whether a probe can leave replicas out of a summary, which lets it be traced on blocks of one size."""
    return "counted" in inspect.signature(cls.summarize).parameters and "counted" not in cls.spec.inputs


def summary_of(probe: Probe, inputs: Mapping[str, Any], replicas: int) -> dict[str, np.ndarray]:
    """Call a probe as NumPy, on replicas that all count."""
    counted = {"counted": np.ones(replicas, bool)} if asks_for_counted(type(probe)) else {}
    return type(probe).summarize(probe, **inputs, **counted)


class Portions(NamedTuple):
    """The numbers of replicas that shape a probe's program. Each is a power of 2."""

    piece: int
    """The most that go into one summary."""
    block: int
    """The most that are summarized at once, unless the summary is so large that it needs more."""
    run: int
    """How many are neighbours in the table of rows."""


def traced_probe(
    path: str, probe: Probe, inputs: Mapping[str, Locations], backend: Backend, portions: Portions
) -> "TracedProbe | None":
    """Return a probe as a program, or None if it is to run as NumPy."""
    cls = type(probe)
    if not (asks_for_counted(cls) and cls.traced and any(math.prod(place.shape) for place in leaves(inputs))):
        return None
    try:
        return TracedProbe(path, probe, inputs, backend, portions)
    except (Untraceable, HiddenState) as refusal:
        message = f"Probe {path!r}: it cannot be compiled, so it runs as NumPy, which is slower. {refusal}"
        warnings.warn(message, FallbackWarning, stacklevel=1)
        return None


def _power_of_two_from(count: int) -> int:
    return 1 << (max(count, 1) - 1).bit_length()


class TracedProbe:
    """A probe's `summarize` and `merge` at one time, on summaries that are packed into vectors.

    The last element of such a vector is the number of the first check that has failed, or a number past all checks.
    """

    def __init__(
        self, path: str, probe: Probe, inputs: Mapping[str, Locations], backend: Backend, portions: Portions
    ) -> None:
        self.path = path
        self._probe = probe
        self._checks: list[Check] = []
        columns = np.concatenate([place.positions for place in leaves(inputs)])
        of_nobody = summary_of(probe, mapped(lambda place: np.empty((0, *place.shape, 1)), inputs), 1)
        self._shapes: dict[str, Shape] = {key: np.shape(array)[1:] for key, array in of_nobody.items()}
        size = self.size = sum(map(math.prod, self._shapes.values())) + 1
        in_cache = min(max(BLOCK_NUMBERS // len(columns), SMALLEST_BLOCK), portions.block)
        # A block has at least as many inputs as its summary has numbers, or merging would be most of the work.
        block = _power_of_two_from(min(max(in_cache, size // len(columns)), portions.piece))
        reduction = Reduction(columns, block, size, self._summarize(inputs, len(columns), block), self._merge(size))
        self.reducer = Reducer(backend, reduction, portions.piece, portions.run)

    def _summarize(self, inputs: Mapping[str, Locations], width: int, block: int) -> Callable[[Node, Node], Node]:
        values, counted = symbol((width, block)), symbol((block,), "b")
        places: list[Location] = leaves(inputs)
        parts = iter(unpack(reshape(values, (values.size,)), [(1, *place.shape, block) for place in places]))
        arguments = {**mapped(lambda place: next(parts), inputs), "counted": counted}
        summary = self._trace("summarize", (), arguments, constant(np.inf))
        return lambda given, counts: rewrite([summary], {values: given, counted: counts})[0]

    def _merge(self, size: int) -> Callable[[Node, Node], Node]:
        a, b = symbol((size,)), symbol((size,))
        shapes = [(1, *shape) for shape in self._shapes.values()]
        both = tuple(dict(zip(self._shapes, unpack(vector, shapes), strict=True)) for vector in (a, b))
        merged = self._trace("merge", both, {}, minimum(a[-1], b[-1]))
        return lambda first, second: rewrite([merged], {a: first, b: second})[0]

    def _trace(self, name: str, args: tuple[Any, ...], options: dict[str, Any], failed: Node) -> Node:
        """Return the vector that a method gives. `failed` is the number of a check that has failed before."""
        method = getattr(type(self._probe), name)
        summary, checks = trace_call(method, lambda: ((self._probe, *wrap(args)), wrap(options)))
        shapes = {key: (1, *shape) for key, shape in self._shapes.items()}
        if not isinstance(summary, dict) or mapped(np.shape, summary) != shapes:
            raise DiagramError(
                f"Probe {self.path!r}: it asks for 'counted', so {name!r} must return arrays that lead with time, "
                f"and whose shapes do not depend on the number of replicas. For one time they are {shapes}."
            )
        if checks:
            fails = pack([reduce("any", check.fails) for check in checks], "b")
            first = first_true(fails)
            failed = minimum(failed, where(first < len(checks), first + len(self._checks), np.inf))
            self._checks += checks
        return pack([*(cast(summary[key], "f") for key in shapes), failed])

    def unpacked(self, totals: np.ndarray) -> dict[str, np.ndarray]:
        """Return the summary whose times are the rows of an array, or raise the error of a check that has failed."""
        if self._checks and (failed := totals[:, -1].min()) < np.inf:
            error = self._checks[int(failed)].error
            raise SimulationError(f"Probe {self.path!r} failed: {error}") from error
        summary = {}
        start = 0
        for key, shape in self._shapes.items():
            end = start + math.prod(shape)
            summary[key] = totals[:, start:end].reshape(len(totals), *shape)
            start = end
        return summary
