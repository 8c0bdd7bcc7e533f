"""What the page may ask for. Each public method of `Session` is one request, with arguments as JSON has them."""

from __future__ import annotations

import secrets
import tempfile
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import wireloom as wl
from wireloom_editor import nesting
from wireloom_editor.curves import Curves, plot_of
from wireloom_editor.document import Document, canonical_key
from wireloom_editor.drafts import Drafts
from wireloom_editor.errors import Refusal
from wireloom_editor.folder import Folder
from wireloom_editor.palette import palette
from wireloom_editor.runner import Runner
from wireloom_editor.text import opening_comment
from wireloom_editor.view import Json, view_of
from wireloom_editor.worker import RunOrder, SaveOrder

MOST_PIXELS = 8000
_SEED_BITS = 32


@dataclass
class _Runs:
    """The curves of a document's last run, and of the run to compare it with."""

    key: str = ""
    seed: int = field(default_factory=lambda: secrets.randbits(_SEED_BITS))
    latest: dict[str, Curves] = field(default_factory=dict)
    previous: dict[str, Curves] = field(default_factory=dict)
    has_result: bool = False
    """Until a run of this document gives one, the worker's last result is that of another."""


class Session:
    """The open documents of one server. Requests come on many threads; checks and runs do not hold up edits."""

    def __init__(self, folder: Folder, runner: Runner) -> None:
        self._folder = folder
        self._runner = runner
        self._drafts = Drafts(folder)
        self._lock = threading.RLock()
        self._checking = threading.Lock()
        self._documents: dict[str, Document] = {}
        self._checks: dict[Document, tuple[str, wl.Inspection]] = {}
        """The last check of each document, after the meaning that was checked."""
        self._clipboard: wl.Diagram | None = None
        self._runs = _Runs()

    def _document(self, key: str, trust: bool = False) -> Document:
        key = canonical_key(key, self._folder)
        with self._lock:
            if key not in self._documents:
                self._documents[key] = Document(key, self._folder, self._drafts, trust)
            return self._documents[key]

    def _view(self, document: Document, scope: Sequence[str]) -> Json:
        meaning, found = self._checks.get(document, ("", None))
        return view_of(document, scope, found, meaning == document.version.meaning)

    def palette(self) -> Json:
        """Return the block types, the settings and the functions."""
        return palette()

    def listing(self) -> Json:
        """Return what can be opened."""
        examples = [{"name": name, "about": _first_sentence(file)} for name, file in wl.gallery().items()]
        files = self._folder.diagrams()
        return {"folder": str(self._folder.root), "files": files, "examples": examples, "drafts": self._drafts.listed()}

    def open(self, key: str, scope: Sequence[str] = (), trust: bool = False) -> Json:
        """Return a document. One without unsaved work follows its file."""
        with self._lock:
            known = self._documents.get(canonical_key(key, self._folder))
            if known and not known.is_dirty and known.has_changed_on_disk and known.source and known.source.exists():
                del self._documents[known.key]
                self._checks.pop(known, None)
            document = self._document(key, trust)
            if known and known is not document:
                document.revision = known.revision + 1
            if trust and not document.trusted:
                document.grant_trust()
            return self._view(document, scope)

    def check(self, key: str, scope: Sequence[str] = (), again: bool = False) -> Json:
        """Return a document with its problems, shapes and clocks. `again` notices files that have changed."""
        document = self._document(key)
        with self._checking:
            version = document.version
            if again or self._checks.get(document, ("",))[0] != version.meaning:
                self._checks[document] = version.meaning, _inspected(version.diagram)
        with self._lock:
            return self._view(document, scope)

    def edit(self, key: str, scope: Sequence[str], revision: int, steps: Sequence[Mapping[str, Any]]) -> Json:
        """Make edits to the revision that the page shows."""
        with self._lock:
            document = self._document(key)
            if revision != document.revision:
                raise Refusal("The diagram was changed in another tab, so this edit was not made.", 412)
            selected = document.edit(scope, steps, self._clipboard)
            return self._view(document, scope) | {"selected": selected}

    def copy(self, key: str, scope: Sequence[str], names: Sequence[str], positions: Mapping[str, Any]) -> Json:
        """Put blocks and notes on the clipboard, which all documents share."""
        with self._lock:
            part = nesting.extract(nesting.diagram_at(self._document(key).diagram, scope), names)
            part.layout = {name: part.layout.get(name, {}) | {"at": positions[name]} for name in names}
            self._clipboard = part
            return {}

    def undo(self, key: str, scope: Sequence[str] = ()) -> Json:
        with self._lock:
            (document := self._document(key)).undo()
            return self._view(document, scope)

    def redo(self, key: str, scope: Sequence[str] = ()) -> Json:
        with self._lock:
            (document := self._document(key)).redo()
            return self._view(document, scope)

    def revert(self, key: str, scope: Sequence[str] = (), trust: bool = False) -> Json:
        """Drop the unsaved work, and read the file again."""
        with self._lock:
            key = canonical_key(key, self._folder)
            if key in self._documents:
                self._documents[key].reload(trust)
            else:
                self._drafts.discard(key)
            return self._view(self._document(key, trust), scope)

    def save(self, key: str, scope: Sequence[str] = (), name: str | None = None, overwrite: bool = False) -> Json:
        """Save a document. Under another name it gets another key."""
        with self._lock:
            document = self._document(key)
            old_key = document.key
            document.save(name, overwrite)
            self._documents[document.key] = self._documents.pop(old_key)
            if self._runs.key == old_key:
                self._runs.key = document.key
            return self._view(document, scope)

    def run(
        self,
        key: str,
        signals: Sequence[str] | None = None,
        overrides: Mapping[str, float] | None = None,
        reason: str = "run",
        span: tuple[float, float] | None = None,
        pixels: int = 1000,
    ) -> Json:
        """Run a document, and return its plots.

        For the `reason` "run" it draws new noise, and the last run becomes the previous one. "change" keeps the noise.
        "drag" also keeps the previous run. "look" wants other signals of the last run, which it repeats if it must.
        """
        document = self._document(key)
        version = document.version
        runs = self._runs = self._runs if self._runs.key == document.key else _Runs(document.key)
        if reason == "run":
            runs.seed = secrets.randbits(_SEED_BITS)
        wanted = None if signals is None else tuple(signals)
        order = RunOrder(version.diagram, version.meaning, wanted, overrides or {}, runs.seed, reason == "look")
        outcome = self._runner.carry_out(order)
        has_plots = bool(outcome.curves) or not (outcome.error or outcome.is_cancelled)
        if has_plots:
            runs.previous = runs.latest if reason in ("run", "change") else runs.previous
            runs.latest = outcome.curves
            runs.has_result = True
        facts = {"summary": outcome.summary, "seconds": outcome.seconds, "isCancelled": outcome.is_cancelled}
        failure = {"error": outcome.error, "block": outcome.block, "meaning": version.meaning}
        return facts | failure | (self.plots(span, pixels) if has_plots else {"plots": None})

    def plots(self, span: tuple[float, float] | None = None, pixels: int = 1000) -> Json:
        """Return the plots of the last run in a span of time, for a width in pixels."""
        runs = self._runs
        width = min(max(int(pixels), 1), MOST_PIXELS)
        plots = [plot_of(name, curves, runs.previous.get(name), span, width) for name, curves in runs.latest.items()]
        return {"plots": plots}

    def warm_up(self) -> Json:
        """Get ready for the first run. The page asks for this once it has been drawn."""
        self._runner.warm_up()
        return {}

    def progress(self) -> Json:
        return {"fraction": self._runner.fraction}

    def cancel(self) -> Json:
        self._runner.cancel()
        return {}

    def download(self, key: str, suffix: str) -> bytes:
        """Return the last result as a file of some format."""
        if suffix not in wl.plugins.result_writers():
            raise Refusal(f"Results cannot be saved as {suffix!r}.")
        if self._runs.key != self._document(key).key or not self._runs.has_result:
            raise Refusal("There is no result to download. Run the diagram again.")
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, f"result{suffix}")
            outcome = self._runner.carry_out(SaveOrder(path))
            if outcome.error or outcome.is_cancelled:
                raise Refusal(outcome.error or "The download was cancelled.")
            return path.read_bytes()


def _inspected(diagram: wl.Diagram) -> wl.Inspection:
    try:
        return wl.inspect(diagram)
    except Exception as error:  # Whatever went wrong, the user must still be able to edit.
        return wl.Inspection([wl.DiagramError(f"The diagram cannot be checked. {type(error).__name__}: {error}")])


def _first_sentence(file: Path) -> str:
    """Return the first sentence of the comment that opens a file."""
    return opening_comment(file.read_text(encoding="utf-8-sig", errors="replace")).partition(". ")[0].rstrip(".")
