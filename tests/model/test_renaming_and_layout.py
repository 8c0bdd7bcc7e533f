import difflib
import tomllib

import jsonschema
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import wireloom as wl
from wireloom_blocks import Constant, Expression, Gain, SampleHold, Station, Subsystem, Table

TEXT = """# A loop.
format = 1

[parameters]
k = 2.0      # the gain
twice = "2*k"

[run]
t_end = 1e0
record = ["x", "x.x"]

[blocks]
x     = { type = "Integrator", inputs = ["-k*x"], initial = 1e0 }  # the state
# What follows it.
gain  = { type = "Gain", inputs = ["x"], gain = "x + twice" }
"""


@pytest.fixture
def file(tmp_path):
    (tmp_path / "d.toml").write_text(TEXT)
    return tmp_path / "d.toml"


def saved_changes(diagram, file):
    diagram.save(file)
    return [line[2:] for line in difflib.ndiff(TEXT.splitlines(), file.read_text().splitlines()) if line[0] == "+"]


def test_a_renamed_block_keeps_its_line_and_its_comments(file):
    d = wl.load(file)
    d.rename("x", "level")
    assert saved_changes(d, file) == [
        'record = ["level", "level.x"]',
        'level = { type = "Integrator", inputs = ["-k*level"], initial = 1e0 }  # the state',
        'gain  = { type = "Gain", inputs = ["level"], gain = "level + twice" }',
    ]


def test_a_renamed_parameter_gives_the_same_run(file):
    d = wl.load(file)
    d.settings["parameters"] = {"k": 3}
    d.rename("k", "rate")
    assert d.run().final["x"] == pytest.approx(np.exp(-3), rel=1e-5)
    assert "rate = 2.0      # the gain" in saved_changes(d, file)


@pytest.mark.parametrize("example", ["emergency", "gearbox", "iris_delta_rule", "tankers"])
def test_laws_pools_and_trainers_follow_new_names(example):
    d = wl.load(wl.gallery()[example])
    for name in [*d, *d.parameters]:
        d.rename(name, f"{name}_new")
    assert wl.inspect(d).problems == []


@pytest.mark.parametrize(("old", "new"), [("x", "gain"), ("x", "k"), ("x", "t"), ("x", "a b"), ("none", "y")])
def test_a_refused_name_changes_nothing(file, old, new):
    d = wl.load(file)
    with pytest.raises(wl.DiagramError):
        d.rename(old, new)
    assert saved_changes(d, file) == []


@settings(derandomize=True, max_examples=40, deadline=None)
@given(st.lists(st.sampled_from(["sum", "e5", "axis", "é", "x"]), min_size=2, max_size=2, unique=True))
def test_only_whole_names_are_rewritten(names):
    old, new = names
    template = "sum([{0}, {0}.y], axis=0) + 1e5*1.e5 + {0}1 + other.{1} + ({0} == 1)"
    d = wl.Diagram()
    d.add(old, Constant(value=1))
    d.add("reader", Expression(formula=template.format(old, old).replace(f"{old}1", "keep1")))
    d.rename(old, new)
    assert d["reader"].formula == template.format(new, old).replace(f"{new}1", "keep1")


def test_redirect_moves_readers_and_leaves_the_block(file):
    d = wl.load(file)
    d.redirect("x", "plant.x")
    assert (d.inputs("gain"), list(d)) == ({"u": "plant.x"}, ["x", "gain"])


def test_a_layout_makes_a_file_format_2_and_comes_back(file):
    d = wl.load(file)
    d.layout["x"] = {"at": [10, -20], "flipped": True}
    d.layout["hello"] = {"at": [0, 0], "note": "two\nlines"}
    assert saved_changes(d, file)[0] == "format = 2"
    jsonschema.validate(tomllib.loads(file.read_text()), wl.schema())
    again = wl.load(file)
    assert again.layout == d.layout
    again.layout.clear()
    assert saved_changes(again, file) in ([], [""])


def test_a_layout_inside_a_subsystem_makes_the_whole_file_format_2(file):
    inner = wl.load(file)
    inner.layout["x"] = {"at": [0, 0]}
    outer = wl.Diagram()
    outer.add("part", Subsystem(diagram=inner))
    outer.save(file)
    assert tomllib.loads(file.read_text())["format"] == 2
    assert wl.load(file)["part"].diagram.layout == inner.layout


@pytest.mark.parametrize("comment", ["", "  # by hand"])
def test_a_change_inside_a_subsystem_changes_one_line(file, comment):
    d = wl.load(file)
    inner = wl.Diagram()
    inner.add("x", d["x"], [1])
    inner.add("c", Constant(value=1))
    d.remove("x")
    d.add("part", Subsystem(diagram=inner))
    d.save(file)
    file.write_text(before := file.read_text().replace("value = 1.0 }", "value = 1.0 }" + comment))
    assert "# x: the state\npart.type" in before

    d = wl.load(file)
    inner.replace("c", Constant(value=2))
    d.replace("part", Subsystem(diagram=inner))
    d.save(file)
    assert file.read_text() == before.replace("value = 1.0", "value = 2.0")


def test_a_file_keeps_its_line_ends(file):
    file.write_bytes(windows := TEXT.replace("\n", "\r\n").encode())
    wl.load(file).save(file)
    assert file.read_bytes() == windows


@pytest.mark.parametrize("entry", ["1", "{ at = [1] }", "{ at = [1, nan] }", "{ note = 1 }", "{ colour = 1 }"])
def test_a_wrong_layout_is_refused(file, entry):
    file.write_text(f"{TEXT}[layout]\nx = {entry}")
    with pytest.raises(wl.DiagramError, match="layout of 'x'"):
        wl.load(file)


def test_reading_can_be_confined_to_a_folder(tmp_path, file):
    (inside := tmp_path / "inside").mkdir()
    (tmp_path / "secret.csv").write_text("t,y\n0,1\n1,2\n")
    (inside / "link.csv").symlink_to(tmp_path / "secret.csv")
    d = wl.Diagram()
    d.add("data", Table(file=inside / "link.csv"))
    d.add("part", Subsystem(file=file))
    with wl.reading_only_from(inside):
        assert ["is outside the folder" in str(problem) for problem in wl.inspect(d).problems] == [True, True]
    assert wl.inspect(d).problems == []


def test_renaming_leaves_text_that_only_looks_like_the_name():
    inner = wl.Diagram(parameters={"down": 1, "scale": 1, "offset": 0})
    inner.add("g", Gain(), ["t"])
    overrides = {"h.direction": "down", "h.initial": "down", "s.g.gain": "down", "s.scale": "2*down"}
    d = wl.Diagram(parameters={"down": 1}, settings={"parameters": overrides})
    d.add("h", SampleHold(), {"u": "t", "trigger": "1 - t"})
    d.add("s", Subsystem(diagram=inner, outputs=["g"], parameters={"offset": "down"}))
    d.add("q", Station(service={"attribute": "down"}, patience={"exponential": "down"}))
    d.rename("down", "low")
    assert d.settings["parameters"] == overrides | {"h.initial": "low", "s.scale": "2*low"}
    assert d["s"].parameters == {"offset": "low"}
    assert (d["q"].service, d["q"].patience) == ({"attribute": "down"}, {"exponential": "low"})
