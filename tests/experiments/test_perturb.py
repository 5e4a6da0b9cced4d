"""`train --perturb`, against the saved model run by hand on each changed row."""

import json
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from datasets import Dataset, Features, Image
from simulated_runs import stored_runs
from tiny_models import text_model

from hard_bench.catalog import TASKS
from hard_bench.models.loading import load_classifier
from hard_bench.perturbations import PERTURBATIONS, for_task, perturb
from hard_bench.sources import open_source

ONE_RUN = ("--seeds", 1, "--epochs", 2, "--learning-rate", 0.01)


@pytest.fixture
def train(cli, standin, tmp_path):
    standin("mrpc")
    for path in standin.mirror.glob("glue/mrpc/*.parquet"):
        table = pq.read_table(path)
        texts = table["sentence2"].to_pylist()
        texts = [f"she does not {text}" if row % 3 else text for row, text in enumerate(texts)]
        pq.write_table(table.set_column(1, "sentence2", pa.array(texts)), path)
    model = text_model(tmp_path / "model")
    return lambda *flags: cli("train", "mrpc", "--model", model, *ONE_RUN, *flags)


def check_by_hand(run, workspace, part="test"):
    task = TASKS[run.record.spec.task]
    source = open_source(task)
    rows = source.train if part == "train" else source.tests[part]
    model = load_classifier(str(workspace.model_dir(run.record.spec.name)), task, 0)
    features = Features(dict.fromkeys(task.inputs, Image())) if task.image else None
    assert list(run.record.variants) == list(for_task(task))
    for name, variant in run.record.variants.items():
        forms = {
            row: changed
            for row in run.predictions[part, "original"].rows.tolist()
            if (changed := perturb(name, [rows[row][column] for column in task.inputs], row))
        }
        assert variant.changed == {part: len(forms)}
        assert ((part, name) in run.predictions) == bool(forms)
        if forms:
            listed = [dict(zip(task.inputs, form, strict=True)) for form in forms.values()]
            examples = model.encode(Dataset.from_list(listed, features))
            with torch.no_grad():
                expected = model(**examples.batch(np.arange(len(forms)))).softmax(1).numpy()
            stored = run.predictions[part, name]
            assert stored.rows.tolist() == list(forms)
            assert stored.labels.tolist() == [rows[row]["label"] for row in forms]
            assert stored.probabilities == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(("split", "part"), [("loss", "test"), ("hardtest", "train")])
def test_changed_texts_and_only_those_are_predicted(train, workspace, monkeypatch, split, part):
    monkeypatch.setattr("hard_bench.experiments.runner._ROWS_AT_ONCE", 5)
    train("--splits", split, "--perturb", "--save-model")
    for run in stored_runs(workspace.runs_dir):
        check_by_hand(run, workspace, part)
        counts = {name: variant.changed[part] for name, variant in run.record.variants.items()}
        assert 0 == counts["names"] < counts["gender"] < counts["case"]


@pytest.mark.parametrize("name", ["cifar10", "imagenet"])
def test_changed_images_are_predicted(cli, standin, workspace, monkeypatch, name):
    if name == "imagenet":
        monkeypatch.setattr("hard_bench.experiments.runner._MOST_KEPT_BYTES", 5_000)
    standin(name, test_rows=4)
    flags = ("--splits", "loss", "--seeds", 2, "--epochs", 1, "--perturb", "--save-model")
    cli("train", name, "--model", "ffn", *flags)
    # The second run finds the changed rows kept, or too large to keep.
    first, second = stored_runs(workspace.runs_dir)
    check_by_hand(first, workspace)
    check_by_hand(second, workspace)


def test_perturbing_changes_no_result_and_is_done_once(train, workspace, monkeypatch):
    flags = ("--splits", "loss", "--json")
    plain, perturbed = train(*flags), train(*flags, "--perturb")
    assert "trained again, for its predictions on perturbed rows" in perturbed.err
    (before,), (after,) = (json.loads(done.out)["splits"] for done in (plain, perturbed))
    assert after["robustness"] and not before["robustness"]
    assert all(after[key] == value for key, value in before.items() if value)
    assert "finished before" in train(*flags, "--perturb").err
    assert "trained again, for its weights" in train(*flags, "--save-model").err
    (run,) = stored_runs(workspace.runs_dir)
    assert run.record.variants and run.record.cost.test_rows_per_second > 0
    monkeypatch.setitem(PERTURBATIONS, "case", replace(PERTURBATIONS["case"], version=2))
    assert "trained again" in train(*flags, "--perturb").err
