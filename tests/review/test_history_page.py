"""The history, and slips of the hand, in a real browser.

The tests share one server. Each has a reviewer of its own, and there are rows enough for all.
"""

import csv
import time
import uuid
from types import SimpleNamespace

import pytest
from own_datasets import write_csv, write_images
from playwright.sync_api import expect
from reviewing import a_try, at, give, log_of, own_task, press, served, store_of, write_logs

from hard_bench.records.workspace import Workspace
from hard_bench.review import server, writing
from hard_bench.rounds.written import read_logs

LABELS = ("negative", "neutral", "positive")
MARKUP = '<img src=x onerror="document.title=1"><b>Crème</b>'
PHONE = {"width": 390, "height": 664}


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    words = "which goes on for long enough to need several lines on a phone"
    rows = [[f"T-{n}", f"note {n} {words} {MARKUP}", LABELS[n % 3]] for n in range(150)]
    path = write_csv(folder / "notes.csv", rows, ("ticket_id", "sentence", "label"))
    workspace = Workspace(folder / "hard-bench")
    store = store_of(workspace, own_task(workspace, path), k=35)
    write_logs(workspace, "notes", [a_try(f"written {n}", "writer") for n in range(30)])
    model, answer = SimpleNamespace(round=1, name="m"), {"negative": 0.75, "positive": 0.25}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(server, "_QUIET_SECONDS", 600)
        patch.setattr(writing, "current_model", lambda *_: model)
        patch.setattr(writing.TargetModel, "prepare", lambda _: None)
        patch.setattr(writing.TargetModel, "probabilities", lambda *_: answer)
        with served(store, None, "random") as url:
            yield SimpleNamespace(store=store, url=url, path=path)


@pytest.fixture
def me(page, site):
    """A new reviewer, with ways to open a tab and to read what the logs have from them."""
    name, store = uuid.uuid4().hex[:8], site.store
    page.add_init_script(f"sessionStorage['reviewer null'] ??= '{name}'")

    def open_tab(tab=""):
        page.goto(at(site.url, tab))
        return press(page)

    def verdicts():
        return [(v.row, v.verdict) for v in log_of(store) if v.reviewer == name]

    def checks():
        logged = read_logs(store.workspace, "notes")[1]
        return [(c.example, c.label or c.verdict) for c in logged if c.reviewer == name]

    return SimpleNamespace(name=name, open=open_tab, verdicts=verdicts, checks=checks)


def button(page, name):
    return page.get_by_role("button", name=name).first


def click_twice(page, target, milliseconds, counts=(1, 1), is_ready=lambda page: press(page)):
    """The page is ready again before the second click, which bears the time that is asked for."""
    target.scroll_into_view_if_needed()
    box, start = target.bounding_box(), time.time()
    at = {"x": box["x"] + box["width"] / 2, "y": box["y"] + box["height"] / 2, "button": "left"}
    devtools = page.context.new_cdp_session(page)
    for turn, count in enumerate(counts):
        when = {"timestamp": start + turn * milliseconds / 1000, "clickCount": count}
        for kind in ("mousePressed", "mouseReleased"):
            devtools.send("Input.dispatchMouseEvent", {"type": kind, **at, **when})
        is_ready(page)


def listed(page):
    page.wait_for_selector("#lines[aria-busy=false]", state="attached")
    return page.locator("#lines button")


def open_history(page, search=""):
    page.keyboard.press("h")
    page.fill("#search", search)
    return listed(page)


def test_changing_a_verdict_from_twenty_rows_back_touches_no_other(page, site, me):
    rows = [me.open(), *(press(page, "c") for _ in range(20))]
    lines = open_history(page)
    assert lines.locator(".verdict").all_inner_texts()[:21] == ["correct"] * 20 + ["not judged"]
    lines.nth(19).click()
    assert press(page) == rows[0]
    expect(page.locator("#given")).to_contain_text("correct")
    assert press(page, "a") == rows[20]
    assert me.verdicts() == [*((row, "correct") for row in rows[:20]), (rows[0], "ambiguous")]
    # Undoing a change brings back the verdict that it replaced.
    assert press(page, "u") == rows[0]
    assert me.verdicts()[21:] == [(rows[0], "correct")]
    assert press(page, "Escape") == rows[20]


def test_the_history_is_searched_and_filtered_and_hides_others_verdicts(page, site, me):
    store = site.store
    give(store, me.name, 1, "ambiguous")
    give(store, "other", 2, "ambiguous")
    ticket, label = store.source.train[1]["ticket_id"], LABELS[store.labels[1]]
    with site.path.open(newline="", encoding="utf-8") as file:
        line = next(n for n, cells in enumerate(csv.reader(file), 1) if cells[0] == ticket)
    me.open()
    lines = open_history(page)
    assert lines.count() == 50
    button(page, "Show more").click()
    assert len(set(listed(page).locator(".text").all_inner_texts())) == 100

    page.select_option("[name=verdict]", "ambiguous")
    expect(listed(page)).to_have_count(1)
    expect(lines).to_contain_text(f"ticket_id {ticket} · notes.csv, line {line}")
    assert MARKUP in lines.inner_text() and page.locator("#lines img, b").count() == 0
    page.select_option("[name=verdict]", "any")
    page.select_option("[name=label]", label=label)
    assert set(listed(page).locator(".label").all_inner_texts()) == {label}
    page.fill("#search", "CRÈME nowhere")
    assert listed(page).count() == 0
    page.fill("#search", "CRÈME phone")
    assert listed(page).count() > 30
    page.fill("#search", ticket.lower())
    listed(page)
    assert press(page, "Enter") == 1
    expect(page.locator("#origin")).to_have_text(f"ticket_id {ticket} · notes.csv, line {line}")


@pytest.mark.parametrize("tab", ["", "validate"])
def test_undo_restores_each_earlier_verdict_after_a_reload(page, me, tab):
    log, key = (me.checks, "1") if tab else (me.verdicts, "c")
    me.open(tab)
    press(page, key)
    for change in ("a", key):
        open_history(page)
        press(page, "Enter")
        press(page, change)
    for _ in range(3):
        page.reload()
        press(page)
        press(page, "u")
    first, changed = log()[:2]
    assert log() == [first, changed, first, changed, first, (first[0], "undone")]


def test_a_search_for_a_row_or_a_line_finds_that_one(page, site, me):
    me.open()
    origins, last = site.store.origins, len(site.store.labels) - 1
    assert last not in site.store.snapshot().verdicts
    for search, row in [
        ("row 4", 4),
        ("Row #4 phone", 4),
        (origins.place(1), 1),
        (f"row {last}", last),
    ]:
        (line,) = open_history(page, search).all()
        expect(line).to_contain_text(f"Row {row} ·")
        press(page, "Escape")
    expect(open_history(page, f"ticket_id {origins.own_id(2)}").first).to_contain_text("Row 2 ·")


def test_a_validator_reopens_an_example_and_changes_it_alone(page, me):
    me.open("validate")
    first = page.inner_text("#example")
    for key in "123":
        press(page, key)
    before = me.checks()
    lines = open_history(page)
    assert lines.locator(".verdict").all_inner_texts()[:4] == [*LABELS[::-1], "not judged"]
    press(page, "ArrowDown", "ArrowDown", "ArrowDown", "Enter")
    assert page.inner_text("#example") == first
    press(page, "a")
    assert me.checks() == [*before, (before[0][0], "ambiguous")]
    press(page, "u")
    expect(page.locator("#last")).to_contain_text(f"Withdrawn: “{first}” is ambiguous")
    assert me.checks()[-1] == before[0]


def test_the_history_of_images_has_thumbnails_and_their_files(page, workspace):
    store = store_of(workspace, own_task(workspace, write_images("mine", "ab")), k=2)
    with served(store, "first", "random") as url:
        page.goto(url)
        press(page)
        file = store.source.train[1]["file"]
        (line,) = open_history(page, file).all()
        expect(line).to_contain_text(file)
        expect(line.locator("img[src='thumbnail/1']")).to_have_js_property("naturalWidth", 8)


@pytest.mark.parametrize(("tab", "name"), [("", "Correct"), ("validate", "neutral")])
def test_a_double_click_gives_one_verdict_and_undoes_one(page, me, tab, name):
    log = me.checks if tab else me.verdicts
    me.open(tab)
    # The last is as slow as a user may have set their system to take for a double click.
    gaps = [(0, (1, 1)), (120, (1, 2)), (250, (1, 1, 1)), (700, (1, 2))]
    for milliseconds, counts in gaps:
        for each in (name, "Undo"):
            press(page, "a")
            before = len(log())
            click_twice(page, button(page, each), milliseconds, counts)
            assert len(log()) == before + 1, (each, milliseconds)
        press(page, "u")


def test_two_separate_clicks_give_two_verdicts(page, me):
    me.open()
    click_twice(page, button(page, "Correct"), 600)
    assert len(me.verdicts()) == 2


def test_a_double_click_reaches_neither_into_the_picker_nor_through_it(page, me):
    page.set_viewport_size(PHONE)
    me.open()
    click_twice(page, button(page, "Wrong"), 100, is_ready=lambda p: p.wait_for_selector("#picker"))
    assert me.verdicts() == []
    click_twice(page, page.locator("#choices li").last, 100)
    assert [verdict for _, verdict in me.verdicts()] == ["wrong"]
    assert page.locator("dialog[open]").count() == 0


def test_enter_held_on_a_button_presses_it_once(page, me):
    me.open()
    button(page, "Correct").focus()
    for _ in range(3):
        page.keyboard.down("Enter")
        press(page)
    page.keyboard.up("Enter")
    button(page, "Wrong").focus()
    for _ in range(3):
        page.keyboard.down("Enter")
        expect(page.locator("#picker")).to_be_visible()
    assert len(me.verdicts()) == 1


def test_undo_says_what_it_withdrew_and_redo_brings_it_back(page, me):
    rows = [me.open(), press(page, "c"), press(page, "a")]
    page.reload()
    press(page)
    for key, row, verdict in [("u", rows[1], "ambiguous"), ("Control+z", rows[0], "correct")]:
        assert press(page, key) == row
        expect(page.locator("#last")).to_have_text(f"Withdrawn: row {row} is {verdict}.")
    assert press(page, "Control+Shift+Z") == rows[1]
    assert press(page, "r") == rows[2]
    press(page, "r")
    expect(page.locator("#last")).to_contain_text("nothing to redo")
    given = [(rows[0], "correct"), (rows[1], "ambiguous")]
    assert me.verdicts() == [*given, (rows[1], "undone"), (rows[0], "undone"), *given]


def test_one_reviewer_cannot_redo_anothers_verdict(page, me):
    me.open()
    for key in "cu":
        press(page, key)
    press(page, "n", *"guest", "Enter")
    press(page, "r")
    expect(page.locator("#last")).to_contain_text("nothing to redo")


@pytest.mark.parametrize("width", [390, 750, 1280])
def test_the_picker_leaves_the_text_in_view_and_closes_by_mouse(page, me, width):
    page.set_viewport_size(PHONE | {"width": width})
    row = me.open()
    button(page, "Wrong").click()
    text = page.locator("#example p")
    expect(text).to_be_in_viewport(ratio=0.99)
    box, picker = text.bounding_box(), page.locator("#picker").bounding_box()
    assert box["y"] + box["height"] <= picker["y"] or box["x"] + box["width"] <= picker["x"]
    button(page, "Cancel").click()
    assert press(page) == row
    page.keyboard.press("w")
    page.mouse.click(5, 5)
    assert press(page) == row and me.verdicts() == []
    assert page.evaluate("document.documentElement.scrollWidth") == width


def test_a_draft_is_kept_when_a_row_is_opened_for_editing(page, site, me):
    me.open("write")
    page.fill("textarea", "my draft")
    page.get_by_role("radio", name="neutral").check()
    for _ in range(2):
        text = site.store.source.train[me.open()]["sentence"]
        page.keyboard.press("e")
        expect(page.locator("textarea")).to_have_value(text)
    expect(page.locator("#aside p")).to_have_text(["my draft"])
    page.locator("textarea").press_sequentially("!")
    page.reload()
    press(page)
    button(page, "Continue").click()
    expect(page.locator("textarea")).to_have_value("my draft")
    expect(page.get_by_role("radio", name="neutral")).to_be_checked()
    expect(page.locator("#aside p")).to_contain_text(["!"])


def test_a_double_click_on_try_it_keeps_the_answer(page, me):
    me.open("write")
    page.fill("textarea", f"a try by {me.name}")
    page.get_by_role("radio", name="positive").check()
    click_twice(page, button(page, "Try it"), 200)
    expect(page.locator("#result")).to_be_visible()
    expect(page.locator("#error")).to_be_hidden()
    # Sent again on purpose, it is refused, but its answer still holds.
    press(page, "Control+Enter")
    expect(page.locator("#error")).to_be_visible()
    expect(page.locator("#result")).to_be_visible()
    click_twice(page, button(page, "Withdraw"), 200)
    assert [word for _, word in me.checks()] == ["withdrawn"]
