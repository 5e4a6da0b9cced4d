"""The real `accelerate launch`, on one process and on two."""

import json

import numpy as np
import psutil
import pytest
from accelerate.commands.launch import launch_command, launch_command_parser
from datasets import load_dataset
from launching import BIN, ROOT, launch
from simulated_runs import stored_runs
from tiny_models import text_model

import hard_bench
from hard_bench.records.workspace import Workspace
from hard_bench.splits.build import build_task

SCRIPT = ROOT / "regenerate.py"


def test_with_no_arguments_it_makes_digits_on_all_cores():
    done = launch(SCRIPT, env={"OMP_NUM_THREADS": None})
    assert load_dataset("hard-bench", "digits_loss").num_rows == {"train": 100, "test": 500}
    cores = min(psutil.cpu_count(logical=False), len(psutil.Process().cpu_affinity()))
    assert f"1 CPU process with {cores} thread" in done.stderr


def test_the_example_file_leaves_the_number_of_processes_to_the_user():
    flags = ["--config_file", str(ROOT / "examples/launch/multi_gpu.yaml"), str(SCRIPT)]
    with pytest.raises(ValueError, match="--num_processes"):
        launch_command(launch_command_parser().parse_args(flags))


def test_two_processes_train_and_select_as_one_does(cli, workspace):
    # 1,297 rows are odd, and batches of 48 leave a last one that is a single row.
    # At the default rate, one ReLU that rounding tips over grows into a visible difference.
    flags = ("digits", "--batch-size", 48, "--learning-rate", 1e-4)
    assert "2 CPU processes" in launch(SCRIPT, *flags, processes=2).stderr
    two, splits = hard_bench.load("digits_scores")["train"][:], workspace.record("digits").splits

    cli("regenerate", "digits", "--predictor", workspace.predictor_dir("digits"), "--epochs", 0)
    assert hard_bench.load("digits_scores")["train"][:] == two
    assert workspace.record("digits").splits == splits

    # The global batch is the same, so training alone gives the same predictor up to rounding.
    cli("regenerate", *flags, "--predictor", "ffn")
    np.testing.assert_allclose(
        hard_bench.load("digits_scores")["train"]["loss"], two["loss"], atol=2e-3
    )


def test_train_on_two_processes_gives_the_probabilities_of_one(cli, standin, tmp_path):
    # Under a name that the catalog lacks, another process takes the task from its record.
    task = standin("mnli").model_copy(update={"name": "mine"})
    (standin.mirror / "glue/mnli").rename(standin.mirror / "glue/mine")
    model = text_model(tmp_path / "model", dropout=0)
    for home in ("one", "two"):
        build_task(Workspace(tmp_path / home), task)
    command = ("train", "mine", "--model", model, "--seeds", 1, "--epochs", 2, "--batch-size", 7)
    command += ("--learning-rate", 0.003, "--splits", "loss", "--protocol", "paper", "--json")
    cli(*command, "--home", tmp_path / "one")
    done = launch(
        "--no_python", BIN / "hard-bench", *command, "--home", tmp_path / "two", processes=2
    )
    assert len(json.loads(done.stdout)["splits"]) == 2
    ((one,), (two,)) = (stored_runs(tmp_path / home / "runs") for home in ("one", "two"))
    assert one.record.spec == two.record.spec
    for key, part in one.predictions.items():
        np.testing.assert_allclose(
            two.predictions[key].probabilities, part.probabilities, atol=1e-4
        )
