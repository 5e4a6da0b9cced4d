"""What a model's confidence is worth: calibration error, and accuracy on its surest answers.

Neither is a mean over rows, so the rows' margin comes from a Bayesian bootstrap. The seeds' margin
is the usual one.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from zlib import crc32

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hard_bench.metrics import equal_count_bins
from hard_bench.results.estimates import (
    CONFIDENCE,
    POINTS,
    SHARE,
    Compared,
    Estimate,
    Floats,
    SeedNoise,
    Unit,
)
from hard_bench.results.frame import Comparison
from hard_bench.selection import Selection

_DRAWS = 2000
# More rows than this are resampled in random blocks, which keeps the cost level.
_MOST_BLOCKS = 1000
# A bin's error within this many standard errors of 0 may truly be 0.
_DOUBT = 2
# The points of a curve of selective accuracy, and the groups of rows that are resampled for it.
_POINTS, _GROUPS = 50, 100

# By split: a figure with its gap to random, and the points of a curve.
Figures = dict[Selection, Compared]
Curves = dict[Selection, list[tuple[float, float]]]


@dataclass(frozen=True, eq=False)
class _Resampled:
    """A statistic for each seed, shape (seeds,), and what else it might be, shape (seeds, draws).

    `least` gives the lower bound and `most` the upper. They differ only for a biased statistic.
    """

    values: Floats
    least: Floats
    most: Floats
    rows: int


class _Resampler:
    """Weights for one split's rows. Splits that share their test rows share these."""

    def __init__(self, comparison: Comparison, selection: Selection, rows: int) -> None:
        key = "" if comparison.setting.is_paired else str(selection)
        self._blocks, self._weights = _weights(rows, key)
        self._totals = self._weights @ np.bincount(self._blocks).astype(np.float32)

    def shares(self, values: ArrayLike, cells: NDArray[np.integer]) -> Floats:
        """Each cell's weighted sum of `values`, over the weight of all rows: (draws, cells)."""
        blocks, width = self._weights.shape[1], int(cells.max()) + 1
        sums = np.bincount(self._blocks * width + cells, np.asarray(values, float), blocks * width)
        table = sums.reshape(blocks, width).astype(np.float32)
        return (self._weights @ table / self._totals[:, None]).astype(np.float64)


def calibration(comparison: Comparison) -> tuple[Figures, Curves]:
    """The calibration error over the seeds, and each pooled bin's confidence and accuracy."""
    errors, bins = {}, {}
    for selection in comparison.runs:
        confidence, correct = _answers(comparison, selection)
        rows = correct.shape[1]
        resampler = _Resampler(comparison, selection, rows)
        seeds = [_error(resampler, *seed) for seed in zip(confidence, correct, strict=True)]
        values, least, most = map(np.array, zip(*seeds, strict=True))
        errors[selection] = _Resampled(values, least, most, rows)
        bins[selection] = _bins(confidence, correct)
    return _compared(comparison, errors), bins


def selective_accuracy(comparison: Comparison) -> tuple[Figures, Figures, Curves]:
    """The accuracy on the surest tenth of the rows, its mean over all shares, and its curve."""
    tops, areas, points = {}, {}, {}
    for selection in comparison.runs:
        seeds = list(zip(*_answers(comparison, selection), strict=True))
        curves = np.stack([_accuracy_by_coverage(*seed) for seed in seeds])
        rows = curves.shape[1]
        top = rows // 10 + 1
        resampler = _Resampler(comparison, selection, rows)
        moves = np.stack([_moves(resampler, *seed, top / rows) for seed in seeds], axis=1)
        tops[selection] = _moved(curves[:, top - 1], moves[0], top)
        areas[selection] = _moved(curves.mean(axis=1), moves[1], rows)
        counts = sorted({math.ceil(rows * point / _POINTS) for point in range(1, _POINTS + 1)})
        points[selection] = [(n / rows, float(curves[:, n - 1].mean())) for n in counts]
    return _compared(comparison, tops), _compared(comparison, areas), points


def _answers(comparison: Comparison, selection: Selection) -> tuple[Floats, Floats]:
    confidence = comparison.table(selection, "confidence").to_numpy(np.float64)
    return confidence, comparison.outcomes(selection).values


def _error(
    resampler: _Resampler, confidence: Floats, correct: Floats
) -> tuple[float, Floats, Floats]:
    """One seed's calibration error, and the draws that bound it from below and from above.

    Noise in a bin adds to the error whichever way it falls, so a plain bootstrap lies too high.

    The lower bound takes off what noise would add if every doubtful bin were in truth exact. The
    upper bound takes off nothing.
    """
    bins, excess = equal_count_bins(confidence), confidence - correct
    per_bin = np.bincount(bins, excess) / len(bins)
    noise = resampler.shares(excess, bins) - per_bin
    # A confident bin may hold no mistake by luck, and resampling it then shows no noise at all.
    if_exact = np.bincount(bins, confidence * (1 - confidence)) / len(bins) ** 2
    unseen = np.sqrt((if_exact - noise.var(axis=0)).clip(min=0))
    wide = noise + np.random.default_rng(0).normal(0, unseen, (_DRAWS, len(unseen)))
    sure = np.sign(per_bin) * (np.abs(per_bin) - _DOUBT * wide.std(axis=0)).clip(min=0)
    error = np.abs(per_bin).sum()
    added = (np.abs(sure - wide) - np.abs(sure)).sum(axis=1)
    return error, error - added, error + noise @ np.sign(per_bin)


def _bins(confidence: Floats, correct: Floats) -> list[tuple[float, float]]:
    ids = equal_count_bins(confidence.ravel()).reshape(correct.shape)
    bins = (ids == each for each in np.unique(ids))
    return [(float(confidence[rows].mean()), float(correct[rows].mean())) for rows in bins]


def _accuracy_by_coverage(confidence: Floats, correct: Floats) -> Floats:
    """The accuracy on the most confident 1, 2, ... rows.

    Rows of equal confidence each count as their mean, so their order does not matter.
    """
    _, tie, sizes = np.unique(-confidence, return_inverse=True, return_counts=True)
    ranked = np.repeat(np.bincount(tie, correct) / sizes, sizes)
    return ranked.cumsum() / np.arange(1, len(ranked) + 1)


def _moved(values: Floats, moves: Floats, rows: int) -> _Resampled:
    draws = values[:, None] + moves
    return _Resampled(values, draws, draws, rows)


def _moves(resampler: _Resampler, confidence: Floats, correct: Floats, coverage: float) -> Floats:
    """How far resampling moves the top's accuracy and the area: shape (2, draws)."""
    groups = np.unique(equal_count_bins(-confidence, _GROUPS), return_inverse=True)[1]
    sides = correct, np.ones(len(groups))
    drawn_right, drawn_size = (resampler.shares(side, groups) for side in sides)
    right, size = (np.bincount(groups, side)[None] / len(groups) for side in sides)
    return _top_and_area(drawn_right, drawn_size, coverage) - _top_and_area(right, size, coverage)


def _top_and_area(right: Floats, size: Floats, coverage: float) -> Floats:
    """From each group's share of right answers and of rows, shape (draws, groups)."""
    covered = size.cumsum(axis=1)
    taken = ((coverage - covered) / size + 1).clip(0, 1)
    halfway = (right.cumsum(axis=1) - right / 2) / (covered - size / 2)
    return np.stack([(taken * right).sum(axis=1) / coverage, (size * halfway).sum(axis=1)])


@lru_cache(maxsize=4)
def _weights(rows: int, key: str) -> tuple[NDArray[np.int64], NDArray[np.float32]]:
    rng, blocks = np.random.default_rng(crc32(key.encode())), min(rows, _MOST_BLOCKS)
    return rng.permutation(rows) % blocks, rng.standard_exponential((_DRAWS, blocks), np.float32)


def _compared(comparison: Comparison, sides: Mapping[Selection, _Resampled]) -> Figures:
    """Each split's estimate, and random's minus it."""

    def noise(side: _Resampled) -> SeedNoise:
        if not comparison.method.varies_with_seed:
            return SeedNoise()
        moves, seeds = side.most - side.most.mean(axis=1, keepdims=True), len(side.values)
        return SeedNoise.of(side.values, moves.var(axis=0).mean() / max(seeds - 1, 1))

    found = {}
    for selection, own in sides.items():
        value, least, most = own.values.mean(), own.least.mean(axis=0), own.most.mean(axis=0)
        gap = None
        if selection.control and selection.control in sides and comparison.depends_on_split:
            random = sides[selection.control]
            ends = random.least.mean(axis=0) - most, random.most.mean(axis=0) - least
            rows, seeds = min(random.rows, own.rows), noise(random) + noise(own)
            gap = _estimate(random.values.mean() - value, ends, rows, seeds, POINTS)
        alone = _estimate(value, (least, most), own.rows, noise(own), SHARE)
        found[selection] = Compared.of(alone, gap)
    return found


def _estimate(
    value: float, draws: tuple[Floats, Floats], rows: int, seeds: SeedNoise, unit: Unit
) -> Estimate:
    # Half a row is added at each end of the scale, so that rows that all agree leave some doubt.
    kept, *at_ends = np.random.default_rng(1).dirichlet([rows, 0.5, 0.5], size=_DRAWS).T
    least, most = kept * np.stack(draws) + np.dot(unit.bounds, at_ends)
    tail = (1 - CONFIDENCE) / 2
    below, above = value - np.quantile(least, tail), np.quantile(most, 1 - tail) - value
    below, above = (math.hypot(max(side, 0), seeds.margin()) for side in (below, above))
    return Estimate.within(value, value - below, value + above, unit)
