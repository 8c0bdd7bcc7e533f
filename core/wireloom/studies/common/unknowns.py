"""The numbers that a study varies: parameters, fields such as "pid.kp", and trainable states such as "net.weights".

A program takes only parameters as its inputs. So each field gets a *proxy*: a new parameter that the field reads.
"""

import secrets
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import Any, Self

import numpy as np

from wireloom.compiler.diagram_tracing import trace
from wireloom.compiler.flatten.flat import Flat
from wireloom.compiler.flatten.gates import SubsystemGate
from wireloom.compiler.flatten.names import Source
from wireloom.compiler.methods.draws import drawn, stream_key
from wireloom.compiler.program_settings import ProgramSettings
from wireloom.errors import DiagramError, did_you_mean, quoted
from wireloom.ir.node import SYMBOL, Node, constant, evaluate, rewrite, walk
from wireloom.ir.trees import Tree, leaves, mapped
from wireloom.model.blocks.block import Block, Composite
from wireloom.model.diagram import Diagram, stored_graph
from wireloom.model.parameters import Distribution, Values
from wireloom.studies.common.preparation import ENSEMBLE_SETTINGS, Study, Subject, diagram_of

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


def first_values(study: Study, subject: Subject, names: Iterable[str], verb: str) -> dict[str, np.ndarray]:
    """Return the present value of each parameter, field or trainable state."""
    return {name: _first_value(study, subject, name, verb) for name in names}


def pieces(vector: np.ndarray, like: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Cut a vector into arrays with the names and shapes of the arrays in `like`."""
    ends = zip(like.items(), accumulate(array.size for array in like.values()), strict=True)
    return {name: vector[end - array.size : end].reshape(array.shape) for (name, array), end in ends}


def with_values(diagram: Diagram, values: Mapping[str, Any]) -> Diagram:
    """Return a copy with new values for parameters and fields. Those inside subsystems go into its settings."""
    copy = diagram.copy()
    overrides = dict(copy.settings.pop("parameters", None) or {})
    for name, value in values.items():
        owner, _, field = name.rpartition(".")
        overrides.pop(name, None)
        if not owner:
            copy.parameters[name] = value
        elif owner in copy and _means_own_field(copy[owner], field):
            copy.replace(owner, Block.replace(copy[owner], **{field: value}))
        else:
            overrides[name] = value
    if overrides:
        copy.settings["parameters"] = overrides
    return copy


def _means_own_field(block: Block, name: str) -> bool:
    """Tell whether an override of this name does the same as writing the value into the block's field."""
    cls = type(block)
    may_be_parameter = isinstance(block, Composite) and name in type(block).hidden_by_parameters
    replaces_first_value = any(
        state.starts_from == name and vars(block)[own] is not None for own, state in cls.spec.states.items()
    )
    return name in cls.spec.fields and not may_be_parameter and not replaces_first_value


def with_states(diagram: Diagram, flat: Flat, values: Mapping[str, Any]) -> Diagram:
    """Return a copy whose settings override the first values of some states. An entry of a dict is "block.state.key".

    `flat` is the diagram's flat form. The states that compiling has added are left out.
    """
    copy = diagram.copy()
    overrides = dict(copy.settings.get("parameters") or {})
    for name, value in values.items():
        state_path, _, key = (name, "", "") if name.rpartition(".")[0] in flat.blocks else name.rpartition(".")
        path, _, state = state_path.rpartition(".")
        block = flat.blocks[path].block if path in flat.blocks else None
        if block is not None and not isinstance(block, SubsystemGate) and (spec := type(block).spec.states.get(state)):
            overrides.pop(f"{path}.{spec.starts_from}", None)
            overrides[state_path] = {**overrides.get(state_path, {}), key: value} if key else value
    if overrides:
        copy.settings["parameters"] = overrides
    return copy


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


def _first_value(study: Study, subject: Subject, name: str, verb: str) -> np.ndarray:
    flat = study.flat
    if isinstance(name, str) and name.rpartition(".")[0] in flat.blocks:
        value = _field_value(study, subject, name, verb)
    elif name not in flat.parameters:
        known = ", ".join(flat.parameters) or "none"
        raise DiagramError(
            f"There is no parameter {quoted(name)} to {verb}.{did_you_mean(str(name), flat.parameters)} "
            f"The diagram has: {known}. Name a block's field as 'block.field'."
        )
    elif isinstance(flat.parameters[name], Source):
        raise DiagramError(f"Cannot {verb} {name!r}, which is a formula. Name its parameters, or give it a number.")
    else:
        value = _nominal(flat, name, verb)
    if not value.size or not np.isfinite(value).all():
        raise DiagramError(f"Cannot {verb} {name!r} from {quoted(value)}. Start it from finite numbers.")
    return value


def _nominal(flat: Flat, name: str, verb: str) -> np.ndarray:
    """Return a parameter's value, with every distribution at its mean."""
    value = flat.parameters[name]
    if isinstance(value, Values):
        raise DiagramError(f"Cannot {verb} {name!r}, which has listed values. Give it one value.")
    if isinstance(value, Source):
        return _evaluated(flat, value, verb)
    return np.asarray(value.mean if isinstance(value, Distribution) else value, float)


def _evaluated(flat: Flat, source: Source, verb: str) -> np.ndarray:
    return np.asarray(source.formula.evaluate(lambda name: _nominal(flat, source.refs[name].name, verb)[()]), float)


def _field_value(study: Study, subject: Subject, name: str, verb: str) -> np.ndarray:
    path, _, field = name.rpartition(".")
    entry = study.flat.blocks[path]
    spec = type(entry.block).spec
    if field in spec.states and (spec.states[field].trainable or vars(entry.block)[field] is None):
        return _first_state(study, subject, name, verb)
    given = _block_as_given(diagram_of(subject), path)
    numeric = [each for each in type(given).spec.params if not each.startswith("_")]
    if field not in numeric:
        raise DiagramError(
            f"Cannot {verb} {name!r}: it is no field that may change between runs of one program."
            f"{did_you_mean(field, numeric)} Block {path!r} has: {', '.join(numeric) or 'none'}."
        )
    value = study.settings.parameters.get(name, vars(given)[field])
    if value is None:
        raise DiagramError(f"Cannot {verb} {name!r}, which is not set. Give the block a value for it.")
    if not isinstance(value, str):
        return np.asarray(value, float)
    source = study.flat.names.source(value, path[: path.rfind(".") + 1])
    if any(ref.kind != "parameter" for ref in source.refs.values()):
        raise DiagramError(f"Cannot {verb} {name!r}, which follows a signal. Name the parameters in its formula.")
    return _evaluated(study.flat, source, verb)


def _block_as_given(diagram: Diagram, path: str) -> Block:
    """Return a block as the user wrote it, since flattening may put another in its place."""
    name, _, rest = path.partition(".")
    block = diagram[name]
    return _block_as_given(type(block).contents(block).diagram, rest) if isinstance(block, Composite) else block


def _first_state(study: Study, subject: Subject, name: str, verb: str) -> np.ndarray:
    """Return the value with which a state starts in the first replica, which may be drawn from the seed."""
    settings = study.settings
    value = _computed_first_state(study, name)
    if value is None:
        given = {key: getattr(settings, key) for key in ("parameters", "t_start", "seed", "solver", "dt", "period")}
        given |= dict.fromkeys(ENSEMBLE_SETTINGS) | {"replica": 0, "record": [], "epochs": None}
        value = subject.run(**given | {"replicas": settings.replicas, "t_end": settings.t_start}).final[name]
    if isinstance(value, dict):
        raise DiagramError(f"Cannot {verb} {name!r}, which is a dict of arrays. Give each array a state of its own.")
    return np.asarray(value, float)


def _computed_first_state(study: Study, name: str) -> Tree:
    """Return a first value that reads only draws and constants, which needs no machine code. Otherwise return None."""
    signals = study.cached("signals", lambda: trace(study.flat, ProgramSettings.of(study.settings)).signals)
    path, _, state = name.rpartition(".")
    initial = signals.tasks.states[path, state].initial
    order = walk(leaves(initial.value))
    draws = {draw.symbol: draw for draw in initial.draws}
    if initial.checks or any(node.op.procedure or (node.op is SYMBOL and node not in draws) for node in order):
        return None
    key = stream_key(secrets.randbits(128) if study.settings.seed is None else study.settings.seed)
    first = constant(0)
    values = {
        node: drawn(draw.distribution, node.shape, constant(key ^ draw.stream), first, first)
        for node, draw in draws.items()
    }

    def computed(leaf: Node, value: Node) -> np.ndarray:
        return np.broadcast_to(evaluate(rewrite([value], values), {})[0], leaf.shape)

    return mapped(computed, signals.tasks.states[path, state].value, initial.value)
