"""The review of chats, with made-up scores in which two rows are suspects."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from language_tasks import chats, write_rows
from reviewing import origin_of, own_task, press, served

import hard_bench
from hard_bench.records.scores import Scores
from hard_bench.review.store import ReviewStore
from hard_bench.splits.plan import SplitOptions
from hard_bench.splits.store import write_splits

ROWS, WORST, SUSPECT = 16, 9, 4
CALL = {"type": "function", "function": {"name": "look_up", "arguments": {"city": "Oslo"}}}
TURNS = [
    {"role": "user", "content": "<b>Weather?</b>"},
    {"role": "assistant", "content": "", "reasoning_content": "I must ask.", "tool_calls": [CALL]},
    {"role": "tool", "content": "rain"},
    {"role": "assistant", "content": "It rains."},
]


@pytest.fixture
def rows(workspace):
    rows = chats(ROWS)
    rows[WORST] = {"messages": TURNS}
    source = own_task(workspace, write_rows("chats.jsonl", rows), no_test=True)
    origin = origin_of(source, 4, ranking="like-length")
    loss, ifd = np.linspace(2, 1, ROWS), np.full(ROWS, 0.5)
    loss[[WORST, SUSPECT]], ifd[[WORST, SUSPECT]] = 9, (1.5, 1.1)
    scores = Scores.of(origin, source.labels, {"loss": loss, "gradnorm": loss, "ifd": ifd})
    lengths = np.full(ROWS, 5)
    write_splits(
        workspace, source, scores.with_lengths(lengths, lengths), SplitOptions(learnable=True)
    )
    return rows


def learnable():
    return set(hard_bench.load("chats_learnable")["train"]["row"])


def test_suspects_come_first_as_conversations(page, rows, workspace, cli):
    with served(ReviewStore.open(workspace, "chats"), "Ann") as url:
        page.goto(url)
        assert press(page) == WORST and "does not help the model" in page.inner_text("#guess")
        roles = page.locator(".turn small").all_inner_texts()
        assert roles == ["user", "assistant · scored", "tool", "assistant · scored"]
        shown = page.inner_text("#example")
        assert all(text in shown for text in ("<b>Weather?</b>", "I must ask.", "Oslo", "rain"))
        assert page.inner_text("#order") == "Suspects first"
        assert press(page, "x") == SUSPECT
        assert press(page, "k") is None and "Kept: 1. Rejected: 1." in page.inner_text("#summary")
    cli("export", "chats", "clean.jsonl", "--clean")
    kept = list(map(json.loads, Path("clean.jsonl").read_text().splitlines()))
    assert kept == rows[:WORST] + rows[WORST + 1 :]


def test_a_row_that_a_sheet_rejects_leaves_the_learnable_split(rows, cli):
    before = learnable()
    cli("review", "chats_learnable", "--export", "sheet.csv", "--reviewer", "Ann")
    sheet = pd.read_csv("sheet.csv", dtype=str)
    assert set(sheet.row.astype(int)) == before and {"prompt", "answer"} < set(sheet)
    sheet.assign(verdict=["reject", "keep", "", ""]).to_csv("sheet.csv", index=False)
    cli("review", "chats_learnable", "--import", "sheet.csv")
    assert before - learnable() == {int(sheet.row[0])} and len(learnable()) == len(before)
    cli("verify")
    assert "--no-test" in cli("train", "chats", "--method", "majority", status=2).err
