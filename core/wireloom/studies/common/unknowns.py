"""The numbers that a study varies: parameters, fields such as "pid.kp", and trainable states such as "net.weights".

A program takes only parameters as its inputs. So each field gets a *proxy*: a new parameter that the field reads.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import Any, Self

import numpy as np

from wireloom.compiler.flatten.flat import Flat
from wireloom.errors import DiagramError, quoted
from wireloom.model.blocks.block import Block, Composite
from wireloom.model.diagram import Diagram, stored_graph
from wireloom.model.parameters import Distribution
from wireloom.studies.common.first_values import first_values
from wireloom.studies.common.preparation import Study, Subject, diagram_of
from wireloom.studies.common.written_values import with_values

FEW_ELEMENTS = 8
"""An array with more elements is large: they are taken to be of one kind, as the weights of a layer are."""


@dataclass(frozen=True)
class Unknowns:
    """Some named arrays, and a study in which each of them is a plain parameter."""

    study: Study
    first: dict[str, np.ndarray]
    """The first values, by the caller's names."""
    parameters: dict[str, str]
    """For each name, the parameter of the study that holds it."""
    original: Diagram
    """The diagram without proxies."""
    overrides: Mapping[str, Any]
    """The setting `parameters`, as the caller gave it."""

    @classmethod
    def of(
        cls, subject: Subject, names: str | Iterable[str] | Mapping[str, Any], settings: Mapping[str, Any], verb: str
    ) -> Self:
        """`names` may be a dict of first values. `verb`, such as "fit", says in errors what cannot be done."""
        study = Study.of(subject, settings, names if isinstance(names, Mapping) else {})
        return cls.starting_from(study, subject, first_values(study, subject, names_of(names), verb), verb)

    @classmethod
    def starting_from(cls, study: Study, subject: Subject, first: Mapping[str, np.ndarray], verb: str) -> Self:
        """Return the unknowns with these first values. `study` is the subject's own, without proxies."""
        original = diagram_of(subject)
        overrides = study.settings.parameters
        proxies = proxies_of(study.flat, first)
        parameters = {name: proxies.get(name, name) for name in first}
        values = {parameters[name]: value for name, value in first.items()}
        if proxies or any(isinstance(study.flat.parameters[name], Distribution) for name in values):
            study = with_proxies(study, original, proxies, values)
        for name, parameter in parameters.items():
            if parameter in study.flat.fixed:
                raise DiagramError(
                    f"Cannot {verb} {name!r}, which sets a period or a fixed field. Try some values in turn."
                )
        return cls(study, dict(first), parameters, original, overrides)

    @cached_property
    def vector(self) -> np.ndarray:
        """The elements of all first values, in order."""
        return np.concatenate([np.empty(0), *(value.ravel() for value in self.first.values())])

    def split(self, vector: np.ndarray) -> dict[str, Any]:
        """Cut a vector like `vector` into a number or an array for each name."""
        return {name: piece if piece.shape else piece.item() for name, piece in pieces(vector, self.first).items()}

    def as_parameters(self, vector: np.ndarray) -> dict[str, np.ndarray]:
        """Cut a vector into the values of the study's parameters."""
        return {self.parameters[name]: piece for name, piece in pieces(vector, self.first).items()}

    @cached_property
    def in_large_array(self) -> np.ndarray:
        """Whether each element belongs to a large array."""
        return np.concatenate([np.full(own.size, own.size > FEW_ELEMENTS) for own in self.first.values()])

    def units(self, vector: np.ndarray, room: np.ndarray) -> np.ndarray:
        """Return the size by which each element's moves are measured, at most the `room` between its bounds.

        The elements of a large array share theirs.
        """
        size = np.maximum(abs(vector), abs(self.vector))
        typical = [np.full(np.size(own), np.sqrt(np.mean(np.square(own)))) for own in self.split(size).values()]
        size = np.where(self.in_large_array | (size == 0), np.concatenate(typical), size)
        return np.minimum(np.where(size > 0, size, np.where(room < np.inf, room, 1.0)), room)

    def is_allowed(self, vector: np.ndarray) -> bool:
        """Tell whether the blocks' checks take these values. A search must step back from those that they refuse."""
        flat, values = self.study.flat, self.as_parameters(vector)
        known = {
            name: value.typical if isinstance(value, Distribution) else value for name, value in flat.parameters.items()
        }
        try:
            flat.value_checker.check_changed(values, (known | values).__getitem__)  # type: ignore[arg-type]
        except DiagramError:
            return False
        return True

    def limits(self, bounds: Mapping[str, tuple[Any, Any]]) -> tuple[np.ndarray, np.ndarray]:
        """Return the lowest and the highest value of each element, from a (low, high) by name. None is no limit."""
        ends = {name: np.multiply.outer([-np.inf, np.inf], np.ones(value.shape)) for name, value in self.first.items()}
        for name, given in bounds.items():
            try:
                low, high = given
                ends[name][0] = -np.inf if low is None else low
                ends[name][1] = np.inf if high is None else high
                (low, high), value = ends[name], self.first[name]
                if not np.all((low <= value) & (value <= high) & (low < high)):
                    raise ValueError
            except (KeyError, TypeError, ValueError):
                raise DiagramError(
                    f"'bounds' gives {quoted(given)} for {quoted(name)}. It takes (low, high) around the first value, "
                    f"for the parameters: {', '.join(self.first)}."
                ) from None
        low, high = np.concatenate([np.empty((2, 0)), *(pair.reshape(2, -1) for pair in ends.values())], axis=1)
        return low, high

    def diagram(self, vector: np.ndarray) -> Diagram:
        """Return a copy of the diagram that has these values, and the parameters that the caller passed."""
        return with_values(self.original, {**self.overrides, **self.split(vector)})


def names_of(names: str | Iterable[str]) -> list[str]:
    """Return one name, or several, as a list."""
    listed = list(names) if isinstance(names, Iterable) and not isinstance(names, str) else [names]
    if not all(isinstance(name, str) for name in listed):
        raise DiagramError(f"Expected a name or a list of names, but found {quoted(names)}.")
    return listed


def pieces(vector: np.ndarray, like: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Cut a vector into arrays with the names and shapes of the arrays in `like`."""
    ends = zip(like.items(), accumulate(array.size for array in like.values()), strict=True)
    return {name: vector[end - array.size : end].reshape(array.shape) for (name, array), end in ends}


def proxies_of(flat: Flat, names: Iterable[str]) -> dict[str, str]:
    """Return the full name of a new parameter for each name that is a block's field. It lies beside that block."""
    taken = {*flat.parameters, *flat.blocks, *flat.names.exports}
    proxies = {}
    for name in names:
        path, _, field = str(name).rpartition(".")
        if path in flat.blocks:
            proxy = f"{path}_{field}"
            while proxy in taken:
                proxy += "_"
            taken.add(proxy)
            proxies[name] = proxy
    return proxies


def with_proxies(study: Study, diagram: Diagram, proxies: Mapping[str, str], values: Mapping[str, Any]) -> Study:
    """Return the study in which each field reads its proxy, and some parameters have the given values."""

    def declared() -> Diagram:
        copy = diagram.copy()
        for proxy in proxies.values():
            _declare(copy, proxy)
        return copy

    readers = {name: proxy.rpartition(".")[2] for name, proxy in proxies.items()}
    return study.of_variant(tuple(proxies.items()), declared, readers, values)


def _declare(diagram: Diagram, path: str) -> None:
    """Add a parameter to a diagram, or to a copy of a subsystem inside it."""
    name, _, rest = path.partition(".")
    if not rest:
        diagram.parameters[name] = 0.0
        return
    block = diagram[name]
    fields = type(block).spec.fields
    if not isinstance(block, Composite) or "diagram" not in fields:
        raise DiagramError(f"A study cannot vary the fields inside block {name!r}. Vary one of its parameters.")
    inner = type(block).contents(block).diagram.copy()
    _declare(inner, rest)
    changes = {field: value for field, value in {"diagram": inner, "file": None}.items() if field in fields}
    stored_graph(diagram).nodes[name]["block"] = Block.replace(block, **changes)
