"""Splits of chats, from made-up scores in which length, swaps and copies would mislead."""

import json
import random
import string
from datetime import UTC, datetime
from pathlib import Path

import datasets
import numpy as np
import pytest
from language_tasks import write_rows
from reviewing import origin_of, own_task

import hard_bench
from hard_bench import HardBenchError, HardBenchWarning
from hard_bench.hub import folder
from hard_bench.labels.verdicts import content_of
from hard_bench.records.scores import Scores
from hard_bench.records.verdicts import Verdict
from hard_bench.records.versioned import append_records
from hard_bench.splits.store import write_splits

ROWS, SWAPPED, SLIPPED, COPIES = 400, range(40), range(10), range(40, 70)
LENGTHS = np.random.default_rng(0).integers(2, 300, ROWS)


def chat(row):
    rng = random.Random(COPIES[0] if row in COPIES else row)
    asked, answer = ("".join(rng.choices(string.ascii_lowercase + "    ", k=n)) for n in (80, 200))
    turns = {"system": "Be brief. " * 80, "user": f"{asked} ({row})", "assistant": answer}
    return {"messages": [{"role": role, "content": text} for role, text in turns.items()]}


def made_up_columns():
    rng = np.random.default_rng(1)
    loss, ifd = rng.uniform(1, 2, ROWS) + 10 / LENGTHS, rng.uniform(0.3, 0.9, ROWS)
    loss[SWAPPED], ifd[SWAPPED], ifd[SLIPPED] = loss[SWAPPED] + 20, 1, 0.98
    loss[COPIES], ifd[COPIES] = loss[COPIES] + 10, 0.2
    return {"loss": loss, "gradnorm": rng.uniform(1, 2, ROWS) / LENGTHS, "ifd": ifd}


@pytest.fixture
def store(workspace):
    """Imports the chats with no test set. The result stores scores and splits for them."""
    path = write_rows("chats.jsonl", map(chat, range(ROWS)))
    source = own_task(workspace, path, no_test=True)

    def write(without=(), ranking="like-length", settings=None, **changed):
        origin = origin_of(source, 40, ranking=ranking, settings=settings or {})
        columns = {k: v for k, v in (made_up_columns() | changed).items() if k not in without}
        scores = Scores.of(origin, source.labels, columns).with_lengths(LENGTHS, LENGTHS)
        write_splits(workspace, source, scores)
        return source

    return write


def rows_of(split):
    return list(hard_bench.load(f"chats_{split}")["train"]["row"])


def test_the_learnable_split_has_no_swapped_answer_and_one_of_the_copies(store, cli, workspace):
    store()
    cli("build", "chats", "--learnable", "--k", "10%")
    rows = rows_of("learnable")
    assert len(rows) == 40 and len(set(rows_of("loss")) & set(SWAPPED)) > 20
    assert not set(rows) & set(SWAPPED) and len(set(rows) & set(COPIES)) == 1
    assert np.median((made_up_columns()["loss"] - 10 / LENGTHS)[rows]) > 1.7
    for split in ("loss", "gradnorm", "learnable"):
        assert 0.5 < np.median(LENGTHS[rows_of(split)]) / np.median(LENGTHS) < 2
    assert "Suspects left out: 30." in workspace.card_path.read_text()
    cli("build", "chats", "--k", 10)
    assert rows_of("learnable") == rows[:10]
    assert "like length" in cli("verify").out


def test_the_learnable_split_follows_what_people_keep_and_reject(store, cli, workspace):
    source = store()
    cli("build", "chats", "--learnable")
    before, kept, by_a_model = rows_of("learnable"), SWAPPED[-1], SWAPPED[-2]

    def say(row, verdict, kind="person"):
        about = {"row": row, "content": content_of(source, row), "time": datetime.now(UTC)}
        given = Verdict(**about, reviewer=kind, kind=kind, verdict=verdict)
        append_records(workspace.verdicts_path("chats"), [given])

    verdicts = [(before[0], "wrong"), (kept, "correct"), (by_a_model, "correct", "model")]
    for each in verdicts:
        say(*each)
    rows = rows_of("learnable")
    assert len(rows) == 40 and before[0] not in rows and set(rows) & set(SWAPPED) == {kept}
    assert rows_of("learnable_reviewed") == rows and by_a_model in rows_of("loss_reviewed")
    assert list(datasets.load_dataset("hard-bench", "chats_learnable")["train"]["row"]) == rows
    cli("verify")
    for row, _, *kind in verdicts:
        say(row, "undone", *kind)
    assert rows_of("learnable") == before
    cli("verify")


def test_splits_from_before_rankings_were_recorded_change_only_when_asked(store, cli):
    store(without=["ifd"], ranking=None)
    raw = np.argsort(-made_up_columns()["gradnorm"])[:40].tolist()
    cli("build", "chats")
    assert rows_of("gradnorm") == raw
    cli("build", "chats", "--rank", "like-length")
    assert np.median(LENGTHS[rows_of("gradnorm")]) > 4 * np.median(LENGTHS[raw])
    stored = hard_bench.load("chats_scores")["train"]["gradnorm"]
    assert list(stored) == made_up_columns()["gradnorm"].tolist()
    cli("verify")
    # A choice outlives new scores.
    cli("build", "chats", "--rank", "raw")
    store()
    assert rows_of("gradnorm") == raw


def test_every_command_does_without_a_test_set_and_a_gradient_norm(store, cli, workspace):
    settings = {"loss_only": True, "scoring_precision": "bfloat16", "weights": "4bit", "limit": 400}
    store(without=["gradnorm", "ifd"], settings=settings)
    assert list(datasets.load_dataset("hard-bench", "chats_loss")) == ["train"]
    card = workspace.card_path.read_text()
    assert "in bfloat16, from 4bit weights" in card and "chats_gradnorm" not in card
    cli("verify")
    assert "--limit 400" in cli("list").out
    assert "--limit 400" in cli("publish", "lab/chats", "chats", "--dry-run").err
    (task,) = json.loads(cli("report", "--json").out)["tasks"]
    assert list(task["hard_set"]["hardest"]) == ["loss"] and "train" not in str(task["runs"])
    with pytest.raises(HardBenchError, match="regenerate chats --no-loss-only"):
        hard_bench.load("chats_gradnorm")
    assert "regenerate chats --learnable" in cli("build", "chats", "--learnable", status=2).err


def test_a_predictor_that_no_prompt_helps_loses_no_scores(store, cli, workspace):
    store()
    cli("build", "chats", "--learnable")
    with pytest.warns(HardBenchWarning, match="only 0 rows"):
        store(ifd=np.full(ROWS, 1.5))
    assert rows_of("learnable") == []
    cli("verify")
    cli("report")


def test_splits_that_are_written_in_pieces_hold_the_sources_rows(store, cli, monkeypatch):
    monkeypatch.setattr(folder, "_ROWS_PER_GROUP", 7)
    store()
    given = [json.loads(line) for line in Path("chats.jsonl").read_text().splitlines()]
    split = hard_bench.load("chats_random")["train"]
    assert list(split["messages"]) == [given[row]["messages"] for row in split["row"]]
    cli("verify")


@pytest.mark.parametrize("k", ["0", "0%", "200%", "0.1", "many"])
def test_a_k_that_is_no_count_and_no_share_is_refused(cli, k):
    assert "--k" in cli("build", "--k", k, status=2).err


def test_a_share_of_a_classification_is_spread_over_its_labels(standin, cli, workspace):
    task = standin("sst2")
    cli("build", "sst2", "--k", "10%")
    assert workspace.record("sst2").splits["loss"].label_counts == (task.train.rows // 20,) * 2
    assert "Leave it out" in cli("build", "sst2", "--rank", "like-length", status=2).err
