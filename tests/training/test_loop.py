import copy
from dataclasses import replace
from itertools import combinations
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from tiny_models import text_model

from hard_bench import HardBenchError
from hard_bench.models.loading import load_classifier
from hard_bench.records.recipe import Recipe
from hard_bench.scoring.difficulty import Dynamics
from hard_bench.sources import open_source
from hard_bench.training import loop, processes
from hard_bench.training.batches import split_by_length
from hard_bench.training.loop import Job, epoch_order, fit, learning_rate


def prepared(task, model, recipe):
    source = open_source(task)
    classifier = load_classifier(model, task, 0)
    return classifier, Job(
        classifier.encode(source.train), source.labels, len(task.labels), recipe, 7
    )


@pytest.mark.parametrize("optimizer", ["adam", "adamw", "sgd"])
def test_splitting_by_length_leaves_the_update_of_a_plain_loop(
    standin, tmp_path, monkeypatch, optimizer
):
    recipe = Recipe(
        epochs=2, batch_size=12, learning_rate=0.01, optimizer=optimizer, weight_decay=0.1
    )
    ours, job = prepared(
        standin("rte", train_rows=30), text_model(tmp_path / "m", dropout=0), recipe
    )
    plain = copy.deepcopy(ours).train()
    monkeypatch.setattr(loop, "cost_of_a_pass", lambda *_: 2)
    assert len(split_by_length(np.arange(12), job.inputs.lengths, 2)) > 2
    fit(ours, job)

    kinds = {"adam": torch.optim.Adam, "adamw": torch.optim.AdamW, "sgd": torch.optim.SGD}
    options = {"momentum": 0.9} if optimizer == "sgd" else {}
    stepper = kinds[optimizer](plain.parameters(), 0.01, weight_decay=0.1, **options)
    for epoch in range(2):
        for rows in np.split(epoch_order(30, 7, epoch), [12, 24]):
            logits = plain(**job.inputs.batch(rows))
            torch.nn.functional.cross_entropy(logits, torch.tensor(job.labels[rows])).backward()
            stepper.step()
            stepper.zero_grad()
    # Logits, not weights: Adam magnifies the rounding noise of gradients that are truly zero.
    everything = job.inputs.batch(np.arange(30))
    torch.testing.assert_close(ours(**everything), plain.eval()(**everything), atol=1e-5, rtol=1e-3)


@pytest.mark.parametrize(("task", "model"), [("rte", "gpt2"), ("cifar10", "resnet18")])
def test_a_resumed_run_equals_an_unbroken_one(standin, tmp_path, monkeypatch, task, model):
    model = text_model(tmp_path / "m", model) if task == "rte" else model
    recipe = Recipe(epochs=2, batch_size=2, learning_rate=0.01, schedule="linear")
    unbroken, job = prepared(standin(task, train_rows=4), model, recipe)
    killed, resumed = copy.deepcopy(unbroken), copy.deepcopy(unbroken)
    expected = fit(unbroken, job)

    job = replace(job, checkpoint=tmp_path / "checkpoint")
    results = iter([{}])
    with monkeypatch.context() as patch, pytest.raises(StopIteration):
        patch.setattr(loop, "CHECKPOINT_SECONDS", -1)
        fit(killed, replace(job, after_epoch=lambda: next(results)))
    steps = []
    resumed.register_forward_hook(lambda *_: steps.append(1))
    assert fit(resumed, job).epoch_losses == expected.epoch_losses
    assert len(steps) == 1
    torch.testing.assert_close(resumed.state_dict(), unbroken.state_dict(), atol=0, rtol=0)


def test_watching_decoding_ahead_and_reading_losses_late_change_nothing(
    standin, tmp_path, monkeypatch
):
    recipe = Recipe(epochs=2, batch_size=2, learning_rate=0.01)
    plain, job = prepared(standin("rte", train_rows=9), text_model(tmp_path / "m"), recipe)
    watched, dynamics = copy.deepcopy(plain), Dynamics(9, torch.device("cpu"))
    expected = fit(plain, job)
    monkeypatch.setitem(loop._STEPS_PER_READING, "cpu", 3)
    job = replace(job, inputs=replace(job.inputs, decodes=True), watcher=dynamics)
    position = fit(watched, job)
    assert (position.step, position.epoch_losses) == (10, expected.epoch_losses)
    torch.testing.assert_close(watched.state_dict(), plain.state_dict(), atol=0, rtol=0)
    assert dynamics.state["visits"].tolist() == [2] * 9


@pytest.mark.parametrize("mix", ["mixup", "cutmix"])
def test_mixing_blends_images_and_labels_alike(mix):
    labels = torch.arange(4)
    images = torch.eye(4)[:, :, None, None].expand(4, 4, 32, 32).clone()
    recipe = Recipe(epochs=1, batch_size=4, learning_rate=1, mix=mix)
    torch.manual_seed(1)
    mixed, targets = loop._mix(images, labels, Job(None, None, 4, recipe, 0))
    assert 0 < targets.max() < 1
    torch.testing.assert_close(mixed.mean(dim=(2, 3)), targets)


def test_divergence_is_an_error(standin):
    recipe = Recipe(epochs=5, batch_size=4, learning_rate=1e20, optimizer="sgd")
    with pytest.raises(HardBenchError, match="diverged"):
        fit(*prepared(standin("cifar10", train_rows=8), "ffn", recipe))


def test_an_optimizer_that_does_not_fit_in_memory_is_an_error(standin, monkeypatch):
    monkeypatch.setattr(torch.optim.Adam, "_init_group", lambda *_: torch.empty(2**58))
    recipe = Recipe(epochs=1, batch_size=4, learning_rate=1e-3)
    with pytest.raises(HardBenchError, match="out of memory"):
        fit(*prepared(standin("cifar10", train_rows=4), "ffn", recipe))


def test_batch_norm_that_gpus_share_computes_what_it_did():
    from timm.layers import BatchNormAct2d

    model = torch.nn.Sequential(torch.nn.BatchNorm2d(3), BatchNormAct2d(3))
    images = torch.randn(4, 3, 2, 2, generator=torch.Generator().manual_seed(0))
    expected, names = model(images), list(model.state_dict())
    processes.share_batch_norm(model, SimpleNamespace(device=torch.device("cuda"), num_processes=2))
    assert all(isinstance(layer, torch.nn.SyncBatchNorm) for layer in model)
    assert torch.equal(model(images), expected) and list(model.state_dict()) == names


@pytest.mark.parametrize("schedule", ["linear", "halving", "one_cycle"])
def test_a_schedule_equals_pytorchs(schedule):
    optimizer = torch.optim.SGD([torch.zeros(1, requires_grad=True)], 0.1)
    schedulers = torch.optim.lr_scheduler
    scheduler = {
        "linear": lambda: schedulers.LinearLR(optimizer, 1, 0, 150),
        "halving": lambda: schedulers.MultiStepLR(optimizer, [60, 120], 0.5),
        "one_cycle": lambda: schedulers.OneCycleLR(optimizer, 0.1, 150),
    }[schedule]()
    recipe = Recipe(epochs=50, batch_size=1, learning_rate=0.1, schedule=schedule)
    for index in range(150):
        assert learning_rate(recipe, index, 3) == pytest.approx(scheduler.get_last_lr()[0])
        optimizer.step()
        scheduler.step()


@settings(derandomize=True, deadline=None, database=None)
@given(st.lists(st.integers(1, 40), min_size=1, max_size=7), st.integers(0, 30))
def test_passes_cover_a_batch_at_the_least_cost(lengths, pass_cost):
    lengths = np.array(lengths)
    rows = np.arange(len(lengths))

    def cost(passes):
        return sum(len(part) * lengths[part].max() + pass_cost for part in passes)

    cuts = (cut for count in rows for cut in combinations(rows[1:], count))
    passes = split_by_length(rows, lengths, pass_cost)
    assert sorted(np.concatenate(passes)) == list(rows)
    assert cost(passes) == min(cost(np.split(lengths.argsort(), cut)) for cut in cuts)


def test_two_copies_that_each_believe_they_are_alone_are_an_error(monkeypatch):
    processes.start()
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.raises(HardBenchError, match="2 processes were started"):
        processes.start()


@pytest.mark.parametrize("name", ["FSDP", "DeepSpeed", "Megatron-LM"])
def test_a_launcher_that_would_shard_the_model_is_refused(monkeypatch, name):
    monkeypatch.setenv(f"ACCELERATE_USE_{name.upper().replace('-', '_')}", "true")
    with pytest.raises(HardBenchError, match=f"set to use {name}"):
        processes.start()


@pytest.mark.parametrize(
    ("users", "ours", "threads"), [(None, "1", [7]), ("1", "1", []), (None, "3", [])]
)
def test_a_launch_takes_its_share_of_the_cores_unless_the_user_chose(
    monkeypatch, users, ours, threads
):
    found = []
    monkeypatch.setenv("ACCELERATE_DYNAMO_BACKEND", "NO")
    monkeypatch.setenv("OMP_NUM_THREADS", ours)
    monkeypatch.setattr("psutil.Process.environ", lambda _: {"OMP_NUM_THREADS": 1} if users else {})
    monkeypatch.setattr(processes, "share_of_cores", lambda: 7)
    monkeypatch.setattr(torch, "set_num_threads", found.append)
    processes.start()
    assert found == threads
