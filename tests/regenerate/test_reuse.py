"""What a run keeps of the last one: its settings, and its scores only where they are the same."""

import json
import shutil
from pathlib import Path

import pytest
from huggingface_hub import constants
from killing import killed_at
from own_datasets import text_rows, write_csv
from tiny_models import text_model

from hard_bench.records.scores import Scores
from hard_bench.regenerate import predictor, score_rows
from hard_bench.regenerate.local_edition import LocalEdition
from hard_bench.scoring import Scorer

TUNED = ("--epochs", 2, "--batch-size", 8, "--learning-rate", 0.01, "--seed", 3, "--k", 3)
TUNED += ("--exclude", "embeddings", "--max-length", 12, "--predictors", 2, "--score", "el2n")


@pytest.fixture
def model(standin, tmp_path):
    standin("rte", train_rows=16, k=4)
    return text_model(tmp_path / "model")


def stored(workspace, task="rte"):
    return Scores.read(workspace.scores_path(task, "local"))


def test_a_bare_run_keeps_the_settings_and_a_flag_changes_only_its_own(cli, model, workspace):
    cli("regenerate", "rte", "--predictor", model, *TUNED, "--lora")
    tuned, weights = workspace.record("rte"), workspace.predictor_dir("rte") / "model.safetensors"
    written = weights.stat().st_mtime_ns
    assert "already scored" in cli("regenerate").err
    assert (workspace.record("rte"), weights.stat().st_mtime_ns) == (tuned, written)

    cli("regenerate", "rte", "--epochs", 1)
    changed = workspace.record("rte")
    assert changed.origin.settings == {**tuned.origin.settings, "epochs": 1}
    assert (changed.origin.seed, changed.k, list(changed.splits)) == (3, 3, list(tuned.splits))

    cli("regenerate", "rte", "--predictor", model)
    plain = workspace.record("rte").origin
    assert (plain.seed, plain.settings["batch_size"], plain.settings["exclude"]) == (0, 64, [])


def test_each_task_keeps_its_own_settings_the_launchers_precision_too(
    cli, model, workspace, monkeypatch
):
    cli("regenerate", "digits", "--batch-size", 500, "--precision", "bfloat16")
    with monkeypatch.context() as launcher:
        launcher.setenv("ACCELERATE_MIXED_PRECISION", "bf16")
        cli("regenerate", "rte", "--predictor", model, "--no-pretrained")
    before = workspace.records()
    assert cli("regenerate").err.count("already scored") == 2
    assert workspace.records() == before


def test_new_rows_keep_what_was_chosen_and_get_their_own_defaults(cli, model, workspace):
    flags = ("--predictor", model, "--learning-rate", 0.01)
    cli("regenerate", write_csv("notes.csv", text_rows(200)), *flags)
    few = workspace.record("notes")
    cli("regenerate", write_csv("notes.csv", text_rows(600)))
    more = workspace.record("notes")
    assert more.origin.predictor == few.origin.predictor
    assert more.origin.settings["learning_rate"] == 0.01
    assert more.origin.settings["epochs"] < few.origin.settings["epochs"] and more.k > few.k


def test_scores_whose_predictors_folder_is_gone_are_left_as_they_are(cli, model, workspace):
    cli("regenerate", "rte", "--predictor", model)
    before = workspace.record("rte")
    shutil.rmtree(model)
    assert "Left as it is: rte" in cli("regenerate").err
    error = cli("regenerate", "rte", status=2).err
    cli(*error.rpartition("run: hard-bench")[2].split())
    assert workspace.record("rte") == before


def test_a_bare_run_does_not_train_the_kept_predictor_yet_further(cli, model, workspace):
    cli("regenerate", "rte", "--predictor", model)
    cli("regenerate", "rte", "--predictor", workspace.predictor_dir("rte"), "--epochs", 0)
    assert "already scored" in cli("regenerate").err
    cli("regenerate", "rte", "--epochs", 1)
    before = workspace.record("rte")
    assert "Left as it is: rte" in cli("regenerate").err
    assert workspace.record("rte") == before


def test_a_bare_run_loses_nothing_that_an_earlier_release_tuned(cli, workspace):
    shutil.copytree(Path(__file__).parents[1] / "records/version_2", workspace.root)
    before = workspace.records()
    assert cli("regenerate").err.count("Left as it is") == len(before) == 4
    assert workspace.records() == before


def test_a_hub_name_that_moves_to_new_weights_is_scored_anew(
    cli, model, workspace, tmp_path, monkeypatch
):
    def move_to(commit, **options):
        repository = tmp_path / "cache/models--someone--tiny"
        text_model(repository / "snapshots" / commit, **options)
        (repository / "refs").mkdir(exist_ok=True)
        (repository / "refs/main").write_text(commit)

    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    command = ("regenerate", "rte", "--predictor", "someone/tiny")
    move_to("a" * 40)
    cli(*command)
    first = stored(workspace)
    assert "already scored" in cli(*command).err

    move_to("b" * 40, initializer_range=0.1)
    with killed_at(Scorer, "__call__"):
        cli(*command)
    move_to("c" * 40, initializer_range=0.5)
    assert "already" not in cli("regenerate").err
    cli("regenerate", "rte", "--predictor", next(tmp_path.glob("**/ccc*")), "--home", "folder")
    expected = Scores.read(Path("folder/scores/rte/local.parquet"))
    assert stored(workspace).table == expected.table != first.table
    assert stored(workspace).origin.predictor_identity == f"commit:{'c' * 40}"


def test_unfinished_work_of_other_libraries_is_not_resumed(cli, model, monkeypatch):
    with killed_at(LocalEdition, "install"):
        cli("regenerate", "rte", "--predictor", model)
    monkeypatch.setattr("hard_bench.regenerate.settings.library_versions", lambda: {"torch": "9"})
    assert "already" not in cli("regenerate", "rte", "--predictor", model).err


def test_a_function_is_run_again_unless_the_user_vouches_for_it(cli, model, workspace, monkeypatch):
    def scales(scale, *flags):
        Path("scale.json").write_text(json.dumps(scale))
        cli("regenerate", "rte", "--predictor", model, "--score", "mine.py:f", *flags)
        return set(stored(workspace).values("f"))

    Path("mine.py").write_text(
        "import json, pathlib\n"
        "f = lambda _, labels: 0 * labels + json.loads(pathlib.Path('scale.json').read_text())\n"
    )
    assert [scales(1), scales(2), scales(3, "--reuse")] == [{1}, {2}, {2}]
    monkeypatch.setattr(predictor, "token_budget", lambda *_: 100)
    monkeypatch.setattr(score_rows, "SHARD_SECONDS", -1)
    for seed, flags, expected in ((1, (), {5}), (2, ("--reuse",), {4, 5})):
        with killed_at(Scorer, "__call__", 2):
            scales(4, "--seed", seed)
        assert scales(5, "--seed", seed, *flags) == expected
