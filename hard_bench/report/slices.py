"""Cuts a test set into slices by one feature (after ExplainaBoard), and measures each."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from hard_bench.metrics import equal_count_bins
from hard_bench.stats.comparison import Comparison
from hard_bench.stats.intervals import Figure, mean_figures

BUCKETS = 4
MOST_SLICES = 10

# Each slice's name, and the positions of its rows. Two slices may look alike, so it is no dict.
Buckets = list[tuple[str, NDArray[np.intp]]]


@dataclass(frozen=True)
class Slice:
    name: str
    rows: int
    accuracy: dict[str, Figure]


def measure_slices(comparison: Comparison, buckets: Buckets) -> list[Slice]:
    """Each selection's accuracy in each bucket.

    Positions count the comparison's test rows in the order of their ids.
    """
    correct = {selection: comparison.correct(selection) for selection in comparison.runs}
    return [
        Slice(name, len(at), mean_figures(comparison, {s: c[:, at] for s, c in correct.items()}))
        for name, at in buckets
    ]


def numeric_buckets(values: Sequence[float]) -> Buckets:
    """Cuts numbers into four buckets of near-equal size, or fewer, since equal values share one."""
    numbers = np.asarray(values, dtype=np.float64)
    bins = equal_count_bins(numbers, BUCKETS)
    members = (np.flatnonzero(bins == each) for each in np.unique(bins))
    return [(_span(numbers[at].min(), numbers[at].max()), at) for at in members]


def column_buckets(values: Sequence[object]) -> Buckets:
    """A column of many numbers is cut by size, and any other by its commonest values."""
    cells = np.array(["" if value is None else str(value).strip() for value in values], object)
    filled, empty = np.flatnonzero(cells != ""), np.flatnonzero(cells == "")
    counts = Counter(cells[filled])
    numeric = all(map(_is_number, counts))
    if numeric and len(counts) > MOST_SLICES:
        numbers = [float(cell) for cell in cells[filled]]
        buckets = [(name, filled[at]) for name, at in numeric_buckets(numbers)]
    else:
        kept = sorted(counts, key=lambda cell: (-counts[cell], cell))
        if len(kept) > MOST_SLICES:
            del kept[MOST_SLICES - 1 :]
        shown = sorted(kept, key=float) if numeric else kept
        buckets = [(cell, np.flatnonzero(cells == cell)) for cell in shown]
        if others := len(counts) - len(kept):
            rest = filled[[cell not in kept for cell in cells[filled]]]
            buckets.append((f"({others:,} other values)", rest))
    return [*buckets, ("(empty)", empty)] if len(empty) else buckets


def label_buckets(labels: NDArray[np.int64], names: Sequence[str], drop: NDArray) -> Buckets:
    """A bucket for each label, or of too many, for those with the largest mean `drop`."""
    present, counts = np.unique(labels, return_counts=True)
    if len(present) > MOST_SLICES:
        mean_drop = np.bincount(labels, weights=drop)[present] / counts
        present = present[np.argsort(-mean_drop, kind="stable")[:MOST_SLICES]]
    return [(names[label], np.flatnonzero(labels == label)) for label in present]


def _is_number(cell: str) -> bool:
    try:
        return math.isfinite(float(cell))
    except ValueError:
        return False


def _span(least: float, most: float) -> str:
    ends = (f"{end:.0f}" if end.is_integer() else f"{end:.6g}" for end in (least, most))
    return " to ".join(dict.fromkeys(ends))
