"""Checks of whole `regenerate` commands: killed and resumed, and on several processes."""

import csv
import os
import signal
import sys
from functools import cache
from importlib import import_module
from typing import Any

import forked
import numpy as np
import torch
from accelerate.utils import check_cuda_p2p_ib_support
from training import weights

from gpu_checks.bench import Bench, texts
from gpu_checks.figures import Figures, Results, exact_norms, norm_errors, update_figures
from hard_bench.models.classifier import Classifier
from hard_bench.models.loading import load_classifier
from hard_bench.records.scores import Scores
from hard_bench.records.workspace import Workspace
from hard_bench.sources import open_source
from hard_bench.splits.tasks import find_task

_LAUNCH_SECONDS = 180


def resume(bench: Bench) -> Results:
    """Kills a run in training, and again in scoring. It must end as an unbroken one does."""
    (whole,) = _unbroken(bench).events
    steps, batches = whole.count("step"), whole.count("batch")
    troubles = [forked.Trouble(0, steps - 3, among="step")]
    troubles.append(forked.Trouble(0, forked.SAVED_EVERY + 1, among="batch"))
    killed = [_text_run(bench, "killed", trouble=trouble) for trouble in troubles]
    for outcome in killed:
        if outcome.statuses != [-signal.SIGKILL]:
            raise RuntimeError(f"A run ended before it was killed:\n{outcome.output[-3000:]}")
    last = finished(_text_run(bench, "killed"))
    events = [event for outcome in (*killed, last) for event in outcome.events[0]]
    redone = {"steps": events.count("step") - steps, "batches": events.count("batch") - batches}
    # At most the last epoch of five, and the one batch after the last shard.
    is_kept = redone["steps"] < steps / 5 and redone["batches"] <= 1
    yield "saved work is kept", {"redone": redone, "passed": is_kept}
    yield "the predictor", _predictor_figures(bench, "killed")
    yield "the scores", _stored_errors(bench, "killed", "texts")


def processes(bench: Bench) -> Results:
    """One process for each GPU, joined by NCCL. Without a GPU, two that are joined by Gloo."""
    on_gpu = bench.device.type == "cuda"
    options = {"processes": torch.cuda.device_count() if on_gpu else 2, "in_group": True}
    if on_gpu and not check_cuda_p2p_ib_support():  # As `accelerate launch` would.
        os.environ.update(NCCL_P2P_DISABLE="1", NCCL_IB_DISABLE="1")
    outcome = finished(_text_run(bench, "group", **options))
    backends = [events[0] for events in outcome.events]
    expected = ["nccl" if on_gpu else "gloo"] * options["processes"]
    yield "the group", {"backends": backends, "passed": backends == expected}
    yield "the predictor", _predictor_figures(bench, "group")
    yield "the scores", _stored_errors(bench, "group", "texts")
    model = bench.size.launched_image_model
    finished(
        launch(bench, "images", ["digits", "--predictor", model, "--no-pretrained"], **options)
    )
    yield f"the scores of {model}", _stored_errors(bench, "images", "digits")


def launch(bench: Bench, home: str, flags: list, **options: Any) -> forked.Outcome:
    # A fork saves the imports, but cannot use CUDA, and is not safe on macOS.
    forks = bench.device.type == "cpu" and sys.platform == "linux"
    for name in (*forked.PRELOADED, "transformers.models.bert.modeling_bert") if forks else ():
        import_module(name)
    arguments = [*flags, "--home", bench.folder / home]
    method = "fork" if forks else "spawn"
    return forked.launch(arguments, start_method=method, seconds=_LAUNCH_SECONDS, **options)


def _text_run(bench: Bench, home: str, **options: Any) -> forked.Outcome:
    """`regenerate` with BERT on a table of texts: 35 steps, and then several batches."""
    if not (table := bench.folder / "texts.csv").is_file():
        with table.open("w", newline="") as file:
            rows = ((row["sentence"], "ab"[row["label"]]) for row in texts(500, (16, 64)))
            csv.writer(file).writerows([("text", "label"), *rows])
    flags = [table, "--predictor", bench.model("bert"), "--epochs", 5, "--batch-size", 64]
    return launch(bench, home, [*flags, "--learning-rate", 2e-5, "--no-pretrained"], **options)


@cache
def _unbroken(bench: Bench) -> forked.Outcome:
    """One process's run, with which the others are compared."""
    return finished(_text_run(bench, "unbroken"))


def finished(outcome: forked.Outcome) -> forked.Outcome:
    """The outcome of a launch that has ended well, with no fallback in the scorer."""
    if any(outcome.statuses) or "at a time" in outcome.output:
        raise RuntimeError(f"A run ended with {outcome.statuses}:\n{outcome.output[-3000:]}")
    return outcome


def _trained(bench: Bench, home: str, task: str) -> Classifier:
    workspace = Workspace(bench.folder / home)
    return load_classifier(str(workspace.predictor_dir(task)), find_task(workspace, task), 0)


def _predictor_figures(bench: Bench, home: str) -> Figures:
    """How far a text run's training is from the unbroken run's."""
    _unbroken(bench)
    start = weights(bench.classifier("bert"))
    found, expected = (weights(_trained(bench, each, "texts")) for each in (home, "unbroken"))
    return update_figures(found - start, expected - start)


def _stored_errors(bench: Bench, home: str, task: str) -> Figures:
    """A run's stored norms against plain autograd with its predictor, on some rows."""
    workspace, classifier = Workspace(bench.folder / home), _trained(bench, home, task)
    source = open_source(find_task(workspace, task))
    rows = np.linspace(0, len(source.train) - 1, 32).astype(np.int64)
    inputs = classifier.encode(source.train.select(rows)).batch(np.arange(len(rows)))
    exact = exact_norms(classifier.to(bench.device), inputs, torch.tensor(source.labels[rows]))
    stored = Scores.read(workspace.scores_path(task, "local")).values("gradnorm")[rows]
    return norm_errors(torch.from_numpy(stored), exact, "float32")
