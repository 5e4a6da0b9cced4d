"""How long scoring each of the paper's tasks would take, projected from one typical batch."""

from functools import partial

import numpy as np
import torch
from datasets import Dataset
from measuring import print_table
from timing import default_device, seconds, setting
from torch import Tensor

from hard_bench.catalog import Task, paper_tasks
from hard_bench.errors import HardBenchError
from hard_bench.kinds.image_examples import ImageExamples
from hard_bench.models.classifier import Classifier
from hard_bench.models.loading import load_classifier
from hard_bench.scoring import Scorer
from hard_bench.sources import built_in
from hard_bench.training.memory import token_budget

SAMPLE = 2000
# A CPU gains little from more, and eight full batches would take a minute.
CPU_TOKENS = 640
GPU_TOKENS = 16384


def sample_of(task: Task) -> tuple[Dataset, str]:
    try:
        rows, note = built_in.read_glue(task, task.train.name), ""
    except HardBenchError:
        rows, note = built_in.read_glue(task, next(iter(task.tests.values())).name), " (validation)"
    return rows.select(np.sort(np.random.default_rng(0).permutation(len(rows))[:SAMPLE])), note


def typical_batch(
    task: Task, model: Classifier, device: torch.device
) -> tuple[dict[str, Tensor], str]:
    """Random values, which take as long as real ones, and a description of a row."""
    if task.image:
        side = task.image.size
        patches = (side // 8) ** 2
        images = ImageExamples(
            lambda rows: torch.randn(len(rows), 3, side, side), np.array([patches])
        )
        size = token_budget(model, images, device) // patches
        return images.batch(np.arange(size)), f"{side}×{side} pixels"
    rows, note = sample_of(task)
    length = round(model.encode(rows, columns=task.inputs).lengths.mean())
    tokens = CPU_TOKENS if device.type == "cpu" else GPU_TOKENS
    ids = torch.randint(1000, 2000, (tokens // length, length))
    return {"input_ids": ids}, f"{length} tokens{note}"


def duration(time: float) -> str:
    for unit, size in (("h", 3600), ("min", 60)):
        if time >= 1.5 * size:
            return f"{time / size:.{1 if time < 10 * size else 0}f} {unit}"
    return f"{time:.0f} s"


def print_projections(device: torch.device) -> None:
    rows, loaded = [], {}
    for task in paper_tasks():
        # The text tasks' predictors differ only in their heads, so one serves for all.
        key = task.name if task.image else task.predictor.model
        if key not in loaded:
            model = load_classifier(task.predictor.model, task, seed=0).to(device)
            loaded[key] = model, Scorer(model)
        model, scorer = loaded[key]
        inputs, size = typical_batch(task, model, device)
        labels = torch.zeros(len(next(iter(inputs.values()))), dtype=torch.long)
        # A scorer's first batch holds its checks.
        times = 10 if task.image or device.type != "cpu" else 1 if rows else 2
        each = min(seconds(partial(scorer, inputs, labels), device) for _ in range(times))
        total = duration(each / len(labels) * task.train.rows)
        rows.append([task.name, f"`{task.predictor.model}`", f"{task.train.rows:,}", size, total])
    print_table(["Task", "Predictor", "Rows", "Mean size", "Projected scoring time"], rows)


if __name__ == "__main__":
    torch.set_num_threads(1)
    print(setting(chosen := torch.device(default_device())))
    print_projections(chosen)
