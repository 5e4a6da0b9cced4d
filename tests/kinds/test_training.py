"""`train` and `report` on multiple choice and completions, and `regenerate` under stress."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import transformers
from killing import killed_at
from language_tasks import chats, harness_task, questions, write_rows
from launching import ROOT, launch
from simulated_runs import stored_runs
from tiny_causal_models import completion_loss, log_likelihoods

import hard_bench
from hard_bench.records.workspace import Workspace
from hard_bench.regenerate import predictor, score_rows

TRAINING = ("--seeds", 2, "--epochs", 2, "--learning-rate", 0.01, "--save-model", "--json")


def saved(workspace, run):
    folder = workspace.model_dir(run)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    return transformers.AutoModelForCausalLM.from_pretrained(folder), tokenizer


def test_lora_on_chats_is_tested_by_transformers_own_loss(scored, cli, model, workspace):
    scored(write_rows("data.jsonl", chats(40)))
    flags = ("data", "--model", model, "--method", "lora", *TRAINING)
    table = json.loads(cli("train", *flags).out)["losses"]
    rows = {row["split"]: row for row in table if row["learns"]}
    assert list(rows) == ["random", "gradnorm", "loss", "length-matched"]

    network, tokenizer = saved(workspace, rows["loss"]["runs"][1])
    losses = []
    for row in hard_bench.load("data_loss")["test"]:
        found = tokenizer.apply_chat_template(row["messages"], return_assistant_tokens_mask=True)
        labels = np.where(found["assistant_masks"], found["input_ids"], -100).tolist()
        losses.append(completion_loss(network, {**found, "labels": labels}).item())
    assert rows["loss"]["losses"][1] == pytest.approx(np.mean(losses), rel=1e-5)
    gap = rows["loss"]["gap"]
    assert gap["value"] == pytest.approx(rows["loss"]["loss"] - rows["random"]["loss"])
    assert gap["low"] < gap["value"] < gap["high"]

    untrained = cli("train", "data", "--model", model, "--epochs", 0, "--json")
    as_it_is = json.loads(untrained.out)["losses"][0]["loss"]
    assert as_it_is > rows["random"]["loss"]
    assert [row["loss"] for row in table if not row["learns"]] == pytest.approx(4 * [as_it_is])
    again = cli("train", *flags[:-1])
    assert again.err.count("finished before") == 16 and f"{gap['value']:+.3f}" in again.out
    assert again.out.count("tiny (zero-shot)") == 1

    cli("report", "--export", "paper")
    table = pd.read_csv("paper/table-accuracies.csv").set_index(["method", "split"])
    exported = table.loc["tiny (LoRA)", "loss"]
    assert (exported.loss, exported.gap) == pytest.approx((rows["loss"]["loss"], gap["value"]))
    page = next(workspace.root.parent.rglob("report.html"))
    (task,) = json.loads(page.with_suffix(".json").read_text())["tasks"]
    (result,) = (each for each in task["results"] if each["method"] == "lora")
    reported = result["curve"][0]["selections"]["loss"]
    assert all(reported[key] == rows["loss"][key] for key in ("runs", "loss", "losses", "gap"))
    assert f"{gap['value']:+.3f}" in page.read_text()
    answers = np.array(hard_bench.load("data_scores")["train"]["answer_tokens"])
    for lengths in task["hard_set"]["tables"]["lengths"]:
        mean = answers[hard_bench.load(f"data_{lengths['split']}")["train"]["row"]].mean()
        assert lengths["answer"] == pytest.approx(mean, abs=0.01)
        assert (
            f"{mean:.1f}" in page.read_text()
            and f"| {mean:.1f} |" in workspace.card_path.read_text()
        )
    cli("leaderboard")
    board = (workspace.root / "leaderboard.html").read_text()
    assert f"{rows['loss']['loss']:.3f}" in board and "tiny (LoRA) scores highest" in board

    for refused in (
        ["--perturb"],
        ["--samplings", 3],
        ["--protocol", "paper"],
        ["--method", "probe"],
        ["--drop-suspects"],
    ):
        assert (
            "data has completions" in cli("train", "data", "--model", model, *refused, status=2).err
        )
    for split, cause in (("learnable", "no IFD"), ("loss_reviewed", "has no verdicts")):
        assert cause in cli("train", "data", "--model", model, "--splits", split, status=2).err


def test_multiple_choice_is_tested_by_its_likeliest_choice(scored, cli, model, workspace):
    scored("lm_eval:quiz", "--include-path", harness_task("tasks"))
    cli("train", "quiz", "--model", model, "--splits", "loss,random,length-matched", *TRAINING)
    run, test = stored_runs(workspace.runs_dir)[0], questions(12, seed=1)
    network, tokenizer = saved(workspace, run.spec.name)
    (part,) = run.predictions.values()
    assert part.labels.tolist() == [row["label"] for row in test]
    for row, found in zip(test, part.probabilities, strict=True):
        context = tokenizer.encode(f"Question: {row['prompt']}\nAnswer:")
        choices = (tokenizer.encode(f" {o}", add_special_tokens=False) for o in row["options"])
        expected = log_likelihoods(network, [(context, each) for each in choices]).softmax(0)
        assert found.tolist() == pytest.approx([*expected.tolist(), 0, 0][:4], abs=1e-4)

    cli("report")
    (task,) = json.loads(next(workspace.root.parent.rglob("report.json")).read_text())["tasks"]
    chance = np.mean([1 / len(row["options"]) for row in test])
    assert task["results"][0]["chance"] == pytest.approx(chance)
    assert "length-matched" in cli("leaderboard").out


def rows_and_losses(home, task):
    record = Workspace(Path(home)).record(task)
    losses = hard_bench.load(f"{task}_scores", home=home)["train"]["loss"]
    return {name: split.rows for name, split in record.splits.items()}, np.array(losses, float)


def test_two_processes_select_the_rows_that_one_does(cli, model):
    sources = ("lm_eval:quiz", write_rows("data.jsonl", chats(40)))
    flags = ("--include-path", harness_task("tasks"), "--predictor", model, "--lora")
    flags += ("--learning-rate", 0.01, "--batch-size", 7, "--max-length", 60)
    cli("regenerate", *sources, *flags, "--home", "one")
    launch(ROOT / "regenerate.py", *sources, *flags, "--home", "two", processes=2)
    for task in ("quiz", "data"):
        one, two = (rows_and_losses(home, task) for home in ("one", "two"))
        assert one[0] == two[0]
        np.testing.assert_allclose(one[1], two[1], rtol=1e-2, atol=1e-4)
    assert np.isnan(one[1]).any(), "Some chats are meant to be over the limit"


def test_a_killed_run_resumes(scored, monkeypatch):
    monkeypatch.setattr(score_rows, "SHARD_SECONDS", 0)
    monkeypatch.setattr(predictor, "token_budget", lambda *_: 200)
    flags = ("lm_eval:quiz", "--include-path", harness_task("tasks"))
    scored(*flags, "--home", "whole")
    with killed_at(score_rows, "write_arrays", call=3):
        scored(*flags, "--home", "killed")
    assert "resuming with" in scored(*flags, "--home", "killed").err
    whole, resumed = (rows_and_losses(home, "quiz") for home in ("whole", "killed"))
    assert whole[0] == resumed[0]
    np.testing.assert_allclose(whole[1], resumed[1], rtol=1e-5)
