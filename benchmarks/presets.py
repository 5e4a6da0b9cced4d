"""Checks that each of the 11 presets builds, has its published size, and learns real rows.

    python benchmarks/presets.py [PRESET...] [--untrained PRESET...]

Each takes a few steps on a few hard rows of SST-2 or CIFAR-10, with its own optimizer and rate.
`--untrained` is for presets whose weights cannot be downloaded. It exits with 1 if any fails.
"""

import argparse
import sys

import numpy as np
import torch

import hard_bench
from hard_bench.catalog import Task, get_task
from hard_bench.models.classifier import Classifier
from hard_bench.models.loading import load_classifier
from hard_bench.models.presets import PRESETS, default_recipe
from hard_bench.training import processes
from hard_bench.training.loop import Job, fit

ROWS, STEPS = 4, 8
# Parameters as each library publishes them: image models at ImageNet's size with their 1,000-way
# head, text models without a task's head. The FFN's are worked out from the paper's layers.
PUBLISHED = {
    "transformer": 109_482_240,
    "bert": 109_482_240,
    "gpt2": 124_439_808,
    "roberta": 124_055_040,
    "t5": 109_628_544,
    "ffn": 8_413_048,
    "vgg16": 138_365_992,
    "resnet18": 11_689_512,
    "densenet121": 7_978_856,
    "vit": 86_567_656,
    "efficientnetv2": 21_458_488,
}
TEXT_HEADS = ("classifier.", "score.", "classification_head.")


def size(name: str) -> int:
    text = PRESETS[name].modality == "text"
    with torch.device("meta"):
        model = load_classifier(name, get_task("sst2" if text else "imagenet"), 0, pretrained=False)
    parameters = model.network.named_parameters()
    return sum(p.numel() for key, p in parameters if not (text and key.startswith(TEXT_HEADS)))


@torch.no_grad()
def loss(model: Classifier, job: Job) -> float:
    """With dropout off, but batch norm on the batch: a few steps cannot settle its statistics."""
    for module in model.modules():
        module.training = isinstance(module, torch.nn.BatchNorm2d)
    device = next(model.parameters()).device
    inputs = {key: value.to(device) for key, value in job.inputs.batch(np.arange(ROWS)).items()}
    return float(torch.nn.functional.cross_entropy(model(**inputs).cpu(), torch.tensor(job.labels)))


def losses(name: str, task: Task, pretrained: bool | None) -> tuple[float, float]:
    rows = hard_bench.load(f"{task.name}_loss")["train"].select(range(ROWS))
    model = load_classifier(name, task, 0, pretrained)
    recipe = default_recipe(name, task, task.k, pretrained).overridden(epochs=STEPS)
    job = Job(model.encode(rows), np.array(rows["label"][:]), len(task.labels), recipe, 0, name)
    before = loss(model, job)
    fit(model, job)
    return before, loss(model, job)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("presets", nargs="*", help="default: all")
    parser.add_argument("--untrained", nargs="+", default=[], choices=PRESETS, metavar="PRESET")
    options = parser.parse_args()
    if unknown := set(options.presets) - set(PRESETS):
        parser.error(f"there is no preset {unknown.pop()}; choose from {', '.join(PRESETS)}")
    processes.start()
    failed = False
    for name in options.presets or PRESETS:
        task = get_task("sst2" if PRESETS[name].modality == "text" else "cifar10")
        parameters = size(name)
        before, after = losses(name, task, False if name in options.untrained else None)
        good = parameters == PUBLISHED[name] and after < before
        failed |= not good
        figures = f"{parameters:>12,} parameters, loss {before:.3f} to {after:.3f}"
        print(f"{name:<15}{figures}  {'ok' if good else 'FAILED'}", flush=True)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
