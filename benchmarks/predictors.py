"""Does averaging several predictors' ranks make a split more repeatable, and is it as hard?

It trains groups of predictors that share no seed. Repeatability is the share of rows that two
groups' splits have in common. Hardness is the test accuracy of the FFN trained on a group's split:
the lower, the harder. A split from one predictor is that of its group's first.
"""

import argparse
import tempfile
from itertools import combinations
from pathlib import Path

import numpy as np

from hard_bench.catalog import SCORES, get_task
from hard_bench.models.loading import load_classifier
from hard_bench.models.presets import default_recipe
from hard_bench.records.tables import labels_of
from hard_bench.regenerate.predictor import Predictors, average_ranks
from hard_bench.regenerate.settings import PredictorSettings, ScoreOptions
from hard_bench.selection.per_label import hardest_per_label, overlap, random_scores
from hard_bench.sources import open_source
from hard_bench.text_table import text_table
from hard_bench.training import processes
from hard_bench.training.loop import Job, fit, predict


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", nargs="?", default="digits", help="An image task.")
    parser.add_argument("--predictors", type=int, default=5)
    parser.add_argument("--groups", type=int, default=8)
    parser.add_argument("--epochs", type=int, help="Of the FFN that is tested.")
    options = parser.parse_args()
    task, accelerator = get_task(options.task), processes.start()
    source = open_source(task)
    labels, test = source.labels, source.tests["test"]
    recipe = default_recipe("ffn", task, task.k, None).overridden(epochs=options.epochs)
    encode = load_classifier("ffn", task, 0).encode
    test_examples = encode(test)

    def scored(seed):
        settings = PredictorSettings.of(source.task, ScoreOptions(seed=seed))
        with tempfile.TemporaryDirectory() as folder:
            scores = Predictors(source, settings, Path(folder), accelerator).scores()
        return {name: scores.values(name) for name in SCORES}

    def accuracy(rows, seed):
        model = load_classifier("ffn", task, seed)
        examples = encode(source.train.select(rows, keep_in_memory=True))
        fit(model, Job(examples, labels[rows], len(task.labels), recipe, seed))
        guesses = predict(model, test_examples, "float32", accelerator).argmax(axis=1)
        return 100 * (guesses == labels_of(test)).mean()

    def summary(name, predictors, splits):
        shared = np.mean([overlap(*pair) for pair in combinations(splits, 2)])
        # Seeds that no predictor had, so that the FFN does not start from a predictor's weights.
        found = [accuracy(rows, 10**6 + group) for group, rows in enumerate(splits)]
        spread = f"{np.mean(found):.1f} ± {np.std(found, ddof=1):.1f}"
        return [name, predictors, f"{shared:.1%}", spread]

    size, groups = options.predictors, range(options.groups)
    tables = [[scored(group * size + member) for member in range(size)] for group in groups]
    averaged = [average_ranks(members, labels, task.k)[0] for members in tables]
    draws = [random_scores(len(labels), seed) for seed in groups]
    lines = [summary("random", "-", [hardest_per_label(each, labels, task.k) for each in draws])]
    for name in SCORES:
        for count, columns in ((1, [members[0] for members in tables]), (size, averaged)):
            splits = [hardest_per_label(each[name], labels, task.k) for each in columns]
            lines.append(summary(name, count, splits))
    print(text_table(["split", "predictors", "shared by two groups", "accuracy"], lines))


if __name__ == "__main__":
    main()
