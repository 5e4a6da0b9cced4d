"""Holds the scorer to plain autograd on the paper's 11 models and a Llama, all at full size.

    python benchmarks/scoring_exactness.py [MODEL...] [--device cuda]

It exits with 1 if a norm is off by more than 1e-4, or if anything leaves the fast path.
"""

import argparse
import sys
import warnings

import numpy as np
import torch
from measuring import print_table
from timing import default_device

from hard_bench.catalog import get_task
from hard_bench.errors import HardBenchError, HardBenchWarning
from hard_bench.models.loading import load_classifier
from hard_bench.models.names import is_pretrained
from hard_bench.models.presets import PRESETS
from hard_bench.progress import say
from hard_bench.scoring import Scorer, reference_scores
from hard_bench.sources.built_in import read_cifar, read_glue
from hard_bench.training.batches import all_sent

LLAMA = "HuggingFaceTB/SmolLM2-135M-Instruct"
MOST_ERROR = 1e-4


def check(name: str, device: torch.device) -> list[str]:
    """One padded batch of real rows, against each row alone and unpadded."""
    is_image = name in PRESETS and PRESETS[name].modality == "image"
    task, pretrained = get_task("cifar10" if is_image else "sst2"), is_pretrained(name, None)
    try:
        model = load_classifier(name, task, seed=0)
    except HardBenchError as error:
        say(f"{error} Going on with untrained weights.")
        model, pretrained = load_classifier(name, task, seed=0, pretrained=False), False
    rows = (read_cifar if is_image else read_glue)(task, task.train.name).select(range(4))
    examples, labels = model.encode(rows), torch.tensor(rows["label"][:])
    # Large images are slow, and two are a batch.
    chosen = np.arange(2 if examples.lengths.max() > 500 else 4)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", HardBenchWarning)
        found = Scorer(model.to(device))(examples.batch(chosen), labels[chosen]).gradnorm
    alone = [(all_sent(examples.batch(row), device), labels[row]) for row in chosen[:, None]]
    expected = torch.cat([reference_scores(model, *example).gradnorm for example in alone])
    error = (found / expected - 1).abs().nan_to_num(torch.inf).max()
    is_fast = not any(each.category is HardBenchWarning for each in caught)
    return [
        f"`{name}`",
        f"{sum(parameter.numel() for parameter in model.parameters()) / 1e6:.1f}",
        "pretrained" if pretrained else "untrained",
        f"{error:.0e}".replace("e-0", "e-"),
        "yes" if is_fast and error <= MOST_ERROR else "**no**",
    ]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("models", nargs="*", default=[*PRESETS, LLAMA])
    parser.add_argument("--device", type=torch.device, default=default_device())
    options, rows = parser.parse_args(), []
    for name in options.models:
        rows.append(check(name, options.device))
        say(", ".join(rows[-1]))
    columns = ["Model", "Million parameters", "Weights", "Largest error", "Exact, with no fallback"]
    print_table(columns, rows)
    return 0 if all(row[-1] == "yes" for row in rows) else 1


if __name__ == "__main__":
    sys.exit(main())
