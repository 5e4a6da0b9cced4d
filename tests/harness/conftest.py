"""One real `lm_eval` call over every task, on stand-in data, shared by the tests that read it."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
import typer
from launching import python_path, run_here
from standins import build_standin

from hard_bench.catalog import TASKS
from hard_bench.cli.harness import compare, register


@pytest.fixture(scope="session")
def cli():
    """Calls a command. A user's mistake is raised."""
    app = typer.Typer()
    app.command()(compare)
    app.command()(register)
    return lambda *args: app([str(arg) for arg in args], standalone_mode=False)


@pytest.fixture
def command(capsys, monkeypatch):
    """Runs any command here. Gives what it printed, or if it should fail, its error."""

    def call(*arguments, status=0):
        output = run_here(monkeypatch, capsys, *arguments, status=status)
        return output.err if status else output.out

    return call


@pytest.fixture(scope="session")
def home(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    for name in [task.name for task in TASKS.values() if task.family == "glue"]:
        build_standin(name, folder / "hard-bench", folder / "mirror", test_rows=24)
    return folder / "hard-bench"


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    from tiny_models import language_model

    return language_model(tmp_path_factory.mktemp("tiny"))


@dataclass
class Evaluation:
    folder: Path
    results: dict

    def samples(self, task):
        (path,) = self.folder.glob(f"*/samples_{task}_2*.jsonl")
        return [json.loads(line) for line in path.read_bytes().splitlines()]


@pytest.fixture(scope="session")
def evaluation(private_harness, home, tiny_model, tmp_path_factory):
    from hard_bench.harness.registration import register
    from hard_bench.records.workspace import Workspace

    site, folder = private_harness(), tmp_path_factory.mktemp("empty")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("hard_bench.harness.registration.harness_dir", lambda: site / "lm_eval/tasks")
        register(Workspace(home), site / "lm_eval/tasks/hardbench_registered")
    tasks = "hardbench,hardbench_gradnorm,hardbench_random,hardbench_*test,"
    tasks += "hardbench_*mismatched,hardbench_*mismatched_*m"
    command = [sys.executable, "-m", "lm_eval", "--model", "hf", "--tasks", tasks, "--log_samples"]
    command += ["--model_args", f"pretrained={tiny_model}", "--batch_size", "16"]
    done = subprocess.run(
        [*command, "--output_path", "out"],
        cwd=folder,
        env={**os.environ, "PYTHONPATH": python_path(site), "HARD_BENCH_HOME": str(home)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr[-4000:]
    (path,) = folder.glob("out/*/results_*.json")
    return Evaluation(folder / "out", json.loads(path.read_text()))


@pytest.fixture
def evaluate(home, tiny_model, monkeypatch):
    """The harness in this process, for what varies by flag. Given `out`, it saves as usual."""
    from harness_runs import run_harness

    from hard_bench.harness.registration import shipped_dir

    monkeypatch.setenv("HARD_BENCH_HOME", str(home))

    def run(*tasks, model_args=None, folder=None, **flags):
        if "base_url" not in (model_args or {}):
            model_args = {"pretrained": str(tiny_model), **(model_args or {})}
        return run_harness(tasks, folder or shipped_dir(), model_args, **flags)

    return run
