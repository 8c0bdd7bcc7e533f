"""Finds the fields that a user has given a value, but that would change nothing."""

from collections.abc import Collection
from typing import NamedTuple

from wireloom.errors import DiagramError
from wireloom.model.blocks.block import Block, Probe
from wireloom.model.blocks.spec import Spec
from wireloom.model.values import same


class UnusedField(NamedTuple):
    """A field without effect. `why` has the reason and a remedy."""

    path: str
    name: str
    why: str

    def error(self) -> DiagramError:
        return DiagramError(
            f"Block {self.path!r}: Its {self.name!r} has no effect, since {self.why}, or remove {self.name!r}.",
            field=self.name,
        )


def unused_by_type(
    path: str, written: Block, block: Block, overridden: Collection[str], wired: frozenset[str]
) -> list[UnusedField]:
    """Return the given fields that the block's own class calls unused.

    `written` is the block before the run's overrides. An override may switch off a field that the diagram has set.
    """
    cls = type(block)
    unused = cls.unused_fields(block, wired)
    if unused and overridden:
        before = cls.unused_fields(written, wired)
        unused = {name: why for name, why in unused.items() if name in before or name in overridden}
    fields = cls.spec.fields
    return [
        UnusedField(path, name, why)
        for name, why in unused.items()
        if not same(vars(block)[name], fields[name].default)
    ]


def needs_clock(block: Block) -> bool:
    """Tell whether a specialized block is sampled even if it has no period."""
    return type(block).spec.needs_clock and not type(block).tracks


def unused_clock(path: str, block: Block) -> list[UnusedField]:
    """Return the `period` and the `offset` of a specialized block, if they are given but nothing in it is sampled."""
    values = vars(block)
    spec = type(block).spec
    if (values["period"] is None and not values["offset"]) or needs_clock(block):
        return []
    if values["period"] is not None and _can_be_sampled(spec):
        return []
    # A class that declares a field of one of these names may read it for a purpose of its own.
    given = [name for name in ("period", "offset") if values[name] and spec.fields[name] is Block.spec.fields[name]]
    return [UnusedField(path, name, _why_no_clock(path, block, name)) for name in given]


def _can_be_sampled(spec: Spec) -> bool:
    """Tell whether a period would change anything in a block."""
    continuous = {name for name, state in spec.states.items() if state.derivative or state.history}
    methods = [*spec.outputs.values(), *(crossing.guard for crossing in spec.crossings.values())]
    methods += [crossing.reset for crossing in spec.crossings.values() if crossing.reset]
    methods += [each for state in spec.states.values() for each in (state.initial, state.derivative) if each]
    return (
        spec.needs_clock
        or bool(spec.processes)
        or any(continuous.isdisjoint(method.arguments) for method in spec.outputs.values())
        or any("period" in method.arguments for method in methods)
    )


def _why_no_clock(path: str, block: Block, name: str) -> str:
    spec = type(block).spec
    if isinstance(block, Probe):
        return "a probe over replicas reads its input at the recording times. Set the run's 'record_every' instead"
    if not _can_be_sampled(spec) and name == "period":
        return "nothing in the block can be sampled. Move the period to a SampleHold before or after it"
    in_time = [field for field in ("phase", "start", "time") if field in spec.fields]
    shift = f"For a shift in time set {in_time[0]!r} instead. " if in_time else ""
    return (
        f"it delays the samples of a clock, and the block has no 'period'. {shift}"
        f"To add a constant, use a formula such as '{path.rpartition('.')[2]} + 1' instead"
    )
