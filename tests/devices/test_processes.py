"""Several processes, of which one has troubles that the first has not."""

import sys
from contextlib import chdir
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from launching import ROOT, free_port, run
from torch import nn

from hard_bench.errors import HardBenchWarning
from hard_bench.records.workspace import Workspace
from hard_bench.training import processes
from hard_bench.training.loop import may_skip_parameters


@pytest.fixture(scope="module")
def launched(tmp_path_factory):
    with chdir(folder := tmp_path_factory.mktemp("processes")):
        done = run(sys.executable, ROOT / "tests/two_unlike_processes.py", free_port())

    def lines(text):
        return [line for line in done.stderr.splitlines() if text in line]

    return SimpleNamespace(lines=lines, out=done.stdout, workspace=Workspace(folder / "hard-bench"))


def test_the_user_is_told_of_a_fallback_on_the_second_process(launched):
    (warning,) = launched.lines("one at a time")
    assert "Process 1" in warning and "no kernel for this GPU" in warning


def test_cublas_lack_of_memory_on_the_second_process_halves_its_batch_and_says_so(launched):
    (message,) = launched.lines("Out of memory")
    assert "Process 1" in message and not launched.lines("CUBLAS")


def test_a_warning_that_all_processes_have_appears_once(launched):
    assert len(launched.lines("fp16")) == 1


def test_a_task_that_one_process_cannot_reach_is_left_out_by_all(launched):
    (message,) = launched.lines("Left out cola")
    assert "process 1" in message and launched.workspace.task_names() == ["sst2"]


def test_pytorch_has_nothing_to_warn_of_in_a_launch(launched):
    assert not launched.lines("find_unused_parameters")
    assert launched.out.count("is still in the group: False") == 2


@pytest.mark.parametrize(
    ("extra", "skips"),
    [
        ({}, False),
        ({"frozen": nn.Linear(1, 1).requires_grad_(False)}, False),
        ({"pooler": nn.Linear(1, 1)}, True),
        ({"layerdrop": 0.1}, True),
        ({"experts": nn.ModuleList()}, True),
    ],
)
def test_processes_look_for_unused_parameters_only_if_a_model_may_have_some(extra, skips):
    model = nn.Linear(3, 2)
    for name, value in extra.items():
        setattr(model, name, value)
    inputs = SimpleNamespace(lengths=np.ones(4), batch=lambda _: {"input": torch.ones(1, 3)})
    assert may_skip_parameters(model, SimpleNamespace(inputs=inputs), torch.device("cpu")) == skips
    assert model.weight.grad is None


@pytest.mark.parametrize("count", [1, 2])
def test_several_processes_on_a_mac_use_its_cpu(monkeypatch, recwarn, count):
    def accelerator(cpu, **_):
        return SimpleNamespace(num_processes=count, device=torch.device("cpu" if cpu else "mps"))

    monkeypatch.setenv("WORLD_SIZE", str(count))
    monkeypatch.setattr(torch.accelerator, "is_available", lambda: True)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    monkeypatch.setattr(processes, "Accelerator", accelerator)
    assert processes.start().device.type == ("mps" if count == 1 else "cpu")
    assert sum(each.category is HardBenchWarning for each in recwarn) == count - 1
