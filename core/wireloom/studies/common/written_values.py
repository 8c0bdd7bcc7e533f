"""Copies of a diagram with what a study has found written in."""

from collections.abc import Mapping
from typing import Any

from wireloom.compiler.flatten.flat import Flat
from wireloom.compiler.flatten.gates import SubsystemGate
from wireloom.model.blocks.block import Block, Composite
from wireloom.model.diagram import Diagram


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
