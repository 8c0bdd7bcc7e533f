"""Which rows Patterns presents, and where it takes them from."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import chisquare

import wireloom as wl
from wireloom.functions import shuffled
from wireloom.tables import table_file
from wireloom_blocks import Patterns
from wireloom_blocks.learning import examples


def run(block, row=None, **settings):
    d = wl.Diagram()
    d.add("p", block, inputs=[row])
    return d.run(seed=1, **settings)


def order(t_end, row=None, debug=False, **fields):
    return run(Patterns(data=np.arange(5), **fields), row, t_end=t_end, debug=debug)["p.x"][:, 0].tolist()


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.integers(1, 5000), st.integers(0, 2**31 - 1))
def test_every_key_shuffles_the_rows_without_loss(count, key):
    assert np.array_equal(np.sort(shuffled(np.arange(count), key, count)), np.arange(count))


@pytest.mark.parametrize("count", [2, 3, 4, 5, 8, 16, 31, 150])
def test_any_two_rows_are_equally_likely_to_open_a_shuffled_pass(count):
    keys = np.random.default_rng(0).integers(2**31, size=200_000)
    pairs = np.bincount(shuffled(0, keys, count) * count + shuffled(1, keys, count), minlength=count**2)
    assert chisquare(pairs[~np.eye(count, dtype=bool).ravel()]).pvalue > 1e-4


def test_each_pass_and_replica_has_its_own_order_and_keeps_x_with_its_target():
    block = Patterns(data=np.arange(20), targets=-np.arange(20), order="shuffled", hold=2)
    result = run(block, epochs=3, replicas=9, record=["p.x", "p.target"])
    x = result["p.x"][:, :-1, 0]
    assert np.array_equal(x, -result["p.target"][:, :-1]) and np.array_equal(x[:, ::2], x[:, 1::2])
    passes = x[:, ::2].reshape(27, 20)
    assert (np.sort(passes) == np.arange(20)).all() and len(np.unique(passes, axis=0)) == 27


def test_a_random_order_draws_the_listed_rows_evenly_and_with_replacement():
    rows = np.array(order(6000, order="random", rows=[4, 0, 2]), int)
    pairs = np.bincount(rows[:-1] // 2 * 3 + rows[1:] // 2)
    assert set(rows) == {0, 2, 4} and chisquare(pairs).pvalue > 1e-3


def test_python_and_compiled_code_shuffle_alike():
    assert order(15, order="shuffled", debug=True) == order(15, order="shuffled")


def test_a_wired_row_wraps_around_the_listed_rows_and_can_be_held():
    assert order(4, "t - 1.5", rows=[4, 2, 3]) == [2, 3, 4, 2, 3]
    assert order(5, "t", hold=2) == [0, 0, 2, 2, 4, 4]
    with pytest.raises(wl.SimulationError, match="'row'"):
        order(3, "1/(t - 2)")


def test_an_epoch_counts_rows_hold_and_period():
    assert run(Patterns(data=np.arange(9), rows=[1, 2, 3], hold=2, period=0.5), epochs=4).t_final == 12


@pytest.mark.parametrize("suffix", [".csv", ".parquet", ".npy"])
def test_every_kind_of_file_gives_the_same_rows(tmp_path, suffix):
    frame, path = pd.DataFrame({"a": [1.5, 2], "kind": [10, 2], "b": [3, 4]}), tmp_path / f"rows{suffix}"
    if suffix == ".npy":
        np.save(path, frame.to_numpy())
    else:
        (frame.to_csv if suffix == ".csv" else frame.to_parquet)(path, index=False)
    kind = 1 if suffix == ".npy" else "kind"
    coded = run(Patterns(file=path, target=kind, one_hot=True), t_end=1)
    assert coded["p.x"].tolist() == [[1.5, 3], [2, 4]]
    assert coded["p.target"].tolist() == [[0, 1], [1, 0]]  # 2 sorts before 10
    assert run(Patterns(file=path, target=kind), t_end=1)["p.target"].tolist() == [10, 2]
    assert run(Patterns(file=path, target=[kind]), t_end=1)["p.target"].tolist() == [[10], [2]]


def test_classes_come_from_all_rows_unless_they_are_given():
    block = Patterns(data=np.arange(3), targets=np.array(["pear", "fig", "apple"]), one_hot=True, rows=[0, 1])
    assert run(block, t_end=1)["p.target"].tolist() == [[0, 0, 1], [0, 1, 0]]
    assert run(block.replace(classes=["pear", "plum", "fig"]), t_end=1)["p.target"].tolist() == [[1, 0, 0], [0, 0, 1]]
    counted = Patterns(data=[[7, 2]], target=1, one_hot=True, classes=4)
    assert run(counted, t_end=0)["p.target"].tolist() == [[0, 0, 1, 0]]


def test_a_file_spooled_to_disk_gives_the_rows_that_memory_does(tmp_path, monkeypatch):
    path, table = tmp_path / "rows.npy", np.random.default_rng(0).integers(5, size=(20_000, 60)) * 1.0
    np.save(path, table)
    monkeypatch.setattr(examples, "IN_MEMORY_UP_TO", 1000)
    fields = {"target": 0, "one_hot": True, "order": "shuffled"}
    streamed, held = (run(Patterns(**source, **fields), t_end=500) for source in ({"file": path}, {"data": table}))
    assert isinstance(streamed.blocks["p"].examples.x, np.memmap)
    assert np.array_equal(streamed["p.x"], held["p.x"]) and np.array_equal(streamed["p.target"], held["p.target"])
    np.save(path, table[::-1] + 1)
    assert np.array_equal(run(Patterns(file=path), t_end=0)["p.x"][0], table[-1] + 1)
    assert np.array_equal(run(Patterns(file=path, **fields), t_end=500)["p.x"].min(), 1)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"data": None}, "either a 'file'"),
        ({"data": [[1, np.nan]]}, r"NaN at \[0, 1\]"),
        ({"data": []}, "a row for each example"),
        ({"targets": [1, 2]}, "3 rows"),
        ({"rows": [3]}, "from 0 to 2"),
        ({"rows": [0.5]}, "whole numbers"),
        ({"hold": 0}, "'hold'"),
        ({"one_hot": True}, "one column of labels"),
        ({"targets": ["a", "b", "c"]}, "one_hot = true"),
        ({"targets": ["a", "b", "c"], "one_hot": True, "classes": ["a", "b"]}, "'c' is not among"),
        ({"columns": ["a"]}, "no column 'a'"),
        ({"target": 0}, "no column besides the target"),
        ({"data": None, "file": "missing.csv"}, "missing.csv"),
    ],
)
def test_a_mistake_is_named(fields, message):
    with pytest.raises(wl.DiagramError, match=message):
        run(Patterns(**{"data": [1, 2, 3]} | fields), t_end=1)


def test_text_labels_without_one_hot_point_to_it(tmp_path):
    (tmp_path / "rows.csv").write_text("size,kind\n1,pear\n")
    with pytest.raises(wl.DiagramError, match=r"line 2.*'kind'.*one_hot"):
        run(Patterns(file=tmp_path / "rows.csv", target="kind"), t_end=1)


@pytest.mark.parametrize("cells", [1, 5, 6, 40])
def test_a_file_cut_into_chunks_anywhere_keeps_its_rows_and_its_faults(tmp_path, monkeypatch, cells):
    monkeypatch.setattr(table_file, "_CELLS_IN_A_CHUNK", cells)
    path, text = tmp_path / "rows.csv", 'n,note\n1,"two\n9,lines"\n\n\n2, "a, b"\n3,"say ""hi""\n"\n4,5" pipe\n5,end\n'
    path.write_text(text)
    assert wl.read_table(path).numbers(["n"])[:, 0].tolist() == [1, 2, 3, 4, 5]
    assert wl.read_table(path).labels("note") == ["two\n9,lines", "a, b", 'say "hi"', '5" pipe', "end"]
    path.write_text("a,b\n" + "1,2\n" * 9 + "3,4,5,6\n1,2\n")
    with pytest.raises(wl.DiagramError, match="line 11"):
        wl.read_table(path).numbers()
