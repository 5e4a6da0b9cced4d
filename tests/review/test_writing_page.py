import json
from types import SimpleNamespace

import datasets
import pytest
from playwright.sync_api import expect
from reviewing import a_check, a_try, at, log_of, press, served, store_of, text_task, write_logs
from standins import WORDS
from tiny_models import text_model

from hard_bench.review import writing
from hard_bench.rounds.written import read_logs

MARKUP = '<img src=x onerror="document.title=1"><b>cwau</b> {{ 77 * 77 }}'
LABELS = ("negative", "positive")


def try_as(page, label):
    page.get_by_role("radio", name=label).check()
    press(page, "Control+Enter")
    return page.inner_text("#result")


def test_an_example_goes_from_its_writer_through_a_validator_into_the_next_round(
    page, workspace, standin, monkeypatch, tmp_path, cli
):
    texts = [f"{first} {second}" for first in WORDS[:4] for second in WORDS]
    store = store_of(workspace, text_task(standin, monkeypatch, texts, [0, 1] * 22), k=3)
    rounds = (
        "rounds",
        "sst2",
        "--model",
        text_model(tmp_path / "tiny"),
        "--seeds",
        1,
        "--epochs",
        1,
    )
    with served(store, "First Writer", "random") as url:
        page.goto(at(url, "write"))
        expect(page.locator("#obstacle")).to_contain_text("hard-bench rounds sst2")
        expect(page.locator("#writing")).to_be_hidden()
        cli(*rounds, "--rounds", 1)
        expect(page.locator("#writing")).to_be_visible(timeout=30_000)

        page.get_by_role("link", name="Review").click()
        row = press(page)
        page.keyboard.press("e")
        expect(page.locator("textarea:focus")).to_have_value(texts[row])
        press(page, "Control+Enter")
        expect(page.locator("#error")).to_contain_text("true label")
        try_as(page, "positive")
        expect(page.locator("#error")).to_contain_text("is a row of the")
        page.locator("textarea").press("End")
        page.keyboard.type(f" {MARKUP} n")
        page.reload()
        text = f"{texts[row]} {MARKUP} n"
        expect(page.locator("textarea")).to_have_value(text)

        # One of the two labels fools any model. The wrong guess at it has to be withdrawn first.
        label = 1
        if try_as(page, LABELS[label]) == "Not fooled":
            page.get_by_role("button", name="Withdraw").click()
            expect(page.locator("#tries")).to_contain_text("withdrawn")
            label = 0
            try_as(page, LABELS[label])
        expect(page.locator("#result")).to_have_text("Fooled")
        tries, _ = read_logs(workspace, "sst2")
        assert (tries[-1].inputs, tries[-1].edited_row) == ({"sentence": text}, row)
        assert (
            page.locator(".share").last.inner_text()
            == f"{tries[-1].probabilities[LABELS[label]]:.1%}"
        )
        assert page.locator("#tries p").first.inner_text() == text
        assert page.locator("img, b").count() == 0 and log_of(store) == []

        page.get_by_role("link", name="Validate").click()
        for name in ("First Writer", "firstwriter"):
            rename(page, name)
            press(page, str(label + 1))
            expect(page.locator("#done")).to_contain_text("Writers cannot validate their own")
        rename(page, "second")
        assert page.inner_text("#example") == text and page.locator("img, b").count() == 0
        press(page, "a")
        press(page, "u")
        press(page, str(label + 1))
        said = [
            (c.verdict, c.label) for c in read_logs(workspace, "sst2")[1] if c.reviewer == "second"
        ]
        assert said == [("ambiguous", None), ("undone", None), ("labelled", LABELS[label])]

        page.get_by_role("link", name="Write").click()
        expect(page.locator("#summary")).to_contain_text(f"per success: {len(tries)}.0")
        expect(page.locator("#summary")).to_contain_text("1 validated example will join the next")
        expect(page.locator("textarea")).to_have_value("")
        cli(*rounds, "--rounds", 2)
        page.get_by_role("button", name="Writer:").click()
        page.fill("#name", "First Writer")
        press(page, "Enter")
        expect(page.locator("#tries li").first).to_contain_text("validated. Round 2 holds it")
        page.get_by_role("button", name="Withdraw").first.click()
        expect(page.locator("#tries li").first).to_contain_text("withdrawn, but round 2 holds it")
        press(page)
        page.locator("textarea").fill(text)
        try_as(page, LABELS[1 - label])
        expect(page.locator("#error")).to_contain_text("Round 2 already holds")
        write_logs(workspace, "sst2", [], [a_check(tries[-1], "First Writer", "undone")])
        page.locator("textarea").fill("a new try")
        try_as(page, "positive")
        expect(page.locator("#against")).to_contain_text("A new round has begun")
        assert read_logs(workspace, "sst2")[0][-1].round == 2
        assert "will join" not in page.inner_text("#summary")

    last = datasets.load_dataset("hard-bench", "sst2_round2")["train"][-1]
    assert (last["sentence"], last["label"]) == (text, label)
    assert text not in datasets.load_dataset("hard-bench", "sst2_round1")["train"]["sentence"]
    figures = json.loads(cli("review", "sst2_loss", "--status", "--json").out)["writing"]["rounds"]
    assert [(each["round"], each["validated"]) for each in figures] == [(1, 1), (2, 0)]


def rename(page, name):
    press(page)
    page.keyboard.press("n")
    page.fill("#name", name)
    press(page, "Enter")


def test_one_of_many_labels_is_picked_by_a_validator(page, workspace, standin, monkeypatch):
    names = ["positive", *(f"kind {number}" for number in range(11))]
    source = text_task(
        standin, monkeypatch, [f"text {name}" for name in names], [*range(12)], names
    )
    store = store_of(workspace, source, k=1)
    write_logs(workspace, "sst2", [a_try(text, "a") for text in ("one", "two")])
    with served(store, "b", "random") as url:
        page.goto(at(url, "validate"))
        press(page)
        press(page, "1")
        press(page, "l", *"10", "Enter")
        press(page, "l", "Enter")
    said = [(each.verdict, each.label) for each in read_logs(workspace, "sst2")[1]]
    assert said == [("labelled", "kind 10"), ("ambiguous", None)]


@pytest.fixture
def pairs(workspace, standin, monkeypatch):
    """A task of pairs, whose model always says negative."""
    model = SimpleNamespace(round=1, name="a model with a name that takes two lines on a phone")
    answer = {"negative": 0.75, "positive": 0.25}
    monkeypatch.setattr(writing, "current_model", lambda *_: model)
    monkeypatch.setattr(writing.TargetModel, "prepare", lambda _: None)
    monkeypatch.setattr(writing.TargetModel, "probabilities", lambda *_: answer)
    source = text_task(standin, monkeypatch, ["ab", "cd", "ef"], [0, 1, 0], LABELS, "rte")
    return store_of(workspace, source, k=1)


def type_pair(page, first, second):
    """By keyboard alone, as positive."""
    press(page)
    press(page, *first, "Tab", *second, "Tab", "ArrowDown", "Control+Enter")


def test_on_a_phone_the_answer_and_a_refusal_come_into_view(page, pairs):
    page.set_viewport_size({"width": 375, "height": 520})
    with served(pairs, "a", "random") as url:
        page.goto(at(url, "write"))
        type_pair(page, "one", "two")
        expect(page.locator("#answer")).to_be_in_viewport(ratio=0.95)
        page.evaluate("scrollTo(0, 0)")
        press(page, "Control+Enter")
        expect(page.locator("#error")).to_be_in_viewport(ratio=0.95)
        assert page.evaluate("document.documentElement.scrollWidth") == 375


def test_a_long_label_leaves_room_for_the_text_on_a_phone(page, workspace, standin, monkeypatch):
    names = [
        f"{word} rather long label that says it cannot be told from the premise" for word in "ab"
    ]
    source = text_task(standin, monkeypatch, ["ab", "cd"], [0, 1], names, "rte")
    page.set_viewport_size({"width": 375, "height": 667})
    with served(store_of(workspace, source, k=1), "a", "random") as url:
        page.goto(url)
        press(page)
        expect(page.locator("#example p").last).to_be_in_viewport(ratio=0.95)


def test_a_huge_paste_is_refused_and_the_draft_stays(page, pairs):
    page.context.grant_permissions(["clipboard-write"])

    def paste(text):
        page.evaluate("text => navigator.clipboard.writeText(text)", text)
        page.keyboard.press("Control+V")

    with served(pairs, "a", "random") as url:
        page.goto(at(url, "write"))
        press(page)
        paste("a draft")
        paste("x" * 100_001)
        expect(page.locator("#error")).to_contain_text("100,001 characters")
        expect(page.locator("#text-1")).to_have_value("a draft")
        # One that is only somewhat too long can be cut down in the box.
        paste("x" * 5000)
        expect(page.locator("#text-1")).to_have_value("a draft" + "x" * 5000)


def test_a_withdrawal_keeps_the_focus_and_takes_the_answer_away(page, pairs):
    with served(pairs, "a", "random") as url:
        page.goto(at(url, "write"))
        type_pair(page, "one", "two")
        expect(page.locator("#result")).to_have_text("Fooled")
        press(page, "Tab", "Tab", "Enter")
        expect(page.get_by_role("button", name="Restore")).to_be_focused()
        expect(page.locator("#answer")).to_be_hidden()
        press(page, "Control+Enter")
        expect(page.locator("#error")).to_contain_text("restore that try")


def test_a_writer_and_a_validator_see_each_others_work_without_a_reload(page, pairs):
    clock, other = page.context.clock, page.context.new_page()
    clock.install()
    with served(pairs, "a", "random") as writers, served(pairs, "b", "random") as validators:
        other.goto(at(validators, "validate"))
        expect(other.locator("#done")).to_be_visible()
        page.goto(at(writers, "write"))
        type_pair(page, "=1+1", "two")
        page.locator("textarea").first.fill("a draft")
        clock.fast_forward(3000)
        expect(other.locator("#example p")).to_have_text(["=1+1", "two"], timeout=30_000)
        # A new example takes no key for a moment.
        press(other)
        press(other, "2")
        clock.fast_forward(3000)
        expect(page.locator("#tries strong")).to_have_text("validated", timeout=30_000)
        expect(page.locator("textarea:focus")).to_have_value("a draft")
