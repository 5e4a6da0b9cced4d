"""The `lm_eval` lines that `compare` and the report print, pasted into a shell."""

import json
import os
import shutil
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


def test_each_suggested_line_measures_what_was_missing(
    command, paste, tiny_model, tmp_path, monkeypatch
):
    monkeypatch.setattr("hard_bench.harness.registration.harness_dir", lambda: tmp_path / "bare")
    build_standin("sst2", Path(HOME).absolute(), tmp_path / "mirror", test_rows=12)
    # The example's model, for which Transformers takes a folder of that name.
    shutil.copytree(tiny_model, "distilgpt2")
    Path("results").mkdir()

    def reported():
        (task,) = json.loads(command("report", "--json", "--home", HOME))["tasks"]
        (result,) = task["results"]
        return result

    refusal = command("compare", "results", "--home", HOME, status=2)
    paste(refusal.partition("Make some with: ")[2].strip())
    (model,) = json.loads(command("compare", "results", "--json", "--home", HOME))["models"]
    assert model["tasks"][0]["selections"]["loss"]["gap"]

    missing = reported()["parts"]["robustness"]
    assert missing["status"] == "not measured"
    paste(missing["command"])
    assert reported()["parts"]["robustness"]["status"] == "measured"
