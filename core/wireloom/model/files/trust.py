"""Trust: only the user, and never a file, can allow a block that runs code.

A composite that loads a diagram at compile time has the field `trust`, which it hands to `load`. A trusted load sets
that field, a file cannot, and a save leaves it out.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from wireloom.errors import DiagramError, quoted
from wireloom.model.blocks.block import Block, Composite
from wireloom.model.diagram import Diagram, stored_graph

FIELD = "trust"
_REMEDY = (
    "If you trust the file and all that it names, use wl.load(path, trust=True), or --trust on the command line; "
    "for a Subsystem made in Python, Subsystem(file=..., trust=True)."
)
_granted: ContextVar[bool] = ContextVar("granted", default=False)


@contextmanager
def granted(trust: bool) -> Iterator[bool]:
    """Trust what is read inside the `with` block, or not, and yield which. A load within a trusted load is trusted."""
    if not isinstance(trust, bool):
        raise DiagramError(f"'trust' must be True or False, but is {quoted(trust)}.")
    token = _granted.set(trust or _granted.get())
    try:
        yield _granted.get()
    finally:
        _granted.reset(token)


def carries_trust(cls: type[Block]) -> bool:
    """Say whether a block class is a composite with the field `trust`."""
    return issubclass(cls, Composite) and FIELD in cls.spec.fields


def refuse_grant(where: str) -> DiagramError:
    """Return the error for a file that tries to grant trust. `where` names the block or the override."""
    return DiagramError(f"{where} sets {FIELD!r}, but a file cannot grant trust. Remove it. {_REMEDY}")


def vet(diagram: Diagram) -> None:
    """Apply the trust of the present load to a diagram that was just read.

    With trust, its composites get `trust=True`. Without trust, a block that runs code is refused.
    """
    trusted = _granted.get()
    overrides = diagram.settings.get("parameters") or {}
    for key in overrides:
        owner, _, field = key.rpartition(".")
        if owner and field == FIELD and (owner not in diagram or carries_trust(type(diagram[owner]))):
            raise refuse_grant(f"The override {key!r}")
    _vet_nested_diagrams(overrides)
    for name, block in diagram.blocks.items():
        cls = type(block)
        if cls.runs_code and not trusted:
            raise DiagramError(f"Block {name!r} ({cls.__name__}) runs code from a file, which needs trust. {_REMEDY}")
        if carries_trust(cls):
            if trusted:
                stored_graph(diagram).nodes[name]["block"] = Block.replace(block, **{FIELD: True})
            elif vars(block)[FIELD]:
                raise refuse_grant(f"Block {name!r}")
        if isinstance(block, Composite):
            _vet_nested_diagrams(vars(block))


def _vet_nested_diagrams(value: Any) -> None:
    if isinstance(value, Diagram):
        vet(value)
    elif isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            _vet_nested_diagrams(item)
