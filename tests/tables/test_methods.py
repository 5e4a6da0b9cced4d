"""The table of methods by tasks, and the check of whether a split can rank."""

import csv
import io
import re
import shutil
import subprocess

import numpy as np
import pytest
from scipy.stats import kendalltau, ttest_rel
from simulated_runs import answers, make_run

from hard_bench.errors import HardBenchError
from hard_bench.report.answer import answer
from hard_bench.report.commands import Commands
from hard_bench.report.opening import opening_text
from hard_bench.selection import FULL
from hard_bench.tables.formats import to_csv
from hard_bench.tables.from_runs import answers_of, method_table

ROWS = 400
AWKWARD = r"[a]*b_c & 5% #1 {x} ~^ \input{x} $y$ <|> --"


def scored(model, accuracies, seeds=3, **spec):
    """Runs that get the first rows right: seed s one more row than seed s − 1."""
    runs = [
        make_run(split, answers(right), model=model, seed=seed, **spec)
        for split, accuracy in accuracies.items()
        for seed in range(seeds)
        for right in [np.arange(ROWS) < round(accuracy * ROWS) + seed - seeds // 2]
    ]
    return [each for run in runs for each in answers_of(run, "p")]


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
    bold = re.findall(r"textbf\{(.*?)\}", table.to_latex())
    assert "90.0" in bold and "55.0" not in bold
    assert method_table(given, "probe").baseline == "b (probe)"
    for asked in ("org/b", "nobody"):
        with pytest.raises(HardBenchError, match=r"b \(fine-tuned\); b \(probe\)"):
            method_table(given, asked)


def test_the_interval_against_the_baseline_is_paired_like_students():
    rng = np.random.default_rng(0)
    theirs = rng.random(2000) < 0.7
    ours, order = theirs ^ (rng.random(2000) < 0.1), rng.permutation(2000)
    runs = [
        make_run("loss", answers(theirs), model="base"),
        make_run("loss", answers(ours[order], rows=order), model="new", method="fit"),
    ]
    row = method_table([each for run in runs for each in answers_of(run, "p")]).rows[1]
    expected = ttest_rel(ours.astype(float), theirs.astype(float)).confidence_interval()
    assert (row["difference_low"], row["difference_high"]) == pytest.approx(expected, abs=0.001)
    # One seed says nothing of training again.
    assert row["difference_high"] < 0 and not row["difference_exceeds_noise"]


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
    assert [accuracies(table, shots=k, split=FULL) for k in (4, 8)] == [{"m (c 1)": 0.95}] * 2


@pytest.mark.parametrize("code", ["old", "new"])
def test_a_row_that_mixes_versions_of_its_code_says_so(code):
    given = scored("m", {"random": 0.9}, record={"details": {"code": code}})
    given += scored("m", {"loss": 0.7}, record={"details": {"code": "new"}})
    assert ("overwrite=True" in method_table(given).to_html()) == (code == "old")


def test_nested_params_of_one_name_are_not_pooled_as_seeds():
    given = []
    for rate in (1, 2):
        params = {"body": {"rate": rate}, "head": {"rate": 3}}
        given += scored("m", {"loss": rate / 4}, method="fit", settings={"params": params})
    assert accuracies(method_table(given)) == {"m (body.rate 1)": 0.25, "m (body.rate 2)": 0.5}


@pytest.mark.parametrize(
    ("change", "shown"),
    [({}, True), ({"k": 16}, False), ({"edition": "local"}, False), ({"task": "rte"}, False)],
)
def test_the_papers_figures_appear_only_at_the_papers_settings(change, shown):
    spec = {"task": "sst2", "edition": "paper", "k": 500} | change
    table = method_table(scored("m", {"random": 0.9, "loss": 0.6}, **spec))
    published = [row["accuracy"] for row in table.rows if row["published"]]
    assert published == [0.9154, 0.5055] * shown
    assert ("roberta (paper's best epoch)" in table.to_latex()) == shown


def test_an_inverted_split_is_named_with_the_command_for_one_that_can_rank():
    random, loss = [0.66, 0.71, 0.77, 0.86, 0.87], [0.42, 0.31, 0.26, 0.14, 0.16]
    given = scored("zero", {"random": 0.6, "loss": 0.6}, task="sst2", method="zero-shot")
    for at, (easy, hard) in enumerate(zip(random, loss, strict=True)):
        given += scored(f"m{at}", {"random": easy, "loss": hard, "el2n": easy - 0.1}, task="sst2")
    table = method_table(given)
    taus = {check.split: check.tau for check in table.rankings}
    assert taus == pytest.approx({"loss": kendalltau(random, loss).statistic, "el2n": 1})
    (warning,) = table.ranking_warnings("my home")
    assert all(fact in warning for fact in ("−0.80", "m3 scored 14.0%", "50.0%"))
    assert warning.endswith("hard-bench build sst2 --learnable --home 'my home'")
    assert "--learnable" in table.to_latex().splitlines()[0] and len(table.ranking_notes()) == 2


def test_an_order_that_is_noise_on_the_random_split_is_not_called_inverted():
    given = scored("far ahead", {"random": 0.9, "loss": 0.8})
    for at in range(4):
        given += scored(f"m{at}", {"random": 0.6 + at / ROWS, "loss": 0.7 - at / 20})
    table = method_table(given)
    (check,), (warning,) = table.rankings, table.ranking_warnings()
    assert check.tau == pytest.approx(-0.2) and not check.is_misleading
    assert "−0.20" in warning and "do not differ beyond noise" in warning
    assert "cannot rank" not in warning and "--learnable" not in warning


def test_the_reports_winner_on_a_mean_comes_with_that_means_negative_tau():
    given = []
    for task in ("sst2", "rte"):
        for at in range(3):
            given += scored(f"m{at}", {"random": 0.9 + at / ROWS, "loss": 0.8 - at / 10}, task=task)
    nothing_else = {"rounds": {}, "impacts": {"defined": 0, "undefined": 0}}
    text = opening_text(answer([], method_table(given), Commands()) | nothing_else)
    warning, headline, evidence = text.splitlines()
    assert "−1.00" in warning and "m0 holds up best" in headline
    assert "On the mean of 2 tasks" in evidence and "−1.00" in evidence


def test_the_learnable_split_is_to_be_built_only_for_a_task_that_lacks_it():
    given = scored("m", {"random": 0.9, "loss": 0.2, "learnable": 0.7}, task="sst2")
    given += scored("m", {"random": 0.9, "loss": 0.2}, task="rte")
    warnings = {"SST-2" in each: each for each in method_table(given).ranking_warnings()}
    assert "learnable split" in warnings[True] and "build" not in warnings[True]
    assert warnings[False].endswith("hard-bench build rte --learnable")


def test_two_models_have_no_tau_and_a_model_that_always_fails_is_not_the_splits_fault():
    given = scored("a", {"random": 0.9, "loss": 0.49}) + scored("b", {"random": 0.3, "loss": 0.3})
    table = method_table(given)
    assert table.ranking_warnings() == table.ranking_notes() == []


def test_a_name_stays_text_in_csv_and_html():
    table = method_table(scored("=1+<i>", {"random": 0.9, "loss": 0.6}))
    (_, row) = csv.DictReader(io.StringIO(to_csv(table.rows)))
    assert (row["method"], float(row["accuracy"])) == ("'=1+<i>", table.rows[1]["accuracy"])
    assert "<i>" not in table.to_html() and "&lt;i&gt;" in table.to_html()


@pytest.mark.skipif(
    not (shutil.which("pdflatex") and shutil.which("pdftotext")), reason="needs LaTeX and Poppler"
)
def test_many_tasks_and_awkward_names_compile_within_the_page(tmp_path):
    given = []
    for task in ("a_1", "b_2", "c_3", "d_4"):
        for model in ("base", AWKWARD):
            given += scored(model, {"random": 0.9, "loss": 0.25}, task=task)
    page = r"\documentclass{article}\usepackage{booktabs}\textwidth=16cm"
    body = method_table(given, "base").to_latex()
    (tmp_path / "t.tex").write_text(f"{page}\\begin{{document}}\n{body}\\end{{document}}", "utf-8")

    def output(*words):
        return subprocess.run(words, cwd=tmp_path, check=True, capture_output=True).stdout.decode()

    assert "Overfull" not in output("pdflatex", "-halt-on-error", "t.tex")
    text = output("pdftotext", "-layout", "t.pdf", "-")
    assert text.count("25.0") == 10 and "& 5% #1" in text
    # The difference stands right under its accuracy, however many lines the name takes.
    words = re.findall(r'yMin="(.*?)".*>(.*)</word>', output("pdftotext", "-bbox", "t.pdf", "-"))
    accuracy = min(float(top) for top, word in words if word.startswith("25.0"))
    difference = min(
        float(top)
        for top, word in words
        if word.endswith("0.0") and len(word) < 5 and float(top) > accuracy + 2
    )
    assert difference - accuracy < 11
