"""`version_1_own_data/` has the records that `version_1/` lacks: an imported source, verdicts,
suspects and submissions, as format version 1 stores them. All of it is made up. Never remake it.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from datasets import load_dataset

import hard_bench
from hard_bench.labels.suspects import stored_suspects
from hard_bench.records.own_source import SOURCE_RECORD, SourceRecord
from hard_bench.records.verdicts import Verdict
from hard_bench.records.versioned import read_records
from hard_bench.sources import open_source
from hard_bench.splits.tasks import find_task

ROWS = {
    "loss": [6, 1, 7, 3, 8, 4],
    "loss_reviewed": [6, 3, 7, 4, 9, 5],
    "loss_autofiltered": [6, 3, 7, 4, 8, 5],
}


@pytest.fixture(autouse=True)
def source(workspace):
    shutil.copytree(Path(__file__).with_name("version_1_own_data"), workspace.root)
    return open_source(find_task(workspace, "notes"))


def test_its_source_opens_with_its_private_column_and_its_findings(source):
    assert (len(source.train), len(source.tests["test"])) == (39, 10)
    assert source.train[1] == {"text": "the lamp looks great", "label": 1, "channel": "shop"}
    assert source.task.private_columns == ("channel",)
    findings = SourceRecord.read(source.task.stored_in / SOURCE_RECORD).findings
    assert [(each.kind, each.count) for each in findings] == [("unlabelled", 1), ("duplicates", 1)]


def test_its_verdicts_and_suspects_still_belong_to_its_rows(source, workspace):
    verdicts = read_records(workspace.verdicts_path("notes"), Verdict)
    assert [(each.kind, each.row, each.verdict, each.label) for each in verdicts] == [
        ("person", 8, "wrong", "unhappy"),
        ("person", 3, "correct", None),
        ("person", 1, "ambiguous", None),
        ("person", 4, "correct", None),
        ("model", 8, "correct", None),
        ("model", 3, "correct", None),
        ("person", 4, "undone", None),
    ]
    assert all(source.verdict_keys[each.row].tobytes().hex() == each.content for each in verdicts)
    flagged = stored_suspects(workspace, source).flagged
    assert np.flatnonzero(flagged).tolist() == [1, 10, 13, 23, 32]


def test_its_filtered_splits_load_verify_and_are_built_again_the_same(cli, workspace):
    cli("verify")
    for name, rows in ROWS.items():
        assert load_dataset("hard-bench", f"notes_{name}")["train"]["row"][:] == rows
    review = workspace.record("notes").splits["loss_reviewed"].review
    cli("build", "notes")
    for name, rows in ROWS.items():
        assert hard_bench.load(f"notes_{name}")["train"]["row"][:] == rows
    assert workspace.record("notes").splits["loss_reviewed"].review == review


def test_its_ladder_goes_on_where_it_stood(source, cli):
    (ladder,) = json.loads(cli("leaderboard", "--json").out)["submissions"]
    standing = [(each["team"], each["accuracy"], each["tries"]) for each in ladder["teams"]]
    assert standing == [("red", 1.0, 3), ("blue", 0.7, 1)]

    answers = (f"{row},{label}" for row, label in enumerate(source.tests["test"]["label"]))
    Path("right.csv").write_text("\n".join(["id,prediction", *answers]))
    command = ("leaderboard", "submit", "right.csv", "--holdout", "notes", "--team", "blue")
    answer = json.loads(cli(*command, "--json").out)
    assert (answer["tries"], answer["accuracy"]) == (2, 1.0)
