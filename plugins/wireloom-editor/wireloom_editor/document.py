"""An open diagram: its versions for undo, its file, and its draft."""

import hashlib
import os
import uuid
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import wireloom as wl
from wireloom_blocks import Subsystem
from wireloom_editor import nesting
from wireloom_editor.drafts import Drafts, Origin
from wireloom_editor.edits import LAYOUT_ONLY, Edits
from wireloom_editor.errors import Question, Refusal, needs_trust, trust_question
from wireloom_editor.folder import Folder

MOST_UNDONE = 200
SAVED_SUFFIXES = (".toml", ".json")
_NEW_SETTINGS = {"t_end": 10}


@dataclass(frozen=True, eq=False)
class Version:
    """A diagram that never changes again. Versions that differ only in their layout share a `meaning`."""

    diagram: wl.Diagram
    meaning: str = field(default_factory=lambda: uuid.uuid4().hex)


class Document:
    """The diagram under a key: "file:NAME" in the folder, "example:NAME" in the gallery, or "new:NAME"."""

    def __init__(self, key: str, folder: Folder, drafts: Drafts, trust: bool = False) -> None:
        self.key = key
        self.folder = folder
        self._drafts = drafts
        self.source = _source(key, folder)
        """The file that it is read from, which need not exist yet."""
        self.trusted = trust or key.startswith("example:")  # An example's package runs its code anyway.
        self.revision = 0
        self.undone: list[Version] = []
        self.earlier: deque[Version] = deque(maxlen=MOST_UNDONE)
        self.warning = ""
        try:
            draft = drafts.read(key, self.trusted)
        except wl.DiagramError as error:
            raise trust_question(error) if needs_trust(error) else Question(str(error), "draft") from None
        self.is_recovered = draft is not None
        self._saved: Version | None = None
        if draft is None:
            self._read()
        else:
            self._digest = draft[0].digest
            self.version = Version(draft[1])

    @property
    def diagram(self) -> wl.Diagram:
        return self.version.diagram

    @property
    def is_dirty(self) -> bool:
        return self.version is not self._saved

    @property
    def has_changed_on_disk(self) -> bool:
        return _digest_of(self.source) != self._digest

    @property
    def base(self) -> Path:
        """The folder to which the paths in its fields are relative."""
        return self.source.parent if self.source else self.folder.root

    def _read(self) -> None:
        digest = _digest_of(self.source)
        if self.source is None or (digest is None and self.source.suffix.lower() in SAVED_SUFFIXES):
            diagram = wl.Diagram(settings=_NEW_SETTINGS)
        else:
            try:
                diagram = wl.load(self.source, trust=self.trusted)
            except wl.DiagramError as error:
                raise trust_question(error) if needs_trust(error) else error from None
        self._digest = digest
        self.version = self._saved = Version(diagram)

    def reload(self, trust: bool) -> None:
        """Read the file again, without the trust that was given to its old content. Undo brings the old one back."""
        present, was_trusted = self.version, self.trusted
        self.trusted = trust or (was_trusted and (self.key.startswith("example:") or not self.has_changed_on_disk))
        try:
            self._read()
        except wl.WireloomError:
            self.trusted = was_trusted
            raise
        self._step_from(present)

    def grant_trust(self) -> None:
        """Let the diagram's blocks, and those in its subsystems' files, run code."""
        self.trusted = True
        diagram = self.diagram.copy()
        _trust_subsystems(diagram)
        was_saved = not self.is_dirty
        self.version = Version(diagram)
        self._saved = self.version if was_saved else self._saved
        self.revision += 1

    def edit(
        self, scope: Sequence[str], steps: Sequence[Mapping[str, Any]], clipboard: wl.Diagram | None
    ) -> list[str] | None:
        """Make edits inside a subsystem as one step of undo, or none of them. Return what is to be selected."""
        made: list[Edits] = []
        exports = nesting.exports_at(self.diagram, scope)
        overrides = nesting.overrides_at(self.diagram, scope)

        def change(inner: wl.Diagram) -> None:
            made.append(edits := Edits(inner, self.base, self.trusted, clipboard, exports, overrides))
            for step in steps:
                arguments = dict(step)
                name = arguments.pop("edit")
                if name.startswith("_") or name not in vars(Edits):
                    raise Refusal(f"There is no edit {name!r}.")
                getattr(edits, name)(**arguments)

        diagram = self.diagram.copy()
        nesting.change_inside(diagram, scope, change)
        for name in overrides.keys() - made[0].overrides.keys():
            diagram.settings.get("parameters", {}).pop(".".join([*scope, name]), None)
        if made[0].exports != exports:
            nesting.set_exports(diagram, scope, made[0].exports)
        for old, new in made[0].moved:
            nesting.redirect_around(diagram, scope, old, new)
        self._keep_draft(diagram)  # This also refuses what could not be saved.
        present = self.version
        means_the_same = all(step["edit"] in LAYOUT_ONLY for step in steps)
        self.version = Version(diagram, present.meaning) if means_the_same else Version(diagram)
        self._step_from(present)
        return made[0].selected

    def _step_from(self, present: Version) -> None:
        self.earlier.append(present)
        self.undone.clear()
        self.revision += 1
        if not self.is_dirty:
            self._forget_draft()

    def undo(self) -> None:
        if self.earlier:
            self.undone.append(self.version)
            self._go_to(self.earlier.pop())

    def redo(self) -> None:
        if self.undone:
            self.earlier.append(self.version)
            self._go_to(self.undone.pop())

    def _go_to(self, version: Version) -> None:
        self.version = version
        self.revision += 1
        if self.is_dirty:
            self._keep_draft(version.diagram)
        else:
            self._forget_draft()

    def _keep_draft(self, diagram: wl.Diagram) -> None:
        try:
            self._drafts.write(Origin(self.key, self._digest, diagram.loaded_text), diagram)
            self.warning = ""
        except OSError as error:
            self.warning = f"Unsaved work would not survive a crash, since no draft can be written: {error}"

    def _forget_draft(self) -> None:
        self._drafts.discard(self.key)
        self.is_recovered = False

    def save(self, name: str | None, overwrite: bool) -> None:
        """Save to the document's own file, or under another name. Content that was not read is kept unless allowed."""
        if name is None:
            if not self.key.startswith("file:") or not self.key.lower().endswith(SAVED_SUFFIXES):
                raise Question("This diagram has no file of its own yet.", "name")
            name = self.key.removeprefix("file:")
        path = self.folder.path(name)
        if path.suffix.lower() not in SAVED_SUFFIXES:
            raise Refusal(f"Cannot save as {name!r}: the name must end in .toml or .json.")
        if not path.parent.is_dir():
            raise Refusal(f"Cannot save as {name!r}: there is no folder {self.folder.name_of(path.parent)!r}.")
        key = f"file:{self.folder.name_of(path)}"
        if key != self.key and key in self._drafts.listed() and not overwrite:
            raise Question(f"{name!r} has unsaved work of its own, which would be lost.", "exists")
        if path.exists() and not overwrite:
            if path != self.source or not self.key.startswith("file:"):
                raise Question(f"There is already a file {name!r}.", "exists")
            if self.has_changed_on_disk:
                raise Question(f"{name!r} has changed on disk since it was opened.", "changed")
        self.diagram.save(path)
        self._forget_draft()
        self.key = key
        self._forget_draft()
        self.source = path
        self._digest = _digest_of(path)
        self._saved = self.version
        self.revision += 1


def canonical_key(key: str, folder: Folder) -> str:
    """Return the one key of a document that has several, such as "file:./a.toml" and "file:a.toml"."""
    kind, _, name = key.partition(":")
    return f"file:{folder.name_of(folder.path(name))}" if kind == "file" else key


def _source(key: str, folder: Folder) -> Path | None:
    kind, _, name = key.partition(":")
    if kind == "file":
        return folder.path(name)
    if kind == "example" and name in wl.gallery():
        return wl.gallery()[name]
    if kind == "new":
        return None
    raise Refusal(f"There is no diagram {key!r}.", 404)


def _digest_of(path: Path | None) -> str | None:
    if path is None or not os.path.isfile(path):
        return None
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _trust_subsystems(diagram: wl.Diagram) -> None:
    for name, block in diagram.blocks.items():
        if isinstance(block, Subsystem):
            inner = block.diagram and block.diagram.copy()
            if inner is not None:
                _trust_subsystems(inner)
            diagram.replace(name, block.replace(trust=True, diagram=inner))
