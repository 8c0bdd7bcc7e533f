"""Reading and writing the values of a run at a pause."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from wireloom.compiler.assemble.storage import Location
from wireloom.compiler.flatten.names import Ref, Source
from wireloom.errors import DiagramError, quoted
from wireloom.ir.trees import mapped
from wireloom.run.single_run import SingleRun


class Access:
    """Reads any signal, state or parameter of a paused run, and writes its states and parameters."""

    def __init__(self, run: SingleRun) -> None:
        self.run = run
        self.job = run.job
        self.changed: dict[str, Any] = {}
        """The parameters that have been set during the run."""
        self._parameters: dict[str, Any] = {}
        self._targets: dict[Ref, Ref] = {}

    def formula(self, source: Source) -> Any:
        """Return the value of a formula over parameters in this replica."""
        return np.array(source.formula.evaluate(lambda name: self._parameter(source.refs[name].name)), float)[()]

    def _parameter(self, name: str) -> Any:
        if name not in self._parameters:
            job, given = self.job, self.job.parameters[name]
            is_formula = isinstance(given, Source)
            self._parameters[name] = self.formula(given) if is_formula else job.drawn(name, self.run.chunk.first, 1)[0]
        return self._parameters[name].copy()

    def read(self, ref: Ref, name: str) -> Any:
        """Return the present value of what the user has called `name`."""
        if ref.kind == "time":
            return self.run.t
        if ref.kind == "parameter":
            return self._parameter(ref.name)
        place = self.run.chunk.job.build.assembly.places.get(ref)
        if place is None:
            raise DiagramError(f"{name!r} is a report of a probe over replicas. Read it from sim.result().")
        return self._read(place) if type(place) is Location else mapped(self._read, place)

    def _read(self, place: Location) -> Any:
        run = self.run
        if not run.has_outputs and place.variable is run.loop.system.outputs.targets[0]:
            run.chunk.compute_outputs()
            run.has_outputs = True
        elements = run.chunk.memory.elements(place.variable)
        return place.extract(elements).copy() if place.shape else elements[place.span.start]

    def prepare(self, ref: Ref, name: str, value: Any) -> Callable[[], None]:
        """Check a new value of a state or a parameter, and return the function that writes it."""
        if ref not in self._targets:
            self._targets[ref] = self._target(ref, name)
        ref, assembly = self._targets[ref], self.run.chunk.job.build.assembly
        place = assembly.inputs[ref.name] if ref.kind == "parameter" else assembly.places[ref]
        try:
            values = _fitted(place, value) if type(place) is Location else mapped(_fitted, place, value)
        except (ValueError, TypeError):
            shape = mapped(lambda at: list(at.shape), place)
            raise DiagramError(
                f"Cannot set {name!r} to {quoted(value)}: it takes numbers of the shape {shape}, and no NaN."
            ) from None
        return partial(self._write, ref, place, values)

    def check_parameter(self, name: str, value: Any) -> None:
        """Let the blocks whose fields depend on a parameter check a new value of it, which `prepare` has accepted."""
        build = self.job.build
        checker = build.flat.value_checker
        if name in checker.parameters:
            new = _fitted(build.assembly.inputs[name], value)
            checker.check_changed([name], lambda other: new if other == name else self._parameter(other))

    def _write(self, ref: Ref, places: Any, values: Any) -> None:
        memory = self.run.chunk.memory
        pairs = [(places, values)] if type(places) is Location else [(places[key], values[key]) for key in places]
        for place, value in pairs:
            memory.elements(place.variable)[place.span] = value.ravel()
        if ref.kind == "parameter":
            self.job.parameters[ref.name] = self.changed[ref.name] = values  # type: ignore[index]
            self._parameters.clear()
        self.run.disturb()

    def _target(self, ref: Ref, name: str) -> Ref:
        build = self.job.build
        if ref.kind == "parameter":
            if ref.name in build.flat.fixed:
                raise DiagramError(
                    f"Cannot set {name!r} during the run, because it sets a period or a fixed field. "
                    "Start a new run with that value. To give Patterns new rows, set its field, as in 'p.data'."
                )
            if ref.name not in build.assembly.inputs:
                raise DiagramError(f"Cannot set {name!r}, which is a formula over other parameters. Set those.")
            return ref
        places = build.assembly.places
        spec = type(build.blocks[ref.block]).spec if ref.block else None
        states = [Ref("state", ref.block, state) for state in spec.states if state[0] != "_"] if spec else []
        # An output that only shows a state stands for it.
        same = [s for s in states if s.name == ref.name] or [s for s in states if places.get(s, s) == places.get(ref)]
        if not same or not spec:
            data = type(build.blocks[ref.block]).data_fields if spec else ()
            known = ", ".join(f"{ref.block}.{each}" for each in data or [state.name for state in states])
            hint = f" Try: {known}." if known else ""
            raise DiagramError(f"Cannot set {name!r}: only states, parameters and data can be.{hint}")
        if same[0].name in spec.gauges or spec.states[same[0].name].history:
            what = "counts entities" if same[0].name in spec.gauges else "is the past of a delayed signal"
            raise DiagramError(f"Cannot set {name!r}, because it {what}.")
        return same[0]


def _fitted(place: Location, value: Any) -> np.ndarray:
    array = np.array(value, float)
    if np.count_nonzero(array != array):
        raise ValueError
    return array if array.shape == place.shape else np.broadcast_to(array, place.shape)
