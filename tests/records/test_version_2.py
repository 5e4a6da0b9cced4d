"""`version_2/` is a workspace that the release `bdfdff2` made from made-up rows. Never remake it.

It has texts, images, chats, a task of the harness and runs of every method. `version_2_beside/`
has that task's own files, some files that `register` wrote, and in `figures.jsonl` the accuracies
and gaps that the release printed. Only paths were edited: PACKAGE and PROJECT stand for folders.
"""

import json
import shutil
from pathlib import Path

import pytest
from datasets import get_dataset_config_names, load_dataset
from simulated_runs import stored_runs

import hard_bench
from hard_bench.records.judgements import Judgements, Suspects
from hard_bench.records.scores import Scores
from hard_bench.records.toxicity import ToxicRows
from hard_bench.records.verdicts import Verdict
from hard_bench.records.versioned import read_records

HERE = Path(__file__).parent
BESIDE = HERE / "version_2_beside"
FIGURES = [json.loads(line) for line in (BESIDE / "figures.jsonl").read_text().splitlines()]

pytestmark = pytest.mark.filterwarnings("ignore::hard_bench.HardBenchWarning")


@pytest.fixture(autouse=True)
def _stored(workspace):
    shutil.copytree(HERE / "version_2", workspace.root)
    shutil.copytree(BESIDE / "quiz-task", "quiz-task")


def stored_rows(task):
    splits = json.loads((HERE / f"version_2/splits/{task}.json").read_text())["splits"]
    return {name: split["rows"] for name, split in splits.items()}


def test_it_verifies_and_every_config_loads(cli):
    cli("verify")
    configs = get_dataset_config_names("hard-bench")
    assert len(configs) == 28 and all(hard_bench.load(config) for config in configs)
    learnable = load_dataset("hard-bench", "notes_learnable")["train"]
    assert learnable["row"][:] == stored_rows("notes")["learnable"]


@pytest.mark.parametrize("task", ["notes", "photos", "chats", "quiz"])
def test_a_build_chooses_the_same_rows(cli, task):
    cli("build", task)
    for name, rows in stored_rows(task).items():
        # Two reviewers gave row 7 different labels, which that release took for agreement.
        if not name.endswith("_reviewed"):
            assert hard_bench.load(f"{task}_{name}")["train"]["row"][:] == rows
    cli("verify", task)


def test_its_scores_judgements_suspects_and_toxic_rows_open(workspace):
    root = workspace.root
    assert [Scores.read(path).table.num_rows for path in root.glob("scores/notes/*")] == [90] * 3
    approved = Judgements.read(root / "judgements/notes.parquet").approved
    assert approved[stored_rows("notes")["learnable"]].all()
    assert sorted(len(Suspects.read(path).flagged) for path in root.glob("suspects/*")) == [45, 90]
    assert ToxicRows.read(root / "toxicity/notes.json").classifier.endswith("LABEL_1")


def test_labels_that_both_reviewers_chose_are_corrected(cli, workspace):
    assert len(read_records(workspace.verdicts_path("notes"), Verdict)) == 14
    cli("export", "notes", "clean.jsonl", "--clean", "--split", "test")
    rows = map(json.loads, Path("clean.jsonl").read_text().splitlines())
    labels = {row["text"]: row["label"] for row in rows}
    # It was given as neutral.
    assert labels["sings green the boats bad bad"] == "unhappy"


def test_its_runs_open_with_the_accuracies_that_were_printed(workspace):
    runs = stored_runs(workspace.runs_dir)
    by_name = {run.record.spec.name: run for run in runs}
    assert sorted(by_name) == sorted(path.name for path in workspace.runs_dir.iterdir())
    methods = {"train", "lora", "probe", "zero-shot", "majority", "fit", "harness"}
    assert {run.record.spec.method for run in runs} == methods
    for printed in (each for each in FIGURES if {"runs", "accuracy"} <= each.keys()):
        answers = [by_name[name].predictions["test", "original"] for name in printed["runs"]]
        right = [(each.probabilities.argmax(1) == each.labels).mean() for each in answers]
        assert sum(right) / len(right) == pytest.approx(printed["accuracy"])


def test_its_ladder_stands(cli):
    (ladder,) = json.loads(cli("leaderboard", "--json").out)["submissions"]
    standing = [(each["team"], round(45 * each["accuracy"])) for each in ladder["teams"]]
    assert standing == [("red", 42), ("blue", 35)]


def test_its_registered_task_files_still_make_prompts():
    from lm_eval.tasks import TaskManager

    Path("registered").mkdir()
    for path in (BESIDE / "registered").iterdir():
        text = path.read_text().replace("PACKAGE", str(HERE.parents[1]))
        Path("registered", path.name).write_text(text.replace("PROJECT", str(Path.cwd())))
    manager = TaskManager(include_path="registered", include_defaults=False)
    assert "hardbench_sst2" in manager.all_tasks
    questions = {"notes": 45, "notes_learnable": 45, "notes_hardtest": 12, "quiz": 12}
    for name, count in questions.items():
        (task,) = manager.load([f"hardbench_{name}"])["tasks"].values()
        task.set_fewshot_seed(seed=0)
        task.build_all_requests()
        assert len({request.doc_id for request in task.instances}) == count


def test_every_accuracy_and_gap_is_what_that_release_printed(cli):
    report = json.loads(cli("report", "--json").out)
    assert report["left_out"] == []
    sides = [
        side
        for task in report["tasks"]
        for result in task["results"]
        for step in result["curve"]
        for side in step["selections"].values()
    ]
    now = {tuple(side["runs"]): side for side in sides}
    printed = [each for each in FIGURES if each.get("runs") and tuple(each["runs"]) in now]
    assert {tuple(each["runs"]) for each in printed} == now.keys() and len(now) == 18
    for then in printed:
        side, outcome = now[tuple(then["runs"])], "loss" if "loss" in then else "accuracy"
        assert side[outcome] == pytest.approx(then[outcome], abs=1e-12)
        gap, earlier = (each["gap"] and each["gap"]["value"] for each in (side, then))
        assert gap == pytest.approx(earlier, abs=1e-12)
