"""The review of answer keys, on a table in which the best models all dispute three keys."""

import json
from pathlib import Path

import pandas as pd
import pytest
from reviewing import give, press, served

from hard_bench import HardBenchError
from hard_bench.harness.graded import read_answers
from hard_bench.harness.keys import changed_keys, rulings
from hard_bench.review.keys import KeyStore

MARKUP = '<img src=x onerror="document.title=1">'
MODELS, QUESTIONS, DOUBTFUL = 12, 30, ("q3", "q5", "q7")


def write_answers(name="answers.csv", text="What is {}?"):
    rows = []
    for model in range(MODELS):
        for number in range(QUESTIONS):
            question, key = f"q{number}", str(number)
            answer = key if model >= number % MODELS else f"guess {model}"
            if question in DOUBTFUL:
                answer = "1000" if model >= number else key
            cells = {"answer": answer, "correct": answer == key, "text": text.format(number)}
            rows.append({"model": f"m{model}", "question": question, "key": key, **cells})
    pd.DataFrame(rows).to_csv(name, index=False)
    return [Path(name)]


def changes(paths, workspace):
    answers = read_answers(paths)
    return {q: key for (_, q), key in changed_keys(answers, rulings(answers, workspace)).items()}


def test_keys_are_kept_corrected_and_dropped_in_a_browser(page, workspace):
    paths = write_answers(text=f"What is {{}}? {MARKUP}")
    with served(KeyStore(workspace, paths, None, 3), "Ann") as url:
        page.goto(url)
        assert press(page) == 0 and f"What is 3? {MARKUP}" in page.inner_text("#example")
        assert "9 of the 10 best models" in page.inner_text("#example")
        assert not page.locator("#example img").count() and not page.locator(".tabs").count()
        assert press(page, "k") == 1
        page.keyboard.press("c")
        page.fill("#filter", "$1,000")
        assert press(page, "Enter") == 2 and "should be $1,000" in page.inner_text("#last")
        assert press(page, "u") == 1 and not changes(paths, workspace)
        assert press(page, "r") == 2
        assert press(page, "d") is None
        assert "Kept: 1. Corrected: 1. Dropped: 1." in page.inner_text("#summary")
    assert changes(paths, workspace) == {"q5": "1000", "q7": None}


def test_only_people_who_agree_change_a_key_and_only_of_that_question(workspace):
    paths = write_answers()
    store = KeyStore(workspace, paths, None, None)
    give(store, "a judge", 0, "wrong", "1000", kind="model")
    give(store, "Ann", 1, "wrong", "1000")
    give(store, "Bo", 1, "wrong", "12")
    assert not changes(paths, workspace)
    give(store, "Cy", 1, "wrong", "12")
    assert changes(paths, workspace) == {"q5": "12"}
    assert not changes(write_answers("other.csv", "Who is {}?"), workspace)
    for label in ("3", " "):
        with pytest.raises(HardBenchError, match="right label"):
            give(store, "Ann", 0, "wrong", label)


def test_a_sheet_changes_the_ranking_as_marking_by_hand_does(cli):
    (path,) = write_answers()
    before = path.read_bytes()
    cli("review", path, "--suspects", 3, "--export", "sheet.csv", "--reviewer", "Ann")
    sheet = pd.read_csv("sheet.csv", dtype=str)
    assert list(sheet.label) == ["3", "5", "7"]
    sheet.assign(verdict=["keep", "", "drop"], right_label=["", "1000", ""]).to_csv("sheet.csv")
    assert "hard-bench compare answers.csv" in cli("review", path, "--import", "sheet.csv").out

    answers = pd.read_csv(path, dtype={"answer": str, "key": str}).query("question != 'q7'")
    answers.loc[answers.question == "q5", "key"] = "1000"
    expected = (answers.answer == answers.key).groupby(answers.model).mean()
    (ranking,) = json.loads(cli("compare", path, "--json").out)["rankings"]
    after = {row["model"]: row["score"]["value"] for row in ranking["after_review"]["models"]}
    assert after == pytest.approx(expected.to_dict()) and path.read_bytes() == before


def test_results_may_be_named_like_a_config(cli):
    (path,) = write_answers("sst2_answers.csv")
    assert "Suspects: 3 of" in cli("review", path, "--suspects", 3, "--status").out


def test_a_table_without_texts_is_refused(cli):
    (path,) = write_answers()
    pd.read_csv(path).drop(columns="text").to_csv(path, index=False)
    assert "columns text and key" in cli("review", path, "--status", status=2).err
