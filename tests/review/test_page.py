"""The page, in Chromium."""

import json
import shutil

import pytest
from playwright.sync_api import expect
from pycocotools.coco import COCO

from benchmarks.shapes import make_shapes
from labelmill.errors import LabelmillError
from tests.helpers import label_here, records, tiny_models, wait_for

pytestmark = pytest.mark.slow
expect.set_options(timeout=60_000)
SIDE = 100


@pytest.fixture(scope="module")
def trial(tmp_path_factory, tiny_grounders, tiny_backbones, tiny_clip):
    """A trial with a class list, which finds nothing and publishes nothing."""
    make_shapes(folder := tmp_path_factory.mktemp("trial"), 8, side=SIDE)
    sections = tiny_models(tiny_grounders, tiny_backbones, tiny_clip) | {
        "phrases": {"fixed": "ring,<b>block"},
        "limit": 6,
    }
    sections["grounder"] |= {"floor": 0}
    with pytest.raises(LabelmillError, match="nothing was published"):
        label_here("ground-captions", folder / "images", folder / "out", decide={"threshold": 1}, **sections)
    return folder, sections


class Editor:
    def __init__(self, page, url, path):
        self.page, self.url, self.path, self.errors = page, url, path, []
        page.on("pageerror", lambda error: self.errors.append(error))
        page.goto(url)
        page.locator("#picture").wait_for()

    def drag(self, start, end):
        frame = self.page.locator("#picture").bounding_box()
        for (x, y), press in ((start, self.page.mouse.down), (end, self.page.mouse.up)):
            self.page.mouse.move(frame["x"] + x / SIDE * frame["width"], frame["y"] + y / SIDE * frame["height"])
            press()

    def keys(self, *keys):
        for key in keys:
            self.page.keyboard.press(key)

    def clear(self):
        """Take away the suggestions, which random weights make at random."""
        self.drag((1, 1), (9, 9))
        self.page.click("#clear")

    def finish(self):
        name = self.page.inner_text("#name")
        self.keys("Enter")
        expect(self.page.locator("#name")).not_to_have_text(name)

    def saved(self):
        """The boxes of all images, finished or not."""
        expect(self.page.locator("#saving")).to_have_text("Saved")
        coco = COCO(self.path)
        finished = [
            (coco.cats[one["category_id"]]["name"], x, y, x + w, y + h)
            for one in coco.anns.values()
            for x, y, w, h in [one["bbox"]]
        ]
        others = [(one["name"], *one["box"]) for image in coco.dataset["unfinished"] for one in image["boxes"]]
        assert not self.errors
        return sorted((name, *map(round, box)) for name, *box in [*finished, *others])


@pytest.fixture
def editor(trial, serve, page, tmp_path):
    editor = Editor(page, serve(shutil.copytree(trial[0] / "out", tmp_path / "out")), tmp_path / "boxes.json")
    editor.clear()
    return editor


def test_corrections_renew_the_fit_and_are_the_next_runs_examples(editor, trial, page, tmp_path):
    editor.drag((10, 10), (30, 40))
    editor.drag((20, 20), (25, 30))  # moves it
    editor.drag((35, 50), (45, 55))  # its corner
    editor.drag((60, 60), (90, 90))
    page.get_by_role("button", name="2. <b>block").click()
    assert editor.saved() == [("<b>block", 60, 60, 90, 90), ("ring", 15, 20, 45, 55)]
    editor.finish()
    editor.clear()
    editor.drag((5, 5), (50, 50))
    editor.finish()
    editor.drag((70, 5), (95, 30))
    expect(page.locator("#fit")).to_contain_text("Fitted on 2 images")
    estimate = page.inner_text("#f1")

    def run(**more):
        summary = label_here("ground-captions", trial[0] / "images", tmp_path / "out", **trial[1], **more)
        kept = [one for own in records(tmp_path / "out").values() for one in own["regions"] if one["source"] == "human"]
        assert sorted(round(one["box"][0]) for one in kept) == [5, 15, 60]
        return summary

    run(decide={"threshold": 1})
    quality = run(examples={"path": editor.path}).quality
    assert estimate.startswith(f"Estimated F1 {quality['f1'][1]:.2f}") and "chosen to teach" in quality["basis"]


def test_the_keyboard_does_it_all(editor, page):
    page.locator("#stage").focus()
    editor.keys("n")
    [(_, left, top, right, bottom)] = editor.saved()
    step = 3 * SIDE / page.locator("#picture").bounding_box()["width"]
    editor.keys(*["ArrowRight"] * 30, *["Shift+ArrowDown"] * 30, *["Alt+ArrowLeft"] * 30, "2")
    [(name, *box)] = editor.saved()
    assert name == "<b>block" and box == pytest.approx([left, top, right + 30 * step, bottom + 30 * step], abs=1.1)
    editor.keys("Escape", "Tab", "c", *"RING", "Enter")
    assert editor.saved() == [("ring", *box)]
    editor.keys("c", *"rnig", "Enter", "Escape", "Delete")
    assert editor.saved() == [] and "not in the class list" in page.text_content("#notice")
    editor.keys("Control+z", "Control+z", "Control+Shift+z")
    assert editor.saved() == [("ring", *box)]
    width = page.locator("#picture").bounding_box()["width"]
    editor.keys("+", "+")
    assert page.locator("#picture").bounding_box()["width"] == pytest.approx(2.25 * width, abs=1)
    editor.finish()
    assert len(COCO(editor.path).imgs) == 1


def test_a_double_click_does_one_thing(editor, page):
    for left in (5, 35, 65):
        editor.drag((left, 10), (left + 20, 40))
    page.get_by_role("button", name="2. <b>block").dblclick()
    page.get_by_role("button", name="Remove", exact=True).first.dblclick(delay=100)
    assert editor.saved() == [("<b>block", 65, 10, 85, 40), ("ring", 35, 10, 55, 40)]
    page.locator("#done").dblclick(delay=300)
    expect(page.locator("#number")).to_have_value("2")
    assert editor.saved() and len(COCO(editor.path).imgs) == 1


def test_a_second_tab_and_a_slow_save_erase_nothing(editor, page):
    editor.saved()
    other, held = Editor(page.context.browser.new_page(), editor.url, editor.path), []
    page.route("**/images/0", lambda route: held.append(route) if route.request.method == "PUT" else route.abort())
    editor.drag((5, 5), (20, 20))
    editor.drag((30, 30), (45, 45))
    other.drag((60, 60), (80, 80))
    assert len(other.saved()) == 1 and page.inner_text("#saving") == "Saving…"
    page.unroute("**/images/0")
    assert [box[1] for box in editor.saved()] == [5, 30, 60] and len(held) == 1
    for one in (editor, other):
        expect(one.page.locator("#list div")).to_have_count(3)


def test_a_failed_save_says_so_and_is_made_good(editor, page):
    editor.saved()
    content = editor.path.read_text()
    editor.path.write_text("{")
    editor.drag((5, 5), (20, 20))
    editor.keys("Enter")
    expect(page.locator("#list")).to_contain_text("ring (not saved)")
    expect(page.locator("#problem")).to_contain_text("Image 1 is not saved")
    assert page.input_value("#number") == "1" and editor.path.read_text() == "{"
    editor.path.write_text(content)
    assert editor.saved() == [("ring", 5, 5, 20, 20)] and page.inner_text("#problem") == ""


def test_arrows_work_after_typing_and_a_reload_and_a_narrow_window_lose_nothing(toy, serve, page, tmp_path):
    editor = Editor(page, serve(tmp_path / "out"), tmp_path / "boxes.json")
    editor.drag((25, 25), (75, 75))
    editor.keys("Enter")
    expect(page.locator("#notice")).to_contain_text("needs a class")
    editor.keys("Escape", "ArrowRight")
    expect(page.locator("#list div")).to_have_count(0)
    editor.keys("ArrowLeft")
    expect(page.locator("#list")).to_contain_text("no class yet")
    assert editor.saved() == [("", 8, 6, 24, 18)]
    page.fill("#number", "7")
    editor.keys("Enter", "ArrowRight")
    page.click("#typed")
    editor.keys(*"leg", "Enter", "ArrowRight")
    page.set_viewport_size({"width": 340, "height": 600})
    page.reload()
    expect(page.locator("#number")).to_have_value("9")
    assert wait_for(page.locator("#picture").bounding_box)["width"] > 280


def test_clicks_on_the_wrong_labels_give_the_precision(toy, serve, page, tmp_path):
    page.goto(serve(tmp_path / "out"))
    page.click("#show-check")
    expect(page.locator("#send")).to_be_enabled()
    ids = page.eval_on_selector_all("#grid img", "all => all.map(one => one.title)")
    page.locator(".label").nth(0).dblclick()
    page.locator(".label").nth(1).click()
    for key in ("ArrowRight", "Space", "ArrowRight", "s", "Enter"):
        page.keyboard.press(key)
    expect(page.locator("#precision")).to_contain_text(f"Precision {16 / 19:.2f}")
    page.click("#back")
    page.locator(".label").nth(1).click()
    page.locator("#send").dblclick(delay=400)
    expect(page.locator("#precision")).to_contain_text(f"Precision {17 / 19:.2f}")
    said = {
        one["id"]: one["answers"][0]["right"]
        for one in json.loads((tmp_path / "out/answers.json").read_text())["images"]
    }
    assert said == {name: number not in (0, 2) for number, name in enumerate(ids) if number != 3}
