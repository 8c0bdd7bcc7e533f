"""Lookup tables, and signals from the workspace."""

import itertools

import numpy as np

from wireloom_blocks import Constant, Lookup, Table
from wireloom_simulink.blocks.sources import source_rate
from wireloom_simulink.errors import Refusal, SizeMismatch, described
from wireloom_simulink.matlab.interpreter import Value, as_array
from wireloom_simulink.signals import Signal
from wireloom_simulink.translation import Quantity, Translation, translates

MOST_EXTRAPOLATED_AXES = 4
"""Extrapolation reads the table twice for each axis."""
_OLD_METHODS = ("Interpolation-Extrapolation", "Interpolation-Use End Values")


@translates(
    "Lookup_n-D",
    Table="[4 5 6; 16 19 20; 10 18 23]",
    BreakpointsForDimension1="[10 22 31]",
    BreakpointsForDimension2="[10 22 31]",
)
def lookup_table(b: Translation) -> Signal:
    b.option("DataSpecification", "Table and breakpoints")
    b.option("BreakpointsSpecification", "Explicit values")
    b.option("UseOneInputPortForAllInputData", "off")
    b.option("TableSource", "Dialog")
    method = b.option("InterpMethod", "Linear point-slope", "Linear", "Linear Lagrange", "Flat", "None - Flat")
    extrapolates = b.option("ExtrapMethod", "Linear", "Clip", "None - Clip") == "Linear"
    count = b.count("NumberOfTableDimensions") if b.text("NumberOfTableDimensions") else b.input_count()
    grids = [f"BreakpointsForDimension{axis + 1}" for axis in range(count)]
    return _table(b, grids, b.value("Table"), extrapolates, method.endswith("Flat"))


@translates("Lookup", InputValues="[-4:5]")
def old_table(b: Translation) -> Signal:
    return _table(
        b,
        ["InputValues"],
        b.value("Table", "OutputValues"),
        b.option("LookUpMeth", *_OLD_METHODS) == _OLD_METHODS[0],
        False,
    )


@translates("Lookup2D", RowIndex="[0 1]", ColumnIndex="[0 1]", Table="[0 0; 0 0]")
def old_table_2d(b: Translation) -> Signal:
    extrapolates = b.option("LookUpMeth", *_OLD_METHODS) == _OLD_METHODS[0]
    return _table(b, ["RowIndex", "ColumnIndex"], b.value("Table", "OutputValues"), extrapolates, False)


def _table(b: Translation, names: list[str], values: Quantity, extrapolates: bool, is_flat: bool) -> Signal:
    grids = [b.fixed_numbers(name).ravel() for name in names]
    shape = tuple(map(len, grids))
    if (values.size[:1] if len(grids) == 1 and values.size[1] == 1 else values.array.shape) != shape:
        raise SizeMismatch(f"its table of {described(values.array.shape)} does not fit its breakpoints")
    if not all(len(grid) > 1 and np.all(np.diff(grid) > 0) for grid in grids):
        raise Refusal("breakpoints are supported only if they rise strictly")
    inputs = b.real_inputs(len(grids))
    points = [grid.tolist() for grid in grids]
    if not extrapolates and not is_flat:
        return b.output(Lookup(points=tuple(grids), values=values.field(shape)), *inputs)
    table = b.helper("table", Constant(value=values.field(shape)))
    if is_flat:
        places = [
            f"floor(lookup({grid}, {list(range(len(grid)))}, {u}))" for grid, u in zip(points, inputs, strict=True)
        ]
        return b.output(f"lookup({[list(range(length)) for length in shape]}, {table}, {', '.join(places)})")
    if len(grids) > MOST_EXTRAPOLATED_AXES:
        raise Refusal(f"ExtrapMethod = 'Linear' is supported only up to {MOST_EXTRAPOLATED_AXES} dimensions")
    # Along each axis, the value at the end is moved away from the value at its neighbour.
    axes = []
    for grid, u in zip(points, inputs, strict=True):
        below = f"relu({grid[0]} - {u})/{grid[1] - grid[0]}"
        beyond = b.helper("beyond", f"{below} + relu({u} - {grid[-1]})/{grid[-1] - grid[-2]}")
        axes.append([(f"(1 + {beyond})", u.name), (f"-{beyond}", f"where({u} < {grid[0]}, {grid[1]}, {grid[-2]})")])
    summands = []
    for corner in itertools.product(*axes):
        weights, corner_places = zip(*corner, strict=True)
        summands.append(f"{'*'.join(weights)}*lookup({points}, {table}, {', '.join(corner_places)})")
    return b.output(" + ".join(summands))


@translates("FromWorkspace", VariableName="simulink_input", Interpolate="on")
def from_workspace(b: Translation) -> Signal:
    ends = "Extrapolation", "Setting to zero", "Holding final value"
    end = ends[2] if b.is_on("HoldFinalValue") else b.option("OutputAfterFinalValue", *ends)
    times, values = _samples(b, b.evaluated("VariableName", b.text("VariableName")))
    is_linear = b.is_on("Interpolate")
    if end == "Extrapolation" and not is_linear:
        raise Refusal("OutputAfterFinalValue = 'Extrapolation' needs Interpolate = 'on'")
    size = (values.shape[1], 1)
    rows = values[:, 0] if size[0] == 1 else values
    formula = b.helper("table", Table(times=times, values=rows, hold=not is_linear))

    def slope(first: int, second: int) -> Quantity:
        has_gap = len(times) > 1 and times[second] > times[first]
        return Quantity(
            ((values[second] - values[first]) / (times[second] - times[first]) if has_gap else 0 * values[0])[None]
        )

    if times[0] > b.conversion.solver.start:
        if is_linear and end == "Setting to zero":  # The vendor's generated code has 0 there, and not a slope.
            raise Refusal("data that begins after the start is not supported with 'Setting to zero' and Interpolate")
        formula = f"{formula} - {slope(0, 1)}*relu({times[0]} - t)" if is_linear else f"(t >= {times[0]})*{formula}"
    if end == "Extrapolation":
        formula = f"{formula} + {slope(-2, -1)}*relu(t - {times[-1]})"
    elif end == "Setting to zero":
        formula = f"(t <= {times[-1]})*({formula})"
    return b.output(formula, size=size, rate=source_rate(b))


def _samples(b: Translation, data: Value) -> tuple[np.ndarray, np.ndarray]:
    """Return the times, and a row of values for each, of a matrix [t, u] or a structure with time."""
    numbers = b.interpreter().numbers
    if isinstance(data, dict):
        signals = data.get("signals")
        if not isinstance(signals, dict) or "values" not in signals or "time" not in data:
            raise Refusal("its data is a struct without the fields time and signals.values")
        times = numbers(as_array(data["time"])).ravel()
        values = numbers(as_array(signals["values"]))
        values = values.T if len(values) == 1 < len(times) else values
    else:
        matrix = numbers(as_array(data))
        times = matrix[:, :1].ravel()
        values = matrix[:, 1:]
    if values.ndim != 2 or not values.size or len(times) != len(values) or not np.all(np.diff(times) >= 0):
        raise Refusal("its data is supported only with a row of values for each time, and times that do not fall")
    return times, values
