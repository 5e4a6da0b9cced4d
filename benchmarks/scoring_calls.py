"""Whole calls, from start to end, in CPU time on one thread.

    python benchmarks/scoring_calls.py score        # `hard_bench.score` beside a plain loop
    python benchmarks/scoring_calls.py regenerate   # beside the Trainer and then Opacus
    python benchmarks/scoring_calls.py length       # a causal model's answers, ten times as long

Imports are not timed. It exits with 1 if a goal is missed.
"""

import argparse
import sys
import tempfile
import warnings
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np
import scoring_methods as methods
import torch
import transformers
from datasets import Dataset
from measuring import print_table
from scoring_cases import language_model
from timing import peak_bytes, seconds
from torch.utils.data import TensorDataset

import hard_bench
import hard_bench.regenerate.run  # So that the command does not import it while it is timed.
from hard_bench.catalog import get_task
from hard_bench.causal_lm.token_rows import IGNORED, TokenRow, collate
from hard_bench.cli import application
from hard_bench.models.loading import load_classifier
from hard_bench.scoring import Scorer
from hard_bench.sources import built_in

CPU = torch.device("cpu")
IMAGES, LOOPED_IMAGES = 4096, 256
BATCH_SIZE, LEARNING_RATE = 32, 2e-5


def score(options: argparse.Namespace) -> bool:
    """On random 32×32 images, which take as long as real ones, and the paper's LeNet."""
    model = load_classifier("ffn", get_task("cifar10"), seed=0).network.eval()
    images, labels = torch.randn(IMAGES, 3, 32, 32), torch.randint(10, (IMAGES,))
    ours = partial(hard_bench.score, model, TensorDataset(images, labels))
    loop = partial(methods.plain_loop(model), {"input": images}, labels[:LOOPED_IMAGES])
    ratios = [seconds(loop, CPU) * IMAGES / LOOPED_IMAGES / seconds(ours, CPU) for _ in range(5)]
    print(f"Speed over the loop: {median(ratios):.1f} ({min(ratios):.1f} to {max(ratios):.1f})")
    return median(ratios) >= 9


def regenerate(options: argparse.Namespace) -> bool:
    """One epoch on a file of SST-2's rows, and then each row's gradient norm."""
    task = get_task("sst2")
    rows = built_in.read_glue(task, task.train.name).shuffle(seed=0).take(options.rows + 16)
    rows = rows.select_columns(["sentence", "label"])
    with tempfile.TemporaryDirectory() as folder:
        train, test = Path(folder, "reviews.csv"), Path(folder, "test.csv")
        rows.take(options.rows).to_csv(train)
        rows.skip(options.rows).to_csv(test)
        words = ["regenerate", train, "--test", test, "--home", Path(folder, "home"), "--k", 16]
        words += ["--predictor", options.model, "--epochs", 1, "--batch-size", BATCH_SIZE]
        words += ["--learning-rate", LEARNING_RATE]
        ours = seconds(lambda: application()(list(map(str, words)), standalone_mode=False), CPU)
        training, in_order, by_length = _by_hand(rows.take(options.rows), options.model, folder)
    totals = {
        "`hard-bench regenerate`": ours,
        "The Trainer, then Opacus on rows in order": training + in_order,
        "The Trainer, then Opacus on rows sorted by length": training + by_length,
    }
    print_table(
        [f"{options.model}, {options.rows:,} rows", "Seconds", "Over Hard-Bench's"],
        ([name, f"{time:.1f}", f"{time / ours:.2f}"] for name, time in totals.items()),
    )
    return (training + in_order) / ours >= 2.2


class _Logits(torch.nn.Module):
    def __init__(self, network: torch.nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, **inputs: torch.Tensor) -> torch.Tensor:
        return self.network(**inputs).logits


def _by_hand(rows: Dataset, name: str, folder: str) -> tuple[float, float, float]:
    """The seconds to train with the Trainer, and to score with Opacus in each of two orders."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(name)
    encoded = [{**tokenizer(row["sentence"]), "labels": row["label"]} for row in rows]
    pad = transformers.DataCollatorWithPadding(tokenizer)
    arguments = transformers.TrainingArguments(
        folder,
        num_train_epochs=1,
        per_device_train_batch_size=BATCH_SIZE,
        learning_rate=LEARNING_RATE,
        save_strategy="no",
        report_to="none",
        use_cpu=True,
    )
    training = seconds(transformers.Trainer(model, arguments, pad, encoded).train, CPU)
    norms = methods.opacus(_Logits(model))

    def scoring(ordered: list[dict]) -> None:
        for start in range(0, len(ordered), BATCH_SIZE):
            batch = dict(pad(ordered[start : start + BATCH_SIZE]))
            labels = batch.pop("labels")
            norms(batch, labels)

    orders = encoded, sorted(encoded, key=lambda row: len(row["input_ids"]))
    return training, *(seconds(partial(scoring, order), CPU) for order in orders)


def length(options: argparse.Namespace) -> bool:
    """Two rows of random tokens, of which all but the first 8 are the answer."""
    scorer, labels = Scorer(language_model(False, CPU)), torch.zeros(2, dtype=torch.long)

    def call(answer: int) -> partial:
        ids = np.random.default_rng(0).integers(10_000, size=(2, 8 + answer))
        rows = [TokenRow.completion(row, [*[IGNORED] * 8, *row[8:]]) for row in ids]
        return partial(scorer, collate(rows), labels)

    call(2)()  # The checks.
    found = {n: (seconds(call(n), CPU), peak_bytes(call(n), CPU) / 1e6) for n in (50, 500)}
    print_table(
        ["Answer tokens", "Seconds", "Peak MB"],
        ([tokens, f"{time:.1f}", f"{peak:,.0f}"] for tokens, (time, peak) in found.items()),
    )
    return all(long <= 10 * short for short, long in zip(*found.values(), strict=True))


def main() -> int:
    calls = {each.__name__: each for each in (score, regenerate, length)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("calls", nargs="+", choices=calls)
    parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--rows", type=int, default=1024, help="for regenerate (default: 1024)")
    options = parser.parse_args()
    torch.set_num_threads(1)
    warnings.filterwarnings("ignore", "Full backward hook is firing")
    met = [calls[name](options) for name in options.calls]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
