"""How a run ended, as a table of text or HTML."""

import html
import math
from collections import Counter
from itertools import chain, islice

import numpy as np

from wireloom.results.exports import estimates, final_arrays, final_outputs, returned_arrays, stop_names
from wireloom.results.intervals import confidence_interval
from wireloom.results.result import Result

MOST_ROWS = 40
MOST_COLUMNS = 8
LEVEL = 0.95
"""The level of the confidence intervals."""
_MOST_ELEMENTS = 6
"""A cell shows a larger array by its shape."""
Table = list[list[str]]
"""Rows of cells. The first row is the header."""


def aligned(table: Table) -> str:
    """Return rows of cells as lines whose columns line up."""
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in table)


def as_text(result: Result) -> str:
    """Return the summary for a terminal."""
    return "\n\n".join(["\n".join(_heading(result)), *map(aligned, _tables(result))])


def as_html(result: Result) -> str:
    """Return the summary for a notebook."""

    def row(cells: list[str], tag: str) -> str:
        return "<tr>" + "".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in cells) + "</tr>"

    tables = [
        f"<table><thead>{row(head, 'th')}</thead><tbody>{''.join(row(cells, 'td') for cells in body)}</tbody></table>"
        for head, *body in _tables(result)
    ]
    # The classes keep MathJax from reading a name's dollar signs.
    heading = "<br>".join(map(html.escape, _heading(result)))
    return f'<div class="tex2jax_ignore mathjax_ignore"><p>{heading}</p>{"".join(tables)}</div>'


def _heading(result: Result) -> list[str]:
    """Return the lines above the tables: what was run, and how it stopped or failed."""
    facts = [f"t = {result.t[0]:g} to {result.t[-1]:g}"] if len(result.t) else []
    facts += [f"{len(values):,} values of {name}" for name, values in result.axes.items()]
    if result.replicas is not None:
        facts.append(f"{result.replicas:,} replica{'s' * (result.replicas != 1)}")
    name = "".join(character if character.isprintable() else " " for character in result.name)
    lines = [f"{name or 'Result'}: {', '.join([*facts, f'seed {result.seed}'])}"]
    is_single = result.replicas is None and not result.axes
    for stop, count in Counter(stop_names(result)).items():
        lines.append(f"Stopped by {stop} at t = {result.t_final:g}" if is_single else f"Stopped by {stop}: {count:,}")
    if failures := np.count_nonzero(result.failed):
        lines.append(f"Failed at t = {result.t_final:g}" if is_single else f"Failed, and left out below: {failures:,}")
    if events := result.stats.get("events"):
        lines.append(f"Events: {events:,}")
    return lines


def _tables(result: Result) -> list[Table]:
    """Return the tables of final values and of probes' reports, or the single table of a sweep."""
    reports = [name for name in result if result.is_report(name)]
    names = [name for name in final_outputs(result) if not result.is_report(name)]
    if result.axes:
        return [_sweep_table(result, list(dict.fromkeys([*estimates(result), *names, *reports])))]
    returned = returned_arrays(result)
    values = list(islice(chain(returned.items(), final_arrays(result, names)), MOST_ROWS))
    if result.replicas is None:
        finals = [["signal", "final", "min", "max"]]
        for name, value in values:
            finals.append(
                [name, _cell(value), *(_range(np.stack(result.envelope(name)[1:])) if name in result else ["", ""])]
            )
    else:
        finals = [["final value", "mean", "std", "min", "max"]]
        for name, value in values:
            finals.append([name, *_statistics(value[~np.asarray(result.failed)])])
    probes = [["probe", "final"]]
    if len(result.t):
        probes += [[name, _cell(np.asarray(result.final.get(name, result[name][-1])))] for name in reports[:MOST_ROWS]]
    tables = (
        _estimates(result),
        _with_remainder(finals, len(returned) + len(names)),
        _with_remainder(probes, len(reports)),
    )
    return [table for table in tables if len(table) > 1]


def _estimates(result: Result) -> Table:
    """Return the entity blocks' estimates, such as times and utilisations, with their confidence intervals."""
    names = estimates(result) if np.count_nonzero(~np.asarray(result.failed)) > 1 else []
    table = [["estimate", "mean", f"{LEVEL:.0%} interval"]]
    for name in names[:MOST_ROWS]:
        low, high = confidence_interval(np.asarray(result.final[name]), ~np.asarray(result.failed), 0, LEVEL, False)
        table.append([name, _cell((low + high) / 2), f"{_cell(low)} to {_cell(high)}"])
    return _with_remainder(table, len(names))


@np.errstate(all="ignore")
def _sweep_table(result: Result, names: list[str]) -> Table:
    """Return a row for each point of a sweep, with final values, or their means over its replicas.

    An estimate of an entity block comes with half the width of its confidence interval.
    """
    names = [name for name in names if result.is_report(name) or not isinstance(result.final[name], dict)]
    names = names[:MOST_COLUMNS]
    estimated = estimates(result)
    shape = tuple(map(len, result.axes.values()))
    table = [[*result.axes, *(f"{'mean' if result.has_replica_axis(name) else 'final'} {name}" for name in names)]]
    for index in islice(np.ndindex(shape), MOST_ROWS):
        row = [_cell(values[position]) for values, position in zip(result.axes.values(), index, strict=True)]
        for name in names:
            value = result[name][index][-1] if result.is_report(name) else np.asarray(result.final[name])[index]
            margin = ""
            if result.has_replica_axis(name):
                survivors = value[~np.asarray(result.failed)[index]]
                value = survivors.sum(axis=0) / len(survivors)
                if name in estimated and len(survivors) > 1:
                    low, high = confidence_interval(survivors, np.ones(len(survivors), bool), 0, LEVEL, False)
                    margin = f" ± {(high - low) / 2:.2g}"
            row.append(_cell(value) + margin)
        table.append(row)
    return _with_remainder(table, math.prod(shape))


def _with_remainder(table: Table, count: int) -> Table:
    """Add a row that says how many of `count` rows were left out, if any were."""
    rest = [f"and {count - MOST_ROWS:,} more", *[""] * (len(table[0]) - 1)]
    return [*table, rest] if count > MOST_ROWS else table


def _cell(value: np.ndarray) -> str:
    """Return a number or an array as the text of a cell."""
    if not np.ndim(value):
        is_large_count = 1e5 <= abs(value) < 1e12 and value == round(float(value))
        return f"{value:,.0f}" if is_large_count else f"{value:.6g}"
    if value.size > _MOST_ELEMENTS:
        return f"{' x '.join(map(str, value.shape))} values"
    return "[" + ", ".join(_cell(part) if part.ndim else f"{part:.4g}" for part in value) + "]"


def _range(values: np.ndarray) -> list[str]:
    """Return the least and the largest of all elements, apart from NaN."""
    return [f"{extreme.reduce(values, axis=None, initial=math.nan):.6g}" for extreme in (np.fmin, np.fmax)]


@np.errstate(all="ignore")
def _statistics(values: np.ndarray) -> list[str]:
    """Return the cells for the mean, std, min and max over replicas."""
    if len(values) < 2:
        return [_cell(values[0]) if len(values) else "nan", "nan", *_range(values)]
    return [_cell(values.mean(axis=0)), _cell(values.std(axis=0, ddof=1)), *_range(values)]
