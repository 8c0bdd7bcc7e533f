import difflib

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import wireloom as wl
from wireloom_editor.curves import thinned
from wireloom_editor.errors import Question, Refusal
from wireloom_editor.palette import new_block, palette
from wireloom_editor.text import as_text, as_value

KEY = "file:loop.toml"
ANSWER = pytest.approx(1 - np.exp(-2), rel=1e-5)
quick = settings(derandomize=True, max_examples=30, deadline=None, suppress_health_check=list(HealthCheck))


class Editing:
    def __init__(self, session, key=KEY):
        self.session = session
        self.key = key

    def __call__(self, edit, scope=(), **arguments):
        revision = self.session.open(self.key)["revision"]
        return self.session.edit(self.key, scope, revision, [{"edit": edit, **arguments}])

    def saved(self, folder):
        self.key = self.session.save(self.key, name="saved.toml", overwrite=True)["key"]
        return wl.load(folder / "saved.toml")


@pytest.fixture
def edit(new_session):
    return Editing(new_session())


@pytest.fixture
def runs_code():
    class Script(wl.Block):
        runs_code = True

        @wl.output
        def y(self):
            return 1.0

    class Plugin:
        @wl.hookimpl
        def wireloom_block_types(self):
            return {"test.Script": Script}

    wl.plugins.register(plugin := Plugin())
    yield 'blocks.s = { type = "test.Script" }\n'
    wl.plugins.unregister(plugin)


def block(view, name):
    return next(block for block in view["blocks"] if block["name"] == name)


def test_every_type_in_the_palette_can_be_placed_and_shown(new_session):
    edit = Editing(new_session(), "new:1")
    edit.session.open("new:1", trust=True)
    kinds = [kind["name"] for kind in palette()["types"]]
    assert set(kinds) == set(wl.plugins.block_types())
    revision = edit.session.open("new:1")["revision"]
    edit.session.edit("new:1", [], revision, [{"edit": "add", "type": kind, "at": [0, 0]} for kind in kinds])
    view = edit.session.check("new:1")
    assert [block["type"] for block in view["blocks"]] == kinds
    assert all(problem["block"] for problem in view["problems"])


def test_the_text_of_every_field_sets_the_same_value(new_session):
    for name, file in wl.gallery().items():
        edit = Editing(new_session(), f"example:{name}")
        before = edit.session.open(edit.key)
        steps = [
            {"edit": "field", "block": block["name"], "name": field, "text": block["fields"][field]}
            for block in before["blocks"]
            for field in block["given"]
        ]
        assert edit.session.edit(edit.key, [], 0, steps)["blocks"] == before["blocks"], file


@quick
@given(
    st.recursive(
        st.floats(allow_nan=False), lambda inner: st.lists(inner | st.text()) | st.dictionaries(st.text(), inner)
    )
)
def test_a_value_comes_back_from_its_text(value):
    assert as_value(as_text(value)) == value


def test_a_changed_value_changes_one_line(edit, loop):
    before = loop.read_text().splitlines()
    edit("field", block="drive", name="gain", text="2*k")
    edit.session.save(KEY)
    added = [line for line in difflib.ndiff(before, loop.read_text().splitlines()) if line[0] == "+"]
    assert added == ['+ drive = { type = "Gain", inputs = ["error"], gain = "2*k" }  # proportional']


def test_a_refused_edit_changes_nothing(edit):
    before = edit.session.open(KEY)
    for name, arguments in [
        ("field", {"block": "drive", "name": "gain", "text": "1 +"}),
        ("field", {"block": "goal", "name": "value", "text": ""}),
        ("setting", {"name": "t_end", "text": "soon"}),
        ("parameter", {"name": "x", "text": "1"}),
        ("rename", {"old": "x", "new": "k"}),
        ("_allowed", {}),
    ]:
        with pytest.raises(wl.WireloomError):
            edit(name, **arguments)
    assert edit.session.open(KEY) == before


def test_an_edit_to_an_old_revision_is_refused(edit):
    edit("title", text="New")
    with pytest.raises(Refusal, match="another tab"):
        edit.session.edit(KEY, [], 0, [{"edit": "remove", "names": ["x"]}])


def test_undo_goes_back_to_the_saved_state_and_redo_forward(edit):
    before = edit.session.open(KEY)
    after = edit("remove", names=["drive", "goal"])
    undone = edit.session.undo(KEY)
    assert (undone["blocks"], undone["isDirty"]) == (before["blocks"], False)
    assert edit.session.listing()["drafts"] == []
    assert edit.session.redo(KEY)["blocks"] == after["blocks"]


def test_the_inputs_of_a_sum_keep_their_signs(edit, loop):
    error = block(edit("remove", names=["goal"]), "error")
    assert (error["fields"]["signs"], error["inputs"][0]["text"]) == ("-+", "x")
    edit("add", type="Constant", at=[0, 0])
    edit("connect", source="constant", block="error")
    assert edit.saved(loop.parent).run().final["x"] == ANSWER


def test_a_block_goes_into_a_wire(edit):
    view = edit("add", type="Saturation", at=[0, 0], source="x", target=["error", "u", 1])
    assert [block(view, "saturation")["inputs"][0]["text"], block(view, "error")["inputs"][1]["text"]] == [
        "x",
        "saturation",
    ]


def test_a_wire_into_a_formula_becomes_a_term(edit):
    edit("feed", block="x", port="u", text="drive > 0")
    assert block(edit("connect", source="goal", block="x", port="u"), "x")["inputs"][0]["text"] == "(drive > 0) + goal"


def test_pasted_blocks_are_wired_to_each_other_and_bring_their_parameters(edit, loop):
    names = ["goal", "error", "drive", "x"]
    edit.session.copy(KEY, [], names, dict.fromkeys(names, (0, 0)))
    assert edit("paste", at=[0, 100])["selected"] == ["goal2", "error2", "drive2", "x2"]
    edit("field", block="goal", name="value", text="5")
    assert edit.saved(loop.parent).run().final["x2"] == ANSWER
    other = Editing(edit.session, "new:1")
    assert other("paste", at=[0, 0])["parameters"][0]["name"] == "k"


@pytest.mark.parametrize("names", [["drive"], ["drive", "x"], ["goal", "x"], ["goal", "error", "drive", "x"]])
def test_a_subsystem_of_a_selection_gives_the_same_run(edit, loop, names):
    edit("group", names=names)
    x = "subsystem.x" if "x" in names else "x"
    assert edit.saved(loop.parent).run(record=[x], parameters={"k": 1}, t_end=2)[x][-1] == ANSWER


def test_entities_pass_through_a_new_subsystem(new_session, loop):
    edit = Editing(new_session(), "example:tankers")
    edit("group", names=["roads", "berth"])
    assert edit.session.check(edit.key)["problems"] == []
    assert edit.saved(loop.parent).settings["record"] == ["level", "subsystem.roads.present"]


def test_a_name_that_changes_deep_inside_changes_outside_too(edit, loop):
    edit("group", names=["drive", "x"])
    edit("group", scope=["subsystem"], names=["x"])
    edit("rename", scope=["subsystem", "subsystem"], old="x", new="level")
    edit("rename", scope=["subsystem"], old="error", new="miss")
    edit("rename", scope=["subsystem"], old="k", new="gain")
    assert edit.saved(loop.parent).run().final["subsystem.subsystem.level"] == ANSWER


def test_a_field_gets_a_slider(edit):
    view = edit("tune", block="goal", name="value")
    assert (view["parameters"][-1]["value"], block(view, "goal")["fields"]["value"]) == (1, "goal_value")


def test_unsaved_work_and_its_comments_outlive_the_server(new_session, loop):
    Editing(new_session())("rename", old="drive", new="push")
    session = new_session()
    assert session.listing()["drafts"] == [KEY]
    assert session.open(KEY)["isRecovered"]
    session.save(KEY)
    assert 'push  = { type = "Gain", inputs = ["error"], gain = "k" }  # proportional' in loop.read_text()
    assert not new_session().open(KEY)["isRecovered"]


@pytest.mark.parametrize("restarts", [False, True])
def test_a_file_that_changed_on_disk_is_not_overwritten_unasked(new_session, loop, restarts):
    edit = Editing(new_session())
    edit("title", text="Mine")
    loop.write_text(theirs := loop.read_text().replace('"Loop"', '"Theirs"'))
    session = new_session() if restarts else edit.session
    with pytest.raises(Question, match="changed on disk"):
        session.save(KEY)
    assert loop.read_text() == theirs
    assert session.revert(KEY)["title"] == "Theirs"
    assert session.undo(KEY)["title"] == "Mine"


def test_saving_over_another_file_asks(edit, loop):
    with pytest.raises(Question, match="already"):
        edit.session.save("example:thermostat", name="loop.toml")
    with pytest.raises(Question, match="no file of its own"):
        edit.session.save("example:thermostat")


def test_saving_over_a_file_with_unsaved_work_says_so(edit):
    edit("title", text="Mine")
    with pytest.raises(Question, match="unsaved work"):
        edit.session.save("example:thermostat", name="loop.toml")


def test_a_document_without_unsaved_work_follows_its_file(edit, loop):
    edit.session.open(KEY)
    loop.write_text(loop.read_text().replace('"Loop"', '"Theirs"'))
    assert edit.session.open(KEY)["title"] == "Theirs"


def test_code_runs_only_with_trust(new_session, loop, runs_code):
    (loop.parent / "code.toml").write_text(runs_code)
    (loop.parent / "outer.toml").write_text('blocks.part = { type = "Subsystem", file = "code.toml" }')
    session = new_session()
    with pytest.raises(Question, match="runs code"):
        session.open("file:code.toml")
    with pytest.raises(Question, match="run code"):
        Editing(session)("add", type="test.Script", at=[0, 0])
    with pytest.raises(Refusal):
        Editing(session, "file:outer.toml")("field", block="part", name="trust", text="true")
    assert session.check("file:outer.toml")["needsTrust"]
    session.open("file:outer.toml", trust=True)
    assert session.check("file:outer.toml")["problems"] == []

    session.open("file:code.toml", trust=True)
    (loop.parent / "code.toml").write_text(f"# Other content, which has not been trusted.\n{runs_code}")
    with pytest.raises(Question):
        session.open("file:code.toml")


def test_nothing_outside_the_folder_is_read_or_written(edit, loop):
    outside = loop.parent.parent / "outside.toml"
    outside.write_text(loop.read_text())
    (loop.parent / "link.toml").symlink_to(outside)
    for name in "../outside.toml", str(outside), "link.toml":
        with pytest.raises(Refusal, match="outside the folder"):
            edit.session.open(f"file:{name}")
        with pytest.raises(Refusal, match="outside the folder"):
            edit.session.save(KEY, name=name, overwrite=True)
    assert edit.session.listing()["files"] == ["loop.toml"]
    edit("add", type="Subsystem", at=[0, 0])
    edit("field", block="subsystem", name="file", text="../outside.toml")
    assert "outside the folder" in edit.session.check(KEY)["problems"][0]["message"]


def test_an_unknown_type_is_refused():
    with pytest.raises(wl.DiagramError, match="Did you mean 'Gain'"):
        new_block("Gian")


@quick
@given(st.integers(0, 2**32), st.integers(1, 5000), st.integers(1, 300))
def test_thinning_keeps_the_extremes_of_any_span(seed, rows, pixels):
    rng = np.random.default_rng(seed)
    x, y = np.cumsum(rng.exponential(size=rows)), rng.standard_cauchy((rows, 2))
    span = tuple(np.sort(rng.choice(x, 2)))
    inside = y[(span[0] <= x) & (x <= span[1])]
    thin_x, thin_y = thinned(x, y, span, pixels)
    assert len(thin_x) <= 2 * pixels and (np.diff(thin_x) >= 0).all()
    assert (thin_y.max(axis=0) >= inside.max(axis=0)).all() and (thin_y.min(axis=0) <= inside.min(axis=0)).all()


def test_an_edit_shows_and_replaces_the_override_that_would_hide_it(edit, loop):
    """`optimize` and `fit` save the fields inside subsystems as overrides."""
    edit("group", names=["drive"])
    edit("setting", name="parameters", text='{ "subsystem.drive.gain" = 7, "goal.value" = 5 }')
    assert block(edit.session.open(KEY, ["subsystem"]), "drive")["fields"]["gain"] == "7"
    edit("field", scope=["subsystem"], block="drive", name="gain", text="2")
    edit("tune", block="goal", name="value")
    assert edit.saved(loop.parent).run().final["x"] / 5 == ANSWER


def test_removing_a_block_removes_its_overrides(edit, loop):
    edit("add", type="Gain", at=[0, 0], source="x")
    edit("setting", name="parameters", text='{ "gain.gain" = 7 }')
    edit("remove", names=["gain"])
    assert edit.saved(loop.parent).run().final["x"] == ANSWER
