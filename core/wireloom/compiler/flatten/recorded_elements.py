"""Elements of signals that are recorded by themselves, as in `record=["v[18]"]`."""

import copy
from collections.abc import Iterable
from dataclasses import replace
from fractions import Fraction

from wireloom.compiler.flatten.flat import Flat, FlatBlock
from wireloom.errors import DiagramError
from wireloom.model.blocks.block import Port
from wireloom.model.elements import split_element


def with_recorded_elements(flat: Flat, recorded: Iterable[str]) -> Flat:
    """Return the diagram with a block for each recorded element, whose path is the element's name."""
    elements = [name for name in recorded if split_element(name)[1] and name not in flat.blocks]
    if not elements:
        return flat
    try:
        added = {name: FlatBlock(name, Port(), {"u": flat.source(name)}, {}, None, Fraction(0)) for name in elements}
    except DiagramError as error:
        raise DiagramError(f"The setting 'record' is wrong. {error}") from None
    names = copy.copy(flat.names)
    names.blocks = names.blocks | {name: entry.block for name, entry in added.items()}
    return replace(flat, blocks=flat.blocks | added, names=names)
