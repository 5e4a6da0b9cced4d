"""Where a method loses its accuracy: by slice of the test set, and example by example.

Slices are after ExplainaBoard, and the count of examples that get worse after Zhong et al. (2021).
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.stats import hypergeom

from hard_bench.metrics import equal_count_bins
from hard_bench.records.tables import column_values
from hard_bench.report.commands import USUAL_SEEDS, Further
from hard_bench.report.parts import UNTRAINED, Gallery, Part, does_not_apply
from hard_bench.report.result import Result
from hard_bench.report.words import word_overlap, words_of
from hard_bench.results.plots import Plot
from hard_bench.results.tables import Number
from hard_bench.selection import RANDOM

BUCKETS = 4
MOST_SLICES = 10
_TEXTS_SHOWN, _IMAGES_SHOWN = 2, 6
_OTHER_ROWS = does_not_apply("Hard and random were tested on different rows.")

# Each slice's name, and the positions of its rows. Two slices may look alike, so it is no dict.
Buckets = list[tuple[str, NDArray[np.intp]]]


@dataclass(frozen=True)
class Worsening:
    """The test examples that get worse, and how many of them noise would explain."""

    seeds: int
    # An example is flagged when at least this many more seeds get it right before than after.
    threshold: int
    # Shares of the test set: flagged, flagged by seed noise alone, and the first less the second.
    flagged: float
    noise: float
    at_least: float
    # Where the flagged examples stand in the test set.
    positions: tuple[int, ...]


def slices(result: Result) -> Part:
    """Each split's accuracy by label, by length and by each column that was asked for."""
    lead = result.lead
    if not lead.setting.is_paired:
        return _OTHER_ROWS
    labels = lead.table(next(iter(lead.runs)), "label").iloc[0]
    sides = [lead.outcomes(split).by_row for split in lead.runs]
    drop = sides[0] - sides[1] if lead.has_gap else -sides[0]
    by_label = label_buckets(labels.to_numpy(np.int64), lead.records[0].labels, drop)
    # Labels that are shown for their large gaps need wider intervals (Benjamini and Yekutieli).
    among = labels.nunique() / len(by_label)
    parts = [(f"label: {name}", at, among) for name, at in by_label]
    for feature, buckets in _features(result, labels.index.tolist()):
        parts += [(f"{feature}: {name}", at, 1) for name, at in buckets]
    rows, series = [], defaultdict(list)
    for place, (name, at, among) in enumerate(parts):
        found = lead.compared({s: lead.outcomes(s).values[:, at] for s in lead.runs}, among)
        cells = {f"{split.title} split": figure for split, figure in found.items()}
        rows.append({"slice": name, "rows": len(at), **cells})
        for split, figure in found.items():
            series[split.title].append((place, figure))
    names = [name for name, _, _ in parts]
    plot = Plot(result.plot_title, "Test accuracy (%)", "Slice of the test set", series, names)
    return Part([result.table("slices", rows)], [plot])


def worse_examples(result: Result) -> Part:
    """The test examples that get worse, for each split that has two seeds like its control."""
    lead, data = result.lead, result.data
    if not lead.setting.is_paired:
        return _OTHER_ROWS
    if not lead.method.learns:
        return UNTRAINED
    test = data.tests.get(lead.setting.test)
    found, rows, galleries = {}, {}, []
    for split in (each for each in lead.runs if each != RANDOM and RANDOM in lead.runs):
        control, own = (lead.outcomes(side).values.astype(bool) for side in (RANDOM, split))
        worse, better = worsening(control, own), worsening(own, control)
        if not (worse and better):
            continue
        rows[split] = {
            "seeds": worse.seeds,
            "flagged": Number(worse.flagged),
            "by noise": Number(worse.noise),
            "worse beyond noise": Number(worse.at_least),
            "better beyond noise": Number(better.at_least),
        }
        # Those that lose most of their label's probability come first.
        before, after = (lead.table(s, "label_probability").mean() for s in (RANDOM, split))
        changes = (after - before).iloc[list(worse.positions)].sort_values(kind="stable")
        flagged = changes.index.tolist() if worse.at_least else []
        shown = flagged[: _TEXTS_SHOWN if data.shows_texts else _IMAGES_SHOWN]
        examples = [data.example(lead.setting.test, test, row) for row in shown] if test else []
        found[split] = {"rows": flagged, "examples": examples}
        galleries.append(Gallery(f"{result.subject}, most harmed by {split.title}", examples))
    if not found:
        return result.missing("It needs two seeds on each side.", Further(seeds=USUAL_SEEDS))
    table = result.by_split("examples", rows)
    return Part([table], galleries=galleries, figures={"selections": found})


def _features(result: Result, rows: Sequence[int]) -> Iterator[tuple[str, Buckets]]:
    """The slices of these test rows by their texts, and by each column that was asked for."""
    data, test = result.data, result.lead.setting.test
    if data.text_columns and test in data.tests:
        texts = [[each[row] for row in rows] for each in data.texts(data.tests[test])]
        inputs = list(zip(*texts, strict=True))
        yield "length in words", numeric_buckets([len(words_of(" ".join(t))) for t in inputs])
        if len(texts) == 2:
            overlaps = [round(100 * word_overlap(*pair)) for pair in inputs]
            yield "word overlap in %", numeric_buckets(overlaps)
    for column in filter(None, map(data.column_named, result.request.columns)):
        if copy := data.test_with(test, column):
            values = list(column_values(copy, column))
            yield column, column_buckets([values[row] for row in rows])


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


def worsening(before: NDArray[np.bool_], after: NDArray[np.bool_]) -> Worsening | None:
    """Estimates the share of examples that are right before and wrong after.

    Both have shape (seeds, rows). None if either has one seed, which shows no noise.

    Two groups of runs that each mix both conditions differ by noise alone, or by less than the
    conditions do. So what they flag, taken from what the conditions flag, leaves a lower bound.
    """
    seeds = min(len(before), len(after))
    if seeds < 2:
        return None
    right_before, right_after = before[:seeds].sum(axis=0), after[:seeds].sum(axis=0)
    drops = right_before - right_after
    thresholds = np.arange(seeds, 0, -1)
    flagged = (drops >= thresholds[:, None]).mean(axis=1)
    noise = _flagged_when_mixed(right_before, right_after, seeds, thresholds)
    best = int(np.argmax((flagged - noise).round(12)))
    return Worsening(
        seeds=seeds,
        threshold=int(thresholds[best]),
        flagged=float(flagged[best]),
        noise=float(noise[best]),
        at_least=max(0.0, float(flagged[best] - noise[best])),
        positions=tuple(np.flatnonzero(drops >= thresholds[best]).tolist()),
    )


def _flagged_when_mixed(
    right_before: NDArray, right_after: NDArray, seeds: int, thresholds: NDArray
) -> NDArray[np.float64]:
    """The share past each threshold once half the seeds change sides, over every such swap."""
    pairs, counts = np.unique([right_before, right_after], axis=1, return_counts=True)
    moved = np.arange(seeds // 2 + 1)
    # Shape (pairs, moved): the chance that so many of the runs that leave a side were right.
    leaving, arriving = (hypergeom.pmf(moved, seeds, side[:, None], seeds // 2) for side in pairs)
    weights = counts[:, None, None] * leaving[:, :, None] * arriving[:, None, :] / counts.sum()
    drops = (pairs[0] - pairs[1])[:, None, None] - 2 * (moved[:, None] - moved)
    return np.array([weights[drops >= threshold].sum() for threshold in thresholds])
