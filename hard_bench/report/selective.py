"""Selective accuracy: how right a model is when it answers only where it is most confident."""

from dataclasses import dataclass

import numpy as np

from hard_bench.metrics import equal_count_bins
from hard_bench.stats.comparison import Comparison
from hard_bench.stats.gap import Floats
from hard_bench.stats.intervals import Figure, Resampler, Sampled, figures

_POINTS = 50
# Resampling moves the rows in this many groups of like confidence.
_GROUPS = 100


@dataclass(frozen=True)
class Point:
    coverage: float
    accuracy: float


@dataclass(frozen=True)
class Selective:
    """One selection's accuracy when only its most confident answers count.

    `top` is the accuracy on the most confident tenth, and `area` its mean over all coverages.
    """

    top: Figure
    area: Figure
    curve: tuple[Point, ...]


def selective_accuracy(comparison: Comparison) -> dict[str, Selective]:
    tops, areas, points = {}, {}, {}
    for selection in comparison.runs:
        sides = comparison.confidence(selection), comparison.correct(selection)
        seeds = list(zip(*sides, strict=True))
        curves = np.stack([accuracy_by_coverage(*seed) for seed in seeds])
        rows = curves.shape[1]
        top, resampler = rows // 10 + 1, Resampler(comparison, selection, rows)
        moves = np.stack([_moves(resampler, *seed, top / rows) for seed in seeds], axis=1)
        tops[selection] = _sampled(curves[:, top - 1], moves[0], top)
        areas[selection] = _sampled(curves.mean(axis=1), moves[1], rows)
        counts = np.unique(-(-rows * np.arange(1, _POINTS + 1) // _POINTS)).tolist()
        points[selection] = tuple(Point(n / rows, float(curves[:, n - 1].mean())) for n in counts)
    top_figures, area_figures = figures(comparison, tops), figures(comparison, areas)
    return {s: Selective(top_figures[s], area_figures[s], points[s]) for s in comparison.runs}


def accuracy_by_coverage(confidence: Floats, correct: Floats) -> Floats:
    """The accuracy on the most confident 1, 2, ... rows.

    Rows of equal confidence each count as their mean, so their order does not matter.
    """
    _, tie, sizes = np.unique(-confidence, return_inverse=True, return_counts=True)
    ranked = np.repeat(np.bincount(tie, correct) / sizes, sizes)
    return ranked.cumsum() / np.arange(1, len(ranked) + 1)


def _sampled(values: Floats, moves: Floats, rows: int) -> Sampled:
    draws = values[:, None] + moves
    return Sampled(values, draws, draws, rows)


def _moves(resampler: Resampler, confidence: Floats, correct: Floats, coverage: float) -> Floats:
    """How far resampling moves the top's accuracy and the area: shape (2, DRAWS)."""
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
