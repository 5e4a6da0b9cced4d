import json
import shlex
import shutil
import sys
from collections import defaultdict
from dataclasses import replace
from datetime import UTC, datetime

import numpy as np
import pytest
from launching import needs_datasets_5, run
from made_up_runs import as_prompted, made_up_run, store_runs, with_variant
from scipy import stats
from simulated_runs import answers, comparisons_of, make_run

from hard_bench.experiments.grid import active_scores
from hard_bench.experiments.results import Results
from hard_bench.harness.logs import Log
from hard_bench.labels.verdicts import content_of, rejected_among, stored_verdicts
from hard_bench.records.files import write_bytes
from hard_bench.records.runs import Cost
from hard_bench.records.scores import Scores
from hard_bench.records.verdicts import Verdict
from hard_bench.records.versioned import append_records
from hard_bench.records.workspace import cache_dir
from hard_bench.report.commands import Further, ReportCommands
from hard_bench.results.frame import evaluations_of
from hard_bench.splits.build import build_task
from hard_bench.splits.plan import SplitOptions
from hard_bench.splits.store import write_splits


@pytest.fixture
def built(standin, workspace):
    def build(name="rte", test_rows=60):
        task = standin(name, test_rows=test_rows)
        build_task(workspace, task)
        return active_scores(workspace, task)

    return build


@pytest.fixture
def report(cli):
    return lambda *arguments: json.loads(cli("report", "--json", *arguments).out)


@pytest.fixture(params=["with its source", "without"])
def checked_report(request, report, standin):
    def call():
        if request.param == "without":
            shutil.rmtree(standin.mirror / "glue")
        figures = report()
        assert bool(figures["tasks"][0]["notes"]) == (request.param == "without")
        return figures

    return call


def local_scores(scores, draw, **origin):
    columns = np.random.default_rng(draw).random((3, len(scores.labels)))
    origin = scores.origin.model_copy(update={"edition": "local", "predictor": "p", **origin})
    return Scores.of(
        origin, scores.labels, dict(zip(["loss", "gradnorm", "el2n"], columns, strict=True))
    )


def results(figures):
    return figures["tasks"][0]["results"]


def by_split(part, table):
    return {row["split"]: row for row in part["tables"][table]}


def used(result):
    sides = (side for step in result["curve"] for side in step["selections"].values())
    return {name for side in sides for name in side["runs"]}


def names(runs):
    return {run.record.spec.name for run in runs}


def test_the_figures_are_those_of_the_training_table(built, workspace, report):
    source, scores = built("mnli")
    runs = store_runs(workspace, source, scores, ["random", "loss", "gradnorm"])
    runs += store_runs(workspace, source, scores, ["random"], seeds=7)[3:]
    evaluations = tuple(each for run in runs for each in evaluations_of(run))
    table, figures = Results(evaluations, with_samplings=True).to_dict(), report()
    steps = {result["test"]: result["curve"][0] for result in results(figures)}
    assert len(table["splits"]) == 6 and len(table["samplings"]) == 2
    for row in table["splits"]:
        side = steps[row["test"]]["selections"][row["split"]]
        assert (side["gap"], side["runs"]) == (row["gap"], row["runs"])
        assert side["accuracy"] == pytest.approx(row["accuracy"])
    for row in table["samplings"]:
        assert steps[row["test"]]["samplings"].items() <= row.items()
    assert (figures["answer"]["worse"], figures["answer"]["comparisons"]) == (4, 4)
    assert json.loads((workspace.root / "report.json").read_text()) == figures


def test_runs_on_replaced_splits_are_left_out_though_they_are_newer(
    built, workspace, checked_report
):
    source, paper = built()
    kept, replaced = local_scores(paper, 1), local_scores(paper, 2)
    write_splits(workspace, source, kept)
    # As `regenerate` keeps them, for a way back.
    write_bytes(workspace.scores_path("rte", "previous"), replaced.to_parquet(source.task.labels))
    current = store_runs(workspace, source, kept)
    stale = store_runs(workspace, source, replaced, ["loss", "gradnorm"])
    figures = checked_report()
    (result,) = results(figures)
    assert used(result) == names(current)
    assert {each["run"] for each in figures["left_out"]} == names(stale)


def test_editions_predictors_and_settings_are_never_pooled(built, workspace, checked_report):
    source, paper = built()
    local, aside = local_scores(paper, 1), local_scores(paper, 2, predictor="q")
    write_splits(workspace, source, local)
    write_bytes(workspace.scores_path("rte", "transfer-1"), aside.to_parquet(source.task.labels))
    groups = [store_runs(workspace, source, scores) for scores in (paper, local, aside)]
    groups.append(store_runs(workspace, source, local, learning_rate=0.1))
    found = results(checked_report())
    assert sorted(map(sorted, map(used, found))) == sorted(map(sorted, map(names, groups)))
    assert {result["name"] for result in found} == {
        "m (learning rate 0.1)",
        "m (learning rate off)",
    }
    commands = [result["parts"]["curve"]["command"] for result in found]
    assert sum("--predictor q" in command for command in commands) == 1
    assert (
        sum(command.startswith("hard-bench build rte --edition paper") for command in commands) == 1
    )


def test_a_run_on_another_test_set_is_left_out(built, workspace, checked_report):
    source, scores = built()
    other = replace(source, test_digests={"test": source.test_digests["test"][::-1]})
    store_runs(workspace, other, scores)
    figures = checked_report()
    assert (results(figures), len(figures["left_out"])) == ([], 6)
    assert figures["tasks"][0]["runs"]["command"] == "hard-bench train rte --model bert"


def test_further_scores_and_reviewed_splits_follow_the_verdicts(built, workspace, report):
    source, paper = built()
    scores = local_scores(paper, 1)
    hardest = (
        write_splits(workspace, source, scores, SplitOptions(extra_splits=["el2n"]))
        .splits["loss"]
        .rows
    )
    current, reviewed = store_runs(workspace, source, scores, ["random", "el2n", "easiest"]), []
    for row in hardest[:2]:
        who = {"reviewer": "r", "kind": "model", "time": datetime.now(UTC)}
        verdict = Verdict(row=row, content=content_of(source, row), verdict="wrong", **who)
        append_records(workspace.verdicts_path("rte"), [verdict])
        dropped = rejected_among(len(source.train), stored_verdicts(workspace, source))
        reviewed.append(store_runs(workspace, source, scores, ["loss_reviewed"], dropped=dropped))
    figures = report()
    assert used(*results(figures)) == names(current + reviewed[1])
    assert {each["run"] for each in figures["left_out"]} == names(reviewed[0])
    assert figures["answer"]["comparisons"] == 2
    assert list(figures["tasks"][0]["hard_set"]["hardest"]) == ["loss", "gradnorm", "el2n"]


def test_one_curve_spans_the_default_epochs_and_leads_with_its_last_gap(built, workspace, report):
    source, scores = built()
    store_runs(workspace, source, scores, shots=2, epochs=50)
    store_runs(workspace, source, scores, shots=8, epochs=20)
    store_runs(workspace, source, scores, ["loss"], shots=16, epochs=20)
    (result,) = results(report())
    assert ([step["shots"] for step in result["curve"]], result["shots"]) == ([2, 8, 16], 8)
    assert "--shots 16" in result["parts"]["curve"]["rest"]["command"]
    assert "epochs 50 → 20 → 20" in (workspace.root / "report.html").read_text("utf-8")
    assert results(report("--shots", "2"))[0]["shots"] == 2
    store_runs(workspace, source, scores, shots=8, epochs=50)
    curves = {r["name"]: [step["shots"] for step in r["curve"]] for r in results(report())}
    assert curves == {"m (epochs 50)": [2, 8], "m (epochs 20)": [8, 16]}


def test_one_seed_and_a_hard_test_set_settle_nothing(built, workspace, cli, report):
    source, scores = built(test_rows=200)
    store_runs(workspace, source, scores, seeds=1)
    store_runs(workspace, source, scores, ["hardtest", "randomtest"])
    assert "One seed cannot tell whether" in cli("report").out
    figures = report()
    parts = {result["test"]: result["parts"] for result in results(figures)}
    assert (figures["answer"]["comparisons"], figures["answer"]["worse"]) == (1, 0)
    assert "--seeds 3" in parts["test"]["examples"]["command"]
    assert "--seeds 3" in parts["test"]["gap"]["rest"]["command"]
    assert parts["train"]["gap"]["status"] == "measured"
    assert parts["train"]["slices"]["status"] == "does not apply"


def test_wordings_of_a_prompt_are_one_model(built, workspace, checked_report):
    source, scores = built()
    for selection in ("random", "loss"):
        config = workspace.record("rte").splits[selection]
        for wording, seed in [(2, 1234), (1, 1234), (1, 7)]:
            made = made_up_run(source, scores, selection, 4, 0)
            as_prompted(made, config, seed, wording).write(workspace.runs_dir)
    (result,) = results(checked_report())
    spread = by_split(result["parts"]["prompts"], "prompts")["loss"]
    assert result["curve"][0]["selections"]["loss"]["seeds"] == [7, 1234]
    assert {"deviation_over_wordings", "deviation_over_seeds"} <= spread.keys()
    assert spread["mean_gap"]["exceeds_noise"]
    words = shlex.split(result["parts"]["fairness"]["command"])
    given = {flag: words[words.index(flag) + 1] for flag in words if flag.startswith("--")}
    assert given["--model_args"] == "pretrained=m,revision=v 2"
    assert given["--tasks"] == "hardbench_rte_random,hardbench_rte"
    assert (given["--limit"], given["--metadata"]) == ("50", "perturb=true")


def respecified(run, **changes):
    spec = run.record.spec.model_copy(update=changes)
    return replace(run, record=run.record.model_copy(update={"spec": spec}))


def test_odd_runs_claim_only_what_they_show(built, workspace, report):
    source, scores = built()
    store_runs(workspace, source, scores, ["random"], seeds=6, model="sampled")
    store_runs(workspace, source, scores, seeds=1, model="easy")
    store_runs(workspace, source, scores, ["random", "easiest"], 8, seeds=1, model="easy")
    for each in store_runs(workspace, source, scores, seeds=2, model="partly")[::2]:
        with_variant(each, "typos", "robustness", slice(0, 9)).write(workspace.runs_dir)
    for selection in ("random", "loss"):
        made = made_up_run(source, scores, selection, 4, 0, model="labels")
        part = made.predictions["test", "original"]
        made = replace(
            made,
            predictions={("test", "original"): replace(part, probabilities=np.eye(2)[part.labels])},
        )
        for version in (1, 2):
            respecified(made, method="fit", method_version=version).write(workspace.runs_dir)
        zero = as_prompted(made, workspace.record("rte").splits[selection], 0, num_fewshot=0)
        respecified(zero, model="zero").write(workspace.runs_dir)
    figures = report()
    found = {result["model"]: result for result in results(figures)}
    assert "--seeds 3 " in found["sampled"]["parts"]["gap"]["command"]
    assert found["easy"]["shots"] == 4
    assert "--seeds 2 " in found["partly"]["parts"]["robustness"]["rest"]["command"]
    assert found["labels"]["parts"]["calibration"]["status"] == "not measured"
    assert found["labels"]["name"] == "labels (method version 2)"
    assert found["zero"]["parts"]["gap"]["status"] == "measured"
    assert figures["answer"]["comparisons"] == 4


@pytest.mark.parametrize(
    "args", [{"pretrained": "base", "peft": "tuned"}, {"pretrained": "b", "revision": "r"}, {}]
)
def test_a_harness_command_names_the_model_that_was_run(args, workspace):
    output = {"config": {"model": "hf" if args else "dummy", "model_args": args}}
    log = Log(workspace.root, output, {})
    spec = {"model": log.model, "settings": {"model": log.model_settings}}
    (comparison,) = comparisons_of([make_run("loss", answers([True]), method="harness", **spec)])
    words = shlex.split(ReportCommands(workspace).again(comparison, Further()))
    given = words[words.index("--model_args") + 1].split(",") if "--model_args" in words else []
    assert dict(each.split("=") for each in given) == args


def test_coverage_counts_what_was_measured_and_what_applies(built, workspace, report):
    source, scores = built()
    store_runs(workspace, source, scores, model="plain")
    for each in store_runs(workspace, source, scores, model="perturbed"):
        with_variant(each, "typos", "robustness", slice(0, 20)).write(workspace.runs_dir)
    store_runs(workspace, *built("cifar10"), shots=2)
    text, images = (task["coverage"] for task in report()["tasks"])
    assert (text["robustness"], text["fairness"]) == (
        {"measured": 1, "of": 2},
        {"measured": 0, "of": 2},
    )
    assert (images["robustness"]["of"], images["fairness"]["of"], text["prompts"]["of"]) == (
        1,
        0,
        0,
    )


def test_slices_and_worse_examples_point_at_the_right_rows(built, workspace, report):
    source, scores = built()
    test = source.tests["test"]
    lengths = np.array([len(f"{row['sentence1']} {row['sentence2']}".split()) for row in test])
    long, order = lengths > np.sort(lengths)[44], np.random.default_rng(0).permutation(60)
    for each in store_runs(workspace, source, scores):
        part = each.predictions["test", "original"]
        given = np.eye(2)[part.labels ^ (long & (each.record.spec.selection == "loss"))]
        shuffled = type(part)(part.rows[order], part.labels[order], given[order])
        replace(each, predictions={("test", "original"): shuffled}).write(workspace.runs_dir)
    parts = results(report("--slice", "Id X (#)"))[0]["parts"]
    features = defaultdict(list)
    for row in parts["slices"]["tables"]["slices"]:
        features[row["slice"].partition(":")[0]].append(row["loss_split"]["value"])
    assert list(features) == ["label", "length in words", "word overlap in %", "idx"]
    assert features["length in words"] == [1, 1, 1, 0]
    assert features["idx"][0] == pytest.approx(1 - long[:15].mean())
    worse = parts["examples"]["selections"]["loss"]
    assert worse["rows"] == np.flatnonzero(long).tolist()
    assert worse["examples"][0]["texts"][1] == test[worse["rows"][0]]["sentence2"]


def test_costs_have_students_interval_and_only_the_commonest_hardware_counts(workspace, report):
    def timed(split, seed, hardware, seconds):
        record = {
            "cost": Cost(seconds=seconds),
            "details": {"hardware": hardware, "parameters": -1},
        }
        make_run(split, answers([1, 0]), record=record, seed=seed).write(workspace.runs_dir)

    with workspace.lock():
        for seed, seconds in enumerate([10, 11, 13]):
            timed("random", seed, "CPU", seconds)
            timed("loss", seed, "GPU" if seed else "CPU", seconds)
    costs = by_split(results(report())[0]["parts"]["efficiency"], "efficiency")
    seconds, expected = costs["random"]["seconds_to_train"], stats.ttest_1samp([10, 11, 13], 0)
    assert (seconds["low"], seconds["high"]) == pytest.approx(expected.confidence_interval())
    assert costs["loss"]["seconds_to_train"] == {"value": 10, "low": None, "high": None}
    assert not {"parameters", "peak_MB"} & costs["loss"].keys()


def test_an_export_removes_its_own_stale_files_and_no_others(built, workspace, cli, monkeypatch):
    monkeypatch.setattr("hard_bench.results.plots.draw", lambda *_: {"pdf": b"%PDF"})
    built("cifar10")
    built("cifar100")
    cli("report", "--export", "paper")
    folder = workspace.root.parent / "paper"
    shutil.copy(folder / "table-score-agreement-cifar100.tex", folder / "table-mine.tex")
    (folder / "table-score-agreement-cifar100.csv").write_text("edited")
    said = cli("report", "cifar10", "--export", "paper").err
    kept = {path.name for path in folder.glob("*") if "100" in path.name or "mine" in path.name}
    assert kept == {"table-mine.tex", "table-score-agreement-cifar100.csv"} and "edited" in said
    assert (folder / "plot-hard-sets-cifar-10-loss.pdf").exists()


def test_a_damaged_or_copied_run_costs_only_itself(built, workspace, report):
    runs = store_runs(workspace, *built(), seeds=4)
    folders = [workspace.runs_dir / each.record.spec.name for each in runs]
    (folders[0] / "run.json").write_text("{")
    (folders[4] / "predictions.parquet").write_bytes(b"PAR1")
    (folders[5] / "run.json").unlink()
    shutil.copytree(folders[1], workspace.runs_dir / "copy")
    figures = report()
    assert used(*results(figures)) == names(runs[1:4] + runs[6:])
    assert len(figures["left_out"]) == 4


def test_the_summaries_count_what_hard_rows_make_worse(built, workspace, report):
    for each in store_runs(workspace, *built(test_rows=300)):
        part = each.predictions["test", "original"]
        sure = replace(part, probabilities=np.eye(2)[part.probabilities.argmax(axis=1)])
        each = replace(each, predictions={("test", "original"): sure})
        each = with_variant(each, "typos", "robustness", slice(0, 9))
        # The swap costs the hard side every right answer, and the control one row at most.
        swapped = slice(0, 300 if each.record.spec.selection == "loss" else 1)
        with_variant(each, "gender", "fairness", swapped).write(workspace.runs_dir)
    report()
    # Typos lower the worst case only as the split lowers accuracy, which is no effect of theirs.
    page = (workspace.root / "report.html").read_text("utf-8")
    robustness, *others = (
        page.partition(f"<b>{title}</b>")[2].partition("</summary>")[0]
        for title in ("Robustness", "Fairness", "Calibration", "Selective accuracy")
    )
    assert "did not raise" in robustness
    assert all("beyond noise, in 1 of 1 comparison" in finding for finding in others)


def test_it_finds_the_runs_that_compare_keeps_outside_any_workspace(built, workspace, report):
    store_runs(workspace, *built(), seeds=1)
    cache_dir().mkdir(exist_ok=True)
    home = workspace.root.rename(cache_dir() / "workspace")
    assert f"--home {home}" in results(report())[0]["parts"]["curve"]["command"]
    assert not workspace.root.exists()


def test_runs_alone_make_a_report(built, workspace, report):
    store_runs(workspace, *built())
    for folder in ("splits", "data", "scores"):
        shutil.rmtree(workspace.root / folder)
    figures = report()
    assert figures["answer"]["worse"] == 1
    assert figures["tasks"][0]["hard_set"]["command"] == "hard-bench build rte"


def test_images_that_may_not_be_passed_on_are_not_in_the_page(built, workspace, cli):
    store_runs(workspace, *built("imagenet"), shots=2)
    cli("report")
    assert "<img" not in (workspace.root / "report.html").read_text()
    built("cifar10")
    cli("report", "cifar10", "--output", "new/page.html")
    assert (workspace.root.parent / "new/page.html").read_text().count("<img") == 2 * 10 * 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["sst2"], "holds nothing of sst2. It has: rte"),
        (["--shots", "9"], "no run with 9 shots. Choose from: 4"),
        (["--slice", "genre"], "'genre'. Choose from: idx"),
        (["--output", "page.json"], "ends in .html"),
        (["--baseline", "nobody"], "Choose from: m"),
        (["--export", "hard-bench/README.md"], "takes a folder"),
        (["--toxic-label", "bad"], "--toxicity"),
        (["--home", "elsewhere"], "holds no splits and no runs"),
    ],
)
def test_a_mistake_is_named_and_nothing_is_written(built, workspace, cli, arguments, message):
    store_runs(workspace, *built(), seeds=1)
    assert message in cli("report", *arguments, status=2).err
    assert not list(workspace.root.parent.rglob("report.*"))


def test_the_figures_replace_a_report_and_never_the_users_data(built, workspace, cli):
    built()
    data = workspace.root.parent / "reviews.json"
    data.write_text("[]")
    assert "is no report" in cli("report", "--output", "reviews.html", status=2).err
    assert data.read_text() == "[]"
    for _ in range(2):
        cli("report", "--output", "other.html")


def test_the_opening_covers_every_size(built, workspace, cli):
    source, scores = built(test_rows=300)
    store_runs(workspace, source, scores, shots=2, skill={"random": 1, "loss": 0.7})
    store_runs(workspace, source, scores, shots=8, skill={"random": 1, "loss": 1})
    headline, evidence, *_ = cli("report").out.splitlines()
    largest = json.loads((workspace.root / "report.json").read_text())["answer"]["largest"]
    assert largest["gap"]["value"] == pytest.approx(0.3, abs=0.05) and largest["shots"] == 2
    assert f"{100 * largest['gap']['value']:.1f} points" in headline and "2 to 8 shots" in evidence


def test_an_opening_for_one_size_rests_on_no_other(built, workspace, report):
    source, scores = built(test_rows=300)
    for model, skill in (("a", 1), ("b", 0.7)):
        store_runs(workspace, source, scores, shots=8, model=model, skill={"loss": skill})
    store_runs(workspace, source, scores, shots=2, model="c")
    assert report()["answer"]["best"]["winner"] == "a"
    figures = report("--shots", 2)
    assert figures["answer"]["best"] is None and figures["answer"]["comparisons"] == 1
    assert {row["method"] for row in figures["methods"]["rows"]} == {"c"}


def test_an_inverted_split_is_named_first_and_the_winner_comes_from_one_that_ranks(
    built, workspace, cli
):
    source, paper = built("sst2", test_rows=300)
    write_splits(workspace, source, scores := local_scores(paper, 1))
    skills = {"weak": (0.7, 0.45, 0.55), "fair": (0.85, 0.3, 0.7), "strong": (1, 0.15, 0.95)}

    def opening(*splits):
        for model, own in skills.items():
            skill = dict(zip(("random", "loss", "el2n"), own, strict=True))
            store_runs(workspace, source, scores, splits, model=model, skill=skill)
        return cli("report").out.splitlines()

    warning, headline, *_ = opening("random", "loss")
    assert "-1.00" in warning and warning.endswith("hard-bench build sst2 --learnable")
    assert not any(model in headline for model in skills)
    page = (workspace.root / "report.html").read_text("utf-8")
    assert page.index("build sst2 --learnable") < page.index("<h1>")
    assert "−1.00" in page.partition('id="rankings"')[2].partition("</details>")[0]
    warning, headline, evidence, *_ = opening("el2n")
    assert "-1.00" in warning and "strong holds up best" in headline and "el2n" in evidence


def test_a_read_only_workspace_is_reported_and_exported(built, workspace, cli, monkeypatch):
    built("cifar10")
    monkeypatch.setattr(type(workspace), "is_writable", lambda self: False)
    output = cli("report", "--json", "--export", "out")
    assert json.loads(output.out)["tasks"] and "--output" in output.err
    assert list(workspace.root.parent.glob("out/*.csv"))
    assert not list(workspace.root.glob("report.*"))


@needs_datasets_5
def test_the_report_loads_no_torch():
    modules = "hard_bench.report.write, hard_bench.leaderboard.output"
    loaded = run(sys.executable, "-c", f"import sys, {modules}; print(*sys.modules)").stdout
    assert not {"torch", "transformers", "matplotlib"} & set(loaded.split())


def test_the_papers_sst2_splits_give_the_known_figures(mirror, cli, report):
    cli("build", "sst2")
    hard_set = report()["tasks"][0]["hard_set"]
    baselines = by_split(hard_set["shortcuts"], "word-count baseline")
    accuracy = {split: row["test_accuracy"]["value"] for split, row in baselines.items()}
    assert (accuracy["loss"], accuracy["gradnorm"]) == pytest.approx((0.415, 0.455), abs=0.001)
    assert 0.651 <= accuracy["random"] <= 0.734
    (pair,) = hard_set["tables"]["score agreement"]
    assert (pair["rows_in_both"], pair["by_chance"]) == pytest.approx((0.284, 0.015), abs=0.001)
