"""Each label's top rows, and the overlap of two splits. Arrays in, arrays out."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from hard_bench.errors import HardBenchError, warn

Ints = NDArray[np.int64]


def hardest_per_label(scores: NDArray, labels: Ints, k: int, among: Ints | None = None) -> Ints:
    """Row ids of each label's k highest scores. Ties go to the lower id.

    The result goes round the labels from the hardest down, so a smaller k gives a prefix of it.
    `among` limits the choice to those rows, in ascending order.
    """
    if k < 1:
        raise HardBenchError(f"k is the number of rows per label and must be at least 1, not {k}.")
    rows = np.arange(len(labels)) if among is None else among
    scores, labels = np.asarray(scores, dtype=np.float64)[rows], labels[rows]
    require_numbers(scores, rows)
    order = np.lexsort((-scores, labels))  # Stable, which is what breaks ties by row.
    ranks = rank_within_label(labels[order])
    kept = ranks < k
    return rows[order[kept][np.argsort(ranks[kept], kind="stable")]]


def random_scores(size: int, seed: int) -> NDArray[np.float64]:
    # NumPy keeps a bit generator's raw stream the same across releases, unlike its samplers.
    return (np.random.PCG64(seed).random_raw(size) >> np.uint64(11)).astype(np.float64)


def top_share_per_label(scores: NDArray, labels: Ints, share: float) -> Ints:
    """Row ids, ascending, of that share of each label's rows with the highest scores."""
    ranked = hardest_per_label(scores, labels, len(labels))
    quotas = (np.bincount(labels) * share).round()
    return np.sort(ranked[rank_within_label(labels[ranked]) < quotas[labels[ranked]]])


def rank_within_label(labels: Ints) -> Ints:
    """For each position, how many earlier positions have the same label."""
    order = np.argsort(labels, kind="stable")
    grouped = labels[order]
    ranks = np.empty(len(labels), dtype=np.int64)
    ranks[order] = np.arange(len(labels)) - np.searchsorted(grouped, grouped)
    return ranks


def require_numbers(scores: NDArray, rows: Ints) -> None:
    faulty = rows[np.isnan(scores)]
    if len(faulty):
        others = f" and {len(faulty) - 1:,} more" if len(faulty) > 1 else ""
        raise HardBenchError(
            f"The score of row {faulty[0]}{others} is NaN, so the rows cannot be ranked. "
            "The predictor has probably diverged: try a lower --learning-rate."
        )


def warn_of_short_labels(counts: Sequence[int], names: Sequence[str], k: int, task: str) -> None:
    if not names:
        if counts[0] < k:
            warn(f"{task} has fewer than {k} rows, so a split has all {counts[0]}.", stacklevel=2)
        return
    short = [
        f"{name!r} has {count}" for name, count in zip(names, counts, strict=True) if count < k
    ]
    if short:
        listed = ", ".join(short[:5]) + (f", and {len(short) - 5} more" if len(short) > 5 else "")
        warn(f"{task}: a label with fewer than {k} rows gives all it has: {listed}.", stacklevel=2)


def overlap(first: Sequence[int] | Ints, second: Sequence[int] | Ints) -> float:
    """The share of the smaller split's rows that are in both."""
    return len(np.intersect1d(first, second)) / min(len(first), len(second))


def chance_overlap(label_counts: Sequence[int] | Ints, k: int) -> float:
    """The `overlap` expected of two random draws of k per label, from labels of these sizes."""
    totals = np.asarray(label_counts)
    drawn = np.minimum(totals, k)
    return float((drawn**2 / np.maximum(totals, 1)).sum() / drawn.sum())


def rank_correlation(first: NDArray[np.float64], second: NDArray[np.float64]) -> float | None:
    """Spearman's correlation over the rows that have both scores. None if either is constant."""
    from scipy.stats import spearmanr

    both = ~(np.isnan(first) | np.isnan(second))
    if any(len(np.unique(scores[both])) < 2 for scores in (first, second)):
        return None
    return float(spearmanr(first[both], second[both]).statistic)
