from dataclasses import replace
from datetime import UTC, datetime

import numpy as np
import pandas as pd
import pytest
from scipy.stats import ttest_rel
from simulated_runs import answers, comparisons_of, make_run

from hard_bench.records.runs import HARNESS, Predictions, Run
from hard_bench.results.estimates import NUMBER, Outcomes, difference
from hard_bench.results.frame import Evaluation, compare, evaluations_of, frame_of
from hard_bench.results.method_table import MethodTable
from hard_bench.results.methods import Method, ScoreSet, Setting
from hard_bench.results.splits import samplings_table, split_results, splits_table
from hard_bench.results.suites import boards_of
from hard_bench.selection import HARDEST, RANDOM, Selection


def run(selection, correct, rows=None, **changes):
    return make_run(selection, answers(np.array(correct, bool), rows=rows), **changes)


def test_the_frame_has_one_row_for_each_run_variant_and_test_row():
    changed = make_run(
        "loss", answers([1, 0, 1], rows=[7, 8, 9]), {"typos": answers([0], rows=[9])}
    )
    runs = [changed, run("random", [1, 1, 0], rows=[7, 8, 9], seed=1)]
    frame = frame_of([each for one in runs for each in evaluations_of(one)])
    found = [
        (str(r.selection), r.run.seed, r.variant, r.row, r.outcome) for r in frame.itertuples()
    ]
    assert found[2:5] == [
        ("loss", 0, "original", 9, 1),
        ("loss", 0, "typos", 9, 0),
        ("random", 1, "original", 7, 1),
    ]
    assert len(frame) == 7 and frame.setting.nunique() == frame.method.nunique() == 1


def test_rows_are_paired_by_id_and_not_by_position():
    correct, backwards = np.arange(60) < 30, np.arange(60)[::-1]
    runs = [run("random", correct, seed=seed) for seed in (0, 1)]
    runs += [run("loss", correct[::-1], rows=backwards, seed=seed) for seed in (0, 1)]
    gap = comparisons_of(runs)[0].gap(HARDEST)
    assert gap.value == 0 and gap.high < 0.04


@pytest.mark.parametrize(
    ("changes", "varies", "paired"),
    [
        ({}, True, True),
        ({"method": "harness", "settings": {"num_fewshot": 2}}, False, True),
        ({"method": "harness", "settings": {"num_fewshot": 2, "shared_draw": True}}, True, True),
        ({"selection_role": "test"}, True, False),
    ],
)
def test_the_interval_suits_how_the_runs_were_made(changes, varies, paired):
    sides = (np.random.default_rng(0).random((2, 3, 50)) < [[[0.9], [0.5], [0.7]]]).astype(float)
    runs = [
        run(split, correct, seed=seed, **changes)
        for split, side in zip(("random", "loss"), sides, strict=True)
        for seed, correct in enumerate(side)
    ]
    if not paired:
        runs = [
            Run(e.record, {("train", "original"): e.predictions["test", "original"]}) for e in runs
        ]
    (comparison,) = comparisons_of(runs)
    expected = difference(*(Outcomes(side, varies_with_seed=varies) for side in sides), paired)
    assert comparison.gap(HARDEST if paired else Selection("hardtest")) == expected


@pytest.mark.parametrize(
    "change",
    [
        {"k": 8},
        {"model": "n"},
        {"model_identity": "files:1"},
        {"model_identity": None},
        {"method_version": 2},
        {"edition": "paper"},
        {"settings": {"epochs": 2}},
        {"rows": [0, 2]},
    ],
    ids=str,
)
def test_runs_that_differ_in_anything_else_are_never_paired(change):
    comparisons = comparisons_of([run("random", [1, 0]), run("loss", [1, 0], **change)])
    assert [each.has_gap for each in comparisons] == [False, False]
    assert len({(each.name, each.setting) for each in comparisons}) == 2


def test_other_weights_on_another_task_are_another_method():
    runs = [run("loss", [1], task=task, model_identity=f"commit:{task * 9}") for task in "ab"]
    assert [each.name for each in comparisons_of(runs)] == [
        "m (commit aaaaaaaa)",
        "m (commit bbbbbbbb)",
    ]


def test_old_harness_runs_of_unknown_weights_are_paired_only_within_their_command():
    def command(day, *splits):
        facts = {"method": "harness", "model_identity": None, "seed": day}
        record = {"date": datetime(2026, 1, day, tzinfo=UTC)}
        return [run(split, [1, 0], record=record, **facts) for split in splits]

    apart = comparisons_of(command(1, "random") + command(2, "loss"))
    assert [each.has_gap for each in apart] == [False, False]
    (seeds,) = comparisons_of(command(1, "random", "loss") + command(2, "random", "loss"))
    assert [each.seed for each in seeds.runs[HARDEST]] == [1, 2]


def test_a_completions_loss_is_an_outcome_like_any_other():
    def completion(model, split, seed, loss):
        losses = loss + np.linspace(0, 1, 40) + seed / 1000
        made = run(split, [1] * 40, model=model, seed=seed)
        part = Predictions(np.arange(40), np.zeros(40, int), np.exp(-losses)[:, None])
        record = made.record.model_copy(update={"metric": "loss", "labels": ("answer",)})
        return Run(record, {("test", "original"): part})

    levels = {("a", "random"): 1, ("a", "loss"): 3, ("b", "random"): 2, ("b", "loss"): 2.5}
    runs = [completion(*key, seed, loss) for key, loss in levels.items() for seed in range(3)]
    comparisons = comparisons_of(runs)
    assert [each.gap(HARDEST).value for each in comparisons] == pytest.approx([2, 0.5])
    assert "3.501 ± 0.001" in splits_table(split_results(comparisons)).to_text()
    winners = {str(b.selection): b.verdict.winner for b in boards_of(comparisons)}
    assert winners == {"loss": "b", "random": "a"}
    further = comparisons_of(
        [*runs[:6], completion("a", "random", 3, 2), completion("a", "random", 4, 1)]
    )
    *_, sampled = samplings_table(further).to_text().splitlines()
    assert sampled.split()[-4:] == ["2.503", "1.502", "1.500", "0"]


def test_any_log_with_a_value_for_each_question_fits_the_frame():
    rng, questions = np.random.default_rng(0), [f"hash {n}" for n in range(300)]
    scores = {"base": rng.normal(30, 10, 300)}
    scores["tuned"] = scores["base"] + rng.normal(1, 2, 300)
    setting = Setting("wmt", "test", 5, ScoreSet("local"), prompt="p", unit=NUMBER)
    logs = [
        Evaluation(model, setting, Method(HARNESS, model, varies_with_seed=False), RANDOM, 0, rows)
        for model, own in scores.items()
        for rows in [pd.DataFrame({"variant": "original", "row": questions, "outcome": own})]
    ]
    logs[1] = replace(logs[1], rows=logs[1].rows[::-1])
    comparisons = compare(logs)
    row = MethodTable(comparisons, asked_baseline="base").rows[1]
    expected = ttest_rel(scores["tuned"], scores["base"]).confidence_interval()
    assert (row["difference_low"], row["difference_high"]) == pytest.approx(tuple(expected))
    assert boards_of(comparisons)[0].verdict.winner == "tuned"
