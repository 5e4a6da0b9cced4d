"""Ranks and win rates with their 95% intervals, and how far two rankings lie apart.

A table of scores has shape (tasks, models), and higher is better. Leading axes hold several.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.stats import rankdata

from hard_bench.results.estimates import NUMBER, Floats, Outcomes, paired_leads

# Sums that are equal on paper differ in their last digits, and must still tie.
_DIGITS = 10

# The best and the worst rank that a method could hold.
RankInterval = tuple[int, int]


def ranks(scores: ArrayLike) -> Floats:
    """Ranks along the last axis, with 1 the best. Tied models share the mean of their ranks."""
    return rankdata(-np.asarray(scores).round(_DIGITS), axis=-1)


def places(scores: ArrayLike) -> list[int]:
    """The ranks that a board shows: two models tied for first are both 1, and the next is 3."""
    return rankdata(-np.asarray(scores).round(_DIGITS), method="min").astype(int).tolist()


def win_shares(scores: Floats) -> Floats:
    """The share of the other models that each beats on each task. A tie counts half."""
    models = scores.shape[-1]
    return (models - ranks(scores)) / (models - 1)


def win_rates(scores: Floats) -> Floats:
    """Each model's share of wins, averaged over the tasks."""
    return win_shares(scores).mean(axis=-2)


def rank_intervals(methods: Sequence[Sequence[Outcomes]]) -> list[RankInterval]:
    """Each method's ranks by its mean over the tasks. One whose best is 1 could be first.

    A method's interval counts those that are surely better and surely worse. Percentiles of
    resampled ranks would be too narrow when methods nearly tie, which is when they matter.
    """
    return _between(_surely_ahead(methods))


def win_rate_intervals(methods: Sequence[Sequence[Outcomes]]) -> list[RankInterval]:
    """Each method's ranks by its win rate, whichever way its unsure contests might go."""
    ahead = np.mean(
        [_surely_ahead([[each] for each in task]) for task in zip(*methods, strict=True)], axis=0
    )
    sure_wins, possible_wins = ahead.sum(axis=1), len(methods) - 1 - ahead.sum(axis=0)
    return _between((sure_wins[:, None] - possible_wins).round(_DIGITS) > 0)


def intervals_over_tasks(scores: Floats, step: float | None = None) -> list[RankInterval]:
    """For scores that have no test rows, the ranks by mean if the tasks had been other ones.

    `step` is what the scores were rounded to. By default it is read from their digits.
    """
    if step is None:
        exact = (d for d in range(7) if np.allclose(scores, scores.round(d), rtol=0, atol=1e-10))
        step = next((10.0**-digits for digits in exact), 0.0)
    return rank_intervals([[Outcomes(own[None], NUMBER, False, step)] for own in scores.T])


def _surely_ahead(methods: Sequence[Sequence[Outcomes]]) -> NDArray[np.bool_]:
    """Whether each method does better than each other one, beyond noise.

    A rank is wrong if any of a method's contests is wrongly called, and each can be so in only one
    direction. So up to three methods need no more than the plain 95% interval of a difference.
    """
    centres, margins = paired_leads(methods, among=max((len(methods) - 1) / 2, 1))
    return methods[0][0].unit.sign * centres > margins


def _between(ahead: NDArray[np.bool_]) -> list[RankInterval]:
    best, worst = 1 + ahead.sum(axis=0), len(ahead) - ahead.sum(axis=1)
    return list(zip(best.tolist(), worst.tolist(), strict=True))


def diversity(scores: Floats) -> float:
    """How much the tasks disagree on the ranking, as 1 − Kendall's W.

    It is 0 when all tasks rank the models alike, and 1 when their rankings cancel.

    Without ties `most` is tasks² (models³ − models) / 12. With them it is less.
    """
    tasks, models = scores.shape
    centred = ranks(scores) - (models + 1) / 2
    most = tasks * np.sum(centred**2)
    return float(1 - np.sum(centred.sum(axis=0) ** 2) / most) if most else 0.0


def kendall_tau(original: Floats, others: Floats) -> Floats:
    """τ-b between one ranking and each of many. NaN where one of the two ties all its models."""
    # Doubled ranks are whole numbers, so clipping a difference gives its sign, and that quickly.
    ours = (2 * original).astype(np.float32)
    theirs = (2 * others.T).astype(np.float32, order="C")
    agreement = our_untied = their_untied = 0.0
    for model in range(1, len(ours)):
        our_signs = (ours[:model] - ours[model]).clip(-1, 1)
        their_signs = (theirs[:model] - theirs[model]).clip(-1, 1)
        agreement += our_signs @ their_signs
        our_untied += our_signs @ our_signs
        their_untied += np.square(their_signs).sum(axis=0)
    with np.errstate(invalid="ignore"):
        return agreement / np.sqrt(np.multiply(our_untied, their_untied, dtype=np.float64))


def disorder(original: Floats, others: Floats) -> Floats:
    """The distance between rankings, (1 − τ) / 2: without ties, the share of pairs that swap."""
    same = (others == original).all(axis=-1)
    return np.where(same, 0.0, (1 - np.nan_to_num(kendall_tau(original, others))) / 2)


def largest_move(original: Floats, others: Floats) -> Floats:
    """The most places that one model moves, over the most that any could."""
    return np.abs(others - original).max(axis=-1) / (len(original) - 1)
