"""Rewrites the places that refer to a name: formulas, fields, parameters and settings."""

import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from wireloom.errors import DiagramError
from wireloom.model.blocks.block import Block, Composite
from wireloom.model.blocks.entities import EntityBlock
from wireloom.model.formulas.formula import Formula, parse
from wireloom.model.values import same

_DOTTED_NAME = r"(?<![\w.])[^\W\d]\w*(?:\s*\.\s*[^\W\d]\w*)*"
_NAME_IN_FORMULA = re.compile(rf"({_DOTTED_NAME})(\s*\(|\s*=(?!=))?")
"""A name, and the bracket or the equals sign that would make it a function or a named argument."""
_SETTINGS_BY_NAME = ("parameters", "guesses", "atol")


@dataclass(frozen=True)
class Renaming:
    """Turns the name `old` into `new`, and "old.port" into "new.port"."""

    old: str
    new: str

    def in_name(self, name: str) -> str:
        """Return a dotted name, which may end in an index, with the new name in place of the old."""
        rest = name.removeprefix(self.old)
        return self.new + rest if rest != name and rest[:1] in ("", ".", "[") else name

    def in_formula(self, text: str) -> str:
        """Return a formula with the new name. All else stays as it was typed."""

        def replacement(found: re.Match[str]) -> str:
            name = "".join(found[1].split())
            renamed = self.in_name(name)
            return found[0] if found[2] or renamed == name else renamed

        renamed = _NAME_IN_FORMULA.sub(replacement, text)
        return text if renamed == text else parse(renamed) if isinstance(text, Formula) else renamed

    def in_value(self, value: Any, formulas: Collection[str] | None = None) -> Any:
        """Rewrite the formulas in nested lists and tables. If none changes, return the same object.

        Of the texts that are no `Formula`, only those in `formulas` count as one, or by default all.
        """
        if isinstance(value, str):
            is_formula = formulas is None or isinstance(value, Formula) or value in formulas
            return self.in_formula(value) if is_formula else value
        if not isinstance(value, Mapping | list | tuple):
            return value
        before = list(value.values() if isinstance(value, Mapping) else value)
        after = [self.in_value(item, formulas) for item in before]
        if all(new is old for new, old in zip(after, before, strict=True)):
            return value
        return dict(zip(value, after, strict=True)) if isinstance(value, Mapping) else after

    def in_block(self, block: Block) -> Block:
        """Return a block whose fields use the new name. If none changes, return the same block."""
        cls = type(block)
        formulas = list(cls.field_formulas(block))
        links = set(type(block).links(block)) if isinstance(block, EntityBlock) else None
        changes = {}
        for name in cls.spec.fields:
            value = vars(block)[name]
            # The same text may be a formula in one field, and the name of an attribute in another.
            others = cls.spec.fields.keys() - {name}
            if isinstance(block, Composite) and isinstance(value, Mapping):
                others = set()  # Its formulas go by the names of inner parameters, which may equal those of fields.
            declared = {str(text) for field, text in formulas if field not in others}
            renamed = self.in_value(value, None if name == cls.spec.trains else declared)
            if isinstance(value, Mapping) and value.keys() == links:
                is_renamed = any(self.in_name(link) != link for link in value)
                renamed = {self.in_name(link): entry for link, entry in value.items()} if is_renamed else value
            if renamed is not value:
                changes[name] = renamed
        return Block.replace(block, **changes) if changes else block

    def in_settings(self, settings: Mapping[str, Any], blocks: Mapping[str, Block]) -> dict[str, Any]:
        """Return run settings that use the new name. `blocks` are those of their diagram, under the old names."""
        renamed = dict(settings)
        record = settings.get("record")
        if isinstance(record, list | tuple | set | frozenset):
            renamed["record"] = [self.in_name(name) for name in record]
        elif isinstance(record, str) and record != "all":
            renamed["record"] = self.in_name(record)
        if isinstance(overrides := settings.get("parameters"), Mapping):
            renamed["parameters"] = {key: self._in_override(key, value, blocks) for key, value in overrides.items()}
        for setting in _SETTINGS_BY_NAME:
            if isinstance(table := renamed.get(setting), Mapping):
                renamed[setting] = {self.in_name(name): value for name, value in table.items()}
        return renamed

    def _in_override(self, key: str, value: Any, blocks: Mapping[str, Block]) -> Any:
        """Rewrite the value of an override. That of a field is read beside its block, and need not be a formula."""
        *path, field = key.split(".")
        with suppress(DiagramError, ValueError, KeyError):  # Compiling will report a wrong override.
            for name in path[:-1]:
                outer = blocks[name]
                blocks = type(outer).contents(outer).diagram.blocks if isinstance(outer, Composite) else {}
            if path and _is_field(block := blocks[path[-1]], field):
                if len(path) > 1:
                    return value
                overridden = Block.replace(block, **{field: value})
                new = vars(self.in_block(overridden))[field]
                return value if same(new, vars(overridden)[field]) else new
        return self.in_value(value)


def _is_field(block: Block, name: str) -> bool:
    """Tell whether an override of this name means a field of the block, and not a parameter of its diagram."""
    if isinstance(block, Composite) and name in type(block).hidden_by_parameters:
        return name not in type(block).contents(block).diagram.parameters
    return name in type(block).spec.fields
