"""The editor from end to end, in Chromium."""

import itertools
import re

import numpy as np
import pandas as pd
import pytest

import wireloom as wl

expect = pytest.importorskip("playwright.sync_api").expect
NAMES = itertools.count()


class Editor:
    """The page, with the gestures of a user."""

    def __init__(self, page, server):
        self.page = page
        self.server = server

    def open(self, key):
        self.page.goto("about:blank")
        self.page.goto(f"{self.server.address}#{key}")
        self.settle()

    def open_file(self, *text):
        name = f"page{next(NAMES)}.toml"
        self.open(self.server.write(name, *text))
        return self.server.folder / name

    def settle(self):
        expect(self.page.locator(".workspace[aria-busy=false] .entry").first).to_be_visible()

    def block(self, name):
        return self.page.locator(f"[data-block='{name}']")

    def middle(self, name, part=".body"):
        box = self.block(name).locator(part).last.bounding_box()
        return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2

    def select(self, name):
        self.page.mouse.click(*self.middle(name))

    def drag(self, start, end):
        self.page.mouse.move(*start)
        self.page.mouse.down()
        self.page.mouse.move(*end, steps=5)
        self.page.mouse.up()

    def click_wire(self, signal):
        where = "p => { const { x, y } = p.getPointAtLength(p.getTotalLength() - 8).matrixTransform(p.getScreenCTM()); return [x, y]; }"  # noqa: E501
        self.page.mouse.click(*self.page.locator(f".signal[data-signal='{signal}'] .wire").first.evaluate(where))

    def press(self, *keys):
        for key in keys:
            self.page.keyboard.press(key)

    def pick(self, text):
        self.page.locator("dialog input").fill(text)
        expect(self.page.locator("dialog").get_by_role("option").first).to_contain_text(text)
        self.press("Enter")

    def type_into(self, label, text):
        self.page.get_by_label(label, exact=True).fill(text)
        self.press("Enter")

    def expect_wires(self, count):
        expect(self.page.locator(".wire")).to_have_count(count)

    def save(self):
        self.press("Control+s")
        expect(self.page.get_by_role("alert")).to_contain_text("Saved")

    def expect_reading(self, signal, value):
        """Wait until the cursor at the right end of a plot reads this."""
        plot = self.page.get_by_label(f"Plot of {signal}")
        for attempt in range(300):
            box = plot.locator(".u-over").bounding_box()
            self.page.mouse.move(box["x"] + box["width"] - 1.5, box["y"] + 10 + attempt % 2)
            self.page.wait_for_timeout(100)
            readings = plot.locator("output span").all_inner_texts()
            if readings and float(readings[1].split()[0]) == value:
                return
        pytest.fail(f"The plot reads {readings}.")


@pytest.fixture
def editor(browser, server):
    page = browser.new_page(viewport={"width": 1366, "height": 680})
    errors = []
    page.on("pageerror", errors.append)
    page.on("request", lambda request: request.url.startswith(("http://127.0.0.1", "blob:")) or errors.append(request))
    yield Editor(page, server)
    page.close()
    assert errors == []


def test_a_loop_is_drawn_by_mouse_and_then_run_and_saved(editor):
    page = editor.page
    editor.open("file:by_mouse.toml")
    for place, (kind, name) in enumerate([("Constant", "constant"), ("Sum", "sum"), ("Integrator", "integrator")]):
        page.get_by_placeholder("Search blocks").fill(kind)
        page.locator(".entry").first.drag_to(
            page.locator(".canvas"), target_position={"x": 200 + 180 * place, "y": 200}
        )
        expect(editor.block(name)).to_be_visible()
    expect(page.locator(".block.faulty")).to_have_count(2)
    editor.drag(editor.middle("integrator", ".pin"), editor.middle("sum", "[data-index='1'] .open"))
    editor.expect_wires(1)
    editor.drag(editor.middle("sum", ".open"), editor.middle("constant", ".pin"))
    editor.expect_wires(2)
    editor.drag(editor.middle("sum", ".pin"), editor.middle("integrator"))
    editor.expect_wires(3)
    expect(page.locator(".block.faulty")).to_have_count(0)
    editor.click_wire("integrator")
    editor.expect_reading("integrator", pytest.approx(1 - np.exp(-10), abs=1e-4))
    editor.save()
    saved = wl.load(editor.server.folder / "by_mouse.toml")
    assert saved.run(t_end=1).final["integrator"] == pytest.approx(1 - np.exp(-1), rel=1e-5)
    assert saved.layout["sum"]["at"][0] - saved.layout["constant"]["at"][0] == 180


def test_a_diagram_is_drawn_by_keyboard_alone(editor):
    editor.open("file:by_keys.toml")
    for kind, name in ("Step", "step"), ("Sum", "sum"), ("TransferFunction", "transfer_function"):
        editor.press("a")
        editor.pick(kind)
        expect(editor.block(name)).to_be_visible()
    editor.press("F2")
    editor.type_into("New name", "plant")
    expect(editor.block("plant")).to_be_visible()
    editor.press("w")
    editor.pick("sum.u[1]")
    editor.expect_wires(3)
    editor.press("Enter")
    editor.type_into("Field den", "[1, 3, 2]")
    expect(editor.block("plant").locator(".maths").last).to_have_text("s2 + 3s + 2")
    editor.press("p")
    editor.expect_reading("plant", pytest.approx(1 / 3, abs=1e-3))
    editor.press("Control+ArrowLeft", "Delete")
    editor.expect_wires(0)
    editor.press("Control+z")
    editor.expect_wires(3)
    editor.press("Control+a", "Control+c", "Control+v")
    editor.expect_wires(6)
    editor.press("Control+z", "Control+z", "Control+y")
    expect(editor.block("plant").locator(".maths").last).to_have_text("s2 + 3s + 2")
    editor.expect_wires(3)


def test_a_formula_completes_names_becomes_wires_and_shows_its_problems(editor):
    page = editor.page
    editor.open_file()
    editor.select("x")
    box = page.get_by_label("Input u")
    box.fill("")
    box.press_sequentially("drive - 0*go")
    editor.press("Tab", "Enter")
    expect(box).to_have_value("drive - 0*goal")
    editor.expect_wires(5)
    editor.type_into("Input u", "drive +")
    expect(page.get_by_role("alert")).to_contain_text("syntax")
    editor.type_into("Input u", "drive + nope")
    expect(editor.block("x").locator(".badge")).to_contain_text("nope")
    editor.select("goal")
    editor.type_into("Field value", "[1, 2, 3]")
    editor.type_into("Name", "aim")
    page.get_by_text("Clock and states").click()
    editor.type_into("Field period", "0.5")
    expect(page.locator(".signal[data-signal=aim] text")).to_have_text(["[3]", "T=0.5"])


def hold_edits(page):
    """Keeps the page's edits from the server, until the function that this returns is called."""
    page.evaluate("""() => {
      const send = fetch, released = new Promise((resolve) => (window.release = resolve));
      window.fetch = (address, options) => (address === "api/edit" ? released : Promise.resolve()).then(() => send(address, options));
    }""")  # noqa: E501
    return lambda: page.evaluate("release()")


def test_work_on_a_block_goes_on_while_the_server_renames_it(editor):
    page = editor.page
    editor.open_file()
    editor.select("goal")
    release = hold_edits(page)
    editor.type_into("Name", "aim")
    editor.type_into("Field value", "[1, 2, 3]")
    page.get_by_text("Clock and states").click()
    page.get_by_label("Field period", exact=True).fill("0.")
    release()
    expect(editor.block("aim")).to_be_visible()
    page.keyboard.type("5\n")
    expect(page.locator(".signal[data-signal=aim] text")).to_have_text(["[3]", "T=0.5"])


def test_a_renamed_block_does_not_take_the_selection_back(editor):
    editor.open_file()
    editor.select("goal")
    release = hold_edits(editor.page)
    editor.page.get_by_label("Name", exact=True).fill("aim")
    editor.select("x")
    release()
    expect(editor.block("aim")).to_be_visible()
    assert editor.page.get_by_label("Name", exact=True).input_value() == "x"


def test_a_slider_reruns_and_the_result_zooms_and_downloads(editor, tmp_path):
    page = editor.page
    file = editor.open_file()
    page.get_by_role("button", name="Run").click()
    editor.expect_reading("x", pytest.approx(1 - np.exp(-2), abs=3e-3))
    box = page.get_by_label("Slider for k").bounding_box()
    page.mouse.move(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)
    page.mouse.down()
    page.mouse.move(box["x"] + box["width"] + 10, box["y"], steps=10)
    page.mouse.up()
    editor.expect_reading("x", pytest.approx(1 - np.exp(-4), abs=1e-3))
    box = page.get_by_label("Plot of x").locator(".u-over").bounding_box()
    editor.drag((box["x"] + box["width"] / 4, box["y"] + 20), (box["x"] + box["width"] / 2, box["y"] + 20))
    editor.expect_reading("x", pytest.approx(1 - np.exp(-2), abs=1e-2))
    with page.expect_download() as download:
        page.get_by_label("Download").select_option(".csv")
    assert pd.read_csv(download.value.path())["x"].iloc[-1] == pytest.approx(1 - np.exp(-4), abs=1e-5)
    editor.save()
    assert "k = 4  # the gain" in file.read_text() and "layout" not in file.read_text()


def test_a_selection_becomes_a_subsystem_that_opens(editor):
    editor.open_file()
    (left, top), (right, _) = editor.middle("drive"), editor.middle("x")
    editor.drag((right + 90, top + 90), (left, top))
    editor.press("Control+g")
    expect(editor.page.locator("[data-block]")).to_have_count(3)
    editor.page.mouse.dblclick(*editor.middle("subsystem"))
    expect(editor.page.locator("[data-block] .name")).to_have_text(["drive", "x", "error"])
    editor.click_wire("drive")
    editor.expect_reading("subsystem.drive", pytest.approx(2 * np.exp(-2), abs=5e-3))
    editor.page.get_by_role("button", name="Loop").click()
    expect(editor.block("goal")).to_be_visible()


def test_wires_run_at_right_angles_around_the_blocks_that_the_editor_has_placed(editor):
    clashes = """() => {
      const bodies = [...document.querySelectorAll("[data-block] :is(.body.box, .chip)")].map((b) => b.getBoundingClientRect());
      const inside = ({ x, y }) => bodies.some((b) => x > b.left + 1 && x < b.right - 1 && y > b.top + 1 && y < b.bottom - 1);
      const overlap = (a, b) => a !== b && a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom;
      const through = [...document.querySelectorAll(".wire")].filter((line) => {
        const places = Array.from({ length: line.getTotalLength() / 15 }, (_, k) => line.getPointAtLength(15 * k));
        return places.some((place) => inside(place.matrixTransform(line.getScreenCTM())));
      });
      return through.length + bodies.filter((a) => bodies.some((b) => overlap(a, b))).length;
    }"""  # noqa: E501
    blocks = "".join(f"blocks.{name} = {{ type = 'Integrator', inputs = ['a - b'] }}\n" for name in "ab")
    crowded = [
        editor.server.write(f"crowded{gap}.toml", f"{blocks}layout = {{ a.at = [1, 0], b.at = [{gap}, 0] }}")
        for gap in (2, 101)
    ]
    for name in "example:guided_flight", "example:repair_crew", *crowded:
        editor.open(name)
        assert editor.page.evaluate(clashes) == 0, name
        for path in editor.page.locator(".wire").evaluate_all("all => all.map((p) => p.getAttribute('d'))"):
            points = np.array(re.findall(r"-?[\d.]+", path), float).reshape(-1, 2)
            assert (np.diff(points, axis=0) == 0).any(axis=1).all(), path


def test_names_and_notes_stay_text(editor):
    markup = "<img src=x onerror=alert(1)><b>bold</b>"
    text = f"# {markup}\nname = '{markup}'\nlayout.hello = {{ at = [0, -90], note = '{markup}' }}\n"
    editor.open_file(text + f"blocks.f = {{ type = 'Function', name = '{markup}', inputs = [1] }}")
    expect(editor.page.locator(".note")).to_have_text(markup)
    editor.page.get_by_role("tab", name="Problems").click()
    expect(editor.page.locator(".listed-problem")).to_contain_text("<b>")
    expect(editor.page.locator("img[src=x], b")).to_have_count(0)


def test_an_endless_run_is_cancelled(editor):
    editor.open_file(
        'run = { t_end = 1e9, dt = 1e-3, record_every = 1e6 }\nblocks.x = { type = "Integrator", inputs = ["cos(t)"] }'
    )
    editor.press("Control+Enter")
    expect(editor.page.get_by_label("Cancel")).to_contain_text("%")
    editor.page.get_by_label("Cancel").click()
    expect(editor.page.locator(".status")).to_have_text("Cancelled")


def test_a_diagram_that_runs_code_asks_for_trust(editor):
    pytest.importorskip("wireloom_fmi")
    key = editor.server.write("code.toml", 'blocks.unit = { type = "fmi.FMU", file = "unit.fmu" }')
    editor.page.goto(f"{editor.server.address}#{key}")
    expect(editor.page.get_by_role("dialog")).to_contain_text("runs code")
    editor.page.get_by_role("button", name="Trust it").click()
    expect(editor.block("unit")).to_be_visible()


def test_work_survives_a_reload_and_a_crash_and_spares_a_changed_file(editor, new_server):
    page = editor.page
    editor.server = new_server()
    file = editor.open_file()
    start = editor.middle("goal")
    editor.drag(start, (start[0], start[1] + 100))
    editor.type_into("Name", "aim")
    expect(editor.block("aim")).to_be_visible()
    page.reload()
    expect(editor.block("aim")).to_be_visible()
    editor.settle()
    editor.server.stop()
    editor.press("Control+z")
    expect(page.get_by_role("status")).to_contain_text("Your work is kept")

    file.write_text(theirs := file.read_text().replace("2.0", "3.0"))
    editor.server = new_server()
    page.goto(editor.server.address)
    editor.pick(file.name)
    editor.settle()
    assert editor.middle("aim")[1] > editor.middle("error")[1] + 50
    editor.press("Control+s")
    expect(page.get_by_role("dialog")).to_contain_text("changed on disk")
    assert file.read_text() == theirs
    page.get_by_role("button", name="Overwrite it").click()
    expect(page.get_by_role("alert")).to_contain_text("Saved")
    assert "aim" in wl.load(file)
