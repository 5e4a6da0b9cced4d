"""Times the training loop beside the Transformers Trainer, on the same SST-2 batches.

    python benchmarks/training.py [--model M] [--steps N] [--repeats N]

Dropout is off on both sides, so that their updates can be compared. It exits with 1 if they differ
or the goal is missed.
"""

import argparse
import copy
import sys
import tempfile
import time

import numpy as np
import torch
import transformers
from torch import nn

import hard_bench
from hard_bench.catalog import get_task
from hard_bench.models.classifier import Classifier
from hard_bench.models.loading import load_classifier
from hard_bench.records.recipe import Recipe
from hard_bench.training import processes
from hard_bench.training.batches import cost_of_a_pass, split_by_length
from hard_bench.training.loop import Job, epoch_order, fit

GOAL = 1.7
# Adam turns a gradient that is rounding noise into a full step, so updates cannot agree exactly.
MOST_DIFFERENCE = 1e-3
RECIPE = Recipe(epochs=1, batch_size=32, learning_rate=2e-5, schedule="linear")


def with_trainer(classifier: Classifier, job: Job) -> None:
    def collate(rows: list[int]) -> dict[str, torch.Tensor]:
        return {**job.inputs.batch(np.array(rows)), "labels": torch.tensor(job.labels[rows])}

    with tempfile.TemporaryDirectory() as folder:
        arguments = transformers.TrainingArguments(
            folder,
            num_train_epochs=job.recipe.epochs,
            per_device_train_batch_size=job.recipe.batch_size,
            learning_rate=job.recipe.learning_rate,
            bf16=job.recipe.precision == "bfloat16",
            use_cpu=not torch.accelerator.is_available(),
            train_sampling_strategy="sequential",
            max_grad_norm=0,
            save_strategy="no",
            logging_strategy="no",
            report_to="none",
            disable_tqdm=True,
            dataloader_pin_memory=torch.cuda.is_available(),
        )
        # It would give each GPU of the machine a batch, and has no public switch for that.
        arguments._n_gpu = min(arguments.n_gpu, 1)
        order = epoch_order(len(job.labels), job.seed, 0).tolist()
        trainer = transformers.Trainer(classifier.network, arguments, collate, order)
        trainer.remove_callback(transformers.PrinterCallback)
        trainer.train()


def weights(model: nn.Module) -> torch.Tensor:
    return nn.utils.parameters_to_vector(model.parameters()).detach().cpu()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--model", default="bert")
    parser.add_argument("--steps", type=int, default=8, help="at most 31 (default: 8)")
    parser.add_argument("--repeats", type=int, default=2, help="the best counts (default: 2)")
    options = parser.parse_args()

    accelerator, size = processes.start(), RECIPE.batch_size
    rows = hard_bench.load("sst2_random")["train"].select(range(options.steps * size))
    start = load_classifier(options.model, get_task("sst2"), seed=0)
    for module in start.modules():
        if isinstance(module, nn.Dropout):
            module.p = 0.0
    job = Job(start.encode(rows), np.array(rows["label"][:]), 2, RECIPE, seed=0)

    methods = {"Trainer": with_trainer, "Hard-Bench": fit}
    seconds, updates = dict.fromkeys(methods, np.inf), {}
    for _ in range(options.repeats):
        for name, method in methods.items():
            model, began = copy.deepcopy(start), time.perf_counter()
            method(model, job)
            seconds[name] = min(seconds[name], time.perf_counter() - began)
            updates[name] = weights(model) - weights(start)

    lengths, pass_cost = job.inputs.lengths, cost_of_a_pass(start, accelerator.device)
    batches = np.split(epoch_order(len(rows), job.seed, 0), options.steps)
    passes = [part for batch in batches for part in split_by_length(batch, lengths, pass_cost)]
    print(f"{options.model}, {options.steps} batches of {size}, {processes.describe(accelerator)}")
    for name, groups in zip(methods, (batches, passes), strict=True):
        padded = sum(len(group) * lengths[group].max() for group in groups) / lengths.sum()
        speed = len(rows) / seconds[name]
        print(f"  {name:<11}{speed:6.1f} rows/s, {padded:.2f} times the real tokens")
    ratio = seconds["Trainer"] / seconds["Hard-Bench"]
    theirs, ours = (update.double() for update in updates.values())
    difference = float((ours - theirs).norm() / theirs.norm())
    print(f"  Speed over the Trainer: {ratio:.2f} (goal {GOAL})")
    print(f"  The updates differ by {difference:.1e} of their size (at most {MOST_DIFFERENCE})")
    return 0 if ratio >= GOAL and difference <= MOST_DIFFERENCE else 1


if __name__ == "__main__":
    sys.exit(main())
