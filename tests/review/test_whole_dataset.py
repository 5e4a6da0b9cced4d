"""Reviewing the suspects among all of a user's rows, the held-out ones too."""

import csv
import json
import re
import shutil
from pathlib import Path

import pytest
from own_datasets import write_csv
from reviewing import give, log_of, own_task, store_of

import hard_bench
from hard_bench.review.server import create_app
from hard_bench.review.session import ReviewSession, RowRequest
from hard_bench.review.store import ReviewStore

LABELS = ("bad", "good")
FLIPPED = {f"T-{n}" for n in range(0, 300, 13)}


@pytest.fixture
def split(workspace):
    """The review of one split, in a workspace whose texts give their true labels away."""
    rows = [
        [
            f"T-{n}",
            f"{('dull poor', 'fine lovely')[n % 2]} note {n}",
            LABELS[(n + (n % 13 == 0)) % 2],
        ]
        for n in range(300)
    ]
    path = write_csv("notes.csv", rows, ("id", "text", "label"))
    return store_of(workspace, own_task(workspace, path), k=3)


def sheet_of(cli, *flags):
    cli("review", "notes", "--reviewer", "ann", "--export", "sheet.csv", *flags)
    with Path("sheet.csv").open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_a_sheet_has_the_flipped_rows_of_both_splits_with_their_lines(split, cli, workspace):
    lines = sheet_of(cli, "--suspects", len(FLIPPED))
    held_out = FLIPPED & set(split.source.tests["test"]["id"])
    assert held_out and {line["own_id"] for line in lines} == FLIPPED
    file = Path("notes.csv").read_text().splitlines()
    for line in lines:
        number = re.fullmatch(r"notes\.csv, line (\d+)", line["in_file"])[1]
        assert file[int(number) - 1] == ",".join([line["own_id"], line["text"], line["label"]])

    test_before = hard_bench.load("notes_loss")["test"].to_list()
    write_csv("filled.csv", [[line["key"], "wrong"] for line in lines], ("key", "verdict"))
    flags = ("--import", "filled.csv", "--reviewer", "ann")
    assert "Give notes for notes_loss" in cli("review", "notes_loss", *flags, status=2).err
    figures = json.loads(cli("review", "notes", *flags, "--suspects", 40, "--json").out)
    assert (figures["review"]["wrong"], figures["undecided"]) == (len(FLIPPED), 40 - len(FLIPPED))
    assert figures["dataset"]["rows"] == 300 and figures["review"]["error_rate"] is None
    reviewed = hard_bench.load("notes_loss_reviewed")
    assert not {line["text"] for line in lines} & set(reviewed["train"]["text"])
    assert reviewed["test"].to_list() == test_before
    cli("verify")


def test_without_a_number_the_flagged_rows_are_reviewed(split, cli):
    found = {line["own_id"] for line in sheet_of(cli)}
    assert found <= FLIPPED and len(found) > len(FLIPPED) / 2


def test_the_page_takes_a_verdict_on_a_held_out_row_but_gives_no_copy_of_it(split, workspace):
    store = ReviewStore.open(workspace, "notes")
    store.find_suspects()
    client = create_app(ReviewSession(store), None, "suspects").test_client()
    asked, items = {"reviewer": "ann", "order": "suspects"}, []
    view = client.post("/next", json=asked).json
    while item := view["item"]:
        items.append(item)
        assert client.get(f"/guess/{item['row']}").json["label"] == 1 - item["label"]
        assert client.get(f"/row/{item['row']}").status_code == (404 if item["held_out"] else 200)
        answer = {"row": item["row"], "content": item["content"], "verdict": "wrong"}
        view = client.post("/verdict", json=asked | answer).json
    held_out = {each["own_id"] for each in items if each["held_out"]}
    assert held_out and held_out == {e["own_id"] for e in items} - set(split.source.train["id"])
    assert len(log_of(store)) == len(items)


def test_a_verdict_on_a_refill_stays_in_the_history_when_the_refill_leaves(split):
    give(split, "ann", 0, "wrong")
    (refill,) = set(split.snapshot().state.rows) - set(split.snapshot().state.plain)
    give(split, "ann", int(refill), "correct")
    give(split, "ann", 0, "correct")
    client = create_app(ReviewSession(split), None, "random").test_client()
    asked = {"reviewer": "ann", "order": "random", "verdict": "judged"}
    lines = client.post("/history", json=asked).json["lines"]
    assert [line["key"] for line in lines] == [0, refill]
    assert client.post("/next", json=asked).json["judged"] == 2


def test_a_restart_with_fewer_suspects_keeps_the_reviewers_work(split, workspace, cli):
    def session(config, suspects=None):
        return ReviewSession(ReviewStore.open(workspace, config, suspects))

    asked, wide = RowRequest(reviewer="ann", order="suspects"), session("notes", 300)
    ranked = wide.store.queue(wide.store.snapshot(), None, "suspects")
    late = next(row for row in reversed(ranked) if wide.store.is_held_out(row))
    for row, verdict in [(ranked[0], "wrong"), (0, "correct"), (late, "ambiguous")]:
        give(wide.store, "ann", row, verdict)
    view = session("notes").view(asked)
    assert (view["judged"], view["last"]["row"]) == (3, late)
    assert "Correct: 1. Wrong: 1. Ambiguous: 1." in cli("review", "notes", "--status").out
    # A split has no held-out rows, and its Undo must not take another verdict instead.
    assert session("notes_loss").view(asked)["last"] is None


def test_a_task_whose_name_begins_with_anothers_is_no_split_of_it(split, workspace):
    store_of(workspace, own_task(workspace, "notes.csv", name="notes_new"), k=3)
    for config in ("notes_new", "notes_new_loss", "notes_loss", "notes"):
        store = ReviewStore.open(workspace, config)
        assert (store.config, store.selection) == (config, "loss" if "loss" in config else None)


@pytest.mark.parametrize("while_serving", [False, True])
def test_a_lost_log_comes_back_whole_with_its_verdicts_on_test_rows(
    split, workspace, cli, while_serving
):
    store = ReviewStore.open(workspace, "notes")
    give(store, "ann", 0, "wrong")
    store.refresh()
    # The splits never see these.
    for row, verdict in [(299, "wrong"), (298, "wrong"), (298, "undone"), (1, "correct")]:
        give(store, "ann", row, verdict)
    before = log_of(store)
    assert store.is_held_out(298)
    shutil.rmtree(workspace.verdicts_path("notes").parent)
    if while_serving:
        with pytest.warns(hard_bench.HardBenchWarning, match="5 verdicts"):
            give(store, "bob", 2, "correct")
    else:
        cleaned = json.loads(cli("export", "notes", "clean.csv", "--clean", "--json").out)
        assert cleaned["cleaning"]["corrected"] == 2
    cli("build", "notes")
    assert log_of(store)[:5] == before and len(log_of(store)) == 5 + while_serving
    cli("verify")
