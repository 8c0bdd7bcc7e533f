"""The entities that blocks have logged, as tables."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from wireloom.host.optional_imports import optional
from wireloom.results.named import Named

if TYPE_CHECKING:
    import pandas

_OWN_COLUMNS = {"replica": "replica", "created": "born", "done": "done", "waited": "waited"}


class LogColumns(NamedTuple):
    """Some rows of one block's log. An attribute's column is called "attribute NAME"."""

    path: str
    columns: dict[str, np.ndarray]


def entity_tables(loggers: Sequence[str], logs: Sequence[LogColumns]) -> Named["pandas.DataFrame"]:
    """Return a table for each block that logs, given by its path, in order of replica and then of time."""

    def fetch(path: str) -> "pandas.DataFrame":
        pandas = optional("pandas", "A log of entities")
        nothing = {name: np.empty(0, int if name == "replica" else float) for name in _OWN_COLUMNS.values()}
        parts = [log.columns for log in logs if log.path == path] or [nothing]
        found = pandas.concat(map(pandas.DataFrame, parts)).sort_values("replica", kind="stable", ignore_index=True)
        table = {name: found[column] for name, column in _OWN_COLUMNS.items()}
        for column in sorted(name for name in found if name.startswith("attribute ")):
            name = column.removeprefix("attribute ")
            if not name.startswith("_") and found[column].notna().any():
                table[column if name in table else name] = found[column]
        return pandas.DataFrame(table)

    paths = {path: path for path in loggers}
    return Named(paths, paths, fetch, "There is no log of entities called {}. Give a Sink 'log = true'.")
