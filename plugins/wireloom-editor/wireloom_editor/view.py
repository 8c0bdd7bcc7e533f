"""A document as the page shows it. `web/src/api/types.ts` has the same shapes."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from typing import Any

import wireloom as wl
from wireloom_blocks import Subsystem
from wireloom_editor import nesting
from wireloom_editor.document import Document
from wireloom_editor.errors import needs_trust
from wireloom_editor.palette import HIDDEN_FIELDS, family_of
from wireloom_editor.ports import SIGN_FIELDS, contents_of, entries_of, head_of, names_in, takes_many
from wireloom_editor.text import as_text, opening_comment

Json = dict[str, Any]


def view_of(document: Document, scope: Sequence[str], found: wl.Inspection | None, is_checked: bool) -> Json:
    """Describe the diagram at a scope. `found` is the last check: of this version, if `is_checked`."""
    scope = _existing_part(document.diagram, scope)
    diagram = nesting.diagram_at(document.diagram, scope)
    blocks = _Blocks(document, scope, found)
    problems = found.problems if found else []
    return {
        "key": document.key,
        "revision": document.revision,
        "meaning": document.version.meaning,
        "title": document.diagram.name,
        "about": opening_comment(document.diagram.loaded_text or ""),
        "scope": scope,
        "isDirty": document.is_dirty,
        "isRecovered": document.is_recovered,
        "hasChangedOnDisk": document.has_changed_on_disk,
        "warning": document.warning,
        "canUndo": bool(document.earlier),
        "canRedo": bool(document.undone),
        "isChecked": is_checked,
        "needsTrust": not document.trusted and any(map(needs_trust, problems)),
        "replicas": found.replicas if found else None,
        "solver": found.solver if found else None,
        "problems": [{"message": str(each), **vars(each)} for each in problems],
        "blocks": [blocks.describe(name) for name in diagram],
        "exports": nesting.exports_at(document.diagram, scope),
        "notes": [
            {"name": name, "text": entry["note"], "at": entry.get("at", [0, 0])}
            for name, entry in diagram.layout.items()
            if "note" in entry and name not in diagram
        ],
        "parameters": list(_parameters(diagram, blocks.overrides)),
        "settings": {name: as_text(value, document.base) for name, value in document.diagram.settings.items()},
    }


def _existing_part(diagram: wl.Diagram, scope: Sequence[str]) -> list[str]:
    """Return the scope as far as it leads, since an undo may have taken its subsystem away."""
    if not scope or scope[0] not in diagram or (inner := nesting.inner_diagram(diagram[scope[0]])) is None:
        return []
    return [scope[0], *_existing_part(inner, scope[1:])]


def _parameters(diagram: wl.Diagram, overrides: Mapping[str, object]) -> Iterator[Json]:
    for name, own in diagram.parameters.items():
        value = overrides.get(name, own)
        is_number = isinstance(value, int | float) and not isinstance(value, bool) and abs(value) < float("inf")
        slider = {"value": value if is_number else None, "range": diagram.layout.get(name, {}).get("range")}
        yield {"name": name, "text": as_text(value), **slider}


class _Blocks:
    """Describes the blocks of the diagram at a scope. A field that has an override shows that."""

    def __init__(self, document: Document, scope: Sequence[str], found: wl.Inspection | None) -> None:
        self.document = document
        self.diagram = nesting.diagram_at(document.diagram, scope)
        self.prefix = "".join(f"{name}." for name in scope)
        self.overrides = nesting.overrides_at(document.diagram, scope)
        self.checked = found.blocks if found else {}
        self.type_names = {cls: name for name, cls in wl.plugins.block_types().items()}

    def describe(self, name: str) -> Json:
        block = self.diagram[name]
        cls = type(block)
        kind = self.type_names.get(cls, cls.__name__)
        info = self.checked.get(self.prefix + name)
        info = info if info and info.type == kind else None
        contents = contents_of(block)
        base = self.document.base
        shown = [field for field in cls.spec.fields if field not in HIDDEN_FIELDS]
        texts = {field: as_text(self.overrides.get(f"{name}.{field}", vars(block)[field]), base) for field in shown}
        trains = vars(block).get(cls.spec.trains or "") or []
        layout = self.diagram.layout.get(name, {})
        return {
            "name": name,
            "type": kind,
            "family": family_of(kind, cls),
            "at": layout.get("at"),
            "isFlipped": layout.get("flipped", False),
            "fields": texts,
            "given": [field for field in shown if texts[field] != as_text(cls.spec.defaults.get(field), base)],
            "inputs": [*self._inputs(name, contents), *self._fields_with_signals(block)],
            "outputs": list(map(asdict, info.outputs)) if info else _declared_outputs(block, contents),
            "trains": [trains] if isinstance(trains, str) else list(trains),
            "opens": self._opens(block),
        }

    def _inputs(self, name: str, contents: wl.Contents | None) -> Iterator[Json]:
        block = self.diagram[name]
        spec = type(block).spec
        entries = entries_of(self.diagram, name)
        for port in dict.fromkeys([*(contents.ports if contents else spec.ports), *entries]):
            declared = spec.inputs.get(port)
            is_needed = declared is None or (not declared.optional and declared.default is None)
            common = {"port": port, "isField": False, "takesEntities": isinstance(declared, wl.EntityInput)}
            if not takes_many(block, port):
                yield common | self._entry(entries.get(port)) | {"index": None, "isNeeded": is_needed}
                continue
            listed = entries.get(port, [])
            needed = max(_count_wanted(block), is_needed)
            for index in range(max(len(listed) + 1, needed)):
                entry = listed[index] if index < len(listed) else None
                yield common | self._entry(entry) | {"index": index, "isNeeded": index < needed}

    def _fields_with_signals(self, block: wl.Block) -> Iterator[Json]:
        cls = type(block)
        for field, formula in cls.field_formulas(block):
            entry = self._entry(formula)
            is_the_input = field in cls.spec.inputs and not cls.spec.ports and not isinstance(block, wl.Composite)
            if entry["signals"] or is_the_input:
                yield entry | {"port": field, "index": None, "isField": True, "takesEntities": False, "isNeeded": True}

    def _entry(self, entry: object) -> Json:
        """Describe what feeds an input. Its `signals` are the names that stand for blocks, each split at its port."""
        names = names_in(entry)
        signals = [name.partition(".")[::2] for name in names if head_of(name) in self.diagram]
        is_wire = bool(signals) and names == (str(entry).strip(),)
        return {"text": as_text(entry), "signals": signals, "isWire": is_wire}

    def _opens(self, block: wl.Block) -> str | None:
        """Return "inside" for a subsystem in this file, the key of a subsystem's own file, or None."""
        if not isinstance(block, Subsystem):
            return None
        folder = self.document.folder
        if block.file is not None and block.file.is_relative_to(folder.root):
            return f"file:{folder.name_of(block.file)}"
        return "inside" if block.diagram is not None else None


def _count_wanted(block: wl.Block) -> int:
    """Return how many inputs a port that takes many should show, wired or not."""
    kind = type(block).__name__
    if kind in SIGN_FIELDS:
        return len(vars(block).get(SIGN_FIELDS[kind][0]) or "") or 2
    return len(vars(block).get("transitions", ())) if kind == "StateMachine" else 2 if kind in ("Mux", "Merge") else 0


def _declared_outputs(block: wl.Block, contents: wl.Contents | None) -> list[Json]:
    """Return the outputs as the block's class declares them, until the check has found the real ones."""
    cls = type(block)
    if isinstance(block, wl.Probe):
        ports = dict.fromkeys(type(block).reports, "report")
    else:
        outlets = [f"{name}0" if outlet.count else name for name, outlet in cls.spec.outlets.items()]
        signals = contents.outputs if contents else [name for name in cls.spec.outputs if not name.startswith("_")]
        ports = dict.fromkeys(outlets, "entities") | dict.fromkeys(signals, "signal")
    return [{"name": name, "carries": carries, "shape": None, "clock": None} for name, carries in ports.items()]
