"""The base classes of blocks."""

import sys
from abc import ABCMeta, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, NoReturn, Self, TypeVar, dataclass_transform

import numpy as np

from wireloom.errors import DiagramError, did_you_mean, quoted
from wireloom.model.blocks.declarations import Declaration, Direction, Input, output
from wireloom.model.blocks.fields import Duration
from wireloom.model.blocks.spec import Body, Spec, build_spec, own_fields
from wireloom.model.formulas.formula import Formula, SignalFormula
from wireloom.model.values import freeze, same

if TYPE_CHECKING:
    from wireloom.model.diagram import Diagram

B = TypeVar("B", bound="Block")


class _RecordingNamespace(dict[str, Any]):
    """A class's namespace that records every assignment, so that reusing a name loses no declaration."""

    def __init__(self) -> None:
        self.body: Body = []

    def __setitem__(self, name: str, value: Any) -> None:
        self.body.append((name, value))
        super().__setitem__(name, value)


@dataclass_transform(kw_only_default=True, frozen_default=True, eq_default=False)
class BlockType(ABCMeta):
    """The metaclass of blocks. It reads each block class's declarations into its `spec`."""

    spec: Spec
    _body: Body

    @classmethod
    def __prepare__(cls, name: str, bases: tuple[type, ...], /, **kwargs: Any) -> _RecordingNamespace:
        return _RecordingNamespace()

    def __init__(cls, name: str, bases: tuple[type, ...], namespace: dict[str, Any], /, **kwargs: Any) -> None:
        super().__init__(name, bases, namespace, **kwargs)
        body = namespace.body if isinstance(namespace, _RecordingNamespace) else list(namespace.items())
        body = [(key, value) for key, value in body if not key.startswith("__")]
        try:
            cls._read_body(body, bool(bases))
        except DiagramError as error:
            from wireloom.tracer.untraceable import traceback_at

            statement = sys._getframe(1)
            raise error.with_traceback(traceback_at(statement.f_code.co_filename, statement.f_lineno, name)) from None

    def _read_body(cls, body: Body, has_bases: bool) -> None:
        fields = own_fields(cls, body)
        # A field or port may be called `bound` or `white`: on the class, such names keep Block's meaning.
        if has_bases:
            members = [key for key, value in body if isinstance(value, Declaration)] + [key for key, _ in fields]
            hooks = vars(Block).keys() | getattr(cls, "_hooks", set())
            for key in set(members) & hooks & vars(cls).keys():
                delattr(cls, key)
        cls._body = body + fields
        cls.spec = build_spec(cls, map(_body_of, reversed(cls.__mro__[:-1])))


def _body_of(cls: type) -> Body:
    """Return the assignments and the fields of one class, without those of its bases."""
    if isinstance(cls, BlockType):
        return cls._body
    body = [(key, value) for key, value in vars(cls).items() if not key.startswith("__")]  # a plain mixin
    return body + own_fields(cls, body)


class Block(metaclass=BlockType):
    """The base of every block. Its annotated attributes are its fields: checked, copied, frozen and saved.

    A field may take the name of any attribute below, so code that handles all blocks asks the class for them:
    `type(block).traced`, `Block.bound(block, values)`.
    """

    spec: ClassVar[Spec]
    traced: ClassVar[bool] = True
    """False always calls the methods as Python."""
    sampled: ClassVar[bool] = False
    """True gives the block a clock even though it updates no state and draws no random number."""
    inherits_period: ClassVar[bool] = False
    """True gives the block the period of its subsystem before it is specialized, though it can also run without."""
    white: ClassVar[bool] = False
    """True marks white noise, whose clock may fall back on the solver's step."""
    stops: ClassVar[bool] = False
    """True ends the run once the first output is above 0."""
    tracks: ClassVar[bool] = False
    """True lets a block without a period make its updates at every instant and all along each solver step, as a running
    maximum does. Making an update twice must change nothing."""
    only_observes: ClassVar[bool] = False
    """True marks a block that only gathers statistics of its inputs. `propagate` and `linearize` leave it out if
    nothing reads it."""
    ignores_names: ClassVar[bool] = False
    """True lets trainers of this class share their traces. Their methods may then see placeholders for the paths of
    the trained blocks, and must use those only in keys and messages. A subclass does not inherit it."""
    quantizes: ClassVar[bool] = False
    """True marks a block whose roundings stand for a finite resolution. A linear model takes each as a gain."""
    edge_guards: ClassVar[tuple[str, ...]] = ()
    """The guards for which only a true crossing counts, as for a counter. Any other guard that has changed sides while
    its subsystem was disabled fires when that is enabled again."""
    armed_guards: ClassVar[tuple[str, ...]] = ()
    """The guards in the direction "up" that fire at once if they are above 0 at the start."""
    mode_guards: ClassVar[tuple[str, ...]] = ()
    """The guards in the direction "up" that fire in every round of resets until they are below 0. They suit a change
    of mode, which another block's reset at the same instant may make due again."""
    countdowns: ClassVar[Mapping[str, str]] = {}
    """By guard: a state of one number that falls, where that guard is minus the state, and nothing else reads it. If
    its derivative changes only at instants, the time of the reset is computed, with no solver and no listed event."""
    ceilings: ClassVar[Mapping[str, str]] = {}
    """By countdown: a state that starts at 0, and permits thinning. If the countdown's rate follows the time, it may
    fall faster than its derivative says. That state then holds how fast, so that the reset can reject the surplus."""
    runs_code: ClassVar[bool] = False
    """True marks a block that runs code from a file that it names. Loading such a block needs the user's trust."""
    data_fields: ClassVar[tuple[str, ...]] = ()
    """The fields that `sim.set` may change, through `with_data` of the specialized block."""

    period: Duration | None = None
    offset: Duration = 0.0

    def __init__(self, /, *positional: Any, **fields: Any) -> None:
        cls = type(self)
        if positional:
            names = [name for name in cls.spec.fields if name not in Block.spec.fields] or ["period"]
            raise DiagramError(f"{cls.__name__} takes its fields by name, as in {cls.__name__}({names[0]}=...).")
        values = vars(self)
        values.update(cls.spec.defaults)
        _set_checked(self, fields)
        if len(values) < len(cls.spec.fields):
            missing = [repr(name) for name in cls.spec.fields if name not in values]
            raise DiagramError(f"{cls.__name__} needs a value for {' and '.join(missing)}.")

    def __setattr__(self, name: str, value: Any) -> NoReturn:
        raise FrozenBlockError(
            f"A block cannot change, so {type(self).__name__}.{name} cannot be set. Keep what changes during a run "
            "in a wl.State; for another value of a field, use block.replace(...)."
        )

    def __delattr__(self, name: str) -> NoReturn:
        self.__setattr__(name, None)

    def __setstate__(self, values: dict[str, Any]) -> None:
        vars(self).update({name: freeze(value) for name, value in values.items()})

    def __repr__(self) -> str:
        fields = ", ".join(f"{name}={quoted(value)}" for name, value in given_fields(self).items())
        return f"{type(self).__name__}({fields})"

    def check(self) -> None:
        """Raise `ValueError` if the fields do not fit together.

        It is called with numbers in place of formulas: before the run for the values of its replicas, and at each
        `sim.set`. It sees every listed or swept value. Of many drawn values it sees the first few and the extremes.
        If a field follows a signal, it is called once, after `specialize`, with the values at the start.
        """

    def unused_fields(self, wired: frozenset[str]) -> dict[str, str]:
        """Return the fields that have no effect, given the other fields and the wired inputs.

        Giving one of them a value is an error. Each comes with the reason and the remedy, to follow the word "since".
        """
        return {
            state.starts_from: f"{name!r} gives the first value. Leave {name!r} out"
            for name, state in type(self).spec.states.items()
            if state.starts_from and vars(self)[name] is not None
        }

    def as_gaussian(self) -> "Block":
        """Return a block with the same fields and ports, whose noise is Gaussian with the same mean and covariances.

        `propagate` and `fit` call it on the specialized block, and use the result. Make that with `as_type`.
        """
        return self

    def upgraded(self, checkpoint_format: int, wired: frozenset[str]) -> "Block":
        """Return a copy whose fields make it mean what this block meant in checkpoints of an earlier format.

        It is called when such a checkpoint is resumed. Override it when a default or a state changes its meaning.
        """
        return self

    def specialize(self, wired: frozenset[str]) -> "Block":
        """Return the block that implements this block, given the names of its wired inputs. Read files here.

        Fixed fields hold numbers by now, while a `Param` may still be a formula. The result's inputs are matched by
        name, and it inherits the period, the offset and the first values given for its states.
        """
        return self

    def follows(self, name: str) -> bool:
        """For `specialize`: tell whether a field is a formula over signals or the time, and not just parameters."""
        return isinstance(vars(self)[name], SignalFormula)

    def field_formulas(self) -> Iterator[tuple[str, str]]:
        """Yield the formulas in the fields that may name signals, each after its field's name. They become edges."""
        spec = type(self).spec
        values = vars(self)
        for name in (*list(spec.inputs)[len(spec.ports) :], *spec.params):
            if isinstance(values[name], Formula):
                yield name, values[name]

    def with_pauses(self) -> "Block":
        """For a specialized block in a subsystem with `enable`: return the block to run in its place.

        States hold while the subsystem is disabled, but `t` goes on. Override it if the block measures time by `t`.
        """
        return self

    def without_clock(self) -> "Block | None":
        """For a specialized, sampled block that finds no clock: return the block to run in its place, if any.

        It must have the same fields and ports, and at least the same states. None leaves it an error.
        """
        return None

    def warmup_field(self) -> str | None:
        """Return the field, if any, that says from when the block gathers statistics. A run's `warmup` raises it."""
        return None

    def pass_length(self) -> int | None:
        """For a source of training patterns, once specialized: how many of its instants one epoch takes."""
        return None

    def with_data(self, fields: Mapping[str, Any], rng: np.random.Generator) -> "NewData":
        """For a specialized block in a live run: take the values that `sim.set` gives some of its `data_fields`.

        Raise `ValueError` if they do not suit the block. `rng` is for this block, replica and time alone.
        """
        block = Block.replace(self, **fields)
        for name in fields:
            if isinstance(vars(self)[name], Formula) or isinstance(vars(block)[name], Formula):
                raise ValueError(f"During a run, its {name!r} cannot change from a formula, or to one.")
        type(block).check(block)
        return NewData(block, {name: vars(block)[name] for name in fields})

    def replace(self, /, **fields: Any) -> Self:
        """Return a copy with these fields checked and changed."""
        copy = object.__new__(type(self))
        vars(copy).update({name: vars(self)[name] for name in type(self).spec.fields})
        _set_checked(copy, fields)
        return copy

    def as_type(self, cls: type[B], /, **changes: Any) -> B:
        """Return a block of another class, with the fields that both classes have, and these changes."""
        own_names = type(self).spec.fields
        their_fields = cls.spec.fields
        shared = {
            name: vars(self)[name]
            for name in own_names
            if name in their_fields and (vars(self)[name] is not None or their_fields[name].optional)
        }
        return cls(**shared | changes)

    def bound(self, values: Mapping[str, Any]) -> Self:
        """Return a shallow copy in which these fields hold these values, unchecked."""
        copy = object.__new__(type(self))
        vars(copy).update(vars(self))
        vars(copy).update(values)
        return copy


@dataclass(frozen=True)
class NewData:
    """What becomes of a block whose data are set during a live run. See `Block.with_data`."""

    block: Block
    """The block that runs from now on. It has the same type, and its outputs and states keep their shapes."""
    fields: Mapping[str, Any]
    """The overrides that turn the diagram's block into that one. Checkpoints and `Diagram.frozen` apply them."""
    states: Mapping[str, Any] = field(default_factory=dict)
    """New values for some of its states. The others keep theirs."""


class FrozenBlockError(DiagramError, AttributeError):
    """An attempt to change a block."""


def _set_checked(block: Block, values: Mapping[str, Any]) -> None:
    """Check the values of some fields, and store them in a block that is being made."""
    cls = type(block)
    fields = cls.spec.fields
    for name, value in values.items():
        if name not in fields:
            hint = " It is an input: wire it with 'inputs'." if name in cls.spec.ports else did_you_mean(name, fields)
            raise DiagramError(
                f"{cls.__name__} has no field {name!r}.{hint} Its fields are: {', '.join(fields)}.", field=name
            )
        try:
            vars(block)[name] = fields[name].check(value)
        except ValueError as error:
            raise DiagramError(f"{cls.__name__} has a wrong {name!r}: {error}", field=name) from None


def given_fields(block: Block) -> dict[str, Any]:
    """Return the fields that differ from their defaults, with the period and the offset last."""
    fields = type(block).spec.fields
    values = vars(block)
    names = sorted(fields, key=Block.spec.fields.__contains__)
    return {name: values[name] for name in names if not same(values[name], fields[name].default)}


def output_names(block: Block) -> tuple[str, ...]:
    """Return the names of the outputs in order, which for a probe over replicas are its reports."""
    return type(block).reports if isinstance(block, Probe) else tuple(type(block).spec.outputs)


def outlets(block: Block) -> tuple[str, ...]:
    """Return the names of the entity outputs, in order."""
    names: list[str] = []
    for name, port in type(block).spec.outlets.items():
        if not port.count:
            names.append(name)
            continue
        count = vars(block)[port.count]
        is_known = isinstance(count, int)  # The count may still be a formula.
        names += [f"{name}{number}" for number in range(count if is_known else 1)]
    return tuple(names)


class Probe(Block):
    """A probe over replicas. Its methods are NumPy, and are called on chunks of replicas.

    If `summarize` asks for the argument `counted`, it and `merge` are traced, and run as machine code on each device.

    `reports` names its outputs. They exist only once all replicas have run, so they cannot feed other blocks.
    """

    reports: ClassVar[tuple[str, ...]] = ()

    @abstractmethod
    def summarize(self, *args: Any, **inputs: Any) -> dict[str, np.ndarray]:
        """Reduce a chunk, whose inputs come by name, each as (time, *shape, replica), with zero or more replicas.

        Each array returned leads with time. `counted` has a truth value for each replica. The inputs of a replica
        that does not count may hold anything, and must have no effect.
        """

    @abstractmethod
    def merge(self, a: dict[str, np.ndarray], b: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Return the summary of two chunks together."""

    @abstractmethod
    def report(self, summary: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Return an array, leading with time, for each name in `reports`."""


@dataclass(frozen=True)
class Contents:
    """A composite's diagram, the values of its parameters, and the inner names that it exports as outputs.

    The values may be formulas over the parameters and signals of the diagram around the composite. So are `enable` and
    `trigger`, which with `restart` and `direction` say when the diagram runs, as they do in a `Subsystem`.
    """

    diagram: "Diagram"
    parameters: Mapping[str, Any] = field(default_factory=dict)
    outputs: tuple[str, ...] = ()
    enable: str | None = None
    restart: bool = False
    trigger: str | None = None
    direction: Direction = "up"

    @property
    def ports(self) -> list[str]:
        """The names of the composite's inputs, in order."""
        return [name for name, block in self.diagram.blocks.items() if isinstance(block, Port)]


class Composite(Block):
    """A block that stands for a diagram. Each `Port` block in that diagram is one of its inputs, in order."""

    hidden_by_parameters: ClassVar[tuple[str, ...]] = ()
    """The fields that an override does not mean if the diagram has a parameter of the same name."""

    @abstractmethod
    def contents(self) -> Contents:
        """Return what the block holds. Fixed fields hold numbers by now."""


class Port(Block):
    """An input of the composite that holds this block: y = u. Its own wire is used if that input is unwired."""

    u = Input()

    @output
    def y(self, u: Any) -> Any:
        return u
