"""The flat diagrams and builds that a compiled model keeps, so that other values of its parameters cost no tracing."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from wireloom.compiler.flatten.flat import Flat, ParameterValue
from wireloom.compiler.flatten.flattening import flatten
from wireloom.errors import DiagramError
from wireloom.host.cache import Cache
from wireloom.host.files_read import digest_of
from wireloom.host.garbage import without_collection
from wireloom.model.diagram import Diagram
from wireloom.model.parameters import Distribution, read_parameter


def form_of(value: ParameterValue) -> tuple[bool, tuple[int, ...]] | None:
    """Return all that a program knows of a parameter: whether it differs between replicas, and its shape.

    A formula has no such form, since it is a part of the program.
    """
    if isinstance(value, np.ndarray | np.floating | Distribution):
        return isinstance(value, Distribution), value.shape
    return None


def _typical(value: Any) -> np.ndarray:
    """Return a value that a parameter, which is no formula, can have in a replica."""
    return value.typical if isinstance(value, Distribution) else value


class Variant:
    """A flat diagram and its builds. The builds serve any parameters of the same form."""

    def __init__(self, diagram: Diagram, overrides: Mapping[str, Any], warm_at: float | None) -> None:
        with without_collection():
            self.flat: Flat = flatten(diagram, overrides, warm_at)
        self.builds = Cache()


class Variants:
    """The variants of one diagram. The first has the overrides of parameters that the model was compiled with."""

    def __init__(self, diagram: Diagram, overrides: Mapping[str, Any], warm_at: float | None) -> None:
        self._diagram = diagram
        self._first_warm_at = warm_at
        self._first = Variant(diagram, overrides, warm_at)
        self._others = Cache()

    def of(
        self, overrides: Mapping[str, Any], changed: Mapping[str, Any] | None, warm_at: float | None
    ) -> tuple[Variant, dict[str, ParameterValue]]:
        """Return a variant that suits some overrides, and the values of all its parameters.

        `changed` has the overrides that are new since compiling. It is None if the first overrides are dropped.
        """
        values = None if changed is None else self._read(changed)
        if values is None:
            variant = Variant(self._diagram, overrides, warm_at)
            self._check_files(variant)
            return variant, variant.flat.parameters
        variant = self._first
        if warm_at != self._first_warm_at or not all(self._fits(name, value) for name, value in values.items()):
            forms = frozenset((name, form_of(value)) for name, value in values.items())
            variant = self._others.get((forms, warm_at), lambda: Variant(self._diagram, overrides, warm_at))
        self._check_files(variant)
        parameters = variant.flat.parameters | values
        variant.flat.value_checker.check_changed(values, lambda name: _typical(parameters[name]))
        return variant, parameters

    def _check_files(self, variant: Variant) -> None:
        """Refuse a file that has changed, since some variants would have its old content and others its new one."""
        for file, digest in variant.flat.files.items():
            if digest_of(file) not in (self._first.flat.files.get(file, digest), None):
                raise DiagramError(f"The file {file} has changed since the model was compiled. Compile it again.")

    def _read(self, changed: Mapping[str, Any]) -> dict[str, Any] | None:
        """Return the new values, or None if any of them is a part of the program."""
        flat = self._first.flat
        values = {}
        for name, given in changed.items():
            if name not in flat.parameters or name in flat.fixed or name in flat.hidden:
                return None
            is_plain = type(given) is float and given == given
            values[name] = np.float64(given) if is_plain else read_parameter(name, given)
            if isinstance(values[name], str):
                return None
        return values

    def _fits(self, name: str, value: np.ndarray | Distribution) -> bool:
        """A program that reads a value for each replica can also be given the same value for all."""
        return form_of(self._first.flat.parameters[name]) in (form_of(value), (True, value.shape))
