"""The README's first screen and the notebook work as they are written."""

import os
import re
import sys
from pathlib import Path

import nbformat
import pytest
from launching import BIN, ROOT, python_path, run
from nbclient import NotebookClient
from tiny_models import language_model

from hard_bench.harness import registration


def test_the_readmes_three_calls_work_in_their_order(
    mirror, private_harness, workspace, monkeypatch
):
    if not (BIN / "activate").is_file():
        pytest.skip("needs a virtual environment, such as the one that `make setup` makes")
    block = re.findall(r"```sh\n(.*?)```", (ROOT / "README.md").read_text("utf-8"), re.DOTALL)[1]
    # What `make run` leaves in a clone. A folder of the model's name stands in for its download.
    Path(".venv").symlink_to(sys.prefix)
    Path("regenerate.py").symlink_to(ROOT / "regenerate.py")
    language_model("distilgpt2")
    site = private_harness()
    monkeypatch.setattr(registration, "harness_dir", lambda: site / "lm_eval/tasks")
    registration.register(workspace, registration.default_dir())

    printed = run("bash", "-e", "-c", block, env={"PYTHONPATH": python_path(site, ROOT)}).stdout

    assert workspace.task_names() == ["digits", "sst2"]
    assert re.findall(r"num_rows: (\d+)", printed) == ["1000", "872"]
    assert re.search(r"hardbench_sst2 *\|.*\| *16\|acc ", printed)


def test_the_notebook_ends_with_a_table_and_a_plot(monkeypatch):
    monkeypatch.setenv("PATH", f"{BIN}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("IPYTHONDIR", str(Path.cwd()))
    notebook = nbformat.read(ROOT / "examples/quickstart.ipynb", as_version=4)
    NotebookClient(notebook, timeout=600).execute()

    table, plot = (cell.outputs[-1].data for cell in notebook.cells[-3:-1])
    accuracies = re.findall(r"^\w+ +([\d.]+) +[\d.]+ +([\d.]+)$", table["text/plain"], re.MULTILINE)
    assert len(accuracies) == 3 and all(float(hard) < float(easy) for easy, hard in accuracies)
    assert "image/png" in plot
