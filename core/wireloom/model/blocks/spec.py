"""The structure of a block class, gathered from its body and its bases, and checked once when it is defined."""

import inspect
import re
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Annotated, Any, ClassVar, NoReturn, get_origin

from wireloom.errors import DiagramError, did_you_mean
from wireloom.model.blocks.declarations import (
    WITHOUT_FEEDBACK,
    Declaration,
    Declared,
    EntityInput,
    EntityOutput,
    Gauge,
    Input,
    Role,
    State,
)
from wireloom.model.blocks.fields import BLOCK_NAMES, FIRST_VALUE, REQUIRED, Field

_COMMON_ARGUMENTS = ("t", "period", "rng")
PYTHON_ARGUMENTS = frozenset(("workspace", "run_rtol"))
"""A method that asks for one of these runs as Python."""
FIELD_MEASURES = ("rate", "rounding")
"""An argument such as `rate_of_high` asks for one of these of a `Param`: how fast it changes, or its rounding error."""
_TRAINER_ARGUMENTS = ("trained", "gradient")
_PROCESS_ARGUMENTS = ("env", "rng", "sim")
_FIRST_VALUE = Field(Annotated[Any, FIRST_VALUE], None)
_DYNAMICS = ("derivative", "update", "history")
"""The ways in which a state can evolve. A state has at most one of them."""


@dataclass(frozen=True)
class Method:
    """A declared method. Call it as `function(block, **{name: value for name in arguments})`.

    An argument that is no input, state or fixed name is one of the block's own outputs, as other blocks see it: a
    derivative reads a held sample that way. Outputs and processes cannot ask for an output.
    """

    name: str
    function: Callable[..., Any]
    arguments: tuple[str, ...]


@dataclass(frozen=True)
class StateSpec:
    """A state and its methods. `delay` and `longest` name fields for its `history`."""

    first: Any
    trainable: bool
    starts_from: str = ""
    initial: Method | None = None
    derivative: Method | None = None
    update: Method | None = None
    history: Method | None = None
    delay: str | None = None
    longest: str = ""
    skips_feedback: bool = False
    """Its `initial` method receives None for each input that depends on the first value."""


@dataclass(frozen=True)
class CrossingSpec:
    """A guard, its direction, and the reset that follows."""

    guard: Method
    direction: str
    reset: Method | None = None


@dataclass(frozen=True)
class Spec:
    """The structure of a block class.

    `inputs` ends with the `Formula` fields, and `ports` lists only the inputs that users wire. `fields` includes
    `period`, `offset` and one for each state. `needs_clock` says that the block is sampled even without a period.
    """

    fields: dict[str, Field]
    defaults: dict[str, Any]
    inputs: dict[str, Input]
    ports: tuple[str, ...]
    outputs: dict[str, Method]
    states: dict[str, StateSpec]
    crossings: dict[str, CrossingSpec]
    adjusts: tuple[Method, ...]
    processes: tuple[Method, ...]
    params: tuple[str, ...]
    file_fields: tuple[str, ...]
    trains: str | None
    needs_clock: bool
    outlets: dict[str, EntityOutput]
    gauges: tuple[str, ...]


Body = list[tuple[str, Any]]
"""What a class body assigned, in order, including what a later line of the same name replaced."""


def own_fields(cls: type, body: Body) -> Body:
    """Return the fields that this class's own annotations declare."""
    fields: Body = []
    defaults = {name: value for name, value in body if not isinstance(value, Declaration)}
    for name, annotation in inspect.get_annotations(cls).items():
        if name.startswith("_") or (isinstance(annotation, str) and re.match(r"(\w+\.)?ClassVar\b", annotation)):
            continue
        if isinstance(annotation, str):
            try:
                annotation = eval(annotation, vars(sys.modules[cls.__module__]))  # as typing.get_type_hints does
            except (NameError, AttributeError) as error:
                _refuse(
                    cls, f"annotates {name!r} with {annotation!r}, but {error}. Import it at the top of the module."
                )
        is_declaration = isinstance(vars(cls).get(name), Input | State) and name not in defaults
        if is_declaration or ClassVar in (annotation, get_origin(annotation)):
            continue
        fields.append((name, _field(cls, name, annotation, defaults.get(name, REQUIRED))))
    return fields


def build_spec(cls: type, bodies: Iterable[Body]) -> Spec:
    """Build the spec from the bodies of a class's bases, farthest first, and its own."""
    members = _Members(cls)
    for body in bodies:
        members.add_body(body)
    return members.spec()


def _refuse(cls: type, problem: str) -> NoReturn:
    raise DiagramError(f"Block class {cls.__name__} {problem}")


def _field(cls: type, name: str, annotation: Any, default: Any) -> Field:
    try:
        return Field(annotation, default)
    except ValueError as error:
        _refuse(cls, f"has a wrong default for {name!r}: {error}")


class _Members:
    """The fields, ports, states and methods of a block class, collected from one class body after another."""

    def __init__(self, cls: type) -> None:
        self.cls = cls
        self.fields: dict[str, Field] = {}
        self.inputs: dict[str, Input] = {}
        self.states: dict[str, State] = {}
        self.outlets: dict[str, EntityOutput] = {}
        # The key is a `_role_key`. The value is the method's attribute name, its function and its role.
        self.methods: dict[tuple[str, str], tuple[str, Callable[..., Any], Role]] = {}

    def add_body(self, body: Body) -> None:
        """Add one class body, whose declarations override the declarations of earlier bodies."""
        annotated = {name for name, value in body if isinstance(value, Field)}
        for attribute, value in body:
            if attribute not in annotated:
                self._override(attribute, value)
        own: dict[tuple[str, str], str] = {}
        for attribute, value in body:
            if isinstance(value, type) and issubclass(value, Declaration):
                _refuse(self.cls, f"lacks the parentheses in: {attribute} = wl.{value.__name__}()")
            if isinstance(value, Declaration):
                value.name = value.name or attribute
            if isinstance(value, Field):
                self.fields[attribute] = value
            elif isinstance(value, Input):
                self.inputs[value.name] = value
            elif isinstance(value, State):
                self.states[value.name] = value
            elif isinstance(value, EntityOutput):
                self.outlets[value.name] = value
            elif isinstance(value, Declared):
                for role in value.roles:
                    self._add_method(attribute, value.function, role, own)

    def _override(self, attribute: str, value: Any) -> None:
        """Apply an undecorated attribute to what is inherited: a new default, a new method body, or None to remove."""
        if isinstance(value, Input | State):
            if isinstance(value, State):
                self.fields.pop(value.name or attribute, None)
            return
        if attribute in self.fields and not isinstance(value, Declared) and not inspect.isfunction(value):
            self.fields[attribute] = _field(self.cls, attribute, self.fields[attribute].annotation, value)
            return
        if value is None:
            self.inputs.pop(attribute, None)
            self.states.pop(attribute, None)
            self.outlets.pop(attribute, None)
        for key, (name, _, role) in list(self.methods.items()):
            if name != attribute or name == "_":
                continue
            if inspect.isfunction(value):
                self.methods[key] = name, value, role
            elif not (isinstance(value, Declared) and any(_role_key(name, new) == key for new in value.roles)):
                del self.methods[key]

    def _add_method(
        self, attribute: str, function: Callable[..., Any], role: Role, own: dict[tuple[str, str], str]
    ) -> None:
        """Give a method a role, in place of any inherited rival. `own` has the roles that this body has given."""
        kind, subject = _role_key(attribute, role)
        for rival in _DYNAMICS if kind in _DYNAMICS else (kind,):
            if (rival, subject) in own:
                _refuse(
                    self.cls,
                    f"declares both {own[rival, subject]!r} ({rival}) and {attribute!r} ({kind}) for {subject!r}. "
                    "Keep one of them.",
                )
            if rival != kind:
                self.methods.pop((rival, subject), None)
        own[kind, subject] = attribute
        self.methods[kind, subject] = attribute, function, role

    def _check_names(self, inputs: dict[str, Input], trains: list[str], reserved: tuple[str, ...]) -> None:
        """Refuse declarations that a method's arguments could not tell apart."""
        cls = self.cls
        if len(trains) > 1:
            _refuse(cls, f"has several wl.Trains fields ({', '.join(trains)}). Keep one; it may hold a list.")
        for name, state in self.states.items():
            if state.starts_from and state.starts_from not in self.fields:
                _refuse(cls, f"starts the state {name!r} from {state.starts_from!r}, which is not a field.")
        if sum(port.many for port in inputs.values()) > 1:
            _refuse(cls, "has several wl.Inputs(). Keep one, and make the others wl.Input().")
        for name in (*inputs, *self.states):
            clashes_with_state = name in self.states and (name in inputs or name in self.fields)
            if name in reserved or clashes_with_state:
                _refuse(
                    cls, f"uses the name {name!r} for two things that its methods could not tell apart. Rename one."
                )

    def _method(self, kind: str, attribute: str, function: Callable[..., Any], readable: tuple[str, ...]) -> Method:
        """Check a method against its kind of role. `readable` has the names that any method but a process may take."""
        if kind == "process":
            legal: tuple[str, ...] = _PROCESS_ARGUMENTS
        elif kind == "output":
            legal = (*readable, *sorted(PYTHON_ARGUMENTS), "for_sample")
        else:
            outputs = [name for role_kind, name in self.methods if role_kind == "output" and name not in readable]
            legal = (*readable, *outputs, *sorted(PYTHON_ARGUMENTS), *(["fired"] if kind == "reset" else []))
        if kind in ("derivative", "crossing", "reset"):
            params = [name for name, field in self.fields.items() if field.is_param]
            measures = {f"{measure}_of_{name}" for measure in FIELD_MEASURES for name in params}
            legal += tuple(measures.intersection(inspect.signature(function).parameters)) if measures else ()
        method = Method(attribute, function, self._arguments(attribute, function, legal))
        yields = inspect.isgeneratorfunction(inspect.unwrap(function))
        if kind == "process" and not yields:
            _refuse(self.cls, f"has a process {attribute!r} that never yields. A SimPy process is a generator.")
        if kind != "process" and yields:
            _refuse(self.cls, f"has a method {attribute!r} that yields. Only a @wl.process may; use return.")
        return method

    def spec(self) -> Spec:
        """Check that the members fit together, and return the class's structure."""
        cls = self.cls
        inputs = self.inputs | {name: Input(name=name) for name, field in self.fields.items() if field.is_formula}
        trains = [name for name, field in self.fields.items() if BLOCK_NAMES in field.checks]
        reserved = _COMMON_ARGUMENTS + (_TRAINER_ARGUMENTS if trains else ())
        self._check_names(inputs, trains, reserved)
        fields = self.fields | dict.fromkeys(self.states, _FIRST_VALUE)

        states = {
            name: StateSpec(state.first, state.trainable, state.starts_from) for name, state in self.states.items()
        }
        signals = [name for name, port in inputs.items() if not isinstance(port, EntityInput)]
        gauges = tuple(name for name, state in self.states.items() if isinstance(state, Gauge))
        if (gauges or self.outlets or len(signals) < len(inputs)) and not hasattr(cls, "node"):
            _refuse(cls, "has entity ports or gauges. Derive it from wl.EntityBlock, and give it a 'node' class.")

        crossings: dict[str, CrossingSpec] = {}
        by_kind: dict[str, dict[str, Method]] = {"output": {}, "adjust": {}, "process": {}, "reset": {}}
        for (kind, subject), (attribute, function, role) in self.methods.items():
            method = self._method(kind, attribute, function, (*signals, *states, *reserved))
            if kind in by_kind:
                by_kind[kind][subject] = method
            elif kind == "crossing":
                crossings[subject] = CrossingSpec(method, role.detail)
            elif subject not in states:
                _refuse(cls, f"declares {attribute!r} as the {kind} of a state that it does not have.")
            elif kind == "history" and role.detail not in fields:
                hint = did_you_mean(role.detail, fields)
                _refuse(cls, f"takes the delay of {subject!r} from {role.detail!r}, which is not a field.{hint}")
            elif role.longest and role.longest not in fields:
                _refuse(cls, f"takes the longest delay of {subject!r} from {role.longest!r}, which is not a field.")
            elif kind == "initial":
                skips_feedback = role.detail == WITHOUT_FEEDBACK
                states[subject] = replace(states[subject], initial=method, skips_feedback=skips_feedback)
            else:
                changes: dict[str, Any] = {kind: method, "delay": role.detail or states[subject].delay}
                states[subject] = replace(states[subject], **changes, longest=role.longest or states[subject].longest)
        for guard, reset in by_kind["reset"].items():
            if guard not in crossings:
                _refuse(cls, f"declares {reset.name!r} as the reset of {guard!r}, which is not a @wl.crossing.")
            crossings[guard] = replace(crossings[guard], reset=reset)
        if by_kind["adjust"] and not trains:
            _refuse(cls, "has a @wl.adjust method, but names nothing to train. Add the field 'trains: wl.Trains'.")

        outputs = {name: Method(name, _gauge_output, (name,)) for name in gauges} | by_kind["output"]
        return Spec(
            fields=fields,
            defaults={name: field.default for name, field in fields.items() if field.default is not REQUIRED},
            inputs=inputs,
            ports=tuple(self.inputs),
            outputs=outputs,
            states=states,
            crossings=crossings,
            adjusts=tuple(by_kind["adjust"].values()),
            processes=tuple(by_kind["process"].values()),
            params=tuple(name for name, field in fields.items() if field.is_param),
            file_fields=tuple(name for name, field in fields.items() if field.names_files),
            trains=trains[0] if trains else None,
            outlets=dict(self.outlets),
            gauges=gauges,
            needs_clock=bool(
                getattr(cls, "sampled", False)
                or by_kind["adjust"]
                or any(state.update for state in states.values())
                or any("rng" in method.arguments for method in outputs.values())
            ),
        )

    def _arguments(self, attribute: str, function: Callable[..., Any], legal: tuple[str, ...]) -> tuple[str, ...]:
        """Return the arguments that a method asks for. An argument that is not `legal` must have a default."""
        parameters = list(inspect.signature(function).parameters.values())
        if not parameters or parameters[0].name in legal:
            _refuse(self.cls, f"has a method {attribute!r} without 'self' as its first argument.")
        names = []
        for parameter in parameters[1:]:
            name = parameter.name
            if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
                _refuse(self.cls, f"has a method {attribute!r} that takes '{parameter}'. Name each argument plainly.")
            if name in legal:
                names.append(name)
            elif parameter.default is parameter.empty:
                hint = f" Read that field as self.{name}." if name in self.fields else did_you_mean(name, legal)
                _refuse(
                    self.cls,
                    f"has a method {attribute!r} that asks for {name!r}, but it may only ask for: "
                    f"{', '.join(legal)}.{hint}",
                )
        return tuple(names)


def _gauge_output(block: Any, /, **gauge: Any) -> Any:
    """The output method of every gauge, which returns the state of the same name."""
    (value,) = gauge.values()
    return value


def _role_key(attribute: str, role: Role) -> tuple[str, str]:
    """Return the kind of a role, and the name of the port, state or guard that it serves."""
    if role.owner is not None:
        return role.kind, role.owner.name
    return role.kind, (role.kind == "output" and role.detail) or attribute
