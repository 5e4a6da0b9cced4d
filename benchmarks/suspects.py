"""How many of our suspects are mislabelled, beside cleanlab's on the same probabilities.

python benchmarks/suspects.py [digits] [sst2] [cifar10n] [judges]

`judges` compares judges with each other, on a small sample of SST-2.

cifar10n needs $HARD_BENCH_DATA/cifar_n/cifar10n.parquet, with the columns of CIFAR-10_human.pt
from github.com/UCSC-REAL/cifar-10-100n. Its features are kept in Hard-Bench's cache folder.
"""

import sys
import time
from collections import defaultdict
from dataclasses import replace

import numpy as np
import pyarrow.parquet as pq
from cleanlab.filter import find_label_issues
from cleanlab.rank import get_label_quality_scores

from hard_bench.catalog import TASKS
from hard_bench.labels.judges import duplicate_groups, find_judge
from hard_bench.labels.learnable import SENTENCE_JUDGES
from hard_bench.labels.out_of_fold import out_of_fold
from hard_bench.labels.suspects import IMAGE_JUDGE, find_suspects
from hard_bench.records.tables import as_dataset, as_table
from hard_bench.records.workspace import cache_dir
from hard_bench.sources import open_source
from hard_bench.sources.locations import mirror
from hard_bench.text_table import text_table

FLIPPED_SHARE = 0.1
SEEDS = {"digits": 20, "sst2": 3}
HUMAN_LABELS = ("aggre_label", "random_label1")
RANKINGS = ("self_confidence", "normalized_margin", "confidence_weighted_entropy")


def flipped(labels, seed):
    rng, kinds, noisy = np.random.default_rng(seed), labels.max() + 1, labels.copy()
    rows = rng.choice(len(labels), round(FLIPPED_SHARE * len(labels)), replace=False)
    noisy[rows] = (labels[rows] + rng.integers(1, kinds, len(rows))) % kinds
    return noisy


def noisy_labels(name, truth):
    """By title, one or several sets of labels."""
    if name in SEEDS:
        seeds = range(SEEDS[name])
        return {f"{name}, 10% flipped, {len(seeds)} seeds": [flipped(truth, s) for s in seeds]}
    if mirror() is None:
        sys.exit(__doc__)
    table = pq.read_table(mirror() / "cifar_n" / "cifar10n.parquet")
    assert np.array_equal(table["clean_label"], truth), "The rows are in another order."
    return {f"{name}, {each}": [table[each].to_numpy().astype(np.int64)] for each in HUMAN_LABELS}


def feature_matrix(source, judge, cache):
    rows = np.arange(len(source.train))
    return find_judge(source.task, judge).features(source, cache, rows)(rows)[-1]


def probabilities_of(features, labels, groups):
    fitted = out_of_fold(features, labels, groups, labels.max() + 1)
    return fitted.probabilities(features, fitted.folds)


def rankings(labels, probabilities):
    """Each method's rows from the most suspect down, and how many each tool flags."""
    judged = np.ones(probabilities.shape[1], dtype=bool)
    flagged, suspicion, *_ = find_suspects(probabilities.__getitem__, labels, judged)
    theirs = find_label_issues(labels, probabilities, n_jobs=1)
    quality = {by: get_label_quality_scores(labels, probabilities, method=by) for by in RANKINGS}
    # To reach another number, a tool's flagged rows are cut or extended by its own default score.
    orders = {
        "Hard-Bench": np.lexsort((-suspicion, ~flagged)),
        "cleanlab find_label_issues": np.lexsort((quality["self_confidence"], ~theirs)),
        **{f"cleanlab {by}": np.argsort(scores, kind="stable") for by, scores in quality.items()},
    }
    return orders, (flagged.sum(), theirs.sum())


def compare(title, label_sets, truth, features, groups):
    results, numbers, started = defaultdict(list), [], time.process_time()
    for labels in label_sets:
        probabilities = probabilities_of(features, labels, groups)
        orders, counts = rankings(labels, probabilities)
        wrong = labels != truth
        numbers.append((wrong.sum(), *counts))
        for method, order in orders.items():
            hits = [(wrong[order[:count]].sum(), count) for count in counts]
            results[method].append([h / n for h, count in hits for n in (count, wrong.sum())])
    seconds = (time.process_time() - started) / len(label_sets)
    wrong, *counts = (f"{number:,.0f}" for number in np.mean(numbers, axis=0))
    print(f"\n{title}: {wrong} wrong labels, {seconds:.1f} CPU seconds a run")
    columns = [
        f"{figure} at {count} ({whose})"
        for count, whose in zip(counts, ("our number", "cleanlab's"), strict=True)
        for figure in ("precision", "recall")
    ]
    means = {method: np.mean(runs, axis=0) for method, runs in results.items()}
    rows = [(method, *(f"{share:.1%}" for share in shares)) for method, shares in means.items()]
    print(text_table(("method", *columns), rows), flush=True)


def compare_judges(rows=2_000):
    whole = open_source(TASKS["sst2"])
    kept = np.random.default_rng(0).choice(len(whole.train), rows, replace=False)
    table, lines = as_table(whole.train).take(kept), []
    digests, truth = whole.train_digests[kept], whole.labels[kept]
    source = replace(whole, train=as_dataset(table, whole.train.features), train_digests=digests)
    groups, cache = duplicate_groups(source), cache_dir() / "benchmark-features" / "judges"
    encoders = SENTENCE_JUDGES
    features = {judge: feature_matrix(source, judge, cache) for judge in ("tfidf", *encoders)}
    for judges in (*([judge] for judge in features), encoders):
        found = []
        for labels in (flipped(truth, seed) for seed in range(SEEDS["sst2"])):
            mean = np.mean([probabilities_of(features[j], labels, groups) for j in judges], axis=0)
            flagged, *_ = find_suspects(mean.__getitem__, labels, np.ones(2, bool))
            wrong = labels != truth
            found.append((wrong[flagged].mean(), flagged[wrong].mean()))
        lines.append((" and ".join(judges), *(f"{share:.1%}" for share in np.mean(found, axis=0))))
    print(text_table(("judges", "precision", "recall"), lines), flush=True)


def main():
    for name in sys.argv[1:] or ("digits", "sst2", "cifar10n", "judges"):
        if name == "judges":
            compare_judges()
            continue
        source = open_source(TASKS[name.replace("cifar10n", "cifar10")])
        judge = {"digits": "pixels", "sst2": "tfidf", "cifar10n": IMAGE_JUDGE}[name]
        features = feature_matrix(source, judge, cache_dir() / "benchmark-features" / name)
        groups = duplicate_groups(source)
        for title, label_sets in noisy_labels(name, source.labels).items():
            compare(title, label_sets, source.labels, features, groups)


if __name__ == "__main__":
    main()
