"""`regenerate --score`, `--predictors` and `--precision`."""

import json
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
import torch
import transformers
from datasets import load_dataset
from tiny_models import text_model

from hard_bench.models.loading import load_classifier
from hard_bench.records.scores import Scores
from hard_bench.records.workspace import Workspace
from hard_bench.sources import open_source
from hard_bench.training.loop import epoch_order

ENTROPY = """
def my_entropy(logits, labels):
    return -(logits.softmax(1) * logits.log_softmax(1)).sum(1)
"""


@pytest.fixture
def regenerate(cli, standin, tmp_path):
    def run(*flags, status=0):
        return cli("regenerate", "mnli", "--predictor", run.model, *flags, status=status)

    run.task = standin("mnli", train_rows=30, k=3)
    run.model = text_model(tmp_path / "model", dropout=0)
    return run


def stored(home="hard-bench"):
    path = Workspace(Path(home)).scores_path("mnli", "local")
    return Scores.read(path).table.to_pandas().drop(columns="row")


def hardest(table, name, k=3):
    return set(table.groupby("label")[name].nlargest(k).index.get_level_values(1))


def rows_of(config):
    return set(load_dataset("hard-bench", config)["train"]["row"])


def test_scores_from_logits_are_the_saved_predictors(regenerate, standin, workspace, cli):
    Path("mine.py").write_text(ENTROPY)
    regenerate("--score", "el2n", "--score", "mine.py:my_entropy", "--score", "loss")
    folder = workspace.predictor_dir("mnli")
    network = transformers.AutoModelForSequenceClassification.from_pretrained(folder)
    tokenizer, expected = transformers.AutoTokenizer.from_pretrained(folder), []
    for row in pq.read_table(standin.mirror / "glue/mnli/train.parquet").to_pylist():
        inputs = tokenizer(row["premise"], row["hypothesis"], return_tensors="pt")
        logits, label = network(**inputs).logits[0].detach().double().numpy(), row["label"]
        p = np.exp(logits) / np.exp(logits).sum()
        rival = np.delete(logits, label).max()
        expected.append(
            [np.linalg.norm(p - np.eye(3)[label]), rival - logits[label], -p @ np.log(p)]
        )
    table = stored()
    assert list(table) == ["label", "loss", "gradnorm", "el2n", "margin", "myentropy"]
    np.testing.assert_allclose(table[["el2n", "margin", "myentropy"]], expected, atol=1e-6)
    assert rows_of("mnli_el2n") == hardest(table, "el2n")
    assert rows_of("mnli_myentropy") == hardest(table, "myentropy")
    assert str(Path.cwd()) not in workspace.record_path("mnli").read_text()
    cli("verify")


def test_scores_over_epochs_are_a_plain_loops(regenerate):
    flags = ("--epochs", 4, "--batch-size", 8, "--learning-rate", 0.01)
    messages = regenerate(*flags, "--score", "aum", "--score", "forgetting").err
    source, model = (
        open_source(regenerate.task),
        load_classifier(regenerate.model, regenerate.task, 0),
    )
    examples, labels = model.encode(source.train), torch.tensor(source.labels)
    optimizer, history = torch.optim.Adam(model.parameters(), 0.01), torch.zeros(4, 30, 3)
    for epoch in range(4):
        for rows in np.split(epoch_order(30, 0, epoch), [8, 16, 24]):
            logits = model(**examples.batch(rows))
            history[epoch, rows] = logits.detach()
            torch.nn.functional.cross_entropy(logits, labels[rows]).backward()
            optimizer.step()
            optimizer.zero_grad()
    own, table = torch.eye(3, dtype=torch.bool)[labels], stored()
    margins = history[:, own] - history.masked_fill(own, -torch.inf).amax(2)
    probabilities = history.softmax(2)[:, own].numpy()
    np.testing.assert_allclose(table["aum"], -margins.mean(0), atol=1e-4)
    np.testing.assert_allclose(table["confidence"], -probabilities.mean(0), atol=1e-4)
    np.testing.assert_allclose(table["variability"], probabilities.std(0), atol=1e-4)
    assert rows_of("mnli_aum") == hardest(table, "aum")
    assert "mnli_forgetting: " in messages and "mnli_aum: " not in messages


def test_several_predictors_give_the_mean_of_their_ranks(regenerate, workspace):
    flags = ("--no-pretrained", "--epochs", 3, "--batch-size", 16)
    tables = []
    for seed in (4, 5, 6):
        regenerate(*flags, "--seed", seed, "--home", f"seed-{seed}")
        tables.append(stored(f"seed-{seed}"))
    figures = json.loads(regenerate(*flags, "--seed", 4, "--predictors", 3, "--json").out)
    expected = sum(table.drop(columns="label").rank(pct=True) for table in tables) / 3
    pd.testing.assert_frame_equal(stored().drop(columns="label"), expected)
    shared = [len(hardest(a, "loss") & hardest(b, "loss")) for a, b in combinations(tables, 2)]
    assert figures[0]["seed_overlap"] == pytest.approx(np.mean(shared) / 9) != 1
    weights = Path("predictors/mnli/model.safetensors")
    assert (workspace.root / weights).read_bytes() == ("seed-4" / weights).read_bytes()
    assert "between seeds" in regenerate(*flags, "--seed", 4, "--predictors", 3).out
    assert "between seeds" not in regenerate(*flags, "--seed", 4, "--predictors", 3, "--k", 2).out


def test_only_the_flag_makes_scores_inexact(regenerate, workspace, monkeypatch):
    regenerate("--epochs", 0, "--home", "exact")
    monkeypatch.setenv("ACCELERATE_MIXED_PRECISION", "bf16")
    regenerate("--epochs", 0)
    assert stored().equals(stored("exact"))
    regenerate("--epochs", 0, "--precision", "bfloat16")
    assert workspace.record("mnli").origin.settings["scoring_precision"] == "bfloat16"
    error = (stored()["gradnorm"] / stored("exact")["gradnorm"] - 1).abs().max()
    assert 1e-5 < error < 0.05


def test_a_further_score_gets_its_filtered_config_too(regenerate, workspace):
    regenerate("--score", "margin", "--drop-suspects")
    assert "margin_autofiltered" in workspace.record("mnli").splits


def test_a_mended_function_is_scored_anew_by_the_same_predictor(regenerate):
    code = "def odd(logits, labels):\n    return (logits[:, 0] * 0 + {}).cpu().numpy()\n"
    Path("mine.py").write_text(code.format("labels / labels"))
    assert "odd is NaN for row" in regenerate("--score", "mine.py:odd", status=2).err
    Path("mine.py").write_text(code.format("labels * labels"))
    assert "already trained" in regenerate("--score", "mine.py:odd").err
    assert stored()["odd"].tolist() == (stored()["label"] ** 2).tolist()


def test_copies_of_one_trained_model_are_not_called_several_predictors(regenerate):
    flags = ("--epochs", 0, "--predictors", 2)
    regenerate("--batch-size", 30)
    kept = ("--predictor", "hard-bench/predictors/mnli")
    assert "nothing to average" in regenerate(*flags, *kept, status=2).err
    assert "between seeds" in regenerate(*flags, "--no-pretrained").out


def test_a_function_may_be_in_a_module_and_may_change_its_arguments(regenerate):
    Path("scores_of_mine.py").write_text(
        ENTROPY + "def rude(logits, labels):\n    return logits.zero_()[:, 0] + labels.zero_()\n"
    )
    regenerate("--score", "scores_of_mine:rude", "--score", "scores_of_mine:my_entropy")
    assert stored()["myentropy"].nunique() > 1


@pytest.mark.parametrize(
    ("score", "code", "message"),
    [
        ("aum", "", "Add --epochs 3"),
        ("hardness", "", "Choose from loss, gradnorm, el2n"),
        ("absent.py:f", "", "There is no file"),
        ("absent:f", "", "No module named 'absent'"),
        ("mine.py:f", "def f(:", "SyntaxError"),
        ("mine.py:f", "import sys; sys.exit(0)", "SystemExit"),
        ("mine.py:f", "f = 3", "has no function 'f'"),
        ("mine.py:margin", "margin = max", "already a score margin"),
        ("mine.py:learnable", "learnable = max", "cannot name a score"),
        ("mine.py:full", "full = max", "cannot name a score"),
        ("mine.py:random", "random = max", "cannot name a score"),
        ("mine.py:f", "f = lambda logits: logits", "It must take logits"),
        ("mine.py:f", "f = lambda logits, labels: None", "It must take logits"),
        ("mine.py:f", "f = lambda logits, labels: logits", "gave shape (5, 3)"),
        ("mine.py:f", "f = lambda logits, labels: logits.softmax(0)[:, 0]", "than in a batch"),
    ],
)
def test_a_faulty_score_stops_the_job_before_it_starts(cli, workspace, score, code, message):
    Path("mine.py").write_text(code)
    assert message in cli("regenerate", "mnli", "--score", score, status=2).err
    assert not workspace.exists()
