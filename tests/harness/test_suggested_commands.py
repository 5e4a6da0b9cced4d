"""The `lm_eval` line that the report prints, pasted into a shell."""

import json
import os
import subprocess
from pathlib import Path

import pytest
from launching import BIN, ROOT, python_path
from standins import build_standin

HOME = "my work"


@pytest.fixture
def paste(private_harness):
    """Runs a line as a user would, with a harness that has none of Hard-Bench's tasks."""
    places = {
        "PATH": os.pathsep.join([str(BIN), os.environ["PATH"]]),
        "PYTHONPATH": python_path(private_harness(), ROOT),
    }

    def run(line):
        done = subprocess.run(
            line, shell=True, env=os.environ | places, capture_output=True, text=True, timeout=600
        )
        assert done.returncode == 0, f"{line}\n{done.stderr[-4000:]}"

    return run


def test_the_suggested_line_measures_what_was_missing(
    command, evaluate, paste, tmp_path, monkeypatch
):
    monkeypatch.setattr("hard_bench.harness.registration.harness_dir", lambda: tmp_path / "bare")
    build_standin("sst2", Path(HOME).absolute(), tmp_path / "mirror", test_rows=12)
    with monkeypatch.context() as patch:
        patch.setenv("HARD_BENCH_HOME", HOME)
        evaluate("hardbench_sst2", "hardbench_sst2_random", out="results")
    command("compare", "results", "--home", HOME)

    def reported():
        (task,) = json.loads(command("report", "--json", "--home", HOME))["tasks"]
        (result,) = task["results"]
        return result

    missing = reported()["parts"]["robustness"]
    assert missing["status"] == "not measured"
    paste(missing["command"])
    assert reported()["parts"]["robustness"]["status"] == "measured"
