"""The edits that the page may ask for. Each is a public method of `Edits`, with arguments as JSON has them."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import wireloom as wl
from wireloom_blocks import Subsystem
from wireloom_editor import nesting
from wireloom_editor.errors import Question, Refusal
from wireloom_editor.naming import free_name, name_for_type
from wireloom_editor.palette import HIDDEN_FIELDS, new_block
from wireloom_editor.ports import SIGN_FIELDS, entries_of, input_names, takes_many
from wireloom_editor.text import as_text, as_value

LAYOUT_ONLY = ("place", "flip", "note", "slider_range")
"""The edits after which the diagram means the same, and so need not be checked or compiled again."""


class Edits:
    """Changes one diagram in place. It is a copy, which is thrown away if an edit raises an error.

    `selected` gets the names of what an edit has made. `moved` gets each pair of an old and a new name, for the
    subsystems around this diagram. `exports` are the outputs of the nearest of those. `overrides` are the entries of
    the setting `parameters` that reach into this diagram. An edit removes those that would hide it.
    """

    def __init__(
        self,
        diagram: wl.Diagram,
        folder: Path,
        trusted: bool,
        clipboard: wl.Diagram | None,
        exports: Sequence[str],
        overrides: Mapping[str, object],
    ) -> None:
        self._diagram = diagram
        self._folder = folder
        self._trusted = trusted
        self._clipboard = clipboard
        self.selected: list[str] | None = None
        self.moved: list[tuple[str, str]] = []
        self.exports = list(exports)
        self.overrides = dict(overrides)

    def place(self, positions: Mapping[str, Sequence[float]]) -> None:
        """Move blocks and notes."""
        layout = self._diagram.layout
        for name, (x, y) in positions.items():
            if name in self._diagram or name in layout:
                layout[name] = layout.get(name, {}) | {"at": [round(x), round(y)]}

    def flip(self, names: Sequence[str]) -> None:
        """Swap the sides of blocks' inputs and outputs."""
        for name in filter(self._diagram.__contains__, names):
            entry = self._diagram.layout.setdefault(name, {})
            if not entry.pop("flipped", False):
                entry["flipped"] = True

    def note(self, text: str, name: str | None = None, at: Sequence[float] = (0, 0)) -> None:
        """Write a note. Without a name, it is a new one."""
        if name is None:
            name = free_name("note", self._diagram)
            self._diagram.layout[name] = {"at": [round(each) for each in at]}
            self.selected = [name]
        self._diagram.layout[name]["note"] = text

    def slider_range(self, name: str, low: float, high: float) -> None:
        """Set the range of a parameter's slider."""
        if name not in self._diagram.parameters or not low < high:
            raise Refusal("A slider's range goes from a lower number to a higher one.")
        self._diagram.layout[name] = {"range": [low, high]}

    def add(
        self,
        type: str,
        at: Sequence[float],
        source: str | None = None,
        target: tuple[str, str, int | None] | None = None,
    ) -> None:
        """Add a block. If it has an input, feed it from `source`, and let it feed the input `target`."""
        block = self._allowed(new_block(type))
        name = self._diagram.add(free_name(name_for_type(type), self._diagram), block)
        self.place({name: at})
        self.selected = [name]
        if source and (input_names(block) or type == "Expression"):
            self.connect(source, name)
            if target and not isinstance(block, wl.Probe):
                self.connect(name, *target)

    def remove(self, names: Sequence[str]) -> None:
        """Remove blocks and notes."""
        gone = set(names)
        readers = {reader for name in gone & set(self._diagram) for reader in self._diagram.graph.successors(name)}
        for reader in readers - gone:
            for port, entry in entries_of(self._diagram, reader).items():
                # Wires leave a Sum one by one, so that its other inputs keep their signs.
                for index in reversed(range(len(entry))) if isinstance(entry, list) else ():
                    if type(entry[index]) is str and _block_of(entry[index]) in gone:
                        self.feed(reader, port, "", index)
        for name in names:
            if name in self._diagram:
                self._diagram.remove(name)
            self._diagram.layout.pop(name, None)
        self.exports = [name for name in self.exports if _block_of(name) not in gone]
        self.overrides = {name: value for name, value in self.overrides.items() if _block_of(name) not in gone}
        record = self._diagram.settings.get("record")
        if isinstance(record, list):
            self._diagram.settings["record"] = [name for name in record if _block_of(name) not in gone]

    def rename(self, old: str, new: str) -> None:
        """Rename a block or a parameter."""
        self._diagram.rename(old, new)
        self.moved.append((old, new))

    def field(self, block: str, name: str, text: str) -> None:
        """Set a field from its text. An empty text restores the default."""
        old = self._diagram[block]
        spec = type(old).spec
        if name in HIDDEN_FIELDS or name not in spec.fields:
            raise Refusal(f"Block {block!r} has no field {name!r} to set.")
        value = as_value(text)
        if value is None and name not in spec.defaults:
            raise Refusal(f"Block {block!r} needs a value for {name!r}.")
        try:
            new = wl.Block.replace(old, **{name: spec.defaults[name] if value is None else value})
        except wl.DiagramError as error:
            try:  # It may be a field of text that looks like a number, or a list of names without its brackets.
                new = wl.Block.replace(old, **{name: _as_names_or_text(spec.defaults.get(name), text)})
            except wl.DiagramError:
                raise error from None
        if isinstance(vars(new)[name], Path):
            new = wl.Block.replace(new, **{name: self._folder / text.strip()})
            if isinstance(new, Subsystem):
                new = new.replace(diagram=None, trust=self._trusted)
        self._diagram.replace(block, new)
        self.overrides.pop(f"{block}.{name}", None)

    def feed(self, block: str, port: str, text: str, index: int | None = None) -> None:
        """Set an input from its text: a name, a number or a formula. An empty text disconnects it."""
        target = self._diagram[block]
        entries = entries_of(self._diagram, block)
        value = as_value(text)
        if takes_many(target, port):
            listed = entries.setdefault(port, [])
            index = len(listed) if index is None else index
            target = _with_signs_moved(target, index, len(listed), is_removal=value is None)
            listed[index : index + 1] = [] if value is None else [value]
        else:
            entries[port] = value
        self._diagram.replace(block, target, entries)

    def connect(self, source: str, block: str, port: str | None = None, index: int | None = None) -> None:
        """Wire a signal to an input, by default the first free one. A formula there gains the signal as a term."""
        target = self._diagram[block]
        entries = entries_of(self._diagram, block)
        spec = type(target).spec
        if port is None:
            ports = [*input_names(target), *(name for name in spec.inputs if name not in spec.ports)]
            if not ports:
                raise Refusal(f"Block {block!r} has no input.")
            is_needed = [not (port in spec.inputs and spec.inputs[port].optional) for port in ports]
            free = [port for port, needed in zip(ports, is_needed, strict=True) if needed and port not in entries]
            port = next(iter(free), ports[0])
            if index is None and not takes_many(target, port) and isinstance(entries.get(port), str):
                self.feed(block, port, _with_term(entries[port], source))
                return
        if port in spec.fields and port not in input_names(target):
            present = vars(target)[port]
            is_formula = isinstance(present, wl.Formula) and not (present.is_name and input_names(target))
            self.field(block, port, _with_term(present, source) if is_formula else source)
            return
        present = entries.get(port)
        if isinstance(present, list):
            present = present[index] if index is not None and index < len(present) else None
        self.feed(block, port, _with_term(present, source) if isinstance(present, wl.Formula) else source, index)

    def export(self, signal: str, is_output: bool) -> None:
        """Inside a subsystem: make a signal one of its outputs, or no longer."""
        self.exports = [name for name in self.exports if name != signal] + [signal] * is_output

    def parameter(self, name: str, text: str) -> None:
        """Set or add a diagram parameter. An empty text removes it."""
        value = as_value(text)
        self.overrides.pop(name, None)
        if value is None:
            self._diagram.parameters.pop(name, None)
            self._diagram.layout.pop(name, None)
            return
        if name in self._diagram:
            raise Refusal(f"There is a block {name!r}. Give the parameter another name.")
        wl.Diagram(parameters={name: value})  # Checks the name and the value.
        self._diagram.parameters[name] = value

    def tune(self, block: str, name: str) -> None:
        """Move a field's number into a new parameter, which has a slider."""
        parameter = free_name(f"{block}_{name}", self._diagram)
        self.parameter(parameter, as_text(self.overrides.get(f"{block}.{name}", vars(self._diagram[block])[name])))
        self.field(block, name, parameter)

    def setting(self, name: str, text: str) -> None:
        """Set a run setting. An empty text restores the default."""
        value = as_value(text)
        if name == "record" and isinstance(value, str) and value != "all":
            value = _as_names_or_text((), value)
        if value is None:
            self._diagram.settings.pop(name, None)
        else:
            self._diagram.settings[name] = value

    def title(self, text: str) -> None:
        """Set the diagram's name."""
        self._diagram.name = text.strip()

    def paste(self, at: Sequence[float]) -> None:
        """Add what was copied, with its top left block at a position. Names that are taken get a number."""
        if self._clipboard is None:
            raise Refusal("Nothing has been copied.")
        diagram = self._diagram
        part = self._clipboard.copy()
        notes = [name for name in part.layout if name not in part]
        for name in part:
            if name in diagram or name in diagram.parameters or name in diagram.layout:
                part.rename(name, free_name(name, diagram, {*part.graph, *part.parameters, *part.layout}))
        for name, value in part.parameters.items():
            if name not in diagram:
                diagram.parameters.setdefault(name, value)
        for name, block in part.blocks.items():
            diagram.add(name, self._allowed(block), part.inputs(name))
        self.selected = list(part)
        places = [entry["at"] for entry in part.layout.values() if "at" in entry] or [[0, 0]]
        left, top = (min(along) for along in zip(*places, strict=True))
        for name, entry in part.layout.items():
            if name in notes:
                name = free_name(name, diagram)
                self.selected.append(name)
            x, y = entry.get("at", (left, top))
            diagram.layout[name] = entry | {"at": [round(at[0] + x - left), round(at[1] + y - top)]}

    def group(self, names: Sequence[str]) -> None:
        """Make a subsystem of blocks."""
        name = free_name("subsystem", self._diagram)
        self.moved += [(member, f"{name}.{member}") for member in names if member in self._diagram]
        nesting.group(self._diagram, names, name)
        self.selected = [name]

    def _allowed(self, block: wl.Block) -> wl.Block:
        """Return a new block, after asking for trust if it, or any block inside it, could run code."""
        if not self._trusted and (type(block).runs_code or (isinstance(block, Subsystem) and block.trust)):
            raise Question(f"A block of the type {type(block).__name__} can run code from a file.", "trust")
        if inner := nesting.inner_diagram(block):
            for each in inner.blocks.values():
                self._allowed(each)
        return block


def _block_of(recorded: str) -> str:
    return recorded.partition(".")[0].partition("[")[0]


def _as_names_or_text(default: object, text: str) -> str | list[str]:
    if isinstance(default, tuple) and not text.lstrip().startswith("["):
        return [name.strip() for name in text.split(",") if name.strip()]
    return text.strip()


def _with_term(formula: str, signal: str) -> str:
    """Return a formula with a signal added to it. One without names, such as a new block's 0, is replaced."""
    parsed = wl.Formula(formula)
    if not parsed.names:
        return signal
    if signal in parsed.names:
        return formula
    binds_loosely = any(word in formula for word in ("<", ">", "=", " if ", " and ", " or ", "not "))
    return f"({formula}) + {signal}" if binds_loosely else f"{formula} + {signal}"


def _with_signs_moved(block: wl.Block, index: int, wired: int, is_removal: bool) -> wl.Block:
    """Keep each sign of a Sum or a Product with its input, since wired inputs always come before open ones."""
    field, plain = SIGN_FIELDS.get(type(block).__name__, ("", ""))
    if not vars(block).get(field):
        return block
    signs = list(vars(block)[field].ljust(max(wired, 0 if is_removal else index + 1), plain))
    if is_removal and index < wired:
        signs.append(signs.pop(index))
    elif index > wired and not is_removal:
        signs.insert(wired, signs.pop(index))
    return block.replace(**{field: "".join(signs)})
