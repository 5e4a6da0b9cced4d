"""A whole scoring run beside the bare scorer on the same batches, in CPU time on one thread.

The run finds equal rows, makes the batches, adds EL2N and the margin, writes the shards and reads
them back. The bare scorer is the time inside its calls in that same run, so load hits both alike.
Tokenising or decoding, which training has done already, is timed apart. So is reading and
fingerprinting the whole source, which is where images that need no resizing are decoded.
"""

import argparse
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import torch

from hard_bench.catalog import get_task
from hard_bench.models.loading import load_classifier
from hard_bench.regenerate.score_rows import Scoring, score_rows
from hard_bench.scoring import Scorer
from hard_bench.scoring.difficulty import FROM_LOGITS
from hard_bench.sources import open_source
from hard_bench.training import processes
from hard_bench.training.memory import token_budget


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", nargs="?", default="cifar10")
    parser.add_argument("--predictor", help="By default, the task's.")
    parser.add_argument("--rows", type=int, help="Score only the first so many.")
    options = parser.parse_args()
    task, accelerator = get_task(options.task), processes.start()
    torch.set_num_threads(1)
    began = time.process_time()
    source = open_source(task, keep_pixels=True)
    reading = time.process_time() - began
    if rows := options.rows:
        train = source.train.select(range(rows))
        pixels = None if source.train_pixels is None else source.train_pixels[:rows]
        digests = source.train_digests[:rows]
        source = replace(source, train=train, train_digests=digests, train_pixels=pixels)
    model = load_classifier(options.predictor or task.predictor.model, task, 0)
    scorer, bare = Scorer(model), 0.0

    def timed(inputs, labels):
        nonlocal bare
        began = time.process_time()
        scores = scorer(inputs, labels)
        bare += time.process_time() - began
        return scores

    began = time.process_time()
    examples = model.encode_train(source.train, source.train_pixels)
    encoded = time.process_time()
    scoring = Scoring(timed, FROM_LOGITS, token_budget(model, examples, accelerator.device))
    with tempfile.TemporaryDirectory() as folder:
        score_rows(scoring, examples, source, Path(folder), accelerator)
    ended = time.process_time()

    print(f"Bare scorer    {bare:7.2f} s for {len(source.train):,} rows")
    for name, seconds in (("Whole run", ended - encoded), ("With encoding", ended - began)):
        print(f"{name:<15}{seconds:7.2f} s, {seconds / bare - 1:+.1%}")
    print(f"Reading before {reading:7.2f} s for all rows of all splits")
    sys.exit(ended - encoded > 1.1 * bare)


if __name__ == "__main__":
    main()
