"""`hard-bench compare`, on what the harness really wrote."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from simulated_runs import stored_runs
from standins import build_standin

from hard_bench import HardBenchError

PAIR = ("hardbench_sst2", "hardbench_sst2_random")
OUT = Path("out")


@pytest.fixture
def compare(cli, capsys):
    def run(*paths):
        capsys.readouterr()
        cli("compare", *(paths or [OUT]), "--json", "--home", "kept")
        return json.loads(capsys.readouterr().out)

    return run


@pytest.fixture
def copied(evaluation):
    shutil.copytree(evaluation.folder, OUT)
    return next(OUT.iterdir())


def tasks_of(report):
    return [task for model in report["models"] for task in model["tasks"]]


def edit(path, change):
    results = json.loads(path.read_text())
    change(results)
    path.write_text(json.dumps(results))


def test_the_figures_are_the_harnesss_own(evaluation, compare):
    results = evaluation.results["results"]
    (model,) = compare(evaluation.folder)["models"]
    assert len(model["tasks"]) == 8 + 8 + 1
    for task in model["tasks"]:
        name = f"hardbench_{task['task']}" + "_mismatched" * (task["test"] == "test_mismatched")
        suffixes = {"random": "_random", "loss": "", "gradnorm": "_gradnorm"}
        if task["test"] == "train":
            suffixes = {"random": "_randomtest", "loss": "_hardtest"}
        assert task["selections"].keys() == suffixes.keys()
        for selection, side in task["selections"].items():
            theirs = results[name + suffixes[selection]]
            assert side["accuracy"] == pytest.approx(theirs["acc,none"])
            assert side["calibration_error"] == pytest.approx(theirs["ece,none"])
            if selection != "random":
                gap = results[name + suffixes["random"]]["acc,none"] - theirs["acc,none"]
                assert side["gap"]["low"] < side["gap"]["value"] < side["gap"]["high"]
                assert side["gap"]["value"] == pytest.approx(gap)
    (average,) = model["averages"]
    random, loss = (results[group]["acc,none"] for group in ("hardbench_random", "hardbench"))
    assert average["selections"]["loss"]["accuracy"] == pytest.approx(loss)
    assert average["selections"]["loss"]["gap"]["value"] == pytest.approx(random - loss)


def test_an_average_over_a_missing_task_has_no_figure(copied, compare, cli, capsys):
    edit(next(copied.glob("results_*")), lambda r: r["configs"].pop("hardbench_rte_random"))
    sides = compare()["models"][0]["averages"][0]["selections"]
    assert (sides["random"]["accuracy"], sides["random"]["missing"]) == (None, ["rte"])
    assert sides["loss"]["accuracy"] is not None and sides["loss"]["gap"] is None
    cli("compare", OUT)
    table, notes = capsys.readouterr()
    assert "incomplete" in table and "needs random" in table
    assert "The random mean lacks: rte." in notes


def test_commands_that_share_a_run_each_keep_their_average(copied, evaluate, compare):
    # MNLI's default is 6 shots, so this repeats its run.
    evaluate("hardbench_mnli", "hardbench_sst2", num_fewshot=6, out=OUT)
    default, six = sorted(compare()["models"][0]["averages"], key=lambda a: a["num_fewshot"] or 0)
    assert default["selections"]["loss"]["missing"] == []
    assert six["selections"]["loss"]["missing"] == ["cola", "qqp", "rte"]


def test_a_limit_above_a_tasks_size_takes_no_task_from_the_full_mean(copied, evaluate, compare):
    evaluate("hardbench_wnli", limit=100, out=OUT)
    (full,) = (each for each in compare()["models"][0]["averages"] if not each["limit"])
    assert full["selections"]["loss"]["missing"] == []


def test_a_task_that_was_asked_in_two_ways_leaves_the_mean_open(copied, evaluate, compare):
    evaluate("hardbench_rte", samples={"hardbench_rte": [1, 2, 3]}, out=OUT)
    (average,) = compare()["models"][0]["averages"]
    loss = average["selections"]["loss"]
    assert (loss["accuracy"], loss["repeated"]) == (None, ["rte"])


def test_seeds_are_pooled_and_a_rerun_counts_once(evaluate, compare):
    runs = [evaluate(*PAIR, fewshot_random_seed=seed, out=OUT) for seed in (1, 2)]
    evaluate(*PAIR, fewshot_random_seed=2, out=OUT, model_args={"trust_remote_code": False})
    (task,) = tasks_of(compare(OUT, OUT.absolute()))
    expected = np.mean([run["results"]["hardbench_sst2"]["acc,none"] for run in runs])
    assert task["selections"]["loss"]["seeds"] == [1, 2]
    assert task["selections"]["loss"]["accuracy"] == pytest.approx(expected)


@pytest.mark.parametrize(
    "flags",
    [
        {"limit": 5},
        {"limit": None, "samples": {"hardbench_sst2": [1, 2, 3, 4]}},
        {"num_fewshot": 2},
        {"apply_chat_template": True},
        {"system_instruction": "[bold]Answer.[/bold]"},
        {"model_args": {"dtype": "bfloat16"}},
        {"model_args": {"add_bos_token": True}},
    ],
    ids=str,
)
def test_runs_with_other_flags_are_not_paired(evaluate, compare, cli, capsys, flags):
    evaluate("hardbench_sst2_random", limit=4, out=OUT)
    evaluate("hardbench_sst2", **{"limit": 4, **flags}, out=OUT)
    tasks = tasks_of(compare())
    assert sorted(list(task["selections"]) for task in tasks) == [["loss"], ["random"]]
    cli("compare", OUT)
    assert "needs random" in capsys.readouterr().out


def test_another_split_is_refused(evaluate, compare, tmp_path, monkeypatch):
    evaluate("hardbench_sst2", out=OUT)
    build_standin("sst2", tmp_path / "other", tmp_path / "mirror", train_rows=90, test_rows=24)
    monkeypatch.setenv("HARD_BENCH_HOME", str(tmp_path / "other"))
    evaluate("hardbench_sst2", out=OUT, fewshot_random_seed=1)
    with pytest.raises(HardBenchError, match="sst2 differ in their loss split"):
        compare()
    assert not Path("kept").exists()


@pytest.mark.parametrize(
    ("field", "value", "fact"),
    [("edition", "local", "edition"), ("k", 3, "k"), ("test_fingerprint", "0", "test set")],
)
def test_a_control_from_another_build_is_refused(copied, compare, field, value, fact):
    def change(results):
        results["configs"]["hardbench_sst2_random"]["metadata"]["hard_bench"][field] = value

    edit(next(copied.glob("results_*")), change)
    with pytest.raises(HardBenchError, match=f"sst2 differ in their {fact},"):
        compare()


def test_hard_splits_from_two_predictors_are_refused(copied, compare):
    def change(results):
        stamp = results["configs"]["hardbench_sst2_gradnorm"]["metadata"]["hard_bench"]
        stamp["scores_fingerprint"] = "0"

    edit(next(copied.glob("results_*")), change)
    with pytest.raises(HardBenchError, match="sst2 differ in their scores,"):
        compare()


def test_it_asks_for_log_samples(evaluate, compare):
    evaluate(*PAIR, log_samples=False, out=OUT)
    with pytest.raises(HardBenchError, match="--log_samples"):
        compare()
    evaluate(*PAIR, out=OUT / "named.json")
    report = compare()
    assert len(tasks_of(report)) == 1
    assert len(report["skipped"]) == 1


def test_a_run_that_scored_nothing_is_explained(evaluate, compare):
    evaluate("hardbench_sst2", predict_only=True, limit=1, out=OUT)
    with pytest.raises(HardBenchError, match="without --predict_only"):
        compare()


@pytest.mark.parametrize(
    "damage",
    [
        lambda text: "",
        lambda text: text[:-40],
        lambda text: text.split("\n", 1)[1],
        lambda text: text + text,
        lambda text: text.replace('"filtered_resps"', '"other"'),
        lambda text: text.replace('"label": 1', '"label": 7'),
    ],
)
def test_damaged_samples_leave_out_that_run_alone(evaluate, compare, damage):
    evaluate(*PAIR, limit=6, out=OUT)
    (path,) = OUT.glob("*/samples_hardbench_sst2_random_*")
    path.write_text(damage(path.read_text()))
    report = compare()
    assert list(tasks_of(report)[0]["selections"]) == ["loss"]
    assert "hardbench_sst2_random" in report["skipped"][0]


@pytest.mark.parametrize("content", [b"", b"[]", b'{"configs": 3}', b"\xff\x00{"])
def test_a_damaged_results_file_is_named(compare, content):
    OUT.mkdir()
    (OUT / "results_2025-01-01T00-00-00.1.json").write_bytes(content)
    with pytest.raises(HardBenchError, match=r"results_2025.* is not a whole results file"):
        compare()


def test_a_missing_or_empty_folder_is_explained(compare):
    with pytest.raises(HardBenchError, match="does not exist"):
        compare()
    OUT.mkdir()
    with pytest.raises(HardBenchError, match="no results of lm_eval"):
        compare()


def test_records_are_stored_once_and_hold_no_secret(evaluate, compare):
    evaluate(*PAIR, out=OUT)
    (path,) = OUT.glob("*/results_*")
    secrets = {"token": "s3cret", "api_key": "s3cret", "base_url": "http://me:s3cret@example.org"}
    secrets["base_url"] += "/v1?version=2&API_key=s3cret"
    edit(path, lambda results: results["config"]["model_args"].update(secrets))

    def stored():
        return {path: path.stat().st_mtime_ns for path in Path("kept/runs").rglob("*.*")}

    report, before = compare(), stored()
    assert compare() == report and stored() == before
    runs = stored_runs(Path("kept/runs"))
    assert [run.record.spec.selection for run in runs] == ["loss", "random"]
    accuracy = tasks_of(report)[0]["selections"]["loss"]["accuracy"]
    assert runs[0].predictions["test", "original"].correct.mean() == accuracy
    assert "s3cret" not in f"{report} {runs}"


def test_prompts_that_an_earlier_release_cut_are_reported(evaluate, cli, capsys):
    def cut(results):
        for config in results["configs"].values():
            config["metadata"]["hard_bench"]["cut_prompts"] = 2

    evaluate(*PAIR, limit=2, out=OUT)
    edit(next(OUT.glob("*/results_*")), cut)
    cli("compare", OUT)
    assert "at least 4 prompts were too long" in capsys.readouterr().err
