"""The diagram parameters of a flattened diagram, and the values that they have at compile time."""

from graphlib import CycleError, TopologicalSorter

import numpy as np

from wireloom.compiler.flatten.names import Names, Source
from wireloom.errors import DiagramError, did_you_mean, quoted
from wireloom.model.formulas.formula import Formula, parse
from wireloom.model.parameters import Distribution, read_parameter

_WHY_PARAMETER = "A parameter is constant during a run. Put what changes in an Expression block."
_WHY_FIXED_FIELD = "This field shapes the compiled program or its clocks, so it cannot follow a signal."


class ParameterTable:
    """The parameters of a diagram and of all its subsystems, by path.

    `values` holds them in dependency order. `fixed` names the parameters whose values `fix` has built into a block.
    """

    def __init__(self, names: Names) -> None:
        self.names = names
        self.values: dict[str, np.ndarray | Distribution | Source] = {}
        self.fixed: set[str] = set()
        self._nominal: dict[str, np.ndarray] = {}

    def add(self, given: dict[str, tuple[object, str]]) -> None:
        """Add one diagram's parameters: by path, the value and the prefix of the diagram in which it was written."""
        self.names.parameters.update(given)
        values: dict[str, np.ndarray | Distribution | Source] = {}
        needs: dict[str, list[str]] = {}
        for path, (raw, prefix) in given.items():
            value = read_parameter(path, raw)
            values[path] = parameter = (
                self.source(value, prefix, f"Parameter {path!r}") if isinstance(value, str) else value
            )
            needs[path] = [ref.name for ref in parameter.refs.values()] if isinstance(parameter, Source) else []
        try:
            order = [path for path in TopologicalSorter(needs).static_order() if path in values]
        except CycleError as error:
            cycle = " -> ".join(error.args[1])
            raise DiagramError(f"Parameters are defined by each other: {cycle}. Give one of them a value.") from None
        for path in order:
            self.values[path] = parameter = values[path]
            try:
                if isinstance(parameter, Source):
                    self._nominal[path] = self.nominal(parameter)
                else:
                    self._nominal[path] = parameter.typical if isinstance(parameter, Distribution) else parameter
            except DiagramError as error:
                raise DiagramError(f"Parameter {path!r} is wrong. {error}") from None

    def source(
        self, text: str, prefix: str, owner: str, why_fixed: str = _WHY_PARAMETER, field: str | None = None
    ) -> Source:
        """Resolve a formula that may name only parameters. The last three arguments are for errors."""
        formula = parse(text)
        for name in formula.names:
            if prefix + name not in self.names.parameters:
                known = [path.removeprefix(prefix) for path in sorted(self.names.parameters) if path.startswith(prefix)]
                hint = did_you_mean(name, known) or f" {why_fixed}"
                raise DiagramError(
                    f"{owner} is {quoted(text)}, but {name!r} is not a diagram parameter.{hint}", field=field
                )
        return self.names.source(formula, prefix)

    def nominal(self, source: Source) -> np.ndarray:
        """Evaluate a formula over parameters, with each distribution at its typical value."""
        try:
            value = np.asarray(source.formula.evaluate(lambda name: self._nominal[source.refs[name].name][()]), float)
        except (ValueError, TypeError, IndexError, MemoryError) as error:
            raise DiagramError(f"The formula {quoted(source.formula)} cannot be computed: {error}") from None
        value.flags.writeable = False
        return value

    def fix(self, formula: Formula, prefix: str, field: str) -> np.ndarray:
        """Evaluate the formula of a field that is fixed at compile time."""
        source = self.source(formula, prefix, f"Field {field!r}", _WHY_FIXED_FIELD, field)
        pending = [ref.name for ref in source.refs.values()]
        while pending:
            path = pending.pop()
            value = self.values[path]
            if isinstance(value, Distribution):
                raise DiagramError(
                    f"Field {field!r} must be the same in all replicas and at all points of a sweep, but it depends "
                    f"on the parameter {path!r}, which differs between them. Make a run for each value.",
                    field=field,
                )
            if isinstance(value, Source) and path not in self.fixed:
                pending.extend(ref.name for ref in value.refs.values())
            self.fixed.add(path)
        return self.nominal(source)
