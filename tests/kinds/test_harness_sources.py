"""`regenerate lm_eval:TASK`, against what the harness itself computes."""

import json
import shutil
from importlib.resources import files
from pathlib import Path

import datasets
import numpy as np
import pyarrow.parquet as pq
import pytest
import torch
import transformers
from language_tasks import (
    chats,
    for_each_real_task,
    harness_task,
    questions,
    shortened_mirror,
    write_rows,
)
from lm_eval.evaluator import evaluate
from lm_eval.models.huggingface import HFLM
from lm_eval.tasks import TaskManager
from scipy.special import log_softmax
from tiny_causal_models import log_likelihoods, plain_scores

import hard_bench
from hard_bench.catalog.task import HarnessTask
from hard_bench.models.loading import load_classifier
from hard_bench.sources import open_source
from hard_bench.sources.harness_tasks import import_harness_task
from hard_bench.splits.tasks import find_task

GENERATIVE = {
    "output_type": "generate_until",
    "doc_to_choice": None,
    "doc_to_target": "{{options[label]}}",
    "metric_list": [{"metric": "exact_match"}],
}


def their_task(folder, name, **config):
    """The harness's task, asking its training rows."""
    manager = TaskManager(include_path=str(folder), include_defaults=False)
    group = {"group": "theirs", "task": [{"task": name, "test_split": "train", **config}]}
    return manager.load(group)["tasks"][name]


def require_logged_likelihoods(workspace, model, theirs):
    name = theirs.config.task
    results = evaluate(HFLM(model, device="cpu"), {"tasks": {name: theirs}}, bootstrap_iters=0)
    samples = sorted(results["samples"][name], key=lambda sample: sample["doc_id"])
    source = open_source(find_task(workspace, name))
    classifier = load_classifier(model, source.task, 0)
    ours = classifier(**classifier.encode(source.train).batch(np.arange(len(samples)))).detach()
    losses = hard_bench.load(f"{name}_scores")["train"]["loss"]
    assert len(losses) == len(samples)
    for sample, own, right, loss in zip(samples, ours, source.targets, losses, strict=True):
        logged = [likelihood for likelihood, _ in sample["filtered_resps"]]
        assert own[: len(logged)].tolist() == pytest.approx(logged, rel=1e-5)
        assert loss == pytest.approx(-log_softmax(logged)[right], abs=2e-3)
        sure = [(float(place == right), False) for place in range(len(logged))]
        assert theirs.process_results(sample["doc"], sure)["acc"] == 1


def require_transformers_loss(model, theirs):
    tokenizer = transformers.AutoTokenizer.from_pretrained(model)
    network = transformers.AutoModelForCausalLM.from_pretrained(model)
    losses = hard_bench.load(f"{theirs.config.task}_scores")["train"]["loss"]
    for doc, loss in zip(theirs.eval_docs, losses, strict=True):
        prompt = theirs.doc_to_text(doc)
        ids = torch.tensor([tokenizer.encode(f"{prompt} {theirs.doc_to_target(doc)}")])
        labels = ids.masked_fill(torch.arange(ids.shape[1]) < len(tokenizer.encode(prompt)), -100)
        assert loss == pytest.approx(network(ids, labels=labels).loss.item(), rel=1e-5)


@for_each_real_task
def test_real_rows_get_the_likelihoods_that_the_harness_logs(
    name, folder, repo, subset, mirror_path, scored, model, workspace, monkeypatch
):
    copy = shortened_mirror(mirror_path, repo, monkeypatch, 12, 6)
    scored(f"lm_eval:{name}", *(["--subset", subset] if subset else []))

    # The shared cache goes by a folder's name, and may hold another test's rows.
    config = {"dataset_path": str(copy), "dataset_kwargs": {"cache_dir": "cache"}}
    config |= {"dataset_name": subset} if subset else {}
    theirs = their_task(files("lm_eval") / "tasks" / folder, name, **config)
    if name == "gsm8k":
        require_transformers_loss(model, theirs)
    else:
        require_logged_likelihoods(workspace, model, theirs)
    assert workspace.record(name).task.labels == (("no", "yes") if name == "boolq" else ())
    for row in datasets.load_dataset("hard-bench", f"{name}_loss", cache_dir="cache")["train"]:
        assert theirs.eval_docs[row["row"]].items() <= row.items()


@pytest.mark.parametrize(
    "config",
    [
        {"description": "Choose well.\n\n", "gen_prefix": "It is"},
        {"doc_to_text": "{{prompt}}: ", "target_delimiter": ""},
        {"doc_to_text": ""},
        {"doc_to_text": "label", "doc_to_target": "prompt"},
        {
            "doc_to_target": "{{options[label]}}",
            "metric_list": [{"metric": "acc"}, {"metric": "acc_mutual_info"}],
        },
    ],
    ids=["prefixes", "trailing space", "no context", "choices are contexts", "target as text"],
)
def test_each_way_to_word_a_question_gets_the_harness_likelihoods(config, scored, model, workspace):
    folder = harness_task("tasks", train=questions(8), **config)
    scored("lm_eval:quiz", "--include-path", folder)
    theirs = their_task(folder, "quiz")
    theirs._metric_fn_list.pop("acc_mutual_info", None)
    require_logged_likelihoods(workspace, model, theirs)


def test_a_generative_task_gets_transformers_own_loss(scored, model):
    like_rows = {"samples": questions(2, seed=2)}
    folder = harness_task("tasks", train=questions(8), fewshot_config=like_rows, **GENERATIVE)
    scored("lm_eval:quiz", "--include-path", folder)
    require_transformers_loss(model, their_task(folder, "quiz"))
    # The source has a `prompt` of its own, which stays as it is.
    row = hard_bench.load("quiz_loss")["train"][0]
    assert row["hard_bench_prompt"] == f"Question: {row['prompt']}\nAnswer:"


def test_a_task_goes_to_splits_that_load_verify_and_publish(scored, cli, model, workspace):
    folder, rows = harness_task("tasks"), questions(40)
    scored("lm_eval:quiz", "--include-path", "tasks", "--k", 6)

    tokenizer = transformers.AutoTokenizer.from_pretrained(model)
    network = transformers.AutoModelForCausalLM.from_pretrained(model)

    def loss(row):
        context = tokenizer.encode(f"Question: {row['prompt']}\nAnswer:")
        choices = (tokenizer.encode(f" {o}", add_special_tokens=False) for o in row["options"])
        logits = log_likelihoods(network, [(context, each) for each in choices])
        return -logits.double().log_softmax(0)[row["label"]]

    expected = plain_scores(map(loss, rows), network)
    scores = datasets.load_dataset("hard-bench", "quiz_scores", cache_dir="cache")["train"]
    assert "label" not in scores.column_names
    for column, name in enumerate(("loss", "gradnorm")):
        assert scores[name][:] == pytest.approx(expected[:, column].tolist(), rel=1e-3, abs=1e-5)
        data = datasets.load_dataset("hard-bench", f"quiz_{name}", cache_dir="cache")
        hardest = expected[:, column].argsort(descending=True)[:6].tolist()
        assert data["train"].select_columns(list(rows[0])).to_list() == [rows[n] for n in hardest]
        assert len(data["test"]) == 12
    assert hard_bench.load("quiz_gradnorm", shots=2)["train"]["row"][:] == hardest[:2]
    assert "6 in all" in cli("verify", "quiz").out
    assert "quiz" in cli("list").out
    cli("export", "quiz", "out.parquet", "--split", "train")
    exported = pq.read_table("out.parquet")
    assert exported.select(list(rows[0])).to_pylist() == rows
    assert exported["hb_loss"].to_pylist() == scores["loss"][:]

    assert find_task(workspace, "quiz").harness.include_path == folder
    assert folder not in workspace.record_path("quiz").read_text() + workspace.card_path.read_text()
    assert "loss-train" in cli("publish", "someone/quiz", "quiz", "--dry-run").out
    # From here on, neither the harness nor its data is needed.
    shutil.rmtree(folder)
    assert "already scored" in scored("quiz").err
    cli("build", "quiz", "--k", 3, "--score", "margin")
    assert len(hard_bench.load("quiz_margin")["train"]) == 3


def test_shared_choices_are_labels_and_k_counts_each(scored):
    rows = [row | {"label": row["label"] % 2} for row in questions(40)]
    test = [row | {"label": 0} for row in questions(5, seed=1)]
    folder = harness_task("tasks", train=rows, test=test, doc_to_choice=["no", "yes"])
    scored("lm_eval:quiz", "--include-path", folder, "--k", 3)
    for config in ("quiz_loss", "quiz_length-matched"):
        assert hard_bench.load(config)["train"]["label"][:] == [0, 1] * 3


def test_a_row_with_no_right_choice_is_counted_and_left_out(scored):
    rows = questions(8)
    rows[2]["label"] = -1
    output = scored("lm_eval:quiz", "--include-path", harness_task("tasks", train=rows), "--k", 7)
    assert "Left out 1 row" in output.err and "train, row 2" in output.err
    assert sorted(hard_bench.load("quiz_random")["train"]["id"]) == [0, 1, 3, 4, 5, 6, 7]


@pytest.mark.parametrize(
    ("config", "flags", "reason"),
    [
        ({"training_split": None}, [], "no training or few-shot split"),
        ({"training_split": None, "fewshot_split": "test"}, [], "apart from test"),
        ({"test": questions(40)}, [], "is in its test split too"),
        ({"output_type": "loglikelihood_rolling"}, [], "loglikelihood_rolling"),
        ({"doc_to_image": ["picture"]}, [], "images"),
        ({"doc_to_target": [0, 1]}, [], "several right choices"),
        ({"fewshot_config": {"samples": [{"prompt": "a", "steps": "b"}]}}, [], "have no steps"),
        ({"doc_to_text": "{{missing}}"}, [], "missing"),
        ({"dataset_path": "nobody/nothing"}, [], "hub/nobody/nothing"),
        ({"train": questions(5)}, [], "hard-bench questions"),
        ({}, ["--label", "label"], "--label"),
        ({}, ["--learnable"], "multiple-choice questions"),
        ({}, ["--drop-suspects"], "multiple-choice questions"),
        ({}, ["--predictor", "bert"], "gpt2"),
        ({}, ["--lora"], "--epochs 0"),
        (GENERATIVE, ["--score", "el2n"], "--score"),
    ],
)
def test_what_cannot_work_is_refused_with_the_reason(config, flags, reason, scored, monkeypatch):
    monkeypatch.setenv("HARD_BENCH_DATA", ".")
    folder = harness_task("tasks", **config)
    assert reason in scored("lm_eval:quiz", "--include-path", folder, *flags, status=2).err
    assert not Path("hard-bench/splits").exists()


def test_features_that_need_labels_refuse_in_a_sentence(scored, cli):
    scored("lm_eval:quiz", "--include-path", harness_task("tasks"))
    for command in (
        ["review", "quiz_loss"],
        ["rounds", "quiz"],
        ["build", "quiz", "--learnable"],
        ["build", "quiz", "--drop-suspects"],
    ):
        assert "quiz has multiple-choice questions" in cli(*command, status=2).err


def test_the_mirror_serves_a_hub_dataset_too(scored, monkeypatch):
    folder = Path("mirror/hub/someone/chats")
    folder.mkdir(parents=True)
    monkeypatch.setenv("HARD_BENCH_DATA", "mirror")
    write_rows(folder / "test.jsonl", chats(3, seed=1))
    for count in (8, 9):
        write_rows(folder / "train.jsonl", chats(count))
        scored("someone/chats")
        assert len(hard_bench.load("chats_scores")["train"]) == count
    assert hard_bench.load("chats_loss")["test"].remove_columns("row").to_list() == chats(3, seed=1)


def test_the_table_gives_each_splits_lengths(scored):
    output = scored("lm_eval:quiz", "--include-path", harness_task("tasks"), "--json")
    for figures in json.loads(output.out):
        rows = hard_bench.load(figures["config"])["train"]
        # Each word of an answer is one token.
        lengths = [len(row["options"][row["label"]].split()) for row in rows]
        assert figures["answer_tokens"] == pytest.approx(np.mean(lengths), abs=0.01)


@pytest.mark.parametrize("config", [{}, GENERATIVE])
def test_training_copies_of_test_questions_are_left_out(config):
    test = [*questions(40)[:3], *questions(5, seed=1)]
    task = HarnessTask(name="quiz", include_path=harness_task("theirs", test=test, **config))
    data = import_harness_task(task, "quiz")
    assert data.tables["train"]["id"].to_pylist() == list(range(3, 40))
    assert [(each.kind, each.count) for each in data.findings] == [("test_copies", 3)]
    assert len(data.tables["test"]) == 8
