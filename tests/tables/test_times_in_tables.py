"""Files as instruments and programs write them. Each holds 20, 21 and 25 at 0, 10 and 20 seconds."""

import datetime

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.io import savemat

import wireloom as wl
from wireloom_blocks import Integrator, Lookup, Patterns, Table

SECONDS, VALUES = [0, 10, 20], [20, 21, 25]
ROWS = "0,20\n10,21\n20,25\n"
SPACED = "   0.0E0    20\n  10.0E0    21\n  20.0E0    25\n"


@pytest.fixture
def written(tmp_path):
    def write(text):
        (tmp_path / "log.csv").write_text(text, encoding="utf-8")
        return tmp_path / "log.csv"

    return write


def read(path, **fields):
    table = Table(file=path, **fields).specialize(frozenset())
    return table.times.tolist(), table.values.tolist()


def stamped(header, *stamps):
    return "\n".join([header, *(f"{stamp},{value}" for stamp, value in zip(stamps, VALUES, strict=True))])


LAYOUTS = {
    "units in brackets": "Time,Channel A\n(s),(V)\n\n" + ROWS,
    "no units": "t,x\n-,-\n" + ROWS,
    "bare units": "t,x\ns,degC\n" + ROWS,
    "units after a gap": "t,x\n\n[s],[furlong]\n" + ROWS,
    "units in names": "Time (s),Speed [m/s]\n" + ROWS,
    "numbered channels": "x-axis,1\nsecond,Volt\n" + ROWS,
    "settings first": "Model,Scope\nRecord Length,3\nLabel,\nVertical Units,V\nTIME,CH1\n" + ROWS,
    "settings and a gap": "Model,Scope\nInterval,10\n\nSource,CH1\nSecond,Volt\n" + ROWS,
    "time last": "T,time_s\n20,0\n21,10\n25,20\n",
    "t before time": "time to go,t\n20,0\n21,10\n25,20\n",
    "spaces": "t   T\n" + SPACED,
    "spaces without a header": SPACED,
    "spaces and units": "Time (s)  Room temperature\n" + SPACED,
    "spaces and a row of units": "t x\n(s) (deg C)\n" + SPACED,
    "spaces and a rule": "t     x\n----  ----\n" + SPACED,
    "spaces and decimal commas": "t x\n0,0 20,0\n10,0 21,0\n20,0 25,0\n",
    "spaces and dates": "time x\n2024-01-01 00:00:00 20\n2024-01-01 00:00:10 21\n2024-01-01 00:00:20 25\n",
    "savetxt": "# Run 4\n# t x\n" + SPACED,
    "prose first": "Data:  1 Response (y)\n       1 Predictor (x)\n   3 Observations\n\nb1 = 5 1\n\nData:  x  y\n"
    + SPACED,
    "much prose": "File:  ASCII\n\n   Certified values, for two parameters  (lines 41 to 47)\n" * 9
    + "Data:  1 Response (y)\n       3 Observations\n\n  b1 =  500  250  2.3E+02\nFreedom:  12\n\nData:  x  y\n"
    + SPACED,
    "many settings": "Gain,2\nMode,fast\n" * 15 + "TIME,CH1\n" + ROWS,
    "LabVIEW": "LabVIEW Measurement\t\nTime\t09:30:00,5\n***End_of_Header***\t\n\t\nChannels\t1\t\nX0\t0,0E+0\t\n"
    "***End_of_Header***\t\t\nX_Value\tVoltage\tComment\n0,000\t20,000\tstart\n10,0\t21,000\n20,000\t25,000\n",
    "logger": stamped(
        '"TOA5","Site","CR1000","1234"\n"TIMESTAMP","AirT"\n"TS","Deg C"\n"","Avg"',
        *('"2024-01-01 23:59:50"', '"2024-01-02 00:00:00"', '"2024-01-02 00:00:10"'),
    ),
    "serial number": stamped(
        "Serial,1234\nstamp,T", "2024-01-01T00:00:00.5", "2024-01-01T00:00:10.5", "2024-01-01T00:00:20.50"
    ),
    "summer time": stamped("time,x", "2024-03-31T01:59:50+01:00", "2024-03-31T03:00:00+02:00", "2024-03-31T01:00:10Z"),
    "date and time": stamped("Date,Time,x", "31.01.2024,23:59:50", "01.02.2024,00:00:00", "01.02.2024,00:00:10"),
    "noon": stamped("Date Time,x", "1/2/24 11:59:50 AM", "1/2/24 12:00:00 PM", "1/2/24 12:00:10 PM"),
    "month first": stamped("when,x", "1/31/2024 23:59:50", "2/1/2024 0:00", "2/1/2024 0:00:10"),
    "MATLAB dates": stamped("Time,x", "31-Dec-2023 23:59:50", "01-Jan-2024 00:00:00", "01-Jan-2024 00:00:10"),
    "time of day": stamped("Time,x", "9:59:50", "10:00:00", "10:00:10.000"),
    "no header": stamped("", "2024-01-01 00:00:00", "2024-01-01 00:00:10", "2024-01-01 00:00:20"),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_log_reads_alike_in_any_layout(written, layout):
    assert read(written(LAYOUTS[layout])) == (SECONDS, VALUES)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("T,x\n" + ROWS, "Which column"),
        ("Time A,time_b\n" + ROWS, "Which column"),
        (",sec,x\n0,0,1\n2,0.2,1\n4,0.4,1\n", "the index or 'sec'"),
        ("#,Date Time,x\n1,1/15/24 13:00:00,20\n2,1/15/24 13:00:10,21\n", "'#' or 'Date Time'"),
        ("t,x\nms,V\n" + ROWS, "'ms', and not in seconds"),
        ("t,x\n(samples),(V)\n" + ROWS, "'samples'"),
        ("Time [min],x\n" + ROWS, "'min'"),
        ("t,400\nmin,V\n" + ROWS, "'min'"),
        ("t,Na\nh,mM\n" + ROWS, "'h'"),
        ("time_us,x\n" + ROWS, "'us'"),
        ("t/h,x\n" + ROWS, "'h'"),
        ("millis,x\n" + ROWS, "'millis'"),
        (stamped("t,x", "1/2/2024", "1/3/2024", "1/4/2024"), "day or the month"),
        (stamped("t,x", "2024-01-01", "2024-02-30", "2024-03-01"), "2024-02-30"),
        (stamped("t,x", "2024-01-01", "soon", "2024-03-01"), "'soon' in row 1"),
        (stamped("t,x", "23:59:50", "00:00:00", "00:00:10"), "earlier than"),
        (stamped("t,x", "01:10", "01:20", "01:30"), "hours and minutes"),
        (stamped("t,x", "2024-01-01 00:00:00Z", "2024-01-01 00:00:10", "2024-01-01 00:00:20"), "time zone"),
        ("t,x\n0,1\n2,1\n1,1\n", "must rise"),
        ("O.5,19\n" + ROWS, "line 1 looks like a first row"),
        (",19\n1,20\n2,21\n", "line 1 looks like a first row"),
        ("NaN,NaN\n" + ROWS, "line 1 looks like a first row"),
        ("start,19.5\n" + ROWS, "line 1 looks like a first row"),
        ("t,x\n\nn/a,n/a\n" + ROWS, "line 3"),
        ("t,x\n-1,-\n" + ROWS, "line 2"),
        ("t x\n-1\n" + SPACED, "line 2"),
        ("t x\n-1 oops\n" + SPACED, "line 2"),
    ],
)
def test_what_is_in_doubt_is_refused(written, text, words):
    with pytest.raises((wl.DiagramError, ValueError), match=words):
        read(written(text))


def test_a_first_column_of_values_is_not_the_time_beside_t_in_capitals(written):
    path = written("x,T\n20,0\n21,10\n25,20\n")
    with pytest.raises(wl.DiagramError, match="Which column"):
        read(path, columns="x")
    assert read(path, time="T") == (SECONDS, VALUES)


@pytest.mark.parametrize(("unit", "times"), [("s", [0, 0.01, 0.02]), ("ms", SECONDS), ("us", [0, 1e4, 2e4])])
def test_times_are_converted_to_the_unit_of_the_diagram(written, unit, times):
    assert read(written("Time,x\n(ms),(V)\n" + ROWS), time_unit=unit) == (times, VALUES)


INDEXES = {
    "floats": pd.Index([0.0, 10, 20]),
    "whole": pd.Index(SECONDS),
    "range": pd.RangeIndex(0, 30, 10),
    "named range": pd.RangeIndex(0, 30, 10, name="t"),
    "named": pd.Index([0.0, 10, 20], name="when"),
    "dates": pd.date_range("2024-01-01", periods=3, freq="10s"),
    "zoned": pd.date_range("2024-03-31 01:59:50", periods=3, freq="10s", tz="Europe/Paris"),
    "durations": pd.to_timedelta(SECONDS, unit="s"),
}


@pytest.mark.parametrize("index", INDEXES)
@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_a_pandas_index_is_the_time(tmp_path, index, suffix):
    getattr(pd.DataFrame({"x": VALUES}, INDEXES[index]), f"to_{suffix}")(path := tmp_path / f"log.{suffix}")
    assert read(path) == (SECONDS, VALUES)


@pytest.mark.parametrize("index", [[0, 1, 2], [1, 2, 3], [7, 2, 5], ["a", "b", "c"]])
@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_the_numbers_and_names_of_rows_are_not_the_time(tmp_path, index, suffix):
    getattr(pd.DataFrame({"sec": SECONDS, "x": VALUES}, index), f"to_{suffix}")(path := tmp_path / f"log.{suffix}")
    assert read(path) == (SECONDS, VALUES)


@pytest.mark.parametrize(
    "times",
    [
        SECONDS,
        [datetime.datetime(2024, 1, 1, 0, 0, second) for second in SECONDS],
        [datetime.time(9, 0, second) for second in SECONDS],
        [datetime.timedelta(seconds=second) for second in SECONDS],
    ],
)
def test_a_workbook_with_a_title_and_units(tmp_path, times):
    import openpyxl

    book = openpyxl.Workbook()
    book.active.append(["A cover sheet"])
    sheet = book.create_sheet()
    for row in [["Bench 4"], [], ["Time", "x"], ["s", "V"], *zip(times, VALUES, strict=True)]:
        sheet.append([None, *row])
    book.save(tmp_path / "log.xlsx")
    assert read(tmp_path / "log.xlsx") == (SECONDS, VALUES)


@pytest.mark.parametrize(
    "variables",
    [
        {"x": VALUES, "t": SECONDS, "rate": 0.1, "note": "text"},
        {"data": np.transpose([SECONDS, VALUES])},
        {"out": {"signals": {"values": VALUES, "label": "x"}, "time": SECONDS}},
    ],
)
def test_matlab_files(tmp_path, variables):
    savemat(tmp_path / "log.mat", variables)
    assert read(tmp_path / "log.mat") == (SECONDS, VALUES)


@pytest.mark.parametrize(
    ("variables", "words"),
    [({"t": SECONDS, "x": [1, 2]}, "3 times, but 2 values"), ({"ans": [SECONDS, VALUES]}, "Transpose")],
)
def test_matlab_arrays_that_make_no_table_are_refused(tmp_path, variables, words):
    savemat(tmp_path / "log.mat", variables)
    with pytest.raises((wl.DiagramError, ValueError), match=words):
        read(tmp_path / "log.mat")


@pytest.mark.parametrize("suffix", ["xlsx", "mat", "parquet"])
@pytest.mark.parametrize("content", [b"", b"t,x\n0,1\n" * 50, b"PK\x03\x04" + bytes(200)])
def test_a_damaged_file_is_named(tmp_path, suffix, content):
    (path := tmp_path / f"log.{suffix}").write_bytes(content)
    with pytest.raises(wl.DiagramError, match=f"Cannot read .*log.{suffix}"):
        wl.read_table(path)


def test_the_parts_of_a_parquet_folder_come_in_counting_order(tmp_path):
    for part in range(12):
        pd.DataFrame({"t": [part], "x": [part**2]}).to_parquet(tmp_path / f"part.{part}.parquet")
    (tmp_path / "_SUCCESS").touch()
    assert read(tmp_path) == (list(range(12)), [part**2 for part in range(12)])


@pytest.mark.parametrize("solver", [{}, {"dt": 0.7}])
def test_a_repeated_time_is_a_jump(solver):
    d = wl.Diagram()
    d.add("u", Table(times=[1, 1, 2, 2, 4, 4], values=[5, 0, 1, 3, 7, -1]))
    d.add("area", Integrator(), inputs=["u"])
    result = d.run(t_end=5, **solver)
    assert result.final["area"] == pytest.approx(5 + 0.5 + 10 - 1, rel=1e-12)
    assert [d.run(t_end=t).final["u"] for t in (0, 1, 2, 3, 4)] == [5, 0, 3, 5, -1]


@pytest.mark.parametrize("as_file", [False, True])
def test_a_fit_reads_dates_and_repeated_times(written, as_file):
    stamps = pd.Timestamp("2024-01-01") + pd.to_timedelta([0, 1, 1, 2], unit="s")
    data = pd.DataFrame({"x (m)": [0, 2.9, 3.1, 6]}, stamps)
    d = wl.Diagram(parameters={"k": 1})
    d.add("x", Integrator(), inputs=["k"])
    assert wl.fit(d, written(data.to_csv()) if as_file else data, "k").parameters["k"] == pytest.approx(3)


def test_a_lookup_and_patterns_read_units_and_spaces(written):
    path = written("speed  torque\nrpm    Nm\n" + SPACED)
    d = wl.Diagram()
    d.add("torque", Lookup(file=path), inputs=[15])
    d.add("rows", Patterns(file=path, target="torque"))
    result = d.run(t_end=2)
    assert (result.final["torque"], result["rows.target"].tolist()) == (23, VALUES)


def test_a_lookup_reads_dates_as_seconds(written, tmp_path):
    pd.DataFrame({"when": INDEXES["dates"], "x": VALUES}).to_parquet(tmp_path / "log.parquet")
    for path in written(LAYOUTS["summer time"]), tmp_path / "log.parquet":
        assert Lookup(file=path).specialize(frozenset()).points[0].tolist() == SECONDS


def test_labels_that_differ_only_in_case_must_be_listed(written):
    d = wl.Diagram()
    d.add("rows", Patterns(file=written("x,kind\n1,a\n2,b\n3,A\n"), target="kind", one_hot=True))
    with pytest.raises(wl.DiagramError, match="'a' and 'A' differ only in case"):
        d.run(t_end=2)
    listed = d.run(t_end=2, parameters={"rows.classes": ["a", "b", "A"]})
    assert listed["rows.target"].tolist() == np.eye(3).tolist()


@settings(derandomize=True, deadline=None, max_examples=25)
@given(
    st.lists(st.integers(0, 10**11), min_size=2, max_size=6),
    st.sampled_from(["%Y-%m-%d %H:%M:%S.%f", "%d.%m.%Y %H:%M:%S,%f", "%d-%b-%Y %I:%M:%S.%f %p"]),
)
def test_dates_count_from_the_first_row(tmp_path_factory, milliseconds, form):
    moments = [datetime.datetime(2023, 5, 6) + datetime.timedelta(milliseconds=each) for each in milliseconds]
    path = tmp_path_factory.mktemp("dates") / "log.csv"
    path.write_text("when;x\n" + "".join(f"{moment:{form}};1\n" for moment in moments))
    expected = [(moment - moments[0]).total_seconds() for moment in moments]
    np.testing.assert_allclose(wl.read_times(wl.read_table(path)).t, expected, rtol=1e-15)


def test_a_matlab_file_on_which_scipy_crashes_is_refused(tmp_path):
    path = tmp_path / "log.mat"
    savemat(path, {"t": [0.0, 1.0]})
    type_of_numbers = b"\x09\0\0\0\x10\0\0\0"
    path.write_bytes(path.read_bytes().replace(type_of_numbers, b"\x09\x08" + type_of_numbers[2:]))
    with pytest.raises(wl.DiagramError, match="damaged"):
        wl.read_table(path)
