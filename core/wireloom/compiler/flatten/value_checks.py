"""Lets each block's `check` see the values that parameters give its fields, after the diagram has been flattened."""

import contextlib
import hashlib
import itertools
import math
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from wireloom.compiler.flatten.block_errors import ErrorsInBlock
from wireloom.compiler.flatten.names import Source
from wireloom.errors import DiagramError, quoted, with_full_stop
from wireloom.host.cache import Cache
from wireloom.host.threads import on_threads
from wireloom.model.blocks.block import Block
from wireloom.model.parameters import Choice, Distribution, Values

FIRST_DRAWS = 8
"""So many replicas are always checked. They show a fault that most draws have, such as not being a whole number."""
BATCH_ELEMENTS = 2**16
"""Replicas are checked in batches of about so many values, which bounds the memory."""
KEPT_BATCHES = 256
"""So many batches that have passed are remembered, so that a rerun need not check them again."""

Lookup = Callable[[str], np.ndarray]
"""Returns the value of a parameter that is no formula."""


class FieldCheck(NamedTuple):
    """A block that has a `check`, and its fields that are formulas over parameters."""

    path: str
    block: Block
    formulas: dict[str, Source]


class ValueChecker:
    """Runs the checks of a flat diagram on other values of its parameters."""

    def __init__(self, checks: Sequence[FieldCheck], parameters: Mapping[str, object]) -> None:
        self._derived = {name: value for name, value in parameters.items() if isinstance(value, Source)}
        roots: dict[str, set[str]] = {}
        for name in parameters:  # in dependency order
            source = self._derived.get(name)
            roots[name] = {name} if source is None else {r for ref in source.refs.values() for r in roots[ref.name]}
        self._groups: dict[tuple[str, ...], list[FieldCheck]] = {}
        """The checks, by the parameters that they depend on. None of those is a formula."""
        for check in checks:
            names = {r for source in check.formulas.values() for ref in source.refs.values() for r in roots[ref.name]}
            self._groups.setdefault(tuple(sorted(names)), []).append(check)
        self.parameters = frozenset(name for names in self._groups for name in names)
        """The parameters that any check depends on."""
        self._passed = Cache(KEPT_BATCHES)

    def check_changed(self, changed: Collection[str], lookup: Lookup) -> None:
        """Run the checks that depend on the changed parameters, on one set of values."""
        for names, checks in self._groups.items():
            if any(name in changed for name in names):
                values = {name: lookup(name) for name in names}
                for check in checks:
                    self._run(check, values, [name for name in names if name in changed])

    def check_replicas(
        self,
        parameters: Mapping[str, Any],
        replicas: range,
        drawn: Callable[[str, int, int], np.ndarray],
        threads: int,
    ) -> None:
        """Run the checks that depend on parameters whose values differ between replicas.

        Each combination of listed values is checked. A call of Python for each draw would take longer than the run, so
        of the other replicas only the first few are checked, and those in which a value is extreme.
        `drawn(name, first, count)` returns a parameter's values in some replicas. So many threads call it at once.
        """

        def draw_batch(names: tuple[str, ...], size: int, first: int) -> dict[str, np.ndarray]:
            return {name: drawn(name, first, min(size, replicas.stop - first)) for name in names}

        for names in self._groups:
            varied = [name for name in names if isinstance(parameters[name], Distribution)]
            if not varied:
                continue
            listed = [name for name in varied if isinstance(parameters[name], Values | Choice)]
            width = sum(max(math.prod(parameters[name].shape), 1) for name in names)
            size = max(BATCH_ELEMENTS // width, 1)
            firsts = replicas[::size]
            batches = on_threads(partial(draw_batch, names, size), firsts, min(threads, len(firsts)))
            with contextlib.closing(batches):
                for batch in batches:
                    self._check_batch_once(batch, varied, listed)

    def _check_batch_once(self, batch: dict[str, np.ndarray], varied: list[str], listed: list[str]) -> None:
        """Check a batch of replicas, unless the same values have passed before."""

        def passes() -> bool:
            count = len(batch[varied[0]])
            chosen = {*range(min(count, FIRST_DRAWS)), *_distinct_rows([batch[name] for name in listed])}
            for check in self._groups[tuple(batch)]:
                extreme = self._extreme_rows(check, batch, varied) if len(listed) < len(varied) else ()
                for row in sorted(chosen.union(extreme)):
                    self._run(check, {name: values[row] for name, values in batch.items()}, varied)
            return True

        if not listed:  # Hashing the draws would take longer than checking them.
            passes()
            return
        digests = [hashlib.blake2b(batch[n][: None if n in varied else 1].tobytes()).digest() for n in batch]
        self._passed.get((*batch, *listed, *digests), passes)

    def _extreme_rows(self, check: FieldCheck, batch: dict[str, np.ndarray], varied: list[str]) -> list[int]:
        """Return the replicas in which a parameter, a field, or the gap between two fields is least or greatest."""
        count = len(batch[varied[0]])
        if count <= FIRST_DRAWS:
            return []
        columns = {name: np.moveaxis(values, 0, -1) if name in varied else values[0] for name, values in batch.items()}
        fields = []
        for source in check.formulas.values():
            # With the replicas along a last axis, most formulas work on all at once. The others are left out.
            with contextlib.suppress(ValueError, TypeError, IndexError):
                if np.shape(value := self._evaluate(source, columns))[-1:] == (count,):
                    fields.append(value)
        gaps = [a - b for a, b in itertools.combinations(fields, 2) if a.shape == b.shape]
        measures = [*(columns[name] for name in varied), *fields, *gaps]
        return [int(find(measure)) % count for measure in measures if measure.size for find in (np.argmin, np.argmax)]

    def _evaluate(self, source: Source, values: dict[str, np.ndarray]) -> np.ndarray:
        """Compute a formula. The parameters that are formulas themselves are added to `values`."""

        def lookup(name: str) -> np.ndarray:
            path = source.refs[name].name
            if path not in values:
                values[path] = self._evaluate(self._derived[path], values)
            return values[path][()]

        return np.asarray(source.formula.evaluate(lookup), float)

    def _run(self, check: FieldCheck, values: dict[str, np.ndarray], shown: list[str]) -> None:
        """Call one block's check. An error says what the `shown` parameters were."""
        try:
            with ErrorsInBlock(check.path):
                fields = {name: self._evaluate(source, values)[()] for name, source in check.formulas.items()}
                type(check.block).check(Block.bound(check.block, fields))
        except DiagramError as error:
            where = ", ".join(f"{name} = {quoted(values[name].tolist())}" for name in shown)
            raise DiagramError(f"{with_full_stop(error)} That is with {where}.") from error.__cause__


def _distinct_rows(columns: list[np.ndarray]) -> list[int]:
    """Return the first row of each combination of values."""
    if not columns:
        return []
    table = np.concatenate([values.reshape(len(values), -1) for values in columns], axis=1)
    # Viewed as one item of bytes, a row sorts ten times quicker.
    rows = np.ascontiguousarray(table).view(f"V{table.shape[1] * table.itemsize}")
    return np.unique(rows, return_index=True)[1].tolist()
