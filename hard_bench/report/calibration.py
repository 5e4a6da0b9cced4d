"""Calibration error, and the bins of a reliability plot."""

from dataclasses import dataclass

import numpy as np

from hard_bench.metrics import equal_count_bins
from hard_bench.stats.comparison import Comparison
from hard_bench.stats.gap import Floats
from hard_bench.stats.intervals import DRAWS, Figure, Resampler, Sampled, estimate, figures

# A bin's error within this many standard errors of 0 may truly be 0.
_DOUBT = 2


@dataclass(frozen=True)
class Bin:
    """One point of a reliability plot.

    `low` and `high` bound the accuracy, for the choice of test rows. `share` is of all rows.
    """

    confidence: float
    accuracy: float
    low: float
    high: float
    share: float


@dataclass(frozen=True)
class Calibration:
    """One selection's calibration error, as a mean over seeds, and its bins, which pool them."""

    error: Figure
    bins: tuple[Bin, ...]


def calibration(comparison: Comparison) -> dict[str, Calibration]:
    errors, bins = {}, {}
    for selection in comparison.runs:
        confidence, correct = comparison.confidence(selection), comparison.correct(selection)
        rows = correct.shape[1]
        resampler = Resampler(comparison, selection, rows)
        seeds = [_error(resampler, *seed) for seed in zip(confidence, correct, strict=True)]
        values, least, most = map(np.array, zip(*seeds, strict=True))
        errors[selection] = Sampled(values, least, most, rows)
        bins[selection] = _bins(resampler, confidence, correct.astype(float))
    found = figures(comparison, errors)
    return {selection: Calibration(found[selection], bins[selection]) for selection in found}


def _error(
    resampler: Resampler, confidence: Floats, correct: Floats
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
    wide = noise + np.random.default_rng(0).normal(0, unseen, (DRAWS, len(unseen)))
    sure = np.sign(per_bin) * (np.abs(per_bin) - _DOUBT * wide.std(axis=0)).clip(min=0)
    error = np.abs(per_bin).sum()
    added = (np.abs(sure - wide) - np.abs(sure)).sum(axis=1)
    return error, error - added, error + noise @ np.sign(per_bin)


def _bins(resampler: Resampler, confidence: Floats, correct: Floats) -> tuple[Bin, ...]:
    seeds, rows = correct.shape
    ids = equal_count_bins(confidence.ravel())
    ids = np.unique(ids, return_inverse=True)[1].reshape(seeds, rows)
    found = []
    for inside in (ids == each for each in range(ids.max() + 1)):
        # Cell 0 is this bin's rows, each counted once for every seed that put it there.
        outside = (~inside.any(axis=0)).astype(np.intp)
        right, count = (
            resampler.shares(values.sum(axis=0), outside)[:, 0]
            for values in (correct * inside, inside)
        )
        draws = (right / count)[None]
        value = correct[inside].mean(keepdims=True)
        accuracy = estimate(Sampled(value, draws, draws, int(np.sum(outside == 0))), vary=False)
        mean, share = float(confidence[inside].mean()), float(inside.mean())
        found.append(Bin(mean, accuracy.value, accuracy.low, accuracy.high, share))
    return tuple(found)
