import json
import shutil
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pytest

from hard_bench.catalog import TASKS
from hard_bench.records.runs import ORIGINAL, Cost, Predictions, Run, RunRecord, RunSpec, Variant

ROWS = 200


@pytest.fixture
def add(workspace):
    """Stores a run that gets the first rows right."""

    def answers(rows, right, classes):
        return Predictions(rows, np.zeros_like(rows), np.eye(classes)[(rows >= right).astype(int)])

    def store(model, task, accuracy, details=None, cost=None, broken=0, **fields):
        spec = {"method": "train", "edition": "paper", "selection": "loss", "k": 16, "seed": 0}
        spec |= {
            "model_identity": "files:0",
            "split_fingerprint": "s",
            "tests": {"test": "t"},
            **fields,
        }
        labels = TASKS[task].labels
        parts = {("test", ORIGINAL): answers(np.arange(ROWS), accuracy * ROWS, len(labels))}
        if broken:
            parts["test", "typos"] = answers(np.arange(broken), 0, len(labels))
        typos = Variant(kind="robustness", version=1, changed={"test": broken})
        record = RunRecord(
            spec=RunSpec(model=model, task=task, **spec),
            labels=labels,
            metric="accuracy",
            date=datetime.now(UTC),
            cost=cost,
            variants={"typos": typos} if broken else {},
            details=details or {},
        )
        with workspace.lock():
            return Run(record, parts).write(workspace.runs_dir)

    return store


@pytest.fixture
def boards(cli):
    return lambda *options: json.loads(cli("leaderboard", "--json", *options).out)["boards"]


def means(board):
    return {row["model"]: row["mean"] and round(row["mean"]["value"], 6) for row in board["rows"]}


def prompted(shots=4, **settings):
    asked = {"num_fewshot": shots, "prompt": "p", "questions": "q", "model": {"args": {}}}
    return {"method": "harness", "settings": asked | settings}


def test_seeds_are_averaged_and_hard_is_set_beside_random(add, boards):
    for task, lift in (("sst2", 0.1), ("rte", 0)):
        for seed in (0, 1, 2):
            for model, hard, random in (("a", 0.4, 0.8), ("b", 0.7, 0.6)):
                add(model, task, hard + lift + 0.01 * seed - 1e-9, seed=seed)
                add(model, task, random, selection="random", seed=seed)
    loss, control = boards()
    assert means(loss) == {"b": 0.76, "a": 0.46} and means(control) == {"a": 0.8, "b": 0.6}
    assert loss["rows"][0]["mean"]["interval"] == [1, 1] and loss["resampled"] == "rows and seeds"
    assert loss["against_random"]["tau"] == -1 and control["against_random"] is None


@pytest.mark.parametrize(
    ("task", "other"),
    [
        ("cifar10", {}),
        ("sst2", {"edition": "local"}),
        ("sst2", {"k": 100}),
        ("sst2", {"selection": "gradnorm"}),
        ("sst2", {"tests": {"test": "another"}}),
        ("sst2", prompted(16)),
    ],
)
def test_runs_under_other_rules_are_on_other_boards(add, boards, task, other):
    add("a", "sst2", 0.5)
    add("b", task, 0.9, **other)
    found = boards()
    assert sorted(list(means(board)) for board in found) == [["a"], ["b"]]
    assert found[0]["title"] != found[1]["title"]


@pytest.mark.parametrize(
    "other",
    [{"shots": 8}, {"prompt": "2"}, {"questions": "2"}, {"model": {"system_instruction": "Try."}}],
)
def test_other_prompts_are_on_other_boards(add, boards, other):
    for model in "ab":
        add(model, "sst2", 0.5, **prompted())
    add("b", "sst2", 0.9, **prompted(**other))
    assert sorted(map(means, boards()), key=len) == [{"b": 0.9}, {"a": 0.5, "b": 0.5}]


def test_all_methods_share_a_board_and_the_fullest_comes_first(add, boards):
    add("alone", "sst2", 0.5, k=100)
    add("mine", "sst2", 0.9, method="fit")
    add("b", "sst2", 0.8)
    add("b", "sst2", 0.7, method="probe")
    expected = {"mine": 0.9, "b (fine-tuned)": 0.8, "b (probe)": 0.7}
    assert list(map(means, boards())) == [expected, {"alone": 0.5}]


def test_an_inverted_board_says_so_first_and_names_no_winner(add, boards, cli, workspace):
    for model, random, hard in (("a", 0.7, 0.65), ("b", 0.8, 0.6), ("c", 0.9, 0.2)):
        add(model, "sst2", random, selection="random")
        add(model, "sst2", hard)
    check = boards()[0]["ranking_check"]
    assert (check["tau"], [each["model"] for each in check["below_chance"]]) == (-1, ["c"])
    board = cli("leaderboard", "--home", "hard-bench").out.partition("\n\n")[0]
    assert board.splitlines()[1].endswith("hard-bench build sst2 --learnable --home hard-bench")
    page = (workspace.root / "leaderboard.html").read_text("utf-8")
    assert "leads" not in board and "a leads" not in page
    assert page.index("sst2 --learnable") < page.index("<table")
    add("a", "sst2", 0.6, selection="learnable")
    assert "--learnable" not in cli("leaderboard").out


def test_a_lead_against_an_order_that_is_noise_is_named_with_that_caveat(add, cli, workspace):
    for model, random, hard in (("a", 0.70, 0.9), ("b", 0.705, 0.7), ("c", 0.71, 0.6)):
        for seed in range(2):
            add(model, "sst2", random, selection="random", seed=seed)
            add(model, "sst2", hard, seed=seed)
    board = cli("leaderboard").out.partition("\n\n")[0]
    assert "do not differ beyond noise" in board.splitlines()[1] and "upside down" not in board
    page = (workspace.root / "leaderboard.html").read_text("utf-8")
    assert "a leads" in page and "within their noise" in page.partition("</summary>")[0]
    assert page.index("-1.00") < page.index("<table")


def test_dynascore_leaves_out_a_memory_that_was_the_whole_processes(add, boards):
    for model, accuracy, memory in (("a", 0.5, 10**9), ("b", 0.8, 2 * 10**9)):
        cost = Cost(seconds=1, test_rows_per_second=1 / accuracy, peak_memory_bytes=memory)
        add(model, "sst2", accuracy, cost=cost, method="fit")
    assert [each["name"] for each in boards()[0]["dynascore"]] == ["performance", "throughput"]


@pytest.mark.parametrize(("shared", "resampled"), [(False, "rows and seeds"), (True, None)])
def test_one_draw_for_all_questions_is_one_seed(add, boards, shared, resampled):
    for model, accuracy in (("a", 0.5), ("b", 0.9)):
        add(model, "sst2", accuracy, **prompted(shared_draw=shared))
    assert boards()[0]["resampled"] == resampled


def test_a_chat_template_for_some_models_is_pointed_out(add, boards):
    add("a", "sst2", 0.5, **prompted())
    add("b", "sst2", 0.9, **prompted(model={"chat_template": "c"}))
    assert "chat template" in boards()[0]["notes"][0]


def test_runs_are_found_where_compare_leaves_them(add, boards, monkeypatch):
    add("a", "sst2", 0.5)
    Path("below").mkdir()
    monkeypatch.chdir("below")
    assert means(boards()[0]) == {"a": 0.5}


def test_one_model_with_two_settings_is_two_rows(add, boards):
    for task in ("sst2", "rte"):
        add("a", task, 0.5, settings={"epochs": 1, "batch_size": 8})
        add("a", task, 0.9, settings={"epochs": 2, "batch_size": 8})
    add("b", "sst2", 0.9, settings={"epochs": 1})
    add("b", "rte", 0.9, settings={"epochs": 2})
    (board,) = boards()
    expected = {"a (epochs 2)": 0.9, "a (epochs 1)": 0.5}
    assert means(board) == expected | {"b": 0.9}


def test_an_own_method_that_was_tuned_for_each_task_is_one_row(add, boards):
    for c, task in enumerate(("sst2", "rte")):
        add("mine", task, 0.9, method="fit", settings={"params": {"c": c}})
    assert means(boards()[0]) == {"mine": 0.9}


def test_the_defaults_of_each_task_make_one_board_and_one_row(add, boards):
    add("bert", "sst2", 0.9, k=500, settings={"epochs": 20})
    add("bert", "wnli", 0.5, k=100, settings={"epochs": 50})
    (board,) = boards()
    assert means(board) == {"bert": 0.7} and "own shots" in board["title"]


def test_a_missing_task_leaves_no_average_until_it_is_left_out(add, boards, cli):
    add("a", "sst2", 0.5)
    add("a", "rte", 0.7)
    add("b", "sst2", 0.9)
    assert means(boards()[0]) == {"a": 0.6, "b": None}
    assert means(boards("--task", "SST-2")[0]) == {"b": 0.9, "a": 0.5}
    assert "rte, sst2" in cli("leaderboard", "--task", "qqp", status=2).err


def test_dynascore_takes_only_what_was_measured_alike(add, boards):
    def run(model, accuracy, speed, hardware):
        cost = Cost(seconds=1, test_rows_per_second=speed)
        add(model, "sst2", accuracy, {"hardware": hardware}, cost, broken=20)

    def metrics():
        return {metric["name"]: metric["values"] for metric in boards()[0]["dynascore"]}

    run("a", 0.5, 90, "CPU")
    run("b", 0.8, 30, "CPU")
    assert metrics() == {
        "performance": [0.8, 0.5],
        "throughput": [30, 90],
        "robustness": [0.7, 0.4],
    }
    run("b", 0.8, 900, "GPU")
    assert list(metrics()) == ["performance", "robustness"]
    assert "throughput" in boards()[0]["notes"][0]
    Path("models.csv").write_text("model,throughput\na,90\nb,30\n")
    (board,) = boards("--models", "models.csv")
    assert len(board["dynascore"]) == 3 and not board["notes"]


def test_a_table_of_facts_may_give_a_models_whole_name(add, boards):
    add("org/a", "sst2", 0.5)
    add("org/b", "sst2", 0.8)
    Path("models.csv").write_text("model,throughput\norg/a,90\nb,30\n")
    assert boards("--models", "models.csv")[0]["dynascore"][1]["values"] == [30, 90]


def test_before_and_after_holds_only_models_that_were_fine_tuned_alike(add, boards):
    for model, before, after, epochs in (("a", 0.8, 0.6, 3), ("b", 0.5, 0.9, 3), ("c", 0.6, 1, 9)):
        add(model, "sst2", before, **prompted())
        add(model, "sst2", after, settings={"epochs": epochs, "pretrained": True})
    board = boards()[0]
    found = board["before_tuning"]
    assert "settings differ" in board["notes"][0]
    shifts = [(s["model"], s["mean_before"], s["mean_after"]) for s in found["shifts"]]
    assert (
        shifts == [("b (fine-tuned)", 0.5, 0.9), ("a (fine-tuned)", 0.8, 0.6)]
        and found["tau"] == -1
    )


def test_before_comes_from_the_usual_prompts_and_from_a_presets_checkpoint(add, boards):
    for preset, checkpoint in (("gpt2", "gpt2"), ("roberta", "roberta-base")):
        add(preset, "sst2", 0.9, settings={"pretrained": True})
        add(checkpoint, "sst2", 0.1, **prompted(0, prompt="older"))
        add(checkpoint, "sst2", 0.2, {"limit": 40}, **prompted(0, questions="few"))
        add(checkpoint, "sst2", 0.3, **prompted(4))
        add(checkpoint, "sst2", 0.5, **prompted(0))
    shifts = boards()[0]["before_tuning"]["shifts"]
    assert {s["model"]: s["mean_before"] for s in shifts} == {
        "gpt2 (fine-tuned)": 0.5,
        "roberta": 0.5,
    }


def test_damaged_and_copied_runs_are_left_out_with_a_warning(add, boards, cli):
    folder = add("a", "sst2", 0.5)
    shutil.copytree(folder, folder.with_name("copy"))
    (add("b", "sst2", 0.9) / "predictions.parquet").write_bytes(b"cut")
    (add("c", "sst2", 0.9) / "run.json").write_text("{")
    assert cli("leaderboard").err.count("Left off the boards") == 3
    assert [(row["model"], row["seeds"]) for row in boards()[0]["rows"]] == [("a", 1)]


def test_real_runs_give_the_accuracy_that_their_experiment_did(standin, boards, cli, workspace):
    from hard_bench import experiment

    standin("rte")

    def fit(train):
        return lambda test: ["good" in text and "river" not in text for text in test["sentence1"]]

    found = experiment("rte", fit, name="rule", seeds=2, home=workspace.root).to_dict()["splits"]
    expected = {row["split"]: {"rule": round(row["accuracy"], 6)} for row in found}
    assert {board["setting"]["selection"]: means(board) for board in boards()} == expected
