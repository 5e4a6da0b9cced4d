"""What scoring in bfloat16 does to the scores and to the hardest tenth of the rows.

python benchmarks/scoring_precision.py [sst2] [cifar10] [arc] [--device cuda]
"""

import argparse

import numpy as np
import torch
from datasets import Dataset
from measuring import print_table
from scipy.stats import spearmanr
from scoring_cases import completions, language_model
from timing import default_device
from torch import nn
from torch.utils.data import TensorDataset
from transformers import AutoModelForSequenceClassification, AutoTokenizer

import hard_bench
from hard_bench.catalog import get_task
from hard_bench.models.loading import load_classifier
from hard_bench.selection.per_label import overlap
from hard_bench.sources import built_in

TEXT_MODEL = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"


def texts() -> tuple[nn.Module, Dataset]:
    rows = built_in.read_glue(get_task("sst2"), "train").select(range(1000))
    tokens = AutoTokenizer.from_pretrained(TEXT_MODEL)(rows["sentence"][:])["input_ids"]
    model = AutoModelForSequenceClassification.from_pretrained(TEXT_MODEL)
    return model, Dataset.from_dict({"input_ids": tokens, "label": rows["label"][:]})


def images() -> tuple[nn.Module, TensorDataset]:
    task = get_task("cifar10")
    rows = built_in.read_cifar(task, "train").select(range(10_000))
    model = load_classifier("ffn", task, seed=0)
    pixels = model.encode(rows).batch(np.arange(len(rows)))["pixel_values"]
    labels, optimizer = torch.tensor(rows["label"][:]), torch.optim.Adam(model.parameters())
    for inputs, targets in zip(pixels.split(50), labels.split(50), strict=True):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model.network(inputs), targets).backward()
        optimizer.step()
    return model.network, TensorDataset(pixels, labels)


def answers() -> tuple[nn.Module, list[dict]]:
    return language_model(False, torch.device("cpu")).model, completions("arc", 300)


# Each has a title, its model and rows, and the rows of each label that make a tenth.
CASES = {
    "sst2": ("SST-2, DistilBERT", texts, 50),
    "cifar10": ("CIFAR-10, FFN", images, 100),
    "arc": ("ARC's answers, SmolLM2", answers, 30),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", nargs="*", help=f"any of: {', '.join(CASES)} (default: all)")
    parser.add_argument("--device", type=torch.device, default=default_device())
    options, table = parser.parse_args(), []
    for title, load, k in (CASES[name] for name in options.cases or CASES):
        model, rows = load()
        exact = hard_bench.score(model.to(options.device), rows)
        # Only the weights: as in a model that is loaded in bfloat16, buffers keep their digits.
        for parameter in model.parameters():
            parameter.data = parameter.data.bfloat16()
        rounded = hard_bench.score(model, rows, precision="bfloat16")
        for name in ("gradnorm", "loss"):
            errors = np.abs(rounded[name] / exact[name] - 1)
            splits = [hard_bench.select(x[name], exact.get("label"), k) for x in (exact, rounded)]
            figures = [f"{share:.1%}" for share in np.quantile(errors, [0.5, 0.99])]
            figures.append(f"{spearmanr(exact[name], rounded[name]).statistic:.4f}")
            figures.append(f"{overlap(*splits):.1%} (k = {k})")
            table.append([title, f"{len(rows):,}", name, *figures])
    errors = ["Median error", "99th percentile"]
    print_table(["Predictor", "Rows", "Score", *errors, "Rank correlation", "Top-k overlap"], table)


if __name__ == "__main__":
    main()
