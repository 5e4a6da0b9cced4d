"""The table of methods by tasks, and the check of whether a split can rank."""

import csv
import html
import io
import re

import numpy as np
import pytest
from scipy.stats import kendalltau, ttest_rel
from simulated_runs import ROWS, answers, comparisons_of, make_run, scored

from hard_bench.errors import HardBenchError
from hard_bench.experiments.results import Commands
from hard_bench.records.runs import Predictions
from hard_bench.report.answer import Answer
from hard_bench.report.commands import ReportCommands
from hard_bench.results.method_table import MethodTable
from hard_bench.results.suites import boards_of
from hard_bench.results.tables import to_csv
from hard_bench.selection import FULL


def method_table(runs, baseline=None, suggest=lambda tasks: f"build {' '.join(tasks)}"):
    return MethodTable(comparisons_of(runs), suggest, baseline)


def accuracies(table, **wanted):
    rows = (row for row in table.rows if wanted.items() <= row.items())
    return {row["method"]: round(row["accuracy"], 6) for row in rows}


def test_an_own_method_stands_beside_the_baselines_on_each_task_and_on_their_mean():
    given = []
    for task, lift in (("sst2", 0.1), ("rte", 0)):
        given += scored("mine", {"random": 0.8 + lift, "loss": 0.7 + lift}, task=task, method="fit")
        given += scored("org/b", {"random": 0.8, "loss": 0.6}, task=task, settings={"epochs": task})
        given += scored("org/b", {"random": 0.7, "loss": 0.55}, task=task, method="probe")
    given += scored("ffn", {"random": 0.5}, task="cifar10")
    table = method_table(given)
    expected = {"b (probe)": 0.55, "b (fine-tuned)": 0.6, "mine": 0.75}
    assert accuracies(table, task="mean", split="loss") == expected
    assert table.baseline == "b (fine-tuned)"
    frame = table.to_pandas().set_index(["method", "task", "split"])
    row = frame.loc["mine", "sst2", "loss"]
    assert (row.gap, row.difference, row.spread) == pytest.approx((0.1, 0.2, 1 / ROWS))
    assert row.difference_low < 0.2 < row.difference_high and row.difference_exceeds_noise
    bold = re.findall(r"textbf\{(.*?)\}", table.to_latex()[0])
    assert "90.0" in bold and "55.0" not in bold
    assert method_table(given, "probe").baseline == "b (probe)"
    for asked in ("org/b", "nobody"):
        with pytest.raises(HardBenchError, match=r"b \(fine-tuned\); b \(probe\)"):
            method_table(given, asked).to_dict()


def test_the_interval_against_the_baseline_is_paired_like_students():
    rng = np.random.default_rng(0)
    theirs = rng.random(2000) < 0.7
    ours, order = theirs ^ (rng.random(2000) < 0.1), rng.permutation(2000)
    runs = [
        make_run("loss", answers(theirs), model="base", method="zero-shot"),
        make_run("loss", answers(ours[order], rows=order), model="new", method="zero-shot"),
    ]
    row = method_table(runs, "base").rows[1]
    expected = ttest_rel(ours.astype(float), theirs.astype(float)).confidence_interval()
    assert (row["difference_low"], row["difference_high"]) == pytest.approx(expected, abs=0.001)


def test_one_trained_seed_is_called_no_95_percent_interval():
    given = scored("a", {"random": 0.9, "loss": 0.6}, 1) + scored("b", {"loss": 0.9}, 1)
    table = method_table(given)
    assert {row[end] for row in table.rows for end in ("gap_low", "difference_high")} == {None}
    assert (
        "95" not in table.to_html() + table.to_latex()[0] and "<b>" not in table.table().to_html()
    )


@pytest.mark.parametrize("shared", [False, True])
def test_demonstrations_that_all_questions_share_need_several_seeds(shared):
    spec = {"method": "harness", "settings": {"num_fewshot": 4, "shared_draw": shared}}
    given = scored("a", {"loss": 0.9}, 1, **spec) + scored("b", {"loss": 0.6}, 1, **spec)
    assert method_table(given, "b").rows[0]["difference_exceeds_noise"] != shared


def test_other_settings_are_other_rows_and_other_sizes_other_columns():
    given = scored("m", {FULL: 0.95}, k=9000, method="fit", settings={"params": {"c": 1}})
    for c, shots in ((1, 4), (2, 4), (1, 8)):
        given += scored("m", {"loss": c / 4}, k=shots, method="fit", settings={"params": {"c": c}})
    table = method_table(given)
    assert accuracies(table, shots=4, split="loss") == {"m (c 1)": 0.25, "m (c 2)": 0.5}
    assert [accuracies(table, shots=k, split="full") for k in (4, 8)] == [{"m (c 1)": 0.95}] * 2


def test_nested_params_of_one_name_are_not_pooled_as_seeds():
    given = []
    for rate in (1, 2):
        params = {"body": {"rate": rate}, "head": {"rate": 3}}
        given += scored("m", {"loss": rate / 4}, method="fit", settings={"params": params})
    assert accuracies(method_table(given)) == {"m (body.rate 1)": 0.25, "m (body.rate 2)": 0.5}


@pytest.mark.parametrize(
    "params",
    [
        [{"weights": "uniform"}, {"weights": "distance"}],
        [{"method_version": 1}, {"method_version": 2}],
        [{"limit": "low", "wording": "short"}, {"limit": 5, "wording": 2}],
        [{"c": 1}, {"c": "1"}],
        [{"c": None}, {"c": "off"}],
    ],
    ids=str,
)
def test_two_methods_share_a_board_and_never_a_name_whatever_their_params(params):
    given = []
    for own, accuracy in zip(params, (0.6, 0.9), strict=True):
        given += scored("m", {"loss": accuracy}, method="fit", settings={"params": own})
    (board,) = boards_of(comparisons_of(given))
    assert sorted(board.means.values()) == pytest.approx([0.6, 0.9])
    assert len(accuracies(method_table(given))) == 2


def test_the_table_has_the_mean_that_names_the_winner(workspace):
    given = []
    for place, model in enumerate("abcde"):
        for task in ("sst2", "rte", "cola")[: 3 if place < 2 else 2]:
            given += scored(model, {"loss": 0.9 - place / 10 - len(task) / 50}, task=task)
    table = method_table(given)
    best = Answer(table, ReportCommands(workspace)).to_dict()["best"]
    assert best["winner"] == "a" and best["means"] == pytest.approx(accuracies(table, task="mean"))


def test_the_caption_tells_apart_the_means_of_two_editions():
    given = []
    for edition in ("paper", "local"):
        for task in ("sst2", "rte"):
            given += scored("m", {"loss": 0.9}, task=task, edition=edition)
    local, paper = (line for line in method_table(given).table().caption if "Mean of" in line)
    assert "local edition" in local and "paper edition" in paper


@pytest.mark.parametrize(
    ("change", "shown"),
    [({}, True), ({"k": 16}, False), ({"edition": "local"}, False), ({"task": "rte"}, False)],
)
def test_the_papers_figures_appear_only_at_the_papers_settings(change, shown):
    spec = {"task": "sst2", "edition": "paper", "k": 500} | change
    table = method_table(scored("m", {"random": 0.9, "loss": 0.6}, **spec))
    published = [row["accuracy"] for row in table.rows if row["published"]]
    assert published == [0.9154, 0.5055] * shown
    assert ("roberta (paper's best epoch)" in html.unescape(table.to_html())) == shown


def test_an_inverted_split_is_named_with_the_command_for_one_that_can_rank(workspace):
    random, loss = [0.66, 0.71, 0.77, 0.86, 0.87], [0.42, 0.31, 0.26, 0.14, 0.16]
    given = scored("zero", {"random": 0.6, "loss": 0.6}, task="sst2", method="zero-shot")
    for at, (easy, hard) in enumerate(zip(random, loss, strict=True)):
        given += scored(f"m{at}", {"random": easy, "loss": hard, "el2n": easy - 0.1}, task="sst2")
    table = method_table(given, suggest=Commands(workspace.for_command("./hard-bench")).learnable)
    taus = {check.split: check.tau for check in table.rankings}
    assert taus == pytest.approx({"loss": kendalltau(random, loss).statistic, "el2n": 1})
    (warning,) = table.warnings()
    assert all(fact in warning for fact in ("-0.80", "m3 scored 14.0%", "50.0%"))
    assert warning.endswith("hard-bench build sst2 --learnable --home ./hard-bench")
    assert "learnable" in table.to_latex()[0].splitlines()[0] and len(table.ranking_notes()) == 2


def test_an_order_that_is_noise_on_the_random_split_is_not_called_inverted():
    given = scored("far ahead", {"random": 0.9, "loss": 0.8})
    for at in range(4):
        given += scored(f"m{at}", {"random": 0.6 + at / ROWS, "loss": 0.7 - at / 20})
    table = method_table(given)
    (check,), (warning,) = table.rankings, table.warnings()
    assert check.tau == pytest.approx(-0.2) and not check.is_misleading
    assert "-0.20" in warning and "do not differ beyond noise" in warning
    assert "cannot rank" not in warning and "build" not in warning


def test_the_reports_winner_on_a_mean_comes_with_that_means_negative_tau(workspace):
    given = []
    for task in ("sst2", "rte"):
        for at in range(3):
            given += scored(f"m{at}", {"random": 0.9 + at / ROWS, "loss": 0.8 - at / 10}, task=task)
    answer = Answer(method_table(given), ReportCommands(workspace))
    warning, headline, evidence, *_ = answer.to_text().splitlines()
    assert "-1.00" in warning and "m0 holds up best" in headline
    assert "On the mean of 2 tasks" in evidence and "-1.00" in evidence


def test_the_learnable_split_is_to_be_built_only_for_a_task_that_lacks_it():
    given = scored("m", {"random": 0.9, "loss": 0.2, "learnable": 0.7}, task="sst2")
    given += scored("m", {"random": 0.9, "loss": 0.2}, task="rte")
    warnings = {"SST-2" in each: each for each in method_table(given).warnings()}
    assert "learnable split" in warnings[True] and "build" not in warnings[True]
    assert warnings[False].endswith("build rte")


def test_two_models_have_no_tau_and_a_model_that_always_fails_is_not_the_splits_fault():
    given = scored("a", {"random": 0.9, "loss": 0.49}) + scored("b", {"random": 0.3, "loss": 0.3})
    table = method_table(given)
    assert table.warnings() == table.ranking_notes() == []


def test_a_name_stays_text_in_csv_and_html():
    table = method_table(scored("=1+<i>", {"random": 0.9, "loss": 0.6}))
    (_, row) = csv.DictReader(io.StringIO(to_csv(table.rows)))
    assert (row["method"], float(row["accuracy"])) == ("'=1+<i>", table.rows[1]["accuracy"])
    assert "<i>" not in table.to_html() and "&lt;i&gt;" in table.to_html()


def test_a_split_that_cannot_be_built_is_not_suggested(workspace):
    given = [r for t in ("wnli", "sst2") for r in scored("m", {"random": 0.9, "loss": 0.2}, task=t)]
    table = method_table(given, suggest=Commands(workspace).learnable)
    assert {"WNLI" in each: "--learnable" in each for each in table.warnings()} == {
        True: False,
        False: True,
    }


def test_no_headline_rests_on_a_task_where_every_method_only_guesses(workspace):
    def answer(**tasks):
        given = [
            run
            for task, scores in tasks.items()
            for model, score in zip("ab", scores, strict=True)
            for run in scored(model, {"random": 0.5, "loss": score}, task=task)
        ]
        return Answer(method_table(given), ReportCommands(workspace)).to_dict()["best"]

    assert answer(wnli=(0.52, 0.3))["winner"] is None
    # The mean puts `a` far ahead, but only by the task that neither has learned.
    mixed = answer(sst2=(0.8, 0.82), wnli=(0.52, 0.3))
    assert mixed["lead"].exceeds_noise and (mixed["winner"], mixed["could_be_first"]) == (
        None,
        ["a", "b"],
    )
    assert answer(sst2=(0.9, 0.8), wnli=(0.52, 0.3))["winner"] == "a"


def test_no_headline_on_a_gap_rests_on_a_task_that_the_method_only_guesses(workspace):
    def answer(*runs):
        return Answer(method_table(runs), ReportCommands(workspace))

    guessed = scored("m", {"random": 0.52, "loss": 0.2}, task="wnli")
    assert "No method clearly beats guessing" in answer(*guessed).headline
    at_chance = [run for m in "ab" for run in scored(m, {"random": 0.9, "loss": 0.5}, task="sst2")]
    assert "stronger model" in answer(*at_chance).next.advice
    harmless = answer(*guessed, *scored("m", {"random": 0.9, "loss": 0.9}, task="sst2"))
    assert "did not lower" in harmless.headline and "In 1 of them, neither" in harmless.summary[0]
    harmful = answer(*guessed, *scored("m", {"random": 0.9, "loss": 0.8}, task="sst2"))
    assert "10.0 points" in harmful.headline and "SST-2" in harmful.summary[0]


def test_always_giving_the_commonest_label_is_guessing(workspace):
    labels = (np.arange(ROWS) < 0.8 * ROWS).astype(int)
    runs = [
        make_run(
            split,
            Predictions(np.arange(ROWS), labels, np.eye(2)[[label] * ROWS]),
            model=model,
            seed=seed,
        )
        for model, label in (("common", 1), ("rare", 0))
        for split in ("random", "loss")
        for seed in range(2)
    ]
    best = Answer(method_table(runs), ReportCommands(workspace)).to_dict()["best"]
    assert best["means"]["common"] == 0.8 and not best["can_rank"]
