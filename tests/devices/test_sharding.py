"""`regenerate --shard`, with uneven work and with troubles that only one process has."""

import json
import signal
import sys
from contextlib import chdir
from types import SimpleNamespace

import pytest
from launching import ROOT, run

from hard_bench.records.scores import Scores
from hard_bench.records.workspace import Workspace


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    with chdir(folder := tmp_path_factory.mktemp("sharded")):
        run(sys.executable, ROOT / "tests/sharded_commands.py")
    outcomes = json.loads((folder / "outcomes.json").read_text())
    return {name: SimpleNamespace(**each, home=folder / name) for name, each in outcomes.items()}


@pytest.mark.parametrize(
    ("split", "whole", "task"),
    [
        ("troubled", "whole", "chats"),
        ("resumed", "whole", "chats"),
        ("split experts", "whole experts", "chats"),
        ("split texts", "whole texts", "sst2"),
    ],
)
def test_split_weights_train_and_score_as_one_process_does(runs, split, whole, task):
    assert set(runs[split].statuses) == {0}, runs[split].output
    found, expected = (
        Scores.read(Workspace(runs[name].home).scores_path(task, "local"))
        for name in (split, whole)
    )
    for name in ("loss", "gradnorm"):
        assert found.values(name) == pytest.approx(expected.values(name), 1e-4)


def test_one_process_can_halve_a_batch_and_fall_back_in_the_middle_of_a_pass(runs):
    lines = [line for line in runs["troubled"].output.splitlines() if "Process 1" in line]
    assert any("Out of memory" in line for line in lines)
    assert any("one at a time" in line for line in lines)


def test_the_others_end_when_one_is_killed_and_any_number_resumes(runs):
    for name in ("killed in training", "killed in scoring"):
        *others, killed = runs[name].statuses
        assert killed == -signal.SIGKILL and all(others), runs[name].output
    assert "resuming at step 2" in runs["killed in scoring"].output
    assert "could not exchange weights" in runs["killed in scoring"].output
    assert "Scoring: resuming" in runs["resumed"].output


def test_accelerates_fsdp_settings_split_each_matrix_as_it_is_read(runs):
    counts = [line for line in runs["split experts"].output.splitlines() if "are whole" in line]
    assert counts and set(counts) == {"0 of 14 matrices are whole"}


def test_training_every_weight_is_refused_by_all(runs):
    assert runs["full training"].statuses == [2, 2] and "--lora" in runs["full training"].output
