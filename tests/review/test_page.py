import io
import json
import re
import signal
import subprocess
import sys
from contextlib import contextmanager
from functools import partial
from urllib.parse import urlsplit

import numpy as np
import pytest
from launching import HAS_DATASETS_4
from own_datasets import write_images
from PIL import Image
from playwright.sync_api import expect
from reviewing import (
    a_try,
    at,
    give,
    held,
    log_of,
    own_task,
    press,
    served,
    store_of,
    text_task,
    write_logs,
)

import hard_bench
from hard_bench.catalog import TASKS
from hard_bench.review import server
from hard_bench.rounds.written import read_logs
from hard_bench.sources import open_source

MARKUP = '<img src=x onerror="document.title=1"><b>bold</b> </script> {{ 77 * 77 }} &amp;'
MISLABELLED = 5


@contextmanager
def command(*arguments):
    """The real command in a process of its own, and its page's address."""
    code = "import sys; from hard_bench.cli import main\ntry: main()\n"
    code += f"finally: assert {HAS_DATASETS_4} or 'torch' not in sys.modules, 'it needs no torch'"
    words = [sys.executable, "-c", code, "review", "--no-browser", *arguments]
    with subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as run:
        try:
            lines = []
            for line in run.stderr:
                lines.append(line)
                if found := re.search(r"http://127\.0\.0\.1:\d+/\?token=\w+", line):
                    yield run, found[0]
                    return
            pytest.fail("".join(lines))
        finally:
            run.kill()


@pytest.fixture
def short(workspace, standin, monkeypatch):
    return store_of(workspace, text_task(standin, monkeypatch, list("abcdef"), [0, 1] * 3), k=3)


def test_texts_are_reviewed_by_keyboard(page, workspace, standin, monkeypatch):
    labels = [row % 2 for row in range(40)]
    texts = [f"{('dull', 'fine')[label]} film {row}" for row, label in enumerate(labels)]
    texts[MISLABELLED] = f"dull film {MARKUP}"
    names = ("<i>negative</i>", "positive</script>")
    store = store_of(workspace, text_task(standin, monkeypatch, texts, labels, names), k=3)
    store.find_suspects()
    asked = []
    page.on("request", lambda request: asked.append(request.url))
    with served(store) as url:
        with page.expect_response(re.compile("/next")) as first:
            page.goto(url)
            page.wait_for_selector("#name:focus")
            page.keyboard.type("<u>cw</u>\n")
        assert press(page) == MISLABELLED
        assert page.inner_text("#example") == texts[MISLABELLED]
        assert page.inner_text("#label") == names[1]
        assert page.inner_text("#reviewer") == "<u>cw</u>"
        assert page.locator("img, b, i, u").count() == 0

        facts = {"row", "content", "label", "texts", "own_id", "place", "held_out", "given"}
        assert set(first.value.json()["item"]) == facts
        assert page.inner_text("#guess") == ""
        assert not any("guess" in address for address in asked)
        press(page, "g")
        assert f"guesses {names[0]}" in page.inner_text("#guess")

        assert press(page, "Control+c") == MISLABELLED
        second = press(page, "w")
        assert held(store) == {("<u>cw</u>", MISLABELLED): ("wrong", names[0])}
        assert page.inner_text("#guess") == ""
        press(page, "a")
        assert held(store)["<u>cw</u>", second] == ("ambiguous", None)
        assert press(page, "u") == second
        assert press(page, "u") == MISLABELLED
        assert held(store) == {}

        seen = [press(page, "w")]
        page.reload()
        assert press(page) == seen[0]
        while (row := press(page, "c")) is not None:
            seen.append(row)
        # Row 7 is the next hardest of the dropped row's label.
        assert sorted(seen) == [0, 1, 2, 3, 4, 7]
        expect(page.locator("#done")).to_be_visible()
        assert all(address.startswith(url.partition("?")[0]) for address in asked)
    assert list(hard_bench.load("sst2_loss_reviewed")["train"]["row"]) == [0, 1, 2, 3, 4, 7]


def test_one_of_many_labels_is_picked_by_keyboard(page, workspace, standin, monkeypatch):
    names = ["Café au lait", "café", *(f"kind {number}" for number in range(300))]
    pairs = [(f"question {row}", "answer") for row in range(len(names))]
    source = text_task(standin, monkeypatch, pairs, list(range(len(names))), names, "rte")
    store = store_of(workspace, source, k=1)
    with served(store, "first", "random") as url:
        page.goto(url)
        row = press(page)
        assert page.locator("#example p").all_inner_texts() == list(pairs[row])
        assert press(page, "w", "Escape") == row
        assert press(page, "w", "z", "Enter", "Escape") == row
        assert log_of(store) == []
        press(page, "w", *"cafe", "Enter")
        press(page, "w", *"cafe", "ArrowDown", "Enter")
        press(page, "w", *"299", "Enter")
        press(page, "w", "Enter")
    assert [each.label for each in log_of(store)] == ["café", "Café au lait", "kind 299", None]


def test_a_held_key_judges_one_row(page, workspace, standin, monkeypatch):
    store = store_of(workspace, text_task(standin, monkeypatch, list("abcd"), [0, 1, 0, 1]), k=2)
    with served(store, "first", "random") as url:
        page.goto(url)
        for _ in range(3):
            press(page)
            page.keyboard.down("c")
        press(page)
    assert len(log_of(store)) == 1


@pytest.mark.parametrize("tab", ["", "validate"])
def test_a_second_press_click_or_tap_judges_no_unseen_row(browser, workspace, short, tab):
    write_logs(workspace, "sst2", [a_try(text, "writer") for text in "stuvwxyz"])

    def count():
        return len(read_logs(workspace, "sst2")[1] if tab else log_of(short))

    with (
        browser.new_context(has_touch=True) as context,
        served(short, "first", "random", glance_ms=server._GLANCE_MS) as url,
    ):
        page = context.new_page()
        page.clock.install(time=0)
        page.goto(at(url, tab))
        press(page)
        page.clock.pause_at(3600)
        one, other = (page.locator(f"[data-key='{key}']") for key in ("1" if tab else "c", "a"))
        key = partial(page.keyboard.press, "a")
        gestures = [(key, key), (one.click, key), (key, one.tap), (other.tap, one.click)]
        for turn, (first, second) in enumerate(gestures, start=1):
            first()
            expect(page.locator("#counts")).to_contain_text(f"{turn} judged")
            page.clock.run_for(200)
            second()
            page.clock.run_for(300)
            press(page)
            assert count() == turn


def test_a_second_browser_is_asked_for_its_name_and_offered_the_known_ones(page, browser, short):
    give(short, "Bo <b>", 0, "correct")
    with served(short, "first", "random") as url, browser.new_context() as context:
        for tab in (page, page.context.new_page()):
            tab.goto(url)
            press(tab)
            assert tab.inner_text("#reviewer") == "first"
        other = context.new_page()
        other.goto(url)
        expect(other.locator("#known button")).to_have_text(["Bo <b>", "first"])
        expect(other.locator("#name")).to_have_value("")
        other.get_by_role("button", name="Bo <b>").click()
        assert press(other) != press(page)
        press(other, "a")
    assert {each.reviewer for each in log_of(short)} == {"Bo <b>"}


def test_second_opinions_and_counts_follow_others_without_a_reload(page, short):
    page.clock.install()
    with served(short, "first", "second") as url:
        page.goto(url)
        assert press(page) is None
        for count, row in enumerate((3, 1), start=1):
            give(short, "other", row, "correct")
            page.clock.fast_forward(3000)
            expect(page.locator("#counts")).to_contain_text(f"{count} to go", timeout=30_000)
            assert press(page) == 3
        expect(page.locator("#summary")).to_contain_text("other (person, 2 rows)")


@pytest.mark.parametrize(("width", "height"), [(1366, 650), (390, 664)])
def test_both_texts_of_a_pair_and_saved_are_on_the_screen(
    page, workspace, standin, monkeypatch, width, height
):
    long, brief = "A premise that goes on. " * 200, "A hypothesis of one line or two, as in RTE."
    pairs = [(long, brief), (brief, long), (long, long), (brief, brief)]
    source = text_task(standin, monkeypatch, pairs, [0, 1, 0, 1], name="rte")
    page.set_viewport_size({"width": width, "height": height})
    with served(store_of(workspace, source, k=2), "first", "random") as url:
        page.goto(url)
        for _ in pairs:
            blocks = page.locator("#example > div")
            for text, block in zip(pairs[press(page)], blocks.all(), strict=True):
                pane, more = block.locator("p"), block.get_by_role("button", name="More")
                expect(pane).to_be_in_viewport(ratio=0.99)
                is_cut = pane.evaluate("p => p.scrollHeight > p.clientHeight + 4")
                assert is_cut == more.is_visible() == (text == long)
                if is_cut:
                    assert pane.bounding_box()["height"] > 80
                    pane.evaluate("p => p.scrollTo(0, p.scrollHeight)")
                    expect(more).to_be_hidden()
            press(page, "c")
            expect(page.locator("#last")).to_contain_text("Saved")
            expect(page.locator("#last")).to_be_in_viewport(ratio=0.99)
        page.keyboard.press("h")
        expect(page.locator("#lines .text")).to_have_count(8)
        for text in page.locator("#lines .text", has_text=brief).all():
            assert text.evaluate("span => span.scrollHeight <= span.clientHeight")


def test_an_image_is_enlarged_by_a_click_or_a_key(page, workspace):
    store = store_of(workspace, own_task(workspace, write_images("mine", "ab")), k=2)
    with served(store, "first", "random") as url:
        page.goto(url)
        row = press(page)
        small, large = page.locator("#example img"), page.locator("#viewer img")
        height = small.bounding_box()["height"]
        small.click()
        expect(large).to_have_js_property("naturalWidth", store.source.train[row]["image"].width)
        assert large.bounding_box()["height"] > 1.5 * height
        large.click(position={"x": 500, "y": 100})
        assert large.bounding_box()["height"] > 4 * height
        assert press(page, "c", "Escape") == row and log_of(store) == []
        page.keyboard.press("z")
        expect(large).to_be_visible()


def test_a_typed_name_outlasts_a_reload_but_not_a_new_reviewer(
    page, workspace, standin, monkeypatch
):
    store = store_of(workspace, text_task(standin, monkeypatch, list("abcd"), [0, 1, 0, 1]), k=2)
    with served(store, "first", "random") as url:
        page.goto(url)
        press(page)
        press(page, "n", *"guest", "Enter")
        page.reload()
        press(page)
        assert page.inner_text("#reviewer") == "guest"
    with served(store, "second", "random", urlsplit(url).port) as url:
        assert page.reload().status == 403
        page.goto(url)
        press(page)
        assert page.inner_text("#reviewer") == "second"


def test_images_are_reviewed_and_a_killed_server_loses_nothing(page, workspace):
    store = store_of(workspace, open_source(TASKS["digits"]), k=2)
    with command("digits_loss", "--reviewer", "first", "--port", "0") as (run, url):
        page.goto(url)
        rows = [press(page)]
        sent = page.request.get(at(url, page.get_attribute("#example img", "src"))).body()
        stored = store.source.train[rows[0]]["image"].convert("RGB")
        assert np.array_equal(Image.open(io.BytesIO(sent)), stored)
        assert page.locator("#example img").evaluate("image => image.naturalWidth") == 8
        other = str((store.labels[rows[0]] + 1) % 10)
        rows += [press(page, "w", other, "Enter"), press(page, "c"), press(page, "a")]
        run.kill()
        run.wait()
        assert held(store) == {
            ("first", rows[0]): ("wrong", other),
            ("first", rows[1]): ("correct", None),
            ("first", rows[2]): ("ambiguous", None),
        }
        assert press(page, "c") == rows[3]
        expect(page.locator("#error")).to_contain_text("does not answer")

    with command("digits_loss", "--port", str(urlsplit(url).port), "--json") as (run, url):
        assert rows[0] not in hard_bench.load("digits_loss_reviewed")["train"]["row"]
        press(page, "a")
        expect(page.locator("#error")).to_contain_text("Open the address")
        # Once the new address is open in any tab, the old one carries on.
        page.context.new_page().goto(at(url, "write"))
        assert press(page, "a") not in rows
        expect(page.locator("#error")).to_be_hidden()
        run.send_signal(signal.SIGTERM)
        output, _ = run.communicate()
        assert run.returncode == 0
    assert json.loads(output)["review"]["ambiguous"] == 2
    assert workspace.record("digits").splits["loss_reviewed"].review.ambiguous == 2
