"""The source of training examples."""

import unicodedata
from collections.abc import Mapping
from typing import Any, Literal

import numpy as np

import wireloom as wl
from wireloom import Signal
from wireloom_blocks import field_checks
from wireloom_blocks.columns import Column, listed_columns
from wireloom_blocks.learning.examples import Examples, Label, as_label, read_examples, with_targets

MOST_CLASSES = 100_000
MOST_ROWS = 2**31
"""How many rows `wl.functions.shuffled` takes, and how many keys it has."""
_READ_FIELDS = ("source", "examples", "rows", "is_vector")
"""The fields of a specialized `Patterns` that new data change."""
Cursor = dict[str, Signal]
"""The state that says which row is shown. `Rows` lists its entries."""


class _Presenter(wl.Block):
    """The base of `Patterns` and of the blocks that it specializes to: which rows to show, and in which order."""

    rows: np.ndarray | None = None
    order: Literal["cyclic", "shuffled", "random"] = "cyclic"
    hold: int = 1

    row = wl.Input(optional=True)


class Patterns(_Presenter):
    """Training examples: the outputs x and target show one row of a table at each sample, or for `hold` samples.

    Give a `file` with a table, or the arrays `data` and `targets`. A file may be larger than memory. The field
    `target` is a column's name or position, for a scalar target, or a list of columns, for a vector. `columns` lists
    the columns that make the vector x; by default, all but the target. `one_hot` turns a class label into a vector with
    a 1 at the label's position in `classes`. By default, `classes` are the sorted labels of the whole file.

    `rows` lists the rows to use, counted from 0. The `order` is "cyclic", "shuffled" (anew for each pass and replica)
    or "random" (with replacement). If the input `row` is wired, it picks row floor(row) mod N of the N rows in use.
    """

    file: wl.File | None = None
    data: np.ndarray | None = None
    targets: np.ndarray | tuple[str, ...] | None = None
    columns: Column | tuple[Column, ...] | None = None
    target: Column | tuple[Column, ...] | None = None
    one_hot: bool = False
    classes: int | tuple[Label, ...] | None = None

    def check(self) -> None:
        field_checks.positive(hold=self.hold)
        if (self.file is None) == (self.data is None):
            raise ValueError("It needs either a 'file' or an array 'data'.")
        if self.target is not None and self.targets is not None:
            raise ValueError("It has both a column 'target' and an array 'targets'. Keep one.")
        if self.columns == () or self.target == ():
            raise ValueError("Its 'columns' or 'target' is an empty list. Name a column, or leave the field out.")
        if self.one_hot and self.targets is None and len(listed_columns(self.target)) != 1:
            raise ValueError("'one_hot' codes one column of labels. Name it as the 'target', or give 'targets'.")
        if not self.one_hot and (self.classes is not None or isinstance(self.targets, tuple)):
            raise ValueError("It has class labels, which only 'one_hot' can code. Set one_hot = true.")
        for name, array in ("data", self.data), ("targets", self.targets):
            if isinstance(array, np.ndarray):
                if not array.ndim or not array.size:
                    raise ValueError(f"Its {name!r} must have a row for each example, but has the shape {array.shape}.")
                for place in np.argwhere(np.isnan(array))[:1]:
                    raise ValueError(f"Its {name!r} is NaN at {place.tolist()}. Fill it in, or remove the row.")

    def specialize(self, wired: frozenset[str]) -> wl.Block:
        if "row" in wired and self.order != "cyclic":
            raise ValueError(f"Its input 'row' picks the rows, so the order {self.order!r} cannot. Remove one of them.")
        examples = self._examples()
        _check_rows(self.rows, len(examples.x))
        if examples.targets is None:
            return self.as_type(Rows, examples=examples, source=self)
        is_vector = isinstance(self.target, tuple) or np.ndim(self.targets) > 1  # type: ignore[arg-type]
        classes = self._classes(examples) if self.one_hot else None
        return self.as_type(RowsWithTargets, examples=examples, source=self, is_vector=is_vector, classes=classes)

    def _examples(self) -> Examples:
        """Read the examples from the file or from the arrays."""
        columns = listed_columns(self.columns) or None
        target = listed_columns(self.target)
        if self.file is not None:
            examples = read_examples(self.file, columns, target, self.one_hot and bool(target))
            return examples if target else with_targets(examples.x, self.targets, self.one_hot)
        assert self.data is not None
        # A worker is sent the specialized block and its source. An array that is the same object in both goes once.
        data = self.data if self.data.ndim == 2 else self.data.reshape(len(self.data), -1)
        if not columns and not target:
            return with_targets(data, self.targets, self.one_hot)
        positions = range(data.shape[1])
        for column in (*(columns or ()), *target):
            if column not in positions:
                raise ValueError(f"Its 'data' has no column {column!r}. Give a position from 0 to {positions[-1]}.")
        if not (inputs := columns or [place for place in positions if place not in target]):
            raise ValueError("Its 'data' has no column besides the target. Name the 'columns' that make x.")
        x = np.ascontiguousarray(data[:, np.array(inputs)])
        return with_targets(x, data[:, np.array(target)] if target else self.targets, self.one_hot)

    def _classes(self, examples: Examples) -> tuple[Label, ...]:
        """Return the label of each element of a one-hot target. Every row in use must have one of these labels."""
        labels = examples.labels
        assert labels is not None and examples.targets is not None
        given = range(self.classes) if isinstance(self.classes, int) else self.classes
        if (count := len(labels if given is None else given)) > MOST_CLASSES:
            raise ValueError(f"It has {count:,} classes, but 'one_hot' codes at most {MOST_CLASSES:,}.")
        if given is None:
            _check_spelling(labels)
            return tuple(sorted(labels, key=lambda label: (isinstance(label, str), label)))
        classes = dict.fromkeys(map(as_label, given))
        if len(classes) < len(given):
            raise ValueError("Its 'classes' name a class twice.")
        used = range(len(labels)) if self.rows is None else np.unique(examples.targets[self.rows.astype(int)])
        for label in (labels[int(code)] for code in used):
            if label not in classes:
                _check_spelling((*(name for name in classes if _folded(name) == _folded(label)), label))
                raise ValueError(f"The label {label!r} is not among its 'classes'. Add it, or leave out its 'rows'.")
        return tuple(classes)

    @wl.output
    def x(self) -> Signal:
        """The row's inputs, which the specialized block reads."""

    @wl.output(name="target")
    def wanted(self) -> Signal:
        """The row's target, if the block has any."""


def _folded(label: Label) -> str:
    return " ".join(unicodedata.normalize("NFC", str(label)).casefold().split())


def _check_spelling(labels: tuple[Label, ...]) -> None:
    """Refuse labels that differ only in case or in what cannot be seen, which are more likely one class than two."""
    spellings: dict[str, Label] = {}
    for label in labels:
        if (other := spellings.setdefault(_folded(label), label)) != label:
            raise ValueError(
                f"The labels {other!r} and {label!r} differ only in case or in what cannot be seen. Spell them alike, "
                "or if they are two classes, list all the 'classes'."
            )


def _check_rows(rows: np.ndarray | None, count: int) -> None:
    if count > MOST_ROWS:
        raise ValueError(f"It has {count:,} rows, but the limit is {MOST_ROWS:,}.")
    if rows is None:
        return
    if rows.ndim != 1 or not rows.size:
        raise ValueError(
            f"Its 'rows' must be a list of row numbers, with at least one, but has the shape {rows.shape}."
        )
    for row in rows[(rows != np.floor(rows)) | (rows < 0) | (rows >= count)][:1]:
        raise ValueError(f"Its 'rows' has {row:g}, but the rows are whole numbers from 0 to {count - 1}.")


def _check_pairs(source: Patterns, changed: Mapping[str, Any]) -> None:
    """Refuse arrays of data and targets of different lengths, of which a live run has been given only one."""
    data, targets = source.data, source.targets
    if data is not None and targets is not None and len(data) != len(targets) and {"data", "targets"} - changed.keys():
        raise ValueError(
            f"It would have {len(data)} rows of 'data', but {len(targets)} 'targets'. "
            'Set both at once, as in sim.set({"p.data": x, "p.targets": y}).'
        )


def _as_index(value: Signal) -> Signal:
    return np.asarray(value).astype(int)[()]


def _picked(table: np.ndarray, rows: Signal) -> Signal:
    """Return rows of a table. The rows are known to exist, so mode="clip" only spares a bounds check at each sample."""
    return np.take(table, rows, axis=0, mode="clip")


class Rows(_Presenter):
    """`Patterns` without targets, once its rows are read.

    The state `cursor` always has `row`, the position among the rows in use. A shuffled order adds `place`, the number
    of rows shown in this pass, and the shuffle's `key`. A `hold` adds `held`, the number of samples for which the row
    has been shown.
    """

    data_fields = ("data", "targets", "file", "rows", "columns", "target")

    examples: Examples
    source: Patterns

    cursor = wl.State()

    @property
    def names(self) -> tuple[str, ...]:
        return self.examples.names

    def count(self) -> int:
        """Return the number of rows in use."""
        return len(self.examples.x if self.rows is None else self.rows)

    def pass_length(self) -> int:
        """Return the number of samples in one pass over the rows."""
        return self.count() * self.hold

    def with_data(self, fields: Mapping[str, Any], rng: np.random.Generator) -> wl.NewData:
        """Start a new pass, over other rows."""
        fields = self.implied_fields(fields) | dict(fields)
        source = self.source.replace(**fields)
        for name in fields:
            if isinstance(getattr(source, name), wl.Formula):
                raise ValueError(f"During a run, its {name!r} takes values, and no formula.")
        source.check()
        _check_pairs(source, fields)
        read = source.specialize(frozenset())
        if type(read) is not type(self):
            raise ValueError("It cannot gain or lose its output 'target' during a run. Give the new 'targets' too.")
        block = self.bound({name: value for name, value in vars(read).items() if name in _READ_FIELDS})
        return wl.NewData(block, {name: getattr(source, name) for name in fields}, {"cursor": block.start(rng)})

    def implied_fields(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """Return the fields that change along with new data: what those replace, and what must keep its meaning."""
        implied: dict[str, Any] = {}
        if "data" in given and self.source.file is not None:
            implied |= {"file": None, "columns": None, "target": None}
        if "file" in given:
            implied["data"] = None
            if self.source.columns is None and self.names and all(self.names):
                implied["columns"] = self.names  # The new file may have them in another order.
        if "targets" in given:
            implied["target"] = None
        if "target" in given:
            implied["targets"] = None
        return implied

    def used_rows(self) -> np.ndarray:
        """Return the numbers of the rows in use."""
        return np.arange(self.count()) if self.rows is None else self.rows.astype(int)

    def outputs_at(self, rows: Signal) -> dict[str, Signal]:
        """Return each output for a row number, or for an array of them."""
        return {"x": _picked(self.examples.x, rows)}

    def moved_to(self, place: Signal, key: Signal, rng: np.random.Generator) -> Cursor:
        """Return the cursor at a place in the pass. A shuffled order draws a new key at the start of each pass."""
        if self.order == "cyclic":
            return {"row": place}
        if self.order == "random":
            return {"row": np.floor(rng.random() * self.count())}
        key = np.where(place == 0, np.floor(rng.random() * MOST_ROWS), key)
        row = wl.functions.shuffled(_as_index(place), _as_index(key), self.count())
        return {"row": row, "place": place, "key": key}

    @cursor.initial
    def start(self, rng: np.random.Generator) -> Cursor:
        return self.moved_to(0.0, 0.0, rng) | ({"held": 0.0} if self.hold > 1 else {})

    @cursor.update
    def advance(self, cursor: Cursor, row: Signal, rng: np.random.Generator) -> Cursor:
        if row is not None:
            cursor = cursor | {"row": self.position(cursor, row)}
            moved = cursor
        else:
            place = cursor["place" if "place" in cursor else "row"] + 1
            moved = self.moved_to(np.where(place < self.count(), place, 0.0), cursor.get("key"), rng)
        if self.hold == 1:
            return moved
        held = cursor["held"] + 1
        stays = held < self.hold
        following = {key: np.where(stays, cursor[key], moved[key]) for key in moved}
        return following | {"held": np.where(stays, held, 0.0)}

    def position(self, cursor: Cursor, row: Signal) -> Signal:
        """Return which of the rows in use is shown now."""
        if row is None:
            return cursor["row"]
        if np.size(row) != 1:
            raise wl.DiagramError(f"Its input 'row' must be one number, but has the shape {np.shape(row)}.")
        if not np.isfinite(np.sum(row)):
            raise ValueError("Its input 'row' is infinite or NaN")
        picked = np.floor(np.sum(row)) % self.count()
        return picked if self.hold == 1 else np.where(cursor["held"] == 0, picked, cursor["row"])

    def shown(self, cursor: Cursor, row: Signal) -> dict[str, Signal]:
        """Return each output for the row that is shown now."""
        position = _as_index(self.position(cursor, row))
        return self.outputs_at(position if self.rows is None else _as_index(_picked(self.rows, position)))

    @wl.output
    def x(self, cursor: Cursor, row: Signal) -> Signal:
        return self.shown(cursor, row)["x"]


class RowsWithTargets(Rows):
    """`Patterns` with targets, once its rows are read."""

    is_vector: bool = False
    classes: tuple[Label, ...] | None = None

    def outputs_at(self, rows: Signal) -> dict[str, Signal]:
        assert self.examples.targets is not None
        target = _picked(self.examples.targets, rows)
        if self.classes is not None:
            codes = {label: float(code) for code, label in enumerate(self.examples.labels or ())}
            target = np.where(target == np.array([codes.get(label, -1.0) for label in self.classes]), 1.0, 0.0)
        elif not self.is_vector:
            target = target[..., 0]
        return {"x": _picked(self.examples.x, rows), "target": target}

    def implied_fields(self, given: Mapping[str, Any]) -> dict[str, Any]:
        # Each element of a one-hot target keeps its class, whichever classes the new rows have.
        return super().implied_fields(given) | ({"classes": self.classes} if self.classes else {})

    @wl.output
    def target(self, cursor: Cursor, row: Signal) -> Signal:
        return self.shown(cursor, row)["target"]
