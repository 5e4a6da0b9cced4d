"""Each label's top rows, and the overlap of two splits. Arrays in, arrays out."""

import math
import re
from bisect import bisect_left
from collections.abc import Sequence
from fractions import Fraction

import numpy as np
from numpy.typing import NDArray

from hard_bench.errors import HardBenchError, require_count, warn

Ints = NDArray[np.int64]
Floats = NDArray[np.float64]
_GOLDEN_RATIO = (5**0.5 - 1) / 2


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


def length_bands(lengths: NDArray) -> Ints:
    """Sorts n rows into √n bands of like length and like size. Equal lengths share a band."""
    return np.searchsorted(np.sort(lengths), lengths) * math.isqrt(len(lengths)) // len(lengths)


def among_like_lengths(scores: NDArray, lengths: NDArray) -> Floats:
    """Replaces each score by its standing in its band of lengths. Higher is still harder.

    Any number of the highest then have about the lengths of all rows. The bands take turns,
    beginning in the middle and then jumping about, so that this holds for a few rows too.
    """
    bands = length_bands(lengths)
    order = np.lexsort((-scores, bands))
    harder = np.empty(len(order))
    harder[order] = rank_within_label(bands[order])
    turns = (bands - bands[order[len(order) // 2]]) * _GOLDEN_RATIO % 1
    return np.where(np.isnan(scores), np.nan, -(harder + turns) / np.bincount(bands)[bands])


def parse_share(text: str) -> Fraction:
    """The share of all rows that a k such as `10%` stands for."""
    match = re.fullmatch(r"([0-9]{1,3}(\.[0-9]{1,12})?|\.[0-9]{1,12}) ?%", text.strip())
    if not (match and 0 < (share := Fraction(match[1]) / 100) <= 1):
        raise HardBenchError(
            f"k must be a whole number of rows, or a share above 0% and up to 100%, not {text!r}."
        )
    return share


def rows_per_label(k: int | str, label_counts: Sequence[int] | Ints) -> int:
    """k as a number. A share gives the least k at which a split has that share of all rows."""
    if not isinstance(k, str):
        require_count("k", k)
        return int(k)
    counts = np.asarray(label_counts)
    wanted = round(parse_share(k) * int(counts.sum()))
    sizes = range(1, int(counts.max()) + 1)
    return sizes[bisect_left(sizes, wanted, key=lambda size: int(counts.clip(max=size).sum()))]


def random_scores(size: int, seed: int) -> Floats:
    # NumPy keeps a bit generator's raw stream the same across releases, unlike its samplers.
    return (np.random.PCG64(seed).random_raw(size) >> np.uint64(11)).astype(np.float64)


def top_share_per_label(scores: NDArray, labels: Ints, share: float) -> Ints:
    """Row ids, ascending, of that share of each label's rows with the highest scores."""
    ranked = hardest_per_label(scores, labels, max(len(labels), 1))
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


def rank_correlation(first: Floats, second: Floats) -> float | None:
    """Spearman's correlation over the rows that have both scores. None if either is constant."""
    from scipy.stats import spearmanr

    both = ~(np.isnan(first) | np.isnan(second))
    if any(len(np.unique(scores[both])) < 2 for scores in (first, second)):
        return None
    return float(spearmanr(first[both], second[both]).statistic)
