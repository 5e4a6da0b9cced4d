"""A regeneration that is cut short, or short of disk or memory."""

import json
import resource
import shutil
import sys
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pyarrow.parquet as pq
import pytest
import torch
from killing import killed_at
from launching import ROOT, run
from tiny_models import text_model

from hard_bench import HardBenchError
from hard_bench.models.classifier import Classifier
from hard_bench.records.scores import Scores
from hard_bench.regenerate import local_edition, predictor, score_rows
from hard_bench.scoring import Scorer
from hard_bench.training import loop, processes


@pytest.fixture
def job(cli, standin, tmp_path, monkeypatch, workspace):
    """A small regeneration that saves after every step and every batch."""
    standin("rte", train_rows=24, k=4)
    monkeypatch.setattr(predictor, "token_budget", lambda *_: 100)
    monkeypatch.setattr(score_rows, "SHARD_SECONDS", -1)
    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", -1)
    command = ("regenerate", "--predictor", text_model(tmp_path / "model"), "--batch-size", 8)

    def start(*flags, tasks=("rte",), status=0):
        return cli(*command, *tasks, *flags, status=status).err

    def killed(owner, name, call, *flags, **options):
        with killed_at(owner, name, call):
            start(*flags, **options)

    def scores(home=workspace.root):
        return Scores.read(home / "scores/rte/local.parquet").table

    def unbroken(*flags):
        start(*flags, "--home", tmp_path / "unbroken")
        return scores(tmp_path / "unbroken")

    return SimpleNamespace(start=start, killed=killed, scores=scores, unbroken=unbroken)


def test_kills_a_stall_and_two_commands_at_once_all_give_the_same_splits():
    lines = run(sys.executable, ROOT / "benchmarks/kills.py", "--points", 3).stdout.splitlines()
    assert len(lines) == 5 and all(line.endswith("the same splits") for line in lines)


def test_a_run_goes_on_but_not_into_other_settings(job, workspace):
    job.killed(Scorer, "__call__", 3)
    for flags in (("--seed", 1), ("--max-length", 9), ("--precision", "bfloat16")):
        messages = job.start(*flags)
        assert "resuming" not in messages and "already" not in messages
        assert "left alone" in messages
    messages = job.start()
    assert "already trained" in messages and "Scoring: resuming" in messages
    assert job.scores() == job.unbroken()
    assert list((workspace.root / "unfinished").iterdir()) == []


def test_other_scoring_keeps_the_predictor_but_no_shard(job):
    job.killed(Scorer, "__call__", 3)
    messages = job.start("--exclude", "embeddings")
    assert "already trained" in messages and "resuming" not in messages
    assert job.scores() == job.unbroken("--exclude", "embeddings")


def test_changed_data_are_not_resumed_into(job, standin):
    job.killed(Scorer, "__call__", 3)
    path = standin.mirror / "glue/rte/train.parquet"
    pq.write_table(pq.read_table(path).take(np.roll(np.arange(24), 1)), path)
    assert "already trained" not in job.start()
    assert job.scores() == job.unbroken()


def test_shards_of_a_lost_predictor_are_not_joined_to_its_successors(job, workspace, monkeypatch):
    job.killed(Scorer, "__call__", 3)
    shutil.rmtree(next(workspace.root.glob("unfinished/*/*/predictor")))
    # Other dropout, as on another number of processes.
    monkeypatch.setattr(loop, "seed_step", lambda _, step, __: torch.manual_seed(step))
    job.start()
    assert job.scores() == job.unbroken()


def test_a_damaged_shard_is_scored_again(job, workspace):
    job.killed(Scorer, "__call__", 4)
    cut, flipped, _ = workspace.root.glob("unfinished/*/*/shards-*/*.npz")
    cut.write_bytes(cut.read_bytes()[:100])
    content, value = flipped.read_bytes(), np.load(flipped)["values"][0, 0]
    flipped.write_bytes(content.replace(value.tobytes(), (-value).tobytes()))
    assert "Scoring: resuming" in job.start()
    assert job.scores() == job.unbroken()


def test_several_predictors_and_their_scores_over_epochs_survive(job):
    flags = ("--epochs", 3, "--predictors", 2)
    job.killed(loop, "seed_step", 9 + 5, *flags)
    messages = job.start(*flags)
    assert "with 24 of 24 rows done" in messages and "resuming at step 4 of 9" in messages
    assert job.scores() == job.unbroken(*flags) and "aum" in job.scores().column_names


def test_a_finished_task_is_not_redone(job, standin, workspace):
    standin("sst2", train_rows=8, k=2)
    job.killed(local_edition, "write_splits", 2, tasks=("rte", "sst2"))
    messages = job.start("--k", 3, "--score", "el2n", tasks=("rte", "sst2"))
    assert "rte: already scored" in messages and "sst2: already scored" not in messages
    assert len(workspace.record("rte").splits["el2n"].rows) == 6
    assert not workspace.scores_path("rte", "previous").exists()
    shutil.rmtree(workspace.predictor_dir("rte"))
    assert "already scored" not in job.start()


def test_a_run_that_ends_leaves_the_work_of_an_unfinished_one(job, workspace):
    job.killed(loop, "seed_step", 3 + 3, "--predictors", 2)
    job.start()
    job.killed(Scorer, "__call__", 3, "--exclude", "embeddings")
    assert "already scored" in job.start("--k", 2)
    messages = job.start("--exclude", "embeddings")
    assert "already trained" in messages and "Scoring: resuming" in messages
    assert "resuming at step 2 of 3" in job.start("--predictors", 2)
    assert list((workspace.root / "unfinished").iterdir()) == []


def test_a_renamed_label_gets_a_predictor_that_knows_it(cli, tmp_path, workspace):
    model = text_model(tmp_path / "model")
    for name in ("bad", "dull"):
        lines = [f"the river {row},{'good' if row % 3 else name}" for row in range(30)]
        Path("notes.csv").write_text("\n".join(["text,label", *lines]))
        cli("regenerate", "notes.csv", "--predictor", model, "--epochs", 1)
    config = json.loads((workspace.predictor_dir("notes") / "config.json").read_text())
    assert list(config["id2label"].values()) == ["dull", "good"]


@contextmanager
def files_of_at_most(size):
    """The kernel refuses a longer file as it does on a full disk, whichever library writes it."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@pytest.mark.parametrize(
    ("owner", "name", "target"),
    [
        (loop, "save_checkpoint", "checkpoint.safetensors"),
        (Classifier, "save", "predictor"),
        (score_rows, "write_arrays", ".npz"),
        (local_edition, "write_splits", ".parquet"),
    ],
)
def test_a_full_disk_is_named_and_loses_nothing(job, monkeypatch, workspace, owner, name, target):
    def cramped(*arguments):
        # The weights must fail, and not the small config before them.
        with files_of_at_most(4000 if name == "save" else 100):
            return real(*arguments)

    real = getattr(owner, name)
    with monkeypatch.context() as patch:
        patch.setattr(owner, name, cramped)
        error = job.start(status=2).splitlines()[-1]
    assert error.startswith("Error: Cannot write") and f"{target}:" in error
    assert not any(workspace.root.rglob("*.partial"))
    job.start()
    assert job.scores() == job.unbroken()


def test_a_predictor_that_cannot_be_put_in_place_waits_for_the_next_run(job, workspace):
    with workspace.lock():
        (workspace.root / "predictors").touch()
    assert "the predictor is kept" in job.start(status=2)
    (workspace.root / "predictors").unlink()
    assert "already scored" in job.start()
    assert (workspace.predictor_dir("rte") / "model.safetensors").is_file()


def test_scoring_goes_on_in_smaller_batches_when_memory_runs_out(job, monkeypatch):
    def cramped(scorer, inputs, labels):
        if len(labels) > 2:
            raise torch.OutOfMemoryError
        return real(scorer, inputs, labels)

    expected, real = job.unbroken(), Scorer.__call__
    monkeypatch.setattr(Scorer, "__call__", cramped)
    assert "going on with half as many" in job.start()
    np.testing.assert_allclose(job.scores().to_pandas(), expected.to_pandas(), atol=1e-5)


def test_a_process_that_cannot_see_the_workspace_is_named(tmp_path, monkeypatch):
    second = SimpleNamespace(num_processes=2, is_main_process=False, wait_for_everyone=lambda: None)
    monkeypatch.setattr(processes, "_SHARING_SECONDS", 0)
    monkeypatch.setattr(processes, "gather_object", lambda sees: [True, *sees])
    with pytest.raises(HardBenchError, match="Process 1 does not see"):
        processes.require_shared(tmp_path, second)
