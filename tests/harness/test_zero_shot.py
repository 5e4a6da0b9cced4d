"""`train --method zero-shot`, against the harness with no demonstrations."""

import csv

import numpy as np
import pytest
from datasets import Dataset
from scipy.special import softmax
from simulated_runs import stored_runs

import hard_bench
from hard_bench.catalog import TASKS
from hard_bench.experiments.zero_shot import load_zero_shot
from hard_bench.models.names import locate
from hard_bench.training.processes import new_accelerator


def asked(evaluate, task, **flags):
    """The rows that the harness asked, and its probabilities for them."""
    samples = evaluate(task, num_fewshot=0, **flags)["samples"][task]
    scores = [[answer[0] for answer in sample["filtered_resps"]] for sample in samples]
    return [sample["doc"]["row"] for sample in samples], softmax(scores, axis=1)


@pytest.mark.parametrize("task", ["sst2", "rte"])
def test_label_words_get_the_harnesss_probabilities(evaluate, tiny_model, task):
    rows, theirs = asked(evaluate, f"hardbench_{task}")
    classify = load_zero_shot(locate(str(tiny_model)), TASKS[task], None, new_accelerator())
    ours = classify(hard_bench.load(f"{task}_loss")["test"].select(rows))
    np.testing.assert_allclose(ours, theirs, atol=1e-5)


def test_long_texts_and_a_label_that_starts_another_get_the_harnesss_probabilities(
    evaluate, command, tiny_model, workspace, monkeypatch
):
    from standins import WORDS

    monkeypatch.setenv("HARD_BENCH_HOME", str(workspace.root))
    rng = np.random.default_rng(0)
    with open("mail.csv", "w", newline="") as file:  # noqa: PTH123
        rows = [(" ".join(rng.choice(WORDS, 300)), "spam" + " report" * (n % 2)) for n in range(30)]
        csv.writer(file).writerows([("text", "label"), *rows])
    command("regenerate", "mail.csv", "--predictor", tiny_model, "--epochs", 0, "--k", 2)
    command("train", "mail", "--method", "zero-shot", "--model", tiny_model, "--seeds", 1)
    command("register", "--to", "tasks")
    rows, theirs = asked(evaluate, "hardbench_mail", folder="tasks")
    ours = stored_runs(workspace.runs_dir)[0].predictions["test", "original"]
    assert list(ours.rows) == rows
    np.testing.assert_allclose(np.log(ours.probabilities), np.log(theirs), atol=1e-3)


def test_a_prompt_loses_its_start_only_beyond_the_limit_and_is_counted(tiny_model, capsys):
    end = "the river sings slowly " * 70
    rows = Dataset.from_dict({"sentence": [f"good lamp {end}", f"ten boats {end}", "ten boats"]})
    checkpoint = locate(str(tiny_model))
    whole = load_zero_shot(checkpoint, TASKS["sst2"], None, new_accelerator())(rows)
    assert abs(whole[0] - whole[1]).max() > 1e-6 and "cuts off" not in capsys.readouterr().err
    cut = load_zero_shot(checkpoint, TASKS["sst2"], 100, new_accelerator())(rows)
    np.testing.assert_allclose(cut[0], cut[1], atol=1e-6)
    assert "100 tokens cuts off 2 of 3" in capsys.readouterr().err
