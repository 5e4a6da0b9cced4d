import json
import signal
import subprocess
from dataclasses import replace
from hashlib import sha256
from statistics import mean, stdev

import numpy as np
import pytest
import torch
from launching import BIN
from own_datasets import write_csv
from reviewing import own_task, store_of
from simulated_runs import stored_runs
from sklearn.metrics import accuracy_score, f1_score
from tiny_models import cached_on_hub, text_model

import hard_bench
from hard_bench.catalog import TASKS
from hard_bench.experiments import learners
from hard_bench.experiments.grid import active_scores
from hard_bench.experiments.trials import make_trial
from hard_bench.models.loading import load_classifier
from hard_bench.records.runs import Run
from hard_bench.selection import Selection
from hard_bench.training import loop


@pytest.fixture
def train(cli, standin, tmp_path):
    standin("mrpc")
    model = text_model(tmp_path / "model")

    def call(*flags, **options):
        quick = ("--epochs", 2, "--learning-rate", 0.01)
        return cli("train", "mrpc", "--model", model, *quick, *flags, **options)

    return call


def rows_of(output):
    return json.loads(output.out)["splits"]


def comparable(run):
    fields = run.record.model_dump(exclude={"date", "cost"})
    parts = run.predictions.items()
    return fields, {key: sha256(part.probabilities.tobytes()).hexdigest() for key, part in parts}


def test_the_table_holds_the_stored_runs_figures(train, workspace):
    rows = rows_of(train("--shots", "4,16", "--json"))
    assert [(row["shots"], row["split"]) for row in rows] == [
        (shots, split) for shots in (4, 16) for split in ("random", "gradnorm", "loss")
    ]
    labels = hard_bench.load("mrpc_loss")["test"]["label"][:]
    for row in rows:
        runs = [Run.read(workspace.runs_dir / name) for name in row["runs"]]
        guesses = [run.predictions["test", "original"].probabilities.argmax(1) for run in runs]
        accuracies = [accuracy_score(labels, guess) for guess in guesses]
        assert row["accuracy"] == pytest.approx(mean(accuracies))
        assert row["f1"] == pytest.approx(mean(f1_score(labels, g) for g in guesses))
        assert row["spread"] == pytest.approx(stdev(accuracies))
        assert all(run.record.cost.peak_memory_bytes and run.record.versions for run in runs)
        fingerprints = [run.record.spec.split_fingerprint for run in runs]
        assert len(set(fingerprints)) == (3 if row["split"] == "random" else 1)
        if row["shots"] == 16:
            assert fingerprints[0] == workspace.record("mrpc").splits[row["split"]].fingerprint
    random, _, loss = rows[3:]
    assert loss["gap"]["value"] == pytest.approx(
        mean(random["accuracies"]) - mean(loss["accuracies"])
    )


def test_a_finished_run_is_not_repeated_and_other_settings_are_not_taken_for_it(train):
    first = train("--seeds", 1)
    again = train("--seeds", 1)
    assert again.out == first.out and again.err.count("finished before") == 3
    assert train("--seeds", 2).err.count("finished before") == 3
    assert "finished before" not in train("--seeds", 1, "--batch-size", 5).err


@pytest.mark.parametrize("method", ["finetune", "probe"])
def test_other_weights_under_one_name_are_not_taken_for_the_same_model(
    cli, standin, workspace, tmp_path, method
):
    standin("mrpc")
    command = ("train", "mrpc", "--model", f"lab/{method}", "--method", method, "--splits", "loss")
    command += ("--seeds", 1, "--shots", 2, *(("--epochs", 1) if method == "finetune" else ()))
    cached_on_hub(f"lab/{method}", "a" * 40, text_model(tmp_path / "old"))
    cli(*command)
    assert "finished before" in cli(*command).err
    cached_on_hub(f"lab/{method}", "b" * 40, text_model(tmp_path / "new", initializer_range=0.3))
    assert "finished before" not in cli(*command).err
    runs = stored_runs(workspace.runs_dir)
    assert {run.spec.model_identity for run in runs} == {f"commit:{c * 40}" for c in "ab"}
    assert comparable(runs[0])[1] != comparable(runs[1])[1]


def test_a_run_of_another_release_of_a_library_is_not_reused(train, workspace):
    command = ("--splits", "loss", "--seeds", 1)
    train(*command)
    (run,) = stored_runs(workspace.runs_dir)
    for version, reused in [(torch.__version__.partition("+")[0] + "+gpu", True), ("1.0", False)]:
        versions = run.record.versions | {"torch": version}
        replace(run, record=run.record.model_copy(update={"versions": versions})).write(
            workspace.runs_dir
        )
        assert ("finished before" in train(*command).err) == reused


def test_own_texts_are_read_up_to_the_models_limit_and_new_label_names_are_new_data(
    cli, workspace, tmp_path
):
    model = text_model(tmp_path / "model", positions=320)

    def train(*labels):
        rows = [[f"{'the ' * (400 if n % 2 else 300)}{n}", labels[n % 2]] for n in range(40)]
        write_csv(tmp_path / "mine.csv", rows, ("text", "label"))
        store_of(workspace, own_task(workspace, tmp_path / "mine.csv", replace=True), 2)
        return cli(
            "train", "mine", "--model", model, "--epochs=1", "--seeds=1", "--splits=random"
        ).err

    said = train("a", "b")
    assert "320 tokens cuts off 2 of 4 training rows" in said
    assert "320 tokens cuts off 4 of 8 test rows" in said
    assert "finished before" in train("a", "b")
    assert "finished before" not in train("c", "d")


def test_the_papers_protocol_shows_the_best_epoch_beside_an_unchanged_last(train):
    flags = ("--seeds", 2, "--epochs", 4)
    ours = rows_of(train(*flags, "--json"))
    theirs = rows_of(train(*flags, "--protocol", "paper", "--json"))
    for last, paper in zip(ours, theirs, strict=True):
        assert last["best_epoch_accuracy"] is None
        assert [curve[3] for curve in paper["epoch_accuracy"]] == last["accuracies"]
        assert paper["best_epoch_accuracy"] == pytest.approx(
            mean(map(max, paper["epoch_accuracy"]))
        )
    assert "paper's protocol" in train(*flags, "--protocol", "paper").out
    assert "paper's protocol" not in train(*flags).out


def test_a_saved_model_gives_the_recorded_probabilities(train, workspace):
    train("--seeds", 1, "--splits", "loss", "--protocol", "paper")
    assert "again, for its weights" in train("--seeds", 1, "--splits", "loss", "--save-model").err
    (run,) = stored_runs(workspace.runs_dir)
    assert "epoch_accuracy" in run.record.details
    folder = workspace.model_dir(run.record.spec.name)
    saved = load_classifier(str(folder), TASKS["mrpc"], 5)
    with torch.no_grad():
        logits = saved(**saved.encode(hard_bench.load("mrpc_loss")["test"]).batch(np.arange(12)))
    recorded = run.predictions["test", "original"].probabilities
    np.testing.assert_allclose(logits.softmax(1), recorded, atol=1e-6)


def test_the_other_selections(standin, workspace):
    task = standin("rte")
    source, scores = active_scores(workspace, task)
    by_label = scores.table.to_pandas().groupby("label")["loss"]
    easiest = make_trial(source, scores, Selection("easiest"), 5, 0)
    assert set(easiest.train_rows) == set(by_label.nsmallest(5).index.get_level_values(1))
    hard, control = (
        [make_trial(source, scores, Selection(split), 30, seed) for seed in (0, 1)]
        for split in ("hardtest", "randomtest")
    )
    assert set(hard[0].held_out) == set(by_label.nlargest(8).index.get_level_values(1))
    assert set(hard[0].held_out) != set(control[0].held_out) == set(control[1].held_out)
    for trial in (*hard, *control):
        assert len(trial.held_out) == 16 and len(trial.train_rows) == 60
        assert not set(trial.held_out) & set(trial.train_rows)
        assert trial.tests["train"]["label"][:] == source.labels[trial.held_out].tolist()
    assert set(hard[0].train_rows) != set(hard[1].train_rows)


def test_each_predictors_splits_are_tried_without_changing_the_active_ones(
    train, cli, workspace, tmp_path
):
    cli("build", "mrpc")
    active = workspace.record("mrpc")
    flags = ["--seeds", 1, "--splits", "loss,random", "--json"]
    for kind in ("gpt2", "t5"):
        flags += ["--predictor", text_model(tmp_path / kind, kind)]
    rows = rows_of(train(*flags))
    assert [row["predictor"].partition("@")[0] for row in rows] == ["gpt2", "gpt2", "t5", "t5"]
    assert rows[0]["runs"] == rows[2]["runs"] and rows[1]["runs"] != rows[3]["runs"]
    assert workspace.record("mrpc") == active
    cli("regenerate", "mrpc", "--predictor", tmp_path / "t5")
    assert rows_of(train(*flags[:5]))[1]["runs"] == rows[3]["runs"]


def test_mixed_precision_and_mixing_change_a_run_and_are_recorded(cli, standin, workspace):
    standin("cifar10")
    variants = ([], ["--mix", "mixup"], ["--mix", "cutmix"], ["--precision", "bfloat16"])
    for flags in variants:
        cli(
            "train",
            "cifar10",
            "--model",
            "ffn",
            "--seeds",
            1,
            "--splits",
            "loss",
            "--epochs",
            2,
            *flags,
        )
    assert len({str(comparable(run)[1]) for run in stored_runs(workspace.runs_dir)}) == 4


def test_the_launchers_precision_is_the_default_and_the_flag_wins(train, monkeypatch):
    def run_name(*flags):
        return rows_of(train("--seeds", 1, "--splits", "loss", "--json", *flags))[0]["runs"]

    plain, mixed = run_name(), run_name("--precision", "bfloat16")
    monkeypatch.setenv("ACCELERATE_MIXED_PRECISION", "bf16")
    assert run_name() == mixed != plain == run_name("--precision", "float32")


def test_a_grid_killed_halfway_ends_with_the_same_records_and_table(cli, tmp_path):
    command = ["train", "digits", "--model", "ffn", "--seeds", "2", "--epochs", "4"]
    for home in ("unbroken", "killed"):
        cli("regenerate", "digits", "--home", tmp_path / home)
    expected = cli(*command, "--home", tmp_path / "unbroken").out
    command += ["--home", str(tmp_path / "killed")]
    with subprocess.Popen(
        [BIN / "hard-bench", *command], stderr=subprocess.PIPE, text=True
    ) as child:
        next(line for line in child.stderr if line.startswith("[3/6]"))
        child.send_signal(signal.SIGKILL)
    restarted = cli(*command)
    assert restarted.out == expected and restarted.err.count("finished before") >= 3
    unbroken, killed = (stored_runs(tmp_path / home / "runs") for home in ("unbroken", "killed"))
    assert list(map(comparable, killed)) == list(map(comparable, unbroken))


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--shots", "16,many"], "whole numbers"),
        (["--shots", "0"], "at least 1"),
        (["--splits", "hard"], "no split 'hard'"),
        (["--mix", "mixup"], "blends images"),
        (["--model", "vit"], "vit reads images"),
        (["--model", "robberta"], "or a preset: transformer, bert"),
        (["qnli"], "no glue/qnli/train.parquet"),
        (["--epochs", 1, "--learning-rate", 1e30], "has diverged"),
    ],
)
def test_a_mistake_is_named_and_stores_no_run(train, workspace, flags, message):
    assert message in train(*flags, status=2).err
    assert not workspace.runs_dir.exists()


def test_one_diverged_run_ends_no_other(train, workspace, monkeypatch):
    def fit(model, job):
        wild = "mrpc_loss" in job.name and job.seed == 0
        recipe = job.recipe.overridden(learning_rate=1e30 if wild else None)
        return loop.fit(model, replace(job, recipe=recipe))

    monkeypatch.setattr(learners, "fit", fit)
    done = train("--splits", "loss,random", "--seeds", 2, "--json", status=2)
    assert {row["split"]: row["seeds"] for row in rows_of(done)} == {"random": [0, 1], "loss": [1]}
    (name,) = json.loads(done.out)["diverged"]
    assert "mrpc_loss" in name and "diverged in 1 run" in done.err
