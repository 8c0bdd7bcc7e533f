"""A live run that is given new patterns."""

import numpy as np
import pytest

import wireloom as wl
from wireloom_blocks import DeltaRule, Layer, Patterns, Subsystem

OLD, NEW = np.arange(3.0)[:, None], 10 + np.arange(5.0)[:, None]


def showing(**fields):
    d = wl.Diagram(parameters={"k": 1.0})
    d.add("p", Patterns(**fields))
    return d


def shown(sim, name="p.x"):
    return sim.result()[name].ravel().tolist()


@pytest.mark.parametrize(("when", "before"), [(None, []), (1, [0, 1]), (1.5, [0, 1]), (3, [0, 1, 2, 0])])
def test_the_next_sample_starts_a_pass_over_the_new_rows(when, before):
    sim = showing(data=OLD).start()
    if when:
        sim.advance(when)
    sim.set("p.data", NEW)
    sim.advance(len(before) + 6)
    assert shown(sim) == [*before, 10, 11, 12, 13, 14, 10, 11]


def test_a_held_row_gives_way_and_fewer_rows_leave_no_old_place():
    sim = showing(data=NEW, hold=2).start()
    sim.advance(8)
    sim.set("p.data", OLD[:2])
    sim.advance(13)
    assert shown(sim)[8:] == [14, 0, 0, 1, 1, 0]


def test_each_new_pass_is_shuffled_anew_and_the_seed_repeats_it():
    rows = np.arange(20.0)[:, None]
    runs = []
    for _ in range(2):
        sim = showing(data=OLD, order="shuffled").start(seed=1)
        for start in 0, 20:
            sim.advance(start)
            sim.set("p.data", rows)
        sim.advance(60)
        runs.append(np.reshape(shown(sim)[1:], (3, 20)))
    assert np.array_equal(*runs)
    assert (np.sort(runs[0]) == rows.T).all() and len(np.unique(runs[0], axis=0)) == 3


def test_learning_goes_on_as_if_one_table_held_all_the_rows(tmp_path):
    d = showing(data=OLD, targets=2 * OLD[:, 0])
    d.add("y", Layer(size=1, activation="linear", weights=0.0), inputs=["p.x"])
    d.add("train", DeltaRule(trains="y", rate=0.002, batch=2), inputs=["p.x", "y", "p.target"])
    whole = d.run(t_end=7, parameters={"p.data": np.r_[OLD, NEW], "p.targets": np.r_[2 * OLD, 3 * NEW][:, 0]})
    sim = d.start()
    sim.advance(2)
    sim.set({"p.data": NEW, "p.targets": 3 * NEW[:, 0], "k": 2})
    sim.advance(4)
    sim.save(tmp_path / "run.ckpt")
    for each in sim, wl.resume(tmp_path / "run.ckpt"):
        each.advance(7)
        result = each.result()
        assert np.array_equal(result["y"], whole["y"]) and each["k"] == 2
        assert np.array_equal(d.frozen(result)["p"].data, NEW)
        # One pass over three rows, and then passes over five.
        epochs = result.plot("y", x="epoch").axes[0]
        epochs.set_xlim(0, 13)
        epochs.figure.draw_without_rendering()
        assert epochs.child_axes[0].get_xlim() == pytest.approx((0, 3))


def test_a_new_file_keeps_the_classes_and_the_columns(tmp_path):
    file = tmp_path / "pets.csv"
    file.write_text("a,b,kind\n1,2,cat\n3,4,dog\n")
    d = wl.Diagram()
    d.add("inner", Subsystem(diagram=showing(file=file, target="kind", one_hot=True), outputs=["p.x"]))
    sim = d.start(record=["inner.p.x", "inner.p.target"])
    sim.advance(0)
    file.write_text("kind,b,a\ndog,6,5\n")
    sim.set("inner.p.file", file)
    sim.advance(1)
    sim.save(tmp_path / "file.ckpt")
    sim = wl.resume(tmp_path / "file.ckpt")
    sim.advance(2)
    sim.set({"inner.p.data": [[7, 8]], "inner.p.targets": ["cat"]})
    sim.save(tmp_path / "arrays.ckpt")
    file.unlink()
    sim = wl.resume(tmp_path / "arrays.ckpt")
    sim.advance(3)
    assert shown(sim, "inner.p.x") == [1, 2, 5, 6, 5, 6, 7, 8]
    assert shown(sim, "inner.p.target") == [1, 0, 0, 1, 0, 1, 1, 0]


def test_a_file_that_two_blocks_read_cannot_change_for_one(tmp_path):
    file = tmp_path / "rows.csv"
    file.write_text("a\n1\n2\n")
    d = showing(file=file)
    d.add("q", Patterns(file=file))
    sim = d.start()
    file.write_text("a\n3\n")
    with pytest.raises(wl.DiagramError, match="'q' still has its old content"):
        sim.set("p.file", file)


def test_a_block_of_ones_own_takes_data_by_naming_its_fields():
    class Total(wl.Block):
        data_fields = ("prices",)
        prices: np.ndarray
        x = wl.State(0.0)

        @x.derivative
        def rise(self):
            return self.prices.sum()

    d = wl.Diagram()
    d.add("total", Total(prices=[1, 2]))
    sim = d.start(dt=0.5)
    sim.advance(1)
    sim.set("total.prices", [10, 20, 30])
    sim.advance(2)
    assert sim["total.x"] == pytest.approx(63)
    with pytest.raises(wl.DiagramError, match="formula"):
        sim.set("total.prices", "t")


@pytest.mark.parametrize("replicas", [None, 2])
def test_a_process_sets_data_while_another_waits(replicas):
    def setup(sim):
        def swap():
            yield sim.env.timeout(2)
            sim.set("p.data", NEW)

        def watch():
            yield sim.when("p.x[0] > 11.5")
            sim.set("p.rows", [4, 3])

        sim.env.process(watch())
        sim.env.process(swap())

    result = showing(data=OLD).run(t_end=7, setup=setup, replicas=replicas, record=["p.x"], threads=1)
    assert result["p.x"].reshape(-1, 8)[-1].tolist() == [0, 1, 10, 11, 12, 14, 13, 14]
    assert np.ravel(result.final["p.x"])[-1] == 14


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"p.data": NEW}, "5 rows of 'data', but 3 'targets'. Set both at once"),
        ({"p.data": np.ones((3, 2))}, r"'x' has the shape \(1,\), but the new data would give it \(2,\)"),
        ({"p.targets": ["a", "b", "c"]}, "'c' is not among its 'classes'"),
        ({"p.data": OLD * np.nan}, "NaN"),
        ({"p.data": "k"}, "formula"),
        ({"p.x": NEW}, "Try: p.data, p.targets"),
        ({"p.order": "random"}, "Start a new run"),
        ({"p.rows": [3]}, "from 0 to 2"),
        ({"p.data": OLD + 1, "k": [1, 2]}, "Cannot set 'k'"),
    ],
)
def test_refused_data_change_nothing(values, message):
    sim = showing(data=OLD, targets=["a", "b", "a"], one_hot=True).start()
    sim.advance(1)
    with pytest.raises(wl.DiagramError, match=message):
        sim.set(values)
    sim.advance(3)
    assert shown(sim) == [0, 1, 2, 0]
